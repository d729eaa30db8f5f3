"""Where the SD is a power of the level, or a count has extra zeros, a lane's effects may have two modes.

A low value is either a precise reading of a low level, or a rough reading of a usual one. So there are two searches:
the first takes each value's SD at that value, and the second at the level that the prior expects. Likewise the first
takes each zero as a count of zero, and the second as an extra zero, which says nothing of the effects.
"""

from typing import NamedTuple

import numpy as np

from longmix.model.terms import POWER, ZERO_EXPONENTIAL, ZERO_SOFTPLUS, Forms
from longmix.numerics.arrays import Bools, Floats
from longmix.subject.densities import BASE, FIRST, derivatives
from longmix.subject.modes import Integrand, find_modes

# In SDs of the prior. Just before a mode vanishes it flattens, and any rule that its curvature places grows without
# limit, which would draw a fit there. A wider mode than this counts as a failure.
_WIDEST = 5.0
_NEGLIGIBLE = 7.0  # a gap in log mass


class Modes(NamedTuple):
    """What `find_modes` returns."""

    white: Floats
    height: Floats
    inverse: Floats
    t: Floats
    f: Floats

    @property
    def mass(self) -> Floats:
        """(lanes,) Laplace's, as a logarithm, with no credit for being wider than the prior."""
        mass = self.height + np.log(np.minimum(self.inverse.diagonal(), 1.0)).sum(axis=1)
        return np.where(np.isnan(mass), -np.inf, mass)


def may_have_rivals(forms: Forms) -> bool:
    return bool(((forms == POWER) | (forms == ZERO_EXPONENTIAL) | (forms == ZERO_SOFTPLUS)).any())


def dominant_modes(integrand: Integrand, t: Floats) -> tuple[Modes, Bools]:
    """Each lane's mode of greater mass, and whether it has a rival. `t` is a start for the cells of other forms."""
    terms, powered = integrand.terms, integrand.forms == POWER
    log_sigma, power, y = terms[FIRST : FIRST + 3, powered] if powered.any() else np.empty((3, 0))
    zero, t = (integrand.forms == ZERO_EXPONENTIAL) | (integrand.forms == ZERO_SOFTPLUS), t.copy()
    t[powered] = y
    # The count's mean starts at a half, or lower if the prior expects that.
    t[zero] = np.minimum(terms[BASE, zero], -np.log(2 * terms[FIRST, zero]))
    f, found = derivatives(integrand.forms, terms, t), []
    for level, pull in (
        (y, terms[FIRST, zero] * np.exp(t[zero])),
        (np.maximum(terms[BASE, powered], y), 0.0),
    ):
        f[1, powered], f[2, powered] = 0.0, -np.exp(-2 * (log_sigma + power * np.log(level)))
        f[1:3, zero] = -pull
        modes = Modes(*find_modes(*integrand, t, f, 0.0))
        modes.height[modes.inverse.diagonal().max(axis=1) > _WIDEST] = np.nan
        found.append(modes)
    first, second = found
    with np.errstate(invalid="ignore"):
        gap = second.mass - first.mass
    lane = integrand.owner if len(integrand.owner) else np.arange(len(t)) % len(gap)
    better = [gap > 0] * 3 + [gap[lane] > 0] * 2
    rival = (np.abs(first.white - second.white).max(axis=0) > 1e-4) & (np.abs(gap) < _NEGLIGIBLE)
    return Modes(*map(np.where, better, second, first)), rival
