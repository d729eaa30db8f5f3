"""A column once it is understood."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from longmix.design.values import Labels
from longmix.numerics.arrays import Bools, Floats, Ints

Kind = Literal["number", "label", "logical"]
Mask = Bools | None  # None stands for no row at all, and saves the passes over complete data


@dataclass(frozen=True, eq=False)
class Cleaned:
    values: Floats | Labels  # may share memory with the user's table
    kind: Kind
    missing: Mask
    censored: int = 0
    note: str = ""
    sides: Floats | None = (
        None  # of censored cells that are modelled, as in `censoring`. Their values are the limits.
    )

    @cached_property
    def range(self) -> tuple[float, float]:
        """Of a column of numbers."""
        assert isinstance(self.values, np.ndarray)
        return float(np.fmin.reduce(self.values)), float(np.fmax.reduce(self.values))

    def taken(self, rows: Ints | None) -> "Cleaned":
        if rows is None:
            return self
        sides = None if self.sides is None else self.sides[rows]
        values = self.values[rows] if isinstance(self.values, Labels) else self.values.take(rows)
        return replace(self, values=values, missing=in_order(self.missing, rows), sides=sides)

    def measured(self) -> "Cleaned":
        """Without its limits, which may lie anywhere."""
        return self if self.sides is None else replace(self.blanked(self.sides != 0), sides=None)

    def with_used_levels(self) -> "Cleaned":
        if not isinstance(self.values, Labels):
            return self
        return replace(self, values=self.values.recoded(self.values.used_levels()))

    def blanked(self, rows: Mask) -> "Cleaned":
        if rows is None:
            return self
        old, missing = self.values, rows if self.missing is None else rows | self.missing
        if isinstance(old, Labels):
            return replace(self, values=old.with_codes(np.where(rows, -1, old.codes)), missing=missing)
        return replace(self, values=np.where(rows, np.nan, old), missing=missing)


def in_order(mask: Mask, rows: Ints | None) -> Mask:
    if mask is None or rows is None:
        return mask
    return ordered if (ordered := mask[rows]).any() else None
