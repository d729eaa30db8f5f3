"""The quadrature correction: what Laplace's approximation misses.

The likelihood is Laplace's times E exp(remainder), where the remainder is the log density less its quadratic
expansion at the mode, and the expectation is over Laplace's normal. A rule turns that into a sum over nodes
(Liu and Pierce 1994). The nodes are taken in blocks, so that a long run's `planes` stay in the processor's cache.
Those are as in `densities.fill_at_nodes`, for the cells from `first` to `last`.
"""

import math

import numpy as np

from longmix.model.terms import Forms
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import inlined, kernel
from longmix.numerics.special import exp
from longmix.subject.densities import MOVE, OWN, SLOPE, VALUE, fill_at_nodes

_PLANE = 2**15  # values
_NEGLIGIBLE = 36.0  # a block whose log weight is this far behind is lost in rounding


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
    planes = _new_planes(OWN + len(own), starts, chosen, len(weights))
    posterior = np.empty(planes.shape[2])
    for done in range(0, len(weights), len(posterior)):
        places, prior = _block(nodes, weights, done, len(posterior))
        for i in chosen:
            first, last, share = starts[i], starts[i + 1], 1.0
            _weigh(posterior, planes, first, last, z, forms, terms, t, f, places, axes, prior)
            part = _normalise(posterior)
            if not done:
                logs[i] = part
            elif part < logs[i] - _NEGLIGIBLE:
                continue
            else:
                logs[i] = max(logs[i], part) + math.log1p(math.exp(-abs(logs[i] - part)))
                share = math.exp(part - logs[i])
            _differentiate(slopes, planes, first, last, f, own, places, axes, posterior, share)


@kernel
def probabilities(
    starts: Ints, z: Floats, forms: Forms, terms: Floats, t: Floats, f: Floats, nodes: Floats, weights: Floats
) -> Floats:
    """(runs, nodes): the probability of each node, given the run's cells."""
    out, axes = np.empty((len(starts) - 1, len(weights))), np.arange(len(z))
    planes = _new_planes(OWN + len(terms), starts, np.arange(len(out)), len(weights))
    posterior = np.empty(planes.shape[2])
    for done in range(0, len(weights), len(posterior)):
        places, prior = _block(nodes, weights, done, len(posterior))
        for i in range(len(out)):
            _weigh(posterior, planes, starts[i], starts[i + 1], z, forms, terms, t, f, places, axes, prior)
            for n in range(min(len(posterior), len(weights) - done)):
                out[i, done + n] = posterior[n]
    for i in range(len(out)):
        _normalise(out[i])
    return out


@inlined
def _new_planes(kinds: int, starts: Ints, chosen: Ints, nodes: int) -> Floats:
    """For blocks of equal size, in whole vectors of the processor."""
    cells, vectors = 1, -(-nodes // 8)
    for i in chosen:
        cells = max(cells, starts[i + 1] - starts[i])
    blocks = -(-vectors // max(_PLANE // (8 * cells), 2))
    return np.empty((kinds, cells, 8 * -(-vectors // blocks)))


@inlined
def _block(nodes: Floats, weights: Floats, done: int, size: int) -> tuple[Floats, Floats]:
    """The next nodes and their log weights. The last block is filled up with nodes that weigh nothing."""
    places, prior = np.empty((len(nodes), size)), np.empty(size)
    for n in range(size):
        real = done + n < len(weights)
        prior[n] = weights[done + n] if real else -1e300
        for axis in range(len(nodes)):
            places[axis, n] = nodes[axis, done + n] if real else 0.0
    return places, prior


@inlined
def _weigh(
    posterior: Floats,
    planes: Floats,
    first: int,
    last: int,
    z: Floats,
    forms: Forms,
    terms: Floats,
    t: Floats,
    f: Floats,
    nodes: Floats,
    axes: Ints,
    weights: Floats,
) -> None:
    """Set each node's log weight plus its remainder, for one run of cells."""
    for n in range(len(weights)):
        posterior[n] = weights[n]
    _place(planes, first, last, z, nodes, axes)
    fill_at_nodes(planes, first, last, forms, terms, t)
    for j in range(last - first):
        f0, f1, f2 = f[0, first + j], f[1, first + j], f[2, first + j]
        for n in range(len(weights)):
            posterior[n] += _beyond(planes[VALUE, j, n], planes[MOVE, j, n], f0, f1, f2)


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
    share: float,
) -> None:
    """Move the slopes towards this block's, by its `share` of the weight so far."""
    for j in range(last - first):
        f1, f2, f3, by_t = f[1, first + j], f[2, first + j], f[3, first + j], 0.0
        for n in range(len(posterior)):
            move = planes[MOVE, j, n]
            planes[SLOPE, j, n] = posterior[n] * (planes[SLOPE, j, n] - f1 - f2 * move)
            by_t += planes[SLOPE, j, n] - posterior[n] * f3 * move * move / 2
        slopes[0, first + j] = _blended(slopes[0, first + j], by_t, share)
        for a in range(len(axes)):
            by_z, axis = 0.0, np.uint64(axes[a])
            for n in range(len(posterior)):
                by_z += planes[SLOPE, j, n] * nodes[axis, n]
            slopes[1 + a, first + j] = _blended(slopes[1 + a, first + j], by_z, share)
        for k in range(len(own)):
            g0, g1, g2, by_own = own[k, 0, first + j], own[k, 1, first + j], own[k, 2, first + j], 0.0
            for n in range(len(posterior)):
                by_own += posterior[n] * _beyond(planes[OWN + k, j, n], planes[MOVE, j, n], g0, g1, g2)
            row = 1 + len(axes) + k
            slopes[row, first + j] = _blended(slopes[row, first + j], by_own, share)


@inlined
def _blended(earlier: float, new: float, share: float) -> float:
    """Far nodes can have vast slopes, which must vanish with their weight."""
    return new if share == 1.0 else earlier + share * (new - earlier)


@inlined
def _normalise(values: Floats) -> float:
    """From logarithms to weights that sum to 1, in place. Returns the logarithm of what they summed to."""
    top, total = -np.inf, 0.0
    for n in range(len(values)):
        top = max(top, values[n])
    for n in range(len(values)):
        values[n] = exp(values[n] - top) if values[n] >= top - 300 else 0.0
        total += values[n]
    for n in range(len(values)):
        values[n] /= total
    return top + math.log(total)
