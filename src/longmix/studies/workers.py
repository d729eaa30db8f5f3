"""Tasks in other processes, which end with the run or with this process.

Not joblib's pool: its workers outlive a run with the patients' rows, Ctrl-C while they start strands them, and runs
in two threads replace each other's pool.
"""

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO, Any

import cloudpickle

from longmix.errors import LongmixError
from longmix.numerics.threads import n_threads
from longmix.studies.job import Attempt, Job, attempt, work_through

_BATCH_SECONDS = 0.1
_START = "import sys; sys.path[:] = sys.argv[1:]; from longmix.studies.workers import serve; serve()"


def on_cores(
    job: Job, tasks: Sequence[int], seed: int, workers: int | None
) -> Generator[Attempt, None, None]:
    from joblib import cpu_count  # it knows of a container's quota

    workers = min(workers or cpu_count(), len(tasks))
    if workers == 1:
        yield from (attempt(job, task, seed) for task in tasks)
        return
    crew = _Crew(job, tasks, seed, workers)
    with ThreadPoolExecutor(workers) as attendants:
        try:
            for _ in range(workers):
                attendants.submit(crew.attend)
            for _ in tasks:
                yield crew.next_finished()
        finally:
            crew.dismiss()


def pack(job: Job) -> bytes:
    return cloudpickle.dumps(job)  # a user's scenario may hold a function that was defined in a notebook


class _Crew:
    """Each worker has a thread here, out of reach of Ctrl-C, that starts it and keeps it busy."""

    def __init__(self, job: Job, tasks: Sequence[int], seed: int, workers: int) -> None:
        self._briefing, self._waiting, self._workers = (pack(job), seed), list(tasks), workers
        serial = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS"), "1")
        self._environment = os.environ | serial | {"NUMBA_NUM_THREADS": str(max(1, n_threads() // workers))}
        self._finished: SimpleQueue[Attempt | BaseException] = SimpleQueue()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._lock, self._dismissed = threading.Lock(), False

    def next_finished(self) -> Attempt:
        while True:
            with suppress(Empty):
                finished = self._finished.get(timeout=0.1)  # on Windows, only a timeout lets Ctrl-C in
                break
        if isinstance(finished, BaseException):
            raise finished
        return finished

    def dismiss(self) -> None:
        self._dismissed = True
        for process in self._processes:
            process.kill()

    def attend(self) -> None:
        try:
            with self._start() as process:
                self._processes.append(process)
                try:
                    if not self._dismissed:
                        self._keep_busy(process)
                finally:
                    process.kill()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            advice = "A worker process was killed, perhaps for lack of memory. Try fewer workers."
            self._finished.put(LongmixError(advice))
        except BaseException as error:
            self._finished.put(error)

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [sys.executable, "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self._environment,
            # A terminal or a notebook sends Ctrl-C to a whole group of processes. It is for this one alone.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )

    def _keep_busy(self, process: Any) -> None:
        _send(self._briefing, process.stdin)
        size = 1
        while batch := self._take(size):
            start = time.perf_counter()
            _send(batch, process.stdin)
            for finished in pickle.load(process.stdout):
                self._finished.put(finished)
            size = max(1, int(size * min(2, _BATCH_SECONDS / (time.perf_counter() - start))))

    def _take(self, size: int) -> list[int]:
        with self._lock:
            size = min(size, 1 + len(self._waiting) // (4 * self._workers))  # so that all end together
            batch, self._waiting[:size] = self._waiting[:size], []
        return batch


def serve() -> None:
    """A worker's life. It ends when its input closes, even in the middle of a task."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a user's function may print
    packed, seed = pickle.load(sys.stdin.buffer)
    batches: SimpleQueue[list[int]] = SimpleQueue()
    threading.Thread(target=_listen, args=(batches,)).start()
    try:
        job = pickle.loads(packed)
        while True:
            _send(work_through(job, batches.get(), seed), answers)
    except BaseException as error:
        error.add_note(f"In a worker process:\n{traceback.format_exc()}")
        try:
            _send([error], answers)
        finally:
            os._exit(1)


def _listen(batches: SimpleQueue[list[int]]) -> None:
    try:
        while True:
            batches.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(cloudpickle.dumps(message))
    pipe.flush()
