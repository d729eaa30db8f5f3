"""Coefficients and their intervals, as ratios where the link is a log or a logit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from longmix.design.expression import calls
from longmix.design.terms import term_label
from longmix.errors import ModelError, suggestion
from longmix.report.numbers import decimals_for, interval_text
from longmix.report.style import BLUE, GREY, GRID, drawing, logarithmic, words
from longmix.results.confidence import Confidence
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.questions import chosen_outcomes

MOST_ROWS = 120
_BASES = ("ns", "bs", "tp", "poly")


def forest(
    estimate: Estimate, *, terms: Any = None, outcome: Any = None, labels: Any = None, ax: Any = None
) -> Figure:
    naming = Naming.of(estimate.design, labels)
    table = pd.DataFrame(estimate.labels).join(estimate.linear(np.eye(len(estimate.aliasing.kept))))
    table["term"] = list(map(naming.term, table["term"]))
    chosen = _positions(estimate, chosen_outcomes(estimate.design, outcome), terms)
    chosen = _reported(estimate, chosen)
    if (count := sum(map(len, chosen.values()))) > MOST_ROWS:
        raise ModelError(
            f"A forest plot holds {MOST_ROWS} rows, not {count}. Choose some with terms= or outcome=."
        )
    tall = 0.3 if any(len(term) > 34 for term in table["term"]) else 0.23
    with drawing(0.8 * len(chosen) + tall * count + 0.15, ax=ax) as figure:
        grid = figure.subplots(len(chosen), squeeze=False, height_ratios=[len(c) for c in chosen.values()])
        for (axes,), (k, positions) in zip(grid, chosen.items(), strict=True):
            own = table[table["outcome"] == estimate.names[k]].iloc[positions]
            _panel(axes, own, estimate.model.families[k].ratio, estimate.confidence)
            axes.set_title(words(naming.curve_of(estimate.names[k]), 44))
    return figure


def _positions(estimate: Estimate, outcomes: list[int], terms: Any) -> dict[int, list[int]]:
    """By default all but intercepts and spline bases, which mean little alone; unless there is nothing else."""
    if terms is not None:
        return _named(estimate, outcomes, list(terms) if isinstance(terms, list | tuple) else [terms])
    every = [term for k in outcomes for term in estimate.design.parsed[k].right.fixed]
    splines = [set(term) for term in every if any(c.function in _BASES for f in term for c in calls(f))]
    # Where a group interacts with a spline, its own coefficient is only the gap at one arbitrary time.
    for keep in (lambda term: term and not any(set(term) <= own for own in splines), bool, lambda term: True):
        found = {k: _kept(estimate, k, keep) for k in outcomes}
        if any(found.values()):
            return {k: positions for k, positions in found.items() if positions}
    raise ModelError("The model has no coefficient to plot.")


def _reported(estimate: Estimate, chosen: dict[int, list[int]]) -> dict[int, list[int]]:
    """An ordinal outcome has thresholds in place of an intercept."""
    found = {k: [j for j in own if j or not estimate.model.families[k].ordinal] for k, own in chosen.items()}
    if not any(found.values()):
        raise ModelError("The model has no such coefficient to plot.")
    return {k: own for k, own in found.items() if own}


def _kept(estimate: Estimate, k: int, keep: Any) -> list[int]:
    terms, places = estimate.design.parsed[k].right.fixed, estimate.design.outcomes[k].terms
    return [place for term in terms if keep(term) for place in places.get(term_label(term), ())]


def _named(estimate: Estimate, outcomes: list[int], terms: list[Any]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    owners = {k: estimate.design.outcomes[k] for k in outcomes}
    for term in terms or [None]:
        hits = {k: places for k, own in owners.items() if (places := _places(own, term))}
        if not hits:
            known = [name for own in owners.values() for name in (*own.terms, *own.fixed)]
            raise ModelError(f"There is no term {term!r}. {suggestion(term, known)}")
        for k, places in hits.items():
            found.setdefault(k, []).extend(places)
    return dict(sorted(found.items()))


def _places(outcome: Any, term: Any) -> tuple[int, ...]:
    """Of one column, or of all the columns of a term."""
    try:
        return (outcome.fixed.index(term),) if term in outcome.fixed else outcome.term(str(term))
    except ModelError:
        return ()


def _panel(axes: Axes, table: pd.DataFrame, ratio: str | None, confidence: Confidence) -> None:
    figures, y = table[["estimate", "lower", "upper"]].to_numpy(), np.arange(len(table))
    texts = [_text(row, ratio is not None) for row in figures]
    figures = np.where(np.isnan(figures).any(axis=1, keepdims=True), np.nan, figures)
    middle, lower, upper = (np.exp(figures.clip(-40, 40)) if ratio else figures).T
    axes.axvline(1.0 if ratio else 0.0, color=GREY, lw=0.8)
    axes.hlines(y, lower, upper, color=BLUE, lw=1.5)
    axes.plot(middle, y, "o", color=BLUE, ms=4.5)
    axes.set_yticks(y, [words(term, 34, 2) for term in table["term"]])
    axes.set(
        ylim=(len(table) - 0.5, -0.5),
        xlabel=f"{ratio or 'difference in mean'} per unit, {confidence} interval",
    )
    axes.grid(axis="y", color=GRID)
    beside = axes.secondary_yaxis("right")
    beside.set_yticks(y, texts)
    for own, side in ((axes, "left"), (beside, "right")):
        own.tick_params(axis="y", length=0, labelsize=8.5)
        own.spines[side].set_visible(False)
    if ratio:
        logarithmic(axes.xaxis)


def _text(figures: Any, ratio: bool) -> str:
    if np.isnan(figures).any():
        return "no estimate" if np.isnan(figures[0]) else "no interval"
    with np.errstate(over="ignore"):
        figures = np.exp(figures) if ratio else figures
    return interval_text(figures, decimals_for(figures, ratio))
