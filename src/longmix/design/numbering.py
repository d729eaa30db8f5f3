"""Numbering whole numbers, and ordering rows by those numbers. Short columns do not repay compiling the kernels."""

import numpy as np
import pandas as pd

from longmix.numerics.arrays import Ints
from longmix.numerics.jit import kernel

_LONG = 5000  # rows


def numbered(keys: np.ndarray) -> tuple[Ints, Ints]:
    """Each key's number from 0, in order of first appearance; and the place at which each number first appears.

    Keys that are such numbers already may come back without a copy.
    """
    if len(keys) < _LONG or keys.dtype.kind == "f":
        codes = pd.factorize(keys)[0]
        return codes, np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    bits = np.require(keys, np.int64, ["C", "W"])
    codes, firsts, size = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64), 4096
    if (count := _count_numbered(bits, firsts)) >= 0:
        return bits, firsts[:count]
    # A small table stays in the processor's cache, and one that is too small shows that within a few rows.
    while (count := _number(bits, np.full((size, 2), -1), codes, firsts)) < 0:
        size *= 4
    return codes, firsts[:count]


def in_groups(codes: Ints, count: int) -> tuple[Ints, Ints]:
    """The stable order of codes that are under `count`, and where each code starts in it."""
    if len(codes) < _LONG:
        return codes.argsort(kind="stable"), np.append(0, np.bincount(codes, minlength=count).cumsum())
    order, starts = np.empty(len(codes), np.int64), np.zeros(count + 2, np.int64)
    _sort_by_counting(codes, order, starts)
    return order, starts[:-1]


@kernel
def _count_numbered(keys: Ints, firsts: Ints) -> int:
    """How many keys there are, or -1 unless they are their own numbers, as are the codes of ids in text."""
    count = 0
    for row in range(len(keys)):
        if not 0 <= keys[row] <= count:
            return -1
        if keys[row] == count:
            firsts[count] = row
            count += 1
    return count


@kernel
def _number(keys: Ints, slots: Ints, codes: Ints, firsts: Ints) -> int:
    """How many keys there are, or -1 if they fill half of `slots`: a hash table of each key and its number."""
    last, count = np.uint64(len(slots) - 1), 0
    for row in range(len(keys)):
        mixed = np.uint64(keys[row]) * np.uint64(0x9E3779B97F4A7C15)
        slot = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32) & last
        while slots[slot, 0] != keys[row] and slots[slot, 1] >= 0:
            slot = slot + np.uint64(1) & last
        if slots[slot, 1] < 0:
            if 2 * count >= len(slots):
                return -1
            slots[slot, 0], slots[slot, 1], firsts[count] = keys[row], count, row
            count += 1
        codes[row] = slots[slot, 1]
    return count


@kernel
def _sort_by_counting(codes: Ints, order: Ints, starts: Ints) -> None:
    for row in range(len(codes)):
        starts[codes[row] + 2] += 1
    for code in range(2, len(starts)):
        starts[code] += starts[code - 1]
    for row in range(len(codes)):
        order[starts[codes[row] + 1]] = row
        starts[codes[row] + 1] += 1
