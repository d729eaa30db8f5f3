"""The effects' scale and skew, with the effects themselves integrated out. They must be drawn again next.

These are partially collapsed Gibbs steps: van Dyk and Park (2008), "Partially collapsed Gibbs samplers".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.equations import add_information_product, add_level_precision
from longmix.mcmc.moves.level import cholesky_log_prior, may_skip, refresh_precision
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.moves.skew import walk_coordinate
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import (
    cholesky,
    factor_stack,
    invert_lower,
    solve_stack,
    solve_stack_transposed,
)
from longmix.numerics.jit import kernel, shared
from longmix.numerics.special import sum_logs
from longmix.numerics.vectors import add, add_product, assign, dot, scaled, times

_STEPS = 6


class CollapsedLikelihood(NamedTuple):
    """For a subject with outcomes r about their mean, and covariance V: Z' V^-1 Z and Z' V^-1 r."""

    precision: Floats  # (effects, effects, subjects)
    score: Floats  # (effects, subjects)


@shared
def collapse_effects(state: ChainState, effects: LevelState) -> CollapsedLikelihood:
    """With H the information and S the prior precision, both are S (H + S)^-1 times something."""
    information, size = state.equations.information, len(effects.block)
    factors = add_level_precision(effects, effects.precision[0], information, 1.0)
    factor_stack(factors)
    out = CollapsedLikelihood(np.zeros(information.shape), np.zeros(effects.noise.shape))
    vectors = np.empty(effects.noise.shape)
    for a in range(size):
        for b in range(size):
            assign(vectors[b], information[max(a, b), min(a, b)], 1.0)
        _add_shrunk(effects, factors, vectors, out.precision[a])
    assign(vectors.ravel(), state.equations.gradient.ravel(), 1.0)
    add_information_product(information, effects.noise, 1.0, vectors)
    _add_shrunk(effects, factors, vectors, out.score)
    return out


@kernel
def _add_shrunk(effects: LevelState, factors: Floats, vectors: Floats, out: Floats) -> None:
    solve_stack(factors, vectors)
    solve_stack_transposed(factors, vectors)
    for a in range(len(out)):
        for b in range(len(out)):
            add_product(out[a], effects.weights[effects.block[a]], vectors[b], effects.precision[0, a, b])


@kernel
def walk_collapsed_scale(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """A column at a time.

    The scale is c c' plus a part that is zero in row k, where c is its kth column over the kth SD. With that part
    held, the likelihood of c costs a few products a subject.
    """
    if may_skip(state.residuals, rng):
        return
    likelihood = collapse_effects(state, effects)
    directions = _step_directions(state, effects, likelihood.precision)
    for k in range(len(directions)):
        column = scaled(effects.scale[k], 1 / math.sqrt(effects.scale[k, k]))
        weights = effects.weights[effects.block[k]]
        if not _add_column(likelihood, column, weights, -1.0):
            break
        _add_column(
            likelihood, _walk_column(state, effects, likelihood, directions, k, column, rng), weights, 1.0
        )
    refresh_precision(effects)


@kernel
def _step_directions(state: ChainState, effects: LevelState, precision: Floats) -> Floats:
    """Directions, by row, in which the subjects' information is white. It is averaged over the warm-up."""
    mean, rate = effects.steps.information, state.adaptation[0] / 2
    for a in range(len(mean) if rate else 0):
        for b in range(a + 1):
            if effects.block[a] == effects.block[b]:
                mean[a, b] += rate * (
                    dot(precision[a, b], effects.units.seen[a]) / precision.shape[2] - mean[a, b]
                )
    return invert_lower(cholesky(mean))


@kernel
def _walk_column(
    state: ChainState,
    effects: LevelState,
    likelihood: CollapsedLikelihood,
    directions: Floats,
    k: int,
    column: Floats,
    rng: Generator,
) -> Floats:
    scale, steps, size = effects.scale, effects.steps.scale[0, k], len(column)
    current, axis = _column_log_density(effects, likelihood, k, column, scale), int(rng.random() * size)
    for _ in range(min(_STEPS, 2 * size)):
        axis = (axis + 1) % size
        while effects.block[axis] != effects.block[k]:
            axis = (axis + 1) % size
        trial, moved = scaled(directions[axis], propose(steps[axis], rng)), np.empty(scale.shape)
        add(trial, column, 1.0)
        for a in range(size):
            for b in range(size):
                moved[a, b] = scale[a, b] + (trial[a] * trial[b] - column[a] * column[b])
        proposed = _column_log_density(effects, likelihood, k, trial, moved)
        accepted = accept(proposed - current, rng)
        steps[axis] = tune(state, steps[axis], accepted)
        if accepted:
            column, current = trial, proposed
            assign(scale.ravel(), moved.ravel(), 1.0)
    return column


@kernel
def _column_log_density(
    effects: LevelState, likelihood: CollapsedLikelihood, k: int, column: Floats, scale: Floats
) -> float:
    precision, score = likelihood
    weights = effects.weights[effects.block[k]]
    projection, curvature = np.zeros(len(weights)), scaled(weights, 1.0)
    for a in range(len(column)):
        add(projection, score[a], column[a])
        for b in range(a + 1):
            add(curvature, precision[a, b], column[a] * column[b] * (2 if b < a else 1))
    total = -sum_logs(curvature)
    for i in range(len(weights)):
        total += projection[i] * projection[i] / curvature[i]
    jacobian = effects.prior.scale[k, 2] * math.log(abs(column[k]))
    return total / 2 + cholesky_log_prior(effects, cholesky(scale)) + jacobian


@kernel
def _add_column(likelihood: CollapsedLikelihood, column: Floats, weights: Floats, sign: float) -> bool:
    """Follow a change of sign * c c' in the scale, by Sherman and Morrison, unless rounding would swamp it."""
    precision, score = likelihood
    image, projection, inverse = np.zeros(score.shape), np.zeros(len(weights)), scaled(weights, 1.0)
    for a in range(len(column)):
        for b in range(len(column)):
            add(image[a], precision[max(a, b), min(a, b)], column[b])
        add(projection, score[a], column[a])
        add(inverse, image[a], sign * column[a])
    swamped = 0
    for i in range(len(inverse)):
        swamped += inverse[i] < 1e-10 * weights[i]
        inverse[i] = sign / inverse[i]
    for a in range(0 if swamped else len(column)):
        factor = times(image[a], inverse, -1.0)
        add_product(score[a], factor, projection, 1.0)
        for b in range(a + 1):
            add_product(precision[a, b], factor, image[b], 1.0)
    return not swamped


@kernel
def walk_collapsed_skew(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """Each effect's skew, scale and location in turn."""
    if may_skip(state.residuals, rng):
        return
    likelihood = collapse_effects(state, effects)
    for k in range(len(effects.skew)):
        rise, variance = times(effects.noise[k], effects.units.seen[k], 1.0), effects.scale[k, k]
        walk_coordinate(
            state, effects, k, likelihood.precision[k, k], likelihood.score[k], np.bool_(True), rng
        )
        add(rise, effects.noise[k], -1.0)
        update_for_coordinate(
            likelihood, k, rise, effects.scale[k, k] - variance, effects.weights[effects.block[k]]
        )


@kernel
def update_for_coordinate(
    likelihood: CollapsedLikelihood, k: int, rise: Floats, variance: float, weights: Floats
) -> None:
    """For the later coordinates, follow a rise in effect k's mean and variance, by Sherman and Morrison."""
    precision, score = likelihood
    own, shrinkage, shifted = precision[k, k], np.empty(len(rise)), np.empty(len(rise))
    for i in range(len(rise)):
        shrinkage[i] = variance / (weights[i] + variance * own[i])
        shifted[i] = rise[i] + shrinkage[i] * (score[k, i] - own[i] * rise[i])
    for a in range(k + 1, len(score)):
        add_product(score[a], precision[a, k], shifted, -1.0)
        scaled = times(precision[a, k], shrinkage, 1.0)
        for b in range(k + 1, a + 1):
            add_product(precision[a, b], scaled, precision[b, k], -1.0)
