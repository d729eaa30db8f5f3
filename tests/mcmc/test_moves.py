"""The algebra inside the moves, against dense matrices."""

import numpy as np
import pytest
from joint_distribution import small_target
from joint_model import draw_prior
from scipy import stats

from longmix.mcmc.chain import Chain
from longmix.mcmc.moves.collapsed_effects import collapse_effects, update_for_coordinate
from longmix.mcmc.moves.collapsed_intercept import sign_flip_log_odds
from longmix.mcmc.moves.equations import equations_from_rows
from longmix.mcmc.state import by_reference
from longmix.mcmc.sweep import refresh_precisions
from longmix.numerics.special import skew_means


@pytest.fixture
def running():
    target = small_target("a, b ~ arm + t + (1 + t | id)", "skew-t", "skew-t", "visit")
    rng = np.random.default_rng(3)
    chain = Chain(target, draw_prior(target, 2, rng)[0], 0, rng)
    chain.warm_up(20)
    chain.run_once([(equations_from_rows, chain.state, chain.state.residuals)])
    return target, chain


def effects_pointer(chain):
    return by_reference(chain.state.effects)


def dense_marginal(target, state, subject):
    """Z' V^-1 Z and Z' V^-1 r, from the outcomes themselves."""
    effects, residuals = state.effects, state.residuals
    outcome, row = np.nonzero(residuals.units.seen * (target.rows.subject == subject))
    z = (state.data.z[:, row] * (state.data.z_outcome[:, None] == outcome)).T
    mean = (state.coefficients.reshape(2, -1) @ state.data.x)[outcome, row]
    mean += residuals.skew[outcome] * (residuals.half_normals[outcome, row] - skew_means(residuals.df))
    mean += z @ (effects.skew * (effects.half_normals[:, subject] - skew_means(effects.df)))
    within = residuals.scale[np.ix_(outcome, outcome)] * (row[:, None] == row) / residuals.weights[0, row]
    solved = np.linalg.solve(within + z @ effects.scale @ z.T / effects.weights[0, subject], z)
    return z.T @ solved, solved.T @ (state.data.y[outcome, row] - mean)


def test_the_marginal_likelihood_of_the_effects_matches_dense_algebra(running):
    target, chain = running
    precision, score = collapse_effects(chain.pointer, effects_pointer(chain))
    for subject in range(target.panel.n_subjects):
        expected = dense_marginal(target, chain.state, subject)
        np.testing.assert_allclose(precision[..., subject], expected[0], atol=1e-9)
        np.testing.assert_allclose(score[:, subject], expected[1], atol=1e-9)


def test_updating_that_likelihood_equals_computing_it_again(running):
    _, chain = running
    effects, pointer = chain.state.effects, effects_pointer(chain)
    updated, rise = collapse_effects(chain.pointer, pointer), np.linspace(-1, 2, effects.noise.shape[1])
    update_for_coordinate(updated, 0, rise, 0.7, effects.weights[0])
    effects.noise[0] -= rise
    effects.scale[0, 0] += 0.7
    refresh_precisions(chain.pointer)
    fresh, (i, j) = collapse_effects(chain.pointer, pointer), np.tril_indices(3)
    np.testing.assert_allclose(updated.precision[i + 1, j + 1], fresh.precision[i + 1, j + 1], atol=1e-10)
    np.testing.assert_allclose(updated.score[1:], fresh.score[1:], atol=1e-10)


def test_the_odds_of_a_flipped_noise_are_the_ratio_of_its_densities(running):
    target, chain = running
    residuals, expected = chain.state.residuals, np.zeros(target.panel.n_subjects)
    for row, seen in enumerate(residuals.units.seen.T > 0):
        density = stats.multivariate_normal(
            cov=residuals.scale[np.ix_(seen, seen)] / residuals.weights[0, row]
        )
        noise = residuals.noise[:, row]
        expected[target.rows.subject[row]] += density.logpdf((noise * [1, -1])[seen]) - density.logpdf(
            noise[seen]
        )
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(sign_flip_log_odds(chain.pointer, 1), expected, atol=1e-9)
