"""Sums over subjects for the likelihood and its first two derivatives. docs/methods/likelihood.md derives them.

With W = [X, y], S the residual precision and G = spread' spread the covariance of the stacked effects,
V^-1 = S - S Z C' C Z' S, where C' C is the covariance of the effects given the subject's data.
"""

import math
from typing import NamedTuple

import numpy as np

from longmix.likelihood.normal.crossproducts import Batch, Cells, Stacking, assemble, disperse, gather
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.lanes import (
    add_product,
    gram,
    minus_product,
    mixed,
    plus,
    product,
    solve_root,
    transposed,
    weighted,
)

# The second derivatives have three parts: from log det V, from the columns of X, and from the residual.
DETERMINANT, FIXED, RESIDUAL = range(3)


class Subjects(NamedTuple):
    stacking: Stacking
    cells: Cells
    lanes: int  # subjects to a batch
    chosen: Ints  # the subjects that count
    weights: Floats  # how many times each of them does


class Conditional(NamedTuple):
    """Stacks that describe the effects given each subject's data. W is already whitened."""

    root: Floats  # (effects, Z) C
    mean: Floats  # (W, Z) the effects that each column of W would give as a response
    zz: Floats  # (Z, Z) Z' V^-1 Z
    wz: Floats  # (W, Z) W' V^-1 Z
    through: Floats  # (Z, Z) takes Z' S to Z' V^-1


class Sums(NamedTuple):
    """Derivatives by entry of the covariance: those of G, then those of the residuals' R."""

    traces: Floats  # (entries,) tr(V^-1 V_e)
    slopes: Floats  # (entries, W, W) W' V^-1 V_e V^-1 W, not yet symmetric
    second: Floats  # (3, entries, entries) tr(V^-1 V_e V^-1 V_f), then w' V^-1 V_e V^-1 V_f V^-1 w over X, y
    residuals: Floats  # (3, patterns, outcomes, outcomes) halves of the expected residual cross-products


@kernel
def explained(subjects: Subjects, spread: Floats, precision: Floats) -> tuple[Floats, float]:
    """What the effects take from W' S W, and what they add to log det V."""
    width = subjects.stacking.width
    size = subjects.stacking.column[-1] + 1 - width
    taken, log_det = np.zeros((size, size)), 0.0
    for start in range(0, len(subjects.chosen), subjects.lanes):
        weights = subjects.weights[start : start + subjects.lanes]
        batch = gather(subjects.cells, subjects.chosen[start : start + subjects.lanes])
        products = assemble(subjects.stacking, batch, precision)
        root, log_dets = _root(products[:width], spread)
        half = product(products[width:], root)
        add(taken, gram(half, weighted(half, weights), size), 1.0)
        for s in range(len(weights)):
            log_det += weights[s] * log_dets[s]
    return taken, log_det


@kernel
def _root(zz: Floats, spread: Floats) -> tuple[Floats, Floats]:
    return solve_root(mixed(spread, transposed(mixed(spread, zz))), spread)


@kernel
def condition(products: Floats, spread: Floats, whiten: Floats) -> Conditional:
    """From the stack [Z, W]' S Z. Each row of `whiten` combines the columns of W into a new one."""
    width = products.shape[1]
    zz, wz = products[:width], mixed(whiten, products[width:])
    root, _ = _root(zz, spread)
    flipped, z_half, w_half = transposed(root), product(zz, root), product(wz, root)
    identity = np.zeros(zz.shape)
    for a in range(width):
        for s in range(zz.shape[2]):
            identity[a, a, s] = 1.0
    return Conditional(
        root,
        product(w_half, flipped),
        minus_product(zz, z_half, z_half),
        minus_product(wz, w_half, z_half),
        minus_product(identity, z_half, flipped),
    )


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
        batch = gather(subjects.cells, subjects.chosen[start : start + subjects.lanes])
        given = condition(assemble(subjects.stacking, batch, precision), spread, whiten)
        _add_effect_terms(sums, given, weights, entries)
        misfits = _add_residual_terms(
            sums, subjects.stacking, batch, given, weights, whiten, entries, changes
        )
        for part in range(FIXED, RESIDUAL + 1):
            first, stop = (0, size - 1) if part == FIXED else (size - 1, size)
            if stop > first:
                _add_column_terms(second[part], given, misfits, weights, entries, first, stop)
                mean = given.mean[first:stop]
                _add_residual_products(residuals[part], subjects.stacking, batch, mean, weights)
                moments = mixed(whiten[first:stop].T.copy(), weighted(mean, weights))
                disperse(residuals[part], subjects.stacking, batch, moments, subjects.stacking.width, -1.0)
        _add_residual_products(residuals[DETERMINANT], subjects.stacking, batch, given.root, weights)
    return sums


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


@kernel
def add_pair_traces(second: Floats, left: Floats, right: Floats, entries: Ints, offset: int) -> None:
    """Add tr(E_e left E_f right) over the lanes, where E_e is 1 at entry e and at its mirror image."""
    n = len(left)
    pairs = gram(left, right, n * n)
    for e in range(len(entries)):
        a, b = entries[e, 0], entries[e, 1]
        for f in range(len(entries)):
            c, d = entries[f, 0], entries[f, 1]
            total = pairs[b * n + c, a * n + d] + pairs[b * n + d, a * n + c]
            total += pairs[a * n + c, b * n + d] + pairs[a * n + d, b * n + c]
            second[offset + e, offset + f] += total * (0.5 if a == b else 1.0) * (0.5 if c == d else 1.0)


@kernel
def add(total: Floats, term: Floats, scale: float) -> None:
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += scale * term[i, j]
