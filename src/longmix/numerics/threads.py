"""Who may use the cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from threading import current_thread
from typing import TypeVar

import scipy.linalg.cython_blas  # noqa: F401  (loads the BLAS that kernels call, so that it can be found)
from numba import config
from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Answer = TypeVar("Answer")


def n_threads() -> int:
    """The cores that this process may use, or NUMBA_NUM_THREADS, which joblib sets in its workers."""
    return vars(config)["NUMBA_NUM_THREADS"]


def in_parallel(function: Callable[[Task], Answer], tasks: Sequence[Task]) -> Iterator[Answer]:
    """Run kernels side by side. The answers come in the tasks' order."""
    # A task that waited for its own pool could wait for ever.
    alone = len(tasks) < 2 or n_threads() < 2 or current_thread().name.startswith(__name__)
    return (map if alone else _pool(os.getpid()).map)(function, tasks)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool to a process: a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(n_threads(), thread_name_prefix=__name__)


def serial_blas() -> AbstractContextManager[object]:
    """Hold BLAS to one thread: on our small blocks, waking its threads costs more than the work."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()
