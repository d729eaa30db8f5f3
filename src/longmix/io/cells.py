"""What the text of one cell means. Files and data frames follow the same rules."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # --help imports this file
    import numpy as np

# "None", "-" and "Na" are left out: they are real answers in a column of labels.
MISSING = frozenset(
    {"", ".", "NA", "na", "N/A", "n/a", "<NA>", "NaN", "nan", "NULL", "null", "\\N"}
    | {"#N/A", "#NULL!", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!"}  # a spreadsheet's error cells
)
# Among numbers, these can mean nothing else either. Compared in lower case.
MISSING_NUMBER = frozenset(
    {*(mark.lower() for mark in MISSING), "-", "--", "\u2013", "\u2014", "?", "..", "n.a.", "missing"}
)
SUMMARIES = frozenset(
    spelling(word)
    for word in ("total", "totals", "subtotal", "grand total", "sum", "mean", "average", "median")
    for spelling in (str.lower, str.upper, str.title, str.capitalize, lambda word: f"{word.capitalize()}:")
)
# What a column of flags may say of a value beside it: below its limit, above, or measured. In lower case.
SIDES = {
    **dict.fromkeys(("<", "<=", "\u2264", "below", "left", "blq", "bql", "lloq", "<lloq", "<lod"), -1.0),
    **dict.fromkeys((">", ">=", "\u2265", "above", "right", "alq", "uloq", ">uloq"), 1.0),
    **dict.fromkeys((*MISSING_NUMBER, "=", "none", "exact"), 0.0),
}
LOGICAL = {"true": 1.0, "false": 0.0}

NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
CENSORED = "(?:[<>]=?|[\u2264\u2265])[ \u00a0\u202f\u2009]*"
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\d{1,2}[- ]?[A-Za-z]{3}[a-z]*[- ]?\d{2,4}\b")
# What marks a missing cell even among labels that are known to be labels.
BLANKS = frozenset({"", ".", "nan", "<NA>"})

# A spreadsheet may split a line at a semicolon or a tab, so what follows one counts as a cell's start too.
_START = r"(?:^|(?<=[;\t\r\n]))"
_FORMULA = "(?='*[ \"]*[-=+@\uff1d\uff0b\uff0d\uff20])"
_HARMLESS = re.compile(f" *(?:{NUMBER}|[-+/]+) *")  # such as a dipstick's ++
_AS_TYPED = {
    **dict.fromkeys(map(ord, "\u2018\u2019\u201a\u2032\u02bc\u00b4"), "'"),
    **dict.fromkeys(map(ord, "\u201c\u201d\u201e\u2033"), '"'),
    **dict.fromkeys((*range(0x2010, 0x2016), 0x2212), "-"),
}


class Spelled(float):
    """A number from a column that spells one number in two ways.

    1.1 and 1.10 are one amount in arithmetic, but two codes wherever cells are compared or grouped.
    """

    text: str

    def __new__(cls, text: str) -> "Spelled":
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Spelled, (self.text,)

    def __repr__(self) -> str:
        return self.text

    def __eq__(self, other: object) -> bool:
        return self.text == other.text if isinstance(other, Spelled) else float(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__


def equal_as_numbers(levels: Iterable[str]) -> list[str]:
    """Two labels, such as 1.1 and 1.10, that a column of numbers cannot tell apart; or none."""
    seen: dict[float, str] = {}
    for level in levels:
        if re.fullmatch(NUMBER, level) and (first := seen.setdefault(float(level), level)) != level:
            return [first, level]
    return []


def folded(text: str) -> str:
    """Without what a slip or a word processor changes: case, spacing, curly quotes, dashes and unseen marks."""
    if not text.isascii():
        plain = unicodedata.normalize("NFKC", text.translate(_AS_TYPED))
        text = "".join(own for own in plain if unicodedata.category(own) != "Cf")
    return " ".join(text.casefold().split())


def guarded(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    return cell if _HARMLESS.fullmatch(cell) else re.sub(_START + _FORMULA, "'", cell)


def unguarded(cell: str) -> str:
    return re.sub(f"{_START}'{_FORMULA}", "", cell)


def labels_of(values: "np.ndarray") -> Iterator[str]:
    return map(str if values.dtype.kind in "iu" else label, values.tolist())


def label(value: object) -> str:
    """A cell as text, so that 2, 2.0 and " 2" are one label."""
    if isinstance(value, Spelled):
        return value.text
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else repr(float(value))
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    return (value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)).strip()
