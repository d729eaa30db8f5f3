"""The observation terms as the moves read them: the outcomes that are not normal, and the hazards.

A term's predictor is a sum of links, each a multiplier times one outcome's curve. A family has one link, of
multiplier 1. A hazard has one for each association, and its own columns beside them.
"""

from dataclasses import dataclass

import numpy as np

from longmix.mcmc.state import ChainState, NormalEquations
from longmix.model.terms import Forms
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import Slots, add, add_to_rows, assign, dot, scaled
from longmix.subject.densities import BASE, log_densities

PLAIN, GAMMA, NEGBIN, ORDINAL, HAZARD = range(5)  # kinds of term, by what their own parameters are


@dataclass(frozen=True, eq=False)
class Cells:
    """The terms end to end. Each has its cells by slot, for its own order of the subjects."""

    spans: Ints  # (terms + 1,)
    slots: Slots
    slot_spans: Ints  # (terms + 1,)
    subjects: Ints  # (terms, subjects) their places in the chain
    x: Floats  # (most columns, cells)
    z: Floats
    y: Floats  # an ordinal value's place among the levels
    sorted_y: Floats  # within each term
    offset: Floats
    rough: Floats  # a predictor that suits the value; NaN for a hazard
    forms: Forms


@dataclass(frozen=True, eq=False)
class Links:
    term: Ints  # (links,)
    outcome: Ints
    multiplier: Ints  # its place among the own parameters, or -1
    fixed: Floats  # (links, columns of x, coefficients and 1)
    random: Floats  # (links, columns of z, effects)


@dataclass(frozen=True, eq=False)
class OwnParameters:
    """Log dispersions, log gaps between thresholds, and the hazards' coefficients. Their prior is normal."""

    values: Floats
    spans: Ints  # (terms + 1,)
    kinds: Ints  # (terms,)
    columns: Floats  # (values, columns of x) of those that are coefficients of a hazard's own columns
    mean: Floats
    precision: Floats
    curvature: Floats  # of the hazards, averaged over the warm-up
    steps: Floats


@dataclass(frozen=True, eq=False)
class Terms:
    cells: Cells
    links: Links
    own: OwnParameters
    # What follows from the own parameters and the loadings.
    table: Floats  # (3, cells) as `subject.densities` takes it
    constants: Floats  # (terms,) the part of the log density's constant that they change
    fixed: Floats  # (terms, columns of x, coefficients and 1) the sum of a term's links
    random: Floats  # (terms, columns of z, effects)
    surrogate: NormalEquations  # a quadratic near their log density, with its gradients at zero
    log_density: Floats  # (1,) a part of the trace


@kernel
def combine_links(state: ChainState, terms: Terms) -> None:
    links, own = terms.links, terms.own
    terms.fixed.fill(0.0)
    terms.random.fill(0.0)
    for n in range(len(links.term)):
        multiplier = own.values[links.multiplier[n]] if links.multiplier[n] >= 0 else 1.0
        add(terms.fixed[links.term[n]].ravel(), links.fixed[n].ravel(), multiplier)
        loading = state.loadings[links.outcome[n]]
        add(terms.random[links.term[n]].ravel(), links.random[n].ravel(), multiplier * loading)
    for m in range(len(own.kinds)):
        for j in range(own.spans[m], own.spans[m + 1]):
            for c in range(own.columns.shape[1]):
                terms.fixed[m, c, -1] += own.values[j] * own.columns[j, c]


@kernel
def of_term(cells: Cells, m: int, by_cell: Floats) -> Floats:
    return by_cell[cells.spans[m] : cells.spans[m + 1]]


@kernel
def slots_of(cells: Cells, m: int) -> Slots:
    return cells.slots[cells.slot_spans[m] : cells.slot_spans[m + 1]]


@kernel
def add_fixed(cells: Cells, m: int, matrix: Floats, coefficients: Floats, out: Floats) -> None:
    """Add x' matrix (coefficients, 1) to term m's cells."""
    for c in range(len(matrix)):
        weight = dot(coefficients, matrix[c]) + matrix[c, -1]
        if weight != 0:
            add(out, of_term(cells, m, cells.x[c]), weight)


@kernel
def add_random(cells: Cells, m: int, matrix: Floats, effects: Floats, factor: float, out: Floats) -> None:
    """Add a factor times z' matrix b to term m's cells."""
    subjects = cells.subjects[m]
    combined, ordered = np.empty(len(subjects)), np.empty(len(subjects))
    for a in range(len(matrix)):
        if dot(matrix[a], matrix[a]) == 0:
            continue
        combined.fill(0.0)
        for e in range(len(effects)):
            if matrix[a, e] != 0:
                add(combined, effects[e], matrix[a, e])
        for i in range(len(subjects)):
            ordered[i] = combined[np.uint64(subjects[i])]
        add_to_rows(slots_of(cells, m), out, of_term(cells, m, cells.z[a]), ordered, factor)


@kernel
def add_by_subject(cells: Cells, m: int, by_cell: Floats, out: Floats) -> None:
    """Add the sums of a value on each of term m's cells to `out`, which is in the chain's order."""
    slots, subjects, sums = slots_of(cells, m), cells.subjects[m], np.zeros(len(out))
    for j in range(len(slots) - 1):
        first = slots[j]
        for i in range(slots[j + 1] - first):
            sums[i] += by_cell[first + i]
    for i in range(len(subjects)):
        out[np.uint64(subjects[i])] += sums[i]


@kernel
def fixed_predictor(terms: Terms, coefficients: Floats) -> Floats:
    """(cells,) t where the effects are zero."""
    out = scaled(terms.table[BASE], 1.0)
    for m in range(len(terms.fixed)):
        add_fixed(terms.cells, m, terms.fixed[m], coefficients, of_term(terms.cells, m, out))
    return out


@kernel
def predictor(terms: Terms, fixed: Floats, effects: Floats) -> Floats:
    out = np.empty(len(fixed))
    assign(out, fixed, 1.0)
    for m in range(len(terms.random)):
        add_random(terms.cells, m, terms.random[m], effects, 1.0, of_term(terms.cells, m, out))
    return out


@kernel
def subject_log_densities(terms: Terms, fixed: Floats, effects: Floats) -> Floats:
    """(subjects,) without the constants."""
    cells, out = terms.cells, np.zeros(effects.shape[1])
    by_cell = log_densities(cells.forms, terms.table, predictor(terms, fixed, effects))
    for m in range(len(terms.random)):
        add_by_subject(cells, m, of_term(cells, m, by_cell), out)
    return out


@kernel
def total(values: Floats) -> float:
    out = 0.0
    for i in range(len(values)):
        out += values[i]
    return out
