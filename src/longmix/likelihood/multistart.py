"""The multistart that every engine shares: one sequence of starts, and one rule for when to stop.

docs/methods/likelihood.md gives the reasons. An engine supplies a `Search`, whose starts wrap the points of
`starting_points` with whatever other parameters its model has.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count, islice
from typing import Protocol, TypeVar

import numpy as np
from scipy.linalg import lapack

from longmix.likelihood import parameterise
from longmix.likelihood.parameterise import Parameterisation, Point
from longmix.numerics.arrays import Bools, Floats, Ints

MOST_STARTS = 150
_SAME_DEVIANCE = 1e-3
REGULAR_SUBJECTS = 50
BOWL = 0.25  # how far above an optimum its bowl is trusted, in deviance for each subject: variances then differ by half
_USUAL = 0.7  # an SD of effects in standard units: half of the variance


class LocalOptimum(Protocol):
    @property
    def value(self) -> float:
        """The deviance."""

    @property
    def converged(self) -> bool: ...


Start = TypeVar("Start")
Found = TypeVar("Found", bound=LocalOptimum)


class Search(Protocol[Start, Found]):
    def starts(self) -> Iterator[Start]:
        """Without end, and the same on every call. Only those that are needed are drawn."""

    def optimise(self, start: Start, known: Sequence[Found]) -> Found:
        """The local optimum that this start leads to. It may return a `known` one as soon as it comes near it."""

    def is_conclusive(self, first: Found) -> bool:
        """Whether the first optimum makes other starts pointless. `is_well_informed` is part of the answer."""


def multistart(
    search: Search[Start, Found],
    is_uneven: Callable[[], bool] = lambda: False,
    n_subjects: float = math.inf,
) -> list[Found]:
    """The distinct local optima, best first. Only the best may have failed to converge.

    Where a few subjects hold much of the information, they and the rest can each support an optimum. If
    `is_uneven` says so, the search goes on as if it had seen both. `n_subjects` asks for a closer search of a
    small cohort.
    """
    found: list[Found] = []
    uneven = cache(is_uneven)
    for tried, start in enumerate(islice(search.starts(), MOST_STARTS), 1):
        found = distinct([*found, search.optimise(start, found)])
        if tried == 1 and search.is_conclusive(found[0]):
            break
        if tried >= _starts_needed(len(found), n_subjects) and tried >= _starts_needed(
            1 + uneven(), n_subjects
        ):
            break
    return found


def _starts_needed(optima: int, n_subjects: float) -> float:
    """By Boender and Rinnooy Kan's estimates, until under half an optimum is expected to be unseen: 7, 16, 29, 46.

    Once there are several, also until the unseen ones are expected to draw under n_subjects / 30,000 of the
    starts. The fewer the subjects, the rougher the likelihood, and the cheaper a start.
    """
    by_number = min(2 * optima**2 + 3 * optima + 2, 46)
    return max(by_number, math.sqrt(optima * (optima + 1) * 30_000 / n_subjects) * (optima > 1))


def distinct(optima: Sequence[Found]) -> list[Found]:
    """Best first. Of two ends at one optimum, the verified one is kept."""
    ranked = sorted(optima, key=lambda optimum: optimum.value - 0.1 * _SAME_DEVIANCE * optimum.converged)
    kept = ranked[:1]
    for optimum in ranked[1:]:
        if optimum.converged and optimum.value > kept[-1].value + _SAME_DEVIANCE:
            kept.append(optimum)
    return kept


def is_well_informed(observed: Floats, expected: Floats, n_subjects: float) -> bool:
    """Whether, in every direction, the observed information is at least what 50 subjects are expected to give.

    The two are equal where the likelihood is that of a full exponential family, which has one optimum. Others arise
    where few subjects or a lack of fit take the observed information towards zero.
    """
    return not lapack.dpotrf(observed - REGULAR_SUBJECTS / n_subjects * expected)[1]


def starting_points(
    parameterisation: Parameterisation,
    loadings: Floats,
    source: Ints,
    pooled: Floats,
    vast: Callable[[], Floats],
) -> Iterator[Point]:
    """Without end, and the same on every call: very different ways to share out the variance.

    `pooled` and `vast` are rough covariances of the observed variables, free of the model's constraints. The first
    trusts each subject as far as their data go; the second takes even the least informed subject's own effects at
    face value. `source` tells which of the observed effects multiply the same column.
    """
    n, n_outcomes = len(source), len(loadings)
    outcome, rng = parameterisation.outcome[:n], np.random.default_rng(0)
    leaders = np.unique(outcome) if parameterisation.latent[:n].max() < n - 1 else [None]
    for leader in leaders:
        yield _constrained(parameterisation, pooled, loadings, leader)
    own_fits = vast()
    own, owns = outcome == outcome[:, None], np.eye(n_outcomes)[outcome]
    between = owns.T @ (pooled[:n, :n] * (source == source[:, None])) @ owns
    variances, axes = np.linalg.eigh(own * own_fits[:n, :n])
    excess = np.sqrt(np.maximum(variances, 1e-6)) / _USUAL  # of the own fits' SDs, along their axes

    def start(factor: Floats, residuals: Floats, absorbed: Bools, leader: int | None = None) -> Point:
        """The residuals of `absorbed` outcomes take over their differences between subjects."""
        observed, factor = np.zeros(pooled.shape), factor * np.where(absorbed[outcome, None], 0.03, 1.0)
        observed[:n, :n] = factor @ factor.T
        observed[n:, n:] = residuals + between * np.outer(absorbed, absorbed)
        leader = leaders[rng.integers(len(leaders))] if leader is None else leader
        return _constrained(parameterisation, observed, loadings, leader)

    usual, noise, none = _root(pooled[:n, :n]), pooled[n:, n:], np.zeros(n_outcomes, bool)
    enlarged, (first, *others) = _root(own_fits[:n, :n]) * max(excess.max(), 1) ** 0.3, leaders
    yield start(enlarged, own_fits[n:, n:], none, first)
    yield start(usual, noise, ~none)
    if (later := np.diff(outcome, prepend=-1) == 0).any():  # all but each outcome's first effect
        yield start(usual * np.where(later, 1e-3, 1.0)[:, None], noise, none)
    yield start(axes * _USUAL * excess**0.5, noise, none)
    for leader in others:
        yield start(enlarged, own_fits[n:, n:], none, leader)
    for number in count():
        absorbed, quiet = rng.random((2, n_outcomes)) < rng.random((2, 1)) * (number > 2)
        rank = rng.integers(1, n + 1) if number > 2 else max(n // 2, 1)
        factor = axes * _USUAL * excess ** rng.uniform(0, 1.3, n) @ rng.standard_normal((n, rank))
        shrunk = np.where(quiet, 0.1, 1.0)
        yield start(factor / np.sqrt(rank), noise * np.outer(shrunk, shrunk), absorbed)
        if parameterisation.scaled and number > 2:  # the best loadings need not follow any one outcome
            sds = _USUAL * np.exp(rng.uniform(-1, 0.5, len(parameterisation.block) - n_outcomes))
            covariance = np.diag(np.append(sds**2, (noise + between / 2).diagonal()))
            yield parameterise.locate(parameterisation, covariance, rng.standard_normal(n_outcomes))


def _root(covariance: Floats) -> Floats:
    return lapack.dpotrf(covariance + 1e-9 * np.diag(1 + covariance.diagonal()), lower=1)[0]


def _constrained(
    parameterisation: Parameterisation, observed: Floats, loadings: Floats, leader: int | None
) -> Point:
    """The model's nearest point. Common effects are the leader's own, and to the others' residuals goes the rest."""
    if leader is None:
        return parameterise.locate(parameterisation, observed, loadings)
    n, n_outcomes = int(np.count_nonzero(parameterisation.outcome >= 0)), len(loadings)
    latent, outcome, effects = parameterisation.latent[:n], parameterisation.outcome[:n], observed[:n, :n]
    own = np.flatnonzero(outcome == leader)
    source = np.zeros(
        (len(parameterisation.block) - n_outcomes, n)
    )  # the common effects, from the stacked ones
    source[latent[own], own] = 1.0
    if parameterisation.scaled:
        moments = (effects @ source.T)[np.arange(n), latent]
        loadings = np.bincount(outcome, moments, n_outcomes) / moments[own].sum()
    source /= loadings[leader]
    missed = np.eye(n) - loadings[outcome, None] * source[latent]
    covariance = np.diag(np.full(len(parameterisation.block), 1e-3))
    covariance[:-n_outcomes, :-n_outcomes] += source @ effects @ source.T
    unexplained = np.bincount(outcome, (missed @ effects @ missed.T).diagonal(), n_outcomes)
    covariance[-n_outcomes:, -n_outcomes:] = observed[n:, n:] + np.diag(unexplained)
    return parameterise.locate(parameterisation, covariance, loadings)


def crossed(parameterisation: Parameterisation, best: Point, fresh: Point, number: int) -> Point:
    """The best point so far, with one outcome's part taken from a fresh start.

    Each outcome can have several optima of its own. Fresh starts seldom have the best of them all at once.
    """
    n_outcomes, own = len(best.loadings), np.zeros(len(parameterisation.block), bool)
    k, effects = number % n_outcomes, parameterisation.outcome >= 0
    own[parameterisation.latent[parameterisation.outcome == k]] = own[len(own) - n_outcomes + k] = True
    if n_outcomes == 1 or own[parameterisation.latent[effects]].all():  # it has no effects to itself
        own[parameterisation.latent[effects]] = parameterisation.latent[effects] == number // n_outcomes % (
            len(own) - n_outcomes
        )
    factor = np.hstack([best.factor * ~own[:, None], fresh.factor * own[:, None]])
    loadings = np.where(np.arange(n_outcomes) == k, fresh.loadings, best.loadings)
    return parameterise.locate(
        parameterisation, factor @ factor.T, loadings if loadings.any() else best.loadings
    )


def lower_rank(parameterisation: Parameterisation, best: Point, null: Bools) -> Point:
    """The best point so far, with hardly any of its effects' weakest column. `null` are those that are zero already.

    An optimum on the boundary can lie right beside an inner one, and yet draw no start from afar.
    """
    sizes = np.where(null, np.inf, np.linalg.norm(best.factor, axis=0))[: -len(best.loadings)]
    factor = best.factor.copy()
    factor[:, sizes.argmin()] *= 0.03
    return parameterise.locate(parameterisation, factor @ factor.T, best.loadings)
