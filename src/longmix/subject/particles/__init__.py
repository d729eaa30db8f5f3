"""A subject with processes, where a level may be skewed or have t tails: their likelihood, effects and paths.

Given each visit's tail weight, half-normals and censored values, the model is a Kalman filter. Particles carry those
(Chen and Liu 2000, "Mixture Kalman filters"), so the time is linear in the visits.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.subject.particles.bridges import Anchors
from longmix.subject.particles.sampler import Cohort, ParticleSampler, Weighted
from longmix.subject.particles.smoother import draw_states

_PILOT = 32  # estimates, in pairs, from which to judge how many points are needed
_FEWEST, _FOR_DRAWS, _MOST = 16, 128, 4096  # points
_ALWAYS, _MOST_WORK = 64, 2**14  # points; and beyond that, points times cells, which keeps the time linear
_EFFECTIVE = 40  # points, from which to draw


class Drawn(NamedTuple):
    effects: Floats  # (subjects, draws, effects)
    tail_weights: Floats | None  # (subjects, draws, residual blocks), where they belong to the subject
    anchors: list[Anchors]


def integrate(cohort: Cohort, seed: int, tolerance: float) -> tuple[Floats, Floats]:
    """The two parts of `importance.MarginalLikelihoods`."""

    def one(subject: int) -> Floats:
        rng, n = np.random.default_rng([seed, subject]), len(cohort.parameters.coefficients)
        return np.append(*_integrate(ParticleSampler(cohort, subject, rng), n, tolerance))

    with serial_blas():
        found = np.array(list(in_parallel(one, range(cohort.n_subjects)))).T
    found[:-1, : cohort.panel.n_subjects] += cohort.panel.log_jacobian
    return found[:-1], found[-1]


def _integrate(sampler: ParticleSampler, n: int, tolerance: float) -> tuple[Floats, float]:
    def logs(draws: Ints, points: int) -> Floats:
        return np.concatenate([own.log_likelihood for _, own in sampler.weighted(draws, points)])

    if sampler.exact:
        return logs(np.arange(n), 1), 0.0
    copies, points = 2 * -(-_PILOT // n), _FEWEST
    while points < _MOST and (points < _ALWAYS or 2 * points * sampler.work <= _MOST_WORK):
        pilot = logs((np.arange(_PILOT) * n // _PILOT).repeat(2), points).reshape(-1, 2)
        if pilot.var(axis=1, ddof=1).mean() / copies <= tolerance**2:
            break
        points *= 2
    found = logs(np.arange(n).repeat(copies), points).reshape(n, copies)
    variance = float(found.var(axis=1, ddof=1).mean()) / copies
    # The log of an unbiased estimate is low by half its variance.
    return special.logsumexp(found, axis=1) - np.log(copies) + min(variance, 1.0) / 2, variance


def enough_points(sampler: ParticleSampler, n: int) -> int:
    """For a posterior, under each of n draws."""
    points, pilot = _FOR_DRAWS, np.arange(4) * n // 4
    while points < _MOST and points * sampler.work <= 16 * _MOST_WORK and not sampler.exact:
        shares = np.concatenate([own.shares for _, own in sampler.weighted(pilot, points)])
        if _EFFECTIVE * np.square(shares).sum(axis=1).mean() < 1:
            break
        points *= 2
    return points


def draw_subjects(cohort: Cohort, seed: int, run: int = 1) -> Drawn:
    """One draw for each draw of the parameters. Those may come in runs of equal ones, which then share their filters.

    All subjects start from the same seed, so none depends on who else is here.
    """
    n = len(cohort.parameters.coefficients)

    def one(subject: int) -> tuple[Floats, Floats, Anchors]:
        sampler = ParticleSampler(cohort, subject, rng := np.random.default_rng([seed, 1]))
        batches = sampler.weighted(np.arange(0, n, run), enough_points(sampler, n), traced=True)
        parts = zip(*(_resampled(own, run, rng) for _, own in batches), strict=True)
        effects, scales, states = (np.concatenate(own, axis=-1)[..., :n] for own in parts)
        return effects.T, scales.T**-2, Anchors(sampler.visits.times, states, sampler.visits.group)

    with serial_blas():
        effects, weights, anchors = zip(*in_parallel(one, range(cohort.n_subjects)), strict=True)
    return Drawn(np.array(effects), np.array(weights) if cohort.own_tails else None, list(anchors))


def _resampled(own: Weighted, run: int, rng: np.random.Generator) -> tuple[Floats, Floats, Floats]:
    """The effects, the scales and the processes' states, with the draws last."""
    draws, points = own.log_weights.shape
    levels = (np.arange(run) + rng.random((draws, 1))) / run
    chosen = (own.shares.cumsum(axis=1)[:, None, :-1] < levels[..., None]).sum(axis=2)
    draw = np.arange(draws)[:, None]
    states = [
        draw_states(own.series, d, own.trace, own.origins[lanes], own.white.take(lanes, axis=1), rng)
        for d, lanes in enumerate(draw * points + chosen)
    ]
    effects, scales = (
        np.concatenate(part).T for part in (own.effects[draw, :, chosen], own.scales[draw, chosen])
    )
    return effects, scales, np.concatenate(states, axis=-1)
