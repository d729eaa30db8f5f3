import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix import ModelError
from longmix.results.completion import Completion
from longmix.results.likelihood_summary import record


@pytest.fixture(scope="module")
def data():
    data = longmix.simulate("mmrm", 150, seed=2)
    data = data[data.groupby("id")["id"].transform("size") == 4]
    return data.assign(week=data["visit"].str[5:].astype(int))


def words(fit):
    return " ".join(str(fit.summary()).split())


def test_with_complete_data_each_arm_has_its_sample_covariance(data):
    fit = longmix.fit("change ~ arm * visit + us(visit | arm / id)", data, inference="kenward-roger")
    tables = {own.heading: own.table for own in fit.summary().sections}
    for place, (arm, rows) in enumerate(data.groupby("arm")):
        wide = rows.pivot(index="id", columns="visit", values="change")
        np.testing.assert_allclose(fit.visit_covariance.loc["change", arm], wide.cov(), rtol=1e-4)
        np.testing.assert_allclose(
            record(fit.estimate)["visit_covariance"][place]["covariance"], wide.cov(), rtol=1e-4
        )
        shown = tables[f"Covariance over visits: change in {arm}"]
        np.testing.assert_allclose(shown["sd"], wide.std(), rtol=1e-4)
        np.testing.assert_allclose(shown["(1)"][1:], wide.corr().iloc[1:, 0], atol=0.0051)
    assert not fit.singular and "ddfm=kr(linear)" in words(fit)


def test_the_spread_has_its_intercept_where_the_columns_are_zero(data):
    """Moving a column's origin to its mean must move the intercept along the line, to the variance that is stored."""
    rows = data.assign(centred=data["week"] - data["week"].mean())
    fit, centred = (
        longmix.fit("change ~ visit + (1 | id)", rows, sigma=f"~ {x}") for x in ("week", "centred")
    )
    (intercept, slope), variance = fit.spread["estimate"], fit.variances.query("level == 'residual'").iloc[0]
    assert intercept + slope * data["week"].mean() == pytest.approx(np.log(variance["estimate"]) / 2)
    assert centred.spread["se"][0] == pytest.approx(variance["se"] / variance["estimate"] / 2, rel=1e-4)
    assert "at its mean" in words(fit)


def test_the_spread_of_two_groups_has_the_errors_of_two_log_sds():
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(
        {"id": np.arange(900) // 3, "visit": np.arange(900) % 3, "late": np.arange(900) >= 600}
    )
    rows["y"] = rng.normal(size=900) * np.where(rows["late"], 3, 1.5)
    table = longmix.fit("y ~ late + ar1(factor(visit) | id)", rows, sigma="~ late").spread
    sds = np.log(rows.groupby("late")["y"].std().to_numpy())
    assert table["estimate"].tolist() == pytest.approx([sds[0], sds[1] - sds[0]], abs=0.005)
    assert table["se"].tolist() == pytest.approx(np.sqrt([1 / 1200, 1 / 1200 + 1 / 600]), rel=0.02)


def test_a_covariance_on_its_boundary_is_singular(tmp_path):
    """Each subject has two of three visits, whose correlations no one matrix can have."""
    rng = np.random.default_rng(3)
    first = rng.normal(size=150)
    second = np.where(np.arange(150) % 3 == 2, -0.8, 0.8) * first + 0.6 * rng.normal(size=150)
    visits = np.array([[0, 1], [1, 2], [0, 2]])[np.arange(150) % 3].ravel()
    rows = pd.DataFrame(
        {"id": np.arange(300) // 2, "t": visits, "y": np.column_stack([first, second]).ravel()}
    )
    for structure in ("us", "toep"):
        fit = longmix.fit(f"y ~ 1 + {structure}(factor(t) | id)", rows)
        assert fit.converged and fit.singular and "has rank 2 of 3" in words(fit)
        fit.save(tmp_path / "model")
        assert longmix.load(tmp_path / "model").singular


def test_residuals_that_are_tied_in_time_are_plotted_as_independent_normals():
    fit = longmix.fit(longmix.preset("mmrm").formula, longmix.simulate("mmrm", 1500, seed=1))
    values = Completion.of(fit.estimate, 0).residuals(0)
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.04


def test_a_report_describes_a_model_with_no_random_term(data, tmp_path):
    fit = longmix.fit("change ~ arm * visit + ar1h(visit | id)", data, sigma="~ sex")
    page = fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    for text in (
        "Adjusted means by visit",
        "mixed model for repeated measures",
        "was heterogeneous first-order",
        "cov(",
    ):
        assert text in page
    assert "<var>G</var>" not in page
    with pytest.raises(ModelError, match="needs random effects"):
        fit.plot("effects")


def chi_square_interval(values):
    df = values.count() - 1
    return values.var() * df / stats.chi2.ppf([0.975, 0.025], df)


def test_a_variance_of_a_small_group_has_the_interval_of_its_own_subjects(data, tmp_path):
    few = data["id"].isin(data["id"].unique()[:12])
    data = data.assign(size=np.where(few, "few", "many"))
    fit = longmix.fit("change ~ size * visit + us(visit | size / id)", data)
    expected = [chi_square_interval(own) for _, own in data.groupby(["size", "week"])["change"]]
    fit.save(tmp_path / "model.longmix")
    for own in (fit, longmix.load(tmp_path / "model.longmix")):
        found = own.variances.query("kind == 'variance'")[["lower", "upper"]]
        np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("together", "options", "alone"),
    [
        ("change ~ size + (1 | gr(id, by = size))", {"sigma": "~ size"}, "change ~ 1 + (1 | id)"),
        ("change ~ size + ar1(visit | size / id)", {}, "change ~ 1 + ar1(visit | id)"),
        ("change ~ size + sp_exp(week | size / id)", {}, "change ~ 1 + sp_exp(week | id)"),
        (
            "rare, week ~ 1 + (1 | id)",
            {"structure": "independent", "correlated_residuals": False},
            "rare ~ 1 + (1 | id)",
        ),
    ],
)
def test_subjects_who_say_nothing_of_a_variance_leave_its_interval_alone(data, together, options, alone):
    few = data["id"].isin(data["id"].unique()[:12])
    data = data.assign(size=np.where(few, "few", "many"), rare=data["change"].where(few))
    found, expected = (
        own.variances.loc[0, ["estimate", "lower", "upper"]].to_numpy(float)
        for own in (longmix.fit(together, data, **options), longmix.fit(alone, data[few]))
    )
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_variance_of_a_visit_that_few_attend_has_a_wide_interval():
    """The first visit says next to nothing of the second, whose 15 values then stand alone."""
    first, second = np.random.default_rng(0).normal(size=(2, 200))
    slope, intercept = np.polyfit(first[:15], second[:15], 1)
    late = pd.DataFrame({"id": range(15), "visit": "2", "y": (second - intercept - slope * first)[:15]})
    data = pd.concat([pd.DataFrame({"id": range(200), "visit": "1", "y": first}), late])
    found = longmix.fit("y ~ visit + us(visit | id)", data).variances.loc[1, ["lower", "upper"]]
    np.testing.assert_allclose(found.to_numpy(float), chi_square_interval(late["y"]), rtol=1e-4)
