"""Newton's method in a trust region. It reports convergence only at a verified minimum."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg import lapack

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.status import count_step

# Curvature below this, in scaled coordinates, is a direction that the function does not depend on.
_FLAT = 1e-11
VERIFIED = 1e-4  # the most deviance that a minimum may leave, where rounding error stops the descent


class Expansion(NamedTuple):
    """Derivatives of the deviance in the local coordinates of one state."""

    gradient: Floats
    hessian: Floats
    scale: Floats  # positive; a step of 1 / scale along a coordinate changes the deviance by about 1


class Evaluated(Protocol):
    @property
    def deviance(self) -> float:
        """Infinite or NaN where the likelihood cannot be computed."""


State = TypeVar("State", bound=Evaluated)


class Surface(Protocol[State]):
    def expand(self, state: State) -> Expansion: ...

    def move(self, state: State, step: Floats) -> State: ...


@dataclass(frozen=True)
class Minimum(Generic[State]):
    state: State
    expansion: Expansion
    converged: bool
    closer: State | None = None  # a last step's end, when that was not expanded


def minimise(
    surface: Surface[State],
    state: State,
    radius: float,
    tolerance: float = 1e-8,
    most_steps: int = 200,
    last_step: float = 0.0,
    widest: float = math.inf,
    abandon: Callable[[State], bool] = lambda state: False,
) -> Minimum[State]:
    """Descend until the second-order model promises less than `tolerance`, negative curvature included.

    `radius` bounds the first step, and `widest` all, in scaled coordinates. The root of the number of subjects suits.
    A full Newton step that promises less than `last_step`, and keeps that promise, also ends the descent.
    What it leaves is a few times the promise squared, over the number of subjects.
    The descent ends unverified at the first state for which `abandon` holds, with the expansion of the one before.
    """
    expansion, bold = surface.expand(state), True
    for _ in range(most_steps):
        count_step()
        gradient = expansion.gradient / expansion.scale
        hessian = expansion.hessian / expansion.scale / expansion.scale[:, None]
        if not math.isfinite(hessian.sum() + gradient.sum()):
            break
        step, promised, full = _best_step(gradient, hessian, radius, bold)
        if promised < tolerance:
            # Rounding error can shrink the region until it promises nothing anywhere, so look further.
            if radius < 1 or not bold:
                _, promised, _ = _best_step(gradient, hessian, max(radius, 1.0), bold=True)
            return Minimum(state, expansion, bool(promised < max(tolerance, VERIFIED)))
        trial = surface.move(state, step / expansion.scale)
        gain, length = state.deviance - trial.deviance, math.sqrt(step.dot(step))
        if full and promised < last_step and abs(gain - promised) < 0.04 * promised:
            return Minimum(state, expansion, True, trial)
        if not (bold := gain > 0.25 * promised):
            radius = min(radius, length / 3)
        elif gain > 0.75 * promised:
            radius = min(max(radius, 2.5 * length), widest)
        if gain > 0:
            if abandon(trial):
                return Minimum(trial, expansion, False)
            state, expansion = trial, surface.expand(trial)
    return Minimum(state, expansion, False)


def secant_update(hessian: Floats, step: Floats, change: Floats) -> Floats:
    """Made to agree with a step and the gradient's change over it (Broyden, Fletcher, Goldfarb and Shanno).

    The same, if either shows no positive curvature along the step.
    """
    expected = hessian.dot(step)
    if not min(found := step.dot(change), promised := step.dot(expected)) > 0:
        return hessian
    return hessian + change[:, None] * (change / found) - expected[:, None] * (expected / promised)


def error_directions(hessian: Floats, scale: Floats) -> Floats:
    """Rows v, with sum(v v') the estimates' covariance: twice the inverse of the deviance's Hessian."""
    values, vectors, failed = lapack.dsyevd(hessian / scale / scale[:, None], lower=1)
    if failed:
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    curved = values > 100 * _FLAT
    return (vectors[:, curved] * np.sqrt(2 / values[curved])).T / scale


def _best_step(gradient: Floats, hessian: Floats, radius: float, bold: bool) -> tuple[Floats, float, bool]:
    """The step that minimises the quadratic model within the radius, its promise, and whether it is Newton's.

    If `bold`, the region also holds a Newton step that is short in standard errors, however long in coordinates.
    """
    root, step, failed = lapack.dposv(hessian, -gradient)
    if not failed:
        promised = -0.5 * float(step.dot(gradient))
        if step.dot(step) <= radius**2 or (
            bold and promised < 0.2 * radius**2 and root.diagonal().min() ** 2 > _FLAT
        ):
            return step, promised, True
    values, vectors, _ = lapack.dsyevd(hessian)
    step = vectors.dot(_bounded_step(gradient.dot(vectors), values + _FLAT, float(radius)))
    return step, -float(step.dot(gradient + 0.5 * hessian.dot(step))), False


@kernel
def _bounded_step(gradient: Floats, curvatures: Floats, radius: float) -> Floats:
    """The same problem for a diagonal Hessian in rising order (Moré and Sorensen's iteration)."""
    step, shifted, lowest = np.empty(len(gradient)), np.empty(len(gradient)), min(curvatures[0], 0.0)
    for i in range(len(step)):
        shifted[i] = max(curvatures[i] - lowest, 1e-12)
    for iteration in range(50):
        square = slope = 0.0
        for i in range(len(step)):
            step[i] = -gradient[i] / shifted[i]
            square += step[i] * step[i]
            slope += step[i] * step[i] / shifted[i]
        if iteration == 0 and lowest < 0 and square < radius * radius:  # a saddle: slide the falling way
            step[0] = math.copysign(math.sqrt(radius * radius - square + step[0] * step[0]), step[0])
        if math.sqrt(square) < 1.05 * radius:
            break
        for i in range(len(step)):
            shifted[i] += (math.sqrt(square) / radius - 1) * square / slope
    return step
