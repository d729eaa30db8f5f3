"""Each subject's effects given their data, and what they change in the likelihood.

With W = [X, y], S the residual precision and G = spread' spread the covariance of the stacked effects,
V^-1 = S - S Z C' C Z' S, where C' C is the covariance of the effects given the subject's data.
"""

import math
from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.lanes import (
    gram,
    minus_product,
    mixed,
    product,
    solve_root,
    transposed,
    weighted,
)
from longmix.subject.crossproducts import Stacking, Strata, assemble, gather


class Subjects(NamedTuple):
    stacking: Stacking
    strata: Strata
    lanes: int  # subjects to a batch
    chosen: Ints  # the subjects that count
    weights: Floats  # how many times each of them does


class Conditional(NamedTuple):
    """Stacks that describe the effects given each subject's data. W is already whitened."""

    root: Floats  # (effects, Z) C
    mean: Floats  # (W, Z) the effects that each column of W would give as a response
    zz: Floats  # (Z, Z) Z' V^-1 Z
    wz: Floats  # (W, Z) W' V^-1 Z
    through: Floats  # (Z, Z) takes Z' S to Z' V^-1


@kernel
def explained(subjects: Subjects, spread: Floats, precision: Floats) -> tuple[Floats, float]:
    """What the effects take from W' S W, and what they add to log det V."""
    width = subjects.stacking.width
    size = subjects.stacking.column[-1] + 1 - width
    taken, log_det = np.zeros((size, size)), 0.0
    for start in range(0, len(subjects.chosen), subjects.lanes):
        weights = subjects.weights[start : start + subjects.lanes]
        batch = gather(subjects.strata, subjects.chosen[start : start + subjects.lanes])
        products = assemble(subjects.stacking, batch, precision)
        inner = _spread_both_sides(products[:width], spread)
        half = product(products[width:], solve_root(inner, spread))
        add(taken, gram(half, weighted(half, weights), size), 1.0)
        for i in range(len(inner)):
            for s in range(len(weights)):
                log_det -= 2 * weights[s] * math.log(inner[i, i, s])  # now the factor's reciprocal pivots
    return taken, log_det


@kernel
def _spread_both_sides(zz: Floats, spread: Floats) -> Floats:
    return mixed(spread, transposed(mixed(spread, zz)))


@kernel
def condition(products: Floats, spread: Floats, whiten: Floats) -> Conditional:
    """From the stack [Z, W]' S Z. Each row of `whiten` combines the columns of W into a new one."""
    width = products.shape[1]
    zz, wz = products[:width], mixed(whiten, products[width:])
    root = solve_root(_spread_both_sides(zz, spread), spread)
    flipped, z_half, w_half = transposed(root), product(zz, root), product(wz, root)
    identity = np.zeros(zz.shape)
    for a in range(width):
        for s in range(zz.shape[2]):
            identity[a, a, s] = 1.0
    return Conditional(
        root,
        product(w_half, flipped),
        minus_product(zz, z_half, z_half),
        minus_product(wz, w_half, z_half),
        minus_product(identity, z_half, flipped),
    )


@kernel
def add(total: Floats, term: Floats, scale: float) -> None:
    for i in range(total.shape[0]):
        for j in range(total.shape[1]):
            total[i, j] += scale * term[i, j]
