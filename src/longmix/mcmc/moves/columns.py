"""The effects' scale, with all the effects integrated out. They must be drawn again next.

The scale is c c' plus a part that is zero in row k, where c is its kth column over the kth SD. With that part
held, the likelihood of c costs a few products a subject.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import may_rest, refresh_precision, root_log_prior
from longmix.mcmc.moves.marginal import Marginal, marginalise
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower
from longmix.numerics.jit import kernel
from longmix.numerics.special import sum_logs
from longmix.numerics.vectors import add, add_product, assign, dot, scaled, times

_STEPS = 6


@kernel
def walk_columns(chain: Chain, effects: LevelState, rng: Generator) -> None:
    if may_rest(chain.residuals, rng):
        return
    marginal = marginalise(chain, effects)
    axes = _axes(chain, effects, marginal.precision)
    for k in range(len(axes)):
        column, weights = (
            scaled(effects.scale[k], 1 / math.sqrt(effects.scale[k, k])),
            effects.weights[effects.block[k]],
        )
        if not _add_column(marginal, column, weights, -1.0):
            break
        _add_column(marginal, _walk(chain, effects, marginal, axes, k, column, rng), weights, 1.0)
    refresh_precision(effects)


@kernel
def _axes(chain: Chain, effects: LevelState, precision: Floats) -> Floats:
    """Directions, by row, in which the subjects' information is white. It is averaged over the warm-up."""
    mean, rate = effects.mean_information, chain.gain[0] / 2
    for a in range(len(mean) if rate else 0):
        for b in range(a + 1):
            if effects.block[a] == effects.block[b]:
                mean[a, b] += rate * (dot(precision[a, b], effects.seen[a]) / precision.shape[2] - mean[a, b])
    return invert_lower(cholesky(mean))


@kernel
def _walk(
    chain: Chain,
    effects: LevelState,
    marginal: Marginal,
    axes: Floats,
    k: int,
    column: Floats,
    rng: Generator,
) -> Floats:
    scale, steps, size = effects.scale, effects.scale_steps[0, k], len(column)
    current, axis = _log_density(effects, marginal, k, column, scale), int(rng.random() * size)
    for _ in range(min(_STEPS, 2 * size)):
        axis = (axis + 1) % size
        while effects.block[axis] != effects.block[k]:
            axis = (axis + 1) % size
        trial, moved = scaled(axes[axis], propose(steps[axis], rng)), np.empty(scale.shape)
        add(trial, column, 1.0)
        for a in range(size):
            for b in range(size):
                moved[a, b] = scale[a, b] + (trial[a] * trial[b] - column[a] * column[b])
        proposed = _log_density(effects, marginal, k, trial, moved)
        accepted = accept(proposed - current, rng)
        steps[axis] = tune(chain, steps[axis], accepted)
        if accepted:
            column, current = trial, proposed
            assign(scale.ravel(), moved.ravel(), 1.0)
    return column


@kernel
def _log_density(effects: LevelState, marginal: Marginal, k: int, column: Floats, scale: Floats) -> float:
    precision, score = marginal
    weights = effects.weights[effects.block[k]]
    pull, stiffness = np.zeros(len(weights)), scaled(weights, 1.0)
    for a in range(len(column)):
        add(pull, score[a], column[a])
        for b in range(a + 1):
            add(stiffness, precision[a, b], column[a] * column[b] * (2 if b < a else 1))
    total = -sum_logs(stiffness)
    for i in range(len(weights)):
        total += pull[i] * pull[i] / stiffness[i]
    jacobian = effects.scale_prior[k, 2] * math.log(abs(column[k]))
    return total / 2 + root_log_prior(effects, cholesky(scale)) + jacobian


@kernel
def _add_column(marginal: Marginal, column: Floats, weights: Floats, sign: float) -> bool:
    """Follow a change of sign * c c' in the scale, by Sherman and Morrison, unless rounding would swamp it."""
    precision, score = marginal
    image, pull, gain = np.zeros(score.shape), np.zeros(len(weights)), scaled(weights, 1.0)
    for a in range(len(column)):
        for b in range(len(column)):
            add(image[a], precision[max(a, b), min(a, b)], column[b])
        add(pull, score[a], column[a])
        add(gain, image[a], sign * column[a])
    swamped = 0
    for i in range(len(gain)):
        swamped += gain[i] < 1e-10 * weights[i]
        gain[i] = sign / gain[i]
    for a in range(0 if swamped else len(column)):
        factor = times(image[a], gain, -1.0)
        add_product(score[a], factor, pull, 1.0)
        for b in range(a + 1):
            add_product(precision[a, b], factor, image[b], 1.0)
    return not swamped
