"""Simulated cohorts: from a preset, from a fit, or from stated parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from longmix.api.result import Result, announce
from longmix.errors import ModelError, listed
from longmix.studies import planning
from longmix.studies.events.stated import Statement
from longmix.studies.presets import preset
from longmix.studies.scenario import Scenario


def simulate(source: Any, subjects: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
    """One simulated cohort, a row per visit.

    `source` is a preset ("transplant", "ckd", "skew", "trial", "dialysis", "mmrm" or "registry"), a fit,
    a posterior,
    or a `scenario`.
    """
    truth = scenario_of(source)
    announce(truth.warnings)
    return truth.simulate(subjects, seed=seed)


def scenario(
    source: Any,
    *,
    visits: Any = None,
    groups: Mapping[str, Sequence[Any]] | None = None,
    dropout: float = 0.0,
    coefficients: Mapping[Any, Any] | None = None,
    effects: Any = None,
    residuals: Any = None,
    tails: str | None = None,
    dispersion: Any = None,
    loadings: Sequence[float] | None = None,
    thresholds: Any = None,
    zeros: Mapping[Any, Any] | None = None,
    family: str | Mapping[str, str] | None = None,
    zero_inflation: str | Mapping[str, str] | None = None,
    structure: str | None = None,
    event: str | Sequence[str] | None = None,
    hazards: Mapping[Any, Any] | None = None,
    event_share: float | Sequence[float] | None = None,
    event_shape: float | Sequence[float] | None = None,
    time: str | None = None,
    randomised: str | None = None,
    process: Mapping[str, float] | None = None,
    spread: Mapping[Any, Any] | None = None,
) -> Scenario:
    """A truth to simulate from, for `simulate` and `study`.

    Parameters
    ----------
    source
        A formula. Or a fit or posterior, whose estimates are the truth; whatever else is stated takes their
        place, but for the family and structure.
    visits
        Every subject's visits, such as {"years": [0, 1, 2]}. Or a table of model subjects, with their ids.
    groups
        Covariates of a subject, such as {"arm": ["control", "treated"]}. Each combination is equally common.
    dropout
        The share of subjects who leave before their last visit, at random.
    coefficients
        {term: value}, or {outcome: {term: value}}, on the link scale. The rest are 0, or as fitted.
    effects, residuals
        SDs, or a dict with "sd" and "correlation". With "skew" or "df", give "scale" in place of "sd".
        Under a covariance over visits, the residuals' are those of its structure. sp_exp takes "sd" and "range".
    tails
        Whether each "visit" or each "subject" has a tail weight, for residuals with df.
    dispersion
        The own parameter of each outcome whose family has one, such as a shape or a theta.
    loadings
        One for each outcome, under structure="scaled".
    thresholds
        Of an ordinal outcome, whose levels are then 1, 2, 3 and so on: a rising list, or {outcome: list}.
    zeros
        The coefficients of `zero_inflation`, as log odds, in the forms that `coefficients` takes.
    family, zero_inflation, structure
        As in `fit`.
    event
        What ends a subject's visits, such as "Surv(exit, left) ~ arm + value(egfr)". A list gives competing events.
    hazards
        {term: log hazard ratio}, or {event: {term: log hazard ratio}}. The rest are 0.
    event_share
        The share of subjects who have each event by their last visit, if none drops out at random.
        Or put an "(Intercept)" in `hazards`.
    event_shape
        Of each event's Weibull hazard. By default it is 1, a constant one.
    time
        The covariate that measures time. By default, the one number that changes within subjects.
    randomised
        With a fit, the arm's column. Every subject is then in each arm, and the arms start level at time 0.
    process, spread
        With a fit: the "sd" and "range" of its process in time, and {term: value} of its formula for sigma.
    """
    options = {"effects": effects, "residuals": residuals, "tails": tails, "dispersion": dispersion}
    options |= {"loadings": loadings, "family": family, "structure": structure}
    options |= {"thresholds": thresholds, "zeros": zeros, "zero_inflation": zero_inflation}
    given = {name: value for name, value in options.items() if value is not None}
    events = Statement(event, hazards, event_share, event_shape, time)
    of_fits: dict[str, Any] = {"randomised": randomised, "process": process, "spread": spread}
    of_fits = {name: value for name, value in of_fits.items() if value is not None}
    if not isinstance(source, Result):
        if of_fits:
            raise ModelError(f"{listed(of_fits)} can only change a fit. Start from one, not from a formula.")
        return planning.from_statement(source, visits, groups, dropout, coefficients, events, **given)
    truth = planning.from_estimate(
        source.estimate, visits, groups, dropout, coefficients, events, **given | of_fits
    )
    return replace(truth, basis={"The source": source.estimate})


def scenario_of(source: Any) -> Scenario:
    if isinstance(source, Scenario):
        return source
    if isinstance(source, Result):
        return scenario(source)
    if not isinstance(source, str) or "~" in source:
        raise ModelError(
            "Simulate from a preset's name, a fit, a posterior, or longmix.scenario(formula, ...)."
        )
    return preset(source)
