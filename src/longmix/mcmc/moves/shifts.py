"""The coefficients that a level's effects can make up for, with every curve held as it is."""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import add_shift, score, unit_precision
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, dot, times


@kernel
def draw_shifts(state: ChainState, level: LevelState, rng: Generator) -> None:
    """Only the priors have a say, so each amount is normal."""
    prior = state.prior
    for shift, k in enumerate(level.shifts.coordinate):
        values, rise = level.shifts.values[shift], np.zeros(len(state.coefficients))
        add_shift(level, rise, shift, 1.0)
        information = dot(times(values, values, 1.0), unit_precision(level, level.precision, k, k))
        gradient = dot(values, score(level, k))
        for c in range(len(rise)):
            information += rise[c] * dot(prior.precision[c], rise)
            gradient += rise[c] * (
                dot(prior.precision[c], prior.mean) - dot(prior.precision[c], state.coefficients)
            )
        amount = gradient / information + rng.standard_normal() / math.sqrt(information)
        add(state.coefficients, rise, amount)
        add(level.noise[k], values, -amount)
