"""The automatic priors must stay weak when columns are far from 0, or nearly cancel."""

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix.errors import LongmixWarning


def cohort(subjects):
    rng, who = np.random.default_rng(0), np.repeat(np.arange(subjects), 6)
    t = np.tile(np.arange(6) * 2.0, subjects) + rng.uniform(0, 1, len(who)) * (who > 0)
    level, slope = (rng.normal(size=(subjects, 2)) * [8, 1])[who].T
    base = 60 + level + rng.normal(0, 4, len(who))
    return pd.DataFrame({"id": who, "t": t, "year": 2008 + t, "arm": who % 2}).assign(
        arms=base + 0.8 * (who % 2) * (t - 5),
        bent=base - 0.3 * (t - 5) ** 2,
        wavy=base + 8 * np.sin(t),
        sloped=base + slope * (t - 5),
    )


def sample(formula, data, **options):
    return longmix.sample(formula, data, residuals="normal", seed=1, progress=False, **options)


@pytest.mark.parametrize(
    "fixed",
    ["arms ~ arm * year", "bent ~ year + I(year**2)", "wavy ~ tp(t, df=6)", "arms ~ 0 + factor(arm) * year"],
)
def test_terms_that_cancel_get_the_likelihoods_answer(fixed):
    formula, data = f"{fixed} + (1 | id)", cohort(150)
    expected, found = longmix.fit(formula, data).coefficients, sample(formula, data).coefficients
    assert (abs(found.estimate - expected.estimate) < 0.1 * expected.se).all()
    np.testing.assert_allclose(found.se, expected.se, rtol=0.07)


@pytest.mark.parametrize(
    ("outcomes", "options"),
    [
        ("sloped", {}),
        ("sloped", {"effects": "t"}),
        ("sloped, arms", {}),
        ("sloped, arms", {"structure": "scaled"}),
    ],
)
def test_a_random_slope_on_calendar_time_is_that_on_time_since_the_first_visit(outcomes, options):
    data = cohort(25).assign(arms=lambda d: d.sloped + np.random.default_rng(1).normal(0, 9, len(d)))
    near, far = (sample(f"{outcomes} ~ t + (1 + {time} | id)", data, **options) for time in ("t", "year"))
    size = near.estimate.model.layout.n_effects
    back = np.kron(np.eye(size // 2), [[1, 2008], [0, 1]])
    assert far.converged
    np.testing.assert_allclose(far.coefficients.se, near.coefficients.se, rtol=0.08)
    scales = [
        np.median(m @ p.estimate.pooled.effects.scale @ m.T, axis=0)
        for m, p in ((np.eye(size), near), (back, far))
    ]
    np.testing.assert_allclose(*map(np.diagonal, scales), rtol=0.08)
    ours, theirs = near.estimate.latents, far.estimate.latents
    assert (abs(theirs.effect_mean @ back.T - ours.effect_mean) < 0.3 * ours.effect_sd).all()
    np.testing.assert_allclose(theirs.effect_sd, theirs.effects.std(axis=0), rtol=0.15)


def test_so_is_one_that_has_its_own_covariance_in_each_arm():
    near, far = (
        sample(f"sloped ~ t + (1 + {time} | gr(id, by = arm))", cohort(40)) for time in ("t", "year")
    )
    back = np.kron(np.eye(2), [[1, 2008], [0, 1]])
    assert far.converged
    scales = np.median(back @ far.estimate.pooled.effects.scale @ back.T, axis=0)
    np.testing.assert_allclose(
        scales.diagonal(), np.median(near.estimate.pooled.effects.scale, axis=0).diagonal(), rtol=0.08
    )


def test_an_override_of_a_random_intercept_is_for_a_time_of_zero():
    formula, data = "sloped ~ year + (1 + year | id)", cohort(25)
    assert sample(formula, data).priors.note.str.contains("nearest to 0").sum() == 1
    posterior = sample(formula, data, priors={"effect_scale": "inverse-wishart(1000, 1000)"}, target_ess=100)
    assert not posterior.priors.note.str.contains("nearest to 0").any()
    assert posterior.estimate.point.effects.scale[0, 0] == pytest.approx(1, rel=0.1)


def test_skewed_effects_far_from_their_origin_get_a_warning():
    with pytest.warns(LongmixWarning) as caught:
        for time in ("t", "year"):
            sample(f"sloped ~ t + (1 + {time} | id)", cohort(25), effects="skew-normal", draws=20, warmup=20)
    (said,) = [str(own.message) for own in caught if "far outside" in str(own.message)]
    assert "0 for year" in said
