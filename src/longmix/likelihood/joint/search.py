"""The search for the joint maximum: pilots under Laplace's approximation, and then both integrals settled."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.joint.deviance import JointDeviance
from longmix.likelihood.marginal.accuracy import SETTLED, Reference, settle
from longmix.likelihood.marginal.boundaries import null_columns
from longmix.likelihood.marginal.deviance import Coordinates
from longmix.likelihood.marginal.optimise import Iterate, approach, begin, verify
from longmix.likelihood.multistart import REGULAR_SUBJECTS
from longmix.subject.tapered import Axes, stated_rule, tapered_ladder

_AIM, _AIM_IF_MANY = 0.002, 0.05  # in standard errors; the second with over three dimensions
_FINENESS = (2, 4, 8, 16)  # of the integral over time
_BOUNDLESS = 20.0  # the SD of the log hazard between subjects
_PILOT = 1e-2  # the deviance that a pilot may leave
_REACH = 6.0  # of deviance. A pilot that is further behind cannot win under finer rules.


class _Unverified(Iterate):
    """Where an integral has not settled, its value may be anything. So it ranks last."""

    @property
    def value(self) -> float:
        return math.inf


@dataclass(eq=False)
class Search:
    """The joint deviance's part in the multistart."""

    deviance_at: Callable[[float], JointDeviance]  # any fineness of the integral over time
    first: Coordinates
    fewest_events: int
    order: int | None  # the stated quadrature
    _pilots: list[float] = field(default_factory=list)

    def starts(self) -> Iterator[Coordinates]:
        """After the first, subjects differ in a new way, and their log hazards by about 1 to 3 along it."""
        yield self.first
        deviance, rng, point = self.deviance_at(1), np.random.default_rng(0), self.first.point
        whole, size = deviance.standard, len(point.factor) - len(point.loadings)
        while True:
            factor = np.column_stack(
                [point.factor, np.pad(rng.normal(0, 0.4, size), (0, len(point.loadings)))]
            )
            factor[size:] *= rng.choice([0.3, 1.0])
            moved = parameterise.locate(deviance.parameterisation, factor @ factor.T, point.loadings)
            coefficients = self.first.coefficients.copy()
            for hazard, span in zip(deviance.hazards, deviance.spans[1:], strict=False):
                own = slice(span.start + len(hazard.own), span.stop)
                sds = np.linalg.norm(hazard.random @ factor[:size], axis=(1, 2)) * np.abs(
                    point.loadings[hazard.marker]
                )
                alpha = rng.normal(0, 2, len(sds)) / np.where(sds > 0, sds, np.inf)
                coefficients[own] = np.linalg.solve(
                    whole.coefficients[own, own], alpha - whole.least_squares[own]
                )
            yield self.first._replace(coefficients=coefficients, point=moved)

    def optimise(self, start: Coordinates, known: Sequence[Iterate]) -> Iterate:
        deviance = self.deviance_at(1)
        if not math.isfinite((state := deviance.at(start)).deviance):
            return known[0] if known else Iterate(deviance, state, np.eye(len(state.gradient)))
        pilot = approach(first := begin(deviance, state), _PILOT)
        if (
            runs_away(pilot) and not known
        ):  # Laplace's approximation overstates the likelihood of vast effects
            found = approach(_turned(first, None), _PILOT)
            pilot = Iterate(deviance, deviance.at(found.state.coordinates), found.hessian)
        elif known and (runs_away(pilot) or not self._is_promising(pilot)):
            return known[0]
        if not runs_away(pilot):
            self._pilots.append(pilot.value)
        end = self._finish(pilot)
        if not end.converged:
            return known[0] if known else _Unverified(*end)
        return next(
            (
                own
                for own in known
                if own.converged and abs(own.value - end.value) < 4 * (own.error + end.error)
            ),
            end,
        )

    def is_conclusive(self, first: Iterate) -> bool:
        """With few events, or an effect that the markers do not show, that effect can serve the hazard alone."""
        point = first.state.coordinates.point
        singular = null_columns(first)[: len(point.factor) - len(point.loadings)].any()
        unrelated = not any(len(hazard.marker) for hazard in self.deviance_at(1).hazards)
        return first.converged and (unrelated or (self.fewest_events >= REGULAR_SUBJECTS and not singular))

    def _is_promising(self, pilot: Iterate) -> bool:
        new = all(abs(pilot.value - value) > 5 * _PILOT for value in self._pilots)
        return new and pilot.value < min(self._pilots, default=math.inf) + _REACH

    def _finish(self, pilot: Iterate) -> Iterate:
        pilot, lag = self._settled_in_time(pilot)
        end = conclude(pilot, self.order)
        return end._replace(converged=end.converged and lag < SETTLED, error=math.hypot(end.error, lag))

    def _settled_in_time(self, pilot: Iterate) -> tuple[Iterate, float]:
        """With the first rule over time that twice its nodes confirm, and the error that it leaves."""
        error = math.inf
        for deviance in map(self.deviance_at, _FINENESS):
            state = deviance.at(pilot.state.coordinates)
            if (error := Reference(pilot, state).error(pilot.state)) < _AIM:
                break
            pilot = approach(Iterate(deviance, state, pilot.hessian), _PILOT)
        return pilot, error


def conclude(pilot: Iterate, order: int | None) -> Iterate:
    """A verified optimum near the pilot, under rules over the effects that are laid out for its parameters."""
    turned = _turned(pilot, order)
    if order is None:
        many = turned.deviance.quadrature.rules[-1].dimensions > 3
        end = settle(turned, runs_away, _AIM_IF_MANY if many else _AIM)
    else:
        end = verify(approach(turned, 1e-7))
    return end._replace(converged=end.converged and not runs_away(end))


def runs_away(iterate: Iterate, whatever_the_variances: bool = False) -> bool:
    """Whether the hazards of ordinary subjects differ beyond all reason; or would, if their effects varied at all."""
    deviance: Any = iterate.deviance
    linked = deviance.linked(deviance.values(iterate.state.coordinates))
    hazards = linked.projection[len(linked.parameters.factor) :]
    return (
        not np.linalg.norm(hazards if whatever_the_variances else hazards @ linked.parameters.factor)
        < _BOUNDLESS
    )


def _turned(pilot: Iterate, order: int | None) -> Iterate:
    """With rules on each subject's principal axes, in place of Laplace's approximation."""
    deviance: Any = pilot.deviance
    by_chunk = [
        [stage.laplace.principal_axes() for stage in own.stages] for _, own in deviance.integrals(pilot.state)
    ]
    axes = tuple(map(Axes.joined, zip(*by_chunk, strict=True)))
    shares = np.maximum.reduce([own.shares for own in axes])
    rules = tapered_ladder(shares) if order is None else (stated_rule(shares, order),)
    levels = np.full(len(deviance.weights), int(order is None))
    deviance = replace(
        deviance, quadrature=replace(deviance.quadrature, rules=rules, levels=levels, turned=axes)
    )
    return Iterate(deviance, deviance.at(pilot.state.coordinates, pilot.state), pilot.hessian)
