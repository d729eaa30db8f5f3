"""Draw a group's tail weight given its values.

The particles' average takes in the group at each node of a grid of log weights. Between the nodes, the log density of
the proposal is straight. So an outlier gets a small weight at once, and a doubtful one gets both kinds.
"""

import math

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log
from longmix.subject.particles.cells import observe
from longmix.subject.particles.records import Particles, Series

_NEAR = np.array([5.0, 2.5, 1.6, 0.8, 0.0, -0.8, -1.7, -2.7, -4.0])  # in the prior's SDs
_NODES, _LEAST = 16, -25.0  # the rest run out to that log weight, in equal ratios
_STEEPEST = 2.5  # fall from one node to the next, which leaves room for particles unlike the average


@kernel
def draw_scales(
    series: Series, draw: int, group: int, shares: Floats, levels: Floats, own: Particles
) -> Floats:
    """1 / sqrt(weight) for each particle, whose `shares` sum to 1. Their log weights gain the ratio of densities."""
    shape, nodes, scales = series.df[draw, group] / 2, np.empty(_NODES), np.empty(_NODES)
    ratio = (_LEAST * math.sqrt(shape) / _NEAR[-1]) ** (1 / (_NODES - len(_NEAR)))
    guides = average(own, shares, _NODES)
    for i in range(_NODES):
        nodes[i] = _NEAR[i] / math.sqrt(shape) if i < len(_NEAR) else nodes[i - 1] * ratio
    for i in range(_NODES):
        scales[i] = exp(-nodes[i] / 2)
        guides.log_weights[i] = shape * (nodes[i] - 1 / scales[i] ** 2)
    observe(series, draw, group, scales, np.full((2 * series.coupling.shape[2], _NODES), 0.5), guides)
    drawn, log_densities = _invert(nodes, guides.log_weights, levels)
    constant = shape * math.log(shape) - math.lgamma(shape)
    for s in range(len(levels)):
        scale = exp(-drawn[s] / 2)
        own.log_weights[s] += constant + shape * (drawn[s] - 1 / (scale * scale)) - log_densities[s]
        drawn[s] = scale
    return drawn


@kernel
def average(own: Particles, shares: Floats, lanes: int) -> Particles:
    """The normal with the mixture's moments, in so many lanes."""
    size = len(own.mean)
    mean, covariance = np.empty((size, lanes)), np.empty((size, size, lanes))
    for a in range(size):
        centre = 0.0
        for s in range(len(shares)):
            centre += shares[s] * own.mean[a, s]
        for i in range(lanes):
            mean[a, i] = centre
        for b in range(a + 1):
            total, other = 0.0, mean[b, 0]
            for s in range(len(shares)):
                total += shares[s] * (
                    own.covariance[a, b, s] + (own.mean[a, s] - centre) * (own.mean[b, s] - other)
                )
            for i in range(lanes):
                covariance[a, b, i] = covariance[b, a, i] = total
    return Particles(mean, covariance, np.zeros(lanes))


@kernel
def _invert(nodes: Floats, heights: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Draws, and their log densities. `heights` is used up."""
    for i in range(1, _NODES):
        heights[i] = max(heights[i], heights[i - 1] - _STEEPEST)
    top = heights[-1]
    for i in range(_NODES - 2, -1, -1):
        fall = min(heights[i + 1] - heights[i], _STEEPEST)
        heights[i] = heights[i + 1] - (fall if abs(fall) > 1e-4 else 1e-4)
        top = max(top, heights[i])
    density, slope, before = np.empty(_NODES), np.empty(_NODES), np.zeros(_NODES)
    for i in range(_NODES):
        heights[i] -= top
        density[i] = exp(heights[i])
    for i in range(_NODES - 1):
        slope[i] = (heights[i + 1] - heights[i]) / (nodes[i] - nodes[i + 1])
        before[i + 1] = before[i] + (density[i + 1] - density[i]) / slope[i]
    drawn, logs, piece = np.empty(len(levels)), np.empty(len(levels)), np.zeros(len(levels), np.int64)
    total = before[-1]
    for i in range(1, _NODES - 1):
        edge = before[i] / total
        for s in range(len(levels)):
            piece[s] += levels[s] > edge
    for s in range(len(levels)):
        i = piece[s]
        logs[s] = max(density[i] + slope[i] * (levels[s] * total - before[i]), 1e-300)
    for s in range(len(levels)):
        logs[s] = log(logs[s])
    log_total = math.log(total)
    for s in range(len(levels)):
        i = piece[s]
        drawn[s] = nodes[i] - (logs[s] - heights[i]) / slope[i]
        logs[s] -= log_total
    return drawn, logs
