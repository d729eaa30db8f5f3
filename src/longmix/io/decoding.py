"""A text file's content as UTF-8, whatever it was saved in."""

import gzip
from itertools import islice
from pathlib import Path

from longmix.errors import DataError
from longmix.io import limits
from longmix.io.options import option
from longmix.io.texts import END


def as_utf8(path: Path, encoding: str | None) -> bytes:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        data = b"".join(islice(iter(lambda: file.read(1 << 24), b""), (limits.BYTES >> 24) + 1))
    limits.require_within(len(data), limits.BYTES, "bytes")
    if encoding is not None or not data.isascii() or END.encode() in data:
        data = _decoded(data, encoding).replace("\ufeff", "").replace("\u200b", "").encode(errors="replace")
    if END.encode() in data:
        raise DataError(
            f"It is not a text file. Give it its own ending, such as .xlsx, or name its {option('encoding')}."
        )
    return data.rstrip(b"\x1a")


def _decoded(data: bytes, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    if encoding is not None:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise DataError(f"It cannot be read as {encoding}: {error}.") from None
    # In order of preference, and however untidy the text looks.
    matches = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=float("inf"))
    if not matches:
        raise DataError(
            f"It is not text in UTF-8, UTF-16 or cp1252. If it is text, name its {option('encoding')}."
        )
    return str(max(matches, key=lambda match: (match.bom, "utf_8" in match.could_be_from_charset)))
