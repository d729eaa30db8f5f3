"""Finding the table within a grid of cells: its header, and the rows around it that are not data."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from longmix.errors import DataError
from longmix.io.cells import CENSORED, MISSING_NUMBER, NUMBER, SUMMARIES
from longmix.io.options import Options, option

Row = Sequence[str]
HEAD = 200  # rows that are looked at to find the layout
_NUMBER = re.compile(f"(?:{CENSORED})?{NUMBER}")


def filled(row: Row) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]


def usual_width(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells among rows that are not just a title, and how many rows have it."""
    return (Counter(len(row) for row in rows if len(filled(row)) > 1).most_common(1) or [(1, 0)])[0]


def find_header(rows: Sequence[Row], options: Options) -> tuple[int, int]:
    """The positions of the header, and of the row where the data starts."""
    if options.header_row is None:
        position = _first_full_row(rows)
    else:
        position = options.header_row - 1
        if position >= len(rows) or not filled(rows[position]):
            raise DataError(f"Row {options.header_row} is empty, so it cannot be the header.")
    return position, position + 1 + _starts_with_units(rows[position + 1 :])


def column_names(header: Row) -> list[str]:
    """On one line, with plain spaces."""
    return [" ".join(unicodedata.normalize("NFC", cell).split()) for cell in header]


def count_footer(rows: Sequence[Row], width: int, options: Options) -> int:
    """How many of these last rows lie below the table: blank ones, notes, and those that the user counted."""
    end, counted = len(rows), 0
    while end and (counted < options.footer_rows or _is_note(rows[end - 1], width)):
        end -= 1
        counted += bool(filled(rows[end]))
    firsts = [cells[0] for cells in map(filled, rows[:end]) if cells]
    for first in firsts[-5:]:
        if first in SUMMARIES and firsts.count(first) == 1:
            raise DataError(
                f"A row at its end starts with {first!r}, so it is not a visit. "
                f"{option('footer_rows')} leaves such rows out."
            )
    return len(rows) - end


def _first_full_row(rows: Sequence[Row]) -> int:
    """The first row that names most of the columns, or that stands right above numbers."""
    counts, width = [len(filled(row)) for row in rows], usual_width(rows)[0]
    if not any(counts):
        raise DataError("It is empty.")
    most = max((count for count, row in zip(counts, rows, strict=True) if len(row) == width), default=1)
    for position, (count, row, below) in enumerate(zip(counts, rows, [*rows[1:], []], strict=True)):
        row_names = count > 1 and not row[0].strip()  # R and pandas leave that column's name blank
        if count + row_names >= 0.75 * most or (len(row) == count > 1 and sum(map(is_number, below)) > 1):
            if all(map(is_number, filled(row))):
                raise DataError(
                    f"Row {position + 1} holds only numbers. Add a row that names the columns, "
                    f"or give {option('header_row')}."
                )
            return position + _heads_groups(rows[position:])
    raise DataError(f"No row names the columns. Give {option('header_row')}.")


def _heads_groups(rows: Sequence[Row]) -> bool:
    """Whether the first row only names groups of columns, above a fuller row of names and then numbers."""
    if len(rows) < 3 or not any(map(is_number, rows[2])):
        return False
    names = {cell for cell in filled(rows[1]) if cell.lower() not in MISSING_NUMBER}
    return len(names) > len(filled(rows[0])) and not any(map(is_number, names))


def _starts_with_units(rows: Sequence[Row]) -> bool:
    """A row with no number, such as "(mg/dL)" or ",months,kg", right above rows that have some."""
    if len(rows) < 2 or any(map(is_number, rows[0])) or not filled(rows[0]):
        return False
    bracketed = all(cell[0] + cell[-1] in ("()", "[]") for cell in filled(rows[0]))
    return (bracketed or not rows[0][0].strip()) and any(map(is_number, rows[1]))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell.strip().replace(",", ".")) is not None


def _is_note(row: Row, width: int) -> bool:
    cells = filled(row)
    return not cells or (len(cells) == 1 and width > 2 and " " in cells[0] and bool(row[0].strip()))
