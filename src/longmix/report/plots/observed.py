"""What the data show beside a fitted curve: the observed means, and how many subjects are still followed."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from longmix.errors import ModelError
from longmix.model.families import Ordinal
from longmix.report.plots import marks
from longmix.report.style import COLOURS, INK, MARKERS, words
from longmix.results.estimate import Estimate
from longmix.results.population.groups import Groups
from longmix.results.questions import is_stepped, positions, times_of
from longmix.saving.disclosure import FEW

_MOST_VISITS = 24
_LINE = 11  # points


def observed_means(axes: Axes, estimate: Estimate, k: int, time: str, chosen: Groups) -> None:
    """At each visit, or in bins of time where there is no schedule. A mean of under five subjects is left out.

    With censored values set to their limits, a mean is only a bound. With limits on both sides it is not even that.
    """
    family = estimate.model.families[k]
    if family.inflated:
        raise ModelError(
            f"The curve of {estimate.names[k]} leaves out its extra zeros, so observed means do not compare with it. "
            "Plot the trajectories instead."
        )
    logged, (low, high) = family.logged, axes.get_xlim()
    for g, own in _values(estimate, k, time, chosen):
        if own.empty:
            continue
        if isinstance(family, Ordinal):  # the curve is the chance of lying above the lowest level
            own = own.assign(y=own["y"] > family.values[0])
        x = own["x"].to_numpy()
        visits = own.assign(y=np.log(own["y"]) if logged else own["y"]).groupby(
            x if len(np.unique(x)) <= _MOST_VISITS else marks.bins(x, max(len(x) // 15, 25))
        )
        least, most = visits["side"].min().clip(upper=0), visits["side"].max().clip(lower=0)
        found = visits[["x", "y"]].mean().assign(side=least + most)
        found = found[(visits["subject"].nunique() > FEW) & (least * most == 0)]
        found = found[found["x"].between(low - 1e-9, high + 1e-9)]
        found = found.assign(y=np.exp(found["y"]) if logged else found["y"])
        x, y, side = found[["x", "y", "side"]].to_numpy().T
        marks.censored(axes, x, y, side, colour=COLOURS[g])
        x, y = x[side == 0], y[side == 0]
        axes.plot(x, y, MARKERS[g], color=COLOURS[g], mfc="white", ms=4, mew=0.9, clip_on=False, zorder=3)


def numbers_at_risk(
    axes: Axes, estimate: Estimate, k: int, time: str, chosen: Groups, names: list[str]
) -> None:
    """Under each tick: those with a value then or later. Where time is a factor, those with a value at that visit."""
    stepped, (low, high) = is_stepped(estimate.design, time), axes.get_xlim()
    ticks = [tick for tick in axes.get_xticks() if low - 1e-9 <= tick <= high + 1e-9]
    if not estimate.design.variables[time].levels:  # so that the ticks stay over the numbers
        visits = np.unique(times_of(estimate.data, time)[estimate.panel.observed[k]])
        axes.set_xticks(ticks := list(visits[:: -(-len(visits) // 12)]) if stepped else ticks)
    rows = []
    for g, own in _values(estimate, k, time, chosen):
        last = own.groupby("subject")["x"].max()
        counts = (
            own["subject"][np.isclose(own["x"], tick)].nunique() if stepped else (last >= tick - 1e-9).sum()
            for tick in ticks
        )
        rows.append((names[g], list(counts)))
    numbers_under(axes, "Number with a value" if stepped else "Number at risk", ticks, rows, bool(chosen.by))


def numbers_under(
    axes: Axes, heading: str, ticks: list[float], rows: list[tuple[str, list[int]]], coloured: bool
) -> None:
    """A row for each group, with its name and a number for each tick."""
    look: dict[str, Any] = {"textcoords": "offset points", "va": "top", "size": 7.5, "annotation_clip": False}
    edge, under = ("axes fraction", axes.xaxis.label), ("data", axes.xaxis.label)
    axes.annotate(heading, (0, 0), (0, -2), xycoords=edge, weight="bold", **look)
    for g, (name, counts) in enumerate(rows):
        drop, colour = -2 - _LINE * (g + 1), COLOURS[g] if coloured else INK
        axes.annotate(
            words(name, 16, 1), (0, 0), (-16, drop), xycoords=edge, ha="right", color=colour, **look
        )
        for tick, n in zip(ticks, counts, strict=True):
            axes.annotate(f"{n:,}", (tick, 0), (0, drop), xycoords=under, ha="center", **look)


def _values(estimate: Estimate, k: int, time: str, chosen: Groups) -> Iterator[tuple[int, pd.DataFrame]]:
    data, variables = estimate.data, estimate.design.variables
    if unshared := [
        name for name in chosen.by if not (variables[name].levels or name in estimate.averages.values)
    ]:
        raise ModelError(
            f"Chosen values of {unshared[0]!r} are no groups of subjects, so they have no observed figures."
        )
    table = pd.DataFrame(
        {"subject": data.panel.subject_of_row, "x": times_of(data, time), "y": marks.values(data, k)}
    ).assign(side=marks.sides(data, k))
    for g, setting in enumerate(chosen.settings):
        own = np.ones(len(table), dtype=bool)
        for name in chosen.by:
            levels, value = variables[name].levels, setting[name]
            own &= positions(data, name) == (levels.index(str(value)) if levels else value)
        yield g, table[own].dropna()
