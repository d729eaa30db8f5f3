"""To one row per visit: from one row per test, or from one column per visit."""

import re

import numpy as np
import pandas as pd

from longmix.errors import DataError, listed
from longmix.io import limits
from longmix.io.cells import SIDES, folded, label
from longmix.io.frames import Table
from longmix.io.numbers import as_values
from longmix.io.options import Options, option
from longmix.io.places import in_rows
from longmix.io.texts import Texts
from longmix.io.units import require_one_unit_per_test

_TIME_UNIT = re.compile(r"[hdwmy]|(hr|hour|day|wk|week|mo|mth|month|yr|year)s?")
_VISIT = r"[_. ]*(?P<before>[^\W\d_]*)[_. ]*(?P<time>(?:(?<=[_ ])-)?\d+(?:[.,]\d+)?)[_ ]*(?P<after>[^\W\d_]*)"


def from_tests(frame: pd.DataFrame, options: Options) -> pd.DataFrame:
    """A column for each test, and for its flags. Other columns are kept if they never differ within a visit."""
    table, test, value = Table(frame), str(options.test), str(options.value)
    keys = [str(options.subject), str(options.visit or options.date)]
    for name in (*keys, test):
        if (lost := table[name].isna() & table[value].notna()).any():
            raise DataError(f"A result has no {name!r} in {in_rows(np.flatnonzero(lost))}.")
    frame = frame.dropna(subset=[*keys, test])
    if frame.empty:
        raise DataError(f"Column {value!r} holds no results.")
    _require_one_spelling(frame[test])
    require_one_unit_per_test(frame.dropna(subset=value), test, set(frame) - {*keys, test, value})
    groups = frame.groupby(keys, sort=False, observed=True)
    limits.require_shape(groups.ngroups, frame[test].nunique())
    others = [name for name in frame.columns.drop([*keys, test, value]) if table.names.count(name) == 1]
    flags = [
        name for name in others if _are_flags(frame[name]) and groups[name].nunique(dropna=False).max() > 1
    ]
    others = [name for name in others if name not in flags]
    visits = groups[[name for name in others if groups[name].nunique().max() <= 1]].first().reset_index()
    if options.date and options.visit:  # the tests of one visit may be spread over days
        visits[options.date] = groups[options.date].min().array
    visit_of_row, results, beside = groups.ngroup(), {}, []
    for name, rows in frame[value].groupby(frame[test], sort=False, observed=True):
        rows = _retyped(rows)
        results[label(name)] = _one_per_visit(label(name), rows, visit_of_row, options.duplicates)
        for flag in flags:
            own = _flag_per_visit(frame[flag], rows, visit_of_row, options.duplicates)
            beside.append((f"{label(name)}_{flag}", own))
    _require_new([*results, *(name for name, _ in beside)], visits)
    return pd.concat([visits, pd.DataFrame(results | dict(beside), index=visits.index)], axis=1)


def from_wide(frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, list[str]]:
    """A row for each visit, whose number is taken from the columns' names; and warnings."""
    table, visit = Table(frame), options.visit or "visit"
    if options.subject and (again := table[options.subject].dropna().duplicated(keep=False)).any():
        ids = table[options.subject].dropna()[again]
        raise DataError(
            f"Each subject should have one row, but ids repeat in {in_rows(ids.index.to_numpy(), ids.to_numpy())}."
        )
    stems = {stem.partition("=")[0].strip("_. "): stem.rpartition("=")[2] for stem in options.wide}
    columns = {name: _visit_columns(start, table.names) for name, start in stems.items()}
    _require_one_unit([(start, next(iter(columns[name].values()))) for name, start in stems.items()])
    times = sorted({time for found in columns.values() for time in found})
    rest = frame.drop(columns=[name for found in columns.values() for name in found.values()])
    _require_new([visit, *columns], rest)
    limits.require_shape(len(frame) * len(times), rest.shape[1] + len(columns))
    long = rest.loc[rest.index.repeat(len(times))].reset_index(drop=True)
    long[visit] = np.tile([int(t) if t.is_integer() else t for t in times], len(frame))
    for name, found in columns.items():
        cells = pd.DataFrame({time: table[column] for time, column in found.items()}).reindex(columns=times)
        long[name] = _retyped(pd.Series(cells.to_numpy(object).ravel()))
    long = long.dropna(subset=list(columns), how="all").reset_index(drop=True)
    return long, _leftovers(list(stems.values()), list(rest.columns))


def _retyped(cells: pd.Series) -> pd.Series:
    """Cells that have been regrouped may now all be numbers."""
    if cells.dtype == object and pd.api.types.infer_dtype(cells) in ("floating", "mixed-integer-float"):
        return pd.to_numeric(cells)
    if cells.dtype.kind != "O":
        return cells
    codes, distinct = pd.factorize(cells)
    values = as_values(Texts.from_cells([*map(label, distinct.tolist()), *[""] * (-1 in codes)]))
    return values.take(codes).set_axis(cells.index)


def _require_new(names: list[str], frame: pd.DataFrame) -> None:
    if taken := [name for name in names if name in frame.columns or names.count(name) > 1]:
        raise DataError(f"Reshaping would make a second column named {taken[0]!r}. Rename one of them.")


def _require_one_spelling(tests: pd.Series) -> None:
    names = pd.Series([label(name) for name in tests.unique()], dtype=object)
    if len(alike := names[names.map(folded).duplicated(keep=False)]):
        raise DataError(
            f"The tests {listed(map(repr, alike))} differ only in case or spelling. Spell them alike."
        )


def _one_per_visit(name: str, results: pd.Series, visit_of_row: pd.Series, keep: str | None) -> pd.Series:
    results = results.dropna()
    if results.dtype == object and pd.api.types.infer_dtype(results) == "floating":
        results = results.astype(float)  # results are amounts, however they are spelled
    groups = results.groupby(visit_of_row[results.index], sort=False)
    conflicts = results[results != groups.transform("first")]
    if len(conflicts) and (keep is None or (keep == "mean" and results.dtype.kind not in "iuf")):
        rows = results[visit_of_row[results.index] == visit_of_row[conflicts.index[0]]]
        raise DataError(
            f"The test {name!r} has different results for one visit in "
            f"{in_rows(rows.index.to_numpy(), rows.to_numpy())}, and {len(conflicts):,} such in all. "
            f"Correct them, or choose with {option('duplicates')}: first, last, or the mean of numbers."
        )
    return groups.agg(keep if len(conflicts) else "first")


def _are_flags(column: pd.Series) -> bool:
    """Of results beyond a limit. A blank among them is a measured value, so no other test's flag may fill it."""
    distinct = column.dropna().unique()
    cells = {label(cell).casefold() for cell in distinct[: len(SIDES)].tolist()}
    return (cells <= SIDES.keys() and any(map(SIDES.get, cells))) or cells in ({"1"}, {"true"}, {"yes"})


def _flag_per_visit(
    flags: pd.Series, results: pd.Series, visit_of_row: pd.Series, keep: str | None
) -> pd.Series:
    """That of the result which is kept. One beside no result stays too, so that a model can ask for the limit."""
    visit, stated = visit_of_row[results.index], results.notna()
    visit = visit[stated | ~stated.groupby(visit).transform("any")]
    flags = flags[visit.index]
    if (
        keep not in ("first", "last")
        and (mixed := flags.groupby(visit).transform("nunique", dropna=False) > 1).any()
    ):
        raise DataError(
            f"One test has different flags in {flags.name!r} for one visit, in "
            f"{in_rows(flags.index[mixed].to_numpy())}. Correct them, or choose with {option('duplicates')}: first "
            "or last."
        )
    kept = ~visit.duplicated(keep="last" if keep == "last" else "first")
    return flags[kept].set_axis(visit[kept].to_numpy())


def _visit_columns(start: str, names: list[str]) -> dict[float, str]:
    matches = [m for name in names if (m := re.fullmatch(re.escape(start) + _VISIT, name))]
    if not matches:
        raise DataError(
            f"No column is named {start!r} followed by a visit's number. "
            f"The columns are {listed(map(repr, names), most=20)}."
        )
    found: dict[float, str] = {}
    for match in matches:
        time = float(match["time"].replace(",", "."))
        alike = all(match[part].lower() == matches[0][part].lower() for part in ("before", "after"))
        if time in found or not alike:
            raise DataError(
                f"The columns {found.get(time, matches[0][0])!r} and {match[0]!r} do not count visits on one scale. "
                f"Rename them, or give more of their start in {option('wide')}, as in egfr=egfr_month."
            )
        found[time] = match[0]
    return found


def _require_one_unit(columns: list[tuple[str, str]]) -> None:
    """egfr_week6 and bun_month6 are not one visit. Each pair is a marker's start, and one of its columns."""
    named: dict[str, str] = {}
    for start, name in columns:
        words = re.findall(r"[^\W\d_]+", name.removeprefix(start).lower())
        named |= {word[0]: name for word in words if _TIME_UNIT.fullmatch(word)}
    if len(named) > 1:
        raise DataError(
            f"The columns {listed(map(repr, named.values()))} count visits in different units. Rename them."
        )


def _leftovers(starts: list[str], names: list[str]) -> list[str]:
    beginnings = tuple(start.lower() for start in starts if start)
    if left := [repr(name) for name in names if name.lower().startswith(beginnings)]:
        return [f"Not taken as a visit: {listed(left)}. A visit's column needs the same start and a number."]
    return []
