"""A scenario's events: those of a fit, or Weibull hazards with the log hazard ratios that a user states."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp

from longmix.design.build import subject_covariates
from longmix.design.columns import clean
from longmix.design.evaluator import evaluator_of
from longmix.design.event_formula import parse_events
from longmix.design.events.cohort import curve_covariates, event_uses
from longmix.design.events.hazards import hazard_columns
from longmix.design.needs import need
from longmix.design.records import Dataset, Design, FollowUp, Variable, as_column
from longmix.errors import ModelError, listed, require_choice
from longmix.model.events import Baseline, Event, thetas
from longmix.model.processes import WANDERING
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats, Ints
from longmix.studies import stated
from longmix.studies.cohorts import Cohorts
from longmix.studies.event_times import LARGEST_LOG, EventTimes, batches

_EXAMPLE = '"Surv(exit, left) ~ arm + value(egfr)"'
_INTERCEPT = "(Intercept)"
_CALIBRATING = 8000  # subjects, on whom an intercept is set to give the share asked for


@dataclass(frozen=True)
class Statement:
    """The options of `scenario` that describe events."""

    event: Any = None
    hazards: Any = None
    event_share: Any = None
    event_shape: Any = None
    time: str | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]


def with_events(cohorts: Cohorts, dataset: Dataset, planned: pd.DataFrame | None, said: Statement) -> Cohorts:
    """`dataset` is the cohorts' template, and `planned` the table that it was made from, if any."""
    design, panel = cohorts.design, cohorts.template
    if planned is not None:
        table = planned.iloc[dataset.rows].reset_index(drop=True)
    else:
        table = _with_columns(cohorts, design, dataset.events)
    table = table.assign(**{design.subject: panel.subject_of_row})
    if said.event is not None:
        design = _stated_design(cohorts, table, said)
    elif misplaced := [name for name in said.given if name != "hazards" or not design.events]:
        raise ModelError(f"{listed(misplaced)} can only go with an event, such as event={_EXAMPLE}.")
    time, none = str(design.specification.time), np.zeros(panel.n_subjects, dtype=np.int64)
    times, columns = cohorts.covariates[time].to_numpy(float), subject_covariates(design, table, "keep")
    if dataset.events:
        template = replace(dataset.events, columns=columns)
    else:
        template = FollowUp(
            dataset.subjects, np.zeros(len(none)), _last_visits(times, panel.starts, time), none, columns
        )
    if said.event is not None:
        template = replace(template, entry=np.zeros(len(none)))
    events = EventTimes(design, cohorts.parameters, _thetas(cohorts, design, said), template, times)
    if said.event_share is not None:
        events = _with_shares(cohorts, events, _shares(said.event_share, len(design.events)))
    return replace(cohorts, covariates=_with_columns(cohorts, design, template), follow_up=events)


def _with_columns(cohorts: Cohorts, design: Design, known: FollowUp | None) -> pd.DataFrame:
    """The markers' covariates, and those that only a hazard reads."""
    owner, columns = cohorts.template.subject_of_row, known.columns if known else {}
    others = [name for name in columns if name not in cohorts.covariates]
    return cohorts.covariates.assign(
        **{name: as_column(columns[name][owner], design.event_variables[name]) for name in others}
    )


def _stated_design(cohorts: Cohorts, table: pd.DataFrame, said: Statement) -> Design:
    design, time = cohorts.design, _time(cohorts, said.time)
    specification = replace(
        design.specification, event=said.event, time=time, baseline="weibull", baseline_knots=None
    )
    formulas = parse_events(specification.event or (), design.parsed)
    if any(own.entry for own in formulas):
        raise ModelError(f"Delayed entry can be simulated only from a fit that has it. Write {_EXAMPLE}.")
    serial = [term for formula in design.parsed for term in formula.right.serial]
    lasting = [term.call.label for term in serial if term.name in WANDERING]
    if any(own.associations for own in formulas) and (lasting or not cohorts.model.layout.n_effects):
        raise ModelError(
            "A hazard follows a subject's curve, which is made of fixed and random terms. "
            + (f"It cannot follow {listed(lasting)}." if lasting else "Add a random term, such as (1 | id).")
        )
    used_as, firsts = event_uses(formulas), cohorts.template.starts[:-1]
    names = dict.fromkeys(
        n for own in formulas for factor in own.covariates.values() for n in factor.variables
    )
    for name in names:
        require_choice("covariate of the event", name, [str(own) for own in table.columns])
    read = {name: clean(name, table[name], need(used_as[name], table[name]), None) for name in names}
    variables = {name: design.variables[name] for name in curve_covariates(formulas, design.parsed, time)}
    variables |= {
        name: design.variables.get(name) or Variable.of(own.with_used_levels()) for name, own in read.items()
    }
    design = replace(
        design, specification=specification, learned=dict(design.learned), event_variables=variables
    )
    columns = subject_covariates(design, table, "keep")
    subjects = {name: replace(own, values=columns[name], missing=None) for name, own in read.items()}
    evaluator = evaluator_of(subjects, firsts, design.learned, training=True)
    events = (
        Event(own.name, 0, Baseline("weibull", np.inf), *hazard_columns(own, evaluator)[:2])
        for own in formulas
    )
    return replace(design, events=tuple(events))


def _time(cohorts: Cohorts, time: str | None) -> str:
    numbers = cohorts.covariates.select_dtypes("number")
    found = list(numbers.columns[numbers.groupby(cohorts.template.subject_of_row).nunique().max() > 1])
    if not found:
        raise ModelError(
            "An event needs a formula in which time is a number that changes from visit to visit."
        )
    if time is None and len(found) > 1:
        raise ModelError(f"Time could be {listed(map(repr, found), word='or')}. Say which, as time=.")
    require_choice("time", time := found[0] if time is None else time, found)
    return time


def _thetas(cohorts: Cohorts, design: Design, said: Statement) -> tuple[Floats, ...]:
    """What is not stated is as fitted, or else 0."""
    events, fitted = design.events, said.event is None
    terms = {event.name: (*[_INTERCEPT] * (not fitted), *event.columns) for event in events}
    given = stated.by_coefficient("hazards", {} if said.hazards is None else said.hazards, terms)
    if fitted:
        found = thetas(cohorts.parameters.arrays, len(events))
    else:
        if any(((name, _INTERCEPT) in given) == (said.event_share is not None) for name in terms):
            raise ModelError(
                "Say how common each event is in one way: by event_share, the share who have it by their last "
                f'visit, or by an "{_INTERCEPT}" in hazards.'
            )
        shapes = [1.0] * len(events) if said.event_shape is None else said.event_shape
        found = [
            np.r_[
                given.get((event.name, _INTERCEPT), 0.0) + np.log(shape),
                shape - 1,
                np.zeros(len(event.columns)),
            ]
            for event, shape in zip(
                events, stated.numbers("event_shape", shapes, len(events), 0.05), strict=True
            )
        ]
    for event, theta in zip(events, found, strict=True):
        for j, column in enumerate(event.columns, event.baseline.size):
            theta[j] = given.get((event.name, column), theta[j])
    return tuple(found)


def _last_visits(times: Floats, starts: Ints, time: str) -> Floats:
    """A subject who has no visit after 0 is followed until the first that anyone has."""
    if not (times > 0).any():
        raise ModelError(f"Events come after {time} = 0, and no visit does.")
    return np.maximum(np.maximum.reduceat(times, starts[:-1]), times[times > 0].min())


def _shares(given: Any, events: int) -> Floats:
    shares = stated.numbers("event_share", given, events)
    if (shares <= 0).any() or shares.sum() >= 1:
        raise ModelError(
            "event_share is the share of subjects who have each event by their last visit. "
            f"Each is above 0 and their sum is under 1, unlike {given!r}."
        )
    return shares


def _with_shares(cohorts: Cohorts, events: EventTimes, shares: Floats) -> EventTimes:
    """Set the intercepts so that these shares of a large, fixed sample have each event first."""
    from scipy.optimize import brentq

    end, rng = events.template.exit, np.random.default_rng(0)
    chosen = np.resize(rng.permutation(np.flatnonzero(end > 0)), _CALIBRATING)
    half = draw_level(cohorts.parameters.effects, cohorts.model.layout.effect_blocks, _CALIBRATING // 2, rng)
    effects = np.concatenate([half, half if cohorts.parameters.effects.skew.any() else -half])
    parts = (
        events.log_spans(chosen[i], end[chosen[i]], effects[i]) for i in batches(np.arange(_CALIBRATING))
    )
    coarse = [logsumexp(own.reshape(*own.shape[:2], 16, -1), axis=-1) for own in parts]
    logs = np.concatenate(coarse, axis=1)
    intercepts = np.log(shares) - np.median(logsumexp(logs, axis=-1), axis=1)

    def excess(intercept: float, c: int) -> float:
        intercepts[c] = intercept
        spans = np.exp((logs + intercepts[:, None, None]).clip(-LARGEST_LOG, LARGEST_LOG))
        total = spans.sum(axis=0)
        leaving = -np.diff(np.exp(-total.cumsum(axis=1)), prepend=1.0)
        return float((leaving * spans[c] / total).sum(axis=1).mean() - shares[c])

    reach = np.ptp(logs) + 50
    for _ in range(200):
        before = intercepts.copy()
        for c, near in enumerate(before):
            intercepts[c] = brentq(excess, near - reach, near + reach, args=(c,), xtol=1e-5)
        if len(shares) == 1 or np.abs(intercepts - before).max() < 1e-3:
            break
    moved = (np.r_[own[0] + shift, own[1:]] for shift, own in zip(intercepts, events.thetas, strict=True))
    return replace(events, thetas=tuple(moved))
