"""The trajectories that cross between the ranks of the effects' scale, and the bias that helps them."""

import joint_distribution
import numpy as np
import pandas as pd
import pytest
from building import prepare
from joint_distribution import excess, move_scores, new_chain, small_target
from scipy import stats

import longmix
from longmix.fitting.posterior import pose_target
from longmix.fitting.start import find_start
from longmix.mcmc import run
from longmix.mcmc.moves.hamiltonian.coordinates import log_density, parts, present_point
from longmix.mcmc.moves.hamiltonian.steering import new_steering, steer
from longmix.mcmc.moves.hamiltonian.trajectories import NO_REVERSAL, cross_ranks, follow_trajectory
from longmix.mcmc.ranks import spiked_bases
from longmix.numerics.jit import kernel

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")

REPLICATES, SUBJECTS, TIMES = 1_500, 150, np.linspace(-1, 1, 4)
WISHART = {"effect_scale": "inverse-wishart(1.5, 6)", "residual_scale": "inverse-gamma(3, 2)"}
SLOPES = "a ~ arm + t + (1 + t | id)"
SLOPE_SD, VALLEY = 6.2, 6.0


def biased_chain(target, start, rng):
    """Its basis, its bias and its chances of a reversal are arbitrary: the move must be exact for any."""
    chain = new_chain(target, start, rng)
    crossing, basis = chain.state.crossing, np.array([[0.9, -0.4], [0.3, 0.6]])
    grid = np.linspace(-3, 1, crossing.bias.shape[1])
    crossing.bases[:], crossing.tuning[0] = (basis, np.linalg.inv(basis)), 0.1
    crossing.bias[:] = grid, 1 + np.sin(2 * grid)
    crossing.reversals[:] = np.array([[0.9, 0.3], [0.1, 0.6]]) * chain.state.effects.skewed
    return chain


@pytest.fixture
def biased(monkeypatch):
    monkeypatch.setattr(joint_distribution, "new_chain", biased_chain)


@pytest.mark.parametrize(
    ("effects", "residuals", "tails", "fault"),
    [
        ("normal", "skew-t", "subject", ("whole.effects.prior.scale", [1, 1.3, 1, 1])),
        ("skew-t", "skew-t", "visit", ("whole.effects.prior.skew", 1.3)),
        ("skew-normal", "normal", "subject", ("whole.prior.precision", 1.5)),
    ],
)
def test_the_move_passes_alone_and_fails_when_broken(biased, effects, residuals, tails, fault):
    arguments = small_target(SLOPES, effects, residuals, tails, WISHART), cross_ranks, REPLICATES
    assert excess(move_scores(*arguments)) < 1
    assert excess(move_scores(*arguments, fault)) > 1


@kernel
def keep_every_trajectory(state, effects, rng):
    follow_trajectory(state, NO_REVERSAL, 0.0, rng)


def test_the_move_fails_if_its_bias_is_not_undone(biased, monkeypatch):
    monkeypatch.setattr("longmix.mcmc.program.cross_ranks", keep_every_trajectory)
    target = small_target(SLOPES, "normal", "skew-t", "subject", WISHART)
    assert excess(move_scores(target, keep_every_trajectory, REPLICATES)) > 1


@kernel
def reverse_and_no_more(state, effects, rng):
    for k in range(2):
        follow_trajectory(state, k, 0.0, rng)


@kernel
def reverse_from_one_side_more_often(state, effects, rng):
    if effects.skew[0] > 0 or rng.random() < 0.5:
        follow_trajectory(state, 0, 0.0, rng)


@pytest.mark.parametrize("effects", ["skew-normal", "skew-t"])
def test_reversals_pass_alone_and_fail_when_broken(monkeypatch, effects):
    def unbiased_chain(*arguments):
        chain = biased_chain(*arguments)
        chain.state.crossing.bias[1] = 0.0
        return chain

    def worst(move, fault=None):
        monkeypatch.setattr("longmix.mcmc.program.cross_ranks", move)
        return excess(move_scores(target, move, REPLICATES, fault, rounds=4))

    monkeypatch.setattr(joint_distribution, "new_chain", unbiased_chain)
    target = small_target(SLOPES, effects, "skew-t", "subject", WISHART)
    assert worst(reverse_and_no_more) < 1
    assert worst(reverse_and_no_more, ("whole.effects.prior.skew", 1.3)) > 1
    assert worst(reverse_from_one_side_more_often) > 1


@pytest.mark.parametrize("effects", ["normal", "t", "skew-normal", "skew-t"])
def test_the_steering_is_the_densitys_gradient_and_its_way_back_is_the_mirror_image(effects):
    target, rng = small_target(SLOPES, effects, "skew-t", "subject", WISHART), np.random.default_rng(1)
    chain = biased_chain(target, joint_distribution.draw_prior(target, 1, rng)[0], rng)
    chain.warm_up(50)
    state, point = chain.pointer, present_point(chain.pointer)

    def gradient(point, turned):
        steer(state, new_steering(state), point, np.array([0.0, turned]), out := np.zeros(len(point)))
        return out

    steps = 1e-6 * np.eye(len(point))
    exact = [(log_density(state, point + step) - log_density(state, point - step)) / 2e-6 for step in steps]
    np.testing.assert_allclose(gradient(point, 0.0), exact, atol=0.001 * np.abs(exact).max())
    if chain.state.effects.skewed:
        _, skews, _, latents = parts(state, mirror := np.ones(len(point)))
        skews[1] = latents[3] = -1
        np.testing.assert_allclose(gradient(point, 0.3), mirror * gradient(mirror * point, 0.7), atol=1e-4)


def cohort(slope_sd):
    rng = np.random.default_rng(0)
    level, slope = rng.normal(size=(2, SUBJECTS, 1)) * [[[20.0]], [[slope_sd]]]
    y = level + slope * TIMES + rng.normal(0, 10, (SUBJECTS, len(TIMES)))
    return pd.DataFrame(
        {"id": np.repeat(range(SUBJECTS), len(TIMES)), "t": np.tile(TIMES, SUBJECTS), "y": y.ravel()}
    )


def sample(data, **options):
    fixed = {"residuals": "normal", "priors": "paper", "seed": 1, "progress": False}
    return longmix.sample("y ~ 0 + t + (1 + t | id)", data, **fixed | options).estimate


def log_determinants(estimate):
    return np.linalg.slogdet(estimate.draws.parameters.effects.scale)[1]


def exact_draws(data, n=400_000):
    """The scale's log determinant and its weight, by importance sampling. The effects and the slope are integrated out.

    A subject's own least-squares line is normal, with covariance scale + variance (Z'Z)^-1.
    """
    rng, z = np.random.default_rng(1), np.column_stack([np.ones(len(TIMES)), TIMES])
    lines, squares = np.linalg.lstsq(z, data["y"].to_numpy().reshape(SUBJECTS, -1).T)[:2]
    low, high = np.array([[5.3, -0.25, -9, 4.3], [6.6, 0.25, 4.5, 5.2]])
    first, lean, second, noise = rng.uniform(low, high, (n, 4)).T
    a, b, c = np.exp(first), lean * np.exp(first), np.exp(second) + lean**2 * np.exp(first)
    own = np.moveaxis([[a, b], [b, c]], -1, 0) + np.exp(noise)[:, None, None] * np.linalg.inv(z.T @ z)
    mean, precision = lines.mean(axis=1), np.linalg.inv(own)
    of_mean = own / SUBJECTS + np.diag([0, 100])
    log_weights = (
        -(SUBJECTS - 1) / 2 * (np.linalg.slogdet(own)[1] + (precision * np.cov(lines)).sum(axis=(1, 2)))
    )
    log_weights -= (np.linalg.slogdet(of_mean)[1] + np.linalg.inv(of_mean) @ mean @ mean) / 2
    log_weights -= (SUBJECTS * (len(TIMES) - 2) * noise + squares.sum() / np.exp(noise)) / 2
    log_weights += stats.invgamma(0.01, scale=0.01).logpdf(np.exp(noise)) + noise
    log_weights += -2.5 * (first + second) - 0.005 * (a + c) / np.exp(first + second) + 2 * first + second
    return first + second, np.exp(log_weights - log_weights.max())


def test_every_chain_gives_each_rank_its_mass():
    data = cohort(SLOPE_SD)
    places, weights = exact_draws(data)
    expected, estimate = np.average(places < VALLEY, weights=weights), sample(data)
    shares = (log_determinants(estimate) < VALLEY).mean(axis=1)
    assert 0.15 < expected < 0.85
    assert np.average(abs(places - VALLEY) < 1, weights=weights) < 0.005
    assert estimate.converged
    assert shares.mean() == pytest.approx(expected, abs=0.05)
    assert np.abs(shares - expected).max() < 0.1


def test_without_the_move_the_chains_seldom_change_rank(monkeypatch):
    def changes():
        return np.diff(log_determinants(sample(cohort(SLOPE_SD), draws=500, warmup=400)) < VALLEY).sum()

    crossing = changes()
    monkeypatch.setattr(run, "spiked_bases", lambda target, fit: None)
    assert changes() < crossing / 5


def test_threads_change_no_draw(monkeypatch):
    found = []
    for threads in (1, 4):
        monkeypatch.setattr(run, "n_threads", lambda threads=threads: threads)
        found.append(log_determinants(sample(cohort(SLOPE_SD), draws=20, warmup=100)))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("formula", "priors", "options", "surveyed"),
    [
        ("y ~ t + (1 + t | id)", "paper", {}, True),
        ("y ~ t + (1 + t | id)", "auto", {}, False),
        ("y ~ t + (1 + t | id)", {"effect_scale": "inverse-wishart(100, 3)"}, {}, False),
        ("y ~ t + (1 + t || id)", "paper", {}, False),
        ("y ~ t + (1 + t | id)", "paper", {"sigma": "~ t"}, False),
    ],
)
def test_only_a_narrow_inverse_wishart_in_a_plain_model_is_surveyed(formula, priors, options, surveyed):
    problem = prepare(formula, cohort(SLOPE_SD), **options)
    target = pose_target(problem, "normal", "skew-t", "visit", priors)
    assert (spiked_bases(target, find_start(problem).parameters) is not None) == surveyed
