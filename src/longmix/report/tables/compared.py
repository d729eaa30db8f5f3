"""Slopes and means by group: the groups side by side, and then their difference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from longmix.report.tables.cells import (
    Measure,
    Style,
    capitalised,
    count_column,
    measure_of,
    stub,
    test_columns,
    visit_texts,
)
from longmix.report.tables.paper import Column, Panel
from longmix.results.population.groups import Groups, subjects_in

_CHANGES = ("change", "change_lower", "change_upper")


@dataclass(frozen=True, eq=False)
class Compared:
    style: Style
    chosen: Groups
    time: str | None
    time_unit: str | None = None
    counted: bool = True  # whether to give the numbers of subjects

    def panels(self, table: pd.DataFrame) -> list[Panel]:
        return [
            panel
            for name, rows in table.groupby("outcome", sort=False)
            for panel in self._of(str(name), rows)
        ]

    def comparison(self, g: int) -> str:
        names = self.style.naming.groups(self.chosen, alone=True)
        return f"{names[g]} vs {names[self.chosen.against[g]]}"

    def _of(self, outcome: str, rows: pd.DataFrame) -> Iterator[Panel]:
        places, compared = np.resize(self.chosen.rows, (len(rows), 2)).T
        rows, heading = rows.assign(place=places, compared=compared == 1), self.style.naming.curve_of(outcome)
        per = self.style.naming.per(self.time, self.time_unit) if self.time else ""
        measures = {own: measure_of(part, bool(own), per) for own, part in rows.groupby("compared")}
        yield from self._laid_out(heading, rows, measures)
        if "acute" in set(rows.get("phase", ())) and rows["scale"].iloc[0] != "log":
            acute = rows[rows["phase"] == "acute"].drop(columns=rows.filter(regex="^p($|_|rob)").columns)
            changes = {own: replace(measure_of(acute, bool(own)), columns=_CHANGES) for own in measures}
            yield from self._laid_out(f"{heading}, change over the acute phase", acute, changes)

    def _laid_out(self, heading: str, rows: pd.DataFrame, measures: dict[bool, Measure]) -> Iterator[Panel]:
        rows = rows.assign(cell=self._cells(rows, measures))
        if "p_interaction" in rows:  # once is enough
            rows["p_interaction"] = rows["p_interaction"].where(rows["place"] < self._size)
        if self._size <= 2:
            yield Panel(heading, self._side_by_side(rows, measures))
            return
        names = self.style.naming.groups(self.chosen, alone=True)
        for compared, own in rows.groupby("compared"):
            texts = [self.comparison(g) if compared else names[g] for g in own["place"]]
            who = stub("Comparison" if compared else ", ".join(map(self.style.naming, self.chosen.by)), texts)
            figures = Column(capitalised(self.style.heading(measures[compared])), own["cell"].tolist())
            rest = (
                [figures, *test_columns(own)] if compared else [*count_column("n", self._sizes(own)), figures]
            )
            yield Panel(heading + ": comparisons" * bool(compared), [*self._stubs(own), who, *rest])

    def _cells(self, rows: pd.DataFrame, measures: dict[bool, Measure]) -> pd.Series:
        """The figures of one phase and scale share their decimals."""
        cells = pd.Series("", rows.index, dtype=object)
        ratios = rows["compared"].map({compared: own.ratio for compared, own in measures.items()})
        for _, own in rows.groupby([ratios, *["phase"] * ("phase" in rows)]):
            measure = measures[bool(own["compared"].iloc[0])]
            cells[own.index] = self.style.cells(measure.figures(own), measure.ratio, alike=True)
        return cells

    def _side_by_side(self, rows: pd.DataFrame, measures: dict[bool, Measure]) -> list[Column]:
        names = self.style.naming.groups(self.chosen, alone=True) if self.chosen.by else ["All subjects"]
        parts = [own for _, own in rows.groupby(["compared", rows["place"] % self._size])]
        columns = self._stubs(parts[0])
        for own in parts:
            g, compared = own["place"].iloc[0], bool(own["compared"].iloc[0])
            name, sizes = (
                (self.comparison(g), pd.Series([])) if compared else (names[g], self._sizes(own).dropna())
            )
            if sizes.nunique() > 1:
                columns += count_column(name, self._sizes(own), "n")
            elif len(sizes):
                name += f" (n = {sizes.iloc[0]:,})"
            columns.append(Column(name, own["cell"].tolist(), self.style.heading(measures[compared])))
        return [*columns, *test_columns(parts[-1])]

    @property
    def _size(self) -> int:
        """The groups in each level of any subgroup."""
        return len(self.chosen.names) // (len(set(self.chosen.levels)) or 1)

    def _sizes(self, rows: pd.DataFrame) -> pd.Series:
        estimate = self.style.estimate
        if not self.counted or "n" in rows:
            return rows["n"] if self.counted else pd.Series([None] * len(rows), dtype="Int64")
        k, settings = (
            estimate.names.index(rows["outcome"].iloc[0]),
            [self.chosen.settings[g] for g in rows["place"]],
        )
        if self.chosen.by:
            return pd.Series(subjects_in(estimate, k, self.chosen.by, settings))
        return pd.Series([estimate.usage.subjects if len(estimate.names) == 1 else None] * len(rows))

    def _stubs(self, rows: pd.DataFrame) -> list[Column]:
        naming, time, within, found = self.style.naming, self.time, self.chosen.within, []
        if "assumption" in rows:
            found.append(
                stub("Assumption", [capitalised(own.replace("-", " ")) for own in rows["assumption"]], True)
            )
        if time is not None and "time" in rows:
            found.append(
                stub(naming(time), visit_texts(naming, time, rows["time"]), merged=within is not None)
            )
        elif time is not None:
            spans = [naming.times(time, self.time_unit, *own) for own in rows[["start", "end"]].to_numpy()]
            if "phase" in rows:
                spans = [
                    f"{capitalised(phase)}, {own}" for phase, own in zip(rows["phase"], spans, strict=True)
                ]
            found.append(stub("Phase" if "phase" in rows else "Window", spans, merged=within is not None))
        if within is not None:
            found.append(stub(naming(within), [naming.level(within, own) for own in rows["within"]]))
        return found
