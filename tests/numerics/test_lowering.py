"""The shorter translation must keep each array alive for as long as Python would, and no longer."""

import gc
import weakref
from itertools import product
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba.core.errors import UnsupportedError
from numba.experimental import structref

from longmix.numerics.jit import kernel


class Pair(NamedTuple):
    left: np.ndarray
    right: np.ndarray


@kernel
def _row(pair, i):
    return pair.left[i]


def a_view(pair, n):
    return pair.left[1:][0]


def a_view_from_a_callee(pair, n):
    return _row(pair, n)


def sometimes_new(pair, n):
    row = pair.right
    for i in range(n):
        row = pair.left[i] if i % 2 else row + 1
    return row


def swapped(pair, n):
    a, b = pair.left[0], pair.right
    for _ in range(n):
        a, b = b, a
    return a


def a_copy_by_index(pair, n):
    return pair.left[np.array([n, 0])][0]


def a_view_of_a_temporary(pair, n):
    row = Pair(pair.left * 2, pair.right).left[n]
    return np.full(pair.left.shape, 7.0)[0] + row  # would take the temporary's memory if it had been freed


def by_way_of_a_list(pair, n):
    rows = [pair.left[i] for i in range(n + 1)]
    return rows[-1]


@pytest.mark.parametrize(
    "function",
    [
        a_view,
        a_view_from_a_callee,
        sometimes_new,
        swapped,
        a_copy_by_index,
        a_view_of_a_temporary,
        by_way_of_a_list,
    ],
)
def test_results_outlive_the_arguments_and_then_everything_is_freed(function):
    def arguments():
        return Pair(np.arange(12.0).reshape(4, 3).copy(), np.ones(3))

    compiled = kernel(function)
    for n in range(4):
        pair = arguments()
        watched = [weakref.ref(array) for array in pair]
        result = compiled(pair, n)
        del pair
        gc.collect(0)
        viewed = [array() is not None for array in watched]
        np.testing.assert_array_equal(result, function(arguments(), n))
        assert viewed == [array() is not None and np.shares_memory(result, array()) for array in watched]
        assert result.flags.owndata or result.base is not None
        del result
        gc.collect()
        assert [array() for array in watched] == [None, None]


def test_a_kernel_that_only_reads_its_arguments_counts_no_references(empty_cache):
    first = kernel(lambda pair, i: pair.left[i][1:][0] + pair.right[i])
    assert first(Pair(np.eye(2), np.ones(2)), 1) == 2
    (compiled,) = first._callee.overloads.values()
    assert "call void @NRT_" not in compiled.library.get_llvm_str()


@structref.register
class _BoxType(numba.types.StructRef): ...


def test_replacing_an_array_that_may_be_borrowed_is_refused():
    box = _BoxType([("values", numba.float64[::1])])

    def replace():
        structref.new(box).values = np.ones(2)

    with pytest.raises(UnsupportedError, match="may be borrowed"):
        kernel(replace)()


@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.bool_])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_element_is_read_as_numpy_reads_it(dtype, order):
    array = np.random.default_rng(1).integers(0, 50, (2, 3, 4)).astype(dtype, order=order)
    read = kernel(lambda a, i, j, k: (a[i, j, k], a[i, j][k], a[-1, np.uint64(1), np.int8(k)]))
    for i, j, k in np.ndindex(4, 6, 8):
        i, j, k = i - 2, j - 3, k - 4
        assert read(array, i, j, k) == (array[i, j, k], array[i, j, k], array[-1, 1, k])


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_every_element_is_written_as_numpy_writes_it(dtype):
    def write(a, i, j):
        a[i, j] = 7.5
        a[j, i] += 2
        a[np.uint64(1), -1] = True

    compiled = kernel(write)
    for i, j in np.ndindex(6, 6):
        ours, theirs = np.ones((2, 3, 4), dtype)
        compiled(ours, i - 3, j - 3)
        write(theirs, i - 3, j - 3)
        assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float64, np.int8])
def test_a_row_is_the_view_that_numpy_gives(dtype):
    def rows(a, i, j):
        return a[i], a[i, j], a[-1][np.uint64(1)], len(a[i]), a[i].size

    compiled, array = kernel(rows), np.arange(24).astype(dtype).reshape(2, 3, 4).copy()
    for i, j in np.ndindex(4, 6):
        ours, theirs = compiled(array, i - 2, j - 3), rows(array, i - 2, j - 3)
        assert ours[3:] == theirs[3:]
        assert [own.__array_interface__ for own in ours[:3]] == [
            own.__array_interface__ for own in theirs[:3]
        ]


def _loops(start, stop):
    seen, either = [np.int64(start)], range(start, stop) if start > 1 else range(stop)
    for i in range(start, stop):
        for j in range(i):
            if j == 3:
                break
            seen.append(100 * np.int64(i) + np.int64(j))
        i = stop  # which does not move the loop
    kept = range(stop)
    for _ in range(2):
        seen.extend([np.int64(i) for i in kept])
    for i in either:
        seen.append(-np.int64(i))
    for k, i in enumerate(range(start, stop)):
        seen.append(k * np.int64(i))
    for i in range(np.int64(stop), np.int64(start), -2):
        seen.append(np.int64(i))
    return seen


@pytest.mark.parametrize(("kind", "lowest"), [(np.int64, -3), (np.int32, -3), (np.uint64, 0)])
def test_ranges_run_as_in_python(kind, lowest):
    compiled = kernel(_loops)
    for start, stop in product(range(lowest, 7), repeat=2):
        assert compiled(kind(start), kind(stop)) == _loops(start, stop)


def test_an_array_that_cannot_be_made_is_refused():
    make = kernel(lambda m, n: np.empty((m, n)))
    for shape in (-2, -2), (0, -1), (2**31, 2**31), (2**60, 1):
        with pytest.raises(ValueError, match="negative dimensions, or too big"):
            make(*shape)
    with pytest.raises(MemoryError):
        make(2**28, 2**28)
    assert make(0, 3).shape == (0, 3)


def test_new_arrays_are_as_numpy_makes_them(empty_cache):
    def make(like, n):
        np.full(n + 3, 7.0)  # leaves used memory behind
        zeros = (
            np.zeros(n),
            np.zeros((2, n), np.int8),
            np.zeros(like.shape, dtype=like.dtype),
            np.zeros(n, float),
        )
        return zeros, np.empty((n, np.uint64(2)), np.bool_)

    compiled, like = kernel(make), np.ones((2, 1, 3), np.uint64)
    (ours, empty), (theirs, _) = compiled(like, 5), make(like, 5)
    for one, other in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(one, other, strict=True)
    assert (empty.shape, empty.dtype) == ((5, 2), bool)
    with pytest.raises(ValueError, match="negative dimensions"):
        compiled(like, -1)
    (callee,) = compiled._callee.overloads.values()
    assert "ol_np_zeros" not in callee.library.get_llvm_str()


def test_loops_carry_the_hint_against_unrolling(empty_cache):
    def total(values):
        out = 0.0
        for i in range(len(values)):
            out += values[i]
        return out

    compiled = kernel(total)
    assert compiled(np.ones(3)) == 3
    (callee,) = compiled._callee.overloads.values()
    assert "llvm.loop.unroll.runtime.disable" in callee.library.get_llvm_str()
