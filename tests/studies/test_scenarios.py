import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix import LongmixError, LongmixWarning

FORMULA = "egfr ~ arm * years + (1 + years | id)"
PLAN = {
    "visits": {"years": [0, 1, 2, 3]},
    "groups": {"arm": ["placebo", "active", "active"]},
    "coefficients": {"(Intercept)": 50, "years": -3, "years:armactive": 1},
    "effects": {"sd": [10, 2], "correlation": -0.3},
    "residuals": 4,
}


def test_stated_parameters_are_recovered():
    scenario = longmix.scenario(FORMULA, **PLAN)
    cohort = scenario.simulate(6000, seed=1)
    fit = longmix.fit(scenario.formula, cohort, **scenario.options)
    assert list(scenario.truth.truth) == [50, 0, -3, 1]
    assert (abs(fit.coefficients.estimate - scenario.truth.truth) < 3 * fit.coefficients.se).all()
    assert (abs(fit.variances.estimate - [100, 4, -6, -0.3, 16]) < 3 * fit.variances.se).all()
    assert cohort.groupby("arm", observed=True).id.nunique().to_dict() == {"placebo": 2000, "active": 4000}


def test_dropout_cuts_the_last_visits_of_that_share():
    visits = longmix.scenario(FORMULA, dropout=0.3, **PLAN).simulate(5000, seed=1).groupby("id").years
    assert (visits.size() < 4).mean() == pytest.approx(0.3, abs=0.02)
    assert (visits.max() == visits.size() - 1).all()


def test_dropout_from_a_fit_needs_its_visits_in_order():
    cohort = longmix.scenario(FORMULA, **PLAN).simulate(60, seed=1)
    by_visit = longmix.fit(FORMULA, cohort.sort_values("years"))
    years = longmix.scenario(by_visit, dropout=1).simulate(seed=1).groupby("id").years
    assert (years.max() == years.size() - 1).all()
    assert longmix.scenario(longmix.fit("egfr ~ 1 + (1 | id)", cohort), dropout=1).simulate().shape[0] < 240
    for rows in (cohort[::-1], cohort.sample(frac=1, random_state=1)):
        with pytest.raises(LongmixError, match="go back in 'years'"):
            longmix.scenario(longmix.fit(FORMULA, rows), dropout=0.2)


@pytest.mark.filterwarnings("error")
def test_dropout_takes_sorted_visits_of_a_model_with_no_number_for_time():
    cohort = longmix.scenario(FORMULA, **PLAN).simulate(60, seed=1)
    cohort["visit"] = np.where(cohort.years < 2, "pre", "post")
    cohort["sbp"] = np.random.default_rng(0).normal(130, 10, len(cohort))
    drawn = longmix.scenario(longmix.fit("egfr ~ visit + (1 | id)", cohort), dropout=1).simulate(seed=1)
    assert len(drawn) < len(cohort) and (drawn.groupby("id").visit.first() == "pre").all()
    by_pressure = longmix.fit("egfr ~ sbp + (1 | id)", cohort)
    with pytest.warns(LongmixWarning, match="go back in 'sbp'. If that is time"):
        assert len(longmix.scenario(by_pressure, dropout=1).simulate(seed=1)) < len(cohort)


def test_a_plan_must_state_its_trials():
    plan = {"visits": {"t": [0, 1], "s": [5, 5], "f": [5, 5]}, "coefficients": {}, "effects": 1}
    with pytest.raises(LongmixError, match=r"cbind\(s, n - s\)"):
        longmix.scenario("cbind(s, f) ~ t + (1 | id)", family="binomial", **plan)


def test_skewed_residuals_keep_the_stated_mean():
    plan = PLAN | {"effects": [0, 0], "residuals": {"scale": 1, "skew": 4}}
    y = longmix.scenario(FORMULA, **plan).simulate(20_000, seed=1).query("years == 0").egfr
    assert stats.kstest(y, stats.skewnorm(4, 50 - 4 * (2 / np.pi) ** 0.5, 17**0.5).cdf).pvalue > 0.01


def test_several_families_at_once():
    cohort = longmix.scenario(
        [
            "cbind(hits, n - hits) ~ 1 + (1 | id)",
            "stays ~ offset(log(n)) + (1 | id)",
            "log(bun) ~ 1 + (1 | id)",
        ],
        visits={"n": [10, 10]},
        family={"hits": "binomial", "stays": "negbin"},
        coefficients={"stays": {"(Intercept)": -1}, ("log(bun)", "(Intercept)"): 3},
        effects=0,
        residuals=0.5,
        dispersion=2,
    ).simulate(20_000, seed=1)
    assert (cohort.n == 10).all()
    mu = 10 / np.e
    np.testing.assert_allclose([cohort.hits.mean(), cohort.hits.var()], [5, 2.5], rtol=0.02)
    np.testing.assert_allclose([cohort.stays.mean(), cohort.stays.var()], [mu, mu + mu**2 / 2], rtol=0.03)
    np.testing.assert_allclose(np.log(cohort.bun).agg(["mean", "std"]), [3, 0.5], rtol=0.02)


def test_a_fit_simulates_on_its_own_visits_and_gaps():
    cohort = longmix.simulate("transplant", 400, seed=1)
    cohort = cohort.assign(id="p" + cohort.id.astype(str), bun=cohort.bun.mask(cohort.month == 3))
    formula, options = (
        "bun, creatinine ~ month + male + (1 | id)",
        {"family": "lognormal", "structure": "scaled"},
    )
    fit = longmix.fit(formula, cohort, **options)
    again = fit.simulate(seed=1)
    assert sorted(again.month) == sorted(cohort.month)
    assert (again.bun.isna() == (again.month == 3)).all()
    assert set(again.id) == set(range(1, 401))
    large = longmix.fit(formula, fit.simulate(8000, seed=1), **options)
    for ours, theirs in ((large.coefficients, fit.coefficients), (large.variances, fit.variances)):
        assert not (abs(ours.estimate - theirs.estimate) > 3.5 * ours.se).any()


def test_a_pilot_fit_can_be_given_new_visits_and_another_effect():
    fit = longmix.fit(FORMULA, longmix.simulate("trial", seed=1))
    scenario = longmix.scenario(
        fit,
        visits={"years": [0, 2]},
        groups={"arm": ["control", "treated"]},
        coefficients={"armtreated:years": 5},
    )
    assert list(scenario.truth.truth) == [*fit.coefficients.estimate[:3], 5]
    means = scenario.simulate(20_000, seed=1).pivot_table("egfr", "arm", "years", observed=True)
    assert means.diff().diff(axis=1).iloc[1, 1] == pytest.approx(10, abs=0.4)


def test_an_outcome_that_cannot_be_undone_is_refused():
    fit = longmix.fit("I(bun / creatinine) ~ month + (1 | id)", longmix.simulate("transplant", seed=1))
    with pytest.raises(LongmixError, match="a column of its own"):
        fit.simulate()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"coefficients": {"year": 1}}, "Did you mean 'years'"),
        ({"coefficients": {"years": "fast"}}, "must be one number"),
        ({"coefficients": None}, "takes a dict"),
        ({"effects": 10}, "must be 2 numbers"),
        ({"effects": None}, "State the SD"),
        ({"effects": {"sd": [1, 1], "correlation": 1.2}}, "positive semi-definite"),
        ({"residuals": -1}, "at least 0"),
        ({"residuals": {"sd": 1, "df": 5}}, "in place of sd"),
        ({"residuals": {"scale": 1, "df": 1}}, "df of the residuals"),
        ({"residuals": {"variance": 1}}, "Unknown setting"),
        ({"dispersion": 2}, "has none"),
        ({"family": "gamma", "residuals": None}, "the shape of egfr"),
        ({"family": "poisson"}, "has no residuals"),
        ({"loadings": [1]}, "scaled"),
        ({"dropout": 15}, "from 0 to 1"),
        ({"visits": None}, "visits is missing"),
        ({"visits": {"years": 3}}, "Give visits like"),
        ({"groups": None}, "arm"),
        ({"groups": {"arm": "active"}}, "not a list"),
        ({"groups": {"arm": ["a", "b"], "years": [1]}}, "Give visits like"),
    ],
)
def test_a_slip_in_a_plan_is_named(change, words):
    with pytest.raises(LongmixError, match=words):
        longmix.scenario(FORMULA, **PLAN | change)


def test_independent_effects_cannot_be_given_a_correlation():
    with pytest.raises(LongmixError, match="keeps independent"):
        longmix.scenario(FORMULA.replace("|", "||"), **PLAN)


def test_a_table_of_subjects_is_a_plan_too():
    visits = pd.DataFrame({"id": [1, 1, 2, 2, 2], "arm": list("aabbb"), "years": [0, 1, 0, 1, 2]})
    plan = PLAN | {"visits": visits, "groups": None, "coefficients": {}}
    assert list(longmix.scenario(FORMULA, **plan).simulate(4).groupby("id").size()) == [2, 3, 2, 3]


@pytest.mark.parametrize("options", [{"weights": "n"}, {"sigma": "~ n"}])
def test_planned_visits_need_what_the_spread_depends_on(options):
    cohort = longmix.scenario(FORMULA, **PLAN).simulate(60, seed=1).eval("n = 1 + id % 3")
    fit, plan = (
        longmix.fit(FORMULA, cohort, **options),
        {"visits": PLAN["visits"], "groups": {"arm": ["active"]}},
    )
    with pytest.raises(LongmixError, match="depends on 'n'"):
        longmix.scenario(fit, **plan)
    plan["groups"]["n"] = [2]
    assert longmix.scenario(fit, **plan).simulate(2, seed=1).notna().all(axis=None)


def test_planned_visits_keep_to_the_schedule_of_the_covariance():
    cohort = longmix.scenario(FORMULA, **PLAN).simulate(60, seed=1)
    fit = longmix.fit("egfr ~ years + cs(factor(years) | arm / id)", cohort)
    with pytest.raises(LongmixError, match="one row at each visit"):
        longmix.scenario(fit, visits={"years": [0, 1, 1]}, groups=PLAN["groups"])
    with pytest.raises(LongmixError, match="arm changes within"):
        longmix.scenario(fit, visits={"years": [0, 1], "arm": ["placebo", "active"]})


@pytest.mark.filterwarnings("error")
def test_dropout_from_stated_visits_that_go_back_is_announced():
    stated = {"groups": {"age": [40, 60]}, "dropout": 0.5, "coefficients": {}, "effects": 1, "residuals": 1}
    longmix.scenario("y ~ t + dose + age + (1 | id)", visits={"t": [0, 1, 2], "dose": [4, 2, 1]}, **stated)
    with pytest.warns(LongmixWarning, match="go back in 't'. If that is time"):
        longmix.scenario("y ~ t + age + (1 | id)", visits={"t": [2, 0, 1]}, **stated)
