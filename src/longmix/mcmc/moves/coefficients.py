"""The coefficients and all the subjects' effects, in one Gibbs step.

Chib and Carlin (1999), "On MCMC sampling in hierarchical longitudinal models".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.equations import add_information_product, add_level_precision
from longmix.mcmc.moves.level import score
from longmix.mcmc.moves.metropolis import draw_normal
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import factor_stack, solve_stack, solve_stack_transposed
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, assign, dot


class Eliminated(NamedTuple):
    """The coefficients' likelihood, with a level's effects integrated out."""

    cross: Floats  # (coefficients, effects, units) the cross information, solved by the effects' factors
    information: Floats  # lower triangle
    gradient: Floats


@kernel
def draw_coefficients_and_effects(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """Draw the coefficients with the effects integrated out, then the effects. Both are drawn as changes."""
    equations = state.equations
    factors, change = factor_effects(state, effects)
    cross, information, gradient = eliminate_effects(state, factors, change)
    add_coefficient_prior(state, information, gradient)
    step = draw_normal(information, gradient, rng)
    # It is NaN by rounding, with a residual scale near 0. The coefficients then stay.
    for c in range(0 if math.isnan(dot(step, step)) else len(step)):
        state.coefficients[c] += step[c]
        add(change.ravel(), cross[c].ravel(), -step[c])
        add(equations.gradient.ravel(), equations.cross_information[c].ravel(), -step[c])
    flat = change.ravel()
    for i in range(len(flat)):
        flat[i] += rng.standard_normal()
    solve_stack_transposed(factors, change)
    add(effects.noise.ravel(), flat, 1.0)
    add_information_product(equations.information, change, -1.0, equations.gradient)


@kernel
def factor_effects(state: ChainState, effects: LevelState) -> tuple[Floats, Floats]:
    """The factors of each unit's conditional precision, and the gradient of its log density solved by them."""
    factors = add_level_precision(effects, effects.precision[0], state.equations.information, 1.0)
    factor_stack(factors)
    whitened = np.empty(effects.noise.shape)
    for a in range(len(whitened)):
        assign(whitened[a], score(effects, a), -1.0)
        add(whitened[a], state.equations.gradient[a], 1.0)
    solve_stack(factors, whitened)
    return factors, whitened


@kernel
def eliminate_effects(state: ChainState, factors: Floats, whitened: Floats) -> Eliminated:
    equations, size = state.equations, len(state.coefficients)
    cross = np.empty(equations.cross_information.shape)
    information, gradient = np.zeros((size, size)), np.empty(size)
    for c in range(size):
        own = cross[c].ravel()
        assign(own, equations.cross_information[c].ravel(), 1.0)
        solve_stack(factors, cross[c])
        gradient[c] = equations.fixed_gradient[c] - dot(own, whitened.ravel())
        for d in range(c + 1):
            information[c, d] = equations.fixed_information[c, d] - dot(own, cross[d].ravel())
    return Eliminated(cross, information, gradient)


@kernel
def add_coefficient_prior(state: ChainState, information: Floats, gradient: Floats) -> None:
    prior = state.prior.precision
    add(information.ravel(), prior.ravel(), 1.0)
    for c in range(len(gradient)):
        gradient[c] += dot(prior[c], state.prior.mean) - dot(prior[c], state.coefficients)
