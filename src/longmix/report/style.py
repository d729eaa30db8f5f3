"""How every figure looks. Nothing here touches pyplot or leaves matplotlib's settings changed."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import rc_context, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from longmix.errors import ModelError, printable

# Okabe and Ito's colours, without their yellow. Groups differ in dash and marker too, for grey print.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#777777")
DASHES = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)))
MARKERS = "os^Dv<>P"
BLUE, ORANGE, INK, GREY, PALE = *COLOURS[:2], "#222222", "#777777", "#DDDDDD"
GRID = "#EEEEEE"
WIDTH = 7.0  # inches: a journal's full page

_NOT_CONVERGED = "NOT CONVERGED: do not rely on this figure"
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titley": 1.0,  # finding a title's height takes a tenth of the drawing, and nothing stands above the axes:
    "axes.formatter.limits": (-12, 12),  # not even a power of ten
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.7,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.titlesize": 10,
    "grid.color": GRID,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.title_fontsize": 8.5,
    "lines.linewidth": 1.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
}
SAVING: dict[Any, Any] = {"pdf.fonttype": 42, "ps.fonttype": 42, "svg.fonttype": "none", "savefig.dpi": 300}


class Plot(Figure):
    """A Figure that shows itself in a notebook, and saves at 300 dpi with text that stays text."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with rc_context(SAVING):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(picture := io.BytesIO(), format="png", dpi=200)
        return picture.getvalue(), {"width": round(100 * self.get_figwidth())}


class _Borrowed(Plot):
    """Stands in for a new figure, and hands out the user's axes as its panels."""

    def __init__(self, ax: Any) -> None:
        self.lent = list(np.ravel(np.array(ax, dtype=object)))
        if not self.lent or not all(isinstance(own, Axes) for own in self.lent):
            raise ModelError("ax takes matplotlib axes, or a list of them with one for each panel.")
        super().__init__(figsize=(self.lent[0].get_window_extent().width / self.lent[0].figure.dpi, 3))

    def taken(self, count: int) -> list[Any]:
        if count != len(self.lent):
            raise ModelError(
                f"This plot has {count} panel{'s' * (count > 1)}, and ax has {len(self.lent)}. Give axes for each, or "
                "draw fewer, as with outcome=."
            )
        return self.lent

    def subplots(self, nrows: int = 1, ncols: int = 1, *, squeeze: bool = True, **_: Any) -> Any:
        grid = np.array(self.taken(nrows * ncols), dtype=object).reshape(nrows, ncols)
        return grid.squeeze()[()] if squeeze else grid

    def legend(self, *arguments: Any, **options: Any) -> Any:
        return self.lent[0].legend(*arguments, **options | {"loc": "best", "ncols": 1})

    def colorbar(self, *arguments: Any, **options: Any) -> Any:
        return self.lent[0].figure.colorbar(*arguments, **options)


@contextmanager
def drawing(height: float, width: float = WIDTH, ax: Any = None) -> Iterator[Plot]:
    """A new figure in the user's font, or their axes. Draw inside the block, where `$` is not mathematics."""
    font = {name: rcParams[name] for name in ("font.family", "font.sans-serif", "font.serif")}
    with matplotlib.style.context(["default", font | _SETTINGS]):
        yield Plot(figsize=(width, height), layout="constrained") if ax is None else _Borrowed(ax)


def shown_on(figure: Figure, converged: bool = True) -> Figure:
    """The figure to hand back. It travels without the summary, so it carries its own warning."""
    warning: dict[str, Any] = {"color": ORANGE, "weight": "bold", "size": 9}
    if not isinstance(figure, _Borrowed):
        if not converged:
            figure.supxlabel(_NOT_CONVERGED, **warning)
        return figure
    for axes in figure.lent:
        titles = [own for own in axes.get_children() if isinstance(own, Text)]
        for text in (
            *titles,
            axes.xaxis.label,
            axes.yaxis.label,
            *axes.get_xticklabels(),
            *axes.get_yticklabels(),
        ):
            text.set_parse_math(
                text.get_text().startswith("$\\mathdefault")
            )  # matplotlib's own powers of ten
        if not converged:
            axes.text(0.5, 0.02, _NOT_CONVERGED, ha="center", transform=axes.transAxes, **warning)
    return figure.lent[0].get_figure(root=True)


def words(text: object, width: int = 36, lines: int = 3) -> str:
    """A user's name for something, folded so that it cannot squeeze the axes."""
    parts = textwrap.wrap(printable(str(text)), width)
    return "\n".join(parts[:lines]) + "…" * (len(parts) > lines)


def line_of(group: int) -> dict[str, Any]:
    return {"color": COLOURS[group % len(COLOURS)], "linestyle": DASHES[group % len(DASHES)]}


def panels(figure: Figure, count: int, columns: int, **sharing: Any) -> list[Any]:
    """`count` axes, filled row by row."""
    if isinstance(figure, _Borrowed):
        return figure.taken(count)
    axes = list(figure.subplots(-(-count // columns), columns, squeeze=False, **sharing).flat)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]


def key(figure: Figure, handles: Sequence[Any], labels: Sequence[str], title: str | None = None) -> None:
    """A legend above the panels, where it hides nothing."""
    shown = [words(label) for label in labels]
    lengths, room = [8 + max(map(len, label.split("\n"))) for label in shown], int(14 * figure.get_figwidth())
    columns = len(shown) if sum(lengths) <= room else max(room // max(lengths), 1)
    heading = title and words(title, 70)
    figure.legend(handles, shown, title=heading, loc="outside upper center", ncols=columns, handlelength=2.4)


def logarithmic(axis: Axis) -> None:
    """A log scale whose ticks read 0.5, 1, 2. Call it once the data are drawn."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = np.log10(axis.get_view_interval())
    if high - low < 0.8:
        axis.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        steps = (1, 2, 5) if high - low < 2.2 else (1, 3) if high - low < 3.8 else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=8))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:,g}"))
    axis.set_minor_locator(ticker.NullLocator())
