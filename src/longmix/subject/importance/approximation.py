"""A Gaussian approximation that standardises a subject's effects, so that their posterior looks alike in every lane."""

import math

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.cholesky import factor_stack, solve_stack, solve_stack_transposed
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log
from longmix.numerics.vectors import add
from longmix.subject.densities import log_gamma
from longmix.subject.importance.densities import quadratic, term_values
from longmix.subject.importance.records import (
    GaussianApproximation,
    LaneParameters,
    SubjectTerms,
)
from longmix.subject.information import add_information


@kernel
def approximate(
    terms: SubjectTerms, lanes: LaneParameters, robust_weights: Floats, distances: Floats
) -> GaussianApproximation:
    """`distances` is each block's sum of squared Mahalanobis distances."""
    (blocks, n), size = lanes.df.shape, terms.z.shape[1]
    gaussian = GaussianApproximation(
        np.zeros((blocks, size, size, n)),
        np.zeros((blocks, size, n)),
        np.zeros((blocks, size, n)),
        robust_weights,
        np.zeros((blocks, n)),
        np.zeros((blocks, n)),
        np.zeros(n),
    )
    _add_terms(gaussian, terms, lanes)
    for g in lanes.heavy:
        for s in range(n):
            half, shape = lanes.df[g, s] / 2, (lanes.df[g, s] + terms.counts[g]) / 2
            gaussian.centre[g, s] = log(shape / (half + distances[g] / 2))
            gaussian.spread[g, s] = 1 / math.sqrt(shape)
            gaussian.log_constant[s] -= 0.5 * log(shape)
        device, count = lanes.by_visit[g], terms.counts[g]
        for s in range(n):
            half = lanes.df[g, s] / 2
            gaussian.log_constant[s] -= log_gamma(half + count / 2 if device else half)[0]
        for s in range(0 if device else n):
            gaussian.log_constant[s] += lanes.df[g, s] / 2 * log(lanes.df[g, s] / 2)
    return gaussian


@kernel
def _add_terms(gaussian: GaussianApproximation, terms: SubjectTerms, lanes: LaneParameters) -> None:
    z, member, n = terms.z, terms.member, lanes.df.shape[1]
    effects, slots = np.arange(z.shape[1]), np.zeros(2, np.uint64)
    slots[1] = n
    precision, score, skew_score = np.empty(n), np.empty(n), np.empty(n)  # of one pair of cells
    for t in range(len(terms.pattern)):
        block, row, weight = terms.block[t], lanes.first[terms.pattern[t]], gaussian.robust_weights[t]
        shared = 0.0 if lanes.by_visit[block] else 1.0  # only a shared weight moves the mean of all terms
        for a in range(terms.starts[t], terms.starts[t + 1]):
            score.fill(0.0)
            skew_score.fill(0.0)
            for b in range(terms.starts[t], terms.starts[t + 1]):
                left, right = lanes.loading[member[a]], lanes.loading[member[b]]
                inverse, residual, mean = (
                    lanes.core_precision[row],
                    terms.residual[b],
                    lanes.core_mean[member[b]],
                )
                for s in range(n):
                    entry = weight * left[s] * inverse[s]
                    precision[s] = entry * right[s]
                    score[s] += entry * (residual[s] - (1 - shared) * mean[s])
                    skew_score[s] += entry * shared * mean[s]
                add_information(gaussian.precision[block], slots, precision, z[a], effects, z[b], effects)
                row += 1
            for i in effects:
                if z[a, i] != 0:
                    add(gaussian.score[block, i], score, z[a, i])
                if z[a, i] * shared != 0:
                    add(gaussian.skew_score[block, i], skew_score, z[a, i])


@kernel
def unstandardise(
    gaussian: GaussianApproximation, lanes: LaneParameters, point: Floats
) -> tuple[Floats, Floats, Floats]:
    """The effects, the root of each block's weight, and the log Jacobian of the effects, at (coordinates, lanes).

    The coordinates are one for each effect, then one for each block with t tails.
    """
    blocks, size, n = gaussian.score.shape
    roots = np.ones((blocks, n))
    for place in range(len(lanes.heavy)):
        g = lanes.heavy[place]
        for s in range(n):
            log_weight = gaussian.centre[g, s] + gaussian.spread[g, s] * point[size + place, s]
            roots[g, s] = exp(0.5 * max(min(log_weight, 100.0), -100.0))
    matrix, effects = combine(gaussian, roots)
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
def combine(gaussian: GaussianApproximation, roots: Floats) -> tuple[Floats, Floats]:
    """The lower triangle of b's precision at these roots of the weights, and that times its mean."""
    blocks, size, n = gaussian.score.shape
    matrix, right = np.zeros((size, size, n)), np.zeros((size, n))
    for g in range(blocks):
        for i in range(size):
            for s in range(n):
                right[i, s] += roots[g, s] * (
                    roots[g, s] * gaussian.score[g, i, s] - gaussian.skew_score[g, i, s]
                )
            for j in range(i + 1):
                for s in range(n):
                    matrix[i, j, s] += roots[g, s] * roots[g, s] * gaussian.precision[g, i, j, s]
    return matrix, right


@kernel
def term_distances(gaussian: GaussianApproximation, terms: SubjectTerms, lanes: LaneParameters) -> Floats:
    """(terms,) each one's squared standardised value at the approximation's centre, averaged over the lanes."""
    n, out = lanes.df.shape[1], np.zeros(len(terms.pattern))
    effects, roots, _ = unstandardise(gaussian, lanes, np.zeros((terms.z.shape[1] + len(lanes.heavy), n)))
    for t in range(len(out)):
        x = term_values(terms, lanes, t, effects)
        for a in range(len(x)):
            mean, root = lanes.core_mean[terms.member[terms.starts[t] + a]], roots[terms.block[t]]
            for s in range(n):
                x[a, s] -= mean[s] / root[s]
        for value in quadratic(lanes.core_precision, lanes.first[terms.pattern[t]], x):
            out[t] += value / n
    return out


@kernel
def reweight(
    blocks: Ints,
    sizes: Ints,
    squares: Floats,
    lanes: LaneParameters,
    robust_weights: Floats,
    distances: Floats,
) -> tuple[Floats, Floats, float, float]:
    """The next weights and distances, the largest change in the log of a weight, and the outlyingness."""
    wanted, summed, moved, outlyingness = np.ones(len(robust_weights)), np.zeros(len(distances)), 0.0, -np.inf
    for t in range(len(robust_weights)):
        g, size = blocks[t], sizes[t]
        if lanes.by_visit[g]:
            df = min(lanes.df[g, 0], 30.0)
            wanted[t] = (df + size) / (df + squares[t])
        summed[g] += size if lanes.by_visit[g] else squares[t]
        moved = max(moved, abs(math.log(wanted[t] / robust_weights[t])))
        outlyingness = max(outlyingness, squares[t] - size)
    for g in range(len(distances)):
        df = min(lanes.df[g, 0], 30.0)
        moved = max(moved, abs(math.log((df + summed[g]) / (df + distances[g]))))
    return wanted, summed, moved, outlyingness
