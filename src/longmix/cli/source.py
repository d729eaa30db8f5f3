"""The options for reading a file, which every command takes."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Group, Parameter

from longmix.errors import DataError
from longmix.io.cells import MISSING, equal_as_numbers, labels_of
from longmix.io.options import Options

if TYPE_CHECKING:
    import pandas as pd

    from longmix.design.hierarchy import Hierarchy
    from longmix.results.estimate import Estimate


@Parameter(name="*", group=Group("Reading the file", sort_key=99), negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Source(Options):
    __doc__ = Options.__doc__

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    def read(self, file: Path, subject: str | None = None, labels: Iterable[str] = ()) -> "pd.DataFrame":
        """`subject` is the model's subject column, which --subject then need not repeat."""
        from longmix.api.read import selector
        from longmix.io.read import read_with

        return read_with(file, self._about(subject), selector(self), labels)

    def read_with_events(
        self, file: Path, events: Path, subject: str
    ) -> tuple["pd.DataFrame", "pd.DataFrame"]:
        """Subjects whom --where excludes leave both tables. No other option applies to that of events."""
        from longmix.design.events.selecting import selected_events
        from longmix.design.where import Where
        from longmix.io.read import read_selected

        if self.where is None:
            return self.read(file, subject), AS_IT_IS.read(events, subject)
        table, whole = read_selected(file, self._about(subject), where := Where(self.where))
        return table, selected_events(AS_IT_IS.read(events, subject), whole, where, subject)

    def read_for(self, file: Path, formula: str | list[str]) -> "pd.DataFrame":
        """A broken formula is reported before a large file is read."""
        return self.read_as(file, hierarchy_of(formula))

    def read_as(self, file: Path, hierarchy: "Hierarchy", labels: Iterable[str] = ()) -> "pd.DataFrame":
        subject, centre, within, stated = hierarchy
        if centre is not None and (self.date or self.test or self.wide):
            if within:
                raise DataError(
                    f"Dates and reshaping go by {subject!r} alone, and under the slash its ids may repeat across "
                    f"centres. Give each subject an id of their own, and write (1 | {centre}) + (1 | {subject})."
                )
            if not (stated or self.subject):
                raise DataError(f"Say whether {centre!r} or {subject!r} is the subject, with --subject.")
        return self.read(file, subject if stated else None, labels)

    def _about(self, subject: str | None) -> "Source":
        if self.baseline in ("spline", "weibull", "piecewise") and not self.date:
            raise DataError(
                f"--baseline names a column of dates. Did you mean --baseline-hazard {self.baseline}?"
            )
        return replace(self, subject=self.subject or subject)


AS_IT_IS = Source()  # the default for a command's parameter


def hierarchy_of(formula: str | list[str]) -> "Hierarchy":
    from longmix.design.formula import parse
    from longmix.model.specification import formula_texts

    return parse(formula_texts(formula))[0].hierarchy


def read_rows(file: Path, estimate: "Estimate") -> "pd.DataFrame":
    """Rows to predict at take no options."""
    return AS_IT_IS.read(file, estimate.design.subject, spelled_columns(estimate))


def spelled_columns(estimate: "Estimate") -> list[str]:
    """Those with a label that needs its spelling, such as NA or 1.10, which a new table cannot tell by itself."""
    labels = {name: variable.levels for name, variable in estimate.design.covariates.items()}
    if (centres := estimate.known_centres) is not None:
        labels[str(estimate.design.centre)] = tuple(labels_of(centres.names))
    return [name for name, own in labels.items() if equal_as_numbers(own) or MISSING.intersection(own)]
