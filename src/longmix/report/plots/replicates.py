"""The figures of bootstraps, simulation studies and comparisons."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from longmix.errors import ModelError, require_choice
from longmix.report.style import (
    BLUE,
    COLOURS,
    GREY,
    INK,
    MARKERS,
    ORANGE,
    WIDTH,
    drawing,
    key,
    line_of,
    panels,
    shown_on,
    words,
)
from longmix.results.estimate import says_not_converged
from longmix.studies.bootstrap import Bootstrap
from longmix.studies.findings import Findings
from longmix.studies.performance import Study
from longmix.studies.ranking import Ranking
from longmix.studies.ratio import BootstrapTest
from longmix.studies.structures import StructureStudy

_MOST_PANELS, _MOST_DOTS = 24, 300
_BARS = "#A6CDE4"


def kinds_of(findings: Findings) -> dict[str, Callable[..., Figure]]:
    """The first is the default."""
    if isinstance(findings, Study):
        several = findings.table["subjects"].nunique() > 1
        return ({"power": power} if several else {}) | {"performance": performance}
    every: dict[type, Any] = {Bootstrap: resamples, BootstrapTest: statistic, StructureStudy: errors}
    return {draw.__name__: draw for kind, draw in every.items() if isinstance(findings, kind)}


def plot(findings: Findings, kind: str | None, terms: Any = None, ax: Any = None) -> Figure:
    if terms is not None:
        findings = _only(findings, [terms] if isinstance(terms, str) else list(terms))
    kinds = kinds_of(findings)
    kind = next(iter(kinds)) if kind is None else kind
    require_choice("kind of plot", kind, kinds)
    return shown_on(kinds[kind](findings, ax), not says_not_converged(findings.warnings))


def _only(findings: Findings, terms: list[str]) -> Study:
    if not isinstance(findings, Study) or not terms:
        raise ModelError("terms= names one or more coefficients or contrasts of a simulation study.")
    for term in terms:
        require_choice("term", term, findings.table["term"].unique().tolist())
    return replace(findings, table=findings.table[findings.table["term"].isin(terms)], asked=tuple(terms))


def resamples(bootstrap: Bootstrap, ax: Any = None) -> Figure:
    table = _named(bootstrap.coefficients).dropna(subset="se")
    with drawing(_height(len(table), 4, 1.25), ax=ax) as figure:
        for axes, row in zip(panels(figure, len(table), min(len(table), 4)), table.itertuples(), strict=True):
            _histogram(axes, bootstrap.coefficient_draws[:, row.Index])
            axes.axvline(row.estimate, color=INK, lw=1.2)
            for limit in (row.lower, row.upper):
                axes.axvline(limit, color=ORANGE, lw=1, ls="--")
            axes.set_title(words(row.name, 24 * 4 // min(len(table), 4), 2), size=8, weight="normal")
        handles = [Line2D([], [], color=INK, lw=1.2), Line2D([], [], color=ORANGE, lw=1, ls="--")]
        key(figure, handles, ["estimate", f"{bootstrap.confidence} percentile limits"])
    return figure


def statistic(test: BootstrapTest, ax: Any = None) -> Figure:
    with drawing(2.8, 5.2, ax) as figure:
        _histogram(axes := figure.subplots(), test.draws)
        key(figure, [axes.axvline(test.chi2, color=ORANGE)], [f"the data's, {test.chi2:.4g}"])
        axes.set_xlabel("likelihood-ratio statistic, in cohorts drawn from the smaller model")
        axes.xaxis.set_major_locator(MaxNLocator(6))
    return figure


def power(study: Study, ax: Any = None) -> Figure:
    names = study.table["term"]
    shown = next(own for own in (names.isin(study.asked), names != "(Intercept)", names.notna()) if own.any())
    terms, models = (
        _named(study.table)[shown].groupby("name", sort=False),
        list(study.table["model"].unique()),
    )
    columns, handles = min(len(terms), 3), {}
    with drawing(
        _height(len(terms), 3, 1.8 if columns == 3 else 2.6), min(2.5 + 2 * columns, WIDTH), ax
    ) as figure:
        grid = panels(figure, len(terms), columns, sharey=True)
        for axes, (name, own) in zip(grid, terms, strict=True):
            for model, rows in own.groupby("model", sort=False):
                look = line_of(g := models.index(model)) | {"marker": MARKERS[g % len(MARKERS)], "ms": 4}
                handles[model] = axes.errorbar(
                    rows["subjects"], rows["power"], 2 * rows["power_mcse"], **look
                )
            null = own["truth"].iloc[0] == 0
            axes.axhline(1 - study.confidence.level if null else 0.8, color=GREY, lw=0.8, ls=":")
            axes.set_title(
                words(name + " (truly zero)" * int(null), 90 // columns, 2), size=8, weight="normal"
            )
            axes.set(xlabel="subjects", ylim=(-0.03, 1.03))
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True))
        for axes in grid[:: columns if ax is None else 1]:
            axes.set_ylabel("power")
        if len(handles) > 1:
            key(figure, list(handles.values()), list(handles))
    return figure


def performance(study: Study, ax: Any = None) -> Figure:
    """At the largest size."""
    table = _named(study.table[study.table["subjects"] == study.table["subjects"].max()])
    spread = table["sd"].where(table["sd"] > 0)
    table = table.assign(bias=table["bias"] / spread, bias_mcse=table["bias_mcse"] / spread)
    size = f"{table['subjects'].iloc[0]:,} subjects"
    figure = _dots(
        table,
        {"bias": (f"bias in SDs, with {size}", 0), "coverage": ("coverage", study.confidence.level)},
        ax,
    )
    coverage = figure.axes[1] if ax is None else np.ravel(ax)[1]
    low, high = coverage.get_xlim()
    coverage.set_xlim(max(low, -0.01), min(high, 1.01))
    return figure


def errors(study: StructureStudy, ax: Any = None) -> Figure:
    return _dots(
        _named(study.differences), {"se_ratio": ("model-based standard error over the bootstrap's", 1)}, ax
    )


def gaps(ranking: Ranking) -> Figure:
    table = ranking.table[ranking.table.index.isin(ranking.estimates)]
    y = np.arange(len(table))
    with drawing(0.8 + 0.36 * len(table), 6) as figure:
        axes = figure.subplots()
        if "delta_aic" in table:
            axes.bar_label(
                axes.barh(y, table["delta_aic"], 0.55, color=_BARS), fmt="{:,.1f}", padding=3, size=8
            )
            axes.set(xlabel="AIC above the best model's", xmargin=0.15)
        else:
            gap, name = ("crps_diff", "CRPS") if "crps" in table else ("elpd_diff", "elpd")
            axes.axvline(0, color=GREY, lw=0.8)
            axes.errorbar(table[gap], y, xerr=2 * table["se_diff"], fmt="o", color=BLUE, ms=4.5)
            axes.set_xlabel(f"{name} less the best model's, ± 2 standard errors")
        axes.set_yticks(y, [words(name, 42, 2) for name in table.index])
        axes.set_ylim(len(table) - 0.5, -0.5)
    return figure


def _named(table: pd.DataFrame) -> pd.DataFrame:
    several = table["outcome"].nunique() > 1
    return table.assign(name=table["outcome"] + ": " + table["term"] if several else table["term"])


def _height(count: int, columns: int, each: float) -> float:
    if count > _MOST_PANELS:
        raise ModelError(
            f"This figure has a panel for each of at most {_MOST_PANELS} terms, and there are {count}."
        )
    return 0.6 + each * -(-count // columns)


def _histogram(axes: Axes, draws: Any) -> None:
    draws = draws[np.isfinite(draws)]
    axes.hist(draws, int(np.clip(np.sqrt(len(draws)), 5, 35)), color=_BARS, histtype="stepfilled")
    axes.set_yticks([])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(2))


def _dots(table: pd.DataFrame, columns: dict[str, tuple[str, float]], ax: Any) -> Figure:
    """A panel for each column, with its label and ideal value. Bars are two Monte Carlo errors."""
    if len(table) > _MOST_DOTS:
        raise ModelError(f"This figure holds {_MOST_DOTS} estimates, and there are {len(table):,}.")
    (places, names), models = pd.factorize(table["name"]), table.groupby("model", sort=False).indices
    with drawing(1.1 + len(names) * max(0.26, 0.09 * len(models) + 0.1), ax=ax) as figure:
        grid, handles = panels(figure, len(columns), len(columns), sharey=True), {}
        for axes, (column, (label, ideal)) in zip(grid, columns.items(), strict=True):
            for g, (model, rows) in enumerate(models.items()):
                own, y = table.iloc[rows], places[rows] + 0.75 * ((g + 0.5) / len(models) - 0.5)
                look = {
                    "color": COLOURS[g % len(COLOURS)],
                    "fmt": MARKERS[g % len(MARKERS)],
                    "ms": 3.5,
                    "lw": 1,
                }
                handles[model] = axes.errorbar(own[column], y, xerr=2 * own[f"{column}_mcse"], **look)
            for stripe in range(0, len(names), 2):
                axes.axhspan(stripe - 0.5, stripe + 0.5, color="#F5F5F5", lw=0, zorder=0)
            axes.axvline(ideal, color=GREY, lw=0.8)
            axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
        grid[0].set_yticks(range(len(names)), [words(name, 30, 2) for name in names])
        if len(handles) > 1:
            key(figure, list(handles.values()), list(handles))
    return figure
