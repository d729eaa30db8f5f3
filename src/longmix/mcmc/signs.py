"""How often to try reversing each effect's skew.

Where the prior pulls an effect's scale to zero, its skew must supply all of its variance, and can do so with either
sign. Warm-up measures the odds between the two. A reversal is costly, so it is tried from the likelier side only as
often as keeps the traffic even.
"""

import math
from functools import partial

import numpy as np
from scipy.special import expit

from longmix.mcmc.ranks import Each, Survey
from longmix.numerics.arrays import Floats

_HOPELESS = -30.0  # a log ratio
_ROUND_TRIPS, _REST = 2, 4  # for each chain in each round; and the trajectories after each reversal
_MOST_ROUNDS = 8
_LONGEST_ODDS = 8.0
_SLIPS = 0.15  # the share of reversals that end on the side where they began, over which there is no barrier
_TRAFFIC = 0.15  # the most tries from either side, for each trajectory


def set_reversals(surveys: list[Survey], each: Each) -> bool:
    """Whether any skew has a rival of the other sign."""
    effects = surveys[0].state.effects
    for k in range(len(effects.skew) * effects.skewed):
        if (odds := _log_odds(k, each)) is not None:
            shares = expit([-odds, odds])
            for survey in surveys:
                survey.state.crossing.reversals[k] = min(*shares, _TRAFFIC) / shares
    return bool(surveys[0].state.crossing.reversals.any())


def _log_odds(k: int, each: Each) -> float | None:
    """Of a positive skew, if a barrier parts it from a negative one. Each way loses alike, so the losses cancel."""
    if not any(ratio > _HOPELESS for ratio in each(partial(Survey.reverse, k=k, handicap=-math.inf))):
        return None
    found = np.empty((0, 2))
    for rounds in range(1, _MOST_ROUNDS + 1):
        found = np.concatenate([found, *each(partial(_round_trips, k=k))])
        signs, ratios = found[np.isfinite(found[:, 1])].T
        if len(ratios) < (1 - _SLIPS) * len(found):
            return None
        odds = float(np.median(ratios[signs < 0]) - np.median(ratios[signs > 0])) / 2
        if abs(odds) > _LONGEST_ODDS / math.sqrt(rounds):  # the longer they are, the less their error costs
            break
    return min(max(odds, -_LONGEST_ODDS), _LONGEST_ODDS)


def _round_trips(survey: Survey, k: int) -> Floats:
    """The skew's sign before each forced reversal, and the log ratio."""
    found = []
    for _ in range(2 * _ROUND_TRIPS):
        found.append((survey.state.effects.skew[k], survey.reverse(k, math.inf)))
        survey.wander(survey.state.crossing.bias[1], _REST)
    return np.array(found)
