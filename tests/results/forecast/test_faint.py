"""Beside a process, a measurement error or a process estimated as zero is not known to be zero."""

import numpy as np
import pandas as pd
import pytest

import longmix

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
WALK = "y ~ t + (1 | id) + brownian(t | id)"
EVENT = {"event": "Surv(exit, died) ~ value(y)", "time": "t", "baseline": "weibull"}


def frame(rng, y, **more):
    who, t = np.divmod(np.arange(y.size), y.shape[1])
    followed = {"exit": rng.uniform(6, 9, len(y))[who], "died": who // 2 % 2}
    columns = {name: own.ravel() for name, own in (more | {"y": y}).items()}
    return pd.DataFrame({"id": who, "t": t * 1.0, "arm": who % 2, "centre": who // 5} | followed | columns)


def extreme(kind):
    """Smoother than any process with an error, or rougher than an error alone."""
    rng = np.random.default_rng(0)
    steps = rng.normal(size=(40, 7))
    own = (steps[:, 1:] + steps[:, :-1]).cumsum(axis=1) if kind == "smooth" else np.diff(steps)
    return frame(rng, own + 2 * rng.normal(size=(40, 1)), w=rng.normal(size=(40, 6)) + steps[:, :1])


@pytest.mark.parametrize(("step", "error"), [(1, 0.25), (0.2, 1)])
def test_slopes_cover_when_a_variance_is_estimated_as_zero(step, error):
    hits = []
    for rng in map(np.random.default_rng, range(200)):
        true = (rng.normal(size=(45, 5)) * [1.5, step, step, step, step]).cumsum(axis=1)
        fit = longmix.fit(WALK, frame(rng, rng.normal(true, error)))
        if (fit.variances.query("level != 'subject'").estimate == 0).any():
            found, slope = fit.subject_slopes("t", force=True), (true[:, -1] - true[:, 0]) / 4
            hits.append(np.mean((found.lower < slope) & (slope < found.upper)))
        if len(hits) == 10:
            break
    assert np.mean(hits) > 0.9


def test_a_step_is_one_standard_error_by_the_dense_information():
    estimate = longmix.fit(WALK, extreme("jagged")).estimate
    point, steps, t = estimate.point, estimate.faint.steps, np.arange(6.0)
    parts = np.array([np.minimum.outer(t, t), np.ones((6, 6)), np.eye(6)])
    names = ("brownian_variance_0", "effect_scale", "residual_scale")
    each = np.linalg.solve(np.tensordot([point.arrays[name].item() for name in names], parts, 1), parts)
    covariance = np.linalg.inv(40 / 2 * np.einsum("aij,bji->ab", each, each))
    # The filter's information depends on the values, which here are not from the model.
    found = [steps.arrays[name].item() for name in names]
    assert found == pytest.approx(covariance[0] / np.sqrt(covariance[0, 0]), rel=0.25, abs=0.005)


def test_a_rate_of_zero_is_drawn_as_a_half_normal_with_that_error():
    estimate = longmix.fit("y ~ t + ou(t | id)", extreme("jagged")).estimate
    variance, error = (estimate.point.arrays[name].item() for name in ("ou_variance_0", "residual_scale"))
    t = np.arange(6.0)
    parts = np.array([-variance * np.abs(t - t[:, None]), np.ones((6, 6)), np.eye(6)])
    each = np.linalg.solve(variance + error * np.eye(6), parts)
    se = np.sqrt(np.linalg.inv(40 / 2 * np.einsum("aij,bji->ab", each, each))[0, 0])
    drawn = estimate.sample(4000, np.random.default_rng(0)).arrays["ou_rate_0"]
    assert np.quantile(drawn, [0.38, 0.95]) == pytest.approx([0.5 * se, 2 * se], rel=0.25)


@pytest.mark.parametrize(
    ("kind", "formula", "options"),
    [
        ("smooth", WALK, {}),
        ("smooth", WALK, {"sigma": "~ arm"}),
        ("smooth", f"{WALK} + (1 | centre)", {}),
        ("smooth", (WALK, "w ~ t + (1 | id)"), {}),
        ("smooth", "y ~ t + ou(t | id)", {}),
        ("smooth", "y ~ t + (1 | id) + ou(t | id)", EVENT),
        ("jagged", "y ~ t + (1 | id) + ou(t | id)", {"sigma": "~ arm"}),
        ("smooth", "y ~ t + (1 | id) + brownian(t | arm / id)", {}),
        ("jagged", "y ~ t + (1 | id) + ibm(t | id)", {}),
        ("jagged", "y ~ t + ou(t | id)", {}),
    ],
)
def test_the_doubt_is_kept_in_any_model_and_is_saved(kind, formula, options, tmp_path):
    fit = longmix.fit(formula, data := extreme(kind), **options)
    assert fit.estimate.faint
    asked = {"history": data[:12], "outcome": "y", "force": True}
    slopes = fit.subject_slopes("t", **asked)
    assert slopes.se.between(0.02, 0.5).all()
    fit.save(tmp_path / "model")
    loaded = longmix.load(tmp_path / "model", data if "centre" in formula else None)  # a file blurs centres
    pd.testing.assert_frame_equal(loaded.subject_slopes("t", **asked), slopes)
    asked |= {"below": -2, "end": 8, "draws": 100}
    pd.testing.assert_frame_equal(loaded.crossing("t", **asked), fit.crossing("t", **asked))


@pytest.mark.parametrize("kind", ["smooth", "jagged"])
def test_the_doubt_follows_the_units(kind):
    data, formula = extreme(kind), "y ~ t + (1 | id) + ou(t | id)"
    errors = [
        longmix.fit(formula, own).subject_slopes("t", force=True).se
        for own in (data, data.assign(t=365 * data.t, y=88 * data.y))
    ]
    assert errors[1].to_numpy() == pytest.approx(errors[0].to_numpy() * 88 / 365, rel=1e-3)


def test_an_error_of_zero_in_some_rows_only_is_refused(tmp_path):
    for rng in map(np.random.default_rng, range(20)):
        true = rng.normal(size=(40, 6)).cumsum(axis=1)
        data = frame(rng, rng.normal(true, np.arange(40)[:, None] % 2))
        fit = longmix.fit(WALK, data, sigma="~ arm")
        if fit.estimate.point.arrays["spread_0"] > 3:  # the arms' SDs differ twentyfold
            break
    fit.save(tmp_path / "model")
    for model in (fit, longmix.load(tmp_path / "model")):
        with pytest.raises(longmix.LongmixError, match=r"some rows at or near zero.*longmix\.sample"):
            model.subject_slopes("t", history=data[:6])
        with pytest.raises(longmix.LongmixError, match="some rows at or near zero"):
            model.predict(data[5:6], history=data[:5])
        model.predict(data[5:6], history=data[:5], force=True)
        found = model.predict(data[5:6], history=data[:5], interval="observation")
        assert found.lower.item() < data.y[5] < found.upper.item()


def test_a_formula_for_sigma_has_no_estimates_where_it_scales_an_error_of_zero(tmp_path):
    fit = longmix.fit(WALK, extreme("smooth"), sigma="~ arm")
    fit.save(tmp_path / "fit.longmix")
    for own in (fit, longmix.load(tmp_path / "fit.longmix")):
        assert own.spread[["estimate", "se", "p"]].isna().all(axis=None)
        assert list(own.variances.query("level == 'spread'").note) == ["a variance is zero"]
    assert longmix.fit(WALK, extreme("jagged"), sigma="~ arm").spread.se.notna().all()


@pytest.mark.parametrize("formula", ["y ~ t + ou(t | id)", "y ~ t + (1 | id) + ou(t | arm / id)"])
def test_slopes_cover_when_a_range_is_estimated_as_infinite(formula):
    hits = []
    for rng in map(np.random.default_rng, range(60)):
        steps = np.where(np.arange(60)[:, None] % 2 * ("arm" in formula), 1.0, 0.15) * np.ones(5)
        steps[:, 0] = 1.5
        true = rng.normal(0, steps).cumsum(axis=1)
        fit = longmix.fit(formula, frame(rng, rng.normal(true, 0.8)))
        if np.isinf(fit.variances.query("kind == 'range'").estimate.iloc[0]):
            found, slope = fit.subject_slopes("t", force=True), (true[:, -1] - true[:, 0]) / 4
            hits.append(np.mean(((found.lower < slope) & (slope < found.upper))[::2]))
        if len(hits) == 4:
            break
    assert np.mean(hits) > 0.9


def test_the_doubt_does_not_follow_the_units_of_the_weights():
    data = extreme("smooth")
    errors = [
        longmix.fit(WALK, data.assign(k=unit * (1 + data.t)), weights="k").estimate.widened.residuals.scale
        / unit
        for unit in (1, 1e-6)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)


def test_a_formula_for_sigma_has_no_estimates_where_its_error_is_just_above_zero():
    fit = longmix.fit((WALK, "w ~ t + (1 | id)"), extreme("smooth"), sigma="~ arm")
    assert fit.spread.estimate.isna().tolist() == [True, True, False, False]
