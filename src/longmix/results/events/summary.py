"""A joint fit's events in words and tables."""

from collections.abc import Iterator
from typing import Any

from longmix.errors import listed
from longmix.model.events import Baseline
from longmix.results.document import Section
from longmix.results.estimate import Estimate
from longmix.results.events.tables import beside_markers_alone, hazard_table
from longmix.results.likelihood import LikelihoodEstimate

_MEANINGS = {
    "value": "value() is the subject's true level at that time",
    "slope": "slope() is the true level's change per unit of {time}",
    "area": "area() is the true level's mean since time 0",
}


def event_title(estimate: Estimate) -> str:
    events = listed((event.name for event in estimate.design.events), most=20)
    kind = "Bayesian joint" if estimate.sampled else "Joint"
    return f"{kind} model of {listed(estimate.names, most=20)} with the time to {events}" if events else ""


def event_sections(estimate: Estimate) -> Iterator[Section]:
    if not (events := estimate.design.events):
        return
    table, design = hazard_table(estimate), estimate.design
    for event, text, formula in zip(
        events, design.specification.event or (), design.event_formulas, strict=True
    ):
        own = table[table["event"] == event.name].drop(columns="event")
        own = own.rename(columns={"lower": "ratio_lower", "upper": "ratio_upper"})
        counted = f"{event.count:,} of {estimate.usage.everyone:,} subjects had it. {baseline_words(event.baseline)}"
        entered = " The likelihood is conditional on being event-free at entry." * (formula.entry is not None)
        kinds = dict.fromkeys(call.function for call in formula.associations.values())
        meanings = "; ".join(_MEANINGS[kind].format(time=design.specification.time) for kind in kinds)
        scale = ", on the marker's link scale" * any(
            family.link != "identity" for family in estimate.model.families
        )
        said = (
            "ratio is exp(estimate), the hazard ratio per unit of the term."
            + f" {meanings}{scale}." * bool(kinds)
        )
        yield Section(
            f"Hazard of {event.name}",
            own if len(own) else None,
            (text, counted + entered, *[said] * bool(len(own))),
        )
    if not isinstance(estimate, LikelihoodEstimate):
        return
    yield Section(
        "What the markers alone would give",
        beside_markers_alone(estimate),
        (
            "The joint estimates allow for subjects who leave as the hazard says, and so do this fit's slopes and "
            "means. shift is their distance from those of the markers alone, in standard errors.",
        ),
    )


def baseline_words(baseline: Baseline) -> str:
    knots = listed((f"{knot:.4g}" for knot in baseline.knots), most=30)
    if baseline.kind == "weibull":
        return "The baseline hazard is Weibull's."
    if baseline.degree == 0:
        return "The baseline hazard is constant" + f" between knots at {knots}" * bool(knots) + "."
    shape = ("linear", "quadratic", "cubic")[baseline.degree - 1]
    return f"The log baseline hazard is a {shape} B-spline with {f'knots at {knots}' if knots else 'no interior knot'}."


def event_record(estimate: Estimate) -> dict[str, Any]:
    if not estimate.design.events:
        return {}
    return {
        "events": [
            {"name": own.name, "count": own.count, "baseline": vars(own.baseline)}
            for own in estimate.design.events
        ],
        "hazards": hazard_table(estimate),
    } | (
        {"markers_alone": beside_markers_alone(estimate)} if isinstance(estimate, LikelihoodEstimate) else {}
    )
