"""Fit one importance density to a subject, for all lanes at once, by matching the moments of weighted points.

Cappé and others (2008), "Adaptive importance sampling in general mixture classes".
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, outer_square
from longmix.numerics.jit import kernel
from longmix.numerics.variates import uniforms
from longmix.numerics.vectors import assign, dot
from longmix.subject.importance.records import (
    MOST_ROUNDS,
    FurtherTerms,
    GaussianApproximation,
    LaneParameters,
    LogisticMixture,
    SubjectTerms,
)
from longmix.subject.importance.weights import log_densities, log_joint, normalised_weights, propose

_LOGISTIC = 0.58  # the scale of the logistic that best covers a standard normal
_POINTS_A_COORDINATE = 8  # effective points that a covariance needs
_HARDLY = math.log(0.03)  # the first component's density, over the mixture's


@kernel
def adapt(
    gaussian: GaussianApproximation,
    terms: SubjectTerms,
    lanes: LaneParameters,
    further: FurtherTerms | None,
    mixture: LogisticMixture,
    passes: int,
    rng: Generator,
) -> float:
    """Match the components, in place, to the points that each accounts for. The last of several stays as it is.

    Gives the share of the posterior that the first component alone would hardly reach.
    """
    (components, size), n = mixture.means.shape, len(gaussian.log_constant)
    points, joint = np.empty((size, passes * n)), np.empty(passes * n)
    for _ in range(MOST_ROUNDS):
        for first in range(0, passes * n, n):
            point = propose(mixture, uniforms((size + 1) * n, rng).reshape((size + 1, n)), np.zeros(size + 1))
            assign(joint[first : first + n], log_joint(gaussian, terms, lanes, further, point, rng), 1.0)
            for i in range(size):
                assign(points[i, first : first + n], point[i], 1.0)
        densities, settled = log_densities(mixture, points), True
        for c in range(max(components - 1, 1)):
            weights, tempered = _temper(joint, densities, c, min(_POINTS_A_COORDINATE * size, n / 5))
            moved = _match(points, weights, mixture.means[c], mixture.roots[c])
            settled = settled and not tempered and moved < 0.3
        if settled:
            break
    return _missed(joint, densities)


@kernel
def _temper(joint: Floats, densities: Floats, c: int, wanted: float) -> tuple[Floats, bool]:
    """Component c's weights, flattened if that is needed for `wanted` effective points; and whether it was."""
    log_weights, power = np.empty(len(joint)), 1.0
    for s in range(len(joint)):
        log_weights[s] = max(joint[s] + densities[c, s] - 2 * densities[-1, s], -1e12)
    while True:
        weights = normalised_weights(log_weights, power)
        if not wanted * dot(weights, weights) > 1:
            return weights, power < 1
        power *= 0.6


@kernel
def _match(points: Floats, weights: Floats, mean: Floats, root: Floats) -> float:
    """Overwrite a component, and give the largest change in the log of a pivot.

    The old covariance counts as a few points, which keeps the new one from collapsing by chance.
    """
    covariance, old, moved = outer_square(root), len(mean) * dot(weights, weights) / 2, 0.0
    for i in range(len(mean)):
        mean[i] = dot(points[i], weights)
        for j in range(i + 1):
            total, left, right = 0.0, mean[i], mean[j]
            for s in range(len(weights)):
                total += weights[s] * (points[i, s] - left) * (points[j, s] - right)
            covariance[i, j] = (_LOGISTIC**2 * total + old * covariance[i, j]) / (1 + old)
    new = cholesky(covariance)
    for i in range(len(mean)):
        moved = max(moved, abs(math.log(new[i, i] / root[i, i])))
        assign(root[i], new[i], 1.0)
    return moved


@kernel
def _missed(joint: Floats, densities: Floats) -> float:
    log_weights, total = np.empty(len(joint)), 0.0
    for s in range(len(joint)):
        log_weights[s] = joint[s] - densities[-1, s]
    for s, weight in enumerate(normalised_weights(log_weights, 1.0)):
        total += weight * (densities[0, s] - densities[-1, s] < _HARDLY)
    return total
