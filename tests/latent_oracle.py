"""A subject's density by plain Monte Carlo, with all that is latent drawn from its definition."""

import numpy as np
from scipy import special, stats


def mean_of_half(df):
    if np.isinf(df):
        return np.sqrt(2 / np.pi)
    return np.sqrt(df / np.pi) * special.gamma((df - 1) / 2) / special.gamma(df / 2)


def gamma_weights(df, shape, rng):
    return np.ones(shape) if np.isinf(df) else rng.gamma(df / 2, 2 / df, shape)


def prior_effects(layout, level, n, rng):
    b = np.zeros((n, layout.n_effects))
    for block in map(list, layout.effect_blocks):
        df, skew = level.df[block[0]], level.skew[block]
        normal = rng.multivariate_normal(0 * skew, level.scale[np.ix_(block, block)], n)
        b[:, block] = (skew * np.abs(rng.normal(size=normal.shape)) + normal) / gamma_weights(
            df, (n, 1), rng
        ) ** 0.5
        b[:, block] -= skew * mean_of_half(df)
    return b


def values_given(panel, model, point, subject, b, rng):
    """An unbiased estimate of the density of a subject's values at each b, as its log; and the last tail weights."""
    rows, total, v = np.arange(*panel.starts[subject : subject + 2]), np.zeros(len(b)), None
    eta = np.array(
        [
            point.coefficients[own] @ panel.x[fixed][:, rows]
            + loading * b[:, entries] @ panel.x[random][:, rows]
            for own, fixed, random, entries, loading in zip(
                panel.coefficient_slices,
                panel.fixed,
                panel.random,
                model.layout.coordinates,
                point.loadings,
                strict=True,
            )
        ]
    )
    for k, family in enumerate(panel.families):
        if not family.normal:
            seen = panel.observed[k, rows]
            total += other_family(family.name, panel.y[k, rows[seen]], eta[k][:, seen], point, k).sum(axis=1)
    for block in map(np.array, model.layout.residuals.blocks):
        df = point.residuals.df[block[0]]
        v = gamma_weights(df, len(b), rng)
        for place, row in enumerate(rows):
            v = v if model.tails == "subject" else gamma_weights(df, len(b), rng)
            if len(own := block[panel.observed[block, row]]):
                total += visit(panel, point, row, own, eta[own, :, place].T, v, rng)
    return total, v


def other_family(name, y, eta, point, k):
    mean, own = np.exp(eta.clip(-200, 200)), point.dispersion[k]
    if name == "ordinal":
        cuts = np.array([-np.inf, 0, *np.exp(point.others[f"gaps_{k}"]).cumsum(), np.inf])
        under, over = cuts[y.astype(int)], cuts[y.astype(int) + 1]
        return np.log(special.expit(over - eta) - special.expit(under - eta) + 1e-300)
    if name == "binomial":
        return special.log_expit((2 * y - 1) * eta)
    if name == "poisson":
        return stats.poisson.logpmf(y, mean)
    return (
        stats.nbinom.logpmf(y, own, own / (own + mean))
        if name == "negbin"
        else stats.gamma.logpdf(y, own, 0, mean / own)
    )


def visit(panel, point, row, own, eta, v, rng):
    """Given the half-normals and the weight, its cells are normal. Censored ones are drawn, but for the last."""
    sides = np.zeros(len(own)) if panel.sides is None else panel.sides[own, row]
    sd = np.ones(len(own)) * (1 if panel.weights is None else panel.weights[row] ** -0.5)
    for j, k in enumerate(own):
        if f"spread_{k}" in point.others:
            sd[j] *= np.exp(point.others[f"spread_{k}"] @ panel.x[panel.spread[k], row])
    skew, total = point.residuals.skew[own], np.zeros(len(v))
    noise = ((panel.y[own, row] - eta) / sd + skew * mean_of_half(point.residuals.df[own[0]])) * v[
        :, None
    ] ** 0.5
    noise -= skew * np.abs(rng.normal(size=noise.shape))
    order = np.argsort(sides != 0, kind="stable")
    root = np.linalg.cholesky(point.residuals.scale[np.ix_(own[order], own[order])])
    standard = np.zeros(noise.shape)
    for place, j in enumerate(order):
        standard[:, place] = edge = (noise[:, j] - standard @ root[place]) / root[place, place]
        if not sides[j]:
            total += np.log(v / (2 * np.pi)) / 2 - edge**2 / 2 - np.log(root[place, place] * sd[j])
        elif place == len(order) - 1:
            total += special.log_ndtr(-sides[j] * edge)
        else:
            standard[:, place] = rng.normal(size=len(v))
            total[sides[j] * (standard[:, place] - edge) < 0] = -np.inf
    return total
