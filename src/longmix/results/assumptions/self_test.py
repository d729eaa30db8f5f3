"""Before a model forecasts for a patient, it forecasts the later half of its own subjects' visits from the earlier."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
from scipy import special

from longmix.errors import ModelError
from longmix.model.panel import Panel
from longmix.numerics.arrays import Ints
from longmix.results.assumptions.advice import Advice
from longmix.results.assumptions.checks import checks
from longmix.results.assumptions.departures import Ratio
from longmix.results.assumptions.timeline import Timeline
from longmix.results.assumptions.verdicts import SelfTest
from longmix.results.estimate import Estimate
from longmix.results.forecast.held_out import HeldOut, Measured
from longmix.results.forecast.sampled import has_closed_form
from longmix.results.forecast.sweep import Columns, quick_method
from longmix.results.likelihood import LikelihoodEstimate

LEAST_COVERAGE = 0.85
_CERTAINTY = 0.99  # that the coverage is under that
_MOST_FORECASTS = 12  # of one subject. Further ones tell little more.
_MOST_SUBJECTS, _MOST_SIMULATED = 1000, 100

_FOUND: WeakKeyDictionary[Estimate, tuple[SelfTest, ...]] = WeakKeyDictionary()


def self_test(estimate: Estimate) -> tuple[SelfTest, ...]:
    """For each outcome with enough later visits. A loaded model has what was saved with it."""
    if estimate.stand_in:
        return estimate.stand_in.self_test
    if estimate not in _FOUND:
        _FOUND[estimate] = _tested(estimate)
    return _FOUND[estimate]


def require_trusted(estimate: Estimate, outcomes: Iterable[str], force: bool, measured: bool = False) -> None:
    """`measured` says that the question is of measurements, and not of the true level."""
    if not isinstance(force, bool | np.bool_):
        raise ModelError(f"force must be True or False, not {force!r}.")
    asked = set(outcomes)
    for found in self_test(estimate) if asked and not force else ():
        if not found.passed and found.outcome in asked:
            raise ModelError(
                f"Will not forecast {found.outcome} for a patient. When this model forecasts the later half of its "
                f"own subjects' visits from the earlier half, its 95% intervals cover only {found.coverage:.0%}. "
                f"{found.advice} To forecast all the same, give force=True (--force)."
            )
    if asked and not (force or measured) and isinstance(estimate, LikelihoodEstimate):
        _require_split(estimate, asked)


def _require_split(estimate: LikelihoodEstimate, asked: set[str]) -> None:
    """The self-test sees only measurements, so not how their scatter is split between a process and the error."""
    if lost := [estimate.names[k] for k in estimate.lost_spreads if estimate.names[k] in asked]:
        raise ModelError(
            f"Will not give a patient's true level or slope of {lost[0]}. Beside the process, the formula for sigma "
            "puts the measurement error of some rows at or near zero, so their intervals would be far too narrow. "
            "Use longmix.sample, which allows for the doubt, or a simpler sigma. To forecast all the same, give "
            "force=True (--force)."
        )


def _tested(estimate: Estimate) -> tuple[SelfTest, ...]:
    timeline = Timeline.of(estimate)
    if timeline.time is None:
        return ()
    method = quick_method(timeline.estimate)
    exact = has_closed_form(estimate) and not estimate.panel.has_limits
    earlier, later = _halves(timeline, _MOST_SUBJECTS if exact else _MOST_SIMULATED)
    if not len(later):
        return ()
    held, found = HeldOut.of(timeline.estimate, earlier, later), []
    outcomes = list(range(len(estimate.names)))
    for k, columns in zip(outcomes, held.forecast(method, outcomes, _covered), strict=True):
        scored = ~np.isnan(columns["covered"])
        coverage = _coverage(held.future, scored, columns["covered"][scored])
        if np.isfinite(coverage.value):
            passed = coverage.value + special.stdtrit(coverage.df, _CERTAINTY) * coverage.se >= LEAST_COVERAGE
            advice = "" if passed else _advice(estimate, k, timeline.time)
            found.append(SelfTest(estimate.names[k], round(float(coverage.value), 2), bool(passed), advice))
    return tuple(found)


def _halves(timeline: Timeline, most: int) -> tuple[Ints, Ints]:
    """The earlier rows of some subjects, and an even spread of their later ones."""
    panel = timeline.estimate.panel
    rows = timeline.rows()
    subject = panel.subject_of_row[rows]
    counts = np.bincount(subject)
    place = np.arange(len(rows)) - (counts.cumsum() - counts)[subject] - ((counts + 1) // 2)[subject]
    chosen, step = counts > 1, -(-(counts // 2) // _MOST_FORECASTS)
    if len(spare := np.flatnonzero(chosen)) > most:
        chosen[np.random.default_rng(0).permutation(spare)[most:]] = False
    spaced = (counts[subject] // 2 - 1 - place) % step.clip(1)[subject] == step[subject] // 2
    return rows[chosen[subject] & (place < 0)], rows[chosen[subject] & (place >= 0) & spaced]


def _covered(measured: Measured) -> Columns:
    return {"covered": (np.maximum(*measured.chances()) <= 0.975).astype(float)}


def _coverage(future: Panel, scored: np.ndarray, covered: np.ndarray) -> Ratio:
    """Each subject counts once."""
    counts = np.bincount(future.subject_of_row[scored])
    return Ratio.of(np.bincount(future.subject_of_row[scored], covered) / counts.clip(1), counts.clip(max=1))


def _advice(estimate: Estimate, k: int, time: str) -> str:
    """That of the checks which explain it."""
    failed = {own.check: own.advice for own in checks(estimate) if own.outcome == estimate.names[k]}
    causes = [
        failed[name] for name in ("independence", "overdispersion", "curve", "spread") if failed.get(name)
    ]
    return " ".join(causes[:2]) or f"Try {Advice(estimate, k, time).for_correlation()}."
