import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix.cli import main

LINE = "y ~ t + (1 + t | id)"
QUIET = {"workers": 1, "progress": False}


def test_it_is_refitting_and_predicting_by_hand(base):
    found = longmix.fit(LINE, base).validate("t", start=2, horizon=2, folds=4, seed=3, **QUIET)
    fold = np.random.default_rng(3).permutation(40)[base.id] % 4
    parts = []
    for f in range(4):
        past, future = (base[(fold == f) & rows] for rows in (base.t <= 2, base.t.between(3, 4)))
        fit = longmix.fit(LINE, base[fold != f])
        parts.append(fit.predict(future, history=past, interval="observation").assign(y=future.y))
    hand = pd.concat(parts)
    model, last = found.iloc[0], found.iloc[1]
    assert found["model"].tolist() == ["model", "last value"] and model["visits"] == 80
    assert model["mae"] == pytest.approx((hand.estimate - hand.y).abs().mean())
    assert model["coverage"] == pytest.approx(hand.y.between(hand.lower, hand.upper).mean())
    sd = (hand.upper - hand.lower) / 4
    z = (hand.y - hand.estimate) / sd
    normal_crps = sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    assert model["crps"] == pytest.approx(normal_crps.mean(), rel=0.01)
    wide = base.pivot(index="id", columns="t", values="y")
    assert last["mae"] == pytest.approx(wide[[3, 4]].sub(wide[2], axis=0).abs().mean(axis=None))
    assert model["gain"] == pytest.approx(last["crps"] - model["crps"])
    assert found.by_horizon["horizon"].tolist() == [1, 1, 2, 2]


def test_the_order_of_rows_and_the_workers_change_nothing(base):
    first = longmix.fit(LINE, base).validate(**QUIET)
    other = longmix.fit(LINE, base.sample(frac=1, random_state=1)).validate(workers=2, progress=False)
    pd.testing.assert_frame_equal(pd.DataFrame(first), pd.DataFrame(other), rtol=0.01)


@pytest.mark.parametrize("family", ["poisson", "binomial"])
def test_counts_are_calibrated_and_scored_per_exposure(family):
    rng = np.random.default_rng(2)
    who, t = np.divmod(np.arange(900), 6)
    n, eta = rng.integers(3, 30, 900), rng.normal(-1, 0.7, 150)[who]
    y = rng.poisson(n * np.exp(eta)) if family == "poisson" else rng.binomial(n, 1 / (1 + np.exp(-eta)))
    formula = "y ~ t + offset(log(n))" if family == "poisson" else "cbind(y, n - y) ~ t"
    fit = longmix.fit(
        f"{formula} + (1 | id)", pd.DataFrame({"id": who, "t": t, "n": n, "y": y}), family=family
    )
    found = fit.validate("t", folds=2, **QUIET)
    np.testing.assert_allclose(found.forecasts["observed"], (y / n)[found.forecasts["row"]])
    np.testing.assert_allclose(found.calibration[["q0.1", "q0.5", "q0.9"]].mean(), [0.1, 0.5, 0.9], atol=0.06)
    assert found["gain"][0] > 2 * found["gain_se"][0]


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"{LINE} + (1 | site)", {}),
        ("y ~ t + (1 | id) + ou(t | id)", {"sigma": "~ t", "weights": "n"}),
        ("low ~ t + (1 + t | gr(id, by = arm))", {}),
        ("count ~ t + (1 | id)", {"family": "poisson"}),
    ],
    ids=["centres", "process", "limits", "counts"],
)
def test_a_posterior_of_any_kind_scores_as_its_fit_does(base, formula, options):
    data = base.assign(site=base.id % 10, n=1 + base.t % 2, count=base.y.clip(0).round())
    data["low"] = np.where(base.y < 7, "<7", base.y.astype(str))
    run = {"chains": 2, "draws": 300, "warmup": 200, "seed": 1, "progress": False}
    run |= {} if "family" in options else {"residuals": "normal"}
    expected, found = (
        own.validate("t", start=3, folds=4, **QUIET)
        for own in (longmix.fit(formula, data, **options), longmix.sample(formula, data, **options, **run))
    )
    assert list(found["visits"]) == [80, 80]
    assert found["crps"][0] == pytest.approx(expected["crps"][0], rel=0.05)
    assert found["width"][0] == pytest.approx(expected["width"][0], rel=0.15)


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_compare_ranks_fits_and_posteriors_together(base, tmp_path):
    run = {"residuals": "normal", "chains": 1, "draws": 200, "warmup": 100, "seed": 1, "progress": False}
    models = {
        "flat": longmix.fit("y ~ t + (0 + t | id)", base),
        "line": longmix.fit(LINE, base),
        "sampled": longmix.sample(LINE, base, **run),
    }
    ranked = longmix.compare(models, validate={"start": 0, **QUIET})
    assert ranked.index[-1] == "flat" and ranked["crps_diff"].iloc[0] == 0
    assert ranked["crps"]["sampled"] == pytest.approx(ranked["crps"]["line"], rel=0.05)
    assert "ranked probability score" in ranked.report(tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(longmix.ModelError, match="different subjects or values"):
        longmix.compare({"a": models["line"], "b": longmix.fit(LINE, base.iloc[:-1])}, validate=QUIET)


def test_labelled_visits_run_in_order_of_time():
    data = longmix.simulate("mmrm", 80, seed=1)
    found = longmix.fit("change ~ visit + us(visit | id)", data).validate(start="Week 12", **QUIET)
    assert found["visits"][0] == data.visit.isin(["Week 24", "Week 52"]).sum()


def test_a_level_that_only_one_fold_has_is_left_out_aloud(base):
    fit = longmix.fit("y ~ site + t + (1 + t | id)", base.assign(site=np.where(base.id == 7, "b", "a")))
    with pytest.warns(longmix.LongmixWarning, match="Left out 3 values"):
        assert fit.validate(**QUIET)["subjects"].tolist() == [39, 39]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": 5}, "runs from 0 to 5"),
        ({"horizon": 0}, "above 0"),
        ({"folds": 1}, "folds"),
        ({"time": "day"}, "no covariate"),
        ({"scale": "log"}, "above zero"),
        ({"fold": 3}, "folds"),
    ],
)
def test_slips_are_named(base, options, message):
    with pytest.raises(longmix.LongmixError, match=message):
        longmix.fit(LINE, base).validate(**options)


def test_the_shell_gives_the_same_scores_and_a_report(base, tmp_path, capsys):
    base.to_csv(file := tmp_path / "visits.csv", index=False)
    report, expected = tmp_path / "r.html", longmix.fit(LINE, base).validate(start=1, **QUIET)
    main(["validate", str(file), LINE, "--start", "1", "--workers", "1", "--json", "--report", str(report)])
    assert json.loads(capsys.readouterr().out)["scores"][0]["crps"] == pytest.approx(expected["crps"][0])
    assert "Forecasts of new subjects" in report.read_text(encoding="utf-8")
    main(["compare", str(file), LINE, "--against", "y ~ t + (1 | id)", "--validate", "--start", "1"])
    assert f"{expected['crps'][0]:.4g}" in capsys.readouterr().out
    with pytest.raises(longmix.ModelError, match="same result"):
        longmix.fit(LINE, base).report(report, validation=expected)
