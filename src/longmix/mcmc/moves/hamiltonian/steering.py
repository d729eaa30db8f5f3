"""The gradient that steers a trajectory. An error in it could cost acceptance, but not exactness.

So it is in single precision, with rational functions in place of the normal's. A reversal asks only that the way
back be the mirror image of the way there.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from longmix.mcmc.moves.hamiltonian.coordinates import (
    LOG_SD,
    SKEW,
    bias,
    parts,
    root_of,
    sd_log_prior,
    stretch,
)
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import invert_lower, multiply, outer_square
from longmix.numerics.jit import inlined, kernel
from longmix.numerics.special import skew_mean
from longmix.numerics.vectors import add, add_product, add_to_rows, add_to_subjects, assign, dot

_single: Any = np.float32
_ZERO, _ONE, _EIGHT, _END = map(_single, (0, 1, 8, 5.75))
# Least-squares fits of the form t^8 / polynomial(t), where t is the distance from the _END at which each vanishes.
# Their errors add up over the rows, so coarser ones would cost as much acceptance as the step's length does.
_MILLS = _single([6.58204, -25.31605, 1794.5804, -23372.185, 210139.23, -937373.29, 2134768.1])
_HALF_NORMAL = _single(
    [0.72007478, 28.628552, -762.26423, 15437.764, -174935.64, 1231570.9, -4830588.8, 8817019.5]
)


class Steering(NamedTuple):
    """What stays the same along a trajectory, and room to work in. The arrays are in single precision."""

    y: Floats  # (rows,)
    roots: Floats  # of their tail weights
    x: Floats  # (columns, rows)
    z: Floats
    centres: tuple[float, float]  # c(df) of the effects and of the residuals
    cells: float
    rows: Floats  # (rows,) the residuals, and then the gradient by each row's mean
    latents: Floats  # as in a point
    effects: Floats  # (effects, subjects), and then the gradient by them
    shapes: Floats  # (4, effects, subjects) see `_shape`
    weights: Floats  # (subjects,) the sum of squares under each tail weight, and then its expected value


@kernel
def new_steering(state: ChainState) -> Steering:
    data, (size, n) = state.data, state.effects.noise.shape
    roots: Any = np.empty(data.y.shape[1], np.float32)
    for i in range(len(roots)):
        roots[i] = math.sqrt(_single(state.residuals.weights[0, i]))
    return Steering(
        _rounded(data.y[0]),
        roots,
        _rounded(data.x),
        _rounded(data.z),
        (skew_mean(state.effects.df[0]), skew_mean(state.residuals.df[0])),
        state.residuals.units.cells.sum(),
        np.empty(len(roots), np.float32),
        np.empty((size * (1 + state.effects.skewed), n), np.float32),
        np.empty((size, n), np.float32),
        np.empty((4, size, n), np.float32),
        np.empty(n, np.float32),
    )


@kernel
def _rounded(values: Floats) -> Any:
    out: Any = np.empty(values.shape, np.float32)
    assign(out.ravel(), values.ravel(), 1.0)
    return out


@kernel
def steer(state: ChainState, aids: Steering, point: Floats, turned: Floats, out: Floats) -> float:
    """Set the gradient of the log density, and return log det D.

    Each effect's distribution is `turned` so far towards its mirror image, with the subjects in the same order.
    """
    (coefficients, skews, factor, latents), own = parts(state, point), parts(state, out)
    root, size, slots = root_of(factor), len(factor), state.data.slots
    spread, scores, effects = multiply(state.crossing.bases[0], root), aids.rows, aids.effects
    assign(aids.latents.ravel(), latents.ravel(), 1.0)
    aids.weights.fill(0)
    for a in range(size):
        _combine(effects[a], spread[a], aids.latents)
        if len(skews):
            _shape(aids, a, _single(stretch(state.effects)), _single(turned[a]))
            add(effects[a], aids.shapes[0, a], _single(skews[a]))
    _expect_weights(aids, state.effects.df[0])

    centre = _single(point[SKEW] * aids.centres[1])
    for i in range(len(scores)):
        scores[i] = aids.y[i] + centre
    for c in range(len(coefficients)):
        add(scores, aids.x[c], _single(-coefficients[c]))
    for a in range(size):
        add_to_rows(slots, scores, aids.z[a], effects[a], -_ONE)
    _to_scores(state.residuals, aids, point, out)
    for c in range(len(coefficients)):
        prior = state.prior.precision[c]
        own.coefficients[c] = (
            _dot(scores, aids.x[c]) + dot(prior, state.prior.mean) - dot(prior, coefficients)
        )
    effects.fill(0)
    for a in range(size):
        add_to_subjects(slots, effects[a], aids.z[a], scores, _ONE)

    by_spread, weights, shapes = np.empty((size, size)), aids.weights, aids.shapes
    for k in range(len(skews)):
        skew, (mean, sd) = _single(skews[k]), state.effects.prior.skew[k]
        own.skew[k] = _dot(effects[k], shapes[0, k]) + (mean * (1 - 2 * turned[k]) - skew) / (sd * sd)
        for i in range(len(weights)):
            pull = skew * effects[k, i] * shapes[1, k, i] - weights[i] * shapes[2, k, i]
            own.latents[size + k, i] = pull + shapes[3, k, i]
    flipped, pull_row = spread.T.copy(), aids.shapes[0, 0]
    for k in range(size):
        for a in range(size):
            by_spread[a, k] = _dot(effects[a], aids.latents[k])
        _combine(pull_row, flipped[k], effects)
        for i in range(len(weights)):
            own.latents[k, i] = pull_row[i] - weights[i] * aids.latents[k, i]
    return _by_factor(state, root, multiply(state.crossing.bases[0].T.copy(), by_spread), own.factor)


@kernel
def _expect_weights(aids: Steering, df: float) -> None:
    if df == np.inf:
        aids.weights.fill(1)
        return
    for k in range(len(aids.effects)):
        add_product(aids.weights, aids.latents[k], aids.latents[k], _ONE)
    above, below = _single(df + len(aids.latents)), _single(df)
    for i in range(len(aids.weights)):
        aids.weights[i] = above / (below + aids.weights[i])


@kernel
def _combine(out: Floats, factors: Floats, vectors: Floats) -> None:
    assign(out, vectors[0], _single(factors[0]))
    for b in range(1, len(factors)):
        add(out, vectors[b], _single(factors[b]))


@kernel
def _shape(aids: Steering, k: int, a: float, turned: float) -> None:
    """What effect k's skew multiplies, and the slopes in the probit of that, of half its square and of the Jacobian.

    The mirror image is minus the half-normal of minus the probit.
    """
    probits, shapes, centre = aids.latents[len(aids.effects) + k], aids.shapes, _single(aids.centres[0])
    for i in range(len(probits)):
        half, slope, by_jacobian = _half_normal(probits[i], a)
        shapes[0, k, i], shapes[1, k, i], shapes[2, k, i] = half - centre, slope, half * slope
        shapes[3, k, i] = by_jacobian
        aids.weights[i] += (_ONE - turned) * half * half
    for i in range(len(probits) if turned else 0):
        half, slope, by_jacobian = _half_normal(-probits[i], a)
        shapes[0, k, i] += turned * (centre - half - shapes[0, k, i])
        shapes[1, k, i] += turned * (slope - shapes[1, k, i])
        shapes[2, k, i] -= turned * (half * slope + shapes[2, k, i])
        shapes[3, k, i] -= turned * (by_jacobian + shapes[3, k, i])
        aids.weights[i] += turned * half * half


@inlined
def _half_normal(probit: float, a: float) -> tuple[float, float, float]:
    """To about 0.00005, with its slope and that of the slope's logarithm. `a` is the `stretch`."""
    t, below, rise = max(_END + probit, _ZERO), _ZERO, _ZERO
    for j in range(8):
        below, rise = below * t + _HALF_NORMAL[j], rise * t + below
    inverse = _ONE / below
    seventh = (t * t * t) * (t * t * t) * t * inverse
    plain, slope = seventh * t, seventh * (_EIGHT - t * rise * inverse)
    once = _ONE + a * plain * plain
    twice = once + once - _ONE
    both, root = _ONE / (once * twice), math.sqrt(once)
    by_plain = plain * (_ONE + a * (twice + _ONE + _ONE) * both)
    return plain * root, slope * twice * twice * both * root, slope * by_plain - probit


@kernel
def _to_scores(residuals: LevelState, aids: Steering, point: Floats, out: Floats) -> None:
    """Turn the residuals into the gradient by each row's mean. Those by the skew and log SD go to `out`."""
    skew, log_sd, values, roots = point[SKEW], point[LOG_SD], aids.rows, aids.roots
    sd = math.exp(log_sd)
    variance, slant = sd * sd + skew * skew, _single(skew / sd)
    inverse, squares, products, total = _single(1 / math.sqrt(variance)), _ZERO, _ZERO, _ZERO
    for i in range(len(values)):
        value = values[i] * roots[i] * inverse
        ratio = _mills(slant * value)
        values[i] = roots[i] * inverse * (value - slant * ratio)
        squares, products, total = squares + value * value, products + value * ratio, total + values[i]
    by_variance = (squares - aids.cells - slant * products) / variance
    by_prior = (sd_log_prior(residuals, log_sd + 1e-4) - sd_log_prior(residuals, log_sd - 1e-4)) / 2e-4
    out[LOG_SD] = sd * sd * by_variance - slant * products + by_prior
    if residuals.skewed:
        mean, spread = residuals.prior.skew[0]
        out[SKEW] = skew * by_variance + products / sd - total * aids.centres[1]
        out[SKEW] += (mean - skew) / (spread * spread)


@inlined
def _mills(x: float) -> float:
    """phi(x) / Phi(x), to about 0.0002."""
    t, below = max(_END - x, _ZERO), _ONE
    for j in range(7):
        below = below * t + _MILLS[j]
    fourth = (t * t) * (t * t)
    return fourth * fourth / below


@kernel
def _by_factor(state: ChainState, root: Floats, by_root: Floats, out: Floats) -> float:
    """From the likelihood's gradient by U D, that of the log density by the factor. Returns log det D."""
    inverse, determinant = invert_lower(root), 1.0
    widened = multiply(inverse, state.crossing.bases[1])
    for k in range(len(root)):
        determinant *= root[k, k]
        for j in range(len(root)):
            widened[j, k] *= math.sqrt(state.effects.prior.scale[k, 1])
    by_prior = multiply(inverse.T.copy(), outer_square(widened))  # of the inverse Wishart's exponent
    log_det = math.log(determinant)
    slope = bias(state, log_det)[1] - state.effects.prior.scale[0, 0] + len(root) - 2
    for k in range(len(root)):
        by_log = slope - 2 * k
        for j in range(k, len(root)):
            by_entry = by_root[j, k] + by_prior[j, k]
            out[j, k] = by_entry * root[k, k]
            by_log += by_entry * root[j, k]
        rate = -math.expm1(-root[k, k])
        out[k, k] = by_log * rate / root[k, k] + 1 - rate
    return log_det


@kernel
def _dot(a: Floats, b: Floats) -> float:
    total = _ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
