"""Unconstrained coordinates for the covariance parameters, in which a singular optimum is an ordinary point.

The latent variables are the subject's effects, then the residuals. Their block-diagonal covariance is
factor factor'. An observed variable (one outcome's random column, or its residual) is a latent one times a loading.
The free coordinates are a Cholesky factor's entries, pivoted anew at each point. That puts the zero columns last,
where they span the whole null space, so any way to gain by raising the rank shows as negative curvature.
"""

import math
from typing import NamedTuple

import numpy as np

from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.jit import kernel, shared
from longmix.numerics.lanes import matrix_product

# A column of the factor counts as zero when dropping it moves the deviance by less than about this.
NEGLIGIBLE = 1e-4


class Parameterisation(NamedTuple):
    block: Ints  # (latent,) the block of each latent variable; -1 if it is always zero
    latent: Ints  # (observed,) the latent variable behind each observed one
    outcome: Ints  # (observed,) whose loading multiplies it; -1 for none
    entries: Ints  # (entries, 2) the pairs of observed variables, row >= column, that can covary
    scaled: bool  # whether the loadings are free


class Point(NamedTuple):
    factor: Floats  # (latent, latent); column j belongs to pivot j
    loadings: Floats  # (outcomes,)
    free: Ints  # (n, 2) the factor's free entries: the first n coordinates
    free_loadings: Ints  # the remaining coordinates: if scaled, all loadings but the largest, which is 1


def parameterisation(layout: Layout) -> Parameterisation:
    """There is a residual for every outcome. Those of outcomes that are not normal are in no block."""
    outcomes, n = range(len(layout.coordinates)), layout.n_effects
    block = np.full(n + len(outcomes), -1)
    residual_blocks = [[n + k for k in members] for members in layout.residuals.blocks]
    for number, members in enumerate([*map(list, layout.effect_blocks), *residual_blocks]):
        block[members] = number
    latent = np.array([*(entry for own in layout.coordinates for entry in own), *(n + k for k in outcomes)])
    outcome = np.array([*(k for k in outcomes for _ in layout.coordinates[k]), *(-1 for _ in outcomes)])
    own = block[latent].tolist()
    entries = [(a, b) for a in range(len(own)) for b in range(a + 1) if own[a] == own[b] >= 0]
    return Parameterisation(block, latent, outcome, np.array(entries, np.int64).reshape(-1, 2), layout.scaled)


def locate(parameterisation: Parameterisation, covariance: Floats, loadings: Floats) -> Point:
    """The point with this latent covariance. Directions of negative variance become zero."""
    free_loadings = np.empty(0, np.int64)
    if parameterisation.scaled:
        largest = int(np.abs(loadings).argmax())
        unit = np.ones(len(covariance))
        unit[parameterisation.latent[parameterisation.outcome >= 0]] = loadings[largest]
        covariance, loadings = covariance * unit * unit[:, None], loadings / loadings[largest]
        free_loadings = np.flatnonzero(np.arange(len(loadings)) != largest)
    factor, free = _pivoted_cholesky(covariance, parameterisation.block)
    return Point(factor, loadings, free, free_loadings)


def move(parameterisation: Parameterisation, point: Point, step: Floats) -> Point:
    return locate(parameterisation, *_stepped(point, step))


def move_straight(parameterisation: Parameterisation, point: Point, step: Floats) -> Point:
    """As `move`, but the effects' covariance goes in a straight line. It loses the square of the factor's change."""
    (covariance, loadings), n = _stepped(point, step), len(point.factor) - len(point.loadings)
    change = np.zeros(covariance.shape)
    change[point.free[:, 0], point.free[:, 1]] = step[: len(point.free)]
    covariance[:n, :n] -= change[:n].dot(change[:n].T)
    return locate(parameterisation, covariance, loadings)


def null_columns(point: Point, scale: Floats) -> Bools:
    """(latent,) the factor's columns that are zero for all the data can tell. `scale` is the Expansion's."""
    return column_sizes(point, scale) < NEGLIGIBLE


def column_sizes(point: Point, scale: Floats) -> Floats:
    """(latent,) about how far the deviance moves without each of the factor's columns."""
    rows, columns = point.free[:, 0], point.free[:, 1]
    sizes = np.square(point.factor[rows, columns] * scale[: len(rows)])
    return np.asarray(np.bincount(columns, sizes, len(point.factor)), float)


def changes(point: Point, directions: Floats) -> tuple[Floats, Floats]:
    """The derivatives of the latent covariance and of the loadings along each row of `directions`."""
    factor = np.zeros((len(directions), *point.factor.shape))
    factor[:, point.free[:, 0], point.free[:, 1]] = directions[:, : len(point.free)]
    loadings = np.zeros((len(directions), len(point.loadings)))
    loadings[:, point.free_loadings] = directions[:, len(point.free) :]
    half = factor @ point.factor.T
    return half + half.transpose(0, 2, 1), loadings


@kernel
def _stepped(point: Point, step: Floats) -> tuple[Floats, Floats]:
    factor, loadings = point.factor.copy(), point.loadings.copy()
    for u in range(len(point.free)):
        factor[point.free[u, 0], point.free[u, 1]] += step[u]
    for u, k in enumerate(point.free_loadings):
        loadings[k] += step[len(point.free) + u]
    return matrix_product(factor, factor.T), loadings


@kernel
def _pivoted_cholesky(covariance: Floats, block: Ints) -> tuple[Floats, Ints]:
    size = len(block)
    left, factor = covariance.copy(), np.zeros((size, size))
    free, count = np.empty((size * size, 2), np.int64), 0
    done = np.zeros(size)
    for _ in range(size):
        j = -1
        for i in range(size):
            if not done[i] and (j < 0 or left[i, i] > left[j, j]):
                j = i
        positive = left[j, j] > 1e-15 * abs(covariance[j, j])
        for i in range(size):
            if not done[i] and block[i] == block[j] >= 0:
                factor[i, j] = left[i, j] / math.sqrt(left[j, j]) if positive else 0.0
                free[count, 0], free[count, 1] = i, j
                count += 1
        done[j] = 1.0
        for i in range(size):
            for k in range(size):
                left[i, k] -= factor[i, j] * factor[k, j]
    return factor, free[:count]


@shared
def spread(parameterisation: Parameterisation, point: Point) -> Floats:
    """(latent, observed): the observed variables' covariance is spread' spread."""
    out = np.empty((len(parameterisation.block), len(parameterisation.latent)))
    for a, k in enumerate(parameterisation.outcome):
        for j in range(len(out)):
            out[j, a] = point.factor[parameterisation.latent[a], j] * (point.loadings[k] if k >= 0 else 1.0)
    return out


@kernel
def tangents(parameterisation: Parameterisation, point: Point) -> Floats:
    """(coordinates, latent, observed): the derivative of `spread` along each coordinate."""
    n = len(point.free)
    out = np.zeros((n + len(point.free_loadings), len(parameterisation.block), len(parameterisation.latent)))
    for a, k in enumerate(parameterisation.outcome):
        for u in range(n):
            if point.free[u, 0] == parameterisation.latent[a]:
                out[u, point.free[u, 1], a] = point.loadings[k] if k >= 0 else 1.0
        for u in range(len(point.free_loadings)):
            if point.free_loadings[u] == k:
                for j in range(len(parameterisation.block)):
                    out[n + u, j, a] = point.factor[parameterisation.latent[a], j]
    return out


@kernel
def paired(along: Floats, matrix: Floats) -> Floats:
    """tr(A matrix B') for each pair A, B of the `tangents`, nearly all of whose entries are zero."""
    count, size, observed = along.shape
    pushed, out = np.zeros((size, observed, count)), np.zeros((count, count))
    for u in range(count):
        for j in range(size):
            for a in range(observed):
                for b in range(observed if along[u, j, a] else 0):
                    pushed[j, b, u] += along[u, j, a] * matrix[a, b]
    for u in range(count):
        for j in range(size):
            for a in range(observed):
                for v in range(count if along[u, j, a] else 0):
                    out[u, v] += along[u, j, a] * pushed[j, a, v]
    return out


@shared
def chain_rule(parameterisation: Parameterisation, point: Point, gradient: Floats) -> tuple[Floats, Floats]:
    """Carry a function of the observed covariance's entries into the free coordinates.

    Returns the (entries, coordinates) Jacobian J, and the term to add to J' hessian J.
    """
    root, along = spread(parameterisation, point), tangents(parameterisation, point)
    count, size, observed = along.shape
    jacobian, doubled = np.zeros((len(gradient), count)), np.zeros((observed, observed))
    for e in range(len(gradient)):
        a, b = parameterisation.entries[e, 0], parameterisation.entries[e, 1]
        doubled[a, b] += gradient[e]
        doubled[b, a] += gradient[e]
        for u in range(count):
            of_factor = u < len(point.free)  # such an entry moves only one row of the spread
            for j in range(point.free[u, 1] if of_factor else 0, point.free[u, 1] + 1 if of_factor else size):
                jacobian[e, u] += along[u, j, a] * root[j, b] + root[j, a] * along[u, j, b]
    curvature = paired(along, doubled)
    _add_loading_curvature(curvature, parameterisation, point, matrix_product(root, doubled))
    return jacobian, curvature


@kernel
def pull_back(
    parameterisation: Parameterisation,
    point: Point,
    gradient: Floats,
    expected: Floats,
    hessian: Floats,
    n_subjects: float,
) -> tuple[Floats, Floats, Floats]:
    """The gradient, Hessian and natural scale in the free coordinates, from the derivatives by entry."""
    jacobian, curvature = chain_rule(parameterisation, point, gradient)
    flipped = jacobian.T.copy()
    information, total = (
        matrix_product(flipped, expected),
        matrix_product(matrix_product(flipped, hessian), jacobian),
    )
    # At a zero column the deviance is quartic, and the information about the variance itself sets the scale.
    quartic = np.zeros(len(parameterisation.block))
    for e in range(len(gradient)):
        a, k = parameterisation.entries[e, 0], parameterisation.outcome[parameterisation.entries[e, 0]]
        if a == parameterisation.entries[e, 1]:
            quartic[parameterisation.latent[a]] += abs(expected[e, e]) * (
                point.loadings[k] ** 4 if k >= 0 else 1.0
            )
    slope, scale = np.zeros(len(total)), np.empty(len(total))
    for u in range(len(total)):
        least = quartic[point.free[u, 0]] if u < len(point.free) else 1e-4 * n_subjects
        own = 0.0
        for e in range(len(gradient)):
            slope[u] += flipped[u, e] * gradient[e]
            own += flipped[u, e] * information[u, e]
        scale[u] = math.sqrt(abs(own) + abs(curvature[u, u]) + math.sqrt(n_subjects * least))
        for v in range(len(total)):
            total[u, v] += curvature[u, v]
    return slope, total, scale


@kernel
def _add_loading_curvature(
    curvature: Floats, parameterisation: Parameterisation, point: Point, pull: Floats
) -> None:
    """The spread is bilinear in the loadings and the factor. `pull` is the gradient with respect to it."""
    n = len(point.free)
    for v, k in enumerate(point.free_loadings):
        for a in range(len(parameterisation.latent)):
            for u in range(n):
                if parameterisation.outcome[a] == k and parameterisation.latent[a] == point.free[u, 0]:
                    curvature[u, n + v] += pull[point.free[u, 1], a]
                    curvature[n + v, u] += pull[point.free[u, 1], a]
