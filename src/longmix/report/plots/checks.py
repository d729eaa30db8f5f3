"""Residuals and subjects' effects against the distributions that the model gives them."""

from copy import deepcopy
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from longmix.errors import ModelError, whole
from longmix.numerics.arrays import Floats
from longmix.report.plots import marks
from longmix.report.plots.quantiles import Quantiles, of_effects, of_residuals
from longmix.report.style import BLUE, GREY, INK, ORANGE, PALE, WIDTH, drawing, key, panels, words
from longmix.results.completion import Completion
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.questions import chosen_outcomes, times_of
from longmix.results.roles import known_time

_SHARES = [0.1, 0.5, 0.9]
_MOST_DOTS = 4000
_DRAWN: WeakKeyDictionary[Estimate, dict[int, tuple[Any, ...]]] = WeakKeyDictionary()
_DENSITY = LinearSegmentedColormap.from_list("density", ["#C9DFED", "#6FAED2", "#004A75"])


def residuals(
    estimate: Estimate,
    *,
    time: str | None = None,
    outcome: Any = None,
    seed: int = 0,
    labels: Any = None,
    ax: Any = None,
) -> Figure:
    chosen, time = chosen_outcomes(estimate.design, outcome), known_time(estimate, time)
    naming, completed = Naming.of(estimate.design, labels), _completed(estimate, seed)
    with drawing(0.4 + 2.3 * len(chosen), ax=ax) as figure:
        for row, k in zip(figure.subplots(len(chosen), 2 + bool(time), squeeze=False), chosen, strict=True):
            _residual_row(row, completed, k, time, naming)
        handles = [
            Line2D([], [], color=ORANGE),
            Line2D([], [], color=INK, lw=0.8, ls="--"),
            Patch(color=PALE),
        ]
        labels = ["10th, 50th, 90th centile", "as the model expects", "95% band"]
        if estimate.panel.censored[chosen].any():
            handles, labels = [*handles, marks.censored_handle()], [*labels, "censored: a draw"]
        key(figure, handles, labels)
    return figure


def effects(estimate: Estimate, *, seed: int = 0, labels: Any = None, ax: Any = None) -> Figure:
    if not estimate.model.layout.n_effects:
        raise ModelError(
            'The effects plot needs random effects, and this model has none. Try plot("residuals").'
        )
    naming, found = Naming.of(estimate.design, labels), of_effects(_completed(estimate, seed))
    columns = 2 if len(found) == 4 else min(len(found), 3)
    with drawing(2.3 * -(-len(found) // columns), min(WIDTH, 2.7 * columns), ax) as figure:
        grid = panels(figure, len(found), columns)
        for axes, quantiles, (outcome, term) in zip(grid, found, estimate.effect_labels, strict=True):
            whose = f"{naming(outcome)}: " * (len(estimate.names) > 1)
            axes.set_title(words(whose + naming.labels.get(term, term), 24), size=8.5)
            if quantiles.expected.any():
                _quantile_plot(axes, quantiles, estimate.model.effects)
            else:
                axes.text(0.5, 0.5, "does not vary", ha="center", color=GREY, transform=axes.transAxes)
                axes.set(xticks=[], yticks=[])
        for axes in grid[::columns]:
            axes.set_ylabel("subjects' effects")
    return figure


def _completed(estimate: Estimate, seed: int) -> Completion:
    """Drawing the effects is the slow step, so the figures of one estimate share its last draw."""
    seed = whole("seed", seed, 0, 2**31)
    if seed not in _DRAWN.get(estimate, ()):
        drawn = Completion.of(estimate, seed)
        _DRAWN[estimate] = {seed: (drawn.parameters, drawn.effects, drawn.rng)}
    parameters, effects, rng = _DRAWN[estimate][seed]
    return Completion(estimate, parameters, effects, deepcopy(rng))


def _residual_row(row: Any, completed: Completion, k: int, time: str | None, naming: Naming) -> None:
    estimate = completed.estimate
    family, seen = estimate.model.families[k], estimate.panel.observed[k]
    values, fitted = completed.residuals(k)[seen], completed.predictor[k, seen]
    quantiles = of_residuals(completed, k, values)
    sides = marks.sides(estimate.data, k)[seen]
    _cloud(row[0], fitted, values, sides, quantiles)
    row[0].set_xlabel("fitted" + {"identity": "", "log": " (log scale)", "logit": " (log odds)"}[family.link])
    kind = "residual" + " of the log" * (family.link == "log") if family.normal else "quantile residual"
    normalised = family.normal and bool(estimate.model.layout.residuals.terms)
    row[0].set_ylabel("normalised residual" if normalised else kind)
    row[0].set_title(words(naming(estimate.names[k]), 24))
    if time is not None:
        _cloud(row[1], times_of(estimate.data, time)[seen], values, sides, quantiles)
        marks.label_time(row[1], estimate.design, time, naming)
    _quantile_plot(
        row[-1], quantiles, estimate.model.residuals if family.normal and not normalised else "normal"
    )
    for axes in row[1:]:
        axes.set_ylim(row[0].dataLim.intervaly + np.array([-0.05, 0.05]) * np.ptp(values))
    row[0].set_ylim(row[-1].get_ylim())


def _cloud(axes: Axes, x: Floats, y: Floats, sides: Floats, quantiles: Quantiles) -> None:
    """Dots, or their density where they would blot, under running centiles."""
    x, y, sides = (own[~np.isnan(x)] for own in (x, y, sides))
    if not len(x):
        return
    if len(x) > _MOST_DOTS:
        axes.hexbin(
            x, y, gridsize=55, cmap=_DENSITY, norm=LogNorm(), mincnt=1, linewidths=0.1, rasterized=True
        )
    else:
        alpha = float(np.clip(12 / len(x) ** 0.55, 0.15, 0.8))
        axes.scatter(x[sides == 0], y[sides == 0], 7, BLUE, lw=0, alpha=alpha, rasterized=True)
    marks.censored(axes, x, y, sides, 7)
    for level in quantiles.expected_at(_SHARES):
        axes.axhline(level, color=INK, lw=0.8, ls="--")
    binned = pd.DataFrame({"x": x, "y": y}).groupby(marks.bins(x, int(np.clip(len(x) // 25, 30, 300))))
    axes.plot(binned["x"].median(), binned["y"].quantile(np.array(_SHARES)).unstack(), color=ORANGE, lw=1.3)
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _quantile_plot(axes: Axes, quantiles: Quantiles, distribution: str) -> None:
    x = quantiles.expected
    axes.plot(x[[0, -1]], x[[0, -1]], color=INK, lw=0.8, ls="--")
    axes.scatter(x, quantiles.observed, 7, BLUE, lw=0, zorder=3, rasterized=True)
    axes.autoscale_view()
    axes.set_ylim(axes.get_ylim())  # a heavy tail's band would dwarf the data
    axes.fill_between(x, quantiles.lower, quantiles.upper, color=PALE, lw=0, zorder=0, rasterized=True)
    axes.set_xlabel(f"fitted {distribution} quantiles")
    axes.xaxis.set_major_locator(MaxNLocator(4))
