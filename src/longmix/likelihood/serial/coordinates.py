"""Free coordinates for the residual model's parameter blocks, in which a boundary is an ordinary point.

Each kind maps its coordinates to one block's values. A step of 1 is a large change of the model.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Self

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.parameterise import NEGLIGIBLE, Parameterisation, Point
from longmix.model.residuals import Residuals
from longmix.numerics.arrays import Bools, Floats, Indices, Ints

_STEP = 1e-5
_FAR = 80.0  # a rate beyond MOST_RATE, in any unit of time


@dataclass(frozen=True, eq=False)
class Coordinates(ABC):
    free: Floats
    floor: float = field(default=0.0, kw_only=True)  # under variances, as a share of their unit

    @property
    @abstractmethod
    def value(self) -> Floats: ...

    @property
    @abstractmethod
    def jacobian(self) -> Floats:
        """(coordinates, *the value's shape)"""

    @abstractmethod
    def at(self, value: Floats) -> Self:
        """The coordinates of this value, or of one near it."""

    def curvature(self, gradient: Floats) -> Floats:
        """The second derivatives of the sum of gradient * value."""
        up, down = (
            np.array([self.shifted(step).jacobian @ gradient for step in sign * np.eye(len(self.free))])
            for sign in (_STEP, -_STEP)
        )
        return (up - down) / (2 * _STEP)

    def boundary_curvature(self, gradient: Floats) -> Floats:
        """The part of that which the information lacks at a boundary, where it vanishes."""
        return self.curvature(gradient)

    def shifted(self, step: Floats) -> Self:
        return self._with(free=self.free + step)

    def _with(self, **changes: object) -> Self:
        """As `replace`, which would take a tenth of a small fit's time."""
        made, fields = object.__new__(type(self)), vars(self)
        vars(made).update({name: fields[name] for name in self.__dataclass_fields__}, **changes)
        return made

    def recentred(self) -> Self:
        """The same value, in coordinates that suit a search from here."""
        return self

    def is_running_away(self) -> bool:
        """Of a descent that did not converge: whether it is far along a way on which the deviance has no bound."""
        return False

    def on_boundary(self, scale: Floats) -> tuple[Bools, Self]:
        """Which coordinates are at a boundary for all that the data can tell, and these coordinates put on it."""
        nearest = self._nearest_boundary()
        held = np.square((self.free - nearest) * scale) < NEGLIGIBLE
        unfloored = replace(self, floor=0.0).at(self.value) if self.floor else self
        return held, replace(unfloored, free=np.where(held, nearest, unfloored.free))

    def _nearest_boundary(self) -> Floats:
        return np.zeros(len(self.free))


@dataclass(frozen=True, eq=False)
class Linear(Coordinates):
    basis: Floats

    @property
    def value(self) -> Floats:
        return self.basis @ self.free

    @property
    def jacobian(self) -> Floats:
        return self.basis.T

    def at(self, value: Floats) -> Self:
        return replace(self, free=np.linalg.solve(self.basis, value).astype(float))

    def is_running_away(self) -> bool:
        """The norm is the SD over rows of the log residual SD. At 3.5, two equal groups differ a thousandfold."""
        return bool(np.linalg.norm(self.free) > 3.5)

    def _nearest_boundary(self) -> Floats:
        return np.full(len(self.free), np.inf)


@dataclass(frozen=True, eq=False)
class Power(Coordinates):
    """Variances. The power is 2, or 4 where the likelihood depends on their roots."""

    unit: float
    power: int = 2

    @property
    def value(self) -> Floats:
        return self.unit * (self.free**2 + self.floor ** (2 / self.power)) ** (self.power / 2)

    @property
    def jacobian(self) -> Floats:
        inner = self.free**2 + self.floor ** (2 / self.power)
        return np.diag(self.unit * self.power * self.free * inner ** (self.power / 2 - 1))

    def at(self, value: Floats) -> Self:
        squares = (value / self.unit) ** (2 / self.power) - self.floor ** (2 / self.power)
        return self._with(free=np.sqrt(np.maximum(squares, 0.0)))


@dataclass(frozen=True, eq=False)
class Single(Coordinates):
    """A matrix of one variance. It is `Cholesky` for that size, at a fraction of the cost."""

    unit: float

    @property
    def value(self) -> Floats:
        return np.array([[self.unit * (self.free.item() ** 2 + self.floor)]])

    @property
    def jacobian(self) -> Floats:
        return np.array([[[2 * self.unit * self.free.item()]]])

    def at(self, value: Floats) -> Self:
        return self._with(free=np.array([math.sqrt(max(value.item() / self.unit - self.floor, 0.0))]))

    def curvature(self, gradient: Floats) -> Floats:
        return 2 * self.unit * gradient

    def on_boundary(self, scale: Floats) -> tuple[Bools, Self]:
        held, settled = super().on_boundary(scale)
        return held, settled if held.any() else self


@dataclass(frozen=True, eq=False)
class Hyperbolic(Coordinates):
    """Like a logarithm above the knee, and like a root below it.

    The data fix the product of a slow process's variance and rate far better than either. Logarithms make that
    ridge straight.
    """

    knee: float

    @property
    def value(self) -> Floats:
        return np.array(
            [self.knee * (math.sinh(min(abs(x), _FAR)) ** 2 + self.floor) for x in self.free.tolist()]
        )

    @property
    def jacobian(self) -> Floats:
        return np.diag(self.knee * np.sinh(2 * np.minimum(np.maximum(self.free, -_FAR), _FAR)))

    def boundary_curvature(self, gradient: Floats) -> Floats:
        """Above the knee, the curvature would only shorten steps that the information gets right."""
        return np.diag(2 * self.knee * gradient)

    def at(self, value: Floats) -> Self:
        return self._with(free=np.arcsinh(np.sqrt(np.maximum(value / self.knee - self.floor, 0.0))))


@dataclass(frozen=True, eq=False)
class Rate(Hyperbolic):
    shortest: float  # the least gap between two visits

    def on_boundary(self, scale: Floats) -> tuple[Bools, Self]:
        held, slow = super().on_boundary(scale)
        forgotten = np.exp(-self.value * self.shortest) * scale < NEGLIGIBLE
        return held | forgotten, replace(self, free=np.where(forgotten, _FAR, slow.free))


@dataclass(frozen=True, eq=False)
class Angles(Coordinates):
    """Correlations from `least` to 1. In runs of several lags, the sines are the partial autocorrelations."""

    least: float
    lags: int

    @property
    def value(self) -> Floats:
        return self._correlations[0].ravel()

    @property
    def jacobian(self) -> Floats:
        slopes = self._correlations[1]
        return np.einsum("rlu,rs->rusl", slopes, np.eye(len(slopes))).reshape(len(self.free), -1)

    def at(self, value: Floats) -> Self:
        """In a run, only the first lag is matched."""
        sines = np.zeros(len(value))
        sines[:: self.lags] = (2 * value[:: self.lags] - 1 - self.least) / (1 - self.least)
        return replace(self, free=np.arcsin(np.clip(sines, -0.999, 0.999)))

    def is_running_away(self) -> bool:
        """A correlation at its limit can fit a few values exactly, along a valley so narrow that descents crawl."""
        return bool((np.abs(np.cos(self.free)) < 1e-3).any())

    @cached_property
    def _correlations(self) -> tuple[Floats, Floats]:
        """(runs, lags), and their derivatives (runs, lags, coordinates), by the Durbin-Levinson recursion."""
        angles, half = self.free.reshape(-1, self.lags), (1 - self.least) / 2
        # Along the last axis, each number is followed by its derivatives.
        partial = np.zeros((self.lags, len(angles), 1 + self.lags))
        partial[..., 0] = 1 - half * (1 - np.sin(angles.T))
        partial[..., 1:] = half * np.cos(angles.T)[..., None] * np.eye(self.lags)[:, None]
        found, weights = partial.copy(), partial.copy()
        left = np.eye(1, 1 + self.lags) - _product(partial[0], partial[0])
        for lag in range(1, self.lags):
            found[lag] = _product(partial[lag], left) + _product(weights[:lag], found[lag - 1 :: -1]).sum(
                axis=0
            )
            weights[:lag] -= _product(partial[lag], weights[lag - 1 :: -1])
            left = left - _product(left, _product(partial[lag], partial[lag]))
        return found[..., 0].T, found[..., 1:].swapaxes(0, 1)

    def _nearest_boundary(self) -> Floats:
        return (np.floor(self.free / np.pi) + 0.5) * np.pi


def _product(a: Floats, b: Floats) -> Floats:
    """Of two numbers that carry their derivatives."""
    both = a[..., :1] * b + b[..., :1] * a
    both[..., 0] /= 2
    return both


@dataclass(frozen=True, eq=False)
class Cholesky(Coordinates):
    """Unstructured covariances, by the entries of a pivoted factor, as for the random effects."""

    places: Ints  # (coordinates, 2) in the factor
    parameterisation: Parameterisation
    unit: Floats  # (size,) a typical SD of each variable

    @classmethod
    def of(cls, parts: tuple[Indices, ...], unit: Floats) -> "Cholesky":
        block, none = np.full(len(unit), -1), np.empty((0, 2), np.int64)
        for number, part in enumerate(parts):
            block[list(part)] = number
        return cls(
            np.empty(0),
            none,
            Parameterisation(block, np.arange(len(unit)), np.full(len(unit), -1), none, False),
            unit,
        )

    @cached_property
    def factor(self) -> Floats:
        factor = np.zeros((len(self.unit),) * 2)
        factor[self.places[:, 0], self.places[:, 1]] = self.free
        return factor * self.unit[:, None]

    @cached_property
    def value(self) -> Floats:
        value = self.factor.dot(self.factor.T)
        value.flat[:: len(value) + 1] += self.floor * self.unit**2 * (self.parameterisation.block >= 0)
        return value

    @cached_property
    def jacobian(self) -> Floats:
        (rows, columns), half = self.places.T, np.zeros((len(self.free), *self.factor.shape))
        half[np.arange(len(rows)), rows] = self.unit[rows, None] * self.factor.T[columns]
        return half + half.mT

    def at(self, value: Floats) -> Self:
        relative = value / self.unit / self.unit[:, None] - self.floor * np.eye(len(value))
        point = parameterise.locate(self.parameterisation, relative, np.empty(0))
        return self._with(free=point.factor[*point.free.T], places=point.free)

    def curvature(self, gradient: Floats) -> Floats:
        rows, columns = self.places.T
        return ((gradient + gradient.T) * self.unit * self.unit[:, None])[rows][:, rows] * (
            columns == columns[:, None]
        )

    def recentred(self) -> Self:
        return self.at(self.value)

    def on_boundary(self, scale: Floats) -> tuple[Bools, Self]:
        point = Point(self.factor / self.unit[:, None], np.empty(0), self.places, np.empty(0, np.int64))
        held = parameterise.null_columns(point, scale)[self.places[:, 1]]
        return held, replace(self, free=self.free * ~held, floor=0.0) if held.any() else self


@dataclass(frozen=True, eq=False)
class Position:
    """All the covariance parameters. The coordinates of the random effects come first."""

    effects: Point
    residuals: dict[str, Coordinates]  # by the name of the block

    @cached_property
    def values(self) -> dict[str, Floats]:
        none = np.zeros((len(self.effects.loadings),) * 2)
        return {"residual_scale": none} | {name: own.value for name, own in self.residuals.items()}

    @cached_property
    def spans(self) -> dict[str, slice]:
        ends = list(accumulate([self.n_effects, *(len(own.free) for own in self.residuals.values())]))
        return dict(zip(self.residuals, map(slice, ends, ends[1:]), strict=True))

    @property
    def n_effects(self) -> int:
        """How many coordinates the random effects have."""
        return len(self.effects.free) + len(self.effects.free_loadings)

    @property
    def free(self) -> Floats:
        """Those of the residuals."""
        return np.concatenate([own.free for own in self.residuals.values()])

    def shifted(self, step: Floats) -> "Position":
        """Only the residuals' coordinates move."""
        steps = step.tolist()
        moved = {name: step[span] for name, span in self.spans.items() if any(steps[span])}
        return self.with_coordinates({name: self.residuals[name].shifted(own) for name, own in moved.items()})

    def moved(self, parameterisation: Parameterisation, step: Floats) -> "Position":
        effects = (
            parameterise.move(parameterisation, self.effects, step[: self.n_effects])
            if self.n_effects
            else self.effects
        )
        spans = self.spans
        return Position(
            effects,
            {name: own.shifted(step[spans[name]]).recentred() for name, own in self.residuals.items()},
        )

    def midway(self, parameterisation: Parameterisation, other: "Position") -> "Position":
        ours, theirs = self.effects, other.effects
        covariance = (ours.factor @ ours.factor.T + theirs.factor @ theirs.factor.T) / 2
        effects = parameterise.locate(parameterisation, covariance, (ours.loadings + theirs.loadings) / 2)
        values = {name: (self.values[name] + other.values[name]) / 2 for name in self.residuals}
        return replace(self, effects=effects).with_values(values)

    def with_coordinates(self, changed: dict[str, Coordinates]) -> "Position":
        return Position(self.effects, self.residuals | changed)

    @property
    def floored(self) -> list[str]:
        return [name for name, own in self.residuals.items() if own.floor]

    def lowered(self, factor: float) -> "Position":
        """The same coordinates over lower floors."""
        return self.with_coordinates(
            {name: replace(own, floor=own.floor * factor) for name, own in self.residuals.items()}
        )

    def with_values(self, values: dict[str, Floats]) -> "Position":
        return self.with_coordinates({name: self.residuals[name].at(value) for name, value in values.items()})

    def on_boundaries(self, scale: Floats) -> tuple[Bools, "Position"]:
        """As `Coordinates.on_boundary`, for all the residuals' coordinates."""
        scale = np.concatenate([np.zeros(self.n_effects), scale])
        found = {name: self.residuals[name].on_boundary(scale[span]) for name, span in self.spans.items()}
        held, settled = zip(*found.values(), strict=True)
        return np.concatenate(held), self.with_coordinates(dict(zip(found, settled, strict=True)))

    def invertible(self, unsettled: "Position", residuals: Residuals) -> dict[str, Floats]:
        """The values, on their boundaries. R must keep an inverse, so a last variance stays on its floor."""
        values, wandering = (
            dict(self.values),
            {own.outcome for own in residuals.processes if not own.kind.residual},
        )
        for name in unsettled.floored:
            if not (wandering >= set(residuals.outcomes) if name == "residual_scale" else values[name].any()):
                values[name] = unsettled.values[name]
        return values

    def residual_rank(self, residuals: Residuals, scales: Floats) -> int:
        """Of a position on its boundaries. Beside a process, a measurement error of zero is an ordinary one."""
        if residuals.processes:
            return len(residuals.outcomes)
        return int(np.linalg.matrix_rank(self.values["residual_scale"] / scales / scales[:, None]))

    def changes(self, directions: Floats) -> dict[str, Floats]:
        """The derivatives of the residuals' values along each row."""
        return {
            name: np.tensordot(directions[:, span], self.residuals[name].jacobian, 1)
            for name, span in self.spans.items()
        }

    def pull_back(self, gradients: dict[str, Floats]) -> Floats:
        """A gradient in the residuals' coordinates, from those in their blocks' values."""
        parts = ((own.jacobian, gradients[name]) for name, own in self.residuals.items())
        return np.concatenate([jacobian.reshape(len(jacobian), -1) @ by.ravel() for jacobian, by in parts])
