"""A particle takes in a group of cells. It draws their half-normals, and any censored values, given what was seen."""

import math

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import LOG_2PI, log, log_normal_cdf
from longmix.numerics.variates import normals_above
from longmix.subject.particles.records import Particles, Series
from longmix.subject.particles.steps import predict_value, update

_LOG_2 = math.log(2)


@kernel
def observe(series: Series, draw: int, group: int, scales: Floats, levels: Floats, own: Particles) -> Floats:
    """`levels` are two rows of uniforms for each cell. Returns (cells, lanes) of `Trace.values`."""
    first, lanes = series.starts[group], len(scales)
    count = series.starts[group + 1] - first
    clean, errors = np.empty((count, lanes)), np.empty(lanes)
    values = np.empty((count, lanes))
    for c in range(count):
        j = first + c
        value, skew, side = series.value[draw, j], series.skew[draw, j], series.side[j]
        predicted = predict_value(
            series.loading[draw, j], series.noise[draw, j], scales, own.mean, own.covariance
        )
        for s in range(lanes):
            errors[s] = value - predicted[-2, s]
        for before in range(c):
            coupling = series.coupling[draw, j, before]
            for s in range(lanes):
                errors[s] += coupling * clean[before, s]
        for s in range(lanes):
            clean[c, s] = value - errors[s]
        if side * skew < 0:  # the limit is on the short side, where a half-normal cannot help
            halves = normals_above(np.zeros(lanes), levels[2 * c])
            for s in range(lanes):
                errors[s] -= skew * scales[s] * halves[s]
            skew = 0.0
        if side:
            _beyond(side, skew, scales, predicted[-1], levels[2 * c + 1], errors, own.log_weights)
        else:
            for s in range(lanes):
                total = predicted[-1, s] + (skew * scales[s]) ** 2
                own.log_weights[s] -= (errors[s] * errors[s] / total + log(total) + LOG_2PI) / 2
        if skew:
            _less_half_normal(skew, scales, predicted[-1], levels[2 * c], errors, own.log_weights)
        for s in range(lanes):
            clean[c, s] += errors[s]
            values[c, s] = predicted[-2, s] + errors[s]
        update(predicted, errors, own.mean, own.covariance)
    return values


@kernel
def _beyond(
    side: float, skew: float, scales: Floats, variance: Floats, levels: Floats, errors: Floats, logs: Floats
) -> None:
    """Move the errors from the limit to a value beyond it. So far, the half-normal is a whole normal."""
    sd, bounds = np.empty(len(scales)), np.empty(len(scales))
    for s in range(len(scales)):
        sd[s] = side * math.sqrt(variance[s] + (skew * scales[s]) ** 2)
        bounds[s] = errors[s] / sd[s]
    drawn = normals_above(bounds, levels)
    for s in range(len(scales)):
        logs[s] += log_normal_cdf(-bounds[s])
        errors[s] = sd[s] * drawn[s]


@kernel
def _less_half_normal(
    skew: float, scales: Floats, variance: Floats, levels: Floats, errors: Floats, logs: Floats
) -> None:
    """Given the error, the whole normal is still normal. The weight gains twice its chance of being positive."""
    sd, bounds = np.empty(len(scales)), np.empty(len(scales))
    for s in range(len(scales)):
        sd[s] = math.sqrt(variance[s] / (variance[s] + (skew * scales[s]) ** 2))
        bounds[s] = -skew * scales[s] * errors[s] * sd[s] / variance[s]
    drawn = normals_above(bounds, levels)
    for s in range(len(scales)):
        logs[s] += _LOG_2 + log_normal_cdf(-bounds[s])
    for s in range(len(scales)):
        errors[s] -= skew * scales[s] * sd[s] * (drawn[s] - bounds[s])
