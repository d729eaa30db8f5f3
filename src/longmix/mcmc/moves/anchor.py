"""Moves for residuals that are almost pure half-normals, so that their edge pins the effects and the scales.

All standardised noise is held, and the residuals' half-normals take up each change. That would soon push one
below zero, so each subject's intercept is integrated out.
"""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.intercepts import Line, draw_intercepts, intercept_line, log_masses
from longmix.mcmc.moves.level import (
    SHARP,
    is_sharp,
    refresh_precision,
    root_log_prior,
    score,
    skew_log_prior,
    unit_precision,
)
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log, skew_mean
from longmix.numerics.variates import uniforms
from longmix.numerics.vectors import add, add_product, add_to_rows, add_to_subjects, assign, dot, scaled

_STEPS = 4


@kernel
def move_anchored(chain: Chain, residuals: LevelState, rng: Generator) -> None:
    for k in range(len(chain.y)):
        if chain.anchors[k] < 0 or not is_sharp(residuals, k):
            continue
        line = intercept_line(chain, k)
        _move_residual_scale(chain, line, k, rng)
        current = _log_density(chain, line, k, residuals.halves[k], 0.0)
        for a in range(len(chain.z)):
            if chain.z_outcome[a] == k and chain.z_effect[a] != chain.anchors[k]:
                current = _move_effect(chain, line, a, current, rng)
        draw_intercepts(chain, line, k, rng)


@kernel
def _move_residual_scale(chain: Chain, line: Line, k: int, rng: Generator) -> None:
    """The sign of each subject's noise is summed out too, which cancels its first-order pull on the scale."""
    level, odds = chain.residuals, _mirror_log_odds(chain, k)
    unit, steps = abs(level.skew[k]) / math.sqrt(level.scale[k, k]), level.anchor_steps[k]
    factor = 1.0
    current, mirrored = _either_sign(level, line, k, factor, odds)
    for _ in range(_STEPS):
        trial = abs(factor + propose(steps[k], rng) * unit)
        proposed, shares = _either_sign(level, line, k, trial, odds)
        accepted = accept(proposed - current, rng) and trial <= SHARP * unit
        steps[k] = tune(chain, steps[k], accepted)
        if accepted:
            factor, current, mirrored = trial, proposed, shares
    signs = uniforms(len(odds), rng)
    for i in range(len(signs)):
        signs[i] = -1.0 if signs[i] < mirrored[i] else 1.0
    noise, signed = level.noise[k], np.zeros(len(level.pattern))
    add_to_rows(chain.slots, signed, noise, signs, 1.0)
    add(level.halves[k], noise, 1 / level.skew[k])
    add(level.halves[k], signed, -factor / level.skew[k])
    assign(noise, signed, 1.0)
    _apply_row(level, k, k, factor - 1, _add_row(level, k, k, factor - 1)[0])


@kernel
def _mirror_log_odds(chain: Chain, k: int) -> Floats:
    """(subjects,) what the other outcomes' noise says for a change in the sign of this one's."""
    level, out = chain.residuals, np.zeros(len(chain.mode_counts))
    if len(chain.y) > 1:
        others = score(level, k)
        add_product(others, unit_precision(level, level.precision, k, k), level.noise[k], -1.0)
        add_to_subjects(chain.slots, out, others, level.noise[k], 2.0)
    return out


@kernel
def _either_sign(level: LevelState, line: Line, k: int, factor: float, odds: Floats) -> tuple[float, Floats]:
    """The log density of a factor on noise k, and each subject's chance that it is mirrored."""
    halves, noise, skew = level.halves[k], level.noise[k], level.skew[k]
    same = log_masses(line, halves, noise, (1 - factor) / skew)
    mirrored = log_masses(line, halves, noise, (1 + factor) / skew)
    total = _add_row(level, k, k, factor - 1)[1] - math.log(factor)
    for i in range(len(same)):
        mirror = mirrored[i] + odds[i]
        both = max(same[i], mirror) + log(1 + exp(-abs(same[i] - mirror)))
        total, mirrored[i] = total + both, exp(mirror - both)
    return total, mirrored


@kernel
def _log_density(chain: Chain, line: Line, k: int, speeds: Floats, step: float) -> float:
    return dot(log_masses(line, chain.residuals.halves[k], speeds, step), chain.effects.seen[0])


@kernel
def _move_effect(chain: Chain, line: Line, link: int, current: float, rng: Generator) -> float:
    """Add to an effect a multiple of each noise in its block but the intercept's, then of its half-normal."""
    level, k, a, size = chain.effects, chain.z_outcome[link], chain.z_effect[link], len(chain.effects.block)
    halves, steps = chain.residuals.halves[k], level.anchor_steps[a]
    for j in range(size + level.skewed):
        if j < size and (j == chain.anchors[k] or level.block[j] != level.block[a]):
            continue
        step = propose(steps[j], rng) * level.spread[a]
        if j < size:
            step /= math.sqrt(level.scale[j, j])
            source, (scale, log_ratio) = level.noise[j], _add_row(level, a, j, step)
            log_ratio -= math.log(abs(1 + step)) * (j == a)
        else:
            source, scale = scaled(level.seen[a], -skew_mean(level.df[level.block[a]])), level.scale
            add(source, level.halves[a], 1.0)
            log_ratio = skew_log_prior(level, a, level.skew[a] + step) - skew_log_prior(
                level, a, level.skew[a]
            )
        speeds = np.zeros(len(halves))
        add_to_rows(chain.slots, speeds, chain.z[link], source, -1 / chain.residuals.skew[k])
        proposed = _log_density(chain, line, k, speeds, step)
        accepted = accept(proposed - current + log_ratio, rng)
        steps[j] = tune(chain, steps[j], accepted)
        if accepted:
            current = proposed
            add(halves, speeds, step)
            if j < size:
                _apply_row(level, a, j, step, scale)
            else:
                level.skew[a] += step
    return current


@kernel
def _add_row(level: LevelState, k: int, j: int, step: float) -> tuple[Floats, float]:
    """The scale once noise k gains a multiple of noise j, and the log ratio of its priors, with the Jacobian."""
    scale = np.empty(level.scale.shape)
    assign(scale.ravel(), level.scale.ravel(), 1.0)
    add(scale[k], level.scale[j], step)
    for m in range(len(scale)):
        scale[m, k] += step * scale[m, j]
    log_ratio = root_log_prior(level, cholesky(scale)) - root_log_prior(level, cholesky(level.scale))
    return scale, log_ratio + (level.scale_prior[k, 2] + 1) * math.log(abs(1 + step * (j == k)))


@kernel
def _apply_row(level: LevelState, k: int, j: int, step: float, scale: Floats) -> None:
    add(level.noise[k], level.noise[j], step)
    assign(level.scale.ravel(), scale.ravel(), 1.0)
    refresh_precision(level)
