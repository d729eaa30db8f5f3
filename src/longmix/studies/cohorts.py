"""Cohorts drawn from a model, on copies of some template subjects' visits and covariates."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from longmix.design.expression import Call, Column, Expression, is_call
from longmix.design.formula import Formula
from longmix.design.functions import parameters as parameters_of
from longmix.design.records import Design, Outcome
from longmix.errors import ModelError
from longmix.model.censoring import as_recorded
from longmix.model.families import FAMILIES, Ordinal
from longmix.model.panel import Panel, owners
from longmix.model.parameters import Model, Parameters
from longmix.model.simulate import draw_level, draw_outcomes
from longmix.numerics.arrays import Floats, Ints
from longmix.studies.event_times import EventTimes

MOST_ROWS = 20_000_000
_INVERSES: dict[str, Callable[[Floats], Floats]] = {
    "I": np.positive,
    "log": np.exp,
    "log2": np.exp2,
    "log10": lambda y: 10**y,
    "log1p": np.expm1,
}


@dataclass(frozen=True, eq=False)
class Cohorts:
    design: Design
    template: Panel  # its missing cells stay missing
    covariates: pd.DataFrame  # of the template's rows
    model: Model
    parameters: Parameters
    dropout: float = 0.0  # the share of subjects who leave early, at random
    follow_up: EventTimes | None = None  # the events, which end a subject's visits
    centres: np.ndarray | None = (
        None  # their names. Copies of a subject stay in the centre, whose effects are new.
    )

    def __call__(self, subjects: int, rng: Generator) -> pd.DataFrame:
        rows, starts = self._visits(subjects, rng)
        events: dict[str, Any] = {}
        effects, late = None, np.False_
        if self.follow_up:
            rows, starts, late, effects, events = self._until_exit(self.follow_up, rows, starts, rng)
        panel = self.template.take(rows, starts)
        observed = panel.observed & ~late
        y = np.where(observed, draw_outcomes(panel, self.model, self.parameters, rng, effects), np.nan)
        y, sides = as_recorded(self.template, y, rows)
        columns: dict[str, Any] = {self.design.subject: panel.subject_of_row + 1}
        if self.centres is not None:
            columns[str(self.design.centre)] = self.centres[panel.centre]
        columns |= {name: column.array[rows] for name, column in self.covariates.items()}
        if self.follow_up and late.any():
            columns[self.follow_up.time] = np.where(late, np.nan, columns[self.follow_up.time])
        for k, (formula, outcome) in enumerate(zip(self.design.parsed, self.design.outcomes, strict=True)):
            trials = np.where(observed[k], 1 if panel.trials is None else panel.trials[k], np.nan)
            if isinstance(family := self.model.families[k], Ordinal):
                recorded = _levels(self.design, formula, family, y[k])
            else:
                recorded = recorded_columns(formula.response, outcome, y[k], trials)
            if sides is not None and sides[k].any():
                recorded = {name: _with_sides(values, sides[k]) for name, values in recorded.items()}
            if clash := recorded.keys() & columns.keys():
                raise ModelError(
                    f"Cannot simulate {outcome.name}: {min(clash)!r} has another role in the model too."
                )
            columns |= recorded
            if total := _total(
                formula.response
            ):  # not drawn, so it may be a covariate or serve other outcomes
                columns[total] = _counts(np.fmax(np.asarray(columns.get(total, np.nan)), trials))
        if clash := events.keys() & columns.keys():
            raise ModelError(f"Cannot simulate the event: {min(clash)!r} has another role in the model too.")
        columns |= {name: own[panel.subject_of_row] for name, own in events.items()}
        return pd.DataFrame(columns, copy=False)  # every column is new

    def _until_exit(
        self, follow_up: EventTimes, rows: Ints, starts: Ints, rng: Generator
    ) -> tuple[Ints, Ints, Any, Floats, dict[str, Any]]:
        """The visits up to each subject's exit, which of them are too late, the effects, and the event columns.

        A subject who leaves before any visit keeps one row, which is too late, to hold the event.
        """
        last, subject, times = rows[starts[1:] - 1], owners(starts), follow_up.times
        chosen = self.template.subject_of_row[last]
        entry, ends = follow_up.template.entry[chosen], follow_up.template.exit[chosen]
        # One who drops out at random is censored between the last visit made and the first one missed.
        early = np.flatnonzero(last + 1 < self.template.starts[chosen + 1])
        made, missed = np.maximum(times[last[early]], entry[early]), times[last[early] + 1]
        ends[early] = made + (np.where(missed > made, missed, ends[early]) - made) * (
            1 - rng.random(len(early))
        )
        blocks = self.model.layout.effect_blocks
        effects, exits, cause = follow_up.draw(
            chosen, ends, lambda n: draw_level(self.parameters.effects, blocks, n, rng), rng
        )
        late = times[rows] > exits[subject]
        kept = ~late
        kept[starts[:-1]] |= ~np.logical_or.reduceat(kept, starts[:-1])
        starts = np.concatenate([[0], np.bincount(subject[kept], minlength=len(chosen)).cumsum()])
        return rows[kept], starts, late[kept], effects, follow_up.columns(chosen, exits, cause)

    def _visits(self, subjects: int, rng: Generator) -> tuple[Ints, Ints]:
        """Whole copies of the template, then a random part of one, so that its groups keep their shares."""
        size = self.template.n_subjects
        part = np.sort(rng.choice(size, subjects % size, replace=False))
        chosen = np.concatenate([np.tile(np.arange(size), subjects // size), part])
        visits = np.diff(self.template.starts)[chosen]
        if self.dropout:
            early = rng.integers(1, np.maximum(visits, 2))
            visits = np.where(rng.random(subjects) < self.dropout, early, visits)
        starts = np.concatenate([[0], visits.cumsum()])
        if starts[-1] > MOST_ROWS:
            raise ModelError(
                f"{subjects:,} subjects would have {starts[-1]:,} visits. The limit is {MOST_ROWS:,}."
            )
        return np.repeat(self.template.starts[chosen] - starts[:-1], visits) + np.arange(starts[-1]), starts


def recorded_columns(response: Expression, outcome: Outcome, y: Floats, trials: Floats) -> dict[str, Any]:
    """The columns from which the left side of the formula works out y."""
    match response:
        case Column(name) | Call(_, (Column(name), *_)) if outcome.labels and _only_labels(response):
            return {name: pd.Categorical.from_codes(np.nan_to_num(y, nan=-1).astype(int), outcome.labels)}
        case Column(name):
            return {name: _counts(y) if FAMILIES[outcome.family].discrete else y}
        case Call(function, (Column(name),), ()) if function in _INVERSES:
            return {name: _INVERSES[function](y)}
        case Call("cbind", (Column(successes), Column(failures))):
            return {successes: _counts(y), failures: _counts(trials - y)}
        case Call("cbind", (Column(successes), _)) if _total(response):
            return {successes: _counts(y)}
    raise _not_a_column(outcome.name)


def _levels(design: Design, formula: Formula, family: Ordinal, y: Floats) -> dict[str, Any]:
    """The column of an ordinal outcome: numbers if it held numbers, and otherwise labels in order."""
    response, codes = formula.response, np.where(np.isnan(y), -1, family.place(y))
    renamed = isinstance(response, Call) and "labels" in parameters_of(response)
    if len(response.variables) > 1 or renamed or not (_only_labels(response) or is_call(response, "ordered")):
        raise _not_a_column(formula.name)
    (name,) = response.variables
    if design.responses[name].kind != "number":
        return {name: pd.Categorical.from_codes(codes, list(family.levels), ordered=True)}
    values = np.array([*map(float, family.levels), np.nan])[codes]
    return {name: values if (values % 1 > 0).any() else _counts(values)}


def _not_a_column(name: str) -> ModelError:
    return ModelError(f"Cannot simulate {name}. Work it out as a column of its own, and fit that column.")


def _with_sides(values: Floats, sides: Floats) -> np.ndarray:
    """As a laboratory writes them: numbers, and text such as <0.3."""
    cells, censored = values.astype(object), np.flatnonzero(sides)
    cells[censored] = [f"{'<' if sides[j] < 0 else '>'}{values[j]:.12g}" for j in censored]
    return cells


def _total(response: Expression) -> str | None:
    """The n of cbind(s, n - s)."""
    match response:
        case Call("cbind", (successes, Call("-", (Column(total), same)))) if same == successes:
            return total
    return None


def _only_labels(response: Expression) -> bool:
    return isinstance(response, Column) or (
        isinstance(response, Call) and response.function in ("factor", "C", "relevel")
    )


def _counts(values: Floats) -> Floats | Ints:
    return values if np.isnan(values).any() else values.astype(np.int64)
