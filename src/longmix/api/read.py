"""Reading a file."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from longmix.errors import DataError, suggestion
from longmix.io.cells import label
from longmix.io.options import Options
from longmix.io.read import Selector, read_with


def read(path: str | PathLike[str], **options: Any) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, SAS, Stata or SPSS file into a table with one row per visit.

    Most files need no option. Where a file is ambiguous, the error names the option that settles it.

    - Layout: `sheet`, `delimiter`, `decimal`, `encoding`, `header_row`, `footer_rows`.
    - Cells: `missing`, as a list of marks or a dict of them by column; `text`.
    - Rows: `where`, a test such as "PARAMCD == 'EGFR' & AVISITN > 0". It selects from this file alone: to leave
      subjects out of a joint model, select from its table of events too.
    - Dates into time: `date`, `subject`, `time_unit`, `baseline`, `date_order`, `earliest_year`.
    - One row per test: `test`, `value`, `subject`, `visit` or `date`, `duplicates`.
    - One column per visit: `wide`, `visit`.

    `longmix.io.options.Options` describes each.
    """
    if not isinstance(path, str | PathLike):
        raise DataError(f"read takes a file's name, not {type(path).__name__}. A table needs no reading.")
    known = [field.name for field in fields(Options)]
    if unknown := [name for name in options if name not in known]:
        raise DataError(f"read has no option {unknown[0]!r}. {suggestion(unknown[0], known)}")
    given = Options(**{name: _plain(name, value) for name, value in options.items() if value is not None})
    return read_with(Path(path), given, selector(given))


def selector(options: Options) -> Selector | None:
    if options.where is None:
        return None
    from longmix.design.where import Where

    return Where(options.where)


def _plain(name: str, value: Any) -> Any:
    if name == "missing" and isinstance(value, Mapping):
        return tuple(f"{column}={mark}" for column, marks in value.items() for mark in _plain(name, marks))
    if name in ("missing", "text", "wide"):
        return tuple(map(label, value if pd.api.types.is_list_like(value) else [value]))
    return value if name in ("header_row", "footer_rows", "earliest_year") else str(value)
