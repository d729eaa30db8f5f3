import html
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from every_kind import EVENTS, HAZARD, UNTIL_EXIT

import longmix
from longmix import LongmixError
from longmix.studies.events.fitted_incidence import fitted_incidence
from longmix.studies.events.incidence import Exits, Incidence

FORMULA = "egfr ~ arm * years + (1 + years | id)"
PLAN = {
    "visits": {"years": np.arange(7.0)},
    "groups": {"arm": ["placebo", "active"], "old": [0, 1]},
    "coefficients": {"(Intercept)": 50, "years": -3, "armactive:years": 1.5},
    "effects": [10, 2],
    "residuals": 4,
    "dropout": 0.3,
}
EVENT = "Surv(exit, failed) ~ old + value(egfr)"
TRUTH = longmix.scenario(
    FORMULA, **PLAN, event=EVENT, hazards={"old": 0.5, "value(egfr)": -0.1}, event_share=0.5
)
DATA = TRUTH.simulate(200, seed=1)
PATIENT = DATA[DATA.id == DATA.id[DATA.years == 5].iloc[0]]


@pytest.fixture(scope="module")
def fit():
    return longmix.fit(FORMULA, DATA, event=EVENT)


def test_the_risk_plot_draws_what_risk_gives_from_the_visits_up_to_the_start(fit):
    expected = fit.risk(PATIENT, start=2.5, horizon=[1.2, 3])
    level = fit.predict(PATIENT.assign(years=5.0)[:1], history=PATIENT[PATIENT.years <= 2]).estimate[0]
    for whose in ({"history": PATIENT}, {"subject": PATIENT.id.iloc[0]}):
        marker, risk = fit.plot("risk", start=2.5, horizon=3, **whose).axes
        assert risk.lines[0].get_xydata()[[0, 10, -1]] == pytest.approx(
            np.column_stack([[2.5, 3.7, 5.5], [0, *expected.probability]])
        )
        assert risk.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(expected.upper[1])
        assert "from 2.5 to 5.5 years" in risk.get_title("left")
        assert (
            marker.collections[2].get_offsets().tolist() == PATIENT[["years", "egfr"]][:3].to_numpy().tolist()
        )
        drawn = fit.plot("risk", start=2, horizon=3, **whose).axes[0].lines[0].get_ydata()[-1]
        assert drawn == pytest.approx(level, abs=0.01)


def test_a_saved_model_draws_a_new_patient(fit, tmp_path):
    fit.save(tmp_path / "m.longmix")
    loaded = longmix.load(tmp_path / "m.longmix")
    title = loaded.plot("risk", history=PATIENT, labels={"failed": "graft failure"}).axes[1].get_title("left")
    assert title == fit.plot("risk", history=PATIENT).axes[1].get_title("left").replace(
        "failed", "graft failure"
    )
    assert "had the event, failed" in loaded.report(tmp_path / "r.html").read_text()


def test_the_survival_plot_has_each_group_s_curve_and_numbers(fit):
    (axes,) = fit.plot("survival", by="old").axes
    own = DATA[DATA.old == 1].groupby("id").first().sort_values("exit")
    product = np.prod(1 - own.failed / np.arange(len(own), 0, -1))
    assert axes.lines[2].get_ydata()[-1] == pytest.approx(product)
    texts = [text.get_text() for text in axes.texts]
    assert texts[texts.index("old = 1") + 1 :] == [str((own.exit >= t).sum()) for t in range(7)]


@pytest.mark.parametrize("delayed", [False, True])
def test_the_true_model_expects_the_observed_incidence(delayed):
    events = ["Surv(exit, status == 1) ~ value(egfr)", "Surv(exit, status == 2) ~ old"]
    hazards = {"status == 1": {"value(egfr)": -0.15}, "status == 2": {"old": 2.5}}
    data = longmix.scenario(FORMULA, **PLAN, event=events, hazards=hazards, event_share=[0.4, 0.4]).simulate(
        5000, seed=2
    )
    if delayed:
        data["entry"] = data.id // 4 % 3 * 1.0
        data = data[(data.exit > data.entry) & (data.years >= data.entry)]
        events = [text.replace("(exit", "(entry, exit") for text in events]
    estimate = longmix.fit(FORMULA, data, event=events, baseline="weibull").estimate
    exits = Exits.of(estimate.data)
    times, fitted = fitted_incidence(estimate, np.arange(len(exits)), 6.0)
    assert fitted == pytest.approx(Incidence.of(exits).at(times).share, abs=0.015)


def test_the_expected_incidence_keeps_the_skew_of_the_effects():
    plan = PLAN | {"effects": {"scale": [2, 0.3], "skew": [25, 0]}, "dropout": 0}
    truth = longmix.scenario(FORMULA, **plan, event=EVENT, hazards={"value(egfr)": -0.2}, event_share=0.3)
    cohorts, data = truth.draw, truth.simulate(20_000, seed=1).drop_duplicates("id")
    events = cohorts.follow_up
    others = dict(zip(("baseline_0", "hazard_0"), np.split(events.thetas[0], [2]), strict=True))
    known = SimpleNamespace(
        typical=replace(cohorts.parameters, others=others),
        data=SimpleNamespace(follow_up=events.template),
        aliasing=SimpleNamespace(expand=lambda coefficients: coefficients),
        design=events.design,
        model=cohorts.model,
    )
    times, fitted = fitted_incidence(known, np.arange(4), 6.0)
    observed = [((data.exit <= time) & (data.failed == 1)).mean() for time in times]
    assert fitted[0] == pytest.approx(observed, abs=0.012)


def test_the_report_tells_of_the_event(fit, tmp_path):
    labels = {"failed": "graft <failure>", "old": "Over 60", "egfr": "eGFR"}
    raw = fit.report(tmp_path / "r.html", labels=labels).read_text()
    page, ratio = html.unescape(raw), fit.hazards.ratio[1]
    assert "<failure>" not in raw and "A figure is left out" not in page and EVENT in page
    assert (
        f"Of 200 subjects, {DATA.groupby('id').failed.first().sum()} had the event, graft <failure>" in page
    )
    assert (
        f"The hazard ratio was {ratio:.3f} (95% CI" in page
        and "per unit of the current level of eGFR" in page
    )
    assert "The hazard of graft <failure> depended on Over 60 and the current level of eGFR." in page
    assert "missing at random" not in page and "Dashes are what the joint model expects" in page
    rows = fit.table("hazards", labels=labels, digits=2).panels[0].rows
    assert [row[0] for row in rows] == ["Over 60", "current level of eGFR"] and rows[1][1].startswith(
        f"{ratio:.2f} ("
    )


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("risk", {}, "Say whose"),
        (
            "risk",
            {"subject": DATA.id[(DATA.failed == 1) & (DATA.exit < 4)].iloc[0], "start": 4},
            "earlier start",
        ),
        ("risk", {"history": PATIENT[2:], "start": 1}, "later start"),
        ("risk", {"history": PATIENT, "horizon": 0}, "above zero"),
        ("survival", {"by": "years"}, "Unknown covariate of a subject"),
        ("survival", {"end": 0}, "after time 0"),
    ],
)
def test_slips_are_refused(fit, kind, options, message):
    with pytest.raises(LongmixError, match=message):
        fit.plot(kind, **options)


@pytest.mark.parametrize("kind", ["risk", "survival"])
def test_a_model_with_no_event_has_neither_plot(kind):
    with pytest.raises(LongmixError, match="has no event"):
        longmix.fit(FORMULA, DATA).plot(kind)


def test_the_risk_plot_of_a_singular_fit_has_the_intervals_of_risk_and_predict():
    """The variance that such a fit may be missing follows from all its subjects, not from the one who is drawn."""
    fit = longmix.fit("y ~ t + (1 + t | id)", UNTIL_EXIT, event="Surv(exit, died) ~ value(y)", events=EVENTS)
    assert fit.singular
    past = UNTIL_EXIT[UNTIL_EXIT["id"] == 0].head(1)
    marker, risk = fit.plot("risk", history=past, horizon=4, force=True).axes
    level = fit.predict(past.assign(t=4.0), history=past, force=True)
    for band, expected in ((marker.collections[1], level), (risk.collections[0], fit.risk(past, horizon=4))):
        x, y = band.get_paths()[0].vertices.T
        assert [y[x == 4].min(), y[x == 4].max()] == pytest.approx(
            expected.iloc[0][["lower", "upper"]].tolist()
        )


def test_the_risk_plot_forecasts_the_visits_that_the_patient_has_yet_to_make():
    data = UNTIL_EXIT.assign(visit=UNTIL_EXIT["t"].map("Year {:.0f}".format))
    fit = longmix.fit("level ~ t + (1 | id) + ar1(visit | id)", data, event=HAZARD, events=EVENTS, time="t")
    visits = data[data["id"] == data["id"][data["t"] == 4].iloc[0]]
    marker, _ = fit.plot("risk", history=visits[:2], horizon=3, force=True).axes
    expected = fit.predict(visits, history=visits[:2], force=True)
    np.testing.assert_allclose(marker.lines[0].get_xydata(), expected[["t", "estimate"]])
