"""Draw a subject's latent values in every lane.

Weighted points, resampled across the lanes, are nearly right for each. Each lane then chooses by weight between
its resampled point and its own fresh ones, a step that leaves the lane's posterior as it is.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, assign, dot
from longmix.subject.importance.records import (
    FurtherTerms,
    GaussianApproximation,
    LaneParameters,
    LogisticMixture,
    SubjectTerms,
)
from longmix.subject.importance.weights import log_densities, log_joint, normalised_weights, propose

MOST_CANDIDATES = 7  # fresh points in a lane
_EFFECTIVE = 1.25  # points a lane, at which the pool is large enough


class CommonRandomNumbers(NamedTuple):
    """The random numbers that all subjects share."""

    cubes: Floats  # (candidates, coordinates + 1, lanes) uniforms
    order: Ints  # (lanes,) which lane gets each resampled point
    gumbels: Floats  # (candidates + 1, lanes): the largest log weight plus this is a choice by weight


@kernel
def draw_points(
    gaussian: GaussianApproximation,
    terms: SubjectTerms,
    lanes: LaneParameters,
    further: FurtherTerms | None,
    mixture: LogisticMixture,
    common: CommonRandomNumbers,
    rng: Generator,
) -> Floats:
    """(coordinates, lanes). The better the density fits all the lanes, the fewer points they need."""
    most, size, n = len(common.cubes), mixture.means.shape[1], len(common.order)
    points, log_weights = np.empty((most + 1, size, n)), np.empty((most + 1, n))
    weights, enough = np.empty(0), False
    for m in range(most + 1):
        if enough:
            _resample(points, weights, common.order, points[m])
        else:
            assign(points[m].ravel(), propose(mixture, common.cubes[m], np.zeros(size + 1)).ravel(), 1.0)
        assign(log_weights[m], log_joint(gaussian, terms, lanes, further, points[m], rng), 1.0)
        add(log_weights[m], log_densities(mixture, points[m])[-1], -1.0)
        if enough:
            break
        if m + 1 > _EFFECTIVE:
            weights = normalised_weights(log_weights[: m + 1].ravel(), 1.0)
            enough = m + 1 == most or _EFFECTIVE * n * dot(weights, weights) < 1
    return _choose(points, log_weights[: m + 1], common.gumbels)


@kernel
def _resample(points: Floats, weights: Floats, order: Ints, out: Floats) -> None:
    """Fill the lanes with the points, each as often as its weight asks."""
    n, place, running = len(order), 0, weights[0]
    for s in range(n):
        while running * n < s + 0.5 and place + 1 < len(weights):
            place += 1
            running += weights[place]
        m, lane = divmod(place, n)
        for i in range(len(out)):
            out[i, order[s]] = points[m, i, lane]


@kernel
def _choose(points: Floats, log_weights: Floats, gumbels: Floats) -> Floats:
    size, n = points.shape[1:]
    out, best, chosen = np.empty((size, n)), np.full(n, -np.inf), np.zeros(n, dtype=np.int64)
    for m in range(len(log_weights)):
        for s in range(n):
            score = log_weights[m, s] + gumbels[m, s]
            chosen[s], best[s] = m if score > best[s] else chosen[s], max(score, best[s])
    for i in range(size):
        for s in range(n):
            out[i, s] = points[chosen[s], i, s]
    return out
