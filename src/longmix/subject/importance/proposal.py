"""A subject's importance density: a Gaussian approximation at their mode, and a mixture in its coordinates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.subject.importance.adaptation import adapt
from longmix.subject.importance.approximation import approximate, combine, unstandardise
from longmix.subject.importance.modes import OUTLYING, Mode, find_mode, rival_modes
from longmix.subject.importance.records import GaussianApproximation, LogisticMixture
from longmix.subject.importance.terms import Subject
from longmix.subject.importance.weights import log_joint
from longmix.subject.stacks import cholesky

_MOST_PASSES, _SEARCH = 24, 200  # over the lanes in one round, and those passes times the terms
_FEW_TERMS = 5  # with no more, a far mode is likely even where the search has not met it
_NEGLIGIBLE = 10.0  # in the log of a density


class ImportanceDensity(NamedTuple):
    robust_weights: Floats  # as `approximation_of` takes them
    distances: Floats
    mixture: LogisticMixture


def fit_proposal(subject: Subject, rng: Generator) -> ImportanceDensity:
    """One component as a rule.

    A subject with a wild value also gets one at each rival mode, one that starts wide and seeks yet others, and one
    that stays wide.
    """
    gaussian, distances, _, outlyingness = first = find_mode(subject)
    size, heavy, count = subject.terms.z.shape[1], subject.lanes.heavy, len(gaussian.robust_weights)
    narrow = np.diag([0.7] * size + [1.2] * len(heavy))
    components = [(centre := np.zeros(len(narrow)), narrow)]
    passes = 1
    if outlyingness >= OUTLYING:
        spread = gaussian.spread[heavy].mean(axis=1)
        wide = np.diag(np.append([1.2] * size, math.log(outlyingness) / 2 / spread))
        components += _rival_components(subject, first, rng)
        components += [(centre, wide)] * 2
        # Modes that are further apart take more finding. Many visits outvote a wild one, and leave none far off.
        passes = min(int(math.sqrt(outlyingness)), max(_SEARCH // count, 3), _MOST_PASSES)
    means, roots = map(np.array, zip(*components, strict=True))
    missed = adapt(gaussian, *subject.arguments, LogisticMixture(means, roots), passes, rng)
    needed = len(means) if missed > 0.002 or count <= _FEW_TERMS else 1
    return ImportanceDensity(
        gaussian.robust_weights, distances, LogisticMixture(means[:needed], roots[:needed])
    )


def _rival_components(subject: Subject, first: Mode, rng: Generator) -> list[tuple[Floats, np.ndarray]]:
    """A mean and a root for each rival mode that is not far lower than the first."""

    def height(points: Floats) -> float:
        return float(log_joint(first.gaussian, *subject.arguments, points, rng).max())

    normals = rng.standard_normal((subject.size, subject.lanes.df.shape[1]))
    clouds = [_around(rival, subject, first.gaussian, normals) for rival in rival_modes(subject, first)]
    least = height(normals) - _NEGLIGIBLE
    return [(own.mean(axis=1), np.linalg.cholesky(np.cov(own))) for own in clouds if height(own) > least]


def _around(rival: Mode, subject: Subject, gaussian: GaussianApproximation, normals: Floats) -> Floats:
    """A point near a rival mode in each lane, in the coordinates that `gaussian` gives."""
    lanes, counts, size = subject.lanes, subject.terms.counts, subject.terms.z.shape[1]
    effects, points = unstandardise(rival.gaussian, lanes, normals)[0], normals.copy()
    distances = np.bincount(subject.blocks, gaussian.robust_weights * rival.squares, len(counts)).astype(
        float
    )
    there = approximate(subject.terms, lanes, gaussian.robust_weights, distances)
    points[size:] += (there.centre - gaussian.centre)[lanes.heavy] / gaussian.spread[lanes.heavy]
    points[:size] = 0.0
    mean, roots, _ = unstandardise(gaussian, lanes, points)
    factor = cholesky(combine(gaussian, roots)[0], 1e-14)
    points[:size] = np.einsum("ijs,is->js", factor, effects - mean)
    return points
