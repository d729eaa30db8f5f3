"""Estimate each subject's error of integration, and give finer rules to those who need them.

A subject's rule is held against a reference rule, in the log-likelihood and in every score. Two things keep the two
from agreeing while both are wrong. The reference has nodes close enough to resolve the subject's sharpest cell. And
where the error of a log-likelihood passes through zero as a step moves between nodes, the error of a score peaks.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from longmix.likelihood.marginal.deviance import Deviance, Evaluation
from longmix.likelihood.marginal.optimise import Iterate, approach, verify
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.subject.guide import blur_for
from longmix.subject.integral import Integral
from longmix.subject.rules import QUASI_MONTE_CARLO, Quadrature, Rule

# An error is the distance by which it moves the estimates, in standard errors, together with the error of the
# log-likelihood, for each thousand subjects.
SETTLED = 0.1
_AIMS = {1: 0.005, 2: 0.015}  # by dimension, where nodes are cheap; otherwise half of SETTLED
_SLACK = 3.0  # an optimum may miss the aim by this factor
_STILL = 1e-4  # a gain in deviance that leaves the errors as they were
_NEAR = 1e-3  # a gain for each subject that changes their integrands too little to call for other rules
_WIDEST_GAP = 2.5  # in t, between neighbouring nodes of a reference. A term's curvature changes over about 1.
_TWO_MODES = 99.0  # counts as this sharpness, which asks for a reference with close nodes that reach far
# The work of one evaluation is the nodes summed over cells. A small cohort can afford more for each: the second
# lattice, without which the first would be judged by a grid that is far cruder than it.
_NODES, _NODES_IF_SMALL, _SMALL = 2**14, 75_025, 5000
_MOST_ROUNDS, _PASSES = 12, 6


def settle(iterate: Iterate, hopeless: Callable[[Iterate], bool], aim: float | None = None) -> Iterate:
    """A verified optimum with its `error`. It has converged only if that is under SETTLED.

    Its Hessian is most of a fit's time, so that waits until the rules are known to do.
    """
    aim, arrived = aim or _AIMS.get(iterate.deviance.quadrature.finest.dimensions, SETTLED / 2), False
    enough, near = min(_SLACK * aim, SETTLED), _NEAR * iterate.deviance.n_subjects
    for _ in range(_MOST_ROUNDS):
        reference = _FinerRules(iterate)
        refined = (
            iterate
            if arrived and reference.error(iterate.state) < enough
            else reference.refined(iterate, aim)
        )
        # A rule that has become its own reference is unchecked, so it may be too soon to optimise under it.
        while (
            refined is not iterate and reference.is_reached(refined) and reference.gain(refined.state) < near
        ):
            iterate, reference, arrived = refined, _FinerRules(refined), False
            refined = reference.refined(iterate, aim)
        if arrived and refined is iterate:
            if _is_unmoved(verified := verify(iterate), iterate):
                reference.weigh_by(verified)
            else:
                reference, iterate = _FinerRules(verified), verified
            error = reference.error(iterate.state)
            if error < enough or (refined := reference.refined(iterate, aim)) is iterate:
                return verified._replace(converged=verified.converged and error < SETTLED, error=error)
        iterate = approach(refined, 1e-4)
        if hopeless(refined) and hopeless(iterate):  # and so not by a crude rule's doing
            break
        if arrived := refined.value - iterate.value < max(
            near, 0.25
        ):  # so near that the same rules may still do
            iterate = approach(iterate, 1e-7)
    return iterate._replace(converged=False, error=_FinerRules(iterate).error(iterate.state))


def _is_unmoved(after: Iterate, before: Iterate) -> bool:
    ours, theirs = (own.state.coordinates.point.free for own in (after, before))
    return before.value - after.value < _STILL and np.array_equal(ours, theirs)


def under(iterate: Iterate, quadrature: Quadrature) -> Iterate:
    """The same parameters under other rules."""
    factor = iterate.state.coordinates.point.factor
    deviance = replace(iterate.deviance, quadrature=quadrature.pivoted(factor @ factor.T))
    return Iterate(deviance, deviance.at(iterate.state.coordinates, iterate.state), iterate.hessian)


def error_units(iterate: Iterate) -> Floats:
    """The matrix that takes a change in the log-likelihood and its scores to a vector whose length is the error.

    A change g in the total score moves the estimates by sqrt(2 g' H^-1 g) standard errors.
    """
    values, vectors = np.linalg.eigh(iterate.hessian / iterate.scale / iterate.scale[:, None])
    units = np.eye(1 + len(values)) / max(iterate.deviance.n_subjects / 1000, 1.0)
    units[1:, 1:] = (vectors * np.sqrt(2 / (np.abs(values) + 1e-6))).T / iterate.scale
    return units


class Reference:
    """Every subject's integral by a more accurate method, at the parameters of one iterate."""

    def __init__(self, iterate: Iterate, state: Evaluation) -> None:
        self._weights, self._state = iterate.deviance.weights, state
        self.weigh_by(iterate)

    def weigh_by(self, iterate: Iterate) -> None:
        self._units = error_units(iterate)

    def gain(self, state: Evaluation) -> float:
        """In deviance, by Newton's step."""
        return float(np.square(self._units[1:, 1:] @ state.gradient).sum()) / 4

    def error(self, state: Evaluation) -> float:
        """The subjects' errors added up or, where they happen to cancel, added as if they were independent."""
        errors = self._errors(state)
        total = max(np.square(errors @ self._weights).sum(), np.square(errors).sum(axis=0) @ self._weights)
        return math.sqrt(total) if math.isfinite(total) else math.inf

    def _errors(self, state: Evaluation) -> Floats:
        """(1 + coordinates, subjects)"""
        with np.errstate(invalid="ignore"):  # a rule that overflows has an infinite error
            return self._units @ np.vstack(
                [state.logliks - self._state.logliks, state.scores - self._state.scores]
            )


class _FinerRules(Reference):
    """That method is a finer rule over the effects."""

    def __init__(self, iterate: Iterate) -> None:
        finer = replace(
            iterate.deviance.quadrature, levels=_reference_levels(iterate.deviance, iterate.state)
        )
        blurs = blurs_at(replace(iterate.deviance, quadrature=finer), iterate.state)
        reference = under(iterate, replace(finer, blurs=blurs))
        self._finer = reference.deviance.quadrature
        super().__init__(iterate, reference.state)

    def refined(self, iterate: Iterate, aim: float) -> Iterate:
        """With the rules raised towards the reference until the error is under `aim`. The same, if none can rise."""
        while self.error(iterate.state) > aim and (rough := self._rough(iterate)).any():
            iterate = self._raised(iterate, rough)
        return iterate

    def is_reached(self, iterate: Iterate) -> bool:
        return np.array_equal(iterate.deviance.quadrature.levels, self._finer.levels)

    def _raised(self, iterate: Iterate, rough: Bools) -> Iterate:
        """A subject who reaches the reference's grid has been integrated on it already."""
        own, finer, quadrature = iterate.state, self._state, iterate.deviance.quadrature
        quadrature = replace(quadrature, levels=quadrature.levels + rough, blurs=self._finer.blurs)
        alike = (
            iterate.deviance.separable and self._finer.finest.grid and quadrature.groups == self._finer.groups
        )
        if not (alike and (quadrature.levels == self._finer.levels)[rough].all()):
            return under(iterate, quadrature)
        deviance = replace(iterate.deviance, quadrature=quadrature)
        logliks, scores = (
            np.where(rough, finer.logliks, own.logliks),
            np.where(rough, finer.scores, own.scores),
        )
        state = deviance.totalled(
            own.coordinates, logliks, scores, finer.by_covariance / -2, own.at_modes, own.integral
        )
        return Iterate(deviance, state, iterate.hessian)

    def _rough(self, iterate: Iterate) -> Bools:
        """Those who make up three quarters or more of the errors, as far as they can rise."""
        sizes = np.linalg.norm(self._errors(iterate.state), axis=0) * self._weights
        return ~(sizes <= sizes.mean() / 4) & (iterate.deviance.quadrature.levels < self._finer.levels)


def blurs_at(deviance: Deviance, state: Evaluation) -> dict[int, Floats]:
    """The scales of the guides for Sobol points. Each pass widens the normal that sets the next one's."""
    quadrature, values = deviance.quadrature, deviance.values(state.coordinates)
    if not quadrature.guided or quadrature.finest.dimensions < 3:  # lattices reach any tail as they are
        return {}
    blurs: dict[int, Floats] = {}
    node = Rule(quadrature.finest.dimensions, 1, QUASI_MONTE_CARLO)
    single = replace(quadrature, rules=(node,), levels=0 * quadrature.levels, blurs=blurs)
    for chunk, near in zip(deviance.chunks, state.at_modes, strict=True):
        for _ in range(_PASSES if quadrature.scattered(chunk.subjects).any() else 0):
            with np.errstate(all="ignore"):
                blurs[chunk.subjects.start] = blur_for(
                    Integral(chunk, values, single, near).laplace.variances()
                )
    return blurs


def _reference_levels(deviance: Deviance, state: Evaluation) -> Ints:
    """The first finer rule that resolves the subject. One who has the finest that is affordable gets the one before."""
    rules, levels = deviance.quadrature.rules, deviance.quadrature.levels
    sharpness, cells = np.zeros(len(levels)), np.zeros(len(levels))
    for chunk, integral in deviance.approximations(state):
        np.maximum.at(sharpness[chunk.subjects], chunk.observations.owner, integral.laplace.sharpness())
        if integral.laplace.bimodal is not None:
            sharpness[chunk.subjects] += _TWO_MODES * integral.laplace.bimodal
        cells[chunk.subjects] = np.diff(chunk.observations.starts)
    # Under 4 points miss the square of the skewness, a leading term of what Laplace misses.
    resolved = [(_WIDEST_GAP / rule.spacing) ** 2 if rule.points >= 4 else -1.0 for rule in rules]
    wanted, top = np.maximum(np.searchsorted(resolved, sharpness), levels + 1), len(rules) - 1
    sizes, total = np.array([rule.size for rule in rules]), cells.sum()
    budget = max(_NODES * total, _NODES_IF_SMALL * min(total, _SMALL))
    while cells @ sizes[np.minimum(wanted, top)] > budget:
        top -= 1
    return np.where(levels < top, np.minimum(wanted, top), levels - 1)
