"""Predictions for the population or for subjects, of the true level or of a future measurement."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.build import apply_checked
from longmix.design.checks.ranges import never_negative
from longmix.design.expression import Call
from longmix.design.records import Dataset
from longmix.errors import DataError, ModelError, require_choice
from longmix.io.places import in_rows
from longmix.model.families import Ordinal
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.estimate import Estimate
from longmix.results.forecast import visits
from longmix.results.forecast.history import read_history
from longmix.results.forecast.marginal import curve_distribution, has_mean, population_levels, population_mean
from longmix.results.forecast.predictive import Levels, Predictive, Sampled, Student
from longmix.results.forecast.sampled import Simulation, has_own_mean
from longmix.results.forecast.sweep import Columns, Forecaster, best_method, sweep, without_visits
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.thresholds import Each, Thresholds, thresholds
from longmix.results.questions import chosen_outcomes, number

INTERVAL = ("estimate", "lower", "upper")
_RESERVED = ("outcome", "geometric_mean", "probability", "extrapolated", "impossible")


@dataclass(frozen=True, eq=False)
class _Request:
    """Arrays are in the input's order."""

    shared: Simulation
    order: Ints  # each panel row's position in the input
    observation: bool
    quantiles: dict[str, float]
    thresholds: Thresholds | None
    trials: dict[int, Floats]  # for the outcomes that count successes

    def trials_at(self, k: int, rows: Ints) -> Floats | None:
        return self.trials[k][self.order[rows]] if k in self.trials else None


def predict(
    shared: Simulation,
    rows: Any,
    *,
    level: str | None,
    interval: str,
    history: Any,
    missing_codes: str | None,
    below: Any,
    above: Any,
    quantiles: Any,
    trials: Any,
    outcome: Any,
) -> pd.DataFrame:
    level = ("population" if history is None else "subject") if level is None else level
    _check_options(level, interval, history)
    estimate, design = shared.estimate, shared.estimate.design
    outcomes = chosen_outcomes(design, outcome)
    asked = apply_checked(design, rows, outcomes=False, missing_codes=missing_codes)
    panel = estimate.aliasing.reduce(asked.panel)
    each = Each("row", rows.index if isinstance(rows, pd.DataFrame) else pd.RangeIndex(len(asked.rows)))
    request = _Request(
        shared,
        asked.rows,
        interval == "observation",
        estimate.confidence.quantiles | _quantiles(quantiles),
        thresholds(design, below, above, outcomes, each),
        _trials(estimate, outcomes, trials, each) if interval == "observation" else {},
    )
    if request.observation:
        _require_residual_columns(
            asked, outcomes, "The spread of a measurement", ", or predict the true level"
        )
    elif level == "subject":
        own = [k for k in outcomes if has_own_mean(estimate.model, k)]
        _require_residual_columns(asked, own, "With skew-t residuals and tails='subject', a true level", "")
    known: list[visits.Known] = []
    if level == "subject":
        known = visits.locate(
            estimate, asked, None if history is None else read_history(estimate, history, missing_codes)
        )
        results = sweep(best_method(shared), known, panel, outcomes, partial(_of_subjects, request))
    elif request.observation:
        if panel.group is not None:  # the rows of one id may try out several groups
            panel = replace(panel, starts=np.arange(len(asked.rows) + 1))
        results = sweep(
            best_method(shared), visits.strangers(panel), panel, outcomes, partial(_of_strangers, request)
        )
    else:
        results = sweep(
            without_visits(shared), visits.strangers(panel), panel, outcomes, partial(_of_curve, request)
        )
    tables = (_table(estimate, asked, k, result) for k, result in zip(outcomes, results, strict=True))
    table = pd.concat(table.set_axis(each.index) for table in tables)
    positive = np.repeat([never_negative(design, k) for k in outcomes], len(asked.rows))
    return table.assign(
        extrapolated=np.tile(_extrapolated(asked, known), len(outcomes)),
        impossible=positive & (table["estimate"].to_numpy() < 0),
    )


def _check_options(level: str, interval: str, history: Any) -> None:
    require_choice("level", level, ("population", "subject"))
    require_choice("interval", interval, ("true", "observation"))
    if level == "population" and history is not None:
        raise ModelError(
            "A prediction for the population uses no history. Leave it out, or use level='subject'."
        )


def _require_residual_columns(asked: Dataset, outcomes: list[int], what: str, otherwise: str) -> None:
    for name in (name for k in outcomes for name in asked.design.parsed[k].covariates):
        if (blank := asked.blank(name)).any():
            raise DataError(
                f"{what} depends on {name!r}, which is missing in {in_rows(asked.rows[blank])}. "
                f"Give it{otherwise}."
            )


def _quantiles(given: Any) -> dict[str, float]:
    values = [] if given is None else given if pd.api.types.is_list_like(given) else [given]
    probabilities = [number("A quantile", value) for value in values]
    if not all(0 < p < 1 for p in probabilities):
        raise ModelError("quantiles must lie between 0 and 1, as in quantiles=[0.1, 0.9].")
    return {f"q{p:.10g}": p for p in probabilities}


def _trials(estimate: Estimate, outcomes: list[int], given: Any, each: Each) -> dict[int, Floats]:
    responses = {k: estimate.design.parsed[k].response for k in outcomes}
    counted = [
        k for k, response in responses.items() if isinstance(response, Call) and response.function == "cbind"
    ]
    if counted and given is None:
        raise ModelError(
            f"A future count of {estimate.names[counted[0]]} needs its number of trials, as trials=."
        )
    if given is not None and not counted:
        raise ModelError(
            "trials= is for an outcome written cbind(successes, failures), and none is asked for."
        )
    trials = each.numbers("trials", 1 if given is None else given)
    if (trials < 1).any() or (trials % 1).any():
        raise DataError("trials must be whole numbers, and at least 1.")
    return dict.fromkeys(counted, trials)


def _of_subjects(request: _Request, forecaster: Forecaster, targets: Targets, rows: Ints) -> Columns:
    model, k = request.shared.estimate.model, targets.outcome
    predictive: Predictive
    if request.observation:
        predictive = forecaster.observation(targets, request.trials_at(k, rows))
    else:
        predictive = forecaster.level(targets)
    columns = _describe(request, predictive, k, rows)
    columns["mean"] = predictive.mean if has_mean(model, k) else np.full(len(rows), np.nan)
    if model.families[k].logged and isinstance(predictive, Student | Sampled):
        columns["geometric_mean"] = np.exp(predictive.location)
    return columns | _of_family(request, forecaster, targets, rows)


def _of_strangers(request: _Request, forecaster: Forecaster, targets: Targets, rows: Ints) -> Columns:
    """A measurement on a subject of whom nothing is known."""
    trials = request.trials_at(targets.outcome, rows)
    columns = _describe(request, forecaster.observation(targets, trials), targets.outcome, rows)
    columns |= _centres(request.shared.estimate, targets, 1.0 if trials is None else trials)
    return columns | _of_family(request, None, targets, rows)


def _of_curve(request: _Request, _: None, targets: Targets, rows: Ints) -> Columns:
    curve, ends = curve_distribution(request.shared, targets)
    further = {name: p for name, p in request.quantiles.items() if name not in INTERVAL}
    columns = _describe(replace(request, quantiles=further), curve, targets.outcome, rows)
    columns |= ends | _centres(request.shared.estimate, targets, 1.0)
    return columns | _of_family(request, None, targets, rows)


def _of_family(request: _Request, forecaster: Forecaster | None, targets: Targets, rows: Ints) -> Columns:
    """The chance of an extra zero; or of each level, and so of passing a limit. No forecaster means the population."""
    model, point = request.shared.estimate.model, request.shared.estimate.typical
    family = model.families[targets.outcome]
    if not isinstance(family, Ordinal):
        return {"extra_zero": targets.dispersion(point).share * np.ones(len(rows))} if family.inflated else {}
    levels = (
        forecaster.observation(targets, None)
        if forecaster
        else population_levels(family, model, point, targets)
    )
    assert isinstance(levels, Levels)
    return _describe(replace(request, quantiles={}), levels, targets.outcome, rows) | levels.columns


def _centres(estimate: Estimate, targets: Targets, trials: Floats | float) -> Columns:
    """The population's curve at b = 0, and its mean."""
    family = estimate.model.families[targets.outcome]
    curve = trials * family.expected(
        targets.at_zero(estimate.point.coefficients), targets.dispersion(estimate.point)
    )
    columns = {"estimate": curve, "mean": trials * population_mean(estimate.model, estimate.typical, targets)}
    return columns | ({"geometric_mean": curve} if family.logged else {})


def _describe(request: _Request, predictive: Predictive, k: int, rows: Ints) -> Columns:
    values = predictive.quantiles(np.array(list(request.quantiles.values()))) if request.quantiles else ()
    columns = dict(zip(request.quantiles, values, strict=True))
    if request.thresholds is not None and k in request.thresholds.limits:
        limits = request.thresholds.limits[k][request.order[rows]]
        columns["probability"] = predictive.probability(limits, request.thresholds.below)
    return columns


def _extrapolated(asked: Dataset, known: list[visits.Known]) -> Bools:
    """In the input's order: whether the row, or a visit that its forecast rests on, lies outside the data."""
    rests_on = np.zeros(len(asked.subjects), dtype=bool)
    for source in known:
        rests_on[source.subjects] = source.extrapolated
    return (asked.extrapolated | rests_on[asked.panel.subject_of_row])[np.argsort(asked.rows)]


def _table(estimate: Estimate, asked: Dataset, k: int, result: Columns) -> pd.DataFrame:
    """In the input's order. The subject and covariates come along, unless a result has the same name."""
    valid, subject = visits.answerable(estimate, asked.panel, k), estimate.design.subject
    found = {
        name: np.where(valid, result[name], np.nan) for name in dict.fromkeys([*INTERVAL, "mean", *result])
    }
    given = {} if pd.isna(asked.subjects).all() else {subject: asked.subjects[asked.panel.subject_of_row]}
    if asked.centres is not None and len(asked.centres):
        given[str(asked.design.centre)] = np.append(asked.centres.astype(object), [None])[asked.panel.centre]
    given |= {name: asked.covariate(name) for name in asked.design.variables if not asked.blank(name).all()}
    given = {name: column for name, column in given.items() if name not in {*found, *_RESERVED}}
    table = pd.DataFrame({"outcome": estimate.names[k], **given, **found})
    return table.take(np.argsort(asked.rows))
