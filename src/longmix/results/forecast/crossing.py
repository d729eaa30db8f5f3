"""When a subject's true level first crosses a threshold."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.build import apply
from longmix.errors import ModelError
from longmix.model.panel import Panel
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.results.confidence import Confidence
from longmix.results.estimate import Estimate
from longmix.results.events.effects import Lasting
from longmix.results.forecast import visits
from longmix.results.forecast.paths import Paths, require_path
from longmix.results.forecast.predict import INTERVAL
from longmix.results.forecast.predictive import on_link_scale, order_statistics
from longmix.results.forecast.sampled import Simulation
from longmix.results.forecast.schedule import Schedule, visit_factor
from longmix.results.forecast.sweep import by_simulation
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.thresholds import Each, Thresholds, require_linked, thresholds
from longmix.results.population.groups import require_few
from longmix.results.questions import (
    chosen_outcomes,
    number,
    require_continuous,
    require_covariate,
    time_range,
)

_POINTS = 101  # between them, a path is taken to be straight on the link scale
_MOST_SUBJECTS = 200  # in a batch, whose design has a row for each of their points


@dataclass(frozen=True, eq=False)
class _Course:
    """The points of some subjects' paths."""

    panel: Panel  # with every fixed column, and a row for each point
    times: Floats  # (subjects, points)
    searched: Bools
    values: Floats | None = None  # (outcomes, subjects, points) where the points are visits


class _Continuous:
    """Paths with a level at every time."""

    def __init__(self, estimate: Estimate, time: str, outcomes: list[int]) -> None:
        self.span = time_range(estimate.design, time)
        require_continuous(estimate.design, time)
        require_path(estimate, time, outcomes)

    position = staticmethod(number)

    def named(self, positions: Any) -> Any:
        return positions

    def words(self, position: float) -> str:
        return f"{position:g}"

    def course(self, paths: Paths, subjects: Ints, start: float | None, end: float) -> _Course:
        first = (
            paths.latest[paths.time].to_numpy()[subjects] if start is None else np.full(len(subjects), start)
        )
        if first.max() > end:
            raise _ends_too_soon(self.words(end), start is None, self.words(first.max()))
        grid = first[:, None] + np.outer(end - first, np.linspace(0, 1, _POINTS))
        return _Course(paths.panel(subjects, grid), grid, np.ones(grid.shape, bool))


class _AtVisits:
    """Paths under a covariance over visits."""

    def __init__(self, estimate: Estimate, time: str, outcomes: list[int]) -> None:
        self._schedule = schedule = Schedule.of(estimate, time, outcomes)
        self.position, self.named, self.words = schedule.position, schedule.named, schedule.words
        self.span = (
            (0.0, len(schedule.labels) - 1.0) if schedule.labels else time_range(estimate.design, time)
        )

    def course(self, paths: Paths, subjects: Ints, start: float | None, end: float) -> _Course:
        own = self._schedule.itinerary(paths.dataset, subjects, paths.latest.take(subjects))
        begun = np.arange(own.times.shape[1]) >= own.last[:, None] if start is None else own.times >= start
        if not (searched := begun & (own.times <= end)).any(axis=1).all():
            first = own.times[np.arange(len(subjects)), own.last].max() if start is None else start
            since, until = (self.words(first), self.words(end))
            if first > end:
                raise _ends_too_soon(until, start is None, since)
            raise ModelError(
                f"A covariance over visits gives a level only at the visits, and some subjects have none from "
                f"{since} to {until}. Change end= or start=."
            )
        panel = apply(paths.estimate.design, own.rows, outcomes=False).panel
        return _Course(panel, own.times, searched, own.values)


def _ends_too_soon(end: str, from_last_visit: bool, start: str) -> ModelError:
    source = "a subject's last visit" if from_last_visit else "start"
    return ModelError(f"The search would end at {end}, before {source} at {start}. Change end= or start=.")


@dataclass(frozen=True, eq=False)
class _Search:
    paths: Paths
    limits: Thresholds
    outcomes: list[int]
    clock: _Continuous | _AtVisits
    start: float | None
    end: float
    marks: Floats | None  # the times at which to give the probability


def crossing(
    shared: Simulation,
    time: str,
    *,
    below: Any,
    above: Any,
    history: Any,
    missing_codes: str | None,
    start: float | str | None,
    end: float | str | None,
    times: Any,
    outcome: Any,
) -> pd.DataFrame:
    """Without `times`, a row for each subject. With them, the probability of having crossed by each."""
    estimate = shared.estimate
    tables: dict[int, pd.DataFrame] = {}
    require_covariate(estimate.design, time)
    paths = Paths.of(estimate, time, history, missing_codes)
    limits, outcomes = _limits(paths, below, above, outcome)
    for kind in (_Continuous, _AtVisits):
        if own := [
            k for k in outcomes if (visit_factor(estimate.design, k) is None) == (kind is _Continuous)
        ]:
            clock = kind(estimate, time, own)
            search = _Search(paths, limits, own, clock, *_window(clock, start, end, times))
            tables |= dict(zip(own, _tables(shared, search), strict=True))
    return pd.concat(map(tables.get, outcomes), ignore_index=True)


def _window(
    clock: _Continuous | _AtVisits, start: Any, end: Any, times: Any
) -> tuple[float | None, float, Floats | None]:
    """The search's start and end, and the times asked about."""
    marks, last = None, clock.span[1]
    if times is not None:
        marks = np.array(
            [clock.position("A time", t) for t in (times if pd.api.types.is_list_like(times) else [times])]
        )
        if not len(marks):
            raise ModelError("times is empty.")
        require_few(len(marks))
        last = marks.max()
    last = last if end is None else clock.position("end", end)
    if marks is not None and marks.max() > last:
        raise ModelError(
            f"times runs to {clock.words(marks.max())}, past the end of the search at {clock.words(last)}."
        )
    return None if start is None else clock.position("start", start), last, marks


def _tables(shared: Simulation, search: _Search) -> Iterator[pd.DataFrame]:
    """One for each outcome."""
    paths, marks, named, (low, high) = search.paths, search.marks, search.clock.named, search.clock.span
    method, parts = by_simulation(shared), paths.known.by_censoring()
    batches = (
        (own, batch)
        for own, part in zip((shared, shared.if_censored), parts, strict=True)
        for batch in part.batches(min(method.subjects, _MOST_SUBJECTS), method.visits)
    )
    with serial_blas():
        starts, found = zip(*(_summaries(own, search, *batch) for own, batch in batches), strict=True)
    order = np.argsort(np.concatenate([part.subjects for part in parts]))
    first = np.concatenate(starts)[order]
    outside = paths.known.extrapolated | (first < low)
    for k, rows in zip(search.outcomes, np.concatenate(found, axis=1)[:, order], strict=True):
        if marks is None:
            when = [*rows.T[2:], first, np.full(len(first), search.end)]
            columns = {"probability": rows[:, 0], "already": rows[:, 1]}
            columns |= dict(zip([*INTERVAL, "start", "end"], map(named, when), strict=True))
            columns["extrapolated"] = outside | (search.end > high)
        else:
            columns = {"time": named(np.tile(marks, len(rows))), "probability": rows.ravel()}
            columns["extrapolated"] = (outside[:, None] | (marks > high)).ravel()
        yield paths.labelled(k, columns, 1 if marks is None else len(marks))


def _limits(paths: Paths, below: Any, above: Any, outcome: Any) -> tuple[Thresholds, list[int]]:
    """And the outcomes that have one."""
    design = paths.estimate.design
    chosen = chosen_outcomes(design, outcome)
    if (limits := thresholds(design, below, above, chosen, Each.subject(paths.ids))) is None:
        raise ModelError("Give the outcome's threshold, as below= or above=.")
    require_linked(design, limits, "A crossing time")
    return limits, [k for k in chosen if k in limits.limits]


def _summaries(
    shared: Simulation, search: _Search, subjects: Ints, past: Panel, lasting: Lasting
) -> tuple[Floats, Floats]:
    """For a batch: where each subject's search starts, and (outcomes, subjects, columns)."""
    estimate, below = shared.estimate, search.limits.below
    course = search.clock.course(search.paths, subjects, search.start, search.end)
    forecaster, panel = shared.given(past, lasting), estimate.aliasing.reduce(course.panel)
    first = course.times[np.arange(len(subjects)), course.searched.argmax(axis=1)]

    def summary(k: int, i: int) -> Floats:
        (points,) = course.searched[i].nonzero()
        rows, grid = i * course.times.shape[1] + points, course.times[i, points]
        level = forecaster.level(Targets.of(panel, k, rows, np.full(len(rows), i)))
        limit = float(on_link_scale(level.family, search.limits.limits[k][subjects[i]]))
        if course.values is not None:
            # Rounding error must not take a value that was seen on the limit beyond it.
            seen = on_link_scale(level.family, course.values[k, i, points, None])
            level.draws[:] = np.where(np.isnan(seen), level.draws, seen)
        elif any(
            own.outcome == k and own.kind.states == 1 for own in estimate.model.layout.residuals.processes
        ):
            level.draws[1:] += (-1 if below else 1) * _unseen_excursion(level.draws)
        crossed = first_crossing(level.draws, limit, below, grid, between=course.values is None)
        return _summary(crossed, grid[0], search.marks, estimate.confidence)

    found = np.array([list(in_parallel(partial(summary, k), range(len(subjects)))) for k in search.outcomes])
    valid = np.array([visits.answerable(estimate, course.panel, k) for k in search.outcomes])
    valid = valid.reshape(*found.shape[:2], -1) | ~course.searched
    return first, np.where(valid.all(axis=2, keepdims=True), found, np.nan)


def _unseen_excursion(level: Floats) -> float:
    """A rough path also crosses between its points. This shift allows for that (Broadie and others 1997)."""
    step = np.sqrt(np.median(np.square(np.diff(level, 2, axis=0)).mean(axis=1)) / 2)
    return 0.5826 * float(step)


def first_crossing(level: Floats, limit: float, below: bool, grid: Floats, between: bool = True) -> Floats:
    """For each path (points, draws), when it is first beyond the limit. Infinite if it never is.

    Unless it has a level `between` its points, that time is one of them.
    """
    beyond = level < limit if below else level > limit
    # The largest countdown marks the first point beyond. Down the columns, argmax is ten times slower.
    left = (
        (beyond * np.arange(len(grid), 0, -1, dtype=np.min_scalar_type(len(grid)))[:, None])
        .max(axis=0)
        .astype(int)
    )
    after, draw = np.where(left > 0, len(grid) - left, 0), np.arange(level.shape[1])
    if not between:
        return np.where(left > 0, grid[after], np.inf)
    before = np.maximum(after - 1, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (limit - level[before, draw]) / (level[after, draw] - level[before, draw])
    times = grid[before] + np.where(after > 0, share, 0.0) * (grid[after] - grid[before])
    return np.where(left > 0, times, np.inf)


def _summary(crossed: Floats, start: float, marks: Floats | None, confidence: Confidence) -> Floats:
    if marks is not None:
        values = np.searchsorted(np.sort(crossed), marks, side="right") / len(crossed)
        values[marks < start] = np.nan
    else:
        quantiles = order_statistics(crossed[None], np.array(list(confidence.quantiles.values())))[:, 0]
        values = np.array([np.isfinite(crossed).mean(), (crossed == start).mean(), *quantiles])
    return values
