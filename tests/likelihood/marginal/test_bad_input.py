import warnings

import numpy as np
import pandas as pd
import pytest
from likelihood.marginal.oracle import binary_profile, cohort, joint

import longmix
from longmix import LongmixWarning, ModelError

FORMULA = "y0 ~ arm + t + (1 | id)"


def with_sites(family, level, value):
    data = cohort(1, [family], subjects=90).assign(site=lambda d: np.array(list("abc"))[d.id % 3])
    data.loc[data.site == level, "y0"] = value
    return data


@pytest.mark.parametrize("inference", ["wald", "robust"])
@pytest.mark.parametrize(
    ("family", "value"), [("binomial", 1), ("binomial", 0), ("poisson", 0), ("negbin", 0)]
)
def test_a_separated_term_is_named_and_the_rest_equal_the_fit_without_its_rows(family, value, inference):
    data, formula = with_sites(family, "c", value), "y0 ~ t + site + (1 | id)"
    options = {"family": family, "inference": inference, "quadrature": 15}
    with pytest.warns(LongmixWarning, match="Separation in y0: 180 .* for sitec\\."):
        fit = longmix.fit(formula, data, **options)
    table, rest = fit.coefficients, longmix.fit(formula, data[data.site != "c"], **options)
    assert fit.converged
    assert table.loc[3, ["se", "lower", "upper", "p"]].isna().all()
    assert np.isnan(fit.test("site")["p"][0])
    assert fit.loglik == pytest.approx(rest.loglik, abs=1e-5)
    np.testing.assert_allclose(
        table.loc[:2, ["estimate", "se"]], rest.coefficients[["estimate", "se"]], atol=1e-4
    )
    assert "No finite estimate for sitec" in str(fit.summary())
    shown = next(section.table for section in fit.summary().sections if section.heading.startswith("Effects"))
    assert shown["ratio"].isna().tolist() == [False, False, False, True]


def test_a_separated_reference_level_leaves_the_other_levels_comparable():
    with pytest.warns(LongmixWarning, match=r"\(Intercept\), siteb and sitec"):
        fit = longmix.fit("y0 ~ t + site + (1 | id)", with_sites("binomial", "a", 0), family="binomial")
    assert fit.coefficients["se"].isna().tolist() == [True, False, True, True]
    assert 0.1 < fit.contrast({"siteb": 1, "sitec": -1})["se"][0] < 1


def test_separation_by_a_threshold():
    data = cohort(2, ["binomial"])
    with pytest.raises(ModelError, match="Complete separation"):
        longmix.fit(FORMULA, data.assign(y0=data.t > 1), family="binomial")
    partly = data.assign(y0=np.where(np.isclose(data.t, 0.8), data.y0, data.t > 0.8))
    with pytest.warns(LongmixWarning, match=r"300 of .* \(Intercept\) and t\."):
        longmix.fit(FORMULA, partly, family="binomial")


def test_a_strong_effect_is_not_separation():
    data = cohort(3, ["binomial"], subjects=200).assign(
        x=lambda d: np.random.default_rng(0).normal(size=len(d))
    )
    data["y0"] = 12 * data.x + np.random.default_rng(1).logistic(size=len(data)) + data.id % 3 > 0
    with warnings.catch_warnings(action="error"):
        assert longmix.fit("y0 ~ x + (1 | id)", data, family="binomial").coefficients["se"].notna().all()


def test_overdispersion_is_named_with_the_ways_out():
    data = cohort(4, ["negbin"], dispersion=1.0)
    with pytest.warns(LongmixWarning, match='y0 is overdispersed.*family="negbin" or inference="robust"'):
        longmix.fit(FORMULA, data, family="poisson", inference="wald")
    with warnings.catch_warnings(action="error"):
        longmix.fit(FORMULA, data, family="poisson", inference="robust")
        longmix.fit(FORMULA, data, family="negbin")
        for seed in range(20):
            longmix.fit(FORMULA, cohort(seed, ["poisson"], visits=3 + seed % 5), family="poisson")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "reml"}, "REML does not apply.*'y0' is poisson"),
        ({"inference": "satterthwaite"}, "does not apply"),
        ({"inference": "kenward-roger"}, "does not apply"),
        *(({"quadrature": bad}, "whole number") for bad in (0, -1, 2.5, True, "9", 10**6)),
    ],
)
def test_options_that_do_not_apply_are_refused(options, message):
    with pytest.raises(ModelError, match=message):
        longmix.fit(FORMULA, cohort(5, ["poisson"]), family="poisson", **options)


@pytest.mark.parametrize("family", ["binomial", "negbin", "gamma"])
def test_one_row_per_subject_is_not_identifiable(family):
    with pytest.raises(ModelError, match="not identifiable"):
        longmix.fit("y0 ~ arm + (1 | id)", cohort(6, [family], visits=1), family=family)


def test_other_designs_that_cannot_show_a_variance():
    data, (formula, family) = cohort(7, ["binomial", "gaussian"]), joint(["binomial", "gaussian"])
    with pytest.raises(ModelError, match="does not change within subjects"):
        longmix.fit("y0 ~ t + (1 + arm | id)", data, family="binomial")
    with pytest.raises(ModelError, match="never changes within a subject"):
        longmix.fit(FORMULA, data.assign(y0=data.id % 3 == 0), family="binomial")
    apart = data.assign(y0=data.y0[data.id < 30], y1=data.y1[data.id >= 30])
    joined, independent = (
        longmix.fit(formula, apart, family=family, structure=s) for s in ("separate", "independent")
    )
    assert joined.aic == pytest.approx(independent.aic, abs=0.02)
    assert "no subject has both" in set(joined.variances["note"])


def test_a_likelihood_with_no_maximum_is_refused():
    families = ("binomial", "gaussian", "gaussian")
    data, (formula, family) = cohort(8, families), joint(families)
    with pytest.raises(ModelError, match="no maximum"):
        longmix.fit(formula, data.assign(y2=3 - 2 * data.y1), family=family)
    with pytest.raises(ModelError, match="no maximum"):
        longmix.fit(FORMULA, data.assign(y0=1.0 + data.id % 7), family="gamma")


def test_outcomes_never_seen_at_one_visit_fit_as_if_uncorrelated():
    families = ("binomial", "gaussian", "lognormal")
    data, (formula, family) = cohort(9, families), joint(families)
    data = data.assign(y1=data.y1[data.index % 2 == 0], y2=data.y2[data.index % 2 == 1])
    free, fixed = (longmix.fit(formula, data, family=family, correlated_residuals=c) for c in (True, False))
    assert free.converged
    assert free.aic == pytest.approx(fixed.aic, abs=1e-4)
    np.testing.assert_allclose(free.coefficients["se"], fixed.coefficients["se"], rtol=1e-3)
    drawn = free.estimate.sample(500, np.random.default_rng(0)).residuals.scale[:, 1, 1]
    assert drawn.mean() == pytest.approx(fixed.estimate.point.residuals.scale[1, 1], rel=0.05)


def test_an_offset_on_the_wrong_scale_is_refused():
    data = cohort(10, ["poisson"]).assign(days=lambda d: 300.0 * (1 + d.index % 6))
    with pytest.raises(ModelError, match="offset"):
        longmix.fit("y0 ~ arm + offset(days) + (1 | id)", data, family="poisson")


def reached_a_stage():
    data = cohort(11, ["binomial", "gaussian"])
    return data.assign(y0=(data.groupby("id").cumcount() >= data.id % 7).astype(int))


@pytest.mark.parametrize("quadrature", [None, 1, 3])
@pytest.mark.parametrize("formula", ["y0 ~ t + (1 | id)", "y0, y1 ~ t + (1 | id)"])
def test_an_outcome_that_never_changes_back_is_refused(formula, quadrature):
    with pytest.raises(ModelError, match=r"Separation within subjects.*'y0'.*time-to-event"):
        longmix.fit(formula, reached_a_stage(), family={"y0": "binomial"}, quadrature=quadrature)


@pytest.mark.parametrize("quadrature", [None, 1])
def test_effects_that_predict_all_but_one_visit_are_refused(quadrature):
    data = cohort(54, ["binomial"], subjects=10, visits=3, sd=0.3, slope_sd=1, missing=0.2)
    assert (np.diff(binary_profile(data, "y0", "1 + t", [3, 10, 100])) > 0.1).all()
    with pytest.raises(ModelError, match="Separation within subjects"):
        longmix.fit("y0 ~ arm + t + (1 + t | id)", data, family="binomial", quadrature=quadrature)


def test_one_extreme_covariate_under_a_random_slope_is_not_separation():
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(200), 10)
    x = rng.lognormal(size=2000)
    x[5] = 3000
    level, slope = rng.normal([-0.5, 0.3], [1, 0.5], (200, 2))[subject].T
    data = pd.DataFrame({"id": subject, "x": x, "y": 1 * (level + slope * x > rng.logistic(size=2000))})
    with pytest.warns(LongmixWarning, match="vast in some values of y"):
        longmix.fit("y ~ x + (x | id)", data, family="binomial", quadrature=9)
    whole = longmix.fit("y ~ x + (x | id)", data, family="binomial")
    table = whole.coefficients
    assert whole.converged and (abs(table["estimate"] - [-0.5, 0.3]) < 2 * table["se"]).all()
    assert [text[:20] for text in whole.warnings] == ["'x' lies far outside"]


def test_one_subject_who_changes_back_gives_a_fit_and_a_resample_without_them_fails():
    data = reached_a_stage()
    data.loc[data.index[data.id == 1][-1], "y0"] = 0
    fit = longmix.fit("y0 ~ t + (1 | id)", data, family="binomial")
    assert fit.converged
    assert fit.estimate.solution.refit(1.0 * (np.arange(fit.n_subjects) != 1)) is None
    assert fit.estimate.solution.refit(1.0 * (np.arange(fit.n_subjects) != 2)) is not None


@pytest.mark.parametrize("size", [1e5, 1e7, 1e11])
@pytest.mark.parametrize("shape", [4.0, 1000.0])
def test_vast_negbin_counts_equal_gamma(size, shape):
    data = cohort(12, ["gamma"], dispersion=shape)
    counts = data.assign(y0=(data.y0 * size * shape).round())
    found, gamma = (longmix.fit(FORMULA, counts, family=family) for family in ("negbin", "gamma"))
    assert found.converged
    assert found.loglik == pytest.approx(gamma.loglik, abs=0.01)
    for table in ("coefficients", "variances"):
        one, other = (getattr(fit, table)[["estimate", "se"]] for fit in (found, gamma))
        np.testing.assert_allclose(one, other, rtol=1e-3)
    np.testing.assert_allclose(found.fitted["quantile"], gamma.fitted["quantile"], atol=0.01)


def test_vast_counts_with_no_extra_noise_equal_poisson_or_are_sent_there():
    mean, rng = cohort(12, ["gamma"], dispersion=1e14), np.random.default_rng(2)
    counts = mean.assign(y0=rng.poisson(mean.y0 * 1e5))
    found, poisson = (longmix.fit(FORMULA, counts, family=family) for family in ("negbin", "poisson"))
    assert found.converged
    np.testing.assert_allclose(found.coefficients["se"][:2], poisson.coefficients["se"][:2], rtol=1e-4)
    with pytest.raises(ModelError, match=r'millions.*family="poisson"'):
        longmix.fit(FORMULA, mean.assign(y0=rng.poisson(mean.y0 * 1e8)), family="negbin")


def test_a_comparison_repeats_the_warning_and_shows_no_separated_estimate():
    data = with_sites("binomial", "c", 1)
    with pytest.warns(LongmixWarning):
        fits = {x: longmix.fit(f"y0 ~ {x} + (1 | id)", data, family="binomial") for x in ("t", "site")}
        summary = longmix.compare(fits).summary()
    assert summary.warnings[0].startswith("site: Separation in y0")
    assert summary.sections[-2].table["site"].tolist()[-1] == "separated"
