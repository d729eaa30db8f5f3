"""The arrays that the kernels read.

A subject's joint density is a product of terms of one form: a skewed vector x = residual - loading * z b. Each
block of effects is a term, and so is each block of residuals at each visit, less its missing cells. A member is
an effect or an outcome, and a pattern is the members of a block that a term has.

`FurtherTerms` multiply that product: the observation terms, and the probability of each visit's censored cells.
"""

from typing import NamedTuple

from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.subject.lane_terms import LaneTerms

CDF_TERMS = 10  # coefficients of the polynomial behind Student's distribution function
MOST_ROUNDS = 25  # of fitting an approximation, or a mixture, to a subject


class LaneParameters(NamedTuple):
    """Draws of the parameters. Entry (a, b) of a pattern's matrix is in row first[pattern] + a * size + b."""

    first: Ints  # (patterns,)
    precision: Floats  # (rows, lanes) the inverse of scale + skew^2
    core_precision: Floats  # (rows, lanes) the inverse of the covariance at weight 1
    half_normal_slopes: Floats  # (rows, lanes) from x to their means, untruncated and standardised
    half_normal_root: Floats  # (rows, lanes) the Cholesky factor of their correlation
    log_constant: Floats  # (patterns, lanes)
    core_mean: Floats  # (members, lanes) of x at weight 1
    loading: Floats  # (members, lanes)
    df: Floats  # (blocks, lanes)
    cdf: Floats  # (blocks, CDF_TERMS, lanes)
    skewed: Bools  # (patterns,) whether to multiply by the half-normals' probability; `Limits` may hold that
    heavy: Ints  # the blocks with t tails
    by_visit: Bools  # (blocks,) whether each term has a tail weight of its own


class SubjectTerms(NamedTuple):
    """One subject."""

    starts: Ints  # (terms + 1,) term t has cells starts[t]:starts[t + 1]
    pattern: Ints  # (terms,)
    block: Ints  # (terms,)
    member: Ints  # (cells,) the row of `loading` and `core_mean`; a cell that is scaled has its own
    z: Floats  # (cells, effects)
    residual: Floats  # (cells, lanes) x where b = 0
    counts: Floats  # (blocks,) of cells
    repeats: int  # points for each orthant probability of two or more dimensions


class Limits(NamedTuple):
    """One subject's visits with censored cells. Their terms have every cell, with the limit in place of the value.

    Given the measured cells, a vector of each censored cell's excess over its limit, and of the half-normals, must be
    positive. From `first` on, a pattern's rows hold: the log of a constant factor; the precision of the measured cells
    (size by size); the slopes from x to that vector's standardised means (depth by size); its correlation (depth by
    depth); and, for a t of depth 1, its distribution function.
    """

    terms: SubjectTerms
    first: Ints  # (patterns,)
    measured: Ints  # (patterns,) cells
    depth: Ints  # (patterns,) the length of that vector
    table: Floats  # (rows, lanes)


class FurtherTerms(NamedTuple):
    """Kernels take None in its place for a subject who has neither, and then compile none of their code."""

    observed: LaneTerms
    limits: Limits


class GaussianApproximation(NamedTuple):
    """Of b, given a weight w for each block. It only guides the sampling.

    Its precision is the sum of w * precision, and its precision times its mean is that of
    w * score - root(w) * skew_score. Any observation terms are one more block, whose weight is 1.
    """

    precision: Floats  # (blocks, effects, effects, lanes), lower triangles
    score: Floats  # (blocks, effects, lanes)
    skew_score: Floats  # (blocks, effects, lanes)
    robust_weights: Floats  # for each term, then each censored cell: small for one that looks like an outlier
    centre: Floats  # (blocks, lanes) roughly, the mean of log w
    spread: Floats  # (blocks, lanes) and its SD
    log_constant: Floats  # (lanes,) of the weights' densities


class LogisticMixture(NamedTuple):
    """An importance density in standardised coordinates: equal shares of mean + root @ independent logistics."""

    means: Floats  # (components, coordinates)
    roots: Floats  # (components, coordinates, coordinates), lower triangles
