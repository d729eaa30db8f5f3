"""Importance weights: a subject's joint density over that of a mixture of logistics."""

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log
from longmix.numerics.vectors import add, scaled
from longmix.subject.importance.approximation import unstandardise
from longmix.subject.importance.densities import add_density, add_limit, term_values
from longmix.subject.importance.records import (
    FurtherTerms,
    GaussianApproximation,
    LaneParameters,
    LogisticMixture,
    SubjectTerms,
)
from longmix.subject.lane_terms import log_density


@kernel
def log_joint(
    gaussian: GaussianApproximation,
    terms: SubjectTerms,
    lanes: LaneParameters,
    further: FurtherTerms | None,
    point: Floats,
    rng: Generator,
) -> Floats:
    """(lanes,) a log density whose integral over the standardised coordinates is the subject's likelihood."""
    effects, roots, total = unstandardise(gaussian, lanes, point)
    distances = np.zeros(roots.shape)
    for t in range(len(terms.pattern)):
        block, x = terms.block[t], _at_weight_one(terms, lanes, t, effects, roots)
        distance, robust_weights = add_density(total, terms, lanes, t, x, rng), gaussian.robust_weights[t]
        for s in range(len(total) if lanes.by_visit[block] else 0):
            distances[block, s] += robust_weights * distance[s]
    _add_weights(total, gaussian, terms, lanes, point, roots, distances)
    if further is not None:
        limits = further.limits
        add(total, log_density(further.observed, effects), 1.0)
        for t in range(len(limits.terms.pattern)):
            add_limit(total, limits, lanes, t, _at_weight_one(limits.terms, lanes, t, effects, roots), rng)
    return total


@kernel
def _at_weight_one(
    terms: SubjectTerms, lanes: LaneParameters, t: int, effects: Floats, roots: Floats
) -> Floats:
    """The x of term t, times the root of its block's weight if that is shared."""
    block, x = terms.block[t], term_values(terms, lanes, t, effects)
    for a in range(0 if lanes.by_visit[block] else len(x)):
        for s in range(x.shape[1]):
            x[a, s] *= roots[block, s]
    return x


@kernel
def _add_weights(
    total: Floats,
    gaussian: GaussianApproximation,
    terms: SubjectTerms,
    lanes: LaneParameters,
    point: Floats,
    roots: Floats,
    distances: Floats,
) -> None:
    """A shared weight has its prior. Where each visit has its own, those are already integrated out.

    The block's weight is then an auxiliary variable, with a gamma density that integrates to 1 whatever b is.
    It lets the sampling reach the effects under which the visits are all outliers.
    """
    for place in range(len(lanes.heavy)):
        g = lanes.heavy[place]
        auxiliary, count, own = lanes.by_visit[g], terms.counts[g], point[terms.z.shape[1] + place]
        for s in range(len(total)):
            shape, rate = (lanes.df[g, s] + count) / 2, (lanes.df[g, s] + distances[g, s]) / 2
            log_weight = gaussian.centre[g, s] + gaussian.spread[g, s] * own[s]
            total[s] += shape * (log_weight + (log(rate) if auxiliary else 0.0)) - rate * roots[g, s] ** 2
    for s in range(len(total)):
        total[s] += gaussian.log_constant[s]


@kernel
def lattice_log_weights(
    gaussian: GaussianApproximation,
    terms: SubjectTerms,
    lanes: LaneParameters,
    further: FurtherTerms | None,
    mixture: LogisticMixture,
    shifts: Floats,
    offsets: Floats,
    rng: Generator,
) -> Floats:
    """(offsets, lanes) the log importance weight of each point of a lattice, which each lane shifts its own way."""
    out = np.empty((len(offsets), shifts.shape[1]))
    for m in range(len(offsets)):
        point = propose(mixture, shifts, offsets[m])
        target, proposed = (
            log_joint(gaussian, terms, lanes, further, point, rng),
            log_densities(mixture, point)[-1],
        )
        for s in range(len(target)):
            out[m, s] = target[s] - proposed[s]
    return out


@kernel
def normalised_weights(log_weights: Floats, power: float) -> Floats:
    """The weights to a power, scaled to sum to 1. The least is kept clear of underflow, which is slow."""
    weights, top, total = np.empty(len(log_weights)), -np.inf, 0.0
    for s in range(len(weights)):
        top = max(top, log_weights[s])
    for s in range(len(weights)):
        weights[s] = exp(max(power * (log_weights[s] - top), -200.0))
        total += weights[s]
    return scaled(weights, 1 / total)


@kernel
def propose(mixture: LogisticMixture, shifts: Floats, offset: Floats) -> Floats:
    """(coordinates, lanes) from the uniforms shifts + offset modulo 1. One more of those picks the component."""
    (components, size), n = mixture.means.shape, shifts.shape[1]
    point, logistic, choice = np.zeros((size, n)), np.empty(n), np.empty(n)
    for s in range(n):
        choice[s] = np.floor(_wrapped(shifts[size, s] + offset[size]) * components)
    for j in range(size):
        move = offset[j]
        for s in range(n):
            uniform = _wrapped(shifts[j, s] + move)
            logistic[s] = log(uniform / (1 - uniform))
        for c in range(components):
            for i in range(j, size):
                entry, mean = mixture.roots[c, i, j], mixture.means[c, i] if i == j else 0.0
                for s in range(n):
                    point[i, s] += (choice[s] == c) * (mean + entry * logistic[s])
    return point


@kernel
def _wrapped(value: float) -> float:
    return min(max(value - np.floor(value), 1e-15), 1 - 1e-15)


@kernel
def log_densities(mixture: LogisticMixture, point: Floats) -> Floats:
    """(components + 1, lanes) of each component, and last of the mixture."""
    components, n = len(mixture.means), point.shape[1]
    out = np.zeros((components + 1, n))
    total = out[components]
    for c in range(components):
        own, share = out[c], log(float(components))
        _add_component(own, mixture.means[c], mixture.roots[c], point)
        for s in range(n):
            so_far, new = total[s] if c else own[s] - 100, own[s] - share
            total[s] = max(so_far, new) + log(1 + exp(-abs(so_far - new)))
    return out


@kernel
def _add_component(total: Floats, mean: Floats, root: Floats, point: Floats) -> None:
    size, n = point.shape
    logistic = np.empty((size, n))
    for i in range(size):
        own, centre, inverse, constant = logistic[i], mean[i], 1 / root[i, i], log(root[i, i])
        for s in range(n):
            own[s] = (point[i, s] - centre) * inverse
        for j in range(i):
            entry = root[i, j] * inverse
            for s in range(n):
                own[s] -= entry * logistic[j, s]
        for s in range(n):
            total[s] -= abs(own[s]) + 2 * log(1 + exp(-abs(own[s]))) + constant
