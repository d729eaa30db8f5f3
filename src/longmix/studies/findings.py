"""What the results of all replicated analyses share."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import pandas as pd

from longmix.errors import ModelError
from longmix.io.paths import FilePath
from longmix.results.calls import Call
from longmix.results.document import Document, Section
from longmix.results.estimate import Estimate
from longmix.studies.job import Ledger

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_REPLICATES = 1_000_000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings(ABC):
    replicates: int  # as asked for, failed ones included
    seed: int
    failures: pd.DataFrame  # model, reason, count
    warnings: tuple[str, ...]
    call: Call | None = None  # that gives these again
    basis: Mapping[str, Estimate] = field(default_factory=dict)  # the fits to real data that they rest on
    _EXPORTS: ClassVar[tuple[str, ...]]

    @property
    def failed(self) -> int:
        """How many fits failed. `failures` says why."""
        return int(self.failures["count"].sum())

    def summary(self) -> Document:
        failures = tuple(
            f"{model}: {count:,} failed. {reason}" for model, reason, count in self.failures.to_numpy()
        )
        said = f"{self.replicates:,} replicates from seed {self.seed}. Fits that failed: {self.failed:,}."
        run = Section("Replicates", paragraphs=(said, *failures[:12]))
        return Document(self._title(), self.warnings, (run, *self._sections()))

    def to_dict(self) -> dict[str, Any]:
        """Every table and count, by name."""
        names = (*self._EXPORTS, "replicates", "seed", "failed", "failures", "warnings")
        return {name: getattr(self, name) for name in names}

    def plot(self, kind: str | None = None) -> "Figure":
        """A matplotlib figure. A simulation study has "performance", and with several sizes "power"."""
        from longmix.report.plots.replicates import plot

        return plot(self, kind)

    def report(
        self, path: FilePath = "report.html", *, title: str | None = None, command: Any = None
    ) -> Path:
        """Write one self-contained HTML file with the tables, plots and methods."""
        from longmix.report.html.studies import findings_page
        from longmix.report.html.writing import write

        return write(path, lambda: findings_page(self, command), title)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @abstractmethod
    def _title(self) -> str: ...

    @abstractmethod
    def _sections(self) -> list[Section]: ...


def failure_table(ledger: Ledger, tasks: Mapping[str, range]) -> pd.DataFrame:
    """The reasons among each model's tasks, the commonest first. A model with nothing left is an error."""
    rows = []
    for model, own in tasks.items():
        reasons = Counter(ledger.failures[task] for task in own if task in ledger.failures).most_common()
        if sum(count for _, count in reasons) > len(own) - 2:
            raise ModelError(
                f"Fewer than two of the {len(own):,} replicates of {model} succeeded. {reasons[0][0]}"
            )
        rows += [(model, *entry) for entry in reasons]
    return pd.DataFrame(rows, columns=["model", "reason", "count"])


def failure_warnings(failures: pd.DataFrame, fits: int) -> tuple[str, ...]:
    if failures.empty:
        return ()
    reason = failures.sort_values("count", ascending=False, kind="stable")["reason"].iloc[0]
    return (
        f"{failures['count'].sum():,} of {fits:,} fits failed, and the figures describe only the rest. {reason}",
    )


def with_errors(table: pd.DataFrame, column: str) -> pd.Series:
    """Each figure as text beside its Monte Carlo error, rounded where that error begins."""
    return pd.Series(map(_beside, table[column], table[f"{column}_mcse"]), index=table.index, dtype=object)


def side_by_side(
    table: pd.DataFrame, cells: pd.Series, across: str, down: Sequence[str] = ("outcome", "term")
) -> pd.DataFrame:
    """A row for each value of `down`, and a column for each value of `across`, all in their first order."""
    places = pd.MultiIndex.from_frame(table[list(down)])
    wide = pd.DataFrame(index=places.unique())
    for name in table[across].unique():
        wide[str(name)] = cells.set_axis(places)[(table[across] == name).to_numpy()]
    return wide.reset_index(allow_duplicates=True)


def _beside(value: float, error: float) -> str:
    if not (math.isfinite(value) and 0 < error < math.inf):
        return "" if math.isnan(value) else f"{value:.4g}"
    decimals = max(-math.floor(math.log10(error / 3)), 0)
    if decimals <= 4:
        return f"{round(value, decimals) + 0.0:.{decimals}f} ({error:.{decimals}f})"
    power = math.floor(math.log10(max(abs(value), error)))
    return (
        f"{_beside(value / 10.0**power, error / 10.0**power)}e{power}"
        if power
        else f"{value:.6g} ({error:.1g})"
    )
