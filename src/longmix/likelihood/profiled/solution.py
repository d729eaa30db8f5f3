"""A fitted normal likelihood: its optimum in the data's units, and refits to reweighted subjects."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.optimise import error_directions
from longmix.likelihood.optimum import Optimum
from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.likelihood.profiled.influence import subject_gradients
from longmix.likelihood.profiled.search import FIRST_FLOOR, LocalOptimum, find_optima, reoptimise
from longmix.likelihood.profiled.summary import Summary, summarise
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.model.random_effects import Layout
from longmix.model.residuals import whiten
from longmix.numerics.arrays import Bools, Floats
from longmix.numerics.threads import serial_blas


@dataclass(frozen=True, eq=False)
class Solution:
    layout: Layout
    summary: Summary
    optima: tuple[LocalOptimum, ...]  # the distinct maxima, best first
    constant: float  # what the deviance lacks of -2 log L

    @cached_property
    def optimum(self) -> Optimum:
        best, root, null = self.optima[0], self.root, self._null.tolist()
        ranks = tuple(sum(not null[entry] for entry in block) for block in self.layout.effect_blocks)
        loglik = -0.5 * float(best.state.deviance + self.constant)
        parameters = self._parameters(best.state, best.state.point.factor * ~self._null, best.deviance.floor)
        return Optimum(parameters, loglik, best.minimum.converged, ranks, root @ root.T, self._errors())

    @cached_property
    def root(self) -> Floats:
        """The coefficients' covariance is root root'. Whitened coefficients are root^-1 times them."""
        return self.summary.standard.coefficients @ self.optima[0].state.whiten[:-1, :-1].T

    @cached_property
    def residual_rank(self) -> int:
        return int(np.count_nonzero(~self._null[self.layout.n_effects :]))

    @cached_property
    def sensitivity(self) -> Floats:
        """(directions, coefficients, coefficients): the whitened covariance's change along each error."""
        slopes = self.optima[0].deviance.derivatives(self.optima[0].state).slopes
        return (self._entry_directions @ slopes.swapaxes(0, 1)).swapaxes(0, 1)

    def refit(self, weights: Floats) -> Parameters | None:
        """The estimates with each subject counted `weights` times, or None if that has no verified optimum.

        Hold `serial_blas()` around a run of these.
        """
        subjects, patterns = self.summary.subjects(weights), self.summary.patterns(weights)
        deviances = [replace(best.deviance, subjects=subjects, patterns=patterns) for best in self.optima]
        points = [self._first_guess(weights), *(best.state.point for best in self.optima[1:])]
        states = [deviance.at(point) for deviance, point in zip(deviances, points, strict=True)]
        inflation = np.abs(states[0].whiten.diagonal() / self.optima[0].state.whiten.diagonal())
        if not math.isfinite(states[0].deviance) or inflation.max() > 1e4:
            return None  # these subjects cannot estimate every coefficient
        # Climbing gains about a chi-square on the parameters, so a start further behind cannot win.
        reach = (
            min(state.deviance for state in states) + 30 + 10 * len(self.optima[0].minimum.expansion.scale)
        )
        ends = [reoptimise(d, s) for d, s in zip(deviances, states, strict=True) if s.deviance < reach]
        best, state, null = min(ends, key=lambda end: end[1].deviance)
        if not (best.bounded and best.minimum.converged):
            return None
        return self._parameters(state, state.point.factor * ~null, best.deviance.floor)

    def _first_guess(self, weights: Floats) -> parameterise.Point:
        """The best optimum, moved by each subject's influence. With balanced data, G is linear in the weights."""
        best, step = self.optima[0], (weights - 1) @ self._influence
        scaled = step * best.minimum.expansion.scale
        length = math.sqrt(scaled.dot(scaled) / len(weights))
        step /= max(length, 1.0)
        return parameterise.move_straight(best.deviance.parameterisation, best.state.point, step)

    @cached_property
    def _influence(self) -> Floats:
        """(subjects, coordinates): how the optimum moves, to first order, with each subject's weight."""
        gradients = subject_gradients(self.summary, self.optima[0].deviance, self.optima[0].state)
        return gradients @ (-0.5 * self._entry_directions.T @ self._directions)

    @cached_property
    def _entry_directions(self) -> Floats:
        deviance, state = self.optima[0].deviance, self.optima[0].state
        jacobian, _ = parameterise.chain_rule(
            deviance.parameterisation, state.point, deviance.derivatives(state).gradient
        )
        return self._directions @ jacobian.T

    @cached_property
    def _null(self) -> Bools:
        return self.optima[0].null

    @cached_property
    def _directions(self) -> Floats:
        """The covariance parameters' errors, in the free coordinates. A zero column of the factor is held at zero."""
        point, (_, hessian, scale) = self.optima[0].state.point, self.optima[0].minimum.expansion
        free = np.concatenate([~self._null[point.free[:, 1]], np.ones(len(point.free_loadings), bool)])
        found = error_directions(hessian.compress(free, 0).compress(free, 1), scale[free])
        directions = np.zeros((len(found), len(free)))
        directions[:, free] = found
        return directions

    def _parameters(self, state: State, factor: Floats, floor: float) -> Parameters:
        point, standard, reference = state.point, self.summary.standard, self.optima[0].state.point
        covariance = factor @ factor.T
        covariance.flat[self.layout.n_effects * (len(factor) + 1) :: len(factor) + 1] += floor
        return standard.estimates(self.layout, reference, -state.whiten[-1, :-1], covariance, point.loadings)

    def _errors(self) -> Parameters:
        state, n = self.optima[0].state, len(self.root)
        directions = np.concatenate([np.zeros((n, self._directions.shape[1])), self._directions])
        coefficients = np.zeros((len(directions), n))
        coefficients[:n] = state.whiten[:-1, :-1]
        changes = parameterise.changes(state.point, directions)
        return self.summary.standard.parameters(state.point, coefficients, *changes).as_change()


def solve(panel: Panel, layout: Layout, reml: bool, names: Sequence[str] = ()) -> Solution:
    """Maximise. `names` are the outcomes', for error messages."""
    panel = whiten(panel)
    with serial_blas():
        summary = summarise(panel, layout)
        deviance = Deviance(
            parameterise.parameterisation(layout),
            summary.subjects(),
            summary.patterns(),
            reml,
            FIRST_FLOOR,
            layout.columns_apart,
        )
        names = names or [f"outcome {k + 1}" for k in range(len(panel.y))]
        optima = find_optima(deviance, layout, summary.standard.loadings, names)
    return Solution(layout, summary, tuple(optima), missing_constant(panel, summary, deviance))


def missing_constant(panel: Panel, summary: Summary, deviance: Deviance) -> float:
    standard, counts = summary.standard, deviance.patterns.visits @ summary.observed
    constant = counts @ np.log(2 * np.pi * standard.scales**2) - 2 * panel.log_jacobian.sum()
    if deviance.reml:
        constant -= np.log(2 * np.pi * standard.coefficients.diagonal() ** 2).sum()
    return constant
