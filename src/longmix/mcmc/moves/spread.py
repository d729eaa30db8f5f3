"""The coefficients of the log residual SD, with the half-normals integrated out.

The chain holds each row of a normal outcome divided by its SD's factor, so that no other move knows of that.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import score, unit_precision, values
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.moves.skew import SkewNormalSample, conditional_sample, log_likelihood, redraw_half_normals
from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp
from longmix.numerics.vectors import add, assign, dot, scaled, times

_FEWEST_STEPS = 2


@dataclass(frozen=True, eq=False)
class Spreads:
    values: Floats  # the coefficients, outcome by outcome
    spans: Ints  # (normal outcomes + 1,)
    prior: Floats  # (coefficients, 2) mean and SD
    directions: Floats  # (coefficients, coefficients) of the steps, by row; their columns are uncorrelated
    columns: Floats  # (coefficients, rows) the change in the log SD along each; 0 in a missing cell
    steps: Floats
    inverse_sd: Floats  # (normal outcomes, rows)


@kernel
def walk_spread(state: ChainState, spreads: Spreads, rng: Generator) -> None:
    for k in range(len(spreads.spans) - 1):
        if spreads.spans[k + 1] > spreads.spans[k]:
            _walk(state, spreads, k, rng)


@kernel
def _walk(state: ChainState, spreads: Spreads, k: int, rng: Generator) -> None:
    level, first, size = state.residuals, spreads.spans[k], spreads.spans[k + 1] - spreads.spans[k]
    start = conditional_sample(level, k, unit_precision(level, level.precision, k, k), score(level, k))
    skew, sd, seen = level.skew[k], 1 / math.sqrt(level.precision[0, k, k]), level.units.seen[k]
    residuals, sample, rises = times(values(level, k), seen, 1.0), start, np.zeros(len(seen))
    current = log_likelihood(sample, skew, sd) + _log_prior(spreads, spreads.values)
    for turn in range(max(size, _FEWEST_STEPS)):
        j = first + turn % size
        step, trial, higher = propose(spreads.steps[j], rng), scaled(spreads.values, 1.0), scaled(rises, 1.0)
        add(trial, spreads.directions[j], step)
        add(higher, spreads.columns[j], step)
        moved = SkewNormalSample(scaled(start.values, 1.0), start.roots, start.extra)
        for i in range(len(higher)):
            moved.values[i] += start.roots[i] * residuals[i] * (exp(min(-higher[i], 300.0)) - 1)
        proposed = log_likelihood(moved, skew, sd) - dot(higher, seen) + _log_prior(spreads, trial)
        accepted = accept(proposed - current, rng)
        spreads.steps[j] = tune(state, spreads.steps[j], accepted)
        if accepted:
            current, sample, rises = proposed, moved, higher
            assign(spreads.values, trial, 1.0)
    _raise_log_sds(state, spreads, k, rises)
    if level.skewed:
        redraw_half_normals(level, k, sample, skew, sd, rng)


@kernel
def shift_spread(state: ChainState, spreads: Spreads, k: int, j: int, step: float) -> float:
    """Along direction j, which is outcome k's, with the half-normals held. Gives the gain in prior and Jacobian."""
    level, column, before = state.residuals, spreads.columns[j], _log_prior(spreads, spreads.values)
    _raise_log_sds(state, spreads, k, scaled(column, step))
    add(spreads.values, spreads.directions[j], step)
    return _log_prior(spreads, spreads.values) - before - step * dot(column, level.units.seen[k])


@kernel
def _log_prior(spreads: Spreads, coefficients: Floats) -> float:
    out = 0.0
    for j in range(len(coefficients)):
        out -= ((coefficients[j] - spreads.prior[j, 0]) / spreads.prior[j, 1]) ** 2 / 2
    return out


@kernel
def _raise_log_sds(state: ChainState, spreads: Spreads, k: int, rises: Floats) -> None:
    """Rescale outcome k's rows. The noise takes the whole change in their residuals."""
    data, level, factors = state.data, state.residuals, np.empty(len(rises))
    residuals, noise = times(values(level, k), level.units.seen[k], 1.0), level.noise[k]
    for i in range(len(rises)):
        factors[i] = exp(-rises[i])
        noise[i] += residuals[i] * (factors[i] - 1)
    _multiply(spreads.inverse_sd[k], factors)
    _multiply(data.y[k], factors)
    for c in range(data.spans[k + 1] - data.spans[k]):
        _multiply(data.x[data.x_first[k] + c], factors)
    for a in range(len(data.z)):
        if data.z_outcome[a] == k:
            _multiply(data.z[a], factors)


@kernel
def _multiply(out: Floats, factors: Floats) -> None:
    for i in range(len(out)):
        out[i] *= factors[i]
