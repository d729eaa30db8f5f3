"""The serial deviances' part in the multistart: the way down from each start, and when one start is enough."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any, Protocol

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.multistart import BOWL, distinct, is_well_informed, multistart
from longmix.likelihood.optimise import Expansion, Minimum, minimise, secant_update
from longmix.likelihood.serial import forward
from longmix.likelihood.serial.coordinates import Position
from longmix.likelihood.serial.filtered import Filtered
from longmix.likelihood.serial.starts import Starts
from longmix.numerics.arrays import Bools, Floats

_TIE, _LEVEL = 1e-3, 1e-5  # of deviance
_PLAUSIBLE = 4.0  # of deviance: inside a 95% interval
_NEAR = 0.05  # of deviance, for each subject
_FLAT = 1e-6  # curvature in scaled coordinates, that differences of a gradient cannot tell from none


class State(Protocol):
    position: Position
    deviance: float
    slopes: Floats | None

    @property
    def whiten(self) -> Floats: ...


class Deviance(Protocol):
    """`Filtered`, or `Scheduled` where that applies."""

    @property
    def n_subjects(self) -> float: ...

    def reweighted(self, weights: Floats) -> "Deviance": ...

    def at(self, position: Position) -> State: ...

    def move(self, state: Any, step: Floats) -> State: ...

    def expand(self, state: Any) -> Expansion: ...

    def approximate(self, state: Any) -> Expansion: ...

    def information(self, state: Any) -> Floats: ...

    def is_degenerate(self, state: Any) -> bool: ...

    def second_slopes(self, state: Any, directions: Floats) -> Floats: ...

    def contributions(self, state: Any) -> Iterator[tuple[Floats, Floats]]: ...


@dataclass(frozen=True, eq=False)
class LocalOptimum:
    minimum: Minimum[State]
    bounded: bool

    @property
    def state(self) -> State:
        return self.minimum.state

    @property
    def value(self) -> float:
        """A ridge that falls for ever ranks last. Sparse visits can open one beside a proper optimum."""
        return self.state.deviance if self.bounded else math.inf

    @property
    def converged(self) -> bool:
        return self.minimum.converged and self.bounded

    @cached_property
    def null(self) -> Bools:
        """Which columns of the random effects' factor are zero."""
        return parameterise.null_columns(self.state.position.effects, self.minimum.expansion.scale)

    @cached_property
    def settled(self) -> tuple[Bools, Position]:
        """The coordinates that are on a boundary or say nothing, and the position put exactly on its boundaries."""
        position, (_, hessian, scale) = self.state.position, self.minimum.expansion
        held, effects = np.abs(hessian.diagonal()) < _FLAT * scale**2, position.effects
        held[: len(effects.free)] = self.null[effects.free[:, 1]]
        at_boundary, settled = position.on_boundaries(scale[position.n_effects :])
        held[position.n_effects :] |= at_boundary
        return held, Position(effects._replace(factor=effects.factor * ~self.null), settled.residuals)


def optimise(deviance: Deviance, state: State, last_step: float = 0.0) -> LocalOptimum:
    """Descend from one start, lowering the floors under the residual variances while they hold the fit back."""
    for _ in range(3):
        descend = partial(
            minimise, deviance, radius=math.sqrt(deviance.n_subjects), abandon=deviance.is_degenerate
        )
        minimum = descend(state, most_steps=30, last_step=last_step)
        for _ in range(10):  # a long and all but level ridge
            if minimum.converged or deviance.is_degenerate(minimum.state):
                break
            minimum = descend(minimum.state, tolerance=_LEVEL, most_steps=100)
            if _is_endless(minimum):
                break
        position = minimum.state.position
        found = LocalOptimum(minimum, not (_is_endless(minimum) or deviance.is_degenerate(minimum.state)))
        if not (found.bounded and found.settled[0][position.n_effects :].any()):
            return found
        if not deviance.at(position.lowered(0.5)).deviance < found.value - 0.1:
            return found
        state = deviance.at(
            position.lowered(1e-3).with_values({name: position.values[name] for name in position.floored})
        )
    return LocalOptimum(minimum, False)


def _is_endless(minimum: Minimum[State]) -> bool:
    return not minimum.converged and any(
        own.is_running_away() for own in minimum.state.position.residuals.values()
    )


def find_optima(deviance: Deviance, first: State, starts: Starts) -> list[LocalOptimum]:
    """The distinct local optima, best first."""
    search = _Search(deviance, first, starts)
    found = multistart(search)
    before = math.inf
    while found[0].value < before - _TIE:
        before, position = found[0].value, found[0].state.position
        crossed = (starts.crossed(position, own.state.position) for own in found[1:] if own.bounded)
        for start in chain(starts.without_each_visit(position), *crossed):
            found = distinct([*found, search.optimise(deviance.at(start), found)])
        for state in map(deviance.at, starts.mirrored(position)):
            if state.deviance < before + _PLAUSIBLE:
                found = distinct([*found, optimise(deviance, state)])
    best, *others = found
    return [_with_idle_processes_settled(deviance, best, starts), *others]


@dataclass(frozen=True, eq=False)
class _Search:
    deviance: Deviance
    first: State
    more: Starts
    levels: dict[LocalOptimum, float] = field(default_factory=dict)  # of the known optima, on the stand-in

    def starts(self) -> Iterator[State | forward.State]:
        yield self.first
        later = map(
            self._cheaply_at,
            chain(self.more.opposite(), islice(self.more.scattered(), 200)),
        )
        yield from (state for state in later if math.isfinite(state.deviance))

    def optimise(self, start: State | forward.State, known: Sequence[LocalOptimum]) -> LocalOptimum:
        end = self._approach(start, known)
        return end if isinstance(end, LocalOptimum) else optimise(self.deviance, end)

    def is_conclusive(self, first: LocalOptimum) -> bool:
        """Correlation may be put down to random effects or to a slow process, so that must not matter either."""
        if not first.converged or first.settled[0].any():
            return False
        information = self.deviance.information(first.state)
        if not is_well_informed(first.minimum.expansion.hessian, information, self.deviance.n_subjects):
            return False
        opposite = map(self._cheaply_at, self.more.opposite())
        return all(self._approach(own, [first]) is first for own in opposite)

    def _cheaply_at(self, position: Position) -> State | forward.State:
        return self._stand_in.at(position) if self._stand_in else self.deviance.at(position)

    def _approach(self, state: State | forward.State, known: Sequence[LocalOptimum]) -> State | LocalOptimum:
        """Most of the way down, by cheap steps; or the known optimum that they lead to."""
        known, real = [own for own in known if own.converged], self.deviance
        if (stand_in := self._stand_in) and isinstance(real, Filtered):
            start = state if isinstance(state, forward.State) else stand_in.at(state.position)
            if math.isfinite(start.deviance) and math.isfinite((start := stand_in.rescaled(start)).deviance):
                end = self._descend(stand_in, start, known, 0.01)
                if isinstance(end, LocalOptimum):
                    return end
                if end.converged and math.isfinite((near := real.at(end.state.position)).deviance):
                    return minimise(
                        _Secant(real, end.expansion), near, math.sqrt(real.n_subjects), 5e-9, 10
                    ).state
                state = end.state
        state = real.at(state.position) if isinstance(state, forward.State) else state
        if not math.isfinite(state.deviance):
            return state
        end = self._descend(real, state, known, 0.01 if known else 0.2)
        return end if isinstance(end, LocalOptimum) else end.state

    def _descend(
        self,
        deviance: Deviance | forward.Forward,
        start: Any,
        known: Sequence[LocalOptimum],
        tolerance: float,
    ) -> Minimum[Any] | LocalOptimum:
        reached: list[LocalOptimum] = []

        def ends(state: Any) -> bool:
            reached.extend(own for own in known if self._attracts(deviance, own, state))
            return bool(reached) or deviance.is_degenerate(state)

        radius = math.sqrt(deviance.n_subjects)
        end = minimise(_Approximate(deviance), start, radius, tolerance, 30, abandon=ends)
        return reached[0] if reached else end

    def _attracts(self, deviance: Deviance | forward.Forward, optimum: LocalOptimum, state: Any) -> bool:
        """Whether the straight way down to it is that of a bowl, each time that the way is halved, until it is near."""
        if deviance is not self.deviance and optimum not in self.levels:
            self.levels[optimum] = deviance.at(optimum.state.position).deviance
        level = optimum.value if deviance is self.deviance else self.levels[optimum]
        if not 0 <= (gap := state.deviance - level) < BOWL * deviance.n_subjects:
            return False
        middle = deviance.at(state.position.midway(self.more.parameterisation, optimum.state.position))
        if not 0.1 * gap < middle.deviance - level < 0.55 * gap:
            return False
        return gap < _NEAR * deviance.n_subjects or self._attracts(deviance, optimum, middle)

    @cached_property
    def _stand_in(self) -> forward.Forward | None:
        """It knows nothing of what a subclass adds, such as centres."""
        if type(self.deviance) is Filtered and forward.Forward.suits(self.more.panel, self.more.residuals):
            return forward.Forward.of(self.deviance)
        return None


class _Approximate:
    def __init__(self, deviance: Deviance | forward.Forward) -> None:
        self.expand: Callable[[Any], Expansion] = deviance.approximate
        self.move: Callable[[Any, Floats], Any] = deviance.move


class _Secant:
    """Near an optimum: the real gradient, with the stand-in's information under BFGS's updates for a Hessian."""

    def __init__(self, deviance: Filtered, expansion: Expansion) -> None:
        self._deviance, self._last, self._step = deviance, expansion, np.zeros(len(expansion.scale))

    def move(self, state: Any, step: Floats) -> State:
        self._step = step
        return self._deviance.move(state, step)

    def expand(self, state: Any) -> Expansion:
        gradient, (before, hessian, scale) = self._deviance.gradient(state), self._last
        self._last = Expansion(gradient, secant_update(hessian, self._step, gradient - before), scale)
        return self._last


def _with_idle_processes_settled(deviance: Deviance, best: LocalOptimum, starts: Starts) -> LocalOptimum:
    """A process says nothing of its range if its variance is 0, or if it only mimics the noise or a random intercept.

    Such an optimum is a whole line. It is moved to a variance of 0, and stands only if no range would gain from there.
    """
    for process in starts.residuals.processes:
        if best.converged and process.kind.stationary and not process.kind.residual:
            (held, position), (variance, rate) = best.settled, process.names
            if not held[position.spans[rate]].all():
                continue
            zero, holding = (
                np.zeros_like(position.values[variance]),
                _Holding(deviance, position.spans[variance]),
            )
            state = deviance.at(best.state.position.with_values({variance: zero}))
            without = LocalOptimum(minimise(holding, state, math.sqrt(deviance.n_subjects)), True)
            if not (without.converged and without.value < best.value + _TIE):
                continue
            faint, best = starts.faint(without.state.position, process), without
            if (state := min(map(deviance.at, faint), key=lambda own: own.deviance)).deviance < best.value:
                found = optimise(deviance, state)
                best = found if found.converged and found.value < best.value - _TIE / 10 else best
    return best


@dataclass(frozen=True, eq=False)
class _Holding:
    """The deviance with some coordinates held where they are."""

    deviance: Deviance
    held: slice

    def move(self, state: State, step: Floats) -> State:
        step[self.held] = 0.0
        return self.deviance.move(state, step)

    def expand(self, state: State) -> Expansion:
        gradient, hessian, scale = self.deviance.expand(state)
        gradient[self.held] = hessian[self.held] = hessian[:, self.held] = 0.0
        return Expansion(gradient, hessian, scale)
