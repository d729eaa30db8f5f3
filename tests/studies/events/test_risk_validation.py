import numpy as np
import pandas as pd
import pytest

import longmix
from longmix import LongmixError, LongmixWarning
from longmix.studies.events.cox import CoxModel
from longmix.studies.events.incidence import Exits
from longmix.studies.validation import folds_of

FORMULA = "egfr ~ years + (1 + years | id)"
EVENTS = ["Surv(exit, status == 'graft') ~ value(egfr)", "Surv(exit, status == 'death') ~ old"]
TRUTH = longmix.scenario(
    FORMULA,
    visits={"years": np.arange(0, 6.1, 0.5)},
    groups={"old": [0, 1]},
    coefficients={"(Intercept)": 50, "years": -3},
    effects=[10, 3],
    residuals=9,
    dropout=0.3,
    event=EVENTS,
    hazards={"graft": {"value(egfr)": -0.12}, "death": {"old": 1}},
    event_share=[0.35, 0.2],
)
DATA = TRUTH.simulate(600, seed=1)


@pytest.fixture(scope="module")
def fit():
    return longmix.fit(FORMULA, DATA, **TRUTH.options)


@pytest.fixture(scope="module")
def scores(fit):
    return fit.validate("years", start=[1, 3], horizon=2, folds=3, seed=4, workers=1)


def test_a_fold_s_risks_are_those_of_models_that_never_saw_it(scores):
    """By hand from the table, which is cut at the start and has no event columns."""
    held = np.unique(DATA.id)[folds_of(np.unique(DATA.id), 3, 4) == 1]
    known = DATA[(DATA.years <= 3) & (DATA.exit > 3)]
    refit = longmix.fit(FORMULA, DATA[~DATA.id.isin(held)], **TRUTH.options)
    expected = refit.risk(
        known[known.id.isin(held)].drop(columns=["exit", "status"]), start=3, horizon=2, draws=0
    )
    found = (
        scores.forecasts[scores.forecasts.subject.isin(held)]
        .query("start == 3")
        .sort_values("subject", kind="stable")
    )
    assert list(found[found.model == "model"].subject) == list(expected.subject)
    assert found[found.model == "model"].probability.to_numpy() == pytest.approx(
        expected.probability, abs=1e-4
    )
    last = known.groupby("id").last()
    others, new = last[~last.index.isin(held)], last[last.index.isin(held)]
    cause = others.status.map({"censored": 0, "graft": 1, "death": 2}).to_numpy(int)
    exits = Exits(np.zeros(len(others)), others.exit.to_numpy(), cause, 2)
    rival = CoxModel.fitted(others[["egfr", "old"]].to_numpy(), exits, 5).risks(
        new[["egfr", "old"]].to_numpy()
    )
    assert found[found.model == "last value"].probability.to_numpy() == pytest.approx(rival.ravel(), abs=1e-7)


def test_the_true_model_is_calibrated_and_beats_a_noisy_last_value(scores):
    assert len(scores) == 8
    model = scores.query("model == 'model'")
    assert model.predicted.to_numpy() == pytest.approx(model.observed, abs=0.035)
    graft = model.query("event == 'graft' and start == 3").iloc[0]
    assert graft.gain > 2 * graft.gain_se and graft.auc_gain > 0 and 0.75 < graft.calibration_slope < 1.3
    assert graft.subjects == DATA[DATA.exit > 3].id.nunique()
    assert graft.events == DATA.query("3 < exit <= 5 and status == 'graft'").id.nunique()
    own = scores.forecasts.query("model == 'model' and event == 'graft' and start == 3")
    errors = own.weight * (own.happened.fillna(0) - own.probability) ** 2
    assert graft.brier == pytest.approx(errors.mean())
    assert graft.brier_se == pytest.approx(errors.sem(), rel=0.2)
    groups = scores.calibration.query("model == 'model'").dropna()
    assert groups.predicted.between(groups.lower, groups.upper).mean() > 0.8


def test_the_order_of_the_rows_has_no_effect(scores):
    shuffled = longmix.fit(FORMULA, DATA.sample(frac=1, random_state=0), **TRUTH.options)
    again = shuffled.validate(start=[1, 3], horizon=2, folds=3, seed=4, workers=1)
    pd.testing.assert_frame_equal(pd.DataFrame(again), pd.DataFrame(scores), atol=2e-4)


def test_those_who_enter_after_the_start_are_not_scored():
    late = DATA.assign(entry=DATA.id % 3 * 1.0, left=DATA.status != "censored")
    late = late[(late.exit > late.entry) & ((late.years >= late.entry) | (late.years == 0))]
    fit = longmix.fit(FORMULA, late, event="Surv(entry, exit, left) ~ value(egfr)", baseline="weibull")
    scores = fit.validate(start=1.5, horizon=2, folds=2, workers=1)
    assert set(scores.forecasts.subject) == set(late.id[(late.entry <= 1.5) & (late.exit > 1.5)])


def test_a_window_that_nobody_is_followed_through_is_left_out(fit):
    with pytest.warns(LongmixWarning, match="Left out graft from 3 to 7 and death from 3 to 7"):
        assert set(fit.validate(start=3, horizon=[3, 4], folds=2, workers=1).horizon) == {3}


def test_a_marker_s_forecasts_are_scored_when_it_is_named(fit):
    assert "crps" in fit.validate(start=2, outcome="egfr", folds=2, workers=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 9}, "Choose another start or horizon"),
        ({"start": -1}, "zero or more"),
        ({"horizon": 0}, "above zero"),
        ({"time": "old"}, "on the clock of 'years'"),
        ({"scale": "log"}, "scale is for"),
        ({"folds": 1}, "folds"),
    ],
)
def test_slips_are_refused(fit, options, message):
    with pytest.raises(LongmixError, match=message):
        fit.validate(**options)


def test_the_summary_plot_and_report_show_it(scores, tmp_path):
    assert "the model foretells graft better than the rival" in str(scores.summary())
    auc = scores.plot().axes[0].containers[0].lines[0].get_ydata()
    assert list(auc) == list(scores.query("model == 'model' and event == 'graft'").auc)
    page = scores.report(tmp_path / "report.html").read_text()
    assert "Risks of new subjects" in page and "start=[1.0, 3.0]" in page


def test_a_posterior_with_normal_levels_scores_as_the_fit_does():
    data, options = DATA[DATA.id.isin(DATA.id.unique()[:300])], TRUTH.options | {"baseline": "weibull"}
    run = {"residuals": "normal", "chains": 2, "warmup": 200, "draws": 200, "seed": 1, "progress": False}
    with pytest.warns(LongmixWarning, match="NOT conver"):
        results = longmix.fit(FORMULA, data, **options), longmix.sample(FORMULA, data, **options, **run)
        risks, markers = (
            [own.validate(start=2, horizon=2, folds=2, outcome=outcome, workers=1) for own in results]
            for outcome in (None, "egfr")
        )
    expected, found = (own.forecasts["probability"] for own in risks)
    assert 0 < (found - expected).abs().mean() < 0.01
    assert risks[1]["brier"].to_numpy() == pytest.approx(risks[0]["brier"], abs=0.003)
    assert markers[1]["crps"].to_numpy() == pytest.approx(markers[0]["crps"], rel=0.02)
