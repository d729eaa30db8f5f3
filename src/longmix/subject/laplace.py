"""The second stage: integrate the outcomes that are not normal over their effects, given a normal prior.

That is Laplace's approximation at each subject's mode, times the quadrature correction of the subject's rule.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from longmix.model.terms import ObservationTerm
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.lanes import product, transposed
from longmix.subject.censored import CensoredTerm, blurred, through_guide
from longmix.subject.conditioning import StandardParameters, SubjectScores
from longmix.subject.densities import BASE, FIRST, LINEAR, coefficient_derivatives, derivatives
from longmix.subject.guide import Guide, loose_zeros, walls
from longmix.subject.laplace_steps import at_the_mode, with_modes_following
from longmix.subject.modes import Integrand, find_modes
from longmix.subject.observations import Chunk
from longmix.subject.quadrature import correct, probabilities
from longmix.subject.rival_modes import dominant_modes, may_have_rivals
from longmix.subject.rules import Quadrature, Rule
from longmix.subject.stacks import (
    applied,
    cholesky,
    identity,
    invert_lower,
    on_rows,
    row_products,
    row_sums,
    times,
    totals,
)
from longmix.subject.tapered import Axes

_PROBIT = 1.7  # the logistic curve that is nearest to the normal one is this many times as steep
_ABOVE_THE_MODE = 30.0  # far more than a density that is not log-concave can add


class AtModes(NamedTuple):
    """The cells' t at the modes, and their derivatives there. The next search for modes begins from these."""

    t: Floats
    f: Floats


class Laplace:
    """Holds `loglik` (subjects,), and the `mode` and `conditioning` of the quadrature's entries of b."""

    def __init__(
        self,
        chunk: Chunk,
        parameters: StandardParameters,
        quadrature: Quadrature,
        mean: Floats | None,
        prior: Floats,
        near: AtModes | None,
        axes: Axes | None = None,
    ) -> None:
        """The rules lie along any `axes`, and otherwise along the entries themselves."""
        self._axes = axes
        self._cells, self._parameters, self._quadrature = chunk.observations, parameters, quadrature
        cells = self._cells
        self._plain = cells.z.take(quadrature.entries, axis=0)
        loaded = any(loading != 1 for loading in parameters.loadings.tolist())
        self._z = z = self._plain * parameters.loadings.take(cells.outcome) if loaded else self._plain
        self._censored = [CensoredTerm(own, parameters, quadrature.entries) for own in cells.censored]
        sds = {term.cells.own.outcome: term.sd for term in self._censored}
        self._dispersions = [
            sds[c.outcome] if c.outcome in sds else c.own(parameters) for c in cells.outcomes
        ]
        terms, constant = self._terms()
        if cells.tied:
            self._z = z = z.copy()
            for term in self._censored:
                z[:, term.cells.place] += term.z
                terms[BASE, term.cells.place] += term.base
        if mean is not None:
            terms[BASE] += on_rows(mean[None], z, cells.owner)[0]
        self.prior_root = root = cholesky(prior, 1e-12)
        whitened = on_rows(transposed(root), z, cells.owner)
        self.integrand = Integrand(cells.starts, cells.owner, whitened, cells.forms, terms)
        if self._censored and not quadrature.finest.grid:
            self.integrand = blurred(self.integrand, quadrature.scattered(chunk.subjects)[cells.owner])
        self.bimodal: Bools | None = None  # which subjects are, where any can be
        self.guide = self._guide(chunk.subjects) if quadrature.guided else None
        white, height, inverse, t, f = self._find_modes(near)
        self.at_modes, spread = AtModes(t, f), product(root, inverse)
        self._spread = spread
        self._white, self._mean = white, 0.0 if mean is None else mean
        self._score, self._left, self.conditioning, log_det = at_the_mode(
            self.integrand, terms[LINEAR], z, spread, white, inverse, f
        )
        self.loglik = height + constant + log_det
        # Even a single node corrects a guide.
        self._levels = np.unique(quadrature.levels).tolist() if self.guide else quadrature.corrections
        if self._levels:
            self._correct(chunk.subjects)
            if not (self.guide or self._censored):
                # The height at the mode bounds the integral. A sum beyond it has lost its digits to vast variances.
                self.loglik[self.loglik > height + constant + _ABOVE_THE_MODE] = np.nan

    @property
    def mode(self) -> Floats:
        return applied(self.prior_root, self._white) + self._mean

    def variances(self) -> Floats:
        """(cells,) of t, under Laplace's normal."""
        return (self._z * on_rows(self.conditioning.covariance, self._z, self._cells.owner)).sum(axis=0)

    def sharpness(self) -> Floats:
        """(cells,) those variances, in units over which a term's curvature changes by much."""
        sharpness = self.variances()
        for term in self._censored:
            sharpness[term.cells.place] *= (_PROBIT / term.sd) ** 2
        return sharpness

    def information(self, weights: Floats) -> tuple[Ints, Floats]:
        """The cells' coefficients, and the information on them that the effects leave. Convex cells count as flat."""
        cells, bend = self._cells, np.maximum(-self.at_modes.f[2], 0.0)
        x = np.zeros((len(self._parameters.coefficients), len(bend)))
        for own, place in zip(cells.outcomes, cells.places, strict=True):
            x[own.coefficients, place] = own.x
        which = np.concatenate([np.arange(len(x))[own.coefficients] for own in cells.outcomes])
        x = x[which]
        taken = times(row_products(x * bend, self._z, cells.starts), self._spread) * np.sqrt(weights)
        taken = taken.reshape(len(x), taken.shape[1] * len(weights))
        return which, (x * (bend * weights[cells.owner])) @ x.T - taken @ taken.T

    def principal_axes(self, further: Floats | float = 0.0) -> Axes:
        """Of the cells' curvature, with any `further` one."""
        curvature = row_products(self._z * np.abs(self.at_modes.f[2]), self._z, self._cells.starts)
        return Axes.principal(curvature + further, self.conditioning.covariance)

    def posterior(self, axes: Axes, rule: Rule) -> tuple[Floats, Floats]:
        """The entries are `mode` + root node. Returns that root, and each node's probability (subjects, nodes)."""
        root, cells = axes.root(self._spread)[0], self._cells
        moves, (nodes, weights) = on_rows(transposed(root), self._z, cells.owner), rule.nodes()
        return root, probabilities(
            cells.starts, moves, cells.forms, self.integrand.terms, *self.at_modes, nodes, weights
        )

    def differentiate(self, scores: SubjectScores, by_later: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """Add to `scores`, and return the derivatives in the prior's mean and covariance.

        `by_later` is the derivative in the mode of any term that comes later.
        """
        cells, z, (t, f), corrected = self._cells, self._z, self.at_modes, bool(self._levels)
        by_covariance = self._by_covariance() if corrected else None
        total = self._slopes[0].copy() if corrected else np.zeros(len(t))
        by_mode, covariance = np.zeros(self._white.shape) + by_later, self.conditioning.covariance
        turned, by_weight, shift, moved = with_modes_following(
            self.integrand, z, f, self.conditioning.by_information(by_covariance), covariance, total, by_mode
        )
        total += self._score  # in the predictors
        moved += self._left
        for own, place in zip(cells.outcomes, cells.places, strict=True):
            scores.coefficients[own.coefficients] += row_sums(own.x, total[place], own.starts)
        if cells.n_varying:
            by_own = self._own[:, 0] + self._own[:, 1] * moved - self._own[:, 2] * by_weight
            by_own = by_own + self._slopes[1 + len(z) :] if corrected else by_own
            self._add_own_scores(scores, total, t + moved, by_own)
        by_z = np.empty((0, len(t)))
        if scores.loadings is not None or cells.tied:
            by_z = total * self.mode.take(cells.owner, 1) + self._score * shift.take(cells.owner, 1)
            by_z -= 2 * f[2] * turned
            if corrected:
                by_z += on_rows(self._root, self._slopes[1 : 1 + len(z)], cells.owner)
        by_mean, by_prior = self.conditioning.by_prior(by_mode, by_covariance)
        if self._censored:
            by_c, by_variance = through_guide(self.integrand, by_own)
            if by_variance.any():
                by_prior += row_products(z * by_variance, z, cells.starts)
                by_z += (2 * by_variance * on_rows(self.prior_root, self.integrand.z, cells.owner))[
                    : len(by_z)
                ]
            for term in self._censored:
                place = term.cells.place
                term.differentiate(scores, total[place], by_z[:, place], by_c[place])
        if scores.loadings is not None:
            by_loading = (by_z * self._plain).sum(axis=0)
            for own, place in zip(cells.outcomes, cells.places, strict=True):
                scores.loadings[own.outcome] += totals(by_loading[place], own.starts)
        return by_mean, by_prior

    def _add_own_scores(
        self, scores: SubjectScores, by_shift: Floats, by_linear: Floats, by_own: Floats
    ) -> None:
        cells = self._cells
        for own, place, dispersion in zip(cells.outcomes, cells.places, self._dispersions, strict=True):
            by = ObservationTerm(by_shift[place], by_linear[place], tuple(by_own[:, place]))
            if own.family.dispersion:
                scores.dispersion[own.outcome] += totals(own.family.score(own.y, dispersion, by), own.starts)
            if own.family.further:
                by_cell = own.family.further_scores(own.y, dispersion, by)
                rows, weights = (
                    (by_cell, np.ones(len(own.y))) if own.zeros is None else (own.zeros, by_cell[0])
                )
                scores.further[own.outcome] += row_sums(rows, weights, own.starts)

    def _terms(self) -> tuple[Floats, Floats]:
        """The cells' `terms`, and each subject's constant."""
        cells, parameters = self._cells, self._parameters
        terms, constant = np.empty((FIRST + cells.n_coefficients, len(cells.owner))), cells.constant
        for own, place, dispersion in zip(cells.outcomes, cells.places, self._dispersions, strict=True):
            shift, terms[LINEAR, place], coefficients = own.family.term(own.y, dispersion, own.trials)
            terms[BASE, place] = parameters.coefficients[own.coefficients].dot(own.x) + (own.offset + shift)
            for row, coefficient in enumerate(coefficients, FIRST):
                terms[row, place] = coefficient
            if own.family.n_varying:
                constant = constant + totals(own.family.constant(own.y, dispersion, own.trials), own.starts)
        return terms, constant

    def _guide(self, subjects: slice) -> Guide | None:
        cells, quadrature = self._cells, self._quadrature
        blurs = quadrature.blurs.get(subjects.start)
        if blurs is None and not any(own.family.inflated for own in cells.outcomes):
            return None
        chosen, scales = loose_zeros(cells), np.ones(len(cells.owner))
        if blurs is not None:
            scattered = quadrature.scattered(subjects)[cells.owner]
            chosen, scales = chosen | (scattered & walls(self.integrand)), np.where(scattered, blurs, 1.0)
        return Guide(self.integrand, chosen, scales) if chosen.any() else None

    def _find_modes(self, near: AtModes | None) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Those of any guide. This also sets the derivatives in the coefficients there."""
        cells, quadrature, guide = self._cells, self._quadrature, self.guide
        integrand, t = self.integrand, near.t if near else self._rough_t()
        if guide:
            integrand, t = guide.integrand, guide.inward(t)
        # Laplace's approximation alone follows the mode that it has, as other packages do: a switch would be a jump.
        following = near is not None and len(quadrature.rules) == 1 and quadrature.finest.laplace
        rivals = any(own.family.powered or (own.family.inflated and not following) for own in cells.outcomes)
        if rivals and (not guide or may_have_rivals(integrand.forms)):
            modes, self.bimodal = dominant_modes(integrand, t)
            white, height, inverse, t, f = modes
        else:
            same = near and not (cells.n_varying or guide)
            f = near.f if near and same else derivatives(integrand.forms, integrand.terms, t)
            white, height, inverse, t, f = find_modes(*integrand, t, f, 0.0)
        self._own = coefficient_derivatives(integrand.forms, integrand.terms, t, f, cells.n_varying)
        if guide:
            guide.outward(t, f, self._own)
        return white, height, inverse, t, f

    def _rough_t(self) -> Floats:
        cells, t = self._cells, np.empty(len(self._cells.owner))
        for own, place in zip(cells.outcomes, cells.places, strict=True):
            shift = own.family.term(own.y, own.own(self._parameters), own.trials).shift
            t[place] = own.family.rough_t(own.y, own.trials, shift)
        return t

    def _correct(self, subjects: slice) -> None:
        cells, quadrature, covariance = self._cells, self._quadrature, self.conditioning.covariance
        levels, apart = quadrature.levels[subjects], len(quadrature.groups)
        self._jitter: Floats | float = 0.0
        if self._axes is not None:
            self._root, self._inverse = self._axes.root(self._spread)
        elif quadrature.finest.grid:
            self._root = cholesky(covariance, quadrature.finest.jitter)
        else:
            # The share of a vast variance would swamp what the cells pin down, so it levels off at 1.
            share = np.array([rule.jitter for rule in quadrature.rules])[levels] * identity(len(covariance))
            level = 1 / (1 + np.abs(covariance))
            self._jitter = share * level**2
            self._root = cholesky(covariance + share * (covariance * level + 1e-6), 1e-12)
        moves = on_rows(transposed(self._root), self._z, cells.owner)
        logs, self._slopes = (
            np.zeros(len(cells.runs) - 1),
            np.zeros((1 + len(moves) + cells.n_varying, len(cells.owner))),
        )
        shared = (cells.runs, moves, cells.forms, self.integrand.terms, *self.at_modes, self._own)
        for level in self._levels:
            chosen, (nodes, weights) = (
                (levels == level).repeat(apart).nonzero()[0],
                quadrature.nodes(level),
            )
            correct(logs, self._slopes, chosen, *shared, nodes, quadrature.axes, weights)
        self.loglik += logs.reshape(-1, apart).sum(axis=1)

    def _by_covariance(self) -> Floats:
        """The correction's derivative, carried back through the Cholesky factor that placed the nodes."""
        size = len(self._root)
        by_root = row_products(self._z, self._slopes[1 : 1 + size], self._cells.starts)
        inverse = invert_lower(self._root) if self._axes is None else self._inverse
        return through_cholesky(self._root, inverse, by_root) * (1.0 + self._jitter)


def through_cholesky(root: Floats, inverse: Floats, by_root: Floats) -> Floats:
    """From the derivative in a Cholesky factor to that in its matrix."""
    lower = times(transposed(root), by_root) * _lower_half(len(root))
    half = times(times(transposed(inverse), lower), inverse)
    return (half + transposed(half)) * 0.5


@cache
def _lower_half(size: int) -> Floats:
    """Ones under the diagonal, and halves on it."""
    return np.tri(size)[:, :, None] - identity(size) / 2
