"""A text file's bytes, as UTF-8. Fresh memory is a large part of a read's cost, so they are copied only to change."""

import codecs
import gzip
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes

from longmix.errors import DataError
from longmix.io import limits
from longmix.io.options import option

_STRETCH = 1 << 18  # bytes that are looked at together
_BOM = codecs.BOM_UTF8
_TELLING = (b"\0", b'"', _BOM[:1])


@dataclass(frozen=True, eq=False)
class Content:
    data: pa.Buffer

    @classmethod
    def of(cls, path: Path, encoding: str | None) -> "Content":
        content = cls(_bytes(path))._as_utf8(encoding)
        if b"\0" in content._telling:
            line = (data := bytes(content.data)).count(b"\n", 0, data.index(0)) + 1
            raise DataError(
                f"Line {line} has a NUL byte, so it is not a text file. Give it its own ending, such as .xlsx, or "
                f"name its {option('encoding')}. If an export padded its cells with such bytes, remove them."
            )
        if content.ends_with(b"\x1a"):  # how DOS ends a file
            return cls(pa.py_buffer(bytes(content.data).rstrip(b"\x1a")))
        return content

    @property
    def has_quotes(self) -> bool:
        return b'"' in self._telling

    def ends_with(self, ending: bytes) -> bool:
        return bytes(self.data[-len(ending) :]) == ending

    def stretches(self) -> Iterator[bytes]:
        return (bytes(self.data[i : i + _STRETCH]) for i in range(0, len(self.data), _STRETCH))

    @cached_property
    def _telling(self) -> set[bytes]:
        return {byte for stretch in self.stretches() for byte in _TELLING if byte in stretch}

    def _as_utf8(self, encoding: str | None) -> "Content":
        """Every byte must fit. Exports that were joined end to end have a byte order mark at the start of each."""
        name = encoding or self._encoding()
        try:
            if codecs.lookup(name).name != "utf-8":
                return Content(pa.py_buffer(str(self.data, name).replace("\ufeff", "").encode()))
            offsets = pa.py_buffer(np.array([0, len(self.data)], np.int64))
            pa.LargeStringArray.from_buffers(1, offsets, self.data).validate(full=True)
        except pa.ArrowInvalid:
            raise DataError(f"It cannot be read as {name}: a part of it is in another encoding.") from None
        except (LookupError, ValueError) as error:
            raise DataError(f"It cannot be read as {name}: {error}.") from None
        if _BOM[:1] in self._telling:
            return Content(pa.py_buffer(bytes(self.data).replace(_BOM, b"")))
        return self

    def _encoding(self) -> str:
        """From the first stretch that is not plain ASCII. A table is not prose, so its language is not judged."""
        start = _STRETCH * next((i for i, own in enumerate(self.stretches()) if not own.isascii()), 0)
        ends = count(start + 2 * _STRETCH, 2)
        end = next(i for i in ends if bytes(self.data[i - 2 : i]).isascii())  # so that no character is cut
        match = from_bytes(
            bytes(self.data[start:end]),
            cp_isolation=["utf_8", "utf_16", "cp1252"],
            steps=1,
            chunk_size=0,
            preemptive_behaviour=False,
        ).best()
        if match is None:
            raise DataError(
                f"It is not text in UTF-8, UTF-16 or cp1252. If it is text, name its {option('encoding')}."
            )
        return match.encoding


def _bytes(path: Path) -> pa.Buffer:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as packed:
            parts = list(islice(iter(lambda: packed.read(1 << 24), b""), (limits.BYTES >> 24) + 1))
        limits.require_within(sum(map(len, parts)), limits.BYTES, "bytes")  # joining them doubles the memory
        return pa.py_buffer(b"".join(parts))
    with open(path, "rb") as file:
        buffer = pa.allocate_buffer(path.stat().st_size)
        buffer, rest = buffer[: file.readinto(buffer)], file.read()  # a pipe states no size
    return pa.py_buffer(bytes(buffer) + rest) if rest else buffer
