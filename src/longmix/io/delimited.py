"""CSV, TSV and their kin: finding the delimiter and the header, then reading what lies below."""

import csv
from itertools import islice
from pathlib import Path

from longmix.errors import DataError
from longmix.io import limits
from longmix.io.decoding import as_utf8
from longmix.io.layout import HEAD, filled, find_header, is_number, usual_width
from longmix.io.options import Options, option
from longmix.io.rows import Shape, read_columns, rows_of
from longmix.io.texts import Sheet

_DELIMITERS = "\t;|,"  # on a tie the first wins: decimal commas can split every row alike


def read_delimited(path: Path, options: Options) -> Sheet:
    data = as_utf8(path, options.encoding)
    shape = _shape(data, options)
    limits.require_shape(data.count(b"\n"), shape.width)
    return Sheet(shape.names, read_columns(data, shape, options), semicolons=shape.delimiter == ";")


def _shape(data: bytes, options: Options) -> Shape:
    delimiter = _delimiter(data, options)
    head = list(islice(rows_of(data, delimiter), HEAD + (options.header_row or 0)))
    position, start = find_header(head, options)
    header, body = head[position], head[start:]
    width, count = usual_width(body)
    if count < 2 or filled(header[width:]) or any(filled(row[len(header) :]) for row in body):
        width = len(header)
    return Shape(delimiter, start, header, width)


def _delimiter(data: bytes, options: Options) -> str:
    if options.delimiter is None:
        sample = data[: csv.field_size_limit()].decode(errors="ignore").encode()
        return max(_DELIMITERS, key=lambda delimiter: _merit(sample, delimiter))
    delimiter = {"tab": "\t", "\\t": "\t"}.get(options.delimiter, options.delimiter)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise DataError(f"{option('delimiter')} takes one character, or 'tab'.")
    return delimiter


def _merit(sample: bytes, delimiter: str) -> tuple[int, int]:
    """How many numbers this delimiter sets apart in the first rows, then how many rows it splits alike."""
    rows = [row for row in islice(rows_of(sample, delimiter), HEAD) if len(row) > 1]
    return sum(is_number(cell) for row in rows for cell in row), usual_width(rows)[1]
