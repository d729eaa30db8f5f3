"""Location shifts: changes in the coefficients that a change in the effects, or in the residuals, undoes exactly.

Moves along them leave the likelihood alone, and cross the ridge between a coefficient and the mean of its effects.
They are group moves: Liu and Sabatti (2000), "Generalised Gibbs sampler and multigrid Monte Carlo".
"""

from typing import NamedTuple

import numpy as np

from longmix.mcmc.slots import SlotPanel
from longmix.mcmc.state import LocationShifts
from longmix.numerics.arrays import Floats, Ints

_TOLERANCE = 1e-9


class LocationShift(NamedTuple):
    coordinate: int
    values: Floats  # (units,) how far the coordinate falls
    coefficients: Floats  # how far they rise
    constant: bool


def residual_shifts(rows: SlotPanel) -> list[LocationShift]:
    """The intercepts."""
    ones = np.ones(len(rows.subject))
    found = [(k, _express(rows, k, ones[None])[0]) for k in range(len(rows.y))]
    return [LocationShift(k, ones, change, True) for k, change in found if np.isfinite(change).all()]


def effect_shifts(rows: SlotPanel, z_effect: Ints) -> list[LocationShift]:
    """An effect's own coefficient, and those of its products with covariates that are fixed within subjects."""
    shifts = []
    for effect in np.unique(z_effect).tolist():
        links = np.flatnonzero(z_effect == effect)
        values = _multipliers(rows, rows.z_outcome[links[0]], rows.z[links[0]])
        changes = sum(_express(rows, rows.z_outcome[a], values[:, rows.subject] * rows.z[a]) for a in links)
        usable = np.flatnonzero(np.isfinite(changes).all(axis=1))
        shifts += [LocationShift(effect, values[n], np.asarray(changes)[n], n == 0) for n in usable]
    return shifts


def stack_shifts(shifts: list[LocationShift], size: int, units: int, coefficients: int) -> LocationShifts:
    constant = {shift.coordinate: n for n, shift in enumerate(shifts) if shift.constant}
    return LocationShifts(
        coordinate=np.array([shift.coordinate for shift in shifts], dtype=np.int64),
        values=np.array([shift.values for shift in shifts]).reshape(len(shifts), units),
        coefficients=np.array([shift.coefficients for shift in shifts]).reshape(len(shifts), coefficients),
        loadings=np.ones(coefficients),
        constant=np.array([constant.get(k, -1) for k in range(size)], dtype=np.int64),
    )


def random_intercepts(rows: SlotPanel, z_effect: Ints, n_own: int) -> Ints:
    """Each outcome's random intercept among the subject's `n_own` effects, or -1.

    Outcomes that share their effects have none of their own."""
    found = np.full(len(rows.y), -1)
    if len(set(z_effect)) == len(z_effect):
        intercepts = (rows.z == 1).all(axis=1) & (z_effect < n_own)
        found[rows.z_outcome[intercepts]] = z_effect[intercepts]
    return found


def _multipliers(rows: SlotPanel, k: int, z: Floats) -> Floats:
    """(n, subjects) 1, then uncorrelated f of unit size such that z f(subject) is in the span of X."""
    x, seen = _columns(rows, k), rows.patterns[rows.pattern, k]
    squares = np.bincount(rows.subject, seen * z * z)
    slopes = np.array([np.bincount(rows.subject, seen * z * column) for column in x]).reshape(
        len(x), len(squares)
    )
    slopes = slopes / np.where(squares > 0, squares, 1.0)
    within = seen * (x - slopes[:, rows.subject] * z)
    sizes, directions = np.linalg.eigh(within @ within.T)
    found = directions[:, sizes < 1e-13].T @ slopes
    found = (found - found[:, squares > 0].mean(axis=1, keepdims=True)) * (squares > 0)
    _, lengths, axes = np.linalg.svd(found, full_matrices=False)
    varying = axes[lengths > 1e-6 * np.linalg.norm(slopes)]
    return np.vstack([np.ones(len(squares)), varying * np.sqrt(len(squares))])


def _express(rows: SlotPanel, k: int, wanted: Floats) -> Floats:
    """(n, coefficients) that give each wanted column on outcome k's rows, or NaN if none do."""
    seen = rows.patterns[rows.pattern, k]
    x, wanted = _columns(rows, k)[:, seen], wanted[:, seen]
    solved = np.linalg.solve(x @ x.T, x @ wanted.T).T
    out = np.zeros((len(wanted), rows.spans[-1]))
    out[:, rows.spans[k] : rows.spans[k + 1]] = solved
    errors = np.linalg.norm(wanted - solved @ x, axis=1)
    return np.where((errors <= _TOLERANCE * np.linalg.norm(wanted, axis=1))[:, None], out, np.nan)


def _columns(rows: SlotPanel, k: int) -> Floats:
    return rows.x[rows.x_first[k] :][: rows.spans[k + 1] - rows.spans[k]]
