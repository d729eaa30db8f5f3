"""A fitted joint likelihood: its optimum in the data's units, and refits to reweighted subjects."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from longmix.likelihood.joint.search import conclude
from longmix.likelihood.joint.starts import Regression, separating
from longmix.likelihood.marginal.boundaries import bounded
from longmix.likelihood.marginal.optimise import Iterate, approach
from longmix.likelihood.marginal.separation import null_directions
from longmix.likelihood.marginal.solution import Solution, reweighted
from longmix.likelihood.serial.coordinates import Position
from longmix.model.events import Event, Survival, block_names
from longmix.model.panel import owners
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Bools, Floats

_FLAT = 1e-6


@dataclass(frozen=True, eq=False)
class JointSolution(Solution):
    events: tuple[Event, ...]
    survival: Survival
    hazards: list[Regression]
    order: int | None  # the stated quadrature

    @cached_property
    def root(self) -> Floats:
        """Of the markers' coefficients alone. They come first, and the whole root is triangular."""
        own = self._deviance.spans[0]
        return (self.standard.coefficients @ self.standard_root)[own, own]

    @property
    def residual_rank(self) -> int:
        if not self._deviance.residuals:
            return super().residual_rank
        return self._settled(self.best)[1].residual_rank(self.layout.residuals, self.standard.scales)

    def refit(self, weights: Floats) -> Parameters | None:
        """The estimates with each subject counted `weights` times, or None if that fails."""
        owner = owners(self.survival.nodes.starts[: len(weights) + 1])
        for hazard, happened in zip(self.hazards, self.survival.happened[:, : len(owner)], strict=True):
            if (
                len(null_directions(hazard.x, weights[owner]))
                or separating(hazard.x, happened, weights[owner]) is not None
            ):
                return None
        if not self._estimable(weights):
            return None
        # The rules do not carry over: a weak association needs few nodes, and a resample's may be strong.
        best = conclude(approach(reweighted(self.best, weights), 1e-4), self.order)
        return self._parameters(best) if best.converged and bounded(best) else None

    @property
    def _deviance(self) -> Any:
        return self.best.deviance

    def _interior(self) -> Bools:
        free = super()._interior()
        if self._deviance.residuals:
            free[self._deviance.spans[-1]] = ~self._settled(self.best)[0]
        return free

    def _determined(self, size: int | None = None) -> bool:
        return super()._determined(self._deviance.spans[-1].start)

    def _settled(self, iterate: Iterate) -> tuple[Bools, Position]:
        """Which of the residual model's coordinates are on a boundary or say nothing, and their values put there."""
        own = self._deviance.spans[-1]
        position, scale = self._deviance.position(iterate.state.coordinates.coefficients), iterate.scale[own]
        held, settled = position.on_boundaries(scale)
        return held | (np.abs(iterate.hessian.diagonal()[own]) < _FLAT * scale**2), settled

    def _parameters(self, iterate: Iterate) -> Parameters:
        found = self._split(super()._parameters(iterate))
        if not self._deviance.residuals:
            return found
        position = self._deviance.position(iterate.state.coordinates.coefficients)
        return Parameters.of(
            found.arrays | self._settled(iterate)[1].invertible(position, self.layout.residuals)
        )

    def _errors(self) -> Parameters:
        found = self._split(super()._errors())
        if not self._deviance.residuals:
            return found
        position = self._deviance.position(self.best.state.coordinates.coefficients)
        steps = np.pad(self.directions[:, self._deviance.spans[-1]], ((0, 0), (position.n_effects, 0)))
        return Parameters.of(found.arrays | position.changes(steps))

    def _split(self, parameters: Parameters) -> Parameters:
        """The events' coefficients go to their own blocks."""
        (markers, *events, _), others = self._deviance.spans, dict(parameters.others)
        for c, (span, event) in enumerate(zip(events, self.events, strict=True)):
            others |= zip(
                block_names(c),
                np.split(parameters.coefficients[..., span], [event.baseline.size], axis=-1),
                strict=True,
            )
        return replace(parameters, coefficients=parameters.coefficients[..., markers], others=others)
