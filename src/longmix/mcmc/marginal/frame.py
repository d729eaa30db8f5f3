"""Coordinates in which a subject's posterior looks alike in every lane: near a standard normal."""

import math

import numpy as np

from longmix.mcmc.marginal.densities import quadratic, term_values
from longmix.mcmc.marginal.records import MOST_ROUNDS, Frame, Lanes, Terms
from longmix.numerics.arrays import Floats
from longmix.numerics.cholesky import factor_stack, solve_stack, solve_stack_transposed
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log


@kernel
def build_frame(terms: Terms, lanes: Lanes, trust: Floats, misfit: Floats) -> Frame:
    """`misfit` is each group's sum of squared standardised values."""
    (groups, n), size = lanes.df.shape, terms.z.shape[1]
    frame = Frame(
        np.zeros((groups, size, size, n)),
        np.zeros((groups, size, n)),
        np.zeros((groups, size, n)),
        trust,
        np.zeros((groups, n)),
        np.zeros((groups, n)),
        np.zeros(n),
    )
    for t in range(len(trust)):
        for a in range(terms.starts[t], terms.starts[t + 1]):
            for b in range(terms.starts[t], terms.starts[t + 1]):
                _add_cells(frame, terms, lanes, t, a, b)
    for g in lanes.heavy:
        for s in range(n):
            half, shape = lanes.df[g, s] / 2, (lanes.df[g, s] + terms.counts[g]) / 2
            frame.centre[g, s], frame.spread[g, s] = log(shape / (half + misfit[g] / 2)), 1 / math.sqrt(shape)
            constant = -math.lgamma(shape) if lanes.by_visit[g] else half * log(half) - math.lgamma(half)
            frame.log_constant[s] += constant - 0.5 * log(shape)
    return frame


@kernel
def _add_cells(frame: Frame, terms: Terms, lanes: Lanes, t: int, a: int, b: int) -> None:
    group, start, n = terms.group[t], terms.starts[t], lanes.df.shape[1]
    row = lanes.first[terms.part[t]] + (a - start) * (terms.starts[t + 1] - start) + b - start
    entry, residual, mean = lanes.core_precision[row], terms.residual[b], lanes.core_mean[terms.member[b]]
    left, right = lanes.loading[terms.member[a]], lanes.loading[terms.member[b]]
    shared = 0.0 if lanes.by_visit[group] else 1.0  # only a shared weight moves the mean of all terms
    for i in range(terms.z.shape[1]):
        z, pull, push = frame.trust[t] * terms.z[a, i], frame.pull[group, i], frame.push[group, i]
        for s in range(n if z != 0 else 0):
            pull[s] += z * left[s] * entry[s] * (residual[s] - (1 - shared) * mean[s])
            push[s] += z * left[s] * entry[s] * shared * mean[s]
        for j in range(i + 1):
            both, precision = z * terms.z[b, j], frame.precision[group, i, j]
            for s in range(n if both != 0 else 0):
                precision[s] += both * left[s] * entry[s] * right[s]


@kernel
def locate(frame: Frame, lanes: Lanes, point: Floats) -> tuple[Floats, Floats, Floats]:
    """The effects, the root of each group's weight, and the log Jacobian of the effects, at (coordinates, lanes).

    The coordinates are one for each effect, then one for each group with t tails.
    """
    groups, size, n = frame.pull.shape
    roots = np.ones((groups, n))
    for place in range(len(lanes.heavy)):
        g = lanes.heavy[place]
        for s in range(n):
            log_weight = frame.centre[g, s] + frame.spread[g, s] * point[size + place, s]
            roots[g, s] = exp(0.5 * max(min(log_weight, 100.0), -100.0))
    matrix, effects = _combine(frame, roots)
    log_jacobian = np.zeros(n)
    for i in range(size):
        for s in range(n):
            matrix[i, i, s] *= 1 + 1e-14  # stays positive where one weight swamps the others
    factor_stack(matrix)
    solve_stack(matrix, effects)
    for i in range(size):
        for s in range(n):
            effects[i, s] += point[i, s]
            log_jacobian[s] += log(matrix[i, i, s])
    solve_stack_transposed(matrix, effects)
    return effects, roots, log_jacobian


@kernel
def _combine(frame: Frame, roots: Floats) -> tuple[Floats, Floats]:
    groups, size, n = frame.pull.shape
    matrix, right = np.zeros((size, size, n)), np.zeros((size, n))
    for g in range(groups):
        for i in range(size):
            for s in range(n):
                right[i, s] += roots[g, s] * (roots[g, s] * frame.pull[g, i, s] - frame.push[g, i, s])
            for j in range(i + 1):
                for s in range(n):
                    matrix[i, j, s] += roots[g, s] * roots[g, s] * frame.precision[g, i, j, s]
    return matrix, right


@kernel
def _misfits(frame: Frame, terms: Terms, lanes: Lanes) -> Floats:
    """(terms,) each one's squared standardised value at the frame's centre, averaged over the lanes."""
    n, out = lanes.df.shape[1], np.zeros(len(terms.part))
    effects, roots, _ = locate(frame, lanes, np.zeros((terms.z.shape[1] + len(lanes.heavy), n)))
    for t in range(len(out)):
        x = term_values(terms, lanes, t, effects)
        for a in range(len(x)):
            mean, root = lanes.core_mean[terms.member[terms.starts[t] + a]], roots[terms.group[t]]
            for s in range(n):
                x[a, s] -= mean[s] / root[s]
        for value in quadratic(lanes.core_precision, lanes.first[terms.part[t]], x):
            out[t] += value / n
    return out


@kernel
def settle(terms: Terms, lanes: Lanes) -> tuple[Frame, Floats, float]:
    """Reweight as a robust regression does, so that an outlier does not drag the frame away.

    Gives the frame, each group's misfit, and how far the worst term's exceeds its mean.
    """
    trust, misfit, conflict = np.ones(len(terms.part)), terms.counts.copy(), 0.0
    for _ in range(MOST_ROUNDS):
        frame = build_frame(terms, lanes, trust, misfit)
        if not len(lanes.heavy):  # the posterior is log-concave
            break
        wanted, summed, moved, conflict = _reweigh(terms, lanes, _misfits(frame, terms, lanes), trust, misfit)
        if moved < 0.5:
            break
        trust, misfit = wanted, summed
    return frame, misfit, conflict


@kernel
def _reweigh(
    terms: Terms, lanes: Lanes, squares: Floats, trust: Floats, misfit: Floats
) -> tuple[Floats, Floats, float, float]:
    """The next trust and misfit, the largest change in the log of a weight, and the conflict."""
    wanted, summed, moved, conflict = np.ones(len(trust)), np.zeros(len(misfit)), 0.0, -np.inf
    for t in range(len(trust)):
        g, size = terms.group[t], terms.starts[t + 1] - terms.starts[t]
        if lanes.by_visit[g]:
            df = min(lanes.df[g, 0], 30.0)
            wanted[t] = (df + size) / (df + squares[t])
        summed[g] += size if lanes.by_visit[g] else squares[t]
        moved, conflict = max(moved, abs(math.log(wanted[t] / trust[t]))), max(conflict, squares[t] - size)
    for g in range(len(misfit)):
        df = min(lanes.df[g, 0], 30.0)
        moved = max(moved, abs(math.log((df + summed[g]) / (df + misfit[g]))))
    return wanted, summed, moved, conflict
