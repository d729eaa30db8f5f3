"""Machine code on disk. What is stale or damaged is compiled again, and a full disk costs only time."""

import hashlib
import pickle
import re
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (longmix[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


class KernelCache(caching.NullCache):
    """One file for each signature and processor, with a checksum and the fingerprint of its source.

    Numba's cache watches one source file and not its imports, ignores a folder that it cannot write, and has an
    index, which processes that save at once can leave pointing to the wrong code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._source = function, Path(function.__code__.co_filename)
        self._stamp = self._source.is_file() and _fingerprint(self._source)  # now, before anyone edits it

    @cached_property
    def _folders(self) -> list[Path]:
        """Numba's places in its order, up to the first that can be written."""
        places = [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
        if numba.config.CACHE_DIR:
            places.insert(0, caching.UserProvidedCacheLocator)
        folders = []
        for place in places if self._stamp else []:
            locator = place(self._function, str(self._source))
            folders.append(Path(locator.get_cache_path()))
            with suppress(OSError):
                locator.ensure_cache_path()
                break
        return folders

    def _name(self, signature: Any, context: Any) -> str:
        function = self._function
        captured = dumps([cell.cell_contents for cell in function.__closure__ or ()])
        machine = (context.codegen().magic_tuple(), sys.implementation.cache_tag, numba.__version__)
        digest = hashlib.sha256(repr((function.__qualname__, signature, captured, machine)).encode())
        return f"{self._source.stem}.{function.__name__.strip('<>')}.{digest.hexdigest()[:16]}.nbc"

    def file(self, signature: Any, context: Any) -> Path | None:
        """The one that has this code, whole and up to date."""
        return next((file for file, _ in self._entries(signature, context)), None)

    def _entries(self, signature: Any, context: Any) -> Iterator[tuple[Path, bytes]]:
        name = self._name(signature, context)
        for folder in self._folders:
            with suppress(Exception):  # a damaged pickle can raise anything
                stamp, checksum, entry = pickle.loads((folder / name).read_bytes())
                if (stamp, checksum) == (self._stamp, zlib.crc32(entry)):
                    yield folder / name, entry

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for _, entry in self._entries(sig, target_context):
            with suppress(Exception):  # it names classes, which may have changed
                signature, parts, whole = pickle.loads(entry)
                if signature == sig:
                    _load(target_context.codegen(), parts)
                    return CompileResult._rebuild(target_context, *whole)
        _announce_compiling()
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        parts = cres.library.parts()
        if not self._folders or any(own.has_dynamic_globals for own in (cres.library, *parts)):
            return  # addresses hold in this process only
        # Each file has copies of its parts, so that none depends on another.
        entry = dumps((sig, {own.symbol: own.serialize_using_object_code() for own in parts}, cres._reduce()))
        file = self._folders[-1] / self._name(sig, cres.target_context)
        unfinished = file.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            try:
                unfinished.write_bytes(pickle.dumps((self._stamp, zlib.crc32(entry), entry)))
                unfinished.replace(file)
            finally:
                unfinished.unlink(missing_ok=True)


def _load(codegen: Any, parts: dict[str, Any]) -> None:
    for symbol, part in parts.items():
        if not codegen._engine.is_symbol_defined(symbol):
            codegen.unserialize_library(part)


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
    with suppress(OSError):
        print("longmix: compiling for this machine. Later runs skip this step.", file=sys.stderr, flush=True)
