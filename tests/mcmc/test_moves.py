"""The algebra inside the moves, against dense matrices."""

import numpy as np
import pytest
from joint_distribution import draw_prior, small_target
from scipy import stats

from longmix.mcmc.moves import anchor, collapsed
from longmix.mcmc.moves.information import weigh_rows
from longmix.mcmc.moves.marginal import marginalise
from longmix.mcmc.state import _refer_to_level
from longmix.mcmc.sweep import RESIDUALS, link, run_sweeps, settle
from longmix.mcmc.walker import Walker
from longmix.numerics.special import skew_means


@pytest.fixture
def running():
    target = small_target("a, b ~ arm + t + (1 + t | id)", "skew-t", "skew-t", "visit")
    rng = np.random.default_rng(3)
    walker = Walker(target, draw_prior(target, 2, rng)[0], 0, rng)
    walker.warm_up(20)
    run_sweeps(walker.pointer, link([(weigh_rows, RESIDUALS)], walker.pointer), 1, False, walker.signals, rng)
    return target, walker


def effects_pointer(walker):
    return _refer_to_level(tuple(walker.chain.effects))


def dense_marginal(target, chain, subject):
    """Z' V^-1 Z and Z' V^-1 r, from the outcomes themselves."""
    effects, residuals = chain.effects, chain.residuals
    outcome, row = np.nonzero(residuals.seen * (target.rows.subject == subject))
    z = (chain.z[:, row] * (chain.z_outcome[:, None] == outcome)).T
    mean = (chain.coefficients.reshape(2, -1) @ chain.x)[outcome, row]
    mean += residuals.skew[outcome] * (residuals.halves[outcome, row] - skew_means(residuals.df))
    mean += z @ (effects.skew * (effects.halves[:, subject] - skew_means(effects.df)))
    within = residuals.scale[np.ix_(outcome, outcome)] * (row[:, None] == row) / residuals.weights[0, row]
    solved = np.linalg.solve(within + z @ effects.scale @ z.T / effects.weights[0, subject], z)
    return z.T @ solved, solved.T @ (chain.y[outcome, row] - mean)


def test_the_marginal_likelihood_of_the_effects_matches_dense_algebra(running):
    target, walker = running
    precision, score = marginalise(walker.pointer, effects_pointer(walker))
    for subject in range(target.panel.n_subjects):
        expected = dense_marginal(target, walker.chain, subject)
        np.testing.assert_allclose(precision[..., subject], expected[0], atol=1e-9)
        np.testing.assert_allclose(score[:, subject], expected[1], atol=1e-9)


def test_updating_that_likelihood_equals_computing_it_again(running):
    _, walker = running
    effects, pointer = walker.chain.effects, effects_pointer(walker)
    updated, rise = marginalise(walker.pointer, pointer), np.linspace(-1, 2, effects.noise.shape[1])
    collapsed._update(updated, 0, rise, 0.7, effects.weights[0])
    effects.noise[0] -= rise
    effects.scale[0, 0] += 0.7
    settle(walker.pointer)
    fresh, (i, j) = marginalise(walker.pointer, pointer), np.tril_indices(3)
    np.testing.assert_allclose(updated.precision[i + 1, j + 1], fresh.precision[i + 1, j + 1], atol=1e-10)
    np.testing.assert_allclose(updated.score[1:], fresh.score[1:], atol=1e-10)


def test_the_odds_of_a_mirrored_noise_are_the_ratio_of_its_densities(running):
    target, walker = running
    residuals, expected = walker.chain.residuals, np.zeros(target.panel.n_subjects)
    for row, seen in enumerate(residuals.seen.T > 0):
        density = stats.multivariate_normal(
            cov=residuals.scale[np.ix_(seen, seen)] / residuals.weights[0, row]
        )
        noise = residuals.noise[:, row]
        expected[target.rows.subject[row]] += density.logpdf((noise * [1, -1])[seen]) - density.logpdf(
            noise[seen]
        )
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(anchor._mirror_log_odds(walker.pointer, 1), expected, atol=1e-9)
