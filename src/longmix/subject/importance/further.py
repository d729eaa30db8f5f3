"""What observation terms and censored cells add to a subject's Gaussian approximation."""

import numpy as np

from longmix.model.terms import LOG_PHI
from longmix.numerics.arrays import Floats
from longmix.numerics.lanes import transposed
from longmix.subject.densities import BASE, FIRST
from longmix.subject.importance.approximation import combine, unstandardise
from longmix.subject.importance.records import GaussianApproximation, SubjectTerms
from longmix.subject.importance.terms import Subject
from longmix.subject.lane_guide import Expansion, SlopedCells
from longmix.subject.stacks import cholesky, invert_lower


def with_further(gaussian: GaussianApproximation, subject: Subject) -> tuple[GaussianApproximation, Floats]:
    """Their quadratic at each lane's mode, where the weights are at their centres.

    Also gives the squared distance by which each censored cell is on the wrong side of its limit, on average.
    """
    assert subject.further is not None
    (observed, limits), blocks, n = subject.further, subject.censored.block, len(gaussian.log_constant)
    mean, roots, _ = unstandardise(gaussian, subject.lanes, np.zeros((subject.size, n)))
    cells, count = SlopedCells.of(observed), len(observed.z)
    if len(blocks):
        weights = roots[blocks] * np.sqrt(gaussian.robust_weights[-len(blocks) :, None])
        cells = cells.joined(_censored_cells(subject, limits.terms, roots, weights))
    root = transposed(invert_lower(cholesky(combine(gaussian, roots)[0], 0.0)))
    expansion = Expansion.at_mode(cells, mean, root)
    for g in np.unique(blocks):
        precision, score = expansion.summed(np.append(np.zeros(count, dtype=bool), blocks == g))
        gaussian.precision[g] += precision / roots[g] ** 2
        gaussian.score[g] += score / roots[g] ** 2
    precision, score = expansion.summed(slice(count))
    further = gaussian._replace(
        precision=np.concatenate([gaussian.precision, precision[None]]),
        score=np.concatenate([gaussian.score, score[None]]),
        skew_score=np.concatenate([gaussian.skew_score, np.zeros((1, *score.shape))]),
    )
    return further, np.square(np.minimum(expansion.t[count:], 0.0)).mean(axis=1)


def _censored_cells(
    subject: Subject, terms: SubjectTerms, roots: Floats, coefficients: Floats
) -> SlopedCells:
    """As though the residuals were normal, and each cell were its visit's only censored one."""
    lanes, guides, shape = subject.lanes, subject.censored, coefficients.shape
    rows, slopes = np.zeros((FIRST + 2, *shape)), np.empty((terms.z.shape[1], *shape))
    rows[FIRST:] = coefficients
    for j, (g, t, weights) in enumerate(zip(*guides, strict=True)):
        own = slice(*terms.starts[t : t + 2])
        means = lanes.core_mean[terms.member[own]] / (1.0 if lanes.by_visit[g] else roots[g])
        rows[BASE, j] = (weights * (terms.residual[own] - means)).sum(axis=0)
        slopes[:, j] = -terms.z[own].T @ (weights * lanes.loading[terms.member[own]])
    return SlopedCells(np.full(shape, LOG_PHI, dtype=np.int8), rows, slopes, np.zeros(shape))
