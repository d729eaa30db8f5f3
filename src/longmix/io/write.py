"""Writing files: whole or not at all, never over an input, and with users' text kept as text."""

import json
import math
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from longmix.errors import DataError
from longmix.io.cells import NUMBER
from longmix.io.paths import FilePath, as_path

if TYPE_CHECKING:
    import pandas as pd

_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def check_destination(path: FilePath, inputs: Iterable[FilePath | None] = ()) -> Path:
    """Where `path` really lies. Call this before long work, so that a slip shows at once."""
    target = Path(os.path.realpath(as_path(path)))
    for source in filter(None, inputs):
        with suppress(OSError):  # one of the two does not exist
            if target.samefile(os.path.expanduser(source)):
                raise DataError(f"Will not write over the input {str(source)!r}. Choose another name.")
    if not os.path.isdir(target.parent):
        raise DataError(f"Cannot write {str(path)!r}: there is no folder {str(Path(path).parent)!r}.")
    if os.path.exists(target) and not target.is_file():
        raise DataError(f"Cannot write {str(path)!r}: it is a folder or a device, not a file.")
    if not os.access(target.parent, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise DataError(f"Cannot write {str(path)!r}: permission denied.")
    return target


@contextmanager
def writing(path: FilePath, inputs: Iterable[FilePath | None] = ()) -> Iterator[BinaryIO]:
    """A binary file that takes the place of `path` only when the block ends without an error."""
    target = check_destination(path, inputs)
    draft = target.with_name(f".longmix-{secrets.token_hex(8)}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise DataError(f"Cannot write {str(path)!r}: {error.strerror or error}.") from None
    finally:
        draft.unlink(missing_ok=True)


def write_file(path: FilePath, content: str | bytes, inputs: Iterable[FilePath | None] = ()) -> None:
    with writing(path, inputs) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def write_table(path: FilePath, table: "pd.DataFrame", inputs: Iterable[FilePath | None] = ()) -> None:
    """As CSV, TSV or JSON, by the file's ending."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".tsv", ".json"):
        raise DataError(f"Cannot write a table as {str(path)!r}. End the name in .csv, .tsv or .json.")
    text = (
        json_text(table) + "\n" if suffix == ".json" else csv_text(table, "\t" if suffix == ".tsv" else ",")
    )
    write_file(path, text, inputs)


def csv_text(table: "pd.DataFrame", delimiter: str = ",") -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers are exact."""
    safe = table.copy(deep=False)
    for i, dtype in enumerate(table.dtypes):
        if dtype.kind in "OUS":
            safe.isetitem(i, _inert_cells(table.iloc[:, i].tolist()))
    safe.columns = [_inert(name) for name in table.columns]
    return safe.to_csv(index=False, sep=delimiter, lineterminator="\n")


def json_text(value: Any) -> str:
    """Strict JSON with exact numbers. A table is a list of rows; NaN and infinities are null."""
    return json.dumps(jsonable(value), indent=2, allow_nan=False)


def jsonable(value: Any) -> Any:
    import pandas as pd

    def convert(item: Any) -> Any:
        if isinstance(item, float):
            return item if math.isfinite(item) else None
        if isinstance(item, str | int):
            return item
        if isinstance(item, pd.DataFrame):
            names, columns = list(map(str, item.columns)), (convert(own.tolist()) for _, own in item.items())
            return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
        if isinstance(item, dict):
            return {str(key): convert(part) for key, part in item.items()}
        if isinstance(item, list | tuple):
            return list(map(convert, item))
        if hasattr(item, "tolist"):
            return convert(item.tolist())
        return None if pd.isna(item) else str(item)

    return convert(value)


def _inert_cells(cells: list[Any]) -> list[Any]:
    safe = {text: _inert(text) for text in {cell for cell in cells if isinstance(cell, str)}}
    return [safe[cell] if isinstance(cell, str) else cell for cell in cells]


def _inert(cell: object) -> object:
    """A spreadsheet may split a line at a semicolon or a tab, so what follows one counts as a start too."""
    if not isinstance(cell, str) or re.fullmatch(NUMBER, cell):
        return cell
    parts = re.split(r"(?<=[;\t\r\n])", cell.replace("\r\n", "\n").replace("\r", "\n"))
    return "".join(f"'{part}" if part.lstrip(' "').startswith(_FORMULA_STARTS) else part for part in parts)
