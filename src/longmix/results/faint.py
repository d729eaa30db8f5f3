"""How much a fit may be missing of a measurement error, or of a process, whose variance it puts at or near zero.

The data fix the sum of those variances far better than its split, so what one gains the others give up.
The rate of a slow process counts as such a variance, since a subject's drift is in proportion to it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from longmix.likelihood.optimum import Optimum
from longmix.model.blocks import Block, Rates
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.model.processes import Process
from longmix.model.random_effects import Layout
from longmix.model.residuals import Residuals, Scaling
from longmix.model.simulate import matrix_root
from longmix.model.state_space import StateSpace
from longmix.numerics import kalman
from longmix.numerics.arrays import Floats, Indices

_NUDGE = 1e-6  # for derivatives: a share of a value's variance, or of a standard error
_MOST_SHARE = 0.5  # of a value's variance that one step adds, so that two steps take all there is


@dataclass(frozen=True, eq=False)
class Faint:
    """Draws leave `start` by a half-normal multiple of each step."""

    start: Parameters  # the estimates, with a trace of each faint variance and neutral values for its shape
    steps: Parameters  # along the leading axis: one standard error of each, and how the rest makes room

    def errors(self, optimum: Optimum) -> Parameters:
        return _errors_of_the_rest(optimum, self.start)

    def change(self, sizes: Floats) -> Parameters:
        return self.steps.map(lambda steps: np.tensordot(sizes, steps, 1))

    def moved(self, blocks: Sequence[Block], optimum: Optimum, change: Parameters) -> list[Floats]:
        """A faint rate grows by addition, as a variance does. Any other grows by a factor."""
        values = moved(blocks, self.start, change)
        for j, block in enumerate(blocks):
            if isinstance(block, Rates):
                start, estimated = self.start.arrays[block.name], optimum.parameters.arrays[block.name]
                values[j] = np.where(start != estimated, start + change.arrays[block.name], values[j])
        return values

    def without_error(self, optimum: Optimum) -> Indices:
        """The outcomes whose measurement error is faint."""
        raised = self.start.residuals.scale.diagonal() != optimum.parameters.residuals.scale.diagonal()
        return tuple(np.flatnonzero(raised).tolist())

    def __len__(self) -> int:
        return len(self.steps.coefficients)


def moved(blocks: Sequence[Block], start: Parameters, change: Parameters) -> list[Floats]:
    pairs = zip(blocks, start.values(blocks), change.values(blocks), strict=True)
    return [block.moved(*own) for block, *own in pairs]


def faint_variances(panel: Panel, layout: Layout, blocks: Sequence[Block], optimum: Optimum) -> Faint | None:
    """A variance is faint if it is within one standard error of zero even with every other parameter known."""
    point = optimum.parameters
    doubtful = [own for own in _variances(layout.residuals) if own.is_doubtful(optimum)]
    if not doubtful:
        return None
    series, start, traces = _Series(StateSpace.of(layout.residuals, panel), layout), point, {}
    for own in doubtful:
        # A faint process has been given a neutral rate.
        if own.of(start) == own.of(point) and series.is_faint(point, own):
            start = own.neutral(start, layout.residuals, series.gap)
            traces[own] = series.trace(start, own)
            start = own.raised(start, traces[own])
    if not traces:
        return None
    rest = replace(_errors_of_the_rest(optimum, start), coefficients=0 * optimum.errors.coefficients)
    steps = []
    for own, trace in traces.items():
        effect = series.change(start, own.raised(start, trace)) / trace
        step = _step(own, effect, series.slopes(start, rest, blocks), rest)
        if not (able := (start.effects.scale + step.effects.scale).diagonal() >= 0).all():
            # A random effect cannot give up more than it has.
            fewer = replace(
                rest, effects=replace(rest.effects, scale=rest.effects.scale * able * able[:, None])
            )
            step = _step(own, effect, series.slopes(start, fewer, blocks), fewer)
        steps.append(step)
    return Faint(start, steps[0].map(lambda *each: np.array(each), *steps[1:]))


def lost_spreads(panel: Panel, layout: Layout, optimum: Optimum, without_error: Indices) -> Indices:
    """The outcomes with a process whose formula for sigma takes the error of some rows to zero.

    On that way the log SD has no end, so its standard error passes 1, and normal draws of it mean nothing.
    """
    point, lost = optimum.parameters, []
    names = {own.outcome: own.names[0] for own in layout.residuals.spreads if own.columns}
    for error in (
        own for own in _variances(layout.residuals) if own.process is None and own.outcome in names
    ):
        if error.outcome in without_error:
            continue  # it is zero in all rows
        k, series = error.outcome, _Series(StateSpace.of(layout.residuals, panel), layout)
        columns = Scaling.of(panel, k, np.flatnonzero(panel.observed[k])).columns
        # The fit's errors leave out a direction that is wholly flat, so the filter is asked too.
        each = optimum.errors.arrays[names[k]], _spread_errors(series, point, error, names[k], columns)
        if max(np.sum(own @ (columns.T @ columns) * own) for own in each) > len(columns):
            lost.append(k)
    return tuple(lost)


def holding_spreads(errors: Parameters, residuals: Residuals, outcomes: Indices) -> Parameters:
    """These outcomes' measurement errors are taken as known."""
    held = errors.map(np.array)
    for k, name in ((own.outcome, own.names[0]) for own in residuals.spreads if own.outcome in outcomes):
        held.arrays[name][:] = held.residuals.scale[:, k] = held.residuals.scale[:, :, k] = 0.0
    return held


class _Variance(NamedTuple):
    name: str  # of its block
    place: Indices
    outcome: int
    process: Process | None  # None for the measurement error

    @property
    def is_rate(self) -> bool:
        return self.process is not None and self.name in self.process.names[1:]

    def of(self, parameters: Parameters) -> Floats:
        index: Any = (..., *self.place)
        return parameters.arrays[self.name][index]

    def is_doubtful(self, optimum: Optimum) -> bool:
        """A test that needs no rows. One that is held on its boundary has no error."""
        error = np.linalg.norm(self.of(optimum.errors))
        return bool(error == 0 or self.of(optimum.parameters) < error)

    def raised(self, parameters: Parameters, by: float) -> Parameters:
        own = parameters.map(np.array)
        own.arrays[self.name][self.place] += by
        return own

    def neutral(self, parameters: Parameters, residuals: Residuals, gap: float) -> Parameters:
        """The data say nothing of the shape of what they cannot see: a range, a spread, or correlations."""
        own, k = parameters.map(np.array), self.outcome
        if self.process is None:
            others = np.arange(len(own.loadings)) != k
            own.residuals.scale[k, others] = own.residuals.scale[others, k] = 0.0
            for spread in (spread for spread in residuals.spreads if spread.outcome == k):
                own.arrays[spread.names[0]][:] = 0.0
        elif self.process.kind.stationary and not self.is_rate:
            own.arrays[self.process.names[1]][self.place] = 1 / gap
        return own


def _variances(residuals: Residuals) -> Iterator[_Variance]:
    """Those that divide a subject's scatter between their true level and the error."""
    processes = [own for own in residuals.processes if not own.kind.residual]
    for k in sorted({own.outcome for own in processes}.intersection(residuals.outcomes)):
        yield _Variance("residual_scale", (k, k), k, None)
    for own in processes:
        for name, g in product(own.names, range(len(own.groups) or 1)):
            yield _Variance(name, (g,), own.outcome, own)


def _errors_of_the_rest(optimum: Optimum, start: Parameters) -> Parameters:
    """What `start` has set anew is held there."""
    return optimum.errors.map(lambda errors, old, new: errors * (old == new), optimum.parameters, start)


def _step(variance: _Variance, own: Floats, rivals: Floats, rest: Parameters) -> Parameters:
    """The data see only that part of a variance's effect which no other parameter can mimic."""
    mimicked = np.linalg.lstsq(rivals, own, rcond=1e-4)[0]
    shares = np.sqrt(2) * own[: len(own) // 2]
    share = np.square(shares).sum() / np.abs(shares).sum()  # a mean over the values that it affects
    size = 1 / max(float(np.linalg.norm(own - rivals @ mimicked)), share / _MOST_SHARE)
    return variance.raised(rest.map(lambda errors: -size * np.tensordot(mimicked, errors, 1)), size)


def _spread_errors(
    series: "_Series", point: Parameters, error: _Variance, name: str, columns: Floats
) -> Floats:
    """(directions, columns) of a formula for sigma, if all but the measurement error were known."""
    units = 1 / np.abs(columns).max(axis=0)
    nearby = [error.raised(point, _NUDGE * float(error.of(point)))]
    nearby += [error._replace(name=name, place=(j,)).raised(point, _NUDGE * by) for j, by in enumerate(units)]
    slopes = np.array([series.change(point, own) for own in nearby]).T / _NUDGE
    _, sizes, directions = np.linalg.svd(slopes, full_matrices=False)
    return directions[:, 1:] * units / np.maximum(sizes, _NUDGE)[:, None]


@dataclass(frozen=True, eq=False)
class _Series:
    """Each value's forecast from the subject's earlier ones. The likelihood is the product of these."""

    space: StateSpace
    layout: Layout

    @property
    def gap(self) -> float:
        """The mean time between visits; or since time 0, if nobody has two."""
        gaps = self.space.gaps_between if self.space.gaps_between.any() else self.space.gaps
        return float(gaps[gaps > 0].mean())

    def is_faint(self, point: Parameters, variance: _Variance) -> bool:
        if variance.is_rate and variance.of(point) * self.gap > 1:
            return False  # the data say little of a fast rate too, but it is far from zero
        trace = self.trace(point, variance)
        return bool(
            variance.of(point) * np.linalg.norm(self.change(point, variance.raised(point, trace))) < trace
        )

    def trace(self, point: Parameters, variance: _Variance) -> float:
        """An amount of it that is too small to matter."""
        if variance.is_rate:
            return _NUDGE / self.gap
        cells = self.space.outcome == variance.outcome
        if variance.process is None:  # weights and a formula for sigma multiply it
            unit = Scaling.of(self.space.panel, variance.outcome, self.space.row[cells]).sd(point.arrays) ** 2
        else:
            unit = np.asarray(
                variance.process.kind.steps(np.array([self.gap]), np.array([False]), 1 / self.gap)[0].shock
            )
        return _NUDGE * float(np.median(self._forecasts(point)[1][cells]) / unit.max())

    def change(self, before: Parameters, after: Parameters) -> Floats:
        """Of the forecasts' variances, then their means. Its squared length is the information about the change."""
        (miss, variance), (new_miss, new_variance) = self._forecasts(before), self._forecasts(after)
        return np.concatenate(
            [np.log(new_variance / variance) / np.sqrt(2), (new_miss - miss) / np.sqrt(variance)]
        )

    def slopes(self, start: Parameters, directions: Parameters, blocks: Sequence[Block]) -> Floats:
        """The rate of that change, with a column for each direction."""
        small = directions.map(lambda own: _NUDGE * own)
        nearby = (
            start.with_values(blocks, moved(blocks, start, small[d])) for d in range(len(small.loadings))
        )
        return np.array([self.change(start, own) for own in nearby]).T / _NUDGE

    def _forecasts(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """Their errors and variances. The effects join the filter as states that never move."""
        space, panel, system = self.space, self.space.panel, self.space.regular(parameters.arrays)
        root = matrix_root(parameters.effects.scale) @ self.layout.embedding(parameters.loadings).T
        z = np.ascontiguousarray(space.stacked(panel.random) @ root.T)
        first, n = np.zeros(z.shape), z.shape[1]
        first[np.diff(space.subject, prepend=-1) > 0] = 1.0
        added = {"decay": 1 - first, "drift": 0 * first, "shock": first, "cross": 0 * first, "loading": z}
        wider: dict[str, Any] = {name: np.hstack([getattr(system, name), own]) for name, own in added.items()}
        renewed = np.pad(system.renewed, ((0, 0), (0, n), (0, n)))
        system = system._replace(**wider, renewed=renewed, scalar=() if n else system.scalar)
        left = panel.response[space.outcome, space.row] - space.stacked(panel.fixed) @ parameters.coefficients
        gains = kalman.gains(system)
        return kalman.whiten(system, gains, left[:, None], False)[:, 0] * np.sqrt(
            gains.variance
        ), gains.variance
