"""The values behind the censored cells, which the other moves then take as measured."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.variates import normals_above, normals_between, uniforms


@dataclass(frozen=True, eq=False)
class Limits:
    spans: Ints  # (normal outcomes + 1,) where each one's censored cells start
    rows: Ints  # (cells,)
    sides: Floats  # 1 where the value lies above its limit, and -1 where below
    room: Floats  # how far beyond it the present value lies, in the data's units
    inverse_sd: Floats  # (normal outcomes, rows) what each row has been multiplied by


@kernel
def draw_censored(state: ChainState, limits: Limits, rng: Generator) -> None:
    """An outcome at a time, given the others at its visit: its noise, and then its half-normal."""
    for k in range(len(limits.spans) - 1):
        _draw_noise(state, limits, k, rng)
        if state.residuals.skewed:
            _draw_half_normals(state, limits, k, rng)


@kernel
def _draw_noise(state: ChainState, limits: Limits, k: int, rng: Generator) -> None:
    level, first, count = state.residuals, limits.spans[k], limits.spans[k + 1] - limits.spans[k]
    noise, weights, precision, pattern = level.noise, level.weights, level.precision, level.units.pattern
    roots, present, lowers = np.empty(count), np.empty(count), np.empty(count)
    for n in range(count):
        row, pull = limits.rows[first + n], 0.0
        for j in range(len(noise)):
            pull += precision[pattern[row], k, j] * noise[j, row]
        own = precision[pattern[row], k, k]
        roots[n] = math.sqrt(own * weights[level.block[k], row])
        present[n] = limits.sides[first + n] * pull / own * roots[n]
        lowers[n] = present[n] - limits.room[first + n] * limits.inverse_sd[k, row] * roots[n]
    drawn = normals_above(lowers, uniforms(count, rng))
    for n in range(count):
        drawn[n] = limits.sides[first + n] * (drawn[n] - present[n]) / roots[n]
        noise[k, limits.rows[first + n]] += drawn[n]
    _raise_values(state, limits, k, drawn)


@kernel
def _draw_half_normals(state: ChainState, limits: Limits, k: int, rng: Generator) -> None:
    level, first, count = state.residuals, limits.spans[k], limits.spans[k + 1] - limits.spans[k]
    half_normals, weights, skew = level.half_normals[k], level.weights[level.block[k]], level.skew[k]
    lowers, uppers = np.zeros(count), np.full(count, np.inf)
    for n in range(count if skew != 0 else 0):
        row, slope = limits.rows[first + n], limits.sides[first + n] * skew
        edge = half_normals[row] - limits.room[first + n] * limits.inverse_sd[k, row] / slope
        if slope > 0:
            lowers[n] = max(edge, 0.0) * math.sqrt(weights[row])
        else:
            uppers[n] = edge * math.sqrt(weights[row])
    drawn = normals_between(lowers, uppers, uniforms(count, rng))
    for n in range(count):
        row = limits.rows[first + n]
        new = drawn[n] / math.sqrt(weights[row])
        drawn[n], half_normals[row] = skew * (new - half_normals[row]), new
    _raise_values(state, limits, k, drawn)


@kernel
def _raise_values(state: ChainState, limits: Limits, k: int, rises: Floats) -> None:
    y, room, first = state.data.y[k], limits.room, limits.spans[k]
    for n in range(len(rises)):
        row = limits.rows[first + n]
        y[row] += rises[n]
        room[first + n] = max(
            room[first + n] + limits.sides[first + n] * rises[n] / limits.inverse_sd[k, row], 0.0
        )
