import io
import sys
from threading import Event

import pytest

from longmix import status


class Stream(io.StringIO):
    def __init__(self, terminal):
        super().__init__()
        self.terminal, self.written = terminal, Event()

    def isatty(self):
        return self.terminal

    def flush(self):
        self.written.set()


def stderr(monkeypatch, terminal):
    monkeypatch.setattr(status, "QUIET_SECONDS", 0)
    monkeypatch.setattr(status, "REDRAW_SECONDS", 0.001)
    monkeypatch.setattr(sys, "stderr", stream := Stream(terminal))
    return stream


def test_a_terminal_sees_the_outermost_call_and_is_left_clean(monkeypatch):
    stream = stderr(monkeypatch, True)
    with pytest.raises(ValueError), status.working("outer"), status.working("inner"):
        status.count_step()
        for _ in range(2):
            stream.written.clear()
            assert stream.written.wait(60)
        raise ValueError
    *_, last, blank, end = stream.getvalue().split("\r")
    assert last.startswith("longmix: outer, step 1, ")
    assert (blank, end) == (" " * status.WIDTH, "")


def test_a_log_sees_nothing(monkeypatch):
    stream = stderr(monkeypatch, False)
    with status.working("fitting"):
        assert not stream.written.wait(0.05)


def test_it_gives_way_to_a_count_of_replicates(monkeypatch):
    stream = stderr(monkeypatch, True)
    with status.working(None), status.working("fitting"):
        assert not stream.written.wait(0.05)
