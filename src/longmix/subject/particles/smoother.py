"""Draw the processes at a subject's visits, given their effects and one particle's latent values.

The simulation smoother of Durbin and Koopman (2002). It inverts no matrix, so visits may coincide.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.subject.particles.records import CROSS, DECAY, DRIFT, SHOCK, Series, Trace
from longmix.subject.particles.steps import move, predict_value, shock_root, update


@kernel
def draw_states(
    series: Series, draw: int, trace: Trace, lanes: Ints, white: Floats, rng: Generator
) -> Floats:
    """(groups, states, lanes), for these last particles of the trace's filters, and their whitened effects."""
    values, scales = _ancestors(series, trace, lanes)
    groups, size, n = len(series.block), series.steps.shape[3], len(lanes)
    steps, loadings = series.steps[draw], series.loading[draw]
    mean, covariance = np.zeros((size, n)), np.zeros((size, size, n))
    shocks, gains = np.zeros((groups, size, n)), np.empty((len(values), size, n))
    for g in range(groups):
        move(steps[g], mean, covariance)
        _shock(steps[g], shocks[g], mean, covariance, rng)
        for j in range(series.starts[g], series.starts[g + 1]):
            predicted = predict_value(
                loadings[j, len(white) :], series.noise[draw, j], scales[g], mean, covariance
            )
            sd = math.sqrt(series.noise[draw, j])
            for s in range(n):
                values[j, s] -= predicted[size, s] + sd * scales[g, s] * rng.standard_normal()
                for a in range(len(white)):
                    values[j, s] -= loadings[j, a] * white[a, s]
            update(predicted, values[j], mean, covariance)
            for s in range(n):
                values[j, s] /= predicted[size + 1, s]
                for a in range(size):
                    gains[j, a, s] = predicted[a, s] / predicted[size + 1, s]
    pull = np.zeros((size + 1, n))  # the last entry is spare
    for g in range(groups - 1, -1, -1):
        for j in range(series.starts[g + 1] - 1, series.starts[g] - 1, -1):
            for s in range(n):
                for a in range(size):
                    values[j, s] -= gains[j, a, s] * pull[a, s]
                for a in range(size):
                    pull[a, s] += loadings[j, len(white) + a] * values[j, s]
        for s in range(n):
            for a in range(size):  # the last entry has no cross or drift, so a - 1 may wrap round
                shocks[g, a, s] += steps[g, SHOCK, a] * pull[a, s] + steps[g, CROSS, a] * pull[a + 1, s]
                shocks[g, a, s] += steps[g, CROSS, a - 1] * pull[a - 1, s]
            for a in range(size - 1, -1, -1):
                pull[a, s] = steps[g, DECAY, a] * pull[a, s] + steps[g, DRIFT, a - 1] * pull[a - 1, s]
    for g in range(1, groups):
        for a in range(size):
            for s in range(n):
                following = shocks[g - 1, min(a + 1, size - 1), s]
                shocks[g, a, s] += steps[g, DECAY, a] * shocks[g - 1, a, s] + steps[g, DRIFT, a] * following
    return shocks


@kernel
def _ancestors(series: Series, trace: Trace, lanes: Ints) -> tuple[Floats, Floats]:
    """(cells, lanes) and (groups, lanes): the values and scales along each particle's line of descent."""
    values, scales = np.empty((len(series.side), len(lanes))), np.empty((len(series.block), len(lanes)))
    for s in range(len(lanes)):
        f, place = divmod(lanes[s], trace.scales.shape[2])
        for g in range(len(scales) - 1, -1, -1):
            for j in range(series.starts[g], series.starts[g + 1]):
                values[j, s] = trace.values[f, j, place]
            scales[g, s], place = trace.scales[f, g, place], trace.parents[f, g, place]
    return values, scales


@kernel
def _shock(step: Floats, shocks: Floats, mean: Floats, covariance: Floats, rng: Generator) -> None:
    """Draw a step's shocks. The filter starts from them, and learns how far they are out."""
    size, lanes = mean.shape
    root = np.zeros((size, size))
    shock_root(step, root)
    for i in range(size):
        for s in range(lanes):
            normal = rng.standard_normal()
            for a in range(i, min(i + 2, size)):
                shocks[a, s] += root[i, a] * normal
                mean[a, s] += root[i, a] * normal
                for b in range(i, min(i + 2, size)):
                    covariance[a, b, s] += root[i, a] * root[i, b]
