"""Hamiltonian trajectories of one outcome's parameters and effects, with the residuals' half-normals integrated out.

The effects are basis @ U D @ standard, with U unit lower triangular and D diagonal, so the scale can lose or gain a
dimension while the standardised effects stay. The log density has a bias, which depends on log det D.

Neal (2011), "MCMC using Hamiltonian dynamics".
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.equations import refresh_noise
from longmix.mcmc.moves.level import (
    coefficient_log_prior,
    refresh_precision,
    scale_log_prior_term,
    score,
    skew_log_prior,
    unit_precision,
)
from longmix.mcmc.moves.metropolis import accept
from longmix.mcmc.moves.skew import conditional_sample, redraw_half_normals
from longmix.mcmc.moves.tails import walk_tails
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower, multiply, outer_square
from longmix.numerics.jit import kernel
from longmix.numerics.special import inlined, log, log_normal_cdf, skew_mean
from longmix.numerics.vectors import (
    add,
    add_product,
    add_to_rows,
    add_to_subjects,
    assign,
    dot,
    scaled,
    times,
)

_SKEW, _LOG_SD, _COEFFICIENTS = 0, 1, 2  # places in a point; U and D follow, then the standardised effects
_ACCEPTANCE, _DURATION, _MOST_STEPS = 0.65, 10.0, 80
_LIGHTNESS = 0.25  # of the parameters, which also have the effects to drag along
_BEND = 0.06  # a half-normal under its root takes relative steps
_ZERO: Any = np.float32(0)
_ONE: Any = np.float32(1)
_MILLS_END, _MILLS = np.float32(4.5), np.array([4.525, 17.065, 136.544, -370.89, 4055.473], dtype=np.float32)


class _Parts(NamedTuple):
    """Views of a point, or of its gradient."""

    coefficients: Floats
    skew: Floats  # of the effects; empty if they have none
    factor: Floats  # (effects, effects) U below the diagonal; D is the softplus of the diagonal
    standard: Floats  # (effects, subjects)
    unbounded: Floats  # (skews, subjects) each half-normal H, as H - _BEND / H


class _Rows(NamedTuple):
    """The density reads them in double precision. Its gradient only steers, so single precision will do."""

    y: Floats  # (rows,)
    roots: Floats  # of their tail weights
    x: Floats  # (columns, rows)
    z: Floats


@kernel
def cross_ranks(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """Follow trajectories until one ends in a state that is kept, with the chance that undoes its bias."""
    while not accept(-_bias(state, follow_trajectory(state, effects, rng)[0])[0], rng):
        pass


@kernel
def follow_trajectory(state: ChainState, effects: LevelState, rng: Generator) -> tuple[float, float]:
    """Returns log det D at the end, and its mean on the way. The residuals' latent variables are drawn again."""
    residuals, tuning, point = state.residuals, state.crossing.tuning, _point(state)
    rows = _Rows(state.data.y[0], np.sqrt(residuals.weights[0]), state.data.x, state.data.z)
    rough = _Rows(_single(rows.y), _single(rows.roots), _single(rows.x), _single(rows.z))
    gradient, start = _gradient(state, rough, point)
    inverse_mass, momentum = _inverse_mass(state, gradient), np.empty(len(point))
    for i in range(len(point)):
        momentum[i] = rng.standard_normal() * (inverse_mass[i] > 0) / math.sqrt(inverse_mass[i] + 1e-300)
    before = _log_density(state, rows, point) - dot(momentum, times(momentum, inverse_mass, 0.5))
    step = tuning[0] * math.exp(0.3 * rng.standard_normal())
    steps, end, mean = 1 + int((0.5 + rng.random() / 2) * min(_DURATION / step, _MOST_STEPS)), start, 0.0
    for turn in range(steps):
        add(momentum, gradient, step if turn else step / 2)
        add_product(point, momentum, inverse_mass, step)
        gradient, end = _gradient(state, rough, point)
        mean += end / steps
    add(momentum, gradient, step / 2)
    after = _log_density(state, rows, point) - dot(momentum, times(momentum, inverse_mass, 0.5))
    accepted = accept(after - before, rng)
    tuning[0] = min(tuning[0] * math.exp(state.adaptation[0] * (accepted - _ACCEPTANCE)), 1.0)
    if accepted:
        _apply(state, point)
        refresh_noise(state, residuals, rng)
    if residuals.skewed:
        sample = conditional_sample(
            residuals, 0, unit_precision(residuals, residuals.precision, 0, 0), score(residuals, 0)
        )
        redraw_half_normals(residuals, 0, sample, residuals.skew[0], math.sqrt(residuals.scale[0, 0]), rng)
    if residuals.df[0] < np.inf:
        walk_tails(state, residuals, rng)
    return (end, mean) if accepted else (start, start)


@kernel
def _single(values: Floats) -> Any:
    out: Any = np.empty(values.shape, np.float32)
    assign(out.ravel(), values.ravel(), 1.0)
    return out


@kernel
def _parts(state: ChainState, point: Floats) -> _Parts:
    size, subjects = state.effects.noise.shape
    skews, skew = size * state.effects.skewed, _COEFFICIENTS + len(state.coefficients)
    standard = skew + skews + size * size
    unbounded = standard + size * subjects
    return _Parts(
        point[_COEFFICIENTS:skew],
        point[skew : skew + skews],
        point[skew + skews : standard].reshape(size, size),
        point[standard:unbounded].reshape(size, subjects),
        point[unbounded:].reshape(skews, subjects),
    )


@kernel
def _point(state: ChainState) -> Floats:
    effects, whitening = state.effects, state.crossing.bases[1]
    skewing = (len(effects.skew) + effects.noise.size) * effects.skewed
    point = np.zeros(
        _COEFFICIENTS + len(state.coefficients) + effects.scale.size + effects.noise.size + skewing
    )
    coefficients, skew, factor, standard, unbounded = _parts(state, point)
    point[_SKEW], point[_LOG_SD] = state.residuals.skew[0], math.log(state.residuals.scale[0, 0]) / 2
    assign(coefficients, state.coefficients, 1.0)
    assign(skew, effects.skew, 1.0)
    root = cholesky(outer_square(multiply(whitening, cholesky(effects.scale))))
    for k in range(len(root)):
        for j in range(k):
            factor[k, j] = root[k, j] / root[j, j]
        factor[k, k] = root[k, k] + math.log(-math.expm1(-root[k, k]))
    _add_transformed(standard, multiply(invert_lower(root), whitening), effects.noise)
    flat, half_normals = unbounded.ravel(), effects.half_normals.ravel()
    for i in range(len(flat)):
        flat[i] = half_normals[i] - _BEND / max(half_normals[i], 1e-100)
    return point


@kernel
def _apply(state: ChainState, point: Floats) -> None:
    effects, residuals, parts = state.effects, state.residuals, _parts(state, point)
    root = multiply(state.crossing.bases[0], _root(parts.factor))
    assign(state.coefficients, parts.coefficients, 1.0)
    assign(effects.scale.ravel(), outer_square(root).ravel(), 1.0)
    effects.noise.fill(0.0)
    _add_transformed(effects.noise, root, parts.standard)
    if effects.skewed:
        assign(effects.skew, parts.skew, 1.0)
        assign(effects.half_normals.ravel(), _half_normals(parts.unbounded).ravel(), 1.0)
    residuals.skew[0], residuals.scale[0, 0] = point[_SKEW], math.exp(2 * point[_LOG_SD])
    refresh_precision(effects)
    refresh_precision(residuals)


@kernel
def _half_normals(unbounded: Floats) -> Floats:
    flat, out = unbounded.ravel(), np.empty(unbounded.size)
    for i in range(len(out)):
        larger = (abs(flat[i]) + math.sqrt(flat[i] * flat[i] + 4 * _BEND)) / 2
        out[i] = larger if flat[i] > 0 else _BEND / larger
    return out.reshape(unbounded.shape)


@kernel
def _root(factor: Floats) -> Floats:
    """U D. Softplus makes steps in D relative where the prior rules it, and absolute where the data do."""
    root = np.zeros(factor.shape)
    for k in range(len(root)):
        root[k, k] = max(factor[k, k], 0.0) + math.log1p(math.exp(-abs(factor[k, k])))
        for j in range(k):
            root[k, j] = factor[k, j] * root[j, j]
    return root


@kernel
def _add_transformed(out: Floats, matrix: Floats, vectors: Floats) -> None:
    for a in range(len(out)):
        for b in range(len(out)):
            add(out[a], vectors[b], matrix[a, b])


@kernel
def _bias(state: ChainState, log_det: float) -> tuple[float, float]:
    """And its slope. It is linear between the points of the grid, and level beyond them."""
    grid, heights = state.crossing.bias[0], state.crossing.bias[1]
    if not grid[0] < log_det < grid[-1]:
        return heights[0 if log_det <= grid[0] else -1], 0.0
    left = min(int((log_det - grid[0]) / (grid[1] - grid[0])), len(grid) - 2)
    slope = (heights[left + 1] - heights[left]) / (grid[1] - grid[0])
    return heights[left] + slope * (log_det - grid[left]), slope


@kernel
def _residuals(state: ChainState, rows: _Rows, point: Floats, root: Floats, half_normals: Floats) -> Floats:
    """(rows,) skew * half-normal + noise, in the precision of the rows."""
    parts, y, out = _parts(state, point), rows.y, np.empty_like(rows.y)
    effects, by_subject = np.zeros(parts.standard.shape), np.empty(parts.standard.shape[1], y.dtype)
    real: Any = y.dtype.type
    _add_transformed(effects, multiply(state.crossing.bases[0], root), parts.standard)
    for k in range(len(half_normals)):
        add(effects[k], half_normals[k], parts.skew[k])
        add(effects[k], state.effects.units.seen[k], -parts.skew[k] * skew_mean(state.effects.df[0]))
    centre = real(point[_SKEW] * skew_mean(state.residuals.df[0]))
    for i in range(len(out)):
        out[i] = y[i] + centre
    for c in range(len(parts.coefficients)):
        add(out, rows.x[c], real(-parts.coefficients[c]))
    for a in range(len(effects)):
        assign(by_subject, effects[a], 1.0)
        add_to_rows(state.data.slots, out, rows.z[a], by_subject, real(-1))
    return out


@kernel
def _log_density(state: ChainState, rows: _Rows, point: Floats) -> float:
    coefficients, skews, factor, standard, unbounded = _parts(state, point)
    effects, root, half_normals = state.effects, _root(factor), _half_normals(unbounded)
    values = times(_residuals(state, rows, point, root, half_normals), rows.roots, 1.0)
    skew, sd = point[_SKEW], math.exp(point[_LOG_SD])
    variance = sd * sd + skew * skew
    slant = skew / sd / math.sqrt(variance)
    total = -(state.residuals.units.cells.sum() * math.log(variance) + dot(values, values) / variance) / 2
    for i in range(len(values) * state.residuals.skewed):
        total += log_normal_cdf(slant * values[i])
    total += coefficient_log_prior(state, coefficients) + skew_log_prior(state.residuals, 0, skew)
    total += _sd_log_prior(state.residuals, point[_LOG_SD])
    inverse, log_det = multiply(invert_lower(root), state.crossing.bases[1]), 0.0
    for k in range(len(root)):
        precision, log_pivot = 0.0, math.log(root[k, k])
        for j in range(len(root)):
            precision += inverse[j, k] * inverse[j, k]
        total += scale_log_prior_term(effects, k, 2 * log_pivot, precision)
        total += (2 * (len(root) - k) - 1) * log_pivot + factor[k, k] - root[k, k]  # the Jacobian
        total -= dot(standard[k], times(standard[k], effects.weights[0], 0.5))
        log_det += log_pivot
    for k in range(len(skews)):
        total += skew_log_prior(effects, k, skews[k])
        for i in range(half_normals.shape[1]):
            square = half_normals[k, i] * half_normals[k, i]
            total += log(square / (square + _BEND)) - effects.weights[0, i] * square / 2
    return total + _bias(state, log_det)[0]


@kernel
def _sd_log_prior(residuals: LevelState, log_sd: float) -> float:
    return scale_log_prior_term(residuals, 0, 2 * log_sd, math.exp(-2 * log_sd)) + 2 * log_sd


@kernel
def _gradient(state: ChainState, rows: _Rows, point: Floats) -> tuple[Floats, float]:
    """Of `_log_density`, and log det D. An error in it could cost acceptance, but not exactness."""
    out = np.zeros(len(point))
    (coefficients, skews, factor, standard, unbounded), own = _parts(state, point), _parts(state, out)
    root, basis, half_normals = _root(factor), state.crossing.bases[0], _half_normals(unbounded)
    scores = _residuals(state, rows, point, root, half_normals)
    _to_scores(state.residuals, point, scores, rows.roots, out)
    for c in range(len(coefficients)):
        prior = state.prior.precision[c]
        own.coefficients[c] = (
            _rough_dot(scores, rows.x[c]) + dot(prior, state.prior.mean) - dot(prior, coefficients)
        )
    sums: Any = np.zeros(standard.shape, np.float32)
    for a in range(len(sums)):
        add_to_subjects(state.data.slots, sums[a], rows.z[a], scores, _ONE)
    projected, whitened = scaled(sums.ravel(), 1.0).reshape(sums.shape), np.zeros(sums.shape)
    for k in range(len(skews)):
        own.skew[k] = _skew_scores(
            state.effects, k, skews[k], half_normals[k], projected[k], own.unbounded[k]
        )
    _add_transformed(whitened, basis.T.copy(), projected)
    by_root, log_det = _prior_gradient(state, root), 0.0
    for k in range(len(root)):
        log_det += math.log(root[k, k])
    slope = _bias(state, log_det)[1] - state.effects.prior.scale[0, 0] + len(root) - 2
    for k in range(len(root)):
        add_product(own.standard[k], standard[k], state.effects.weights[0], -1.0)
        by_log = slope - 2 * k
        for j in range(k, len(root)):
            add(own.standard[k], whitened[j], root[j, k])
            by_entry = by_root[j, k] + dot(whitened[j], standard[k])
            own.factor[j, k] = by_entry * root[k, k]
            by_log += by_entry * root[j, k]
        rate = -math.expm1(-root[k, k])
        own.factor[k, k] = by_log * rate / root[k, k] + 1 - rate
    return out, log_det


@kernel
def _skew_scores(
    effects: LevelState, k: int, skew: float, half_normals: Floats, scores: Floats, out: Floats
) -> float:
    """From the gradient by effect k, that by its skew. The one by its unbounded half-normals goes to `out`."""
    weights, centre, (mean, sd) = effects.weights[0], skew_mean(effects.df[0]), effects.prior.skew[k]
    total = (mean - skew) / (sd * sd)
    for i in range(len(out)):
        half = half_normals[i]
        inverse = 1 / (half * half + _BEND)
        out[i] = half * inverse * (half * (skew * scores[i] - weights[i] * half) + 2 * _BEND * inverse)
        total += scores[i] * (half - centre)
    return total


@kernel
def _prior_gradient(state: ChainState, root: Floats) -> Floats:
    """Of the inverse Wishart's exponent, by U D."""
    inverse = invert_lower(root)
    widened = multiply(inverse, state.crossing.bases[1])
    for j in range(len(root)):
        for k in range(len(root)):
            widened[j, k] *= math.sqrt(state.effects.prior.scale[k, 1])
    return multiply(inverse.T.copy(), outer_square(widened))


@kernel
def _to_scores(residuals: LevelState, point: Floats, values: Floats, roots: Floats, out: Floats) -> None:
    """Turn the residuals into the gradient by each row's mean. Those by the skew and log SD go to `out`."""
    skew, log_sd = point[_SKEW], point[_LOG_SD]
    sd = math.exp(log_sd)
    variance = sd * sd + skew * skew
    slant: Any = np.float32(skew / sd)
    inverse, squares, products, total = np.float32(1 / math.sqrt(variance)), _ZERO, _ZERO, _ZERO
    for i in range(len(values)):
        value = values[i] * roots[i] * inverse
        ratio = _mills(slant * value)
        values[i] = roots[i] * inverse * (value - slant * ratio)
        squares, products, total = squares + value * value, products + value * ratio, total + values[i]
    by_variance = (squares - residuals.units.cells.sum() - slant * products) / variance
    by_prior = (_sd_log_prior(residuals, log_sd + 1e-4) - _sd_log_prior(residuals, log_sd - 1e-4)) / 2e-4
    out[_LOG_SD] = sd * sd * by_variance - slant * products + by_prior
    if residuals.skewed:
        mean, spread = residuals.prior.skew[0]
        out[_SKEW] = skew * by_variance + products / sd - total * skew_mean(residuals.df[0])
        out[_SKEW] += (mean - skew) / (spread * spread)


@inlined
def _mills(x: float) -> float:
    """phi(x) / Phi(x), to within 0.003: a least-squares fit that needs no exponential."""
    t, below = max(_MILLS_END - x, _ZERO), _ONE
    for j in range(5):
        below = below * t + _MILLS[j]
    cube = t * t * t
    return cube * cube / below


@kernel
def _rough_dot(a: Floats, b: Floats) -> float:
    total = _ZERO
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _inverse_mass(state: ChainState, gradient: Floats) -> Floats:
    """From the mean squared gradient in warm-up, which is the mean curvature. What cannot move has 0."""
    data, out, rate = state.data, np.zeros(len(gradient)), state.adaptation[0] ** 2
    masses, weights, size = state.crossing.tuning[1:], state.effects.weights[0], len(data.z)
    latents = size * (1 + state.effects.skewed)
    parameters = len(out) - latents * len(weights)
    for n in range(parameters):
        masses[n] += rate * (gradient[n] * gradient[n] - masses[n])
        out[n] = 1 / (_LIGHTNESS * masses[n]) if masses[n] else 0.0
    for k in range(latents):  # each subject's share follows its information
        first, column = parameters + k * len(weights), np.zeros(data.y.shape[1])
        scores, information = gradient[first : first + len(weights)], out[first : first + len(weights)]
        for a in range(size):
            add(column, data.z[a], state.crossing.bases[0, a, k] if k < size else 1.0 * (a == k - size))
        add_to_subjects(data.slots, information, column, times(column, state.residuals.weights[0], 1.0), 1.0)
        load = (dot(scores, scores) - weights.sum()) / information.sum()
        masses[parameters + k] += rate * (load - masses[parameters + k])
        for i in range(len(weights)):
            information[i] = 1 / (weights[i] + max(masses[parameters + k], 0.0) * information[i])
    return out
