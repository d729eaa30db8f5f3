"""Gibbs steps along conjugate directions, which move a subject's effects and half-normals together.

Where a scale is small beside its skew, the half-normals pin the effects, and each other. Along a line on which they
all move, the density is normal between the points where one of them reaches zero, so each draw is exact.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.equations import add_level_precision, add_projection, add_subjects_information
from longmix.mcmc.moves.level import score
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import (
    cholesky,
    factor_stack,
    invert_lower,
    solve_stack,
    solve_stack_transposed,
)
from longmix.numerics.jit import kernel
from longmix.numerics.variates import normals_between, uniforms
from longmix.numerics.vectors import Slots, add, add_product, add_to_rows, times

_HALF_VARIANCE = 1 - 2 / math.pi


@kernel
def draw_effects_along_lines(state: ChainState, effects: LevelState, rng: Generator) -> None:
    along_lines(state, effects, np.zeros(effects.noise.shape[1]), rng)


@kernel
def along_lines(state: ChainState, effects: LevelState, backwards: Floats, rng: Generator) -> None:
    """One draw along each of a set of lines that are conjugate in the normal part of the density.

    `backwards` is 1 for the subjects who take them in reverse order.
    """
    shares, residual_shares = half_normal_shares(effects), half_normal_shares(state.residuals)
    factors = _curvature(state, shares, residual_shares)
    factor_stack(factors)
    means = np.zeros(effects.noise.shape)
    for a in range(len(means)):
        add(means[a], value_gradient(effects, shares, a), -1.0)
    for k in range(len(state.data.y)):
        add_projection(state, k, value_gradient(state.residuals, residual_shares, k), means)
    solve_stack(factors, means)
    for turn in range(len(means)):
        line, own, last = np.zeros(means.shape), np.empty(len(backwards)), 0
        for i in range(len(own)):
            a = len(means) - 1 - turn if backwards[i] else turn
            line[a, i], own[i], last = 1.0, means[a, i], max(last, a)
        solve_stack_transposed(factors, line)
        _draw_effects_along(state, line[: last + 1], own, shares, residual_shares, rng)


@kernel
def half_normal_shares(level: LevelState) -> Floats:
    """How far each half-normal moves when its value moves by 1: the slope of its regression on the value."""
    out = np.empty(len(level.skew))
    for k in range(len(out)):
        covariance = _HALF_VARIANCE * level.skew[k]
        out[k] = covariance / (covariance * level.skew[k] + 1 / level.precision[0, k, k])
    return out


@kernel
def value_gradient(level: LevelState, shares: Floats, k: int) -> Floats:
    """(units,) the slope of minus the log density as coordinate k's value rises."""
    out = times(level.half_normals[k], level.weights[level.block[k]], shares[k])
    add(out, score(level, k), 1 - shares[k] * level.skew[k])
    return out


@kernel
def value_curvature(level: LevelState, shares: Floats) -> Floats:
    """(patterns, size, size) its curvature, before weights."""
    precision, skew = level.precision, level.skew
    out = np.empty(precision.shape)
    for p in range(len(out)):
        for k in range(len(skew)):
            for j in range(len(skew)):
                out[p, k, j] = precision[p, k, j] * (1 - shares[k] * skew[k]) * (1 - shares[j] * skew[j])
            out[p, k, k] += shares[k] * shares[k] * level.units.patterns[p, k]
    return out


@kernel
def _curvature(state: ChainState, shares: Floats, residual_shares: Floats) -> Floats:
    own, table = value_curvature(state.effects, shares)[0], value_curvature(state.residuals, residual_shares)
    multiple = table[0, 0, 0] / state.residuals.precision[0, 0, 0] if len(state.data.y) == 1 else 0.0
    out = add_level_precision(state.effects, own, state.equations.information, multiple)
    if len(state.data.y) > 1:
        add_subjects_information(state, table, out)
    return out


@kernel
def _draw_effects_along(
    state: ChainState, line: Floats, means: Floats, shares: Floats, residual_shares: Floats, rng: Generator
) -> None:
    data = state.data
    effects, residuals, slots = state.effects, state.residuals, data.slots
    limits, rates = np.zeros((2, len(means))), np.zeros(data.y.shape)
    for a in range(len(data.z)):
        k, effect = data.z_outcome[a], data.z_effect[a]
        if effect < len(line):
            z = (
                data.z[a]
                if len(residuals.units.patterns) == 1
                else times(data.z[a], residuals.units.seen[k], 1.0)
            )
            add_to_rows(slots, rates[k], z, line[effect], -residual_shares[k] * state.loadings[k])
    for k in range(len(rates)):
        _tighten(slots, limits, rates[k], residuals.half_normals[k], 1.0)
    for a in range(len(line) * effects.skewed):
        _tighten(effects.units.owners, limits, line[a], effects.half_normals[a], shares[a])
    steps = _draw_within(limits, means, rng)
    for k in range(len(rates)):
        add_to_rows(slots, residuals.half_normals[k], rates[k], steps, 1.0)
    for a in range(len(line)):
        add_product(effects.half_normals[a], line[a], steps, shares[a])
        add_product(effects.noise[a], line[a], steps, 1 - shares[a] * effects.skew[a])


@kernel
def _draw_within(limits: Floats, means: Floats, rng: Generator) -> Floats:
    """Normal steps of variance 1, as far as `_tighten` allows. This uses up the limits."""
    lowers, uppers = limits[0], limits[1]
    for i in range(len(means)):
        lowers[i], uppers[i] = -1 / (lowers[i] + 1e-50) - means[i], 1 / (uppers[i] + 1e-50) - means[i]
    steps = normals_between(lowers, uppers, uniforms(len(means), rng))
    add(steps, means, 1.0)
    return steps


@kernel
def _tighten(slots: Slots, limits: Floats, rates: Floats, half_normals: Floats, factor: float) -> None:
    """Track the reciprocals of how far each subject can go, backwards and forwards, with no half below 0."""
    backwards, forwards = limits[0], limits[1]
    for j in range(len(slots) - 1):
        first = slots[j]
        for i in range(slots[j + 1] - first):
            rate = factor * rates[first + i] / max(half_normals[first + i], 1e-100)
            backwards[i], forwards[i] = max(backwards[i], rate), max(forwards[i], -rate)


@kernel
def draw_half_normals_along_lines(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """Trade each subject's half-normals against its noise, with its effects held.

    Where the effects' noise is strongly correlated, the other coordinates pin each half-normal, so they must move
    together.
    """
    skew, precision = effects.skew, effects.precision[0]
    curvature = np.empty(precision.shape)
    for a in range(len(skew)):
        for b in range(a + 1):
            curvature[a, b] = skew[a] * precision[a, b] * skew[b] + (a == b)
    lines = invert_lower(cholesky(curvature))
    for a in range(len(skew)):
        _draw_half_normals_along(effects, lines[a], effects.weights[effects.block[a]], rng)


@kernel
def _draw_half_normals_along(effects: LevelState, line: Floats, weights: Floats, rng: Generator) -> None:
    sds, slopes, limits = np.empty(len(weights)), np.zeros(len(weights)), np.zeros((2, len(weights)))
    for i in range(len(sds)):
        sds[i] = 1 / math.sqrt(weights[i])
    for k in range(len(line)):
        if line[k] != 0:
            add(slopes, score(effects, k), line[k] * effects.skew[k])
            add_product(slopes, weights, effects.half_normals[k], -line[k])
            _tighten(effects.units.owners, limits, sds, effects.half_normals[k], line[k])
    steps = times(_draw_within(limits, times(slopes, sds, 1.0), rng), sds, 1.0)
    for k in range(len(line)):
        add(effects.half_normals[k], steps, line[k])
        add(effects.noise[k], steps, -line[k] * effects.skew[k])
