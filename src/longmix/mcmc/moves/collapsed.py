"""The skew of each effect, with all the effects integrated out. They must be drawn again next."""

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import may_rest
from longmix.mcmc.moves.marginal import Marginal, marginalise
from longmix.mcmc.moves.shape import reshape
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product, times


@kernel
def move_collapsed_skew(chain: Chain, effects: LevelState, rng: Generator) -> None:
    if may_rest(chain.residuals, rng):
        return
    marginal = marginalise(chain, effects)
    for k in range(len(effects.skew)):
        rise, variance = times(effects.noise[k], effects.seen[k], 1.0), effects.scale[k, k]
        reshape(chain, effects, k, marginal.precision[k, k], marginal.score[k], np.bool_(True), rng)
        add(rise, effects.noise[k], -1.0)
        _update(marginal, k, rise, effects.scale[k, k] - variance, effects.weights[effects.block[k]])


@kernel
def _update(marginal: Marginal, k: int, rise: Floats, variance: float, weights: Floats) -> None:
    """For the later coordinates, follow a rise in effect k's mean and variance, by Sherman and Morrison."""
    precision, score = marginal
    own, gain, pull = precision[k, k], np.empty(len(rise)), np.empty(len(rise))
    for i in range(len(rise)):
        gain[i] = variance / (weights[i] + variance * own[i])
        pull[i] = rise[i] + gain[i] * (score[k, i] - own[i] * rise[i])
    for a in range(k + 1, len(score)):
        add_product(score[a], precision[a, k], pull, -1.0)
        scaled = times(precision[a, k], gain, 1.0)
        for b in range(k + 1, a + 1):
            add_product(precision[a, b], scaled, precision[b, k], -1.0)
