"""The terms of the likelihood that depend on a visit only through which outcomes it has."""

import math
from typing import NamedTuple

import numpy as np

from longmix.likelihood.profiled.derivatives import DETERMINANT, FIXED, RESIDUAL, Sums, add_pair_traces
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.lanes import matrix_product
from longmix.subject.crossproducts import Stacking, assemble_totals, disperse_totals
from longmix.subject.update import add


class Patterns(NamedTuple):
    observed: Bools  # (patterns, outcomes)
    visits: Floats  # (patterns,) weighted counts
    totals: Floats  # (patterns, sources, sources) weighted cross-products


@kernel
def complete(
    sums: Sums,
    stacking: Stacking,
    patterns: Patterns,
    precision: Floats,
    whiten: Floats,
    entries: Ints,
    changes: Floats,
) -> None:
    """Add to the subjects' sums what needs only the patterns' totals. `entries` are R's."""
    offset, size = len(sums.traces) - len(entries), len(whiten)
    for r in range(len(entries)):
        plain = assemble_totals(stacking, patterns.totals, changes[r])
        add(sums.slopes[offset + r], matrix_product(matrix_product(whiten, plain), whiten.T), 1.0)
    for part in range(3):
        if part != DETERMINANT:
            rows = whiten[: size - 1] if part == FIXED else whiten[size - 1 :]
            moments = np.zeros((size, size))
            add(moments, matrix_product(rows.T.copy(), rows), 0.5)
            disperse_totals(sums.residuals[part], stacking, patterns.totals, moments)
        left, right = _sandwiches(precision, sums.residuals[part])
        if part == DETERMINANT:
            _subtract_from_counts(sums.traces[offset:], left, right, patterns.visits, entries)
        add_pair_traces(sums.second[part], left, right, entries, offset)
    _anchor_unseen(sums.second, patterns, entries)


@kernel
def _anchor_unseen(second: Floats, patterns: Patterns, entries: Ints) -> None:
    """The deviance is flat along the covariance of outcomes that no visit has together.

    A little curvature there keeps the steps from wandering, and changes nothing else.
    """
    for r in range(len(entries)):
        together = visits = 0.0
        for p in range(len(patterns.visits)):
            visits += patterns.visits[p]
            if patterns.observed[p, entries[r, 0]] and patterns.observed[p, entries[r, 1]]:
                together += patterns.visits[p]
        if together == 0:
            e = second.shape[1] - len(entries) + r
            second[DETERMINANT, e, e] = second[RESIDUAL, e, e] = 0.01 * visits


@kernel
def _sandwiches(precision: Floats, half: Floats) -> tuple[Floats, Floats]:
    """S and S (half + half') S, with one pattern to a lane."""
    count, size, _ = precision.shape
    left, right = np.empty((size, size, count)), np.empty((size, size, count))
    for p in range(count):
        inner = matrix_product(matrix_product(precision[p], half[p]), precision[p])
        for a in range(size):
            for b in range(size):
                left[a, b, p], right[a, b, p] = precision[p, a, b], inner[a, b] + inner[b, a]
    return left, right


@kernel
def _subtract_from_counts(
    traces: Floats, precision: Floats, explained: Floats, visits: Floats, entries: Ints
) -> None:
    """Set the traces from n S - explained, and turn `explained` into n S - 2 explained."""
    for p in range(len(visits)):
        for e in range(len(entries)):
            a, b = entries[e, 0], entries[e, 1]
            traces[e] += (1.0 if a == b else 2.0) * (visits[p] * precision[a, b, p] - explained[a, b, p])
        for a in range(len(precision)):
            for b in range(len(precision)):
                explained[a, b, p] = visits[p] * precision[a, b, p] - 2.0 * explained[a, b, p]


@kernel
def profile_out(sums: Sums, reml: bool) -> tuple[Floats, Floats, Floats]:
    """The gradient, expected information and Hessian of the deviance, with the coefficients at their optimum.

    Makes `sums.slopes` symmetric.
    """
    count, size, _ = sums.slopes.shape
    last, restricted = size - 1, 1.0 if reml else 0.0
    gradient = sums.traces.copy()
    fixed, shift = np.empty((count, last * size // 2)), np.empty((count, last))
    for e in range(count):
        slopes = sums.slopes[e]
        for i in range(size):
            for j in range(i):
                slopes[i, j] = slopes[j, i] = 0.5 * (slopes[i, j] + slopes[j, i])
        gradient[e] -= slopes[last, last]
        for i in range(last):
            gradient[e] -= restricted * slopes[i, i]
            shift[e, i] = slopes[i, last]
            for j in range(i + 1):  # one triangle stands for both
                fixed[e, i * (i + 1) // 2 + j] = slopes[i, j] * (math.sqrt(2.0) if j < i else 1.0)
    expected, hessian = sums.second[DETERMINANT].copy(), np.zeros((count, count))
    add(expected, sums.second[FIXED], -2.0 * restricted)
    add(expected, matrix_product(fixed, fixed.T), restricted)
    add(hessian, sums.second[RESIDUAL], 2.0)
    add(hessian, matrix_product(shift, shift.T), -2.0)
    add(hessian, expected, -1.0)
    return gradient, expected, hessian
