"""Excel and OpenDocument workbooks."""

import datetime
import re
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd
from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from longmix.errors import DataError, listed, suggestion
from longmix.io import limits
from longmix.io.cells import label
from longmix.io.layout import HEAD, Skipped, column_names, find_header
from longmix.io.options import Options, option
from longmix.io.texts import Sheet, Texts

_TOO_LARGE = re.compile(r"Cell limit exceeded \((\d+) cells requested, max (\d+)\)")


def read_workbook(path: Path, options: Options) -> Sheet:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            limits.require_within(sum(item.file_size for item in archive.infolist()), limits.BYTES, "bytes")
    with_merges = path.suffix.lower() != ".ods"
    try:
        with CalamineWorkbook.from_path(path) as book:
            rows = _rows(_choose(book, options.sheet, with_merges), with_merges)
    except CalamineError as error:
        if found := _TOO_LARGE.search(str(error)):
            raise DataError(
                f"A sheet spans {int(found[1]):,} cells, and a workbook's limit is {int(found[2]):,}. Delete any stray "
                "cell far from the table, or save the sheet as CSV."
            ) from None
        raise DataError(f"It is not a workbook, or is damaged or locked with a password ({error}).") from None
    head, skipped = list(map(_as_text, rows[: HEAD + (options.header_row or 0)])), Skipped()
    position, start = find_header(head, options)
    skipped.note_head(head, position, start, range(1, len(head) + 1))
    header = rows[position]
    skipped.within = rows[start:].count(header)
    body = [row for row in rows[start:] if row != header and any(map(label, row))]
    footer = skipped.note_footer(map(_as_text, reversed(body)), len(header), options)
    if footer == len(body):
        raise DataError("It has a header but no rows.")
    columns = [_column(cells) for cells in zip(*body[: len(body) - footer], strict=True)]
    return Sheet(column_names(head[position]), columns, warnings=skipped.warnings("row"))


def _choose(book: CalamineWorkbook, name: str | None, with_merges: bool) -> Any:
    if name is not None:
        if name not in book.sheet_names:
            raise DataError(f"It has no sheet {name!r}. {suggestion(name, book.sheet_names)}")
        return book.get_sheet_by_name(name, load_merged_cells=with_merges)
    shown = [about.name for about in book.sheets_metadata if about.visible == SheetVisibleEnum.Visible]
    sheets = [
        book.get_sheet_by_name(name, load_merged_cells=with_merges) for name in shown or book.sheet_names
    ]
    tables = [sheet for sheet in sheets if sheet.width > 1 and sheet.height > 1]
    if len(tables) > 1:
        raise DataError(
            f"It has tables on {listed(repr(s.name) for s in tables)}. Choose one with {option('sheet')}."
        )
    return tables[0] if tables else max(sheets, key=lambda sheet: sheet.height)


def _rows(sheet: Any, with_merges: bool) -> list[list[Any]]:
    """A cell that is merged downwards, as an id often is, belongs to each of its rows."""
    limits.require_shape(sheet.total_height, sheet.total_width)
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if with_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _as_text(row: list[Any]) -> list[str]:
    return list(map(label, row))


def _column(cells: tuple[Any, ...]) -> Texts | pd.Series:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds and kinds <= {datetime.date, datetime.datetime}:
        return pd.Series([cell or None for cell in cells], dtype="datetime64[us]")
    if kinds <= {int, float}:
        numbers = pd.Series([None if cell == "" else cell for cell in cells], dtype=float)
        return numbers.astype("int64") if ((numbers % 1 == 0) & (numbers.abs() < 1e15)).all() else numbers
    return Texts.from_cells(map(_beyond_doubt, cells))


def _beyond_doubt(cell: object) -> str:
    """A number among text. 1.234 becomes 1.2340, which cannot be taken for a thousand."""
    text = label(cell)
    return f"{text}0" if isinstance(cell, float) and text[-4:-3] == "." and "e" not in text else text
