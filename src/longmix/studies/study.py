"""A simulation study: draw cohorts whose truth is known, and analyse each in one or several ways."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.errors import LongmixError, ModelError, listed, whole
from longmix.numerics.arrays import Floats
from longmix.results.confidence import Confidence
from longmix.results.estimate import Estimate
from longmix.status import working
from longmix.studies.analysis import CRITERIA, DIAGNOSTICS, Analysis, Ground, common_ground, scores
from longmix.studies.findings import MOST_REPLICATES, failure_table, failure_warnings
from longmix.studies.job import Ledger, stream
from longmix.studies.performance import Study, fit_table, performance, selection
from longmix.studies.runner import Runner
from longmix.studies.scale import Scale
from longmix.studies.scenario import MOST_SUBJECTS, Scenario
from longmix.studies.targets import FIGURES, Target, figures, targets_of, truths

_PILOTS = 8  # cohorts on which to try the models, before a failure counts as a slip


@dataclass(frozen=True, eq=False)
class Trials:
    """Every analysis of one cohort in turn, replicate by replicate, so that any part of a run is typical."""

    scenario: Scenario
    sizes: tuple[int, ...]
    replicates: int
    analyses: dict[str, Analysis]
    targets: tuple[Target, ...]
    labels: tuple[dict[str, list[str]], ...]  # each analysis's coefficients, in a pilot cohort
    ground: Ground

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.replicates, len(self.sizes), len(self.analyses)

    @property
    def shape(self) -> tuple[int, int]:
        return int(np.prod(self.grid)), len(self.targets) * len(FIGURES) + len(CRITERIA) + len(DIAGNOSTICS)

    def identity(self) -> dict[str, object]:
        size = max(*self.sizes, self.scenario.subjects)
        cohorts = [hashed(self.scenario.draw(size, stream(0, k))) for k in range(3)]
        return {
            "scenario": (cohorts, repr(self.scenario.learned)),
            "true values or contrasts": repr(self.targets),
            "models": repr(self.analyses),
            "numbers of subjects": self.sizes,
            "number of replicates": self.replicates,
        }

    def run(self, task: int, seed: int) -> Floats:
        replicate, size, model = map(int, np.unravel_index(task, self.grid))
        analysis, rng = list(self.analyses.values())[model], stream(seed, self.sizes[size], replicate)
        problem = analysis.pose(self.scenario.draw(self.sizes[size], rng), self.scenario.learned)
        if problem.labels != self.labels[model]:
            raise ModelError(
                "A level of a covariate is absent from the cohort, which changes what terms mean."
            )
        estimate = analysis.estimate(problem, int(rng.integers(2**32)))
        return np.concatenate([figures(estimate, self.targets).ravel(), scores(estimate, self.ground)])


def study(
    scenario: Scenario,
    subjects: Any,
    replicates: int,
    models: Any,
    contrasts: Any,
    seed: int | None,
    runner: Runner,
) -> Study:
    replicates, sizes = whole("replicates", replicates, 2, MOST_REPLICATES), _sizes(scenario, subjects)
    analyses = {str(name): Analysis.of(scenario, given) for name, given in _named("models", models).items()}
    analyses = analyses or {"model": Analysis.of(scenario, {})}
    _confidence(analyses)
    targets = targets_of(scenario, {**scenario.contrasts, **_named("contrasts", contrasts)})
    pilots = _pilots(scenario, analyses)
    labels = tuple(pilot.labels for pilot in pilots.values())
    basis, scenario = scenario.basis, replace(scenario, basis={})  # the workers need no fit
    trials = Trials(scenario, sizes, replicates, analyses, targets, labels, common_ground(pilots))
    true = {name: truths(scenario, pilot, targets) for name, pilot in pilots.items()}
    asked = tuple(map(str, contrasts or scenario.contrasts))
    return replace(_findings(trials, true, runner.run(trials, seed)), asked=asked, basis=basis)


def _findings(trials: Trials, true: Mapping[str, list[float]], ledger: Ledger) -> Study:
    names, tasks = list(trials.analyses), len(ledger.done)
    failures = failure_table(ledger, {name: range(k, tasks, len(names)) for k, name in enumerate(names)})
    cells = pd.MultiIndex.from_product(
        [range(trials.replicates), trials.sizes, names], names=["replicate", "subjects", "model"]
    ).to_frame(index=False)
    split = len(trials.targets) * len(FIGURES)
    fits = cells.join(pd.DataFrame(ledger.values[:, split:], columns=[*CRITERIA, *DIAGNOSTICS]))[
        ledger.succeeded
    ]
    targets = pd.DataFrame([(t.outcome, t.term) for t in trials.targets], columns=["outcome", "term"])
    estimates = cells.merge(targets, how="cross")
    estimates["truth"] = np.resize(list(true.values()), len(estimates))
    estimates[FIGURES] = ledger.values[:, :split].reshape(-1, len(FIGURES))
    found = estimates.dropna(subset="estimate").reset_index(drop=True)
    return Study(
        replicates=trials.replicates,
        seed=ledger.seed,
        failures=failures,
        warnings=(*trials.scenario.warnings, *failure_warnings(failures, tasks), *_doubts(fits, found)),
        table=performance(estimates, trials.replicates),
        selection=selection(fits, names),
        fits=fit_table(fits),
        estimates=found,
        notes=_notes(trials),
        confidence=_confidence(trials.analyses),
    )


def _confidence(analyses: Mapping[str, Analysis]) -> Confidence:
    first, *others = dict.fromkeys(Confidence.of(own.specification) for own in analyses.values())
    if others:
        raise ModelError(
            f"The models of one study need one confidence, and these have {listed([first, *others])}."
        )
    return first


def _doubts(fits: pd.DataFrame, estimates: pd.DataFrame) -> Iterator[str]:
    if unsettled := (fits["converged"] == 0).sum():
        yield f"In {unsettled:,} of {len(fits):,} fits the chains had not converged. They are included: see `fits`."
    if withheld := estimates["se"].isna().sum():
        yield (
            f"{withheld:,} estimates have no standard error, because a term was separated or rests on one subject. "
            "They count against power, and are left out of bias, RMSE and coverage."
        )
    if len(rescaled := estimates.loc[estimates["truth"].isna(), "model"].unique()):
        yield (
            f"An outcome has another link in {listed(map(repr, rescaled))} than in the scenario. Its coefficients "
            "there have no true values, and so no bias, RMSE or coverage."
        )


def _notes(trials: Trials) -> tuple[str, ...]:
    notes = [
        trials.scenario.description,
        *(f"{name}: {analysis}" for name, analysis in trials.analyses.items()),
    ]
    if isinstance(trials.ground, Scale):
        notes.append(f"AIC and BIC are by {trials.ground.method.upper()}.")
    elif trials.ground == "posterior":
        notes.append(
            "loo is -2 elpd_loo. It, WAIC and DIC integrate the effects out; the conditional DIC does not."
        )
    elif trials.ground is None and len(trials.analyses) > 1:
        notes.append(
            "These models cannot be ranked: they differ in their outcomes, their rows or their engine."
        )
    return tuple(notes)


@working("trying the models")
def _pilots(scenario: Scenario, analyses: Mapping[str, Analysis]) -> dict[str, Estimate]:
    """Try the analyses on one cohort, so that a slip shows at once and not after every replicate has failed."""
    for attempt in range(_PILOTS):
        pilots, cohort = {}, scenario.draw(scenario.subjects, stream(attempt))
        try:
            for name, analysis in analyses.items():
                pilots[name] = analysis.rehearse(analysis.pose(cohort, scenario.learned))
            return pilots
        except LongmixError as error:
            failure = error
    raise type(failure)(f"{name!r} cannot be fitted to these cohorts. {failure}")


def hashed(cohort: pd.DataFrame) -> tuple[list[str], np.ndarray]:
    """To about seven digits, since another machine may differ in the last."""
    rounded = cohort.astype(dict.fromkeys(cohort.select_dtypes("float"), "float32"))
    return list(cohort), pd.util.hash_pandas_object(rounded, index=False).to_numpy()


def _sizes(scenario: Scenario, subjects: Any) -> tuple[int, ...]:
    sizes = list(subjects) if np.ndim(subjects) == 1 else [subjects] * (subjects is not None)
    return tuple(sorted({whole("subjects", size, 2, MOST_SUBJECTS) for size in sizes or [scenario.subjects]}))


def _named(option: str, given: Any) -> Mapping[str, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ModelError(f"{option} takes a dict, with a name for each, not {given!r}.")
    return given or {}
