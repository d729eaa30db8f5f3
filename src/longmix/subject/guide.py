"""A concave stand-in for some cells' densities, which places the nodes. The nodes then take the true densities.

A zero that may be an extra one is a step down to a plateau. Its subject's mode can flatten, or jump to a rival, and a
rule that follows it has spikes and steps. The guide falls where the zero does, and goes on at about its steepest
slope. It leaves one mode, which moves smoothly with the parameters.

A cell at the end of its range, such as any binary one, is a wall. Laplace's normal takes its width from the wall, and
scattered nodes do not reach the open side. There the guide is blurred: it is as before, but on a longer scale of t.
"""

import numpy as np
from scipy import special

from longmix.model.terms import EXPONENTIAL, SOFTPLUS, ZERO_EXPONENTIAL, ZERO_SOFTPLUS
from longmix.numerics.arrays import Bools, Floats
from longmix.subject.densities import BASE, FIRST, LINEAR
from longmix.subject.modes import Integrand
from longmix.subject.observations import Observations

_STEEPEST = 0.5  # about a zero's steepest slope, as a share of its whole fall
_PINNED = 10  # counts above zero, for each effect, beside which zeros cannot make a second mode
_BLUR = 0.15  # the share of the variance of t that is added to a wall's own
_ENDLESS = 1e6  # the slope at which a softplus stands in for an exponential


def loose_zeros(cells: Observations) -> Bools:
    """(cells,) the zeros that get a guide. Many of them would draw it far from a mode that is pinned down anyway."""
    loose = np.zeros(len(cells.owner), bool)
    for own, place in zip(cells.outcomes, cells.places, strict=True):
        if own.family.inflated:
            owner = cells.owner[place]
            loose[place] = (own.y == 0) & (np.bincount(owner, own.y > 0) < _PINNED * len(own.z))[owner]
    return loose


def walls(integrand: Integrand) -> Bools:
    """(cells,) those whose density levels off on one side."""
    forms, (linear, c) = integrand.forms, integrand.terms[LINEAR : FIRST + 1]
    soft = (forms == SOFTPLUS) & (c > 0)
    return (soft | (forms == EXPONENTIAL)) & (linear == 0) | soft & (linear == c)


def blur_for(variances: Floats) -> Floats:
    """From the variances of t under a guide, the scales of the next. Between two walls they soon stop growing."""
    return np.sqrt(1 + _BLUR * np.abs(np.nan_to_num(variances)))


class Guide:
    """Holds the `integrand` in which each chosen cell's log density is -a softplus(u), for a u that is linear in t."""

    def __init__(self, true: Integrand, chosen: Bools, scales: Floats) -> None:
        self._cells = cells = np.flatnonzero(chosen)
        forms, terms, blur = true.forms[cells], true.terms[:, cells], 1 / scales[cells]
        self._linear, c = terms[LINEAR], terms[FIRST]
        zero = (forms == ZERO_EXPONENTIAL) | (forms == ZERO_SOFTPLUS)
        soft = (forms == SOFTPLUS) | (forms == ZERO_SOFTPLUS)
        odds = np.where(zero, np.minimum(terms[FIRST + zero.any()], 100.0), -np.inf)
        extra, count, fall = special.expit(odds), special.expit(-odds), np.logaddexp(0.0, -odds)
        # The slope ends under both the count's own and the zero's steepest. Below the wall, the two densities agree.
        by_fall, by_count = 1 / (_STEEPEST * fall), soft / (count * c)
        a = 1 / (by_fall + by_count + 1 / _ENDLESS)
        wall = np.log(a / ((1 + a) * count * c))
        self._slope = np.where(self._linear == 0, blur, -blur)
        self._offset = -blur * wall - np.log1p(a)
        # The derivatives of log a and of u, in c and in the log odds.
        self._by_a = a * np.array([by_count / c, -by_fall * count / fall - by_count * extra])
        self._by_u = blur * np.array([1 / c, -extra]) - self._by_a * (blur + a) / (1 + a)

        z, forms, terms = true.z.copy(), true.forms.copy(), true.terms.copy()
        z[:, cells] *= self._slope
        terms[BASE], forms[cells] = self.inward(terms[BASE]), SOFTPLUS
        terms[LINEAR, cells], terms[FIRST, cells] = 0.0, a
        self.integrand = true._replace(z=z, forms=forms, terms=terms)

    def inward(self, t: Floats) -> Floats:
        """With u in place of t."""
        u = t.copy()
        u[self._cells] = self._slope * t[self._cells] + self._offset
        return u

    def outward(self, u: Floats, f: Floats, own: Floats) -> None:
        """Back to t, in place: the predictors, f, and its `coefficient_derivatives`."""
        cells, powers = self._cells, self._slope ** np.arange(4)[:, None]
        u[cells] = t = (u[cells] - self._offset) / self._slope
        inner, line = f[:, cells], np.array([t, np.ones(len(t))])
        changes = powers[:3] * (self._by_a[:, None] * inner[:3] + self._by_u[:, None] * inner[1:])
        # The true density keeps a linear part apart. Where a wall has one, its coefficient is c.
        changes[0, :2] -= line * (self._linear != 0)
        own[:2, :, cells], f[:, cells] = changes[: len(own)], powers * inner
        f[:2, cells] -= line * self._linear
