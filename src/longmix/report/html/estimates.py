"""The report of a fit or a posterior."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from longmix.errors import listed
from longmix.report.html.answer import Answer
from longmix.report.html.events import event_blocks
from longmix.report.html.labelling import labelled_heading, labelled_section
from longmix.report.html.methods import methods
from longmix.report.html.page import Block, Chapters, Code, Page, Picture, picture, said
from longmix.report.html.provenance import Command, provenance
from longmix.report.html.subgroups import subgroup_blocks, subgroup_method
from longmix.report.html.symbols import equations
from longmix.report.plots import plot
from longmix.report.plots.validation import validation
from longmix.report.tables.subgroups import naming_of
from longmix.report.withholding import NO_RESULTS, Screen, Withholding, splitting
from longmix.results.assumptions.checks import check_table, headed_by_failures, known_checks
from longmix.results.assumptions.self_test import self_test
from longmix.results.calls import call_of
from longmix.results.document import Document, Section
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.population.effect import Effect
from longmix.results.roles import time_candidates
from longmix.results.sections import data_section
from longmix.results.variances import variance_rows
from longmix.saving.centres import shareable
from longmix.studies.events.scores import ValidatedRisks
from longmix.studies.scores import Validated
from longmix.studies.subgroups import Subgrouped

_CHECKS = ("Fit", "Sampling", "Outliers", "Does the model reproduce the data's shape?")
_CAPTIONS = {
    "trajectories": "The values as recorded, beside their histogram. The running summary is of those still "
    "followed, so where subjects drop out it can differ from the fitted curve.",
    "curve": "The fitted curve of the population, with its pointwise {} interval.{held} Other covariates are "
    "averaged over the subjects.",
    "difference": "Each group against the reference, with its pointwise {} interval.{held}",
    "forest": "Coefficients and their {} intervals, each per unit of its own term.",
    "correlations": "Correlations of subjects' effects, and of residuals. Where there is room, the {} "
    "interval is under each. A blank pair has no estimate in this model.",
    "residuals": "Residuals against the fitted value, time and the fitted distribution. If the model is right, the "
    "centiles follow the dashed lines and most points on the right stay in the band.",
    "effects": "One draw of each subject's effects, given their data, against the fitted distribution. If the model "
    "is right, most points stay in the band.",
    "variogram": "How far a subject's values differ, by the time between them. If the model is right, the data "
    "follow the fitted line. Where they dip under it at short lags, the level wanders.",
    "validation": "Forecasts of subjects who were left out of the fit. Bars are two standard errors of the gain. "
    "On the right, darker lines are further ahead.",
    "caterpillar": "Each centre's effect, shrunken towards the average. An interval in orange leaves out zero.",
    "funnel": "What each centre's own data show, against how precise that is. Some centres fall outside the inner "
    "limits by chance; one beyond the outer limits is unusual even among centres that differ.",
    "validation of risks": "Risks of subjects who were left out of the fit. Bars on the scores are two standard "
    "errors. On the right, groups of rising risk should lie on the diagonal.",
    "chains": "The chains of the parameters that mixed worst. They should overlap, with no trend.",
}
_OBSERVED = (
    " Open marks are the observed means of those still followed. They are not adjusted for covariates or exposure, "
    "and dropout can pull them away from the curve."
)
_TYPICAL = " The curve is that of a subject whose effects are zero, so it can differ from them under the right model."
_BOUNDS = (
    " A triangle is a mean with censored values set to their limits. It points to where the true mean lies."
)
_PER_FIGURE = 3  # outcomes, so that a figure fits on a printed page

Look = dict[str, Any]  # the options that every plot takes


def estimate_page(
    estimate: Estimate,
    summarise: Callable[[Estimate], Document],
    command: Command | None,
    asked: Effect,
    labels: Any = None,
    validated: Validated | ValidatedRisks | None = None,
    subgrouped: Subgrouped | None = None,
) -> Page:
    """`asked` is as `focused` gives it."""
    withholding = Withholding.of({"": estimate})
    screen, document = withholding.screens[""], summarise(withholding.screens[""].shown)
    sections = withholding.sections(document.sections)
    parts = {section.heading: section for section in sections}
    naming = Naming.of(estimate.design, labels) if subgrouped is None else naming_of(subgrouped, labels)
    answer = Answer(screen.averaged, asked, naming, counted=not screen.exposures)
    look = {"labels": naming}
    estimated = [*answer.method(), *([] if subgrouped is None else [subgroup_method(subgrouped, labels)])]
    chapters: Chapters = {
        "In brief": [],
        "Data": [*data_blocks(estimate), *_raw(estimate, asked, look)],
        "Model": model_blocks(estimate, parts["Model"]),
        "Results": [NO_RESULTS],
        "Subgroups": [],
        "Diagnostics": [],
        **({} if validated is None else {"Validation": [NO_RESULTS]}),
        "Methods": [said(methods(estimate, naming, estimated))],
        "Reproducing this": provenance(call_of(estimate), list(estimate.seeds), command, [estimate]),
    }
    if not withholding.total:
        chapters |= {
            "In brief": [*_in_brief(answer, screen, look), *event_blocks(estimate, naming, asked.by)],
            "Subgroups": [] if subgrouped is None else list(subgroup_blocks(subgrouped, labels)),
            "Model": [*chapters["Model"], *filter(None, [parts.get("Priors")])],
            "Results": [
                *_over_time(answer, look),
                *(
                    labelled_section(s, naming)
                    for s in sections
                    if s.heading not in ("Data", "Model", "Priors", *_CHECKS)
                ),
                *(_effects(screen.shown, look) if asked.time else ()),
                *_correlations(screen.shown, look),
                *_centres(screen, look),
            ],
            "Diagnostics": [
                *_verdicts(estimate, naming),
                *(labelled_section(parts[name], naming) for name in _CHECKS if name in parts),
                *_checks(screen, asked.time, look),
            ],
        }
        document = headed_by_failures(document, estimate)
        if validated is not None:
            chapters["Validation"] = list(_validation(validated))
    title = labelled_heading(document.title, naming)
    return Page(title, size_of(estimate), withholding.warnings(document.warnings), chapters)


def size_of(estimate: Estimate) -> str:
    return f"{estimate.usage.rows_used:,} visits of {estimate.usage.subjects:,} subjects"


def data_blocks(estimate: Estimate) -> list[Block]:
    return [said(" ".join(data_section(estimate).paragraphs))]


def model_blocks(estimate: Estimate, section: Section, heading: str = "") -> list[Block]:
    """The formulas, the words, and the symbols."""
    formulas, paragraphs = estimate.design.specification.formulas, section.paragraphs
    words = " ".join(text for text in paragraphs if text not in formulas)
    return [
        Code(heading, "\n".join([*formulas, *(estimate.design.specification.event or ())])),
        said(words),
        equations(estimate),
    ]


def _figure(estimate: Estimate, kind: str, **options: Any) -> Block:
    held = Naming.of(estimate.design, options.get("labels")).held(options.get("at"))
    caption = _CAPTIONS[kind].format(estimate.confidence, held=" ".join(["", *held]))
    return picture(partial(plot, estimate, kind, **options), caption)


def _figures(estimate: Estimate, kind: str, most: int = _PER_FIGURE, **options: Any) -> Iterator[Block]:
    for first in range(0, len(estimate.names), most):
        yield _figure(estimate, kind, outcome=estimate.names[first : first + most], **options)


def _raw(estimate: Estimate, asked: Effect, look: Look) -> Iterator[Block]:
    if estimate.dataset is None:
        yield said(
            "The model was loaded without its rows, so the plots of values and residuals are left out."
        )
    elif asked.time is not None:
        yield from _figures(
            estimate, "trajectories", time=asked.time, by=splitting(estimate, asked.by), **look
        )


def _in_brief(answer: Answer, screen: Screen, look: Look) -> Iterator[Block]:
    estimate, asked = answer.estimate, answer.asked
    yield from map(said, answer.headline())
    if asked.time is None:
        yield from _effects(screen.shown, look)
        return
    seen = estimate.dataset is not None and not screen.exposures and not isinstance(asked.by, Mapping)
    seen = seen and (asked.by is False or bool(splitting(estimate, asked.by)))
    observed = seen and not any(family.inflated for family in estimate.model.families)
    typical = any(own.link != "identity" and not own.normal for own in estimate.model.families)
    caption = _OBSERVED + _TYPICAL * typical + _BOUNDS * estimate.panel.has_limits if observed else ""
    added = {"observed": observed, "at_risk": seen and len(estimate.names) <= 2}
    for figure in _figures(estimate, "curve", 3 * _PER_FIGURE, **_curve_options(asked), **added, **look):
        yield (replace(figure, caption=figure.caption + caption) if isinstance(figure, Picture) else figure)


def _curve_options(asked: Effect) -> dict[str, Any]:
    return {name: getattr(asked, name) for name in ("time", "by", "at", "start", "end")}


def _over_time(answer: Answer, look: Look) -> Iterator[Block]:
    estimate, asked = answer.estimate, answer.asked
    if asked.time is None and (found := time_candidates(estimate)):
        yield said(
            f"Time could be {listed(found, word='or')}, so curves and slopes are left out. "
            "Name it with time=, or --report-time in the shell."
        )
    yield from answer.sections()
    if asked.by:
        options = _curve_options(asked) | {"reference": asked.reference} | look
        yield from _figures(estimate, "difference", 3 * _PER_FIGURE, **options)


def _effects(estimate: Estimate, look: Look) -> Iterator[Block]:
    widest = max(len(outcome.fixed) for outcome in estimate.design.outcomes)
    yield from _figures(estimate, "forest", max(30 // (widest + 3), 1), **look)


def _correlations(estimate: Estimate, look: Look) -> Iterator[Block]:
    over_visits = any(len(term.visits) > 2 for term in estimate.model.layout.residuals.covariances)
    if over_visits or sum(row.kind == "correlation" for row in variance_rows(estimate)) > 1:
        yield _figure(estimate, "correlations", **look)


def _centres(screen: Screen, look: Look) -> Iterator[Block]:
    """A centre's effect follows from the coefficients, so it would tell of any that is withheld."""
    known = None if screen.exposures else shareable(screen.estimate)
    if known is not None and len(known.names):
        kinds = ("caterpillar", *["funnel"] * bool(known.whole.information.any()))
        yield from (_figure(screen.estimate, kind, **look) for kind in kinds)


def _verdicts(estimate: Estimate, naming: Naming) -> Iterator[Block]:
    if found := known_checks(estimate):
        rule = "A check fails only if the departure is both clear and large enough to matter."
        table = check_table(found).drop(columns="advice")
        yield labelled_section(Section("Checks of the model", table, (rule,)), naming)
    for own in self_test(estimate):
        yield said(
            f"When the model forecasts the later half of its subjects' values of {naming(own.outcome)} from the "
            f"earlier half, its 95% intervals cover {own.coverage:.0%}."
            + " So it refuses to forecast for a patient."
            * (not own.passed)
        )


def _validation(validated: Validated | ValidatedRisks) -> Iterator[Block]:
    first, *others = validated.sections
    yield from (said(f"Warning: {text}") for text in validated.warnings)
    caption = _CAPTIONS["validation" if isinstance(validated, Validated) else "validation of risks"]
    yield from (first, picture(partial(validation, validated), caption), *others)
    yield Code("The call", str(validated.call))


def _checks(screen: Screen, time: str | None, look: Look) -> Iterator[Block]:
    estimate = screen.estimate
    if (table := estimate.chain_diagnostics()) is not None:
        table = table.drop(columns=["mcse"] * bool(screen.exposures))
        names = table["parameter"].str.replace("_", " ")  # so that they can wrap
        yield Section("Convergence of each parameter", table.assign(parameter=names))
        if not screen.exposures:  # a trace shows its parameter's value
            yield _figure(estimate, "chains")
    if estimate.dataset is not None:
        yield from _figures(estimate, "residuals", time=time, **look)
        if time is not None:
            yield from _figures(estimate, "variogram", time=time, **look)
        if estimate.model.layout.n_effects:
            yield _figure(estimate, "effects", **look)
