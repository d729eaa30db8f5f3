"""Each thing that longmix takes from numba's internals has a test here, of what it is for."""

import gc
import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import threading

import numba
import numpy as np
import pytest
from numba.core import caching

from longmix.numerics.jit import kernel, shared

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")

STORM = """
import signal, sys, time
from typing import NamedTuple
import numpy as np
from longmix.numerics.jit import kernel

class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray

@kernel
def split(pair, rng, fail):
    if fail:
        raise ValueError("asked to")
    return Pair(pair.left + rng.random(), pair.right), np.ones(2)

def stop(*_):
    raise KeyboardInterrupt("mine")

pair, seeds = Pair(np.zeros(2), np.zeros(2)), np.random.default_rng(1)
split(pair, seeds, False)
signal.signal(signal.SIGALRM, stop)
references = sys.getrefcount(pair.right)
for trial in range(3000):
    rng = np.random.default_rng(trial)  # a generator's first use runs more Python
    try:
        signal.setitimer(signal.ITIMER_REAL, seeds.uniform(1e-6, 3e-4))
        for _ in range(100_000):
            try:
                assert split(pair, rng, trial % 3 == 0)[1][0] == 1
            except ValueError:
                pass
        sys.exit("an interrupt was lost")
    except KeyboardInterrupt as interrupt:
        assert interrupt.args == ("mine",)
assert sys.getrefcount(pair.right) == references
"""


@posix
def test_an_interrupt_at_any_moment_of_a_call_arrives_as_it_was_raised(tmp_path):
    (script := tmp_path / "storm.py").write_text(STORM)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


@posix
def test_an_interrupt_does_not_wait_for_the_compiler_and_the_kernel_works_afterwards():
    released, finished = threading.Event(), threading.Event()

    def slow(): ...

    @numba.extending.overload(slow)
    def _():
        if not finished.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            released.wait(60)
            finished.set()
        return lambda: 1

    scope = {"slow": slow, "inner": kernel(lambda x: x + 1)}
    outer = kernel(eval("lambda x: inner(x + slow())", scope))
    with pytest.raises(KeyboardInterrupt):
        outer(1)
    assert not finished.is_set()
    released.set()
    assert outer(1) == 3


def _addresses(n):
    arrays = [np.zeros(size) for size in range(1, n)]
    return np.array([array.ctypes.data for array in arrays])


def test_our_arrays_start_on_a_cache_line_and_those_of_others_are_left_alone():
    before = numba.njit(_addresses)(200)
    ours = kernel(eval("lambda n: [np.zeros(size) for size in range(1, n)]"))(200)
    after = numba.njit(_addresses)(200)
    assert {array.ctypes.data % 64 for array in ours} == {0}
    assert set(before % 64) == set(after % 64) == {0, 32}


def test_code_that_numba_compiles_for_others_can_call_a_kernel():
    ones = kernel(lambda n: np.ones(n))
    double = kernel(lambda x: 2 * x * ones(3))
    theirs = numba.njit(lambda x: double(x).sum() + ones(1)[0])
    assert theirs(3) == 19
    assert list(double(1)) == [2, 2, 2]


def test_a_loop_of_random_draws_counts_no_references(empty_cache):
    """Each count is an atomic instruction, and two of them take four times as long as the draw."""

    @kernel
    def fill(out, rng):
        for i in range(len(out)):
            out[i] = rng.standard_normal()

    drawn = np.empty(50)
    fill(drawn, np.random.default_rng(1))
    np.testing.assert_allclose(drawn, np.random.default_rng(1).standard_normal(50))
    (compiled,) = fill.overloads.values()
    assert "NRT_incref" not in str(compiled.library.get_function(compiled.fndesc.llvm_func_name))


def test_a_callee_is_compiled_once_for_all_constants_and_has_no_machine_code_of_its_own(empty_cache):
    inner = kernel(lambda x, k: x * k)
    assert kernel(lambda x: inner(x, 2) + inner(x, k=3))(1.0) == 5
    (compiled,) = inner._callee.overloads.values()
    assert not compiled.codegen._engine.is_symbol_defined(compiled.fndesc.llvm_cpython_wrapper_name)
    assert not compiled.library._built
    assert inner(2.0, 4) == 8
    assert len(inner._callee.overloads) == 1


def test_a_shared_callee_has_machine_code_of_its_own_and_is_not_copied(empty_cache):
    inner = shared(lambda n: np.zeros(n))
    outer = kernel(lambda n: inner(n + 1))
    assert (len(outer(2)), len(inner(2)), numba.njit(lambda n: len(inner(n)) + len(outer(n)))(2)) == (3, 2, 5)
    with pytest.raises(ValueError, match="negative"):
        outer(-2)
    (callee,) = inner._callee.overloads.values()
    for caller in (*outer.overloads.values(), *inner.overloads.values()):
        assert caller.library.get_function(callee.fndesc.llvm_func_name).is_declaration


def test_types_that_were_worked_out_once_serve_only_the_same_arguments(empty_cache):
    halve = kernel(lambda x, y: (x // y, x + y, max(x, y)))
    for pair in (7, 2), (7.5, 2), (np.uint64(7), np.uint64(2)), (7, 2.0):
        theirs = numba.njit(halve.py_func)(*pair)
        assert [(own, type(own)) for own in halve(*pair)] == [(own, type(own)) for own in theirs]


@pytest.mark.parametrize("collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was(collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        kernel(lambda x: x + 1)(1)
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Imports a module with one kernel anew, as another process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def load():
        source = """
            from longmix.numerics.jit import kernel

            @kernel
            def scaled(x):
                return 3 * x
        """
        (path := tmp_path / "scaling.py").write_text(textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location("scaling", path)
        monkeypatch.setitem(sys.modules, "scaling", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        return module.scaled

    return load


def _zero_the_middle(content):
    third = len(content) // 3
    return content[:third] + bytes(64) + content[third + 64 :]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda whole: whole[: len(whole) // 2], _zero_the_middle])
def test_a_damaged_cache_is_compiled_again_and_mended(fresh, tmp_path, damage):
    fresh()(1.0)
    (file,) = tmp_path.rglob("*.nbc")
    file.write_bytes(damage(file.read_bytes()))
    for hits in (0, 1):
        scaled = fresh()
        assert scaled(2.0) == 6.0
        assert scaled.stats.cache_hits.total() == hits


def test_code_that_was_saved_for_other_types_is_not_run(fresh, tmp_path):
    scaled = fresh()
    scaled(1)
    (for_integers,) = tmp_path.rglob("*.nbc")
    scaled(1.0)
    (for_floats,) = set(tmp_path.rglob("*.nbc")) - {for_integers}
    for_floats.write_bytes(for_integers.read_bytes())
    assert fresh()(0.5) == 1.5


def test_a_cache_that_cannot_be_written_costs_only_time(fresh, tmp_path):
    fresh()(1.0)
    for file in list(tmp_path.rglob("*.nbc")):
        file.unlink()
        file.mkdir()
    assert fresh()(2.0) == 6.0


def test_a_folder_that_only_another_user_can_write_is_still_read(fresh, tmp_path, monkeypatch):
    def refuse(locator):
        raise PermissionError

    fresh()(1.0)
    shared = set(tmp_path.rglob("*.nbc"))
    monkeypatch.setattr(caching.InTreeCacheLocator, "ensure_cache_path", refuse)
    monkeypatch.setattr(caching.UserWideCacheLocator, "get_cache_path", lambda _: str(tmp_path / "home"))
    for hits in (1, 2):
        scaled = fresh()
        assert (scaled(2.0), scaled(2)) == (6.0, 6)
        assert scaled.stats.cache_hits.total() == hits
    assert [file.parent.name for file in set(tmp_path.rglob("*.nbc")) - shared] == ["home"]


CALLERS = """
import sys
from typing import NamedTuple
import numpy as np
from longmix.numerics.jit import kernel, shared

class Sum(NamedTuple):
    total: float
    values: np.ndarray

@DECORATOR
def third(value):
    return value / 3

@DECORATOR
def summed(values):
    total = 0.0
    for i in range(len(values)):
        total += third(values[i])
    return Sum(total, values[1:])

@kernel
def fixed_length(values):
    return summed(values[:37]).total

values = np.random.default_rng(1).normal(size=1001)
calls = {"inner": lambda: summed(values).total, "outer": lambda: fixed_length(values)}
print(sorted((name, calls[name]().hex()) for name in sys.argv[1:]))
"""


@pytest.mark.parametrize("decorator", ["kernel", "shared"])
def test_the_digits_are_the_same_whatever_was_compiled_or_loaded_first(tmp_path, decorator):
    def run(cache, *order):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / cache)}
        return subprocess.check_output([sys.executable, script, *order], env=environment)

    (script := tmp_path / "callers.py").write_text(CALLERS.replace("DECORATOR", decorator))
    cold = run("a", "outer", "inner")
    run("b", "inner")
    assert run("a", "outer", "inner") == run("a", "inner", "outer") == run("b", "outer", "inner") == cold
    alone = run("b", "outer")
    for file in (tmp_path / "a").rglob("*summed*.nbc"):  # a caller's file needs no other
        file.unlink()
    assert run("a", "outer") == alone
