"""From the analytic size to one that simulated trials confirm."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.errors import LongmixError, ModelError, whole
from longmix.io.paths import as_path
from longmix.numerics.arrays import Floats
from longmix.results.document import Document, Section
from longmix.results.estimate import Estimate
from longmix.results.questions import number, visits_of
from longmix.results.roles import time_of
from longmix.status import working
from longmix.studies.analysis import Analysis
from longmix.studies.findings import MOST_REPLICATES, Findings, failure_table
from longmix.studies.job import settle, stream
from longmix.studies.runner import Runner
from longmix.studies.scenario import Scenario
from longmix.studies.sizing.analytic import PowerCurve, expected_variance
from longmix.studies.sizing.pilot import Arms
from longmix.studies.sizing.protocol import OF_THE_QUESTION, Protocol
from longmix.studies.sizing.question import Question, Test
from longmix.studies.sizing.trial import Trial
from longmix.studies.study import hashed

_LARGE = 4000  # subjects in the cohort that stands in for a formula
MOST_ROUNDS = 6
_NEAR = 1.25  # a ratio of sizes, within which simulations inform each other
_SIZES = ("subjects", "control", "treated")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SampleSize(Findings):
    """`subjects` is the total to randomise: `control` and `treated`."""

    subjects: int
    control: int
    treated: int
    power: float  # simulated at that size; or analytic, with no replicates
    power_mcse: float
    target: float  # the power that was asked for
    analytic: int  # the total that the simulation started from
    difference: float  # the true one
    quantity: str  # what that is, in words
    table: pd.DataFrame  # each size that was simulated: its power, and the mean estimate and standard error
    curve: pd.DataFrame  # subjects, power: the formula's, drawn through the simulations
    assumptions: pd.DataFrame | None  # by visit: the true difference, and the share of each arm that attends
    scenario: Scenario  # the planned trial, for `simulate` and `study`
    notes: tuple[str, ...]
    _EXPORTS = (
        *_SIZES,
        "power",
        "power_mcse",
        "target",
        "analytic",
        "difference",
        "quantity",
        "table",
        "curve",
        "assumptions",
        "notes",
    )

    def summary(self) -> Document:
        whole = super().summary()
        run, answer, *others = whole.sections
        return replace(whole, sections=(answer, *others, *[run] * bool(self.replicates)))

    def _title(self) -> str:
        return "Sample size"

    def _sections(self) -> list[Section]:
        answer = (
            f"{self.subjects:,} subjects, {self.control:,} control and {self.treated:,} treated, give "
            f"{100 * self.target:.4g}% power for {self.quantity}, if that is truly {self.difference:.4g}."
        )
        checked = (
            f"The simulated power is {self.power:.1%}, with a Monte Carlo error of {self.power_mcse:.1%}."
        )
        sections = [
            Section(
                "", paragraphs=(answer, checked if self.replicates else "No simulation has confirmed this.")
            ),
            Section("Design", self.assumptions, self.notes),
        ]
        return sections + [Section("Simulated trials", self.table)] * bool(self.replicates)


@dataclass(frozen=True, eq=False)
class _Trials:
    """Each task simulates a trial, and gives the estimate of its difference, its error, and their df."""

    trial: Trial
    analysis: Analysis
    subjects: int
    replicates: int
    round: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.replicates, 3

    def identity(self) -> dict[str, object]:
        cohort = self.trial.scenario.draw(self.subjects, stream(0))
        return {"trial": hashed(cohort), "analysis": repr((self.analysis, self.trial.question, self.round))}

    def run(self, task: int, seed: int) -> Floats:
        estimate = _fitted(self.trial.scenario, self.analysis, self.subjects, stream(seed, self.round, task))
        return _difference(self.trial.question, estimate)


def as_it_is(scenario: Scenario, protocol: Protocol) -> Trial:
    """The trial that a scenario draws, whose arms have the shares that it gives them."""
    others = tuple(name for name in vars(protocol) if name not in OF_THE_QUESTION)
    protocol.refuse(
        others, "a scenario has its own visits, effects and dropout. Start from a fit, or from nothing."
    )
    scenario = replace(scenario, basis={})  # the workers need no fit
    estimate = _large_fit(scenario, Analysis.of(scenario, {}))
    if len(estimate.names) > 1 or estimate.reported_labels["term"] != scenario.truth["term"].tolist():
        raise ModelError("A trial is sized for one outcome, whose every coefficient the scenario states.")
    time = time_of(estimate, protocol.time)
    arms, table = Arms.of(estimate, time, protocol), estimate.data.covariates
    if arms.name not in table:
        raise ModelError("This scenario has no arms. Name their column, with by=.")
    counts = table[arms.name].iloc[estimate.panel.starts[:-1]].value_counts()
    if len(counts) > 2:
        raise ModelError(
            f"A trial is sized for two arms, and {arms.name!r} has {len(counts)} in this scenario."
        )
    stepped = estimate.design.variables[time].levels
    visits = (
        list(visits_of(estimate.design, time, "The last visit")) if stepped else sorted(table[time].unique())
    )
    table = table.assign(**{estimate.design.subject: estimate.panel.subject_of_row})
    question = Question.of(estimate.design, time, arms, visits, protocol, table)
    return Trial(
        scenario,
        question,
        question.rows(estimate)[0, estimate.reported],
        round(counts[arms.levels[1]] / counts[arms.levels[0]], 2),
    )


def sample_size(
    trial: Trial,
    test: Test,
    power: Any,
    engine: Mapping[str, Any],
    replicates: int,
    seed: int | None,
    runner: Runner,
) -> SampleSize:
    if not test.alpha < number("power", power) < 1:
        raise ModelError(f"No size has a power of {power!r}. Give one between alpha and 1, such as 0.9.")
    if whole("replicates", replicates, 0, MOST_REPLICATES) and replicates < 100:
        raise ModelError(
            f"{replicates} replicates cannot confirm a power. Give at least 100, or 0 for the formula alone."
        )
    analysis, variance = Analysis.of(trial.scenario, engine), expected_variance(trial)
    start = "The analytic answer is"
    if variance is None:
        if not replicates:
            raise ModelError("Only simulation can size this trial, so it needs replicates.")
        variance = _LARGE * _difference(trial.question, _large_fit(trial.scenario, analysis))[1] ** 2
        start = f"A fit to {_LARGE:,} simulated subjects suggested"
    curve = PowerCurve(test, test.lead(trial.difference) / variance**0.5)
    controls = curve.controls(trial, power)
    first = _Trials(trial, analysis, sum(trial.arms(controls)), replicates, 0)
    found = _Confirmation(curve, [], [], settle(seed) if seed is not None or not replicates else None)
    if replicates:
        controls = found.run(first, controls, power, runner)
    control, treated = trial.arms(controls)
    table = pd.DataFrame(found.rows, columns=["subjects", "power", "power_mcse", "estimate", "se", "failed"])
    last = (
        found.rows[-1] if replicates else {"power": float(curve.at(control + treated)), "power_mcse": np.nan}
    )
    failures = pd.concat(found.failures or [failure_table(None, {})], ignore_index=True)  # type: ignore[arg-type]
    sizes = np.unique(np.linspace(0.2, 1.6, 57) * (control + treated) // 2 * 2).clip(min=4).astype(int)
    return SampleSize(
        subjects=control + treated,
        control=control,
        treated=treated,
        power=last["power"],
        power_mcse=last["power_mcse"],
        target=power,
        analytic=first.subjects,
        difference=trial.difference,
        quantity=trial.question.words,
        table=table,
        curve=pd.DataFrame({"subjects": sizes, "power": found.curve.at(sizes)}),
        assumptions=trial.assumptions,
        scenario=replace(trial.scenario, subjects=control + treated),
        notes=(
            trial.scenario.description,
            f"The analysis is {analysis}.",
            test.words,
            f"{start} {first.subjects:,} subjects.",
        ),
        replicates=replicates,
        seed=found.seed or 0,
        failures=failures,
        warnings=tuple(_cautions(last, trial, power, replicates)) if replicates else (),
    )


@dataclass(eq=False)
class _Confirmation:
    curve: PowerCurve
    rows: list[dict[str, Any]]
    failures: list[pd.DataFrame]
    seed: int | None

    def run(self, job: _Trials, controls: int, power: float, runner: Runner) -> int:
        """A size stands if the simulations near it agree with the power. Otherwise they give the next to try."""
        while True:
            self._simulate(job, runner)
            near = [row for row in self.rows if 1 / _NEAR < row["subjects"] / job.subjects < _NEAR]
            edge = 0.5 / job.replicates
            curves = [
                self.curve.through(row["subjects"], np.clip(row["power"], edge, 1 - edge)) for row in near
            ]
            self.curve = replace(self.curve, signal=float(np.mean([own.signal for own in curves])))
            error = np.sqrt(power * (1 - power) / (job.replicates * len(near)))
            if abs(self.curve.at(job.subjects) - power) <= 2 * error or len(self.rows) == MOST_ROUNDS:
                return controls
            # Far from the power, the curve's shape is a guess.
            if (better := min(self.curve.controls(job.trial, power), 4 * controls)) == controls:
                return controls
            controls, job = better, replace(job, subjects=sum(job.trial.arms(better)), round=job.round + 1)

    def _simulate(self, job: _Trials, runner: Runner) -> None:
        if runner.checkpoint is not None and job.round:
            runner = replace(runner, checkpoint=f"{as_path(runner.checkpoint)}.{job.round + 1}")
        ledger, test = runner.run(job, self.seed), self.curve.test
        self.seed = ledger.seed
        self.failures.append(failure_table(ledger, {f"{job.subjects:,} subjects": range(job.replicates)}))
        estimate, se, df = ledger.values[ledger.succeeded].T
        power = np.count_nonzero(test.lead(estimate) > test.critical(df) * se) / job.replicates
        self.rows.append(
            {
                "subjects": job.subjects,
                "power": power,
                "power_mcse": np.sqrt(power * (1 - power) / job.replicates),
                "estimate": estimate.mean(),
                "se": se.mean(),
                "failed": len(ledger.failures),
            }
        )


def _cautions(last: dict[str, Any], trial: Trial, power: float, replicates: int) -> Iterator[str]:
    if last["failed"]:
        yield f"In {last['failed']:,} of {replicates:,} trials the fit failed. They count against the power."
    if power - last["power"] > 3 * last["power_mcse"]:
        yield f"The search did NOT reach the power: the last size tried has {last['power']:.1%}."
    if abs(bias := last["estimate"] - trial.difference) > last["se"] * max(0.1, 4 / replicates**0.5):
        yield (
            f"The analysis is biased in this trial, by {bias:.3g} on a difference of {trial.difference:.3g}. The power "
            "allows for that, but the test may not keep its level."
        )


def _fitted(scenario: Scenario, analysis: Analysis, subjects: int, rng: np.random.Generator) -> Estimate:
    return analysis.estimate(analysis.pose(scenario.draw(subjects, rng), scenario.learned), 0)


@working("fitting a large trial")
def _large_fit(scenario: Scenario, analysis: Analysis) -> Estimate:
    try:
        return _fitted(scenario, analysis, _LARGE, stream(0))
    except LongmixError as error:
        raise type(error)(f"The model cannot be fitted to such a trial. {error}") from None


def _difference(question: Question, estimate: Estimate) -> Floats:
    rows = question.rows(estimate)
    found = estimate.combine(rows[:, estimate.aliasing.kept])
    if not (estimate.aliasing.estimable(rows)[0] and found["se"][0] > 0):
        raise ModelError(f"Its visits cannot estimate {question.words}.")
    return np.array([found[name][0] for name in ("estimate", "se", "df")])
