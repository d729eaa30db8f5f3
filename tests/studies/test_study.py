import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.power import TTestIndPower

import longmix
from longmix import LongmixError, LongmixWarning

PLAN = {
    "visits": {"t": [0, 1, 2, 3]},
    "groups": {"arm": ["placebo", "active"]},
    "coefficients": {"(Intercept)": 10, "armactive": 1, "t": -1},
    "effects": 1,
    "residuals": 1,
}


@pytest.fixture(scope="module")
def scenario():
    return longmix.scenario("y ~ arm + t + (1 | id)", **PLAN)


@pytest.fixture(scope="module")
def result(scenario):
    contrasts = {"active at 1": {"armactive": 1, "t": 1}}
    return longmix.study(scenario, [16, 40], replicates=300, contrasts=contrasts, seed=1, workers=1)


def test_power_bias_and_coverage_match_the_t_test(result):
    for row in result.table.query("term == 'armactive'").itertuples():
        assert (
            abs(row.power - TTestIndPower().power(1 / 1.25**0.5, row.subjects / 2, 0.05)) < 3 * row.power_mcse
        )
        assert abs(row.coverage - 0.95) < 3 * (0.95 * 0.05 / 300) ** 0.5
        assert abs(row.bias) < 3 * row.bias_mcse
        assert abs(row.rmse - (4 * 1.25 / row.subjects) ** 0.5) < 3 * row.rmse_mcse


def test_where_the_truth_is_zero_power_is_the_false_positive_rate(result):
    rows = result.table.query("term == 'active at 1'")
    assert (rows.truth == 0).all()
    np.testing.assert_allclose(rows.power, 1 - rows.coverage)
    assert rows.relative_bias.isna().all()


def test_the_table_follows_from_the_replicates(result):
    own = result.estimates.query("subjects == 16 and term == 't'")
    row = result.table.query("subjects == 16 and term == 't'").iloc[0]
    assert row.relative_bias == pytest.approx(100 * (own.estimate.mean() + 1) / -1)
    assert row.bias_mcse == pytest.approx(own.estimate.sem())
    assert row.coverage == ((own.lower <= -1) & (own.upper >= -1)).mean()


def test_a_size_gives_the_same_cohorts_whatever_else_is_asked(scenario, result):
    alone = longmix.study(scenario, 40, replicates=5, seed=1).estimates
    among = result.estimates.query("subjects == 40 and replicate < 5 and term != 'active at 1'")
    np.testing.assert_array_equal(alone.estimate, among.estimate)


def test_models_see_the_same_cohorts_and_are_ranked_by_ml(scenario):
    models = {"right": {}, "no time": "y ~ arm + (1 | id)", "robust": {"inference": "robust"}}
    result = longmix.study(scenario, 20, replicates=10, models=models, seed=1)
    estimates = result.estimates.query("term == 'armactive'").pivot(index="replicate", columns="model")
    np.testing.assert_allclose(estimates.estimate.right, estimates.estimate.robust)
    assert "t" not in set(result.table.query("model == 'no time'").term)
    assert list(result.selection.query("model == 'no time'").share) == [0, 0]
    assert list(result.selection.query("model != 'no time'").share) == [0.5] * 4  # one likelihood, so a tie
    assert "AIC and BIC are by ML." in result.notes


def test_a_model_with_another_link_is_not_held_against_the_truth():
    models = {"log": {}, "raw": {"family": {"bun": "gaussian", "creatinine": "lognormal"}}}
    with pytest.warns(LongmixWarning, match="another link in 'raw'"):
        result = longmix.study("transplant", replicates=3, models=models, seed=1)
    table = result.table
    rescaled = (table.model == "raw") & (table.outcome == "bun")
    assert table[rescaled][["truth", "bias", "rmse", "coverage"]].isna().all(axis=None)
    assert table[~rescaled][["truth", "bias", "rmse", "coverage"]].notna().all(axis=None)
    assert table[["estimate", "power"]].notna().all(axis=None)
    assert list(table.truth[:14]) == list(longmix.preset("transplant").truth.truth)
    assert "raw" in str(result) and result.plot().axes


def test_a_model_may_leave_out_an_outcome_of_a_fit():
    visits = longmix.simulate("transplant", seed=1)
    fit = longmix.fit("bun, creatinine ~ month + (1 | id)", visits, family="lognormal")
    table = longmix.study(fit, replicates=5, models={"alone": "bun ~ month + (1 | id)"}, seed=1).table
    assert list(table.outcome) == ["bun", "bun"]
    assert (table.bias.abs() < 3 * table.se).all()


def test_models_are_ranked_at_one_accuracy():
    plan = PLAN | {"coefficients": {}, "effects": 2, "residuals": None, "family": "binomial"}
    scenario, models = (
        longmix.scenario("y ~ t + (1 | id)", **plan),
        {"laplace": {"quadrature": 1}, "exact": {}},
    )
    means = longmix.study(scenario, 60, replicates=2, models=models, seed=1).selection["mean"]
    assert means[0] == pytest.approx(means[1], abs=1e-6)


def test_a_model_that_fails_on_the_first_pilot_cohort_is_still_ranked(scenario):
    def draw(subjects, rng):
        cohorts.append(scenario.draw(subjects, rng))
        return cohorts[-1].assign(x=np.nan if len(cohorts) == 1 else rng.normal(size=len(cohorts[-1])))

    cohorts, models = [], {"plain": {}, "with x": "y ~ arm + t + x + (1 | id)"}
    own = longmix.Scenario("", scenario.formula, scenario.coefficients, 20, draw)
    assert len(longmix.study(own, replicates=2, models=models, seed=1).selection) == 4


def test_a_study_of_a_fit_keeps_its_knots():
    fit = longmix.fit("egfr ~ ns(month, df=3) + (1 | id)", longmix.simulate("ckd", seed=1))
    table = longmix.study(fit, 12, replicates=200, seed=1, workers=1).table
    np.testing.assert_array_equal(table.truth, fit.coefficients.estimate)
    assert (table.bias.abs() < 3 * table.bias_mcse).all()


def test_a_cohort_that_lacks_a_level_fails_rather_than_change_the_reference():
    plan = PLAN | {"groups": {"site": ["a"] + ["b", "c"] * 5}, "coefficients": {"siteb": 5, "sitec": 10}}
    with pytest.warns(LongmixWarning, match="level of a covariate is absent"):
        result = longmix.study(longmix.scenario("y ~ site + (1 | id)", **plan), 8, replicates=30, seed=1)
    assert 0 < result.failed < 30
    assert (result.table.replicates == 30 - result.failed).all()
    assert (result.table.bias.abs() < 4 * result.table.bias_mcse).all()


def test_a_checkpoint_of_another_truth_is_refused(scenario, tmp_path):
    options = {"replicates": 3, "seed": 1, "checkpoint": tmp_path / "run.npz"}
    pd.testing.assert_frame_equal(*(longmix.study(scenario, 10, **options).table for _ in range(2)))
    with pytest.raises(LongmixError, match="differs in scenario"):
        longmix.study(longmix.scenario(scenario.formula, **PLAN | {"residuals": 1.001}), 10, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"models": {"a": {"methods": "ml"}}}, "Did you mean 'method'"),
        ({"models": {"a": {"method": "fast"}}}, "'a' cannot be fitted"),
        ({"models": {"a": "y ~ dose + (1 | id)"}}, "dose"),
        ({"models": {"a": {"method": "ml", "residuals": "t"}}}, "both sample and fit"),
        ({"models": {"a": {"draws": 50, "most_sweeps": 500}}}, "draws or most_sweeps, not both"),
        ({"models": ["y ~ t + (1 | id)"]}, "takes a dict"),
        ({"contrasts": {"a": {"arm": 1}}}, "no coefficient 'arm'"),
        ({"contrasts": {"t": {"t": 2}}}, "a name that no term has"),
        ({"subjects": [10, 1]}, "subjects must be"),
    ],
)
def test_a_slip_shows_before_the_replicates(scenario, options, words):
    with pytest.raises(LongmixError, match=words):
        longmix.study(scenario, replicates=100_000, **options)


def test_separated_estimates_count_against_power_and_not_in_bias():
    plan = PLAN | {
        "coefficients": {"armactive": 3.5},
        "effects": 0.3,
        "residuals": None,
        "family": "binomial",
    }
    with pytest.warns(LongmixWarning, match="no standard error"):
        result = longmix.study(
            longmix.scenario("y ~ arm + (1 | id)", **plan), 20, replicates=20, seed=1, workers=1
        )
    own, row = result.estimates.query("term == 'armactive'"), result.table.iloc[1]
    assert row.power == pytest.approx((own.lower > 0).mean())
    assert row.power < 1
    assert row.estimate == pytest.approx(own.estimate[own.se.notna()].mean())


def test_the_skew_t_study_finds_the_skew_and_repeats_with_its_seed():
    plan = PLAN | {"residuals": {"scale": 0.3, "skew": 3}, "visits": {"t": range(8)}}
    scenario = longmix.scenario("y ~ arm + t + (1 | id)", **plan)
    options = {
        "replicates": 2,
        "sampling": {"chains": 2, "draws": 50, "warmup": 200},
        "seed": 1,
        "workers": 1,
    }
    with pytest.warns(LongmixWarning, match="In 8 of 8 fits the chains had not converged"):
        result, again = (longmix.study_distributions(scenario, 40, **options) for _ in range(2))
    pd.testing.assert_frame_equal(result.estimates, again.estimates, check_exact=True)
    assert list(result.fits.model) == ["MoNN", "MoNST", "MoSNSN", "MoSTST"]
    shares = result.selection.pivot(index="criterion", columns="model", values="share")
    assert set(shares.index) == {"loo", "waic", "dic", "conditional_dic"}
    assert (shares.MoNN == 0).all()
    np.testing.assert_allclose(shares.sum(axis="columns"), 1)
    assert ((result.estimates.estimate - result.estimates.truth).abs() < 4 * result.estimates.se).all()
