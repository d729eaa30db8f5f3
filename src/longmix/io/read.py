"""From a file as people save it to a table with one row per visit."""

import csv
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import pandas as pd

from longmix.errors import DataError, LongmixWarning, listed
from longmix.io import limits
from longmix.io.columns import as_spelled, typed
from longmix.io.delimited import read_delimited
from longmix.io.options import Options, option
from longmix.io.packages import READERS, read_parquet, read_statistical
from longmix.io.paths import as_path
from longmix.io.texts import Sheet
from longmix.numerics.arrays import Bools

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
ENDINGS = (*_WORKBOOKS, *_PARQUET, *READERS, ".gz")  # a file with any other is read as plain text
_LAYOUT = ("sheet", "delimiter", "decimal", "encoding", "header_row", "footer_rows")


class Selector(Protocol):
    """What the option `where` means. The formulas' layer knows."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    def rows(self, frame: pd.DataFrame) -> Bools: ...


class _Read(NamedTuple):
    table: pd.DataFrame
    whole: pd.DataFrame  # before any selecting or reshaping
    rows: Bools | slice  # of the whole, that were selected
    positions: list[int]  # of the whole's columns in the sheet


def read_with(
    path: Path, options: Options, where: Selector | None, labels: Iterable[str] = ()
) -> pd.DataFrame:
    """The columns in `labels` are read as with `text`, if the file has them."""
    with _reading(path, options) as sheet:
        text = (*options.text, *(name for name in labels if name in sheet.names))
        return _read(sheet, replace(options, text=text), where).table


def read_selected(path: Path, options: Options, where: Selector) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table, and all the rows that it was selected from, before any reshaping."""
    with _reading(path, options) as sheet:
        read = _read(sheet, options, where)
        return read.table, read.whole


def read_to_copy(path: Path, options: Options, where: Selector | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table, and the same with its cells as the file spells them. Reshaped, it has no other spelling."""
    with _reading(path, options) as sheet:
        read = _read(sheet, options, where)
        copy = read.table.copy(deep=False)
        if not (options.wide or options.test):
            spelled = as_spelled(sheet, options)
            for place, position in enumerate(read.positions):
                if position in spelled:
                    copy.isetitem(place, spelled[position].array[read.rows])
        return read.table, copy


@contextmanager
def _reading(path: Path, options: Options) -> Iterator[Sheet]:
    """The file's sheet. Any error in the block names the file."""
    options.check()
    try:
        yield _sheet(as_path(path), options)
    except FileNotFoundError:
        raise DataError(f"There is no file {str(path)!r}.") from None
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise DataError(f"Cannot read {str(path)!r}: {getattr(error, 'strerror', None) or error}.") from None
    except csv.Error as error:
        raise DataError(f'Cannot read {str(path)!r}: {error}. Look for a " that is not closed.') from None
    except DataError as error:
        raise DataError(f"Cannot read {str(path)!r}. {error}") from None


def _sheet(path: Path, options: Options) -> Sheet:
    limits.require_within(path.stat().st_size, limits.BYTES, "bytes")
    reader, takes = _reader(path.suffix.lower())
    for name in _LAYOUT:
        if getattr(options, name) and name not in takes:
            raise DataError(f"{option(name)} does not apply to this kind of file.")
    return reader(path, options)


def _reader(suffix: str) -> tuple[Callable[[Path, Options], Sheet], tuple[str, ...]]:
    """The reader for a file's ending, and the layout options that it takes."""
    if suffix in _WORKBOOKS:
        from longmix.io.workbook import read_workbook

        return read_workbook, ("sheet", "decimal", "header_row", "footer_rows")
    if suffix in _PARQUET:
        return read_parquet, ()
    if suffix in READERS:
        return read_statistical, ("encoding", "sheet") if suffix == ".xpt" else ("encoding",)
    return read_delimited, _LAYOUT[1:]


def _read(sheet: Sheet, options: Options, where: Selector | None) -> _Read:
    """The table's notes travel with it, to a model's summary."""
    columns, notes = typed(sheet, options)
    whole = frame = pd.DataFrame(columns, copy=False)
    frame.columns = pd.Index([sheet.names[i] or f"column_{i + 1}" for i in columns])
    rows = where.rows(frame) if where else slice(None)
    if where:
        frame, selected = frame[rows].reset_index(drop=True), _selected(where, rows, options)
    if options.wide or options.date or options.test:
        frame = _arranged(frame, options, notes)
    if where:
        frame.attrs["longmix_notes"] = (selected,)
    if labels := {name: label for name, label in sheet.labels.items() if name in frame}:
        frame.attrs["longmix_labels"] = labels
    if notes:
        frame.attrs["longmix_warnings"] = tuple(notes)
    for note in notes:
        warnings.warn(note, LongmixWarning, stacklevel=4)
    return _Read(frame, whole, rows, list(columns))


def _selected(where: Selector, rows: Any, options: Options) -> str:
    """It names the test's columns alone: the test may hold a patient's id, and the note is saved with a model."""
    origin = " Time starts at each subject's first selected date." * bool(
        options.date and not options.baseline
    )
    return f"Selected {rows.sum():,} of the file's {len(rows):,} rows, by {listed(where.columns)}.{origin}"


def _arranged(frame: pd.DataFrame, options: Options, notes: list[str]) -> pd.DataFrame:
    from longmix.io.dates import with_dates, with_time
    from longmix.io.reshape import from_tests, from_wide

    if options.wide:
        frame, leftovers = from_wide(frame, options)
        notes += leftovers
    if options.date:
        frame = with_dates(frame, options)
    if options.test:
        frame = from_tests(frame, options)
    return with_time(frame, options) if options.date else frame
