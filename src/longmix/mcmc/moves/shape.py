"""Metropolis steps on one coordinate's skew, scale and location, with its half-normals integrated out.

The walk is over a point: the skew, the SD of the coordinate's noise given the others', its slopes on them, and the
amount of each lift.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.evidence import Evidence, gather_evidence, log_likelihood, redraw_halves
from longmix.mcmc.moves.level import (
    add_lift,
    coefficient_log_prior,
    refresh_precision,
    scale_log_prior_term,
    skew_log_prior,
)
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import skew_mean
from longmix.numerics.vectors import add, add_product, assign, dot

_SKEW, _SD, _SLOPES = 0, 1, 2  # places in a point; the lifts follow the slopes
_FLIP, _TRADE, _WIDEN, _LENGTHEN = -1, 0, 1, 2  # kinds of step; kind n + 1 moves place n alone
_HALF_MEAN, _HALF_SD = math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi)


@kernel
def reshape(
    chain: Chain,
    level: LevelState,
    k: int,
    precision: Floats,
    score: Floats,
    collapsed: np.bool_,
    rng: Generator,
) -> None:
    """Walk, then redraw the half-normals. `precision` and `score` say what is known of each unit's noise."""
    start, evidence = _start(level, k), gather_evidence(level, k, precision, score)
    sloped, steps = not (collapsed or level.ragged), level.shape_steps[1 if collapsed else 0, k]
    slack = skew_mean(level.df[level.block[k]]) - _HALF_MEAN * _mean_inverse(evidence.roots)
    point = start
    current = log_likelihood(evidence, point[_SKEW], point[_SD]) + _log_prior(chain, level, k, point)
    for turn in range(-2, len(steps)):
        kind = _TRADE if turn == -2 else turn
        if not _applies(level, k, kind, sloped) or (kind == _FLIP and rng.random() < 0.7):
            continue
        step = propose(steps[max(kind, 0)], rng)
        trial, jacobian = _step(level, k, point, kind, step, sloped, slack)
        moved = _follow(level, k, evidence, point, trial)
        proposed = log_likelihood(moved, trial[_SKEW], trial[_SD]) + _log_prior(chain, level, k, trial)
        accepted = accept(proposed - current + jacobian, rng)
        if kind != _FLIP:
            steps[kind] = tune(chain, steps[kind], accepted)
        if accepted:
            point, evidence, current = trial, moved, proposed
    redraw_halves(level, k, evidence, point[_SKEW], point[_SD], rng)
    _apply(chain, level, k, point)


@kernel
def _start(level: LevelState, k: int) -> Floats:
    precision = level.precision[0, k]
    point = np.zeros(_SLOPES + len(precision) + len(level.lifted))
    assign(point[_SLOPES : _SLOPES + len(precision)], precision, -1 / precision[k])
    point[_SKEW], point[_SD], point[_SLOPES + k] = level.skew[k], 1 / math.sqrt(precision[k]), 0.0
    return point


@kernel
def _mean_inverse(roots: Floats) -> float:
    """The weighted mean of 1 / root."""
    total = 0.0
    for i in range(len(roots)):
        total += roots[i]
    return total / dot(roots, roots)


@kernel
def _applies(level: LevelState, k: int, kind: int, sloped: bool) -> bool:
    j, size = kind - 1 - _SLOPES, len(level.block)
    if j >= size:
        return level.lifted[j - size] == k
    return j < 0 or (sloped and j != k and level.block[j] == level.block[k])


@kernel
def _step(
    level: LevelState, k: int, point: Floats, kind: int, step: float, sloped: bool, slack: float
) -> tuple[Floats, float]:
    """A trial point, and the log Jacobian of the step."""
    size, trial, jacobian = len(level.block), np.empty(len(point)), 0.0
    assign(trial, point, 1.0)
    if kind == _FLIP:
        trial[_SKEW] = -point[_SKEW]
    elif kind == _TRADE:  # skew against scale, at a fixed variance
        cos, sin = math.cos(step), math.sin(step)
        trial[_SKEW] = cos * point[_SKEW] + sin * point[_SD] / _HALF_SD
        trial[_SD] = abs(cos * point[_SD] - sin * point[_SKEW] * _HALF_SD)
    elif kind == _WIDEN:  # the coordinate's whole row of the scale root, if the slopes are free
        row = trial[_SD : _SLOPES + size * sloped]
        assign(row, row, math.exp(step))
        jacobian = step * (level.scale_prior[k, 2] if sloped else 1.0)
    elif kind == _LENGTHEN:  # the skew, with the edge of the distribution held
        trial[_SKEW] += step * level.spread[k]
        slack = skew_mean(level.df[level.block[k]])
    elif kind - 1 < _SLOPES + size:
        j = kind - 1 - _SLOPES
        trial[kind - 1] += step * point[_SD] / math.sqrt(level.scale[j, j])
    else:
        trial[kind - 1] += step * level.spread[k]
    if level.constant_lift[k] >= 0:
        trial[_SLOPES + size + level.constant_lift[k]] += slack * (trial[_SKEW] - point[_SKEW])
    return trial, jacobian


@kernel
def _follow(level: LevelState, k: int, evidence: Evidence, point: Floats, trial: Floats) -> Evidence:
    size, values = len(level.block), np.empty(len(evidence.values))
    assign(values, evidence.roots, (trial[_SKEW] - point[_SKEW]) * skew_mean(level.df[level.block[k]]))
    add(values, evidence.values, 1.0)
    for j in range(len(point) - _SLOPES):
        change = trial[_SLOPES + j] - point[_SLOPES + j]
        if change != 0:
            add_product(
                values, evidence.roots, level.noise[j] if j < size else level.lift_values[j - size], -change
            )
    return Evidence(values, evidence.roots, evidence.extra)


@kernel
def _log_prior(chain: Chain, level: LevelState, k: int, point: Floats) -> float:
    precision, variance = level.precision[0], point[_SD] * point[_SD]
    total = skew_log_prior(level, k, point[_SKEW]) + math.log(point[_SD])
    total += scale_log_prior_term(level, k, math.log(variance), 1 / variance)
    for j in range(len(precision)):
        if j != k and level.block[j] == level.block[k]:
            without = precision[j, j] - precision[j, k] * precision[j, k] / precision[k, k]
            slope = point[_SLOPES + j]
            total += scale_log_prior_term(level, j, 0.0, without + slope * slope / variance)
    return total + coefficient_log_prior(chain, _coefficients(chain, level, point))


@kernel
def _coefficients(chain: Chain, level: LevelState, point: Floats) -> Floats:
    out, amounts = np.empty(len(chain.coefficients)), point[_SLOPES + len(level.block) :]
    assign(out, chain.coefficients, 1.0)
    for lift in range(len(amounts)):
        if amounts[lift] != 0:
            add_lift(level, out, lift, amounts[lift])
    return out


@kernel
def _apply(chain: Chain, level: LevelState, k: int, point: Floats) -> None:
    scale, size = level.scale, len(level.block)
    slopes, amounts = point[_SLOPES : _SLOPES + size], point[_SLOPES + size :]
    for lift in range(len(amounts)):
        if amounts[lift] != 0:
            add_product(level.noise[k], level.seen[k], level.lift_values[lift], -amounts[lift])
    assign(chain.coefficients, _coefficients(chain, level, point), 1.0)
    for j in range(size):
        scale[k, j] = scale[j, k] = dot(slopes, scale[j])
    scale[k, k] = dot(slopes, scale[k]) + point[_SD] * point[_SD]
    level.skew[k] = point[_SKEW]
    refresh_precision(level)
