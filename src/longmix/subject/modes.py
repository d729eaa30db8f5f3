"""The mode of each lane's effects, by Newton's method on all lanes at once.

In a fit, a lane is a subject. In a forecast, it is one subject under one draw of the parameters.
"""

from typing import NamedTuple

import numpy as np

from longmix.model.terms import EXPONENTIAL, Forms
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import inlined, kernel
from longmix.subject.densities import BASE, LINEAR, derivatives
from longmix.subject.stacks import cholesky, invert_lower

_MOST_STEPS = 150
# In t. Newton's method comes down an exponential by only 1 a step, if it does not overflow.
_OVERSHOOT = 10.0


class Integrand(NamedTuple):
    """The density of whitened effects v ~ normal(0, I) and of cells whose t is base + z'v.

    Kernels take its fields one by one, which is quicker than passing the record.
    """

    starts: Ints  # (lanes + 1,) lane i has starts[i + 1] - starts[i] cells
    owner: Ints  # (cells,) each one's lane, in rising order. If empty, the lanes take turns, cell by cell.
    z: Floats  # (effects, cells)
    forms: Forms  # (cells,)
    terms: Floats  # (rows, cells) as in `densities`


@kernel
def find_modes(
    starts: Ints, owner: Ints, z: Floats, forms: Forms, terms: Floats, t: Floats, f: Floats, near: float
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The first step is from any predictors `t`, with derivatives `f`.

    Returns the modes (effects, lanes), the log density there (NaN on failure), the inverse of the curvature's
    Cholesky factor, and t and f at the modes. A step shorter than sqrt(near) SDs ends the search at once, and then
    all but the modes are from before that step.
    """
    v, step = np.zeros((len(z), len(starts) - 1)), np.zeros((len(z), len(starts) - 1))
    best, last, first = np.empty(len(starts) - 1), np.inf, True
    best[:] = -np.inf
    for _ in range(_MOST_STEPS):
        height, gradient, curvature = _expand(starts, owner, z, terms, t, f, v, first)
        inverse = invert_lower(cholesky(curvature, 0.0))
        # Convergence is quadratic, so the step after a tiny one has reached the limit of rounding.
        if not first and (last < 1e-14 or _largest(gradient) < 1e-9):
            return v, height, inverse, t, f
        if not _all_positive(inverse):
            clipped = f.copy()
            for j in range(len(t)):
                clipped[2, j] = min(f[2, j], 0.0)
            curvature = _expand(starts, owner, z, terms, t, clipped, v, first)[2]
            _keep_uphill(inverse, invert_lower(cholesky(curvature, 0.0)))
        last = _advance(v, step, best, height, gradient, inverse)
        if first:  # that height was not at any v
            best[:], last = -np.inf, np.inf
        if last < near:
            return v, height, inverse, t, f
        reached = predictors(owner, z, terms, v)
        first = first and _overshoots(forms, t, reached)
        if first:
            v.fill(0.0)
            t, f = _higher_up(forms, terms, t, f, reached)
        else:
            t, f = reached, derivatives(forms, terms, reached)
    best[:] = np.nan
    return v, best, inverse, t, f


@inlined
def _overshoot(form: int, t: float, reached: float) -> bool:
    return (form == EXPONENTIAL) & (reached > max(t, 0.0) + _OVERSHOOT)


@kernel
def _overshoots(forms: Forms, t: Floats, reached: Floats) -> bool:
    count = 0
    for j in range(len(t)):
        count += _overshoot(forms[j], t[j], reached[j])
    return count > 0


@kernel
def _higher_up(forms: Forms, terms: Floats, t: Floats, f: Floats, reached: Floats) -> tuple[Floats, Floats]:
    """Where to take the first step from again. The other cells keep the t and f that the caller chose."""
    raised = np.empty(len(t))
    for j in range(len(t)):
        raised[j] = max(t[j], 0.0) + _OVERSHOOT / 2 if _overshoot(forms[j], t[j], reached[j]) else t[j]
    there = derivatives(forms, terms, raised)
    for order in range(len(f)):
        for j in range(len(t)):
            there[order, j] = f[order, j] if raised[j] == t[j] else there[order, j]
    return raised, there


@kernel
def predictors(owner: Ints, z: Floats, terms: Floats, v: Floats) -> Floats:
    """(cells,) t at these whitened effects."""
    t, lanes = terms[BASE].copy(), np.uint64(v.shape[1])
    for a in range(len(z)):
        for j in range(len(owner)):
            t[j] += v[a, np.uint64(owner[j])] * z[a, j]
        for turn in range(np.uint64(0 if len(owner) else len(t) // v.shape[1])):
            for s in range(lanes):
                t[turn * lanes + s] += v[a, s] * z[a, turn * lanes + s]
    return t


@kernel
def lane_heights(starts: Ints, owner: Ints, values: Floats, v: Floats) -> Floats:
    """(lanes,) the sum of the cells' log densities, and v's."""
    height, lanes = np.zeros(v.shape[1]), np.uint64(v.shape[1])
    for i in range(len(height) if len(owner) else 0):
        total = 0.0
        for j in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[j]
        height[i] = total
    for turn in range(np.uint64(0 if len(owner) else len(values) // len(height))):
        for s in range(lanes):
            height[s] += values[turn * lanes + s]
    for a in range(len(v)):
        for s in range(lanes):
            height[s] -= 0.5 * v[a, s] ** 2
    return height


@kernel
def _expand(
    starts: Ints, owner: Ints, z: Floats, terms: Floats, t: Floats, f: Floats, v: Floats, extrapolate: bool
) -> tuple[Floats, Floats, Floats]:
    """The log density, its gradient, and the lower triangle of its curvature. `extrapolate` is to v = 0."""
    size, lanes = v.shape
    gradient, curvature = np.empty((size, lanes)), np.zeros((size, size, lanes))
    value, score = np.empty(len(t)), np.empty(len(t))
    for j in range(len(t)):
        value[j] = terms[LINEAR, j] * t[j] + f[0, j]
        score[j] = terms[LINEAR, j] + f[1, j] - extrapolate * f[2, j] * (t[j] - terms[BASE, j])
    for a in range(size):
        for s in range(lanes):
            gradient[a, s], curvature[a, a, s] = -v[a, s], 1.0
    if len(owner):
        _add_runs(gradient, curvature, starts, z, score, f[2])
    else:
        _add_turns(gradient, curvature, z, score, f[2])
    return lane_heights(starts, owner, value, v), gradient, curvature


@kernel
def _add_runs(
    gradient: Floats, curvature: Floats, starts: Ints, z: Floats, score: Floats, f2: Floats
) -> None:
    for i in range(len(starts) - 1):
        first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
        for a in range(len(z)):
            slope, own = 0.0, 0.0
            for j in range(first, last):
                slope += z[a, j] * score[j]
                own += z[a, j] * z[a, j] * f2[j]
            gradient[a, i] += slope
            curvature[a, a, i] -= own
            for b in range(a):
                both = 0.0
                for j in range(first, last):
                    both += z[a, j] * z[b, j] * f2[j]
                curvature[a, b, i] = -both


@kernel
def _add_turns(gradient: Floats, curvature: Floats, z: Floats, score: Floats, f2: Floats) -> None:
    lanes = np.uint64(gradient.shape[1])
    for turn in range(np.uint64(len(score) // gradient.shape[1])):
        first = turn * lanes
        for a in range(len(z)):
            for s in range(lanes):
                gradient[a, s] += z[a, first + s] * score[first + s]
            for b in range(a + 1):
                for s in range(lanes):
                    curvature[a, b, s] -= z[a, first + s] * z[b, first + s] * f2[first + s]


@kernel
def _all_positive(inverse: Floats) -> bool:
    failed = 0
    for s in range(inverse.shape[2]):
        failed += not inverse[-1, -1, s] < np.inf
    return failed == 0


@kernel
def _keep_uphill(inverse: Floats, concave: Floats) -> None:
    """Where the curvature is not positive, Newton's step may lead downhill. Take that of the concave cells alone."""
    for s in range(inverse.shape[2]):
        for a in range(0 if inverse[-1, -1, s] < np.inf else len(inverse)):
            for b in range(len(inverse)):
                inverse[a, b, s] = concave[a, b, s]


@kernel
def _advance(
    v: Floats, step: Floats, best: Floats, height: Floats, gradient: Floats, inverse: Floats
) -> float:
    """Take Newton's step, or half of the last one where that lost height. Returns the most that is to gain."""
    size, lanes = v.shape
    newton, half, gain = np.zeros((size, lanes)), np.empty(lanes), np.zeros(lanes)
    for a in range(size):
        half[:] = 0.0
        for b in range(a + 1):
            for s in range(lanes):
                half[s] += inverse[a, b, s] * gradient[b, s]
        for b in range(a + 1):
            for s in range(lanes):
                newton[b, s] += inverse[a, b, s] * half[s]
        for s in range(lanes):
            gain[s] += half[s] ** 2
    most = 0.0
    for s in range(lanes):
        rose = height[s] >= best[s] - 1e-10 * (1 + abs(best[s])) or best[s] == -np.inf
        for a in range(size):
            step[a, s] = newton[a, s] if rose else step[a, s] / 2
            v[a, s] += step[a, s] if rose else -step[a, s]
        best[s], most = (height[s], max(most, gain[s])) if rose else (best[s], np.inf)
    return most


@kernel
def _largest(values: Floats) -> float:
    most = 0.0
    for a in range(values.shape[0]):
        for s in range(values.shape[1]):
            most = max(most, abs(values[a, s]))
    return most
