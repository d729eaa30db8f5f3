"""Normal scores of values that follow a process, where the residuals are skewed, heavy-tailed or censored.

Each value's place in its distribution given the earlier ones is uniform, and independent of the others (Rosenblatt
1952). A mixture of Kalman filters gives that distribution: each has its own half-normals and tail weights.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy import special

from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.residuals import Residuals, Scaling
from longmix.model.skew_t import centre
from longmix.model.state_space import StateSpace
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.kalman import System

_FILTERS, _SUBJECTS = 128, 500  # for each subject; at once
_KEPT = 0.95  # of a subject's log tail weight at each visit. The rest is renewed, or resampling would leave one value.


def normal_scores(
    panel: Panel, model: Model, parameters: Parameters, k: int, gaps: Floats, rng: Generator
) -> Floats:
    """(rows,) from outcome k's values, or limits, less their predictors."""
    processes = tuple(own for own in model.layout.residuals.processes if own.outcome == k)
    cells = panel.observed & (np.arange(len(panel.y)) == k)[:, None]
    space, level = StateSpace.of(Residuals(((k,),), processes=processes), panel, cells), parameters.residuals
    sd = Scaling.of(panel, k, space.row).sd(parameters.arrays)
    mixture = _Mixture(
        space.system(parameters.arrays),
        gaps[space.row] + sd * centre(level)[k],
        np.zeros(len(sd)) if panel.sides is None else panel.sides[k, space.row],
        sd * level.skew[k],
        sd**2 * level.scale[k, k],
        _nodes(level.df[k]),
        model.tails == "subject",
        rng,
    )
    scores = np.full(len(gaps), np.nan)
    for first in range(0, panel.n_subjects, _SUBJECTS):
        starts = space.starts[first : first + _SUBJECTS + 1]
        scores[space.row[starts[0] : starts[-1]]] = special.ndtri(
            mixture.places(starts).clip(1e-16, 1 - 1e-16)
        )
    return scores


def _nodes(df: float) -> Floats:
    """(2, 2, filters): values and their masses, for the half-normal and for 1 / sqrt(tail weight).

    They crowd into the far tails, so that some filter expects even a wild value.
    """
    even = (np.arange(_FILTERS) + 0.5) / _FILTERS
    lattice = np.array([even, even[np.arange(_FILTERS) * 49 % _FILTERS]])
    beyond, mass = lattice**3, 3 * lattice**2
    if np.isinf(df):
        return np.array([[-special.ndtri(beyond[0] / 2), mass[0]], np.ones((2, _FILTERS))])
    weight = special.gammaincinv(df / 2, beyond[1]) / (df / 2)
    return np.array([[-special.ndtri(beyond[0] / 2), mass[0]], [weight**-0.5, mass[1]]])


@dataclass(frozen=True, eq=False)
class _Mixture:
    """The arrays run along the system's cells."""

    system: System
    values: Floats  # less the residuals' location
    sides: Floats
    skew: Floats
    variance: Floats
    nodes: Floats
    by_subject: bool  # whether one tail weight lasts through a subject's visits
    rng: Generator

    def places(self, starts: Ints) -> Floats:
        """Each cell's probability of a smaller value, given those before it."""
        found, counts, states = np.empty(starts[-1] - starts[0]), np.diff(starts), self.system.decay.shape[1]
        mean: Floats = np.zeros((len(counts), _FILTERS, states))
        covariance: Floats = np.zeros((*mean.shape, states))
        widths: Floats = np.ones(mean.shape[:2])
        for visit in range(counts.max()):
            staying = counts[counts >= visit] > visit
            mean, covariance, widths = mean[staying], covariance[staying], widths[staying]
            cells, lasting = starts[:-1][counts > visit] + visit, self.by_subject and visit > 0
            (half, mass), (width, share) = self.nodes[..., self.rng.permutation(_FILTERS)]
            widths, mass = (self._renewed(widths), mass) if lasting else (width + 0 * widths, mass * share)
            mean, covariance = self._stepped(cells, mean, covariance)
            loading = self.system.loading[cells, None]
            gain = (covariance * loading[..., None, :]).sum(axis=-1)
            sd = np.sqrt((gain * loading).sum(axis=-1) + self.variance[cells, None] * widths**2)
            expected = (mean * loading).sum(axis=-1) + self.skew[cells, None] * half * widths
            z = (self.values[cells, None] - expected) / sd
            found[cells - starts[0]], z, logs = self._seen(self.sides[cells], z, sd, mass / mass.sum())
            gain /= sd[..., None]
            mean, covariance = mean + gain * z[..., None], covariance - gain[..., None] * gain[..., None, :]
            chosen = np.arange(len(cells))[:, None], self._resampled(logs)
            mean, covariance, widths = mean[chosen], covariance[chosen], widths[chosen]
        return found

    def _stepped(self, cells: Ints, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        system, size = self.system, mean.shape[-1]
        same, following = np.eye(size), np.eye(size, k=1)
        step = system.decay[cells, :, None] * same + system.drift[cells, :, None] * following
        cross = system.cross[cells, :, None] * following
        shock = system.shock[cells, :, None] * same + cross + cross.mT
        both = np.einsum("sab,scd->sbdac", step, step).reshape(len(cells), size**2, size**2)
        moved = covariance.reshape(len(cells), _FILTERS, size**2) @ both
        return mean @ step.mT, moved.reshape(covariance.shape) + shock[:, None]

    def _seen(self, sides: Floats, z: Floats, sd: Floats, mass: Floats) -> tuple[Floats, Floats, Floats]:
        """The values' places; then, for each filter, its standardised value and log weight.

        A censored value is anywhere beyond its limit.
        """
        places, logs = special.ndtr(z) @ mass, -z * z / 2 - np.log(sd)
        own = np.flatnonzero(sides)
        places[own] += self.rng.random(len(own)) * ((sides[own] > 0) - places[own])
        logs[own] = special.log_ndtr(-sides[own, None] * z[own])
        z[own] = -sides[own, None] * special.ndtri_exp(
            logs[own] - self.rng.standard_exponential(z[own].shape)
        )
        return places, z, logs + np.log(mass)

    def _resampled(self, logs: Floats) -> Ints:
        """Systematically, within each subject."""
        sums, subject = (
            np.exp(logs - logs.max(axis=1, keepdims=True)).cumsum(axis=1),
            np.arange(len(logs))[:, None],
        )
        points = (np.arange(_FILTERS) + self.rng.random(subject.shape)) / _FILTERS + subject
        found = (sums / sums[:, -1:] + subject).ravel().searchsorted(points)
        return (found - subject * _FILTERS).clip(0, _FILTERS - 1)

    def _renewed(self, widths: Floats) -> Floats:
        """With the same mean and spread of their logarithms (Liu and West 2001)."""
        logs = np.log(widths)
        middle, spread = logs.mean(axis=1, keepdims=True), logs.std(axis=1, keepdims=True)
        noise = np.sqrt(1 - _KEPT**2) * spread * self.rng.standard_normal(logs.shape)
        return np.exp(middle + _KEPT * (logs - middle) + noise)
