"""The build, with rehearsals that are quick to compile: two kernels, beside the receipt's own."""

import os
import signal
import subprocess
import sys
import time

import pytest

TOYS = """
import os, sys, time
from pathlib import Path
from numba.extending import overload
from longmix.numerics.jit import kernel

def noted(x): ...

@overload(noted)
def _(x):
    (Path(__file__).parent / "compiled" / f"{x}.{os.getpid()}").touch()
    time.sleep(float(os.environ.get("SECONDS_TO_COMPILE", 0)))
    return lambda x: x

@kernel
def same(x):
    return noted(x)

def whole():
    same(1)

def both():
    same(1), same(1.0)

def main():
    from longmix.cli import main
    from longmix.compiling.rehearsals import REHEARSALS

    REHEARSALS.clear()
    REHEARSALS.update(whole=whole, both=both, again=whole)
    main()
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "toys.py").write_text(TOYS)
    (tmp_path / "compiled").mkdir()
    (tmp_path / "scratch").mkdir()

    def start(workers, **environment):
        places = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "scratch")}
        return subprocess.Popen(
            [sys.executable, "-c", "import toys; toys.main()", "compile", "--workers", str(workers)],
            cwd=tmp_path,
            env=os.environ | places | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    return start


def _compiled(folder):
    return sorted(file.stem for file in (folder / "compiled").iterdir())


def test_each_kernel_is_compiled_once_and_then_only_if_its_file_is_damaged(start, tmp_path):
    printed, progress = start(2, SECONDS_TO_COMPILE="1").communicate()
    assert printed.startswith("Everything is compiled. 3 kernels")
    assert str(tmp_path / "cache") in printed
    assert all(step in progress for step in ("1 of 3", "3 of 3", "(whole)", "(both)", "(again)"))
    assert _compiled(tmp_path) == ["float64", "int64"]

    printed, progress = start(2).communicate()
    assert printed.startswith("Nothing was left to compile. 3 kernels")
    assert not progress

    next(tmp_path.rglob("toys.same.*.nbc")).write_bytes(b"damaged")
    assert start(1).communicate()[0].startswith("Everything is compiled. 3 kernels")
    assert len(_compiled(tmp_path)) == 3

    for file in list(tmp_path.rglob("toys.same.*.nbc")):
        file.unlink()
        file.mkdir()
    printed, message = (process := start(1)).communicate()
    assert (process.returncode, printed) == (2, "")
    assert "cannot be kept" in message


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_ctrl_c_ends_the_workers_and_leaves_nothing_behind(start, tmp_path):
    process = start(2, SECONDS_TO_COMPILE="600")
    while not (begun := list((tmp_path / "compiled").iterdir())):
        assert process.poll() is None
        time.sleep(0.05)
    process.send_signal(signal.SIGINT)
    printed, message = process.communicate(timeout=120)
    assert (process.returncode, printed) == (130, "")
    assert "Traceback" not in message
    with pytest.raises(ProcessLookupError):
        os.kill(int(begun[0].suffix[1:]), 0)
    assert not list((tmp_path / "scratch").iterdir())
    assert start(1).communicate()[0].startswith("Everything is compiled. 3 kernels")


@pytest.mark.parametrize(
    ("workers", "environment", "cause"),
    [(0, {}, "workers"), (1, {"NUMBA_DISABLE_JIT": "1"}, "NUMBA_DISABLE_JIT")],
)
def test_what_cannot_be_done_is_refused(start, workers, environment, cause):
    _, message = (process := start(workers, **environment)).communicate()
    assert process.returncode == 2
    assert cause in message
