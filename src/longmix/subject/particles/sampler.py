"""The particle filters of one subject, under draws of the parameters."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from scipy import special

from longmix.model.blocks import heavy, skewed
from longmix.model.events import Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.skew_t import core_covariance
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.lane_observations import Observations
from longmix.subject.lane_terms import LaneTerms
from longmix.subject.particles.effects import EffectPrior
from longmix.subject.particles.filter import refine_factors, run_filters
from longmix.subject.particles.lookahead import PRECISION
from longmix.subject.particles.records import Particles, Series, Trace
from longmix.subject.particles.series import Visits

# In one call: particles times cells, which bounds its time and its trace; and entries of the particles' covariances.
_MOST_STEPS, _MOST_ENTRIES = 2**21, 2**20
_PASSES, _REFINING = 12, 64  # of the search for the factors that look ahead, and its particles
_UNSEEN = (
    0.03  # of a subject's posterior, which may be left to the narrow working prior though it lies far out
)
_NODES, _ZOOMS, _NEGLIGIBLE = 16, 4, 7.0  # of the search for a subject's own log tail weights


class Cohort:
    """The survival's subjects run on from the panel's. `centres` are places among the draws' centre effects."""

    def __init__(
        self,
        panel: Panel,
        model: Model,
        parameters: Parameters,
        survival: Survival | None,
        centres: Ints | None,
    ) -> None:
        self.panel, self.model, self.parameters = panel, model, parameters
        self.n_subjects = panel.n_subjects if survival is None else len(survival.cause)
        self.centres = np.full(self.n_subjects, -1) if centres is None else centres
        self.own_tails = heavy(model.residuals) and model.tails == "subject"
        outcomes = list(model.layout.residuals.outcomes)
        self.log_sizes = np.log(core_covariance(parameters.residuals)[:, outcomes, outcomes] + 1e-300)
        self.middling = (
            np.square(self.log_sizes - self.log_sizes.mean(axis=0)).sum(axis=1).argmin(keepdims=True)
        )
        self.observations = Observations(panel, model, parameters, survival)


class Weighted(NamedTuple):
    """Points of a subject's posterior, under each of some draws. Their mean weight estimates the likelihood."""

    effects: Floats  # (draws, effects, points)
    log_weights: Floats  # (draws, points)
    scales: Floats  # (draws, points, residual blocks) 1 / sqrt(the subject's own tail weight)
    white: Floats  # (entries, draws * points)
    origins: Ints  # (draws * points,) lanes of the trace
    series: Series
    trace: Trace

    @property
    def log_likelihood(self) -> Floats:
        return special.logsumexp(self.log_weights, axis=1) - math.log(self.log_weights.shape[1])

    @property
    def shares(self) -> Floats:
        return special.softmax(self.log_weights, axis=1)


class ParticleSampler:
    def __init__(self, cohort: Cohort, subject: int, rng: Generator) -> None:
        panel, model, self._rng = cohort.panel, cohort.model, rng
        rows = np.arange(*panel.starts[subject : subject + 2]) if subject < panel.n_subjects else np.arange(0)
        self.visits = Visits(panel.take(rows, np.array([0, len(rows)])), model)
        self._cohort, self._subject = cohort, subject
        own_tails = cohort.own_tails
        self._latent_visits = bool(len(self.visits.times)) and bool(
            skewed(model.residuals) or heavy(model.residuals) > own_tails or self.visits.cells.side.any()
        )
        self._n_blocks = len(model.layout.residuals.blocks)
        self.exact = not (
            self._latent_visits or own_tails or model.effects != "normal" or self._terms(np.arange(1))
        )
        self._hedged = self._latent_visits and model.layout.n_effects > 0
        self._factors = np.zeros((1, 2, len(self.visits.cells.member)))
        self._tails = self._tail_proposal() if own_tails else None
        if self._latent_visits:
            self._factors = self._looking_ahead()
        if self._hedged and not self._lies_far():
            self._hedged, self._factors = False, self._factors[:1]

    @property
    def work(self) -> int:
        """For each particle, in cells."""
        return 8 + len(self.visits.cells.member) * self._latent_visits

    def weighted(self, draws: Ints, points: int, traced: bool = False) -> Iterator[tuple[Ints, Weighted]]:
        """A few of the draws at a time, with their places among them. `points` is a power of two."""
        size = self._cohort.model.layout.n_effects + 2
        step = min(_MOST_STEPS // (8 + len(self.visits.cells.member)), _MOST_ENTRIES // size**2) // max(
            points, 32
        )
        for places in np.array_split(np.arange(len(draws)), -(-len(draws) // max(step, 1))):
            log_tails, log_ratios = self._draw_tails(draws[places], points)
            yield places, self._filtered(draws[places], points, log_tails, log_ratios, traced)

    def _looking_ahead(self) -> Floats:
        """(working priors, 2, cells). They start so weak that a run of outliers cannot draw the path to itself."""
        prior, series = self._posed(self._cohort.middling, 1 + self._hedged)
        scales = np.ones(self._n_blocks) if self._tails is None else np.exp(-self._tails[0] / 2)
        factors, member = np.zeros((len(prior.variances), *self._factors.shape[1:])), self.visits.cells.member
        for k in np.unique(member):
            own = member == k
            factors[:, PRECISION, own] = 1 / (
                series.value[0, own].var() + (series.noise + series.skew**2)[0, own]
            )
        for variance, own in list(zip(prior.variances, factors, strict=True)) * _PASSES:
            refine_factors(series, scales, variance, own, _REFINING, self._rng)
        return factors

    def _posed(self, draws: Ints, filters: int) -> tuple[EffectPrior, Series]:
        cohort, parameters = self._cohort, self._cohort.parameters[draws]
        prior = EffectPrior(cohort.model, parameters, cohort.centres[self._subject], filters, self._hedged)
        return prior, self.visits.series(parameters, prior.whitening)

    def _lies_far(self) -> bool:
        draws = np.arange(4) * len(self._cohort.parameters.coefficients) // 4
        shares = np.concatenate([own.shares for _, own in self.weighted(draws, 128)])
        return shares.reshape(-1, 2, 128 // self._filters(128))[:, 1].sum() > _UNSEEN * len(draws)

    def _filters(self, points: int) -> int:
        """Resampling would soon leave one value of a subject's own tail weights, so each has a filter to itself."""
        if self._tails is None:
            return 1 + self._hedged
        return 2 ** (points.bit_length() // 2) if self._latent_visits else points

    def _terms(self, draws: Ints) -> LaneTerms | None:
        return self._cohort.observations.of(self._subject, draws)

    def _filtered(
        self, draws: Ints, points: int, log_tails: Floats, log_ratios: Floats, traced: bool
    ) -> Weighted:
        """A draw's points are shared among its filters. Each has its own `log_tails` (draws, filters, blocks)."""
        (prior, series), each = self._posed(draws, filters := log_ratios.size), points // log_ratios.shape[1]
        size, n = prior.whitening.root.shape[2], each if self._latent_visits else 1
        kept, scales = filters * traced, np.exp(-log_tails / 2)
        by_group = (kept, len(series.block), n)
        trace = Trace(np.empty((kept, len(series.side), n)), np.empty(by_group), np.empty(by_group, np.int64))
        owners, own_scales = (
            np.arange(len(draws)).repeat(log_ratios.shape[1]),
            scales.reshape(filters, self._n_blocks),
        )
        mean, covariance, logs = run_filters(
            series, owners, own_scales, prior.variances, self._factors, n, trace, self._rng
        )
        of_effects = (mean[:size], covariance[:size, :size], logs + log_ratios.ravel().repeat(n))
        white, log_weights = prior.weighted(
            Particles(*(own.repeat(each // n, axis=-1) for own in of_effects)), self._terms(draws), self._rng
        )
        return Weighted(
            prior.effects(white),
            log_weights.reshape(len(draws), points),
            scales.repeat(each, axis=1),
            white,
            np.arange(filters * each) // (each // n),
            series,
            trace,
        )

    def _draw_tails(self, draws: Ints, points: int) -> tuple[Floats, Floats]:
        """The log tail weights that are the subject's own, and the log of their prior density over the proposal's."""
        shape = (len(draws), filters := self._filters(points), self._n_blocks)
        if self._tails is None:
            return np.zeros(shape), np.zeros(shape[:2])
        centre, spread = self._tails
        strata = self._rng.permuted(np.broadcast_to(np.arange(filters)[:, None], shape), axis=1)
        levels = ((strata + self._rng.random(shape)) / filters).clip(1e-15, 1 - 1e-15)
        log_tails = centre + spread * special.logit(levels)
        return log_tails, self._log_prior(draws, log_tails) - np.log(levels * (1 - levels) / spread).sum(
            axis=2
        )

    def _log_prior(self, draws: Ints, log_tails: Floats) -> Floats:
        shape = self._cohort.parameters.residuals.df[draws][:, self._first_outcomes][:, None] / 2
        return (shape * (np.log(shape) + log_tails - np.exp(log_tails)) - special.gammaln(shape)).sum(axis=2)

    @property
    def _first_outcomes(self) -> list[int]:
        return [block[0] for block in self._cohort.model.layout.residuals.blocks]

    def _tail_proposal(self) -> tuple[Floats, Floats]:
        """A logistic's centre and scale for each block, from ever finer grids under a middling draw."""
        own = self._first_outcomes
        ends, centre, variance = np.tile([-20.0, 3.0], (len(own), 1)), np.zeros(len(own)), np.ones(len(own))
        for b in list(range(len(own))) * _ZOOMS:
            log_tails, (grid, step) = (
                np.tile(centre, (_NODES, 2, 1)),
                np.linspace(ends[b, 0], ends[b, 1], _NODES, retstep=True),
            )
            log_tails[..., b], draws = grid[:, None], self._cohort.middling.repeat(_NODES)
            heights = self._filtered(
                draws, 32, log_tails, self._log_prior(draws, log_tails), False
            ).log_likelihood
            shares, likely = special.softmax(heights), grid[heights > heights.max() - _NEGLIGIBLE]
            centre[b], ends[b] = shares @ grid, (likely[0] - step, likely[-1] + step)
            variance[b] = shares @ np.square(grid - centre[b]) + step**2 / 12
        # Another draw of the residuals' size moves the weight that the same values imply.
        return centre, 0.65 * np.sqrt(variance + self._cohort.log_sizes.var(axis=0).max())
