"""A text file row by row, however untidy. No row is dropped or padded in silence."""

import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from longmix.errors import DataError
from longmix.io.layout import column_names, count_footer
from longmix.io.options import Options, option
from longmix.io.texts import END, Texts

_BATCH = 500  # rows at a time; so few that they stay in the processor's cache


def rows_of(data: bytes, delimiter: str) -> Any:
    """The rows, and then an empty one, which only a quote that is still open can swallow."""
    lines = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline="")
    return csv.reader(chain(lines, ["\n"]), delimiter=delimiter, skipinitialspace=True)


@dataclass(frozen=True)
class Shape:
    delimiter: str
    start: int  # the number of rows above the data
    header: list[str]
    width: int

    @property
    def names(self) -> list[str]:
        return column_names([*self.header, *[""] * self.width][: self.width])

    def body(self, data: bytes) -> Any:
        """A reader that stands at the first row of data."""
        reader = rows_of(data, self.delimiter)
        for _ in range(self.start):
            next(reader)
        return reader

    def data_rows(self, rows: list[list[str]], line: int, multiline: bool) -> list[list[str]]:
        """Without blank rows and repeats of the header. `line` is where the first of them starts."""
        if not multiline and set(map(len, rows)) == {self.width}:
            firsts = {first.strip() for first in {row[0] for row in rows}}
            if "" not in firsts and self.header[0].strip() not in firsts:
                return rows
        kept = []
        for row in rows:
            if "".join(row).strip() and row != self.header:
                self._check(row, line, multiline)
                kept.append(row)
            line += _height(row)
        return kept

    def _check(self, row: list[str], line: int, multiline: bool) -> None:
        tall = [cell for cell in row if len(cell.splitlines()) > 1] if multiline else []
        if tall and (len(row) != self.width or any(map(self._holds_a_row, tall))):
            raise _open_quote(line)
        if len(row) != self.width:
            raise DataError(
                f"Line {line} has {len(row)} cell{'s' * (len(row) > 1)} where the table has {self.width}: "
                f"{self.delimiter.join(row)[:80]!r}. Give every row all its cells, and put quotes around a cell "
                f"that holds a {self.delimiter!r}. If the layout was misjudged, give {option('delimiter')}, "
                f"{option('header_row')} or {option('footer_rows')}."
            )

    def _holds_a_row(self, cell: str) -> bool:
        """A whole one, or the halves of two where the next row's opening quote ended the cell."""
        if cell.endswith('"') and cell.count(self.delimiter) >= self.width - 1:
            return True
        return any(part.count(self.delimiter) >= self.width - 1 > 1 for part in cell.splitlines()[1:])


def read_columns(data: bytes, shape: Shape, options: Options) -> list[Texts]:
    pieces: list[list[str]] = [[] for _ in range(shape.width)]
    for batch in _batches(data, shape, options):
        cells = list(chain.from_iterable(batch))
        for i, piece in enumerate(pieces):
            piece.append(END.join(cells[i :: shape.width]))
    if not pieces[0]:
        raise DataError("It has a header but no rows.")
    return [Texts.joined(pieces.pop(0)) for _ in range(shape.width)]


def _batches(data: bytes, shape: Shape, options: Options) -> Iterator[list[list[str]]]:
    """The data rows. Each batch is held back until the next is read, so that the last holds any footer."""
    reader, size = shape.body(data), _BATCH + options.footer_rows
    line, rows = reader.line_num, list(islice(reader, size))
    while rows:
        end, following = reader.line_num, list(islice(reader, size))
        if len(following) < size:
            rows, following, end = rows + following, [], reader.line_num
        multiline = end - line != len(rows)
        if not following:
            if rows[-1]:
                raise _open_quote(line + 1 + sum(map(_height, rows[:-1])))
            rows = rows[: len(rows) - count_footer(rows, shape.width, options)]
        if rows and (kept := shape.data_rows(rows, line + 1, multiline)):
            yield kept
        line, rows = end, following


def _height(row: list[str]) -> int:
    return 1 + "".join(row).count("\n")


def _open_quote(line: int) -> DataError:
    return DataError(f'A " in line {line} is not closed, and swallows the rows after it.')
