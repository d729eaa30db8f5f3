"""The two runs of small products in every evaluation of Laplace's approximation, each as one kernel.

On a small cohort, calling their parts from Python would take longer than the sums do.
"""

import math

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.lanes import product
from longmix.numerics.vectors import add, add_product, scaled, times
from longmix.subject import stacks
from longmix.subject.conditioning import Conditioning
from longmix.subject.modes import Integrand
from longmix.subject.stacks import on_rows, row_products


@kernel
def at_the_mode(
    integrand: Integrand, linear: Floats, z: Floats, spread: Floats, white: Floats, inverse: Floats, f: Floats
) -> tuple[Floats, Floats, Conditioning, Floats]:
    """The cells' scores, what rounding left of their t, the conditioning, and half each covariance's log determinant.

    With large counts, the rounding of t shows in the score. One more Newton step, linearised, removes it.
    """
    starts, (size, n) = integrand.starts, white.shape
    score = scaled(linear, 1.0)
    add(score, f[1], 1.0)
    slope = _sums(integrand.z, score, starts)
    add(slope.ravel(), white.ravel(), -1.0)
    left = _along(_applied(spread, _applied(inverse, slope)), z, integrand.owner)
    add_product(score, f[2], left, 1.0)
    bent, log_det = np.zeros(z.shape), np.zeros(n)
    for a in range(size):
        add_product(bent[a], z[a], f[2], -1.0)
        for s in range(n):
            log_det[s] += math.log(inverse[a, a, s])
    conditioning = Conditioning(
        _sums(z, score, starts), row_products(bent, z, starts), product(spread, spread)
    )
    return score, left, conditioning, log_det


@kernel
def with_modes_following(
    integrand: Integrand,
    z: Floats,
    f: Floats,
    by_information: Floats,
    covariance: Floats,
    by_t: Floats,
    by_mode: Floats,
) -> tuple[Floats, Floats, Floats, Floats]:
    """Add to `by_t` and `by_mode` what comes through the cells' weights, -f'', and then through the modes' move.

    Returns z times `by_information`, the derivative in each weight, that move, and what it does to each t.
    """
    turned, by_weight = on_rows(by_information, z, integrand.owner), np.zeros(len(by_t))
    for a in range(len(z)):
        add_product(by_weight, turned[a], z[a], 1.0)
    add(by_t, times(by_weight, f[3], -1.0), 1.0)
    add(by_mode.ravel(), _sums(z, by_t, integrand.starts).ravel(), 1.0)
    shift = _applied(covariance, by_mode)
    moved = _along(shift, z, integrand.owner)
    add_product(by_t, f[2], moved, 1.0)
    return turned, by_weight, shift, moved


@kernel
def _sums(z: Floats, weights: Floats, starts: Ints) -> Floats:
    return row_products(z, weights.reshape((1, len(weights))), starts).reshape((len(z), len(starts) - 1))


@kernel
def _applied(stack: Floats, vectors: Floats) -> Floats:
    return stacks.times(stack, vectors.reshape((len(vectors), 1, vectors.shape[1]))).reshape(vectors.shape)


@kernel
def _along(vectors: Floats, z: Floats, owner: Ints) -> Floats:
    return on_rows(vectors.reshape((1, len(vectors), vectors.shape[1])), z, owner)[0]
