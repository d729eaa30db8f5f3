"""What a report is asked about, its answer in a sentence, and the tables of slopes and means behind that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from longmix.errors import LongmixError, ModelError, listed
from longmix.report.numbers import decimals_for, limits_text, number_text, p_text
from longmix.report.tables.cells import Measure, Style, measure_of
from longmix.report.tables.compared import Compared
from longmix.report.tables.subgroups import visit_words
from longmix.results.document import Section
from longmix.results.estimate import Estimate
from longmix.results.naming import Naming
from longmix.results.population.effect import Effect
from longmix.results.population.groups import Groups
from longmix.results.population.means import means
from longmix.results.population.slopes import PHASES
from longmix.results.population.weighting import factor_variables
from longmix.results.questions import is_stepped, rate, window
from longmix.results.roles import groups_of, time_candidates, time_of

_MOST_GROUPS = 4  # in a sentence


def focused(estimate: Estimate, asked: Effect) -> Effect:
    """With the time and groups found from the model. A slip in an option is an error, not a missing figure."""
    given = [name for name, value in vars(asked).items() if value is not None and value is not False]
    if not given and len(time_candidates(estimate)) != 1:
        return asked
    time = time_of(estimate, asked.time)
    found = replace(asked, time=time, by=groups_of(estimate, time, asked.by, asked.at) or False)
    found.groups(estimate)
    if is_stepped(estimate.design, time) and {"start", "end", "knot", "time_unit"} & set(given):
        raise ModelError(
            f"The model takes {time!r} as separate visits, so it has no slopes. Choose one with visit=."
        )
    if not is_stepped(estimate.design, time):
        rate(time, window(estimate.design, time, asked.start, asked.end), asked.time_unit)
    if asked.knot is not None or asked.visit is not None:
        Answer(estimate, found, Naming.of(estimate.design)).headline(strict=True)
    return found


def main_effect(estimate: Estimate, asked: Effect) -> Effect:
    """The mean at a visit, or else the slope over the whole window."""
    if asked.visit is not None:
        asked = replace(asked, start=None, end=None, knot=None, time_unit=None)
    elif asked.time is not None and not is_stepped(estimate.design, asked.time):
        asked = replace(asked, start=window(estimate.design, asked.time, asked.start, asked.end)[0])
    return asked.settled(estimate)


@dataclass(frozen=True, eq=False)
class Answer:
    estimate: Estimate
    asked: Effect  # as `focused` gives it
    naming: Naming
    counted: bool = True

    @cached_property
    def chosen(self) -> Groups:
        return self.asked.groups(self.estimate)

    @property
    def style(self) -> Style:
        return Style(self.estimate, self.naming)

    @cached_property
    def slopes(self) -> pd.DataFrame | None:
        """A trial's three where the model has one hinge in the window, or else the overall one."""
        asked, design = replace(self.asked, visit=None), self.estimate.design
        if asked.time is None or is_stepped(design, asked.time):
            return None
        asked = replace(asked, start=window(design, asked.time, asked.start, asked.end)[0])
        for ways in ([replace(asked, phase=phase) for phase in PHASES], [asked]):
            try:
                table = pd.concat([own.table(self.estimate) for own in ways], ignore_index=True)
            except LongmixError:
                continue
            return table if table["estimate"].notna().any() else None
        return None

    def headline(self, strict: bool = False) -> list[str]:
        """A paragraph for each outcome that has an answer."""
        try:
            table = main_effect(self.estimate, self.asked).table(self.estimate) if self.asked.time else None
        except LongmixError:
            if strict:
                raise
            table = None
        if table is None or len(self.chosen.names) > _MOST_GROUPS:
            return self._by_terms() if table is None else []
        known = table.groupby("outcome", sort=False).filter(lambda own: own["estimate"].notna().all())
        each = known.groupby("outcome", sort=False)
        return [" ".join([self._paragraph(str(name), rows), *self._held]) for name, rows in each]

    @property
    def _held(self) -> list[str]:
        return [f"These figures are {text[0].lower()}{text[1:]}" for text in self.naming.held(self.asked.at)]

    def sections(self) -> Iterator[Section]:
        asked, estimate = self.asked, self.estimate
        if asked.time is None:
            return
        layout = Compared(self.style, self.chosen, asked.time, asked.time_unit, self.counted)
        if self.slopes is not None:
            yield from _headed(
                "Slopes",
                layout,
                self.slopes,
                "A slope is the curve's average change over its window.",
                *self._held,
            )
        if asked.time in factor_variables(estimate.design):
            shared = {"by": asked.by or None, "reference": asked.reference, "at": asked.at, "outcome": None}
            try:
                table = means(estimate, asked.time, None, **shared)
            except LongmixError:
                return
            said = (
                "Other covariates are averaged over the subjects."
                + " n counts those with a value." * self.counted
            )
            yield from _headed("Adjusted means by visit", layout, table, said, *self._held)

    def method(self) -> list[str]:
        """What was estimated, for the Methods."""
        time, unit, said = self.asked.time, self.asked.time_unit, []
        if time is not None and self.slopes is not None:
            spans = self.slopes.drop_duplicates(["start", "end"]).to_dict("records")
            windows = (
                f"{self.naming.times(time, unit, own['start'], own['end'])}"
                + f" ({own.get('phase')})" * ("phase" in own)
                for own in spans
            )
            said.append(
                f"Slopes were estimated as the average rate of change of the fitted mean over {listed(windows)}."
            )
        elif time is not None and time in factor_variables(self.estimate.design):
            said.append(
                "Adjusted means were estimated at each visit, averaging over the subjects' other covariates."
            )
        if said and self.chosen.others and len(set(self.chosen.against)) == 1:
            said.append(
                f"The reference group was {self.naming.groups(self.chosen, True)[self.chosen.reference]}."
            )
        return said + self._held * bool(said)

    def _by_terms(self) -> list[str]:
        """Without a curve over time, each outcome's first coefficient after the intercept."""
        estimate, said = self.estimate, []
        table = pd.DataFrame(estimate.labels).join(estimate.linear(np.eye(len(estimate.aliasing.kept))))
        table = (
            table[table["term"] != "(Intercept)"].groupby("outcome", sort=False).head(1).dropna(subset="se")
        )
        for j, (name, term) in enumerate(
            table[["outcome", "term"]].to_numpy() if self.asked.time is None else ()
        ):
            row, ratio = table[j : j + 1], estimate.model.families[estimate.names.index(name)].ratio
            measure = Measure(ratio or "difference in mean", ratio=bool(ratio))
            row = row.assign(**np.exp(row[list(measure.columns)].clip(-700, 700))) if ratio else row
            value = self._stated(row, measure, decimals_for(measure.figures(row), measure.ratio))
            said.append(
                f"For {self.naming.term(term)}, the {measure.words} of {self.naming.curve_of(name)} was {value}."
            )
        return said

    def _paragraph(self, outcome: str, rows: pd.DataFrame) -> str:
        time, unit, chosen, naming = self.asked.time or "", self.asked.time_unit, self.chosen, self.naming
        names, per, first = naming.groups(chosen, alone=True), naming.per(time, unit), rows.iloc[0]
        own = rows[~chosen.compared]
        measure = measure_of(own, False)
        decimals, sign = decimals_for(measure.figures(own)), "%" * ("%" in measure.words)
        if "quantity" in rows:
            visit, rated = visit_words(time, first["time"], naming), ""
            text = f"At {visit}, the adjusted {measure.words} of {naming.curve_of(outcome)} was"
        else:
            scale = "" if first["scale"] in ("outcome", "log") else f"the {first['scale']} of "
            span, rated = naming.times(time, unit, first["start"], first["end"]), f" {per}"
            text = f"Over {span}, {scale}{naming.curve_of(outcome)} changed by"
        if not chosen.others:
            return f"{text} {self._stated(own.assign(p=np.nan), measure, decimals, sign + rated)}."
        values = (number_text(value, decimals) + sign + rated for value in measure.figures(own)[:, 0])
        text += f" {listed(map('{} with {}'.format, values, names))}."
        for j, g in enumerate(chosen.others):
            text += f" For {names[g]} against {names[chosen.against[g]]}, {self._compared(rows, j, per)}."
        if len(chosen.others) == 1 and rated and self.slopes is not None and "phase" in self.slopes:
            chronic = self.slopes[(self.slopes["outcome"] == outcome) & (self.slopes["phase"] == "chronic")]
            start = naming.times(time, unit, chronic["start"].iloc[0])
            text += f" After the acute phase, from {start}, {self._compared(chronic, 0, per)}."
        return text

    def _compared(self, rows: pd.DataFrame, j: int, per: str) -> str:
        """Comparison j among the rows of one answer, with the decimals that their table has."""
        row = rows[self.chosen.compared][j : j + 1]
        measure = measure_of(row, True)
        words, percent, _ = measure.words.partition(", %")
        decimals = decimals_for(measure.figures(row if measure.ratio else rows), measure.ratio)
        unit = "%" * bool(percent) + f" {per}" * ("quantity" not in row)
        return f"the {words} was {self._stated(row, measure, decimals, unit)}"

    def _stated(self, row: pd.DataFrame, measure: Measure, decimals: int | None, unit: str = "") -> str:
        (value, lower, upper), p = measure.figures(row)[0], p_text(row["p"].iloc[0]) if "p" in row else ""
        test = "" if not p else f"; P {p[0]} {p[1:]}" if p[0] in "<>" else f"; P = {p}"
        limits = (
            "no interval"
            if np.isnan(lower)
            else f"{self.style.interval} {limits_text(lower, upper, decimals)}"
        )
        return f"{number_text(value, decimals)}{unit} ({limits}{test})"


def _headed(heading: str, layout: Compared, table: pd.DataFrame, *notes: str) -> Iterator[Section]:
    *sections, last = (panel.section() for panel in layout.panels(table))
    for section in (*sections, replace(last, paragraphs=notes)):
        yield replace(section, heading=f"{heading}: {section.heading}")
