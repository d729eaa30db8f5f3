"""A subject's importance density: a Gaussian approximation at their mode, and a mixture in its coordinates."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Floats
from longmix.subject.importance.adaptation import adapt
from longmix.subject.importance.approximation import approximate, reweight, term_distances
from longmix.subject.importance.further import with_further
from longmix.subject.importance.records import MOST_ROUNDS, GaussianApproximation, LogisticMixture
from longmix.subject.importance.terms import Subject

_MOST_PASSES, _SEARCH = 24, 200  # over the lanes in one round, and those passes times the terms
_FEW_TERMS = 5  # with no more, a far mode is likely even where the search has not met it
_OUTLYING = 10.0  # the squared standardised value, beyond its mean, from which a term may have two causes


class ImportanceDensity(NamedTuple):
    robust_weights: Floats  # as `approximation_of` takes them
    distances: Floats
    mixture: LogisticMixture


def fit_proposal(subject: Subject, rng: Generator) -> ImportanceDensity:
    """One component as a rule.

    Under t tails a wild value can be blamed on its visit, on the other visits or on the subject, and each is a
    mode. Such a subject gets a second component that starts wide and seeks other modes, and a third that stays wide.
    """
    gaussian, distances, outlyingness = _find_mode(subject)
    size, heavy, count = subject.terms.z.shape[1], subject.lanes.heavy, len(gaussian.robust_weights)
    narrow = np.diag([0.7] * size + [1.2] * len(heavy))
    if outlyingness < _OUTLYING:
        mixture = LogisticMixture(np.zeros((1, len(narrow))), narrow[None])
        adapt(gaussian, *subject.arguments, mixture, 1, rng)
        return ImportanceDensity(gaussian.robust_weights, distances, mixture)
    wide = np.diag(np.append([1.2] * size, math.log(outlyingness) / 2 / gaussian.spread[heavy].mean(axis=1)))
    mixture = LogisticMixture(np.zeros((3, len(wide))), np.array([narrow, wide, wide]))
    # Modes that are further apart take more finding. Many visits outvote a wild one, and leave none far off.
    passes = min(int(math.sqrt(outlyingness)), max(_SEARCH // count, 3), _MOST_PASSES)
    missed = adapt(gaussian, *subject.arguments, mixture, passes, rng)
    needed = 3 if missed > 0.002 or count <= _FEW_TERMS else 1
    return ImportanceDensity(
        gaussian.robust_weights, distances, LogisticMixture(mixture.means[:needed], mixture.roots[:needed])
    )


def approximation_of(
    subject: Subject, robust_weights: Floats, distances: Floats
) -> tuple[GaussianApproximation, Floats]:
    """With the squared distance by which each censored cell is on the wrong side of its limit there."""
    gaussian = approximate(subject.terms, subject.lanes, robust_weights, distances)
    return (gaussian, np.empty(0)) if subject.further is None else with_further(gaussian, subject)


def _find_mode(subject: Subject) -> tuple[GaussianApproximation, Floats, float]:
    """By iteratively reweighted least squares, so that an outlier does not drag the approximation away.

    Gives the approximation there, each block's sum of squared distances, and how far the worst term's exceeds its mean.
    """
    terms, lanes, censored = subject.terms, subject.lanes, subject.censored.block
    blocks = np.concatenate((terms.block, censored))
    sizes = np.concatenate((terms.starts[1:] - terms.starts[:-1], 0 * censored))
    robust_weights, distances, outlyingness = np.ones(len(blocks)), terms.counts, 0.0
    for _ in range(MOST_ROUNDS):
        gaussian, misses = approximation_of(subject, robust_weights, distances)
        if not len(lanes.heavy):  # the posterior is log-concave
            break
        squares = np.concatenate((term_distances(gaussian, terms, lanes), misses))
        wanted, summed, moved, outlyingness = reweight(
            blocks, sizes, squares, lanes, robust_weights, distances
        )
        if moved < 0.5:
            break
        robust_weights, distances = wanted, summed
    return gaussian, distances, outlyingness
