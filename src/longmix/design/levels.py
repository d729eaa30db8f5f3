"""The levels of an ordinal outcome, in an order that the user gave: by numbers, or as a categorical."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from longmix.design.evaluator import DROPPED, Evaluator, require_known
from longmix.design.expression import Column, Expression, calls, is_call, quoted
from longmix.design.formula import Formula
from longmix.design.values import Labels, Options, digits
from longmix.errors import DataError, FormulaError, listed
from longmix.io.cells import label
from longmix.io.frames import Table
from longmix.model.families import FAMILIES, Ordinal
from longmix.numerics.arrays import Bools, Floats

LEVELS = "the levels of {}"  # where a design's `learned` keeps them
_MOST_LEVELS = 50
_NUMBERED = re.compile(r"(?!-)(\D*)\d[^\d-]?")  # as G2 or G3a


def ordinal_family(name: str, learned: Mapping[str, Options]) -> Ordinal:
    """Levels that are numbers in rising order stand for themselves, and any others for 1, 2, 3 and so on."""
    levels = tuple(learned[LEVELS.format(name)]["levels"])
    if len(set(levels)) < max(len(levels), 2):
        raise DataError(f"{name!r} needs two or more distinct levels.")
    values = digits(levels)
    if values is None or (np.diff(values) <= 0).any():
        values = list(map(float, range(1, len(levels) + 1)))
    return Ordinal(levels, tuple(values))


def read_levels(formula: Formula, observed: Bools | None, evaluator: Evaluator) -> Floats:
    """(rows,) what stands for each row's level. In training, the levels are learned."""
    name, value = formula.name, evaluator.on(observed, formula.response)
    if not isinstance(value, Labels):
        value = _as_labels(name, value, observed)
    if evaluator.training:
        evaluator.learned[LEVELS.format(name)] = {"levels": list(_learned(formula, value, evaluator.learned))}
    family = ordinal_family(name, evaluator.learned)
    known = value.recoded(family.levels)
    require_known(name, value, known, evaluator.rows)
    return np.array([*family.values, np.nan])[known.codes]


def level_notes(formulas: tuple[Formula, ...], learned: Mapping[str, Options]) -> list[str]:
    return [
        f"The levels of {formula.name}, from lowest to highest, are {listed(own['levels'], most=_MOST_LEVELS)}."
        for formula in formulas
        if (own := learned.get(LEVELS.format(formula.name)))
    ]


def require_order(
    formulas: tuple[Formula, ...], families: tuple[str, ...], table: Table, columns: Mapping[str, object]
) -> None:
    """Sorted text is no order, and nor are the categories that astype("category") makes of it."""
    for formula in (f for f, name in zip(formulas, families, strict=True) if FAMILIES[name].ordinal):
        if () not in formula.right.fixed:
            raise FormulaError(
                f"The thresholds of the ordinal outcome {formula.name!r} take the place of the intercept, so it "
                "cannot be removed. Take the 0 or -1 out of the formula."
            )
        functions = {call.function for call in calls(formula.response)}
        if "cut" in functions or _lists_levels(formula.response):
            continue
        if functions & {"ifelse", "interaction", "relevel", "as.character"}:
            raise FormulaError(
                f"{formula.name} gives its levels no order. Make it a column of the data first."
            )
        for name in formula.response.variables:
            values = columns[name]
            if isinstance(values, Labels) and not _states_order(values.levels, table[name]):
                raise DataError(
                    f"The ordinal outcome {name!r} needs its levels in order, and its labels do not give that: "
                    f"{listed(map(repr, values.levels), most=20)}. List them from lowest to highest, as in "
                    f'factor({quoted(name)}, levels = c("low", "high")), or as the categories of a categorical with '
                    "ordered=True."
                )


def _lists_levels(response: Expression) -> bool:
    """A list of `labels` only renames the levels, in their sorted order."""
    renaming = [own for call in calls(response) for key, own in call.options if key == "labels"]
    return sum(call.function == "c" for call in calls(response)) > sum(is_call(own, "c") for own in renaming)


def _states_order(levels: tuple[str, ...], series: pd.Series) -> bool:
    """Categories in alphabetical order count only if they are marked as ordered, or are numbered alike.

    Numbers in that order, as 1, 10, 2, never do.
    """
    if numbers := digits(levels):
        return numbers == sorted(numbers) or list(levels) != sorted(levels)
    if not isinstance(dtype := series.dtype, pd.CategoricalDtype):
        return False
    spelled = list(map(str, dtype.categories.tolist()))  # a stray space sorts first
    if dtype.ordered or spelled not in (sorted(spelled), sorted(spelled, key=str.casefold)):
        return True
    stems = {match[1] if (match := _NUMBERED.fullmatch(level)) else None for level in levels}
    return len(stems) == 1 and None not in stems


def _as_labels(name: str, values: Floats, observed: Bools | None) -> Labels:
    if values.ndim > 1:
        raise FormulaError(f"The ordinal outcome {name!r} must be one level in each row.")
    seen = ~np.isnan(values) if observed is None else observed
    distinct = np.unique(values[seen])
    return Labels(np.where(seen, np.searchsorted(distinct, values), -1), tuple(map(label, distinct.tolist())))


def _learned(formula: Formula, value: Labels, learned: Mapping[str, Options]) -> tuple[str, ...]:
    name, used = formula.name, value.used_levels()
    if len(used) < 2:
        raise DataError(f"The outcome {name!r} never varies: it is {used[0]!r} in all the rows used.")
    if len(used) > _MOST_LEVELS:
        raise DataError(
            f"The ordinal outcome {name!r} has {len(used):,} levels, and the most is {_MOST_LEVELS}. If it is a "
            "measurement, use another family, or group it with cut()."
        )
    if isinstance(formula.response, Column) and (
        absent := [own for own in value.declared if own not in used]
    ):
        raise DataError(
            f"The level {listed(map(repr, absent))} of the ordinal outcome {name!r} never occurs in the rows used, so "
            f"its threshold has no estimate. To model the levels that do occur, write factor({quoted(name)}), or use "
            "cat.remove_unused_categories()."
        )
    if _lists_levels(formula.response) and DROPPED.format(formula.response.label) in learned:
        raise DataError(
            f"A level that is listed for the ordinal outcome {name!r} never occurs in the rows used, so its threshold "
            f"has no estimate. Check its spelling, or list only {listed(map(repr, used), most=_MOST_LEVELS)}."
        )
    return used
