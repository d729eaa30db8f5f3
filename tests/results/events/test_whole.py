"""A joint fit's answers, and its place in everything else that a fit does."""

import re
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from event_oracle import LINE, VALUE, cohort

import longmix
from longmix.errors import DataError, ModelError
from longmix.results import likelihood_summary
from longmix.results.assumptions.advice import Advice

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
DATA = cohort(3)
COMPETING = [f"Surv(exit, cause == '{cause}') ~ age + value(y)" for cause in ("death", "graft")]


def joint(event=VALUE, data=DATA, formula=LINE, **options):
    return longmix.fit(formula, data, event=event, **{"baseline": "weibull"} | options)


@pytest.fixture(scope="module")
def fit():
    return joint()


@pytest.fixture(scope="module")
def rivals():
    return joint(COMPETING, baseline="spline")


def test_the_table_of_hazards(fit):
    table = fit.hazards
    assert list(table) == ["event", "term", "estimate", "se", "ratio", "lower", "upper", "p"]
    assert table[["event", "term"]].to_numpy().tolist() == [["died", "arm"], ["died", "value(y)"]]
    np.testing.assert_allclose(np.log(table["upper"]), table["estimate"] + 1.959964 * table["se"], rtol=1e-6)
    narrower = joint(confidence=0.8).hazards
    np.testing.assert_allclose(
        np.log(narrower["lower"]), table["estimate"] - 1.281552 * table["se"], rtol=1e-5
    )
    assert fit.aic == pytest.approx(-2 * fit.loglik + 2 * (4 + 3 + 1 + 2 + 2))


def test_covariates_come_before_associations():
    assert list(joint("Surv(exit, died) ~ value(y) * factor(arm) + age").hazards["term"]) == [
        "factor(arm)1",
        "age",
        "value(y)",
        "value(y):factor(arm)1",
    ]


def test_the_summary_shows_the_markers_alone(fit):
    plain, record = longmix.fit(LINE, DATA).coefficients, likelihood_summary.record(fit.estimate)
    alone = pd.DataFrame(record["markers_alone"])
    np.testing.assert_allclose(alone[["alone", "se_alone"]], plain[["estimate", "se"]], rtol=1e-6)
    text = str(fit.summary())
    assert "Hazard of died" in text and "What the markers alone would give" in text
    assert "leaving" not in set(fit.checks["check"])


def test_with_no_association_the_two_parts_are_separate():
    apart, markers = (
        joint("Surv(exit, died) ~ 1", baseline="piecewise", baseline_knots=[]),
        longmix.fit(LINE, DATA, method="ml"),
    )
    each = DATA.groupby("id").first()
    events, rate = each["died"].sum(), each["died"].sum() / each["exit"].sum()
    assert apart.loglik == pytest.approx(markers.loglik + events * (np.log(rate) - 1), abs=1e-5)
    assert apart.hazards.empty
    assert apart.risk(DATA.head(1), start=1, horizon=2)["probability"].item() == pytest.approx(
        -np.expm1(-2 * rate), abs=1e-5
    )


def test_slopes_are_those_of_the_joint_fit(fit):
    beta = fit.coefficients["estimate"].to_numpy()
    assert fit.slopes("t", start=0, end=4, at={"arm": 0})["estimate"].item() == pytest.approx(beta[1])


def test_compare_tests_nested_hazards(fit):
    none = joint("Surv(exit, died) ~ arm")
    table = longmix.compare(
        {"none": none, "value": fit, "slope": joint("Surv(exit, died) ~ arm + age + slope(y)")}
    )
    assert table.loc["value", ["against", "df", "test"]].tolist() == ["none", 1, "chi-square"]
    assert table.loc["value", "chi2"] == pytest.approx(2 * (fit.loglik - none.loglik))
    assert table.loc["slope", ["against", "df"]].tolist() == ["none", 2]
    spline = longmix.compare({"weibull": fit, "spline": joint(baseline="spline")})
    assert spline["against"].isna().all()


def test_compare_needs_the_same_events(fit):
    with pytest.raises(ModelError, match="covers died, and that of the other no event"):
        longmix.compare({"a": fit, "b": longmix.fit(LINE, DATA, method="ml")})
    with pytest.raises(ModelError, match="their events differ"):
        longmix.compare({"a": fit, "b": joint("Surv(exit, cause == 'death') ~ value(y)")})


def test_a_refit_is_the_fit_of_the_subjects_drawn(fit):
    weights = np.random.default_rng(0).multinomial(120, np.full(120, 1 / 120))
    drawn = pd.concat(
        [DATA[DATA["id"] == i].assign(id=f"{i}-{j}") for i in range(120) for j in range(weights[i])]
    )
    again = joint(data=drawn).hazards
    found = fit.estimate.solution.refit(weights.astype(float)).others["hazard_0"]
    assert (np.abs(found - again["estimate"]) < 0.01 * again["se"]).all()


def test_the_bootstrap_covers_the_hazards(fit):
    found = fit.bootstrap(60, seed=1, workers=1, progress=False)
    np.testing.assert_allclose(found.hazards["se"], fit.hazards["se"], rtol=0.35)
    assert "Log hazard ratios" in str(found)
    limits = found.hazards[["ratio", "ratio_lower", "ratio_upper"]]
    np.testing.assert_allclose(limits, fit.hazards[["ratio", "lower", "upper"]], rtol=0.3)


def test_no_risk_depends_on_other_patients(rivals):
    together = rivals.risk(
        DATA[DATA["id"] < 30].sample(frac=1, random_state=0), start=2, horizon=[1, 30], draws=100
    )
    alone = rivals.risk(DATA[DATA["id"] == 7], start=2, horizon=[1, 30], draws=100)
    pd.testing.assert_frame_equal(together[together["subject"] == 7].reset_index(drop=True), alone, rtol=1e-7)
    assert (together.groupby(["subject", "horizon"])["probability"].sum() <= 1 + 1e-12).all()
    assert (
        (together["lower"] <= together["upper"]) & (together["extrapolated"] == (together["horizon"] == 30))
    ).all()


def test_a_risk_ignores_later_visits_and_the_event(fit):
    rows = DATA[DATA["id"] == DATA["id"].value_counts().idxmax()]
    expected = fit.risk(rows[rows["t"] <= 2].drop(columns=["exit", "died"]), start=2, horizon=2, draws=0)
    spoiled = rows.assign(
        y=rows["y"].where(rows["t"] <= 2, -999.0), arm=rows["arm"].where(rows["t"] <= 2, 7), died=1, exit=0.1
    )
    pd.testing.assert_frame_equal(fit.risk(spoiled, start=2, horizon=2, draws=0), expected)
    fitted = fit.risk(start=2, horizon=2, draws=0).set_index("subject")
    assert fitted.loc[rows["id"].iloc[0], "probability"] == pytest.approx(expected["probability"].item())
    assert set(fitted.index) == set(DATA.loc[DATA["exit"] > 2, "id"])


def test_nobody_is_at_risk_before_entry():
    data = DATA.assign(entry=DATA["exit"] * 0.3 * DATA["arm"])
    found = joint("Surv(entry, exit, died) ~ value(y)", data).risk(start=1, horizon=1, draws=0)
    assert set(found["subject"]) == set(data.query("entry <= 1 < exit")["id"])


def test_advice_suits_a_joint_model():
    wandering = joint(formula=f"{LINE} + ou(t | id)")
    for own in (joint(), wandering):
        advice = Advice(own.estimate, 0, "t")
        said = [advice.for_correlation(), advice.for_correlation(False), advice.for_shape("effects", False)]
        assert not re.search("robust|brownian|ibm", " ".join([*said, advice.for_dispersion()]))
        assert "longmix.sample" in said[2]


def test_a_patient_with_no_visit_yet_has_the_populations_risk(fit):
    later = DATA[(DATA["id"] == 0) | (DATA["id"] == 2)].assign(t=lambda rows: rows["t"] + 1)
    found = fit.risk(later, start=0.5, horizon=2, draws=0)["probability"]
    assert len(found) == 2 and found[0] == pytest.approx(found[1])


def test_by_default_a_risk_starts_at_the_last_visit(fit):
    rows = DATA[DATA["id"] == 4]
    pd.testing.assert_frame_equal(
        fit.risk(rows, horizon=1, draws=0), fit.risk(rows, start=rows["t"].max(), horizon=1, draws=0)
    )


def test_an_interval_matches_the_delta_method(fit):
    rows, estimate = DATA[DATA["id"] == 4], fit.estimate

    def at(point):
        moved = type(fit)(replace(estimate, optimum=replace(estimate.optimum, parameters=point)))
        return np.log(-np.log1p(-moved.risk(rows, start=1, horizon=2, draws=0)["probability"].item()))

    errors = estimate.optimum.errors
    slopes = [
        at(estimate.point.map(lambda a, b: a + 0.01 * b, errors[j])) - at(estimate.point)
        for j in range(len(errors.coefficients))
    ]
    found = fit.risk(rows, start=1, horizon=2, draws=1000)
    width = np.diff(np.log(-np.log1p(-found[["lower", "upper"]].to_numpy()[0]))).item()
    assert width == pytest.approx(2 * 1.96 * np.linalg.norm(slopes) / 0.01, rel=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "above zero"),
        ({"horizon": 1, "start": -1}, "zero or more"),
        ({"horizon": "a year"}, "horizon"),
    ],
)
def test_bad_questions(fit, options, message):
    with pytest.raises(ModelError, match=message):
        fit.risk(DATA.head(3), **options)


def test_a_history_needs_the_hazards_covariates(rivals):
    with pytest.raises(DataError, match="age"):
        rivals.risk(DATA.head(3).drop(columns="age"), horizon=1)
    with pytest.raises(DataError, match="'age', which is missing for subject 0"):
        rivals.risk(DATA.head(1).assign(age=np.nan), horizon=1)
    with pytest.raises(DataError, match="'id'"):
        rivals.risk(DATA.head(9).drop(columns="id"), start=0, horizon=1)
    with pytest.raises(ModelError, match="has no event"):
        longmix.fit(LINE, DATA).risk(DATA, horizon=1)


@pytest.mark.parametrize("include_data", [False, True])
def test_a_saved_model_gives_the_same_answers(tmp_path, include_data):
    data = DATA.assign(y=DATA["y"].where(DATA["id"] != 5), id="p" + DATA["id"].astype(str))
    each = data.groupby("id", as_index=False).first()[["id", "exit", "cause", "age"]]
    visits = data.drop(columns=["exit", "cause", "age"])
    fit = joint(COMPETING, visits, events=each, baseline="spline")
    fit.save(tmp_path / "m.longmix", include_data=include_data)
    loaded = longmix.load(tmp_path / "m.longmix")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(
        *(own.risk(data.head(9), start=1, horizon=2, draws=100) for own in (loaded, fit))
    )
    whole = loaded if include_data else longmix.load(tmp_path / "m.longmix", visits, events=each[::-1])
    pd.testing.assert_frame_equal(*(own.risk(start=0, horizon=2, draws=0) for own in (whole, fit)))
    with pytest.raises(DataError, match="Or an event does"):
        longmix.load(
            tmp_path / "m.longmix", visits, events=each.assign(exit=each["exit"] + (each["id"] == "p5"))
        )


def test_a_hazard_that_few_subjects_determine_is_not_saved(tmp_path):
    dead = DATA.loc[DATA["died"] == 1, "id"].unique()
    rare = joint("Surv(exit, died) ~ rare + value(y)", DATA.assign(rare=DATA["id"].isin(dead[:2]) * 1))
    few = joint("Surv(exit, died) ~ age", DATA.assign(died=DATA["id"].isin(dead[:4]) * 1), baseline=None)
    for fit, named in ((rare, "rare in the model of died"), (few, "variation of died")):
        with pytest.raises(ModelError, match=named):
            fit.save(tmp_path / "m.longmix")


def test_a_risk_from_a_marker_that_forecasts_badly_is_marked(fit):
    dense, rng = cohort(6, n=80, rate=0.02, noise=0.05, gap=0.08), np.random.default_rng(0)
    dense["y"] += pd.Series(rng.normal(0, 0.4, len(dense))).groupby(dense["id"]).cumsum()
    with pytest.warns(longmix.LongmixWarning, match="rest on forecasts of y"):
        joint(data=dense).risk(dense.head(3), horizon=1, draws=0)
    with warnings.catch_warnings(action="error"):
        fit.risk(DATA.head(3), horizon=1, draws=0)
