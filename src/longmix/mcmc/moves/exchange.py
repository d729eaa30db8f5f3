"""Trade each subject's half-normals against its noise, with its effects held.

Where the effects' noise is strongly correlated, the other coordinates pin each half-normal, so they must move together.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import score
from longmix.mcmc.moves.shift import draw_within, limit
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product, times


@kernel
def exchange_halves(chain: Chain, effects: LevelState, rng: Generator) -> None:
    """One exact draw along each of a set of conjugate lines."""
    skew, precision = effects.skew, effects.precision[0]
    curvature = np.empty(precision.shape)
    for a in range(len(skew)):
        for b in range(a + 1):
            curvature[a, b] = skew[a] * precision[a, b] * skew[b] + (a == b)
    lines = invert_lower(cholesky(curvature))
    for a in range(len(skew)):
        _slide(effects, lines[a], effects.weights[effects.block[a]], rng)


@kernel
def _slide(effects: LevelState, line: Floats, weights: Floats, rng: Generator) -> None:
    sds, slopes, limits = np.empty(len(weights)), np.zeros(len(weights)), np.zeros((2, len(weights)))
    for i in range(len(sds)):
        sds[i] = 1 / math.sqrt(weights[i])
    for k in range(len(line)):
        if line[k] != 0:
            add(slopes, score(effects, k), line[k] * effects.skew[k])
            add_product(slopes, weights, effects.halves[k], -line[k])
            limit(effects.owners, limits, sds, effects.halves[k], line[k])
    steps = times(draw_within(limits, times(slopes, sds, 1.0), rng), sds, 1.0)
    for k in range(len(line)):
        add(effects.halves[k], steps, line[k])
        add(effects.noise[k], steps, -line[k] * effects.skew[k])
