"""Fit one importance density to a subject, for all lanes at once."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.marginal.adapt import adapt
from longmix.mcmc.marginal.frame import settle
from longmix.mcmc.marginal.records import Lanes, Mixture, Terms
from longmix.numerics.arrays import Floats

_MOST_PASSES, _SEARCH = 24, 200  # over the lanes in one round, and those passes times the terms
_FEW_TERMS = 5  # with no more, a far mode is likely even where the search has not met it
_CONFLICT = 10.0  # the squared standardised value, beyond its mean, from which a term may have two causes


class Proposal(NamedTuple):
    trust: Floats  # as `build_frame` takes them
    misfit: Floats
    mixture: Mixture


def fit_proposal(terms: Terms, lanes: Lanes, rng: Generator) -> Proposal:
    """One component as a rule.

    Under t tails a wild value can be blamed on its visit, on the other visits or on the subject, and each is a
    mode. Such a subject gets a second component that starts wide and seeks other modes, and a third that stays wide.
    """
    frame, misfit, conflict = settle(terms, lanes)
    size = terms.z.shape[1]
    narrow = np.diag([0.7] * size + [1.2] * len(lanes.heavy))
    if conflict < _CONFLICT:
        mixture = Mixture(np.zeros((1, len(narrow))), narrow[None])
        adapt(frame, terms, lanes, mixture, 1, rng)
        return Proposal(frame.trust, misfit, mixture)
    wide = np.diag(np.append([1.2] * size, math.log(conflict) / 2 / frame.spread[lanes.heavy].mean(axis=1)))
    mixture = Mixture(np.zeros((3, len(wide))), np.array([narrow, wide, wide]))
    # Modes that are further apart take more finding. Many visits outvote a wild one, and leave none far off.
    passes = min(int(math.sqrt(conflict)), max(_SEARCH // len(terms.part), 3), _MOST_PASSES)
    missed = adapt(frame, terms, lanes, mixture, passes, rng)
    needed = 3 if missed > 0.002 or len(terms.part) <= _FEW_TERMS else 1
    return Proposal(frame.trust, misfit, Mixture(mixture.means[:needed], mixture.roots[:needed]))


@cache
def lattice(points: int, size: int) -> Floats:
    """(points, size) the Korobov lattice in the unit cube with the least error for smooth integrands."""

    def candidate(base: int) -> Floats:
        return np.outer(np.arange(points), [pow(base, j, points) for j in range(size)]) % points / points

    def error(cube: Floats) -> float:
        return float((1 + math.pi**2 / 3 * (cube * (cube - 1) + 1 / 6)).prod(axis=1).mean())

    return min(map(candidate, range(1, min(points // 2, 200) + 1)), key=error)
