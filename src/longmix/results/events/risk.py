"""Each patient's probability of each event, from their visits so far."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longmix.design.events.cohort import associated
from longmix.design.events.hazards import survival_of
from longmix.design.records import Dataset
from longmix.errors import LongmixWarning, ModelError, whole
from longmix.likelihood.joint.conditional import COARSE, FINE, Followed
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Bools, Floats
from longmix.numerics.threads import serial_blas
from longmix.results.assumptions.self_test import self_test
from longmix.results.estimate import Estimate
from longmix.results.events.landmark import Landmark, from_fit, from_history
from longmix.results.events.tables import require_events
from longmix.results.questions import number

_AT_ONCE, _DRAWN_AT_ONCE = (
    2000,
    2**21,
)  # subjects, and risks under a posterior's draws. They bound the memory.
_DRAWS, _FEWEST_DRAWS = 500, 100
_FINENESS = 2.5
_LEAST = 1e-15


class _Asked(NamedTuple):
    estimate: Estimate
    horizons: Floats
    drawn: Parameters | None  # for the interval
    seed: int


def risk(
    estimate: Estimate,
    history: Any,
    start: Any,
    horizon: Any,
    draws: int,
    seed: int,
    missing_codes: str | None,
) -> pd.DataFrame:
    require_events(estimate)
    starts: list[Any] = [None] if start is None else times_from_zero("start", start)
    horizons, rng = (
        np.array(horizons_of(horizon)),
        np.random.default_rng(seed := whole("seed", seed, 0, 2**31)),
    )
    drawn = None if draws == 0 else estimate.sample(whole("draws", draws, _FEWEST_DRAWS, 100_000), rng)
    tables = []
    for own in starts:
        known = (
            from_fit(estimate, own)
            if history is None
            else from_history(estimate, history, own, missing_codes)
        )
        found = _in_batches(_Asked(estimate, horizons, drawn, seed), known)
        tables += [_table(estimate, known, length, found[..., h]) for h, length in enumerate(horizons)]
    table = pd.concat(tables, ignore_index=True)
    return table.iloc[np.argsort(pd.factorize(table["subject"])[0], kind="stable")].reset_index(drop=True)


def warn_if_untrusted(estimate: Estimate) -> None:
    followed = [estimate.names[k] for k in associated(estimate.design.event_formulas, estimate.design.parsed)]
    for own in (own for own in self_test(estimate) if not own.passed and own.outcome in followed):
        warnings.warn(
            f"These risks rest on forecasts of {own.outcome}, whose 95% intervals cover only {own.coverage:.0%} of "
            f"this model's own subjects' later visits. {own.advice} `validate` shows how good the risks are.",
            LongmixWarning,
            stacklevel=3,
        )


def risk_curve(estimate: Estimate, patient: Dataset, horizons: Floats) -> Floats:
    """(probability, lower and upper; events; horizons) for one subject, as `risk` gives by default."""
    asked = _Asked(estimate, horizons, estimate.sample(_DRAWS, np.random.default_rng(0)), 0)
    if estimate.sampled:
        return _in_batches(asked, Landmark.of(estimate, patient))[:, :, 0]
    copies = patient.of_subjects(np.zeros(len(horizons), np.int64))
    with serial_blas():
        return _probabilities(estimate, Landmark.of(estimate, copies), horizons, asked.drawn)


def horizons_of(given: Any) -> list[float]:
    if 0 in (horizons := times_from_zero("horizon", given)):
        raise ModelError("horizon must be above zero. It is the length of time after the start.")
    return horizons


def times_from_zero(name: str, given: Any) -> list[float]:
    values = [number(name, value) for value in (given if pd.api.types.is_list_like(given) else [given])]
    if not values or min(values) < 0:
        raise ModelError(f"{name} takes a time of zero or more, or a list of them.")
    return values


def _in_batches(asked: _Asked, known: Landmark) -> Floats:
    """(probability, lower and upper; events; subjects; horizons)"""
    estimate, horizons, drawn, _ = asked

    def of_batch(part: Landmark) -> Floats:
        if estimate.sampled:
            return _under_posterior(asked, part)
        return np.stack([_probabilities(estimate, part, own, drawn) for own in horizons], axis=3)

    size = _AT_ONCE
    if estimate.sampled:
        size = 1 + _DRAWN_AT_ONCE // (len(horizons) * max(len(drawn.coefficients) if drawn else 0, 1000))
    parts = (
        known.of_subjects(slice(first, first + size)) for first in range(0, len(known.follow_up.exit), size)
    )
    with serial_blas():
        return np.concatenate(list(map(of_batch, parts)), axis=2)


def _under_posterior(asked: _Asked, known: Landmark) -> Floats:
    """The mean of the draws' risks, and their quantiles once the integrals' own error is taken out of their spread."""
    from longmix.results.events.drawn_risks import drawn_risks

    estimate, horizons, drawn, seed = asked
    used = drawn or estimate.sample(_FEWEST_DRAWS, np.random.default_rng(seed))
    pairs = drawn_risks(estimate, known, horizons, used, seed, _FINENESS)
    found = pairs.mean(axis=(0, 1))
    if drawn is None:
        return np.array([found, *np.full((2, *found.shape), np.nan)])
    each, error = _cloglog(pairs.mean(axis=1)), _cloglog(pairs).var(axis=1, ddof=1).mean(axis=0) / 2
    kept, middle = np.sqrt(np.maximum(1 - error / (each.var(axis=0, ddof=1) + 1e-300), 0.0)), _cloglog(found)
    ends = middle + kept * (np.quantile(each, estimate.confidence.ends, axis=0) - middle)
    return np.array([found, *-np.expm1(-np.exp(ends))])


def _table(estimate: Estimate, known: Landmark, horizon: float, found: Floats) -> pd.DataFrame:
    follow_up, names = known.follow_up, [event.name for event in estimate.design.events]
    return pd.DataFrame(
        {
            "subject": follow_up.subjects.repeat(len(names)),
            "event": names * len(follow_up.exit),
            "start": follow_up.exit.repeat(len(names)),
            "horizon": horizon,
            **{
                name: own.T.ravel()
                for name, own in zip(("probability", "lower", "upper"), found, strict=True)
            },
            "extrapolated": _extrapolated(estimate, known, horizon).repeat(len(names)),
        }
    )


def _probabilities(
    estimate: Estimate, known: Landmark, horizon: float | Floats, drawn: Parameters | None
) -> Floats:
    """(probability, lower and upper; events; subjects)"""
    point, starts = estimate.point, known.follow_up.exit
    survival = survival_of(
        estimate.design, estimate.aliasing.kept, known.follow_up, (starts, starts + horizon), _FINENESS
    )
    subjects = Followed(known.panel, estimate.model.layout, point.dispersion, survival)
    found = subjects.risks(point, FINE)
    if drawn is None:
        return np.array([found, *np.full((2, *found.shape), np.nan)])
    # The draws take a coarser rule. What that changes at the estimates is taken out of each.
    with np.errstate(all="ignore"):  # a draw may go anywhere
        coarse = _cloglog(
            np.array(
                [
                    subjects.risks(own, COARSE)
                    for own in (point, *map(drawn.__getitem__, range(len(drawn.coefficients))))
                ]
            )
        )
    ends = np.quantile(coarse[1:], estimate.confidence.ends, axis=0)
    return np.array([found, *-np.expm1(-np.exp(ends - coarse[0] + _cloglog(found)))])


def _cloglog(probabilities: Floats) -> Floats:
    return np.log(-np.log1p(-probabilities.clip(_LEAST, 1 - _LEAST)))


def _extrapolated(estimate: Estimate, known: Landmark, horizon: float) -> Bools:
    design, follow_up = estimate.design, known.follow_up
    baselines = [event.baseline for event in design.events]
    outside = follow_up.exit + horizon > baselines[0].end
    outside |= follow_up.exit < max(own.start for own in baselines)
    for name, values in follow_up.columns.items():
        if (span := design.event_variables[name].range) and isinstance(values, np.ndarray):
            outside |= (values < span[0]) | (values > span[1])
    return outside
