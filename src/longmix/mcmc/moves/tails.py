"""Each block's degrees of freedom, with its weights integrated out, and then the weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import (
    add_lift,
    coefficient_log_prior,
    score,
    stretch,
    stretched_log_prior,
    unit_precision,
)
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.state import Chain, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import log, skew_mean
from longmix.numerics.variates import gammas
from longmix.numerics.vectors import add, add_to_subjects, assign

_STEPS = 4


class _Squares(NamedTuple):
    """The sum of squares under each weight, as a quadratic in the drift of c(df) times the block's stretch.

    The drift moves every value by its skew. A constant lift takes that up; with none, the noise must.
    """

    constant: Floats  # (owners,)
    linear: Floats
    quadratic: Floats
    lift: Floats  # (coefficients,) their change per unit of drift


@kernel
def move_tails(chain: Chain, level: LevelState, rng: Generator) -> None:
    for block in range(len(level.df)):
        squares = _squares(level, block)
        df, log_factor = _walk(chain, level, block, squares, rng)
        drift = _drift(level, block, df, log_factor)
        add(chain.coefficients, squares.lift, drift)
        for k in range(len(level.block)):
            if level.block[k] == block and level.skewed:
                assign(level.halves[k], level.halves[k], math.exp(-log_factor))
                if level.constant_lift[k] < 0:
                    add(level.noise[k], level.seen[k], level.skew[k] * drift)
        level.df[block] = df
        stretch(level, block, math.exp(log_factor))
        _draw_weights(level, block, _rates(squares, df, log_factor, drift), rng)


@kernel
def _walk(
    chain: Chain, level: LevelState, block: int, squares: _Squares, rng: Generator
) -> tuple[float, float]:
    """Steps in df, along the ridge on which a t's scale is orthogonal to it, and in the scale alone."""
    lower, steps, cells = level.df_prior[block, 0], level.tail_steps[block], level.cells[block]
    total = 0.0
    for count in cells:
        total += count
    size = total * (1 + level.skewed) / len(cells)
    df, log_factor = level.df[block], 0.0
    current = _log_density(chain, level, block, squares, df, log_factor)
    for turn in range(_STEPS):
        kind = 1 if turn == 1 else 0
        step = propose(steps[kind], rng)
        new_df = df if kind else lower + (df - lower) * math.exp(step)
        new_factor = log_factor + (
            step if kind else (math.log1p(size / df) - math.log1p(size / new_df)) / size
        )
        proposed = _log_density(chain, level, block, squares, new_df, new_factor)
        accepted = accept(proposed - current, rng)
        steps[kind] = tune(chain, steps[kind], accepted)
        if accepted:
            df, log_factor, current = new_df, new_factor, proposed
    return df, log_factor


@kernel
def _log_density(
    chain: Chain, level: LevelState, block: int, squares: _Squares, df: float, log_factor: float
) -> float:
    """With respect to log(df - lower bound) and the log of the stretch."""
    drift, terms = _drift(level, block, df, log_factor), 1.0 + level.skewed
    coefficients = np.empty(len(squares.lift))
    assign(coefficients, squares.lift, drift)
    add(coefficients, chain.coefficients, 1.0)
    excess = df - level.df_prior[block, 0]
    total = level.df_prior[block, 1] * math.log(excess) - level.df_prior[block, 2] * excess
    total += coefficient_log_prior(chain, coefficients) + stretched_log_prior(level, block, log_factor)
    counts, each = level.cell_counts[block], df / 2 * math.log(df / 2) - math.lgamma(df / 2)
    for n in range(len(counts)):
        if counts[n]:
            total += counts[n] * (each + math.lgamma((df + terms * n) / 2) - terms * n * log_factor)
    rates, cells = _rates(squares, df, log_factor, drift), level.cells[block]
    for i in range(len(rates)):
        total -= (df + terms * cells[i]) / 2 * log(rates[i])
    return total


@kernel
def _drift(level: LevelState, block: int, df: float, log_factor: float) -> float:
    return math.exp(log_factor) * skew_mean(df) - skew_mean(level.df[block])


@kernel
def _rates(squares: _Squares, df: float, log_factor: float, drift: float) -> Floats:
    """Of each weight's gamma conditional."""
    constant, linear, quadratic, _ = squares
    shrink, out = math.exp(-2 * log_factor), np.empty(len(constant))
    for i in range(len(out)):
        out[i] = (df + shrink * (constant[i] + drift * (linear[i] + drift * quadratic[i]))) / 2
    return out


@kernel
def _squares(level: LevelState, block: int) -> _Squares:
    owners, slots, skew = level.cells.shape[1], level.owners, level.skew
    level.weights[block].fill(1.0)  # they are integrated out, and drawn again before anything reads them
    out = _Squares(np.zeros(owners), np.zeros(owners), np.zeros(owners), np.zeros(len(level.reach)))
    for k in range(len(skew)):
        if level.block[k] != block:
            continue
        rows = score(level, k)
        add_to_subjects(slots, out.constant, rows, level.noise[k], 1.0)
        if not level.skewed:
            continue
        add_to_subjects(slots, out.constant, level.halves[k], level.halves[k], 1.0)
        if level.constant_lift[k] >= 0:
            add_lift(level, out.lift, level.constant_lift[k], skew[k])
            continue
        add_to_subjects(slots, out.linear, rows, level.seen[k], 2 * skew[k])
        for j in range(len(skew)):
            if level.constant_lift[j] < 0:
                precision = unit_precision(level, level.precision, k, j)
                add_to_subjects(slots, out.quadratic, precision, level.seen[k], skew[k] * skew[j])
    return out


@kernel
def _draw_weights(level: LevelState, block: int, rates: Floats, rng: Generator) -> None:
    weights, cells, slots = level.weights[block], level.cells[block], level.owners
    df, terms, shapes = level.df[block], 1.0 + level.skewed, np.empty(len(rates))
    for i in range(len(rates)):
        shapes[i] = (df + terms * cells[i]) / 2
    drawn = gammas(shapes, rng)
    for i in range(len(rates)):
        weights[i] = drawn[i] / rates[i]
    for j in range(1, len(slots) - 1):
        assign(weights[slots[j] : slots[j + 1]], weights, 1.0)
