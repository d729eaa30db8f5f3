"""Move each subject's effects, and let the half-normals of both levels take up much of the change.

Where a scale is small beside its skew, the half-normals pin the effects. Along a line on which they move
too, the density is normal between the points where one of them reaches zero, so each draw is exact.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.information import add_information, add_level_precision, add_projection
from longmix.mcmc.moves.level import score
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import factor_stack, solve_stack, solve_stack_transposed
from longmix.numerics.jit import kernel
from longmix.numerics.variates import normals_between, uniforms
from longmix.numerics.vectors import Slots, add, add_product, add_to_rows, times

_HALF_VARIANCE = 1 - 2 / math.pi


@kernel
def shift_effects(chain: Chain, effects: LevelState, rng: Generator) -> None:
    """One draw along each of a set of lines that are conjugate in the normal part of the density."""
    shares, residual_shares = half_shares(effects), half_shares(chain.residuals)
    factors = _curvature(chain, shares, residual_shares)
    factor_stack(factors)
    means = np.zeros(effects.noise.shape)
    for a in range(len(means)):
        add(means[a], pull(effects, shares, a), -1.0)
    for k in range(len(chain.y)):
        add_projection(chain, k, pull(chain.residuals, residual_shares, k), means)
    solve_stack(factors, means)
    for a in range(len(means)):
        line = np.zeros(means.shape)
        line[a].fill(1.0)
        solve_stack_transposed(factors, line)
        _slide(chain, line[: a + 1], means[a], shares, residual_shares, rng)


@kernel
def half_shares(level: LevelState) -> Floats:
    """How far each half-normal moves when its value moves by 1: the slope of its regression on the value."""
    out = np.empty(len(level.skew))
    for k in range(len(out)):
        covariance = _HALF_VARIANCE * level.skew[k]
        out[k] = covariance / (covariance * level.skew[k] + 1 / level.precision[0, k, k])
    return out


@kernel
def pull(level: LevelState, shares: Floats, k: int) -> Floats:
    """(units,) the slope of minus the log density as coordinate k's value rises."""
    out = times(level.halves[k], level.weights[level.block[k]], shares[k])
    add(out, score(level, k), 1 - shares[k] * level.skew[k])
    return out


@kernel
def stiffness(level: LevelState, shares: Floats) -> Floats:
    """(patterns, size, size) its curvature, before weights."""
    precision, skew = level.precision, level.skew
    out = np.empty(precision.shape)
    for p in range(len(out)):
        for k in range(len(skew)):
            for j in range(len(skew)):
                out[p, k, j] = precision[p, k, j] * (1 - shares[k] * skew[k]) * (1 - shares[j] * skew[j])
            out[p, k, k] += shares[k] * shares[k] * level.patterns[p, k]
    return out


@kernel
def _curvature(chain: Chain, shares: Floats, residual_shares: Floats) -> Floats:
    own, table = stiffness(chain.effects, shares)[0], stiffness(chain.residuals, residual_shares)
    multiple = table[0, 0, 0] / chain.residuals.precision[0, 0, 0] if len(chain.y) == 1 else 0.0
    out = add_level_precision(chain.effects, own, chain.information, multiple)
    if len(chain.y) > 1:
        add_information(chain, table, out)
    return out


@kernel
def _slide(
    chain: Chain, line: Floats, means: Floats, shares: Floats, residual_shares: Floats, rng: Generator
) -> None:
    effects, residuals, slots = chain.effects, chain.residuals, chain.slots
    limits, speeds = np.zeros((2, len(means))), np.zeros(chain.y.shape)
    for a in range(len(chain.z)):
        k, effect = chain.z_outcome[a], chain.z_effect[a]
        if effect < len(line):
            z = chain.z[a] if len(residuals.patterns) == 1 else times(chain.z[a], residuals.seen[k], 1.0)
            add_to_rows(slots, speeds[k], z, line[effect], -residual_shares[k] * chain.loadings[k])
    for k in range(len(speeds)):
        limit(slots, limits, speeds[k], residuals.halves[k], 1.0)
    for a in range(len(line) * effects.skewed):
        limit(effects.owners, limits, line[a], effects.halves[a], shares[a])
    steps = draw_within(limits, means, rng)
    for k in range(len(speeds)):
        add_to_rows(slots, residuals.halves[k], speeds[k], steps, 1.0)
    for a in range(len(line)):
        add_product(effects.halves[a], line[a], steps, shares[a])
        add_product(effects.noise[a], line[a], steps, 1 - shares[a] * effects.skew[a])


@kernel
def draw_within(limits: Floats, means: Floats, rng: Generator) -> Floats:
    """Normal steps of variance 1, as far as `limit` allows. This uses up the limits."""
    lowers, uppers = limits[0], limits[1]
    for i in range(len(means)):
        lowers[i], uppers[i] = -1 / (lowers[i] + 1e-50) - means[i], 1 / (uppers[i] + 1e-50) - means[i]
    steps = normals_between(lowers, uppers, uniforms(len(means), rng))
    add(steps, means, 1.0)
    return steps


@kernel
def limit(slots: Slots, limits: Floats, speeds: Floats, halves: Floats, factor: float) -> None:
    """Track the reciprocals of how far each subject can go, backwards and forwards, with no half below 0."""
    backwards, forwards = limits[0], limits[1]
    for j in range(len(slots) - 1):
        first = slots[j]
        for i in range(slots[j + 1] - first):
            rate = factor * speeds[first + i] / max(halves[first + i], 1e-100)
            backwards[i], forwards[i] = max(backwards[i], rate), max(forwards[i], -rate)
