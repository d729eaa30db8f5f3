"""Centres as a level above the subjects.

With the subjects' effects integrated out, the centres have normal equations of the same form as the subjects' own.
So they get a state of their own, whose units are centres, and take the same moves.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.coefficients import eliminate_effects, factor_effects
from longmix.mcmc.moves.equations import add_information_product
from longmix.mcmc.moves.level import values
from longmix.mcmc.state import ChainState, LevelState, NormalEquations
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.cholesky import solve_stack, solve_stack_transposed
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product, assign, dot, scaled


@dataclass(frozen=True, eq=False)
class Nesting:
    """Where a level's effects lie among all those that a subject has, and how the ones below it follow."""

    whole: ChainState  # a subject's own effects come first in it, and then copies of their centre's
    subjects: ChainState
    first: int  # the level's first place
    owner: Ints  # (subjects,) each one's unit of the level
    coefficients: Floats  # as they were when the effects below were integrated out
    following: (
        Floats  # (coefficients and the level's effects, effects below, subjects) the slopes of their means
    )
    drawn: Floats  # (effects, units) a part of the trace, if the units are centres


@kernel
def narrow_equations(subjects: ChainState, centres: Nesting, rng: Generator) -> None:
    """The subjects' own part of the whole equations. The gradients share their memory."""
    own, whole = subjects.equations, centres.whole.equations
    for a in range(centres.first):
        for b in range(a + 1):
            assign(own.information[a, b], whole.information[a, b], 1.0)
        for c in range(len(subjects.coefficients)):
            assign(own.cross_information[c, a], whole.cross_information[c, a], 1.0)


@kernel
def narrow_columns(subjects: ChainState, centres: Nesting, rng: Generator) -> None:
    """Their random columns, after the rows have been rescaled."""
    whole, count = centres.whole.data, 0
    for a in range(len(whole.z)):
        if whole.z_effect[a] < centres.first:
            assign(subjects.data.z[count], whole.z[a], 1.0)
            count += 1


@kernel
def eliminate_subjects(state: ChainState, centres: Nesting, rng: Generator) -> None:
    """The centres' equations."""
    whole, own, first, p = centres.whole.equations, state.equations, centres.first, len(state.coefficients)
    factors, whitened = factor_effects(centres.subjects, centres.subjects.effects)
    cross, information, gradient = eliminate_effects(centres.subjects, factors, whitened)
    assign(own.fixed_information.ravel(), information.ravel(), 1.0)
    assign(own.fixed_gradient, gradient, 1.0)
    assign(centres.coefficients, state.coefficients, 1.0)
    solved = centres.following
    assign(solved[:p].ravel(), cross.ravel(), 1.0)
    for j in range(len(own.gradient)):
        for a in range(first):
            assign(solved[p + j, a], whole.information[first + j, a], 1.0)
        solve_stack(factors, solved[p + j])
        _sum_rest(centres.owner, whole.gradient[first + j], solved[p + j], whitened, own.gradient[j])
        for c in range(p):
            entry = whole.cross_information[c, first + j]
            _sum_rest(centres.owner, entry, solved[p + j], solved[c], own.cross_information[c, j])
        for k in range(j + 1):
            entry = whole.information[first + j, first + k]
            _sum_rest(centres.owner, entry, solved[p + j], solved[p + k], own.information[j, k])
    for c in range(len(solved)):
        solve_stack_transposed(factors, solved[c])
    assign(solved.ravel(), solved.ravel(), -1.0)


@kernel
def _sum_rest(owner: Ints, entry: Floats, left: Floats, right: Floats, out: Floats) -> None:
    """An entry of each subject's Schur complement, summed by centre."""
    rest = scaled(entry, 1.0)
    for a in range(len(left)):
        add_product(rest, left[a], right[a], -1.0)
    sum_by_owner(owner, rest, out)


@kernel
def sum_by_owner(owner: Ints, by_subject: Floats, out: Floats) -> None:
    out.fill(0.0)
    for i in range(len(owner)):
        out[owner[i]] += by_subject[i]


@kernel
def pass_down(state: ChainState, centres: Nesting, rng: Generator) -> None:
    """Hand the centres' new effects, and the coefficients, to their subjects."""
    level, whole, own = state.effects, centres.whole, all_values(state.effects)
    change, rise = whole_effects(centres, state.coefficients, own), scaled(state.coefficients, 1.0)
    add(change.ravel(), all_values(whole.effects).ravel(), -1.0)
    add(rise, centres.coefficients, -1.0)
    shift_gradients(whole.equations, rise, change, whole.equations)
    add(whole.effects.noise.ravel(), change.ravel(), 1.0)
    assign(centres.coefficients, state.coefficients, 1.0)
    assign(centres.drawn.ravel(), own.ravel(), 1.0)
    below = len(whole.effects.df) - len(level.df)
    for block in range(len(level.df)):
        for i in range(len(centres.owner)):
            whole.effects.weights[below + block, i] = level.weights[block, centres.owner[i]]


@kernel
def all_values(level: LevelState) -> Floats:
    """(size, units)"""
    out = np.empty(level.noise.shape)
    for a in range(len(out)):
        assign(out[a], values(level, a), 1.0)
    return out


@kernel
def whole_effects(nesting: Nesting, coefficients: Floats, own: Floats) -> Floats:
    """(effects, subjects) at these coefficients, and these effects of the level."""
    out, following, owner = all_values(nesting.whole.effects), nesting.following, nesting.owner
    for c in range(len(coefficients) if nesting.first else 0):
        add(out[: nesting.first].ravel(), following[c].ravel(), coefficients[c] - nesting.coefficients[c])
    change = np.empty(len(owner))
    for j in range(len(own)):
        row = out[nesting.first + j]
        for i in range(len(owner)):
            change[i] = own[j, owner[i]] - row[i]
        add(row, change, 1.0)
        for a in range(nesting.first):
            add_product(out[a], following[len(coefficients) + j, a], change, 1.0)
    return out


@kernel
def shift_gradients(of: NormalEquations, rise: Floats, change: Floats, out: NormalEquations) -> None:
    """Add to `out` what a rise in the coefficients, and a change in the effects, do to the gradients `of`."""
    add_information_product(of.information, change, -1.0, out.gradient)
    for c in range(len(rise)):
        cross = of.cross_information[c].ravel()
        add(out.gradient.ravel(), cross, -rise[c])
        out.fixed_gradient[c] -= dot(cross, change.ravel())
        for d in range(len(rise)):
            out.fixed_gradient[c] -= of.fixed_information[max(c, d), min(c, d)] * rise[d]
