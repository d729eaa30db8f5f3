"""The coefficients, a level's effects and its scale, where observation terms leave them no conjugate draw.

Under the surrogate, the effects are normal given everything else. Each move of a population parameter holds their
standardised departure from that normal, and so nearly integrates them out: Christensen, Roberts and Skold (2006),
"Robust Markov chain Monte Carlo methods for spatial generalized linear mixed models".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.centres import Nesting, all_values, shift_gradients, sum_by_owner, whole_effects
from longmix.mcmc.moves.coefficients import add_coefficient_prior, eliminate_effects, factor_effects
from longmix.mcmc.moves.equations import add_information_product, add_level_precision
from longmix.mcmc.moves.level import cholesky_log_prior, refresh_precision, skew_log_prior
from longmix.mcmc.moves.metropolis import accept, autoregression, propose, tune
from longmix.mcmc.moves.surrogate import AtCoefficients, at_coefficients, remainders
from longmix.mcmc.moves.terms import Terms, total
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import (
    cholesky,
    factor_stack,
    inverse_from,
    invert_lower,
    outer_square,
    solve_stack,
    solve_stack_transposed,
)
from longmix.numerics.jit import kernel
from longmix.numerics.special import log, skew_mean, sum_logs
from longmix.numerics.variates import uniforms
from longmix.numerics.vectors import add, add_product, assign, dot, scaled

_HALF_VARIANCE = 1 - 2 / math.pi
_FEWEST_STEPS = 2  # of the scale


@dataclass(frozen=True, eq=False)
class Guide:
    terms: Terms
    nesting: Nesting
    remainders: (
        Floats  # (subjects,) at the present state. The move of the effects comes first, and sets them.
    )
    coefficient_step: Floats  # (1,)
    loading_steps: Floats  # (outcomes, outcomes)
    scale_steps: Floats  # (effects, effects + 1) for the entries of the scale's root, and the skews


@kernel
def move_guided_effects(state: ChainState, guide: Guide, rng: Generator) -> None:
    """Each unit on its own: a step that keeps the surrogate's normal, and then a fresh draw with heavier tails.

    A subject whose values are all alike is bounded on one side only, and on the other has the prior's tail.
    """
    level, at = state.effects, at_coefficients(guide.terms, state.coefficients)
    factors, towards = factor_effects(state, level)
    own, whole_change = all_values(level), np.zeros(towards.shape)
    assign(guide.remainders, _remainders(guide, at, state.coefficients, own), 1.0)
    for turn in range(2):
        change, ratios = _heavy_step(towards, rng) if turn else _normal_step(towards, rng)
        trial, moved = change.copy(), own.copy()
        solve_stack_transposed(factors, trial)
        add(moved.ravel(), trial.ravel(), 1.0)
        gains, kept = _remainders(guide, at, state.coefficients, moved), np.empty(len(ratios))
        add(gains, guide.remainders, -1.0)
        sum_by_owner(guide.nesting.owner, gains, kept)
        levels = uniforms(len(kept), rng)
        for i in range(len(kept)):
            kept[i] = log(levels[i]) < kept[i] + ratios[i]
        for a in range(len(change)):
            add_product(towards[a], kept, change[a], -1.0)
            add_product(own[a], kept, trial[a], 1.0)
            add_product(whole_change[a], kept, trial[a], 1.0)
        for i in range(len(gains)):
            guide.remainders[i] += gains[i] if kept[np.uint64(guide.nesting.owner[i])] else 0.0
    _apply(state, np.zeros(len(state.coefficients)), whole_change, whole_change)


@kernel
def _normal_step(towards: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """A standardised change, and its log Hastings ratio. Some go only a part of the way `towards` the mean."""
    shares, change = uniforms(towards.shape[1], rng), np.empty(towards.shape)
    for a in range(len(change)):
        for i in range(len(shares)):
            share = min(2 * shares[i], 1.0)
            change[a, i] = share * towards[a, i] + math.sqrt(share * (2 - share)) * rng.standard_normal()
    return change, np.zeros(len(shares))


@kernel
def _heavy_step(towards: Floats, rng: Generator) -> tuple[Floats, Floats]:
    """The same, to a draw from a t with 4 degrees of freedom."""
    size, units = towards.shape
    sds, second, change = uniforms(units, rng), uniforms(units, rng), np.empty(towards.shape)
    for i in range(units):
        sds[i] = math.sqrt(-2 / log(sds[i] * second[i]))
    before, after = np.zeros(units), np.zeros(units)
    for a in range(size):
        for i in range(units):
            change[a, i] = sds[i] * rng.standard_normal()
        add_product(before, towards[a], towards[a], 1.0)
        add_product(after, change[a], change[a], 1.0)
        add(change[a], towards[a], 1.0)
    for i in range(units):
        after[i] = (before[i] - after[i] + (4 + size) * log((4 + after[i]) / (4 + before[i]))) / 2
    return change, after


@kernel
def move_guided_coefficients(state: ChainState, guide: Guide, rng: Generator) -> None:
    level = state.effects
    factors, whitened = factor_effects(state, level)
    cross, information, gradient = eliminate_effects(state, factors, whitened)
    add_coefficient_prior(state, information, gradient)
    inverse, rise = invert_lower(cholesky(information)), np.zeros(len(gradient))
    share, sd = autoregression(guide.coefficient_step[0], rng)
    for c in range(len(rise)):
        add(rise, inverse[c], share * dot(inverse[c], gradient) + sd * rng.standard_normal())
    change = np.zeros(whitened.shape)
    for c in range(len(rise)):
        add(change.ravel(), cross[c].ravel(), -rise[c])
    solve_stack_transposed(factors, change)
    coefficients, own = scaled(state.coefficients, 1.0), all_values(level)
    add(coefficients, rise, 1.0)
    add(own.ravel(), change.ravel(), 1.0)
    proposed = _remainders(guide, at_coefficients(guide.terms, coefficients), coefficients, own)
    accepted = accept(total(proposed) - total(guide.remainders), rng)
    guide.coefficient_step[0] = tune(state, guide.coefficient_step[0], accepted)
    if accepted:
        assign(guide.remainders, proposed, 1.0)
        _apply(state, rise, change, change)


@kernel
def walk_guided_scale(state: ChainState, guide: Guide, rng: Generator) -> None:
    """Each entry of the scale's root; and each skew against the scale, at a fixed variance."""
    level, steps, at = state.effects, guide.scale_steps, at_coefficients(guide.terms, state.coefficients)
    size, root, skew = len(level.skew), cholesky(level.scale), scaled(level.skew, 1.0)
    held, pull = factor_effects(state, level)[1], np.empty(level.noise.shape)
    assign(pull.ravel(), state.equations.gradient.ravel(), 1.0)
    add_information_product(state.equations.information, level.noise, 1.0, pull)
    current, noise, change = _following(state, root, skew, pull, held)
    current, before = current + total(guide.remainders), all_values(level)
    for _ in range(max(_FEWEST_STEPS // size, 1)):
        for k in range(size):
            for j in range(-1 if level.skewed else 0, k + 1):
                if j >= 0 and level.block[j] != level.block[k]:
                    continue
                step = propose(steps[k, j], rng) * level.steps.sd[k]
                new_root, new_skew, jacobian = _step(level, root, skew, k, j, step)
                proposed, new_noise, new_change = _following(state, new_root, new_skew, pull, held)
                own = np.empty(before.shape)
                assign(own.ravel(), before.ravel(), 1.0)
                add(own.ravel(), new_change.ravel(), 1.0)
                rest = _remainders(guide, at, state.coefficients, own)
                proposed += total(rest)
                accepted = accept(proposed - current + jacobian, rng)
                steps[k, j] = tune(state, steps[k, j], accepted)
                if accepted:
                    current, root, skew, noise, change = proposed, new_root, new_skew, new_noise, new_change
                    assign(guide.remainders, rest, 1.0)
    assign(level.scale.ravel(), outer_square(root).ravel(), 1.0)
    assign(level.skew, skew, 1.0)
    refresh_precision(level)
    _apply(state, np.zeros(len(state.coefficients)), change, noise)


@kernel
def _step(
    level: LevelState, root: Floats, skew: Floats, k: int, j: int, step: float
) -> tuple[Floats, Floats, float]:
    """Entry (k, j) of the root, or skew k if j is -1. The last result is the log Jacobian."""
    trial, skews = np.empty(root.shape), scaled(skew, 1.0)
    if j < 0:
        scale = outer_square(root)
        skews[k] += step
        scale[k, k] -= _HALF_VARIANCE * (skews[k] * skews[k] - skew[k] * skew[k])
        return cholesky(scale), skews, 0.0
    assign(trial.ravel(), root.ravel(), 1.0)
    trial[k, j] += step
    later = 0
    for a in range(k, len(root)):
        later += level.block[a] == level.block[k]
    return trial, skews, later * math.log(abs(trial[k, k] / root[k, k]))


@kernel
def _following(
    state: ChainState, root: Floats, skew: Floats, pull: Floats, held: Floats
) -> tuple[float, Floats, Floats]:
    """The surrogate's log posterior with the noise integrated out; then the changes in the noise and in the effects.

    `pull` is the gradient at zero noise, and `held` is minus the standardised departure.
    """
    level, information = state.effects, state.equations.information
    change, noise, value = np.zeros(pull.shape), np.empty(pull.shape), cholesky_log_prior(level, root)
    assign(noise.ravel(), pull.ravel(), 1.0)
    if level.skewed:
        for k in range(len(skew)):
            value += skew_log_prior(level, k, skew[k])
            rise, centre = skew[k] - level.skew[k], skew_mean(level.df[level.block[k]])
            for i in range(pull.shape[1]):
                change[k, i] = rise * (level.half_normals[k, i] - centre)
        add_information_product(information, change, -1.0, noise)
        value += (dot(change.ravel(), pull.ravel()) + dot(change.ravel(), noise.ravel())) / 2
    factors = add_level_precision(level, inverse_from(root), information, 1.0)
    factor_stack(factors)
    solve_stack(factors, noise)
    value += dot(noise.ravel(), noise.ravel()) / 2
    for k in range(len(skew)):
        value += sum_logs(factors[k, k]) - pull.shape[1] * math.log(abs(root[k, k]))
    add(noise.ravel(), held.ravel(), -1.0)
    solve_stack_transposed(factors, noise)
    add(noise.ravel(), level.noise.ravel(), -1.0)
    add(change.ravel(), noise.ravel(), 1.0)
    return value, noise, change


@kernel
def _remainders(guide: Guide, at: AtCoefficients, coefficients: Floats, own: Floats) -> Floats:
    return remainders(guide.terms, at, whole_effects(guide.nesting, coefficients, own))


@kernel
def _apply(state: ChainState, rise: Floats, change: Floats, in_noise: Floats) -> None:
    add(state.coefficients, rise, 1.0)
    add(state.effects.noise.ravel(), in_noise.ravel(), 1.0)
    shift_gradients(state.equations, rise, change, state.equations)
