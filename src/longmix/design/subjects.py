"""Bringing each subject's rows together. Subjects keep the order in which they first appear."""

import re
from collections.abc import Set
from dataclasses import dataclass

import numpy as np
import pandas as pd

from longmix.design.columns import require_one_spelling
from longmix.design.distinct import factorize, has_runs, run_starts
from longmix.design.numbering import in_groups, numbered
from longmix.design.values import Labels
from longmix.errors import DataError
from longmix.io.cells import MISSING, MISSING_NUMBER, SUMMARIES, Spelled, folded, label
from longmix.io.places import in_rows
from longmix.numerics.arrays import Bools, Ints

_BLANKS = MISSING | {mark for mark in MISSING_NUMBER if not mark.isalpha()}
_ROUNDED = re.compile(r"[0-9]\.[0-9]+E\+[0-9]+")  # as a spreadsheet shows, and then saves, a long number
# These could be initials or names, but not where every other id has a digit.
_WORDS = frozenset(
    spelling(word)
    for word in ("n", "sd", "se", "min", "max", "count", "all", "overall", "unknown", "none", "missing")
    for spelling in (str.lower, str.upper, str.title)
)

_NO_IDS = _BLANKS | SUMMARIES | _WORDS


@dataclass(frozen=True, eq=False)
class Ids:
    keys: np.ndarray  # (rows,) numbers, equal within a subject
    names: np.ndarray | None  # the id of each key, where the keys are not the ids themselves
    missing: Bools | None


@dataclass(frozen=True, eq=False)
class Grouping:
    rows: Ints | None  # input positions in panel order; None if that is all rows as they stand
    starts: Ints
    subjects: np.ndarray


def read_ids(name: str, series: pd.Series, blanks: Set[str] = _BLANKS) -> Ids:
    dtype = series.dtype
    if dtype.kind == "f":
        _require_all_digits(name, series.to_numpy())
    if isinstance(dtype, np.dtype) and dtype.kind in "iuf":
        keys = np.asarray(series.values)
        if keys.dtype.kind != "f" or not np.isnan(keys).any():
            return Ids(keys, None, None)
    codes, names = factorize(name, series)
    if not _are_tidy(names) and any(isinstance(cell, str | Spelled) for cell in names):
        labels = _tidied(name, codes, names, blanks)
        codes, names = labels.codes, list(labels.levels)
    missing = codes < 0
    return Ids(codes, np.fromiter(names, object, len(names)), missing if missing.any() else None)


def with_own_keys(ids: Ids) -> Ids:
    """Make each row without an id a subject of its own, whose id is None."""
    if ids.missing is None or ids.names is None:
        return ids
    count = np.count_nonzero(ids.missing)
    keys = ids.keys.copy()
    keys[ids.missing] = len(ids.names) + np.arange(count)
    return Ids(keys, np.concatenate([ids.names, np.full(count, None)]), ids.missing)


def no_ids(n_rows: int) -> Ids:
    return Ids(np.full(n_rows, -1), np.empty(0, object), np.ones(n_rows, bool))


def group(ids: Ids, keep: Bools | None) -> Grouping:
    rows = None if keep is None else np.flatnonzero(keep)
    keys = ids.keys if rows is None else ids.keys[rows]
    # Shuffled rows have no runs worth finding.
    starts = run_starts(keys) if has_runs(keys) else None
    distinct = keys if starts is None else keys[starts[:-1]]
    if not (distinct[1:] > distinct[:-1]).all():
        runs, firsts = numbered(distinct)
        if len(distinct := distinct[firsts]) < len(runs):  # some subject has several runs
            codes = runs if starts is None else np.repeat(runs, np.diff(starts))
            order, starts = in_groups(codes, len(distinct))
            if (codes[1:] < codes[:-1]).any():
                rows = order if rows is None else rows[order]
    starts = np.arange(len(keys) + 1) if starts is None else starts
    return Grouping(rows, starts, distinct if ids.names is None else ids.names[distinct])


def _require_all_digits(name: str, ids: np.ndarray) -> None:
    """pandas makes floats of whole numbers that have a blank among them, and long ones then run together."""
    ids = ids if ids.dtype.kind == "f" else pd.to_numeric(ids)
    if (long := np.abs(ids) > 2.0 ** (np.finfo(ids.dtype).nmant + 1)).any():
        raise _lost_digits(name, np.flatnonzero(long))


def _lost_digits(name: str, rows: Ints) -> DataError:
    return DataError(
        f"Column {name!r} has ids that have lost their last digits, in {in_rows(rows)}, so different subjects may "
        "have run together. Export or read the column again, as text."
    )


def _tidied(name: str, codes: Ints, cells: list, blanks: Set[str]) -> Labels:
    """Without stray spaces, marks for missing, two spellings of one id, or rows of totals."""
    texts = tuple(map(label, cells))
    labels = Labels(codes, texts).recoded(tuple(text for text in dict.fromkeys(texts) if text not in blanks))
    require_one_spelling(name, labels, lambda text: folded(text).removesuffix(".0"))
    if len(rows := _rows_with(labels, set(filter(_ROUNDED.fullmatch, labels.levels)))):
        raise _lost_digits(name, rows)
    if len(rows := _rows_with(labels, _no_subjects(labels.levels))):
        raise DataError(
            f"Column {name!r} has {labels.texts(rows)[0]!r} in {in_rows(rows)}, which is no subject. "
            "Remove such rows."
        )
    return labels


def _no_subjects(ids: tuple[str, ...]) -> Set[str]:
    words = _WORDS.intersection(ids)
    others = [text for text in ids if text not in words and text not in SUMMARIES] if words else []
    return SUMMARIES | words if others and all(re.search("[0-9]", text) for text in others) else SUMMARIES


def _rows_with(labels: Labels, wanted: Set[str]) -> Ints:
    return np.flatnonzero(
        np.isin(labels.codes, [i for i, text in enumerate(labels.levels) if text in wanted])
    )


def _are_tidy(cells: list) -> bool:
    """A quick test that most ids pass, on all of them as one string."""
    try:
        text = "\0".join(cells)
    except TypeError:
        return False
    if not text.isascii() or "." in text or text.split() != [text] or not _NO_IDS.isdisjoint(cells):
        return False
    return (
        text == text.upper() or (lower := text.lower()) == text or len(set(lower.split("\0"))) == len(cells)
    )
