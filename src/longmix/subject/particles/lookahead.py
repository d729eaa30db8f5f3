"""Let the filter see ahead, through a normal factor that stands for each value still to come.

Without it, a run of outliers passes for the true level until later visits show otherwise, and by then the particles
that took them for outliers are gone. The factors go into the shocks' distribution, and each is divided out again when
its own value arrives. So the estimates stay unbiased, whatever the factors are.
"""

import math
from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import log
from longmix.subject.particles.records import DECAY, DRIFT, Particles, Series
from longmix.subject.particles.steps import move, predict, shock_root

PRECISION, SLOPE = range(
    2
)  # rows of `factors`: exp(slope * gap - precision * gap^2 / 2), at a cell's level less value


class Shocks(NamedTuple):
    """Each adds its direction, times a normal of mean (offset - pull' state) / total and variance 1 / total.

    The first are the effects themselves. Then each group has one for each state of the processes.
    """

    direction: Floats  # (shocks, states)
    pull: Floats
    offset: Floats  # (shocks,)
    total: Floats
    log_mean: float  # of the product of all the factors


@kernel
def look_back(series: Series, draw: int, factors: Floats, variance: float) -> Shocks:
    """From the last visit to the first. `variance` is that of the whitened effects."""
    steps, loading, groups = series.steps[draw], series.loading[draw], len(series.block)
    size, moving = loading.shape[1], steps.shape[2]
    still = size - moving
    count, log_mean = still + groups * moving, 0.0
    direction, pull = np.zeros((count, size)), np.zeros((count, size))
    offset, total = np.zeros(count), np.ones(count)
    precision, score = np.zeros((size, size)), np.zeros(size)
    for a in range(still):
        direction[a, a] = math.sqrt(variance)
    for g in range(groups - 1, -2, -1):
        first, last = (still + g * moving, still + (g + 1) * moving) if g >= 0 else (0, still)
        for j in range(series.starts[max(g, 0)], series.starts[g + 1]):
            value, weight = centre(series, draw, g, j), factors[PRECISION, j]
            log_mean -= value * (factors[SLOPE, j] + weight * value / 2)
            for a in range(size):
                score[a] += loading[j, a] * (factors[SLOPE, j] + weight * value)
                for b in range(size):
                    precision[a, b] += weight * loading[j, a] * loading[j, b]
        if g >= 0:
            shock_root(steps[g], direction[first:last])
        for i in range(last - 1, first - 1, -1):
            for a in range(size):
                for b in range(size):
                    pull[i, a] += precision[a, b] * direction[i, b]
                offset[i] += direction[i, a] * score[a]
                total[i] += direction[i, a] * pull[i, a]
            log_mean += (offset[i] ** 2 / total[i] - math.log(total[i])) / 2
            for a in range(size):
                score[a] -= pull[i, a] * offset[i] / total[i]
                for b in range(size):
                    precision[a, b] -= pull[i, a] * pull[i, b] / total[i]
        for a in range(
            size - 1, still - 1 if g >= 0 else size, -1
        ):  # the last entry has no drift: it may wrap round
            decay, drift = steps[g, DECAY, a - still], steps[g, DRIFT, a - still - 1]
            score[a] = decay * score[a] + drift * score[a - 1]
            for b in range(size):
                precision[a, b] = decay * precision[a, b] + drift * precision[a - 1, b]
            for b in range(size):
                precision[b, a] = decay * precision[b, a] + drift * precision[b, a - 1]
    return Shocks(direction, pull, offset, total, log_mean)


@kernel
def centre(series: Series, draw: int, group: int, j: int) -> float:
    """Cell j's value, were there no half-normals."""
    value = series.value[draw, j]
    for before in range(series.starts[group], j):
        value += series.coupling[draw, j, before - series.starts[group]] * series.value[draw, before]
    return value


@kernel
def arrive(series: Series, draw: int, group: int, shocks: Shocks, factors: Floats, own: Particles) -> None:
    """Take the particles to a group, and divide out its factors."""
    moving = series.steps.shape[3]
    first = len(own.mean) - moving + group * moving
    move(series.steps[draw, group], own.mean, own.covariance)
    add_shocks(shocks, first, first + moving, own)
    for j in range(series.starts[group], series.starts[group + 1]):
        if factors[PRECISION, j] or factors[SLOPE, j]:
            value = centre(series, draw, group, j)
            multiply(series.loading[draw, j], value, -factors[PRECISION, j], -factors[SLOPE, j], own)


@kernel
def add_shocks(shocks: Shocks, first: int, last: int, own: Particles) -> None:
    mean, covariance, (size, lanes) = own.mean, own.covariance, own.mean.shape
    for i in range(first, last):
        moments, share = predict(shocks.pull[i], mean, covariance), 1 / shocks.total[i]
        offset = shocks.offset[i]
        for a in range(size):
            along = shocks.direction[i, a] * share
            for s in range(lanes if along else 0):
                mean[a, s] += along * (offset - moments[size, s])
            for b in range(size if along else 0):
                both = along * shocks.direction[i, b]
                for s in range(lanes):
                    covariance[a, b, s] += both * (1 + share * moments[size + 1, s]) - along * moments[b, s]
                for s in range(lanes):
                    covariance[b, a, s] -= along * moments[b, s]


@kernel
def multiply(loading: Floats, value: float, precision: float, slope: float, own: Particles) -> None:
    """Each particle times one factor."""
    mean, covariance, (size, lanes) = own.mean, own.covariance, own.mean.shape
    moments = predict(loading, mean, covariance)
    gaps, shares, logs = moments[size], moments[size + 1], own.log_weights
    for s in range(lanes):
        gap, variance = gaps[s] - value, shares[s]
        pull, share = slope - precision * gap, 1 / max(1 + precision * variance, 1e-12)
        logs[s] += gap * (slope - precision * gap / 2) + (pull * pull * variance * share + log(share)) / 2
        gaps[s], shares[s] = pull * share, precision * share
    for a in range(size):
        for s in range(lanes):
            mean[a, s] += moments[a, s] * gaps[s]
        for b in range(size):
            for s in range(lanes):
                covariance[a, b, s] -= moments[a, s] * moments[b, s] * shares[s]
