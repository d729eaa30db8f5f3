"""What each unit says of one coordinate of a skewed level, given the others: one skew-normal observation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.state import LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import skew_mean, split_normal_cdf, sum_logs
from longmix.numerics.variates import normals_above, uniforms


class Evidence(NamedTuple):
    """Each value is skew * |normal| + normal(0, sd^2 + extra), after scaling by the root of its weight."""

    values: Floats  # (units,)
    roots: Floats
    extra: Floats  # from missing cells, or from the data where the effects are integrated out


@kernel
def gather_evidence(level: LevelState, k: int, precision: Floats, score: Floats) -> Evidence:
    """A unit with no information gets so much extra variance that it has no say."""
    weights, halves, n = level.weights[level.block[k]], level.halves[k], len(score)
    skew, variance = level.skew[k], 1 / level.precision[0, k, k]
    values, roots, extra = np.empty(n), np.empty(n), np.empty(n)
    for i in range(n):
        roots[i] = math.sqrt(weights[i])
    for i in range(n):
        total = 1 / max(precision[i], 1e-30 * weights[i] / variance)
        values[i] = roots[i] * (score[i] * total + skew * halves[i])
        extra[i] = max(total * weights[i] - variance, 0.0)
    return Evidence(values, roots, extra)


@kernel
def log_likelihood(evidence: Evidence, skew: float, sd: float) -> float:
    values, _, extra = evidence
    variance, total = sd * sd, 0.0
    leans, squares = np.empty(len(values)), np.empty(len(values))  # the second, of each density's factor
    for i in range(len(values)):
        noise = variance + extra[i]
        inverse = 1 / math.sqrt((noise + skew * skew) * noise)
        leans[i], squares[i] = skew * values[i] * inverse, noise * inverse * inverse
        total -= values[i] * values[i] * squares[i] / 2
    for i in range(len(values)):
        factor, exponent = split_normal_cdf(leans[i])
        squares[i] *= factor * factor
        total += exponent
    return total + sum_logs(squares) / 2


@kernel
def redraw_halves(
    level: LevelState, k: int, evidence: Evidence, skew: float, sd: float, rng: Generator
) -> None:
    """The noise makes up the difference, so that the outcomes stay as they are."""
    values, roots, extra = evidence
    sds, lowers = np.empty(len(values)), np.empty(len(values))
    for i in range(len(values)):
        own = sd * sd + extra[i]
        inverse = 1 / math.sqrt(own * (own + skew * skew))
        sds[i], lowers[i] = own * inverse, -skew * values[i] * inverse
    drawn = normals_above(lowers, uniforms(len(values), rng))
    for i in range(len(values)):
        drawn[i] = (drawn[i] - lowers[i]) * sds[i] / roots[i]
    old, centre = level.skew[k], skew_mean(level.df[level.block[k]])
    noise, halves, seen = level.noise[k], level.halves[k], level.seen[k]
    for i in range(len(values)):
        noise[i] += seen[i] * (old * (halves[i] - centre) - skew * (drawn[i] - centre))
        halves[i] = seen[i] * drawn[i]
