"""What several plots draw alike: the values of an outcome, and an axis of time."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from longmix.design.records import Dataset, Design
from longmix.numerics.arrays import Floats, Ints
from longmix.report.style import INK, words
from longmix.results.naming import Naming
from longmix.results.questions import visits_of

_MOST_BINS, _LEAST_IN_BIN = 30, 25
_MOST_TRIANGLES = 600  # of each kind


def values(dataset: Dataset, k: int) -> Floats:
    """(rows,) as recorded, with successes as a share of their trials."""
    panel = dataset.panel
    return (
        panel.y[k]
        if panel.trials is None
        else panel.y[k] / np.where(panel.trials[k], panel.trials[k], np.nan)
    )


def sides(dataset: Dataset, k: int) -> Floats:
    """(rows,) as in the panel, or zeros."""
    panel = dataset.panel
    return np.zeros(len(dataset.rows)) if panel.sides is None else panel.sides[k]


def censored(axes: Axes, x: Floats, y: Floats, sides: Floats, size: float = 14, colour: str = INK) -> None:
    """Open triangles on the censored points alone. Each points to where its value lies."""
    for side, marker in ((-1, "v"), (1, "^")):
        if len(own := np.flatnonzero(sides == side)):
            own = np.random.default_rng(0).permutation(own)[:_MOST_TRIANGLES]
            look: dict[str, Any] = {
                "facecolors": "white",
                "edgecolors": colour,
                "lw": 0.5,
                "rasterized": True,
            }
            axes.scatter(x[own], y[own], size, marker=marker, zorder=2, label="censored", **look)


def censored_handle() -> Line2D:
    return Line2D([], [], color=INK, marker="v", ms=4, mfc="white", mew=0.5, ls="")


def label_time(axes: Axes, design: Design, time: str, naming: Naming | None = None) -> None:
    naming = naming or Naming.of(design)
    axes.set_xlabel(words(naming(time), 40, 2))
    if levels := [naming.level(time, own) for own in visits_of(design, time)]:
        step = -(-len(levels) // 12)
        slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(levels[::step])) > 24 else {}
        axes.set_xticks(
            range(0, len(levels), step), [words(level, 16, 1) for level in levels[::step]], **slant
        )


def bins(x: Floats, least: int = _LEAST_IN_BIN) -> Ints:
    """The bin of each x. Bins are about equally wide, but hold `least` points, and never part equal values."""
    order = np.sort(x)
    marks = np.linspace(order[0], order[-1], _MOST_BINS + 1)[1:-1]
    edges, used = [], 0
    for mark, below in zip(marks, np.searchsorted(order, marks), strict=True):
        if below - used >= least and len(x) - below >= least:
            edges.append(mark)
            used = below
    return np.searchsorted(edges, x, side="right")
