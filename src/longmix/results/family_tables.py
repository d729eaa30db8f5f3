"""The families' further parameters as tables: the thresholds of an ordinal outcome, and the extra zeros of a count."""

from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.linalg import null_space

from longmix.errors import ModelError
from longmix.likelihood.optimum import Optimum
from longmix.model.families import Ordinal
from longmix.model.parameters import Parameters, further_name
from longmix.model.zeros import Inflated, has_none
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate, Problem

UNBOUNDED = "no finite estimate"


def threshold_labels(problem: Problem) -> pd.DataFrame:
    rows = [
        (problem.names[k], f"{low}|{high}")
        for k, family in _ordinal(problem).items()
        for low, high in pairwise(family.levels)
    ]
    return pd.DataFrame(rows, columns=["outcome", "term"])


def threshold_values(problem: Problem, parameters: Parameters) -> Floats:
    """(..., thresholds)"""
    coefficients = problem.aliasing.expand(parameters.coefficients)
    each = (
        np.moveaxis(family.cuts(parameters.own(k)), 0, -1) - coefficients[..., [intercept]]
        for (k, family), intercept in zip(
            _ordinal(problem).items(), np.flatnonzero(~problem.reported), strict=True
        )
    )
    return np.concatenate([coefficients[..., :0], *each], axis=-1)


def require_thresholds(problem: Problem) -> None:
    if not _ordinal(problem):
        raise ModelError('This model has no thresholds: they belong to family="ordinal".')


def thresholds(estimate: Estimate, optimum: Optimum) -> pd.DataFrame:
    """With Wald intervals. Where separation leaves the intercept without an error, they have none."""
    require_thresholds(estimate)
    point, errors, se = optimum.parameters, optimum.errors, []
    changes = estimate.aliasing.expand(errors.coefficients)[:, ~estimate.reported]
    known = estimate.aliasing.expand(estimate.combine(np.eye(len(point.coefficients)))["se"])[
        ~estimate.reported
    ]
    for k, change, error in zip(_ordinal(estimate), changes.T, known, strict=True):
        gaps = np.exp(point.own(k))[:, None] * errors.own(k)
        se.append(np.linalg.norm(np.cumsum([-change, *gaps], axis=0), axis=1) + 0 * error)
    columns = estimate.confidence.wald(threshold_values(estimate, point), np.concatenate(se))
    return threshold_labels(estimate).assign(**columns).drop(columns="p")


def zero_labels(problem: Problem) -> pd.DataFrame:
    rows = [
        (problem.names[k], term) for k, family in _inflated(problem).items() for term in family.further_terms
    ]
    return pd.DataFrame(rows, columns=["outcome", "term"])


def zero_values(problem: Problem, parameters: Parameters) -> Floats:
    """(..., coefficients) in the data's units. With no extra zeros, the intercept is infinite and the rest NaN."""
    found = [parameters.coefficients[..., :0]]
    for k, family in _inflated(problem).items():
        own, none = parameters.others[further_name(family, k)], [-np.inf] + [np.nan] * len(family.columns)
        found.append(np.where(has_none(own.T)[..., None], none, own @ family.unscaling.T))
    return np.concatenate(found, axis=-1)


def zero_table(problem: Problem, optimum: Optimum) -> pd.DataFrame:
    """With Wald tests and intervals. The fit holds a direction that runs to infinity, so no error lies along it."""
    if not (inflated := _inflated(problem)):
        raise ModelError('This model has no extra zeros. A count gets them from zero_inflation="~ 1".')
    se, notes = [], []
    for k, family in inflated.items():
        errors, rows = optimum.errors.others[further_name(family, k)], family.unscaling
        held = null_space(
            np.vstack([errors, np.zeros(len(rows))]), 1e-8 / (1 + float(np.linalg.norm(errors)))
        )
        unbounded = np.linalg.norm(rows @ held, axis=1) > 1e-6 * np.linalg.norm(rows, axis=1)
        none = has_none(optimum.parameters.further(k))
        se.append(np.where(unbounded | none, np.nan, np.linalg.norm(errors @ rows.T, axis=0)))
        notes.append(np.where(none, "no extra zeros", np.where(unbounded, UNBOUNDED, "")))
    note = np.concatenate(notes)
    values = np.where(note == UNBOUNDED, np.nan, zero_values(problem, optimum.parameters))
    table = zero_labels(problem).assign(**problem.confidence.wald(values, np.concatenate(se)), note=note)
    return table.assign(p=table["p"].where(table["term"] != "(Intercept)"))


def family_record(estimate: Estimate, optimum: Optimum) -> dict[str, pd.DataFrame]:
    """Those of the two tables that the model has."""
    found = {"thresholds": thresholds(estimate, optimum)} if _ordinal(estimate) else {}
    return found | ({"zero_inflation": zero_table(estimate, optimum)} if _inflated(estimate) else {})


def _ordinal(problem: Problem) -> dict[int, Ordinal]:
    return {k: family for k, family in enumerate(problem.model.families) if isinstance(family, Ordinal)}


def _inflated(problem: Problem) -> dict[int, Inflated]:
    return {k: family for k, family in enumerate(problem.model.families) if isinstance(family, Inflated)}
