"""A cohort's cells, in the order of their terms. Members are the effects, and then the outcomes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longmix.model.blocks import heavy, skewed
from longmix.model.events import Survival
from longmix.model.panel import Panel, owners
from longmix.model.parameters import Model
from longmix.numerics.arrays import Bools, Indices, Ints

_ABSENT = 2  # in place of a cell's side


class Pattern(NamedTuple):
    block: int
    members: Indices  # those of the block that the visit has
    sides: Indices  # of each: 0 if measured, -1 if below a limit, and 1 if above

    @property
    def measured(self) -> Indices:
        return tuple(member for member, side in zip(self.members, self.sides, strict=True) if not side)


class PanelTerms:
    """A subject's integral leaves out a block of effects that none of their data see, and a known centre's."""

    def __init__(
        self, panel: Panel, model: Model, survival: Survival | None = None, centres: Ints | None = None
    ) -> None:
        layout, size = model.layout, model.layout.n_effects
        if survival is not None:
            panel = replace(
                panel, starts=np.pad(panel.starts, (0, len(survival.cause) - panel.n_subjects), "edge")
            )
        self.panel, self.model, self.survival = panel, model, survival
        self.centres = np.full(panel.n_subjects, -1) if centres is None else centres
        residual_blocks = [tuple(size + k for k in block) for block in layout.residuals.blocks]
        self.blocks = [*layout.effect_blocks, *residual_blocks]
        names = [model.effects] * len(layout.effect_blocks) + [model.residuals] * len(residual_blocks)
        self.skewed, self.heavy = (np.array([test(name) for name in names], bool) for test in (skewed, heavy))
        self.by_visit = self.heavy & (model.tails == "visit")
        self.by_visit[: len(layout.effect_blocks)] = False
        self.integrated = self._seen_effects() & ~np.outer(self.centres >= 0, layout.of_centre)
        sides = self._sides()
        limited = np.zeros(sides.shape, dtype=bool)
        for block in map(list, residual_blocks):
            limited[block] = (sides[block] != _ABSENT) & (np.abs(sides[block]) == 1).any(axis=0)
        self.measured, self.limited = Cells(self, sides, sides == 0), Cells(self, sides, limited)

    @property
    def plain(self) -> bool:
        """Whether nobody has `FurtherTerms`."""
        return self.panel.gaussian and self.survival is None

    def depth(self, pattern: Pattern) -> int:
        """As in `Limits`."""
        return len(pattern.members) * (1 + self.skewed[pattern.block]) - len(pattern.measured)

    def _seen_effects(self) -> Bools:
        """(subjects, effects), in whole blocks."""
        panel, layout = self.panel, self.model.layout
        seen = np.zeros((panel.n_subjects, layout.n_effects), dtype=bool)
        for columns, entries, observed in zip(panel.random, layout.coordinates, panel.observed, strict=True):
            column, row = np.nonzero((panel.x[columns] != 0) & observed)
            seen[panel.subject_of_row[row], np.array(entries, dtype=int)[column]] = True
        if self.survival is not None:
            owner = owners(self.survival.nodes.starts[: panel.n_subjects + 1])
            for hazard in self.survival.hazards:
                node, entry = np.nonzero((hazard.z[:, : len(owner)].T != 0) @ hazard.random.any(axis=0))
                seen[owner[node], entry] = True
        for block in map(list, layout.effect_blocks):
            seen[:, block] = seen[:, block].any(axis=1, keepdims=True)
        return seen

    def _sides(self) -> Ints:
        """(members, slots). Each subject has a slot for their effects, and then one for each of their rows."""
        panel, size = self.panel, self.model.layout.n_effects
        sides = np.full((size + len(panel.y), panel.n_subjects + panel.y.shape[1]), _ABSENT, dtype=np.int8)
        sides[:size, panel.starts[:-1] + np.arange(panel.n_subjects)] = _ABSENT * ~self.integrated.T
        own = np.where(panel.observed, 0 if panel.sides is None else panel.sides, _ABSENT)
        sides[size:, np.arange(panel.y.shape[1]) + panel.subject_of_row + 1] = own
        return sides


class Cells:
    """The `chosen` cells of every subject. Those of one block in one slot are a term."""

    def __init__(self, cohort: PanelTerms, sides: Ints, chosen: Bools) -> None:
        blocks, panel = cohort.blocks, cohort.panel
        order = np.array(sum(blocks, ()), dtype=np.int64)
        block_of = np.repeat(np.arange(len(blocks)), [len(block) for block in blocks])
        slots, places = np.nonzero(chosen[order].T)
        self.member, block = order[places], block_of[places]
        firsts = np.flatnonzero(np.diff(slots * len(blocks) + block, prepend=-1))
        self.starts, self.block = np.append(firsts, len(slots)), block[firsts]
        first_slots = panel.starts + np.arange(len(panel.starts))
        self.subject_starts = np.searchsorted(slots[firsts], first_slots)
        self.row = slots - np.searchsorted(first_slots, slots, side="right")  # an effect has none
        keys = np.where(block_of == self.block[:, None], sides[order].T[slots[firsts]], _ABSENT)
        distinct, examples, pattern = np.unique(keys, True, True, axis=0)
        self.pattern = pattern.ravel()
        self.patterns = [
            Pattern(self.block[t], tuple(order[key != _ABSENT].tolist()), tuple(key[key != _ABSENT].tolist()))
            for t, key in zip(examples, distinct, strict=True)
        ]
        self._fill(panel, cohort.model)

    def _fill(self, panel: Panel, model: Model) -> None:
        size, rows = model.layout.n_effects, self.row
        self.z = (self.member[:, None] == np.arange(size)).astype(float)
        y, x = np.zeros(len(rows)), np.zeros((len(rows), panel.coefficient_slices[-1].stop))
        for k, coordinates in enumerate(model.layout.coordinates):
            cells = np.flatnonzero(self.member == size + k)
            y[cells] = panel.response[k, rows[cells]]
            x[cells, panel.coefficient_slices[k]] = panel.x[np.ix_(panel.fixed[k], rows[cells])].T
            self.z[cells[:, None], list(coordinates)] = panel.x[np.ix_(panel.random[k], rows[cells])].T
        # Times `TermsAtDraws.multipliers`, a cell's row is y - x beta + its member's centre.
        self.columns = np.column_stack([y, -x, self.member[:, None] == np.arange(size + len(panel.y))])

    def of(self, subject: int) -> tuple[slice, slice]:
        """The subject's terms, and their cells."""
        first, last = self.subject_starts[subject : subject + 2]
        return slice(first, last), slice(self.starts[first], self.starts[last])
