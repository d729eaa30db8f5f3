"""The form LOG_PHI: f = log Phi(c t), the probability that a normal value lies beyond a limit."""

import math

from longmix.numerics.jit import inlined
from longmix.numerics.special import exp, log, scaled_normal_tail

_DENSITY = 1 / math.sqrt(2 * math.pi)
_FAR = (
    40.0  # SDs on the wrong side of the limit, from where differences lose more digits than the series does
)


@inlined
def log_phi(u: float) -> tuple[float, float]:
    """log Phi(u) and its slope, however far out u is."""
    tail, exponent = scaled_normal_tail(abs(u)), -0.5 * u * u
    height = exp(max(exponent, -100.0))
    factor = tail if u < 0 else 1 - tail * height
    return log(factor) + (exponent if u < 0 else 0.0), _DENSITY * (1.0 if u < 0 else height) / factor


@inlined
def log_phi_derivatives(t: float, c: float) -> tuple[float, float, float, float]:
    """f and its three derivatives in t."""
    u = c * t
    value, slope = log_phi(u)
    gap = u + slope
    second, third = -slope * gap, slope * (gap * (gap + slope) - 1)
    if u < -_FAR:
        r = 1 / (u * u)
        second, third = r * (1 - r * (6 - r * (50 - 518 * r))) - 1, -r / u * (2 - r * (24 - 300 * r))
    return value, c * slope, c * c * second, c * c * c * third
