"""What the design layer hands on: a recipe for the columns, and the arrays that it made from a table."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.cleaned import Cleaned, Kind
from longmix.design.effects import in_group, never_together, of_centre, without_redundant
from longmix.design.evaluator import Evaluator, Values
from longmix.design.event_formula import EventFormula, parse_events
from longmix.design.expression import Call, Column, Expression, calls
from longmix.design.formula import Formula, canonical, parse
from longmix.design.functions import parameters
from longmix.design.residuals import family_of, residual_records, with_residual_terms
from longmix.design.responses import resolve_families
from longmix.design.serial import settled
from longmix.design.usage import Usage, count_sides
from longmix.design.values import Labels, Options, constants
from longmix.design.visit_order import in_time_order, states_order, unknown_order, without_reference
from longmix.errors import ModelError, listed, suggestion
from longmix.model.events import Event
from longmix.model.panel import Panel
from longmix.model.parameters import Model
from longmix.model.random_effects import arrange
from longmix.model.specification import Specification
from longmix.numerics.arrays import Bools, Floats, Ints

__all__ = ["Dataset", "Design", "Outcome", "Usage", "Variable"]


@dataclass(frozen=True)
class Variable:
    """A column as it was in the rows used."""

    kind: Kind  # "number", "label" or "logical"
    levels: tuple[str, ...] = ()  # of labels; the first is the reference
    range: tuple[float, float] | None = None  # of its numbers; an outcome's is rounded outwards
    categorical: bool = False  # whether the table stated the order of its levels
    label: str = field(default="", compare=False)  # from a SAS, Stata or SPSS file

    @classmethod
    def of(cls, column: Cleaned) -> "Variable":
        if isinstance(values := column.values, Labels):
            return cls("label", values.levels, categorical=bool(values.declared))
        return cls(column.kind, range=None if column.kind == "logical" else column.range)


@dataclass(frozen=True)
class Outcome:
    name: str
    family: str
    fixed: tuple[str, ...]  # column names, as R gives them
    terms: dict[str, tuple[int, ...]]  # each term's positions in `fixed`; "(Intercept)" is a term
    random: tuple[tuple[str, ...], ...]  # per random term, its column names
    labels: tuple[str, ...] = ()  # of a binary outcome given as labels: the non-event, then the event
    redundant: tuple[str, ...] = ()  # the columns of random terms that others span, which are left out
    centre_terms: int = 0  # how many of the random terms, at the end, are the centre's

    @property
    def of_centre(self) -> list[bool]:
        """For each random column."""
        first = len(self.random) - self.centre_terms
        return [place >= first for place, term in enumerate(self.random) for _ in term]

    def term(self, label: str) -> tuple[int, ...]:
        """The positions of a term, however it is spaced, and in whatever order its factors come."""
        wanted = sorted(canonical(label).split(":"))
        for known, positions in self.terms.items():
            if label == known or wanted == sorted(known.split(":")):
                return positions
        raise ModelError(f"{self.name} has no term {label!r}. {suggestion(label, self.terms)}")


@dataclass(frozen=True)
class Design:
    """All that is needed to build the same columns for new rows. It holds no rows and no ids."""

    specification: Specification  # with each outcome's family under its full name
    subject: str
    outcomes: tuple[Outcome, ...]
    variables: dict[str, Variable]  # the covariates
    responses: dict[str, Variable]  # the columns on the left
    learned: dict[str, Options]  # knots, centres and levels, by the label of the call
    intercepts_only: bool = False  # (1 | id) stands in for the formulas' random terms
    apart: tuple[tuple[int, int], ...] = ()  # pairs of all the outcomes' random columns; no subject has both
    centre: str | None = None  # the column of the level above the subject
    events: tuple[Event, ...] = ()
    event_variables: dict[str, Variable] = field(
        default_factory=dict
    )  # the covariates that their hazards read

    @cached_property
    def parsed(self) -> tuple[Formula, ...]:
        """One formula per outcome."""
        said, columns = self.specification, self.variables | self.responses
        formulas = parse(said.formulas, columns, self.centre)
        families = resolve_families(formulas, said.family)
        numeric = [name for name, variable in self.variables.items() if variable.kind == "number"]
        formulas = settled(with_residual_terms(formulas, families, said, columns), families, numeric)
        return tuple(f.intercepts_only() for f in formulas) if self.intercepts_only else formulas

    @property
    def covariates(self) -> dict[str, Variable]:
        """Those of the markers and of the hazards."""
        return self.event_variables | self.variables

    @cached_property
    def event_formulas(self) -> tuple[EventFormula, ...]:
        return parse_events(self.specification.event or (), self.parsed)

    @property
    def unit(self) -> str:
        """What is independent of its fellows, and so is resampled."""
        return "centre" if self.centre else "subject"

    def with_outcomes(self, outcomes: tuple[Outcome, ...], apart: tuple[tuple[int, int], ...]) -> "Design":
        """Once the columns are built. The formulas stay as they are, so they are not parsed again."""
        design = replace(self, outcomes=outcomes, apart=apart)
        vars(design)["parsed"] = self.parsed
        return design

    @property
    def model(self) -> Model:
        """With normal effects and residuals."""
        said = self.specification
        families = tuple(
            family_of(f, own.family, self.learned) for f, own in zip(self.parsed, self.outcomes, strict=True)
        )
        terms, normal = [outcome.random for outcome in self.outcomes], [family.normal for family in families]
        records = residual_records(self.parsed, self.learned)
        above = [outcome.centre_terms for outcome in self.outcomes]
        layout = arrange(said.structure, terms, normal, said.correlated_residuals, records, self.apart, above)
        return Model(families, layout, events=self.events)

    @cached_property
    def level_variables(self) -> list[str]:
        """The covariates that the true level depends on. Only the residuals read the others."""
        factors = (factor for formula in self.parsed for factor in formula.level_factors.values())
        return list(dict.fromkeys(name for factor in factors for name in factor.variables))

    @property
    def knots(self) -> tuple[str, ...]:
        """A sentence for each spline."""
        used = {call.label for call in self._calls()}
        return tuple(_knot_sentence(k, v) for k, v in self.learned.items() if k in used and "knots" in v)

    def hinges(self, time: str) -> set[float | None]:
        """The knot of each hinge(time, knot), worked out. None stands for one that differs between rows."""
        found = (
            dict(zip(parameters(c), c.children, strict=True)) for c in self._calls() if c.function == "hinge"
        )
        return {self.evaluator().number(hinge["knot"]) for hinge in found if hinge["x"] == Column(time)}

    def visit_order(self, name: str, needed_by: str | None = None) -> tuple[str, ...]:
        """The levels of a column that the model takes as a factor, in order of time.

        If that is unknown they keep the coefficients' order, unless `needed_by` names what cannot do without it.
        """
        serial = [term.along for f in self.parsed for term in f.right.serial if term.over_visits]
        evaluator = self.evaluator()
        for factor in (*serial, *(factor for f in self.parsed for factor in f.factors.values())):
            if factor.variables == (name,) and isinstance(values := evaluator.on(None, factor), Labels):
                plain = evaluator.on(None, without_reference(factor))
                levels = plain.levels if isinstance(plain, Labels) else tuple(sorted(values.levels))
                ordered = in_time_order(levels, states_order(factor, self.variables[name].categorical))
                if ordered is None and needed_by:
                    raise unknown_order(name, values.levels, needed_by)
                return ordered or values.levels
        raise ModelError(
            f"The model does not take {name!r} as a factor, so it has no visits to put in order."
        )

    def evaluator(self, columns: dict[str, Values] | None = None, n_rows: int = 0) -> Evaluator:
        """For rows whose covariates are already coded as in training. By default, for no rows at all."""
        if columns is None:
            columns = {
                n: Labels(np.arange(0), v.levels) if v.levels else np.empty(0)
                for n, v in self.variables.items()
            }
        variables = self.event_variables | self.variables
        logical = frozenset(name for name, variable in variables.items() if variable.kind == "logical")
        return Evaluator(columns, logical, np.arange(n_rows), self.learned, training=False)

    def _calls(self) -> list[Call]:
        return [call for f in self.parsed for factor in f.factors.values() for call in calls(factor)]


@dataclass(frozen=True, eq=False)
class UnusedRows:
    """The rows with an id that a fit leaves out. They tell of missed visits, and of subjects with no value."""

    subjects: np.ndarray  # (rows,) the id in each
    covariates: Floats  # (the design's variables, rows); a label is its place among the levels


@dataclass(frozen=True, eq=False)
class FollowUp:
    """One entry for each subject: first the panel's, in order, and then those with no value of any marker."""

    subjects: np.ndarray
    entry: Floats
    exit: Floats
    cause: Ints  # 0 if censored, and 1 for the first event
    columns: dict[str, Values] = field(repr=False)  # of the design's `event_variables`

    @property
    def before_entry(self) -> tuple[Floats, Floats] | None:
        """The two ends of each subject's span, if anyone entered late."""
        return (np.zeros(len(self.entry)), self.entry) if self.entry.any() else None

    def __getitem__(self, chosen: Ints) -> "FollowUp":
        columns = {name: values[chosen] for name, values in self.columns.items()}
        return FollowUp(
            self.subjects[chosen], self.entry[chosen], self.exit[chosen], self.cause[chosen], columns
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    design: Design
    panel: Panel  # with every fixed column, aliased or not
    subjects: np.ndarray  # the id of each panel subject
    rows: Ints  # each panel row's position in the input
    usage: Usage
    columns: dict[str, Values] = field(repr=False)  # the covariates in panel order
    warnings: tuple[str, ...] = ()  # from the reader and the checks
    centres: np.ndarray | None = None  # the names behind the panel's codes, if the model has centres
    unused: UnusedRows | None = field(default=None, repr=False, kw_only=True)
    events: FollowUp | None = None

    @property
    def follow_up(self) -> FollowUp:
        """Of a model with events."""
        assert self.events is not None
        return self.events

    @cached_property
    def covariates(self) -> pd.DataFrame:
        """In panel order: floats, categoricals and booleans. Blank only where no outcome needed the value."""
        columns = {name: self.covariate(name) for name in self.design.variables}
        return pd.DataFrame(columns, index=pd.RangeIndex(len(self.rows)))

    def covariate(self, name: str) -> Any:
        """One of those columns, as an array."""
        return as_column(self.columns[name], self.design.variables[name])

    @property
    def extrapolated(self) -> Bools:
        """(rows,) whether any numeric covariate lies outside its training range."""
        outside = np.zeros(len(self.rows), dtype=bool)
        for name in self.design.level_variables:
            if (span := self.design.variables[name].range) and isinstance(
                values := self.columns[name], np.ndarray
            ):
                outside |= (values < span[0]) | (values > span[1])
        return outside

    def blank(self, name: str) -> Bools:
        """(rows,) where a covariate has no value."""
        values = self.columns[name]
        return values.codes < 0 if isinstance(values, Labels) else np.isnan(values)

    def groups(self, factor: Expression) -> Labels:
        """Each row's level of one of the formulas' factors."""
        present = ~np.any([self.blank(name) for name in factor.variables], axis=0)
        groups = self.design.evaluator(self.columns, len(self.rows)).on(present, factor)
        assert isinstance(groups, Labels)
        return groups

    def subject_groups(self, factor: Expression) -> Ints:
        """(subjects,) their level of a factor that does not change within them, or -1."""
        return np.maximum.reduceat(self.groups(factor).codes, self.panel.starts[:-1])

    def own_effects(self, terms: list[str]) -> Bools:
        """(subjects, terms): false for the effects of a group that the subject is not in."""
        own = np.ones((self.panel.n_subjects, len(terms)), dtype=bool)
        for group in {group for formula in self.design.parsed for group in formula.right.by if group}:
            codes = self.subject_groups(group)
            for code, level in enumerate(self.groups(group).levels):
                own[np.ix_(codes != code, [term.endswith(in_group(group, level)) for term in terms])] = False
        return own

    def of_subjects(self, chosen: Ints) -> "Dataset":
        """Some of the subjects, with the same knots and levels. Beside an event, they may have no values."""
        unmeasured, chosen = chosen[chosen >= self.panel.n_subjects], chosen[chosen < self.panel.n_subjects]
        rows, starts = self.panel.rows_of(chosen)
        panel = self.panel.take(rows, starts)
        values = dict(zip(self.usage.values, panel.observed.sum(axis=1).tolist(), strict=True))
        usage = Usage(len(rows), len(rows), len(chosen), values, {}, {}, centres=panel.n_centres)
        return replace(
            self,
            panel=panel,
            subjects=self.subjects[chosen],
            events=self.events and self.events[np.concatenate([chosen, unmeasured])],
            rows=self.rows[rows],
            usage=replace(usage, beyond_limits=count_sides(values, panel), unmeasured=len(unmeasured)),
            columns={name: column[rows] for name, column in self.columns.items()},
            unused=None,
        )

    def markers_alone(self) -> "Dataset":
        said = replace(self.design.specification, event=None, time=None, baseline=None, baseline_knots=None)
        design = replace(self.design, specification=said, events=(), event_variables={})
        vars(design)["parsed"] = self.design.parsed
        return replace(
            self, design=design, usage=replace(self.usage, unmeasured=0, event_table=False), events=None
        )

    def restructured(self, structure: str) -> "Dataset":
        specification = replace(self.design.specification, structure=structure)
        return replace(self, design=replace(self.design, specification=specification))

    def intercepts_only(self) -> "Dataset":
        """The same rows and knots, with (1 | id) as the random part."""
        x, first = self.panel.x, self.design.outcomes[0]
        if "(Intercept)" in first.fixed:
            ones = self.panel.fixed[0][:1]
        else:
            x, ones = np.vstack([x, np.ones(x.shape[1])]), np.array([len(x)])
        names = (("(Intercept)",), ("(Intercept)" + of_centre(self.design.centre),))
        outcomes = tuple(
            replace(
                own, random=names[: 1 + (above := min(own.centre_terms, 1))], redundant=(), centre_terms=above
            )
            for own in self.design.outcomes
        )
        panel = replace(self.panel, x=x, random=tuple(ones.repeat(len(own.random)) for own in outcomes))
        apart = never_together(panel, centre_columns(outcomes))
        design = replace(self.design, outcomes=outcomes, intercepts_only=True, apart=apart)
        return replace(self, design=replace(design, learned=without_redundant(design.learned)), panel=panel)


def centre_columns(outcomes: tuple[Outcome, ...]) -> Bools:
    """Which of the random columns of all outcomes are the centre's."""
    return np.array([own for outcome in outcomes for own in outcome.of_centre], dtype=bool)


def as_column(values: Values, variable: Variable) -> Any:
    """For a table: floats, a categorical or booleans."""
    if isinstance(values, Labels):
        return pd.Categorical.from_codes(values.codes, categories=list(values.levels))
    if variable.kind == "logical":
        return pd.array(values, dtype="boolean") if np.isnan(values).any() else values != 0
    return values


def _knot_sentence(label: str, options: Options) -> str:
    inner = [f"{knot:.4g}" for knot in constants(options["knots"], "knots")]
    low, high = constants(options.get("boundary"), "boundary")
    knots = (
        f"{'knots' if len(inner) > 1 else 'a knot'} at {listed(inner, most=100)}"
        if inner
        else "no interior knot"
    )
    return f"{label} has {knots}, and boundary knots at {low:.4g} and {high:.4g}."
