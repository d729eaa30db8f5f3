"""Special functions, written without branches or library calls so that loops over them vectorise.

A long formula runs twice as fast in several short loops, since the processor can then overlap more elements.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import inlined, kernel

LOG_2PI = math.log(2 * math.pi)
_LOG_2 = math.log(2)
_RUN = 512  # this many mantissas, each under 2, have a finite product
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_EXP = np.array([1 / math.factorial(n) for n in range(11, -1, -1)])
_ATANH = np.array([2 / n for n in range(17, 0, -2)])
# The Chebyshev interpolant of (x + 5) Phi(-x) exp(x^2 / 2), in powers of (x - 5) / (x + 5).
_TAIL = np.array([
    1.918579073389992e-08, 2.2104763451756702e-07, -3.0353519125330626e-07, -2.421054104060101e-06,
    3.951867768137162e-06, 1.63524603193663e-05, -4.9747030402613746e-05, -5.918962953978103e-05,
    0.0005448938581437998, -0.0007979322178949625, -0.0029933757867960987, 0.020795078820453495,
    -0.06911863880074814, 0.16502036501106374, -0.3135331566677547, 0.49530561601322187,
    -0.6653825028900802, 0.7691930497497963,
])  # fmt: skip


def _bitcast(context: Any, value: Any) -> Any:
    """The bits of a float as an integer, or the reverse."""
    result = types.int64 if value == types.float64 else types.float64
    return result(value), lambda target, builder, _, args: builder.bitcast(
        args[0], target.get_value_type(result)
    )


_reinterpret: Any = intrinsic(_bitcast)


@inlined
def exp(x: float) -> float:
    """To 13 digits for x up to 700. Below -700 it stays at exp(-700)."""
    x = max(x, -700.0)
    power = np.floor(x / _LOG_2 + 0.5)
    rest, odd, even = x - power * _LOG_2, _EXP[0], _EXP[1]
    for j in range(1, 6):  # two short chains of products run side by side
        odd, even = odd * (rest * rest) + _EXP[2 * j], even * (rest * rest) + _EXP[2 * j + 1]
    return (odd * rest + even) * _reinterpret((int(power) + 1023) << 52)


@inlined
def log(x: float) -> float:
    """To 14 digits, for positive, finite x."""
    bits = _reinterpret(x)
    power = (bits - _SQRT_HALF_BITS) >> 52
    rest = _reinterpret(bits - (power << 52))
    ratio, total = (rest - 1) / (rest + 1), 0.0
    for j in range(9):
        total = total * (ratio * ratio) + _ATANH[j]
    return total * ratio + power * _LOG_2


@kernel
def sum_logs(values: Floats) -> float:
    """Of finite values, or NaN unless all are positive. Their mantissas are multiplied, and their exponents added."""
    total = 0.0
    for first in range(0, len(values), _RUN):
        run, product, powers, positive = values[first : first + _RUN], 1.0, 0, 0
        for i in range(len(run)):
            bits = _reinterpret(run[i])
            power = (bits >> 52) - 1023
            product *= _reinterpret(bits - (power << 52))
            powers += power
            positive += run[i] > 0
        total += math.log(product) + powers * _LOG_2 if positive == len(run) else math.nan
    return total


@inlined
def scaled_normal_tail(x: float) -> float:
    """Phi(-x) exp(x^2 / 2), for x >= 0."""
    inverse, odd, even = 1 / (x + 5), _TAIL[0], _TAIL[1]
    ratio = 1 - 10 * inverse
    for j in range(1, 9):
        odd, even = odd * (ratio * ratio) + _TAIL[2 * j], even * (ratio * ratio) + _TAIL[2 * j + 1]
    return (odd * ratio + even) * inverse


@inlined
def split_normal_cdf(x: float) -> tuple[float, float]:
    """Phi(x) as a factor and an exponent, neither of which underflows. The exponent is 0 for x >= 0."""
    tail, exponent = scaled_normal_tail(abs(x)), -0.5 * x * x
    upper = 1 - tail * exp(max(exponent, -50.0))
    return tail if x < 0 else upper, exponent if x < 0 else 0.0


@inlined
def log_normal_cdf(x: float) -> float:
    """log Phi(x) for finite x, to 1e-12 and as far into the lower tail as floats go."""
    factor, exponent = split_normal_cdf(x)
    return log(factor) + exponent


@kernel
def normal_tail_quantiles(log_p: Floats) -> Floats:
    """The x >= 0 with log Phi(-x) = log_p: a rational guess, then one step of Halley's method."""
    x, tails = np.empty(len(log_p)), np.empty(len(log_p))
    for i in range(len(x)):
        r = math.sqrt(-2 * log_p[i])
        x[i] = r - (2.515517 + r * (0.802853 + r * 0.010328)) / (
            1 + r * (1.432788 + r * (0.189269 + r * 0.001308))
        )
    for i in range(len(x)):
        tails[i] = scaled_normal_tail(x[i])
    for i in range(len(x)):
        excess, mills = log(tails[i]) - 0.5 * x[i] * x[i] - log_p[i], tails[i] * math.sqrt(2 * math.pi)
        x[i] += excess * mills / (1 + 0.5 * excess * (1 - x[i] * mills))
    return x


@kernel
def skew_mean(df: float) -> float:
    """c(df): the mean of a half-normal over the root of its gamma weight. df may be infinite."""
    if df > 1e6:
        return math.sqrt(2 / math.pi) * (1 + 0.75 / df)
    return math.sqrt(df / math.pi) * math.exp(math.lgamma((df - 1) / 2) - math.lgamma(df / 2))


def skew_means(df: Floats) -> Floats:
    """`skew_mean` of an array, with nothing to compile."""
    from scipy.special import poch

    finite = np.minimum(df, 1e18)
    return np.sqrt(finite / np.pi) * poch(finite / 2, -0.5)
