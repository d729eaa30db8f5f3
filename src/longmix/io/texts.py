"""A column of text held as one string, so that a pattern can check a million cells in one call."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from longmix.io.places import in_rows

END = "\0"  # no text file holds one
_SPACES = " \t\r\n\v\f\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"
_BLOCK = 1 << 16  # characters
_PLAIN_FORMS = {0x2212: "-", **{wide: chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}}


@dataclass(frozen=True, eq=False)
class Texts:
    text: str  # END, then each cell followed by END

    @classmethod
    def joined(cls, cells: Iterable[str]) -> "Texts":
        return cls(END.join(["", *cells, ""]))

    def has(self, characters: str) -> bool:
        return any(character in self.text for character in characters)

    def all(self, pattern: str) -> bool:
        """Whether every cell is blank or matches."""
        return re.fullmatch(f"{END}(?:(?:{pattern}|){END})*+", self.text) is not None

    def any(self, pattern: str) -> bool:
        return re.search(_cell(pattern), self.text) is not None

    def count(self, pattern: str) -> int:
        return len(re.findall(_cell(pattern), self.text))

    def place(self, pattern: str) -> str:
        """The rows that match, for a message."""
        cells = self.series().dropna()
        found = cells[[re.fullmatch(pattern, cell) is not None for cell in cells]]
        return in_rows(found.index.to_numpy(), found.tolist())

    def opening(self, count: int) -> "Texts":
        """The first rows that are not blank."""
        return Texts.joined(re.split(f"{END}+", self.text, maxsplit=count + 1)[1:-1])

    def changed(self, pattern: str, change: Callable[[str], str]) -> "Texts":
        return Texts(re.sub(_cell(pattern), lambda match: change(match[0]), self.text))

    def tidied(self) -> "Texts":
        """Without spaces around the cells, loose accents, full-width characters or typeset minus signs."""
        text = self.text
        if not text.isascii():
            text = unicodedata.normalize("NFC", text)
            text = re.sub("[\u2212\uff01-\uff5e]", lambda match: match[0].translate(_PLAIN_FORMS), text)
        if any(space in text and (END + space in text or space + END in text) for space in _SPACES):
            text = END.join(map(str.strip, text.split(END)))
        return Texts(text)

    def blanked(self, marks: Collection[str], any_case: bool = False) -> "Texts":
        if not (pattern := "|".join(re.escape(mark) for mark in sorted(marks) if mark)):
            return self
        return Texts(re.sub(_cell(f"(?i:{pattern})" if any_case else pattern), END, self.text))

    def series(self) -> pd.Series:
        """As text, with one object for each distinct cell."""
        shared: dict[str, Any] = {"": np.nan}
        cells: list[Any] = []
        start, last = 0, len(self.text) - 1
        while start < last:  # block by block, so that the copies are freed while still in the cache
            end = self.text.index(END, min(start + _BLOCK, last))
            block = self.text[start + 1 : end].split(END)
            cells += map(shared.setdefault, block, block)
            start = end
        return pd.Series(np.fromiter(cells, object, len(cells)))


@dataclass(frozen=True, eq=False)
class Sheet:
    """A file's columns: text that is still to be understood, or values whose type is known."""

    names: list[str]
    columns: Sequence[Texts | pd.Series]
    semicolons: bool = False  # between the cells, as where the decimal mark is a comma


def _cell(pattern: str) -> str:
    return f"{END}(?:{pattern})(?={END})"
