"""Steps of the Kalman filter, in every lane at once."""

import math

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.subject.particles.records import CROSS, DECAY, DRIFT, SHOCK


@kernel
def move(step: Floats, mean: Floats, covariance: Floats) -> None:
    """The last entries of the state over a gap in time, before their shocks."""
    size, lanes = mean.shape
    for a in range(size - step.shape[1], size):
        decay, drift, following = step[DECAY, a - size], step[DRIFT, a - size], min(a + 1, size - 1)
        for b in range(size):
            for s in range(lanes):
                covariance[a, b, s] = decay * covariance[a, b, s] + drift * covariance[following, b, s]
        for b in range(size):
            for s in range(lanes):
                covariance[b, a, s] = decay * covariance[b, a, s] + drift * covariance[b, following, s]
        for s in range(lanes):
            mean[a, s] = decay * mean[a, s] + drift * mean[following, s]


@kernel
def shock_root(step: Floats, out: Floats) -> None:
    """Fill the last columns of zeros (shocks, states) with what each independent standard normal adds."""
    left, first = 0.0, out.shape[1] - len(out)
    for a in range(len(out)):
        out[a, first + a] = math.sqrt(max(step[SHOCK, a] - left * left, 0.0))
        left = step[CROSS, a] / out[a, first + a] if step[CROSS, a] else 0.0
        if left:
            out[a, first + a + 1] = left


@kernel
def predict(loading: Floats, mean: Floats, covariance: Floats) -> Floats:
    """(states + 2, lanes): the covariance of loading' state with the state, and then its mean and its variance."""
    size, lanes = mean.shape
    out = np.zeros((size + 2, lanes))
    for b in range(size):
        weight = loading[b]
        for a in range(size if weight else 0):
            for s in range(lanes):
                out[a, s] += weight * covariance[a, b, s]
    for a in range(size):
        weight = loading[a]
        for s in range(lanes):
            out[size, s] += weight * mean[a, s]
            out[size + 1, s] += weight * out[a, s]
    return out


@kernel
def predict_value(loading: Floats, noise: float, scales: Floats, mean: Floats, covariance: Floats) -> Floats:
    """The same, with a cell's error in the variance."""
    out = predict(loading, mean, covariance)
    variance = out[-1]
    for s in range(len(scales)):
        variance[s] = max(variance[s], 0.0) + noise * scales[s] * scales[s]
    return out


@kernel
def update(predicted: Floats, errors: Floats, mean: Floats, covariance: Floats) -> None:
    """Learn that the cell lies this far from its mean."""
    size, lanes = mean.shape
    gain = np.empty(lanes)
    for a in range(size):
        for s in range(lanes):
            gain[s] = predicted[a, s] / predicted[size + 1, s]
            mean[a, s] += gain[s] * errors[s]
        for b in range(size):
            for s in range(lanes):
                covariance[a, b, s] -= gain[s] * predicted[b, s]
