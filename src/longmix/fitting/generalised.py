"""From a problem with an outcome that is not normal to a likelihood estimate, with what needs saying."""

from dataclasses import replace
from numbers import Integral

import numpy as np

from longmix.errors import ModelError, listed
from longmix.fitting.censoring import require_measured
from longmix.fitting.zeros import infinite_zeros, no_zeros
from longmix.likelihood.marginal import Solution, solve
from longmix.likelihood.marginal.accuracy import SETTLED
from longmix.likelihood.marginal.boundaries import swamped_by_effects
from longmix.likelihood.marginal.corrections import infer, levels_near_zero, overdispersion
from longmix.model.families import FAMILIES, MOST_DISPERSION
from longmix.results.estimate import Problem
from longmix.results.likelihood import Integration, LikelihoodEstimate
from longmix.subject.rules import MOST_ORDER


def fit_generalised(
    problem: Problem, method: str, inference: str | None, quadrature: int | None
) -> LikelihoodEstimate:
    """Unless `inference` is stated, it is Wald's, or robust where the values vary more than their family allows."""
    _require_applicable(problem, method, inference or "wald", quadrature)
    require_measured(problem)
    order = None if quadrature is None else int(quadrature)
    solution = solve(problem.panel, problem.model.layout, order, problem.names)
    error, ratios = solution.best.error, overdispersion(solution)
    integration = Integration(
        order, solution.best.deviance.quadrature.finest, None if np.isnan(error) else error
    )
    spread, trusted = _overdispersed(problem, ratios, inference), inference == "wald"
    chosen = inference or ("robust" if ratios else None)
    estimate = LikelihoodEstimate(
        **problem.parts(
            warnings=(
                *_inaccurate(problem, solution, integration),
                *near_zero(problem, solution),
                *infinite_zeros(problem, solution),
                *spread * trusted,
            ),
            notes=(
                *spread * (not trusted),
                *dispersion_at_limit(problem, solution),
                *no_zeros(problem, solution),
            ),
        ),
        method=method,
        optimum=solution.optimum,
        inference=infer(solution, "wald" if problem.design.centre else chosen or "wald"),
        integration=integration,
        unbounded=solution.unbounded if len(solution.unbounded) else None,
        overdispersion=ratios,
        solution=solution,
    )
    if problem.design.centre:
        from longmix.fitting.centres import with_inference

        estimate = with_inference(estimate, solution, chosen)
    return replace(estimate, warnings=(*_separated(estimate, solution), *estimate.warnings))


def _require_applicable(problem: Problem, method: str, inference: str, quadrature: object) -> None:
    families, censored = problem.model.families, problem.panel.censored_outcomes
    name, family = next(
        (problem.names[k], f) for k, f in enumerate(families) if k in censored or not f.normal
    )
    because = f"it needs every outcome to be gaussian or lognormal, and {name!r} is {family.name}"
    if family.powered or family.normal:
        cause = 'sigma="power"' if family.powered else "censored values"
        because = f"it needs an exact likelihood, and with {cause} that of {name!r} is found by quadrature"
    if method != "ml":
        raise ModelError(f'REML does not apply: {because}. Leave method out, or use "ml".')
    if inference not in ("wald", "robust", *["satterthwaite"] * bool(problem.design.centre)):
        raise ModelError(f'inference="{inference}" does not apply: {because}. Use "wald" or "robust".')
    require_order(quadrature)


def require_order(quadrature: object) -> None:
    whole = (
        isinstance(quadrature, Integral)
        and not isinstance(quadrature, bool)
        and 1 <= int(quadrature) <= MOST_ORDER
    )
    if quadrature is not None and not whole:
        raise ModelError(
            f"quadrature takes a whole number of points from 1 to {MOST_ORDER}, or None to choose, not {quadrature!r}."
        )


def _separated(estimate: LikelihoodEstimate, solution: Solution) -> tuple[str, ...]:
    return tuple(
        f"Separation in {name}: {regression.separated:,} of its values are predicted perfectly, so there is no finite "
        f"estimate for {listed(estimate.separated[name])}. The size shown is arbitrary, and the Wald test is "
        "withheld. The other estimates stand. Test by comparing fits with and without the term, or merge the "
        "level that never varies with another."
        for name, regression in zip(estimate.names, solution.regressions, strict=True)
        if regression.separated
    )


def _inaccurate(problem: Problem, solution: Solution, integration: Integration) -> tuple[str, ...]:
    if (
        integration.error is None
        and not solution.best.converged
        and any(f.inflated for f in problem.model.families)
    ):
        return (
            "With extra zeros, a subject's effects can have a flat mode, at which a stated quadrature rises without "
            "limit. Leave quadrature out.",
        )
    if integration.error is None:
        return tuple(
            f"The random effects are vast in some values of {problem.names[k]}, as where a covariate with a random "
            "slope is extreme. A stated quadrature is unreliable there, and the estimates may be off. Leave it out."
            for k in swamped_by_effects(solution.best)
        )
    if integration.error < SETTLED:
        return ()
    return (
        f"The integration did not settle: after {integration.words}, the estimates may still be off by "
        f"{integration.error:.2g} standard errors. Check any covariate with a random slope for extreme values, or "
        "use fewer random terms.",
    )


def near_zero(problem: Problem, solution: Solution) -> tuple[str, ...]:
    return tuple(
        f"The true level of {problem.names[k]} is near zero at {count:,} of its values. A power of the level is a poor "
        'model of the SD there, and the integral is less sure. Compare the fit with family="lognormal" or "gamma".'
        for k, count in levels_near_zero(solution).items()
    )


def _overdispersed(problem: Problem, ratios: dict[int, float], inference: str | None) -> tuple[str, ...]:
    said = []
    for k, ratio in ratios.items():
        family = problem.model.families[k].name
        wider = [f'family="{own.name}"' for own in FAMILIES.values() if own.limit == family]
        ways = listed([*wider, 'inference="robust"'], word="or")
        said.append(
            f"{too_variable(problem, k, ratio)}, so standard errors may be too small. Use {ways}."
            if inference == "wald"
            else f"{too_variable(problem, k, ratio)}. Model-based standard errors would be too small, so these are "
            "robust ones." + "".join(f" To model the extra variance, use {way}." for way in wider)
        )
    return tuple(said)


def too_variable(problem: Problem, k: int, ratio: float) -> str:
    return (
        f"{problem.names[k]} is overdispersed: within subjects its variance is {ratio:.1f} times what "
        f"{problem.model.families[k].name} allows"
    )


def dispersion_at_limit(problem: Problem, solution: Solution) -> tuple[str, ...]:
    outcomes = zip(problem.names, problem.model.families, solution.optimum.parameters.dispersion, strict=True)
    return tuple(
        f"{name} varies no more than {family.limit} allows, so {family.dispersion} is at its upper limit and the fit "
        f"is the {family.limit} one."
        for name, family, value in outcomes
        if family.limit and value > MOST_DISPERSION / 2
    )
