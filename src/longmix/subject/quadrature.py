"""The quadrature correction: what Laplace's approximation misses.

The likelihood is Laplace's times E exp(remainder), where the remainder is the log density less its quadratic
expansion at the mode, and the expectation is over Laplace's normal. A rule turns that into a sum over nodes
(Liu and Pierce 1994). `planes` is as in `densities.fill_at_nodes`, for the cells from `first` to `last`.
"""

import math

import numpy as np

from longmix.model.terms import Forms
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import inlined, kernel
from longmix.numerics.special import exp
from longmix.subject.densities import MOVE, OWN, SLOPE, VALUE, fill_at_nodes

_KEPT = 2**18  # values of each plane kept between the two passes; a longer run computes them twice


@kernel
def correct(
    logs: Floats,
    slopes: Floats,
    chosen: Ints,
    starts: Ints,
    z: Floats,
    forms: Forms,
    terms: Floats,
    t: Floats,
    f: Floats,
    own: Floats,
    nodes: Floats,
    axes: Ints,
    weights: Floats,
) -> None:
    """For the `chosen` runs of cells, set log E exp(remainder). A node moves cell j's t by z[:, j]'node[axes].

    `weights` are logarithms, and `own` is from `coefficient_derivatives`. Also sets the `slopes` of each run's log,
    (1 + len(z) + len(own), cells): in t, in z, and in the coefficients.
    """
    room, posterior = max(_KEPT // len(weights), 1), np.empty(len(weights))
    planes = np.empty((OWN + len(own), room, len(weights)))
    for i in chosen:
        logs[i] = _weigh(
            posterior, planes, starts[i], starts[i + 1], z, forms, terms, t, f, nodes, axes, weights
        )
        for first in range(starts[i], starts[i + 1], room):
            last = min(first + room, starts[i + 1])
            if starts[i + 1] - starts[i] > room:
                _place(planes, first, last, z, nodes, axes)
                fill_at_nodes(planes, first, last, forms, terms, t)
            _differentiate(slopes, planes, first, last, f, own, nodes, axes, posterior)


@kernel
def probabilities(
    starts: Ints, z: Floats, forms: Forms, terms: Floats, t: Floats, f: Floats, nodes: Floats, weights: Floats
) -> Floats:
    """(runs, nodes): the probability of each node, given the run's cells."""
    out, axes = np.empty((len(starts) - 1, len(weights))), np.arange(len(z))
    planes = np.empty((OWN + len(terms), max(_KEPT // len(weights), 1), len(weights)))
    for i in range(len(out)):
        _weigh(out[i], planes, starts[i], starts[i + 1], z, forms, terms, t, f, nodes, axes, weights)
    return out


@inlined
def _weigh(
    posterior: Floats,
    planes: Floats,
    start: int,
    stop: int,
    z: Floats,
    forms: Forms,
    terms: Floats,
    t: Floats,
    f: Floats,
    nodes: Floats,
    axes: Ints,
    weights: Floats,
) -> float:
    """Set the nodes' probabilities for one run of cells, and return its log E exp(remainder)."""
    for n in range(len(weights)):
        posterior[n] = weights[n]
    for first in range(start, stop, planes.shape[1]):
        last = min(first + planes.shape[1], stop)
        _place(planes, first, last, z, nodes, axes)
        fill_at_nodes(planes, first, last, forms, terms, t)
        for j in range(last - first):
            f0, f1, f2 = f[0, first + j], f[1, first + j], f[2, first + j]
            for n in range(len(weights)):
                posterior[n] += _beyond(planes[VALUE, j, n], planes[MOVE, j, n], f0, f1, f2)
    return _normalise(posterior)


@inlined
def _place(planes: Floats, first: int, last: int, z: Floats, nodes: Floats, axes: Ints) -> None:
    for j in range(last - first):
        size, axis = z[0, first + j], np.uint64(axes[0])
        for n in range(nodes.shape[1]):
            planes[MOVE, j, n] = size * nodes[axis, n]
        for a in range(1, len(z)):
            size, axis = z[a, first + j], np.uint64(axes[a])
            for n in range(nodes.shape[1] if size != 0.0 else 0):
                planes[MOVE, j, n] += size * nodes[axis, n]


@inlined
def _beyond(value: float, move: float, at: float, slope: float, bend: float) -> float:
    """A function's value, less what its quadratic expansion gives."""
    return value - at - move * (slope + bend * move / 2)


@inlined
def _differentiate(
    slopes: Floats,
    planes: Floats,
    first: int,
    last: int,
    f: Floats,
    own: Floats,
    nodes: Floats,
    axes: Ints,
    posterior: Floats,
) -> None:
    for j in range(last - first):
        f1, f2, f3, by_t = f[1, first + j], f[2, first + j], f[3, first + j], 0.0
        for n in range(len(posterior)):
            move = planes[MOVE, j, n]
            planes[SLOPE, j, n] = posterior[n] * (planes[SLOPE, j, n] - f1 - f2 * move)
            by_t += planes[SLOPE, j, n] - posterior[n] * f3 * move * move / 2
        slopes[0, first + j] = by_t
        for a in range(len(axes)):
            by_z, axis = 0.0, np.uint64(axes[a])
            for n in range(len(posterior)):
                by_z += planes[SLOPE, j, n] * nodes[axis, n]
            slopes[1 + a, first + j] = by_z
        for k in range(len(own)):
            g0, g1, g2, by_own = own[k, 0, first + j], own[k, 1, first + j], own[k, 2, first + j], 0.0
            for n in range(len(posterior)):
                by_own += posterior[n] * _beyond(planes[OWN + k, j, n], planes[MOVE, j, n], g0, g1, g2)
            slopes[1 + len(axes) + k, first + j] = by_own


@inlined
def _normalise(values: Floats) -> float:
    """From logarithms to weights that sum to 1, in place. Returns the logarithm of what they summed to."""
    top, total = -np.inf, 0.0
    for n in range(len(values)):
        top = max(top, values[n])
    for n in range(len(values)):
        values[n] = exp(values[n] - top) if values[n] > top - 300 else 0.0
        total += values[n]
    for n in range(len(values)):
        values[n] /= total
    return top + math.log(total)
