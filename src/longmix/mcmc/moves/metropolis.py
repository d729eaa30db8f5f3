"""Random-walk steps whose lengths are tuned in warm-up, and draws from a normal given by its precision."""

import math

import numpy as np
from numpy.random import Generator

from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import cholesky, invert_lower
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, dot

_ACCEPTANCE = 0.33
_LONGEST = 3.0  # steps are on the log scale, or in units of an SD


@kernel
def propose(step: float, rng: Generator) -> float:
    """A symmetric step that avoids zero, since very short steps waste an evaluation."""
    return math.copysign(step, rng.random() - 0.5) * math.exp(0.4 * rng.standard_normal())


@kernel
def autoregression(step: float, rng: Generator) -> tuple[float, float]:
    """The share of the way to a normal's mean, and the SD of fresh noise, that together keep that normal."""
    share = min(step * rng.random(), 1.0)
    return share, math.sqrt(share * (2 - share))


@kernel
def accept(log_ratio: float, rng: Generator) -> bool:
    """A ratio of NaN is refused."""
    return math.log(rng.random()) < log_ratio


@kernel
def tune(state: ChainState, step: float, accepted: bool) -> float:
    return min(step * math.exp(state.adaptation[0] * (accepted - _ACCEPTANCE)), _LONGEST)


@kernel
def draw_normal(information: Floats, gradient: Floats, rng: Generator) -> Floats:
    """A draw from normal(information^-1 gradient, information^-1)."""
    inverse, out = invert_lower(cholesky(information)), np.zeros(len(gradient))
    for k in range(len(out)):
        add(out, inverse[k], dot(inverse[k], gradient) + rng.standard_normal())
    return out
