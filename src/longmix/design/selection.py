"""Which cells of a table a model can use."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from longmix.design.cleaned import Cleaned, Mask
from longmix.design.evaluator import evaluator_of
from longmix.design.expression import Call, Constant, Expression
from longmix.design.formula import Formula
from longmix.design.values import Labels
from longmix.errors import DataError, listed
from longmix.numerics.arrays import Bools


@dataclass(frozen=True, eq=False)
class Selection:
    lacking: list[Mask]  # per outcome, the rows where it or something that it needs is missing
    unused: Mask  # the rows that no outcome can use
    causes: dict[str, Mask] = field(default_factory=dict)  # the rows that lack each thing, in order of blame
    unmeasured: Mask = None  # the rows that have no outcome

    @cached_property
    def dropped(self) -> dict[str, int]:
        """The unused rows, by cause."""
        return {} if self.unused is None else _count_causes(self.unused, self.causes)

    @cached_property
    def lost(self) -> dict[str, int]:
        """Those of them that have an outcome."""
        if self.unused is None or self.unmeasured is None:
            return self.dropped
        return _count_causes(self.unused & ~self.unmeasured, self.causes)

    def needing(self, missing: dict[str, Mask]) -> "Selection":
        """Without the rows that lack any of these things, which every outcome needs."""
        if (lost := union(missing.values())) is None or not lost.any():
            return self
        causes = self.causes | {name: union([self.causes.get(name), own]) for name, own in missing.items()}
        lacking = [union([own, lost]) for own in self.lacking]
        return replace(self, lacking=lacking, unused=union([self.unused, lost]), causes=causes)


def select(
    formulas: tuple[Formula, ...], columns: dict[str, Cleaned], no_id: Mask, no_centre: Mask = None
) -> Selection:
    no_value = [_without_value(formula.response, columns) for formula in formulas]
    lacking = [
        union([no_id, no_centre, absent, *(columns[name].missing for name in formula.covariates)])
        for formula, absent in zip(formulas, no_value, strict=True)
    ]
    unused = _intersection(lacking)
    if unused is None:
        return Selection(lacking, None)
    outcome = formulas[0].name if len(formulas) == 1 else "every outcome"
    causes = {formulas[0].subject: no_id, outcome: _intersection(no_value)}
    causes |= {} if no_centre is None else {str(formulas[0].hierarchy.centre): no_centre}
    causes |= {name: columns[name].missing for formula in formulas for name in formula.covariates}
    return Selection(lacking, unused, causes, causes[outcome])


def require_values(formulas: tuple[Formula, ...], columns: dict[str, Cleaned], selection: Selection) -> None:
    for formula, lacking in zip(formulas, selection.lacking, strict=True):
        if lacking is not None and lacking.all():
            names = (*formula.response.variables, *formula.covariates)
            empty = [n for n in names if (missing := columns[n].missing) is not None and missing.all()]
            if empty:
                raise DataError(
                    f"Column {empty[0]!r} has no values, so no row can be used for {formula.name}."
                )
            raise DataError(
                f"No row has all of {listed(map(repr, (*names, *formula.hierarchy.columns)), most=20)}."
            )


def union(masks: Iterable[Mask]) -> Mask:
    present = [mask for mask in masks if mask is not None]
    return reduce(np.logical_or, present) if present else None


def _without_value(response: Expression, columns: dict[str, Cleaned]) -> Mask:
    """No successes out of no trials is no observation either."""
    blank = union(columns[name].missing for name in response.variables)
    if not isinstance(response, Call) or response.function != "cbind" or (blank is not None and blank.all()):
        return blank
    rows = np.arange(len(columns[response.variables[0]].values))
    nothing = Call("&", tuple(Call("==", (count, Constant(0.0))) for count in response.arguments))
    empty = evaluator_of(columns, rows, {}, training=True).on(None if blank is None else ~blank, nothing)
    return union([blank, empty.codes == 1]) if isinstance(empty, Labels) else blank


def _intersection(masks: list[Mask]) -> Mask:
    present = [mask for mask in masks if mask is not None]
    if len(present) < len(masks):
        return None
    common = reduce(np.logical_and, present)
    return common if common.any() else None


def _count_causes(unused: Bools, causes: dict[str, Mask]) -> dict[str, int]:
    rows, counts = np.flatnonzero(unused), {}
    for name, mask in causes.items():
        if mask is not None and (hit := mask[rows]).any():
            counts[f"{name} is missing"] = int(hit.sum())
            rows = rows[~hit]
    return counts
