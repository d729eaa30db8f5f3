"""The analysis of completed values. It is linear in them, which is why conditional means can stand in for draws."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from longmix.design.expression import Column
from longmix.design.matrix import Matrix
from longmix.errors import DataError, ModelError
from longmix.io.cells import label
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats
from longmix.studies.dropout.completed import Completed
from longmix.studies.dropout.covariance import Conditioning, conditioning, padded, present

_RANK = 1e-10  # a share of the largest eigenvalue, of columns that were made orthonormal


class Analysis(Protocol):
    def estimates(self, parameters: Parameters, weights: Floats, values: Floats, shifts: Floats) -> Floats:
        """(sets + shifts, quantities): from each set of values, then the change that each shift of them makes.

        Both are (..., rows). Each subject counts `weights` times.
        """


@dataclass(frozen=True, eq=False)
class ByVisit:
    """At each visit, a regression on the arm and the subjects' covariates. Means are at the covariates' average."""

    columns: Floats  # (subjects, arms + covariates)
    mixing: Floats  # from the arms' means to the rows of one visit
    offsets: Floats | None  # (subjects, visits) like covariates, but their coefficient is 1

    @classmethod
    def of(cls, completed: Completed) -> "ByVisit":
        attendance = completed.attendance
        if len(completed.y) > attendance.seen.size:
            row = np.flatnonzero((np.diff(completed.owner) == 0) & (np.diff(completed.visit) == 0))[0]
            raise DataError(
                f"Subject {label(attendance.roster.subjects[completed.owner[row]])} has several values at visit "
                f"{label(attendance.visits[completed.visit[row]])!r}. An analysis by visit needs one."
            )
        arms = np.eye(len(attendance.arms.names))[attendance.arm]
        columns = np.hstack([arms / np.sqrt(arms.sum(axis=0).max()), _orthonormal(_main_effects(completed))])
        if _orthonormal(columns).shape[1] < columns.shape[1]:
            raise ModelError(
                f"{attendance.arms.by[0]!r} follows from the other covariates, so the arms cannot be compared at "
                "the same values of them."
            )
        return cls(columns, attendance.arms.mixing, _offsets(completed))

    def estimates(self, parameters: Parameters, weights: Floats, values: Floats, shifts: Floats) -> Floats:
        weighted, arms = self.columns.T * weights, self.mixing.shape[1]
        grid = (weighted.sum(axis=1) / weights.sum())[None].repeat(arms, axis=0)
        grid[:, :arms] = np.eye(arms) * self.columns[0, :arms].sum()
        rows = self.mixing @ np.linalg.lstsq(weighted @ self.columns, grid.T, _RANK)[0].T @ weighted
        if self.offsets is not None:
            values = values - (self.offsets - weights @ self.offsets / weights.sum()).ravel()
        every = np.concatenate([values, shifts])
        return (rows @ every.reshape(len(every), len(weights), -1)).mT.reshape(len(every), -1)


def _offsets(completed: Completed) -> Floats | None:
    dataset, attendance = completed.own, completed.attendance
    for term in dataset.design.parsed[0].right.offsets:
        if set(term.variables) & set(attendance.arms.by):
            raise ModelError(
                f"The offset {term.label} depends on the arm, so the arms cannot be compared at the same value of it."
            )
    return None if dataset.panel.offset is None else dataset.panel.offset[0].reshape(attendance.seen.shape)


def _main_effects(completed: Completed) -> Floats:
    """(subjects, columns) centred: each factor of the fixed terms that stays as it is within subjects."""
    dataset, attendance = completed.own, completed.attendance
    formula, steady = dataset.design.parsed[0], attendance.roster.constant.keys() - set(attendance.arms.by)
    every = [factor for term in formula.right.fixed for factor in term]
    factors = [factor for factor in every if set(factor.variables) <= steady]
    inside = {name for factor in every for name in factor.variables} & steady
    factors += map(Column, sorted(inside - {name for factor in factors for name in factor.variables}))
    first, n = dataset.panel.starts[:-1], dataset.panel.n_subjects
    evaluator = dataset.design.evaluator({name: own[first] for name, own in dataset.columns.items()}, n)
    matrix = Matrix({factor.label: evaluator.on(None, factor) for factor in factors})
    matrix.add(((), *((factor,) for factor in dict.fromkeys(factors))))
    columns = matrix.build(n).T
    return (columns - columns.mean(axis=0))[:, np.ptp(columns, axis=0) > 0]


def _orthonormal(columns: Floats) -> Floats:
    """With the same span."""
    basis, sizes, _ = np.linalg.svd(columns / np.linalg.norm(columns, axis=0), full_matrices=False)
    return basis[:, sizes > 1e-7]


@dataclass(frozen=True, eq=False)
class Slopes:
    """The model's own fixed effects by generalised least squares, so that at random they are the fit's."""

    panel: Panel
    x: Floats  # (subjects, places, coefficients), in units of the coefficients' errors
    covariance: Conditioning
    rows: Floats  # (quantities, coefficients)
    offsets: Floats  # (quantities,)

    @classmethod
    def of(cls, completed: Completed, rows: Floats, offsets: Floats, root: Floats) -> "Slopes":
        panel = completed.estimate.aliasing.reduce(completed.own.panel)
        covariance = conditioning(panel, completed.estimate.model.layout, present(panel))
        return cls(panel, padded(panel, panel.x[panel.fixed[0]].T @ root), covariance, rows @ root, offsets)

    def estimates(self, parameters: Parameters, weights: Floats, values: Floats, shifts: Floats) -> Floats:
        solved = (self.covariance.solve(parameters, self.x) * weights[:, None, None]).reshape(
            -1, self.x.shape[2]
        )
        known = 0.0 if self.panel.offset is None else self.panel.offset
        laid = padded(self.panel, np.vstack([values - known, shifts]).T).reshape(len(solved), -1)
        found = (
            self.rows @ np.linalg.lstsq(solved.T @ self.x.reshape(solved.shape), solved.T @ laid, _RANK)[0]
        )
        found[:, : len(values)] += self.offsets[:, None]
        return found.T
