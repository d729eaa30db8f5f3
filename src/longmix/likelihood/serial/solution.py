"""A fitted serial likelihood: its optimum in the data's units, each kind of inference, and refits."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longmix.likelihood import parameterise, profiled
from longmix.likelihood.inference import KenwardRoger, Satterthwaite, Wald
from longmix.likelihood.optimise import error_directions
from longmix.likelihood.optimum import Optimum
from longmix.likelihood.sandwich import robust
from longmix.likelihood.serial.coordinates import Position
from longmix.likelihood.serial.filtered import Filtered
from longmix.likelihood.serial.refusals import require_identified, unbounded
from longmix.likelihood.serial.scheduled import Scheduled
from longmix.likelihood.serial.search import Deviance, LocalOptimum, State, find_optima, optimise
from longmix.likelihood.serial.starts import Starts
from longmix.likelihood.standard import Standard, standardise
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.model.random_effects import Layout
from longmix.model.residuals import Residuals, whiten
from longmix.numerics.arrays import Floats
from longmix.numerics.threads import serial_blas

PlainSolver = Callable[[Panel, Layout, bool, Sequence[str]], profiled.Solution]


@dataclass(frozen=True, eq=False)
class Solution:
    layout: Layout
    standard: Standard
    deviance: Deviance
    optima: tuple[LocalOptimum, ...]  # best first
    constant: float  # what the deviance lacks of -2 log L

    @cached_property
    def optimum(self) -> Optimum:
        best = self.optima[0]
        ranks = tuple(int(np.count_nonzero(~best.null[list(block)])) for block in self.layout.effect_blocks)
        parameters, loglik = (
            self._parameters(best.state, best.settled[1]),
            -0.5 * float(best.value + self.constant),
        )
        return Optimum(parameters, loglik, best.converged, ranks, self.root @ self.root.T, self._errors())

    @cached_property
    def root(self) -> Floats:
        """The coefficients' covariance is root root'."""
        return self.standard.coefficients @ self.optima[0].state.whiten[:-1, :-1].T

    @property
    def residual_rank(self) -> int:
        return self.optima[0].settled[1].residual_rank(self.layout.residuals, self.standard.scales)

    def infer(self, method: str) -> Wald:
        """Kenward-Roger is in the linear form, from the observed Hessian."""
        state, identity = self.optima[0].state, np.eye(len(self.root))
        if method == "wald":
            return Wald(self.root, identity)
        with serial_blas():
            if method == "robust":
                return robust(self.root, int(self.deviance.n_subjects), self.deviance.contributions(state))
            assert state.slopes is not None
            sensitivity = np.tensordot(self._directions, state.slopes, 1)
            if method == "satterthwaite":
                return Satterthwaite(self.root, identity, sensitivity)
            bias = self.deviance.second_slopes(state, self._directions) - (sensitivity @ sensitivity).sum(
                axis=0
            )
        return KenwardRoger(self.root, identity + bias + bias.T, sensitivity)

    def refit(self, weights: Floats) -> Parameters | None:
        """The estimates with each subject counted `weights` times, or None if that has no verified optimum."""
        deviance = self.deviance.reweighted(weights)
        states = [deviance.at(optimum.state.position) for optimum in self.optima]
        if not math.isfinite(states[0].deviance):
            return None
        if np.abs(states[0].whiten.diagonal() / self.optima[0].state.whiten.diagonal()).max() > 1e4:
            return None  # these subjects cannot estimate every coefficient
        last_step = 0.007 * math.sqrt(deviance.n_subjects)
        ends = (optimise(deviance, state, last_step) for state in states if math.isfinite(state.deviance))
        best = min(ends, key=lambda end: end.value)
        if not best.converged:
            return None
        held, settled = best.settled
        end = best.minimum.closer or best.state
        return self._parameters(end, settled if held.any() else end.position)

    @cached_property
    def _directions(self) -> Floats:
        """The covariance parameters' errors, in their coordinates. One on a boundary is held there."""
        (_, hessian, scale), free = self.optima[0].minimum.expansion, ~self.optima[0].settled[0]
        found = error_directions(hessian[free][:, free], scale[free])
        directions = np.zeros((len(found), len(free)))
        directions[:, free] = found
        return directions

    def _parameters(self, state: State, position: Position) -> Parameters:
        reference, effects = self.optima[0].state.position.effects, position.effects
        found = self.standard.estimates(
            self.layout,
            reference,
            -state.whiten[-1, :-1],
            effects.factor @ effects.factor.T,
            effects.loadings,
        )
        return Parameters.of(found.arrays | position.invertible(state.position, self.layout.residuals))

    def _errors(self) -> Parameters:
        state, n = self.optima[0].state, len(self.root)
        position, directions = (
            state.position,
            np.vstack([np.zeros((n, self._directions.shape[1])), self._directions]),
        )
        coefficients = np.vstack([state.whiten[:-1, :-1], np.zeros((len(self._directions), n))])
        changes = parameterise.changes(position.effects, directions[:, : position.n_effects])
        errors = self.standard.parameters(position.effects, coefficients, *changes).as_change()
        return Parameters.of(errors.arrays | position.changes(directions))


def solve(
    panel: Panel,
    layout: Layout,
    reml: bool,
    names: Sequence[str],
    plain: PlainSolver = profiled.solve,
    filtered: Callable[..., Filtered] = Filtered.of,
) -> Solution:
    """Maximise. `names` are the outcomes', for error messages. Centres bring their own solver and deviance."""
    residuals, parameterisation = (
        layout.residuals,
        parameterise.parameterisation(replace(layout, residuals=Residuals(()))),
    )
    deviance: Deviance
    with serial_blas():
        standard, starts = _independent_fit(panel, layout, parameterisation, names, plain)
        if Scheduled.suits(panel, residuals):
            deviance = scheduled = Scheduled.of(panel, residuals, parameterisation, standard, reml)
            first: State = scheduled.at(starts.empirical(*scheduled.moments()))
        else:
            deviance = filtered(panel, layout, parameterisation, standard, reml)
            first = deviance.at(starts.quick())
        require_identified(deviance, first, starts, names)
        optima = find_optima(deviance, first, starts)
    if not optima[0].bounded:
        raise unbounded(optima[0].state.position, panel, residuals, names)
    constant = panel.observed.sum() * math.log(2 * math.pi) - 2 * panel.log_jacobian.sum()
    if reml:
        constant -= np.log(2 * np.pi * standard.coefficients.diagonal() ** 2).sum()
    return Solution(layout, standard, deviance, tuple(optima), constant)


def _independent_fit(
    panel: Panel,
    layout: Layout,
    parameterisation: parameterise.Parameterisation,
    names: Sequence[str],
    solve_plain: PlainSolver,
) -> tuple[Standard, Starts]:
    outcomes, n = len(panel.y), layout.n_effects
    covariance, loadings = np.zeros((n + outcomes,) * 2), np.ones(outcomes)
    if n:
        others = [(k,) for k in range(outcomes) if k not in layout.residuals.outcomes]
        plain = Residuals((*layout.residuals.blocks, *others))
        fit = solve_plain(panel, replace(layout, residuals=plain), True, names)
        standard, point = fit.summary.standard, fit.optima[0].state.point
        covariance[:n, :n], loadings = (
            (point.factor @ point.factor.T)[:n, :n] + 1e-3 * np.eye(n),
            point.loadings,
        )
        errors = fit.optimum.parameters.residuals.scale + np.diag(1e-4 * standard.scales**2)
    else:
        standard = standardise(whiten(panel), layout)
        errors = np.diag(standard.scales**2)
    effects = parameterise.locate(parameterisation, covariance, loadings)
    by_subject = layout.n_effects > len(layout.centre_effects)
    return standard, Starts(panel, layout.residuals, parameterisation, effects, errors, by_subject)
