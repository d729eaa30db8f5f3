"""A paragraph for the methods of a paper."""

from collections.abc import Callable, Iterable
from functools import singledispatch

from longmix.design.formula import Formula
from longmix.design.residuals import residual_sentences
from longmix.errors import listed
from longmix.mcmc.diagnostics import RHAT_LIMIT
from longmix.model.blocks import heavy
from longmix.report.events import LEAVING, event_sentences
from longmix.report.terms import EVERY, fixed_words, random_words, shape_sentences, zero_words
from longmix.results.estimate import Estimate
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.likelihood_summary import METHODS, inference_words
from longmix.results.naming import Naming
from longmix.results.pooled import PooledEstimate
from longmix.results.posterior import PosteriorEstimate
from longmix.results.residual_summary import residual_words
from longmix.results.roles import known_time
from longmix.version import __version__

_MISSING = "Missing values, including those after dropout, were taken to be missing at random given the observed data."
SOFTWARE = f"The analysis used longmix {__version__}."
_STRUCTURES = {
    "separate": "Each outcome had its own random effects, correlated across outcomes.",
    "shared": "All outcomes shared one set of random effects.",
    "scaled": "All outcomes shared one set of random effects, each with its own loading.",
    "independent": "Each outcome had its own random effects, uncorrelated across outcomes.",
}


def methods(estimate: Estimate, naming: Naming, estimated: Iterable[str] = ()) -> str:
    """`estimated` says what was computed from the model."""
    return " ".join([*model_sentences(estimate, naming), *estimated, missing(estimate), SOFTWARE])


def missing(estimate: Estimate) -> str:
    return LEAVING if estimate.design.events else _MISSING


def model_sentences(estimate: Estimate, naming: Naming | None = None) -> list[str]:
    naming = naming or Naming.of(estimate.design)
    return [*_description(estimate, naming), *_left_out(estimate), *_estimation(estimate)]


def footnote(estimate: Estimate, naming: Naming, inferred: bool = True) -> str:
    """For a table, which has no room for a sampler's settings. Its intervals may be `inferred` in another way."""
    estimation = _estimation(estimate)
    how = estimation[-1:] * inferred if estimate.sampled else estimation[: None if inferred else 1]
    return " ".join([*_description(estimate, naming), *_left_out(estimate), *how, SOFTWARE])


def _description(estimate: Estimate, naming: Naming) -> list[str]:
    usage, design, time = estimate.usage, estimate.design, known_time(estimate, None)
    linear = "linear " if all(family.normal for family in estimate.model.families) else "generalised linear "
    kind = "Bayesian " * estimate.sampled + "joint " * (len(estimate.names) > 1)
    kind += (
        "mixed model for repeated measures"
        if estimate.model.layout.residuals.covariances
        else f"{linear}mixed model"
    )
    outcomes: dict[str, list[str]] = {}
    for outcome, family in zip(design.outcomes, estimate.model.families, strict=True):
        scale = "" if all(own.family == "gaussian" for own in design.outcomes) else f" ({family.modelled})"
        outcomes.setdefault(scale, []).append(naming(outcome.name))
    analysed = listed((listed(names, EVERY) + scale for scale, names in outcomes.items()), EVERY)
    said = [
        f"We analysed {analysed} with a {kind}, fitted to {usage.rows_used:,} visits of {usage.subjects:,} subjects."
    ]
    said += _for_outcomes(
        estimate, naming, lambda own: f"the mean was modelled {fixed_words(own, naming, time)}"
    )
    said += _for_outcomes(estimate, naming, lambda own: zero_words(own, naming))
    said += shape_sentences(design.parsed, naming, time)
    said += [text for text in design.knots if not any(text.partition(" has ")[2] in own for own in said)]
    said += _for_outcomes(
        estimate,
        naming,
        lambda own: f"each subject had {random_words(own, naming, time)}" * bool(own.right.random),
    )
    above = f"each of the {usage.centres:,} centres, in which the subjects were nested, had"
    said += _for_outcomes(
        estimate,
        naming,
        lambda own: f"{above} {random_words(own, naming, time, True)}" * bool(own.right.centre),
    )
    return [
        *said,
        *_levels(estimate, naming),
        *residual_words(estimate, past=True, named=naming),
        *residual_sentences(design.specification),
        *event_sentences(estimate, naming),
    ]


def _for_outcomes(estimate: Estimate, naming: Naming, words: Callable[[Formula], str]) -> list[str]:
    """One sentence for all the outcomes that it fits."""
    owners: dict[str, list[str]] = {}
    for formula in estimate.design.parsed:
        owners.setdefault(words(formula), []).append(naming(formula.name))
    if len(owners) == 1:
        return [f"{text[0].upper()}{text[1:]}." for text in owners if text]
    return [f"For {listed(names, EVERY)}, {text}." for text, names in owners.items() if text]


def _levels(estimate: Estimate, naming: Naming) -> list[str]:
    model, blocks = estimate.model, estimate.model.layout.residuals.blocks
    normal = [estimate.names[k] for k in sorted(sum(blocks, ()))]
    owners = f" of {listed(map(naming, normal), EVERY)}" * (normal != estimate.names)
    shapes: dict[str, list[str]] = {}
    if model.layout.n_effects:
        shapes[model.effects] = ["the random effects"]
    if normal:
        shapes.setdefault(model.residuals, []).append(f"the residuals{owners}")
    said = [_STRUCTURES[model.layout.structure]] * bool(model.layout.n_effects and len(estimate.names) > 1)
    if shapes:
        assumed = listed(f"a {shape} distribution for {listed(parts)}" for shape, parts in shapes.items())
        said.append(
            f"We assumed {assumed}"
            + f", with a tail weight for each {model.tails}" * heavy(model.residuals)
            + "."
        )
    if len(normal) > 1:
        said.append(
            f"At one visit, the residuals{owners} were {'correlated' if len(blocks) == 1 else 'independent'}."
        )
    return said


def _left_out(estimate: Estimate) -> list[str]:
    usage, said = estimate.usage, []
    if usage.dropped:
        said.append(f"Of {usage.rows_read:,} rows, {usage.rows_read - usage.rows_used:,} could not be used.")
    if usage.censored:
        fate = "set to that limit" if usage.censored_as == "limit" else "taken as missing"
        said.append(f"Values beyond a limit of detection ({sum(usage.censored.values()):,}) were {fate}.")
    for name, counts in usage.beyond_limits.items():
        said.append(
            f"Values of {name} beyond a limit of detection ({sum(counts):,} of {usage.values[name]:,}) were censored: "
            "each contributed the probability of its range to the likelihood."
        )
    return said


@singledispatch
def _estimation(estimate: Estimate) -> list[str]:
    raise NotImplementedError


@_estimation.register
def _likelihood(estimate: LikelihoodEstimate) -> list[str]:
    integration = f", integrating by {estimate.integration.words}" if estimate.integration else ""
    return [
        f"Estimation was by {METHODS[estimate.method]}{integration}.",
        f"Tests and {estimate.confidence} confidence intervals used {inference_words(estimate)}.",
        *["The estimated covariance of the random effects was singular."] * estimate.singular_effects,
        *(
            f"The fit was singular: {text.replace(' has ', ' had ').replace(' have ', ' had ')}."
            for text in estimate.singular_residuals
        ),
        *["The fit did NOT converge."] * (not estimate.converged),
    ]


@_estimation.register
def _pooling(estimate: PooledEstimate) -> list[str]:
    return [
        f"Estimation was by {METHODS[estimate.method]}, in each of {len(estimate.each):,} imputed tables, and the "
        "results were combined by Rubin's rules. Counts include the imputed values.",
        "The degrees of freedom were those of Barnard and Rubin.",
    ]


@_estimation.register
def _sampling(estimate: PosteriorEstimate) -> list[str]:
    run = estimate.draws.run
    test = f"R-hat under {RHAT_LIMIT}, and bulk and tail effective sample sizes over {run.target_ess:.0f}"
    return [
        "The priors were as tabulated.",
        f"We ran {run.chains} Markov chain{'s' * (run.chains > 1)}, keeping {run.draws:,} draws from each "
        + f"(one in {run.thin:,} sweeps) " * (run.thin > 1)
        + f"after {run.warmup:,} sweeps of warm-up.",
        f"Every population parameter had {test}."
        if estimate.converged
        else f"The chains did NOT converge: not every parameter had {test}.",
        f"Coefficients are posterior means, with central {estimate.confidence} credible intervals.",
    ]
