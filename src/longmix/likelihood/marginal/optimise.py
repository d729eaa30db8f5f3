"""From one start to a verified optimum: BHHH and BFGS steps, then the test again with a finite-difference Hessian."""

import math
from collections import deque
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from longmix.likelihood import parameterise
from longmix.likelihood.marginal.deviance import Deviance, Evaluation
from longmix.likelihood.optimise import Expansion, Minimum, minimise, secant_update
from longmix.likelihood.parameterise import Parameterisation, Point
from longmix.numerics.arrays import Floats
from longmix.subject.integral import Integral
from longmix.subject.stacks import block

_FAR = 3.0  # after a step that gains more deviance than this, what all but the last few taught is out of date
_FEW = 10  # subjects for each parameter, under which the spread of their scores is off by a third or more
_DIFFERENCE = 1e-5  # the step over which the gradient's change is measured, in standard errors


class Iterate(NamedTuple):
    """Where the optimiser stands."""

    deviance: Deviance
    state: Evaluation
    hessian: Floats  # by finite differences if `converged`; otherwise BHHH's or BFGS's
    converged: bool = False
    stalled: bool = False  # whether `approach` ran out of steps
    error: float = math.nan  # what the integration leaves, where that was estimated: see `accuracy`

    @property
    def value(self) -> float:
        return self.state.deviance

    @property
    def scale(self) -> Floats:
        return _scale_of(self.hessian)


def begin(deviance: Deviance, state: Evaluation) -> Iterate:
    return Iterate(deviance, state, bhhh(deviance, state))


def approach(iterate: Iterate, tolerance: float) -> Iterate:
    """Near a maximum, in a parameterisation that suits it."""
    iterate = _repivoted(iterate.deviance, iterate.state) or iterate
    for _ in range(6):
        minimum = _descend(iterate, tolerance, roaming=True)
        iterate = Iterate(iterate.deviance, minimum.state, minimum.expansion.hessian)
        if minimum.converged:
            return iterate
        if np.isfinite(
            hessian := finite_difference_hessian(iterate.deviance, iterate.state, iterate.hessian)
        ).all():
            iterate = iterate._replace(hessian=positive(hessian))
    return iterate._replace(stalled=True)


def verify(iterate: Iterate) -> Iterate:
    """Go on until the finite-difference Hessian, too, shows nothing more to gain."""
    for attempt in range(12):
        if not np.isfinite(
            hessian := finite_difference_hessian(iterate.deviance, iterate.state, iterate.hessian)
        ).all():
            break
        minimum = _descend(iterate._replace(hessian=hessian), 1e-8, roaming=False)
        if iterate.state.deviance - minimum.state.deviance >= 1e-5:
            iterate = approach(
                Iterate(iterate.deviance, minimum.state, positive(minimum.expansion.hessian)), 1e-7
            )
        elif minimum.converged or attempt >= 2:
            return Iterate(iterate.deviance, minimum.state, hessian, minimum.converged)
        else:
            iterate = _polished(Iterate(iterate.deviance, minimum.state, positive(hessian)))
    return iterate._replace(converged=False)


def _polished(iterate: Iterate) -> Iterate:
    """After a Newton step too small for the deviance to show. On a bent ridge, the least slope looks like a saddle."""
    state, step = iterate.state, -np.linalg.solve(iterate.hessian, iterate.state.gradient).astype(float)
    trial = iterate.deviance.at(state.coordinates.moved(step), state)
    return iterate._replace(state=trial) if trial.deviance < state.deviance + 1e-7 else iterate


class _Secant:
    """A surface whose curvature is BFGS's. If `roaming`, it may pivot the factor anew and start afresh."""

    def __init__(self, iterate: Iterate, roaming: bool) -> None:
        self._deviance, self._hessian, self._roaming = iterate.deviance, iterate.hessian, roaming
        self._recent: deque[tuple[Floats, Floats]] = deque(maxlen=3)  # steps, and the gradient's changes

    def expand(self, state: Evaluation) -> Expansion:
        return Expansion(state.gradient, self._hessian, _scale_of(self._hessian))

    def move(self, state: Evaluation, step: Floats) -> Evaluation:
        trial = self._deviance.at(state.coordinates.moved(step), state)
        if not (gain := state.deviance - trial.deviance) > 0:
            return trial
        if self._roaming and (fresh := _repivoted(self._deviance, trial)):
            if not fresh.state.deviance < state.deviance:  # the gain was rounding error
                return state
            self._hessian = fresh.hessian
            self._recent.clear()
            return fresh.state
        self._recent.append((step, trial.gradient - state.gradient))
        if self._roaming and gain > _FAR:
            self._hessian = reduce(bfgs, self._recent, bhhh(self._deviance, trial))
        else:
            self._hessian = bfgs(self._hessian, self._recent[-1])
        return trial


def _descend(iterate: Iterate, tolerance: float, roaming: bool) -> Minimum[Evaluation]:
    radius, steps = math.sqrt(iterate.deviance.n_subjects), 30 + len(iterate.hessian)
    return minimise(_Secant(iterate, roaming), iterate.state, radius, tolerance, steps)


def _repivoted(deviance: Deviance, state: Evaluation) -> Iterate | None:
    """The same parameters pivoted anew, unless this order suits them. A small pivot bends the way to the optimum."""
    if _well_pivoted(deviance.parameterisation, point := state.coordinates.point):
        return None
    point = parameterise.locate(deviance.parameterisation, point.factor @ point.factor.T, point.loadings)
    return begin(deviance, deviance.at(state.coordinates._replace(point=point), state))


def _well_pivoted(parameterisation: Parameterisation, point: Point) -> bool:
    """Whether no pivot is small beside what follows it in its block, and the fixed loading is the largest."""
    if parameterisation.scaled and np.abs(point.loadings).argmax() in point.free_loadings:
        return False
    sizes, blocks = np.abs(point.factor).tolist(), parameterisation.block.tolist()
    largest = dict.fromkeys(blocks, 0.0)
    for row, column in point.free[::-1].tolist():
        block = blocks[column]
        largest[block] = max(largest[block], sizes[row][column])
        if sizes[column][column] < 0.5 * largest[block] - 1e-5:
            return False
    return True


def bhhh(deviance: Deviance, state: Evaluation) -> Floats:
    """The spread of the subjects' scores (Berndt, Hall, Hall and Hausman).

    To it is added the Cholesky factor's own bend, which is all that a zero column has.
    """
    centred = state.scores + (state.gradient / (2 * deviance.n_subjects))[:, None]
    hessian = 2 * (centred * deviance.weights) @ centred.T
    hessian += np.diag(1 + hessian.diagonal() / deviance.n_subjects)
    (rows, columns), first = state.coordinates.point.free.T, len(state.coordinates.coefficients)
    bend = (state.by_covariance + state.by_covariance.T)[rows[:, None], rows] * (columns[:, None] == columns)
    (values, vectors, _), own = lapack.dsyev(bend), slice(first, first + len(rows))
    hessian[own, own] += (vectors * np.maximum(values, 0.0)) @ vectors.T
    if deviance.n_subjects < _FEW * len(hessian) and isinstance(state.integral, Integral):
        return _with_information(hessian, deviance, state.integral)
    return hessian


def _with_information(hessian: Floats, deviance: Deviance, integral: Integral) -> Floats:
    """Stretched so that the coefficients have the model's own information, which few subjects' scores show poorly."""
    if deviance.chunks[0].observations.censored:  # those cells hold only a part of it
        return hessian
    which, information = integral.laplace.information(deviance.weights)
    own, stretch = block(which, which), np.eye(len(hessian))
    wanted, failed = lapack.dpotrf(2 * information + np.eye(len(which)))
    if failed or not len(which) or not math.isfinite(wanted.sum()):
        return hessian
    stretch[own] = lapack.dtrtrs(lapack.dpotrf(hessian[own])[0], wanted)[0]
    return stretch.T @ hessian @ stretch


def bfgs(hessian: Floats, secant: tuple[Floats, Floats]) -> Floats:
    """The secant update, with Powell's damping: the curvature stays positive, and falls by nine tenths at most."""
    step, change = secant
    if lapack.dpotrf(hessian)[1]:
        hessian = positive(hessian)
    expected = hessian.dot(step)
    promised, found = float(step.dot(expected)), float(step.dot(change))
    if found < 0.1 * promised:
        share = 0.9 * promised / (promised - found)
        change = share * change + (1 - share) * expected
    return secant_update(hessian, step, change)


def finite_difference_hessian(deviance: Deviance, state: Evaluation, rough: Floats) -> Floats:
    """Differences of the exact gradient. Whitened directions make them as accurate in flat ways as in steep ones."""
    scale = _scale_of(rough)
    values, vectors = np.linalg.eigh((rough + np.eye(len(scale))) / scale / scale[:, None])
    lengths = np.sqrt(np.abs(values) + 1e-14)
    directions, back = (vectors / lengths).T / scale, (vectors * lengths).T * scale

    def gradients(steps: Floats) -> Floats:
        return np.array([deviance.at(state.coordinates.moved(step), state).gradient for step in steps])

    whitened = (gradients(_DIFFERENCE * directions) - state.gradient) @ directions.T / _DIFFERENCE
    doubtful, whitened = _doubtful_directions(whitened), (whitened + whitened.T) / 2
    if len(doubtful):  # longer, central differences
        steps = 100 * _DIFFERENCE * doubtful @ directions
        change = (gradients(steps) - gradients(-steps)) @ directions.T / (
            200 * _DIFFERENCE
        ) - doubtful @ whitened
        half = doubtful.T @ (change - change @ doubtful.T @ doubtful / 2)
        whitened += half + half.T
    return back.T @ whitened @ back


def _doubtful_directions(whitened: Floats) -> Floats:
    """Where the gradient's rounding error may show: all, if the differences are not symmetric, or else the softest."""
    if not math.isfinite(asymmetry := np.abs(whitened - whitened.T).max()):
        return whitened[:0]
    values, vectors, _ = lapack.dsyev(whitened)
    return vectors[:, (values < 0.02) | (asymmetry > 0.01)].T


def positive(hessian: Floats) -> Floats:
    scales = np.outer(*[_scale_of(hessian)] * 2)
    values, vectors = np.linalg.eigh(hessian / scales)
    return (vectors * (np.abs(values) + 1e-12)) @ vectors.T * scales


def _scale_of(hessian: Floats) -> Floats:
    return np.sqrt(1 + np.abs(hessian.diagonal()) / 2)
