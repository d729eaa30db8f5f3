"""What the moves need to know of a level: its values, precisions and prior densities."""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.state import ChainState, LevelState
from longmix.model.precision import precisions
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import inverse_from
from longmix.numerics.jit import kernel, shared
from longmix.numerics.special import skew_mean
from longmix.numerics.vectors import add_product, assign, dot

SHARP = 0.25  # a residual scale under this share of its skew gives the residuals a sharp edge
_SKIPPED = 2 / 3


@kernel
def values(level: LevelState, k: int) -> Floats:
    """(units,) coordinate k of the effects or residuals."""
    skew, centre = level.skew[k], skew_mean(level.df[level.block[k]])
    half_normals, noise = level.half_normals[k], level.noise[k]
    out = np.empty(len(noise))
    for i in range(len(out)):
        out[i] = skew * (half_normals[i] - centre) + noise[i]
    return out


@kernel
def is_sharp(level: LevelState, k: int) -> bool:
    return math.sqrt(level.scale[k, k]) <= SHARP * abs(level.skew[k])


@kernel
def may_skip(residuals: LevelState, rng: Generator) -> bool:
    """Sharp residuals' half-normals pin the effects, so the moves that integrate those out need not run each time."""
    for k in range(len(residuals.skew)):
        if not is_sharp(residuals, k):
            return False
    return rng.random() < _SKIPPED


@shared
def refresh_precision(level: LevelState) -> None:
    """Call this after any change to the scale."""
    precision, log_det = precisions(level.units.patterns, level.scale, 0.0)
    assign(level.precision.ravel(), precision.ravel(), 1.0)
    assign(level.log_det, log_det, 1.0)


@kernel
def unit_precision(level: LevelState, table: Floats, k: int, j: int) -> Floats:
    """(units,) entry (k, j) of each unit's matrix in a table by pattern, times its weight."""
    weights, pattern = level.weights[level.block[k]], level.units.pattern
    out = np.empty(len(weights))
    if len(table) == 1:
        assign(out, weights, table[0, k, j])
    else:
        for i in range(len(out)):
            out[i] = weights[i] * table[pattern[i], k, j]
    return out


@shared
def score(level: LevelState, k: int) -> Floats:
    """(units,) coordinate k of each unit's precision times its noise."""
    noise, weights = level.noise, level.weights[level.block[k]]
    out = np.zeros(len(weights))
    for j in range(len(noise)):
        if len(level.precision) == 1:
            add_product(out, weights, noise[j], level.precision[0, k, j])
        elif level.block[j] == level.block[k]:
            add_product(out, unit_precision(level, level.precision, k, j), noise[j], 1.0)
    return out


@kernel
def add_shift(level: LevelState, coefficients: Floats, shift: int, amount: float) -> None:
    add_product(coefficients, level.shifts.coefficients[shift], level.shifts.loadings, amount)


@kernel
def coefficient_log_prior(state: ChainState, coefficients: Floats) -> float:
    mean, precision = state.prior.mean, state.prior.precision
    total = 0.0
    for c in range(len(mean)):
        total += (mean[c] - coefficients[c]) * (dot(precision[c], coefficients) - dot(precision[c], mean))
    return total / 2


@kernel
def skew_log_prior(level: LevelState, k: int, skew: float) -> float:
    standard = (skew - level.prior.skew[k, 0]) / level.prior.skew[k, 1]
    return -standard * standard / 2


@kernel
def scale_log_prior_term(level: LevelState, k: int, log_pivot: float, precision: float) -> float:
    """Coordinate k's share of the log prior of the scale, with Huang and Wand's auxiliaries integrated out.

    A block's log pivots sum to its log determinant, and `precision` is on the diagonal of its inverse.
    """
    prior = level.prior.scale
    df, width, size = prior[k, 0], prior[k, 1], prior[k, 2]
    if prior[k, 3]:
        return -(df / 2 + size) * log_pivot - (df + size) / 2 * math.log1p(df * precision * width * width)
    return -(df + size + 1) / 2 * log_pivot - width * precision / 2


@shared
def cholesky_log_prior(level: LevelState, root: Floats) -> float:
    """The log prior density of the scale root root', with respect to the scale."""
    inverse, total = inverse_from(root), 0.0
    for k in range(len(root)):
        total += scale_log_prior_term(level, k, 2 * math.log(abs(root[k, k])), inverse[k, k])
    return total


@kernel
def rescaled_log_prior(level: LevelState, block: int, log_factor: float) -> float:
    """The log prior, with its Jacobian, after multiplying a block's skews and scale root by a factor."""
    factor, total = math.exp(log_factor), 0.0
    for k in range(len(level.skew)):
        if level.block[k] == block:
            total += scale_log_prior_term(
                level, k, 2 * log_factor, level.precision[0, k, k] / (factor * factor)
            )
            total += (level.prior.scale[k, 2] + 1) * log_factor
            if level.skewed:
                total += skew_log_prior(level, k, factor * level.skew[k]) + log_factor
    return total


@kernel
def rescale(level: LevelState, block: int, factor: float) -> None:
    for k in range(len(level.skew)):
        if level.block[k] == block:
            level.skew[k] *= factor
            assign(level.scale[k], level.scale[k], factor * factor)
    refresh_precision(level)
