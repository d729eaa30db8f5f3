"""Arms as randomisation makes them on average: with the same covariates, and the same mean at time 0."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.build import apply
from longmix.design.records import Design
from longmix.design.visit_order import at_time_zero
from longmix.errors import ModelError
from longmix.numerics.arrays import Floats
from longmix.results.questions import is_stepped


def in_every_arm(table: pd.DataFrame, subject: str, arm: str, levels: Sequence[Any]) -> pd.DataFrame:
    """A copy of each subject's rows in each arm, under new ids."""
    owner, places = pd.factorize(table[subject])[0], np.arange(len(levels)).repeat(len(table))
    values = pd.Categorical(levels, levels) if isinstance(levels[0], str) else np.array(levels)
    copies = pd.concat([table] * len(levels), ignore_index=True)
    copies[subject], copies[arm] = np.tile(owner, len(levels)) * len(levels) + places + 1, values[places]
    return copies.sort_values(subject, kind="stable", ignore_index=True)


def columns_and_offsets(design: Design, table: pd.DataFrame, k: int = 0) -> tuple[Floats, Floats]:
    """Of outcome k's mean in each row of the table: (rows, coefficients) and (rows,)."""
    dataset = apply(design, table.drop(columns=design.subject, errors="ignore"), outcomes=False)
    panel = dataset.panel
    return panel.x[panel.fixed[k]].T, np.zeros(len(table)) if panel.offset is None else panel.offset[k]


def reaching(columns: Floats, coefficients: Floats, change: Floats) -> Floats | None:
    """The coefficients that move each row's mean by `change`, or None if there are none."""
    lengths = np.linalg.norm(columns, axis=0)
    lengths[lengths == 0] = 1.0
    moved = coefficients + np.linalg.lstsq(columns / lengths, change, 1e-10)[0] / lengths
    size = np.linalg.norm(change) + np.abs(coefficients * lengths).max(initial=0.0)
    if np.linalg.norm(columns @ (moved - coefficients) - change) > 1e-8 * size:
        return None
    return np.where(np.abs(moved * lengths) < 1e-11 * size, 0.0, moved)  # a true zero is read as a null


def baseline_visit(design: Design, time: str) -> float | str | None:
    """Time 0, when the arms could differ only by chance, if the outcome was measured then."""
    if (span := design.variables[time].range) is None:
        return at_time_zero(design.variables[time].levels)
    return 0.0 if (span[0] == 0 if is_stepped(design, time) else span[0] <= 0 <= span[1]) else None


def without_baseline_gap(
    design: Design,
    coefficients: Sequence[Floats],
    table: pd.DataFrame,
    reference: Mapping[str, Any],
    time: str,
) -> list[Floats]:
    """Each outcome's. Every arm is moved to the reference arm's mean at time 0, and keeps its changes from there."""
    if (baseline := baseline_visit(design, time)) is None:
        return list(coefficients)
    start, found = _at_baseline(design, table, next(iter(reference)), time, baseline), []
    for k, own in enumerate(coefficients):
        later, first, theirs = (
            columns_and_offsets(design, rows, k)[0] for rows in (table, start, start.assign(**reference))
        )
        steady = (later == first).all(axis=0)
        if (moved := reaching(later * steady, own, (theirs - first) @ own)) is None:
            raise ModelError(
                f"This model cannot make the arms equal at time 0. Add {next(iter(reference))!r} as a term of its own."
            )
        found.append(moved)
    return found


def following_time(design: Design, table: pd.DataFrame, arm: str, time: str) -> list[str]:
    """The covariates along which the arms differ, and which follow from time, as weeks do from a visit's label."""
    terms = (
        {n for factor in term for n in factor.variables} for f in design.parsed for term in f.right.fixed
    )
    names = sorted({name for term in terms if arm in term for name in term} - {arm, time})
    if not names:
        return []
    within, at_one_time = (
        table.groupby(key, observed=True)[names].nunique().max() for key in (design.subject, time)
    )
    return [name for name in names if within[name] > 1 and at_one_time[name] == 1]


def _at_baseline(design: Design, table: pd.DataFrame, arm: str, time: str, baseline: Any) -> pd.DataFrame:
    """What follows from time goes back with it, or the effect along it would pass for a gap at the start."""
    names, first = following_time(design, table, arm, time), table[table[time] == baseline]
    if names and first.empty:
        raise ModelError(
            f"The arms cannot be made equal at time 0, where {names[0]!r} is not known. Add that visit, or write "
            f"{names[0]!r} in the formula as a function of {time!r}."
        )
    same = np.zeros(len(table), dtype=np.intp)
    return table.assign(**{time: baseline}, **{name: first[name].array.take(same) for name in names})
