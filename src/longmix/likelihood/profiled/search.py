"""The profiled deviance's part in the multistart: its starts, the way down from each, and when one is enough."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice

import numpy as np

from longmix.errors import ModelError
from longmix.likelihood import parameterise
from longmix.likelihood.multistart import (
    BOWL,
    REGULAR_SUBJECTS,
    crossed,
    distinct,
    is_well_informed,
    lower_rank,
    multistart,
    starting_points,
)
from longmix.likelihood.optimise import VERIFIED, Minimum, minimise
from longmix.likelihood.parameterise import Point
from longmix.likelihood.profiled import starts
from longmix.likelihood.profiled.averaged import Averaged
from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.likelihood.profiled.fixed_coefficients import (
    at_fixed_coefficients,
    can_fix_coefficients,
    is_faithful,
)
from longmix.likelihood.profiled.refusals import require_identified, unbounded
from longmix.likelihood.profiled.relative_steps import RelativeSteps
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Bools, Floats
from longmix.subject.crossproducts import assemble, gather
from longmix.subject.update import condition

FIRST_FLOOR, _LAST_FLOOR = 1e-6, 1e-10  # residual variances, as shares of an outcome's variance
_AGREEMENT = 0.05
_FIXED_STARTS = 7  # after these, the best optimum has a part in every other start


@dataclass(frozen=True, eq=False)
class LocalOptimum:
    deviance: Deviance  # with the floor that this optimum needed
    minimum: Minimum[State]
    bounded: bool

    @property
    def state(self) -> State:
        return self.minimum.state

    @property
    def value(self) -> float:
        return self.state.deviance

    @property
    def converged(self) -> bool:
        return self.minimum.converged

    @cached_property
    def null(self) -> Bools:
        """Which columns of the factor are zero."""
        return parameterise.null_columns(self.state.point, self.minimum.expansion.scale)

    @property
    def rounding(self) -> float:
        """About the error of its deviance. The misfit is what the effects leave of a sum of squares of this size."""
        return 1e-15 * float(self.deviance.patterns.visits.dot(self.state.precision.trace(axis1=1, axis2=2)))

    def attracts(self, point: Point, rise: float) -> bool:
        """Whether a point, whose deviance is `rise` above this one's, lies in the quadratic bowl around it."""
        if not 0 < rise < BOWL * self.deviance.n_subjects:
            return False
        # Only with the loadings held is the model convex, so that a bowl in the entries has one lowest point in it.
        if len(point.free_loadings) and _sine(point.loadings, self.state.point.loadings) > _AGREEMENT:
            return False
        gradient, _, hessian, _ = self.deviance.derivatives(self.state)
        change = starts.entries(self.deviance.parameterisation, point) - self._entries
        slope, bend = gradient.dot(change), hessian.dot(change).dot(change)
        return bool(slope + bend > 0 and abs(slope + bend / 2 - rise) < _AGREEMENT * rise)

    @cached_property
    def _entries(self) -> Floats:
        return starts.entries(self.deviance.parameterisation, self.state.point)


def _sine(a: Floats, b: Floats) -> float:
    return math.sqrt(max(1 - a.dot(b) ** 2 / (a.dot(a) * b.dot(b)), 0.0))


def find_optima(
    deviance: Deviance, layout: Layout, loadings: Floats, names: Sequence[str]
) -> list[LocalOptimum]:
    """The distinct local optima, best first."""
    restricted = deviance if deviance.reml else replace(deviance, reml=True)
    neutral = restricted.at(starts.neutral(deviance.parameterisation, loadings))
    require_identified(restricted, neutral, names)
    search = _Search(deviance, restricted, neutral, layout, loadings)
    return finished(multistart(search, search.is_uneven, deviance.n_subjects), names)


def finished(optima: Sequence[LocalOptimum], names: Sequence[str]) -> list[LocalOptimum]:
    """The bounded ones. The fit is refused if the best is not among them."""
    best, *others = optima
    for _ in range(5):  # the best descent may only have run out of steps
        if best.converged or not best.bounded:
            break
        best, *others = distinct([optimise(best.deviance, best.state), *others])
    if not best.bounded:
        raise ModelError(unbounded(best.state.point, names))
    if not best.converged:  # or rounding error may hide that it has arrived
        best = replace(
            best, minimum=minimise(Averaged(best.deviance), best.state, 1.0, VERIFIED, most_steps=20)
        )
    return [best, *(other for other in others if other.bounded)]


@dataclass(eq=False)
class _Search:
    deviance: Deviance
    restricted: Deviance
    neutral: State  # of `restricted`
    layout: Layout
    loadings: Floats
    found: Sequence[LocalOptimum] = ()  # before the latest start

    def starts(self) -> Iterator[Point | State]:
        layout, stacking, pooled = self.layout, self.deviance.subjects.stacking, None
        if not layout.common:  # scoring can keep to this model, so it gives the first start
            scored = starts.by_scoring(self.restricted, self.neutral)
            yield scored if self.deviance.reml else self.deviance.at(scored.point)
            if len(layout.effect_blocks) == 1:
                pooled = starts.observed_covariance(self.deviance.parameterisation, scored.point)
        free = starts.unconstrained(self._stand_in or self.deviance, layout)
        points = starting_points(
            self.deviance.parameterisation,
            self.loadings,
            stacking.source[stacking.column < stacking.width],
            starts.pooled(free) if pooled is None else pooled,
            partial(starts.unweighted, free),
        )
        yield from islice(points, not layout.common, _FIXED_STARTS)
        parameterisation, lowered = self.deviance.parameterisation, None
        for number, point in enumerate(points):
            if (best := self.found[0]) is not lowered:
                yield lower_rank(parameterisation, best.state.point, best.null)
                lowered = best
            yield crossed(parameterisation, best.state.point, point, number)
            yield point

    def optimise(self, start: Point | State, known: Sequence[LocalOptimum]) -> LocalOptimum:
        self.found = known
        if isinstance(start, State):
            return optimise(self.deviance, start)
        # A floor that held back the best optimum would hide the differences between it and its rivals.
        deviance = known[0].deviance if known and known[0].bounded else self.deviance
        fixed = self._stand_in if known or self.layout.common else None
        if (
            fixed
            and fixed.floor == deviance.floor
            and is_faithful(fixed, state := fixed.at(start), self.deviance)
        ):
            if (end := descend(fixed, state, known)) in known:
                return end
            if end.bounded and is_faithful(end.deviance, end.state, self.deviance):
                start = end.state.point
            else:
                self._stand_in = None
        return descend(deviance, deviance.at(start), known)

    def is_conclusive(self, first: LocalOptimum) -> bool:
        if first.converged and not first.bounded:
            return True  # nothing can be better
        # Free loadings, and most boundaries, bend the model in a way that the entries do not show.
        if not first.converged or len(first.state.point.free_loadings):
            return False
        if first.null.any() and not self._is_plain_boundary(first.null):
            return False
        if _rests_on_few(self.deviance):
            return False
        _, expected, observed, _ = first.deviance.derivatives(first.state)
        return is_well_informed(observed, expected, first.deviance.n_subjects) and all(
            _reach(first, self.layout, own) < 10 for own in set(self.layout.coordinates)
        )

    def _is_plain_boundary(self, null: Bools) -> bool:
        """Whether only the outcomes' effects together are singular, in an unstructured G, among like subjects.

        In a balanced design such a G ranges over a convex set of the natural parameters, so its boundary adds no
        optimum. Each outcome's own part must have room for full rank, or `_reach` could not enlarge all of it.
        """
        layout, n = self.layout, self.layout.n_effects
        unstructured = not layout.common and len(layout.effect_blocks) == 1
        roomy = np.count_nonzero(~null[:n]) >= max(map(len, layout.coordinates))
        return bool(unstructured and roomy and not null[n:].any() and not _has_high_leverage(self.deviance))

    def is_uneven(self) -> bool:
        """Whether little decides the fit: one subject's leverage, weak loadings, or few subjects unlike each other."""
        best, n_subjects = self.found[0], self.deviance.n_subjects
        if _has_high_leverage(self.deviance) or _has_weak_loadings(best):
            return True
        _, expected, observed, _ = best.deviance.derivatives(best.state)
        if n_subjects >= REGULAR_SUBJECTS or is_well_informed(observed, expected, REGULAR_SUBJECTS / 0.9):
            return False
        return _unknown_effects(best) > 1

    @cached_property
    def _stand_in(self) -> Deviance | None:
        return (
            at_fixed_coefficients(self.deviance, self.neutral)
            if can_fix_coefficients(self.deviance)
            else None
        )


def _has_high_leverage(deviance: Deviance) -> bool:
    """Whether a subject has over three times the average share of a random column's squares: the usual rule."""
    squares = _squares(deviance)
    return bool((squares.max(axis=0) > 3 * squares.mean(axis=0)).any())


def _rests_on_few(deviance: Deviance) -> bool:
    """Whether a few of many subjects hold a random column's squares, by Kish's effective number.

    They alone then judge a small variance, however well the rest inform a large one.
    """
    squares = _squares(deviance)
    few = min(REGULAR_SUBJECTS, len(squares) / 4)
    return any(own.sum() ** 2 < few * own.dot(own) for own in squares.T)


def _squares(deviance: Deviance) -> Floats:
    """(subjects, random columns)"""
    strata = deviance.subjects.strata
    squares = strata.products.diagonal(axis1=1, axis2=2)
    return squares if len(squares) == len(strata.starts) - 1 else np.add.reduceat(squares, strata.starts[:-1])


def _has_weak_loadings(optimum: LocalOptimum) -> bool:
    """Whether the information is poor once the bend that free loadings give the model is counted in."""
    deviance, point = optimum.deviance, optimum.state.point
    if not len(point.free_loadings):
        return False
    gradient, expected, _, _ = deviance.derivatives(optimum.state)
    jacobian, _ = parameterise.chain_rule(deviance.parameterisation, point, gradient)
    return not is_well_informed(
        optimum.minimum.expansion.hessian, jacobian.T.dot(expected).dot(jacobian), deviance.n_subjects
    )


def _unknown_effects(optimum: LocalOptimum) -> float:
    """How many effects, over all subjects, their own visits leave to be guessed from G.

    Under one, each subject's effects are as good as seen. All then weigh the same, whatever their designs.
    """
    (stacking, strata, _, chosen, weights), state = optimum.deviance.subjects, optimum.state
    products = assemble(stacking, gather(strata, chosen), state.precision)
    return float(np.trace(condition(products, state.spread, state.whiten).through).dot(weights))


def _reach(optimum: LocalOptimum, layout: Layout, effects: tuple[int, ...]) -> float:
    """About the most by which the variance of these effects can be multiplied at any better point.

    Vast effects take all that they can from the misfit, which bounds the gain from smaller residual variances.
    Against that, the log determinant rises about in proportion to the logarithm of the multiplier.
    """
    deviance, state, own = optimum.deviance, optimum.state, np.array(effects, dtype=np.int64)
    covariance = state.point.factor.dot(state.point.factor.T)
    covariance[own[:, None], own] *= starts.VAST
    vast = deviance.at(parameterise.locate(deviance.parameterisation, covariance, state.point.loadings))
    counts = deviance.patterns.visits.dot(deviance.patterns.observed).tolist()
    values = sum(n for n, entries in zip(counts, layout.coordinates, strict=True) if entries == effects)
    taken = state.misfit - vast.misfit
    cost = vast.deviance - state.deviance + taken
    if not (taken < values and cost > 0):
        return math.inf
    return starts.VAST ** min(-values * math.log1p(-taken / values) / cost, 1.0)


def descend(deviance: Deviance, start: State, known: Sequence[LocalOptimum]) -> LocalOptimum:
    """From far away to a local optimum, or to the first known one that comes near."""
    levels = {
        optimum: optimum.value if optimum.deviance is deviance else deviance.at(optimum.state.point).deviance
        for optimum in known
        if optimum.converged
    }
    reached: list[LocalOptimum] = []

    def arrives(state: State) -> bool:
        reached.extend(
            own for own, level in levels.items() if own.attracts(state.point, state.deviance - level)
        )
        return bool(reached)

    radius = 0.3 * math.sqrt(len(start.point.factor))  # each step changes each SD by about a third at most
    end = minimise(RelativeSteps(deviance), start, radius, widest=radius, abandon=arrives).state
    if reached:
        return reached[0]
    found = optimise(deviance, end)
    return next((own for own, level in levels.items() if abs(found.value - level) < own.rounding), found)


def optimise(deviance: Deviance, state: State, last_step: float = 0.0) -> LocalOptimum:
    """From nearby, lowering the floor under the residual variances while it holds the fit back."""
    while True:
        minimum = minimise(deviance, state, np.sqrt(deviance.n_subjects), last_step=last_step)
        bounded = _floor_costs(deviance, minimum.state).sum() < 1e-6 * max(500, deviance.n_subjects)
        if bounded or deviance.floor < 2 * _LAST_FLOOR:
            # Below the first floor, an optimum that cannot be verified is lost in rounding error.
            return LocalOptimum(
                deviance, minimum, bool(bounded) and (minimum.converged or deviance.floor == FIRST_FLOOR)
            )
        point, lifted = minimum.state.point, np.zeros(len(deviance.parameterisation.block))
        lifted[-len(point.loadings) :] = deviance.floor
        deviance = replace(deviance, floor=deviance.floor / 100)
        covariance = point.factor @ point.factor.T + np.diag(lifted)
        state = deviance.at(parameterise.locate(deviance.parameterisation, covariance, point.loadings))


def reoptimise(deviance: Deviance, start: State) -> tuple[LocalOptimum, State, Bools]:
    """For replicates: end within about 0.0001 of the optimum. Also gives that end, and its zero columns."""
    optimum = optimise(deviance, start, last_step=0.007 * np.sqrt(deviance.n_subjects))
    if (end := optimum.minimum.closer) is not None:
        by_row = np.full(len(end.point.factor), np.inf)  # the end has pivots of its own
        np.minimum.at(
            by_row, optimum.state.point.free[:, 0], optimum.minimum.expansion.scale[: len(end.point.free)]
        )
        sizes = parameterise.column_sizes(end.point, by_row[end.point.free[:, 0]]) / parameterise.NEGLIGIBLE
        if not any(1 <= size < 100 for size in sizes.tolist()):
            return optimum, end, sizes < 1
        optimum = optimise(optimum.deviance, end)  # a column may be on its way to zero
    return optimum, optimum.state, optimum.null


def _floor_costs(deviance: Deviance, state: State) -> Floats:
    """(outcomes,) the deviance that each outcome's floor adds, to first order."""
    rows, columns = deviance.parameterisation.entries.T
    return (
        deviance.floor * deviance.derivatives(state).gradient[rows == columns][-len(state.point.loadings) :]
    )
