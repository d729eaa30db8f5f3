"""From a problem with an event to a likelihood estimate, by way of its markers' own fit."""

from dataclasses import replace
from functools import partial

import numpy as np

from longmix.design.events.hazards import survival_of
from longmix.errors import ModelError, listed
from longmix.fitting.generalised import dispersion_at_limit, near_zero, require_order, too_variable
from longmix.fitting.zeros import infinite_zeros, no_zeros
from longmix.likelihood.inference import Wald
from longmix.likelihood.joint.solver import Joint
from longmix.likelihood.marginal import Solution as MarginalSolution
from longmix.likelihood.marginal.accuracy import SETTLED
from longmix.likelihood.serial.solution import Solution as SerialSolution
from longmix.results.estimate import Problem
from longmix.results.fitted import conditional
from longmix.results.likelihood import Integration, LikelihoodEstimate
from longmix.subject.rules import Rule


def markers_of(
    problem: Problem, method: str | None, inference: str | None, quadrature: int | None
) -> Problem:
    """The problem without its events, if the options suit them."""
    if method == "reml":
        raise ModelError('REML does not apply beside an event. Leave method out, or use "ml".')
    if inference not in (None, "wald"):
        raise ModelError(
            f'inference="{inference}" does not apply beside an event, where tests are Wald\'s. For errors that do not '
            "lean on the model, use the bootstrap."
        )
    require_order(quadrature)
    if not problem.model.layout.n_effects:
        raise ModelError(
            "A hazard follows the subjects' random effects, and the model has none. Add (1 | id)."
        )
    dataset = problem.data.markers_alone()
    alone = replace(
        problem,
        design=dataset.design,
        model=replace(problem.model, events=()),
        usage=dataset.usage,
        dataset=dataset,
        notes=(),
        warnings=(),
    )
    return Problem(**alone.parts())


def require_curves(markers: LikelihoodEstimate) -> None:
    if separated := [term for terms in markers.separated.values() for term in terms]:
        raise ModelError(
            f"Separation in {listed(markers.separated)}: {listed(separated)} has no finite estimate, so the marker has "
            "no curve for a hazard to follow. Merge the level that never varies with another."
        )


def fit_joint(problem: Problem, markers: LikelihoodEstimate, quadrature: int | None) -> LikelihoodEstimate:
    require_curves(markers)
    follow_up, serial = (
        problem.data.follow_up,
        markers.solution if isinstance(markers.solution, SerialSolution) else None,
    )
    joint = Joint(
        problem.panel,
        problem.model,
        partial(survival_of, problem.design, problem.aliasing.kept, follow_up, follow_up.before_entry),
        markers.point,
        conditional(markers, markers.point).mean.T,
        serial.optima[0].state.position if serial else None,
    )
    solution = joint.solve(order := None if quadrature is None else int(quadrature))
    finest, error = solution.best.deviance.quadrature.finest, solution.best.error
    integration = Integration(
        order, Rule(finest.dimensions, finest.points, finest.kind), error if order is None else None
    )
    dispersed = (too_variable(problem, *own) for own in markers.overdispersion.items())
    low = near_zero(problem, markers.solution) if isinstance(markers.solution, MarginalSolution) else ()
    return LikelihoodEstimate(
        **problem.parts(
            warnings=(
                *_unsettled(integration),
                *undetermined_curves(problem),
                *(f"{text}, so standard errors may be too small." for text in dispersed),
                *low,
                *infinite_zeros(problem, solution),
            ),
            notes=(*dispersion_at_limit(problem, solution), *no_zeros(problem, solution)),
        ),
        method="ml",
        optimum=solution.optimum,
        inference=Wald(solution.root, np.eye(len(solution.root))),
        integration=integration,
        alone=np.array([markers.point.coefficients, np.sqrt(markers.inference.covariance.diagonal())]),
        solution=solution,
    )


def undetermined_curves(problem: Problem) -> tuple[str, ...]:
    """A column that follows from the others at every visit need not do so between them."""
    if (kept := problem.aliasing.kept).all():
        return ()
    hazards = survival_of(problem.design, np.ones_like(kept), problem.data.follow_up, None, 1).hazards
    names = dict.fromkeys(
        problem.names[k]
        for hazard in hazards
        for k, fixed in zip(hazard.marker, hazard.fixed, strict=True)
        if not problem.aliasing.estimable(hazard.x.T @ fixed).all()
    )
    return (
        f"The hazard follows {listed(names)} where the visits do not determine the curve, so its estimates depend on "
        "which terms were left out as not estimable. Use a simpler curve.",
    ) * bool(names)


def _unsettled(integration: Integration) -> tuple[str, ...]:
    if integration.error is None or integration.error < SETTLED:
        return ()
    return (
        f"The integration did not settle: the estimates may still be off by {integration.error:.2g} standard errors. "
        "Use fewer associations, or a simpler curve in time.",
    )
