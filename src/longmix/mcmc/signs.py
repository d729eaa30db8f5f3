"""How often to try reversing each effect's skew.

Where the prior pulls an effect's scale to zero, its skew must supply all of its variance, and can do so with either
sign. Warm-up measures the odds between the two. A reversal is costly, so it is tried from the likelier side only as
often as keeps the traffic even.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
from scipy.special import expit

from longmix.mcmc.ranks import Each, Survey
from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats

_HOPELESS = -30.0  # a log ratio
_FORCE = (
    60.0  # added to the log ratio: enough for any reversal, and too little for a trajectory that diverged
)
_FIRST_TRIES, _TRIES, _MOST_ROUNDS = 4, 16, 8  # over all chains, at first and in each round
_REST = 4  # trajectories after each forced reversal
_LONGEST_ODDS = 8.0
_SLIPS = 0.15  # the share of reversals that end on the side where they began, over which there is no barrier
_TRAFFIC = 0.25  # the most tries from either side, for each trajectory


def set_reversals(surveys: list[Survey], each: Each) -> bool:
    """Whether any skew has a second mode, of the other sign. The chains are left where they were."""
    states = [survey.state for survey in surveys]
    for k in range(len(states[0].effects.skew) * states[0].effects.skewed):
        with _restored(states):
            odds = _log_odds(k, each, len(surveys))
        if odds is None:
            continue
        shares = expit([-odds, odds])
        for state in states:
            state.crossing.reversals[k] = min(*shares, _TRAFFIC) / shares
    return bool(states[0].crossing.reversals.any())


def has_a_lesser_sign(state: ChainState) -> bool:
    from_negative, from_positive = state.crossing.reversals.T
    return bool((np.sign(state.effects.skew) * (from_positive - from_negative) > 0).any())


@contextmanager
def _restored(states: list[ChainState]) -> Iterator[None]:
    """All that a trajectory changes."""
    arrays = [own for state in states for own in (state.parameters, state.crossing.tuning)]
    for level in (own for state in states for own in (state.effects, state.residuals)):
        arrays += [level.precision, level.log_det, level.half_normals, level.noise, level.weights]
    before = [own.copy() for own in arrays]
    yield
    for own, values in zip(arrays, before, strict=True):
        own[:] = values


def _log_odds(k: int, each: Each, chains: int) -> float | None:
    """Of a positive skew, if a barrier parts it from a negative one. Each way loses alike, so the losses cancel."""

    def tries(count: int, handicap: float) -> Floats:
        return np.concatenate(each(partial(_tries, k=k, count=math.ceil(count / chains), handicap=handicap)))

    if not (tries(_FIRST_TRIES, -math.inf)[:, 1] > _HOPELESS).any():
        return None
    found = np.empty((0, 2))
    for rounds in range(1, _MOST_ROUNDS + 1):
        found = np.concatenate([found, tries(max(_TRIES, 2 * chains), _FORCE)])
        rising, falling = (found[np.isfinite(found[:, 1]) & (found[:, 0] == sign), 1] for sign in (-1, 1))
        if np.isneginf(found[:, 1]).mean() > _SLIPS or not (len(rising) and len(falling)):
            return None
        odds = float(np.median(rising) - np.median(falling)) / 2
        if abs(odds) > _LONGEST_ODDS / math.sqrt(rounds):  # the longer they are, the less their error costs
            break
    return min(max(odds, -_LONGEST_ODDS), _LONGEST_ODDS)


def _tries(survey: Survey, k: int, count: int, handicap: float) -> Floats:
    """The skew's sign before each, and the log ratio."""
    found = []
    for _ in range(count):
        found.append((np.sign(survey.state.effects.skew[k]), survey.reverse(k, handicap)))
        survey.wander(survey.state.crossing.bias[1], _REST)
    return np.array(found)
