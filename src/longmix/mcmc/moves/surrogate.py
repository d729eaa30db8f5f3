"""A quadratic in the coefficients and effects that stands in for the observation terms, and what it leaves out.

It is the mean of their Taylor expansions over the warm-up, and is then fixed. It only guides proposals, so a poor
one costs speed and nothing else.
"""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.centres import all_values, shift_gradients
from longmix.mcmc.moves.equations import add_information_product
from longmix.mcmc.moves.terms import (
    Terms,
    add_by_subject,
    fixed_predictor,
    of_term,
    predictor,
    subject_log_densities,
)
from longmix.mcmc.state import ChainState, NormalEquations
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product, assign, dot, times
from longmix.subject.densities import LINEAR, derivatives

_RECENCY = 4  # the mean weights sweep n by n to this power less 1, so that it forgets the start


class AtCoefficients(NamedTuple):
    """Where the effects are zero."""

    t: Floats  # (cells,)
    gradient: Floats  # (effects, subjects) of the surrogate
    value: float  # of the surrogate, for each subject alike


@kernel
def clear_equations(state: ChainState, terms: Terms, rng: Generator) -> None:
    _scale(state.equations, 0.0)


@kernel
def start_surrogate(state: ChainState, terms: Terms, rng: Generator) -> None:
    """Expand it where the values themselves suggest, as a generalised linear model starts."""
    t, rough = fixed_predictor(terms, state.coefficients), terms.cells.rough
    for j in range(len(t)):
        t[j] = t[j] if np.isnan(rough[j]) else rough[j]
    _blend(terms, t, 1.0)


@kernel
def add_surrogate(state: ChainState, terms: Terms, rng: Generator) -> None:
    """To the equations of the normal outcomes."""
    effects, surrogate, equations = all_values(state.effects), terms.surrogate, state.equations
    if state.adaptation[0] > 0:
        t = predictor(terms, fixed_predictor(terms, state.coefficients), effects)
        _blend(terms, t, min(_RECENCY * state.adaptation[0] ** 2, 1.0))
    add(equations.information.ravel(), surrogate.information.ravel(), 1.0)
    add(equations.cross_information.ravel(), surrogate.cross_information.ravel(), 1.0)
    add(equations.fixed_information.ravel(), surrogate.fixed_information.ravel(), 1.0)
    add(equations.gradient.ravel(), surrogate.gradient.ravel(), 1.0)
    add(equations.fixed_gradient, surrogate.fixed_gradient, 1.0)
    shift_gradients(surrogate, state.coefficients, effects, equations)


@kernel
def _scale(equations: NormalEquations, factor: float) -> None:
    for part in (
        equations.information.ravel(),
        equations.cross_information.ravel(),
        equations.fixed_information.ravel(),
        equations.gradient.ravel(),
        equations.fixed_gradient,
    ):
        assign(part, part, factor)


@kernel
def _blend(terms: Terms, t: Floats, rate: float) -> None:
    cells, surrogate = terms.cells, terms.surrogate
    f, at_zero = derivatives(cells.forms, terms.table, t), fixed_predictor(terms, np.zeros(0))
    weights, pulls = np.empty(len(t)), np.empty(len(t))
    for j in range(len(t)):
        weights[j] = -rate * f[2, j]
        pulls[j] = rate * (terms.table[LINEAR, j] + f[1, j]) + weights[j] * (t[j] - at_zero[j])
    _scale(surrogate, 1 - rate)
    for m in range(len(terms.fixed)):
        weight, pull = of_term(cells, m, weights), of_term(cells, m, pulls)
        x, fixed = _columns(terms, m, cells.x, terms.fixed[m], len(surrogate.fixed_gradient))
        z, random = _columns(terms, m, cells.z, terms.random[m], len(surrogate.gradient))
        for a in random:
            add_by_subject(cells, m, times(pull, z[a], 1.0), surrogate.gradient[a])
            weighted = times(weight, z[a], 1.0)
            for b in random:
                if b <= a:
                    add_by_subject(cells, m, times(weighted, z[b], 1.0), surrogate.information[a, b])
            for c in fixed:
                add_by_subject(cells, m, times(weighted, x[c], 1.0), surrogate.cross_information[c, a])
        for c in fixed:
            surrogate.fixed_gradient[c] += dot(pull, x[c])
            weighted = times(weight, x[c], 1.0)
            for d in fixed:
                if d <= c:
                    surrogate.fixed_information[c, d] += dot(weighted, x[d])


@kernel
def _columns(terms: Terms, m: int, columns: Floats, matrix: Floats, size: int) -> tuple[Floats, np.ndarray]:
    """A term's column for each coefficient, or each effect, and which of them are not zero."""
    out = np.zeros((size, terms.cells.spans[m + 1] - terms.cells.spans[m]))
    used, count = np.empty(size, np.int64), 0
    for c in range(size):
        used[count], reached = c, False
        for j in range(len(matrix)):
            if matrix[j, c] != 0:
                add(out[c], of_term(terms.cells, m, columns[j]), matrix[j, c])
                reached = True
        count += reached
    return out, used[:count]


@kernel
def at_coefficients(terms: Terms, coefficients: Floats) -> AtCoefficients:
    surrogate = terms.surrogate
    gradient, value = np.empty(surrogate.gradient.shape), dot(coefficients, surrogate.fixed_gradient)
    assign(gradient.ravel(), surrogate.gradient.ravel(), 1.0)
    for c in range(len(coefficients)):
        add(gradient.ravel(), surrogate.cross_information[c].ravel(), -coefficients[c])
        row = surrogate.fixed_information[c]
        value -= coefficients[c] * (dot(coefficients[:c], row) + coefficients[c] * row[c] / 2)
    return AtCoefficients(
        fixed_predictor(terms, coefficients), gradient, value / terms.cells.subjects.shape[1]
    )


@kernel
def remainders(terms: Terms, at: AtCoefficients, effects: Floats) -> Floats:
    """(subjects,) the log density of the terms, less the surrogate."""
    out, slopes = subject_log_densities(terms, at.t, effects), np.empty(effects.shape)
    assign(slopes.ravel(), at.gradient.ravel(), 1.0)
    add_information_product(terms.surrogate.information, effects, -0.5, slopes)
    for a in range(len(effects)):
        add_product(out, slopes[a], effects[a], -1.0)
    for i in range(len(out)):
        out[i] -= at.value
    return out
