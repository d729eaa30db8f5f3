"""Processes in continuous time. Given the residuals' half-normals and weights, the filter integrates them out.

So their parameters, the coefficients and the effects all move without them. They are then drawn again, for the
residuals' moves: Durbin and Koopman (2002), "A simple and efficient simulation smoother".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.coefficients import factor_effects
from longmix.mcmc.moves.equations import fixed_column
from longmix.mcmc.moves.filter import SlotGains, SlotSystem, add_smoothed_shocks, gains, states_from, whiten
from longmix.mcmc.moves.level import cholesky_log_prior, refresh_precision
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.moves.spread import Spreads, shift_spread
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.cholesky import cholesky
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, skew_mean, sum_logs
from longmix.numerics.vectors import add, add_product, add_to_subjects, assign, dot, scaled, times

_OVERSHOOT = 1.9


@dataclass(frozen=True, eq=False)
class Processes:
    values: Floats  # the logs of the variances and rates; each process has one of each for every group
    prior: Floats  # (values, 3) for a variance 1, df and scale; for a rate 0, and the mean and SD of its log
    variance: Ints  # (states,) the place of the first group's
    rate: Ints  # the same, or -1
    outcome: Ints  # (states,) whose level it adds to, or -1
    n_groups: int
    group: Ints  # (rows,)
    gaps: Floats  # (rows,) infinite at a subject's first
    unit: Floats  # (4, states, rows) decay, drift, shock and cross at a variance of 1, where there is no rate
    inverse_sd: Floats  # (normal outcomes, rows) what each row has been multiplied by
    paths: Floats  # (normal outcomes, rows) in the data's units. The chain's outcomes have them taken off.
    collapsed: bool  # whether the parameters' steps integrate the subjects' effects out too
    directions: Floats  # (steps, values and normal outcomes) the last are the logs of the residuals' scales
    steps: Floats


@dataclass(frozen=True, eq=False)
class CollapsedSpread:
    spreads: Spreads
    processes: Processes
    steps: Floats


@kernel
def walk_processes(state: ChainState, processes: Processes, rng: Generator) -> None:
    level, size = state.residuals, len(processes.values)
    current = _log_density(state, processes)
    for n in range(len(processes.steps)):
        values, scale = scaled(processes.values, 1.0), scaled(level.scale.ravel(), 1.0)
        change, jacobian = scaled(processes.directions[n], propose(processes.steps[n], rng)), 0.0
        add(processes.values, change, 1.0)
        for k in range(len(level.scale)):
            jacobian += (level.prior.scale[k, 2] + 1) * change[size + k]
            for j in range(len(level.scale)):
                level.scale[k, j] *= math.exp(change[size + k] + change[size + j])
        refresh_precision(level)
        proposed = _log_density(state, processes)
        accepted = accept(proposed - current + jacobian, rng)
        processes.steps[n] = tune(state, processes.steps[n], accepted)
        if accepted:
            current = proposed
        else:
            assign(processes.values, values, 1.0)
            assign(level.scale.ravel(), scale, 1.0)
    refresh_precision(level)


@kernel
def _log_density(state: ChainState, processes: Processes) -> float:
    level, roots = state.residuals, _precision_roots(state.residuals)
    system, found, residuals, total = _filter(state, processes, roots)
    total += (
        cholesky_log_prior(level, cholesky(level.scale)) - dot(level.units.pattern_counts, level.log_det) / 2
    )
    for j in range(len(processes.values)):
        value, first, second = processes.values[j], processes.prior[j, 1], processes.prior[j, 2]
        if processes.prior[j, 0]:
            total += value / 2 - (first + 1) / 2 * math.log1p(math.exp(value) / (first * second * second))
        else:
            total -= ((value - first) / second) ** 2 / 2
    if processes.collapsed:
        _set_effects_equations(state, system, found, roots, residuals)
        factors, whitened = factor_effects(state, state.effects)
        total += dot(whitened.ravel(), whitened.ravel()) / 2
        for a in range(len(factors)):
            total += sum_logs(factors[a, a])
    return total


@kernel
def walk_collapsed_spread(state: ChainState, both: CollapsedSpread, rng: Generator) -> None:
    """The coefficients of the log residual SD. Drawn processes would fix the residuals, and so pin them."""
    spreads, roots = both.spreads, _precision_roots(state.residuals)
    current = _filter(state, both.processes, roots)[-1]
    for k in range(len(spreads.spans) - 1):
        for j in range(spreads.spans[k], spreads.spans[k + 1]):
            step = propose(both.steps[j], rng)
            gain = shift_spread(state, spreads, k, j, step)
            proposed = _filter(state, both.processes, roots)[-1]
            accepted = accept(proposed - current + gain, rng)
            both.steps[j] = tune(state, both.steps[j], accepted)
            if accepted:
                current = proposed
            else:
                shift_spread(state, spreads, k, j, -step)


@kernel
def _filter(
    state: ChainState, processes: Processes, roots: Floats
) -> tuple[SlotSystem, SlotGains, Floats, float]:
    """With the whitened residuals, and last their log-likelihood but for the determinant of `roots`."""
    system = _system(state, processes, roots)
    found, residuals = gains(system), _residuals(state, processes, roots)
    whiten(system, found, residuals)
    total = sum_logs(found.roots.ravel()) - dot(residuals.ravel(), residuals.ravel()) / 2
    return system, found, residuals, total


@kernel
def equations_from_filter(state: ChainState, processes: Processes, rng: Generator) -> None:
    data, equations, roots = state.data, state.equations, _precision_roots(state.residuals)
    system, found, residuals, _ = _filter(state, processes, roots)
    z = _set_effects_equations(state, system, found, roots, residuals)
    x = np.zeros((data.spans[len(data.y)], len(data.y), data.y.shape[1]))
    for k in range(len(data.y)):
        for c in range(data.spans[k], data.spans[k + 1]):
            _add_decorrelated(roots, k, fixed_column(state, k, c), 1.0, x[c])
            whiten(system, found, x[c])
            equations.fixed_gradient[c] = dot(x[c].ravel(), residuals.ravel())
            for d in range(c + 1):
                equations.fixed_information[c, d] = dot(x[c].ravel(), x[d].ravel())
            for a in range(len(z)):
                _set_products(system, x[c], z[a], equations.cross_information[c, a])


@kernel
def _set_effects_equations(
    state: ChainState, system: SlotSystem, found: SlotGains, roots: Floats, residuals: Floats
) -> Floats:
    """Returns the effects' whitened columns."""
    data, equations = state.data, state.equations
    z = np.zeros((len(equations.gradient), len(data.y), data.y.shape[1]))
    for a in range(len(data.z)):
        k = data.z_outcome[a]
        _add_decorrelated(roots, k, data.z[a], state.loadings[k], z[data.z_effect[a]])
    for a in range(len(z)):
        whiten(system, found, z[a])
        _set_products(system, z[a], residuals, equations.gradient[a])
        for b in range(a + 1):
            _set_products(system, z[a], z[b], equations.information[a, b])
    return z


@kernel
def _set_products(system: SlotSystem, left: Floats, right: Floats, out: Floats) -> None:
    out.fill(0.0)
    for k in range(len(left)):
        add_to_subjects(system.slots, out, left[k], right[k], 1.0)


@kernel
def draw_processes(state: ChainState, processes: Processes, rng: Generator) -> None:
    level, roots = state.residuals, _precision_roots(state.residuals)
    system = _system(state, processes, roots)
    found, residuals, shocks = gains(system), _residuals(state, processes, roots), _draw_shocks(system, rng)
    for k in range(len(level.skew) * level.skewed):
        _draw_skew(level, k, system, found, roots, residuals, rng)
    states, flat = states_from(system, shocks), residuals.ravel()
    for i in range(len(flat)):
        flat[i] -= rng.standard_normal()
    for k in range(len(residuals)):
        for a in range(len(states)):
            add_product(residuals[k], system.loading[k, a], states[a], -1.0)
    whiten(system, found, residuals)
    add_smoothed_shocks(system, found, residuals, shocks)
    states = states_from(system, shocks)
    for k in range(len(residuals)):
        rise = scaled(processes.paths[k], -1.0)
        for a in range(len(states)):
            if processes.outcome[a] == k:
                add(rise, states[a], 1.0)
        add(processes.paths[k], rise, 1.0)
        rise = times(rise, processes.inverse_sd[k], 1.0)
        add_product(state.data.y[k], rise, level.units.seen[k], -1.0)
        add_product(level.noise[k], rise, level.units.seen[k], -1.0)


@kernel
def _draw_skew(
    level: LevelState,
    k: int,
    system: SlotSystem,
    found: SlotGains,
    roots: Floats,
    residuals: Floats,
    rng: Generator,
) -> None:
    """With the processes integrated out, a skew is the coefficient of its centred half-normals.

    They follow it slowly, so the draw overshoots its mean: Adler (1981), "Over-relaxation method".
    """
    centred, column = scaled(level.half_normals[k], 1.0), np.zeros(residuals.shape)
    add(centred, level.units.seen[k], -skew_mean(level.df[level.block[k]]))
    _add_decorrelated(roots, k, centred, 1.0, column)
    whitened, surprises = column.copy(), residuals.copy()
    whiten(system, found, whitened)
    whiten(system, found, surprises)
    mean, precision = level.prior.skew[k, 0], 1 / level.prior.skew[k, 1] ** 2
    information = dot(whitened.ravel(), whitened.ravel()) + precision
    gradient = dot(whitened.ravel(), surprises.ravel()) + precision * (mean - level.skew[k])
    rise = _OVERSHOOT * gradient / information
    rise += math.sqrt(_OVERSHOOT * (2 - _OVERSHOOT) / information) * rng.standard_normal()
    level.skew[k] += rise
    add(level.noise[k], centred, -rise)
    add(residuals.ravel(), column.ravel(), -rise)


@kernel
def _draw_shocks(system: SlotSystem, rng: Generator) -> Floats:
    """Each given the next entry's."""
    shock, cross, out = system.shock, system.cross, np.empty(system.shock.shape)
    flat = out.ravel()
    for i in range(len(flat)):
        flat[i] = rng.standard_normal()
    for a in range(len(out) - 1, -1, -1):
        below = min(a + 1, len(out) - 1)  # the last entry has no covariance
        for i in range(len(out[a])):
            slope = cross[a, i] / (shock[below, i] + 1e-300)
            out[a, i] = (
                slope * out[below, i] + math.sqrt(max(shock[a, i] - slope * cross[a, i], 0.0)) * out[a, i]
            )
    return out


@kernel
def _precision_roots(level: LevelState) -> Floats:
    """(outcomes, outcomes, rows) upper triangles U, such that U times a row's noise is standard normal."""
    size, pattern, seen = len(level.scale), level.units.pattern, level.units.patterns
    table, out = np.empty(level.precision.shape), np.zeros((size, size, len(pattern)))
    for p in range(len(table)):
        assign(table[p].ravel(), level.precision[p].ravel(), 1.0)
        for k in range(size):
            table[p, k, k] += 1 - seen[p, k]
        root = cholesky(table[p])
        for k in range(size):
            assign(table[p, k], root[k], 1.0 * seen[p, k])
    for k in range(size):
        weights = level.weights[level.block[k]]
        for j in range(k, size):
            entries = _look_up(table[:, j, k], pattern)
            for i in range(len(pattern)):
                out[k, j, i] = entries[i] * math.sqrt(weights[i])
    return out


@kernel
def _add_decorrelated(roots: Floats, k: int, column: Floats, factor: float, out: Floats) -> None:
    """Add U times a column that belongs to outcome k."""
    for j in range(k + 1):
        add_product(out[j], roots[j, k], column, factor)


@kernel
def _residuals(state: ChainState, processes: Processes, roots: Floats) -> Floats:
    """U times the noise and the processes together."""
    out = np.zeros(processes.paths.shape)
    for k in range(len(out)):
        both = times(processes.paths[k], processes.inverse_sd[k], 1.0)
        add(both, state.residuals.noise[k], 1.0)
        _add_decorrelated(roots, k, both, 1.0, out)
    return out


@kernel
def _system(state: ChainState, processes: Processes, roots: Floats) -> SlotSystem:
    unit, gaps, (size, rows) = processes.unit, processes.gaps, processes.unit[0].shape
    decay, shock, cross = np.empty((size, rows)), np.empty((size, rows)), np.empty((size, rows))
    loading = np.zeros((len(roots), size, rows))
    for a in range(size):
        variances = _by_row(processes, processes.variance[a])
        if processes.rate[a] >= 0:
            rates = _by_row(processes, processes.rate[a])
            for i in range(rows):
                decay[a, i] = exp(max(-rates[i] * gaps[i], -50.0))
            for i in range(rows):
                shock[a, i], cross[a, i] = variances[i] * max(1 - decay[a, i] * decay[a, i], 0.0), 0.0
        else:
            for i in range(rows):
                decay[a, i] = unit[0, a, i]
                shock[a, i], cross[a, i] = variances[i] * unit[2, a, i], variances[i] * unit[3, a, i]
        k = processes.outcome[a]
        for j in range(k + 1):
            add_product(loading[j, a], roots[j, k], processes.inverse_sd[k], 1.0)
    return SlotSystem(state.data.slots, decay, unit[1], shock, cross, loading)


@kernel
def _by_row(processes: Processes, first: int) -> Floats:
    """Each row's variance, or its rate."""
    table = np.empty(processes.n_groups)
    for g in range(len(table)):
        table[g] = math.exp(processes.values[first + g])
    return _look_up(table, processes.group)


@kernel
def _look_up(table: Floats, places: Ints) -> Floats:
    """Most tables have one entry, and filling is the faster."""
    out = np.empty(len(places))
    out.fill(table[0])
    for i in range(len(out) if len(table) > 1 else 0):
        out[i] = table[np.uint64(places[i])]
    return out
