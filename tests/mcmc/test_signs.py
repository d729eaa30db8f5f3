"""A skew with a mode of each sign: the chains must find both, and give each its mass."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix.mcmc import run
from longmix.mcmc.signs import set_reversals
from longmix.numerics.jit import kernel

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")

SUBJECTS, VISITS = 200, 3
PRIORS = {"effect_scale": "inverse-wishart(0.01, 8)", "residual_scale": "inverse-gamma(0.01, 0.01)"}
PRIORS |= {"coefficient": "normal(0, 10)", "effect_skew": "normal(0, 10)"}


@kernel
def stay(state, level, rng):
    pass


@pytest.fixture(autouse=True)
def only_trajectories_move_the_skew(monkeypatch):
    """With one effect and normal residuals, a plain step can reverse it too."""
    for move in ("walk_collapsed_skew", "walk_skew"):
        monkeypatch.setattr(f"longmix.mcmc.program.{move}", stay)


def cohort(seed, mirrored=False):
    """If it is its own mirror image, each sign has half of the mass."""
    rng = np.random.default_rng(seed)
    y = rng.normal(size=(SUBJECTS, 1)) + rng.normal(0, 1.7, (SUBJECTS, VISITS))
    if mirrored:
        y[1::2] = -y[::2]
    return pd.DataFrame({"id": np.repeat(range(SUBJECTS), VISITS), "y": y.ravel()})


def skews(data, **options):
    fixed = {"effects": "skew-normal", "residuals": "normal", "priors": PRIORS, "seed": 1, "progress": False}
    estimate = longmix.sample("y ~ 1 + (1 | id)", data, **fixed | options).estimate
    return estimate.draws.parameters.effects.skew[..., 0], estimate.converged


def exact_skews(data, n=40_000):
    """Draws and their weights, by importance sampling. A subject's mean is skew-normal."""
    rng, y = np.random.default_rng(1), data["y"].to_numpy().reshape(SUBJECTS, VISITS)
    mean, skew, log_variance = rng.uniform(
        [y.mean() - 0.45, -2.8, 0.75], [y.mean() + 0.45, 2.8, 1.4], (n, 3)
    ).T
    scale, variance = stats.invgamma(4, scale=0.005).rvs(n, rng), np.exp(log_variance)
    noise = scale + variance / VISITS
    of_means = stats.skewnorm(skew / noise**0.5, mean - skew * (2 / np.pi) ** 0.5, (noise + skew**2) ** 0.5)
    logs = of_means.logpdf(y.mean(axis=1, keepdims=True)).sum(axis=0) - (mean**2 + skew**2) / 200
    logs -= SUBJECTS * ((VISITS - 1) * log_variance + VISITS * y.var(axis=1).mean() / variance) / 2
    logs += stats.invgamma(0.01, scale=0.01).logpdf(variance) + log_variance
    return skew, np.exp(logs - logs.max())


@pytest.mark.parametrize(("seed", "mirrored"), [(0, True), (2, False)])
def test_every_chain_gives_each_sign_its_mass(seed, mirrored):
    places, weights = exact_skews(data := cohort(seed, mirrored))
    expected, (drawn, converged) = np.average(places < 0, weights=weights), skews(data, draws=5000)
    assert np.average(abs(places) < 0.8, weights=weights) < 1e-3
    assert converged
    assert (drawn < 0).mean() == pytest.approx(expected, rel=0.1 if mirrored else 0.3)
    assert np.abs((drawn < 0).mean(axis=1) - expected).max() < 0.1


def test_without_reversals_the_chains_seldom_change_sign(monkeypatch):
    def changes():
        return np.diff(skews(cohort(0, mirrored=True), draws=500, warmup=400)[0] < 0).sum()

    reversing = changes()
    monkeypatch.setattr(run, "set_reversals", lambda surveys, each: False)
    assert changes() < reversing / 5


@pytest.mark.parametrize("chains", [1, 4])
def test_measuring_the_odds_leaves_each_chain_where_it_was(monkeypatch, chains):
    def watched(surveys, each):
        def everything():
            levels = [own for survey in surveys for own in (survey.state.effects, survey.state.residuals)]
            arrays = [
                array for level in levels for array in vars(level).values() if isinstance(array, np.ndarray)
            ]
            return np.concatenate([own.ravel() for own in (*arrays, surveys[0].state.coefficients)])

        before, found = everything(), set_reversals(surveys, each)
        np.testing.assert_array_equal(everything(), before)
        chances.append(surveys[0].state.crossing.reversals[0].copy())
        return found

    chances = []
    monkeypatch.setattr(run, "set_reversals", watched)
    skews(cohort(2), chains=chains, draws=10, warmup=400)
    places, weights = exact_skews(cohort(2))
    odds = np.log(weights[places > 0].sum() / weights[places < 0].sum())
    assert np.log(chances[0][0] / chances[0][1]) == pytest.approx(odds, abs=1.5)
