"""One column of the user's table as numbers or labels, with nothing misread."""

import datetime
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from longmix.design.cleaned import Cleaned, Kind
from longmix.design.distinct import factorize
from longmix.design.expression import quoted
from longmix.design.values import Labels
from longmix.errors import DataError
from longmix.io.cells import BLANKS, CENSORED, DATE, LOGICAL, MISSING, MISSING_NUMBER, NUMBER, folded, label
from longmix.io.places import in_rows
from longmix.model.specification import MODELLED
from longmix.numerics.arrays import Floats, Ints

Need = Literal["number", "label", "either", "text"]  # "label" leaves real numbers alone; "text" does not

_NUMBER = re.compile(NUMBER)
_CENSORED = re.compile(f"{CENSORED}({NUMBER})")
_WITH_COMMA = re.compile(r"[-+]?[0-9.]*[0-9],[0-9][0-9.,]*")
_WHOLE = re.compile(r"[-+]?[0-9]+(?:\.0)?")
_GRADE = re.compile(r"[0-9]+(?: ?\++| ?[-\u2013] ?[0-9]+| or [a-z]+|[abc])", re.IGNORECASE)
_STRINGIFIED = ("nan", "<NA>")  # what astype(str) makes of a blank
_FEW_LEVELS = 20
_MEANINGS: dict[str, Kind] = {"b": "logical", "i": "number", "u": "number", "f": "number"}


def clean(name: str, series: pd.Series, need: Need, censored: str | None) -> Cleaned:
    dtype = series.dtype
    if (kind := dtype.kind) in "mM":
        raise _dates_error(name)
    if kind == "c":
        raise DataError(f"Column {name!r} holds complex numbers.")
    if kind in _MEANINGS and need != "text":
        plain, meaning = isinstance(dtype, np.dtype), _MEANINGS[kind]
        values = np.asarray(series.values, float) if plain else series.to_numpy(float, na_value=np.nan)
        return Cleaned(values, meaning, None) if plain and kind != "f" else _numbers(name, values, meaning)
    codes, distinct = factorize(name, series)
    if any(isinstance(cell, datetime.date | datetime.timedelta) for cell in distinct[:10]):
        raise _dates_error(name)
    cells = Labels(codes, tuple(map(label, distinct)))
    ordered = isinstance(dtype, pd.CategoricalDtype)
    if ordered and need == "either" and {"number", "text"} <= set(map(_kind_of, cells.levels)):
        _refuse_measurements(name, cells)
    if need == "text" or (ordered and need != "number"):
        return _labels(name, cells, ordered)
    return _from_text(name, cells, need, censored, typed=not all(isinstance(c, str) for c in distinct))


def require_one_spelling(name: str, labels: Labels, spelling: Callable[[str], str]) -> None:
    """`Male` beside `male` is nearly always a slip, and would split a group in two."""
    if len(set(map(spelling, labels.levels))) == len(labels.levels):
        return

    def place(code: int) -> str:
        return f"{labels.levels[code]!r} in {in_rows(np.flatnonzero(labels.codes == code))}"

    seen: dict[str, int] = {}
    for code in pd.unique(labels.codes[labels.codes >= 0]):
        if (first := seen.setdefault(spelling(labels.levels[code]), code)) != code:
            raise DataError(
                f"Column {name!r} has {place(first)}, but {place(code)}. They differ only in case or "
                "spelling. Spell them alike, or rename one if they are really different."
            )


def _numbers(name: str, values: Floats, kind: Kind, censored: int = 0) -> Cleaned:
    finite = np.isfinite(values)
    if finite.all():
        return Cleaned(values, kind, None, censored)
    if (infinite := np.isinf(values)).any():
        raise DataError(f"Column {name!r} is infinite in {in_rows(np.flatnonzero(infinite))}.")
    return Cleaned(values, kind, ~finite, censored)


def _labels(name: str, cells: Labels, ordered: bool, note: str = "") -> Cleaned:
    blanks = BLANKS if ordered else MISSING  # a categorical states its levels, and NA may be one
    levels = [level for level in dict.fromkeys(cells.levels) if level not in blanks]
    labels = cells.recoded(tuple(levels if ordered else sorted(levels, key=_sort_key(levels))))
    if ordered:
        labels = Labels(labels.codes, labels.levels, declared=labels.levels)
    require_one_spelling(name, labels, lambda level: folded(level).rstrip("."))
    missing = labels.codes < 0
    return Cleaned(labels, "label", missing if missing.any() else None, note=note)


def _sort_key(levels: list[str]) -> Callable[[str], Any]:
    return float if all(map(_NUMBER.fullmatch, levels)) else str.casefold


def _from_text(name: str, cells: Labels, need: Need, censored: str | None, typed: bool) -> Cleaned:
    """`typed` says that some cells are not text, but Python's own numbers."""
    kinds = [_kind_of(cell) for cell in cells.levels]
    found = Counter(kinds)
    if found["logical"] and found["logical"] + found["missing"] == len(kinds):
        truths = [LOGICAL.get(cell.lower(), np.nan) for cell in cells.levels]
        return _numbers(name, _spread(truths, cells), "logical")
    if need == "label":
        return _labels(name, cells, ordered=False)
    if need == "either" and not found["number"] and not found["comma"]:
        _refuse_measurements(name, cells)
        return _labels(name, cells, ordered=False)
    if need == "either" and _are_grades(cells.levels, kinds):
        return _labels(name, cells, ordered=False)
    if need == "either" and not typed and _are_digits(cells.levels, kinds):
        return _codes(
            name, cells, {c for c, kind in zip(cells.levels, kinds, strict=True) if kind == "number"}
        )
    return _parsed(name, cells, kinds, need, censored)


def _kind_of(cell: str) -> str:
    if _NUMBER.fullmatch(cell) or cell in ("inf", "-inf", "Inf", "-Inf"):
        return "number"
    if cell.lower() in MISSING_NUMBER:
        return "missing"
    if cell.lower() in LOGICAL:
        return "logical"
    return "censored" if _CENSORED.fullmatch(cell) else "comma" if _WITH_COMMA.fullmatch(cell) else "text"


def _are_grades(cells: tuple[str, ...], kinds: list[str]) -> bool:
    """A few whole numbers, beside a class that no one number could stand for: 0, 1, 2 and 3+; or 2, 3a and 3b."""
    numbers = [cell for cell, kind in zip(cells, kinds, strict=True) if kind in ("number", "comma")]
    return (
        len(cells) <= _FEW_LEVELS
        and all(map(_WHOLE.fullmatch, numbers))
        and any(map(_GRADE.fullmatch, cells))
    )


def _are_digits(cells: tuple[str, ...], kinds: list[str]) -> bool:
    """Whole numbers that may be text on purpose: they have leading zeros, or no other cell explains why they are."""
    digits = [cell for cell, kind in zip(cells, kinds, strict=True) if kind != "missing"]
    unexplained = len(digits) == sum(cell not in _STRINGIFIED for cell in cells)
    return all(map(_WHOLE.fullmatch, digits)) and (unexplained or any(map(_is_padded, digits)))


def _is_padded(cell: str) -> bool:
    return cell[0] == "0" and cell[1:2].isdigit()


def _codes(name: str, cells: Labels, digits: set[str]) -> Cleaned:
    """Ages and centres look alike. Only leading zeros settle it; and with two values, the fit is the same."""
    if len(digits) > 2 and not any(map(_is_padded, digits)):
        raise DataError(
            f"Column {name!r} holds whole numbers as text, which could be amounts or groups. For amounts, make "
            f"the column numeric or write as.numeric({quoted(name)}). For groups, write factor({quoted(name)})."
        )
    _refuse_measurements(name, cells)
    note = f"{name} holds digits as text, which are taken as labels. For numbers, use as.numeric({quoted(name)})."
    return _labels(name, cells, ordered=False, note=note)


def _refuse_measurements(name: str, cells: Labels) -> None:
    """Dates, or numbers with units, would make a factor with a level for each value."""
    if sum(bool(DATE.match(cell)) for cell in cells.levels) > len(cells.levels) / 2:
        raise _dates_error(name)
    numeric = [cell for cell in cells.levels if cell.lstrip("+-.")[:1].isdigit()]
    if len(numeric) > max(_FEW_LEVELS, len(cells.levels) / 2):
        raise DataError(
            f"Column {name!r} is text with {len(numeric):,} different values, such as {numeric[0]!r}. If they "
            f"are measurements, make the column plain numbers. If they are groups, write factor({quoted(name)})."
        )


def _parsed(name: str, cells: Labels, kinds: list[str], need: Need, censored: str | None) -> Cleaned:
    if len(stray := _rows_of(cells, kinds, "text", "logical", "comma")):
        if DATE.match(cells.levels[cells.codes[stray[0]]]) and "number" not in kinds:
            raise _dates_error(name)
        advice = " To say what a comma means, read the file with decimal= (--decimal)." * ("comma" in kinds)
        advice += f" If its values are groups, write factor({quoted(name)})." * (need == "either")
        raise DataError(
            f"Column {name!r} should hold numbers, but has text in {in_rows(stray, cells.texts(stray))}. "
            f"Correct or empty those cells.{advice}"
        )
    if len(limits := _rows_of(cells, kinds, "censored")) and censored is None:
        raise DataError(
            f"Column {name!r} has a censored value, not a missing one, in {in_rows(limits, cells.texts(limits))}. "
            'Only an outcome\'s can be modelled. censored="limit" uses the limit as the value, and censored="missing" '
            "leaves such cells out (--censored in the shell); both apply to every column, and can bias the fit. For "
            "eGFR, it is better to compute it from creatinine."
        )
    values = [_number(cell, kind, censored) for cell, kind in zip(cells.levels, kinds, strict=True)]
    if censored != MODELLED or not len(limits):
        return _numbers(name, _spread(values, cells), "number", len(limits))
    pairs = zip(cells.levels, kinds, strict=True)
    sides = [0.0 if kind != "censored" else -1.0 if cell[0] in "<\u2264" else 1.0 for cell, kind in pairs]
    return replace(
        _numbers(name, _spread(values, cells), "number"), sides=np.array([*sides, 0.0])[cells.codes]
    )


def _rows_of(cells: Labels, kinds: list[str], *wanted: str) -> Ints:
    return np.flatnonzero(np.array([*(kind in wanted for kind in kinds), False])[cells.codes])


def _spread(by_level: list[float], cells: Labels) -> Floats:
    return np.array([*by_level, np.nan])[cells.codes]


def _number(cell: str, kind: str, censored: str | None) -> float:
    if kind == "censored" and censored in ("limit", MODELLED):
        return float(cell.lstrip("<>=\u2264\u2265"))
    return float(cell) if kind == "number" else np.nan


def _dates_error(name: str) -> DataError:
    return DataError(
        f"Column {name!r} holds dates or durations, and a model needs time as a number. longmix.read makes one: "
        f"date={name!r}, subject=... and time_unit='years' (--date, --subject and --time-unit in the shell)."
    )
