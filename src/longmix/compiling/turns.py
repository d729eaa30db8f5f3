"""Processes share out the rehearsals, and no two of them compile the same kernel."""

import hashlib
import io
import json
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack, redirect_stderr, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numba.core import event

from longmix.compiling.receipt import kept
from longmix.numerics.arrays import Floats
from longmix.numerics.kernel_cache import KernelCache

Rehearsals = Mapping[str, Callable[[], object]]

_PAUSE_SECONDS = 0.5


@dataclass(frozen=True)
class Turns:
    """A job in which each task finishes one rehearsal, whichever it can, and gives that one's number.

    A rehearsal that meets a kernel which another process is compiling is dropped, and begun again later.
    """

    rehearsals: Rehearsals
    folder: Path  # empty at first; it holds the claims, and a list of files for each finished rehearsal

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rehearsals), 1

    @property
    def files(self) -> set[Path]:
        """The machine code that the finished rehearsals used."""
        return {Path(file) for done in self.folder.glob("*.json") for file in json.loads(done.read_text())}

    def identity(self) -> dict[str, object]:
        return {"rehearsals": list(self.rehearsals)}

    def run(self, task: int, seed: int) -> Floats:
        while True:
            for number, rehearse in enumerate(self.rehearsals.values()):
                with suppress(_Taken), ExitStack() as held:
                    claims, done = _Claims(self.folder, held), self.folder / f"{number}.json"
                    claims.take(number)
                    if not done.exists():
                        with event.install_listener("numba:compile", claims):
                            _quietly(rehearse)
                        done.write_text(json.dumps(list(map(str, kept()))))
                        return np.array([number], float)
            time.sleep(_PAUSE_SECONDS)


def _quietly(rehearse: Callable[[], object]) -> None:
    with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
        rehearse()


class _Taken(BaseException):
    """Like Ctrl-C, it passes every handler on its way out."""


@dataclass
class _Claims(event.Listener):
    folder: Path
    held: ExitStack

    def take(self, work: object) -> None:
        claim = self.folder / hashlib.sha256(repr(work).encode()).hexdigest()
        try:
            claim.touch(exist_ok=False)
        except FileExistsError:
            raise _Taken from None
        self.held.callback(claim.unlink)

    def on_start(self, compiling: Any) -> None:
        """Numba has found nothing in the cache. Callees are never kept there, so each process compiles its own."""
        dispatcher = compiling.data["dispatcher"]
        if isinstance(dispatcher._cache, KernelCache):
            self.take((dispatcher.__module__, dispatcher.__qualname__, compiling.data["args"]))

    def on_end(self, compiling: Any) -> None: ...
