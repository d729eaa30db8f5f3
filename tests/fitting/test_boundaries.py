"""What a plain fit says of a boundary is also said beside a formula for sigma, and beside an event."""

import numpy as np
import pandas as pd
import pytest

import longmix

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
EVENT = {"event": "Surv(exit, died) ~ value(y)", "time": "t", "baseline": "weibull"}
NO_NOISE = "A residual variance is estimated as zero"


def followed(table):
    rng, n = np.random.default_rng(1), table.id.max() + 1
    return table.assign(exit=rng.uniform(4, 8, n)[table.id], died=rng.integers(0, 2, n)[table.id])


def two_visits(noise):
    """Each subject's own line passes through both values. Close visits differ less than any noise would allow."""
    rng, who = np.random.default_rng(0), np.repeat(np.arange(60), 2)
    t, b = np.tile([0, 0.5, 0, 3, 1, 3], 20), rng.normal(size=(60, 2))[who]
    y = b[:, 0] + b[:, 1] * t * np.where(who % 3, 1, 0.3) + noise * rng.normal(size=120)
    return followed(pd.DataFrame({"id": who, "t": t, "y": y, "z": b[:, 0] + rng.normal(size=120)}))


def five_visits():
    rng, who = np.random.default_rng(0), np.repeat(np.arange(60), 5)
    table = pd.DataFrame({"id": who, "t": np.tile(np.arange(5.0), 60), "b": rng.normal(size=60)[who]})
    return rng, followed(table)


def says(fit, words):
    return any(words in text for text in (*fit.estimate.warnings, *fit.estimate.notes))


@pytest.mark.parametrize("options", [{}, {"sigma": {"z": "~ t"}}, {"sigma": {"z": "~ t"}, **EVENT}])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_residual_variance_of_zero(options, noise):
    formulas, apart = ["y ~ t + (1 + t | id)", "z ~ 1 + (1 | id)"], {"structure": "independent"}
    fit = longmix.fit(formulas, two_visits(noise), correlated_residuals=False, **apart, **options)
    variance = fit.estimate.point.residuals.scale[0, 0]
    assert variance > 0.1 if noise else variance < 1e-4
    assert says(fit, NO_NOISE) == (not noise)


def test_a_trial_step_that_overflows_the_spread_is_quiet():
    rng, other, who = np.random.default_rng(0), np.random.default_rng(5), np.repeat(np.arange(60), 2)
    t, b, x = rng.uniform(0, 3, 120), rng.normal(size=(60, 2))[who], other.normal(size=120)
    table = pd.DataFrame({"id": who, "t": t, "x": x, "y": b[:, 0] + b[:, 1] * t + other.normal(0, 0.01, 120)})
    wider = longmix.fit("y ~ t + (1 + t | id)", table, sigma="~ x")  # numpy's warnings are errors here
    assert wider.loglik > longmix.fit("y ~ t + (1 + t | id)", table).loglik - 1e-6


@pytest.mark.parametrize("options", [{}, EVENT])
def test_counts_that_vary_no_more_than_poisson_ones(options):
    rng, table = five_visits()
    table["y"] = rng.binomial(6, 1 / (1 + np.exp(-table.b)))
    fit = longmix.fit("y ~ t + (1 | id)", table, family="negbin", **options)
    assert says(fit, "theta is at its upper limit")


@pytest.mark.parametrize("options", [{}, EVENT])
def test_a_power_of_a_level_near_zero(options):
    rng, table = five_visits()
    table["y"] = 0.05 + np.abs(3 + 2 * table.b + 0.5 * rng.normal(size=len(table)))
    assert says(longmix.fit("y ~ t + (1 | id)", table, sigma="power", **options), "near zero")
