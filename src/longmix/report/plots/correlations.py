"""The correlations between markers: of subjects' effects, and of residuals at one visit and over visits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh
from matplotlib.figure import Figure

from longmix.design.terms import group_name
from longmix.errors import ModelError
from longmix.report.style import INK, WIDTH, drawing, words
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.residual_tables import VisitMatrix, visit_matrices
from longmix.results.variances import variance_rows

_TITLES = {"centre": "Between centres", "subject": "Between subjects", "residual": "Within a visit"}
# A title, the pairs a and b with their estimates, and the names of the members.
_Panel = tuple[str, pd.DataFrame, Sequence[str]]


def correlations(estimate: Estimate, *, labels: Any = None, ax: Any = None) -> Figure:
    panels = list(_panels(estimate, Naming.of(estimate.design, labels)))
    if not panels:
        raise ModelError(
            "The model has no matrix of correlations to plot: it needs a random slope, a second outcome or a "
            "covariance over visits."
        )
    titles, tables, names = zip(*panels, strict=True)
    members = [sorted({*own["a"], *own["b"]}) for own in tables]
    sizes = [len(own) - 1 for own in members]
    lines = 2 if sum(sizes) < 11 else 1
    folded = [
        [words(every[m], 36 // lines, lines) for m in own] for every, own in zip(names, members, strict=True)
    ]
    margins = [0.3 + 0.065 * max(len(line) for label in own for line in label.split("\n")) for own in folded]
    cell = float(np.clip((WIDTH - 0.8 - sum(margins)) / sum(sizes), 0.2, 0.8))  # inches
    with drawing(
        cell * max(sizes) + 0.7 * max(margins) + 0.4, cell * sum(sizes) + sum(margins) + 0.8, ax
    ) as figure:
        (grid,) = figure.subplots(1, len(sizes), squeeze=False, width_ratios=sizes)
        for axes, title, own, shown in zip(grid, titles, tables, folded, strict=True):
            mesh = _matrix(axes, own, shown, cell)
            axes.set_ylim(len(shown) - 1, len(shown) - 1 - max(sizes))
            axes.set_title(words(title, 30, 2), loc="center", size=9, y=(len(shown) - 1) / max(sizes))
        figure.colorbar(mesh, ax=grid, ticks=[-1, 0, 1], aspect=6 * max(sizes), label="correlation")
    return figure


def _panels(estimate: Estimate, naming: Naming) -> Iterator[_Panel]:
    table = estimate.variances().join(pd.DataFrame(variance_rows(estimate))[["a", "b"]])
    table, several = table[table["kind"] == "correlation"], len(estimate.names) > 1
    effects = [
        f"{naming(outcome)}: " * several + naming(term) for outcome, term in estimate.bare_effect_labels
    ]
    names = {"centre": effects, "subject": effects, "residual": list(map(naming, estimate.names))}
    for level, title in _TITLES.items():
        if len(own := table[table["level"] == level]):
            yield title, own, names[level]
    for matrix in visit_matrices(estimate, estimate.point):
        term, size = matrix.term, len(matrix.term.visits)
        a, b = np.triu_indices(size, 1)
        own = pd.DataFrame(
            {"a": a, "b": b, "estimate": matrix.correlation[a, b], "lower": np.nan, "upper": np.nan}
        )
        if not term.pattern:  # each is a parameter, and so has an interval
            rows = table[(table["level"] == "visit") & (table["outcome"] == matrix.outcome)]
            rows = rows[rows["a"] // size == (term.groups or ("",)).index(matrix.group)]
            own[["lower", "upper"]] = rows[["lower", "upper"]].to_numpy()
        if len(own):
            yield _over_visits(matrix, own, naming)


def _over_visits(matrix: VisitMatrix, pairs: pd.DataFrame, naming: Naming) -> _Panel:
    (typed,) = (own for own in naming.design.parsed[matrix.term.outcome].right.serial if own.over_visits)
    group = f" in {naming.level(group_name(typed.group), matrix.group)}" if typed.group else ""
    visits = [naming.level(group_name(typed.along), visit) for visit in matrix.term.visits]
    return f"Over visits: {naming(matrix.outcome)}{group}", pairs, visits


def _matrix(axes: Axes, table: pd.DataFrame, names: list[str], cell: float) -> QuadMesh:
    """The lower triangle. A pair that the structure holds at zero, or that has no estimate, is left blank."""
    members = sorted({*table["a"], *table["b"]})
    size = len(members) - 1
    values = np.full((size, size), np.nan)
    for a, b, value, lower, upper in table[["a", "b", "estimate", "lower", "upper"]].itertuples(index=False):
        row, column = members.index(b) - 1, members.index(a)
        values[row, column] = value
        if cell > 0.25 and not np.isnan(value):
            _annotate(axes, (column + 0.5, row + 0.5), value, (lower, upper), cell)
    mesh = axes.pcolormesh(values, cmap="RdBu_r", vmin=-1, vmax=1, edgecolors="white", lw=1)
    axes.set_xticks(np.arange(size) + 0.5, names[:-1], rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(np.arange(size) + 0.5, names[1:])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return mesh


def _annotate(
    axes: Axes, place: tuple[float, float], value: float, limits: tuple[float, float], cell: float
) -> None:
    look: dict[str, Any] = {
        "ha": "center",
        "color": "white" if abs(value) > 0.6 else INK,
        "textcoords": "offset points",
    }
    interval = cell > 0.6 and not np.isnan(limits).any()
    axes.annotate(_shown(value), place, (0, 4 * interval), va="center", size=min(9.5, 21 * cell), **look)
    if interval:
        axes.annotate(
            ", ".join(map(_shown, limits)), place, (0, -7), va="center", size=min(7, 9 * cell), **look
        )


def _shown(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}".replace("-", "\N{MINUS SIGN}")
