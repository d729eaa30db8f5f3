"""Each subject's entry, exit and cause, checked against their visits, and the design of each event's hazard."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from longmix.design.cleaned import Cleaned
from longmix.design.evaluator import Evaluator, Values, evaluator_of, require_known
from longmix.design.event_formula import EventFormula
from longmix.design.events.baseline import choose_baseline
from longmix.design.events.cohort import Cohort, curve_covariates, subjects_named
from longmix.design.events.hazards import hazard_columns
from longmix.design.expression import Expression
from longmix.design.records import Dataset, Design, FollowUp, Variable
from longmix.design.serial import require_effects_for_hazard
from longmix.design.values import Labels
from longmix.errors import DataError, listed
from longmix.io.cells import label
from longmix.io.places import in_rows
from longmix.model.events import Event
from longmix.numerics.arrays import Bools, Floats, Ints

_CENSORING = re.compile(
    r"censor.*|alive|living|surviv.*|functioning|no( .*)?|none|event.?free", re.IGNORECASE
)
_ROUNDING = 1e-5  # of the longest follow-up: a visit on the day of exit may have been rounded past it
# The last exit, over the last visit. Months beside years give 12, and a curve cannot be trusted that far out.
_DOUBTFUL, _IMPLAUSIBLE = 2.0, 10.0
_UNOBSERVED = 0.25  # the first entry, over the last exit


def with_follow_up(dataset: Dataset, cohort: Cohort, formulas: tuple[EventFormula, ...]) -> Dataset:
    """The subjects with values come first, in the panel's order."""
    design, seen = dataset.design, cohort.visits.owner[dataset.rows[dataset.panel.starts[:-1]]]
    require_effects_for_hazard(design.parsed)
    unseen = ~cohort.incomplete
    unseen[seen] = False
    chosen = np.concatenate([seen, np.flatnonzero(unseen)])
    columns = {
        name: _as_fitted(name, own.taken(chosen), design, cohort.rows[chosen])
        for name, own in cohort.columns.items()
    }
    reading = _Reading(
        evaluator_of(columns, cohort.rows[chosen], design.learned, True), cohort.subjects[chosen]
    )
    (entry, exit), cause = reading.span(formulas), reading.causes(formulas)
    reading.require(exit < 0, "The exit time is negative", "Count time from the start of follow-up.")
    reading.require(
        (exit == 0) & (cause > 0),
        "An event is at time 0",
        "Nobody was yet at risk. Leave them out, or give its true time.",
    )
    read = {n for formula in formulas for own in formula.covariates.values() for n in own.variables}
    read.update(curve_covariates(formulas, design.parsed, cohort.time))
    covariates = {name: own for name, own in columns.items() if name in read}
    follow_up = FollowUp(
        reading.subjects, entry, exit, cause, {n: own.values for n, own in covariates.items()}
    )
    cautions = (
        *_blank_endings(cohort, formulas, cause),
        *_unobserved_start(follow_up, cohort.time, any(own.associations for own in formulas)),
        *_against_visits(dataset, follow_up, cohort.time, any(own.associations for own in formulas)),
    )
    said = replace(design.specification, time=cohort.time)
    events = []
    for c, formula in enumerate(formulas, 1):
        baseline = choose_baseline(
            said, formula.name, exit[cause == c], float(entry.min()), float(exit.max())
        )
        names, terms, _ = hazard_columns(formula, reading.evaluator)
        events.append(Event(formula.name, int(np.count_nonzero(cause == c)), baseline, names, terms))
    variables = {name: design.variables.get(name) or Variable.of(own) for name, own in covariates.items()}
    joint = replace(design, specification=said, events=tuple(events), event_variables=variables)
    vars(joint)["parsed"] = design.parsed
    lost = int(np.count_nonzero(cohort.incomplete))
    lacking = listed((name for name, own in cohort.columns.items() if own.missing is not None), word="or")
    notes = (
        *(own.note for own in cohort.columns.values() if own.note and own.note not in dataset.usage.notes),
        *reading.notes,
        *[f"Left out {lost:,} subject{'s' * (lost > 1)} with no {lacking}."] * bool(lost),
    )
    usage = replace(
        dataset.usage,
        unmeasured=len(chosen) - len(seen),
        censored=dataset.usage.censored
        | {n: own.censored for n, own in cohort.columns.items() if own.censored},
        notes=(*dataset.usage.notes, *notes),
    )
    return replace(
        dataset,
        design=joint,
        usage=usage,
        events=follow_up,
        warnings=(*dataset.warnings, *reading.warnings, *cautions),
    )


def event_free(history: Dataset, covariates: dict[str, Values]) -> FollowUp:
    """Each subject had no event until their last visit with a value."""
    panel, times = history.panel, history.covariate(str(history.design.specification.time))
    last, none = np.zeros(panel.n_subjects), np.zeros(panel.n_subjects, dtype=np.int64)
    np.maximum.at(last, panel.subject_of_row, np.where(panel.observed.any(axis=0), times, 0.0))
    return FollowUp(history.subjects, np.zeros(len(last)), last, none, covariates)


class _Reading:
    """Works out the left sides, and collects what needs saying of them."""

    def __init__(self, evaluator: Evaluator, subjects: np.ndarray) -> None:
        self.evaluator, self.subjects = evaluator, subjects
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def require(self, wrong: Bools, fault: str, advice: str) -> None:
        if wrong.any():
            where = f"{subjects_named(self.subjects[wrong])}, in {in_rows(self.evaluator.rows[wrong])}"
            raise DataError(f"{fault} for {where}. {advice}")

    def span(self, formulas: tuple[EventFormula, ...]) -> tuple[Floats, Floats]:
        (entry, exit), *others = [(self._times(own.entry), self._times(own.exit)) for own in formulas]
        for own in others:
            self.require(
                (own[0] != entry) | (own[1] != exit),
                "The events have different times",
                "Competing events share one entry and one exit: the time of whichever came first.",
            )
        if any(own.entry for own in formulas):
            self.require(
                entry < 0, "The entry time is negative", "Set it to 0, where the hazard's clock starts."
            )
            self.require(
                exit <= entry, "The exit is not after the entry", "Correct the times, or leave them out."
            )
        return entry, exit

    def causes(self, formulas: tuple[EventFormula, ...]) -> Ints:
        happened = np.array([self._happened(formula) for formula in formulas])
        self.require(
            happened.sum(axis=0) > 1,
            "Two events happen at once",
            "Competing events exclude each other. Keep the one that came first, or count them as one event.",
        )
        for formula, own in zip(formulas, happened, strict=True):
            if not own.any():
                raise DataError(
                    f"No subject has the event {formula.name!r}, so its hazard cannot be estimated."
                )
        return np.arange(1, len(formulas) + 1) @ happened

    def _times(self, expression: Expression | None) -> Floats:
        if expression is None:
            return np.zeros(len(self.subjects))
        if isinstance(values := self.evaluator.on(None, expression), Labels) or values.ndim > 1:
            raise DataError(
                f"In Surv(), {expression.label} must be a time, as a number. The event comes last."
            )
        return values.copy()

    def _happened(self, formula: EventFormula) -> Bools:
        if formula.status is None:
            return np.ones(len(self.subjects), bool)
        values, name = self.evaluator.on(None, formula.status), formula.status.label
        if not isinstance(values, Labels):
            numbers, codes = np.unique(values, return_inverse=True)
            values = Labels(codes.ravel(), tuple(map(label, numbers.tolist())))
        levels = values.used_levels()
        if set(levels) <= {"0", "1"} or set(levels) <= {"FALSE", "TRUE"}:
            return np.isin(
                values.codes, [j for j, level in enumerate(values.levels) if level in ("1", "TRUE")]
            )
        others = [level for level in levels if not _CENSORING.fullmatch(level)]
        spelled = [f"{name} == {level if level.isdigit() else repr(level)}" for level in others or levels]
        if set(levels) == {"1", "2"}:
            others = ["2"]
            self.warnings.append(
                f"{name} is coded 1 and 2, so the event is 2, as in R. If it is 1, write {name} == 1."
            )
        elif len(levels) == 2 and len(others) == 1:
            self.notes.append(f"For {name}, the event is {others[0]!r}.")
        else:
            raise DataError(
                f"{name} has the values {listed(levels)}. Say which is the event, as in "
                f"Surv({formula.exit.label}, {spelled[-1]}). For competing events, give a list with a formula for each."
            )
        return values.codes == values.levels.index(others[0])


def _blank_endings(cohort: Cohort, formulas: tuple[EventFormula, ...], cause: Ints) -> Iterator[str]:
    """Tables often leave the date or the cause blank for those with no event. Without them, every risk is too high."""
    names = (n for own in formulas for part in (own.exit, own.status) if part for n in part.variables)
    for name in dict.fromkeys(names):
        if (missing := cohort.columns[name].missing) is None:
            continue
        count = np.count_nonzero(missing)
        fault = f"{name!r} is blank for {count:,} of the {len(missing):,} subjects"
        advice = "Those with no event need their last contact as the exit, and a status such as 0 or 'none'."
        if cause.all() and any(own.status for own in formulas):
            raise DataError(
                f"{fault}, and all the others had an event. {advice} Remove any whose fate is unknown."
            )
        yield f"{fault}, who are left out. If a blank means no event, the risks are too high. {advice}"


def _unobserved_start(follow_up: FollowUp, time: str, selects: bool) -> Iterator[str]:
    """As when the clock is age."""
    if selects and (first := follow_up.entry.min()) > _UNOBSERVED * follow_up.exit.max():
        yield (
            f"Nobody is at risk before {time} = {first:.3g}, yet the markers' estimates describe the cohort at 0, so "
            f"they rest on a guess at the hazard in between. To avoid that, count {time!r}, the entry and the exit "
            "from the first entry."
        )


def _against_visits(dataset: Dataset, follow_up: FollowUp, time: str, extrapolates: bool) -> Iterator[str]:
    times, owner, end = dataset.covariate(time), dataset.panel.subject_of_row, float(follow_up.exit.max())
    if (late := times > follow_up.exit[owner] + _ROUNDING * end).any():
        raise DataError(
            f"There are visits after the exit for {subjects_named(dataset.subjects[np.unique(owner[late])])}, in "
            f"{in_rows(dataset.rows[late], times[late])}. Check that {time!r} and Surv() have one unit and one origin. "
            "If they do, remove those visits, or correct the exit."
        )
    last = float(times.max())
    far = f"Follow-up lasts until {end:.4g}, but the last visit is at {time} = {last:.4g}."
    if extrapolates and end > _IMPLAUSIBLE * last:
        raise DataError(
            f"{far} They seem to be in different units. Convert the exit, as in Surv(days / 365.25, died). If the "
            "units are right, censor follow-up nearer to the visits."
        )
    if extrapolates and end > _DOUBTFUL * last:
        yield f"{far} Check that they have one unit. If so, the hazard rests on curves far past the data."


def _as_fitted(name: str, column: Cleaned, design: Design, rows: Ints) -> Cleaned:
    if name not in design.variables or not isinstance(column.values, Labels):
        return column.with_used_levels()
    recoded = column.values.recoded(design.variables[name].levels)
    require_known(name, column.values, recoded, rows)
    return replace(column, values=recoded)
