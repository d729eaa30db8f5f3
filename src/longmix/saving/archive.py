"""The container: a zip of model.json and .npy arrays. Nothing is compressed, so no part outgrows the file."""

import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from tokenize import TokenError
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from longmix.errors import DataError

DESCRIPTION = "model.json"
LARGEST = 1e100

Arrays = dict[str, np.ndarray]
Shape = tuple[int | None, ...]  # None is any length
_TYPES = {"f": "<f8", "i": "<i8", "b": "|b1"}
_ZIP_ERRORS = (
    zipfile.BadZipFile,
    EOFError,
    ValueError,
    NotImplementedError,
    RuntimeError,
    OverflowError,
    OSError,
)


class Damaged(DataError):
    """What is wrong with a file, as a clause."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def starts_as_model(file: BinaryIO) -> bool:
    """Whether it is a zip whose first member is the description. That holds even of a file cut short."""
    start = file.read(30 + len(DESCRIPTION))
    return start.startswith(b"PK\x03\x04") and start[30:] == DESCRIPTION.encode()


def pack(file: BinaryIO, description: bytes, arrays: Mapping[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        # Undated, so that equal models are equal files.
        archive.writestr(zipfile.ZipInfo(DESCRIPTION), description)
        for name, array in arrays.items():
            plain = np.asarray(array, _TYPES[array.dtype.kind], order="C")
            with archive.open(
                zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=plain.nbytes > 10**9
            ) as member:
                npy.write_array(member, plain, version=(1, 0), allow_pickle=False)


class Archive:
    """Hands out an array only with the type and shape that the caller expects."""

    def __init__(self, file: BinaryIO) -> None:
        self._size = file.seek(0, os.SEEK_END)
        try:
            self._zip = zipfile.ZipFile(file)
        except _ZIP_ERRORS:
            raise Damaged("its list of contents is lost, as when a copy is cut short") from None

    def description(self) -> bytes:
        with self._member(DESCRIPTION) as member:
            return member.read()

    def numbers(self, name: str, *shape: int | None) -> np.ndarray:
        values = self.array(name, "f", shape)
        require((np.abs(values) <= LARGEST).all(), f"{name} holds a number that is missing or out of range")
        return values

    def array(self, name: str, kind: str, shape: Shape) -> np.ndarray:
        dtype = np.dtype(_TYPES[kind])
        with self._member(f"{name}.npy") as member:
            content = member.read()  # to the end, where its checksum is verified
            member.seek(0)
            found, by_columns, found_type = _header(member, name)
            start = member.tell()
        fits = len(found) == len(shape) and all(n in (None, m) for n, m in zip(shape, found, strict=True))
        require(
            fits and all(0 <= n <= self._size for n in found), f"{name} has the wrong shape for this model"
        )
        require(found_type == dtype and not by_columns, f"{name} holds the wrong type of value")
        require(math.prod(found) * dtype.itemsize == len(content) - start, f"{name} has the wrong length")
        values = np.frombuffer(content, dtype, offset=start).reshape(found)
        return values.view(np.uint8) != 0 if kind == "b" else values.astype(dtype.newbyteorder("="))

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        require(name in self._zip.NameToInfo, f"{name} is missing")
        info = self._zip.getinfo(name)
        require(info.compress_type == zipfile.ZIP_STORED, f"{name} is compressed")
        require(info.file_size == info.compress_size <= self._size, f"{name} has the wrong length")
        try:
            with self._zip.open(info) as member:
                yield member
        except _ZIP_ERRORS:
            raise Damaged(f"{name} is corrupt") from None


def _header(member: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        require(npy.read_magic(member) == (1, 0), f"{name} is not a version 1.0 .npy array")
        return npy.read_array_header_1_0(member, max_header_size=256)
    except (SyntaxError, TokenError, TypeError, LookupError):
        raise Damaged(f"{name} is corrupt") from None
