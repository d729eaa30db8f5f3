"""Subjects as they were known at some time: their visits until then, and that they had had no event."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longmix.design.columns import clean
from longmix.design.records import Dataset, Design, FollowUp
from longmix.errors import ModelError
from longmix.io.frames import Table
from longmix.model.panel import Panel
from longmix.numerics.arrays import Bools, Floats
from longmix.results.estimate import Estimate
from longmix.results.forecast.history import read_history

_ROUNDING = 1e-9  # a visit at the start itself counts, however its time was worked out


class Landmark(NamedTuple):
    panel: Panel  # it may lack the last subjects, who then have no values
    follow_up: FollowUp  # to the start, where everyone is censored

    @classmethod
    def of(cls, estimate: Estimate, dataset: Dataset) -> "Landmark":
        return cls(estimate.aliasing.reduce(dataset.panel), dataset.follow_up)

    def of_subjects(self, chosen: slice) -> "Landmark":
        lacking = len(self.follow_up.exit) - self.panel.n_subjects
        panel = replace(self.panel, starts=np.pad(self.panel.starts, (0, lacking), "edge"))
        subjects = np.arange(len(self.follow_up.exit))[chosen]
        return Landmark(panel.take(*panel.rows_of(subjects)), self.follow_up[subjects])


def from_history(
    estimate: Estimate, history: Any, start: float | None, missing_codes: str | None
) -> Landmark:
    """By default, `start` is each subject's last visit."""
    history = history if start is None else _until(estimate.design, Table(history), start)
    past = read_history(estimate, history, missing_codes)
    return Landmark(estimate.aliasing.reduce(past.panel), _censored_at(past.follow_up, start))


def from_fit(estimate: Estimate, start: float | None) -> Landmark:
    """Those who were still at risk. By default, `start` is the last contact of each who had no event."""
    known = estimate.data.follow_up
    censored = known.cause == 0
    at_risk = censored
    if start is not None:
        at_risk = (known.entry <= start) & ((known.exit > start) | censored & (known.exit == start))
    if not at_risk.any():
        raise ModelError(
            "No fitted subject was still at risk at that start. For new patients, give a history."
        )
    dataset = estimate.data.of_subjects(np.flatnonzero(at_risk))
    return Landmark.of(estimate, dataset if start is None else known_at(dataset, start))


def known_at(dataset: Dataset, start: float) -> Dataset:
    """With the values up to the start, and no event until then."""
    panel, later = dataset.panel, is_later(dataset.covariate(str(dataset.design.specification.time)), start)
    sides = None if panel.sides is None else panel.sides * ~later
    panel = replace(panel, y=np.where(later, np.nan, panel.y), sides=sides)
    return replace(dataset, panel=panel, events=_censored_at(dataset.follow_up, start))


def is_later(times: Floats, start: float) -> Bools:
    return times > start * (1 + _ROUNDING)


def _censored_at(known: FollowUp, start: float | None) -> FollowUp:
    return (
        known
        if start is None
        else replace(known, exit=np.full(len(known.exit), start), cause=0 * known.cause)
    )


def _until(design: Design, table: Table, start: float) -> pd.DataFrame:
    """Later rows are blanked, so that the others keep their numbers. One who has no others keeps their covariates."""
    time, frame = (
        str(design.specification.time),
        pd.DataFrame({name: table[name].array for name in table.names}),
    )
    times = clean(time, table[time], "number", None).values
    assert isinstance(times, np.ndarray)
    if not (later := is_later(times, start)).any():
        return frame
    ids = table[design.subject].array
    first = pd.Series(times).groupby(ids, observed=True, sort=False).transform("min").to_numpy()
    for name in frame.columns.drop(design.subject):
        kept = (times == first) & (name in design.event_variables)
        frame[name] = frame[name].mask(later & ~kept)
    return frame
