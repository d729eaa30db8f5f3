"""The account of which rows a model used, and why it left the others out."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from longmix.errors import listed
from longmix.model.panel import Panel


@dataclass(frozen=True)
class Usage:
    rows_read: int
    rows_used: int
    subjects: int
    values: dict[str, int]  # per outcome
    dropped: dict[str, int]  # rows by cause, such as "age is missing"; each row counts once
    censored: dict[str, int]  # cells per column, where they were not modelled
    censored_as: str | None = None  # "limit" or "missing"
    notes: tuple[str, ...] = ()  # how a column was understood, where that could surprise
    centres: int = 0
    beyond_limits: dict[str, tuple[int, int]] = field(default_factory=dict)  # modelled cells: below, above
    unmeasured: int = 0  # further subjects, who have no value but inform a hazard
    event_table: bool = False  # whether the events came in a table of their own

    @property
    def everyone(self) -> int:
        return self.subjects + self.unmeasured

    def sentences(self) -> tuple[str, ...]:
        rows = f"all {self.rows_read:,}" if not self.dropped else f"{self.rows_used:,} of {self.rows_read:,}"
        within = f" in {_count(self.centres, 'centre')}" * bool(self.centres)
        said = [f"Used {rows} rows, from {_count(self.subjects, 'subject')}{within}."]
        if self.unmeasured:
            said.append(
                f"The hazard also counts {_count(self.unmeasured, 'subject')} with no value of a marker."
            )
        if self.dropped:
            causes = (f"{_count(n, 'row')} where {cause}" for cause, n in self.dropped.items())
            said.append(f"Left out {listed(causes, most=20)}.")
        if len(self.values) > 1:
            said.append(
                f"Values: {listed((f'{n:,} of {name}' for name, n in self.values.items()), most=30)}."
            )
        fate = "set to the limit" if self.censored_as == "limit" else "taken as missing"
        said += [f"{_count(n, 'censored value')} of {name} {fate}." for name, n in self.censored.items()]
        for name, (below, above) in self.beyond_limits.items():
            sides = listed(f"{n:,} {side} a limit" for n, side in ((below, "below"), (above, "above")) if n)
            share = (below + above) / self.values[name]
            said.append(
                f"Of the {self.values[name]:,} values of {name}, {share:.1%} are modelled as censored: {sides}."
            )
        return (*said, *self.notes)

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "notes": list(self.notes)}


def count_sides(names: Iterable[str], panel: Panel) -> dict[str, tuple[int, int]]:
    pairs = () if panel.sides is None else zip(names, panel.sides, strict=True)
    return {name: (int((own < 0).sum()), int((own > 0).sum())) for name, own in pairs if own.any()}


def _count(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
