"""The patients' rows: written on request, and read back from the file or from the user's own table."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from longmix.design.assembly import assemble
from longmix.design.build import apply, build
from longmix.design.evaluator import Evaluator, Values
from longmix.design.records import Dataset, Design, FollowUp, UnusedRows, Variable
from longmix.design.responses import Response
from longmix.design.subjects import Ids, group
from longmix.design.values import Labels, as_numbers
from longmix.errors import DataError, LongmixError
from longmix.io.cells import label
from longmix.model.panel import Panel
from longmix.model.specification import Specification
from longmix.numerics.arrays import Floats, Ints
from longmix.results import fingerprint
from longmix.results.estimate import Problem
from longmix.saving.archive import Archive, Arrays, Damaged, require

# From the covariates. The panel's other arrays are saved.
_REBUILT = ("x", "offset", "time", "visit", "group")
_UNUSED = "patients/unused"


def write_patients(dataset: Dataset) -> tuple[list[Any], Arrays]:
    """Their ids, followed by the id in each unused row; and their rows."""
    panel, unused = dataset.panel, dataset.unused
    ids = (dataset.events or dataset).subjects.tolist() + (unused.subjects.tolist() if unused else [])
    covariates = [as_numbers(dataset.columns[name]) for name in dataset.design.variables]
    arrays = {
        "patients/starts": panel.starts,
        "patients/positions": dataset.rows,
        "patients/covariates": np.reshape(covariates, (len(covariates), len(dataset.rows))),
    }
    if events := dataset.events:
        own = [as_numbers(events.columns[name]) for name in dataset.design.event_variables]
        arrays["patients/follow_up"] = np.array([events.entry, events.exit, events.cause, *own])
    if unused:
        arrays[_UNUSED] = unused.covariates
    arrays |= {f"panel/{name}": array for name, array in panel.by_row.items() if name not in _REBUILT}
    return plain_ids(ids), arrays


def plain_ids(ids: list[Any]) -> list[Any]:
    numeric = all(type(one) is int or (type(one) is float and np.isfinite(one)) for one in ids)
    return ids if numeric else list(map(label, ids))


def id_array(ids: list[Any]) -> np.ndarray:
    return np.array(ids, dtype=object if any(isinstance(one, str) for one in ids) else None)


def read_patients(ids: list[Any], centres: list[Any] | None, archive: Archive, problem: Problem) -> Dataset:
    design, n = problem.design, problem.usage.rows_used
    starts = archive.array("patients/starts", "i", (problem.usage.subjects + 1,))
    ordered = starts[0] == 0 and starts[-1] == n and (starts[1:] > starts[:-1]).all()
    require(ordered and len(ids) >= problem.usage.everyone, "its subjects do not fit its rows")
    positions = archive.array("patients/positions", "i", (n,))
    rising = np.sort(positions)
    require(rising[0] >= 0 and (rising[1:] > rising[:-1]).all(), "patients/positions is inconsistent")
    columns = archive.array("patients/covariates", "f", (len(design.variables), n))
    covariates = {
        name: _values(name, v, c) for (name, v), c in zip(design.variables.items(), columns, strict=True)
    }
    every = id_array(ids)
    subjects, (followed, others) = every[: len(starts) - 1], np.split(every, [problem.usage.everyone])
    events = _read_follow_up(archive, design, followed) if design.events else None
    unused = _read_unused(archive, design, others) if len(others) or _UNUSED in archive else None
    by_row = _read_panel(archive, len(design.outcomes), n)
    fault = "its rows are not those that it was fitted to"
    try:
        panel = replace(_assembled(design, covariates, by_row["y"], positions, starts), **by_row)
    except LongmixError:
        raise Damaged(fault) from None
    dataset = Dataset(
        design, panel, subjects, positions, problem.usage, covariates, events=events, unused=unused
    )
    if design.centre is not None:
        codes = archive.array("panel/centre", "i", (n,))
        whole = (codes == codes[starts[:-1]][panel.subject_of_row]).all()
        require(
            whole and 0 <= codes.min() <= codes.max() < len(centres or ()), "panel/centre is inconsistent"
        )
        dataset = replace(dataset, panel=replace(panel, centre=codes), centres=id_array(centres or []))
    require(not _difference(dataset, problem), fault)
    return dataset


def from_table(table: Any, problem: Problem, events: Any = None) -> Dataset:
    """The fitted rows of a table that holds them, in any order, and no others that a fit would use."""
    try:
        if (design := problem.design).events or events is not None:  # its columns decide who is left out, too
            dataset = built_like(design, design.specification, table, events)
        else:
            dataset = _used_rows(apply(design, table, outcomes=True))
        dataset = replace(dataset, design=design, usage=problem.usage)
        if difference := _difference(dataset, problem):
            raise DataError(difference)
    except LongmixError as error:
        raise DataError(f"These are not the data that the model was fitted to. {error}") from None
    return dataset


def built_like(design: Design, specification: Specification, table: Any, events: Any) -> Dataset:
    """With what a specification does not say: a fit's knots and levels, and whether its random slopes were dropped."""
    dataset = build(specification, table, design.learned, events=events)
    return dataset.intercepts_only() if design.intercepts_only else dataset


def _read_follow_up(archive: Archive, design: Design, ids: np.ndarray) -> FollowUp:
    entry, exit, cause, *columns = archive.numbers(
        "patients/follow_up", 3 + len(design.event_variables), len(ids)
    )
    require(
        np.isin(cause, np.arange(len(design.events) + 1)).all(), "patients/follow_up has an unknown event"
    )
    pairs = zip(design.event_variables.items(), columns, strict=True)
    return FollowUp(
        ids, entry, exit, cause.astype(np.int64), {name: _values(name, v, c) for (name, v), c in pairs}
    )


def _read_unused(archive: Archive, design: Design, ids: np.ndarray) -> UnusedRows:
    covariates = archive.array(_UNUSED, "f", (len(design.variables), len(ids)))
    require(not np.isinf(covariates).any(), f"{_UNUSED} holds a number that is out of range")
    for (name, variable), numbers in zip(design.variables.items(), covariates, strict=True):
        _values(name, variable, numbers)
    return UnusedRows(ids, covariates)


def _read_panel(archive: Archive, outcomes: int, n: int) -> dict[str, Any]:
    """Each array has a value for each row, or for each outcome in each row."""
    found = {"y": archive.array("panel/y", "f", (outcomes, n))}
    for name in (own.name for own in fields(Panel) if own.default is None and own.name not in _REBUILT):
        if (key := f"panel/{name}") in archive and name not in ("centre", "peers"):
            found[name] = archive.numbers(key, *((outcomes, n) if archive.arrays[key].ndim > 1 else (n,)))
    return found


def _assembled(
    design: Design, covariates: dict[str, Values], y: Floats, positions: Ints, starts: Ints
) -> Panel:
    logical = frozenset(name for name, variable in design.variables.items() if variable.kind == "logical")
    evaluator = Evaluator(covariates, logical, positions, design.learned, training=False)
    missing = {name: np.isnan(as_numbers(values)) for name, values in covariates.items()}
    masks = {name: mask if mask.any() else None for name, mask in missing.items()}
    families = tuple(outcome.family for outcome in design.outcomes)
    return assemble(design.parsed, families, [Response(own, None) for own in y], evaluator, masks, starts)[0]


def _used_rows(every: Dataset) -> Dataset:
    """In the order that a fit gives them."""
    panel = every.panel
    used = np.flatnonzero(panel.observed.any(axis=0) & (panel.centre is None or panel.centre >= 0))
    if not len(used):
        raise DataError("They have no row that it can use.")
    used = used[np.argsort(every.rows[used])]
    grouping = group(Ids(panel.subject_of_row[used], every.subjects, None), None)
    rows = used if grouping.rows is None else used[grouping.rows]
    return replace(
        every,
        panel=panel.take(rows, grouping.starts),
        subjects=grouping.subjects,
        rows=every.rows[rows],
        columns={name: values[rows] for name, values in every.columns.items()},
    )


def _difference(dataset: Dataset, problem: Problem) -> str:
    usage, counts = problem.usage, (len(dataset.rows), len(dataset.subjects))
    if counts != (usage.rows_used, usage.subjects):
        return (
            f"It used {usage.rows_used:,} rows from {usage.subjects:,} subjects, "
            f"and these have {counts[0]:,} usable rows from {counts[1]:,}."
        )
    if fingerprint.of_rows(dataset) == problem.row_fingerprint:
        return ""
    if fingerprint.of_outcomes(dataset) != problem.fingerprint:
        return (
            "The number of rows is right, but an id or a value of an outcome differs."
            + " Or an event does." * bool(dataset.events)
        )
    return "The ids and outcomes are right, but a value of a covariate differs. Check its units too."


def _values(name: str, variable: Variable, numbers: Floats) -> Values:
    if variable.kind != "label":
        return numbers
    codes = np.where(np.isnan(numbers), -1, numbers)
    require(np.isin(codes, np.arange(-1, len(variable.levels))).all(), f"{name!r} has an unknown level")
    return Labels(codes.astype(np.int64), variable.levels)
