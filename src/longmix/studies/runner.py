"""Run many independent tasks: here, on all cores, or on a cluster, with the same result."""

import os
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TypedDict

from longmix.errors import LongmixError, whole
from longmix.io.paths import as_path
from longmix.numerics.threads import keeping_interrupts, serial_blas
from longmix.status import working
from longmix.studies.checkpoint import Checkpoint
from longmix.studies.job import Attempt, Job, Ledger, attempt, settle
from longmix.studies.progress import Progress

# Worker processes need a few seconds to load longmix, so a job starts here and moves only if it proves long.
TRIAL_SECONDS = 1.0
WORTH_MOVING_SECONDS = 8.0


class Running(TypedDict, total=False):
    """Where and how replicates run. None of these changes a result."""

    workers: int | None  # local processes; None uses every core if the job is long enough to gain
    scheduler: Any  # a Dask scheduler's address, or a Client
    checkpoint: str | os.PathLike[str] | None  # a file from which the same call resumes
    progress: bool


RUNNING = tuple(Running.__annotations__)


@dataclass(frozen=True)
class Runner:
    workers: int | None = None
    scheduler: Any = None
    checkpoint: str | os.PathLike[str] | None = None
    progress: bool = True

    def __post_init__(self) -> None:
        if self.workers is not None:
            whole("workers", self.workers, 1, 1024)
            if self.scheduler is not None:
                raise LongmixError("Give workers or scheduler, not both: a cluster has its own workers.")

    @keeping_interrupts()
    def run(self, job: Job, seed: int | None) -> Ledger:
        """Every task's values. Without a seed, it is the checkpoint's or a fresh one."""
        seed = None if seed is None else settle(seed)
        if self.checkpoint is None:
            return self._finish(job, Ledger.blank(job, settle(seed)), None)
        checkpoint = Checkpoint(as_path(self.checkpoint), job)
        ledger = checkpoint.resume(seed)
        try:
            return self._finish(job, ledger, checkpoint)
        finally:
            checkpoint.save(ledger)

    def _finish(self, job: Job, ledger: Ledger, checkpoint: Checkpoint | None) -> Ledger:
        attempts = self._attempts(job, ledger.pending, ledger.seed)
        with serial_blas(), Progress(ledger, self.progress) as progress, closing(attempts):
            # There is no count to show until a fit ends, and one may take minutes.
            with working("running the first fit" if self.progress else None):
                first = list(islice(attempts, 1))
            with working(None):
                for finished in chain(first, attempts):
                    ledger.record(finished)
                    progress.advance()
                    if checkpoint:
                        checkpoint.save_if_due(ledger)
        return ledger

    def _attempts(self, job: Job, tasks: Sequence[int], seed: int) -> Generator[Attempt, None, None]:
        if self.workers == 1 or not tasks:
            yield from (attempt(job, task, seed) for task in tasks)
        elif self.scheduler is not None:
            from longmix.studies.cluster import on_cluster

            yield from on_cluster(job, tasks, seed, self.scheduler)
        elif self.workers is not None:
            yield from _on_cores(job, tasks, seed, self.workers)
        else:
            yield from _here_then_on_cores(job, tasks, seed)


def _here_then_on_cores(job: Job, tasks: Sequence[int], seed: int) -> Iterator[Attempt]:
    yield attempt(job, tasks[0], seed)  # not timed: it may load or compile kernels
    start = time.monotonic()
    for timed, task in enumerate(tasks[1:]):
        spent, left = time.monotonic() - start, len(tasks) - 1 - timed
        if spent > TRIAL_SECONDS and left > 1 and spent * left > WORTH_MOVING_SECONDS * timed:
            yield from _on_cores(job, tasks[-left:], seed, None)
            return
        yield attempt(job, task, seed)


def _on_cores(job: Job, tasks: Sequence[int], seed: int, workers: int | None) -> Iterator[Attempt]:
    from longmix.studies.workers import on_cores

    return on_cores(job, tasks, seed, workers)
