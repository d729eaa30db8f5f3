"""From draws of the parameters to the matrices of each pattern."""

import math

import numpy as np
from scipy.special import gammaln

from longmix.model.parameters import Level, Parameters
from longmix.model.skew_t import core_covariance
from longmix.numerics.arrays import Bools, Floats, Indices
from longmix.subject.importance.cells import PanelTerms, Pattern
from longmix.subject.importance.records import CDF_TERMS, LaneParameters


def lane_parameters(cohort: PanelTerms, parameters: Parameters) -> LaneParameters:
    effects, residuals, kinds = parameters.effects, parameters.residuals, cohort.measured.patterns
    # A visit with a censored cell takes its half-normals along with that cell.
    skewed = np.array([cohort.skewed[own.block] and not any(own.sides) for own in kinds], dtype=bool)
    patterns = [
        _pattern_matrices(_marginal(parameters, own.measured), is_skewed, cohort.by_visit[own.block])
        for own, is_skewed in zip(kinds, skewed, strict=True)
    ]
    precision, core_precision, half_normal_slopes, half_normal_root, log_constant = (
        _rows([pattern[j] for pattern in patterns], len(effects.df)) for j in range(5)
    )
    df = lanes_last(np.hstack([effects.df, residuals.df])[:, [block[0] for block in cohort.blocks]])
    cdf = np.zeros((len(df), CDF_TERMS, df.shape[1]))
    for g in np.flatnonzero(cohort.skewed & cohort.by_visit):
        cdf[g] = _cdf_polynomial(df[g] + 1)
    return LaneParameters(
        first=np.cumsum([0, *(len(own.measured) ** 2 for own in kinds[:-1])]),
        precision=precision,
        core_precision=core_precision,
        half_normal_slopes=half_normal_slopes,
        half_normal_root=half_normal_root,
        log_constant=log_constant,
        core_mean=lanes_last(np.hstack([effects.skew, residuals.skew])) * math.sqrt(2 / math.pi),
        loading=lanes_last(np.hstack([-np.ones(effects.skew.shape), parameters.loadings])),
        df=df,
        cdf=cdf,
        skewed=skewed,
        heavy=np.flatnonzero(cohort.heavy),
        by_visit=cohort.by_visit,
    )


def limit_rows(cohort: PanelTerms, pattern: Pattern, parameters: Parameters) -> Floats:
    """A pattern's part of `Limits.table`."""
    level, sides = _marginal(parameters, pattern.members), np.array(pattern.sides)
    size, is_skewed, by_visit = len(sides), cohort.skewed[pattern.block], cohort.by_visit[pattern.block]
    skews = np.eye(size) * level.skew[:, None]
    total = level.scale + skews**2
    joint = np.block([[total, skews], [skews, np.broadcast_to(np.eye(size), skews.shape)]])
    seen, signs = np.append(sides == 0, [False] * size), np.append(sides, [is_skewed] * size)
    precision, slopes, covariance = _given(joint, seen, signs)
    constant = np.full(len(total), is_skewed * size * math.log(2))
    parts, df = [constant, precision[:, :size, :size], slopes[..., :size], covariance], level.df + seen.sum()
    if by_visit and cohort.depth(pattern) > 1:
        constant += _weight_constant(df / 2)
    elif by_visit:
        parts.append(_cdf_polynomial(df).T)
    return _rows(parts, len(total))


def limit_guide(pattern: Pattern, parameters: Parameters) -> Floats:
    """(censored cells, size, lanes): were the residuals normal, Phi(this' x) would be each such cell's probability."""
    sides = np.array(pattern.sides)
    slopes = _given(core_covariance(_marginal(parameters, pattern.members)), sides == 0, sides)[1]
    return np.moveaxis(slopes, 0, -1)


def _given(covariance: Floats, seen: Bools, signs: Floats) -> tuple[Floats, Floats, Floats]:
    """Of a normal vector whose `seen` coordinates equal those of x, and whose others must pass x's by their `signs`.

    Gives the precision of the seen ones, the slopes from x to the others' standardised margins, and their correlation.
    """
    both, bounded = np.outer(seen, seen), np.diag(signs)[signs != 0]
    precision = np.linalg.inv(np.where(both, covariance, np.eye(len(seen)))) * both
    slopes = bounded @ (covariance @ precision - np.eye(len(seen)))
    rest = slopes @ covariance @ slopes.mT
    sd = np.sqrt(rest.diagonal(axis1=1, axis2=2))[..., None]
    return precision, slopes / sd, rest / sd / sd.mT


def _marginal(parameters: Parameters, members: Indices) -> Level:
    """Dropping coordinates of this family leaves the same family, with the rest of its parameters."""
    size = parameters.effects.skew.shape[-1]
    level, own = parameters.effects, np.array(members)
    if members[0] >= size:
        level, own = parameters.residuals, own - size
    return Level(level.scale[:, own[:, None], own], level.skew[:, own], level.df[:, own[0]])


def _pattern_matrices(level: Level, is_skewed: bool, by_visit: bool) -> tuple[np.ndarray, ...]:
    """The four matrices of a pattern, in the order of `LaneParameters`, and its constant."""
    size = level.skew.shape[1]
    skews = np.eye(size) * level.skew[:, None]
    total = level.scale + skews**2
    precision = np.linalg.inv(total)
    covariance = np.linalg.inv(np.eye(size) + skews @ np.linalg.inv(level.scale) @ skews)
    sd = np.sqrt(covariance.diagonal(axis1=1, axis2=2))[..., None]
    constant = (
        is_skewed * size * math.log(2) - (np.linalg.slogdet(total)[1] + size * math.log(2 * math.pi)) / 2
    )
    if by_visit:
        half, shape = level.df / 2, (level.df + size) / 2
        constant += gammaln(shape) - gammaln(half) - size / 2 * np.log(half)
        if is_skewed and size > 1:
            constant += _weight_constant(shape)
    half_normal_root = np.linalg.cholesky(covariance) / sd
    return (
        precision,
        np.linalg.inv(core_covariance(level)),
        skews @ precision / sd,
        half_normal_root,
        constant,
    )


def _weight_constant(shape: Floats) -> Floats:
    """What the importance ratio of a visit's weight leaves out."""
    mode = shape - 1 / 3
    return (shape - 0.5) * np.log(mode) - mode - gammaln(shape) + math.log(2 * math.pi) / 2


def _rows(arrays: list[Floats], n: int) -> Floats:
    """(rows, lanes) from arrays whose first axis is the lanes."""
    return lanes_last(np.hstack([np.empty((n, 0)), *(own.reshape(n, -1) for own in arrays)]))


def lanes_last(values: Floats) -> Floats:
    return np.ascontiguousarray(values.T, dtype=float)


def _cdf_polynomial(df: Floats) -> Floats:
    """Student's distribution function as a polynomial for each lane, so that a loop over the lanes vectorises.

    With n degrees of freedom and s = |t| / root(n + t^2), T(-|t|) = (1 - s^2)^(n / 2) F(s) / 2 F(0), where F(s) is the
    hypergeometric 2F1(n, 1; n / 2 + 1; (1 - s) / 2). With the knee c = 4 / root(n), (s + c) F(s) is close to a
    polynomial in 2 (1 + c) s / (s + c) - 1. Gives (CDF_TERMS, lanes), from the highest power down.
    """
    nodes, knee = np.polynomial.chebyshev.chebpts1(CDF_TERMS), 4 / np.sqrt(df)
    share = (nodes[:, None] + 1) / (2 * (1 + knee))
    sines = knee * share / (1 - share)
    series = _hypergeometric(df, np.vstack([np.zeros(len(df)), sines]))
    return np.linalg.solve(np.vander(nodes), (sines + knee) * series[1:] / (2 * series[0]))


def _hypergeometric(df: Floats, sines: Floats) -> Floats:
    """By its series, since SciPy's hyp2f1 gives NaN here from some thousands of degrees of freedom."""
    argument, term, total, j = (1 - sines) / 2, np.ones(sines.shape), np.ones(sines.shape), 0
    while term.max() > 1e-12:
        term *= argument * ((df + j) / (df / 2 + 1 + j))
        total += term
        j += 1
    return total
