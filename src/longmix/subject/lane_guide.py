"""The quadratic that stands for a subject's observation terms near the mode of their effects, in each lane."""

from typing import NamedTuple

import numpy as np

from longmix.model.terms import Forms
from longmix.numerics.arrays import Bools, Floats
from longmix.numerics.lanes import transposed
from longmix.subject.censored import blurred
from longmix.subject.densities import BASE, LINEAR, derivatives
from longmix.subject.lane_terms import LaneTerms
from longmix.subject.modes import Integrand, find_modes
from longmix.subject.stacks import times

_NEAR = 0.05  # squared distance to the mode, in SDs, before the last Newton step


class SlopedCells(NamedTuple):
    """Cells whose t is their base plus slopes' b."""

    forms: Forms  # (cells, lanes)
    terms: Floats  # (rows, cells, lanes)
    slopes: Floats  # (effects, cells, lanes)
    guess: Floats  # (cells, lanes)

    @classmethod
    def of(cls, own: LaneTerms) -> "SlopedCells":
        slopes = own.z @ own.projection.transpose(1, 0, 2)
        return cls(own.forms, own.terms.transpose(1, 0, 2), slopes, own.guess)

    def joined(self, other: "SlopedCells") -> "SlopedCells":
        count = len(self.forms)
        terms = np.zeros(
            (max(len(self.terms), len(other.terms)), count + len(other.forms), self.forms.shape[1])
        )
        terms[: len(self.terms), :count], terms[: len(other.terms), count:] = self.terms, other.terms
        slopes = np.concatenate([self.slopes, other.slopes], axis=1)
        return SlopedCells(
            np.vstack([self.forms, other.forms]), terms, slopes, np.vstack([self.guess, other.guess])
        )

    def integrand(self, mean: Floats | None, root: Floats) -> Integrand:
        """In the whitened effects v, where b = mean + root v. None is a mean of zero."""
        terms, (cells, n) = self.terms.copy(), self.forms.shape
        if mean is not None:
            terms[BASE] += np.einsum("ejs,es->js", self.slopes, mean)
        z = times(transposed(root), np.ascontiguousarray(self.slopes))
        flat = z.reshape(len(z), cells * n), self.forms.ravel(), terms.reshape(len(terms), -1)
        return blurred(Integrand(np.arange(n + 1) * cells, np.empty(0, dtype=np.int64), *flat))


class Expansion(NamedTuple):
    """Each cell's log density is about pull * u - curvature * u^2 / 2, where u = slopes' b."""

    slopes: Floats
    pull: Floats  # (cells, lanes)
    curvature: Floats
    t: Floats  # where that holds best

    @classmethod
    def at_mode(cls, cells: SlopedCells, mean: Floats, root: Floats) -> "Expansion":
        """Of normal(mean, root root') times the cells' density. These are (effects, lanes) and a stack."""
        integrand, guess = cells.integrand(mean, root), cells.guess.ravel()
        *_, t, f = find_modes(*integrand, guess, derivatives(integrand.forms, integrand.terms, guess), _NEAR)
        t, slope, second = (own.reshape(cells.forms.shape) for own in (t, f[1], f[2]))
        curvature = np.maximum(-second, 0.0)
        return cls(
            cells.slopes, cells.terms[LINEAR] + slope + curvature * (t - cells.terms[BASE]), curvature, t
        )

    def summed(self, chosen: Bools | slice = slice(None)) -> tuple[Floats, Floats]:
        """What some cells add to b's precision (effects, effects, lanes), and to that times its mean."""
        slopes = self.slopes[:, chosen]
        return (
            np.einsum("ajs,bjs->abs", slopes * self.curvature[chosen], slopes),
            np.einsum("ajs,js->as", slopes, self.pull[chosen]),
        )
