"""Files that state their columns' types: Parquet, SAS, Stata and SPSS."""

import io
import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from longmix.errors import DataError, listed, suggestion
from longmix.io import limits
from longmix.io.cells import MISSING
from longmix.io.decimals import mostly_numbers
from longmix.io.numbers import as_labels
from longmix.io.options import Options, option
from longmix.io.texts import Sheet, Texts

READERS = {
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
}
# pyreadstat knows a date by a list of whole formats. These are the families: Stata's, then SAS's.
_DAYS = re.compile(r"%-?t?d.*|(DATE|(DDMMYY|MMDDYY|YYMMDD)[BCDNPS]?|[BE]8601DA|IS8601DA|NLDATE)\d*\.?")
_MOMENTS = re.compile(r"%-?t[cC].*|(DATETIME|DATEAMPM|[BE]8601DT|IS8601DT|NLDATM)\d*(\.\d*)?")
_RECORD = 80  # bytes, in a SAS transport file
_MEMBER = re.compile(rb"HEADER RECORD\*{7}MEMB(ER |V8 ) HEADER RECORD!{7}")


def read_parquet(path: Path, options: Options) -> Sheet:
    from pyarrow.parquet import ParquetFile

    with open(path, "rb") as stream:  # a name could pass for a URL
        try:
            file = ParquetFile(stream, pre_buffer=False)
            limits.require_shape(file.metadata.num_rows, file.metadata.num_columns)
            groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
            limits.require_within(sum(group.total_byte_size for group in groups), limits.BYTES, "bytes")
            table = file.read(use_threads=False)
            table.validate(full=True)
            sheet = _sheet(table.column_names, [_from_arrow(column) for column in table.columns], {})
            return _with_categories(sheet, table.schema, options)
        except MemoryError:  # Arrow's own is no sign of damage
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            raise DataError(
                f"It is not a Parquet file, or is damaged ({str(error).splitlines()[0]})."
            ) from None


def _from_arrow(column: pa.ChunkedArray) -> pd.Series:
    """A whole number keeps every digit: as an integer if one holds it, or else as text."""
    if pa.types.is_decimal(column.type):
        column = _from_decimals(column)
    if pa.types.is_integer(column.type) and column.null_count:
        values = column.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(values, column.is_null().to_numpy()), copy=True)
    if pa.types.is_boolean(column.type) and column.null_count:
        return column.to_pandas().astype("boolean")
    return column.to_pandas(date_as_object=False)


def _from_decimals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Databases give whole numbers decimal places too."""
    try:
        digits = column.cast(pa.decimal256(76)).cast(pa.string())
    except pa.ArrowInvalid:
        return column.cast(pa.string()).cast(pa.float64())
    try:
        return digits.cast(pa.int64())
    except pa.ArrowInvalid:
        return digits


def _with_categories(sheet: Sheet, schema: pa.Schema, options: Options) -> Sheet:
    """Parquet stores categories that are numbers as plain numbers. Only pandas' note says what they were."""
    notes = (schema.pandas_metadata or {}).get("columns", ())
    groups = {
        str(note.get("field_name")).strip() for note in notes if note.get("pandas_type") == "categorical"
    }
    columns, warnings = list(sheet.columns), []
    for i, (name, column) in enumerate(zip(sheet.names, columns, strict=True)):
        numbers = isinstance(column, pd.Series) and column.dtype.kind in "iuf"
        if numbers and name in groups and not options.is_subject(name):
            columns[i] = pd.Series(column, dtype="category")
            warnings.append(
                f"Column {name!r} has categories that are numbers. Parquet does not store their order, so the "
                "lowest is the reference. For another, use relevel, or save the categories as text."
            )
    return replace(sheet, columns=columns, warnings=warnings)


def read_statistical(path: Path, options: Options) -> Sheet:
    import pyreadstat

    kind = READERS[path.suffix.lower()]
    member = _transport_member(path.read_bytes(), options.sheet) if kind == "xport" else None
    encoding = {} if options.encoding is None else {"encoding": options.encoding}

    def read(**settings: object) -> tuple:
        source = str(path) if member is None else io.BytesIO(member)
        return getattr(pyreadstat, f"read_{kind}")(source, **encoding, **settings)

    try:
        _, about = read(metadataonly=True)
        limits.require_shape(about.number_rows or 0, about.number_columns)
        formats = set(map(str, about.original_variable_types.values())) if kind not in ("sav", "por") else ()
        frame, about = read(
            extra_date_formats=list(filter(_DAYS.fullmatch, formats)),
            extra_datetime_formats=list(filter(_MOMENTS.fullmatch, formats)),
        )
    except (
        pyreadstat.ReadstatError,
        pyreadstat.PyreadstatError,
        ValueError,
        TypeError,
        OverflowError,
    ) as error:
        raise DataError(
            f"It is not a {path.suffix} file, or is damaged, or needs its encoding named ({error})."
        ) from None
    sheet = _sheet(list(frame), [column for _, column in frame.items()], about.variable_value_labels)
    labels = zip(sheet.names, (str(own or "").strip() for own in about.column_labels), strict=False)
    return replace(sheet, labels={name: label for name, label in labels if label})


def _transport_member(data: bytes, name: str | None) -> bytes:
    """The file with only one of its data sets. pyreadstat would read the others as more rows of the first."""
    found = [match for match in _MEMBER.finditer(data) if match.start() % _RECORD == 0]
    members = {}
    for match, end in zip(found, [*(match.start() for match in found[1:]), len(data)], strict=False):
        at, length = match.start() + 2 * _RECORD + 8, 32 if match[1] == b"V8 " else 8
        members[data[at : at + length].decode("latin-1").strip(" \0").upper()] = slice(match.start(), end)
    if name is None and len(found) > 1:
        raise DataError(
            f"It has the data sets {listed(map(repr, members))}. Choose one with {option('sheet')}."
        )
    if name is None or not found:
        return data
    if name.upper() not in members:
        raise DataError(f"It has no data set {name!r}. {suggestion(name, members)}")
    return data[: found[0].start()] + data[members[name.upper()]]


def _sheet(names: list[str], columns: list[pd.Series], value_labels: dict[str, dict]) -> Sheet:
    if not columns or columns[0].empty:
        raise DataError("It has no rows.")
    labels = [value_labels.get(name, {}) for name in names]
    return Sheet([str(name).strip() for name in names], list(map(_tidied, columns)), value_labels=labels)


def _tidied(column: pd.Series) -> pd.Series:
    """Text stays text, as the file says. The format has its own missing value, so NA is one only among numbers."""
    kind = pd.api.types.infer_dtype(column)
    if kind in ("date", "datetime"):
        return column.astype("datetime64[us]")  # which, unlike nanoseconds, reaches the year 9999
    if kind != "string":
        return column
    texts = Texts.of(pa.chunked_array([pa.array(column.fillna("")).cast(pa.string())])).tidied()
    stated = texts.blanked(MISSING)
    numeric = stated.cells.null_count < len(stated.cells) and mostly_numbers(stated)
    return as_labels(stated if numeric else texts)
