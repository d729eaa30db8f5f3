"""Gaussian processes in continuous time, each as the step that its state takes over a gap between two visits."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from longmix.model.blocks import Block, Rates, Variances
from longmix.numerics.arrays import Bools, Floats

Values = Floats | float


class Step(NamedTuple):
    """For one entry of the state: it becomes decay * itself + drift * the next entry + a normal shock."""

    decay: Values
    shock: Values  # the shock's variance, for a process of variance 1
    drift: Values = 0.0
    cross: Values = 0.0  # the shock's covariance with that of the next entry


def _exponential(gap: Floats, first: Bools, rate: Values) -> list[Step]:
    fall = np.expm1(-rate * gap)
    fall[first] = -1.0
    return [Step(1 + fall, -fall * (2 + fall))]


def _brownian(gap: Floats, first: Bools, rate: Values) -> list[Step]:
    return [Step(1.0, gap)]


def _integrated_brownian(gap: Floats, first: Bools, rate: Values) -> list[Step]:
    """The level, and its slope."""
    return [Step(1.0, gap**3 / 3, gap, gap**2 / 2), Step(1.0, gap)]


class Kind(NamedTuple):
    words: str
    meaning: str  # of its parameters, in a summary
    steps: Callable[[Floats, Bools, Values], list[Step]]  # a subject's first gap runs from time 0
    states: int = 1
    stationary: bool = False  # it forgets at some rate. Otherwise it starts from 0 at time 0.
    residual: bool = False  # it replaces the independent residual. Otherwise it is part of the true level.


_DECAYS = "a time d apart have the correlation exp(-d / range)"
PROCESSES = {
    "sp_exp": Kind(
        "exponential in time", f"residuals {_DECAYS}", _exponential, stationary=True, residual=True
    ),
    "ou": Kind(
        "an Ornstein-Uhlenbeck process",
        f"the true level's departures {_DECAYS}",
        _exponential,
        stationary=True,
    ),
    "brownian": Kind(
        "Brownian motion", "sd is that of the true level's drift in one unit of time", _brownian
    ),
    "ibm": Kind(
        "integrated Brownian motion",
        "sd is that of the slope's drift in one unit of time",
        _integrated_brownian,
        states=2,
    ),
}
WANDERING = tuple(name for name, kind in PROCESSES.items() if not kind.stationary)  # they never return


@dataclass(frozen=True)
class Process:
    """One outcome's own process. Each group has its own parameters."""

    outcome: int
    name: str
    groups: tuple[str, ...] = ()

    @property
    def kind(self) -> Kind:
        return PROCESSES[self.name]

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of its parameter blocks."""
        return tuple(
            f"{self.name}_{own}_{self.outcome}" for own in ("variance", "rate")[: 1 + self.kind.stationary]
        )

    def parameter_blocks(self, outcome: str) -> list[Block]:
        labels = [(outcome, ", ".join(filter(None, (group, self.name)))) for group in self.groups or [""]]
        blocks: list[Block] = [Variances(self.names[0], "process", "variance", labels, 0.05)]
        return blocks + [Rates(name, "process", "range", labels) for name in self.names[1:]]
