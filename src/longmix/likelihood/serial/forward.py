"""One outcome's unrestricted deviance under processes: a cheap stand-in, on which to follow the starts.

The random effects join the filter's state, so one forward pass gives the deviance, with a subject in each lane.
Differences of its innovations give the gradient and the information.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from longmix.likelihood import parameterise
from longmix.likelihood.optimise import Expansion
from longmix.likelihood.parameterise import Parameterisation
from longmix.likelihood.profiled.fixed_coefficients import has_subjects_to_spare
from longmix.likelihood.serial import filtered
from longmix.likelihood.serial.coordinates import Position
from longmix.model.panel import Panel
from longmix.model.processes import Process
from longmix.model.residuals import Residuals, Scaling
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.innovations import compared, innovations

_STEP = 1e-5
_MOST_STATES = 4  # the cost grows as the fourth power of their number
_LEAST_LANES = 8  # on average. Fewer leave the processor's vectors empty.


class _Residuals(NamedTuple):
    """R, as `innovations` takes it."""

    loading: Floats
    noise: Floats
    steps: Floats
    sizes: Floats


@dataclass(eq=False)
class State:
    position: Position
    deviance: float
    effects: Floats  # G
    residuals: _Residuals
    innovations: Floats
    root: Floats  # of [X, y]' V^-1 [X, y]


@dataclass(frozen=True, eq=False)
class Forward:
    """The values lie as `innovations` needs them."""

    parameterisation: Parameterisation
    processes: tuple[Process, ...]
    counts: Ints
    columns: Floats  # ([X, y], values)
    z: Floats  # (columns, values)
    gaps: Floats
    first: Bools
    scaling: Scaling
    unit: float  # the outcome's variance

    @staticmethod
    def suits(panel: Panel, residuals: Residuals) -> bool:
        if len(panel.y) > 1 or not residuals.processes or any(own.groups for own in residuals.processes):
            return False
        if panel.centre is not None:  # its lanes are independent
            return False
        if len(panel.random[0]) + sum(own.kind.states for own in residuals.processes) > _MOST_STATES:
            return False
        visits = np.diff(panel.starts)
        return (
            has_subjects_to_spare(len(visits), len(panel.fixed[0]))
            and visits.sum() >= _LEAST_LANES * visits.max()
        )

    @classmethod
    def of(cls, deviance: filtered.Filtered) -> "Forward":
        spaces = [share.space for share in deviance.shares]
        lengths = np.concatenate([np.diff(space.starts) for space in spaces])
        step = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
        order = np.lexsort((-np.repeat(lengths, lengths), step))
        columns = np.concatenate([share.columns for share in deviance.shares])[order]
        scalings = [Scaling.of(space.panel, 0, space.row) for space in spaces]
        by_weight, spread = (np.concatenate([own[j] for own in scalings])[order] for j in range(2))
        return cls(
            deviance.parameterisation,
            spaces[0].residuals.processes,
            np.bincount(step),
            columns[:, deviance.width :].T.copy(),
            columns[:, : deviance.width].T.copy(),
            np.concatenate([space.gaps for space in spaces])[order],
            step[order] == 0,
            Scaling(by_weight, spread, scalings[0].name),
            float(deviance.shares[0].floor[0]) / filtered.FLOOR,
        )

    @property
    def n_subjects(self) -> float:
        return float(self.counts[0])

    @np.errstate(all="ignore")  # a trial step may go anywhere
    def at(self, position: Position) -> State:
        spread = parameterise.spread(self.parameterisation, position.effects)[:, : len(self.z)]
        effects = spread.T.dot(spread)
        residuals = self._residuals(position.values, position.values, self._constant)
        found = self._filter(self.columns, effects, residuals)
        errors, variances = found[:-1], found[-1]
        root, failed = lapack.dpotrf((errors / variances).dot(errors.T))
        deviance = np.log(variances).sum() + root[-1, -1] ** 2
        deviance = math.inf if failed or not math.isfinite(deviance) else deviance
        return State(position, deviance, effects, residuals, found, root)

    def move(self, state: State, step: Floats) -> State:
        return self.at(state.position.moved(self.parameterisation, step))

    def is_degenerate(self, state: State) -> bool:
        """Whether a value has next to no variance but the floor. The real deviance must judge that."""
        return bool(state.innovations[-1].min() < 10 * filtered.FLOOR * self.unit)

    def rescaled(self, state: State) -> State:
        """With every variance multiplied by the one number that fits best."""
        position, factor = state.position, state.root[-1, -1] ** 2 / len(self.gaps)
        names = {"residual_scale", *(own.names[0] for own in self.processes)} & position.residuals.keys()
        effects = position.effects._replace(factor=position.effects.factor * math.sqrt(factor))
        values = {name: position.values[name] * factor for name in names}
        return self.at(Position(effects, position.residuals).with_values(values))

    def approximate(self, state: State) -> Expansion:
        """The coefficients are at their best, so holding them there leaves the gradient as it is."""
        position, residual = state.position, lapack.dtrtri(state.root)[0][:, -1] * state.root[-1, -1]
        errors, variances = residual.dot(state.innovations[:-1]), state.innovations[-1]
        differences = self._differences(state, residual.dot(self.columns)[None])
        steps, changes, near = map(np.array, zip(*differences, strict=True))
        gains, information = compared(errors, variances, near)
        n_entries, first = len(self.parameterisation.entries), position.n_effects
        by_value = gains / changes
        by_entry, bend = filtered.chain_rule(self.parameterisation, position, by_value[:n_entries])
        along = np.eye(len(steps), first + len(steps) - n_entries, first - n_entries)
        along[:n_entries, :first] = by_entry
        along /= steps[:, None]
        by_block = {
            name: by_value[n_entries - first :][span].reshape(position.values[name].shape)
            for name, span in position.spans.items()
        }
        information = along.T.dot(information).dot(along)
        return filtered.bent(position, gains.dot(along), information, bend, by_block, self.n_subjects)

    def _differences(self, state: State, residual: Floats) -> Iterator[tuple[float, float, Floats]]:
        """For each entry of G, then each of the residuals' coordinates: a step, its change of value, and its end."""
        position, step = state.position, _STEP * state.innovations[-1].min() / self.unit
        for a, b in self.parameterisation.entries.tolist():
            effects = state.effects.copy()
            effects[a, b] = effects[b, a] = effects[a, b] + step
            yield step, step, self._filter(residual, effects, state.residuals)
        for name, own in position.residuals.items():
            for j, free in enumerate(own.free.tolist()):
                move = np.zeros(len(own.free))
                move[j] = math.copysign(_STEP * max(abs(free), 3.0), free)
                value = own.shifted(move).value
                residuals = self._residuals(position.values | {name: value}, (name,), state.residuals)
                yield (
                    move[j],
                    (value - position.values[name]).flat[j] or math.inf,
                    self._filter(residual, state.effects, residuals),
                )

    def _filter(self, columns: Floats, effects: Floats, residuals: _Residuals) -> Floats:
        loading, noise, steps, sizes = residuals
        return innovations(self.counts, columns, loading, noise, effects, steps, sizes)

    def _residuals(self, values: Mapping[str, Floats], names: Collection[str], old: _Residuals) -> _Residuals:
        """The parts that depend on the blocks with these `names` are made afresh."""
        loading, noise, steps, _ = old
        if spread := self.scaling.name in names:
            loading = self._loading(self.scaling.sd(values))
        if spread or "residual_scale" in names:
            weights = self.scaling.sd(values) ** 2 if self.scaling.columns.size else self._by_weight
            noise = values["residual_scale"][0, 0] * weights + filtered.FLOOR * self.unit
        if not self._rates.isdisjoint(names):
            steps = self._steps(values)
        sizes = np.array([values[own.names[0]][0] for own in self._states])
        return _Residuals(loading, noise, steps, sizes)

    def _loading(self, sd: Floats) -> Floats:
        loading = np.vstack([self.z, np.zeros((len(self._states), len(sd)))])
        for process in self.processes:
            loading[len(self.z) + self._states.index(process)] = sd if process.kind.residual else 1.0
        return loading

    def _steps(self, values: Mapping[str, Floats]) -> Floats:
        steps = np.empty((len(self._states), 4, len(self.gaps)))
        each = (own.kind.steps(self.gaps, self.first, values[own.names[-1]][0]) for own in self.processes)
        for state, step in zip(steps, chain(*each), strict=True):
            state[0], state[1], state[2], state[3] = step
        return steps

    @cached_property
    def _constant(self) -> _Residuals:
        """The parts that depend on no block."""
        steps = self._steps({own.names[-1]: np.ones(1) for own in self.processes})
        return _Residuals(self._loading(self.scaling.by_weight), np.empty(0), steps, np.empty(0))

    @cached_property
    def _rates(self) -> set[str]:
        return {name for own in self.processes for name in own.names[1:]}

    @cached_property
    def _by_weight(self) -> Floats:
        return self.scaling.by_weight**2

    @cached_property
    def _states(self) -> list[Process]:
        """The owner of each entry of the state that moves."""
        return [own for own in self.processes for _ in range(own.kind.states)]
