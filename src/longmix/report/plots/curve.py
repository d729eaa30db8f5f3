"""The fitted curve and its band by group, and the differences between the groups."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from longmix.design.records import Design
from longmix.errors import ModelError
from longmix.report.plots import marks
from longmix.report.plots.observed import numbers_at_risk, observed_means
from longmix.report.style import (
    COLOURS,
    GREY,
    GRID,
    INK,
    MARKERS,
    WIDTH,
    drawing,
    key,
    line_of,
    logarithmic,
    panels,
    words,
)
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.population.groups import groups
from longmix.results.population.means import means
from longmix.results.questions import is_stepped, window
from longmix.results.roles import groups_of, time_of

_POINTS = 201


class _Look(NamedTuple):
    naming: Naming
    ax: Any
    compared: bool = False
    observed: bool = False
    at_risk: bool = False


def curve(
    estimate: Estimate,
    *,
    time: str | None = None,
    by: Any = None,
    at: Any = None,
    start: float | None = None,
    end: float | None = None,
    outcome: Any = None,
    observed: bool = False,
    at_risk: bool = False,
    labels: Any = None,
    ax: Any = None,
) -> Figure:
    look = _Look(Naming.of(estimate.design, labels), ax, observed=observed, at_risk=at_risk)
    return _figure(estimate, look, time, by, (start, end), at=at, reference=None, outcome=outcome)


def difference(
    estimate: Estimate,
    *,
    time: str | None = None,
    by: Any = None,
    reference: Any = None,
    at: Any = None,
    start: float | None = None,
    end: float | None = None,
    outcome: Any = None,
    labels: Any = None,
    ax: Any = None,
) -> Figure:
    look = _Look(Naming.of(estimate.design, labels), ax, compared=True)
    return _figure(estimate, look, time, by, (start, end), at=at, reference=reference, outcome=outcome)


def _figure(estimate: Estimate, look: _Look, time: str | None, by: Any, span: Any, **options: Any) -> Figure:
    design, time, naming, compared = estimate.design, time_of(estimate, time), look.naming, look.compared
    by = groups_of(estimate, time, by, options["at"])
    found = groups(estimate, by, options["reference"], options["at"], time)
    count, shown = len(found.names), found.others if compared else range(len(found.names))
    if count > len(COLOURS) or (compared and count < 2):
        raise ModelError(
            f"This plot takes {1 + compared} to {len(COLOURS)} groups, not {count}. Choose them with by=."
        )
    grid = _grid(design, time, span, 1 + (_POINTS - 1) * min(count, 4) // count)
    table = means(estimate, time, grid, by=by, **options)
    table["place"] = np.arange(len(table)) % len(found.rows)
    table = table[(table["place"] >= count) == compared]
    if table["estimate"].isna().all():
        raise ModelError(
            "No point of these curves can be shown: each rests on a term that has no estimate here."
        )
    outcomes = table.groupby("outcome", sort=False)
    columns = 1 if len(outcomes) == 1 else 3 if len(outcomes) in (3, 5, 6, 9) else 2
    height = 3.3 if columns == 1 else 0.5 + 2.4 * -(-len(outcomes) // columns)
    height += 0.16 * (count + 1) * -(-len(outcomes) // columns) * look.at_risk
    names = naming.groups(found)
    with drawing(height, 5.2 if columns == 1 else WIDTH, look.ax) as figure:
        for axes, (name, own) in zip(panels(figure, len(outcomes), columns), outcomes, strict=True):
            handles, k = _panel(axes, design, time, own, shown), estimate.names.index(name)
            marks.label_time(axes, design, time, naming)
            quantity = own["quantity"].iloc[0] + f", {estimate.confidence} interval" * (columns == 1)
            if columns == 1 and name in naming.labels:
                axes.set_ylabel(f"{words(naming.curve_of(name), 40, 2)}\n{quantity}")
            else:
                axes.set_title(words(naming.curve_of(name), 66 // columns))
                axes.set_ylabel(quantity)
            if compared:
                _mark_no_difference(axes, own["quantity"].iloc[0] != "difference")
            if look.observed:
                observed_means(axes, estimate, k, time, found)
            if look.at_risk:
                numbers_at_risk(axes, estimate, k, time, found, names)
        entries = [names[g] + f" against {names[found.against[g]]}" * compared for g in shown]
        if by is None:
            handles, entries = (handles, ["fitted"]) if look.observed else ([], [])
        if look.observed:
            handles.append(Line2D([], [], color=INK, marker="o", mfc="white", ms=4, ls=""))
            entries.append("observed")
        if look.observed and estimate.panel.has_limits:
            handles.append(marks.censored_handle())
            entries.append("at most, or at least")
        if handles:
            key(figure, handles, entries, ", ".join(map(naming, found.by)) or None)
    return figure


def _grid(design: Design, time: str, span: Any, points: int) -> Any:
    """None, which means every level, unless the model takes time as a number in all its terms."""
    stepped = is_stepped(design, time)
    if stepped and span != (None, None):
        raise ModelError(f"The model takes {time!r} as separate visits, so start and end do not apply.")
    return None if stepped else np.linspace(*window(design, time, *span), points)


def _panel(axes: Axes, design: Design, time: str, table: pd.DataFrame, shown: Sequence[int]) -> list[Any]:
    variable, each = design.variables[time], table.groupby("place")
    handles: list[Any] = []
    for place, (g, (_, own)) in enumerate(zip(shown, each, strict=True)):
        look = line_of(g)
        x = np.arange(len(own)) if variable.levels else own["time"].to_numpy(float)
        if len(own) > _POINTS // 3:
            band = axes.fill_between(x, own["lower"], own["upper"], color=look["color"], alpha=0.18, lw=0)
            handles.append((band, *axes.plot(x, own["estimate"], **look)))
        else:
            x = x + (place - (len(each) - 1) / 2) * 0.012 * np.ptp(x)
            axes.vlines(x, own["lower"], own["upper"], color=look["color"], lw=1)
            handles += axes.plot(x, own["estimate"], marker=MARKERS[g], ms=4, lw=1, **look)
    if len(own) > _POINTS // 3 and variable.range:
        axes.set_xlim(x[0], x[-1])
        shade_beyond(axes, variable.range)
    axes.grid(axis="y", color=GRID)
    return handles


def shade_beyond(axes: Axes, span: tuple[float, float]) -> None:
    """Mark the times that lie outside the data."""
    low, high = axes.get_xlim()
    for first, last, side in ((low, min(span[0], high), "left"), (max(span[1], low), high, "right")):
        if first < last:
            axes.axvspan(first, last, color="#F0F0F0", lw=0, zorder=0)
            place = (0.01 if side == "left" else 0.99, 0.99)
            axes.text(
                *place, "extrapolated", ha=side, va="top", size=7.5, color="#555555", transform=axes.transAxes
            )


def _mark_no_difference(axes: Axes, ratio: bool) -> None:
    axes.axhline(float(ratio), color=GREY, lw=0.8, zorder=1)
    if ratio:
        logarithmic(axes.yaxis)
