"""From one subject's rows, and draws of the parameters, to the `Series` that the filter reads."""

from typing import NamedTuple

import numpy as np

from longmix.model.blocks import heavy
from longmix.model.panel import Panel
from longmix.model.parameters import Level, Model, Parameters
from longmix.model.processes import Process
from longmix.model.residuals import Scaling
from longmix.model.skew_t import centre
from longmix.numerics.arrays import Floats, Indices, Ints
from longmix.subject.particles.records import CROSS, DECAY, DRIFT, SHOCK, Series

_LEAST_SHARE, _LEAST_VARIANCE = 1e-10, 1e-150


class Cells(NamedTuple):
    """Entries of a level's vectors, in groups. Within a group, the censored ones come last."""

    member: Ints  # (cells,) the outcome, or the effect
    side: Floats
    starts: Ints  # (groups + 1,)
    block: Ints  # (groups,)

    @classmethod
    def of_blocks(cls, blocks: list[Indices]) -> "Cells":
        member = np.array(sum(blocks, ()), dtype=np.int64)
        return cls(member, np.zeros(len(member)), np.cumsum([0, *map(len, blocks)]), np.arange(len(blocks)))

    def series(
        self, level: Level, df: Floats, value: Floats, loading: Floats, sd: Floats, steps: Floats
    ) -> Series:
        """Where value - loading' state is sd times the level. These arrays have the draws first, and are used up."""
        member, sizes = self.member, np.diff(self.starts)
        value += sd * centre(level)[:, member]
        scale = level.scale + np.eye(level.skew.shape[1]) * (
            _LEAST_SHARE * (level.scale + np.square(level.skew)[..., None]) + _LEAST_VARIANCE
        )
        noise, coupling = scale[:, member, member], np.zeros((*value.shape, sizes.max(initial=1)))
        raw = loading.copy() if coupling.shape[2] > 1 else loading
        for place in range(1, coupling.shape[2]):
            cells = self.starts[:-1][sizes > place, None] + np.arange(place + 1)
            patterns, which = np.unique(member[cells], axis=0, return_inverse=True)
            own = scale[:, patterns[:, :, None], patterns[:, None]]
            slopes = np.linalg.solve(own[..., :-1, :-1], own[..., :-1, -1:])[..., 0]
            before, last, which = cells[:, :-1], cells[:, -1], which.ravel()
            noise[:, last] -= (slopes * own[..., -1, :-1]).sum(axis=2)[:, which]
            coupling[:, last, :place] = weights = -slopes[:, which] * sd[:, last, None] / sd[:, before]
            loading[:, last] += (weights[..., None] * raw[:, before]).sum(axis=2)
        by_draw = (df[:, member[self.starts[:-1]]], steps, value, sd * level.skew[:, member], sd**2 * noise)
        return Series(
            self.starts, self.block, self.side, *map(np.ascontiguousarray, (*by_draw, loading, coupling))
        )


class Whitening(NamedTuple):
    """The effects are offset + root @ the first entries of the state."""

    offset: Floats  # (draws, effects)
    root: Floats  # (draws, effects, entries)


class Visits:
    """The normal values of a panel's one subject, in order of time."""

    def __init__(self, panel: Panel, model: Model) -> None:
        residuals, block = model.layout.residuals, np.full(len(panel.y), -1)
        for number, members in enumerate(residuals.blocks):
            block[list(members)] = number
        outcome, row = (panel.observed & (block >= 0)[:, None]).nonzero()
        side = np.zeros(len(row)) if panel.sides is None else panel.sides[outcome, row].astype(float)
        time = np.zeros(len(row)) if panel.time is None else panel.time[row]
        order = np.lexsort((side != 0, block[outcome], row, time))
        outcome, self._row = outcome[order], row[order]
        starts = np.flatnonzero(np.diff(self._row * len(block) + block[outcome], prepend=-1, append=-1))
        starts = starts if len(row) else np.zeros(1, np.int64)
        self.cells = Cells(outcome, side[order], starts, block[outcome[starts[:-1]]])
        self.times = time[order][starts[:-1]]  # (groups,)
        self._panel, self._model, self.group = panel, model, group_of(panel)

    def series(self, parameters: Parameters, whitening: Whitening) -> Series:
        panel, layout, outcome = self._panel, self._model.layout, self.cells.member
        processes, (draws, _, size) = layout.residuals.processes, whitening.root.shape
        firsts = np.cumsum([size, *(process.kind.states for process in processes)])
        value, sd = np.empty((2, draws, len(outcome)))
        loading = np.zeros((*value.shape, firsts[-1]))
        for k in layout.residuals.outcomes:
            cells, entries = np.flatnonzero(outcome == k), list(layout.coordinates[k])
            rows, loadings = self._row[cells], parameters.loadings[:, k, None]
            x, z = (panel.x[np.ix_(columns[k], rows)] for columns in (panel.fixed, panel.random))
            value[:, cells] = (
                panel.response[k, rows] - parameters.coefficients[:, panel.coefficient_slices[k]] @ x
            )
            value[:, cells] -= loadings * whitening.offset[:, entries] @ z
            loading[:, cells, :size] = z.T @ (loadings[..., None] * whitening.root[:, entries])
            sd[:, cells] = Scaling.of(panel, k, rows).sd(parameters.arrays)
        steps = np.zeros((draws, len(self.times), 4, firsts[-1] - size))
        gaps = np.abs(np.diff(self.times, prepend=0.0))
        for process, first in zip(processes, firsts, strict=False):
            loading[:, :, first] = outcome == process.outcome
            variance, rate = own_values(process, parameters, self.group)
            for a, step in enumerate(
                process.kind.steps(gaps[:, None], np.arange(len(gaps)) == 0, rate), first - size
            ):
                own = steps[..., a].T
                own[DECAY], own[DRIFT] = step.decay, step.drift
                own[SHOCK], own[CROSS] = variance * step.shock, variance * step.cross
        level = parameters.residuals
        by_visit = self._model.tails == "visit" and heavy(self._model.residuals)
        return self.cells.series(level, level.df + (0 if by_visit else np.inf), value, loading, sd, steps)


def group_of(panel: Panel, rows: Ints | slice = slice(None)) -> int:
    """Of one subject's rows. A row that only another outcome uses may lack it, and then has the code 0."""
    return 0 if panel.group is None else int(panel.group[rows].max(initial=0))


def own_values(process: Process, parameters: Parameters, group: int) -> tuple[Floats, Floats]:
    """(draws,) twice: the process's variance in this group, and its rate if it has one."""
    variance, rate = (parameters.others[process.names[j]][:, group * bool(process.groups)] for j in (0, -1))
    return variance, rate
