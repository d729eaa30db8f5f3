"""A subject's effects, at the end of the filter.

The filter takes them as normal, with a working prior, since latent values that were drawn at its start would die out.
Here each particle trades that prior for the true one, which is one more group of cells for each block. Then it draws
the effects, and weighs them by the other families' values and the follow-up.

Under a narrow working prior, a filter takes an extreme subject's visits for outliers. So such a subject also gets
filters with a wide one, which answer for the effects that lie far out.
"""

from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import special

from longmix.model.parameters import Model, Parameters
from longmix.model.skew_t import core_covariance
from longmix.numerics.arrays import Floats
from longmix.numerics.even import even_generator
from longmix.numerics.lanes import product, transposed
from longmix.numerics.special import LOG_2PI
from longmix.subject.lane_guide import Expansion, SlopedCells
from longmix.subject.lane_terms import LaneTerms, log_density
from longmix.subject.particles.filter import take_in_all
from longmix.subject.particles.records import Particles
from longmix.subject.particles.series import Cells, Whitening
from longmix.subject.stacks import applied, cholesky, identity, invert_lower, times

_NARROW, _WIDE = 2.0, 100.0  # the working priors' covariance, over that of the effects at a tail weight of 1
_FAR = 1e-3  # the chance that normal effects lie far out
_LEFT = 1e-6  # of their precision, so that no variance is infinite
# The quadratic can overstate what the observation terms say, so some points lie further out.
_SCALES, _SHARES = np.array([1.0, 1.7, 4.0]), np.array([0.8, 0.15, 0.05])


class EffectPrior:
    """Under some draws of the parameters. A known `centre` has its effects among them, and a new one is negative.

    Filters run by draw. If `hedged`, every other one has the wide working prior.
    """

    def __init__(self, model: Model, parameters: Parameters, centre: int, filters: int, hedged: bool) -> None:
        layout, self._level, self._hedged = model.layout, parameters.effects, hedged
        self._traded = hedged or model.effects != "normal"
        self.variances = np.resize([_NARROW, _WIDE] if hedged else _NARROW if self._traded else 1.0, filters)
        known = layout.centre_effects if centre >= 0 else ()
        self._cells = Cells.of_blocks([block for block in layout.effect_blocks if block[0] not in known])
        free, offset = self._cells.member, np.zeros(self._level.skew.shape)
        if known:
            offset[:, list(known)] = parameters.others["centre_effects"][:, centre]
        covariance = core_covariance(self._level)[:, free[:, None], free]
        root = np.zeros((*offset.shape, len(free)))
        root[:, free] = np.linalg.cholesky(covariance + np.eye(len(free)) * (1e-10 * covariance + 1e-150))
        self.whitening = Whitening(offset, root)

    def weighted(
        self, particles: Particles, terms: LaneTerms | None, rng: Generator
    ) -> tuple[Floats, Floats]:
        """A point for each particle: its whitened effects, and its log weight."""
        (size, lanes), draws, filters = particles.mean.shape, len(self.whitening.root), len(self.variances)
        variances = self.variances.repeat(lanes // filters)
        if not size:
            log_terms = self._log_terms(terms, particles.mean) if terms else 0.0
            return particles.mean, particles.log_weights + log_terms
        precision, score = np.zeros((size, size, lanes)), np.zeros((size, lanes))
        if terms:
            precision, score = (
                own.repeat(lanes // draws, axis=-1) for own in self._quadratic(terms, particles)
            )
        if self._traded:
            particles = _tilted(particles, precision - identity(size) * (1 / variances - _LEFT), score)
            particles.log_weights[:] += size * (np.log(variances) + LOG_2PI) / 2
            self._take_in_prior(particles, filters, rng)
        elif terms:
            particles = _tilted(particles, precision, score)
        standard, log_ratios = _points(size, filters, lanes // filters, terms is not None, rng)
        white = particles.mean + applied(cholesky(particles.covariance, 1e-9), standard)
        log_weights = particles.log_weights + log_ratios
        if terms:
            log_weights += self._log_terms(terms, white) - _exponent(precision, score, white)
        if self._hedged:
            beyond = (np.square(white).sum(axis=0) - special.chdtri(size, _FAR)) / 2
            log_weights += np.log(2) + special.log_expit(np.where(variances == _WIDE, beyond, -beyond))
        return white, log_weights

    def effects(self, white: Floats) -> Floats:
        """(draws, effects, points), from (entries, lanes)."""
        offset, root = self.whitening
        by_draw = white.reshape(len(white), len(root), white.shape[1] // len(root))
        return offset[..., None] + root @ by_draw.swapaxes(0, 1)

    def _log_terms(self, terms: LaneTerms, white: Floats) -> Floats:
        return np.transpose(
            [log_density(terms, own) for own in np.ascontiguousarray(self.effects(white).T)]
        ).ravel()

    def _quadratic(self, terms: LaneTerms, particles: Particles) -> tuple[Floats, Floats]:
        """Of the terms, in the whitened effects of each draw, about their mode given the particles' average."""
        offset, root = (np.ascontiguousarray(np.moveaxis(own, 0, -1)) for own in self.whitening)
        means, covariances, logs = (own.reshape(*own.shape[:-1], offset.shape[1], -1) for own in particles)
        shares = special.softmax(logs, axis=1)
        mean = (means * shares).sum(axis=2)
        apart = means - mean[..., None]
        covariance = ((covariances + apart * apart[:, None]) * shares).sum(axis=3)
        around = offset + applied(root, mean), times(root, cholesky(covariance, 1e-9))
        precision, score = map(
            np.ascontiguousarray, Expansion.at_mode(SlopedCells.of(terms), *around).summed()
        )
        turned = transposed(root)
        return product(times(turned, precision), turned), applied(turned, score - applied(precision, offset))

    def _take_in_prior(self, particles: Particles, filters: int, rng: Generator) -> None:
        """Until every block is in, the weights are those of a flat prior, and no guide to resampling."""
        root = self.whitening.root[:, self._cells.member]
        (draws, size, _), groups = root.shape, len(self._cells.block)
        log_det = np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        particles.log_weights[:] += log_det.repeat(len(particles.log_weights) // draws)
        zero, steps = np.zeros((draws, size)), np.empty((draws, groups, 4, 0))
        series = self._cells.series(self._level, self._level.df, zero, -root, zero + 1, steps)
        take_in_all(series, np.arange(draws).repeat(filters // draws), particles, rng)
        particles.covariance[:] += 1e-9 * identity(size)  # for what rounding leaves of those vast variances


def _exponent(precision: Floats, score: Floats, white: Floats) -> Floats:
    return (white * (score - applied(precision, white) / 2)).sum(axis=0)


def _tilted(particles: Particles, precision: Floats, score: Floats) -> Particles:
    """Each particle times exp(score' x - x' precision x / 2)."""
    mean, root = particles.mean, cholesky(particles.covariance, 1e-13)
    turned = transposed(root)
    inner = cholesky(identity(len(mean)) + product(times(turned, precision), turned), 0.0)
    root = product(root, invert_lower(inner))
    pull = applied(transposed(root), score - applied(precision, mean))
    gain = (
        _exponent(precision, score, mean)
        + np.square(pull).sum(axis=0) / 2
        - np.log(inner.diagonal()).sum(axis=1)
    )
    return Particles(mean + applied(root, pull), product(root, root), particles.log_weights + gain)


def _points(
    size: int, filters: int, each: int, widened: bool, rng: Generator
) -> tuple[Floats, Floats | float]:
    """(size, lanes) that cover the standard normal evenly in each filter, and the log of its density over theirs."""
    cube = (_cube(size + 1, each)[:, None] + rng.random((size + 1, filters, 1))).reshape(size + 1, -1)
    cube -= np.floor(cube)
    standard = special.ndtri(cube[1:].clip(1e-15))
    if not widened:
        return standard, 0.0
    standard *= _SCALES[_SHARES.cumsum()[:-1].searchsorted(cube[0])]
    gains = np.square(standard).sum(axis=0) * (1 - _SCALES[:, None] ** -2) / 2
    return standard, -gains[-1] - np.log((_SHARES / _SCALES**size) @ np.exp(gains - gains[-1]))


@cache
def _cube(size: int, points: int) -> Floats:
    return even_generator(points, size, 0).random((points, size)).T
