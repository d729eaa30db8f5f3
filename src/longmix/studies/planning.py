"""Scenarios from stated parameters, or from a fit."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.build import apply, build
from longmix.design.formula import parse
from longmix.design.records import Dataset, Design, Outcome
from longmix.design.responses import resolve_families
from longmix.design.schedule import require_schedule
from longmix.errors import LongmixWarning, ModelError, listed, require_choice
from longmix.model.families import FAMILIES
from longmix.model.parameters import TAILS, Model, Parameters
from longmix.model.specification import Specification
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.results.population.groups import levels_of
from longmix.results.questions import require_covariate, times_of, visits_of
from longmix.results.roles import random_slopes, time_candidates, time_of
from longmix.studies import stated
from longmix.studies.cohorts import Cohorts
from longmix.studies.events.schedules import as_measured, uninterrupted
from longmix.studies.events.stated import Statement, with_events
from longmix.studies.overrides import overridden
from longmix.studies.randomising import in_every_arm, without_baseline_gap
from longmix.studies.scenario import Scenario
from longmix.studies.stated_families import stated_thresholds, with_further, with_levels

_USUAL_SUBJECTS = 200
_NO_EVENTS = Statement()
_SOURCE = "(fitted row)"
_DISPERSIONS = {name: family.dispersion for name, family in FAMILIES.items() if family.dispersion}


def from_statement(
    formula: str | Sequence[str],
    visits: Any,
    groups: Any,
    dropout: float,
    coefficients: Any,
    events: Statement = _NO_EVENTS,
    *,
    effects: Any = None,
    residuals: Any = None,
    tails: str = "visit",
    dispersion: Any = None,
    loadings: Any = None,
    thresholds: Any = None,
    zeros: Any = None,
    **model: Any,
) -> Scenario:
    require_choice("tails", tails, TAILS)
    specification = Specification.of(formula, **model)
    formulas = parse(specification.formulas)
    subject, centre, _, settled = formulas[0].hierarchy
    if centre and not settled and subject in (groups or {}):  # the centre's term was written last
        subject = centre
    table = stated.visit_table(subject, visits, groups, 2 if centre else 1)  # a centre needs several subjects
    named = resolve_families(formulas, specification.family)
    dataset = build(specification, stated.with_placeholders(table, formulas, named), checked=False)
    dataset = with_levels(dataset, thresholds := stated_thresholds(dataset, thresholds))
    design, families, layout = dataset.design, dataset.panel.families, dataset.design.model.layout
    others = stated.serial(layout.residuals, residuals, len(families))
    if loadings is not None and not layout.scaled:
        raise ModelError('loadings need several outcomes and structure="scaled".')
    parameters = Parameters(
        _coefficients(design, coefficients, 0.0),
        stated.level("effects", effects, layout.effect_blocks, layout.n_effects),
        stated.level("residuals", None if others else residuals, layout.residuals.blocks, len(families)),
        stated.numbers("loadings", loadings, len(families)) if layout.scaled else np.ones(len(families)),
        _dispersion(design, dispersion),
        others,
    )
    parameters = with_further(dataset, parameters, thresholds, zeros)
    shapes = stated.distribution(parameters.effects), stated.distribution(parameters.residuals)
    shaped = Model(families, layout, *shapes, tails)
    scenario = _scenario("Stated parameters.", dataset, shaped, parameters, dropout, table, events)
    if dropout:
        _check_time_order(dataset, design.level_variables, planned=True)
    return scenario


def from_estimate(
    estimate: Estimate,
    visits: Any = None,
    groups: Any = None,
    dropout: float = 0.0,
    coefficients: Any = None,
    events: Statement = _NO_EVENTS,
    randomised: str | None = None,
    **parts: Any,
) -> Scenario:
    """The estimates are the truth, but for the `parts` stated. The subjects are the fit's, unless visits are stated."""
    design, planned = estimate.design, visits is not None or groups is not None
    table = stated.visit_table(design.subject, visits, groups) if planned else None
    fitted = np.nan_to_num(estimate.aliasing.expand(estimate.point.coefficients))
    if randomised is None:
        dataset = estimate.data if table is None else _planned(design, table)
    else:
        table, dataset, fitted = _randomised(estimate, table, fitted, randomised, events.time)
        planned, events = True, events if events.event else replace(events, time=None)
    parameters = replace(estimate.typical, coefficients=_coefficients(design, coefficients or {}, fitted))
    model, parameters = _with_parts(dataset, estimate.model, parameters, **parts)
    description = f"The estimates of a fit to {estimate.usage.subjects:,} subjects."
    description += f" The arms of {randomised} are randomised afresh." * bool(randomised)
    description += f" Stated instead: {listed(parts)}." * bool(parts)
    description += " Some coefficients are stated instead." * bool(coefficients)
    description += (
        " Its random part is an intercept alone, whatever the formula says." * design.intercepts_only
    )
    if planned and not estimate.aliasing.kept.all():
        raise ModelError(
            "This fit has terms that are not estimable, so it says nothing of other visits. Remove them."
        )
    if dropout and not planned:
        dataset = _in_visit_order(estimate)
    scenario = _scenario(description, dataset, model, parameters, dropout, table, events)
    if dropout:
        _check_time_order(dataset, design.level_variables if planned else time_candidates(estimate), planned)
    return replace(scenario, warnings=estimate.unconverged_chains)


def on_visits(
    description: str,
    design: Design,
    table: pd.DataFrame,
    model: Model,
    parameters: Parameters,
    events: Statement,
) -> Scenario:
    """A model whose parameters are known, on a table of model subjects."""
    return _scenario(description, _planned(design, table), model, parameters, 0.0, table, events)


def _with_parts(
    dataset: Dataset,
    model: Model,
    parameters: Parameters,
    dispersion: Any = None,
    thresholds: Any = None,
    zeros: Any = None,
    **others: Any,
) -> tuple[Model, Parameters]:
    if fixed := [name for name in ("family", "structure", "zero_inflation") if name in others]:
        raise ModelError(
            f"A fit brings its own {listed(fixed)}, which gives its estimates their meaning. Fit the other model, or "
            "start from a formula."
        )
    if dispersion is not None:
        parameters = replace(parameters, dispersion=_dispersion(dataset.design, dispersion))
    if thresholds is not None or zeros is not None:
        cuts = {} if thresholds is None else stated_thresholds(dataset, thresholds)
        fitted, parameters = parameters.others, with_further(dataset, parameters, cuts, zeros)
        if any(own.shape != parameters.others[name].shape for name, own in fitted.items()):
            raise ModelError("Give as many thresholds as the fit has.")
    return overridden(dataset.design, model, parameters, **others)


def _randomised(
    estimate: Estimate, table: pd.DataFrame | None, fitted: Floats, arm: str, time: str | None
) -> tuple[pd.DataFrame, Dataset, Floats]:
    """Model subjects, each in every arm unless the table gives them one; and coefficients with no gap at time 0.

    Copies of the fitted subjects keep their missing cells and their limits of detection.
    """
    design, time, copied = estimate.design, time_of(estimate, time), table is None
    require_covariate(design, arm)
    if arm in estimate.averages.in_step:
        raise ModelError(f"{arm!r} changes within subjects, so it cannot be what is randomised.")
    levels = levels_of(estimate, arm, None)
    if table is None and design.events:
        raise ModelError(
            "This fit's visits stop at its subjects' events. To randomise afresh, state the visits."
        )
    if table is None:
        dataset = estimate.data
        owner, table = dataset.panel.subject_of_row, covariate_table(dataset).drop(columns=arm)
        table = table.assign(**{design.subject: owner, _SOURCE: np.arange(len(owner))})
        table = table.iloc[np.lexsort((times_of(dataset, time), owner))]
    if arm not in table:
        table = in_every_arm(table, design.subject, arm, levels)
    each = np.split(fitted, np.cumsum([len(outcome.fixed) for outcome in design.outcomes])[:-1])
    fitted = np.concatenate(without_baseline_gap(design, each, table, {arm: levels[0]}, time))
    dataset = _planned(design, table)
    if copied:
        dataset = as_measured(dataset, estimate.data.panel, table.pop(_SOURCE).to_numpy()[dataset.rows])
    return table, dataset, fitted


def _in_visit_order(estimate: Estimate) -> Dataset:
    """Dropout cuts a subject's last rows. Where a term of the model names the visit or the time, sort by that."""
    dataset, design = estimate.data, estimate.design
    panel, terms = dataset.panel, [term for f in design.parsed for term in f.right.serial]
    if (along := panel.visit if panel.time is None else panel.time) is None:
        return dataset
    if panel.time is None and len(names := terms[0].along.variables) == 1:
        design.visit_order(names[0], "dropout")
    rows = np.lexsort((along, panel.subject_of_row))
    columns = {name: values[rows] for name, values in dataset.columns.items()}
    return replace(dataset, panel=panel.take(rows, panel.starts), rows=dataset.rows[rows], columns=columns)


def _check_time_order(dataset: Dataset, times: list[str], planned: bool) -> None:
    """Dropout cuts a subject's last rows, so one of the numbers that may be time must never fall along them."""
    steps = dataset.covariates[times].select_dtypes("number").groupby(dataset.panel.subject_of_row).diff()
    steps = steps.loc[:, (steps.abs() > 0).any()]
    if steps.empty or not (steps < 0).any().all():
        return
    text = (
        "dropout needs each subject's visits in order of time, but some rows go back in "
        f"{listed(map(repr, steps))}."
    )
    # A number that goes both ways and has no random slope may be a measurement.
    if not planned and (not (steps > 0).any().all() or set(steps) & set(random_slopes(dataset.design))):
        raise ModelError(f"{text} Sort the table and fit again, or state the visits.")
    advice = "sort the visits" if planned else "sort the table and fit again"
    warnings.warn(f"{text} If that is time, {advice}.", LongmixWarning, stacklevel=4)


def _planned(design: Design, table: pd.DataFrame) -> Dataset:
    """New visits, with every outcome measured at each."""
    if any(len(formula.response.variables) > 1 for formula in design.parsed):
        raise ModelError("An outcome made of several columns can be simulated only on the visits of its fit.")
    dataset = apply(design, table, outcomes=False)
    if blank := [repr(name) for name, column in dataset.covariates.items() if column.isna().any()]:
        raise ModelError(
            f"The spread of a measurement depends on {listed(blank)}. Give it in visits or groups."
        )
    dataset = replace(dataset, panel=replace(dataset.panel, y=np.ones_like(dataset.panel.y)))
    require_schedule(dataset, training=False)
    return dataset


def _scenario(
    description: str,
    dataset: Dataset,
    model: Model,
    parameters: Parameters,
    dropout: float,
    planned: pd.DataFrame | None,
    events: Statement,
) -> Scenario:
    dataset = uninterrupted(dataset) if dataset.events else dataset
    design, panel = dataset.design, dataset.panel
    if not 0 <= stated.numbers("dropout", dropout, 1)[0] <= 1:
        raise ModelError(f"dropout is the share of subjects who leave early, from 0 to 1, not {dropout!r}.")
    cohorts = Cohorts(
        design, panel, covariate_table(dataset), model, parameters, float(dropout), centres=dataset.centres
    )
    if design.centre and events.given:
        raise ModelError(
            f"Events cannot be simulated beside the centres {design.centre!r}. Leave one of them out."
        )
    if design.centre and (panel.centre_of_subject < 0).any():
        raise ModelError(
            f'Say which centres there are, in visits or as groups={{"{design.centre}": range(12)}}.'
        )
    hazards: dict[str, dict[str, float]] = {}
    if events.given or design.events:
        cohorts = with_events(cohorts, dataset, planned, events)
    if cohorts.follow_up:
        design, hazards = cohorts.follow_up.design, cohorts.follow_up.truth
    cohorts(1, np.random.default_rng(0))  # refuse now what cannot be drawn
    truth = {
        outcome.name: {
            term: value
            for term, value in zip(outcome.fixed, parameters.coefficients[own].tolist(), strict=True)
            if term in _stated_terms(outcome)
        }
        for outcome, own in zip(design.outcomes, panel.coefficient_slices, strict=True)
    }
    said = replace(design.specification, censored=None, missing_codes=None)  # simulated values are all real
    subjects = panel.n_subjects * (1 if planned is None else max(_USUAL_SUBJECTS // panel.n_subjects, 1))
    return Scenario(
        description,
        said.formula,
        truth,
        subjects,
        cohorts,
        said.options,
        learned=design.learned,
        hazards=hazards,
    )


def covariate_table(dataset: Dataset) -> pd.DataFrame:
    """A categorical states an order of visits. So labels whose order of time is another go back to being text."""
    design = dataset.design
    text = [name for name, own in design.variables.items() if visits_of(design, name) != own.levels]
    unordered = [name for f in design.parsed for term in f.right.serial for name in term.along.variables]
    text += [
        name for name in unordered if design.variables[name].levels and not design.variables[name].categorical
    ]
    return dataset.covariates.astype(dict.fromkeys(text, object))


def _coefficients(design: Design, given: Any, rest: Floats | float) -> Floats:
    terms = {outcome.name: _stated_terms(outcome) for outcome in design.outcomes}
    places = [(outcome.name, term) for outcome in design.outcomes for term in outcome.fixed]
    values = np.full(len(places), rest)
    for place, value in stated.by_coefficient("coefficients", given, terms).items():
        values[places.index(place)] = value
    return values


def _stated_terms(outcome: Outcome) -> tuple[str, ...]:
    """An ordinal outcome's intercept is stated by its thresholds."""
    return outcome.fixed[FAMILIES[outcome.family].ordinal :]


def _dispersion(design: Design, given: Any) -> Floats:
    """One number, or one for each outcome that has a dispersion."""
    having = [outcome.family in _DISPERSIONS for outcome in design.outcomes]
    values = np.full(len(having), np.nan)
    if any(having):
        names = listed(
            f"the {_DISPERSIONS[o.family]} of {o.name}" for o in design.outcomes if o.family in _DISPERSIONS
        )
        values[having] = stated.numbers(f"dispersion, which is {names},", given, sum(having), least=1e-6)
    elif given is not None:
        raise ModelError(f"dispersion belongs to {listed(_DISPERSIONS)} outcomes, and this model has none.")
    return values
