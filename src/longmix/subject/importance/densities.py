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
from longmix.numerics.variates import normals_above, uniforms
from longmix.numerics.vectors import add, assign
from longmix.subject.importance.records import CDF_TERMS, LaneParameters, Limits, SubjectTerms
from longmix.subject.stacks import cholesky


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
            _add_orthant(
                total, lanes.half_normal_root[first:], means, student, df, distance, terms.repeats, rng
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
        means, root = _least_likely_first(means, limits.table[row:])
        _add_orthant(total, root, means, student, df, distance, limits.terms.repeats, rng)
    elif student:
        _add_student_cdf(total, means[0], df, distance, limits.table[row + 1 :])
    else:
        for s in range(n):
            total[s] += log_normal_cdf(means[0, s])


@kernel
def _least_likely_first(means: Floats, correlation: Floats) -> tuple[Floats, Floats]:
    """The means in rising order in each lane, and the rows of their correlation's Cholesky factor.

    A condition that is nearly sure, taken first, would leave the next to be met by chance (Genz 1992).
    """
    size, n = means.shape
    ranks, ordered, matrix = np.zeros((size, n), np.uint64), np.empty((size, n)), np.empty((size, size, n))
    for a in range(size):
        for b in range(a):
            for s in range(n):
                later = np.uint64(means[a, s] >= means[b, s])
                ranks[a, s] += later
                ranks[b, s] += np.uint64(1) - later
    for a in range(size):
        for s in range(n):
            ordered[ranks[a, s], s] = means[a, s]
        for b in range(size):
            for s in range(n):
                matrix[ranks[a, s], ranks[b, s], s] = correlation[a * size + b, s]
    return ordered, cholesky(matrix, 1e-12).reshape((size * size, n))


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


@kernel
def _add_orthant(
    total: Floats,
    half_normal_root: Floats,
    means: Floats,
    student: bool,
    df: Floats,
    distance: Floats,
    repeats: int,
    rng: Generator,
) -> None:
    size, n = means.shape
    cube, best = uniforms((size - 1 + student) * n, rng), np.zeros(n)
    for r in range(repeats):
        log_p, root = np.zeros(n), np.ones(n)
        if student:
            _draw_weight(log_p, root, means, df, distance, cube[(size - 1) * n :])
        _ghk(log_p, half_normal_root, means, root, cube)
        for s in range(n):
            so_far = best[s] if r else log_p[s] - 50
            best[s] = max(so_far, log_p[s]) + log(1 + exp(-abs(so_far - log_p[s])))
        for i in range(len(cube)):  # so that the repeats are stratified
            moved = cube[i] + 1 / repeats
            cube[i] = moved if moved < 1 else max(moved - 1, 1e-16)
    for s in range(n):
        total[s] += best[s] - math.log(repeats)


@kernel
def _ghk(log_p: Floats, half_normal_root: Floats, means: Floats, root: Floats, cube: Floats) -> None:
    """Add the log probability that each coordinate is positive, given positive draws of those before it."""
    size, n = means.shape
    drawn, bound = np.empty((size, n)), np.empty(n)
    for a in range(size):
        for s in range(n):
            bound[s] = -means[a, s] * root[s]
        for b in range(a):
            for s in range(n):
                bound[s] -= half_normal_root[a * size + b, s] * drawn[b, s]
        for s in range(n):
            bound[s] /= half_normal_root[a * size + a, s]
            log_p[s] += log_normal_cdf(-bound[s])
        if a < size - 1:
            assign(drawn[a], normals_above(bound, cube[a * n :]), 1.0)


@kernel
def _draw_weight(
    log_p: Floats, root: Floats, means: Floats, df: Floats, distance: Floats, uniform: Floats
) -> None:
    """Draw the root of a visit's gamma weight, and set log_p to its importance ratio, up to a constant.

    Outside the orthant only small weights matter, so the gamma's rate is raised by the distance to it. The gamma
    is a cubed normal (Wilson and Hilferty), which the ratio makes exact.
    """
    size, n = means.shape
    outside, normals = np.zeros(n), normals_above(np.full(n, -9.0), uniform)
    for a in range(size):
        for s in range(n):
            outside[s] = max(outside[s], -means[a, s])
    for s in range(n):
        shape, rate, extra = 0.5 * (df[s] + size), 0.5 * (df[s] + distance[s]), 0.5 * outside[s] ** 2
        normal, mode = normals[s], shape - 1 / 3
        cubed = max(1 + normal / math.sqrt(9 * mode), 1e-5) ** 3
        weight = mode * cubed / (rate + extra)
        log_p[s] = mode * (log(cubed) - cubed + 1) + 0.5 * normal * normal
        log_p[s] += extra * weight - shape * log(1 + extra / rate)
        root[s] = math.sqrt(weight)
