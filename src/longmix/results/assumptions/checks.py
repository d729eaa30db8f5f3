"""Tests of what a model assumes. One fails only if the departure is both clear and large enough to matter."""

from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import special

from longmix.model.parameters import Level
from longmix.numerics.arrays import Floats, Ints
from longmix.results.assumptions import departures
from longmix.results.assumptions.advice import Advice
from longmix.results.assumptions.departures import FARTHEST, Departure
from longmix.results.assumptions.timeline import Timeline
from longmix.results.assumptions.verdicts import FEWEST, Check
from longmix.results.completion import Completion, sorted_draws
from longmix.results.document import Document
from longmix.results.estimate import Estimate
from longmix.results.forecast.targets import Targets
from longmix.results.questions import times_of
from longmix.status import working

FALSE_ALARMS = 0.02  # shared out among all of a model's tests
# The least departures that matter. Drawn effects absorb part of a fault, so the fault itself is larger.
CORRELATION, TREND, SPREAD, SKEWNESS, KURTOSIS, VARIANCE, LEAVING = 0.15, 0.4, 1.3, 0.4, 0.8, 1.25, 0.4
_MOST_LEVELS = 12  # of a covariate along which the spread is compared

_FOUND: WeakKeyDictionary[Estimate, tuple[Check, ...]] = WeakKeyDictionary()


class _Test(NamedTuple):
    check: str
    departure: Departure
    large: bool
    finding: str  # with a place for the size
    remedy: Callable[[], str]


def checks(estimate: Estimate) -> tuple[Check, ...]:
    """Those saved with the model, or else computed once."""
    if estimate.stand_in and estimate.stand_in.checks is not None:
        return estimate.stand_in.checks
    if estimate not in _FOUND:
        with working("checking the model"), np.errstate(divide="ignore", invalid="ignore"):
            _FOUND[estimate] = _examined(estimate)
    return _FOUND[estimate]


def known_checks(estimate: Estimate) -> tuple[Check, ...] | None:
    """None for a model that was saved without any, unless they have since been asked for."""
    unsaved = estimate.stand_in is not None and estimate.stand_in.checks is None
    return _FOUND.get(estimate) if unsaved else checks(estimate)


def check_table(found: tuple[Check, ...]) -> pd.DataFrame:
    table = pd.DataFrame(map(astuple, found), columns=[field.name for field in fields(Check)])
    return table.astype({"statistic": float, "passed": bool})


def headed_by_failures(document: Document, estimate: Estimate) -> Document:
    failures = (f"Failed check. {own.advice}" for own in known_checks(estimate) or () if not own.passed)
    return replace(document, warnings=(*document.warnings, *failures))


def _examined(estimate: Estimate) -> tuple[Check, ...]:
    if len(estimate.data.subjects) < FEWEST:
        return ()
    timeline = Timeline.of(estimate)
    completed = Completion.of(timeline.estimate, 0)
    tests = {
        name: [test for test in _Outcome(timeline, completed, k).tests() if np.isfinite(test.departure).all()]
        for k, name in enumerate(estimate.names)
    }
    level = FALSE_ALARMS / max(sum(map(len, tests.values())), 1)
    return tuple(
        _verdict(name, [test for test in own if test.check == check], level)
        for name, own in tests.items()
        for check in dict.fromkeys(test.check for test in own)
    )


def _verdict(outcome: str, tests: list[_Test], level: float) -> Check:
    """The statistic is the largest departure that fails, or else the clearest."""
    failed = [test for test in tests if test.large and test.departure.p < level]
    failed.sort(key=lambda test: -abs(test.departure.size))
    shown = failed[0] if failed else min(tests, key=lambda test: test.departure.p)
    findings: dict[str, str] = {}
    for test in failed[:2]:
        findings.setdefault(test.remedy(), test.finding.replace("{size}", f"{abs(test.departure.size):.2f}"))
    advice = " ".join(f"{finding} Try {remedy}." for remedy, finding in findings.items())
    return Check(shown.check, outcome, round(float(shown.departure.size), 2) + 0.0, not failed, advice)


@dataclass(frozen=True, eq=False)
class _Outcome:
    timeline: Timeline
    completed: Completion
    k: int

    def tests(self) -> Iterator[_Test]:
        panel = self.timeline.estimate.panel
        family, timed = panel.families[self.k], self.timeline.time is not None
        if np.count_nonzero(np.bincount(self._subject)) < FEWEST:
            return
        if timed:
            yield from self._course()
        # The chance of a 0 or 1 is all there is to its distribution.
        if not family.successes or (panel.trials is not None and panel.trials[self.k, self._rows].max() > 1):
            if family.discrete and not family.ordinal:
                yield self._overdispersion()
            yield from self._spreads()
            yield from self._shape("residuals", f"The residuals of {self._name}", self._scores, self._subject)
        if family.normal:
            yield from self._effects()
        if timed and not self.timeline.estimate.design.events:  # which model leaving
            yield self._leaving()

    def _course(self) -> Iterator[_Test]:
        found = departures.trend(self._scores, self._groups(self.timeline.time), self._subject)
        said = f"The curve of {self._name} misses: its residuals shift by {{size}} SD along {self.timeline.time}."
        yield _Test("curve", found, found.size > TREND, said, self._advice.for_trend)
        found = departures.correlation(self._scores, self._subject)
        said = (
            f"Neighbouring residuals of {self._name} correlate at {'-' * int(found.size < 0)}{{size}}, "
            "so intervals and forecasts have the wrong width."
        )
        remedy = partial(self._advice.for_correlation, found.size > 0)
        yield _Test("independence", found, abs(found.size) > CORRELATION, said, remedy)

    def _overdispersion(self) -> _Test:
        found = departures.variance(self._scores, self._subject)
        said = f"The residuals of {self._name} have {{size}} times the variance that its family allows."
        return _Test("overdispersion", found, found.size > VARIANCE, said, self._advice.for_dispersion)

    def _spreads(self) -> Iterator[_Test]:
        design = self.timeline.estimate.design
        names = [
            n for n in design.parsed[self.k].covariates if len(design.variables[n].levels) <= _MOST_LEVELS
        ]
        for name in [*names, None]:
            found = departures.spread(self._scores, self._groups(name), self._subject)
            said = f"The residual SD of {self._name} changes {{size}}-fold with {name or 'its level'}."
            yield _Test("spread", found, found.size > SPREAD, said, partial(self._advice.for_spread, name))

    def _shape(self, level: str, what: str, scores: Floats, subject: Ints) -> Iterator[_Test]:
        check = "shape" if level == "residuals" else "shape of effects"
        skew, tails = departures.skewness(scores, subject), departures.kurtosis(scores, subject)
        remedy = partial(self._advice.for_shape, level, bool(skew.size > SKEWNESS))
        said = f"{what} are skewed to the {'right' if skew.size > 0 else 'left'}, by {{size}}."
        yield _Test(check, skew, abs(skew.size) > SKEWNESS, said, remedy)
        said = f"{what} have heavy tails, with an excess kurtosis of {{size}}."
        yield _Test(check, tails, tails.size > KURTOSIS, said, remedy)

    def _effects(self) -> Iterator[_Test]:
        estimate, completed = self.timeline.estimate, self.completed
        layout = estimate.model.layout
        for entry in (own for own in layout.coordinates[self.k] if own not in layout.centre_effects):
            scores = self._normal_scores(completed.effects[:, entry], completed.parameters.effects, entry)
            scores = scores[estimate.data.own_effects([estimate.effect_labels[entry][1]])[:, 0]]
            what = f"The subjects' effects {estimate.effect_labels[entry][1]} on {self._name}"
            yield from self._shape("effects", what, scores.clip(-FARTHEST, FARTHEST), np.arange(len(scores)))

    def _leaving(self) -> _Test:
        panel, k, rows = self.timeline.estimate.panel, self.k, self._rows
        values = panel.families[k].rough_predictor(self.completed.response[k, rows], panel.trials_of(k, rows))
        targets = Targets.of(panel, k, rows, self._subject)
        curve = targets.at_zero(self.completed.parameters.coefficients)
        gaps = values - curve + targets.offset * panel.families[k].normal  # its response is less the offset
        found = departures.leaving(gaps, self.timeline.times[rows], self._subject)
        said = (
            f"Leaving follows {self._name}: it is {{size}} SD {'higher' if found.size > 0 else 'lower'} at a last "
            "visit than in those who stay. The fit holds only if leaving depends on no more than the values seen."
        )
        return _Test("leaving", found, abs(found.size) > LEAVING, said, self._advice.for_leaving)

    def _groups(self, name: str | None) -> Ints:
        """By a covariate, or by the subject's level."""
        if name is None:
            return departures.groups(self.completed.predictor[self.k, self._rows])
        data = self.timeline.estimate.data
        return departures.groups(times_of(data, name)[self._rows], bool(data.design.variables[name].levels))

    @cached_property
    def _scores(self) -> Floats:
        """Standard normal if the model is right."""
        model, found = self.timeline.estimate.model, self.completed.residuals(self.k)[self._rows]
        if model.families[self.k].normal and not model.layout.residuals.terms:
            found = self._normal_scores(found, self.completed.parameters.residuals, self.k)
        return found.clip(-FARTHEST, FARTHEST)

    def _normal_scores(self, values: Floats, level: Level, j: int) -> Floats:
        if not level.skew[j] and np.isinf(level.df[j]):
            return values / np.sqrt(level.scale[j, j])
        drawn = sorted_draws(level, j, self.completed.rng)
        return special.ndtri((drawn.searchsorted(values) + 0.5) / (len(drawn) + 1))

    @cached_property
    def _rows(self) -> Ints:
        return self.timeline.rows(self.k)

    @cached_property
    def _subject(self) -> Ints:
        return self.timeline.estimate.panel.subject_of_row[self._rows]

    @property
    def _name(self) -> str:
        return self.timeline.estimate.names[self.k]

    @cached_property
    def _advice(self) -> Advice:
        return Advice(self.timeline.estimate, self.k, self.timeline.time)
