"""The visits that fitted subjects would have made, and when they would have been censored, had they had no event."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from longmix.design.build import apply
from longmix.design.records import Dataset
from longmix.model.panel import Panel
from longmix.numerics.arrays import Floats, Ints
from longmix.studies.events.incidence import Exits


def uninterrupted(dataset: Dataset) -> Dataset:
    """The subjects with values, all censored in the end, with their visits in order of time.

    One who had an event takes over the later visits of another who was still at risk, and so on until one is censored.
    That draws the time of censoring from its Kaplan-Meier curve (Efron's redistribution to the right).
    """
    design, panel = dataset.design, dataset.panel
    known, time = dataset.follow_up[np.arange(panel.n_subjects)], str(design.specification.time)
    times, owner, rows = dataset.covariate(time), [panel.subject_of_row], [np.arange(len(dataset.rows))]
    exits, rng = Exits.of(dataset)[: panel.n_subjects], np.random.default_rng(0)
    ends, pending = exits.exit.copy(), np.flatnonzero(exits.cause)
    while len(pending := pending[exits.at_risk(np.nextafter(ends[pending], np.inf)) > 0]):
        others = _still_at_risk(exits, ends[pending], rng)
        theirs, starts = panel.rows_of(others)
        heirs = pending.repeat(np.diff(starts))
        later = times[theirs] > ends[heirs]
        owner, rows = [*owner, heirs[later]], [*rows, theirs[later]]
        ends[pending] = exits.exit[others]
        pending = pending[exits.cause[others] > 0]
    whose, source = np.concatenate(owner), np.concatenate(rows)
    order = np.lexsort((times[source], whose))
    if panel.visit is not None:  # a subject makes a scheduled visit once
        order = order[
            np.sort(np.unique([whose[order], panel.visit[source[order]]], axis=1, return_index=True)[1])
        ]
    whose, source = whose[order], source[order]
    table = dataset.covariates.groupby(panel.subject_of_row).ffill()
    steady = table.columns[table.groupby(panel.subject_of_row).nunique().max() <= 1].drop(
        time, errors="ignore"
    )
    own = dataset.covariates[steady].groupby(panel.subject_of_row).first().take(whose)
    table = table.take(source).assign(**{name: own[name].array for name in steady}, **{design.subject: whose})
    whole = apply(design, table.ffill().bfill(), outcomes=False)
    return replace(as_measured(whole, panel, source), events=replace(known, exit=ends, cause=0 * known.cause))


def as_measured(dataset: Dataset, panel: Panel, rows: Ints) -> Dataset:
    """With the missing cells, trials and limits of these rows of another panel, one for each of its own."""
    own = panel.take(rows, dataset.panel.starts)
    return replace(dataset, panel=replace(dataset.panel, y=own.y, trials=own.trials, sides=own.sides))


def _still_at_risk(exits: Exits, times: Floats, rng: Generator) -> Ints:
    """One subject at random for each time."""
    order = np.argsort(exits.exit)
    first, found = exits.exit[order].searchsorted(times, "right"), np.empty(len(times), dtype=np.int64)
    pending = np.arange(len(times))
    while len(pending):
        found[pending] = order[rng.integers(first[pending], len(order))]
        pending = pending[exits.entry[found[pending]] > times[pending]]
    return found
