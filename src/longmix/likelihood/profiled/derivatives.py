"""Sums over subjects for the likelihood's first two derivatives. docs/methods/likelihood.md derives them."""

import math
from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel, shared
from longmix.numerics.lanes import (
    add_product,
    gram,
    minus_product,
    mixed,
    plus,
    product,
    transposed,
    weighted,
)
from longmix.subject.crossproducts import Batch, Stacking, assemble, disperse, gather
from longmix.subject.update import Conditional, Subjects, add, condition

# The second derivatives have three parts: from log det V, from the columns of X, and from the residual.
DETERMINANT, FIXED, RESIDUAL = range(3)


class Sums(NamedTuple):
    """Derivatives by entry of the covariance: those of G, then those of the residuals' R."""

    traces: Floats  # (entries,) tr(V^-1 V_e)
    slopes: Floats  # (entries, W, W) W' V^-1 V_e V^-1 W, not yet symmetric
    second: Floats  # (3, entries, entries) tr(V^-1 V_e V^-1 V_f), then w' V^-1 V_e V^-1 V_f V^-1 w over X, y
    residuals: Floats  # (3, patterns, outcomes, outcomes) halves of the expected residual cross-products


@kernel
def derivative_sums(
    subjects: Subjects, spread: Floats, precision: Floats, whiten: Floats, entries: Ints, changes: Floats
) -> Sums:
    """`entries` are G's. `changes` is (entries of R, patterns, outcomes, outcomes): S R_e S."""
    count, size = len(entries) + len(changes), len(whiten)
    patterns, outcomes, _ = precision.shape
    second, residuals = np.zeros((3, count, count)), np.zeros((3, patterns, outcomes, outcomes))
    sums = Sums(np.zeros(count), np.zeros((count, size, size)), second, residuals)
    for start in range(0, len(subjects.chosen), subjects.lanes):
        weights = subjects.weights[start : start + subjects.lanes]
        batch = gather(subjects.strata, subjects.chosen[start : start + subjects.lanes])
        given = condition(assemble(subjects.stacking, batch, precision), spread, whiten)
        add_batch(sums, subjects.stacking, batch, given, weights, whiten, entries, changes)
    return sums


@kernel
def add_batch(
    sums: Sums,
    stacking: Stacking,
    batch: Batch,
    given: Conditional,
    weights: Floats,
    whiten: Floats,
    entries: Ints,
    changes: Floats,
) -> None:
    """The same for one batch, whose columns are W whiten' less Z times any `given.mean`."""
    _add_effect_terms(sums, given, weights, entries)
    misfits, size = (
        _add_residual_terms(sums, stacking, batch, given, weights, whiten, entries, changes),
        len(whiten),
    )
    for part in range(FIXED, RESIDUAL + 1):
        first, stop = (0, size - 1) if part == FIXED else (size - 1, size)
        if stop > first:
            _add_column_terms(sums.second[part], given, misfits, weights, entries, first, stop)
            mean = given.mean[first:stop]
            _add_residual_products(sums.residuals[part], stacking, batch, mean, weights)
            moments = mixed(whiten[first:stop].T.copy(), weighted(mean, weights))
            disperse(sums.residuals[part], stacking, batch, moments, stacking.width, -1.0)
    _add_residual_products(sums.residuals[DETERMINANT], stacking, batch, given.root, weights)


@kernel
def _add_effect_terms(sums: Sums, given: Conditional, weights: Floats, entries: Ints) -> None:
    zw = transposed(given.wz)
    counted = weighted(zw, weights)
    for e in range(len(entries)):
        a, b = entries[e, 0], entries[e, 1]
        times = 1.0 if a == b else 2.0
        add(sums.slopes[e], gram(zw[a : a + 1], counted[b : b + 1], zw.shape[1]), times)
        for s in range(len(weights)):
            sums.traces[e] += times * weights[s] * given.zz[a, b, s]
    add_pair_traces(
        sums.second[DETERMINANT], given.zz, weighted(given.zz, weights), entries, 0 * len(entries)
    )


@kernel
def _add_residual_terms(
    sums: Sums,
    stacking: Stacking,
    batch: Batch,
    given: Conditional,
    weights: Floats,
    whiten: Floats,
    entries: Ints,
    changes: Floats,
) -> list[Floats]:
    """Also returns, for each entry of R, the stack (W - Z mean)' S R_e S Z."""
    mean, through, misfits = weighted(given.mean, weights), weighted(given.through, weights), []
    root = _root_weighted(given.root, weights)
    inner = np.zeros((len(changes), len(root), len(root), len(weights)))
    for r in range(len(changes)):
        products = assemble(stacking, batch, changes[r])
        zz, wz = products[: stacking.width], mixed(whiten, products[stacking.width :])
        misfits.append(minus_product(wz, given.mean, zz))
        add(sums.slopes[len(entries) + r], gram(mean, plus(wz, misfits[r]), len(wz)), -1.0)
        outer = gram(through, product(given.through, zz), len(zz))
        _add_mixed_traces(sums.second[DETERMINANT], outer, entries, len(entries) + r)
        add_product(inner[r], root, product(given.root, zz), 1.0)
    _add_dot_products(sums.second[DETERMINANT], inner, 1.0)
    return misfits


@kernel
def _add_column_terms(
    second: Floats,
    given: Conditional,
    misfits: list[Floats],
    weights: Floats,
    entries: Ints,
    first: int,
    stop: int,
) -> None:
    """Add w' V^-1 V_e V^-1 V_f V^-1 w for the columns first:stop of W."""
    zw = transposed(given.wz[first:stop])
    counted = weighted(zw, weights)
    add_pair_traces(second, given.zz, product(zw, counted), entries, 0 * len(entries))
    root = _root_weighted(given.root, weights)
    inner = np.zeros((len(misfits), len(root), stop - first, len(weights)))
    for r, misfit in enumerate(misfits):
        outer = gram(product(given.through, misfit[first:stop]), counted, len(zw))
        _add_mixed_traces(second, outer, entries, len(entries) + r)
        add_product(inner[r], root, misfit[first:stop], 1.0)
    _add_dot_products(second, inner, -1.0)


@kernel
def _root_weighted(stack: Floats, weights: Floats) -> Floats:
    roots = np.empty(len(weights))
    for s in range(len(weights)):
        roots[s] = math.sqrt(weights[s])
    return weighted(stack, roots)


@kernel
def _add_residual_products(
    table: Floats, stacking: Stacking, batch: Batch, effects: Floats, weights: Floats
) -> None:
    flipped = transposed(effects)
    disperse(table, stacking, batch, product(flipped, weighted(flipped, weights)), 0 * stacking.width, 0.5)


@kernel
def _add_mixed_traces(second: Floats, outer: Floats, entries: Ints, r: int) -> None:
    for e in range(len(entries)):
        a, b = entries[e, 0], entries[e, 1]
        trace = outer[a, a] if a == b else outer[a, b] + outer[b, a]
        second[e, r] += trace
        second[r, e] += trace


@kernel
def _add_dot_products(second: Floats, stacks: Floats, sign: float) -> None:
    """Add the dot products of some stacks to the last rows and columns of `second`."""
    count, rows, columns, lanes = stacks.shape
    flat, offset = stacks.reshape((count, rows * columns, lanes)), len(second) - count
    dots = gram(flat, flat, count)
    for r in range(count):
        for t in range(count):
            second[offset + r, offset + t] += sign * dots[r, t]


@shared
def add_pair_traces(second: Floats, left: Floats, right: Floats, entries: Ints, offset: int) -> None:
    """Add tr(E_e left E_f right) over the lanes. Both are symmetric, and E_e is 1 at entry e and its mirror image."""
    n = len(left)
    pairs = gram(_triangle(left), _triangle(right), n * (n + 1) // 2)
    for e in range(len(entries)):
        a, b = entries[e, 0], entries[e, 1]
        for f in range(len(entries)):
            c, d = entries[f, 0], entries[f, 1]
            ac, ad, bc, bd = _place(a, c), _place(a, d), _place(b, c), _place(b, d)
            total = pairs[bc, ad] + pairs[bd, ac] + pairs[ac, bd] + pairs[ad, bc]
            second[offset + e, offset + f] += total * (0.5 if a == b else 1.0) * (0.5 if c == d else 1.0)


@kernel
def _triangle(stack: Floats) -> Floats:
    """The lower one, as a single row."""
    out = np.empty((1, _place(len(stack), 0), stack.shape[2]))
    for a in range(len(stack)):
        for b in range(a + 1):
            place = _place(a, b)
            for s in range(stack.shape[2]):
                out[0, place, s] = stack[a, b, s]
    return out


@kernel
def _place(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)
