"""Figures as the cells of printed tables."""

import math
from typing import Any

import numpy as np
import pandas as pd


def side_by_side(labels: pd.DataFrame, across: pd.Series, cells: Any) -> pd.DataFrame:
    """A row for each distinct row of `labels`, and a column for each value of `across`, in their first order."""
    (rows, down), (columns, names) = pd.MultiIndex.from_frame(labels).factorize(), pd.factorize(across)
    wide = pd.Series(np.asarray(cells), pd.MultiIndex.from_arrays([rows, columns])).unstack()
    wide = wide.set_axis(down.set_names(labels.columns)).set_axis(list(map(str, names)), axis="columns")
    return wide.reset_index(allow_duplicates=True)


def by_model(rows: pd.DataFrame, names: pd.Series, cells: Any) -> pd.DataFrame:
    """A row for each name, and a column for each of the rows' models."""
    return side_by_side(names.to_frame(""), rows["model"], cells)


def with_se(rows: pd.DataFrame) -> list[str]:
    """Each estimate beside its standard error."""
    return [
        "" if pd.isna(value) else f"{value:.4g} ({'withheld' if pd.isna(se) else format(se, '.2g')})"
        for value, se in zip(rows["estimate"], rows["se"], strict=True)
    ]


def with_mcse(table: pd.DataFrame, column: str) -> pd.Series:
    """Each figure beside its Monte Carlo error, rounded where that error begins."""
    return pd.Series(map(_beside, table[column], table[f"{column}_mcse"]), index=table.index, dtype=object)


def _beside(value: float, error: float) -> str:
    if not (math.isfinite(value) and 0 < error < math.inf):
        return "" if math.isnan(value) else f"{value:.4g}"
    decimals = max(-math.floor(math.log10(error / 3)), 0)
    if decimals <= 4:
        return f"{round(value, decimals) + 0.0:.{decimals}f} ({error:.{decimals}f})"
    power = math.floor(math.log10(max(abs(value), error)))
    return (
        f"{_beside(value / 10.0**power, error / 10.0**power)}e{power}"
        if power
        else f"{value:.6g} ({error:.1g})"
    )
