"""Check the marginal likelihood and the draws of effects where they are hardest to get right.

Run from the repository's root: python validation/marginal_likelihood.py
"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from scipy import special, stats

import longmix
from longmix.fitting.prepare import prepare
from longmix.model.parameters import Level, Parameters
from longmix.model.simulate import draw_outcomes
from longmix.model.specification import Specification
from longmix.subject.draws import draw_effects
from longmix.subject.importance import log_likelihood

SPLINE = "y ~ z1 + z2 + ns(t, df=3) + (1 + ns(t, df=3) | id)"


def against_the_orthant_formula(subjects=20):
    """With skew-normal levels, y is linear in 15 half-normals, and SciPy can integrate those out."""
    problem = prepare(Specification.of(SPLINE), longmix.simulate("skew", subjects, seed=1))
    model = replace(problem.model, effects="skew-normal", residuals="skew-normal")
    effects = Level(0.1 * np.eye(4) + 0.05, np.full(4, 2.1), np.full(4, np.inf))
    residuals = Level(np.array([[0.11**2]]), np.array([2.1]), np.array([np.inf]))
    point = Parameters(np.zeros(6), effects, residuals, np.ones(1), np.full(1, np.nan))
    panel = replace(problem.panel, y=draw_outcomes(problem.panel, model, point, np.random.default_rng(2)))
    z = panel.x[panel.random[0], :11].T
    skews = 2.1 * np.hstack([z, np.eye(11)])
    total = z @ effects.scale @ z.T + 0.11**2 * np.eye(11) + skews @ skews.T
    gain = np.linalg.solve(total, skews).T
    halves = stats.multivariate_normal(
        cov=np.eye(15) - gain @ skews, seed=3, maxpts=3 * 10**6, abseps=0, releps=1e-3
    )
    x = panel.y.reshape(subjects, 11) + skews.sum(axis=1) * np.sqrt(2 / np.pi)
    expected = 15 * np.log(2) + stats.multivariate_normal(cov=total).logpdf(x) + halves.logcdf(x @ gain.T)
    found = log_likelihood(panel, model, point[None][np.zeros(500, dtype=int)], seed=4)
    errors = found.values - expected
    print(f"Error of one value: {errors.std():.3f}; reported: {np.sqrt(found.variance.mean()):.3f}")
    print(f"Averaged over 500 draws: mean {errors.mean():.4f}, worst {np.abs(errors.mean(axis=0)).max():.4f}")


def against_the_sampler(subjects=100):
    """The sampler's own draws of the effects come from a different algorithm."""
    data = longmix.simulate("skew", subjects, seed=1)
    estimate = longmix.sample(
        SPLINE, data, effects="skew-t", tails="subject", seed=1, progress=False
    ).estimate
    effects, _ = draw_effects(estimate.panel, estimate.model, estimate.thinned(2000), seed=2)
    latents = estimate.draws.latents
    shift, ratio = (
        (effects.mean(axis=1) - latents.effect_mean) / latents.effect_sd,
        effects.std(axis=1) / latents.effect_sd,
    )
    print(
        f"Means differ by {np.sqrt(np.mean(shift**2)):.3f} posterior SDs (RMS), at most {np.abs(shift).max():.3f}"
    )
    print(f"Ratio of SDs: mean {ratio.mean():.3f}, from {ratio.min():.3f} to {ratio.max():.3f}")


def level(scale, skew, df, size=1):
    return Level(scale**2 * np.eye(size), np.full(size, skew), np.full(size, df))


def skew_t_log_density(value, scale, skew, df):
    x = (value + skew * stats.t(df).expect(abs)) / np.hypot(scale, skew)
    slant = stats.t.logcdf(skew / scale * x * np.sqrt((df + 1) / (df + x**2)), df + 1)
    return np.log(2 / np.hypot(scale, skew)) + stats.t.logpdf(x, df) + slant


def with_a_wild_value(slope, subjects, step):
    """A wild value among two to five visits gives the effects several modes, and a grid finds them all."""
    rng, visits, errors = np.random.default_rng(1), np.resize([2, 3, 3, 4, 5], subjects), []
    who, t = np.arange(subjects).repeat(visits), np.concatenate([np.arange(n) / 2 for n in visits])
    fine, grid = np.arange(-400, 400, 0.005), np.arange(-120, 120, step)
    formula, slopes = ("y ~ 1 + (1 + t || id)", grid[:, None]) if slope else ("y ~ 1 + (1 | id)", 0.0)
    for skew, (effect_df, residual_df), fall in product((-1.5, 1.5), ((4.0, 8.0), (8.0, 4.0)), (12, 24, 48)):
        effects, residuals = (1.0, skew, effect_df), (0.07, 1.5, residual_df)
        y = rng.normal(size=subjects)[who] + 1.5 * (np.abs(rng.normal(size=len(who))) - np.sqrt(2 / np.pi))
        y[visits.cumsum() - 1 - rng.integers(visits)] -= fall
        problem = prepare(Specification.of(formula), pd.DataFrame({"id": who, "t": t, "y": y}))
        model = replace(problem.model, effects="skew-t", residuals="skew-t")
        levels = level(*effects, 1 + slope), level(*residuals)
        point = Parameters(np.zeros(1), *levels, np.ones(1), np.full(1, np.nan))
        found = log_likelihood(problem.panel, model, point[None][np.zeros(500, dtype=int)], seed=4)
        density, prior = (
            skew_t_log_density(fine, *residuals),
            skew_t_log_density(grid, *effects) + np.log(step),
        )
        for i, value in enumerate(found.values.mean(axis=0)):
            joint = prior + prior[:, None] if slope else prior
            for row in np.flatnonzero(who == i):
                joint = joint + np.interp(y[row] - grid - slopes * t[row], fine, density)
            errors.append(value - special.logsumexp(joint))
    print(
        f"{formula}, {len(errors):,} subjects with a wild value: errors from {min(errors):.3f} to {max(errors):.3f}"
    )


if __name__ == "__main__":
    against_the_orthant_formula()
    against_the_sampler()
    with_a_wild_value(slope=False, subjects=100, step=0.02)
    with_a_wild_value(slope=True, subjects=25, step=0.13)
