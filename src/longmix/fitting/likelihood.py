"""From a problem to a likelihood estimate."""

from dataclasses import replace

from longmix.design.effects import repeated_effects
from longmix.errors import ModelError, require_choice
from longmix.fitting.dispatch import Engine, likelihood_engine
from longmix.likelihood.inference import METHODS
from longmix.likelihood.optimum import Optimum
from longmix.likelihood.profiled import solve
from longmix.likelihood.profiled.corrections import infer
from longmix.results.estimate import Problem
from longmix.results.likelihood import LikelihoodEstimate, Refitter

_ROBUST_CENTRES = 20


def fit_likelihood(
    problem: Problem, method: str | None = None, inference: str | None = None, quadrature: int | None = None
) -> LikelihoodEstimate:
    if method is not None:
        require_choice("method", method, ("reml", "ml"))
    if inference is not None:
        require_choice("inference", inference, METHODS)
    require_distinct_effects(problem)
    engine = likelihood_engine(problem)
    if problem.design.events:
        from longmix.fitting.joint import fit_joint, markers_of

        markers = markers_of(problem, method, inference, quadrature)
        estimate = fit_joint(problem, fit_likelihood(markers, inference="wald"), quadrature)
    elif engine != "marginal":
        estimate = fit_normal(problem, engine, method or "reml", inference or "satterthwaite", quadrature)
    else:
        from longmix.fitting.generalised import fit_generalised

        estimate = fit_generalised(problem, method or "ml", inference, quadrature)
    warnings = (*_unconverged(estimate.optimum), *_singular_residuals(estimate), *_few_centres(estimate))
    return replace(estimate, warnings=(*warnings, *estimate.warnings)) if warnings else estimate


def require_distinct_effects(problem: Problem) -> None:
    if repeated := repeated_effects(problem.design.parsed, problem.design.learned):
        raise ModelError(f"The model is not identifiable: {repeated[0]}")


def fit_normal(
    problem: Problem, engine: Engine, method: str, inference: str, quadrature: int | None
) -> LikelihoodEstimate:
    if quadrature is not None and problem.panel.sides is None:  # a refit's subjects may have no censored cell
        raise ModelError(
            "quadrature does not apply: gaussian and lognormal outcomes have an exact likelihood."
        )
    if inference == "kenward-roger" and method != "reml":
        raise ModelError('Kenward-Roger inference needs method="reml".')
    arguments = (problem.panel, problem.model.layout, method == "reml", problem.names)
    solution: Refitter
    if problem.model.layout.centre_effects:
        from longmix.likelihood.centres import serial as filtered
        from longmix.likelihood.centres import solution as plain

        solution = nested = filtered.solve(*arguments) if engine == "serial" else plain.solve(*arguments)
        optimum, inferred = nested.optimum, nested.infer(inference)
    elif engine == "serial":
        from longmix.likelihood.serial.solution import solve as solve_serial

        solution = serial = solve_serial(*arguments)
        optimum, inferred = serial.optimum, serial.infer(inference)
    else:
        solution = profiled = solve(*arguments)
        optimum, inferred = profiled.optimum, infer(profiled, inference)
    return LikelihoodEstimate(
        **problem.parts(),
        method=method,
        optimum=optimum,
        inference=inferred,
        solution=solution,
    )


def _unconverged(optimum: Optimum) -> tuple[str, ...]:
    text = (
        "The fit did NOT converge: no maximum could be verified. Do not rely on it. Try a simpler covariance."
    )
    return () if optimum.converged else (text,)


def _few_centres(estimate: LikelihoodEstimate) -> tuple[str, ...]:
    count, name = estimate.usage.centres, estimate.inference.name
    if name == "robust" and 0 < count < _ROBUST_CENTRES:
        return (
            f"With only {count} centres, robust errors are themselves very uncertain, and tests have few degrees of "
            'freedom. If the model can be trusted, inference="satterthwaite" says more.',
        )
    return ()


def _singular_residuals(estimate: LikelihoodEstimate) -> tuple[str, ...]:
    assert estimate.solution is not None
    if estimate.solution.residual_rank == len(estimate.model.layout.residuals.outcomes):
        return ()
    return (
        "A residual variance is estimated as zero, or a residual correlation as perfect. Subjects have too few "
        "visits to tell noise from their own effects, so those variances mean little. Try fewer random terms.",
    )
