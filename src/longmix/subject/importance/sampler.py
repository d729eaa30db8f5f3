"""The importance sampler of any subject of a cohort, under one set of draws of the parameters."""

import math
from functools import cache

import numpy as np
from numpy.random import Generator

from longmix.numerics.arrays import Bools, Floats
from longmix.numerics.even import even_generator
from longmix.subject.importance.approximation import approximate, unstandardise
from longmix.subject.importance.modes import approximation_of
from longmix.subject.importance.proposal import fit_proposal
from longmix.subject.importance.records import (
    GaussianApproximation,
    LogisticMixture,
)
from longmix.subject.importance.resampling import MOST_CANDIDATES, CommonRandomNumbers, draw_points
from longmix.subject.importance.terms import Subject, TermsAtDraws
from longmix.subject.importance.weights import lattice_log_weights, log_joint

_PILOT_LANES, _FEWEST_LANES = 512, 256
_LATTICES = (5, 11, 19, 31, 47, 71, 107, 163, 251, 383)  # primes, so that each coordinate is stratified
_MOST_WORK = 30_000  # points times terms, which keeps the time linear in the visits
_DISAGREEMENT = 4.0  # between two log estimates; an unbiased estimate is hardly ever too high by twice this
_MOST_RETRIES, _FEW = 40, 6  # of lost draws, which are retried one by one if few, and else in halves


class ImportanceSampler:
    def __init__(self, given: TermsAtDraws) -> None:
        self.n = given.multipliers.shape[1]
        self.copies = -(-_FEWEST_LANES // self.n)
        self.given = given.take(np.tile(np.arange(self.n), self.copies))
        self.pilot = given.take(np.arange(_PILOT_LANES) * self.n // _PILOT_LANES)
        self.normal = not (given.cohort.skewed.any() or given.cohort.heavy.any())
        self.width = self.n * self.copies

    def integrate(self, subject: int, tolerance: float, seed: int) -> tuple[Floats, float]:
        """The log-likelihood at each draw, and the mean variance of their errors.

        One importance density can miss the posterior under an unusual draw. Such draws get densities of their own.
        """
        whole, rng = self.given.subject(subject), np.random.default_rng([seed, subject])
        if not whole.work:
            return np.zeros(self.n), 0.0
        if gaussian := self._exact(whole):
            peak = log_joint(gaussian, *whole.arguments, np.zeros((whole.size, self.width)), rng)
            return (peak + whole.log_jacobian)[: self.n] + whole.size / 2 * np.log(2 * np.pi), 0.0
        values, variances, waiting = np.full(self.n, -np.inf), np.empty(self.n), [np.arange(self.n)]
        for attempt in range(_MOST_RETRIES):
            own = waiting.pop(0)
            sampler = ImportanceSampler(self.given.take(own)) if attempt else self
            terms = sampler.given.subject(subject) if attempt else whole
            found, errors, lost = sampler._attempt(subject, terms, tolerance, rng)
            worse = found < values[own] - 2 * _DISAGREEMENT
            values[own[~worse]], variances[own[~worse]], lost = found[~worse], errors[~worse], lost | worse
            if len(own) > 1 and lost.any():
                waiting += np.array_split(own[lost], lost.sum() if lost.sum() <= _FEW else 2)
            if not waiting:
                break
        return values + np.resize(whole.log_jacobian, self.n), float(variances.mean())

    def common_numbers(self, rng: Generator) -> CommonRandomNumbers:
        """For `draw`. A lane's candidates, and its choice among them, are one point of a Sobol sequence.

        All subjects share these, so their error does not average out over a cohort. A tail lies in a corner of the
        cube, and so they must be even in several coordinates at once.
        """
        # A uniform for each coordinate, and one for the mixture.
        size, n = self.given.cohort.model.layout.n_effects + len(self.given.lanes.heavy) + 1, self.width
        columns = MOST_CANDIDATES * (size + 1) + 1
        points = even_generator(n, columns, int(rng.integers(2**31))).random((n, columns)).T
        choices, cubes = np.split(np.ascontiguousarray(points), [MOST_CANDIDATES + 1])
        return CommonRandomNumbers(cubes.reshape(-1, size, n), rng.permutation(n), -np.log(-np.log(choices)))

    def draw(self, subject: int, common: CommonRandomNumbers, rng: Generator) -> tuple[Floats, Floats]:
        """(effects that are integrated, lanes), and the root of each block's weight."""
        own = self.given.subject(subject)
        if gaussian := self._exact(own):
            return unstandardise(gaussian, own.lanes, rng.standard_normal((own.size, self.width)))[:2]
        gaussian, mixture = self._adapted(subject, own, rng)
        # A few points from a snug density fall short of the tails, and so would narrow the forecasts.
        mixture.roots[:] *= 1 + min(0.3, 2 / (own.size + 1))
        common = common._replace(cubes=np.ascontiguousarray(common.cubes[:, : own.size + 1]))
        return unstandardise(
            gaussian, own.lanes, draw_points(gaussian, *own.arguments, mixture, common, rng)
        )[:2]

    def _attempt(
        self, subject: int, own: Subject, tolerance: float, rng: Generator
    ) -> tuple[Floats, Floats, Bools]:
        """Each draw's value, its variance, and whether the draw was lost. The lattice grows as they demand."""
        density, points, work = self._adapted(subject, own, rng), _LATTICES[0], own.work
        sizes = [size for size in _LATTICES if size * work <= _MOST_WORK or size <= _LATTICES[1]]
        while True:
            values, variances, lost = self._twice(own, *density, _lattice(points, own.size + 1), rng)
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
        self,
        subject: Subject,
        gaussian: GaussianApproximation,
        mixture: LogisticMixture,
        offsets: Floats,
        rng: Generator,
    ) -> tuple[Floats, Floats, Bools]:
        """Two independent lattices. A draw is lost if a single point carries much of each, or if they disagree."""
        arguments, shape = (gaussian, *subject.arguments, mixture), (offsets.shape[1], self.width)
        both = [lattice_log_weights(*arguments, rng.random(shape), offsets, rng) for _ in range(2)]
        a, b = map(_log_mean, both)
        variances = np.square(a - b).reshape(self.copies, -1).mean(axis=0) / 4 / self.copies
        by_draw = [own.reshape(-1, self.n) for own in both]
        means, count = [_log_mean(own.reshape(-1, self.n)) for own in (a, b)], len(by_draw[0])
        shares = [np.exp(own.max(axis=0) - mean) / count for own, mean in zip(by_draw, means, strict=True)]
        lost = np.minimum(*shares) > max(0.3, min(10 / count, 0.99))
        lost |= np.abs(means[0] - means[1]) > _DISAGREEMENT
        return _log_mean(np.array(means)), variances, lost

    def _exact(self, own: Subject) -> GaussianApproximation | None:
        """The approximation, where it is the posterior itself."""
        if not self.normal or own.further is not None:
            return None
        return approximate(own.terms, own.lanes, np.ones(len(own.terms.pattern)), own.terms.counts)

    def _adapted(
        self, subject: int, own: Subject, rng: Generator
    ) -> tuple[GaussianApproximation, LogisticMixture]:
        robust_weights, distances, mixture = fit_proposal(self.pilot.subject(subject), rng)
        return approximation_of(own, robust_weights, distances)[0], mixture


@cache
def _lattice(points: int, size: int) -> Floats:
    """(points, size) the Korobov lattice in the unit cube with the least error for smooth integrands."""

    def candidate(base: int) -> Floats:
        return np.outer(np.arange(points), [pow(base, j, points) for j in range(size)]) % points / points

    def error(cube: Floats) -> float:
        return float((1 + math.pi**2 / 3 * (cube * (cube - 1) + 1 / 6)).prod(axis=1).mean())

    return min(map(candidate, range(1, min(points // 2, 200) + 1)), key=error)


def _log_mean(log_values: Floats) -> Floats:
    top = log_values.max(axis=0)
    return top + np.log(np.exp(log_values - top).mean(axis=0))
