"""The inverse of one visit's residual covariance, for each pattern of observed outcomes."""

import math

import numpy as np

from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.jit import kernel, shared


@shared
def precisions(observed: Bools, covariance: Floats, floor: float) -> tuple[Floats, Floats]:
    """Each pattern's residual precision, zero for absent outcomes, and its log det R.

    By R = L D L', an outcome at a time. Bordering the inverse itself would square R's condition number.
    """
    count, size = observed.shape
    out, log_dets = np.zeros((count, size, size)), np.zeros(count)
    lower, inverse, pivots = np.empty((size, size)), np.empty((size, size)), np.empty(size)  # L D, L^-1 and D
    for p in range(count):
        for k in range(size):
            for a in range(k + 1):
                lower[k, a], inverse[k, a] = 0.0, 1.0 * (a == k)
            pivots[k] = covariance[k, k] + floor if observed[p, k] else 1.0
            if not observed[p, k]:
                continue
            for a in range(k):
                if observed[p, a]:
                    lower[k, a] = covariance[a, k]
                    for b in range(a):
                        lower[k, a] -= lower[k, b] * lower[a, b] / pivots[b]
                    slope = lower[k, a] / pivots[a]
                    pivots[k] -= slope * lower[k, a]
                    for b in range(a + 1):
                        inverse[k, b] -= slope * inverse[a, b]
            for a in range(k + 1):
                for b in range(k + 1):
                    out[p, a, b] += inverse[k, a] * inverse[k, b] / pivots[k]
            log_dets[p] += math.log(pivots[k])
    return out, log_dets


@kernel
def precision_changes(precision: Floats, entries: Ints) -> Floats:
    """(entries, patterns, outcomes, outcomes): S R_e S, by which S falls as entry e of R rises."""
    count, size, _ = precision.shape
    out = np.empty((len(entries), count, size, size))
    for e in range(len(entries)):
        a, b = entries[e, 0], entries[e, 1]
        for p in range(count):
            for i in range(size):
                for j in range(size):
                    both = precision[p, i, a] * precision[p, b, j] + precision[p, i, b] * precision[p, a, j]
                    out[e, p, i, j] = 0.5 * both if a == b else both
    return out
