"""Seeded hard cases: few subjects, zero and vast variances, perfect correlations, gaps, and wild units and values."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
from likelihood.marginal.oracle import binary_profile, cohort, joint, sampled_loglik
from scipy.optimize import minimize

import longmix
from longmix.likelihood import parameterise
from longmix.likelihood.marginal.conditional import FittedSubjects
from longmix.likelihood.marginal.deviance import Coordinates
from longmix.likelihood.marginal.optimise import approach, begin
from longmix.likelihood.marginal.search import conclude
from longmix.subject.rules import Quadrature, Rule

OTHERS = ["binomial", "poisson", "negbin", "gamma", "beta"]
KINDS = ["plain", "extreme value", "extreme subjects", "vast variance"]
SOUND = {"converged", "rightly refused"}


def case(seed):
    """The arguments of `fit`, and the choices behind them."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(KINDS, p=[0.4, 0.2, 0.2, 0.2])
    families = [*rng.choice(OTHERS, 1), *rng.choice([*OTHERS, "gaussian", "lognormal"], rng.integers(3))]
    choices = {
        "subjects": rng.choice([10, 25, 60, 150]),
        "visits": rng.choice([3, 5, 10]),
        "sd": rng.choice([0.0, 0.3, 1.0, 3.0]),
        "slope_sd": rng.choice([0.0, 0.2, 1.0]),
        "correlation": rng.choice([-0.45, 0.0, 0.6, 1.0]),
        "missing": rng.choice([0.0, 0.3]),
        "dispersion": rng.choice([0.5, 4.0, 1000.0]),
    }
    if kind == "vast variance":  # a hundred times or more what a binary outcome starts from
        families, choices["subjects"] = (
            ["binomial", *rng.choice(["gaussian"], rng.integers(2))],
            np.int64(150),
        )
        choices |= {"sd": rng.choice([10.0, 20.0]), "slope_sd": rng.choice([0.0, 1.0, 5.0])}
    data, random = cohort(seed, families, **choices), rng.choice(["1", "1 + t", "1 + t |"])
    if kind.startswith("extreme"):
        # The extremes set t's scale, on which the slopes' variance is up to a million times its start.
        few = data.index == 1 if kind == "extreme value" else data["id"] < rng.integers(1, 4)
        data.loc[few, "t"] *= rng.choice([30.0, 100.0, 1000.0])
        random = rng.choice(["1 + t", "1 + t |"])
    choices["kind"] = kind
    data["t"] *= 10.0 ** rng.integers(-6, 7)
    formula, family = joint(list(map(str, families)), random)
    options = {
        "family": family,
        "structure": str(rng.choice(["separate", "shared", "scaled", "independent"])),
        "missing_codes": "keep",  # a count may really be 99
    }
    return (
        formula.replace("| |", "||"),
        data,
        options,
        {name: value.item() for name, value in choices.items()},
    )


def attempt(seed, restarts, quadrature=None, case=case, judge=None, oracle=None):
    """The verdict on one case, and a description. A `judge` says whether a refusal was right."""
    formula, data, options, choices = case(seed)
    detail = f"{formula} {options} {choices}"
    try:
        estimate = longmix.fit(formula, data, quadrature=quadrature, inference="wald", **options).estimate
    except longmix.LongmixError as error:
        refusal = formula, data, options, str(error)
        right = (judge or has_no_maximum)(*refusal) or rises_to_a_limit(*refusal)
        return "rightly refused" if right else "WRONGLY refused", f"{detail} {error}"
    detail += f" {estimate.integration}"
    if not estimate.converged:
        return "NOT converged", detail
    if not quadrature and (gap := (oracle or integral_gap)(estimate)):
        return "WRONG integral", f"by {gap:.3f} {detail}"
    if (gain := best_gain(estimate.solution, restarts)) > 0.01 + 2 * (estimate.integration.error or 0.0):
        return "BEATEN", f"by {gain:.3f} {detail}"
    return "converged", detail


def integral_gap(estimate):
    """The log-likelihood less the oracle's, if that is beyond the 0.1 that is promised and the oracle's own error."""
    model = (estimate.panel, estimate.model.layout, estimate.point)
    modes, covariances, _ = FittedSubjects(*model).modes(np.empty((len(estimate.point.coefficients), 0)))
    for points, adaptations in ((256, 0), (1024, 2), (8192, 4)):
        expected, error = sampled_loglik(*model, modes, covariances, points, adaptations)
        gap = estimate.optimum.loglik - expected
        if abs(gap) < 0.1 and error < 0.07:
            return 0.0
    return 0.0 if abs(gap) < 0.1 + 3 * error else gap


def has_no_maximum(formula, data, options, message=None):
    """Whether a binary outcome, one that the message names if there is one, is likeliest with an SD of 20 or more."""
    random = formula[formula.index("(") + 1 : formula.rindex("|")]
    for name, family in options["family"].items():
        if family == "binomial" and (message is None or repr(name) in message):
            heights = binary_profile(data, name, random, [1, 3, 10, 20, 40, 100])
            if heights[3:].max() > heights.max() - 0.01:
                return True
    return False


def rises_to_a_limit(formula, data, options, message):
    """Whether the joint likelihood, by importance sampling, is as high with the named binary outcomes 1,000 times as
    steep as it is at the best verified maximum. Another outcome can draw them there, though alone they have a maximum.
    """
    named = np.array([own == "binomial" and repr(name) in message for name, own in options["family"].items()])
    if not (named.any() and message.startswith("Separation within subjects")):
        return False
    with patch("longmix.likelihood.marginal.solver.runs_away", return_value=[]):
        estimate = longmix.fit(formula, data, inference="wald", **options).estimate
    panel, layout, point, steeper = estimate.panel, estimate.model.layout, estimate.point, 1000.0**named
    modes, covariances, _ = FittedSubjects(panel, layout, point).modes(np.empty((len(point.coefficients), 0)))
    coefficients = point.coefficients * steeper.repeat([len(own) for own in panel.fixed])
    limit = replace(point, coefficients=coefficients, loadings=point.loadings * steeper)
    best, *others = estimate.solution.optima
    if best.converged or not others:
        here = sampled_loglik(panel, layout, point, modes, covariances, 8192, 4)[0]
    else:  # the best end is on its way to that limit, so only sampling error would tell the two apart
        here = -(others[0].value + estimate.solution.constant) / 2
        if sampled_loglik(panel, layout, point, modes, covariances, 8192, 4)[0] > here:
            return True  # a limit in which only the slopes are steep
    return sampled_loglik(panel, layout, limit, modes, covariances, 8192, 4)[0] > here - 0.01


def best_gain(solution, restarts):
    """The most log-likelihood that SciPy's optimiser gains from random starts, under a cheap rule and then settled."""
    best, rng = solution.best, np.random.default_rng(0)
    groups, n = best.deviance.quadrature.groups, len(best.deviance.weights)
    rule = Rule(len(groups[0]), {1: 15, 2: 5}.get(len(groups[0]), 1))
    cheap = replace(best.deviance, quadrature=Quadrature.uniform(rule, groups, n))

    def descend(origin):
        scale, near = np.maximum(np.abs(origin.point.factor[*origin.point.free.T]), 1.0), [None]
        scale = np.concatenate([np.ones(len(origin.coefficients)), scale, np.ones(len(best.hessian))])[
            : len(best.hessian)
        ]

        def objective(step):
            if not np.isfinite((state := cheap.at(origin.moved(step * scale), near[0])).deviance):
                return 1e100, 0 * step
            near[0] = state
            return state.deviance, state.gradient * scale

        end = minimize(objective, 0 * scale, jac=True, method="L-BFGS-B", options={"maxfun": 60}).x
        state = cheap.at(origin.moved(end * scale), near[0])
        return approach(begin(cheap, state), 1e-4) if np.isfinite(state.deviance) else None

    if not restarts:
        return 0.0
    seen, gain = [own.value for own in [descend(best.state.coordinates)] if own], 0.0
    for _ in range(restarts):
        if (end := descend(random_start(solution, rng))) is None:
            continue
        if end.value < min(seen, default=np.inf) + 10 and not np.isclose(end.value, seen, 0, 0.02).any():
            seen.append(end.value)
            found = conclude(begin(best.deviance, best.deviance.at(end.state.coordinates)), solution.layout)
            gain = max(gain, (best.value - found.value) / 2 - np.nan_to_num(found.error))
    return gain


def random_start(solution, rng):
    """Effects of any size from faint to what the median row needs, with any correlation."""
    parameterisation, (coefficients, point, variation, further) = (
        solution.best.deviance.parameterisation,
        solution.best.state.coordinates,
    )
    size, n = len(point.factor), solution.layout.n_effects
    root = np.diag(np.exp(rng.uniform(-2, 0, size)))
    root[:n, :n] = rng.normal(size=(n, n)) / np.sqrt(n) * np.exp(rng.uniform(-2, 1, (n, 1)))
    for own in solution.outcomes[: 1 if solution.layout.common else None]:
        if len(own.z) > 1 and rng.random() < 0.7:  # a slope that turns about the median row
            middle = np.median(own.z, axis=1)
            axes = np.array([[1, -middle[1]], [0, middle[0]]]) / [
                1,
                np.median(np.abs(own.z[1] - middle[1])) + 1e-9,
            ]
            root[own.coordinates] = axes @ root[own.coordinates]
    loadings = rng.normal(size=len(point.loadings)) if parameterisation.scaled else point.loadings
    point = parameterise.locate(parameterisation, root @ root.T, loadings)
    variation, further = np.exp(rng.uniform(-2, 0.5, len(variation))), further.copy()
    for k, place in solution.best.deviance.further.items():
        if solution.outcomes[k].family.inflated:
            further[place] = rng.normal(size=len(further[place]))
            further[place.start] -= 1.5
    return Coordinates(coefficients, point, variation, further)
