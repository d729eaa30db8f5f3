"""The deviance of normal outcomes as a function of the covariance parameters, in standard units."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from longmix.likelihood import parameterise
from longmix.likelihood.optimise import Expansion
from longmix.likelihood.parameterise import Parameterisation, Point
from longmix.likelihood.profiled.derivatives import DETERMINANT, RESIDUAL, Sums, derivative_sums
from longmix.likelihood.profiled.many_outcomes import SHARE, factored_sums, is_quicker
from longmix.likelihood.profiled.patterns import Patterns, complete, profile_out
from longmix.model.panel import owners
from longmix.model.precision import precision_changes, precisions
from longmix.numerics.arrays import Floats, Indices, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.threads import in_parallel
from longmix.numerics.vectors import dot
from longmix.subject.crossproducts import Stacking, assemble_totals
from longmix.subject.update import Subjects, explained

_ROUNDING = 2e-15  # above the relative error of a sum of cross-products, over the root of their number
_DOUBTFUL = 0.01  # of the misfit


class Derivatives(NamedTuple):
    """With respect to the entries of the observed covariance."""

    gradient: Floats
    expected: Floats  # the expected Hessian
    hessian: Floats
    slopes: Floats  # (entries, coefficients, coefficients) of the coefficients' whitened covariance


@dataclass(eq=False)
class State:
    point: Point
    deviance: float  # without constants
    spread: Floats  # (effects, Z)
    precision: Floats  # (patterns, outcomes, outcomes)
    whiten: Floats  # (W, W) rows: combinations of X with identity information, then the GLS residual
    misfit: float = math.inf  # the deviance's quadratic term
    derivatives: Derivatives | None = None  # filled on first use


@dataclass(frozen=True, eq=False)
class Deviance:
    parameterisation: Parameterisation
    subjects: Subjects
    patterns: Patterns
    reml: bool
    floor: float  # added to each residual variance, so that R has an inverse even at the boundary
    apart: frozenset[Indices] = frozenset()  # pairs of random columns whose effects no subject has together

    @cached_property
    def n_subjects(self) -> float:
        return float(self.subjects.weights.sum())

    @cached_property
    def _relative_error(self) -> float:
        return _ROUNDING * math.sqrt(sum(self.patterns.visits.tolist()))

    def at(self, point: Point) -> State:
        spread, precision, total, log_det = self._without_effects(point)
        products = total.copy()
        for taken, added in in_parallel(lambda share: explained(share, spread, precision), self._shares):
            products -= taken
            log_det += added
        return self._profiled(point, spread, precision, total, products, log_det)

    def _without_effects(self, point: Point) -> tuple[Floats, Floats, Floats, float]:
        """The effects' spread and the residuals' precision S, with W' S W and log det R."""
        return _plain_terms(self.parameterisation, point, self.subjects.stacking, self.patterns, self.floor)

    def _profiled(
        self, point: Point, spread: Floats, precision: Floats, total: Floats, products: Floats, log_det: float
    ) -> State:
        """From W' S W, from W' V^-1 W, which is what the effects leave of it, and from log det V."""
        root, failed = lapack.dpotrf(products)
        if failed or not math.isfinite(log_det + root[-1, -1]):
            return State(point, math.inf, spread, precision, root.T)  # in C order, or kernels compile again
        misfit, root[-1, -1] = root[-1, -1] ** 2, 1.0
        restriction = 2 * sum(map(math.log, root.diagonal().tolist())) if self.reml else 0.0
        whiten = lapack.dtrtri(root)[0].T
        # Rounding error can pass for a fit by vast coefficients, so no descent may go where it could tell.
        doubt = self._relative_error * (np.square(whiten[-1]).dot(total.diagonal()) - 4 * total[-1, -1])
        deviance = math.inf if doubt > _DOUBTFUL * misfit else log_det + misfit + restriction
        return State(point, deviance, spread, precision, whiten, misfit)

    def move(self, state: State, step: Floats) -> State:
        return self.at(parameterise.move(self.parameterisation, state.point, step))

    def expand(self, state: State) -> Expansion:
        gradient, expected, hessian, _ = self.derivatives(state)
        return Expansion(
            *parameterise.pull_back(
                self.parameterisation, state.point, gradient, expected, hessian, self.n_subjects
            )
        )

    def derivatives(self, state: State) -> Derivatives:
        if state.derivatives is None:
            state.derivatives = self._differentiate(state)
        return state.derivatives

    def residual_recipes(self, state: State) -> Floats:
        """(outcomes, sources): each outcome less its fixed part, as a combination of the sources."""
        column, source, starts, n_random, width = self.subjects.stacking
        outcome, fixed = owners(starts), column >= width
        recipes = np.zeros((len(n_random), self.patterns.totals.shape[1]))
        np.add.at(recipes, (outcome[fixed], source[fixed]), state.whiten[-1, column[fixed] - width])
        return recipes

    def _sums(self, state: State) -> Sums:
        stacking, (effects, residuals) = self.subjects.stacking, self.entries
        changes = precision_changes(state.precision, residuals)
        at = (state.spread, state.precision, state.whiten, effects)
        if self._has_many_outcomes:
            parts = in_parallel(lambda share: factored_sums(share, *at, residuals), self._shares)
        else:
            parts = in_parallel(lambda share: derivative_sums(share, *at, changes), self._shares)
        sums = reduce(lambda total, part: Sums(*map(np.add, total, part)), parts)
        complete(sums, stacking, self.patterns, state.precision, state.whiten, residuals, changes)
        return sums

    def _differentiate(self, state: State) -> Derivatives:
        sums, effects = self._sums(state), self.entries[0]
        for e, pair in enumerate(effects.tolist() if self.apart else ()):
            if tuple(pair) in self.apart:  # anchored, as is a residual covariance that no visit shows
                sums.second[[DETERMINANT, RESIDUAL], e, e] = 0.01 * self.n_subjects
        return Derivatives(*profile_out(sums, self.reml), sums.slopes[:, :-1, :-1])

    @cached_property
    def entries(self) -> tuple[Ints, Ints]:
        """Those of G, and those of R."""
        entries, width = self.parameterisation.entries, self.subjects.stacking.width
        first = entries[:, 0].searchsorted(width)
        return entries[:first], entries[first:] - width

    @cached_property
    def _has_many_outcomes(self) -> bool:
        return len(self.entries[1]) > 3 and is_quicker(self.subjects, len(self.entries[1]))

    @cached_property
    def _shares(self) -> list[Subjects]:
        """The threads' tasks. They depend on the model alone, so sums are added in one order on any machine."""
        index, weights, lanes = self.subjects.chosen, self.subjects.weights, self.subjects.lanes
        size = lanes * (lanes // 32)  # few lanes mean much work for each subject
        size = max(size, SHARE * self._has_many_outcomes)
        if len(index) <= size:
            return [self.subjects]
        shares = [slice(start, start + size) for start in range(0, len(index), size)]
        return [self.subjects._replace(chosen=index[share], weights=weights[share]) for share in shares]


@kernel
def _plain_terms(
    parameterisation: Parameterisation, point: Point, stacking: Stacking, patterns: Patterns, floor: float
) -> tuple[Floats, Floats, Floats, float]:
    whole, width, outcomes = parameterise.spread(parameterisation, point), stacking.width, len(point.loadings)
    effects = len(whole) - outcomes
    spread, covariance = np.empty((effects, width)), np.zeros((outcomes, outcomes))
    for j in range(effects):
        for a in range(width):
            spread[j, a] = whole[j, a]
    for j in range(effects, len(whole)):
        for a in range(outcomes):
            for b in range(outcomes):
                covariance[a, b] += whole[j, width + a] * whole[j, width + b]
    precision, log_dets = precisions(patterns.observed, covariance, floor)
    return (
        spread,
        precision,
        assemble_totals(stacking, patterns.totals, precision),
        dot(patterns.visits, log_dets),
    )
