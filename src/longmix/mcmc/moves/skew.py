"""Metropolis steps on one coordinate's skew, scale and location, with its half-normals integrated out.

Given the other coordinates, each unit is one skew-normal observation of it. The walk is over a point: the skew, the
SD of the coordinate's noise given the others', its slopes on them, and the amount of each location shift.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import (
    add_shift,
    coefficient_log_prior,
    refresh_precision,
    scale_log_prior_term,
    score,
    skew_log_prior,
    unit_precision,
)
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel, shared
from longmix.numerics.special import skew_mean, split_normal_cdf, sum_logs
from longmix.numerics.variates import normals_above, uniforms
from longmix.numerics.vectors import add, add_product, assign, dot

_SKEW, _SD, _SLOPES = 0, 1, 2  # places in a point; the location shifts follow the slopes
_FLIP, _TRADE, _WIDEN, _LENGTHEN = -1, 0, 1, 2  # kinds of step; kind n + 1 moves place n alone
_HALF_MEAN, _HALF_SD = math.sqrt(2 / math.pi), math.sqrt(1 - 2 / math.pi)


class SkewNormalSample(NamedTuple):
    """Each value is skew * |normal| + normal(0, sd^2 + extra), after scaling by the root of its weight."""

    values: Floats  # (units,)
    roots: Floats
    extra: Floats  # from missing cells, or from the data where the effects are integrated out


@kernel
def walk_skew(state: ChainState, level: LevelState, rng: Generator) -> None:
    """Each coordinate in turn, given the level's values."""
    for k in range(len(level.skew)):
        precision = unit_precision(level, level.precision, k, k)
        walk_coordinate(state, level, k, precision, score(level, k), np.bool_(False), rng)


@shared
def walk_coordinate(
    state: ChainState,
    level: LevelState,
    k: int,
    precision: Floats,
    score: Floats,
    collapsed: np.bool_,
    rng: Generator,
) -> None:
    """Walk, then redraw the half-normals. `precision` and `score` say what is known of each unit's noise."""
    start, sample = _start(level, k), conditional_sample(level, k, precision, score)
    sloped, steps = not (collapsed or level.units.incomplete), level.steps.skew[1 if collapsed else 0, k]
    centring = skew_mean(level.df[level.block[k]]) - _HALF_MEAN * _mean_inverse(sample.roots)
    point = start
    current = log_likelihood(sample, point[_SKEW], point[_SD]) + _log_prior(state, level, k, point)
    for turn in range(-2, len(steps)):
        kind = _TRADE if turn == -2 else turn
        if not _applies(level, k, kind, sloped) or (kind == _FLIP and rng.random() < 0.7):
            continue
        step = propose(steps[max(kind, 0)], rng)
        trial, jacobian = _step(level, k, point, kind, step, sloped, centring)
        moved = _sample_at(level, k, sample, point, trial)
        proposed = log_likelihood(moved, trial[_SKEW], trial[_SD]) + _log_prior(state, level, k, trial)
        accepted = accept(proposed - current + jacobian, rng)
        if kind != _FLIP:
            steps[kind] = tune(state, steps[kind], accepted)
        if accepted:
            point, sample, current = trial, moved, proposed
    redraw_half_normals(level, k, sample, point[_SKEW], point[_SD], rng)
    _apply(state, level, k, point)


@kernel
def _start(level: LevelState, k: int) -> Floats:
    precision = level.precision[0, k]
    point = np.zeros(_SLOPES + len(precision) + len(level.shifts.coordinate))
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
        return level.shifts.coordinate[j - size] == k
    return j < 0 or (sloped and j != k and level.block[j] == level.block[k])


@kernel
def _step(
    level: LevelState, k: int, point: Floats, kind: int, step: float, sloped: bool, centring: float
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
        jacobian = step * (level.prior.scale[k, 2] if sloped else 1.0)
    elif kind == _LENGTHEN:  # the skew, with the edge of the distribution held
        trial[_SKEW] += step * level.steps.sd[k]
        centring = skew_mean(level.df[level.block[k]])
    elif kind - 1 < _SLOPES + size:
        j = kind - 1 - _SLOPES
        trial[kind - 1] += step * point[_SD] / math.sqrt(level.scale[j, j])
    else:
        trial[kind - 1] += step * level.steps.sd[k]
    if level.shifts.constant[k] >= 0:
        trial[_SLOPES + size + level.shifts.constant[k]] += centring * (trial[_SKEW] - point[_SKEW])
    return trial, jacobian


@kernel
def _sample_at(
    level: LevelState, k: int, sample: SkewNormalSample, point: Floats, trial: Floats
) -> SkewNormalSample:
    size, values = len(level.block), np.empty(len(sample.values))
    assign(values, sample.roots, (trial[_SKEW] - point[_SKEW]) * skew_mean(level.df[level.block[k]]))
    add(values, sample.values, 1.0)
    for j in range(len(point) - _SLOPES):
        change = trial[_SLOPES + j] - point[_SLOPES + j]
        if change != 0:
            add_product(
                values, sample.roots, level.noise[j] if j < size else level.shifts.values[j - size], -change
            )
    return SkewNormalSample(values, sample.roots, sample.extra)


@kernel
def _log_prior(state: ChainState, level: LevelState, k: int, point: Floats) -> float:
    precision, variance = level.precision[0], point[_SD] * point[_SD]
    total = skew_log_prior(level, k, point[_SKEW]) + math.log(point[_SD])
    total += scale_log_prior_term(level, k, math.log(variance), 1 / variance)
    for j in range(len(precision)):
        if j != k and level.block[j] == level.block[k]:
            without = precision[j, j] - precision[j, k] * precision[j, k] / precision[k, k]
            slope = point[_SLOPES + j]
            total += scale_log_prior_term(level, j, 0.0, without + slope * slope / variance)
    return total + coefficient_log_prior(state, _coefficients(state, level, point))


@kernel
def _coefficients(state: ChainState, level: LevelState, point: Floats) -> Floats:
    out, amounts = np.empty(len(state.coefficients)), point[_SLOPES + len(level.block) :]
    assign(out, state.coefficients, 1.0)
    for shift in range(len(amounts)):
        if amounts[shift] != 0:
            add_shift(level, out, shift, amounts[shift])
    return out


@kernel
def _apply(state: ChainState, level: LevelState, k: int, point: Floats) -> None:
    scale, size = level.scale, len(level.block)
    slopes, amounts = point[_SLOPES : _SLOPES + size], point[_SLOPES + size :]
    for shift in range(len(amounts)):
        if amounts[shift] != 0:
            add_product(level.noise[k], level.units.seen[k], level.shifts.values[shift], -amounts[shift])
    assign(state.coefficients, _coefficients(state, level, point), 1.0)
    for j in range(size):
        scale[k, j] = scale[j, k] = dot(slopes, scale[j])
    scale[k, k] = dot(slopes, scale[k]) + point[_SD] * point[_SD]
    level.skew[k] = point[_SKEW]
    refresh_precision(level)


@kernel
def conditional_sample(level: LevelState, k: int, precision: Floats, score: Floats) -> SkewNormalSample:
    """A unit with no information gets so much extra variance that it has no say."""
    weights, half_normals, n = level.weights[level.block[k]], level.half_normals[k], len(score)
    skew, variance = level.skew[k], 1 / level.precision[0, k, k]
    values, roots, extra = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n):
        roots[i] = math.sqrt(weights[i])
    for i in range(n):
        total = 1 / max(precision[i], 1e-30 * weights[i] / variance)
        values[i] = roots[i] * (score[i] * total + skew * half_normals[i])
        extra[i] = max(total * weights[i] - variance, 0.0)
    return SkewNormalSample(values, roots, extra)


@kernel
def log_likelihood(sample: SkewNormalSample, skew: float, sd: float) -> float:
    values, _, extra = sample
    variance, total = sd * sd, 0.0
    slants, squares = np.empty(len(values)), np.empty(len(values))  # the second, of each density's factor
    for i in range(len(values)):
        noise = variance + extra[i]
        inverse = 1 / math.sqrt((noise + skew * skew) * noise)
        slants[i], squares[i] = skew * values[i] * inverse, noise * inverse * inverse
        total -= values[i] * values[i] * squares[i] / 2
    for i in range(len(values)):
        factor, exponent = split_normal_cdf(slants[i])
        squares[i] *= factor * factor
        total += exponent
    return total + sum_logs(squares) / 2


@kernel
def redraw_half_normals(
    level: LevelState, k: int, sample: SkewNormalSample, skew: float, sd: float, rng: Generator
) -> None:
    """The noise makes up the difference, so that the outcomes stay as they are."""
    values, roots, extra = sample
    sds, lowers = np.empty(len(values)), np.empty(len(values))
    for i in range(len(values)):
        own = sd * sd + extra[i]
        inverse = 1 / math.sqrt(own * (own + skew * skew))
        sds[i], lowers[i] = own * inverse, -skew * values[i] * inverse
    drawn = normals_above(lowers, uniforms(len(values), rng))
    for i in range(len(values)):
        drawn[i] = (drawn[i] - lowers[i]) * sds[i] / roots[i]
    old, centre = level.skew[k], skew_mean(level.df[level.block[k]])
    noise, half_normals, seen = level.noise[k], level.half_normals[k], level.units.seen[k]
    for i in range(len(values)):
        noise[i] += seen[i] * (old * (half_normals[i] - centre) - skew * (drawn[i] - centre))
        half_normals[i] = seen[i] * drawn[i]
