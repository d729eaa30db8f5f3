"""The columns that a hazard reads, with one value for each subject, from the visits or from a table of events."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.censoring import substitution
from longmix.design.checks.missing_codes import without_codes
from longmix.design.cleaned import Cleaned, Mask
from longmix.design.columns import clean
from longmix.design.evaluator import Values
from longmix.design.event_formula import EventFormula, marker_of
from longmix.design.expression import Expression
from longmix.design.formula import Formula
from longmix.design.needs import Use, expression_uses, need
from longmix.design.selection import union
from longmix.design.subjects import Ids, group, read_ids
from longmix.design.values import Labels, as_numbers
from longmix.errors import DataError, LongmixError, ModelError, listed
from longmix.io.cells import label
from longmix.io.frames import Table
from longmix.io.places import in_rows
from longmix.model.panel import owners
from longmix.model.specification import Specification
from longmix.numerics.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Rows:
    """Which subject each row of a table belongs to."""

    subjects: np.ndarray
    owner: Ints  # (rows,) -1 where a row has no id
    first: Ints  # (subjects,) their first row

    @classmethod
    def of(cls, ids: Ids) -> "Rows":
        grouping, owner = (
            group(ids, None if ids.missing is None else ~ids.missing),
            np.full(len(ids.keys), -1),
        )
        order = np.arange(len(owner)) if grouping.rows is None else grouping.rows
        owner[order] = owners(grouping.starts)
        return cls(grouping.subjects, owner, order[grouping.starts[:-1]])

    def values(self, column: Cleaned) -> tuple[Cleaned, Bools]:
        """Each subject's value, from any row that has one, and the rows that disagree with it."""
        given = self.owner >= 0 if column.missing is None else (self.owner >= 0) & ~column.missing
        source = self.first.copy()
        if column.missing is not None:
            source[self.owner[given][::-1]] = np.flatnonzero(given)[::-1]
        numbers = column.values.codes if isinstance(column.values, Labels) else column.values
        return column.taken(source), given & (numbers != numbers[source][self.owner])

    def constant(self, name: str, column: Cleaned, advice: str) -> Cleaned:
        values, differs = self.values(column)
        if differs.any():
            raise DataError(f"{name!r} changes within {self.named(differs)}. {advice}")
        return values

    def known(self, name: str, column: Cleaned) -> Values:
        values = self.constant(
            name, column, "A hazard takes one value of it for each subject, as in the fit."
        )
        if values.missing is not None:
            raise DataError(
                f"The hazard needs {name!r}, which is missing for {subjects_named(self.subjects[values.missing])}."
            )
        return values.values

    def named(self, rows: Bools) -> str:
        return f"{subjects_named(self.subjects[np.unique(self.owner[rows])])}, in {in_rows(np.flatnonzero(rows))}"


@dataclass(frozen=True, eq=False)
class Cohort:
    """Everyone with a row in either table. Those with visits come first."""

    visits: Rows
    subjects: np.ndarray
    rows: Ints  # (subjects,) a row of the table that holds their event
    columns: dict[str, Cleaned]
    time: str

    @classmethod
    def read(
        cls,
        events: tuple[EventFormula, ...],
        markers: tuple[Formula, ...],
        tables: tuple[Table, Any],
        ids: Ids,
        columns: dict[str, Cleaned],
        marker_uses: dict[str, set[Use]],
        said: Specification,
    ) -> "Cohort":
        """`columns` are those of the markers' formulas, and `tables` the visits and any table of events."""
        visits, (table, extra) = Rows.of(ids), tables
        time = _time(said.time, markers, columns, visits)
        found = {
            name: visits.constant(name, columns[name], _CURVE.format(time=time))
            for name in curve_covariates(events, markers, time)
        }
        used_as = event_uses(events)
        if any(time in own.variables for event in events for own in event.covariates.values()):
            raise ModelError(
                f"The time {time!r} cannot be a covariate of a hazard. The baseline gives the hazard's course in time, "
                "and its coefficients are constant."
            )
        if extra is None:
            found |= _read(used_as.keys() - found, used_as, table, visits, said)
            return cls(visits, visits.subjects, visits.first, found, time)
        extra = Table(extra)
        inside = {name for name in used_as if name not in found and name not in extra and name in table}
        found |= _read(inside, used_as, table, visits, said)
        try:
            listing = Rows.of(read_ids(markers[0].subject, extra[markers[0].subject]))
            order = _matched(visits, listing)
            outside = _read(used_as.keys() - found, used_as, extra, listing, said)
            again = {
                name: clean(
                    name, extra[name], "text" if known.kind == "label" else "number", substitution(said)
                )
                for name, known in found.items()
                if name in extra
            }
            again = _by_subject(again, marker_uses, listing, said.missing_codes)
            found = {name: _merged(name, own, again.get(name), order, listing) for name, own in found.items()}
        except LongmixError as error:
            raise DataError(f"Cannot use the table of events. {error}") from None
        found |= {name: column.taken(order) for name, column in outside.items()}
        subjects = visits.subjects
        if len(others := listing.subjects[order[len(subjects) :]]):
            subjects = np.concatenate(
                [subjects, others], dtype=None if subjects.dtype == others.dtype else object
            )
        return cls(visits, subjects, listing.first[order], found, time)

    @property
    def incomplete(self) -> Bools:
        """(subjects,)"""
        lacking = union(column.missing for column in self.columns.values())
        return np.zeros(len(self.subjects), bool) if lacking is None else lacking

    @property
    def lacking(self) -> dict[str, Mask]:
        """For each value that the hazard needs, all the visits' rows of the subjects who lack it."""
        return {
            name: np.append(column.missing, False)[self.visits.owner]
            for name, column in self.columns.items()
            if column.missing is not None
        }


_ONE = (
    "An event's columns and covariates have one value for each subject. Repeat that value on each row, or use the "
    "value at baseline. A covariate that is measured over time can be modelled as a marker."
)
_CURVE = (
    "A hazard needs the marker's curve between visits too, where only {time!r} is known. Write the covariate as a "
    "function of {time!r}, use its value at baseline, or leave out that marker's association."
)


def curve_factors(marker: Formula) -> dict[str, Expression]:
    """Those of the subject's curve. An offset belongs to a visit, and is no part of it."""
    right = marker.right
    terms = (*right.fixed, *(term for part in right.random for term in part), tuple(filter(None, right.by)))
    return {factor.label: factor for term in terms for factor in term}


def associated(events: tuple[EventFormula, ...], markers: tuple[Formula, ...]) -> list[int]:
    return sorted({marker_of(call, markers) for event in events for call in event.associations.values()})


def curve_covariates(events: tuple[EventFormula, ...], markers: tuple[Formula, ...], time: str) -> list[str]:
    factors = (factor for k in associated(events, markers) for factor in curve_factors(markers[k]).values())
    return [name for name in dict.fromkeys(n for factor in factors for n in factor.variables) if name != time]


def subjects_named(ids: np.ndarray) -> str:
    return f"subject{'s' * (len(ids) > 1)} {listed(map(label, ids.tolist()), most=3)}"


def _time(stated: str | None, markers: tuple[Formula, ...], columns: dict[str, Cleaned], visits: Rows) -> str:
    numbers = [
        n for n in dict.fromkeys(n for f in markers for n in f.covariates) if columns[n].kind == "number"
    ]
    if (
        stated is None
        and len(found := [name for name in numbers if visits.values(columns[name])[1].any()]) == 1
    ):
        return found[0]
    if stated not in numbers:
        choices = f" Here that could be {listed(map(repr, numbers), word='or')}." * bool(numbers)
        raise ModelError(
            "An event needs time=, the covariate of the markers' formula that holds each visit's time as a number, on "
            f"the same clock as Surv().{choices}"
        )
    return str(stated)


def event_uses(events: tuple[EventFormula, ...]) -> dict[str, set[Use]]:
    found: dict[str, set[Use]] = defaultdict(set)
    for event in events:
        for expression in (*event.left, *event.covariates.values()):
            for name, use in expression_uses(
                expression, "number" if expression in (event.entry, event.exit) else "either"
            ):
                found[name].add(use)
    return found


def _read(
    names: set[str], used_as: dict[str, set[Use]], table: Table, rows: Rows, said: Specification
) -> dict[str, Cleaned]:
    series = {name: table[name] for name in used_as if name in names}
    columns = {
        name: clean(name, own, need(used_as[name], own), substitution(said)) for name, own in series.items()
    }
    for name, column in columns.items():
        if column.missing is not None and column.missing.all():
            raise DataError(f"Column {name!r} has no values, and the hazard needs it.")
    return _by_subject(columns, used_as, rows, said.missing_codes)


def _by_subject(
    columns: dict[str, Cleaned], used_as: dict[str, set[Use]], rows: Rows, missing_codes: str | None
) -> dict[str, Cleaned]:
    columns = without_codes(columns, used_as, missing_codes, {})
    return {name: rows.constant(name, column, _ONE) for name, column in columns.items()}


def _matched(visits: Rows, listing: Rows) -> Ints:
    """The listed subjects, with those who have visits first and in their order."""
    ours, theirs = visits.subjects, listing.subjects
    if not ours.dtype.kind == theirs.dtype.kind == "i":
        ours, theirs = (np.array(list(map(label, own.tolist())), dtype=object) for own in (ours, theirs))
    places = pd.Index(theirs).get_indexer(pd.Index(ours))
    if (places < 0).any():
        raise DataError(
            f"It has no row for {subjects_named(visits.subjects[places < 0])}. Give every subject a row, with their "
            "last contact as the exit if they had no event, and spell the ids alike in both tables."
        )
    return np.concatenate([places, np.setdiff1d(np.arange(len(theirs)), places)])


def _merged(name: str, known: Cleaned, more: Cleaned | None, order: Ints, listing: Rows) -> Cleaned:
    """What the visits tell of a covariate, filled in from the table of events."""
    levels: tuple[str, ...] = ()
    if isinstance(known.values, Labels):
        others = more.values.levels if more and isinstance(more.values, Labels) else ()
        levels = tuple(dict.fromkeys((*known.values.levels, *others)))
    ours = np.pad(_numbers(known, levels), (0, len(order) - len(known.values)), constant_values=np.nan)
    theirs = _numbers(more, levels)[order] if more else ours
    if (differs := np.abs(ours - theirs) > 1e-9 * np.abs(ours)).any():
        raise DataError(
            f"Its {name!r} differs from that of the visits for {subjects_named(listing.subjects[order[differs]])}."
        )
    both = np.where(np.isnan(ours), theirs, ours)
    missing = np.isnan(both) if np.isnan(both).any() else None
    if isinstance(known.values, Labels):
        codes = np.nan_to_num(both, nan=-1).astype(np.int64)
        return replace(known, values=replace(known.values, codes=codes, levels=levels), missing=missing)
    return replace(known, values=both, missing=missing)


def _numbers(column: Cleaned, levels: tuple[str, ...]) -> Floats:
    return as_numbers(column.values.recoded(levels) if isinstance(column.values, Labels) else column.values)
