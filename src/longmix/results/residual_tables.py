"""The residual model of a fit as tables: the covariance over visits, and the coefficients of the spread."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from longmix.errors import ModelError, listed
from longmix.model.blocks import Label
from longmix.model.parameters import Parameters
from longmix.model.visits import VisitCovariance
from longmix.numerics.arrays import Bools, Floats
from longmix.results.estimate import Problem
from longmix.results.variances import variance_rows, variance_values

if TYPE_CHECKING:
    from longmix.results.likelihood import LikelihoodEstimate

_ROUNDING = 1e-9  # in an eigenvalue of correlations. The search puts a fit exactly on its boundary.


class VisitMatrix(NamedTuple):
    """That of one outcome in one group."""

    term: VisitCovariance
    outcome: str
    group: str  # blank if there are no groups
    covariance: Floats

    @property
    def whose(self) -> str:
        return self.outcome + f" in {self.group}" * bool(self.group)

    @property
    def correlation(self) -> Floats:
        """NaN for a visit with no variance."""
        sd = np.sqrt(
            np.where(
                self.covariance.diagonal() > 1e-20 * self.covariance.max(), self.covariance.diagonal(), np.nan
            )
        )
        return np.clip(self.covariance / sd / sd[:, None], -1, 1)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(np.linalg.eigvalsh(np.nan_to_num(self.correlation)) > _ROUNDING))


def visit_matrices(problem: Problem, point: Parameters) -> list[VisitMatrix]:
    return [
        VisitMatrix(term, problem.names[term.outcome], group, matrix)
        for term in problem.model.layout.residuals.covariances
        for group, matrix in zip(term.groups or [""], term.matrices(point.arrays), strict=True)
    ]


def visit_covariance(problem: Problem, point: Parameters) -> pd.DataFrame:
    """A row for each outcome, group and visit, and a column for each visit."""
    if not (matrices := visit_matrices(problem, point)):
        raise ModelError(
            "This model has no covariance over visits, such as us(visit | id). See its variances."
        )
    visits = list(matrices[0].term.visits)
    rows = [(own.outcome, own.group or "all", visit) for own in matrices for visit in visits]
    index = pd.MultiIndex.from_tuples(rows, names=["outcome", "group", "visit"])
    return pd.DataFrame(np.vstack([own.covariance for own in matrices]), index, visits)


def singular_residuals(problem: Problem, point: Parameters) -> Iterator[str]:
    """A clause for each covariance over visits or in time that has less than full rank."""
    for own in visit_matrices(problem, point):
        visits, correlation = np.array(own.term.visits), own.correlation
        if (rank := own.rank) < len(visits):
            pairs = np.argwhere(np.triu(np.abs(correlation) > 1 - _ROUNDING, 1))
            causes = [f"{visit} has no variance" for visit in visits[np.isnan(correlation.diagonal())]]
            causes += [
                f"{visits[j]} and {visits[k]} have a correlation of {correlation[j, k]:.0f}" for j, k in pairs
            ]
            yield f"the covariance over visits of {own.whose} has rank {rank} of {len(visits)}" + (
                f" ({listed(causes, most=3)})" if causes else ""
            )
    for process in problem.model.layout.residuals.processes:
        if process.kind.stationary:
            variance, rate = (point.arrays[name] for name in process.names)
            if ((variance > 0) & (rate == 0)).any():
                name = problem.names[process.outcome]
                yield f"the {process.name}() of {name} has an infinite range, which is a correlation of 1"


def powered_names(problem: Problem) -> list[str]:
    """The outcomes whose residual SD is a power of their level."""
    return [
        name for name, family in zip(problem.names, problem.model.families, strict=True) if family.powered
    ]


def spread(estimate: "LikelihoodEstimate") -> pd.DataFrame:
    """Wald tests and intervals. There is an intercept for each of an outcome's residual variances."""
    point, errors = estimate.identified, estimate.optimum.errors
    values, variance = variance_values(estimate, point), _is_variance(estimate)
    changes = variance_values(estimate, errors) / np.where(
        variance, 2 * np.where(values, values, np.nan), 1.0
    )
    se = np.linalg.norm(_combined(estimate, changes), axis=0)
    logs = spread_values(estimate, point)
    columns = estimate.confidence.wald(logs, np.where((se > 0) & np.isfinite(logs), se, np.nan))
    table = spread_labels(estimate).assign(**columns)
    return table.assign(p=table["p"].mask(table["term"].str.startswith("(Intercept)")))


def spread_labels(problem: Problem) -> pd.DataFrame:
    return pd.DataFrame([label for label, *_ in _spread_terms(problem)], columns=["outcome", "term"])


def spread_values(problem: Problem, parameters: Parameters) -> Floats:
    """(..., rows of `spread_labels`), from parameters with normal levels."""
    values = variance_values(problem, parameters)
    logs = np.log(np.where(values > 0, values, np.nan)) / 2
    return _combined(problem, np.where(_is_variance(problem), logs, values))


def _is_variance(problem: Problem) -> Bools:
    return np.array([row.kind == "variance" for row in variance_rows(problem)])


def _combined(problem: Problem, values: Floats) -> Floats:
    """`values` are those of the table of variances, with log SDs in place of variances."""
    each = (values[..., places] @ weights[:, None] for _, places, weights in _spread_terms(problem))
    return np.concatenate([values[..., :0], *each], axis=-1)


def _spread_terms(problem: Problem) -> Iterator[tuple[Label, list[int], Floats]]:
    """Each as a weighted sum of some rows of the table of variances."""
    residuals, rows = problem.model.layout.residuals, variance_rows(problem)
    for k in (k for k, family in enumerate(problem.model.families) if family.normal or family.powered):
        name, term = problem.names[k], residuals.replacing(k)
        level = "residual" if term is None else "visit" if isinstance(term, VisitCovariance) else "process"
        centre = np.array(next((own.centre for own in residuals.spreads if own.outcome == k), ()))
        variances, slopes = (
            [j for j, row in enumerate(rows) if (row.outcome, row.level, row.kind) == (name, *wanted)]
            for wanted in ((level, "variance"), ("spread", "log sd"))
        )
        for j in variances:
            label = rows[j].term.removesuffix("sp_exp").rstrip(", ")
            yield (name, "(Intercept)" + f" {label}" * bool(label)), [j, *slopes], np.r_[1.0, -centre]
        yield from (((name, rows[j].term), [j], np.ones(1)) for j in slopes)
