"""The parts of a page, and how they become HTML. Every text is escaped, unless it is built as Markup."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
import pandas as pd
from markupsafe import Markup
from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from longmix.errors import LongmixError, printable
from longmix.report.numbers import MINUS
from longmix.report.style import SAVING
from longmix.results.document import Section, cell_texts

_DPI = 150  # of the layers with many points; axes and text stay sharp at any size


@dataclass(frozen=True)
class Picture:
    source: str  # a data address
    width: int  # in CSS pixels
    height: int
    caption: str


@dataclass(frozen=True)
class Code:
    heading: str
    text: str


@dataclass(frozen=True)
class Equations:
    lines: tuple[Markup, ...]
    legend: Markup


Block = Section | Picture | Code | Equations
Chapters = dict[str, Sequence[Block]]


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    warnings: tuple[str, ...]
    chapters: Chapters  # an empty one is left out


def said(*paragraphs: str) -> Section:
    return Section("", paragraphs=paragraphs)


def picture(draw: Callable[[], Figure], caption: str) -> Block:
    """A figure that this result cannot give is replaced by the reason."""
    try:
        figure = draw()
    except LongmixError as error:
        return said(f"A figure is left out. {error}")
    width, height = (round(112 * inches) for inches in figure.get_size_inches())
    return Picture(
        f"data:image/svg+xml;base64,{base64.b64encode(_svg(figure)).decode()}", width, height, caption
    )


def _svg(figure: Figure) -> bytes:
    """Straight from the canvas, as savefig draws a figure twice."""
    figure.set_dpi(_DPI)
    with rc_context(SAVING | {"svg.hashsalt": "longmix"}), warnings.catch_warnings():
        # The browser draws the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
        FigureCanvasSVG(figure).print_svg(svg := io.BytesIO(), metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def render(page: Page) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("longmix.report.html", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_visible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"kind": lambda block: type(block).__name__, "cells": _cells, "figures": _figures}
    return environment.get_template("page.html").render(page=page)


def _visible(value: Any) -> Any:
    """A control character in a label could reorder the text around it."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _cells(table: pd.DataFrame) -> list[list[str]]:
    columns = (cell_texts(column) for _, column in table.items())
    return [list(row) for row in zip(*columns, strict=True)]


def _figures(table: pd.DataFrame) -> list[bool]:
    """Which columns hold numbers, even as text such as "1.2 (0.3)"."""
    return [
        j > 0 and all(not cell or cell[0] in f"-{MINUS}<>0123456789" for cell in cell_texts(column))
        for j, (_, column) in enumerate(table.items())
    ]
