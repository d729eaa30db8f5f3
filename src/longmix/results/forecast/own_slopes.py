"""Each subject's own slope, and the probability that it is steeper than a limit."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.errors import LongmixWarning, ModelError, listed
from longmix.families import FAMILIES
from longmix.kidney.stages import RAPID_LOSS
from longmix.numerics.arrays import Floats, Ints
from longmix.panel import Panel
from longmix.results.estimate import Estimate
from longmix.results.forecast import visits
from longmix.results.forecast.paths import Paths
from longmix.results.forecast.predict import INTERVAL
from longmix.results.forecast.predictive import Sampled
from longmix.results.forecast.sampled import SampledForecaster, Simulation
from longmix.results.forecast.sweep import Columns, Forecaster, best_method, by_simulation, sweep
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.thresholds import Each, Thresholds, is_transformed, thresholds
from longmix.results.population.slopes import with_scale
from longmix.results.questions import chosen_outcomes, rate, window

_AS_IT_IS = FAMILIES["gaussian"]


def subject_slopes(
    shared: Simulation,
    time: str,
    start: float | None,
    end: float | None,
    *,
    history: Any,
    below: Any,
    above: Any,
    rapid: bool,
    time_unit: str | None,
    outcome: Any,
) -> pd.DataFrame:
    estimate, design = shared.estimate, shared.estimate.design
    span, outcomes = window(design, time, start, end), chosen_outcomes(design, outcome)
    factor = rate(time, span, time_unit)
    below = _rapid_limit(estimate, below, above, time_unit, outcomes) if rapid else below
    paths = Paths.of(estimate, time, history)
    limits = thresholds(design, below, above, outcomes, Each.subject(paths.ids))
    first, last = (paths.panel(np.arange(len(paths.ids)), np.full((len(paths.ids), 1), t)) for t in span)
    change, reduce = _change(first, last, factor), estimate.aliasing.reduce
    _warn_if_shared(estimate, change, outcomes, time)
    results = sweep(
        best_method(shared), [paths.known], reduce(change), outcomes, partial(_on_link_scale, limits)
    )
    curved = [
        k for k in outcomes if limits and k in limits.limits and estimate.model.families[k].link != "identity"
    ]
    if limits and curved:
        summarise = partial(_on_recorded_scale, limits, reduce(last), factor)
        found = sweep(by_simulation(shared), [paths.known], reduce(first), curved, summarise)
        for k, columns in zip(curved, found, strict=True):
            results[outcomes.index(k)] |= columns
    tables = []
    for k, result in zip(outcomes, results, strict=True):
        valid = visits.answerable(estimate, change, k)
        if k in curved:
            valid &= visits.answerable(estimate, first, k)
        table = paths.labelled(k, {name: np.where(valid, values, np.nan) for name, values in result.items()})
        tables.append(with_scale(table, estimate.model.families[k].link, time, time_unit))
    low, high = window(design, time, None, None)
    outside = np.tile(paths.known.extrapolated | (span[0] < low or span[1] > high), len(outcomes))
    return pd.concat(tables, ignore_index=True).assign(start=span[0], end=span[1], extrapolated=outside)


def _rapid_limit(
    estimate: Estimate, below: Any, above: Any, time_unit: str | None, outcomes: list[int]
) -> float:
    if time_unit is None:
        raise ModelError(
            f"Rapid progression is a loss of more than {RAPID_LOSS:g} a year, so it needs the unit of the time "
            "column, such as time_unit='months' (--time-unit in the shell)."
        )
    if below is not None or above is not None:
        raise ModelError(f"rapid=True stands for below={-RAPID_LOSS:g}, so it takes no other limit.")
    if len(outcomes) > 1:
        raise ModelError("Rapid progression is a rule for eGFR. Say which outcome that is, with outcome=.")
    if is_transformed(estimate.design, k := outcomes[0]) or estimate.model.families[k].discrete:
        raise ModelError(
            f"Rapid progression is a rule for eGFR as recorded, and the outcome is {estimate.names[k]}. For a "
            "model on the log scale, use family='lognormal'. For another limit, use below=."
        )
    return -RAPID_LOSS


def _warn_if_shared(estimate: Estimate, change: Panel, outcomes: list[int], time: str) -> None:
    if names := [estimate.names[k] for k in outcomes if not change.x[change.random[k]].any()]:
        warnings.warn(
            f"No random term of {listed(names)} changes with {time!r}, so subjects have no slopes of their own. "
            f"Add one, as in (1 + {time} | {estimate.design.subject}).",
            LongmixWarning,
            stacklevel=4,
        )


def _change(first: Panel, last: Panel, factor: float) -> Panel:
    offset = None if first.offset is None or last.offset is None else (last.offset - first.offset) * factor
    return replace(first, x=(last.x - first.x) * factor, offset=offset)


def _on_link_scale(
    limits: Thresholds | None, forecaster: Forecaster, targets: Targets, rows: Ints
) -> Columns:
    slope = replace(forecaster.predictor(targets), family=_AS_IT_IS)
    median, lower, upper = slope.quantiles(np.array(list(INTERVAL.values())))
    columns = {"estimate": median, "se": slope.sd, "lower": lower, "upper": upper}
    if limits is not None and targets.outcome in limits.limits:
        columns["probability"] = slope.probability(limits.limits[targets.outcome][rows], limits.below)
    return columns


def _on_recorded_scale(
    limits: Thresholds, last: Panel, factor: float, forecaster: SampledForecaster, before: Targets, rows: Ints
) -> Columns:
    """A limit is in the outcome's own units, and on those the slope depends on where the subject starts."""
    k = before.outcome

    def recorded(targets: Targets) -> Floats:
        level = forecaster.level(targets)
        return level.family.inverse_link(level.draws)

    slope = Sampled(
        _AS_IT_IS, (recorded(Targets.of(last, k, rows, before.owner)) - recorded(before)) * factor
    )
    return {"probability": slope.probability(limits.limits[k][rows], limits.below)}
