"""A fitted likelihood of any families: its optimum in the data's units, and refits to reweighted subjects."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from longmix.likelihood import parameterise
from longmix.likelihood.marginal.boundaries import (
    at_limit,
    bounded,
    interior,
    null_columns,
)
from longmix.likelihood.marginal.censoring import escaping
from longmix.likelihood.marginal.deviance import FLOOR
from longmix.likelihood.marginal.optimise import Iterate, approach
from longmix.likelihood.marginal.search import conclude, runs_away
from longmix.likelihood.marginal.separation import Regression, null_directions, regress
from longmix.likelihood.marginal.zeros import released, snapped, unbounded_zeros
from longmix.likelihood.optimise import error_directions
from longmix.likelihood.optimum import Optimum
from longmix.likelihood.standard import Standard, rescaled_power
from longmix.model.panel import owners
from longmix.model.parameters import Parameters, further_name
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Bools, Floats
from longmix.subject.observations import OutcomeColumns


@dataclass(frozen=True, eq=False)
class Solution:
    layout: Layout
    standard: Standard
    outcomes: list[OutcomeColumns]
    regressions: list[Regression]
    optima: list[Iterate]  # the distinct ones, best first
    apart: Bools  # (outcomes, outcomes) the pairs that are never seen at one visit
    constant: float  # what the deviance lacks of -2 log L

    @property
    def best(self) -> Iterate:
        return self.optima[0]

    @cached_property
    def optimum(self) -> Optimum:
        iterate, null = self.best, null_columns(self.best)
        ranks = tuple(int(np.count_nonzero(~null[list(block)])) for block in self.layout.effect_blocks)
        loglik, converged = (
            -0.5 * (iterate.state.deviance + self.constant),
            iterate.converged and self._determined(),
        )
        return Optimum(
            self._parameters(iterate), loglik, converged, ranks, self.root @ self.root.T, self._errors()
        )

    @cached_property
    def directions(self) -> Floats:
        """The independent errors, in the coordinates. What is on a boundary is held there."""
        free, hessian, scale = self._interior(), self.best.hessian + self._stiffness(), self.best.scale
        after = len(self.best.state.coordinates.variation)
        if len(held := self._unbounded_zeros):  # nothing ties them to the rest, so any curvature will do
            held = np.pad(held, ((0, 0), (len(free) - after - held.shape[1], after)))
            hessian = hessian + held.T @ held
        found = error_directions(hessian[free][:, free], scale[free])
        directions = np.zeros((len(found), len(free)))
        directions[:, free] = found
        return directions - directions @ held.T @ held if len(held) else directions

    @cached_property
    def _unbounded_zeros(self) -> Floats:
        return unbounded_zeros(self.best.deviance, self.best.state.coordinates)

    @property
    def has_unbounded_zeros(self) -> bool:
        return bool(len(self._unbounded_zeros))

    @cached_property
    def standard_root(self) -> Floats:
        """Of the coefficients' covariance, in standard units."""
        size = len(self.standard.least_squares)
        return np.transpose(
            np.linalg.qr(np.concatenate([self.directions[:, :size], 1e-12 * np.eye(size)]), mode="r")
        )

    @cached_property
    def root(self) -> Floats:
        """The coefficients' covariance is root root'."""
        return self.standard.coefficients @ self.standard_root

    @property
    def unbounded(self) -> Floats:
        """(directions, coefficients): changes of the separated coefficients that leave the likelihood as it is."""
        return self.best.deviance.springs.directions @ self.standard.coefficients.T

    @property
    def residual_rank(self) -> int:
        return int(np.count_nonzero(~null_columns(self.best)[self.layout.n_effects :]))

    def refit(self, weights: Floats) -> Parameters | None:
        """The estimates with each subject counted `weights` times, by the same rule, or None if that fails.

        Hold `serial_blas()` around a run of these.
        """
        if not self._estimable(weights):
            return None
        iterates = [approach(reweighted(iterate, weights), 1e-6) for iterate in self.optima]
        best = conclude(min(iterates, key=lambda iterate: iterate.value), self.layout)
        finite = best.converged and bounded(best) and not runs_away(best, self.layout)
        return self._parameters(best) if finite else None

    def _estimable(self, weights: Floats) -> bool:
        """Whether these subjects can estimate every coefficient that all could."""
        for own, whole in zip(self.outcomes, self.regressions, strict=True):
            by_value = weights[owners(own.starts)]
            aliased = len(null_directions(own.x, by_value))
            if aliased or len(regress(own, by_value).unbounded) > len(whole.unbounded):
                return False
            if own.sides is not None and escaping(own.x, own.sides, by_value).any():
                return False
        return True

    def _interior(self) -> Bools:
        return interior(self.best)

    def _determined(self, size: int | None = None) -> bool:
        """Whether none of the first coefficients lies along a flat direction, which would leave its error too small."""
        root = self.standard_root[:size, :size]
        information = root.T @ self.best.hessian[: len(root), : len(root)] @ root / 2
        return bool(np.linalg.eigvalsh(information).min(initial=1.0) > 0.99)

    def _stiffness(self) -> Floats | float:
        """A covariance that no visit or subject shows is a flat direction. Stiffening it changes no other error."""
        if not (self.apart.any() or self.layout.apart):
            return 0.0
        coefficients, point, variation, further = self.best.state.coordinates
        count = len(point.free) + len(point.free_loadings)
        unseen = parameterise.changes(point, np.eye(count))[0][
            :, block_diag(~self.layout.together, self.apart)
        ]
        unseen = np.pad(unseen, ((len(coefficients), len(further) + len(variation)), (0, 0)))
        return self.best.deviance.n_subjects * unseen @ unseen.T

    def _parameters(self, iterate: Iterate) -> Parameters:
        coordinates, reference = iterate.state.coordinates, self.best.state.coordinates.point
        factor = coordinates.point.factor * ~null_columns(iterate)
        floor = [0.0] * self.layout.n_effects + [
            iterate.deviance.floor * own.family.normal for own in self.outcomes
        ]
        covariance, loadings = factor @ factor.T + np.diag(floor), coordinates.point.loadings
        found = self.standard.estimates(
            self.layout, reference, coordinates.coefficients, covariance, loadings
        )
        limited = coordinates._replace(variation=coordinates.variation * ~at_limit(iterate))
        return replace(
            found,
            dispersion=iterate.deviance.values(limited).dispersion,
            others=self._further(snapped(iterate.deviance, coordinates), at=1.0),
        )

    def _further(self, further: Floats, at: float) -> dict[str, Floats]:
        """To the data's units. `at` is 1 for values, and 0 for changes in them."""
        found = {}
        for k, place in self.best.deviance.further.items():
            family, own = self.outcomes[k].family, further[..., place]
            found[further_name(family, k)] = (
                rescaled_power(own, self.standard.scales[k], at) if family.powered else own
            )
        return found

    def _errors(self) -> Parameters:
        (coefficients, point, variation, further), dispersed = (
            self.best.state.coordinates,
            self.best.deviance.dispersed,
        )
        first, last = len(coefficients), self.directions.shape[1] - len(variation)
        changes = parameterise.changes(point, self.directions[:, first : last - len(further)])
        errors = self.standard.parameters(point, self.directions[:, :first], *changes)
        errors.dispersion[:, dispersed] = (
            self.directions[:, last:] * -2 * variation / (variation**2 + FLOOR) ** 2
        )
        errors = replace(errors, others=self._further(self.directions[:, last - len(further) : last], at=0.0))
        return errors.map(lambda array: np.where(np.isfinite(array), array, 0.0))  # df is fixed


def reweighted(iterate: Iterate, weights: Floats) -> Iterate:
    deviance = replace(iterate.deviance, weights=np.asarray(weights, dtype=float))
    coordinates = released(iterate.deviance, iterate.state.coordinates)
    return Iterate(deviance, deviance.at(coordinates, iterate.state), iterate.hessian)
