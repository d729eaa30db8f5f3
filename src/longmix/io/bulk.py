"""A text file whose every line is one whole row, split by pandas at several times the speed of `rows`.

pandas pads and drops rows in silence, so each line's cells are counted here. Any other file is left to `rows`,
which words the refusals.
"""

import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from longmix.io.cells import FINE, MISSING, MISSING_NUMBER
from longmix.io.layout import HEAD, Row, count_footer
from longmix.io.numbers import holds_labels
from longmix.io.options import Options
from longmix.io.rows import BATCH, Shape, lines_of, rows_of
from longmix.io.texts import END, Sheet, Texts
from longmix.numerics.arrays import Ints

_BLOCK, _BLOCK_PER_COLUMN = 1 << 22, 1 << 17  # bytes at a time: the larger of the two
# Before 3.1, pandas gets the last digit of a number wrong unless it is asked not to.
_EXACT = {"float_precision": "round_trip"} if re.match(r"2\.|3\.0\.", pd.__version__) else {}


def read_bulk(data: bytes, shape: Shape, options: Options) -> Sheet | None:
    if not shape.delimiter.isascii() or (span := _span(data, shape, options)) is None:
        return None
    if _may_repeat(data, span, shape):
        return None
    head = [row for row in islice(shape.body(data), HEAD) if len(row) == shape.width]
    mark, measured = _measured(head, shape, options)
    sheet = _read(data, span, shape, measured, mark)
    return None if sheet is None or _has_blank_row(sheet.columns) else sheet


def _span(data: bytes, shape: Shape, options: Options) -> range | None:
    """The bytes between the header and any footer."""
    start, cut = len("".join(islice(lines_of(data), shape.body(data).line_num)).encode()), len(data)
    for _ in range(BATCH + options.footer_rows):
        if (cut := data.rfind(b"\n", start, cut)) < 0:
            break
    tail = data[max(cut + 1, start) :]
    last_lines = tail.splitlines(keepends=True)
    if any(line.count(b'"') % 2 for line in last_lines):  # the cut may lie within a cell
        return None
    if len(last_rows := list(rows_of(tail, shape.delimiter))) != len(last_lines):
        return None
    footer = last_lines[len(last_lines) - count_footer(last_rows, shape.width, options) :]
    return range(start, len(data) - sum(map(len, footer))) or None


def _may_repeat(data: bytes, span: range, shape: Shape) -> bool:
    """Whether every name in the header comes again below it."""
    names = sorted((name.partition('"')[0].encode() for name in shape.header), key=len, reverse=True)
    return all(data.find(name, span.start, span.stop) >= 0 for name in names)


def _measured(head: Sequence[Row], shape: Shape, options: Options) -> tuple[str, set[int]]:
    """A decimal mark, and the columns that show it beyond doubt. pandas can convert those itself."""
    found: dict[str, set[int]] = {".": set(), ",": set()}
    for i, (name, cells) in enumerate(zip(shape.names, zip(*head, strict=True), strict=False)):
        texts = Texts.joined(cells)
        if texts.any(FINE) and texts.blanked(MISSING).all("[-+.,0-9eE]+") and not holds_labels(name, options):
            found["," if texts.has(",") else "."].add(i)
    mark = options.decimal or max(found, key=lambda mark: len(found[mark]))
    return (".", set()) if mark == shape.delimiter or options.missing else (mark, found[mark])


def _read(data: bytes, span: range, shape: Shape, measured: set[int], mark: str) -> Sheet | None:
    parts = []
    for block in _blocks(data, span, max(_BLOCK, _BLOCK_PER_COLUMN * shape.width)):
        if (frame := _split(block, shape, measured, mark)) is None:
            return None
        if any(frame[i].dtype.kind not in "if" or np.isinf(frame[i]).any() for i in measured):
            return _read(data, span, shape, set(), mark)  # a word among the numbers
        parts.append([own.to_numpy(float) if i in measured else _texts(own) for i, own in frame.items()])
        if not _lines_are_rows(block, shape.delimiter, parts[-1], len(frame)):
            return None
    columns = [_stacked(own) for own in zip(*parts, strict=True)]
    return Sheet(shape.names, columns, marks=frozenset(mark if measured else ""))


def _blocks(data: bytes, span: range, size: int) -> Iterator[bytes]:
    start = span.start
    while start < span.stop:
        end = data.find(b"\n", start + size, span.stop) + 1 or span.stop
        yield data[start:end]
        start = end


def _split(block: bytes, shape: Shape, measured: set[int], mark: str) -> pd.DataFrame | None:
    try:
        frame = pd.read_csv(
            io.BytesIO(block),
            sep=shape.delimiter,
            header=None,
            skipinitialspace=True,
            skip_blank_lines=False,
            dtype={i: object for i in range(shape.width) if i not in measured},
            decimal=mark,
            na_values=dict.fromkeys(measured, MISSING | MISSING_NUMBER),
            keep_default_na=False,
            low_memory=False,
            **_EXACT,
        )
    except ValueError:
        return None
    return frame if frame.shape[1] == shape.width else None


def _lines_are_rows(block: bytes, delimiter: str, columns: Sequence[Any], rows: int) -> bool:
    """Whether each line has one delimiter between each two columns, besides those within its cells."""
    counts, texts = _delimiters_by_line(block, delimiter), [own for own in columns if isinstance(own, Texts)]
    if len(counts) != rows or any(own.has("\r\n") for own in texts):
        return False
    for own in (own for own in texts if own.has(delimiter)):
        counts -= own.by_row(np.array([cell.count(delimiter) for cell in own.cells()]))
    return bool((counts == len(columns) - 1).all())


def _delimiters_by_line(block: bytes, delimiter: str) -> Ints:
    skeleton = block.translate(None, bytes(set(range(256)) - {ord(delimiter), ord("\n")}))
    ends = np.frombuffer(skeleton + b"\n" * (not block.endswith(b"\n")), np.uint8) == ord("\n")
    return np.diff(np.flatnonzero(ends), prepend=-1) - 1


def _texts(column: pd.Series) -> Texts:
    """As its distinct cells, which leaves few to check and convert."""
    codes, cells = pd.factorize(column.to_numpy())
    return Texts.joined(cells.tolist(), codes.astype(np.int32))


def _stacked(parts: Sequence[Any]) -> Texts | pd.Series:
    if not isinstance(parts[0], Texts):
        return pd.Series(np.concatenate(parts), copy=False)
    text = END + "".join(part.text[1:] for part in parts)
    firsts = np.cumsum([0, *(part.text.count(END) - 1 for part in parts)], dtype=np.int32)
    return Texts(
        text, np.concatenate([part.codes + first for part, first in zip(parts, firsts, strict=False)])
    )


def _has_blank_row(columns: Sequence[Texts | pd.Series]) -> bool:
    if not all(own.any(r"\s*") if isinstance(own, Texts) else own.hasnans for own in columns):
        return False
    blank = [own.where(r"\s*") if isinstance(own, Texts) else own.isna() for own in columns]
    return bool(np.all(blank, axis=0).any())
