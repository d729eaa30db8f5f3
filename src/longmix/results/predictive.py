"""Posterior predictive checks: do the data look like cohorts that are drawn from the model?"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, SupportsFloat

import numpy as np
import pandas as pd

from longmix.errors import whole
from longmix.model.censoring import likely_limits
from longmix.model.families import FAMILIES, Ordinal
from longmix.model.parameters import Parameters
from longmix.model.residuals import Scaling
from longmix.model.simulate import draw_outcomes
from longmix.model.skew_t import core_covariance
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.estimate import Problem
from longmix.results.events.replicates import PERIODS, GivenFollowUp
from longmix.results.posterior import DRAW_LIMITS, PosteriorEstimate
from longmix.subject.crossproducts import group_products

REPLICATES = 200
COLUMNS = ["observed", "replicated", "lower", "upper", "share_above"]
SHAPES = ("skewness", "kurtosis")
_LARGEST = 1e300
_FEWEST = 5  # subjects in a group whose mean a statistic tells of, since a saved file holds it


class _Statistic(NamedTuple):
    part: str
    name: str
    of: Callable[["_Cohort"], SupportsFloat]


def predictive_checks(estimate: PosteriorEstimate, replicates: int = REPLICATES) -> pd.DataFrame:
    """Statistics of the data and of new cohorts.

    `share_above` is the share of the cohorts with a larger value than the data's. One with an equal value counts half.
    """
    replicates = whole("replicates", replicates, *DRAW_LIMITS)
    saved = estimate.recalled if replicates == REPLICATES else None
    numbers = saved.checks if saved else _checks(estimate, replicates)
    return check_labels(estimate).join(pd.DataFrame(numbers, columns=COLUMNS, copy=True))


def check_labels(problem: Problem) -> pd.DataFrame:
    labels = [
        (name, own.part, own.name) for k, name in enumerate(problem.names) for own in _statistics(problem, k)
    ]
    labels += [
        (event.name, "events", f"number in the {own}") for event in problem.design.events for own in PERIODS
    ]
    return pd.DataFrame(labels, columns=["outcome", "part", "statistic"])


def _statistics(problem: Problem, k: int) -> Iterator[_Statistic]:
    """A saved posterior holds their figures in this order, and no labels."""
    outcome, family = problem.design.outcomes[k], problem.model.families[k]
    if family.normal:
        terms = [(j, term) for j, term in enumerate(sum(outcome.random, ())) if not outcome.of_centre[j]]
        for j, part in [(None, "residuals"), *terms]:
            yield from (_Statistic(part, name, partial(_Cohort.shape, name=name, j=j)) for name in SHAPES)
    else:
        yield from _family_statistics(problem, k)
    if any(own.outcome == k for own in problem.model.layout.residuals.processes):
        yield _Statistic("residuals", "serial correlation", _Cohort.serial_correlation)
    below, above = problem.usage.beyond_limits.get(outcome.name, (0, 0))
    if below:
        yield _Statistic("values", "share below a limit", lambda own: np.mean(own.sides < 0))
    if above:
        yield _Statistic("values", "share above a limit", lambda own: np.mean(own.sides > 0))
    if outcome.centre_terms:
        yield _Statistic("values", "sd between centres", _Cohort.between_centres)
    for c, event in enumerate(problem.design.events, 1):
        yield _Statistic("last values", f"gap before {event.name}", partial(_Cohort.gap, cause=c))


def _family_statistics(problem: Problem, k: int) -> Iterator[_Statistic]:
    family = problem.model.families[k]
    if isinstance(family, Ordinal):
        for level, value in zip(family.levels, family.values, strict=True):
            yield _Statistic("values", f"share at {level}", partial(_Cohort.share, value=value))
    elif family.successes:
        yield _Statistic("values", "share of successes", lambda own: np.mean(own.y / own.rule.trials))
    elif family.discrete:
        yield _Statistic("values", "share of zeros", partial(_Cohort.share, value=0.0))
    else:
        yield _Statistic("residuals", "skewness", lambda own: _moment(own.within, "skewness"))
    yield _Statistic("values", "sd within subjects", lambda own: own.within.std())
    yield _Statistic("values", "sd between subjects", lambda own: own.means(own.rule.subject).std())


def _checks(estimate: PosteriorEstimate, replicates: int) -> Floats:
    panel, rng = estimate.panel, np.random.default_rng([estimate.draws.run.seed, 1])
    rules = [_Rule(estimate, k) for k in range(len(estimate.names))]
    # Normal outcomes stay on the link scale, where a heavy tail cannot overflow.
    normal = np.array([family.normal for family in panel.families])
    families = tuple(FAMILIES["gaussian"] if family.normal else family for family in panel.families)
    model = replace(estimate.model, families=families)
    bare = replace(panel, offset=None if panel.offset is None else panel.offset * ~normal[:, None])
    draws = estimate.sample(replicates, rng)
    followed = GivenFollowUp(estimate, rng) if estimate.design.events else None

    def figures(parameters: Parameters) -> list[float]:
        effects, counts = followed.draw(parameters) if followed else (None, np.empty(0))
        y = np.nan_to_num(draw_outcomes(bare, model, parameters, rng, effects), posinf=_LARGEST)
        return [*(value for rule in rules for value in rule.recorded(y).figures()), *counts.ravel()]

    observed = [value for rule in rules for value in rule.observed().figures()]
    seen = np.array([*observed, *(followed.counts.ravel() if followed else ())])
    with np.errstate(over="ignore", invalid="ignore"):
        replicated = np.array([figures(draws[j]) for j in range(replicates)])
    # A cohort may lack a statistic, as where all of its values are censored.
    lower, median, upper = pd.DataFrame(replicated).quantile([0.025, 0.5, 0.975]).to_numpy()
    above = pd.DataFrame((np.sign(replicated - seen) + 1) / 2).mean().to_numpy()
    return np.column_stack([seen, median, lower, upper, above])


class _Rule:
    """How one outcome is split into a curve, subjects' effects and residuals, for the data and replicates alike."""

    def __init__(self, estimate: PosteriorEstimate, k: int) -> None:
        self.estimate, self.k, panel = estimate, k, estimate.panel
        self.statistics, rows = list(_statistics(estimate, k)), np.flatnonzero(panel.observed[k])
        time = estimate.design.specification.time
        if (times := estimate.data.covariate(time) if time else panel.time) is not None:
            rows = rows[np.lexsort((times[rows], panel.subject_of_row[rows]))]
        self.rows, self.trials = rows, panel.trials_of(k, rows)
        self.subjects, self.starts, self.subject = np.unique(
            panel.subject_of_row[rows], return_index=True, return_inverse=True
        )
        self.offset = np.zeros(len(rows)) if panel.offset is None else panel.offset[k, rows]
        self.family = panel.families[k]
        self.sd = Scaling.of(panel, k, rows).sd(estimate.point.arrays) if self.family.normal else 1.0
        x, self.z = (panel.x[np.ix_(columns[k], rows)] / self.sd for columns in (panel.fixed, panel.random))
        self.x = np.linalg.qr((x / np.linalg.norm(x, axis=1, keepdims=True)).T).Q.T

    def observed(self) -> "_Cohort":
        panel, cells = self.estimate.panel, (self.k, self.rows)
        return _Cohort(
            self, panel.response[cells], np.zeros(1) if panel.sides is None else panel.sides[cells]
        )

    def recorded(self, drawn: Floats) -> "_Cohort":
        """As the assays of the data's rows would report those values."""
        y, (lower, upper) = drawn[self.k, self.rows], self._limits
        return _Cohort(self, y.clip(lower, upper), (y > upper) * 1.0 - (y < lower))

    @cached_property
    def _limits(self) -> Floats:
        limits = np.array(likely_limits(self.estimate.panel, self.k))[:, self.rows]
        with np.errstate(divide="ignore"):
            return (np.log(limits.clip(0)) if self.family.logged else limits) - self.offset

    @cached_property
    def shrinkage(self) -> Floats:
        point, own = self.estimate.point, list(self.estimate.model.layout.coordinates[self.k])
        prior = core_covariance(point.effects)[np.ix_(own, own)] * point.loadings[self.k] ** 2
        prior /= core_covariance(point.residuals)[self.k, self.k]
        products = group_products(self.z, self.z, self.subject, len(self.subjects))
        return np.linalg.solve(np.eye(len(own)) + prior @ products, prior)

    @cached_property
    def own_effects(self) -> Bools:
        """(effects, subjects)"""
        terms = list(sum(self.estimate.design.outcomes[self.k].random, ()))
        return self.estimate.data.own_effects(terms)[self.subjects].T

    @cached_property
    def centre(self) -> Ints:
        return np.unique(self.estimate.panel.centre_of_subject[self.subjects], return_inverse=True)[1][
            self.subject
        ]


@dataclass(frozen=True, eq=False)
class _Cohort:
    """One outcome's values, in the data or in a replicate. A normal one's are on the link scale, less any offset."""

    rule: _Rule
    y: Floats
    sides: Floats

    def figures(self) -> list[float]:
        return [float(own.of(self)) for own in self.rule.statistics]

    def shape(self, name: str, j: int | None) -> float:
        """Of a subject's effect, or of the residuals."""
        return _moment(self._residuals if j is None else self._effects[j, self.rule.own_effects[j]], name)

    def serial_correlation(self) -> float:
        centred, neighbours = self._residuals - self._residuals.mean(), np.diff(self.rule.subject) == 0
        return (centred[1:] * centred[:-1]) @ neighbours / (centred @ centred)

    def share(self, value: float) -> float:
        return float(np.mean(self.y == value))

    def gap(self, cause: int) -> float:
        """How far the last values of those who then had this event lie above those of the others."""
        rule = self.rule
        last = (self._gaps * rule.sd)[np.append(rule.starts[1:], len(rule.rows)) - 1]
        had = rule.estimate.data.follow_up.cause[rule.subjects] == cause
        return last[had].mean() - last[~had].mean() if min(had.sum(), (~had).sum()) >= _FEWEST else np.nan

    def between_centres(self) -> float:
        large = np.bincount(self.rule.centre[self.rule.starts]) >= _FEWEST
        return self.means(self.rule.centre)[large].std() if large.sum() > 1 else np.nan

    def means(self, group: Ints) -> Floats:
        return np.bincount(group, self._gaps * self.rule.sd) / np.bincount(group)

    @cached_property
    def within(self) -> Floats:
        return self._gaps - self.means(self.rule.subject)[self.rule.subject]

    @cached_property
    def _gaps(self) -> Floats:
        """From the least-squares curve, on the link scale."""
        rule = self.rule
        y = rule.family.rough_predictor(self.y, rule.trials) / rule.sd - rule.offset * (
            not rule.family.normal
        )
        return y - (rule.x @ y) @ rule.x

    @cached_property
    def _effects(self) -> Floats:
        rule = self.rule
        return np.einsum(
            "sij,js->is", rule.shrinkage, np.add.reduceat(rule.z * self._gaps, rule.starts, axis=1)
        )

    @cached_property
    def _residuals(self) -> Floats:
        return self._gaps - (self.rule.z * self._effects[:, self.rule.subject]).sum(axis=0)


def _moment(values: Floats, name: str) -> float:
    """The skewness, or the excess kurtosis."""
    centred = values - values.mean() if len(values) else np.zeros(1)
    squares = centred * centred
    variance = squares.mean() or np.nan
    if name == "skewness":
        return squares @ centred / len(centred) / variance**1.5
    return squares @ squares / len(centred) / variance**2 - 3
