"""Centres side by side, as registries publish them: ranked with their intervals, or in a funnel."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy import special

from longmix.errors import ModelError
from longmix.io.cells import label
from longmix.model.skew_t import as_normal
from longmix.report.style import BLUE, GREY, INK, ORANGE, drawing, key, panels, words
from longmix.results.centres import centre_effects, require_centres
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.questions import chosen_outcomes
from longmix.saving.centres import shareable

_MOST_NAMED, _MOST_FLAGGED = 45, 12
_ALARM = 0.999  # the outer limits of a funnel hold 99.8%


def caterpillar(
    estimate: Estimate, *, outcome: Any = None, private: bool = True, labels: Any = None, ax: Any = None
) -> Figure:
    return _figure(estimate, outcome, private, labels, ax, _ranked, {})


def funnel(
    estimate: Estimate, *, outcome: Any = None, private: bool = True, labels: Any = None, ax: Any = None
) -> Figure:
    if (known := require_centres(estimate)).names.size and not known.whole.information.any():
        raise ModelError(
            "A funnel plot needs each centre's own estimate, which comes from a likelihood, and fit has none for "
            'this model. Use plot("caterpillar").'
        )
    level = estimate.confidence
    legend = {
        f"{level} by chance alone": Line2D([], [], color=GREY, lw=0.9, ls=":"),
        f"{level} as centres vary": Line2D([], [], color=INK, lw=0.9, ls="--"),
        "99.8% as centres vary": Line2D([], [], color=INK, lw=0.9),
    }
    return _figure(estimate, outcome, private, labels, ax, _funnel, legend)


def _figure(
    estimate: Estimate,
    outcome: Any,
    private: bool,
    labels: Any,
    ax: Any,
    draw: Callable[[Axes, pd.DataFrame, Estimate, int], None],
    legend: dict[str, Line2D],
) -> Figure:
    every, naming = require_centres(estimate), Naming.of(estimate.design, labels)
    if not isinstance(private, bool):
        raise ModelError(f"private must be True or False, not {private!r}.")
    known = shareable(estimate) if private else every
    assert known is not None
    if not len(known.names):
        raise ModelError(
            "Every centre has too few subjects to be shown without giving them away. For your own eyes, give "
            "private=False."
        )
    table = centre_effects(estimate)
    table = table[table["centre"].isin(known.names)]
    owned = {
        entry
        for k in chosen_outcomes(estimate.design, outcome)
        for entry in estimate.model.layout.coordinates[k]
    }
    if not (entries := [entry for entry in every.whole.entries if entry in owned]):
        raise ModelError("That outcome has no random term for centres.")
    with drawing(0.3 + 2.9 * len(entries), ax=ax) as figure:
        for axes, entry in zip(panels(figure, len(entries), 1), entries, strict=True):
            name, term = estimate.bare_effect_labels[entry]
            draw(axes, table[(table["outcome"] == name) & (table["term"] == term)], estimate, entry)
            families = (
                f
                for f, own in zip(estimate.model.families, estimate.model.layout.coordinates, strict=True)
                if entry in own
            )
            scale = {"identity": "", "log": " (log scale)", "logit": " (log odds)"}[next(families).link]
            axes.axhline(0.0, color=GREY, lw=0.8)
            axes.set(
                title=words(f"{naming.curve_of(name)}: {naming.term(term)}", 70),
                ylabel=f"difference from the average{scale}",
            )
        if left := estimate.usage.centres - len(known.names):
            axes.set_xlabel(
                f"{axes.get_xlabel()}\n{left:,} left out, so that no small centre gives its patients away"
            )
        if legend:
            key(figure, list(legend.values()), list(legend))
    return figure


def _ranked(axes: Axes, table: pd.DataFrame, estimate: Estimate, entry: int) -> None:
    table, x = table.sort_values("estimate", kind="stable"), np.arange(len(table))
    colours = np.where((table["lower"] > 0) | (table["upper"] < 0), ORANGE, BLUE)
    axes.vlines(x, table["lower"], table["upper"], color=colours, lw=min(1.3, 200 / len(x)))
    axes.scatter(x, table["estimate"], min(14, 1000 / len(x)), colours, zorder=3, lw=0)
    named = len(x) <= _MOST_NAMED
    axes.set_xticks(
        x if named else [], [words(label(own), 18, 1) for own in table["centre"] if named], rotation=90
    )
    axes.set_xlabel(f"centres in order, with {estimate.confidence} intervals")


def _funnel(axes: Axes, table: pd.DataFrame, estimate: Estimate, entry: int) -> None:
    """The limits allow for real differences between centres by adding their variance (Spiegelhalter 2005)."""
    table = table.dropna(subset="raw")
    between = as_normal(estimate.typical, estimate.model.layout).effects.scale[entry, entry]
    if table.empty:
        return
    precision, usual, alarm = (
        1 / table["raw_se"].to_numpy(),
        estimate.confidence.sides[1],
        special.ndtri(_ALARM),
    )
    grid = np.linspace(0.85 * precision.min(), 1.05 * precision.max(), 200)
    for z, variance, look in (
        (usual, 0.0, (GREY, ":")),
        (usual, between, (INK, "--")),
        (alarm, between, (INK, "-")),
    ):
        axes.plot(
            grid, np.outer(z * np.sqrt(variance + grid**-2), [-1, 1]), color=look[0], ls=look[1], lw=0.9
        )
    distance = np.abs(table["raw"].to_numpy()) / np.sqrt(between + precision**-2)
    axes.scatter(precision, table["raw"], 14, np.where(distance > usual, ORANGE, BLUE), zorder=3, lw=0)
    for j in np.argsort(-distance)[: min(np.count_nonzero(distance > usual), _MOST_FLAGGED)]:
        place = precision[j], table["raw"].iloc[j]
        axes.annotate(
            words(label(table["centre"].iloc[j]), 18, 1), place, (4, 3), textcoords="offset points", size=7.5
        )
    axes.set_xlabel("precision: 1 / the standard error of the centre's own estimate")
