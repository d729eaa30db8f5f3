"""The one comparison that a trial is sized for, and its test."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from longmix.design.records import Design
from longmix.errors import ModelError, require_choice
from longmix.io.cells import label
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.results.population.curve import curve
from longmix.results.population.groups import value_of
from longmix.results.questions import is_stepped, number, rate
from longmix.studies.dropout.request import flag
from longmix.studies.randomising import following_time
from longmix.studies.sizing.pilot import Arms
from longmix.studies.sizing.protocol import OF_SLOPES, Protocol


@dataclass(frozen=True)
class Question:
    """Treated less control, in a weighted sum of their means at some times."""

    words: str
    time: str
    arms: Arms
    times: tuple[Any, ...]
    weights: tuple[float, ...]
    knot: float | None = None
    per: float = 1.0  # turns a change in one unit of the time column into a slope
    along: Mapping[str, Any] = field(default_factory=dict)  # at one visit, the covariates that follow from it

    @classmethod
    def of(
        cls, design: Design, time: str, arms: Arms, visits: list[Any], protocol: Protocol, table: pd.DataFrame
    ) -> "Question":
        """`table` has some subjects' covariates at those visits."""
        compared, following = " - ".join(arms.names[::-1]), following_time(design, table, arms.name, time)
        if is_stepped(design, time):
            protocol.refuse(OF_SLOPES, f"the model takes {time!r} as separate visits, so it has no slopes.")
            visit = visits[-1] if protocol.visit is None else value_of(design, time, protocol.visit)
            require_choice("visit", label(visit), list(map(label, visits)))
            along = {name: table.loc[table[time] == visit, name].tolist()[0] for name in following}
            return cls(f"{compared} at {label(visit)}", time, arms, (visit,), (1.0,), along=along)
        if following:
            raise ModelError(
                f"The arms differ along {following[0]!r}, which follows from {time!r} and would stand still as that "
                f"moves. Write it in the formula as a function of {time!r}. If it is the visit, name it with time=."
            )
        knots = design.hinges(time) if protocol.knot is None else {protocol.knot}
        knot, per = knots.pop() if len(knots) == 1 else None, rate(time, (0, 1), protocol.time_unit)
        end = visits[-1] if protocol.end is None else protocol.end
        if knot is not None and not 0 < knot < min(end, visits[-1]):
            raise ModelError(
                f"The acute phase must end between 0 and {min(end, visits[-1]):g}, not at {knot:g}."
            )
        if protocol.visit is not None:
            visit = number("visit", value_of(design, time, protocol.visit))
            return cls(f"{compared} at {time} {visit:g}", time, arms, (visit,), (1.0,), knot, per)
        if knot is None and (protocol.phase in ("acute", "chronic") or protocol.acute_change):
            raise ModelError("Say when the acute phase ends, with knot=.")
        if end <= 0:
            raise ModelError(f"A slope runs from time 0, so it must end after that, not at {end:g}.")
        phase = protocol.phase or "total"
        first, last = {"total": (0.0, end), "chronic": (knot or 0.0, end), "acute": (0.0, knot or end)}[phase]
        words, step = f"{compared} in the {phase} slope from {first:g} to {last:g}", per / (last - first)
        return cls(
            words + ", per year" * bool(protocol.time_unit),
            time,
            arms,
            (first, last),
            (-step, step),
            knot,
            per,
        )

    @property
    def mixing(self) -> Floats:
        """From the control's means at the times, and then the treated's."""
        return np.concatenate([np.negative(self.weights), self.weights])

    def rows(self, estimate: Estimate) -> Floats:
        """(1, coefficients). Offsets are the same in both arms."""
        settings = [
            {self.arms.name: arm, self.time: time, **self.along}
            for arm in self.arms.levels
            for time in self.times
        ]
        return curve(estimate, 0, settings).combined(self.mixing[None]).weights


@dataclass(frozen=True)
class Test:
    """A trial succeeds if its interval lies wholly on the better side of `null`."""

    alpha: float
    one_sided: bool
    null: float
    side: float  # 1 if higher is better, or -1

    @classmethod
    def of(cls, difference: float, alpha: Any, one_sided: Any, margin: Any, better: Any) -> "Test":
        if not 0 < number("alpha", alpha) < 0.5:
            raise ModelError(f"alpha is the test's level, between 0 and 0.5, such as 0.05, not {alpha!r}.")
        if margin is not None and not number("margin", margin) > 0:
            raise ModelError(
                "margin is how much worse the treated may do, above 0. Say which way is good with better=."
            )
        if better is not None:
            require_choice("choice of better", better, ("higher", "lower"))
        elif margin is not None and difference:
            raise ModelError('With a margin, say which way is good: better="higher" or better="lower".')
        side = -1.0 if better == "lower" or (better is None and difference < 0) else 1.0
        test = cls(float(alpha), flag("one_sided", one_sided), -side * (margin or 0.0) + 0.0, side)
        if test.lead(difference) <= 0:
            raise ModelError(
                f"No size reaches that power: the true difference, {difference:.4g}, is not "
                f"{test.goal}, which the trial has to show. State another "
                "difference, or a margin of non-inferiority."
            )
        return test

    @property
    def tail(self) -> float:
        return self.alpha if self.one_sided else self.alpha / 2

    @property
    def words(self) -> str:
        level = f"a {'one' if self.one_sided else 'two'}-sided level of {self.alpha:g}"
        return f"A trial succeeds if it shows the difference to be {self.goal}, at {level}."

    @property
    def goal(self) -> str:
        return f"{'above' if self.side > 0 else 'below'} {self.null:g}"

    def lead(self, difference: Any) -> Any:
        return self.side * (difference - self.null)

    def critical(self, df: Any) -> Any:
        return -special.stdtrit(np.minimum(df, 1e12), self.tail)
