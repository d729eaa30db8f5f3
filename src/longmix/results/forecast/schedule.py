"""A subject's path under a covariance over visits, which gives them a level at each visit and none between."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.expression import Expression
from longmix.design.records import Dataset, Design
from longmix.design.values import Labels
from longmix.errors import ModelError, listed
from longmix.io.cells import label
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.estimate import Estimate
from longmix.results.population.averages import columns_of
from longmix.results.population.curve import require_one_clock
from longmix.results.questions import number, require_covariate, visits_of
from longmix.results.roles import random_slopes, time_candidates


def visit_factor(design: Design, k: int) -> Expression | None:
    """That of outcome k's covariance over visits, if it has one."""
    return next((term.along for term in design.parsed[k].right.serial if term.over_visits), None)


@dataclass(frozen=True, eq=False)
class Itinerary:
    """Some subjects at every visit."""

    rows: pd.DataFrame  # the covariates, subject by subject
    times: Floats  # (subjects, visits) never falling
    values: Floats  # (outcomes, subjects, visits) as recorded; NaN where there is none
    last: Ints  # (subjects,) the last visit that each has made


@dataclass(frozen=True, eq=False)
class Schedule:
    """The visits in order of time. Each takes place at the median of its times in the fitted rows."""

    time: str
    table: pd.DataFrame  # the columns that move, indexed as in `Panel.visit`
    labels: tuple[str, ...]  # of the visits, if time is not a number. They then stand at 0, 1, 2 and so on.

    @classmethod
    def of(cls, estimate: Estimate, time: str, outcomes: list[int]) -> "Schedule":
        design = estimate.design
        require_covariate(design, time)
        visit = visit_factor(design, outcomes[0])
        assert visit is not None
        _require_clock(estimate, time, visit)
        require_one_clock(estimate, time, outcomes, None, moved=visit.variables)
        table = _listed_visits(estimate, time, visit)
        table = _usual_visits(estimate.data, time, visit) if table is None else table
        if not (labels := visits_of(design, time, f"A path in {time!r}")):
            return cls(time, table.sort_values(time, kind="stable"), ())
        return cls(time, table.iloc[np.argsort([labels.index(own) for own in table[time]])], labels)

    @property
    def times(self) -> Floats:
        return np.array([self.position("time", own) for own in self.table[self.time]])

    def position(self, option: str, value: Any) -> float:
        """Of a time that the user gave."""
        if not self.labels:
            return number(option, value)
        if label(value) not in self.labels:
            visits = listed(map(repr, self.labels), most=20, word="or")
            raise ModelError(f"{option} must be one of the visits, {visits}, not {value!r}.")
        return float(self.labels.index(label(value)))

    def named(self, positions: Any) -> Any:
        """The way back. A time that never comes has no label."""
        if not self.labels:
            return positions
        codes = np.where(np.isfinite(positions), positions, -1).astype(int)
        return pd.Categorical.from_codes(codes, categories=list(self.labels), ordered=True)

    def label(self, position: float) -> str:
        return self.labels[int(position)] if self.labels else f"{position:g}"

    def words(self, position: float) -> str:
        return repr(self.label(position)) if self.labels else self.label(position)

    def itinerary(self, dataset: Dataset, subjects: Ints, latest: pd.DataFrame) -> Itinerary:
        """A visit that was made keeps its own row. The others take the rest of their covariates from `latest`."""
        panel, shape = dataset.panel, (len(subjects), len(self.table))
        assert panel.visit is not None
        own, starts = panel.rows_of(subjects)
        subject, visit = np.repeat(np.arange(shape[0]), np.diff(starts)), panel.visit[own]
        scheduled = _on_schedule(dataset, own)
        made = scheduled.any(axis=0)
        own, subject, visit = own[made], subject[made], self.table.index.get_indexer(visit[made])
        rows = latest.take(np.repeat(np.arange(shape[0]), shape[1])).reset_index(drop=True)
        rows = rows.assign(**{name: np.tile(column, shape[0]) for name, column in self.table.items()})
        values, last = np.full((len(panel.y), *shape), np.nan), np.zeros(shape[0], np.int64)
        np.maximum.at(last, subject, visit)
        for k, seen in enumerate(scheduled[:, made]):  # outcomes may have a row each
            values[k, subject[seen], visit[seen]] = panel.y[k, own[seen]]
        known = dataset.covariates.take(own).groupby(subject * shape[1] + visit).last()
        for name, column in known.items():
            rows[name] = (
                rows[name]
                .astype(column.dtype)
                .mask(column.notna().reindex(rows.index, fill_value=False), column)
            )
        times = np.tile(self.times, (shape[0], 1))
        if not self.labels:
            times = _in_order(rows[self.time].to_numpy().reshape(shape), subject, visit)
            rows[self.time] = times.ravel()
        return Itinerary(rows, times, values, last)


def _on_schedule(dataset: Dataset, rows: Ints | slice = slice(None)) -> Bools:
    """(outcomes, rows) the values that a covariance over visits describes."""
    outcomes = [[visit_factor(dataset.design, k) is not None] for k in range(len(dataset.panel.y))]
    return dataset.panel.observed[:, rows] & outcomes


def _in_order(times: Floats, subject: Ints, visit: Ints) -> Floats:
    """A visit that was not made lies between its neighbours that were, however early or late those came."""
    made = np.full(times.shape, np.nan)
    made[subject, visit] = times[subject, visit]
    before, after = np.fmax.accumulate(made, axis=1), np.fmin.accumulate(made[:, ::-1], axis=1)[:, ::-1]
    return np.where(np.isnan(made), np.fmin(np.fmax(times, before), after), made)


def _require_clock(estimate: Estimate, time: str, visit: Expression) -> None:
    design, moving = estimate.design, estimate.averages.in_step
    if time in visit.variables:
        clocks = dict.fromkeys([*time_candidates(estimate), *random_slopes(design)])
        for name in clocks:
            if name in moving and name not in visit.variables and design.variables[name].kind == "number":
                raise ModelError(
                    f"{name!r} would stand still as {time!r} moves, and the answer would be wrong. Give {name!r} "
                    "as the time, and the visits will move with it."
                )
    elif time not in moving or design.variables[time].kind != "number":
        raise ModelError(
            f"{time!r} does not say when the visits of {visit.label} take place, so cannot be time."
        )


def _listed_visits(estimate: Estimate, time: str, visit: Expression) -> pd.DataFrame | None:
    """From the model alone, where each of time's values is one visit."""
    design = estimate.design
    values = design.variables[time].levels or estimate.averages.values.get(time, ())
    if visit.variables != (time,) or not values:
        return None
    columns = columns_of(design, [{time: value} for value in values])
    visits = design.evaluator(columns, len(values)).on(None, visit)
    assert isinstance(visits, Labels)
    codes = visits.recoded(design.model.layout.residuals.covariances[0].visits).codes
    if sorted(codes) != list(range(len(visits.levels))):
        return None
    return pd.DataFrame({time: values}, index=codes)


def _usual_visits(data: Dataset, time: str, visit: Expression) -> pd.DataFrame:
    """At each visit, the row whose time is the median."""
    names = list(dict.fromkeys([time, *visit.variables]))
    rows = (
        data.covariates[names]
        .set_axis(data.panel.visit)[_on_schedule(data).any(axis=0)]
        .dropna()
        .sort_values(time, kind="stable")
    )
    by_visit = rows.groupby(level=0)
    return rows[by_visit.cumcount() == (by_visit[time].transform("size") - 1) // 2]
