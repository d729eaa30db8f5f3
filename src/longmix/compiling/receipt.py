"""The list of what was compiled, which shows in a moment that nothing is left to do."""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import config

from longmix.errors import LongmixError
from longmix.numerics.jit import cached_files, kernel

PACKAGE = Path(__file__).parents[1]


@kernel
def _probe() -> None:
    """The receipt lies beside this kernel's file and is named after it, so each processor has its own."""


def kept(*kernels: Any) -> list[Path]:
    """The files of what this process has called, of these kernels or of all."""
    files = cached_files(*kernels)
    if None in files:
        raise LongmixError(
            "The compiled code cannot be kept. Free some space, or set NUMBA_CACHE_DIR to a folder that you can write."
        )
    return list(filter(None, files))


def read_receipt() -> list[Path]:
    """The files of an earlier build, or none if any of them or of the source has changed."""
    place = probe_file().with_suffix(".json")
    with suppress(OSError, ValueError, TypeError):
        digest, names = json.loads(place.read_text())
        if digest == _digest(files := list(map(Path, names))):
            return files
    return []


def write_receipt(files: Collection[Path]) -> None:
    with suppress(OSError):  # without it, the next build only takes longer
        probe_file().with_suffix(".json").write_text(json.dumps([_digest(files), list(map(str, files))]))


def probe_file() -> Path:
    if config.DISABLE_JIT:
        raise LongmixError("Nothing can be compiled while NUMBA_DISABLE_JIT is set.")
    _probe()
    return kept(_probe)[0]


def _digest(files: Collection[Path]) -> str:
    digest = hashlib.sha256()
    for file in sorted([*files, *PACKAGE.rglob("*.py")]):
        digest.update(file.read_bytes())
    return digest.hexdigest()
