import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix import LongmixError, LongmixWarning


@pytest.fixture(scope="module")
def cohort():
    rng, who = np.random.default_rng(3), np.arange(48) // 4
    y = rng.normal(size=12)[who] + rng.normal(size=48)
    return pd.DataFrame({"id": who, "t": np.arange(48) % 4, "arm": who % 2, "y": y + 0.8 * (who % 2)})


def test_it_finds_the_exact_p_where_the_chi_square_is_too_small(cohort):
    """With balanced data the likelihood ratio for the arm orders cohorts as a t test of subjects' means does."""
    smaller, larger = (longmix.fit(f"y ~ {terms} + (1 | id)", cohort) for terms in ("1", "arm"))
    with pytest.warns(LongmixWarning, match="by ML"):
        result = longmix.bootstrap_test(smaller, larger, 1000, seed=1, workers=1)
    means = cohort.groupby("id").y.mean()
    exact = stats.ttest_ind(means[::2], means[1::2]).pvalue
    assert abs(result.p - exact) < 3 * result.p_mcse
    assert result.p_asymptotic < exact
    assert (result.method, result.df, result.failed) == ("ml", 1, 0)
    assert result.draws.mean() == pytest.approx(
        stats.t(10).expect(lambda t: 12 * np.log1p(t**2 / 10)), abs=0.15
    )


def test_a_variance_on_the_boundary_is_zero_about_half_the_time():
    cohort = longmix.simulate("skew", 60, seed=1)
    cohort["noise"] = np.random.default_rng(1).normal(size=len(cohort))
    smaller, larger = (longmix.fit(f"y ~ t + (1 | id){more}", cohort) for more in ("", " + (0 + noise | id)"))
    result = longmix.bootstrap_test(larger, smaller, 300, seed=1, workers=1)
    assert 0.43 < np.mean(result.draws < 1e-6) < 0.65
    assert result.chi2 == pytest.approx(2 * (larger.loglik - smaller.loglik), abs=1e-6)


def test_models_that_are_not_nested_or_not_of_the_same_rows_are_refused(cohort):
    by_arm = longmix.fit("y ~ arm + (1 | id)", cohort)
    with pytest.raises(LongmixError, match="special case"):
        longmix.bootstrap_test(by_arm, longmix.fit("y ~ t + I(t^2) + (1 | id)", cohort))
    with pytest.raises(LongmixError, match="different rows"):
        longmix.bootstrap_test(by_arm, longmix.fit("y ~ arm + t + (1 | id)", cohort[1:]))


@pytest.mark.filterwarnings("ignore:.*y is overdispersed")
def test_overdispersion_is_tested_on_its_boundary():
    plan = {"visits": {"t": range(4)}, "coefficients": {"(Intercept)": 1}, "effects": 0.5, "dispersion": 1}
    counts = longmix.scenario("y ~ 1 + (1 | id)", family="negbin", **plan).simulate(40, seed=1)
    fits = [
        longmix.fit("y ~ 1 + (1 | id)", counts, family=family, quadrature=1)
        for family in ("poisson", "negbin")
    ]
    result = longmix.bootstrap_test(*fits, 19, seed=1, workers=1)
    assert (result.p, result.failed) == (0.05, 0)
    assert 0.25 < np.mean(result.draws < 1e-3) < 0.9


def test_its_report_rests_on_the_models_as_they_were_tested():
    visits = longmix.simulate("transplant", 30, seed=1)
    flat = longmix.fit("bun ~ 1 + (1 | id)", visits, method="ml")
    sloped = longmix.fit("bun ~ month + (1 | id)", visits)
    with pytest.warns(longmix.LongmixWarning, match="by ML"):
        basis = longmix.bootstrap_test(flat, sloped, 2, seed=1).basis
    assert basis["The smaller model"] is flat.estimate
    assert basis["The larger model"].method == "ml"
