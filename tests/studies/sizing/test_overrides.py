import numpy as np
import pandas as pd
import pytest
from every_kind import VISITS
from numpy.testing import assert_allclose

import longmix
from longmix import ModelError
from longmix.results.family_tables import zero_values

FORMULA = longmix.preset("trial").formula


@pytest.fixture(scope="module")
def fit():
    data = longmix.simulate("trial", 90, seed=1).query("arm == 'control' or id > 30")
    return longmix.fit(f"{FORMULA} + age", data.assign(age=data["id"] % 5 + 3 * (data["arm"] == "treated")))


def refit(scenario, subjects=5000):
    return longmix.fit(
        scenario.formula, scenario.simulate(subjects, seed=1), **scenario.options
    ).estimate.point


def correlation(matrix):
    return matrix[0, 1] / np.sqrt(matrix[0, 0] * matrix[1, 1])


def test_what_is_not_stated_stays_as_fitted(fit):
    found, fitted = (
        refit(longmix.scenario(fit, effects=[5, 2], residuals=1)),
        fit.estimate.point.effects.scale,
    )
    assert_allclose(
        np.sqrt([*found.effects.scale.diagonal(), found.residuals.scale[0, 0]]), [5, 2, 1], rtol=0.04
    )
    assert correlation(found.effects.scale) == pytest.approx(correlation(fitted), abs=0.04)
    found = refit(longmix.scenario(fit, effects={"correlation": -0.6}))
    assert_allclose(found.effects.scale.diagonal(), fitted.diagonal(), rtol=0.08)
    assert correlation(found.effects.scale) == pytest.approx(-0.6, abs=0.04)


def test_a_normal_fit_can_be_given_skew(fit):
    data = longmix.scenario(fit, effects=0, residuals={"scale": 1, "skew": 8}).simulate(2000, seed=1)
    assert data.query("years == 0 and arm == 'control'")["egfr"].skew() > 0.6


def test_a_covariance_over_visits_is_restated():
    fit = longmix.fit(longmix.preset("mmrm").formula, longmix.simulate("mmrm", 100, seed=1))
    found = refit(longmix.scenario(fit, residuals={"sd": [1, 2, 3, 4]})).others["visit_covariance_0"]
    assert_allclose(np.sqrt(found.diagonal()), [1, 2, 3, 4], rtol=0.04)
    assert correlation(found) == pytest.approx(correlation(fit.visit_covariance.to_numpy()), abs=0.04)


def test_a_process_a_spread_and_a_dispersion_are_restated():
    data = longmix.simulate("trial", 60, seed=1)
    fit = longmix.fit("egfr ~ years + (1 | id) + ou(years | id)", data, sigma="~ arm")
    stated = {"process": {"sd": 6, "range": 0.5}, "spread": {"armtreated": 0.7}, "residuals": 2}
    found = refit(longmix.scenario(fit, **stated), 2000).others
    assert_allclose(
        [found[name][0] for name in ("ou_variance_0", "ou_rate_0", "spread_0")], [36, 2, 0.7], rtol=0.15
    )
    gamma = longmix.fit("egfr ~ years + (1 | id)", data, family="gamma")
    assert refit(longmix.scenario(gamma, dispersion=5), 500).dispersion[0] == pytest.approx(5, rel=0.1)


def test_randomised_arms_start_level(fit):
    scenario, fitted = longmix.scenario(fit, randomised="arm"), fit.coefficients.set_index("term")["estimate"]
    truth = pd.Series(scenario.coefficients["egfr"])
    assert truth["armtreated"] == 0 != fitted["armtreated"]
    assert_allclose(truth.drop("armtreated"), fitted.drop("armtreated"))
    arms = scenario.simulate(2 * fit.n_subjects, seed=1).groupby("arm", observed=True)[["years", "age"]].sum()
    assert_allclose(*arms.to_numpy())
    planned = longmix.scenario(fit, randomised="arm", visits={"years": [0, 1]}, groups={"age": [2]})
    assert_allclose(pd.Series(planned.coefficients["egfr"]), truth)
    assert planned.simulate(4)["arm"].value_counts().tolist() == [4, 4]


def test_later_visits_keep_their_differences():
    fit = longmix.fit(longmix.preset("mmrm").formula, longmix.simulate("mmrm", 60, seed=1))
    assert_allclose(longmix.scenario(fit, randomised="arm").truth["truth"], fit.coefficients["estimate"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "gamma"}, "brings its own family"),
        ({"effects": [1, 2, 3]}, "must be 2 numbers"),
        ({"process": {"sd": 1}}, "one ou"),
        ({"spread": {"arm": 1}}, "formula for sigma"),
        ({"loadings": [1]}, "scaled"),
        ({"dispersion": 2}, "this model has none"),
        ({"thresholds": [0, 1]}, "ordinal"),
        ({"randomised": "group"}, "no covariate 'group'"),
        ({"randomised": "years"}, "changes within subjects"),
    ],
)
def test_parts_that_it_does_not_have(fit, options, message):
    with pytest.raises(ModelError, match=message):
        longmix.scenario(fit, **options)


def test_a_power_plot_shows_what_was_asked():
    def titles(figure):
        return [axes.get_title("left") for axes in figure.axes]

    study = longmix.study(
        "trial", [20, 30], replicates=3, contrasts={"early": {"armtreated:years": 1}}, seed=1
    )
    assert titles(study.plot()) == ["early"]
    assert titles(study.plot("power", terms="years")) == ["years"]
    with pytest.raises(ModelError, match="Unknown term 'year'"):
        study.plot(terms=["year"])


@pytest.mark.parametrize("term", ["(1 | id)", "us(visit | id)", "ar1h(visit | id)", "sp_exp(t | id)"])
def test_a_term_of_sigma_is_restated_and_its_intercept_stays(term):
    fit = longmix.fit(f"y ~ t + {term}", VISITS.assign(visit=pd.Categorical(VISITS["t"])), sigma="~ arm")
    before, after = (
        own.simulate(seed=1).assign(y=lambda d: d["y"] - d["t"] * fit.coefficients["estimate"][1])
        for own in (fit, longmix.scenario(fit, spread={"armb": fit.spread["estimate"].iloc[-1] + np.log(3)}))
    )
    ratio = (after.groupby("id")["y"].diff() / before.groupby("id")["y"].diff()).dropna()
    assert_allclose(ratio, np.where(before["arm"][ratio.index] == "a", 1, 3))


def test_extra_zeros_that_are_not_stated_stay_as_fitted():
    data = VISITS.assign(count=VISITS["count"] * (np.arange(len(VISITS)) % 7 > 2 * (VISITS["arm"] == "b")))
    options = {"family": {"count": "poisson", "stage": "ordinal"}, "zero_inflation": {"count": "~ arm"}}
    fit = longmix.fit("count, stage ~ t + (1 | id)", data, structure="independent", quadrature=1, **options)
    fitted = fit.zero_inflation["estimate"]
    for stated, expected in [
        ({"zeros": {"(Intercept)": -2}}, [-2, fitted[1]]),
        ({"zeros": {"armb": 0.5}}, [fitted[0], 0.5]),
        ({"thresholds": [-1, 0, 1]}, fitted),
    ]:
        truth = longmix.scenario(fit, **stated).draw.parameters
        assert_allclose(zero_values(fit.estimate, truth), expected)


def test_randomised_copies_keep_their_limits_and_missing_cells():
    data = VISITS.assign(level=VISITS["level"].mask(VISITS["t"] % 2 == 1)).sample(frac=1, random_state=1)
    fit = longmix.fit("crp, level ~ t * arm + (1 | id)", data, structure="independent", quadrature=1)
    cohort = longmix.scenario(fit, randomised="arm").simulate(seed=1)
    assert (cohort["level"].isna() == (cohort["t"] % 2 == 1)).all()
    measured = pd.to_numeric(cohort["crp"], errors="coerce")
    assert set(cohort["crp"][measured.isna()]) == {"<9", ">13"}
    assert measured.dropna().between(9, 13).all()
