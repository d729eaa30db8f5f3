"""A better leave-one-out term for a subject whose importance weights cannot be trusted."""

from dataclasses import replace

import numpy as np

from longmix.errors import ModelError
from longmix.mcmc.bridge import bridged
from longmix.mcmc.criteria import LeftOut, criteria_of, pareto_limit
from longmix.mcmc.distributions import Distribution
from longmix.mcmc.priors import choose_priors
from longmix.mcmc.run import RunSettings, run_chains
from longmix.mcmc.target import TargetDistribution
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.model.skew_t import as_normal
from longmix.results.aliasing import Aliasing
from longmix.results.posterior import DRAW_LIMITS, PosteriorEstimate
from longmix.results.subject_likelihoods import SubjectLikelihoods

_FINITE_VARIANCE = (
    0.5  # the k that clears a subject. A second try at the usual limit would clear some by chance.
)
_WHOLE = 1 - 1e-8


def terms_again(estimate: PosteriorEstimate, refit: bool, uneven: list[int]) -> dict[int, LeftOut]:
    """For the subjects with uneven weights, and any who alone determine a coefficient, which k often fails to show."""
    alone = _sole_informants(estimate.panel)
    return {i: left_out(estimate, i, refit, i in alone) for i in sorted({*uneven, *alone})}


def left_out(estimate: PosteriorEstimate, subject: int, refit: bool = True, alone: bool = False) -> LeftOut:
    """From the weights of all the run's draws; or, if those are no better, from a second run without the subject."""
    panel, run = estimate.panel, estimate.draws.run
    own = SubjectLikelihoods.of(estimate, np.array([subject]))
    step = -(-run.chains * run.draws // DRAW_LIMITS[1])

    def pooled(draws: Parameters) -> Parameters:
        return draws[:, ::step].map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]))

    within = own.at(pooled(estimate.draws.parameters), run.seed)
    weighted = criteria_of(within, np.zeros(1))
    term = LeftOut(weighted.elpd_loo[0], weighted.elpd_monte_carlo_error, weighted.pareto_k[0], "weights")
    if term.pareto_k <= _FINITE_VARIANCE and not alone:
        return term
    if alone or term.pareto_k > pareto_limit(weighted.draws):
        term = term._replace(source="poor weights")
    others = panel.of_rows(np.flatnonzero(panel.subject_of_row != subject))
    if not (refit and own.survival is None and own.centres is None and others.observed.any(axis=1).all()):
        return term
    aliasing = Aliasing.of(others)
    try:
        draws = _sample(estimate, others, aliasing, run.seed + 1 + subject)
    except ModelError:
        return term
    without = own.at(pooled(draws), run.seed + 1)
    value, error = bridged(*(found.values.reshape(run.chains, -1) for found in (within, without)))
    return LeftOut(value, error, term.pareto_k, "refit" if aliasing.kept.all() else "refit and prior")


def _sole_informants(panel: Panel) -> set[int]:
    """The subjects with a leverage of 1 on some combination of the coefficients."""
    found: set[int] = set()
    for columns, seen, triangle in zip(panel.fixed, panel.observed, panel.triangles, strict=True):
        orthonormal = np.linalg.solve(triangle[:-1, :-1].T, panel.x[columns] * seen)
        leverages = np.bincount(panel.subject_of_row, np.square(orthonormal).sum(axis=0))
        for i in np.flatnonzero(leverages > _WHOLE).tolist():
            if np.linalg.norm(orthonormal[:, panel.starts[i] : panel.starts[i + 1]], 2) > _WHOLE:
                found.add(i)
    return found


def _sample(estimate: PosteriorEstimate, others: Panel, aliasing: Aliasing, seed: int) -> Parameters:
    """A run of the same length under the same priors, which are not scaled afresh to these rows.

    The other subjects may say nothing of some combinations of the coefficients. The chains run without those, under
    the marginal prior of the rest, and they are then drawn from their prior given the rest.
    """
    model, run, unseen = estimate.model, estimate.draws.run, len(aliasing.null)
    priors = choose_priors(run.asked.get("priors", "auto"), estimate.panel, model, estimate.blocks)
    means, sds = np.array([prior.values for prior in priors.choices["coefficient"]]).reshape(-1, 2).T
    # The coefficients are basis @ u, with the unseen first in u. Under the prior, root @ u - centre is standard normal.
    basis = np.hstack([aliasing.null.T, np.eye(len(sds))[:, aliasing.kept]])
    rotation, root = np.linalg.qr(priors.centring @ basis / sds[:, None])
    centre = rotation.T @ (means / sds)
    marginal = {"coefficient": [Distribution("normal", (mean, 1.0)) for mean in centre[unseen:]]}
    priors = replace(priors, choices=priors.choices | marginal, centring=root[unseen:, unseen:])
    first, *blocks = estimate.blocks
    first = replace(first, labels=[first.labels[j] for j in np.flatnonzero(aliasing.kept)])
    start = as_normal(estimate.point, model.layout)
    drawn = run_chains(
        TargetDistribution(aliasing.reduce(others), model, [first, *blocks], priors),
        replace(start, coefficients=start.coefficients[aliasing.kept]),
        RunSettings(run.chains, run.draws, run.warmup, run.thin, seed, run.target_ess),
        lambda *_: None,
    ).parameters
    seen = drawn.coefficients
    noise = np.random.default_rng(seed).standard_normal((*seen.shape[:-1], unseen))
    rest = (centre[:unseen] + noise - seen @ root[:unseen, unseen:].T) @ np.linalg.inv(
        root[:unseen, :unseen]
    ).T
    return replace(drawn, coefficients=np.concatenate([rest, seen], axis=-1) @ basis.T)
