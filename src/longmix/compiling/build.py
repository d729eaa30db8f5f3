"""Run every rehearsal, on all cores, unless that has been done."""

import os
import tempfile
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

from longmix.compiling.receipt import PACKAGE, probe_file, read_receipt, write_receipt
from longmix.compiling.turns import Rehearsals, Turns
from longmix.errors import LongmixError, whole
from longmix.studies.workers import on_cores


def build(rehearsals: Rehearsals, workers: int | None, show: Callable[[str], None]) -> str:
    """Says what there now is, and where."""
    if workers is not None:
        whole("workers", workers, 1, 1024)
    if files := read_receipt():
        return f"Nothing was left to compile. {_described(files)}"
    names = list(rehearsals)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        turns = Turns(rehearsals, Path(folder))
        with closing(on_cores(turns, range(len(names)), 0, workers)) as attempts:
            for done, finished in enumerate(attempts, 1):
                if finished.values is None:
                    raise LongmixError(finished.failure)
                show(f"{done} of {len(names)} ({names[int(finished.values[0])]})")
        files = sorted(turns.files | {probe_file()})
    write_receipt(files)
    return f"Everything is compiled. {_described(files)}"


def _described(files: Collection[Path]) -> str:
    beside = [file.parent for file in files if PACKAGE in file.parents]
    apart = [file.parent for file in files if PACKAGE not in file.parents]
    places = [f"the __pycache__ folders of {PACKAGE}"] * bool(beside)
    places += [os.path.commonpath(apart)] if apart else []
    size = sum(file.stat().st_size for file in files)
    return f"{len(files)} kernels, {size / 1e6:.0f} MB, are in {' and '.join(places)}"
