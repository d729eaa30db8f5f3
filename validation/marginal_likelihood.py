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


def single(scale, skew, df):
    return Level(np.array([[scale**2]]), np.array([skew]), np.array([df]))


def skew_t_log_density(value, scale, skew, df):
    x = (value + skew * stats.t(df).expect(abs)) / np.hypot(scale, skew)
    slant = stats.t.logcdf(skew / scale * x * np.sqrt((df + 1) / (df + x**2)), df + 1)
    return np.log(2 / np.hypot(scale, skew)) + stats.t.logpdf(x, df) + slant


def with_a_wild_value(subjects=100, step=0.02):
    """A wild value among two or three visits gives the intercept several modes, and a grid finds them all."""
    rng, visits, grid = np.random.default_rng(1), np.resize([2, 3], subjects), np.arange(-80, 80, step)
    who, ends = np.arange(subjects).repeat(visits), visits.cumsum()
    biases, reported = [], []
    for skew, (effect_df, residual_df), fall in product((-1.5, 1.5), ((4.0, 8.0), (8.0, 4.0)), (12, 24, 48)):
        effects, residuals = (1.0, skew, effect_df), (0.07, 1.5, residual_df)
        y = rng.normal(size=subjects)[who] + 1.5 * (np.abs(rng.normal(size=len(who))) - np.sqrt(2 / np.pi))
        y[ends - 1] -= fall
        problem = prepare(Specification.of("y ~ 1 + (1 | id)"), pd.DataFrame({"id": who, "y": y}))
        model = replace(problem.model, effects="skew-t", residuals="skew-t")
        point = Parameters(np.zeros(1), single(*effects), single(*residuals), np.ones(1), np.full(1, np.nan))
        given = np.add.reduceat(skew_t_log_density(y[:, None] - grid, *residuals), ends - visits)
        expected = special.logsumexp(given + skew_t_log_density(grid, *effects), axis=1) + np.log(step)
        found = log_likelihood(problem.panel, model, point[None][np.zeros(500, dtype=int)], seed=4)
        biases.extend(found.values.mean(axis=0) - expected)
        reported.extend(np.sqrt(found.variance))
    missed, warned = np.array(biases) < -0.5, np.array(reported) > 0.35
    print(f"With a wild value, {missed.sum()} of {len(missed):,} subjects are low by over 0.5")
    print(f"The worst is low by {-min(biases):.1f}, and {(missed & warned).sum()} of them draw the warning")


if __name__ == "__main__":
    against_the_orthant_formula()
    against_the_sampler()
    with_a_wild_value()
