"""The bias that lets chains cross between the ranks of the effects' scale.

A narrow inverse Wishart prior has a spike at each lower rank. Where the data pull the other way, the posterior has a
mode for each of several ranks, with valleys between them along the scale's log determinant. Warm-up measures that
density, and the bias fills its valleys.

Kastner and Thiel (2005), "Bridging the gap between thermodynamic integration and umbrella sampling".
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.linalg import eigh
from scipy.special import softmax

from longmix.mcmc.moves.hamiltonian.trajectories import NO_REVERSAL, End, follow_trajectory
from longmix.mcmc.moves.level import SHARP
from longmix.mcmc.state import ChainState, by_reference
from longmix.mcmc.target import TargetDistribution
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Ints

# On the scale of half the log determinant: the grid's spacing, the umbrella's SD, and its move in each trajectory.
_SPACING, _UMBRELLA, _PACE = 0.1, 0.15, 0.06
_DEPTH = 20.0  # how far the log density falls before the survey turns back
_NEGLIGIBLE = 9.0  # a mode that is this far below the highest holds too little to cross to
_SHALLOW = 1.5  # a valley that the survey's noise can make
_SETTLING, _ROUNDS, _FIRST_STEP = 40, (150, 300, 600), 0.05
_FEW_VISITS = 10.0  # to a point of the grid; they say little against the survey


def spiked_bases(target: TargetDistribution, fit: Parameters) -> Floats | None:
    """The bases of `RankCrossing`, or None unless the move applies and the prior's spike is too narrow for the data.

    Whitened effects are uncorrelated under `fit`, and come in order of size. In their units, the data can just tell an
    SD of 1 from 0 where they need not estimate the effects too.
    """
    priors = target.priors.choices["effect_scale"]
    layout = target.model.layout
    single = len(target.model.families) == len(layout.effect_blocks) == 1 and not layout.scaled
    if not (target.plain and single and priors[0].name == "inverse-wishart"):
        return None
    z, subjects, centring = target.rows.z, target.panel.n_subjects, target.priors.effect_centring
    information = z @ z.T / subjects / fit.residuals.scale[0, 0]
    widths = np.sqrt([prior.values[0] for prior in priors])
    if not 0 < np.linalg.eigvalsh(information * widths * widths[:, None])[0] * math.sqrt(subjects) < 1:
        return None
    weighted = information @ centring
    basis = eigh(weighted @ fit.effects.scale @ weighted.T, information)[1][:, ::-1] * 2 / math.sqrt(subjects)
    return np.array([basis, np.linalg.inv(basis)])


@dataclass
class Survey:
    """One chain's measurements of the slope of the log density, under an umbrella that moves along it."""

    state: ChainState
    bases: Floats
    signals: Ints
    rng: Generator
    found: list[tuple[float, float]] = field(default_factory=list)  # places and slopes
    visited: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        crossing, grid = self.state.crossing, self.state.crossing.bias[0]
        crossing.bases[:], crossing.tuning[0] = self.bases, _FIRST_STEP
        grid[:] = _SPACING * (np.arange(len(grid)) - len(grid) / 2)
        self._pointer = by_reference(self.state)
        self._trajectories = 0

    def run(self) -> None:
        """Down from where the chain is, up past it, and back, so that the chain's lag cancels."""
        whitening = self.bases[1]
        start = np.linalg.slogdet(whitening @ self.state.effects.scale @ whitening.T)[1] / 2
        if not abs(start) < self.state.crossing.bias[0, -1]:
            return
        for _ in range(_SETTLING):
            self._slope(start)
        self.found.clear()
        top = self._descend(self._travel(self._descend(start, -_PACE), start), _PACE)
        self._travel(top, start)

    def wander(self, bias: Floats, trajectories: int) -> None:
        """Under this bias, to which the step is tuned."""
        self.state.crossing.bias[1] = bias
        self.visited = [self._follow().log_det for _ in range(trajectories) if not self.signals[1]]

    def reverse(self, k: int, handicap: float) -> float:
        """The log ratio of a trajectory that reverses effect k's skew."""
        if self.signals[1]:
            return math.nan
        return follow_trajectory(self._pointer, k, handicap, self.rng).log_ratio

    def _descend(self, place: float, pace: float) -> float:
        grid, fall = self.state.crossing.bias[0], 0.0
        while fall < _DEPTH and grid[0] < place < grid[-1] and not self.signals[1]:
            place += pace
            fall = max(fall - pace * self._slope(place), 0.0)
        return place

    def _travel(self, start: float, end: float) -> float:
        for place in np.linspace(start, end, round(abs(end - start) / _PACE) * (not self.signals[1])):
            self._slope(place)
        return end

    def _slope(self, centre: float) -> float:
        """It balances the umbrella's pull."""
        grid, bias = self.state.crossing.bias
        bias[:] = -np.square((grid - centre) / _UMBRELLA) / 2
        place = self._follow().mean_log_det
        self.found.append((place, (place - centre) / _UMBRELLA**2))
        return self.found[-1][1]

    def _follow(self) -> End:
        self._trajectories += 1
        self.state.adaptation[0] = 1 / math.sqrt(self._trajectories)
        return follow_trajectory(self._pointer, NO_REVERSAL, 0.0, self.rng)


Each = Callable[[Callable[[Survey], Any]], list[Any]]  # runs a task in every chain


def set_bias(surveys: list[Survey], each: Each) -> bool:
    """Whether there is a valley, or a sharp edge, beside which the trajectories repay their cost anyway.

    A survey can misjudge a far mode's height, so the chains' own visits then correct it.
    """
    each(Survey.run)
    grid, heights = surveys[0].state.crossing.bias[0], _surveyed_heights(surveys)
    residuals = [survey.state.residuals for survey in surveys]
    sharp = any(math.sqrt(own.scale[0, 0]) <= SHARP * abs(own.skew[0]) for own in residuals)
    if valley := bool(_filling(heights).max() > _SHALLOW * sharp):
        for trajectories in _ROUNDS:
            bias = _bias(heights, valley)
            each(partial(Survey.wander, bias=bias, trajectories=trajectories))
            visits = _smoothed(grid, np.concatenate([survey.visited for survey in surveys]))
            expected = softmax(heights + bias) * visits.sum()
            heights += np.log((visits + _FEW_VISITS) / (expected + _FEW_VISITS))
            heights -= heights.max()
    each(partial(Survey.wander, bias=_bias(heights, valley), trajectories=_SETTLING))
    return valley or sharp


def _surveyed_heights(surveys: list[Survey]) -> Floats:
    """The log density on the grid, from 0 at its highest. It is level where no chain went."""
    grid = surveys[0].state.crossing.bias[0]
    places, slopes = np.reshape([pair for survey in surveys for pair in survey.found], (-1, 2)).T
    means = _smoothed(grid, places, slopes) / np.maximum(_smoothed(grid, places), 1)
    heights = (np.cumsum(means) - means / 2) * _SPACING
    return heights - heights.max()


def _smoothed(grid: Floats, places: Floats, weights: Floats | None = None) -> Floats:
    edges = np.append(grid, grid[-1] + _SPACING) - _SPACING / 2
    return np.convolve(np.histogram(places, edges, weights=weights)[0], [1.0, 2.0, 1.0], "same")


def _filling(heights: Floats) -> Floats:
    """Of each valley, up to its lower rim."""
    rims = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
    return np.where(rims > -_NEGLIGIBLE, rims - heights, 0.0)


def _bias(heights: Floats, valley: bool) -> Floats:
    """Fill the valleys, then flatten the log density: by half if a small mode may need many short visits.

    It is never negative, so exp(-bias) is a chance.
    """
    filling = _filling(heights)
    return filling - np.maximum(heights + filling, -_NEGLIGIBLE) * (0.5 if valley else 0.2)
