"""Numbering a column's distinct cells. A table of a million rows is grouped by its ids, so this must be quick."""

from collections.abc import Iterable
from functools import reduce

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from longmix.design.numbering import numbered
from longmix.errors import DataError
from longmix.io.equal_cells import as_words
from longmix.numerics.arrays import Ints

_MANY = 2000  # cells, from which a quicker way repays its setting up
_HEAD = 256  # rows that show whether a column has runs


def factorize(name: str, series: pd.Series) -> tuple[Ints, list]:
    """Each row's position among the distinct cells, -1 if missing, and those cells."""
    cells = series.array
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.asarray(cells.codes, np.int64), np.asarray(series.dtype.categories, object).tolist()
    try:
        if isinstance(cells, pd.arrays.NumpyExtensionArray):
            return _of_objects(np.asarray(cells))
        if pd.api.types.is_string_dtype(series.dtype):
            return _of_text(cells.__arrow_array__())
        codes, distinct = pd.factorize(cells)
    except (TypeError, pa.ArrowException):
        raise DataError(
            f"Column {name!r} holds lists or other objects, not one value in each cell."
        ) from None
    return codes, distinct.tolist()


def run_starts(keys: np.ndarray) -> Ints:
    """Where each run of equal keys begins, and then where the last ends."""
    edges = np.ones(len(keys) + 1, dtype=bool)
    np.not_equal(keys[1:], keys[:-1], out=edges[1:-1])
    return edges.nonzero()[0]


def new_rows(columns: Iterable[np.ndarray]) -> Ints:
    """The first row, and each that differs from the one before it. The others add no combination of values."""
    changes = reduce(np.logical_or, (column[1:] != column[:-1] for column in columns))
    return np.r_[0, changes.nonzero()[0] + 1]


def _of_objects(cells: np.ndarray) -> tuple[Ints, list]:
    """An id or a subject's sex repeats down the rows, mostly as the very same object: hash each object once."""
    if cells.dtype == object and len(cells):
        addresses, head = np.frombuffer(np.ascontiguousarray(cells).data, dtype=np.intp), slice(_MANY // 2)
        if has_runs(addresses):
            starts = run_starts(addresses)
            codes, distinct = pd.factorize(cells[starts[:-1]])
            return codes.repeat(starts[1:] - starts[:-1]), distinct.tolist()
        if len(cells) >= 4 * _MANY and len(set(cells[head])) == len(set(addresses[head].tolist())):
            objects, places = numbered(addresses)
            codes, distinct = pd.factorize(cells[places])
            return objects if len(distinct) == len(places) else codes[objects], distinct.tolist()
        if len(cells) >= 4 * _MANY and (keys := _keys_of_one_width(cells)) is not None:
            codes, places = _numbered_by_runs(keys)
            return codes, cells[places].tolist()
    codes, distinct = pd.factorize(cells)
    return codes, distinct.tolist()


def _keys_of_one_width(cells: np.ndarray) -> np.ndarray | None:
    """A whole number for each cell, if all are short text of one length, as ids mostly are. It halves the hashing."""
    try:
        width, *others = set(map(len, cells[:_HEAD]))
        if others or not 0 < width <= 16:
            return None
        data = "\0".join(cells.tolist()).encode("ascii") + bytes(8)
    except (TypeError, UnicodeError):
        return None
    rows, each = len(cells), np.frombuffer(data, np.uint8)
    if (
        len(data) != rows * (width + 1) + 7
        or np.count_nonzero(each) != rows * width
        or each[width :: width + 1].any()
    ):
        return None
    words = [
        np.ndarray(rows, "<u8", data, start, width + 1) & np.uint64(256 ** min(width - start, 8) - 1)
        for start in range(0, width, 8)
    ]
    return reduce(lambda one, other: _numbered_by_runs(one)[0] * rows + _numbered_by_runs(other)[0], words)


def _numbered_by_runs(keys: np.ndarray) -> tuple[Ints, Ints]:
    """As `numbered`, with one look-up for each run of equal keys."""
    if not has_runs(keys):
        return numbered(keys)
    starts = run_starts(keys)
    codes, places = numbered(keys[starts[:-1]])
    return codes.repeat(np.diff(starts)), starts[places]


def _of_text(text: pa.ChunkedArray) -> tuple[Ints, list]:
    text = text if text.type == pa.large_string() else text.cast(pa.large_string())
    if len(text) >= _MANY and not text.null_count:
        if 2 * len(_changes(text[:_HEAD])) < _HEAD:
            starts = np.concatenate([[0], _changes(text), [len(text)]])
            codes, distinct = _of_text(text.take(starts[:-1]))
            return codes.repeat(starts[1:] - starts[:-1]), distinct
        if (words := as_words(text)) is not None:
            codes, places = numbered(words)
            return codes, text.take(places).to_numpy().tolist()
    encoded = (text.chunk(0) if text.num_chunks == 1 else text.combine_chunks()).dictionary_encode()
    places = encoded.indices.fill_null(-1) if text.null_count else encoded.indices
    return places.to_numpy().astype(np.int64), encoded.dictionary.to_numpy(zero_copy_only=False).tolist()


def _changes(text: pa.ChunkedArray) -> Ints:
    """The rows that differ from the one before."""
    return pc.indices_nonzero(pc.not_equal(text[1:], text[:-1])).to_numpy().view(np.int64) + 1


def has_runs(keys: np.ndarray) -> bool:
    """Judged by the first rows. Either answer gives the same result."""
    head = keys[:_HEAD]
    return 2 * int(np.count_nonzero(head[1:] != head[:-1])) < len(head)
