"""The point that a trajectory moves, and its exact log density.

The effects' noise is basis @ U D @ standard, with U unit lower triangular and D diagonal, so the scale can lose or gain
a dimension while the standardised noise stays. Each half-normal is given by its probit: the normal at about the same
quantile. The effects' tail weights are integrated out. The log density has a bias, which depends on log det D.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import (
    coefficient_log_prior,
    refresh_precision,
    scale_log_prior_term,
    skew_log_prior,
)
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower, multiply, outer_square
from longmix.numerics.jit import kernel
from longmix.numerics.special import (
    exp,
    log,
    log_normal_cdf,
    normal_tail_quantiles,
    skew_mean,
    split_normal_cdf,
    sum_logs,
)
from longmix.numerics.variates import gammas, upper_quantiles
from longmix.numerics.vectors import add, add_product, add_to_rows, assign, dot, times

SKEW, LOG_SD, _COEFFICIENTS = 0, 1, 2  # places in a point, the first two for the residuals


class Parts(NamedTuple):
    """Views of a point, or of its gradient."""

    coefficients: Floats
    skew: Floats  # of the effects; empty if they have none
    factor: Floats  # (effects, effects) U below the diagonal; D is the softplus of the diagonal
    latents: Floats  # (effects + skews, subjects) the standardised noise, and then the probits


@kernel
def parts(state: ChainState, point: Floats) -> Parts:
    size, subjects = state.effects.noise.shape
    skews, skew = size * state.effects.skewed, _COEFFICIENTS + len(state.coefficients)
    latents = skew + skews + size * size
    return Parts(
        point[_COEFFICIENTS:skew],
        point[skew : skew + skews],
        point[skew + skews : latents].reshape(size, size),
        point[latents:].reshape(size + skews, subjects),
    )


@kernel
def present_point(state: ChainState) -> Floats:
    effects, whitening = state.effects, state.crossing.bases[1]
    skewing = (len(effects.skew) + effects.noise.size) * effects.skewed
    point = np.zeros(
        _COEFFICIENTS + len(state.coefficients) + effects.scale.size + effects.noise.size + skewing
    )
    coefficients, skew, factor, latents = parts(state, point)
    point[SKEW], point[LOG_SD] = state.residuals.skew[0], math.log(state.residuals.scale[0, 0]) / 2
    assign(coefficients, state.coefficients, 1.0)
    assign(skew, effects.skew, 1.0)
    root = cholesky(outer_square(multiply(whitening, cholesky(effects.scale))))
    for k in range(len(root)):
        for j in range(k):
            factor[k, j] = root[k, j] / root[j, j]
        factor[k, k] = root[k, k] + math.log(-math.expm1(-root[k, k]))
    _add_transformed(latents, multiply(invert_lower(root), whitening), effects.noise)
    for k in range(len(skew)):
        assign(latents[len(root) + k], _probits(effects.half_normals[k], stretch(effects)), 1.0)
    return point


@kernel
def move_to(state: ChainState, point: Floats, rng: Generator) -> None:
    """The effects' tail weights are drawn again."""
    effects, residuals, (coefficients, skew, factor, latents) = (
        state.effects,
        state.residuals,
        parts(state, point),
    )
    root, half_normals = (
        multiply(state.crossing.bases[0], root_of(factor)),
        _half_normals(effects, latents)[0],
    )
    assign(state.coefficients, coefficients, 1.0)
    assign(effects.scale.ravel(), outer_square(root).ravel(), 1.0)
    effects.noise.fill(0.0)
    _add_transformed(effects.noise, root, latents)
    for k in range(len(skew)):
        effects.skew[k] = skew[k]
        assign(effects.half_normals[k], half_normals[k], 1.0)
    if effects.df[0] < np.inf:
        squares, shapes = _squares(effects, latents, half_normals), np.empty(latents.shape[1])
        shapes.fill((effects.df[0] + len(latents)) / 2)
        for i, drawn in enumerate(gammas(shapes, rng)):
            effects.weights[0, i] = 2 * drawn / (effects.df[0] + squares[i])
    residuals.skew[0], residuals.scale[0, 0] = point[SKEW], math.exp(2 * point[LOG_SD])
    refresh_precision(effects)
    refresh_precision(residuals)


@kernel
def stretch(effects: LevelState) -> float:
    """Where the half-normal of a weight of 1 is g, that of an unknown weight is about g sqrt(1 + stretch g^2)."""
    return 1 / (2 * effects.df[0])


@kernel
def _half_normals(effects: LevelState, latents: Floats) -> tuple[Floats, float]:
    """(skews, subjects), and the log Jacobian."""
    probits, a = latents[len(effects.skew) :].ravel(), stretch(effects)
    work = np.empty(len(probits))
    for i in range(len(probits)):
        work[i] = log_normal_cdf(-probits[i]) - math.log(2)
    out = normal_tail_quantiles(work)
    total = (dot(out, out) - dot(probits, probits)) / 2
    for i in range(len(out)):
        square = out[i] * out[i]
        root = math.sqrt(1 + a * square)
        out[i], work[i] = max(out[i], 0.0) * root, (1 + 2 * a * square) / root
    return out.reshape(len(latents) - len(effects.skew), latents.shape[1]), total + sum_logs(work)


@kernel
def _probits(half_normals: Floats, a: float) -> Floats:
    factors, exponents = np.empty(len(half_normals)), np.empty(len(half_normals))
    for i in range(len(factors)):
        plain = half_normals[i] * math.sqrt(
            2 / (1 + math.sqrt(1 + 4 * a * half_normals[i] * half_normals[i]))
        )
        factor, exponent = split_normal_cdf(-max(plain, 1e-9))
        factors[i], exponents[i] = 2 * factor * exp(max(exponent, -50.0)), min(exponent + 50, 0.0)
    return upper_quantiles(factors, exponents)


@kernel
def _squares(effects: LevelState, latents: Floats, half_normals: Floats) -> Floats:
    """(subjects,) the sum under each tail weight."""
    out = np.zeros(latents.shape[1])
    for k in range(len(effects.skew)):
        add_product(out, latents[k], latents[k], 1.0)
    for k in range(len(half_normals)):
        add_product(out, half_normals[k], half_normals[k], 1.0)
    return out


@kernel
def root_of(factor: Floats) -> Floats:
    """U D. Softplus makes steps in D relative where the prior rules it, and absolute where the data do."""
    root = np.zeros(factor.shape)
    for k in range(len(root)):
        root[k, k] = max(factor[k, k], 0.0) + math.log1p(math.exp(-abs(factor[k, k])))
        for j in range(k):
            root[k, j] = factor[k, j] * root[j, j]
    return root


@kernel
def _add_transformed(out: Floats, matrix: Floats, vectors: Floats) -> None:
    for a in range(len(matrix)):
        for b in range(len(matrix)):
            add(out[a], vectors[b], matrix[a, b])


@kernel
def bias(state: ChainState, log_det: float) -> tuple[float, float]:
    """And its slope. It is linear between the points of the grid, and level beyond them."""
    grid, heights = state.crossing.bias[0], state.crossing.bias[1]
    if not grid[0] < log_det < grid[-1]:
        return heights[0 if log_det <= grid[0] else -1], 0.0
    left = min(int((log_det - grid[0]) / (grid[1] - grid[0])), len(grid) - 2)
    slope = (heights[left + 1] - heights[left]) / (grid[1] - grid[0])
    return heights[left] + slope * (log_det - grid[left]), slope


@kernel
def log_density(state: ChainState, point: Floats) -> float:
    (coefficients, skews, factor, latents), effects = parts(state, point), state.effects
    root, (half_normals, total), df = root_of(factor), _half_normals(effects, latents), effects.df[0]
    total += _log_likelihood(state, point, root, half_normals) + coefficient_log_prior(state, coefficients)
    total += skew_log_prior(state.residuals, 0, point[SKEW]) + sd_log_prior(state.residuals, point[LOG_SD])
    inverse, log_det = multiply(invert_lower(root), state.crossing.bases[1]), 0.0
    for k in range(len(root)):
        precision, log_pivot = 0.0, math.log(root[k, k])
        for j in range(len(root)):
            precision += inverse[j, k] * inverse[j, k]
        total += scale_log_prior_term(effects, k, 2 * log_pivot, precision)
        total += (2 * (len(root) - k) - 1) * log_pivot + factor[k, k] - root[k, k]  # the Jacobian
        log_det += log_pivot
    for k in range(len(skews)):
        total += skew_log_prior(effects, k, skews[k])
    squares = _squares(effects, latents, half_normals)
    for i in range(len(squares)):
        total -= (df + len(latents)) / 2 * log(1 + squares[i] / df) if df < np.inf else squares[i] / 2
    return total + bias(state, log_det)[0]


@kernel
def _log_likelihood(state: ChainState, point: Floats, root: Floats, half_normals: Floats) -> float:
    (coefficients, skews, _, latents), data, level = parts(state, point), state.data, state.effects
    effects, values = np.zeros(level.noise.shape), np.empty(data.y.shape[1])
    _add_transformed(effects, multiply(state.crossing.bases[0], root), latents)
    for k in range(len(skews)):
        add(effects[k], half_normals[k], skews[k])
        add(effects[k], level.units.seen[k], -skews[k] * skew_mean(level.df[0]))
    skew, sd, weights = point[SKEW], math.exp(point[LOG_SD]), state.residuals.weights[0]
    centre, variance = skew * skew_mean(state.residuals.df[0]), sd * sd + skew * skew
    for i in range(len(values)):
        values[i] = data.y[0, i] + centre
    for c in range(len(coefficients)):
        add(values, data.x[c], -coefficients[c])
    for a in range(len(effects)):
        add_to_rows(data.slots, values, data.z[a], effects[a], -1.0)
    squares, slant = dot(values, times(values, weights, 1 / variance)), skew / sd / math.sqrt(variance)
    total = -(state.residuals.units.cells.sum() * math.log(variance) + squares) / 2
    for i in range(len(values) * state.residuals.skewed):
        values[i], exponent = split_normal_cdf(slant * values[i] * math.sqrt(weights[i]))
        total += exponent
    return total + (sum_logs(values) if state.residuals.skewed else 0.0)


@kernel
def sd_log_prior(residuals: LevelState, log_sd: float) -> float:
    return scale_log_prior_term(residuals, 0, 2 * log_sd, math.exp(-2 * log_sd)) + 2 * log_sd
