"""The importance sampler of any subject of a cohort, under one set of draws of the parameters."""

import numpy as np
from numpy.random import Generator

from longmix.mcmc.marginal.cohort import Given
from longmix.mcmc.marginal.frame import build_frame, locate
from longmix.mcmc.marginal.proposal import fit_proposal, lattice
from longmix.mcmc.marginal.records import Frame, Lanes, Mixture, Terms
from longmix.mcmc.marginal.resample import MOST_CANDIDATES, Noise, draw_points
from longmix.mcmc.marginal.weigh import log_joint, weigh
from longmix.numerics.arrays import Bools, Floats

_PILOT_LANES, _FEWEST_LANES = 512, 256
_LATTICES = (5, 11, 19, 31, 47, 71, 107, 163, 251, 383)  # primes, so that each coordinate is stratified
_MOST_WORK = 30_000  # points times terms, which keeps the time linear in the visits
_DISCORD = 4.0  # between two log estimates; an unbiased estimate is hardly ever too high by twice this
_MOST_RETRIES, _FEW = 40, 6  # of lost draws, which are retried one by one if few, and else in halves


class Sampler:
    def __init__(self, given: Given) -> None:
        lanes, self.n = given.lanes, given.multipliers.shape[1]
        self.copies = -(-_FEWEST_LANES // self.n)
        self.given = given.take(np.tile(np.arange(self.n), self.copies))
        self.pilot = given.take(np.arange(_PILOT_LANES) * self.n // _PILOT_LANES)
        self.exact = not (lanes.skewed.any() or len(lanes.heavy))  # the frame is then the posterior itself
        # Standard normals if exact; else a uniform for each coordinate, and one for the mixture.
        self.shape = (given.cohort.z.shape[1] + len(lanes.heavy) + (not self.exact), self.n * self.copies)

    def integrate(self, subject: int, tolerance: float, rng: Generator) -> tuple[Floats, float]:
        """The log-likelihood at each draw, and the mean variance of their errors.

        One importance density can miss the posterior under an unusual draw. Such draws get densities of their own.
        """
        if self.exact:
            peak = log_joint(*self._plain(subject), np.zeros(self.shape), rng)
            return peak[: self.n] + self.shape[0] / 2 * np.log(2 * np.pi), 0.0
        values, variances, waiting = np.full(self.n, -np.inf), np.empty(self.n), [np.arange(self.n)]
        for attempt in range(_MOST_RETRIES):
            own = waiting.pop(0)
            sampler = Sampler(self.given.take(own)) if attempt else self
            found, errors, lost = sampler._attempt(subject, tolerance, rng)
            worse = found < values[own] - 2 * _DISCORD
            values[own[~worse]], variances[own[~worse]], lost = found[~worse], errors[~worse], lost | worse
            if len(own) > 1 and lost.any():
                waiting += np.array_split(own[lost], lost.sum() if lost.sum() <= _FEW else 2)
            if not waiting:
                break
        return values, float(variances.mean())

    def noise(self, rng: Generator) -> Noise:
        """For `draw`. Each candidate is a Latin hypercube over the lanes."""
        shape = (MOST_CANDIDATES, *self.shape)
        cubes = rng.permuted((np.arange(shape[-1]) + rng.random(shape)) / shape[-1], axis=-1)
        return Noise(cubes, rng.permutation(shape[-1]), rng.gumbel(size=(MOST_CANDIDATES + 1, shape[-1])))

    def draw(self, subject: int, noise: Noise, rng: Generator) -> tuple[Floats, Floats]:
        """(effects, lanes), and the root of each group's weight."""
        if self.exact:
            frame, _, lanes = self._plain(subject)
            return locate(frame, lanes, rng.standard_normal(self.shape))[:2]
        frame, _, lanes, mixture = arguments = self._adapted(subject, rng)
        # A few points from a snug density fall short of the tails, and so would narrow the forecasts.
        mixture.roots[:] *= 1 + min(0.3, 2 / self.shape[0])
        return locate(frame, lanes, draw_points(*arguments, noise, rng))[:2]

    def _attempt(self, subject: int, tolerance: float, rng: Generator) -> tuple[Floats, Floats, Bools]:
        """Each draw's value, its variance, and whether the draw was lost. The lattice grows as they demand."""
        arguments, points = self._adapted(subject, rng), _LATTICES[0]
        work = len(arguments[1].part) * arguments[1].repeats
        sizes = [size for size in _LATTICES if size * work <= _MOST_WORK or size <= _LATTICES[1]]
        while True:
            values, variances, lost = self._twice(arguments, lattice(points, self.shape[0]), rng)
            variance = variances[~lost].mean() if not lost.all() else np.inf
            excess = variance / tolerance**2
            if excess <= 1.3 or points == sizes[-1]:
                break
            points = next((size for size in sizes if size >= points * min(excess, 20) ** 0.8), sizes[-1])
        # The log of an unbiased estimate is low by half its variance.
        return (
            values + np.where(lost, 0, min(variance, 1) / 2),
            np.where(lost, np.maximum(variances, 1), variance),
            lost,
        )

    def _twice(
        self, arguments: tuple[Frame, Terms, Lanes, Mixture], offsets: Floats, rng: Generator
    ) -> tuple[Floats, Floats, Bools]:
        """Two independent lattices. A draw is lost if a single point carries much of each, or if they disagree."""
        both = [weigh(*arguments, rng.random(self.shape), offsets, rng) for _ in range(2)]
        a, b = map(_log_mean, both)
        variances = np.square(a - b).reshape(self.copies, -1).mean(axis=0) / 4 / self.copies
        by_draw = [own.reshape(-1, self.n) for own in both]
        means, count = [_log_mean(own.reshape(-1, self.n)) for own in (a, b)], len(by_draw[0])
        shares = [np.exp(own.max(axis=0) - mean) / count for own, mean in zip(by_draw, means, strict=True)]
        lost = np.minimum(*shares) > max(0.3, min(10 / count, 0.99))
        lost |= np.abs(means[0] - means[1]) > _DISCORD
        return _log_mean(np.array(means)), variances, lost

    def _plain(self, subject: int) -> tuple[Frame, Terms, Lanes]:
        terms, lanes = self.given.terms(subject), self.given.lanes
        return build_frame(terms, lanes, np.ones(len(terms.part)), terms.counts), terms, lanes

    def _adapted(self, subject: int, rng: Generator) -> tuple[Frame, Terms, Lanes, Mixture]:
        trust, misfit, mixture = fit_proposal(self.pilot.terms(subject), self.pilot.lanes, rng)
        terms, lanes = self.given.terms(subject), self.given.lanes
        return build_frame(terms, lanes, trust, misfit), terms, lanes, mixture


def _log_mean(log_values: Floats) -> Floats:
    top = log_values.max(axis=0)
    return top + np.log(np.exp(log_values - top).mean(axis=0))
