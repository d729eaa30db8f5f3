"""Every variance, covariance, correlation, loading and dispersion of a model, as a table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from longmix.design.effects import of_centre
from longmix.model.blocks import Block, Interval, Quantity
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats
from longmix.results import informants
from longmix.results.estimate import Problem

_STEP = 1e-6  # of a standard error


class Row(NamedTuple):
    level: str  # "centre", "subject", "process", "visit", "residual" or "spread"
    kind: str  # "variance", "covariance", "correlation", "loading", or a family's own parameter
    outcome: str
    term: str
    other_outcome: str
    other_term: str
    a: int
    b: int


def variance_rows(problem: Problem) -> list[Row]:
    return [
        _row(block, quantity, problem) for block in _tabled(problem) for quantity in block.quantities
    ] + _redundant(problem)


def variance_labels(problem: Problem) -> pd.DataFrame:
    return pd.DataFrame(variance_rows(problem)).drop(columns=["a", "b"])


def variance_values(problem: Problem, parameters: Parameters) -> Floats:
    """(..., rows). NaN where there is nothing to estimate."""
    blocks = _tabled(problem)
    values = [b.report(own) for b, own in zip(blocks, parameters.values(blocks), strict=True)]
    return np.concatenate(
        [*values, np.full((*values[0].shape[:-1], len(_redundant(problem))), np.nan)], axis=-1
    )


def delta_variances(problem: Problem, point: Parameters, errors: Parameters) -> pd.DataFrame:
    """With delta-method standard errors. A value on the boundary has none."""
    blocks = _tabled(problem)
    parts = zip(blocks, point.values(blocks), errors.values(blocks), strict=True)
    rows = [row for part in parts for row in _estimates(*part, problem)]
    rows += [(*[np.nan] * 4, "not estimable: redundant")] * len(_redundant(problem))
    return variance_labels(problem).join(
        pd.DataFrame(rows, columns=["estimate", "se", "lower", "upper", "note"])
    )


def _tabled(problem: Problem) -> list[Block]:
    """A posterior's skews and tails are in its table of parameters. Here they count towards the variances."""
    return [
        block for block in problem.blocks if block.level and block.labels and block.kind not in ("skew", "df")
    ]


def _redundant(problem: Problem) -> list[Row]:
    """The random effects that the formula names and the model leaves out."""
    own = ((outcome.name, term) for outcome in problem.design.outcomes for term in outcome.redundant)
    return [_at_its_level(Row("subject", "variance", *label, "", "", -1, -1), problem) for label in own]


def _row(block: Block, quantity: Quantity, problem: Problem) -> Row:
    a, b = quantity.members[0], quantity.members[-1]
    other = block.labels[b] if len(quantity.members) > 1 else ("", "")
    return _at_its_level(Row(block.level, quantity.kind, *block.labels[a], *other, a, b), problem)


def _at_its_level(row: Row, problem: Problem) -> Row:
    """The effects of centres and of subjects share one block, and their names tell them apart."""
    if not (
        problem.design.centre
        and row.level == "subject"
        and row.term.endswith(ending := of_centre(problem.design.centre))
    ):
        return row
    return row._replace(
        level="centre", term=row.term.removesuffix(ending), other_term=row.other_term.removesuffix(ending)
    )


def _estimates(block: Block, value: Floats, errors: Floats, problem: Problem) -> list[tuple[object, ...]]:
    reported, up, down = (block.report(at) for at in (value, value + _STEP * errors, value - _STEP * errors))
    up, down = (np.where(np.isinf(own), np.nan, own) for own in (up, down))
    rows: list[tuple[object, ...]] = []
    for quantity, own, se, boundary in zip(
        block.quantities,
        reported,
        np.linalg.norm(up - down, axis=0) / (2 * _STEP),
        block.on_boundary(reported),
        strict=True,
    ):
        reasons = {
            "a variance is zero": np.isnan(own),
            "the reference": quantity.kind == "loading" and se == 0,
            "on the boundary": boundary,
            "no error: the fit holds it fixed": se == 0,
        }
        note = quantity.uninformed or next((reason for reason, holds in reasons.items() if holds), "")
        if note or np.isnan(se):
            limits = np.full(2, np.nan)
        elif quantity.interval == "variance":
            limits = _variance_interval(own, se, problem, _units(block, quantity, problem))
        else:
            limits = _INTERVALS[quantity.interval](own, se, problem)
        rows.append((own, np.nan if note else se, *limits, note))
    return rows


def _units(block: Block, quantity: Quantity, problem: Problem) -> int:
    """The centres, or the subjects, from whom a variance is estimated."""
    if _row(block, quantity, problem).level == "centre":
        return problem.usage.centres
    return problem.informants.get(informants.key(block.name, quantity.members[0]), problem.usage.subjects)


def _variance_interval(value: float, se: float, problem: Problem, units: int) -> Floats:
    """The estimate is a mean square less a noise term, so a shifted chi-square describes it.

    That is Satterthwaite's interval for a well-determined variance, and stays finite for one near zero.
    """
    df = max(units - 1, 2 * (value / se) ** 2)
    ratios = df / special.chdtri(df, problem.confidence.ends)
    return np.maximum(value + se * np.sqrt(df / 2) * (ratios - 1), 0.0)


def _dispersion_interval(value: float, se: float, problem: Problem) -> Floats:
    """Symmetric in 1 / sqrt(value), so the upper limit is infinite where no extra spread cannot be ruled out."""
    roots = 1 - problem.confidence.sides * se / value / 2
    return np.array([value / root**2 if root > 0 else np.inf for root in roots])


_INTERVALS: dict[Interval, Callable[[float, float, Problem], Floats]] = {
    "symmetric": lambda value, se, of: value + of.confidence.sides * se,
    "correlation": lambda value, se, of: np.tanh(
        np.arctanh(value) + of.confidence.sides * se / (1 - value**2)
    ),
    "ratio": lambda value, se, of: value * np.exp(np.clip(of.confidence.sides * se / value, -700, 700)),
    "dispersion": _dispersion_interval,
}
