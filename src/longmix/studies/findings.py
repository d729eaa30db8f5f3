"""What the results of all replicated analyses share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pandas as pd

from longmix.errors import ModelError
from longmix.results.calls import Call
from longmix.results.document import Document, Section
from longmix.results.estimate import Estimate
from longmix.studies.job import Ledger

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
