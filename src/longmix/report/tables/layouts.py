"""Each kind of result as a paper's table, with its title and footnotes."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longmix.errors import whole
from longmix.model.families import Ordinal
from longmix.report.events import hazard_panels
from longmix.report.html.methods import footnote
from longmix.report.numbers import number_text
from longmix.report.tables.cells import LIMITS, Measure, Style, capitalised, stub, test_columns
from longmix.report.tables.compared import Compared
from longmix.report.tables.dropout import attendance_panels, sensitivity_notes, tipping_panels
from longmix.report.tables.paper import Panel, PaperTable
from longmix.report.tables.subgroups import listings, naming_of
from longmix.results.estimate import Estimate
from longmix.results.generalised_summary import family_words
from longmix.results.naming import Naming
from longmix.results.population.groups import Groups, groups
from longmix.results.population.weighting import factor_variables
from longmix.results.residual_summary import centre_words, process_words
from longmix.results.residual_tables import powered_names
from longmix.studies.dropout.sensitivity import Tipping
from longmix.studies.subgroups import Subgrouped

Options = Mapping[str, Any]
Laid = tuple[list[Panel], list[str]]  # and what the footnote says of them
Parts = list[tuple[pd.DataFrame, Measure]]  # rows that share a scale

SUBGROUPS = (
    "n counts the subjects with any value. "
    "Each variable's rows come from a refit of the model with that variable's interactions with the groups and time. "
    "P for interaction tests that the effect is the same in all its levels."
)
_AVERAGED = {
    "subjects": "Other covariates are averaged over the subjects.",
    "rows": "Other covariates are held at their means over the visits.",
    "equal": "Other covariates are held at their means, with equal weight on a factor's levels.",
}
_COUNTED = "n counts the subjects with a value at that visit."
_PER_UNIT = "Each estimate is per unit of its term, or against the first level."
_WALD = "Intervals and tests rest on the model-based standard errors."
_SIDES = {"greater": "above", "less": "below"}


def paper_table(
    estimate: Estimate, kind: str, table: pd.DataFrame, options: Options, title: Any, labels: Any, digits: Any
) -> PaperTable:
    """`table` is what the result's method or attribute `kind` gave for those options."""
    style, own = _style(estimate, Naming.of(estimate.design, labels), digits), KINDS[kind]
    panels, said = own.lay_out(style, table, options)
    title = own.title if title is None else title
    if "lower" not in table:
        return PaperTable(str(title), panels, tuple(said))
    return _finished(style, title, panels, [*said, *_test_notes(table)], own.inferred)


def subgroup_table(found: Subgrouped, title: Any, labels: Any, digits: Any) -> PaperTable:
    style = _style(found.estimate, naming_of(found, labels), digits)
    panels, holm = [own.panel for own in listings(found, style)], "p_interaction_holm" in found.table
    said = [
        *found.warnings,
        *style.naming.held(found.effect.at),
        SUBGROUPS,
        *["Holm's adjustment is over all these tests."] * holm,
    ]
    return _finished(style, "Effect in subgroups" if title is None else title, panels, said)


def tipping_table(found: Tipping, title: Any, labels: Any, digits: Any) -> PaperTable:
    found = found.labelled(labels)
    style = _style(found.estimate, found.naming, digits)
    said = [*sensitivity_notes(style, found.groups, {"assumption": found.assumption}), found.conclusion]
    panels = list(tipping_panels(style, found))
    return _finished(style, "Tipping point" if title is None else title, panels, said, inferred=False)


def _style(estimate: Estimate, naming: Naming, digits: Any) -> Style:
    return Style(estimate, naming, None if digits is None else whole("digits", digits, 0, 12))


def _finished(
    style: Style, title: Any, panels: list[Panel], said: list[str], inferred: bool = True
) -> PaperTable:
    estimate = style.estimate
    interval = "CrI, credible interval." if estimate.sampled else "CI, confidence interval."
    warnings = () if estimate.converged else estimate.warnings[:1]
    return PaperTable(
        str(title),
        panels,
        (*warnings, " ".join([interval, *said]), footnote(estimate, style.naming, inferred)),
    )


def _test_notes(table: pd.DataFrame) -> Iterator[str]:
    if "null" in table:
        null, side = table.loc[table["null"].notna(), ["null", "alternative"]].iloc[0]
        value = number_text(null, None) + " on the log scale" * ("percent" in table)
        if "probability" in table:
            yield f"Probability is that of a value {_SIDES[side]} {value}."
        else:
            yield (
                f"P is one-sided, for a value {_SIDES[side]} {value}."
                if side in _SIDES
                else f"P tests a value of {value}."
            )
    if "p_holm" in table:
        yield f"Holm's adjustment is over the table's {table['p_holm'].count()} tests."
    if "extrapolated" in table and table["extrapolated"].any():
        yield "Some of these figures are extrapolated beyond the data."


def _groups(style: Style, options: Options) -> Groups:
    by, reference, at, time, within = map(options.get, ("by", "reference", "at", "time", "within"))
    return groups(style.estimate, by, reference, at, time, within)


def _dropout(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    said = "Those who have left have no value at that visit, nor at any later one."
    return attendance_panels(style, table, options["time"], _groups(style, options)), [said]


def _sensitivity(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    chosen = _groups(style, options)
    layout = Compared(style, chosen, options["time"], options.get("time_unit"), "n" in table)
    return layout.panels(table), [
        *[_COUNTED] * ("n" in table),
        *sensitivity_notes(style, chosen, options),
    ]


def _by_group(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    chosen = _groups(style, options)
    panels = Compared(style, chosen, options.get("time"), options.get("time_unit")).panels(table)
    said = [_COUNTED] * ("n" in table and options.get("time") in factor_variables(style.estimate.design))
    said += style.naming.held(options.get("at"))
    others = set(style.estimate.design.level_variables) - {*chosen.settings[0], options.get("time")}
    said += [_AVERAGED[options.get("weights", "subjects")]] * bool(others)
    return panels, said + _family_notes(style, table)


def _family_notes(style: Style, table: pd.DataFrame) -> list[str]:
    """What the figures are effects on, where that needs saying."""
    estimate, shown = style.estimate, set(table["outcome"])
    return [
        f"{style.naming(name)}: {text}" if len(shown) > 1 else text
        for name, family in zip(estimate.names, estimate.model.families, strict=True)
        if name in shown
        for text in family_words(family)
    ]


def _coefficients(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    """Under a log or logit link, as ratios. An intercept is no ratio, and so has a panel of its own."""
    panels: list[Panel] = []
    estimate = style.estimate
    for name, rows in table.groupby("outcome", sort=False):
        family = estimate.model.families[estimate.names.index(name)]
        parts = [(rows, Measure("estimate"))]
        if family.ratio:
            parts = _as_ratios(
                rows, family.ratio, f"baseline {'odds' if family.link == 'logit' else 'level'}"
            )
        panels += _term_panels(style, name, parts)
    return panels, [_PER_UNIT, *_family_notes(style, table)]


def _thresholds(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    panels = []
    for name, rows in table.groupby("outcome", sort=False):
        family = style.estimate.model.families[style.estimate.names.index(name)]
        assert isinstance(family, Ordinal)
        levels = [style.naming.level(str(name), own) for own in family.levels]
        between = stub("Between", [f"{low} and {high}" for low, high in pairwise(levels)])
        panels.append(Panel(style.naming(str(name)), [between, style.column(rows, Measure("log odds"))]))
    said = "The log odds of lying at or below a level are its threshold, less the effects of the terms."
    return panels, [said, *[_WALD] * (not style.estimate.sampled)]


def _extra_zeros(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    panels: list[Panel] = []
    said = ["The odds are those of an extra zero.", _PER_UNIT, _WALD]
    for name, rows in table.groupby("outcome", sort=False):
        panels += _term_panels(style, name, _as_ratios(rows, "odds ratio", "baseline odds"))
        said += [f"{style.naming(str(name))} had no extra zeros."] * bool(np.isneginf(rows["estimate"]).any())
    return panels, said


def _spread(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    panels: list[Panel] = []
    for name, rows in table.groupby("outcome", sort=False):
        if style.estimate.model.families[style.estimate.names.index(name)].powered:
            power = rows["term"] == "power"
            parts = [
                (rows[power], Measure("power of the level")),
                *_as_ratios(rows[~power], "", "SD at a level of 1"),
            ]
        else:
            parts = _as_ratios(rows, "ratio of SDs", "baseline SD")
        panels += _term_panels(style, name, parts)
    return panels, [_PER_UNIT, *[_WALD] * (not style.estimate.sampled)]


def _as_ratios(rows: pd.DataFrame, ratio: str, baseline: str) -> Parts:
    """From logarithms. What has no error runs to infinity, and so has no estimate."""
    with np.errstate(over="ignore"):
        rows = rows.assign(**np.exp(rows[LIMITS]))
    rows, first = (
        rows.assign(estimate=rows["estimate"].mask(rows["se"].isna())),
        rows["term"].str.startswith("(Intercept)"),
    )
    return [(rows[~first], Measure(ratio, ratio=True)), (rows[first].assign(p=np.nan), Measure(baseline))]


def _term_panels(style: Style, outcome: object, parts: Parts) -> Iterator[Panel]:
    for j, (own, measure) in enumerate(part for part in parts if len(part[0])):
        columns = [stub("Term", list(map(style.naming.term, own["term"]))), style.column(own, measure)]
        yield Panel("" if j else style.naming(str(outcome)), [*columns, *test_columns(own)])


def _hazards(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    return hazard_panels(style, table), ["Each ratio is per unit of its term, or against the first level."]


def _contrasts(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    panels, estimate = [], style.estimate
    links = {name: own.link for name, own in zip(estimate.names, estimate.model.families, strict=True)}
    for name, rows in table.groupby("outcome", sort=False):
        scale = {"identity": "", None: ", link scale"}.get(link := links.get(name), f", {link} scale")
        columns = [
            stub("Contrast", rows["contrast"].tolist()),
            style.column(rows, Measure(f"estimate{scale}")),
        ]
        panels.append(Panel(style.naming(str(name)), [*columns, *test_columns(rows)]))
    return panels, _family_notes(style, table)


def _variances(style: Style, table: pd.DataFrame, options: Options) -> Laid:
    """A panel for each kind, with variances as SDs."""
    panels, naming, several = [], style.naming, len(style.estimate.names) > 1

    def named(outcome: str, term: str) -> str:
        return " ".join(filter(None, [naming(outcome) * (several or not term), naming.term(term)]))

    powered = (table["level"] == "spread") & table["outcome"].isin(powered_names(style.estimate))
    kinds = np.where(table["term"] == "power", "power of the level", "log sd at a level of 1")
    table = table.assign(kind=table["kind"].mask(powered, kinds), term=table["term"].mask(powered, ""))
    for kind, rows in table[table["kind"] != "covariance"].groupby("kind", sort=False):
        labels = rows[["outcome", "term", "other_outcome", "other_term"]].to_numpy()
        names = [" with ".join(filter(None, [named(*own[:2]), named(*own[2:])])) for own in labels]
        rows = rows.assign(**np.sqrt(rows[LIMITS])) if kind == "variance" else rows
        levels = stub("Level", list(map(capitalised, rows["level"])), merged=True)
        measure = Measure("SD" if kind == "variance" else str(kind).replace("sd", "SD"))
        panels.append(Panel("", [levels, stub("Of", names), style.column(rows, measure)]))
    return panels, [*centre_words(style.estimate), *process_words(style.estimate)]


class Kind(NamedTuple):
    title: str
    lay_out: Callable[[Style, pd.DataFrame, Options], Laid]
    inferred: bool = True  # whether its intervals are those of the model's own inference


# By the name of the result's method or attribute.
KINDS = {
    "coefficients": Kind("Coefficients of the model", _coefficients),
    "variances": Kind("Variation between and within subjects", _variances, inferred=False),
    "thresholds": Kind("Thresholds", _thresholds, inferred=False),
    "zero_inflation": Kind("Extra zeros", _extra_zeros, inferred=False),
    "spread": Kind("The residual SD", _spread, inferred=False),
    "hazards": Kind("Hazard ratios", _hazards),
    "contrast": Kind("Contrasts", _contrasts),
    "slopes": Kind("Rates of change", _by_group),
    "trial_slopes": Kind("Acute, chronic and total slopes", _by_group),
    "means": Kind("Adjusted means", _by_group),
    "dropout": Kind("Who left when", _dropout),
    "sensitivity": Kind("Sensitivity to dropout", _sensitivity, inferred=False),
}
