"""The normal equations of the coefficients and effects, and the residuals' noise from which they follow."""

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.level import score, unit_precision, values
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import LOG_2PI, log, skew_mean
from longmix.numerics.vectors import add, add_product, add_to_rows, add_to_subjects, assign, dot, times
from longmix.subject.information import add_information


@kernel
def refresh_noise(state: ChainState, residuals: LevelState, rng: Generator) -> None:
    """Recompute the residuals' noise, after a change to the coefficients or the effects."""
    data = state.data
    for k in range(len(data.y)):
        noise, y = residuals.noise[k], data.y[k]
        half_normals, seen = residuals.half_normals[k], residuals.units.seen[k]
        assign(noise, y, 1.0)
        for c in range(data.spans[k], data.spans[k + 1]):
            add(noise, fixed_column(state, k, c), -state.coefficients[c])
        for a in range(len(data.z)):
            if data.z_outcome[a] == k:
                effect = values(state.effects, data.z_effect[a])
                add_to_rows(data.slots, noise, data.z[a], effect, -state.loadings[k])
        skew, centre = residuals.skew[k], skew_mean(residuals.df[residuals.block[k]])
        for i in range(len(noise)):
            noise[i] = seen[i] * (noise[i] - skew * (half_normals[i] - centre))


@kernel
def conditional_deviance(state: ChainState) -> float:
    """-2 log density of the outcomes, given all the latent variables."""
    residuals = state.residuals
    total = dot(residuals.units.pattern_counts, residuals.log_det)
    for k in range(len(residuals.noise)):
        total += dot(residuals.noise[k], score(residuals, k))
    for block in range(len(residuals.units.cells)):
        cells, weights = residuals.units.cells[block], residuals.weights[block]
        for i in range(len(cells)):
            total += cells[i] * (LOG_2PI - log(weights[i]))
    return total


@kernel
def equations_from_rows(state: ChainState, residuals: LevelState, rng: Generator) -> None:
    """The information and the gradients, by passes over the rows."""
    equations = state.equations
    equations.information.fill(0.0)
    equations.cross_information.fill(0.0)
    add_subjects_information(state, residuals.precision, equations.information)
    for k in range(len(state.data.y)):
        for j in range(len(state.data.y)):
            if residuals.block[k] == residuals.block[j]:
                precision = unit_precision(residuals, residuals.precision, k, j)
                _add_cross_information(state, k, j, precision)
                if j <= k:
                    _set_fixed_information(state, k, j, precision)
    _set_gradients(state, residuals)


@kernel
def equations_from_products(state: ChainState, residuals: LevelState, rng: Generator) -> None:
    """The same from stored cross-products, for one outcome whose weights are equal within subjects."""
    equations = state.equations
    precision = unit_precision(residuals, residuals.precision, 0, 0)  # its first slot is one row a subject
    equations.information.fill(0.0)
    equations.cross_information.fill(0.0)
    for a in range(len(equations.information)):
        for b in range(a + 1):
            add_product(equations.information[a, b], state.data.zz[a, b], precision, 1.0)
        for c in range(len(state.coefficients)):
            add_product(equations.cross_information[c, a], state.data.xz[c, a], precision, 1.0)
    if residuals.df[0] < np.inf:
        _set_fixed_information(state, 0, 0, precision)
    else:  # the columns are orthonormal
        for c in range(len(state.coefficients)):
            equations.fixed_information[c, c] = precision[0]
    _set_gradients(state, residuals)


@kernel
def fixed_column(state: ChainState, k: int, coefficient: int) -> Floats:
    return state.data.x[state.data.x_first[k] + coefficient - state.data.spans[k]]


@kernel
def add_subjects_information(state: ChainState, table: Floats, out: Floats) -> None:
    """Add the lower triangle of Z' P Z to each subject, with the rows' matrices P given by pattern."""
    residuals, data = state.residuals, state.data
    for k in range(len(data.y)):
        for j in range(len(data.y)):
            if residuals.block[k] == residuals.block[j]:
                precision = unit_precision(residuals, table, k, j)
                loadings = state.loadings[k] * state.loadings[j]
                if loadings != 1:
                    assign(precision, precision, loadings)
                left, right = (
                    slice(data.z_spans[k], data.z_spans[k + 1]),
                    slice(data.z_spans[j], data.z_spans[j + 1]),
                )
                z, effect = data.z, data.z_effect
                add_information(out, data.slots, precision, z[left], effect[left], z[right], effect[right])


@kernel
def add_projection(state: ChainState, k: int, rows: Floats, out: Floats) -> None:
    """Add Z' times a value on each of outcome k's rows to `out` (effects, subjects)."""
    data = state.data
    for a in range(len(data.z)):
        if data.z_outcome[a] == k:
            add_to_subjects(data.slots, out[data.z_effect[a]], data.z[a], rows, state.loadings[k])


@kernel
def _add_cross_information(state: ChainState, k: int, j: int, precision: Floats) -> None:
    for c in range(state.data.spans[j], state.data.spans[j + 1]):
        add_projection(
            state, k, times(precision, fixed_column(state, j, c), 1.0), state.equations.cross_information[c]
        )


@kernel
def _set_fixed_information(state: ChainState, k: int, j: int, precision: Floats) -> None:
    data = state.data
    for c in range(data.spans[k], data.spans[k + 1]):
        weighted = times(precision, fixed_column(state, k, c), 1.0)
        for d in range(data.spans[j], min(data.spans[j + 1], c + 1)):
            state.equations.fixed_information[c, d] = dot(weighted, fixed_column(state, j, d))


@kernel
def _set_gradients(state: ChainState, residuals: LevelState) -> None:
    data, equations = state.data, state.equations
    equations.gradient.fill(0.0)
    for k in range(len(data.y)):
        rows = score(residuals, k)
        add_projection(state, k, rows, equations.gradient)
        for c in range(data.spans[k], data.spans[k + 1]):
            equations.fixed_gradient[c] = dot(rows, fixed_column(state, k, c))


@kernel
def add_information_product(information: Floats, vectors: Floats, factor: float, out: Floats) -> None:
    """Add each subject's information times its vector, times a factor, to `out` (effects, subjects)."""
    for a in range(len(out)):
        for b in range(len(out)):
            add_product(out[a], information[max(a, b), min(a, b)], vectors[b], factor)


@kernel
def add_level_precision(effects: LevelState, matrix: Floats, information: Floats, factor: float) -> Floats:
    """A multiple of each subject's information, plus a block-diagonal matrix times the subject's weights."""
    out = np.empty(information.shape)
    for a in range(len(out)):
        for b in range(a + 1):
            assign(out[a, b], information[a, b], factor)
            add(out[a, b], effects.weights[effects.block[a]], matrix[a, b])
    return out
