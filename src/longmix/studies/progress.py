"""How far a long run has come, on stderr. A short run says nothing."""

import sys
import time

from longmix.status import QUIET_SECONDS, REDRAW_SECONDS, WIDTH, duration
from longmix.studies.job import Ledger

_LOG_SECONDS = 15.0


class Progress:
    """A terminal has one line redrawn. A log or a notebook gets a new line now and then."""

    def __init__(self, ledger: Ledger, wanted: bool) -> None:
        self._ledger = ledger
        self._resumed = self._done = int(ledger.done.sum())
        self._start = time.monotonic()
        self._due = self._start + QUIET_SECONDS if wanted else float("inf")
        self._terminal = sys.stderr.isatty()
        self._shown = False

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._show(f"in {duration(time.monotonic() - self._start)}", last=True)

    def advance(self) -> None:
        self._done += 1
        if (now := time.monotonic()) >= self._due:
            pace = (now - self._start) / (self._done - self._resumed)
            self._show(f"about {duration(pace * (len(self._ledger.done) - self._done))} left", last=False)
            self._due = now + (REDRAW_SECONDS if self._terminal else _LOG_SECONDS)

    def _show(self, timing: str, last: bool) -> None:
        total, failed = len(self._ledger.done), len(self._ledger.failures)
        line = f"longmix: {self._done:,} of {total:,} fits, {failed:,} failed, {timing}"
        end = "\r" if self._terminal and not last else "\n"
        print(line.ljust(WIDTH) if self._terminal else line, end=end, file=sys.stderr, flush=True)
        self._shown = True
