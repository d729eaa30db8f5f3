"""Unbiased estimates of the probability that a normal or t vector is positive, by the GHK simulator."""

import math

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, inlined, log, log_normal_cdf
from longmix.numerics.variates import normals_above, uniforms
from longmix.numerics.vectors import add, assign
from longmix.subject.probit import log_phi
from longmix.subject.stacks import cholesky


@kernel
def add_orthant(
    total: Floats,
    factor: Floats,
    means: Floats,
    student: bool,
    df: Floats,
    distance: Floats,
    repeats: int,
    corners: Floats | None,
    rng: Generator,
) -> None:
    """Add its log. `factor` has the rows of the correlation's Cholesky factor.

    Conditions that may oppose each other need `corner_distances`, and then their draws are tilted too.
    """
    size, n = means.shape
    cube, best = uniforms((size - 1 + student) * n, rng), np.zeros(n)
    outside = np.zeros(n) if corners is None else corners
    for a in range(size if student else 0):
        for s in range(n):
            outside[s] = max(outside[s], -means[a, s])
    for r in range(repeats):
        log_p, root = np.zeros(n), np.ones(n)
        if student:
            _draw_weight(log_p, root, size, outside, df, distance, cube[(size - 1) * n :])
        _ghk(log_p, factor, means, root, cube, corners)
        for s in range(n):
            so_far = best[s] if r else log_p[s] - 50
            best[s] = max(so_far, log_p[s]) + log(1 + exp(-abs(so_far - log_p[s])))
        for i in range(len(cube)):  # so that the repeats are stratified
            moved = cube[i] + 1 / repeats
            cube[i] = moved if moved < 1 else max(moved - 1, 1e-16)
    for s in range(n):
        total[s] += best[s] - math.log(repeats)


@kernel
def _ghk(
    log_p: Floats, factor: Floats, means: Floats, root: Floats, cube: Floats, corners: Floats | None
) -> None:
    """Add the log probability that each coordinate is positive, given positive draws of those before it."""
    size, n = means.shape
    drawn, bound = np.empty((size, n)), np.empty(n)
    for a in range(size):
        for s in range(n):
            bound[s] = -means[a, s] * root[s]
        for b in range(a):
            for s in range(n):
                bound[s] -= factor[a * size + b, s] * drawn[b, s]
        for s in range(n):
            bound[s] /= factor[a * size + a, s]
        if corners is not None:
            shifts = _shifts(factor, means, root, drawn, a, bound)
            add(bound, shifts, -1.0)
        for s in range(n):
            log_p[s] += log_normal_cdf(-bound[s])
        if a < size - 1:
            assign(drawn[a], normals_above(bound, cube[a * n :]), 1.0)
            if corners is not None:
                for s in range(n):
                    log_p[s] -= shifts[s] * (drawn[a, s] + shifts[s] / 2)
                    drawn[a, s] += shifts[s]


@kernel
def _draw_weight(
    log_p: Floats, root: Floats, size: int, outside: Floats, df: Floats, distance: Floats, uniform: Floats
) -> None:
    """Draw the root of a visit's gamma weight, and set log_p to its importance ratio, up to a constant.

    Outside the orthant only small weights matter, so the gamma's rate is raised by the distance to it. The gamma
    is a cubed normal (Wilson and Hilferty), which the ratio makes exact.
    """
    normals = normals_above(np.full(len(root), -9.0), uniform)
    for s in range(len(root)):
        shape, rate, extra = 0.5 * (df[s] + size), 0.5 * (df[s] + distance[s]), 0.5 * outside[s] ** 2
        normal, mode = normals[s], shape - 1 / 3
        cubed = max(1 + normal / math.sqrt(9 * mode), 1e-5) ** 3
        weight = mode * cubed / (rate + extra)
        log_p[s] = mode * (log(cubed) - cubed + 1) + 0.5 * normal * normal
        log_p[s] += extra * weight - shape * log(1 + extra / rate)
        root[s] = math.sqrt(weight)


@kernel
def least_likely_first(means: Floats, correlation: Floats) -> tuple[Floats, Floats]:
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
def corner_distances(means: Floats, correlation: Floats) -> Floats:
    """(lanes,) the distance to the furthest corner of two conditions, among those where both bind."""
    size, n = means.shape
    squares = np.zeros(n)
    for a in range(size):
        for b in range(a):
            for s in range(n):
                rho = correlation[a * size + b, s]
                left, right = rho * means[b, s] - means[a, s], rho * means[a, s] - means[b, s]
                square = -(left * means[a, s] + right * means[b, s]) / (1 + 1e-12 - rho * rho)
                squares[s] = max(squares[s], square if min(left, right) > 0 else 0.0)
    return np.sqrt(squares)


@kernel
def _shifts(factor: Floats, means: Floats, root: Floats, drawn: Floats, a: int, bound: Floats) -> Floats:
    """(lanes,) a mean for coordinate a that keeps it near its bound, where going further would break a later condition.

    A limit on the short side of a skew leaves only a thin wedge. This is a rough form of Botev's (2017) tilting: the
    slope of each later condition's log probability, where the draw is likely to fall.
    """
    size, n = means.shape
    shifts, margin, rest = np.zeros(n), np.empty(n), np.empty(n)
    for b in range(a + 1, size):
        for s in range(n):
            margin[s], rest[s] = means[b, s] * root[s] + factor[b * size + a, s] * bound[s], 0.0
        for j in range(a):
            for s in range(n):
                margin[s] += factor[b * size + j, s] * drawn[j, s]
        for j in range(a + 1, b + 1):
            for s in range(n):
                rest[s] += factor[b * size + j, s] ** 2
        for s in range(n):
            scale = 1 / math.sqrt(rest[s])
            steepness, room = max(-factor[b * size + a, s], 0.0) * scale, margin[s] * scale
            most = steepness * _rate(-room)
            shifts[s] -= min(steepness * log_phi(room - steepness / (_rate(bound[s]) + most))[1], most)
    return shifts


@inlined
def _rate(bound: float) -> float:
    """Roughly, one over the mean excess of a standard normal over this bound."""
    larger = (abs(bound) + math.sqrt(bound * bound + 4)) / 2
    return larger if bound > 0 else 1 / larger
