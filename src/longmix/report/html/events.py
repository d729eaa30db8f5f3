"""What a report adds for a model with events."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from longmix.errors import listed
from longmix.report.events import HAZARD_RATIO, hazard_term
from longmix.report.html.page import Block, picture, said
from longmix.report.numbers import decimals_for, limits_text, number_text
from longmix.report.plots import plot
from longmix.report.plots.survival import subject_values
from longmix.report.style import COLOURS
from longmix.report.tables.cells import Style
from longmix.report.terms import EVERY
from longmix.results.estimate import Estimate
from longmix.results.events.tables import hazard_table
from longmix.results.naming import Naming
from longmix.saving.disclosure import FEW

_CAPTION = (
    "The {} by time. Steps come from the data alone, with their pointwise {} interval. Dashes are what the joint "
    "model expects of the same subjects, from their covariates. If the model is right, they stay near the steps."
)


def event_blocks(estimate: Estimate, naming: Naming, by: Any) -> Iterator[Block]:
    """Each event's associations in a sentence, and its curve."""
    if not (events := estimate.design.events):
        return
    table, style = hazard_table(estimate).dropna(subset="se"), Style(estimate, naming)
    for event, formula in zip(events, estimate.design.event_formulas, strict=True):
        rows = table[(table["event"] == event.name) & table["term"].isin(formula.associations)]
        ratios = [
            f"{_ratio(style, figures)} per unit of the {hazard_term(estimate, naming, formula, term)}"
            for term, figures in zip(rows["term"], HAZARD_RATIO.figures(rows), strict=True)
        ]
        crossed = any(
            len(term) > 1 and formula.associations.keys() & {f.label for f in term} for term in formula.terms
        )
        text = (
            f"Of {estimate.usage.everyone:,} subjects, {event.count:,} had the event, {naming(event.name)}."
        )
        if ratios and not crossed:  # else no one ratio speaks for all the subjects
            text += f" The hazard ratio was {listed(ratios, EVERY)}."
        yield said(text)
    if estimate.dataset is not None:
        shown = (
            "share of subjects who are event-free"
            if len(events) == 1
            else "cumulative incidence of each event"
        )
        draw = partial(plot, estimate, "survival", by=_safe_groups(estimate, by), labels=naming)
        yield picture(draw, _CAPTION.format(shown, estimate.confidence))


def _ratio(style: Style, figures: Any) -> str:
    decimals = decimals_for(figures, ratio=True)
    limits = limits_text(figures[1], figures[2], decimals)
    return f"{number_text(figures[0], decimals)} ({style.interval} {limits})"


def _safe_groups(estimate: Estimate, by: Any) -> str | None:
    """A small group's steps would tell when its subjects had their events."""
    table = subject_values(estimate.data)
    if not isinstance(by, str) or by not in table:
        return None
    sizes = table.groupby(by, observed=True).size()
    return by if sizes.min() > FEW and len(sizes) <= len(COLOURS) else None
