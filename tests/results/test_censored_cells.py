"""What a fit with censored cells goes on to do."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from assays import markers, reported
from scipy import special, stats

import longmix
from longmix.errors import DataError, ModelError
from longmix.fitting.dispatch import require_plannable

FORMULA, LIMIT = "y ~ arm + t + (1 | id)", 1.5
TRUE = markers(1, subjects=400)
DATA = TRUE.assign(y=reported(TRUE.y, LIMIT))
AHEAD = pd.DataFrame({"id": ["new"], "t": 2.0, "arm": 0})


@cache
def fitted(censored=True):
    return longmix.fit(FORMULA, DATA if censored else TRUE)


def visits(*cells, who="new"):
    return pd.DataFrame({"id": who, "t": np.arange(len(cells)) / 2, "arm": 0, "y": cells})


def test_the_summary_and_methods_count_the_cells():
    fit, count = fitted(), int((TRUE.y < LIMIT).sum())
    text = " ".join(str(fit.summary()).split())
    assert f"modelled as censored: {count} below a limit" in text and "Fitted by maximum likelihood" in text
    assert fit.n_observations == 2000 and fit.checks.passed.all()


@pytest.mark.parametrize("censored", [True, False])
@pytest.mark.parametrize("cells", [("<1.5", "<1.5", "<1.5"), (2.2, ">3", "<1.5")])
def test_a_forecast_from_a_censored_history_equals_a_dense_integral(censored, cells):
    fit = fitted(censored)
    point, b = fit.estimate.point, np.linspace(-7, 7, 4001)
    sigma, logs = (
        point.residuals.scale[0, 0] ** 0.5,
        stats.norm.logpdf(b, 0, point.effects.scale[0, 0] ** 0.5),
    )
    for j, cell in enumerate(map(str, cells)):
        u = (float(cell.lstrip("<>")) - point.coefficients @ [1, 0, j / 2] - b) / sigma
        logs += {"<": stats.norm.logcdf, ">": stats.norm.logsf}.get(cell[0], stats.norm.logpdf)(u)
    weights, level = special.softmax(logs), point.coefficients @ [1, 0, 2] + b
    expected = np.interp([0.5, 0.025, 0.975], weights.cumsum(), level)
    found = fit.predict(AHEAD, history=visits(*cells), below=0.5, draws=40_000)
    np.testing.assert_allclose(found[["estimate", "lower", "upper"]].iloc[0], expected, atol=0.04)
    assert found.probability[0] == pytest.approx(weights @ (level < 0.5), abs=0.01)


@pytest.mark.parametrize("centres", ["", " + (1 | site)"])
def test_a_censored_subjects_error_is_the_distance_of_their_effect_from_its_mode(centres):
    data = markers(3, subjects=300, sigma=0.25).assign(site=lambda own: own.id // 30)
    data["y"] += 0.3 * np.random.default_rng(0).normal(size=10)[data.site] * bool(centres)
    fit = longmix.fit(FORMULA + centres, data.assign(y=reported(data.y, LIMIT)))
    point, table, b = fit.estimate.point, fit.subject_effects, np.linspace(-7, 7, 2001)
    variance = fit.variances.query("level == 'subject'").estimate.item()
    level = np.column_stack([np.ones(len(data)), data.arm, data.t]) @ point.coefficients
    level += fit.centre_effects.estimate.to_numpy()[data.site] if centres else 0.0
    logs = stats.norm.logcdf(LIMIT, level[:, None] + b, point.residuals.scale[0, 0] ** 0.5)
    weights = special.softmax(logs.reshape(300, 5, -1).sum(axis=1) - b**2 / variance / 2, axis=1)
    expected = np.sqrt((weights * (b - table.estimate.to_numpy()[:, None]) ** 2).sum(axis=1))
    # These leave out the small errors of the coefficients and of the centres.
    beyond = (data.y < LIMIT).groupby(data.id).all().to_numpy()
    np.testing.assert_allclose(table.se[beyond], expected[beyond], rtol=0.1 if centres else 0.05)


def test_no_forecast_depends_on_who_else_is_censored():
    fit, histories = (
        fitted(),
        [visits(2.0, 1.7, who="a"), visits("<1.5", 1.7, who="b"), visits(">2", 3, who="c")],
    )
    rows = pd.concat([AHEAD.assign(id=who) for who in "abc"], ignore_index=True)
    together = fit.predict(rows, history=pd.concat(histories))
    apart = pd.concat(fit.predict(rows.iloc[[j]], history=own) for j, own in enumerate(histories))
    pd.testing.assert_frame_equal(together, apart)
    together = fit.crossing("t", below=0.5, history=pd.concat(histories[::-1]), end=9)
    apart = pd.concat(
        (fit.crossing("t", below=0.5, history=own, end=9) for own in histories[::-1]), ignore_index=True
    )
    pd.testing.assert_frame_equal(together, apart)


def test_slopes_and_crossings_know_that_a_limit_is_not_a_value():
    data = markers(2, subjects=150, slope_sd=0.6)
    fit = longmix.fit("y ~ t + (1 + t | id)", data.assign(y=reported(data.y, 1.0)))
    past = pd.concat([visits(2.5, 1.6, "<1", "<1", who="a"), visits(2.5, 1.6, 1.0, 1.0, who="b")])
    slopes = fit.subject_slopes("t", history=past)
    assert slopes.estimate[0] < slopes.estimate[1] - 0.2 and slopes.se[0] > slopes.se[1]
    times = fit.crossing("t", below=-0.5, history=past, end=20)
    assert times.estimate[0] < times.estimate[1]


def test_histories_that_cannot_be_used_are_refused():
    serial = longmix.fit(FORMULA, TRUE.iloc[:200], sigma="~ arm")
    with pytest.raises(DataError, match=r"censored value in row 2\. A likelihood fit cannot"):
        serial.predict(AHEAD, history=visits(2.0, "<1.5"))
    joint = longmix.fit("y, w ~ arm + t + (1 | id)", TRUE.iloc[:200])
    with pytest.raises(DataError, match=r"censored at one visit, in row 2.*correlated_residuals=False"):
        joint.predict(AHEAD, history=visits(2.0, "<1.5").assign(w=[">2", "<1"]))


def test_residuals_are_marked_and_quantile_residuals_are_standard_normal():
    data = TRUE.assign(y=reported(TRUE.y, LIMIT, 3.5))
    table = longmix.fit("y, w ~ arm + t + (1 | id)", data).residuals
    own, other = (table[table.outcome == name] for name in "yw")
    assert (
        own.censored.tolist() == np.select([TRUE.y < LIMIT, TRUE.y > 3.5], ["below", "above"], "no").tolist()
    )
    assert set(other.censored) == {"no"}
    np.testing.assert_allclose(own.conditional, TRUE.y.clip(LIMIT, 3.5) - own.fitted.to_numpy(), atol=1e-12)
    assert stats.kstest(own["quantile"], "norm").pvalue > 0.01
    assert "censored" not in fitted(False).residuals


def test_the_checks_still_find_a_wrong_curve():
    bent = TRUE.y + 1.2 * (TRUE.t - 1) ** 2
    checks = longmix.fit(FORMULA, TRUE.assign(y=reported(bent, 2.0))).checks
    assert not checks.set_index("check").passed["curve"]


@pytest.mark.parametrize(
    ("kind", "options", "count"),
    [
        ("trajectories", {}, (TRUE.y[:200] < LIMIT).sum()),
        ("residuals", {}, (TRUE.y[:200] < LIMIT).sum()),
        ("forecast", {"history": visits(2.0, "<1.5", ">1")}, 2),
    ],
)
def test_plots_mark_each_censored_cell(kind, options, count):
    axes = longmix.fit(FORMULA, DATA.iloc[:200]).plot(kind, **options).axes[0]
    assert sum(len(own.get_offsets()) for own in axes.collections if own.get_label() == "censored") == count


def test_simulated_cohorts_have_the_same_limits():
    cohort = longmix.simulate(fitted(), subjects=400, seed=1)
    typed = cohort.y.map(lambda cell: isinstance(cell, str))
    assert set(cohort.y[typed]) == {"<1.5"} and cohort.y[~typed].min() >= LIMIT
    assert typed.mean() == pytest.approx((TRUE.y < LIMIT).mean(), abs=0.06)
    again = longmix.fit(FORMULA, cohort).coefficients
    assert (abs(again.estimate - fitted().coefficients.estimate) < 3.5 * again.se).all()


def test_validation_scores_what_the_assay_reports():
    validated = fitted().validate("t", start=1, seed=1)
    forecasts = validated.forecasts
    assert forecasts.lower.min() == forecasts.observed.min() == LIMIT
    assert stats.kstest(forecasts.query("model == 'model' and ahead == 1").place, "uniform").pvalue > 0.01


def test_comparisons_and_resampling():
    data = DATA.iloc[:300]
    large, small = (longmix.fit(own, data) for own in (FORMULA, "y ~ t + (1 | id)"))
    test = longmix.bootstrap_test(small, large, 60, seed=1, workers=1, progress=False)
    assert test.chi2 == pytest.approx(2 * (large.loglik - small.loglik), abs=1e-6)
    assert np.mean(test.draws) == pytest.approx(1, abs=0.55)
    errors = large.bootstrap(100, seed=1, workers=1, progress=False).coefficients.se
    np.testing.assert_allclose(errors, large.coefficients.se, rtol=0.3)
    with pytest.raises((DataError, ModelError), match="same values as censored"):
        longmix.compare({"model": large, "limit": longmix.fit(FORMULA, data, censored="limit")})


def test_a_saved_model_keeps_its_flags(tmp_path):
    data = TRUE.assign(y=TRUE.y.clip(LIMIT), blq=TRUE.y < LIMIT).iloc[:300]
    fit, path = longmix.fit(FORMULA, data, censored={"y": "below:blq"}), tmp_path / "model"
    assert fit.loglik == longmix.fit(FORMULA, DATA.iloc[:300]).loglik
    fit.save(path, include_data=True)
    pd.testing.assert_frame_equal(longmix.load(path).residuals, fit.residuals)
    fit.save(path)
    history = visits(2.0, 1.5).assign(blq=[False, True])
    loaded = longmix.load(path)
    assert str(loaded) == str(fit)
    pd.testing.assert_frame_equal(loaded.predict(AHEAD, history=history), fit.predict(AHEAD, history=history))
    pd.testing.assert_frame_equal(longmix.load(path, data).residuals, fit.residuals)
    with pytest.raises(DataError, match="a value of an outcome differs"):
        longmix.load(path, data.assign(blq=False))


def test_a_forecast_in_a_new_centre_adds_the_centres_variance():
    data = TRUE.assign(site=TRUE.id // 4)
    shifted = data.y + np.random.default_rng(0).normal(size=100)[data.site]
    fit = longmix.fit(f"{FORMULA} + (1 | site)", data.assign(y=shifted))
    point, b = fit.estimate.point, np.linspace(-8, 8, 4001)
    chance = stats.norm.logcdf(LIMIT, point.coefficients[0] + b, point.residuals.scale[0, 0] ** 0.5)
    weights = special.softmax(chance + stats.norm.logpdf(b, 0, point.effects.scale.trace() ** 0.5))
    found = fit.predict(AHEAD.assign(site=-1), history=visits("<1.5").assign(site=-1), draws=20_000)
    assert found["mean"][0] == pytest.approx(point.coefficients @ [1, 0, 2] + weights @ b, abs=0.03)


def test_a_model_saved_without_its_rows_still_knows_that_it_was_censored(tmp_path):
    fitted().save(tmp_path / "model")
    with pytest.raises(ModelError, match="cannot be sized from a model with the censored values of y"):
        require_plannable(longmix.load(tmp_path / "model").estimate)
