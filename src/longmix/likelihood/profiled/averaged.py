"""Derivatives with less rounding error, to verify an optimum whose effects are vast beside the residuals."""

import math
from itertools import chain

import numpy as np

from longmix.likelihood.optimise import Expansion
from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.numerics.arrays import Floats

_COPIES = 256
_JITTER = 1e-13  # enough to round every sum afresh, and too little to change a derivative


class Averaged:
    """The deviance, with its derivatives averaged over points that differ only in their last digits."""

    def __init__(self, deviance: Deviance) -> None:
        self._deviance, self._rng = deviance, np.random.default_rng(0)

    def expand(self, state: State) -> Expansion:
        point = state.point
        factors = point.factor * self._rng.normal(1, _JITTER, (_COPIES, *point.factor.shape))
        copies = (self._deviance.at(point._replace(factor=factor)) for factor in factors)
        found = [self._deviance.expand(own) for own in chain([state], copies) if math.isfinite(own.deviance)]
        return Expansion(*(np.mean(own, axis=0) for own in zip(*found, strict=True)))

    def move(self, state: State, step: Floats) -> State:
        return self._deviance.move(state, step)
