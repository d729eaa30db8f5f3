"""What a table, a figure or a report calls the columns and their levels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from longmix.design.expression import quoted
from longmix.design.records import Design
from longmix.errors import ModelError, suggestion
from longmix.io.options import DAYS
from longmix.results.population.groups import Groups, shown, value_of


@dataclass(frozen=True, eq=False)
class Naming:
    design: Design
    labels: Mapping[str, str]  # by column, by "column=level", or by coefficient

    @classmethod
    def of(cls, design: Design, labels: object = None, *others: Design) -> "Naming":
        """The user's labels over those of the data's file. One dict may serve several models."""
        if isinstance(labels, cls):
            return labels
        given = {} if labels is None else labels
        if not isinstance(given, Mapping) or not all(
            isinstance(t, str) for pair in given.items() for t in pair
        ):
            raise ModelError(
                'labels takes a dict of texts, as in {"egfr": "eGFR (mL/min)", "arm=1": "Active"}.'
            )
        columns = {n: v for own in (*others, design) for n, v in (own.responses | own.covariates).items()}
        known = [*columns, *(name for own in design.outcomes for name in (own.name, *own.fixed))]
        known += [name for own in design.events for name in (own.name, *own.columns)]
        if given and not any(key in known or key.partition("=")[0] in columns for key in given):
            first = next(iter(given))
            raise ModelError(
                f"No label is for a column of the model, such as {first!r}. {suggestion(first, known)}"
            )
        return cls(design, {name: own.label for name, own in columns.items() if own.label} | dict(given))

    def __call__(self, column: str) -> str:
        return self.labels.get(column, column)

    def curve_of(self, outcome: str) -> str:
        """What an outcome's coefficients, slopes and means describe."""
        inflated = any(own.zeros for own in self.design.parsed if own.name == outcome)
        return self(outcome) + " (leaving out its extra zeros)" * inflated

    def level(self, column: str, level: str, alone: bool = False) -> str:
        """Where it stands `alone`, a number needs its column's name."""
        bare = not alone or bool(self.design.covariates[column].levels)
        return self.labels.get(f"{column}={level}", level if bare else f"{self(column)} = {level}")

    def groups(self, chosen: Groups, alone: bool = False) -> list[str]:
        return [
            ", ".join(self.level(n, shown(self.design, n, own[n]), alone) for n in chosen.by) or "all"
            for own in chosen.settings
        ]

    def term(self, name: str, *others: str) -> str:
        """A coefficient: "armtreated:years" is "arm: treated x years". `others` are factors that are no column."""
        if name in self.labels:
            return self.labels[name]
        known = {"(Intercept)": "Intercept"} | {own: self(own) for own in others}
        for column, variable in self.design.covariates.items():
            known[quoted(column)] = self(column)
            known[f"{quoted(column)}TRUE"] = self(column)
            for level in variable.levels:
                known[quoted(column) + level] = f"{self(column)}: {self.level(column, level)}"
        parts = [name] if name in known else name.split(":")
        if not any(part in known for part in parts):
            return name
        return " \N{MULTIPLICATION SIGN} ".join(known.get(part, self(part)) for part in parts)

    def held(self, at: Mapping[str, object] | None) -> list[str]:
        """A sentence on the covariates that `at` holds, if there are any."""
        values = (
            f"{self(n)} = {self.level(n, shown(self.design, n, value_of(self.design, n, v)))}"
            for n, v in (at or {}).items()
        )
        return [f"At {', '.join(values)}."] * bool(at)

    def per(self, time: str, time_unit: str | None) -> str:
        """The unit of a slope."""
        unit = "years" if time_unit else _unit(time)
        return f"per {unit.removesuffix('s')}" if unit else f"per unit of {self(time)}"

    def number(self, column: str, value: float) -> str:
        """To four digits; or more, where the column varies only in later ones, as a calendar year does."""
        low, high = self.design.covariates[column].range or (0.0, 0.0)
        size = max(abs(value), 1e-300)
        digits = max(4 + max(int(math.log10(size / ((high - low) or size))), 0), 1 + int(math.log10(size)))
        return f"{value:.{min(digits, 15)}g}"

    def times(self, time: str, time_unit: str | None, *times: float) -> str:
        """One time or a window, as in "0 to 3 years"."""
        numbers, unit = " to ".join(self.number(time, own) for own in times), time_unit or _unit(time)
        return (
            f"{numbers} {unit.removesuffix('s' * int(times[-1] == 1))}"
            if unit
            else f"{self(time)} = {numbers}"
        )


def _unit(time: str) -> str | None:
    """That of a column which is named for it."""
    return named if (named := time.casefold().removesuffix("s") + "s") in DAYS else None
