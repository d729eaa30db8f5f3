"""The log density of a term, in each lane.

It is a normal or t density times the probability that all the term's half-normals are positive. In one dimension
that is exact. In more it is an unbiased estimate, by sequential conditioning (the GHK simulator).
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log, log_normal_cdf
from longmix.numerics.vectors import add
from longmix.subject.importance.orthant import add_orthant, corner_distances, least_likely_first
from longmix.subject.importance.records import CDF_TERMS, LaneParameters, Limits, SubjectTerms


@kernel
def term_values(terms: SubjectTerms, lanes: LaneParameters, t: int, effects: Floats) -> Floats:
    """(size, lanes) the x of term t."""
    first, n = terms.starts[t], effects.shape[1]
    x = np.empty((terms.starts[t + 1] - first, n))
    for a in range(len(x)):
        residual, loading, out = terms.residual[first + a], lanes.loading[terms.member[first + a]], x[a]
        for s in range(n):
            out[s] = residual[s]
        for j in range(len(effects)):
            z, effect = terms.z[first + a, j], effects[j]
            for s in range(n if z != 0 else 0):
                out[s] -= z * loading[s] * effect[s]
    return x


@kernel
def quadratic(matrices: Floats, first: int, x: Floats) -> Floats:
    size, n = x.shape
    total = np.zeros(n)
    for a in range(size):
        for b in range(a + 1):
            entry, times = matrices[first + a * size + b], 1.0 if a == b else 2.0
            for s in range(n):
                total[s] += times * entry[s] * x[a, s] * x[b, s]
    return total


@kernel
def add_density(
    total: Floats, terms: SubjectTerms, lanes: LaneParameters, t: int, x: Floats, rng: Generator
) -> Floats:
    """Add the log density of x, and return its squared distance from 0."""
    pattern, block, (size, n) = terms.pattern[t], terms.block[t], x.shape
    first, df, student = lanes.first[pattern], lanes.df[block], lanes.by_visit[block]
    distance, constant = quadratic(lanes.precision, first, x), lanes.log_constant[pattern]
    if student:
        for s in range(n):
            total[s] += constant[s] - 0.5 * (df[s] + size) * log(1 + distance[s] / df[s])
    else:
        for s in range(n):
            total[s] += constant[s] - 0.5 * distance[s]
    if lanes.skewed[pattern]:
        means = _times(lanes.half_normal_slopes, first, size, x)
        if size > 1:
            add_orthant(
                total, lanes.half_normal_root[first:], means, student, df, distance, terms.repeats, None, rng
            )
        elif student:
            _add_student_cdf(total, means[0], df, distance, lanes.cdf[block])
        else:
            for s in range(n):
                total[s] += log_normal_cdf(means[0, s])
    return distance


@kernel
def add_limit(
    total: Floats, limits: Limits, lanes: LaneParameters, t: int, x: Floats, rng: Generator
) -> None:
    """Add the log probability that visit t's cells lie beyond their limits, given those that were measured."""
    pattern, block, (size, n) = limits.terms.pattern[t], limits.terms.block[t], x.shape
    row, depth, student = limits.first[pattern], limits.depth[pattern], lanes.by_visit[block]
    add(total, limits.table[row], 1.0)
    distance, df = quadratic(limits.table, row + 1, x), lanes.df[block].copy()
    means = _times(limits.table, row + 1 + size * size, depth, x)
    row += 1 + size * (size + depth)
    for s in range(n):  # the routines below take `depth` cells to have been measured
        df[s] += limits.measured[pattern] - depth
        distance[s] -= limits.measured[pattern] - depth
    if depth > 1:
        corners = corner_distances(means, limits.table[row:])
        means, factor = least_likely_first(means, limits.table[row:])
        add_orthant(total, factor, means, student, df, distance, limits.terms.repeats, corners, rng)
    elif student:
        _add_student_cdf(total, means[0], df, distance, limits.table[row + 1 :])
    else:
        for s in range(n):
            total[s] += log_normal_cdf(means[0, s])


@kernel
def _times(matrices: Floats, first: int, count: int, x: Floats) -> Floats:
    size, n = x.shape
    out = np.zeros((count, n))
    for a in range(count):
        for b in range(size):
            entry = matrices[first + a * size + b]
            for s in range(n):
                out[a, s] += entry[s] * x[b, s]
    return out


@kernel
def _add_student_cdf(total: Floats, mean: Floats, df: Floats, distance: Floats, cdf: Floats) -> None:
    """log T(mean * root((df + 1) / (df + distance))) on df + 1 degrees of freedom. See `patterns.py`."""
    for s in range(len(total)):
        inverse = 1 / (df[s] + distance[s] + mean[s] * mean[s])
        sine, knee = abs(mean[s]) * math.sqrt(inverse), 4 / math.sqrt(df[s] + 1)
        scale, tail = 1 / (sine + knee), 0.0
        for j in range(CDF_TERMS):
            tail = tail * (2 * (1 + knee) * sine * scale - 1) + cdf[j, s]
        exponent = 0.5 * (df[s] + 1) * log((df[s] + distance[s]) * inverse)
        upper = 1 - tail * scale * exp(max(exponent, -50.0))
        total[s] += log(tail * scale if mean[s] < 0 else upper) + (exponent if mean[s] < 0 else 0.0)
