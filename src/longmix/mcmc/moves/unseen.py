"""Under late entry, those who had an event before they could enter.

Dividing by a subject's probability of entering is the same as summing over the people like them who were drawn first
and did not enter. With those people in the chain, as subjects who have a follow-up and no value, no other move needs
to know of the entry times.

Rao, Lin and Dunson (2016), "Data augmentation for models based on rejection sampling".
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.centres import all_values
from longmix.mcmc.moves.terms import Terms, fixed_predictor, subject_log_densities, total
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.cholesky import cholesky
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, skew_mean
from longmix.numerics.vectors import add, dot
from longmix.subject.densities import FIRST, LINEAR


@dataclass(frozen=True, eq=False)
class Unseen:
    terms: Terms  # whose last are the hazards
    # Each subject's span before entry.
    starts: Ints  # (subjects + 1,)
    weight: Floats  # (nodes,)
    x: Floats  # (events, columns, nodes)
    z: Floats
    # The room for the unseen. A place that is not taken holds a draw from the prior, with no time at risk.
    places: Ints  # (subjects and room,) in the chain
    cells: Ints  # (room, events, most nodes)
    most: int  # at this many, the counting stops
    lacking: Ints  # (1,) the largest count after warm-up that did not fit, or 0


@kernel
def draw_unseen(state: ChainState, unseen: Unseen, rng: Generator) -> None:
    level, room, seen = state.effects, len(unseen.cells), len(unseen.starts) - 1
    root, fixed, count = cholesky(level.scale), _fixed_part(state, unseen), 0
    centres = np.empty(len(root))
    for k in range(len(root)):
        centres[k] = skew_mean(level.df[level.block[k]])
    person, expected = np.empty((4, len(root))), np.empty(unseen.cells.shape[1:])
    for i in range(seen):
        while unseen.starts[i + 1] > unseen.starts[i] and count < unseen.most:
            _draw_person(level, root, centres, person, rng)
            endurance = rng.standard_exponential()
            if endurance >= _cumulative_hazard(unseen, fixed, i, person[3], expected):
                break
            if count < room:
                _seat(level, unseen, count, person)
                _follow(unseen, count, i, expected, endurance)
            count += 1
    for empty in range(count, room):
        _draw_person(level, root, centres, person, rng)
        _seat(level, unseen, empty, person)
    if count > room and state.adaptation[0] == 0:
        unseen.lacking[0] = max(unseen.lacking[0], count)


@kernel
def record_entered_log_density(state: ChainState, unseen: Unseen, rng: Generator) -> None:
    """Of those who were seen, given their effects and that they entered."""
    terms, effects, fixed = unseen.terms, all_values(state.effects), _fixed_part(state, unseen)
    own = subject_log_densities(terms, fixed_predictor(terms, state.coefficients), effects)
    value, expected, b = total(terms.constants), np.empty(unseen.cells.shape[1:]), np.empty(len(effects))
    for i in range(len(unseen.starts) - 1):
        for k in range(len(b)):
            b[k] = effects[k, unseen.places[i]]
        value += own[unseen.places[i]] + _cumulative_hazard(unseen, fixed, i, b, expected)
    terms.log_density[0] = value


@kernel
def _fixed_part(state: ChainState, unseen: Unseen) -> Floats:
    """(events, nodes) the log hazards where the effects are zero."""
    out = np.zeros((len(unseen.x), len(unseen.weight)))
    for c in range(len(out)):
        matrix = unseen.terms.fixed[c - len(out)]
        for j in range(len(matrix)):
            add(out[c], unseen.x[c, j], dot(state.coefficients, matrix[j]) + matrix[j, -1])
    return out


@kernel
def _cumulative_hazard(unseen: Unseen, fixed: Floats, i: int, effects: Floats, expected: Floats) -> float:
    """Before subject i's entry, of someone with these effects. `expected` gets each node's share."""
    first, last, out = unseen.starts[i], unseen.starts[i + 1], 0.0
    for c in range(len(fixed)):
        matrix, t = unseen.terms.random[c - len(fixed)], expected[c, : last - first]
        for j in range(len(t)):
            t[j] = fixed[c, first + j]
        for a in range(len(matrix)):
            add(t, unseen.z[c, a, first:last], dot(matrix[a], effects))
        for j in range(len(t)):
            t[j] = unseen.weight[first + j] * exp(min(t[j], 300.0))
            out += t[j]
    return out


@kernel
def _draw_person(level: LevelState, root: Floats, centres: Floats, person: Floats, rng: Generator) -> None:
    """The rows of `person`: a weight for each block, the half-normals, the noise, and the effects."""
    for block in range(len(level.df)):
        df = level.df[block]
        person[0, block] = rng.standard_gamma(df / 2) * 2 / df if df < np.inf else 1.0
    for k in range(len(root)):
        person[3, k] = rng.standard_normal()
    for k in range(len(root) - 1, -1, -1):
        sd = 1 / math.sqrt(person[0, level.block[k]])
        person[1, k] = sd * abs(rng.standard_normal()) if level.skewed else 0.0
        person[2, k] = sd * dot(root[k, : k + 1], person[3])
        person[3, k] = level.skew[k] * (person[1, k] - centres[k]) + person[2, k]


@kernel
def _seat(level: LevelState, unseen: Unseen, n: int, person: Floats) -> None:
    """In place n of the room, as yet with no time at risk."""
    place, table = unseen.places[len(unseen.starts) - 1 + n], unseen.terms.table
    for block in range(len(level.df)):
        level.weights[block, place] = person[0, block]
    for k in range(len(level.skew)):
        level.half_normals[k, place], level.noise[k, place] = person[1, k], person[2, k]
    for cell in unseen.cells[n].ravel():
        table[LINEAR, cell], table[FIRST, cell] = 0.0, 0.0


@kernel
def _follow(unseen: Unseen, n: int, i: int, expected: Floats, endurance: float) -> None:
    """Through subject i's nodes, until the hazards have used up the endurance. The event is at that node."""
    cells, table = unseen.terms.cells, unseen.terms.table
    for j in range(unseen.starts[i + 1] - unseen.starts[i]):
        for c in range(len(expected)):
            node, cell = unseen.starts[i] + j, unseen.cells[n, c, j]
            for a in range(len(cells.x)):
                cells.x[a, cell] = unseen.x[c, a, node]
            for a in range(len(cells.z)):
                cells.z[a, cell] = unseen.z[c, a, node]
            table[FIRST, cell] = unseen.weight[node] * min(endurance / expected[c, j], 1.0)
            endurance -= expected[c, j]
            if endurance < 0:
                table[LINEAR, cell] = 1.0
                return
