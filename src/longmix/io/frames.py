"""The columns of a pandas or polars frame, by position alone: an index never matters."""

from collections.abc import Iterator, Mapping
from copy import copy
from functools import cached_property
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from longmix.errors import DataError, suggestion


class Table:
    """A user's frame. Only the columns that are asked for are ever converted."""

    def __init__(self, data: Any) -> None:
        self._frame = _frame(data)
        self._labels = columns.tolist() if isinstance(columns := self._frame.columns, pd.Index) else columns
        self.names = list(map(str, self._labels))
        self._replaced: Mapping[str, pd.Series] = {}

    def with_columns(self, columns: Mapping[str, pd.Series]) -> "Table":
        """These stand in for its columns of the same names."""
        table = copy(self)
        table._replaced = columns
        return table

    @property
    def warnings(self) -> tuple[str, ...]:
        """Those that `longmix.read` gave as it read the table."""
        return self._said("longmix_warnings")

    @property
    def notes(self) -> tuple[str, ...]:
        """What `longmix.read` did that a summary should tell."""
        return self._said("longmix_notes")

    @property
    def labels(self) -> dict[str, str]:
        """What a SAS, Stata or SPSS file calls its columns."""
        given = self._frame.attrs.get("longmix_labels") if isinstance(self._frame, pd.DataFrame) else None
        return {str(name): str(label) for name, label in given.items()} if isinstance(given, Mapping) else {}

    def _said(self, key: str) -> tuple[str, ...]:
        return (
            tuple(map(str, self._frame.attrs.get(key, ()))) if isinstance(self._frame, pd.DataFrame) else ()
        )

    def __len__(self) -> int:
        return len(self._frame)

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> pd.Series:
        if name not in self.names:
            raise self._unknown(name)
        if self.names.count(name) > 1:
            raise DataError(
                f"The data has {self.names.count(name)} columns named {name!r}. Rename all but one."
            )
        column = self._column(name)
        return _with_categories(column) if isinstance(column, pd.Series) else _as_pandas(column)

    @cached_property
    def texts(self) -> dict[str, int]:
        """The positions of the columns that may hold text, known without a look at any."""
        if isinstance(self._frame, pd.DataFrame):
            textual = [dtype.kind == "O" for dtype in self._frame.dtypes.values]
        else:
            textual = [not dtype.is_numeric() for dtype in self._frame.schema.dtypes()]
        return {name: i for i, name in compress(enumerate(self.names), textual)}

    def cells(self, name: str, rows: list[int]) -> Iterator[str]:
        """The text in a few rows. There is none under a name that two columns share."""
        if isinstance(column := self._column(name), pd.DataFrame):
            return iter(())
        cells = column.array if isinstance(column, pd.Series) else column
        return (cell for row in rows if isinstance(cell := cells[row], str))

    def numbers(self, name: str) -> np.ndarray | None:
        """A column that holds plain numbers, at no more cost than finding it. None for any other."""
        column = self._column(name)
        if isinstance(column, pd.Series | pd.DataFrame):
            values = column.values
        else:
            values = column.to_numpy() if column.dtype.is_numeric() else None
        return (
            values
            if isinstance(values, np.ndarray) and values.dtype.kind in "iuf" and values.ndim == 1
            else None
        )

    def _column(self, name: str) -> Any:
        if name in self._replaced:
            return self._replaced[name]
        label = self._labels[self.names.index(name)]
        return self._frame[label] if isinstance(self._frame, pd.DataFrame) else self._frame.get_column(label)

    def _unknown(self, name: str) -> DataError:
        if isinstance(self._frame, pd.DataFrame) and name in self._frame.index.names:
            return DataError(f"{name!r} is in the data's index, not a column. Use data.reset_index().")
        advice = suggestion(name, self.names) if self.names else "It has none at all."
        return DataError(f"The data has no column {name!r}. {advice}")


def _frame(data: Any) -> Any:
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | PathLike):
        raise DataError(f"The data must be a table, not a file's name. Use longmix.read({str(data)!r}).")
    if isinstance(data, Mapping):
        try:
            return (
                pd.DataFrame(data)
                if any(map(pd.api.types.is_list_like, data.values()))
                else pd.DataFrame([data])
            )
        except (ValueError, TypeError) as error:
            raise DataError(f"The data's columns do not make a table: {error}.") from None
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    if not isinstance(frame, nw.DataFrame | nw.LazyFrame):
        raise DataError(f"The data must be a pandas or polars DataFrame, not {type(data).__name__}.")
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame


def _with_categories(column: pd.Series) -> pd.Series:
    """Arrow's dictionary is its categorical, whose order sets the reference, the visits and the ordinal levels."""
    if isinstance(column.dtype, pd.ArrowDtype) and pa.types.is_dictionary(column.dtype.pyarrow_dtype):
        return pa.array(column).to_pandas().set_axis(column.index)
    return column


def _as_pandas(column: Any) -> pd.Series:
    import narwhals as nw

    if isinstance(dtype := column.dtype, nw.Enum):
        return pd.Series(pd.Categorical(column.to_numpy(), categories=list(dtype.categories)))
    if isinstance(dtype, nw.Categorical) and column.implementation.is_pyarrow():
        return column.to_native().to_pandas()
    if isinstance(dtype, nw.String | nw.Categorical):
        text = column if isinstance(dtype, nw.String) else column.cast(nw.String)
        return pd.Series(pd.arrays.ArrowExtensionArray(text.to_arrow()), copy=False)
    if dtype.is_nested() or (dtype.is_integer() and column.null_count()):
        return pd.Series(column.to_list(), dtype=object if dtype.is_nested() else "Int64")
    values = column.to_numpy()
    return pd.Series(values, dtype=values.dtype if values.dtype.kind not in "UmM" else None, copy=False)
