"""Each subject's own slope, and the probability that it is steeper than a limit."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.errors import LongmixWarning, ModelError, listed
from longmix.kidney.stages import RAPID_LOSS
from longmix.model.families import FAMILIES
from longmix.model.panel import Panel
from longmix.numerics.arrays import Ints
from longmix.results.confidence import Confidence
from longmix.results.estimate import Estimate
from longmix.results.forecast import visits
from longmix.results.forecast.paths import Paths, require_path, wanders
from longmix.results.forecast.predictive import Sampled
from longmix.results.forecast.sampled import SampledForecaster, Simulation, has_closed_form
from longmix.results.forecast.sweep import Columns, Forecaster, best_method, by_simulation, sweep
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.thresholds import Each, Thresholds, is_transformed, require_linked, thresholds
from longmix.results.population.slopes import with_scale
from longmix.results.questions import chosen_outcomes, rate, window
from longmix.subject.serial import Place

_AS_IT_IS = FAMILIES["gaussian"]


@dataclass(frozen=True, eq=False)
class _Window:
    first: Panel  # a row for each subject, with the estimable columns
    last: Panel
    factor: float  # from a change to a slope
    limits: Thresholds | None
    wandering: set[int]  # the outcomes whose processes or lasting residuals are part of the change
    confidence: Confidence

    def curved(self, k: int) -> bool:
        """Whether the outcome has a limit, on a scale that is not its link's."""
        return (
            self.limits is not None and k in self.limits.limits and self.first.families[k].link != "identity"
        )


def subject_slopes(
    shared: Simulation,
    time: str,
    start: float | None,
    end: float | None,
    *,
    history: Any,
    missing_codes: str | None,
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
    require_path(estimate, time, outcomes)
    paths = Paths.of(estimate, time, history, missing_codes)
    limits = thresholds(design, below, above, outcomes, Each.subject(paths.ids), per=factor)
    require_linked(design, limits, "The chance that a slope passes a limit")
    first, last = (paths.panel(np.arange(len(paths.ids)), np.full((len(paths.ids), 1), t)) for t in span)
    change = _change(first, last, factor)
    wandering = {k for k in outcomes if wanders(design, k, time)}
    _check_slopes_differ(estimate, change, [k for k in outcomes if k not in wandering], limits, time)
    reduce = estimate.aliasing.reduce
    if estimate.sampled:  # its processes all move with time, and a subject's mean residual may too
        wandering = set(outcomes)
    ends = _Window(reduce(first), reduce(last), factor, limits, wandering, estimate.confidence)
    tables = []
    for k, result in zip(outcomes, _summaries(shared, paths.known, ends, outcomes), strict=True):
        valid = visits.answerable(estimate, change, k)
        if ends.curved(k):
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


def _check_slopes_differ(
    estimate: Estimate, change: Panel, outcomes: list[int], limits: Thresholds | None, time: str
) -> None:
    if not (shared := [k for k in outcomes if not change.x[change.random[k]].any()]):
        return
    text = (
        f"No random term of {listed(estimate.names[k] for k in shared)} changes with {time!r}, so subjects have "
        f"no slopes of their own. Add one, as in (1 + {time} | {estimate.design.subject})."
    )
    if limits is not None and not limits.limits.keys().isdisjoint(shared):
        raise ModelError(f"A subject's slope has no probability of passing a limit. {text}")
    warnings.warn(text, LongmixWarning, stacklevel=4)


def _change(first: Panel, last: Panel, factor: float) -> Panel:
    offset = None if first.offset is None or last.offset is None else (last.offset - first.offset) * factor
    return replace(first, x=(last.x - first.x) * factor, offset=offset)


def _summaries(shared: Simulation, known: visits.Known, ends: _Window, outcomes: list[int]) -> list[Columns]:
    over = partial(sweep, known=[known], panel=_change(ends.first, ends.last, ends.factor))
    results = over(best_method(shared), outcomes=outcomes, summarise=partial(_describe, ends))
    if has_closed_form(shared.estimate) and (curved := list(filter(ends.curved, outcomes))):
        drawn = over(by_simulation(shared), outcomes=curved, summarise=partial(_describe, ends))
        for k, columns in zip(curved, drawn, strict=True):
            results[outcomes.index(k)]["probability"] = columns["probability"]
    return results


def _describe(ends: _Window, forecaster: Forecaster, targets: Targets, rows: Ints) -> Columns:
    weight = ends.factor * (targets.outcome in ends.wandering)
    targets = replace(targets, places=(Place(ends.first, rows, -weight), Place(ends.last, rows, weight)))
    slope, k = replace(forecaster.predictor(targets), family=_AS_IT_IS), targets.outcome
    median, lower, upper = slope.quantiles(np.array(list(ends.confidence.quantiles.values())))
    columns = {"estimate": median, "se": slope.sd, "lower": lower, "upper": upper}
    if ends.curved(k) and isinstance(forecaster, SampledForecaster):
        slope = _on_recorded_scale(ends, forecaster, targets)
    if ends.limits is not None and k in ends.limits.limits:
        columns["probability"] = slope.probability(ends.limits.limits[k][rows], ends.limits.below)
    return columns


def _on_recorded_scale(ends: _Window, forecaster: SampledForecaster, targets: Targets) -> Sampled:
    """A limit is in the outcome's own units, and on those the slope depends on where the subject starts."""
    before, after = map(ends.first.families[targets.outcome].inverse_link, forecaster.levels(targets))
    return Sampled(_AS_IT_IS, (after - before) * ends.factor)
