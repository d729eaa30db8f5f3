"""Precision weights. The mean of n values with weight n holds all that they say about the subject."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix import DataError, ModelError

FORMULA = "y ~ t + (1 + t | id)"


@pytest.fixture
def data(base):
    rng = np.random.default_rng(2)
    n = rng.integers(1, 20, len(base))
    level = 10 - 0.5 * base.t + rng.normal(size=40)[base.id] + rng.normal(0, 0.4, 40)[base.id] * base.t
    return base.assign(n=n, y=level + rng.normal(0, 2, len(base)) / np.sqrt(n), event=rng.random(240) < 0.4)


def estimates(fit):
    table = fit.variances.query("kind in ['variance', 'covariance']")["estimate"].to_numpy()
    return fit.coefficients["estimate"].to_numpy(), table[np.array([[0, 2], [2, 1]])], table[3]


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_the_likelihood_and_effects_are_the_dense_ones(data, family):
    recorded = data.assign(y=np.exp(data.y / 5)) if family == "lognormal" else data
    fit = longmix.fit(
        FORMULA, recorded.sample(frac=1, random_state=1), weights="n", method="ml", family=family
    )
    beta, g, variance = estimates(fit)
    y = np.log(recorded.y) if family == "lognormal" else data.y
    total, effects = -y.sum() * (family == "lognormal"), fit.subject_effects.set_index("subject")["estimate"]
    for subject, own in data.assign(y=y).groupby("id"):
        z = np.column_stack([np.ones(len(own)), own.t])
        v = z @ g @ z.T + np.diag(variance / own.n)
        total += stats.multivariate_normal(z @ beta, v).logpdf(own.y)
        assert effects[subject].to_numpy() == pytest.approx(g @ z.T @ np.linalg.solve(v, own.y - z @ beta))
    assert fit.loglik == pytest.approx(total, abs=1e-6)


@pytest.mark.parametrize("inference", ["satterthwaite", "kenward-roger", "robust"])
def test_weights_of_another_size_change_only_the_residual_variance(data, inference):
    one, ten = (
        longmix.fit(FORMULA, d, weights="n", inference=inference) for d in (data, data.eval("n = 10 * n"))
    )
    pd.testing.assert_frame_equal(one.coefficients, ten.coefficients, rtol=1e-5)
    pd.testing.assert_frame_equal(one.fitted, ten.fitted, rtol=1e-4, atol=1e-6)
    assert estimates(ten)[2] == pytest.approx(10 * estimates(one)[2], rel=1e-5)
    assert ten.loglik == pytest.approx(one.loglik, abs=1e-6)


def test_only_the_normal_outcome_of_a_mixed_model_is_weighted(data):
    options = {"family": {"event": "binomial"}, "structure": "independent", "quadrature": 9}
    data.loc[3, "n"] = np.nan
    joint = longmix.fit("y, event ~ t + (1 | id)", data, weights="n", **options)
    normal = longmix.fit("y ~ t + (1 | id)", data, weights="n", method="ml")
    binary = longmix.fit("event ~ t + (1 | id)", data, family="binomial", quadrature=9)
    assert joint.loglik == pytest.approx(normal.loglik + binary.loglik, abs=1e-4)
    ours = joint.subject_effects.query("outcome == 'y'")["estimate"].to_numpy()
    assert ours == pytest.approx(normal.subject_effects["estimate"].to_numpy(), abs=1e-3)


def test_forecasts_weigh_the_history_and_the_measurement(data):
    fit = longmix.fit(FORMULA, data, weights="n")
    past = pd.DataFrame({"id": "new", "t": [1.0, 2.0], "y": [12.0, 11.0], "n": [4, 1]})
    rows = pd.DataFrame({"id": "new", "t": 3.0, "n": [1, 1e9]})
    level = fit.predict(rows.drop(columns="n"), history=past)
    spelled = fit.predict(rows, history=past.iloc[[0, 0, 0, 0, 1]].assign(n=1, y=[11, 13, 11.5, 12.5, 11]))
    assert level["estimate"].to_numpy() == pytest.approx(spelled["estimate"].to_numpy())
    measured = fit.predict(rows, history=past, interval="observation").eval("upper - lower")
    assert measured[1] == pytest.approx(level.eval("upper - lower")[1], rel=1e-6)
    assert measured[0] > 2 * 1.96 * np.sqrt(estimates(fit)[2])
    with pytest.raises(DataError, match="depends on 'n'"):
        fit.predict(rows.drop(columns="n"), history=past, interval="observation")
    with pytest.raises(DataError, match="no column 'n'"):
        fit.predict(rows, history=past.drop(columns="n"))


def test_simulated_cohorts_keep_the_weights_and_their_spread(data):
    fit = longmix.fit(FORMULA, data, weights="n")
    truth = longmix.scenario(fit)
    again = longmix.fit(truth.formula, truth.simulate(4000, seed=1), **truth.options)
    assert estimates(again)[2] == pytest.approx(estimates(fit)[2], rel=0.04)
    assert again.fitted["standardised"].std() == pytest.approx(1, abs=0.02)


def test_a_saved_model_and_the_report_keep_them(data, tmp_path):
    fit = longmix.fit(FORMULA, data, weights="n")
    fit.save(tmp_path / "whole", include_data=True)
    fit.save(tmp_path / "bare")
    for loaded in (longmix.load(tmp_path / "whole"), longmix.load(tmp_path / "bare", data=data[::-1])):
        assert loaded.subject_effects["estimate"].abs().sum() == pytest.approx(
            fit.subject_effects["estimate"].abs().sum()
        )
    with pytest.raises(DataError, match="not the data"):
        longmix.load(tmp_path / "bare", data=data.assign(n=1))
    page = fit.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "divided by its weight, n" in page and "divided by its weight, n" in str(fit.summary())


def test_fits_with_other_weights_are_ranked_and_not_tested(data):
    fits = {
        "plain": longmix.fit("y ~ t + (1 | id)", data),
        "weighted": longmix.fit(FORMULA, data, weights="n"),
    }
    table = longmix.compare(fits)
    assert table.index[0] == "weighted" and table["p"].isna().all()


def test_bad_weights_are_named(data):
    with pytest.raises(DataError, match=r"must be positive.*row"):
        longmix.fit(FORMULA, data.assign(n=data.n - 1), weights="n")
    with pytest.raises(DataError, match="labels"):
        longmix.fit(FORMULA, data.assign(n=np.resize(["a", "b"], 240)), weights="n")
    with pytest.raises(ModelError, match="name of a column"):
        longmix.fit(FORMULA, data, weights=data.n)
    with pytest.raises(ModelError, match="gaussian and lognormal"):
        longmix.fit("event ~ t + (1 | id)", data, family="binomial", weights="n")
