"""The terms' own parameters, given the coefficients and effects: dispersions, thresholds and hazards."""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.centres import all_values
from longmix.mcmc.moves.metropolis import accept, autoregression, propose, tune
from longmix.mcmc.moves.terms import (
    GAMMA,
    HAZARD,
    NEGBIN,
    ORDINAL,
    Terms,
    add_fixed,
    add_random,
    combine_links,
    fixed_predictor,
    of_term,
    predictor,
    total,
)
from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp
from longmix.numerics.vectors import add, assign, dot, scaled, times
from longmix.subject.densities import BASE, FIRST, LINEAR, log_densities

_STEPS = 2
_RECORDED = 0.25


@kernel
def walk_family_parameters(state: ChainState, terms: Terms, rng: Generator) -> None:
    own, eta = terms.own, _predictor(state, terms)
    add(eta, terms.table[BASE], -1.0)
    current = _log_density(terms, eta)
    for m in range(len(own.kinds)):
        size = 0 if own.kinds[m] == HAZARD else own.spans[m + 1] - own.spans[m]
        for turn in range(max(size, _STEPS) if size else 0):
            j = own.spans[m] + turn % size
            before, step = own.values[j], propose(own.steps[j], rng)
            prior = -step * own.precision[j, j] * (before + step / 2 - own.mean[j])
            own.values[j] += step
            refresh_table(terms, m)
            proposed = _log_density(terms, eta)
            accepted = accept(proposed - current + prior, rng)
            own.steps[j] = tune(state, own.steps[j], accepted)
            if accepted:
                current = proposed
            else:
                own.values[j] = before
                refresh_table(terms, m)


@kernel
def refresh_terms(state: ChainState, terms: Terms, rng: Generator) -> None:
    """Catch up with parameters that were set from outside."""
    for m in range(len(terms.constants)):
        refresh_table(terms, m)
    combine_links(state, terms)


@kernel
def record_log_density(state: ChainState, terms: Terms, rng: Generator) -> None:
    """Only its mean is wanted, so a share of the sweeps will do."""
    if rng.random() < _RECORDED or terms.log_density[0] == 0:
        t = _predictor(state, terms)
        terms.log_density[0] = total(log_densities(terms.cells.forms, terms.table, t)) + total(
            terms.constants
        )


@kernel
def _predictor(state: ChainState, terms: Terms) -> Floats:
    return predictor(terms, fixed_predictor(terms, state.coefficients), all_values(state.effects))


@kernel
def _log_density(terms: Terms, eta: Floats) -> float:
    t = scaled(terms.table[BASE], 1.0)
    add(t, eta, 1.0)
    return total(log_densities(terms.cells.forms, terms.table, t)) + total(terms.constants)


@kernel
def refresh_table(terms: Terms, m: int) -> None:
    """What `Family.term` and `Family.constant` give, as far as the own parameters change it."""
    cells, kind, table = terms.cells, terms.own.kinds[m], terms.table
    own = terms.own.values[terms.own.spans[m] : terms.own.spans[m + 1]]
    base, c = of_term(cells, m, table[BASE]), of_term(cells, m, table[FIRST])
    y, offset = of_term(cells, m, cells.y), of_term(cells, m, cells.offset)
    if kind == GAMMA:
        shape = math.exp(own[0])
        of_term(cells, m, table[LINEAR]).fill(shape)
        c.fill(shape)
        terms.constants[m] = len(y) * (shape * own[0] - math.lgamma(shape))
    elif kind == NEGBIN:
        theta = math.exp(own[0])
        for j in range(len(y)):
            base[j], c[j] = offset[j] - own[0], y[j] + theta
        terms.constants[m] = _sum_log_rising(of_term(cells, m, cells.sorted_y), theta)
    elif kind == ORDINAL:
        cuts, gaps, logs = np.zeros(len(own) + 2), np.full(len(own) + 2, 1e6), np.zeros(len(own) + 2)
        for level in range(1, len(own) + 1):
            gaps[level] = math.exp(own[level - 1])
            cuts[level + 1], logs[level] = cuts[level] + gaps[level], math.log(-math.expm1(-gaps[level]))
        constant = 0.0
        for j in range(len(y)):
            level = int(y[j])
            base[j], c[j], constant = offset[j] - cuts[level], gaps[level], constant + logs[level]
        terms.constants[m] = constant


@kernel
def _sum_log_rising(counts: Floats, theta: float) -> float:
    """The counts are sorted, so each different one costs one log Gamma."""
    out, each, last, first = 0.0, 0.0, 0.0, math.lgamma(theta)
    for count in counts:
        if count != last:
            each, last = math.lgamma(count + theta) - first, count
        out += each
    return out


@kernel
def move_hazards(state: ChainState, terms: Terms, rng: Generator) -> None:
    """An event's coefficients are a Poisson regression's. Newton's step, at a fixed curvature, proposes them."""
    own, effects = terms.own, all_values(state.effects)
    for m in range(len(own.kinds)):
        if own.kinds[m] != HAZARD:
            continue
        first, columns = own.spans[m], _hazard_columns(state, terms, m, effects)
        theta = own.values[first : own.spans[m + 1]]
        current, gradient, expected = _regression(terms, m, columns, theta)
        inverse = invert_lower(cholesky(_curvature(state, terms, m, columns, expected)))
        for _ in range(_STEPS):
            trial, forth, noise = scaled(theta, 1.0), np.empty(len(theta)), np.empty(len(theta))
            share, sd = autoregression(own.steps[first], rng)
            for j in range(len(theta)):
                noise[j] = rng.standard_normal()
                forth[j] = share * dot(inverse[j], gradient) + sd * noise[j]
                add(trial, inverse[j], forth[j])
            proposed, slope, _ = _regression(terms, m, columns, trial)
            log_ratio = proposed - current + dot(noise, noise) / 2
            for j in range(len(theta)):
                log_ratio -= ((forth[j] + share * dot(inverse[j], slope)) / sd) ** 2 / 2
            accepted = accept(log_ratio, rng)
            own.steps[first] = tune(state, own.steps[first], accepted)
            if accepted:
                current, gradient = proposed, slope
                assign(theta, trial, 1.0)
    combine_links(state, terms)


@kernel
def _hazard_columns(state: ChainState, terms: Terms, m: int, effects: Floats) -> Floats:
    cells, links, own, first = terms.cells, terms.links, terms.own, terms.own.spans[m]
    out = np.zeros((own.spans[m + 1] - first, cells.spans[m + 1] - cells.spans[m]))
    for j in range(len(out)):
        for c in range(len(cells.x)):
            if own.columns[first + j, c] != 0:
                add(out[j], of_term(cells, m, cells.x[c]), own.columns[first + j, c])
    for n in range(len(links.term)):
        if links.term[n] == m:
            column = out[links.multiplier[n] - first]
            add_fixed(cells, m, links.fixed[n], state.coefficients, column)
            add_random(cells, m, links.random[n], effects, state.loadings[links.outcome[n]], column)
    return out


@kernel
def _regression(terms: Terms, m: int, columns: Floats, theta: Floats) -> tuple[float, Floats, Floats]:
    """The log posterior, its gradient, and the events that each node expects."""
    own, first = terms.own, terms.own.spans[m]
    happened, exposure = (
        of_term(terms.cells, m, terms.table[LINEAR]),
        of_term(terms.cells, m, terms.table[FIRST]),
    )
    t, expected, surprise = np.zeros(len(happened)), np.empty(len(happened)), np.empty(len(happened))
    for j in range(len(theta)):
        add(t, columns[j], theta[j])
    for i in range(len(t)):
        expected[i] = exposure[i] * exp(min(t[i], 300.0))
        surprise[i] = happened[i] - expected[i]
    value, gradient = dot(happened, t) - total(expected), np.empty(len(theta))
    for j in range(len(theta)):
        row = own.precision[first + j, first:]
        pull = dot(own.mean[first : first + len(theta)], row) - dot(theta, row)
        value += (theta[j] - own.mean[first + j]) * pull / 2
        gradient[j] = dot(columns[j], surprise) + pull
    return value, gradient, expected


@kernel
def _curvature(state: ChainState, terms: Terms, m: int, columns: Floats, expected: Floats) -> Floats:
    own, first = terms.own, terms.own.spans[m]
    rate = state.adaptation[0] if own.curvature[first, first] > 0 else 1.0
    out = np.zeros((len(columns), len(columns)))
    for j in range(len(columns)):
        mean = own.curvature[first + j, first:]
        if rate > 0:
            weighted = times(expected, columns[j], 1.0)
            for k in range(j + 1):
                mean[k] += rate * (dot(weighted, columns[k]) - mean[k])
        for k in range(j + 1):
            out[j, k] = mean[k] + own.precision[first + j, first + k]
    return out
