"""Cross-validation by subject: how well a model forecasts patients whom it has not seen, beside their last value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.records import Dataset
from longmix.errors import DataError, ModelError, listed, require_choice, whole
from longmix.fitting.likelihood import fit_likelihood
from longmix.fitting.prepare import pose
from longmix.io.cells import label
from longmix.model.censoring import likely_limits
from longmix.model.families import Ordinal
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.assumptions.verdicts import FEWEST
from longmix.results.calls import Call
from longmix.results.estimate import Estimate, Unconverged
from longmix.results.forecast import DRAWS, visits
from longmix.results.forecast.held_out import HeldOut, Measured
from longmix.results.forecast.sampled import Simulation
from longmix.results.forecast.sweep import Columns, best_method
from longmix.results.questions import chosen_outcomes, number, times_of, visits_of
from longmix.results.roles import time_of
from longmix.studies.job import Ledger, stream
from longmix.studies.runner import Runner
from longmix.studies.scores import LAST_VALUE, LEVELS, MODEL, SCORES, Validated, scores_of

_FEW_CENTRES = 20
_FIELDS = (*SCORES, "below", "above")


@dataclass(frozen=True, eq=False)
class Split:
    """Which rows are known and which are forecast, and in which fold."""

    data: Dataset
    times: Floats  # (rows,)
    earlier: Ints  # by subject, then by time; of the subjects who have both
    later: Ints
    fold: Ints  # (subjects,)

    @classmethod
    def of(cls, data: Dataset, time: str, start: float, end: float, folds: int, seed: int) -> "Split":
        times, subject = times_of(data, time), data.panel.subject_of_row
        rows = np.lexsort((times, subject))
        rows = rows[data.panel.observed[:, rows].any(axis=0)]
        earlier, later = rows[times[rows] <= start], rows[(times[rows] > start) & (times[rows] <= end)]
        both = np.intersect1d(subject[earlier], subject[later])
        if len(both) < FEWEST:
            raise DataError(
                f"Validation needs {FEWEST} subjects with a visit up to {time} = {start:g} and another from there to "
                f"{end:g}, and there are {len(both)}. In these data {time} runs from {np.nanmin(times):g} to "
                f"{np.nanmax(times):g}."
            )
        fold = folds_of(data.subjects, folds, seed)
        if data.centres is not None:  # a fold is whole centres, so that its forecasts are for new ones
            fold = folds_of(visits.labels(data.centres), folds, seed)[data.panel.centre_of_subject]
        earlier, later = (own[np.isin(subject[own], both)] for own in (earlier, later))
        return cls(data, times, earlier, later, fold)

    def fold_of(self, rows: Ints) -> Ints:
        return self.fold[self.data.panel.subject_of_row[rows]]


@dataclass(frozen=True, eq=False)
class Folds:
    """A task refits the model without one fold, and scores that fold's later rows."""

    split: Split
    folds: int
    sampled: bool
    options: dict[str, Any]  # of the engine
    logged: dict[int, bool]  # the outcomes, and whether each is scored as its logarithm

    @cached_property
    def shape(self) -> tuple[int, int]:
        rows = int(np.bincount(self.split.fold_of(self.split.later)).max())
        return self.folds, 1 + rows * len(self.logged) * len(_FIELDS)

    def identity(self) -> dict[str, object]:
        split, panel = self.split, self.split.data.panel
        return {
            "data": (panel.starts, panel.by_row),
            "model": repr((split.data.design.specification, self.options, self.logged)),
            "folds, start or horizon": (split.fold, split.earlier, split.later),
        }

    def run(self, task: int, seed: int) -> Floats:
        """Whether the refit converged, and then (rows, outcomes, fields)."""
        split, values = self.split, np.full(self.shape[1], np.nan)
        earlier, later = (rows[split.fold_of(rows) == task] for rows in (split.earlier, split.later))
        if len(later):
            estimate = refitted(split.data, split.fold != task, self.sampled, self.options)
            held, method = (
                HeldOut.of(estimate, earlier, later, split.data.panel),
                best_method(Simulation(estimate, DRAWS, 0)),
            )
            found = [
                held.forecast(method, [k], partial(_scores, logged))[0] for k, logged in self.logged.items()
            ]
            table = np.array([[own[name] for name in _FIELDS] for own in found]).transpose(2, 0, 1)
            values[: 1 + table.size] = [estimate.converged, *table.ravel()]
        return values

    def gathered(self, ledger: Ledger) -> Floats:
        """(later rows, outcomes, fields)"""
        fold = self.split.fold_of(self.split.later)
        found = np.empty((len(fold), len(self.logged), len(_FIELDS)))
        for task, values in enumerate(ledger.values):
            own = found[fold == task]
            found[fold == task] = values[1 : 1 + own.size].reshape(own.shape)
        return found


def refitted(data: Dataset, kept: Bools, sampled: bool, options: dict[str, Any]) -> Estimate:
    problem = pose(data.of_subjects(np.flatnonzero(kept)))
    if not sampled:
        return fit_likelihood(problem, **options)
    from longmix.fitting.posterior import estimate_posterior

    return estimate_posterior(problem, **options, progress=False)


def validate(
    estimate: Estimate,
    runner: Runner,
    time: str | None = None,
    *,
    start: Any = None,
    horizon: Any = None,
    folds: int = 5,
    seed: int = 0,
    outcome: Any = None,
    scale: str | None = None,
) -> Validated:
    data, time = estimate.data, time_of(estimate, time)
    folds, seed = whole("folds", folds, 2, len(data.subjects)), whole("seed", seed, 0, 2**63)
    if centres := estimate.usage.centres:
        if centres < 3:
            raise DataError(
                "Validation leaves out whole centres, and a fit needs two. So it needs at least three."
            )
        folds = min(folds, centres)
    start, end, window = _window(data, time, start, horizon)
    split = Split.of(data, time, start, end, folds, seed)
    logged = {k: _is_logged(estimate, k, scale) for k in chosen_outcomes(estimate.design, outcome)}
    job = Folds(split, folds, estimate.sampled, estimate.engine_options, logged)
    require_most_folds(ledger := runner.run(job, seed))
    found = job.gathered(ledger)
    tables = [
        _forecasts(split, k, log, found[:, j], start, seed) for j, (k, log) in enumerate(logged.items())
    ]
    options = window | {"folds": folds, "seed": seed, "outcome": outcome, "scale": scale}
    validated = Validated(
        estimate=estimate,
        forecasts=pd.concat(tables, ignore_index=True),
        time=time,
        start=start,
        end=end,
        logged=tuple(estimate.names[k] for k, log in logged.items() if log),
        call=Call("validate", (time,), options, owner=estimate),
        warnings=(),
    )
    return replace(validated, warnings=tuple(_warnings(validated, ledger, split, found, list(logged))))


def folds_of(subjects: np.ndarray, folds: int, seed: int) -> Ints:
    """By the rank of the id, so that the order of the table has no effect."""
    return np.random.default_rng(seed).permutation(len(subjects))[np.argsort(by_id(subjects))] % folds


def by_id(subjects: np.ndarray) -> Ints:
    return np.argsort(subjects if subjects.dtype.kind in "iuf" else visits.labels(subjects))


def require_most_folds(ledger: Ledger) -> None:
    if len(ledger.failures) * 2 > len(ledger.done):
        raise ModelError(
            f"The model could not be fitted in most folds. {next(iter(ledger.failures.values()))}"
        )


def fold_warnings(ledger: Ledger) -> Iterator[str]:
    """A task's first value is whether its refit converged."""
    folds = len(ledger.done)
    if ledger.failures:
        reason = next(iter(ledger.failures.values()))
        yield f"{len(ledger.failures)} of {folds} folds could not be fitted, and their subjects are left out. {reason}"
    if unsettled := np.count_nonzero(ledger.values[:, 0] == 0):
        yield Unconverged(
            f"The model did NOT converge in {unsettled} of {folds} folds. Their forecasts are scored all the same."
        )


def _window(data: Dataset, time: str, start: Any, horizon: Any) -> tuple[float, float, dict[str, Any]]:
    """Its ends, and the options that give them. By default it runs from the middle visit to the last."""
    times, levels = times_of(data, time), data.design.variables[time].levels
    if start is None:
        distinct = np.unique(times[~np.isnan(times)])
        first = min(np.nanquantile(times, 0.5, method="lower"), distinct[-2:][0])
    elif levels:
        require_choice(f"level of {time}", start := label(start), levels)
        first = visits_of(data.design, time, "validate").index(start)
    else:
        first = number("start", start)
    ahead = np.nanmax(times) - first if horizon is None else number("horizon", horizon)
    if horizon is not None and ahead <= 0:
        raise ModelError(
            f"horizon is how far past the start to forecast, so it must be above 0, not {ahead:g}."
        )
    named = visits_of(data.design, time, "validate")[int(first)] if levels else float(first)
    end = np.nanmax(times) if horizon is None else first + ahead * (1 + 1e-12)  # 0.1 + 0.7 falls short of 0.8
    return float(first), float(end), {"start": named, "horizon": horizon}


def _is_logged(estimate: Estimate, k: int, scale: str | None) -> bool:
    family = estimate.model.families[k]
    if scale is None:
        return family.logged
    require_choice("scale", scale, ("recorded", "log"))
    if scale == "log" and (family.link != "log" or family.discrete):
        raise ModelError(
            f'scale="log" needs forecasts that are above zero, and {estimate.names[k]} is {family.name}.'
        )
    return scale == "log"


def _scores(logged: bool, measured: Measured) -> Columns:
    """What is scored is the forecast of what the assay reports, so no error counts beyond a limit of detection."""
    quantiles, values = np.clip(measured.forecast.quantiles(LEVELS), *measured.limits), measured.values
    with np.errstate(divide="ignore", invalid="ignore"):
        found = scores_of(np.log(quantiles), np.log(values)) if logged else scores_of(quantiles, values)
    return found | dict(zip(("below", "above"), measured.chances(), strict=True))


def _forecasts(split: Split, k: int, logged: bool, found: Floats, start: float, seed: int) -> pd.DataFrame:
    """A row for the model and one for the last value, for each measurement that both can forecast."""
    data, later = split.data, split.later
    panel, name = data.panel, data.design.outcomes[k].name
    exposure = _exposure(data, k)
    values = np.log(panel.y[k] / exposure) if logged else panel.y[k] / exposure
    known, last = split.earlier[panel.observed[k, split.earlier]], np.full(len(data.subjects), np.nan)
    last[panel.subject_of_row[known]] = values[known]  # the latest is written last
    subject = panel.subject_of_row[later]
    limits = np.array(likely_limits(panel, k))[:, later] / exposure[later]
    with np.errstate(divide="ignore"):
        limits = np.clip(np.log(limits.clip(0)) if logged else limits, *_limits(data, k, logged))
    rival = _carried_forward(last[subject], values[later], split.fold_of(later), limits)
    own = dict(zip(_FIELDS, found.T, strict=True))
    below, above = own.pop("below"), own.pop("above")
    if logged:
        own |= {name: own[name] - np.log(exposure[later]) for name in SCORES if name != "crps"}
    else:
        own = {name: column / exposure[later] for name, column in own.items()}
    # A count's place in its forecast is spread over its step.
    own["place"] = below + stream(seed, k).random(len(later)) * (1 - above - below)
    kept = ~np.isnan(own["crps"] + rival["crps"])
    if len(np.unique(subject[kept])) < FEWEST:
        raise DataError(
            f"Fewer than {FEWEST} subjects have a value of {name} both up to the start and after it. "
            "Choose another start, or another outcome."
        )
    shared = {"outcome": name, "subject": data.subjects[subject], "row": data.rows[later]}
    shared |= {"ahead": split.times[later] - start, "observed": values[later]}
    pairs = ((MODEL, own), (LAST_VALUE, rival))
    return pd.concat(pd.DataFrame({"model": model, **shared, **columns})[kept] for model, columns in pairs)


def _exposure(data: Dataset, k: int) -> Floats:
    """(rows,) counts are scored as rates, and successes as proportions, so that the last value carries over."""
    panel, family = data.panel, data.panel.families[k]
    if family.successes and panel.trials is not None:
        return panel.trials[k].clip(1)
    per_offset = family.link == "log" and panel.offset is not None
    return np.exp(panel.offset[k]) if per_offset else np.ones(len(data.rows))  # type: ignore[index]


def _limits(data: Dataset, k: int, logged: bool) -> tuple[float, float]:
    if isinstance(family := data.panel.families[k], Ordinal):
        return family.values[0], family.values[-1]
    link = "identity" if logged else family.link
    return {"identity": (-np.inf, np.inf), "log": (0.0, np.inf), "logit": (0.0, 1.0)}[link]


def _carried_forward(last: Floats, values: Floats, fold: Ints, limits: Floats) -> Columns:
    """The last value, with the spread of that rule's errors in the other folds."""
    errors, shifts = values - last, np.full((len(LEVELS), fold.max() + 1), np.nan)
    for task in np.unique(fold):
        if len(others := errors[(fold != task) & ~np.isnan(errors)]):
            shifts[:, task] = np.quantile(others, LEVELS)
    return scores_of(np.clip(last + shifts[:, fold], *limits), values) | {"estimate": last}


def _warnings(
    validated: Validated, ledger: Ledger, split: Split, found: Floats, outcomes: list[int]
) -> Iterator[str]:
    estimate = validated.estimate
    yield from estimate.unconverged_chains
    if 0 < estimate.usage.centres < _FEW_CENTRES:
        yield (
            f"Each fold leaves out whole centres, and there are only {estimate.usage.centres}. The scores may not hold "
            "for other centres, and their errors, which count subjects, are too small for that."
        )
    yield from fold_warnings(ledger)
    fitted = ledger.succeeded[split.fold_of(split.later)]
    blank = split.data.panel.observed[outcomes][:, split.later] & np.isnan(found[..., 0].T) & fitted
    if blank.any():
        yield f"Left out {blank.sum():,} values at covariates on which the other folds have no data."
    moving = estimate.averages.in_step
    if others := [name for name in moving if name not in (validated.time, *moving.get(validated.time, ()))]:
        yield (
            f"The forecasts are given the later values of {listed(others)}. Unless those are known in advance, "
            "the scores flatter the model."
        )
