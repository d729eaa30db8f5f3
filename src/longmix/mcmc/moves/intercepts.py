"""Each subject's intercept, integrated out: it moves all their residuals' half-normals together, between two walls."""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.shift import half_shares, pull, stiffness
from longmix.mcmc.state import Chain
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log, split_normal_cdf
from longmix.numerics.variates import normals_between, uniforms
from longmix.numerics.vectors import Slots, add, add_to_rows, add_to_subjects, assign, scaled, times

_FAR = 1e30


class Line(NamedTuple):
    """The density of a common rise in one subject's half-normals, which its intercept pays for."""

    slots: Slots
    weights: Floats  # (rows,) zero in a missing cell
    slope: Floats  # (subjects,) of minus the log density at no rise, from the effects alone
    root: Floats  # of its whole curvature
    lower: Floats  # the walls from the intercept's own half-normal
    upper: Floats


@kernel
def intercept_line(chain: Chain, k: int) -> Line:
    effects, residuals, a = chain.effects, chain.residuals, chain.anchors[k]
    shares, skew, seen = half_shares(effects), residuals.skew[k], residuals.seen[k]
    weights = times(residuals.weights[residuals.block[k]], seen, 1.0)
    root = scaled(effects.weights[effects.block[a]], skew * skew * stiffness(effects, shares)[0, a, a])
    add_to_subjects(chain.slots, root, weights, seen, 1.0)
    speed, halves = -skew * shares[a], effects.halves[a]
    lower, upper = np.empty(len(root)), np.empty(len(root))
    for i in range(len(root)):
        root[i] = math.sqrt(root[i])
        lower[i] = -halves[i] / speed if speed > 0 else -_FAR
        upper[i] = -halves[i] / speed if speed < 0 else _FAR
    return Line(chain.slots, weights, scaled(pull(effects, shares, a), -skew), root, lower, upper)


@kernel
def log_masses(line: Line, halves: Floats, speeds: Floats, step: float) -> Floats:
    """(subjects,) the log of the integral along each line, once the half-normals have taken a step."""
    out, centres, lower, upper = _conditional(line, halves, speeds, step)
    masses = np.empty(len(out))
    for i in range(len(out)):
        near, exponent = split_normal_cdf(min(upper[i], -lower[i]))
        far, far_exponent = split_normal_cdf(min(lower[i], -upper[i]))
        masses[i] = max(near - far * exp(min(far_exponent - exponent, 0.0)), 1e-300)
        out[i] = (centres[i] * centres[i] - out[i]) / 2 + (exponent if lower[i] < upper[i] else -_FAR)
    for i in range(len(out)):
        out[i] += log(masses[i])
    return out


@kernel
def draw_intercepts(chain: Chain, line: Line, k: int, rng: Generator) -> None:
    effects, residuals, a = chain.effects, chain.residuals, chain.anchors[k]
    halves, share, root = residuals.halves[k], half_shares(effects)[a], line.root
    _, centres, lower, upper = _conditional(line, halves, halves, 0.0)
    rises = normals_between(lower, upper, uniforms(len(root), rng))
    for i in range(len(root)):
        rises[i] = (rises[i] - centres[i]) / root[i]
    add_to_rows(chain.slots, halves, residuals.seen[k], rises, 1.0)
    assign(halves, times(halves, residuals.seen[k], 1.0), 1.0)
    add(effects.halves[a], rises, -residuals.skew[k] * share)
    add(effects.noise[a], rises, -residuals.skew[k] * (1 - share * effects.skew[a]))


@kernel
def _conditional(
    line: Line, halves: Floats, speeds: Floats, step: float
) -> tuple[Floats, Floats, Floats, Floats]:
    """By subject: the weighted squares of the half-normals; then, on a standard normal, no rise and both walls."""
    slots, weights, root, squares = line.slots, line.weights, line.root, np.zeros(len(line.root))
    centres, lower, upper = scaled(line.slope, 1.0), scaled(line.lower, 1.0), scaled(line.upper, 1.0)
    for j in range(len(slots) - 1):
        first = slots[j]
        for i in range(slots[j + 1] - first):
            half, weight = halves[first + i] + step * speeds[first + i], weights[first + i]
            squares[i] += weight * half * half
            centres[i] += weight * half
            lower[i] = max(lower[i], -half if weight > 0 else -_FAR)
    for i in range(len(root)):
        centres[i] /= root[i]
        lower[i], upper[i] = lower[i] * root[i] + centres[i], upper[i] * root[i] + centres[i]
    return squares, centres, lower, upper
