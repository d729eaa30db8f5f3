"""The functions of a formula that make or read groups, and the contrasts that turn groups into columns."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise, product
from math import prod

import numpy as np
import pandas as pd

from longmix.design import limits
from longmix.design.values import (
    Labels,
    Learned,
    Value,
    column,
    constants,
    digits,
    flag,
    is_number,
    items,
    numbers,
    whole,
)
from longmix.errors import FormulaError, listed, suggestion
from longmix.io.cells import LOGICAL, label
from longmix.numerics.arrays import Floats

CONTRASTS = ("treatment", "SAS", "sum", "helmert", "poly")

# Those that learn return the options that repeat their work on new rows. A value that falls in no group gets
# the code -1, which the evaluator reports.


def as_labels(x: Value) -> Labels:
    if isinstance(x, Labels):
        return x
    if isinstance(x, np.ndarray) and x.dtype == bool:
        return Labels(x.astype(np.int64), ("FALSE", "TRUE"))
    codes, distinct = pd.factorize(column(x), sort=True)
    levels = tuple(label(float(f"{number:.15g}")) for number in distinct)  # as in R, 0.1 + 0.2 is 0.3
    return Labels(codes, levels).recoded(tuple(dict.fromkeys(levels)))


def factor(x: Value, levels: object = None, labels: object = None, *, ordered: object = False) -> Learned:
    groups = as_labels(x)
    if levels is not None and not isinstance(levels, tuple | list):
        raise FormulaError('levels takes a list, as in levels=c("placebo", "active").')
    wanted = groups.levels if levels is None else tuple(dict.fromkeys(map(label, levels)))
    groups = Labels(groups.recoded(wanted).codes, wanted, contrasts=_contrasts(ordered))
    return groups if labels is None else _renamed(groups, labels), {"levels": list(wanted)}


def ordered(x: Value, levels: object = None, labels: object = None) -> Learned:
    return factor(x, levels, labels, ordered=True)


def with_contrasts(x: Value, contr: object = "treatment", *, levels: object = None) -> Learned:
    """R's C(x, contr.sum). A list in that place gives the levels."""
    if isinstance(contr, tuple):
        return factor(x, contr)
    if not isinstance(contr, str) or (kind := contr.removeprefix("contr.")) not in CONTRASTS:
        raise FormulaError(f"Its contrasts are {listed((f'contr.{kind}' for kind in CONTRASTS), word='or')}.")
    groups, learned = factor(x, levels)
    return replace(as_labels(groups), contrasts=kind), learned


def as_character(x: Value, *, levels: object = None) -> Learned:
    return factor(x, _sorted(as_labels(x).levels) if levels is None else levels)


def relevel(x: Value, ref: object = None, *, levels: object = None) -> Learned:
    if levels is None:
        known = as_labels(x).levels
        if ref is None:
            raise FormulaError('It needs the reference level, as in ref="placebo".')
        levels = [_reference(ref, known), *known]
    return factor(x, levels)


def interaction(
    first: Value, /, *others: Value, drop: object = False, sep: object = ".", levels: object = None
) -> Learned:
    """A group for each combination, with the first factor varying fastest."""
    groups = [as_labels(part) for part in (first, *others)]
    sizes = [len(own.levels) for own in groups]
    limits.require_within(prod(sizes), limits.COMBINATIONS, "combinations of levels")
    names = tuple(label(sep).join(own[::-1]) for own in product(*(g.levels for g in groups[::-1])))
    if len(set(names)) < len(names):
        raise FormulaError('Two combinations would have one name. Join them otherwise, as in sep="_".')
    joined = Labels(np.asarray(sum(g.codes * prod(sizes[:k]) for k, g in enumerate(groups))), names)
    return factor(joined, joined.used_levels() if levels is None and flag(drop, "drop") else levels)


def cut(
    x: Value,
    breaks: object,
    labels: object = None,
    include_lowest: object = False,
    right: object = True,
    dig_lab: object = 3,
    ordered_result: object = False,
    *,
    boundary: object = None,
) -> Learned:
    """Intervals between the breaks, or that many of equal width."""
    x, closed_right, closed_ends = column(x), flag(right, "right"), flag(include_lowest, "include.lowest")
    learned = {}
    if isinstance(breaks, tuple):
        edges = np.sort([numbers(edge) for edge in breaks])
    else:
        learned["boundary"] = constants([x.min(), x.max()] if boundary is None else boundary, "boundary")
        low, high = min(learned["boundary"]), max(learned["boundary"])
        edges = np.linspace(low, high, whole(breaks, "breaks", 2, limits.FIXED_COLUMNS) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise FormulaError("It needs two breaks or more, all different.")
    codes = np.searchsorted(edges, x, side="left" if closed_right else "right") - 1
    if closed_ends:
        codes[x == edges[0]], codes[x == edges[-1]] = 0, len(edges) - 2
    codes[codes == len(edges) - 1] = -1
    names = _intervals(edges, whole(dig_lab, "dig.lab", 1, 17), closed_right, closed_ends)
    groups = Labels(codes, names, contrasts=_contrasts(ordered_result))
    if labels is False:
        return np.where(codes < 0, np.nan, codes + 1), learned
    return groups if labels is None else _renamed(groups, labels), learned


def dummy(f: Value, levelsToKeep: object = None, *, levels: object = None) -> Learned:
    """lme4's columns of 0 and 1, for all levels but the first, or for those named."""
    value, learned = factor(f, levels)
    groups = as_labels(value)
    kept = groups.levels[1:] if levelsToKeep is None else items(levelsToKeep, "levelsToKeep")
    limits.require_within(len(kept), limits.FIXED_COLUMNS, "columns for one outcome")
    places = [_position(level, groups.levels) for level in kept]
    if not places:
        raise FormulaError("It has no level to keep.")
    if len(places) == 1:
        return np.where(groups.codes < 0, np.nan, groups.codes == places[0]), learned
    return replace(groups, contrasts=tuple(groups.levels[i] for i in places)), learned


def level_numbers(groups: Labels, column_name: str | None) -> list[float]:
    """What as.numeric makes of each level: R's codes, but the digits of a column of text.

    `column_name` is None for groups that the formula made itself, whose codes can only be meant.
    """
    every = groups.declared or groups.levels
    codes = {level: place + 1.0 for place, level in enumerate(every)}
    if column_name is None or (
        groups.declared and not any(is_number(level) or level.lower() in LOGICAL for level in every)
    ):
        return [codes[level] for level in groups.levels]
    if (spelled := digits(groups.levels)) is not None and (not groups.declared or counts_itself(every)):
        return spelled
    raise FormulaError(
        f"Its labels are {listed(map(repr, every))}, but R would count them 1, 2, 3 and so on. "
        f"For the labels as numbers, write as.numeric(as.character({column_name})). "
        f"To count them, write as.numeric(factor({column_name}))."
    )


def counts_itself(levels: tuple[str, ...]) -> bool:
    """Whether each level spells its own code."""
    return digits(levels) == list(range(1, len(levels) + 1))


def equal(x: Value, y: Value) -> Value:
    x, y = (y, x) if isinstance(y, Labels) else (x, y)
    if isinstance(x, Labels) and isinstance(y, Labels):
        return x.codes == y.recoded(x.levels).codes
    if isinstance(x, Labels) and not isinstance(y, np.ndarray):
        return x.codes == _position(y, x.levels)
    return numbers(x) == numbers(y)


def among(x: Value, table: Value) -> Value:
    wanted = items(table, "The list after %in%")
    if not isinstance(x, Labels):
        return np.isin(numbers(x), constants(wanted, "The list after %in%"))
    # A range such as 3:12 may well name visits that nobody had, but a word that is no level is a slip.
    present = [item for item in wanted if isinstance(item, str) or label(item) in x.levels]
    return np.isin(x.codes, [_position(item, x.levels) for item in present or wanted])


def ifelse(test: Value, yes: Value, no: Value) -> Value:
    truth = numbers(test)
    if not any(map(_is_words, (yes, no))):
        return np.where(np.isnan(truth), np.nan, np.where(truth, numbers(yes), numbers(no)))
    if not all(isinstance(branch, Labels | str | float) for branch in (yes, no)):
        raise FormulaError("It cannot give labels for some rows and a column's numbers for others.")
    branches = [b if isinstance(b, Labels) else Labels(np.zeros(1, np.int64), (label(b),)) for b in (yes, no)]
    levels = _sorted({level for branch in branches for level in branch.levels})
    codes = np.where(column(truth), *(branch.recoded(levels).codes for branch in branches))
    return Labels(np.where(np.isnan(truth), -1, codes), levels)


def contrast_column(kind: str, size: int, j: int) -> tuple[str, Floats]:
    """Column j, from 1, of R's contr.sum and its like: the ending of its name, and its value for each level."""
    place = np.arange(size)
    if kind == "sum":
        return str(j), 1.0 * (place == j - 1) - (place == size - 1)
    if kind == "helmert":
        return str(j), 1.0 * j * (place == j) - (place < j)
    limits.require_within(size, limits.ORDERED_LEVELS, "levels for polynomial contrasts", "Use factor().")
    power = np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, size), j))[0][:, j]
    return (".L", ".Q", ".C")[j - 1] if j < 4 else f"^{j}", power * np.sign(power[-1])


def _contrasts(ordered: object) -> str:
    return "poly" if flag(ordered, "ordered") else "treatment"


def _is_words(value: Value) -> bool:
    return isinstance(value, str) or (isinstance(value, Labels) and digits(value.levels) is None)


def _sorted(levels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(sorted(levels), key=str.casefold))


def _renamed(groups: Labels, labels: object) -> Labels:
    """Levels that get one label merge. A single label is numbered."""
    names, size = tuple(map(label, items(labels, "labels"))), len(groups.levels)
    if len(names) == 1 < size:
        names = tuple(f"{names[0]}{i + 1}" for i in range(size))
    if len(names) != size:
        raise FormulaError(
            f"It has {len(names)} labels for the {size} levels {listed(map(repr, groups.levels))}."
        )
    return replace(groups, levels=names).recoded(tuple(dict.fromkeys(names)))


def _intervals(edges: Floats, fewest_digits: int, closed_right: bool, closed_ends: bool) -> tuple[str, ...]:
    for n in range(fewest_digits, 18):
        ends = [f"{edge + 0.0:.{n}g}".replace("-inf", "-Inf").replace("inf", " Inf") for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [f"({a},{b}]" if closed_right else f"[{a},{b})" for a, b in pairwise(ends)]
    if closed_ends:
        names[0] = "[" + names[0][1:]
        names[-1] = names[-1][:-1] + "]"
    return tuple(names)


def _position(level: object, levels: tuple[str, ...]) -> int:
    if not isinstance(level, float | int | str):
        raise FormulaError("A level is one label or number.")
    if label(level) not in levels:
        raise FormulaError(
            f"No row in use has the level {label(level)!r}. {suggestion(label(level), levels)}"
        )
    return levels.index(label(level))


def _reference(ref: object, levels: tuple[str, ...]) -> str:
    """To R, ref=2 is the second level; to most readers it is the level 2."""
    if type(ref) is not float or ref not in range(1, len(levels) + 1):
        return levels[_position(ref, levels)]
    if label(ref) in levels and label(ref) != levels[int(ref) - 1]:
        raise FormulaError(
            f'ref={label(ref)} could be a level or a position. Quote the level: ref="{label(ref)}".'
        )
    return levels[int(ref) - 1]
