"""From a table to a Dataset: `build` learns a Design from its rows, and `apply` repeats one on new rows.

Both clean the columns, choose and order the rows, and then end in `Gathered.dataset`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longmix.design.assembly import assemble
from longmix.design.censoring import read_sides, substitution, treatment, with_flags
from longmix.design.centres import Centres, identify, outer_column
from longmix.design.checks.lost_rows import lost_row_warnings
from longmix.design.checks.missing_codes import without_codes
from longmix.design.checks.ranges import coarse
from longmix.design.checks.review import review
from longmix.design.cleaned import Cleaned, in_order
from longmix.design.columns import clean
from longmix.design.effects import never_together, repeated_effects
from longmix.design.evaluator import Values, evaluator_of, require_known
from longmix.design.event_formula import parse_events
from longmix.design.events.cohort import Cohort, Rows, event_uses
from longmix.design.events.follow_up import with_follow_up
from longmix.design.expression import quoted
from longmix.design.formula import parse
from longmix.design.levels import level_notes, require_order
from longmix.design.needs import need, uses
from longmix.design.records import Dataset, Design, Outcome, Variable, centre_columns
from longmix.design.residuals import spread_notes, with_residual_terms
from longmix.design.responses import read_response, resolve_families, response_notes
from longmix.design.roster import with_unused
from longmix.design.schedule import require_schedule, schedule_warnings, visit_notes
from longmix.design.selection import Selection, require_values, select
from longmix.design.serial import respelling_notes
from longmix.design.subjects import Grouping, Ids, group, read_ids, with_own_keys
from longmix.design.usage import Usage, count_sides
from longmix.design.values import Labels, Options
from longmix.design.zeros import zero_notes
from longmix.errors import DataError, ModelError, listed, require_choice
from longmix.io.cells import equal_as_numbers
from longmix.io.frames import Table
from longmix.io.places import in_rows
from longmix.model.panel import Panel
from longmix.model.specification import MISSING_CODES, Specification


def build(
    specification: Specification,
    data: Any,
    learned: Mapping[str, Options] | None = None,
    *,
    checked: bool = True,
    events: Any = None,
) -> Dataset:
    """Build the arrays for the usable rows of a pandas or polars frame.

    `learned`, from another Design, fixes the knots and centres that these rows would otherwise give.
    A simulated cohort need not be `checked`. `events` is a table with a row for each subject.
    """
    parse(specification.formulas)  # a fault in the formula comes before any in the table
    table = _open_table(data)
    centre = outer_column(parse(specification.formulas, table.names)[0].hierarchy, table)
    formulas = parse(specification.formulas, table.names, centre)
    families = resolve_families(formulas, specification.family)
    formulas = with_residual_terms(formulas, families, specification, table.names)
    by_outcome = {formula.name: family for formula, family in zip(formulas, families, strict=True)}
    specification = replace(specification, family=by_outcome if len(set(families)) > 1 else families[0])
    subject, used_as, columns = formulas[0].subject, uses(formulas, families), {}
    for name in used_as:
        series = table[name]
        columns[name] = clean(
            name, series, need(used_as[name], series), treatment(name, formulas, specification)
        )
    columns = with_flags(columns, table, formulas, specification)
    columns = without_codes(columns, used_as, specification.missing_codes if checked else "keep", {})
    require_order(formulas, families, table, {name: column.values for name, column in columns.items()})
    ids, centres = identify(formulas[0].hierarchy, table)
    selection = select(formulas, columns, ids.missing, centres.missing if centres else None)
    if hazards := parse_events(specification.event or (), formulas):
        said = specification if checked else replace(specification, missing_codes="keep")
        cohort = Cohort.read(hazards, formulas, (table, events), ids, columns, used_as, said)
        selection = selection.needing({cohort.time: columns[cohort.time].missing}).needing(cohort.lacking)
    elif events is not None:
        raise ModelError("events is a table for a model with an event. Give its formula too, as event=.")
    require_values(formulas, columns, selection)
    grouping = group(ids, None if selection.unused is None else ~selection.unused)
    warnings = (*table.warnings, *lost_row_warnings(selection, grouping)) if checked else ()
    read, columns = columns, {name: c.taken(grouping.rows).with_used_levels() for name, c in columns.items()}
    covariates = dict.fromkeys(name for f in formulas for name in f.covariates)
    variables = {name: Variable.of(columns[name]) for name in covariates}
    responses = {n: _coarsely(columns[n]) for f in formulas for n in f.response.variables}
    for name, label in table.labels.items():
        for described in (own for own in (variables, responses) if name in own):
            described[name] = replace(described[name], label=label)
    design = Design(specification, subject, (), variables, responses, dict(learned or {}), centre=centre)
    dataset = Gathered(columns, selection, grouping, len(table), centres).dataset(design, families, True)
    dataset = with_unused(dataset, read, ids, selection)
    if notes := (*table.notes, *visit_notes(dataset, read)):
        dataset = replace(dataset, usage=replace(dataset.usage, notes=(*dataset.usage.notes, *notes)))
    if checked and (
        warnings := (*warnings, *schedule_warnings(dataset), *review(dataset, table, columns, training=True))
    ):
        dataset = replace(dataset, warnings=warnings)
    if events is not None:
        dataset = _with_event_table(dataset, table, Table(events), cohort)
    return with_follow_up(dataset, cohort, hazards) if hazards else dataset


def _with_event_table(dataset: Dataset, visits: Table, events: Table, cohort: Cohort) -> Dataset:
    """With what was said as it was read. A table has notes only if its rows were selected."""
    notes = (*dataset.usage.notes, *(f"The table of events: {text}" for text in events.notes))
    warnings = (*dataset.warnings, *(text for text in events.warnings if text not in dataset.warnings))
    if visits.notes and not events.notes and (count := len(cohort.subjects) - len(cohort.visits.subjects)):
        warnings += (
            f"The visits were selected with where=, but the table of events was not. Of its subjects, {count:,} have "
            "no visits and stay in the hazard. If the test was meant to exclude them, select from that table too.",
        )
    return replace(dataset, usage=replace(dataset.usage, event_table=True, notes=notes), warnings=warnings)


def apply(design: Design, data: Any, *, outcomes: bool) -> Dataset:
    """One panel row for each row of the table, with the training knots and levels.

    With `outcomes`, a cell is missing where it would be in a fit, and outcome columns may be absent;
    x means nothing in a row whose cells are all missing.
    Without, y is all NaN and every covariate of the true level is needed.
    A row with no id is a subject whose id is None.
    """
    dropping = outcomes and design.specification.missing_codes == "drop"  # the cells that the fit dropped
    return _applied(design, _open_table(data), outcomes, "drop" if dropping else "keep", {})


def apply_checked(design: Design, data: Any, *, outcomes: bool, missing_codes: str | None = None) -> Dataset:
    """As `apply`, for a table that a user brings to a fitted model. By default, codes fare as they did in the fit."""
    if missing_codes is not None:
        require_choice("missing_codes", missing_codes, MISSING_CODES)
    table, choice = _open_table(data), missing_codes or design.specification.missing_codes
    dataset = _applied(design, table, outcomes, choice, design.responses | design.variables)
    return (
        replace(dataset, warnings=tuple(review(dataset, table, {}, training=False))) if outcomes else dataset
    )


def subject_covariates(design: Design, data: Any, missing_codes: str | None) -> dict[str, Values]:
    """Those that the hazards read, for each subject in the order of `apply`."""
    table, variables = _open_table(data), design.event_variables
    rows = Rows.of(with_own_keys(read_ids(design.subject, table[design.subject])))
    censored = substitution(design.specification)
    columns = {name: _read(name, table, variable, censored) for name, variable in variables.items()}
    used_as = uses(design.parsed, tuple(outcome.family for outcome in design.outcomes)) | event_uses(
        design.event_formulas
    )
    columns = without_codes(columns, used_as, missing_codes or design.specification.missing_codes, variables)
    return {name: rows.known(name, _as_trained(name, own, variables[name])) for name, own in columns.items()}


def _applied(
    design: Design, table: Table, outcomes: bool, missing_codes: str | None, fitted: dict[str, Variable]
) -> Dataset:
    families, variables = (
        tuple(outcome.family for outcome in design.outcomes),
        design.responses | design.variables,
    )
    columns = _responses(design, table) if outcomes else {}
    needed, censored = (
        design.variables if outcomes else design.level_variables,
        substitution(design.specification),
    )
    for name, variable in design.variables.items():
        given = name in needed or name in table
        columns[name] = _read(name, table, variable, censored) if given else blank(variable, len(table))
    read = without_codes(columns, uses(design.parsed, families), missing_codes, fitted)
    ids, centres = identify(
        design.parsed[0].hierarchy, table, optional=[design.centre, *[design.subject] * (not outcomes)]
    )
    ids = with_own_keys(ids)
    columns, selection = (_with_outcomes if outcomes else _without_outcomes)(design, ids, read)
    grouping = group(ids, None)
    columns = {
        name: _as_trained(name, c, variables[name]).taken(grouping.rows) for name, c in columns.items()
    }
    dataset = Gathered(columns, selection, grouping, len(table), centres).dataset(design, families, False)
    return with_unused(dataset, read, ids, selection)


@dataclass(frozen=True, eq=False)
class Gathered:
    columns: dict[str, Cleaned]  # in panel order
    selection: Selection  # in input order
    grouping: Grouping
    rows_read: int
    centres: Centres | None  # in input order

    def dataset(self, design: Design, families: tuple[str, ...], training: bool) -> Dataset:
        order = self.grouping.rows
        rows = np.arange(self.rows_read) if order is None else order
        evaluator = evaluator_of(self.columns, rows, design.learned, training)
        lacking = [in_order(mask, order) for mask in self.selection.lacking]
        sides = [
            read_sides(*own, self.columns, evaluator)
            for own in zip(design.parsed, families, lacking, strict=True)
        ]
        responses = [
            read_response(*own, evaluator) for own in zip(design.parsed, families, lacking, strict=True)
        ]
        missing = {name: self.columns[name].missing for name in design.variables}
        panel, outcomes = assemble(
            design.parsed, families, responses, evaluator, missing, self.grouping.starts
        )
        centres = (
            self.centres.of_subjects(design.parsed[0].hierarchy, self.grouping) if self.centres else None
        )
        if centres:
            panel = replace(panel, centre=centres.codes)
        if centres and training:
            centres.require_several(design.parsed[0].hierarchy, panel.n_subjects)
        if any(own is not None for own in sides):
            panel = replace(
                panel, sides=np.array([np.zeros(len(rows)) if own is None else own for own in sides])
            )
        if training:
            design = design.with_outcomes(outcomes, never_together(panel, centre_columns(outcomes)))
        covariates = self._covariates(design, panel, outcomes)
        dataset = Dataset(design, panel, self.grouping.subjects, rows, self._usage(design, panel), covariates)
        dataset = replace(dataset, centres=centres.names) if centres else dataset
        require_schedule(dataset, training)
        return dataset

    def _covariates(self, design: Design, panel: Panel, outcomes: tuple[Outcome, ...]) -> dict[str, Values]:
        """None may stay in the user's memory. One that is a term as it stands already has a copy, in x."""
        copies = {
            term: panel.x[columns[positions[0]]]
            for outcome, columns in zip(outcomes, panel.fixed, strict=True)
            for term, positions in outcome.terms.items()
        }
        covariates = {}
        for name in design.variables:
            column, term = self.columns[name], quoted(name)
            if term in copies and column.kind == "number" and column.missing is None:
                covariates[name] = copies[term]
            else:
                covariates[name] = column.values.copy() if self.grouping.rows is None else column.values
        return covariates

    def _usage(self, design: Design, panel: Panel) -> Usage:
        notes = [column.note for column in self.columns.values() if column.note]
        for formula, outcome in zip(design.parsed, design.outcomes, strict=True):
            notes += response_notes(formula, outcome.family, outcome.labels)
        notes += repeated_effects(design.parsed, design.learned)
        notes += [_redundancy(own) for own in design.outcomes if own.redundant]
        notes += respelling_notes(design.parsed) + spread_notes(design.parsed, design.learned)
        notes += level_notes(design.parsed, design.learned) + zero_notes(design.parsed, design.learned)
        counts = (int(np.count_nonzero(observed)) for observed in panel.observed)
        return Usage(
            rows_read=self.rows_read,
            rows_used=self.rows_read - sum(self.selection.dropped.values()),
            subjects=panel.n_subjects,
            values={outcome.name: count for outcome, count in zip(design.outcomes, counts, strict=True)},
            dropped=self.selection.dropped,
            censored={name: column.censored for name, column in self.columns.items() if column.censored},
            censored_as=substitution(design.specification),
            beyond_limits=count_sides([outcome.name for outcome in design.outcomes], panel),
            notes=tuple(notes),
            centres=panel.n_centres,
        )


def _redundancy(outcome: Outcome) -> str:
    return (
        f"Not estimable for {outcome.name}: the variance of {listed(outcome.redundant)}. Another random term "
        "already allows for all that it could add, so the model was fitted without it."
    )


def _open_table(data: Any) -> Table:
    table = data if isinstance(data, Table) else Table(data)
    if len(table) == 0:
        raise DataError("The data has no rows.")
    return table


def _coarsely(column: Cleaned) -> Variable:
    variable = Variable.of(column)
    return replace(variable, range=coarse(*variable.range)) if variable.range else variable


def _responses(design: Design, table: Table) -> dict[str, Cleaned]:
    if not any(all(name in table for name in f.response.variables) for f in design.parsed):
        names = listed((repr(outcome.name) for outcome in design.outcomes), word="or")
        raise DataError(f"The data has no column for the outcome {names}.")
    columns = {
        name: _read(name, table, variable, treatment(name, design.parsed, design.specification))
        if name in table
        else blank(variable, len(table))
        for name, variable in design.responses.items()
    }
    return with_flags(columns, table, design.parsed, design.specification)


def _with_outcomes(
    design: Design, ids: Ids, columns: dict[str, Cleaned]
) -> tuple[dict[str, Cleaned], Selection]:
    """A row that a fit would leave out is blanked, so that nothing in it can be an error."""
    selection = select(design.parsed, columns, ids.missing)
    if clock := design.specification.time:  # beside an event, even a marker with no trend needs it
        selection = selection.needing({clock: columns[clock].missing})
    return {name: column.blanked(selection.unused) for name, column in columns.items()}, selection


def _without_outcomes(
    design: Design, ids: Ids, columns: dict[str, Cleaned]
) -> tuple[dict[str, Cleaned], Selection]:
    for name, column in columns.items():
        if column.missing is not None and name in design.level_variables:
            raise DataError(
                f"The covariate {name!r} is missing in {in_rows(np.flatnonzero(column.missing))}."
            )
    return columns, Selection([np.ones(len(ids.keys), dtype=bool)] * len(design.outcomes), None)


def _read(name: str, table: Table, variable: Variable, censored: str | None) -> Cleaned:
    series = table[name]
    if series.dtype.kind == "f" and (alike := equal_as_numbers(variable.levels)):
        raise DataError(
            f"Column {name!r} holds numbers, which cannot tell the levels {listed(map(repr, alike))} apart. Give it "
            f"as text, or read the file with text={name!r} (--text)."
        )
    return clean(name, series, "text" if variable.kind == "label" else "number", censored)


def blank(variable: Variable, n_rows: int) -> Cleaned:
    values = Labels(np.full(n_rows, -1), variable.levels) if variable.levels else np.full(n_rows, np.nan)
    return Cleaned(values, variable.kind, np.ones(n_rows, dtype=bool))


def _as_trained(name: str, column: Cleaned, variable: Variable) -> Cleaned:
    values = column.values
    if isinstance(values, Labels):
        recoded = values.recoded(variable.levels)
        require_known(name, values, recoded, np.arange(len(values.codes)))
        return replace(column, values=recoded)
    if variable.kind == "logical" and (other := ~np.isin(np.nan_to_num(values), (0, 1))).any():
        where = in_rows(np.flatnonzero(other), values[other])
        raise DataError(f"{name!r} must be true or false, but is not in {where}.")
    return replace(column, kind=variable.kind)
