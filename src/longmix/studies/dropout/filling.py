"""The missed values under an assumption: their conditional means, or a draw (Carpenter, Roger and Kenward 2013).

Gaps come first, given the values. The visits after leaving then follow from all the earlier ones, by the reference
arm's regression. Everything is on the link scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.simulate import draw_level, draw_residuals, linear_predictor
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.studies.dropout.completed import Completed
from longmix.studies.dropout.covariance import Conditioning, conditioning, padded

AT_RANDOM, JUMP, COPY, INCREMENTS = ASSUMPTIONS = (
    "at-random",
    "jump-to-reference",
    "copy-reference",
    "copy-increments",
)


@dataclass(frozen=True, eq=False)
class _Arm:
    """Some subjects' completed rows, in their own arm or as if in the reference arm."""

    model: Model
    panel: Panel
    rows: Ints  # among all the completed ones
    subjects: Ints  # (rows,) likewise
    seen: Bools
    after: Bools

    @classmethod
    def of(cls, completed: Completed, panel: Panel, chosen: Bools) -> "_Arm":
        rows, starts = panel.rows_of(np.flatnonzero(chosen))
        seen, after = ~np.isnan(completed.y[rows]), completed.after[rows]
        return cls(
            completed.estimate.model, panel.take(rows, starts), rows, completed.owner[rows], seen, after
        )

    def mean(self, parameters: Parameters) -> Floats:
        return parameters.coefficients @ self.x + (0.0 if self.panel.offset is None else self.panel.offset[0])

    def residuals(
        self, given: Conditioning, known: Floats, parameters: Parameters, rng: Generator | None
    ) -> Floats:
        """In the rows that are not given. A draw is an unconditional one, corrected by its own conditional mean."""
        drawn = 0.0 if rng is None else self._draw(parameters, rng)
        expected = given.expected(parameters, padded(self.panel, known - drawn)[..., None])
        return drawn + expected[self._places]

    def at_last_visit(self, values: Floats) -> Floats:
        """(rows,) each subject's value there, or 0 if they were never seen."""
        counts = np.add.reduceat(~self.after, self.panel.starts[:-1])
        return np.where(counts > 0, values[self.panel.starts[:-1] + counts - 1], 0.0)[
            self.panel.subject_of_row
        ]

    @cached_property
    def given_values(self) -> Conditioning:
        return conditioning(self.panel, self.model.layout, padded(self.panel, self.seen))

    @cached_property
    def given_past(self) -> Conditioning:
        return conditioning(self.panel, self.model.layout, padded(self.panel, ~self.after))

    def _draw(self, parameters: Parameters, rng: Generator) -> Floats:
        effects = draw_level(parameters.effects, self.model.layout.effect_blocks, self.panel.n_subjects, rng)
        level = linear_predictor(self.panel, self.model, parameters, effects)[0] - self.mean(parameters)
        return level + draw_residuals(self.panel, self.model, parameters, rng)[0]

    @cached_property
    def x(self) -> Floats:
        return self.panel.x[self.panel.fixed[0]]

    @cached_property
    def _places(self) -> tuple[Ints, Ints, int]:
        owner = self.panel.subject_of_row
        return owner, np.arange(len(owner)) - self.panel.starts[owner], 0


@dataclass(frozen=True, eq=False)
class Filling:
    assumptions: tuple[str, ...]
    y: Floats  # (rows,) 0 at a missed visit
    own: _Arm | None  # the subjects who missed a visit
    reference: (
        _Arm | None
    )  # those of them who left another arm than the reference, if an assumption moves them

    @classmethod
    def of(cls, completed: Completed, assumptions: Sequence[str]) -> "Filling":
        attendance, missed = completed.attendance, np.isnan(completed.y)
        y = np.log(completed.y) if completed.estimate.model.families[0].logged else completed.y
        incomplete, leavers = (np.bincount(completed.owner, own) > 0 for own in (missed, completed.after))
        moved = leavers & (attendance.arm != attendance.arms.reference) & (set(assumptions) != {AT_RANDOM})
        own = reference = None
        if incomplete.any():
            own = _Arm.of(completed, completed.estimable(completed.own, missed), incomplete)
        if moved.any():
            panel = completed.estimable(
                completed.as_reference, moved[completed.owner], " in the reference arm"
            )
            reference = _Arm.of(completed, panel, moved)
        return cls(tuple(assumptions), np.nan_to_num(y), own, reference)

    def values(self, parameters: Parameters, rng: Generator | None = None) -> Floats:
        """(assumptions, rows) conditional means; or, with `rng`, a draw."""
        filled = self.y[None].repeat(len(self.assumptions), axis=0)
        if (own := self.own) is None:
            return filled
        mean = np.zeros(len(self.y))
        mean[own.rows] = own.mean(parameters)
        filled[:, own.rows] = _given_values(own, self.y[own.rows], mean[own.rows], parameters, rng)
        if (moved := self.reference) is None:
            return filled
        mean, theirs, before = mean[moved.rows], moved.mean(parameters), filled[0, moved.rows]
        if {JUMP, INCREMENTS} & set(self.assumptions):
            jumped = theirs + moved.residuals(moved.given_past, before - mean, parameters, rng)
        for values, assumption in zip(filled, self.assumptions, strict=True):
            if assumption == COPY:
                values[moved.rows] = _given_values(moved, self.y[moved.rows], theirs, parameters, rng)
            elif assumption != AT_RANDOM:
                lead = moved.at_last_visit(mean - theirs) if assumption == INCREMENTS else 0.0
                values[moved.rows] = np.where(moved.after, jumped + lead, before)
        return filled


def _given_values(
    arm: _Arm, y: Floats, mean: Floats, parameters: Parameters, rng: Generator | None
) -> Floats:
    return np.where(arm.seen, y, mean + arm.residuals(arm.given_values, y - mean, parameters, rng))
