"""A column of text held as one string, so that a pattern can check a million cells in one call."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from longmix.io.places import in_rows
from longmix.numerics.arrays import Bools, Ints

END = "\0"  # no text file holds one
_SPACES = " \t\r\n\v\f\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_BLOCK = 1 << 16  # characters
_PLAIN_FORMS = {0x2212: "-", **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}}


@dataclass(frozen=True, eq=False)
class Texts:
    text: str  # END, then each cell followed by END
    codes: Ints | None = None  # (rows,) the cell of each row, where rows share cells

    @classmethod
    def joined(cls, cells: Iterable[str], codes: Ints | None = None) -> "Texts":
        return cls(END.join(["", *cells, ""]), codes)

    def cells(self) -> list[str]:
        return self.text.split(END)[1:-1]

    def by_row(self, values: Any) -> Any:
        """From an array with a value for each cell."""
        return values if self.codes is None else values.take(self.codes)

    def has(self, characters: str) -> bool:
        return any(character in self.text for character in characters)

    def all(self, pattern: str) -> bool:
        """Whether every cell is blank or matches."""
        return re.fullmatch(f"{END}(?:(?:{pattern}|){END})*+", self.text) is not None

    def any(self, pattern: str) -> bool:
        return re.search(_cell(pattern), self.text) is not None

    def count(self, pattern: str) -> int:
        return len(re.findall(_cell(pattern), self.text))

    def where(self, pattern: str) -> Bools:
        matches = re.compile(pattern).fullmatch
        return self.by_row(np.array([matches(cell) is not None for cell in self.cells()]))

    def place(self, pattern: str) -> str:
        """The rows that match, for a message."""
        rows = np.flatnonzero(self.where(pattern))
        return in_rows(rows, self.series().array[rows])

    def opening(self, count: int) -> "Texts":
        """The first rows that are not blank."""
        if self.codes is None:
            return Texts.joined(re.split(f"{END}+", self.text, maxsplit=count + 1)[1:-1])
        cells = np.array(self.cells(), object)
        return Texts.joined(cells[self.codes[self.by_row(cells != "")][:count]])

    def replaced(self, old: str, new: str) -> "Texts":
        return Texts(self.text.replace(old, new), self.codes)

    def changed(self, pattern: str, change: Callable[[str], str]) -> "Texts":
        return Texts(re.sub(_cell(pattern), lambda match: change(match[0]), self.text), self.codes)

    def tidied(self) -> "Texts":
        """Without spaces around the cells, loose accents, full-width characters or typeset minus signs."""
        text = self.text
        if not text.isascii():
            text = unicodedata.normalize("NFC", text)
            text = re.sub("[\u2212\uff01-\uff5e]", lambda match: match[0].translate(_PLAIN_FORMS), text)
        if any(space in text and (END + space in text or space + END in text) for space in _SPACES):
            text = END.join(map(str.strip, text.split(END)))
        return Texts(text, self.codes)

    def blanked(self, marks: Collection[str], any_case: bool = False) -> "Texts":
        if not (pattern := "|".join(re.escape(mark) for mark in sorted(marks) if mark)):
            return self
        return Texts(re.sub(_cell(f"(?i:{pattern})" if any_case else pattern), END, self.text), self.codes)

    def series(self) -> pd.Series:
        """As text, with one object for each distinct cell."""
        if self.codes is not None:
            cells = np.array(self.cells(), object)
            cells[cells == ""] = np.nan
            return pd.Series(self.by_row(pd.Series(cells).array), copy=False)
        return pd.Series(self._shared_cells())

    def _shared_cells(self) -> np.ndarray:
        shared: dict[str, Any] = {"": np.nan}
        cells: list[Any] = []
        start, last = 0, len(self.text) - 1
        while start < last:  # block by block, so that the copies are freed while still in the cache
            end = self.text.index(END, min(start + _BLOCK, last))
            block = self.text[start + 1 : end].split(END)
            cells += map(shared.setdefault, block, block)
            start = end
        return np.fromiter(cells, object, len(cells))


@dataclass(frozen=True, eq=False)
class Sheet:
    """A file's columns: text that is still to be understood, or values whose type is known."""

    names: list[str]
    columns: list[Texts | pd.Series]
    semicolons: bool = False  # between the cells, as where the decimal mark is a comma
    marks: frozenset[str] = frozenset()  # the decimal marks of the columns that are no longer text


def _cell(pattern: str) -> str:
    return f"{END}(?:{pattern})(?={END})"
