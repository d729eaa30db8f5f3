"""A better leave-one-out term for a subject whose importance weights cannot be trusted."""

from dataclasses import replace

import numpy as np
from scipy.linalg import orth

from longmix.design.events.hazards import hazard_columns
from longmix.errors import ModelError
from longmix.mcmc.bridge import bridged
from longmix.mcmc.criteria import LeftOut, criteria_of, pareto_limit
from longmix.mcmc.distributions import Distribution
from longmix.mcmc.priors import choose_priors
from longmix.mcmc.run import RunSettings, run_chains
from longmix.mcmc.target import TargetDistribution
from longmix.model.events import Survival
from longmix.model.parameters import Parameters
from longmix.model.skew_t import as_normal
from longmix.results.aliasing import Aliasing
from longmix.results.posterior import DRAW_LIMITS, PosteriorEstimate
from longmix.results.subject_likelihoods import SubjectLikelihoods, subject_ids

_FINITE_VARIANCE = (
    0.5  # the k that clears a subject. A second try at the usual limit would clear some by chance.
)
_WHOLE = 1 - 1e-8


def terms_again(estimate: PosteriorEstimate, refit: bool, uneven: list[int]) -> dict[int, LeftOut]:
    """For the subjects with uneven weights, and any who alone determine a coefficient, which k often fails to show."""
    alone = _sole_informants(estimate)
    return {i: left_out(estimate, i, refit, i in alone) for i in sorted({*uneven, *alone})}


def left_out(estimate: PosteriorEstimate, subject: int, refit: bool = True, alone: bool = False) -> LeftOut:
    """From the weights of all the run's draws; or, if those are no better, from a second run without the subject."""
    run, own = estimate.draws.run, SubjectLikelihoods.of(estimate, np.array([subject]))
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
    if not refit:
        return term
    others = SubjectLikelihoods.of(estimate, np.delete(np.arange(len(subject_ids(estimate))), subject))
    if not others.panel.observed.any(axis=1).all():
        return term
    aliasing = Aliasing.of(others.panel)
    if _seen_by_hazards(others.survival, aliasing):
        return term
    try:
        draws = _sample(estimate, others, aliasing, run.seed + 1 + subject)
    except ModelError:
        return term
    without = own.at(pooled(draws), run.seed + 1)
    value, error = bridged(*(found.values.reshape(run.chains, -1) for found in (within, without)))
    by_prior = subject in _sole_informants(estimate)
    return LeftOut(value, error, term.pareto_k, "refit and prior" if by_prior else "refit")


def _sole_informants(estimate: PosteriorEstimate) -> set[int]:
    """The subjects with a leverage of 1 on some combination of the coefficients, or of a hazard's covariates."""
    panel, design = estimate.panel, estimate.design
    found: set[int] = set()
    for columns, seen, triangle in zip(panel.fixed, panel.observed, panel.triangles, strict=True):
        orthonormal = np.linalg.solve(triangle[:-1, :-1].T, panel.x[columns] * seen)
        leverages = np.bincount(panel.subject_of_row, np.square(orthonormal).sum(axis=0))
        for i in np.flatnonzero(leverages > _WHOLE).tolist():
            if np.linalg.norm(orthonormal[:, panel.starts[i] : panel.starts[i + 1]], 2) > _WHOLE:
                found.add(i)
    for formula in design.event_formulas:
        known = estimate.data.follow_up
        x = hazard_columns(formula, design.evaluator(known.columns, n := len(known.exit)))[2]
        x = np.vstack([np.ones(n), x - x.mean(axis=1, keepdims=True)])
        orthonormal = orth(x.T / np.abs(x).max(axis=1).clip(1e-300))
        found.update(np.flatnonzero(np.square(orthonormal).sum(axis=1) > _WHOLE).tolist())
    return found


def _seen_by_hazards(survival: Survival | None, aliasing: Aliasing) -> bool:
    """Whether a curve runs, while its subject is at risk, where no value of theirs or of anyone else's holds it."""
    if survival is None or not len(aliasing.null):
        return False
    rows = (hazard.x.T @ fixed for hazard in survival.hazards for fixed in hazard.fixed)
    return not all(aliasing.estimable(own).all() for own in rows)


def _sample(
    estimate: PosteriorEstimate, others: SubjectLikelihoods, aliasing: Aliasing, seed: int
) -> Parameters:
    """A run of the same length under the same priors, which are not scaled afresh to these rows.

    The other subjects may say nothing of some combinations of the coefficients. The chains run without those, under
    the marginal prior of the rest, and they are then drawn from their prior given the rest.
    """
    model, run, unseen = estimate.model, estimate.draws.run, len(aliasing.null)
    asked, whole = run.asked.get("priors", "auto"), SubjectLikelihoods.of(estimate)
    priors = choose_priors(asked, whole.panel, model, estimate.blocks, whole.survival)
    means, sds = np.array([prior.values for prior in priors.choices["coefficient"]]).reshape(-1, 2).T
    # The coefficients are basis @ u, with the unseen first in u. Under the prior, root @ u - centre is standard normal.
    basis = np.hstack([aliasing.null.T, np.eye(len(sds))[:, aliasing.kept]])
    rotation, root = np.linalg.qr(priors.centring @ basis / sds[:, None])
    centre = rotation.T @ (means / sds)
    marginal = {"coefficient": [Distribution("normal", (mean, 1.0)) for mean in centre[unseen:]]}
    priors = replace(priors, choices=priors.choices | marginal, centring=root[unseen:, unseen:])
    first, *blocks = estimate.blocks
    first = replace(first, labels=[first.labels[j] for j in np.flatnonzero(aliasing.kept)])
    start, survival = as_normal(estimate.point, model.layout), others.survival
    if survival is not None:
        hazards = tuple(own._replace(fixed=own.fixed[..., aliasing.kept]) for own in survival.hazards)
        survival = replace(survival, hazards=hazards)
    drawn = run_chains(
        TargetDistribution(aliasing.reduce(others.panel), model, [first, *blocks], priors, survival),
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
