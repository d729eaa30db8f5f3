"""The modes of a subject's effects. Under t tails a wild value can be blamed on its visit, on the other visits or on
the subject, and each is a mode."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Bools, Floats
from longmix.subject.importance.approximation import approximate, reweight, term_distances
from longmix.subject.importance.further import with_further
from longmix.subject.importance.records import MOST_ROUNDS, GaussianApproximation
from longmix.subject.importance.terms import Subject

OUTLYING = 10.0  # the squared standardised value, beyond its mean, from which a term may have two causes
_MOST_SUSPECTS, _MOST_PARTNERS = 3, 8


class Mode(NamedTuple):
    gaussian: GaussianApproximation
    distances: Floats  # each block's sum of squared distances
    squares: Floats  # the squared standardised value of each term, and then of each censored cell
    outlyingness: float  # how far the worst of those exceeds its mean


def find_mode(subject: Subject, squares: Floats | None = None, held: int | None = None) -> Mode:
    """By iteratively reweighted least squares, so that an outlier does not drag the approximation away.

    It starts as though the terms had these `squares`, and by default as though none were an outlier. The
    term that is `held` is never discounted, but outweighs the rest.
    """
    terms, lanes, blocks, sizes = subject.terms, subject.lanes, subject.blocks, subject.sizes
    weights, distances, outlyingness = np.ones(len(blocks)), terms.counts, 0.0
    if squares is None:
        squares = sizes.astype(float)
    else:
        weights, distances, *_ = reweight(blocks, sizes, squares, lanes, weights, distances)
    for left in reversed(range(MOST_ROUNDS)):
        firm = np.where(np.arange(len(blocks)) == held, len(blocks), weights)
        gaussian, misses = approximation_of(subject, firm, distances)
        if not len(lanes.heavy):  # the posterior is log-concave
            break
        squares = np.concatenate((term_distances(gaussian, terms, lanes), misses))
        wanted, summed, moved, outlyingness = reweight(blocks, sizes, squares, lanes, weights, distances)
        if moved < 0.5 or not left:
            break
        weights, distances = wanted, summed
    return Mode(gaussian, distances, squares, outlyingness)


def rival_modes(subject: Subject, first: Mode) -> list[Mode]:
    """Those at which one of the first mode's outliers is believed. A mode is known by which terms it believes.

    The search takes both tails to be alike. So a value on a skew's short side must be held, or it is let go.
    """
    blocks, sizes, found = subject.blocks, subject.sizes, {}
    for suspect, believed in _starts(subject, first.squares - sizes):
        held = suspect if subject.lanes.by_visit[blocks[suspect]] else None
        rival = find_mode(subject, np.where(believed, sizes, first.squares[suspect]), held)
        if (explained := rival.squares - sizes < OUTLYING)[suspect]:
            found[explained.tobytes()] = rival
    return list(found.values())


def _starts(subject: Subject, excess: Floats) -> Iterator[tuple[int, Bools]]:
    """Each of the worst outliers, and the terms to believe with it. Those that share a tail weight go together.

    One term does not fix several effects, so it is also tried with each other term, unless there are many.
    """
    blocks = subject.blocks
    weight = np.where(subject.lanes.by_visit[blocks], np.arange(len(blocks)), -1 - blocks)
    worst = {weight[t]: t for t in np.argsort(excess) if excess[t] >= OUTLYING}
    partners = np.unique(weight)
    paired = subject.terms.z.shape[1] > 1 and len(partners) <= _MOST_PARTNERS
    for suspect in sorted(worst.values(), key=lambda t: excess[t])[-_MOST_SUSPECTS:]:
        for partner in partners if paired else [weight[suspect]]:
            yield suspect, (weight == weight[suspect]) | (weight == partner)


def approximation_of(
    subject: Subject, robust_weights: Floats, distances: Floats
) -> tuple[GaussianApproximation, Floats]:
    """With the squared distance by which each censored cell is on the wrong side of its limit there."""
    gaussian = approximate(subject.terms, subject.lanes, robust_weights, distances)
    return (gaussian, np.empty(0)) if subject.further is None else with_further(gaussian, subject)
