"""Reading past visits, with a check for each slip that would spoil a forecast in silence."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from longmix.design.build import apply_checked, subject_covariates
from longmix.design.checks.ranges import outcome_range, widths_outside
from longmix.design.events.follow_up import event_free
from longmix.design.records import Dataset, Design
from longmix.errors import DataError, LongmixWarning
from longmix.io.frames import Table
from longmix.io.places import in_rows
from longmix.model.censoring import censored_together
from longmix.model.families import Ordinal
from longmix.model.skew_t import as_normal
from longmix.numerics.arrays import Bools
from longmix.results.estimate import Estimate
from longmix.results.forecast import visits
from longmix.results.forecast.targets import Targets

_FAR = 7  # standard deviations of a measurement on a subject of whom nothing is known
_OUTCOME_WIDTHS, _COVARIATE_WIDTHS = 0.25, 3.0  # or outside the fitted range, in its widths
_ALONE = 3  # times as far, for a value among ordinary ones


def read_history(estimate: Estimate, history: Any, missing_codes: str | None) -> Dataset:
    """A dataset has been read already, and keeps its follow-up."""
    if isinstance(history, Dataset):
        return history
    try:
        _require_spelling(estimate.design, Table(history))
        past = apply_checked(estimate.design, history, outcomes=True, missing_codes=missing_codes)
        visits.require_ids(estimate, past)
        _require_estimable(estimate, past)
        _require_possible(estimate, past)
        if estimate.design.events:
            past = replace(
                past, events=event_free(past, subject_covariates(past.design, history, missing_codes))
            )
        _require_censoring(estimate, past)
    except DataError as error:
        raise DataError(f"Cannot use the history. {error}") from None
    found = (f"In the history: {text}" for text in past.warnings)
    for text in (*_blank_covariates(past), *_far_values(estimate, past), *found):
        warnings.warn(text, LongmixWarning, stacklevel=4)
    return past


def _require_spelling(design: Design, table: Table) -> None:
    """An outcome's column may be absent, so one that is merely misspelled would be passed over."""
    spare = {name.strip().casefold(): name for name in table.names if name not in design.responses}
    for name in design.responses:
        if name not in table and (other := spare.get(name.casefold())):
            raise DataError(f"It has a column {other!r}, but the model calls that outcome {name!r}.")


def _require_estimable(estimate: Estimate, past: Dataset) -> None:
    for k, name in enumerate(estimate.names):
        if len(rows := past.rows[past.panel.observed[k] & ~visits.estimable(estimate, past.panel, k)]):
            raise DataError(
                f"The fit has no data on {name} at the combination of covariates in {in_rows(rows)}."
            )


def _require_possible(estimate: Estimate, past: Dataset) -> None:
    """A separated term allows one value only. Any other would be put down to the subject's own effects."""
    for k, name in enumerate(estimate.names):
        if len(rows := np.flatnonzero(past.panel.observed[k] & ~visits.answerable(estimate, past.panel, k))):
            panel = estimate.aliasing.reduce(past.panel)
            curve = Targets.of(panel, k, rows, rows).at_zero(estimate.point.coefficients)
            trials = panel.trials_of(k, rows)
            allowed = np.where((curve > 0) & panel.families[k].successes, trials, 0.0)
            if isinstance(family := panel.families[k], Ordinal):
                allowed = np.where(curve > 0, family.values[-1], family.values[0])
            if len(rows := past.rows[rows[panel.y[k, rows] != allowed]]):
                raise DataError(
                    f"A separated term rules out the value of {name} in {in_rows(rows)}, since the fitted data "
                    "never vary at those covariates. Leave the value out, or refit with it."
                )


def _require_censoring(estimate: Estimate, past: Dataset) -> None:
    """A posterior's draws of the effects allow for any censored cell."""
    if estimate.sampled or not past.panel.has_limits:
        return
    model, rows = estimate.model, past.rows[past.panel.censored.any(axis=0)]
    way_out = "Blank such a cell or put a number in it, either of which can bias the forecast"
    if not model.layout.residuals.plain:
        raise DataError(
            f"It has a censored value in {in_rows(rows)}. A likelihood fit cannot take that beside a "
            f"process, a covariance over visits or a formula for sigma. {way_out}."
        )
    if len(together := censored_together(past.panel, model.layout.residuals)):
        raise DataError(
            f"Several outcomes with correlated residuals are censored at one visit, in {in_rows(past.rows[together])}. "
            f"{way_out}, or fit with correlated_residuals=False."
        )


def _blank_covariates(past: Dataset) -> Iterator[str]:
    used = past.panel.observed.any(axis=0)
    for name, column in past.covariates.items():
        if count := past.usage.dropped.get(f"{name} is missing", 0) + int(column[used].isna().sum()):
            yield f"{name!r} is missing in {count:,} of the history's rows. The values that need it are left out."


def _far_values(estimate: Estimate, past: Dataset) -> Iterator[str]:
    """As when one patient's creatinine comes in umol/L to a model of mg/dL, or their time in days."""
    design, panel = estimate.design, past.panel
    far = {name: _far_outcomes(estimate, past, k) for k, name in enumerate(estimate.names)}
    for name in design.level_variables:
        variable, values = design.variables[name], past.columns[name]
        if variable.range and variable.range[0] < variable.range[1] and isinstance(values, np.ndarray):
            far[name] = widths_outside(values, variable.range, ratios=False) > _COVARIATE_WIDTHS
    for name, rows in far.items():
        if rows.any():
            yield (
                f"In the history, the values of {name} for "
                f"{visits.subjects_in_words(past.subjects[np.unique(panel.subject_of_row[rows])])} lie far outside "
                f"the fitted data, in {in_rows(past.rows[rows])}. Check that they, and the times, are in its units."
            )


def _far_outcomes(estimate: Estimate, past: Dataset, k: int) -> Bools:
    """Less is needed where most of a subject's values agree in being far."""
    panel, span = estimate.aliasing.reduce(past.panel), outcome_range(estimate.design, k)
    distance, owner = np.zeros(len(past.rows)), panel.subject_of_row
    if span is not None:
        distance = np.nan_to_num(widths_outside(panel.y[k], span)) / _OUTCOME_WIDTHS
    if panel.families[k].normal:
        layout, rows = estimate.model.layout, np.flatnonzero(panel.observed[k])
        point, targets = as_normal(estimate.point, layout), Targets.of(panel, k, rows, owner[rows])
        gaps = panel.response[k, rows] + targets.offset - targets.at_zero(point.coefficients)
        sd = np.sqrt(targets.variance(point, layout) + targets.error_variance(point))
        distance[rows] = np.maximum(distance[rows], np.abs(gaps) / sd / _FAR)
        if panel.sides is not None:  # a limit may lie far away, if the values beyond it come nearer
            distance[rows[panel.sides[k, rows] * gaps < 0]] = 0.0
    mostly = 2 * np.bincount(owner, distance > 1) > np.bincount(owner, panel.observed[k])
    return distance > np.where(mostly[owner], 1, _ALONE)
