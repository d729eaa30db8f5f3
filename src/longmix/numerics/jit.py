"""The one way that longmix compiles a function."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.cpu import CPUContext

Function = TypeVar("Function", bound=Callable[..., Any])

# These let sums vectorise. The flags that assume no NaN or infinity stay off: kernels use both.
_FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (longmix[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

# Start new arrays on a cache line, not on numba's 32 bytes: a vector that straddles two takes half as long again.
CPUContext.get_preferred_array_alignment = lambda context, kind: 64  # type: ignore[method-assign]


def kernel(function: Function) -> Function:
    """Compile on first call, release the GIL, and keep the machine code on disk."""
    compiled: Any = njit(fastmath=_FAST_MATH, **_OPTIONS)(function)
    with suppress(RuntimeError):  # no writable folder: compile in each process
        compiled._cache = _Cache(function)
    return compiled


class _Cache(FunctionCache):
    """Numba's cache watches one file. This one also watches the modules that the file imports."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _fingerprint(Path(function.__code__.co_filename))

    def load_overload(self, sig: object, target_context: object) -> object:
        found = super().load_overload(sig, target_context)
        if found is None:
            _announce_compiling()
        return found


@cache
def _fingerprint(path: Path) -> str:
    source = path.read_text(encoding="utf-8")
    digest = hashlib.sha256(source.encode())
    for module, names in _IMPORT.findall(source):
        home = _ROOT.joinpath(*module.split("."))
        files = [home / f"{name}.py" for name in re.findall(r"\w+", names)] if home.is_dir() else []
        for file in filter(Path.is_file, [home.with_suffix(".py"), *files]):
            digest.update(_fingerprint(file).encode())
    return digest.hexdigest()


@cache
def _announce_compiling() -> None:
    print("longmix: compiling for this machine. Later runs skip this step.", file=sys.stderr, flush=True)
