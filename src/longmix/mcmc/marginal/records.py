"""The arrays that the kernels read.

A subject's joint density is a product of terms of one form: a skewed vector x = residual - loading * z b. Each
block of effects is a term, and so is each block of residuals at each visit, less its missing cells. A member is
an effect or an outcome; a group is a block of members; a part is the members of a group that a term has.
"""

from typing import NamedTuple

from longmix.numerics.arrays import Bools, Floats, Ints

CDF_TERMS = 10  # coefficients of the polynomial behind Student's distribution function
MOST_ROUNDS = 25  # of fitting a frame, or a mixture, to a subject


class Lanes(NamedTuple):
    """Draws of the parameters. Entry (a, b) of a part's matrix is in row first[part] + a * size + b."""

    first: Ints  # (parts,)
    precision: Floats  # (rows, lanes) the inverse of scale + skew^2
    core_precision: Floats  # (rows, lanes) the inverse of the covariance at weight 1
    gain: Floats  # (rows, lanes) from x to the means of the half-normals, untruncated and standardised
    factor: Floats  # (rows, lanes) the Cholesky factor of their correlation
    log_constant: Floats  # (parts, lanes)
    core_mean: Floats  # (members, lanes) of x at weight 1
    loading: Floats  # (members, lanes)
    df: Floats  # (groups, lanes)
    cdf: Floats  # (groups, CDF_TERMS, lanes)
    skewed: Bools  # (groups,)
    heavy: Ints  # the groups with t tails
    by_visit: Bools  # (groups,) whether each term has a tail weight of its own


class Terms(NamedTuple):
    """One subject."""

    starts: Ints  # (terms + 1,) term t has cells starts[t]:starts[t + 1]
    part: Ints  # (terms,)
    group: Ints  # (terms,)
    member: Ints  # (cells,)
    z: Floats  # (cells, effects)
    residual: Floats  # (cells, lanes) x where b = 0
    counts: Floats  # (groups,) of cells
    repeats: int  # points for each orthant probability of two or more dimensions


class Frame(NamedTuple):
    """A normal approximation of b, given a weight w for each group. It only guides the sampling.

    Its precision is the sum of w * precision, and its precision times its mean is that of w * pull - root(w) * push.
    """

    precision: Floats  # (groups, effects, effects, lanes), lower triangles
    pull: Floats  # (groups, effects, lanes)
    push: Floats  # (groups, effects, lanes)
    trust: Floats  # (terms,) a further weight, which is small for a visit that looks like an outlier
    centre: Floats  # (groups, lanes) roughly, the mean of log w
    spread: Floats  # (groups, lanes) and its SD
    log_constant: Floats  # (lanes,) of the weights' densities


class Mixture(NamedTuple):
    """An importance density in a frame's coordinates: equal shares of mean + root @ independent logistics."""

    means: Floats  # (components, coordinates)
    roots: Floats  # (components, coordinates, coordinates), lower triangles
