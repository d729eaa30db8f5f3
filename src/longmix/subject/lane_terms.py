"""One subject's observation terms under many draws of the parameters, and their log density at given effects."""

from typing import NamedTuple

import numpy as np

from longmix.model.terms import Forms
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product
from longmix.subject.densities import BASE, log_densities


class LaneTerms(NamedTuple):
    """A lane is a draw. A cell's t is its base plus z' projection b."""

    forms: Forms  # (cells, lanes)
    terms: Floats  # (cells, rows, lanes), with the rows of `densities`
    z: Floats  # (cells, variables)
    projection: Floats  # (variables, effects, lanes)
    constant: Floats  # (lanes,) of all the cells' log densities
    guess: Floats  # (cells, lanes) a t from which to seek the mode


@kernel
def log_density(own: LaneTerms, effects: Floats) -> Floats:
    """(lanes,) of all the cells, with every constant, at (effects, lanes)."""
    total, variables = own.constant.copy(), np.zeros((len(own.projection), len(own.constant)))
    for v in range(len(variables)):
        for e in range(len(effects)):
            add_product(variables[v], own.projection[v, e], effects[e], 1.0)
    for j in range(len(own.z)):
        t = own.terms[j, BASE].copy()
        for v in range(len(variables)):
            if own.z[j, v] != 0:
                add(t, variables[v], own.z[j, v])
        add(total, log_densities(own.forms[j], own.terms[j], t), 1.0)
    return total
