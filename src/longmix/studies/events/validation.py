"""Cross-validation by subject of a joint model's risks, beside those of a hazards model on the last value."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from longmix.design.event_formula import association
from longmix.design.events.hazards import hazard_columns
from longmix.design.records import Dataset
from longmix.design.terms import term_label
from longmix.errors import DataError, ModelError, listed, whole
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.assumptions.verdicts import FEWEST
from longmix.results.calls import Call
from longmix.results.estimate import Estimate
from longmix.results.events.landmark import is_later
from longmix.results.events.risk import horizons_of, risk, times_from_zero
from longmix.results.forecast.visits import estimable
from longmix.studies.events.cox import CoxModel
from longmix.studies.events.incidence import Exits
from longmix.studies.events.scores import MODELS, ValidatedRisks, Window
from longmix.studies.job import Ledger
from longmix.studies.runner import Runner
from longmix.studies.validation import by_id, fold_warnings, folds_of, refitted, require_most_folds


@dataclass(frozen=True, eq=False)
class Start:
    """The subjects who are at risk at one time and have a value by then, and what the rival knows of them."""

    time: float
    subjects: Ints
    known: (
        Floats  # (subjects, columns): the last value of each marker, NaN if none, and the hazards' covariates
    )

    @classmethod
    def of(cls, data: Dataset, time: float, covariates: Floats) -> "Start":
        panel, times = data.panel, data.covariate(str(data.design.specification.time))
        rows, last = np.argsort(times, kind="stable"), np.full((len(panel.y), panel.n_subjects), np.nan)
        for k, family in enumerate(panel.families):
            own = rows[panel.observed[k, rows] & ~is_later(times[rows], time)]
            trials = panel.trials_of(k, own) if family.successes else 1.0
            last[k, panel.subject_of_row[own]] = panel.response[k, own] / np.maximum(
                trials, 1
            )  # the latest stays
        exits = Exits.of(data)[: panel.n_subjects]
        subjects = np.flatnonzero((exits.entry <= time) & (exits.exit > time) & ~np.isnan(last).all(axis=0))
        return cls(time, subjects, np.vstack([last[:, subjects], covariates[:, subjects]]).T)


@dataclass(frozen=True, eq=False)
class RiskFolds:
    """A task refits both models without one fold, and gives the risks of that fold's subjects."""

    data: Dataset
    fingerprint: str
    fold: Ints  # (subjects,)
    folds: int
    starts: tuple[Start, ...]
    horizons: tuple[float, ...]
    sampled: bool
    options: dict[str, Any]  # of the engine

    @cached_property
    def block(self) -> tuple[int, ...]:
        """A task's values, with room for the largest fold."""
        events, most = len(self.data.design.events), int(np.bincount(self.fold).max())
        return len(self.starts), len(self.horizons), len(MODELS), events, most

    @property
    def shape(self) -> tuple[int, int]:
        return self.folds, 1 + int(np.prod(self.block))

    def identity(self) -> dict[str, object]:
        return {
            "data": (self.data.panel.starts, self.data.panel.by_row, self.fingerprint),
            "model": repr((self.data.design.specification, self.options)),
            "folds, start or horizon": (self.fold, [own.time for own in self.starts], self.horizons),
        }

    def run(self, task: int, seed: int) -> Floats:
        """Whether the refit converged, and then its block."""
        refit = refitted(self.data, self.fold != task, self.sampled, self.options)
        found = np.full(self.block, np.nan)
        for own, start in zip(found, self.starts, strict=True):
            held = self.fold[start.subjects] == task
            if held.any() and not held.all():
                own[:, 0, :, : held.sum()] = self._joint(refit, start.subjects[held], start.time)
                own[:, 1, :, : held.sum()] = self._rival(start, held)
        return np.r_[refit.converged, found.ravel()]

    def gathered(self, ledger: Ledger, s: int) -> Floats:
        """(horizons, MODELS, events, subjects) at one start."""
        fold = self.fold[self.starts[s].subjects]
        found = np.empty((*self.block[1:-1], len(fold)))
        for task, values in enumerate(ledger.values):
            found[..., fold == task] = values[1:].reshape(self.block)[
                s, ..., : np.count_nonzero(fold == task)
            ]
        return found

    def _joint(self, refit: Estimate, subjects: Ints, start: float) -> Floats:
        """(horizons, events, subjects). NaN for one whose curve rests on a term that this refit could not estimate."""
        held = self.data.of_subjects(subjects)
        table = risk(replace(refit, dataset=held), None, start, self.horizons, 0, 0, None)
        found = table["probability"].to_numpy().reshape(len(subjects), len(self.horizons), -1)
        known = np.all([estimable(refit, held.panel, k) for k in range(len(held.panel.y))], axis=0)
        return np.where(
            np.logical_and.reduceat(known, held.panel.starts[:-1]), found.transpose(1, 2, 0), np.nan
        )

    def _rival(self, start: Start, held: Bools) -> Floats:
        """A marker that a subject has never had measured stands at the others' mean."""
        given, exits = ~np.isnan(start.known), Exits.of(self.data)[start.subjects[~held]]
        means = np.nansum(start.known[~held], axis=0) / given[~held].sum(axis=0).clip(1)
        x = np.where(given, start.known, means)
        models = (CoxModel.fitted(x[~held], exits, start.time + own) for own in self.horizons)
        return np.array([model.risks(x[held]).T for model in models])


def validate_risks(
    estimate: Estimate, runner: Runner, time: str | None, start: Any, horizon: Any, folds: int, seed: int
) -> ValidatedRisks:
    data, clock = estimate.data, str(estimate.design.specification.time)
    if time not in (None, clock):
        raise ModelError(f"This model's events are on the clock of {clock!r}, not {time!r}.")
    folds, seed = whole("folds", folds, 2, len(data.subjects)), whole("seed", seed, 0, 2**63)
    times, horizons = _windows(data, start, horizon)
    names, covariates = _covariates(data)
    starts = tuple(Start.of(data, own, covariates) for own in times)
    fold = folds_of(data.follow_up.subjects, folds, seed)
    job = RiskFolds(
        data,
        estimate.row_fingerprint,
        fold,
        folds,
        starts,
        horizons,
        estimate.sampled,
        estimate.engine_options,
    )
    blank = [np.zeros((*job.block[1:-1], len(own.subjects))) for own in starts]
    _scorable(job, blank)  # refuse before the work
    require_most_folds(ledger := runner.run(job, seed))
    risks = [job.gathered(ledger, s) for s in range(len(starts))]
    windows, thin = _scorable(job, risks)
    window = {"start": _plain(times), "horizon": _plain(horizons), "folds": folds, "seed": seed}
    return ValidatedRisks(
        estimate=estimate,
        windows=windows,
        time=clock,
        rival=(*names, f"the last value of {listed(estimate.names, 100)}"),
        call=Call("validate", (clock,), window, owner=estimate),
        warnings=(
            *estimate.unconverged_chains,
            *fold_warnings(ledger),
            *_unanswered(job, ledger, risks),
            *thin,
        ),
    )


def _windows(data: Dataset, start: Any, horizon: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """By default from the median visit, for the median of the follow-up that is then left."""
    exits = data.follow_up.exit
    if start is None:
        start = max(_rounded(np.nanmedian(data.covariate(str(data.design.specification.time)))), 0.0)
    starts = tuple(dict.fromkeys(times_from_zero("start", start)))
    if horizon is None:
        left = exits[exits > max(starts)] - max(starts)
        horizon = _rounded(np.median(left)) if len(left) else 1.0
    return starts, tuple(dict.fromkeys(horizons_of(horizon)))


def _rounded(time: float) -> float:
    """Down, to two digits."""
    step = 10.0 ** (np.floor(np.log10(abs(time) or 1.0)) - 1)
    return float(f"{step * np.floor(time / step + 1e-9):.2g}")


def _plain(values: tuple[float, ...]) -> Any:
    return values[0] if len(values) == 1 else list(values)


def _covariates(data: Dataset) -> tuple[list[str], Floats]:
    """The terms of the hazards that hold no marker, and their columns (any, subjects)."""
    design, known = data.design, data.follow_up
    subjects = design.evaluator(known.columns, len(known.exit))
    terms: list[str] = []
    columns: dict[str, Floats] = {}
    for formula in design.event_formulas:
        plain = replace(formula, terms=tuple(term for term in formula.terms if not association(term)))
        names, _, values = hazard_columns(plain, subjects)
        terms += map(term_label, plain.terms)
        columns |= zip(names, values, strict=True)
    return list(dict.fromkeys(terms)), np.reshape(list(columns.values()), (len(columns), len(known.exit)))


def _scorable(job: RiskFolds, risks: list[Floats]) -> tuple[tuple[Window, ...], list[str]]:
    """The windows with enough subjects on both sides, and a warning of the others."""
    data, windows, thin = job.data, [], []
    places = product(enumerate(data.design.events), enumerate(job.starts), enumerate(job.horizons))
    for (c, event), (s, start), (h, horizon) in places:
        own = risks[s][h, :, c]
        order = by_id(data.subjects[start.subjects])
        subjects = start.subjects[given := order[~np.isnan(own[:, order]).any(axis=0)]]
        exits, ids = Exits.of(data)[subjects], data.subjects[subjects]
        window = Window(event.name, c + 1, start.time, horizon, ids, exits, own[:, given])
        cases = np.count_nonzero((exits.cause == c + 1) & (exits.exit <= window.end))
        if min(cases, np.count_nonzero(exits.exit >= window.end)) >= FEWEST:
            windows.append(window)
        else:
            thin.append(f"{event.name} from {start.time:g} to {window.end:g}")
    need = f"Scores need {FEWEST} subjects with the event in the window, and {FEWEST} followed to its end"
    if not windows:
        raise DataError(
            f"{need}, all with a value by its start. There are fewer for {listed(thin)}. In these data the last exit "
            f"is at {data.follow_up.exit.max():.4g}. Choose another start or horizon."
        )
    return tuple(windows), [f"{need}. Left out {listed(thin)}."] * bool(thin)


def _unanswered(job: RiskFolds, ledger: Ledger, risks: list[Floats]) -> Iterator[str]:
    pairs = zip(job.starts, risks, strict=True)
    blank = np.unique(
        np.concatenate([start.subjects[np.isnan(own).any(axis=(0, 1, 2))] for start, own in pairs])
    )
    if count := np.count_nonzero(ledger.succeeded[job.fold[blank]]):
        yield f"Left out {count:,} subjects with covariates on which the other folds have no data."
