"""How a model's forecasts of new subjects fare, by horizon."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from longmix.report.plots.risk_validation import risk_validation
from longmix.report.style import BLUE, GREY, MARKERS, drawing, key, line_of, shown_on, words
from longmix.results.estimate import says_not_converged
from longmix.studies.events.scores import ValidatedRisks
from longmix.studies.scores import LAST_VALUE, MODEL, NOMINAL, Validated


def validation(found: Validated | ValidatedRisks, ax: Any = None) -> Figure:
    figure = risk_validation(found, ax) if isinstance(found, ValidatedRisks) else _forecasts(found, ax)
    return shown_on(figure, not says_not_converged(found.warnings))


def _forecasts(found: Validated, ax: Any) -> Figure:
    names = found.table["outcome"].unique()
    with drawing(0.4 + 2.3 * len(names), ax=ax) as figure:
        for row, name in zip(figure.subplots(len(names), 3, squeeze=False), names, strict=True):
            table = found.by_horizon[found.by_horizon["outcome"] == name]
            for g, model in enumerate((MODEL, LAST_VALUE)):
                own, look = table[table["model"] == model], line_of(g) | {"marker": MARKERS[g], "ms": 3.5}
                row[0].errorbar(
                    own["horizon"], own["crps"], 2 * own["gain_se"].fillna(0), elinewidth=0.8, **look
                )
                row[1].plot(own["horizon"], own["coverage"], **look)
            row[1].axhline(0.95, color=GREY, lw=0.8)
            ahead = f"{words(found.time, 20)} ahead"
            row[0].set(title=words(name, 24), xlabel=ahead, ylim=(0, None))
            row[0].set_ylabel("CRPS" + " of the log" * (name in found.logged))
            row[1].set(
                xlabel=ahead, ylabel="coverage of 95% intervals", ylim=(min(0.8, row[1].get_ylim()[0]), 1)
            )
            _calibration(row[2], found.calibration[found.calibration["outcome"] == name])
        handles = [Line2D([], [], marker=MARKERS[g], ms=3.5, **line_of(g)) for g in range(2)]
        key(figure, handles, [MODEL, LAST_VALUE])
    return figure


def _calibration(axes: Axes, table: pd.DataFrame) -> None:
    """A line for each horizon, the farthest darkest."""
    axes.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    shades = np.linspace(1, 0.3, len(table))[::-1]
    for shares, shade in zip(table.iloc[:, 2:].to_numpy(), shades, strict=True):
        axes.plot(NOMINAL, shares, color=BLUE, alpha=shade, lw=1)
    axes.set(xlabel="quantile of the forecast", ylabel="share of values under it")
