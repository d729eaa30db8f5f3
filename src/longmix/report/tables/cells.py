"""From the figures of a result's rows to the columns of a paper's table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from longmix.io.cells import label
from longmix.numerics.arrays import Floats
from longmix.report.numbers import decimals_for, interval_text, p_text
from longmix.report.tables.paper import Column
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming

LIMITS = ["estimate", "lower", "upper"]
_TESTS = {
    "p": ("P", ""),
    "p_holm": ("P", "Holm"),
    "probability": ("Probability", ""),
    "p_interaction": ("P for", "interaction"),
    "p_interaction_holm": ("P for interaction", "Holm"),
}


@dataclass(frozen=True)
class Measure:
    """What a column of estimates holds."""

    words: str
    columns: tuple[str, ...] = tuple(LIMITS)
    ratio: bool = False

    def figures(self, rows: pd.DataFrame) -> Floats:
        return rows[list(self.columns)].to_numpy(float)


@dataclass(frozen=True, eq=False)
class Style:
    estimate: Estimate
    naming: Naming
    digits: int | None = None  # decimals; None follows each interval's width

    @property
    def interval(self) -> str:
        return f"{self.estimate.confidence} {'CrI' if self.estimate.sampled else 'CI'}"

    def heading(self, measure: Measure) -> str:
        return f"{measure.words} ({self.interval})"

    def cells(self, figures: Floats, ratio: bool = False, alike: bool = False) -> list[str]:
        """Each row has the decimals that suit it, or all have them `alike`."""
        if alike or self.digits is not None:
            decimals = decimals_for(figures, ratio) if self.digits is None else self.digits
            return [interval_text(own, decimals) for own in figures]
        return [interval_text(own, decimals_for(own, ratio)) for own in figures]

    def column(self, rows: pd.DataFrame, measure: Measure) -> Column:
        return Column(capitalised(self.heading(measure)), self.cells(measure.figures(rows), measure.ratio))


def measure_of(rows: pd.DataFrame, compared: bool, per: str = "") -> Measure:
    """Of one outcome's slopes or means. A slope on the log scale is shown in percent."""
    if "quantity" in rows:
        quantity = rows["quantity"].iloc[0]
        return Measure(quantity, ratio="ratio" in quantity)
    if "percent" in rows and rows["scale"].iloc[0] == "log":
        words = "relative difference, %" if compared else "change, %"
        return Measure(f"{words} {per}", ("percent", "percent_lower", "percent_upper"))
    scale = "" if rows["scale"].iloc[0] == "outcome" else f" in {rows['scale'].iloc[0]}"
    return Measure(f"{'difference' if compared else 'change'}{scale} {per}".strip())


def test_columns(rows: pd.DataFrame) -> list[Column]:
    return [
        Column(heading, list(map(p_text, rows[name].to_numpy(float))), under)
        for name, (heading, under) in _TESTS.items()
        if name in rows and rows[name].notna().any()
    ]


def count_column(heading: str, counts: pd.Series, under: str = "") -> list[Column]:
    cells = ["" if pd.isna(n) else f"{n:,.0f}" for n in counts]
    return [Column(heading, cells, under)] * any(cells)


def stub(heading: str, texts: list[str], merged: bool = False) -> Column:
    """If `merged`, a text that repeats the one above is left blank."""
    repeats = np.r_[False, np.array(texts[1:]) == np.array(texts[:-1])] & merged
    return Column(
        heading, ["" if again else text for text, again in zip(texts, repeats, strict=True)], stub=True
    )


def visit_texts(naming: Naming, time: str, visits: pd.Series) -> list[str]:
    return [
        naming.level(time, label(float(naming.number(time, own))) if isinstance(own, float) else str(own))
        for own in visits
    ]


def capitalised(words: str) -> str:
    """For our own words. A user's, such as eGFR, stay as they are."""
    return words[:1].upper() + words[1:]
