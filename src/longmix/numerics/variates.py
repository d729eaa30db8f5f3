"""Random variates in loops that vectorise. A truncated normal comes from one uniform, by inversion."""

import math

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import (
    exp,
    inlined,
    log,
    normal_tail_quantiles,
    scaled_normal_tail,
    split_normal_cdf,
)

_INCREMENT, _FIRST_MIX, _SECOND_MIX = map(
    np.uint64, (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
)


@kernel
def uniforms(size: int, rng: np.random.Generator) -> Floats:
    """Strictly between 0 and 1: a run of SplitMix64, from a place that `rng` picks.

    Each value is a hash of its position, so the loop vectorises, which calls of `rng` cannot.
    """
    values, start = np.empty(size), _mix(np.uint64(rng.random() * 2.0**53))
    for i in range(size):
        values[i] = (np.int64(_mix(start + np.uint64(i) * _INCREMENT) >> np.uint64(12)) + 0.5) * 2.0**-52
    return values


@inlined
def _mix(bits: np.uint64) -> np.uint64:
    bits = (bits ^ (bits >> np.uint64(30))) * _FIRST_MIX
    bits = (bits ^ (bits >> np.uint64(27))) * _SECOND_MIX
    return bits ^ (bits >> np.uint64(31))


@kernel
def gammas(shapes: Floats, rng: np.random.Generator) -> Floats:
    """Of rate 1, for shapes of at least 1: one try each by Marsaglia and Tsang's method, then `rng` for the refused."""
    values, tests = (
        upper_quantiles(uniforms(len(shapes), rng), np.zeros(len(shapes))),
        uniforms(len(shapes), rng),
    )
    for i in range(len(shapes)):
        normal, mode = values[i], shapes[i] - 1 / 3
        root = max(1 + normal / math.sqrt(9 * mode), 1e-50)
        cube = root * root * root
        kept = log(tests[i]) < 0.5 * normal * normal + mode * (1 - cube + log(cube))
        values[i] = mode * cube if kept else 0.0
    for i in range(len(shapes)):
        if values[i] == 0:
            values[i] = rng.standard_gamma(shapes[i])
    return values


@kernel
def normals_above(lowers: Floats, levels: Floats) -> Floats:
    """Standard normals, given that each exceeds a finite bound. `levels` are uniform."""
    factors, exponents = np.empty(len(lowers)), np.empty(len(lowers))
    for i in range(len(lowers)):
        beyond, exponents[i] = split_normal_cdf(-lowers[i])
        factors[i] = levels[i] * beyond
    values = upper_quantiles(factors, exponents)
    for i in range(len(lowers)):
        values[i] = max(values[i], lowers[i])
    return values


@kernel
def normals_between(lowers: Floats, uppers: Floats, levels: Floats) -> Floats:
    """The same between two bounds, which may be infinite. An interval that is mostly below 0 is mirrored."""
    factors, exponents = np.empty(len(lowers)), np.empty(len(lowers))
    for i in range(len(lowers)):
        factors[i], exponents[i] = split_normal_cdf(min(-lowers[i], uppers[i], 40.0))
    for i in range(len(lowers)):
        far = min(max(-lowers[i], uppers[i]), 1e100)
        beyond = scaled_normal_tail(far) * exp(max(-0.5 * far * far - exponents[i], -100.0))
        factors[i] = beyond + levels[i] * (factors[i] - beyond)
    values = upper_quantiles(factors, exponents)
    for i in range(len(lowers)):
        values[i] = min(max(values[i] if uppers[i] > -lowers[i] else -values[i], lowers[i]), uppers[i])
    return values


@kernel
def upper_quantiles(factors: Floats, exponents: Floats) -> Floats:
    """The x with Phi(-x) = factor exp(exponent). An exponent is 0 wherever its factor is over a half."""
    log_p = np.empty(len(factors))
    for i in range(len(factors)):
        log_p[i] = log(max(min(factors[i], 1 - factors[i]), 1e-300)) + exponents[i]
    values = normal_tail_quantiles(log_p)
    for i in range(len(factors)):
        values[i] = values[i] if factors[i] < 0.5 else -values[i]
    return values
