"""Algebra on many small matrices at once.

A stack is a (rows, columns, lanes) array with one subject's matrix in each lane. The lanes are the innermost
loop, which the compiler turns into vector instructions.
"""

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import factor_stack, solve_stack
from longmix.numerics.jit import kernel, shared

RUN = 1024  # a few runs of this many numbers stay in the first-level cache


@shared
def product(a: Floats, b: Floats) -> Floats:
    """a b' in each lane."""
    out = np.zeros((a.shape[0], b.shape[0], a.shape[2]))
    add_product(out, a, b, 1.0)
    return out


@kernel
def minus_product(c: Floats, a: Floats, b: Floats) -> Floats:
    """c - a b' in each lane."""
    out = c.copy()
    add_product(out, a, b, -1.0)
    return out


@shared
def add_product(out: Floats, a: Floats, b: Floats, sign: float) -> None:
    """Add sign a b' to `out` in each lane. Independent outcomes and singular covariances leave much of b zero."""
    lanes = a.shape[2]
    for j in range(out.shape[1]):
        h = -1  # a term that waits for the next: two at a time halve the traffic to `out`
        for k in range(a.shape[1]):
            if _is_zero(b, j, k):
                continue
            for i in range(len(out) if h >= 0 else 0):
                for s in range(lanes):
                    out[i, j, s] += sign * (a[i, h, s] * b[j, h, s] + a[i, k, s] * b[j, k, s])
            h = k if h < 0 else -1
        for i in range(len(out) if h >= 0 else 0):
            for s in range(lanes):
                out[i, j, s] += sign * a[i, h, s] * b[j, h, s]


@kernel
def _is_zero(a: Floats, i: int, j: int) -> bool:
    """In every lane. The first mostly settles it."""
    if a.shape[2] and a[i, j, 0]:
        return False
    total = 0.0
    for s in range(a.shape[2]):
        total += abs(a[i, j, s])
    return total == 0.0


@shared
def matrix_product(a: Floats, b: Floats) -> Floats:
    """Of two plain matrices. Left to make the result itself, `np.dot` takes twice as long to compile."""
    return np.dot(a, b, np.empty((a.shape[0], b.shape[1])))


@shared
def mixed(matrix: Floats, a: Floats) -> Floats:
    """One plain matrix times each lane."""
    rows, columns, lanes = a.shape
    return matrix_product(matrix, a.reshape((rows, columns * lanes))).reshape((len(matrix), columns, lanes))


@shared
def transposed(a: Floats) -> Floats:
    out = np.empty((a.shape[1], a.shape[0], a.shape[2]))
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            for s in range(a.shape[2]):
                out[j, i, s] = a[i, j, s]
    return out


@kernel
def plus(a: Floats, b: Floats) -> Floats:
    out = np.empty(a.shape)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            for s in range(a.shape[2]):
                out[i, j, s] = a[i, j, s] + b[i, j, s]
    return out


@shared
def weighted(a: Floats, weights: Floats) -> Floats:
    out = np.empty(a.shape)
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            for s in range(a.shape[2]):
                out[i, j, s] = a[i, j, s] * weights[s]
    return out


@shared
def gram(a: Floats, b: Floats, rows: int) -> Floats:
    """Cut both stacks into `rows` equal runs, and give the dot products of a's runs with b's.

    With rows = len(a), this is a b' summed over the lanes.
    """
    length, out = a.size // max(rows, 1), np.zeros((rows, rows))
    left, right = a.reshape((rows, length)), b.reshape((rows, length))
    for start in range(0, length, RUN):
        add_dots(out, left, right, start, min(start + RUN, length))
    return out


@shared
def add_dots(out: Floats, a: Floats, b: Floats, start: int, stop: int) -> None:
    """Add a b' over the columns start:stop. Six sums at a time stay in registers, which beats BLAS at our sizes."""
    for i in range(0, len(a), 2):
        k = min(i + 1, len(a) - 1)  # at an edge, a sum is made twice
        for p in range(0, len(b), 3):
            q, r = min(p + 1, len(b) - 1), min(p + 2, len(b) - 1)
            ip, iq, ir, kp, kq, kr = out[i, p], out[i, q], out[i, r], out[k, p], out[k, q], out[k, r]
            for s in range(np.uint64(start), np.uint64(stop)):  # unsigned, so no wrap-around test
                ip, iq, ir = ip + a[i, s] * b[p, s], iq + a[i, s] * b[q, s], ir + a[i, s] * b[r, s]
                kp, kq, kr = kp + a[k, s] * b[p, s], kq + a[k, s] * b[q, s], kr + a[k, s] * b[r, s]
            out[i, p], out[i, q], out[i, r], out[k, p], out[k, q], out[k, r] = ip, iq, ir, kp, kq, kr


@shared
def solve_root(m: Floats, right: Floats) -> Floats:
    """L^-1 times a plain matrix, where L is the Cholesky factor of I + m in each lane.

    Overwrites m as `factor_stack` does. A lane that is not positive definite gets NaN.
    """
    size, lanes = m.shape[0], m.shape[2]
    columns = np.empty((right.shape[1], size, lanes))
    for i in range(size):
        for s in range(lanes):
            m[i, i, s] += 1.0
    factor_stack(m)
    for j in range(len(columns)):
        for i in range(size):
            for s in range(lanes):
                columns[j, i, s] = right[i, j]
        solve_stack(m, columns[j])
    return transposed(columns)
