"""Contrasts of the coefficients, joint tests of terms, and effects as ratios."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from longmix.design.formula import canonical
from longmix.design.records import Outcome
from longmix.errors import ModelError, require_choice, suggestion
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate, Problem
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.request import PLAIN, Request


def contrast(estimate: Estimate, weights: Any, outcome: str | None, request: Request = PLAIN) -> pd.DataFrame:
    names, rows = _contrast_rows(estimate, weights, outcome)
    used = [dict.fromkeys(np.array(estimate.labels["outcome"])[row != 0]) for row in rows]
    table = request.columns(estimate, rows, np.zeros(len(rows)), np.ones(len(rows), dtype=bool))
    table.insert(0, "contrast", names)
    table.insert(0, "outcome", [", ".join(own) for own in used])
    return request.finished(estimate, table)


def covariance(estimate: Estimate) -> pd.DataFrame:
    """Labelled by term; or by outcome and term, where there are several. A term with no error has NaN."""
    kept, size = estimate.aliasing.kept, len(estimate.aliasing.kept)
    unknown = np.isnan(estimate.combine(np.eye(kept.sum()))["se"])
    matrix = np.full((size, size), np.nan)
    matrix[np.ix_(kept, kept)] = np.where(unknown | unknown[:, None], np.nan, estimate.covariance)
    labels = pd.MultiIndex.from_frame(pd.DataFrame(estimate.reported_labels))
    index = labels if len(estimate.names) > 1 else labels.get_level_values("term")
    matrix = matrix[np.ix_(estimate.reported, estimate.reported)]
    return pd.DataFrame((matrix + matrix.T) / 2, index, index)


def ratios(problem: Problem, table: pd.DataFrame) -> pd.DataFrame:
    """The rows of a coefficient table whose link is a log or a logit, exponentiated."""
    measure = table["outcome"].map(
        {n: f.ratio for n, f in zip(problem.names, problem.model.families, strict=True)}
    )
    with np.errstate(over="ignore"):
        values = np.exp(table[["estimate", "lower", "upper"]]).rename(columns={"estimate": "ratio"})
    measure = measure.mask(measure.notna() & (table["term"] == "(Intercept)"), "baseline")
    out = pd.concat([table[["outcome", "term"]], values], axis=1).assign(measure=measure)
    return out[measure.notna()].reset_index(drop=True)


def test_terms(
    estimate: LikelihoodEstimate, terms: str | Sequence[str] | None, outcome: str | None
) -> pd.DataFrame:
    """One row for each outcome that has the terms, then one across them. Without terms, that for every term."""
    outcomes = _chosen(estimate, outcome)
    if terms is None:
        every = dict.fromkeys(term for o in outcomes for term in o.terms if term != "(Intercept)")
        if not every:
            raise ModelError("The model has no term to test but its intercept.")
        return pd.concat([test_terms(estimate, term, outcome) for term in every], ignore_index=True)
    terms = list(terms) if pd.api.types.is_list_like(terms) else [terms]  # type: ignore[list-item]
    if not terms or not all(isinstance(term, str) for term in terms):
        raise ModelError('Name at least one term to test, such as "arm:month".')
    found = [_term_positions(outcomes, term) for term in terms]
    rows = {o.name: _term_rows(estimate, o, [own.get(o.name, ()) for own in found]) for o in outcomes}
    rows = {name: own for name, own in rows.items() if any(name in positions for positions in found)}
    if len(rows) > 1:
        rows["all outcomes" if "all" in rows else "all"] = np.vstack(list(rows.values()))
    label = " + ".join(terms)
    return pd.DataFrame(
        [{"outcome": name, "term": label} | _joint(estimate, own) for name, own in rows.items()]
    )


def test_contrasts(estimate: LikelihoodEstimate, weights: Any, outcome: str | None) -> pd.DataFrame:
    names, rows = _contrast_rows(estimate, weights, outcome)
    if not estimate.aliasing.estimable(rows).all():
        raise ModelError("One of these contrasts is not estimable: it involves an aliased term.")
    return pd.DataFrame([{"term": "; ".join(names)} | joint_test(estimate, rows)])


def joint_test(estimate: LikelihoodEstimate, rows: Floats) -> dict[str, float]:
    """That some estimable combinations of all the coefficients are zero."""
    rows = rows[:, estimate.aliasing.kept]
    return _joint(estimate, rows / np.linalg.norm(rows @ estimate.inference.root, axis=1)[:, None])


def _joint(estimate: LikelihoodEstimate, rows: Floats) -> dict[str, float]:
    if len(rows) == 0 or np.isnan(estimate.combine(rows)["se"]).any():
        return f_test(np.nan, len(rows), np.nan)
    return f_test(*estimate.inference.joint(rows, rows @ estimate.point.coefficients))


def f_test(f: float, rank: int, df: float) -> dict[str, float]:
    """Past a billion degrees of freedom, the chi-square's tail has more correct digits than scipy's of the F."""
    p = special.chdtrc(rank, rank * f) if df > 1e9 else special.fdtrc(rank, df, f)
    return {"f": f, "df_numerator": rank, "df_denominator": df, "p": p}


def _term_positions(outcomes: list[Outcome], term: str) -> dict[str, tuple[int, ...]]:
    found = {}
    for outcome in outcomes:
        try:
            found[outcome.name] = outcome.term(term)
        except ModelError:
            continue
    if not found:
        raise ModelError(
            f"There is no term {term!r}. {suggestion(term, [t for o in outcomes for t in o.terms])}"
        )
    return found


def _term_rows(estimate: LikelihoodEstimate, outcome: Outcome, positions: list[tuple[int, ...]]) -> Floats:
    """Rows that pick the terms' kept columns, scaled so that the outcome's units drop out."""
    chosen = np.zeros(len(estimate.aliasing.kept), dtype=bool)
    chosen[[_first(estimate, outcome) + position for own in positions for position in own]] = True
    rows = np.eye(len(estimate.point.coefficients))[chosen[estimate.aliasing.kept]]
    return rows / (np.linalg.norm(rows @ estimate.inference.root) or 1.0)


def _contrast_rows(problem: Problem, weights: Any, outcome: str | None) -> tuple[list[str], Floats]:
    """From a mapping, a list of mappings, or numbers for all the coefficients."""
    if isinstance(weights, Mapping | pd.Series):
        weights = [dict(weights)]
    elif isinstance(weights, pd.DataFrame):
        weights = weights.to_dict("records")
    elif isinstance(weights, list | tuple):
        weights = [dict(one) if isinstance(one, pd.Series) else one for one in weights]
    size = int(problem.reported.sum())
    try:
        if len(weights) and all(isinstance(one, Mapping) for one in weights):
            named = [
                (_spelled(one), row[problem.reported])
                for one in weights
                for row in _named_rows(problem, one, outcome)
            ]
            names, rows = [name for name, _ in named], np.array([row for _, row in named])
        else:
            rows = np.atleast_2d(np.asarray(weights, dtype=float))
            names = [f"row {number + 1}" for number in range(len(rows))]
            if outcome is not None:
                raise ModelError("`outcome` goes with named weights. A row of numbers covers every outcome.")
    except (TypeError, ValueError):
        raise ModelError(
            'A contrast needs numbers as weights, such as {"month": 1, "arm:month": 1}.'
        ) from None
    if rows.ndim != 2 or rows.shape[1] != size:
        raise ModelError(f"A contrast needs one weight for each of the {size} rows of `coefficients`.")
    if not (np.isfinite(rows).all() and rows.any(axis=1).all()):
        raise ModelError("A contrast's weights must be finite, and not all zero.")
    return names, rows @ np.eye(len(problem.reported))[problem.reported]


def _named_rows(problem: Problem, weights: Mapping[Any, float], outcome: str | None) -> list[Floats]:
    """Keys that name their outcome give one row. Bare terms give a row for each outcome that has them all."""
    if all(isinstance(key, tuple) and len(key) == 2 for key in weights):
        return [_row(problem, weights)]
    outcomes = _chosen(problem, outcome)
    having = [o for o in outcomes if all(_position(o, term) is not None for term in weights)] or outcomes[:1]
    return [_row(problem, {(o.name, term): weight for term, weight in weights.items()}) for o in having]


def _row(problem: Problem, weights: Mapping[Any, float]) -> Floats:
    row = np.zeros(len(problem.aliasing.kept))
    for (name, term), weight in weights.items():
        (outcome,) = _chosen(problem, name)
        if (position := _position(outcome, term)) is None:
            raise ModelError(f"{name} has no coefficient {term!r}. {suggestion(term, outcome.fixed)}")
        if not problem.reported[_first(problem, outcome) + position]:
            raise ModelError(f"The ordinal outcome {name} has no intercept. Its thresholds take that place.")
        row[_first(problem, outcome) + position] += float(weight)
    return row


def _position(outcome: Outcome, term: object) -> int | None:
    """However it is spaced, and in whatever order an interaction's parts come."""
    if term in outcome.fixed:
        return outcome.fixed.index(term)
    parts, known = str(term).split(":"), [sorted(name.split(":")) for name in outcome.fixed]
    spellings = (sorted(parts), sorted(map(canonical, parts)))
    return next((known.index(one) for one in spellings if one in known), None)


def _spelled(weights: Mapping[Any, float]) -> str:
    parts = []
    for key, weight in weights.items():
        if weight == 0:
            continue
        name = f"{key[0]} {key[1]}" if isinstance(key, tuple) else key
        parts.append(
            f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} * '}{name}"
        )
    return " ".join(parts).removeprefix("+ ")


def _chosen(problem: Problem, outcome: str | None) -> list[Outcome]:
    if outcome is not None:
        require_choice("outcome", outcome, problem.names)
    return [own for own in problem.design.outcomes if outcome in (None, own.name)]


def _first(problem: Problem, outcome: Outcome) -> int:
    outcomes = problem.design.outcomes
    return sum(len(other.fixed) for other in outcomes[: outcomes.index(outcome)])
