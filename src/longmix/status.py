"""A line on stderr that tells a waiting user what a long call is doing. A log gets none, and nor does a short call."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.2
WIDTH = 79


@dataclass(eq=False)
class _Call:
    doing: str | None
    steps: int = 0


_calls: list[_Call] = []  # under way, the outermost first


@contextmanager
def working(doing: str | None) -> Iterator[None]:
    """The outermost call has the line. One with `None` draws its own, so the others keep quiet meanwhile."""
    call, ended = _Call(doing), Event()
    watched = doing and not _calls and ((sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules)
    drawer = Thread(target=_draw, args=(call, ended), daemon=True) if watched else None
    try:
        _calls.append(call)
        if drawer:
            drawer.start()
        yield
    finally:
        ended.set()
        if call in _calls:  # Ctrl-C may have come first
            _calls.remove(call)
        if drawer and drawer.is_alive():
            drawer.join()


def count_step() -> None:
    """An optimiser cannot tell how many it will need, but the count shows that it moves."""
    for call in _calls[:1]:
        call.steps += 1


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _draw(call: _Call, ended: Event) -> None:
    start, shown = time.monotonic(), False
    ended.wait(QUIET_SECONDS)
    while not ended.wait(REDRAW_SECONDS):
        if all(own.doing for own in _calls):
            steps, shown = f", step {call.steps:,}" * bool(call.steps), True
            _write(f"longmix: {call.doing}{steps}, {duration(time.monotonic() - start)} so far")
    if shown:
        _write("")


def _write(text: str) -> None:
    print(f"{text:<{WIDTH}}\r", end="", file=sys.stderr, flush=True)
