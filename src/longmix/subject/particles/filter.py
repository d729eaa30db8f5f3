"""The mixture Kalman filter: a particle is a normal distribution of the state, given its own latent values so far."""

import math

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp
from longmix.subject.particles.cells import observe
from longmix.subject.particles.lookahead import (
    PRECISION,
    SLOPE,
    add_shocks,
    arrive,
    centre,
    look_back,
    multiply,
)
from longmix.subject.particles.records import Particles, Series, Trace
from longmix.subject.particles.steps import predict
from longmix.subject.particles.tails import average, draw_scales

_EFFECTIVE = 0.7  # share of the particles, under which they are resampled
_SHARPEST = 1e4  # a factor's precision, over that of its level without it


@kernel
def run_filters(
    series: Series,
    draws: Ints,
    scales: Floats,
    variances: Floats,
    factors: Floats,
    n: int,
    trace: Trace,
    rng: Generator,
) -> Particles:
    """The particles at the end, n to a filter. That is a power of two.

    Filter f has the parameters of draws[f], variances[f] for the whitened effects, and scales[f] for each block whose
    groups have no weight of their own. The filters take the sets of `factors` in turn.
    """
    size, shares, parents = series.loading.shape[2], np.empty(n), np.empty(n, np.int64)
    every, spare = _blank(size, n * len(draws)), _blank(size, n)
    for f in range(len(draws)):
        draw, ahead, own = draws[f], factors[f % len(factors)], _blank(size, n)
        shocks = look_back(series, draw, ahead, variances[f])
        add_shocks(shocks, 0, size - series.steps.shape[3], own)
        for g in range(len(series.block)):
            log_mean, effective = _normalise(own.log_weights, shares)
            if effective < _EFFECTIVE * n:
                _systematic(shares, rng.random(), parents)
                _take(own, parents, spare, 0)
                own, spare = spare, own
            for s in range(n):
                if effective < _EFFECTIVE * n:
                    own.log_weights[s], shares[s] = log_mean, 1 / n
                else:
                    parents[s] = s
            arrive(series, draw, g, shocks, ahead, own)
            drawn, values = _take_in(series, draw, g, scales[f, series.block[g]], shares, own, rng)
            for s in range(n if len(trace.scales) else 0):
                trace.scales[f, g, s], trace.parents[f, g, s] = drawn[s], parents[s]
                for c in range(len(values)):
                    trace.values[f, series.starts[g] + c, s] = values[c, s]
        for s in range(n):
            own.log_weights[s] += shocks.log_mean
            parents[s] = s
        _take(own, parents, every, f * n)
    return every


@kernel
def take_in_all(series: Series, draws: Ints, every: Particles, rng: Generator) -> None:
    """Take some filters' particles through groups that need no step in time, in place and with no resampling."""
    n = len(every.log_weights) // len(draws)
    own, shares = _blank(len(every.mean), n), np.full(n, 1 / n)
    for f in range(len(draws)):
        _take(every, np.arange(f * n, (f + 1) * n), own, 0)
        for g in range(len(series.block)):
            _take_in(series, draws[f], g, 1.0, shares, own, rng)
        _take(own, np.arange(n), every, f * n)


@kernel
def refine_factors(
    series: Series, scales: Floats, variance: float, factors: Floats, n: int, rng: Generator
) -> None:
    """One pass of expectation propagation, under the first draw.

    A group's factors go halfway to those that would give its levels the means and variances that its values do.
    """
    size, shares, equal = series.loading.shape[2], np.empty(n), np.full(n, 1 / n)
    shocks, own = look_back(series, 0, factors, variance), _blank(size, 1)
    add_shocks(shocks, 0, size - series.steps.shape[3], own)
    for g in range(len(series.block)):
        arrive(series, 0, g, shocks, factors, own)
        many = average(own, np.ones(1), n)
        _take_in(series, 0, g, scales[series.block[g]], equal, many, rng)
        _normalise(many.log_weights, shares)
        after = average(many, shares, 1)
        for j in range(series.starts[g], series.starts[g + 1]):
            loading, value = series.loading[0, j], centre(series, 0, g, j)
            old, new = (
                predict(loading, own.mean, own.covariance),
                predict(loading, after.mean, after.covariance),
            )
            before = max(old[-1, 0], 1e-12 * series.noise[0, j])
            precision = 1 / min(max(new[-1, 0], before / _SHARPEST), before) - 1 / before
            slope = (new[-2, 0] - old[-2, 0]) / before + precision * (new[-2, 0] - value)
            factors[PRECISION, j] += (precision - factors[PRECISION, j]) / 2
            factors[SLOPE, j] += (slope - factors[SLOPE, j]) / 2
            multiply(loading, value, factors[PRECISION, j], factors[SLOPE, j], own)


@kernel
def _take_in(
    series: Series, draw: int, group: int, scale: float, shares: Floats, own: Particles, rng: Generator
) -> tuple[Floats, Floats]:
    """A group. Returns its scales and its values, as a `Trace` keeps them."""
    levels = np.empty((2 * (series.starts[group + 1] - series.starts[group]) + 1, len(shares)))
    _stratify(levels, rng)
    if series.df[draw, group] < np.inf:
        scales = draw_scales(series, draw, group, shares, levels[-1], own)
    else:
        scales = np.full(len(shares), scale)
    return scales, observe(series, draw, group, scales, levels, own)


@kernel
def _blank(size: int, lanes: int) -> Particles:
    return Particles(np.zeros((size, lanes)), np.zeros((size, size, lanes)), np.zeros(lanes))


@kernel
def _take(source: Particles, lanes: Ints, out: Particles, first: int) -> None:
    for a in range(len(source.mean)):
        for s in range(len(lanes)):
            out.mean[a, np.uint64(first + s)] = source.mean[a, np.uint64(lanes[s])]
        for b in range(len(source.mean)):
            for s in range(len(lanes)):
                out.covariance[a, b, np.uint64(first + s)] = source.covariance[a, b, np.uint64(lanes[s])]
    for s in range(len(lanes)):
        out.log_weights[first + s] = source.log_weights[lanes[s]]


@kernel
def _normalise(log_weights: Floats, shares: Floats) -> tuple[float, float]:
    """Fill in the shares. Returns the log of the mean weight, and the effective number of particles."""
    top, total, squares = -np.inf, 0.0, 0.0
    for s in range(len(shares)):
        top = max(top, log_weights[s])
    for s in range(len(shares)):
        shares[s] = exp(max(log_weights[s] - top, -200.0))
        total += shares[s]
    for s in range(len(shares)):
        shares[s] /= total
        squares += shares[s] * shares[s]
    return top + math.log(total / len(shares)), 1 / squares


@kernel
def _systematic(shares: Floats, level: float, parents: Ints) -> None:
    n, place, running = len(shares), 0, shares[0]
    for s in range(n):
        while running * n < s + level and place < n - 1:
            place += 1
            running += shares[place]
        parents[s] = place


@kernel
def _stratify(levels: Floats, rng: Generator) -> None:
    """Each row is an even comb of uniforms, shifted and shuffled at random. Most of the weights' noise then cancels."""
    n = levels.shape[1]
    for row in range(len(levels)):
        stride, shift = (2 * int(rng.random() * n) + 1) / n, rng.random()
        for s in range(n):
            level = shift + stride * s
            levels[row, s] = max(level - np.floor(level), 1e-15)
