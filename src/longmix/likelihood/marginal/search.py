"""The search for the optimum: several starts under a cheap rule, and then the rules that decide."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.marginal.accuracy import SETTLED, settle, under
from longmix.likelihood.marginal.boundaries import separated_by_effects, without_noise
from longmix.likelihood.marginal.deviance import Coordinates, Deviance
from longmix.likelihood.marginal.optimise import Iterate, approach, begin, positive, verify
from longmix.likelihood.marginal.starts import Starts
from longmix.likelihood.marginal.zeros import released, unbounded_zeros
from longmix.likelihood.multistart import REGULAR_SUBJECTS, distinct, is_well_informed, multistart
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Floats
from longmix.subject.rules import Quadrature

_SAME_PILOT = 0.02  # in deviance; twenty times what a pilot may leave
_NEAR_BOUNDARY = 30.0  # squared standard errors
_SHIFTS = (-1.0, -0.4, 0.4, 1.0)
_LONE_VARIANCE = (
    12  # subjects' worth of information that suffices, where the only effect has no correlation to misplace
)


@dataclass(eq=False)
class Search:
    """The marginal deviance's part in the multistart."""

    deviance: Deviance  # with the cheap rule
    stated: Quadrature | None  # any other rule that the user chose
    layout: Layout
    origins: Starts
    _ends: dict[float, Iterate] = field(default_factory=dict)  # for the deviance of each pilot, where it led
    _stalled: list[Iterate] = field(default_factory=list)

    def optima(self) -> list[Iterate]:
        """The distinct ones, best first. A pilot that stalled is costly to finish, so it waits to see if it can win."""
        found = multistart(self, self.origins.is_uneven)
        if self._has_spikes and (verified := [own for own in found if own.converged]):
            return verified
        found = [own for own in found if not any(own is pilot for pilot in self._stalled)]
        for pilot in sorted(self._stalled, key=lambda own: own.value):
            found = distinct([*found, self._end_of(pilot, found)])
        if not self.stated and len(self.deviance.quadrature.rules) > 1 and found[0].converged:
            # Where one start is not enough, the Hessian is no guide to what lies a few standard errors away.
            within = 1.0 if self.is_conclusive(found[0]) else _NEAR_BOUNDARY
            found = distinct([*found, *_of_lower_rank(found[0], self.layout, within)])
        return found

    @property
    def _has_spikes(self) -> bool:
        """With extra zeros a mode can flatten. A fixed rule then rises without limit, but the integral does not."""
        return len(self.deviance.quadrature.rules) == 1 and any(
            own.family.inflated for own in self.origins.outcomes
        )

    def starts(self) -> Iterator[Coordinates]:
        return iter(self.origins)

    def optimise(self, start: Coordinates, known: Sequence[Iterate]) -> Iterate:
        if not math.isfinite((state := self.deviance.at(start)).deviance):
            return Iterate(self.deviance, state, np.eye(len(state.gradient)))
        refines = self.stated or len(self.deviance.quadrature.rules) > 1
        pilot = approach(begin(self.deviance, state), 1e-3 if refines or known else 1e-7)
        if not pilot.stalled:
            return self._end_of(pilot, known)
        self._stalled.append(pilot)
        return pilot

    def _end_of(self, pilot: Iterate, known: Sequence[Iterate]) -> Iterate:
        """The costly rest of the way, unless another pilot ended at the same place or far ahead."""
        # A finer rule changes the deviance by a fraction for each subject, so a pilot further behind cannot win.
        reach = 30 + self.deviance.n_subjects / 4
        if without_noise(pilot):
            return pilot
        for value, end in self._ends.items():
            behind = pilot.value > value + reach and math.isfinite(end.value)
            if behind or abs(pilot.value - value) < _SAME_PILOT:
                return end
        return self._ends.setdefault(pilot.value, self._finish(pilot, known))

    def _finish(self, pilot: Iterate, known: Sequence[Iterate]) -> Iterate:
        if self.stated:
            return conclude(approach(under(pilot, self.stated), 1e-7), self.layout)
        if known and len(self.deviance.quadrature.rules) > 1 and known[0].converged:
            # A crude rule has many optima where an accurate one has one. The best one's rules are a quick way there.
            pilot = under(pilot, known[0].deviance.quadrature)
            if not math.isfinite(pilot.value):  # only the crude rule had a value there
                return pilot
            pilot = approach(pilot, 1e-4)
            if _is_same(pilot, known[0], _SAME_PILOT):
                return known[0]
        end = conclude(pilot, self.layout)
        same = (own for own in known if own.converged and _is_same(end, own, 2 * (end.error + own.error)))
        return next(same, end)

    def is_conclusive(self, first: Iterate) -> bool:
        """Common effects may follow any one outcome, and a slope either the usual or the extreme rows."""
        if not first.converged or self.layout.common or self.origins.is_uneven():
            return False
        if len(
            unbounded_zeros(first.deviance, first.state.coordinates)
        ):  # other rows may lie on the boundary
            return False
        observed = first.hessian + 1e-4 * np.diag(first.scale**2)  # some directions are flat by design
        share = (
            _LONE_VARIANCE / REGULAR_SUBJECTS
            if self.layout.n_effects == len(self.origins.outcomes) == 1
            else 1.0
        )
        return is_well_informed(observed, share * _expected_hessian(first), self.deviance.n_subjects)


def _of_lower_rank(best: Iterate, layout: Layout, within: float) -> Iterator[Iterate]:
    """Any higher optimum on a boundary whose deviance, by the Hessian, is `within` so much of the best.

    It can draw no start from afar: its basin is narrow, or the cheap rule's error leads every pilot past it.
    """
    coordinates, covariance = best.state.coordinates, 2 * np.linalg.inv(positive(best.hessian))
    null = parameterise.null_columns(coordinates.point, best.scale[len(coordinates.coefficients) :])
    for j, (row, column) in enumerate(coordinates.point.free.tolist(), len(coordinates.coefficients)):
        pivot = coordinates.point.factor[row, column]
        if row == column < layout.n_effects and not null[column] and pivot**2 < within * covariance[j, j]:
            near = coordinates.moved(-0.99 * pivot * covariance[j] / covariance[j, j])
            if math.isfinite((state := best.deviance.at(near, best.state)).deviance):
                pilot = approach(begin(best.deviance, state), 1e-4)
                if pilot.value < best.value - _SAME_PILOT / 2:
                    end = conclude(pilot, layout)
                    if end.converged or end.value + 2 * (end.error + SETTLED) < best.value:
                        yield end


def _is_same(one: Iterate, other: Iterate, tolerance: float) -> bool:
    return abs(one.value - other.value) < min(tolerance, 4 * SETTLED)


def _expected_hessian(iterate: Iterate) -> Floats:
    """Of the effects' covariance, as if the rest were known and Laplace's normal exact. One chunk stands for all."""
    deviance, (coefficients, point, *_) = iterate.deviance, iterate.state.coordinates
    precisions = next(deviance.approximations(iterate.state))[1].marginal_precisions()
    size, _, lanes = precisions.shape
    flat = precisions.reshape(size * size, lanes)
    fourth = (flat @ flat.T).reshape((size,) * 4).transpose(1, 2, 3, 0).reshape(size * size, -1)
    changes, own = (
        np.zeros((len(iterate.hessian), size * size)),
        len(coefficients) + np.arange(len(point.free)),
    )
    changes[own] = parameterise.changes(point, np.eye(len(own)))[0][:, :size, :size].reshape(len(own), -1)
    return changes @ fourth @ changes.T * (deviance.n_subjects / lanes)


def conclude(iterate: Iterate, layout: Layout) -> Iterate:
    """Verify the optimum and, if there are rules to choose from, settle the integral.

    Infinite log odds of an extra zero have no slope to lead back. A long step or a crude rule may have left them
    there, so they are approached again from within.
    """
    end = _verified(iterate, layout)
    if (within := released(end.deviance, end.state.coordinates)) is end.state.coordinates:
        return end
    again = approach(begin(end.deviance, end.deviance.at(within, end.state)), 1e-4)
    return _verified(approach(again, 1e-7), layout) if again.value < end.value - 1e-4 else end


def _verified(iterate: Iterate, layout: Layout) -> Iterate:
    if len(iterate.deviance.quadrature.rules) == 1:
        return verify(iterate)

    def hopeless(own: Iterate) -> bool:
        return bool(separated_by_effects(own, layout, boundless=True))

    end = settle(iterate, hopeless)
    if not end.converged and hopeless(end) and (shifted := _recentred(end)).value < end.value - SETTLED:
        return settle(begin(end.deviance, shifted.state), hopeless)
    return end


def _recentred(end: Iterate) -> Iterate:
    """The best of some shifts of the mean, along the largest effect and in its SDs.

    Boundless effects make each subject's likelihood a step. A rule still measures that, but no longer its slope.
    """
    coordinates, direction = end.state.coordinates, np.zeros(len(end.state.coordinates.coefficients))
    factor, loadings = coordinates.point.factor, coordinates.point.loadings
    largest = factor[:, np.square(factor).sum(axis=0).argmax()]
    for own in end.deviance.chunks[0].observations.outcomes:
        effect = loadings[own.outcome] * largest[own.coordinates] @ own.z
        direction[own.coefficients] = np.linalg.lstsq(own.x.T, effect, rcond=None)[0]
    trials = (
        coordinates._replace(coefficients=coordinates.coefficients + sds * direction) for sds in _SHIFTS
    )
    return min((end._replace(state=end.deviance.at(trial)) for trial in trials), key=lambda own: own.value)


def runs_away(iterate: Iterate, layout: Layout) -> list[int]:
    """The outcomes whose effects have no finite estimate, as far as the integral can tell."""
    return separated_by_effects(
        iterate, layout, boundless=iterate.converged and not math.isnan(iterate.error)
    )
