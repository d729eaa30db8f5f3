import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from trials import trial

import longmix
from longmix import LongmixError, LongmixWarning, ModelError
from longmix.studies.sizing import search

TIMES = np.array([0, 0.25, 1, 2, 3])
SLOPES = {"visits": TIMES, "effects": {"sd": [10, 2.5], "correlation": 0.2}, "residuals": 4, "replicates": 0}
VISITS = {"visits": ["a", "b", "c"], "residuals": {"sd": [4, 5, 6], "correlation": 0.6}, "replicates": 0}
G = np.array([[100, 5], [5, 6.25]])
QUICK = {"replicates": 100, "seed": 1, "workers": 1}


def per_arm(effect, variance, power=0.9, tail=0.025):
    """By the two-sample t test, for a variance of one patient's estimate."""

    def gap(n):
        return (
            stats.nct.sf(stats.t.isf(tail, 2 * n - 2), 2 * n - 2, effect / np.sqrt(2 * variance / n)) - power
        )

    guess = 2 * variance * (stats.norm.isf(tail) + stats.norm.ppf(power)) ** 2 / effect**2
    return int(np.ceil(optimize.brentq(gap, guess / 2, guess * 2)))


def slope_variance(row, attending=(1, 1, 1, 1, 1)):
    x, information = np.column_stack([np.ones(5), TIMES, np.maximum(TIMES - 0.25, 0)]), 0
    for last, share in enumerate(-np.diff(attending, append=0), 1):
        own = x[:last]
        information += share * own.T @ np.linalg.solve(own[:, :2] @ G @ own[:, :2].T + 16 * np.eye(last), own)
    return row @ np.linalg.solve(information, row)


@pytest.fixture(scope="module")
def pilot():
    """Its arms differ by chance in size, in age and at baseline."""
    data = longmix.simulate("trial", 120, seed=2)
    data = data[(data["arm"] == "control") | (data["id"] % 3 > 0)]
    data = data.assign(
        age=data["id"] % 7 + 5 * (data["arm"] == "treated"),
        egfr=data["egfr"] + 6 * (data["arm"] == "treated"),
    )
    return longmix.fit(f"{longmix.preset('trial').formula} + age", data)


def means(scenario):
    data = scenario.simulate(60_000, seed=1)
    return data.pivot_table(
        data.columns[-1], "arm", [n for n in ("time", "years", "visit") if n in data], observed=True
    )


def test_a_straight_slope_has_the_textbook_size():
    variance = 6.25 + 16 / np.square(TIMES - TIMES.mean()).sum()
    size = longmix.sample_size(**SLOPES, difference=1)
    assert size.control == size.treated == per_arm(1, variance) == size.subjects / 2
    assert 0.9 <= size.power < 0.902
    assert longmix.sample_size(**SLOPES, difference=-1, power=0.8, alpha=0.01).control == per_arm(
        1, variance, 0.8, 0.005
    )
    assert longmix.sample_size(**SLOPES, difference=1, one_sided=True).control == per_arm(
        1, variance, tail=0.05
    )
    monthly = SLOPES | {"visits": 12 * TIMES, "effects": {"sd": [10, 2.5 / 12], "correlation": 0.2}}
    assert longmix.sample_size(**monthly, difference=1, time_unit="months").subjects == size.subjects


@pytest.mark.parametrize(
    ("asked", "row", "effect"),
    [
        ({}, [0, 1, 2.75 / 3], (-1 + 1.5 * 2.75) / 3),
        ({"end": 2}, [0, 1, 1.75 / 2], (-1 + 1.5 * 1.75) / 2),
        ({"phase": "chronic"}, [0, 1, 1], 1.5),
        ({"phase": "acute"}, [0, 1, 0], -4),
        ({"visit": 3}, [1, 3, 2.75], -1 + 1.5 * 2.75),
    ],
)
def test_phases_with_dropout_and_staggered_entry(asked, row, effect):
    stated = (
        SLOPES | {"acute_change": -1, "knot": 0.25, "dropout": 0.2, "accrual": 2, "follow_up": 1.5} | asked
    )
    size = longmix.sample_size(**stated, chronic_difference=1.5)
    attending = np.array([1, 0.95, 0.9, 0.85 * 0.75, 0.8 * 0.25])
    assert size.difference == pytest.approx(effect)
    assert size.control == per_arm(abs(effect), slope_variance(np.array(row), attending))
    if asked.get("phase") != "acute":
        assert longmix.sample_size(**stated, difference=effect).subjects == size.subjects


def test_a_visits_difference_borrows_from_earlier_visits():
    assert longmix.sample_size(**VISITS, difference=2).control == per_arm(2, 36)
    assert longmix.sample_size(**VISITS, difference=[1, 2, 3], visit="b").control == per_arm(2, 25)
    borrowed = 25 * (1 + (1 - 0.6**2) * (1 / 0.7 - 1))  # Lu, Luo and Chen 2008
    assert longmix.sample_size(**VISITS, difference=2, visit="b", dropout=[0, 0.3, 0.5]).control == per_arm(
        2, borrowed
    )
    assert longmix.sample_size(**VISITS, difference=2, dropout=[0.2] * 3).control == per_arm(2, 36 / 0.8)


def test_margins():
    assert longmix.sample_size(**VISITS, difference=0, margin=2).control == per_arm(2, 36)
    assert longmix.sample_size(**VISITS, difference=0.5, margin=2, better="higher").control == per_arm(
        2.5, 36
    )
    assert longmix.sample_size(**VISITS, difference=0.5, margin=2, better="lower").control == per_arm(1.5, 36)


def test_the_cohorts_are_as_stated():
    stated = {
        "level": 50,
        "slope": -3,
        "acute_change": -2,
        "chronic_difference": 1.5,
        "knot": 0.25,
        "allocation": 2,
    }
    size = longmix.sample_size(**SLOPES, **stated, dropout={"control": 0.4, "treated": 0.2})
    assert size.treated == 2 * size.control
    curve = 50 - 3 * TIMES
    assert_allclose(
        means(size.scenario), [curve, curve - 2 * (TIMES > 0) + 1.5 * (TIMES - 0.25).clip(0)], atol=0.3
    )
    counts = size.scenario.simulate(30_000, seed=1).groupby(["arm", "time"], observed=True).size().unstack()
    assert counts[0].tolist() == [10_000, 20_000]
    assert_allclose(counts[3] / counts[0], [0.6, 0.8], atol=0.012)


def test_a_pilots_chance_imbalance_is_left_behind(pilot):
    size = longmix.sample_size(pilot, replicates=0)
    truth, fitted = size.scenario.coefficients["egfr"], pilot.coefficients.set_index("term")["estimate"]
    assert fitted["armtreated"] > 3
    assert truth["armtreated"] == 0
    assert_allclose(pd.Series(truth).drop("armtreated"), fitted.drop("armtreated"))
    assert size.difference == pytest.approx(pilot.slopes("years", by="arm")["estimate"].iloc[-1])
    first = size.scenario.simulate(20_000, seed=1).query("years == 0").groupby("arm", observed=True)["age"]
    assert first.size().tolist() == [10_000] * 2
    assert np.ptp(first.mean()) < 0.15
    last = pilot.estimate.data.covariates.query("years == 3")
    assert_allclose(size.assumptions.iloc[-1, 2:].astype(float), len(last) / pilot.n_subjects)


@pytest.mark.parametrize("first", ["Week 0", "Baseline"])
def test_so_it_is_where_the_visits_are_labels(first):
    data = trial().assign(egfr=lambda rows: rows["egfr"] + 5 * (rows["arm"] == "active"))
    data["visit"] = data["years"].map({0: first, 1: "Week 10", 2: "Week 20", 3: "Week 100"})
    fit = longmix.fit("egfr ~ arm * visit + (1 | id)", data)
    changes = fit.means("visit", by="arm", reference="placebo", change=True)["estimate"][2::3]
    for stated, last in ((None, changes.iloc[-1]), (4, 4)):
        size = longmix.sample_size(fit, reference="placebo", difference=stated, replicates=0)
        assert_allclose(size.assumptions["difference"].iloc[[0, -1]], [0, last], atol=1e-9)
    truth = longmix.scenario(fit, randomised="arm").coefficients["egfr"]
    assert truth["armplacebo"] == 0 != fit.coefficients["estimate"][1]


def test_whatever_is_stated_replaces_the_pilots(pilot):
    stated = SLOPES | {
        "acute_change": -1,
        "chronic_difference": 1.5,
        "slope": -3,
        "level": 40,
        "dropout": 0.1,
    }
    size, plain = longmix.sample_size(pilot, **stated), longmix.sample_size(**stated, knot=0.25)
    assert size.subjects == plain.subjects
    assert_allclose(means(size.scenario), means(plain.scenario), atol=0.35)
    chronic = longmix.sample_size(pilot, chronic_difference=2, replicates=0).assumptions.set_index("years")[
        "difference"
    ]
    assert chronic[0.25] == pytest.approx(pilot.trial_slopes("years", "arm")["change"][2])
    assert chronic[3] - chronic[2] == pytest.approx(2)


def test_a_cohort_without_arms_can_be_the_pilot(tmp_path):
    fit = longmix.fit("egfr ~ years + (1 + years | id)", longmix.simulate("trial", 100, seed=1))
    fit.save(tmp_path / "pilot.longmix")
    stated = SLOPES | {"acute_change": -1, "chronic_difference": 1.5, "knot": 0.25, "dropout": 0}
    size = longmix.sample_size(longmix.load(tmp_path / "pilot.longmix"), **stated)
    assert size.subjects == longmix.sample_size(**stated).subjects
    with pytest.raises(ModelError, match="State the effect"):
        longmix.sample_size(fit)


@pytest.mark.parametrize("terms", ["baseline + arm * visit", "visit"])
def test_a_pilot_by_visit(terms):
    fit = longmix.fit(f"change ~ {terms} + us(visit | id)", longmix.simulate("mmrm", 100, seed=1))
    stated = {"difference": 2, "dropout": 0, "visits": ["Week 24", "Week 04"]}
    size = longmix.sample_size(fit, **stated, **QUICK)
    assert size.analytic == 2 * per_arm(2, fit.visit_covariance.to_numpy()[2, 2])
    assert size.table["estimate"][0] == pytest.approx(2, abs=0.2)
    assert size.table["se"][0] == pytest.approx(2 / 3.25, rel=0.03)


def test_a_spread_that_follows_the_level_ends_at_zero():
    fit = longmix.fit(
        "egfr ~ arm * years + (1 + years | id)", longmix.simulate("trial", 80, seed=1), sigma="power"
    )
    size = longmix.sample_size(fit, difference=2, **QUICK)
    assert size.failed == 0
    cohort = size.scenario.simulate(20_000, seed=1)
    assert 0 < cohort["egfr"].min() < 1


def test_simulation_corrects_a_wrong_start(monkeypatch):
    exact = search.expected_variance
    monkeypatch.setattr(search, "expected_variance", lambda trial: exact(trial) / 2)
    size = longmix.sample_size(**VISITS | QUICK | {"replicates": 200}, difference=2)
    assert size.analytic < 0.55 * 2 * per_arm(2, 36)
    assert size.control == pytest.approx(per_arm(2, 36), rel=0.2)
    assert size.table["subjects"].iloc[[0, -1]].tolist() == [size.analytic, size.subjects]
    assert np.interp(size.subjects, *size.curve.to_numpy().T) == pytest.approx(0.9, abs=0.045)
    assert f"{size.subjects} subjects, {size.control} control" in str(size)
    assert len(size.plot().axes) == 1


def test_the_search_resumes_from_its_checkpoints(tmp_path, monkeypatch):
    exact = search.expected_variance
    monkeypatch.setattr(search, "expected_variance", lambda trial: exact(trial) / 2)
    options = VISITS | {"replicates": 100, "difference": 2, "checkpoint": tmp_path / "run", "workers": 1}
    first = longmix.sample_size(**options)
    monkeypatch.setattr("longmix.studies.runner.attempt", None)
    assert longmix.sample_size(**options).table.equals(first.table)


def test_dropout_that_follows_the_marker_is_passed_on(monkeypatch):
    event = {"event": "Surv(exit, left) ~ slope(y)", "hazards": {"slope(y)": -0.8}, "event_share": 0.6}
    stated = SLOPES | QUICK | {"difference": 3, "slope": -4, "visits": [0, 1, 2, 3]}
    with pytest.warns(LongmixWarning, match="The analysis is biased"):
        size = longmix.sample_size(**stated, **event)
    left = (
        size.scenario.simulate(4000, seed=1)
        .groupby(["arm", "id"], observed=True)["left"]
        .first()
        .groupby("arm")
        .mean()
    )
    assert left["control"] > left["treated"] + 0.25
    assert size.subjects > 1.3 * longmix.sample_size(**stated | {"replicates": 0}).subjects
    monkeypatch.setattr(search, "MOST_ROUNDS", 1)
    corrected = longmix.sample_size(**stated, **event, joint=True)
    assert corrected.table["estimate"].iloc[-1] == pytest.approx(3, abs=0.3)
    assert "event=" in corrected.notes[1]
    with pytest.raises(ModelError, match="Only simulation"):
        longmix.sample_size(**stated | {"replicates": 0}, **event)


def test_a_scenario_is_sized_as_it_is():
    size = longmix.sample_size("trial", phase="chronic", power=0.8, **QUICK)
    assert size.difference == pytest.approx(1.5)
    stated = {
        "effects": {"sd": [11, 3], "correlation": 0.05},
        "residuals": 4.5,
        "knot": 0.25,
        "dropout": 0.15,
    }
    visits = np.array([0, 1, 3, 6, 12, 18, 24, 30, 36]) / 12
    formula = longmix.sample_size(
        **stated, visits=visits, difference=1.5, phase="chronic", power=0.8, replicates=0
    )
    assert size.analytic == pytest.approx(formula.subjects, rel=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"difference": 0}, "No size reaches that power: the true difference, 0, is not above 0"),
        ({"difference": -1, "margin": 0.5, "better": "higher"}, "No size reaches that power"),
        ({"difference": 1e-3}, "No size up to 100,000 subjects reaches a power of 0.9"),
        ({"power": 1}, "No size has a power of 1"),
        ({"power": 90}, "No size has a power of 90"),
        ({"alpha": 5}, "alpha is the test's level"),
        ({"margin": 1}, "which way is good"),
        ({"margin": -1}, "above 0"),
        ({"difference": None}, "State the effect"),
        ({"difference": [1, 2]}, "difference must be one number"),
        ({"chronic_difference": 1}, "not both"),
        ({"phase": "chronic"}, "knot="),
        ({"phase": "late"}, "Unknown phase"),
        ({"knot": 3}, "acute phase must end"),
        ({"visits": [0, 2, 1]}, "in order of time"),
        ({"visits": 4}, "a list of 2 to 100"),
        ({"visits": [0, 1], "knot": 0.5, "phase": "chronic"}, "cannot estimate"),
        ({"visits": None}, "State the visits"),
        ({"effects": None, "slope": -3}, "SD of the effects"),
        ({"effects": None}, 'an "sd" and a "correlation"'),
        ({"dropout": 15}, "dropout is the share"),
        ({"dropout": {"placebo": 0.1}}, "a share for 'control' and 'treated'"),
        ({"accrual": 2}, "needs both"),
        ({"accrual": 1, "follow_up": 2}, "No one would reach the visit at 3"),
        ({"allocation": 0}, "allocation is"),
        ({"by": "arm"}, "there is no pilot"),
        ({"replicates": 10}, "at least 100"),
        ({"inference": "exact"}, "Unknown inference"),
        ({"hazards": {"arm": 1}}, "only go with an event"),
        ({"joint": True}, "needs an event"),
        ({"source": "trial"}, "a scenario has its own"),
    ],
)
def test_bad_protocols(options, message):
    with pytest.raises(LongmixError, match=message):
        longmix.sample_size(**SLOPES | {"difference": 1} | options)


def test_bad_pilots(pilot):
    data = longmix.simulate("trial", 60, seed=1)
    data = data.assign(dose=np.random.default_rng(0).normal(size=len(data)), site=data["id"] % 3)
    cases = {
        "several outcomes": "egfr, dose ~ arm * years + (1 | id)",
        "no values of 'dose'": "egfr ~ dose + arm * years + (1 + years | id)",
        "cannot take the means": "egfr ~ arm + years + (1 | id)",
        "Say which arm": "egfr ~ factor(site) * years + (1 | id)",
    }
    for message, formula in cases.items():
        with pytest.raises(ModelError, match=message):
            longmix.sample_size(longmix.fit(formula, data), difference=1, replicates=0)
    with pytest.raises(ModelError, match="no level 'placebo'"):
        longmix.sample_size(pilot, reference="placebo")
    renamed = longmix.fit(
        "egfr ~ arm * years + (1 | id)", data.replace({"control": "placebo", "treated": "active"})
    )
    with pytest.warns(LongmixWarning, match="'active' is taken as the reference"):
        longmix.sample_size(renamed, difference=1, replicates=0)
    with pytest.warns(LongmixWarning, match="dropout does not carry over"):
        longmix.sample_size(pilot, visits=[0, 0.25, 1, 4], replicates=0)


def test_an_ordinal_scenario_is_sized():
    design = {"visits": {"t": [0, 1, 2]}, "groups": {"arm": ["control", "treated"]}, "effects": 1}
    truth = {"family": "ordinal", "thresholds": [-1, 1], "coefficients": {"t": 0.2, "t:armtreated": 0.8}}
    size = longmix.sample_size(
        longmix.scenario("stage ~ t * arm + (1 | id)", **design, **truth), replicates=100, seed=1, workers=1
    )
    assert size.difference == pytest.approx(0.8)
    assert size.table["estimate"].iloc[-1] == pytest.approx(0.8, abs=0.1)


@pytest.fixture(scope="module")
def labelled():
    """The arms differ along t, and the covariance is over the visits' labels."""
    data = longmix.scenario(
        "y ~ arm * t + (1 + t | id)",
        visits={"t": [0, 1, 2, 3]},
        groups={"arm": ["a", "b"]},
        coefficients={"t": -3, "armb:t": 1.5},
        effects=[10, 2],
        residuals=4,
    ).simulate(120, seed=1)
    return data.assign(visit="Week " + data["t"].astype(str))


def test_a_number_that_follows_the_visit_moves_with_it(labelled):
    two, one = (longmix.fit(f"y ~ arm * t + us({visit} | id)", labelled) for visit in ("visit", "factor(t)"))
    with pytest.raises(ModelError, match="name it with time="):
        longmix.sample_size(two, replicates=0)
    found, expected = longmix.sample_size(two, time="visit", **QUICK), longmix.sample_size(one, **QUICK)
    assert found.difference == pytest.approx(3 * two.coefficients["estimate"].iloc[-1])
    assert_allclose(
        found.table[["subjects", "power", "estimate"]],
        expected.table[["subjects", "power", "estimate"]],
        rtol=1e-4,
    )


def test_randomising_keeps_an_effect_along_what_follows_time(labelled):
    fit = longmix.fit("y ~ arm * (t + squared) + (1 + t | id)", labelled.eval("squared = t * t"))
    truth = longmix.scenario(fit, randomised="arm", time="t")
    expected = fit.coefficients["estimate"].mask(fit.coefficients["term"] == "armb", 0)
    assert_allclose(truth.truth["truth"], expected, atol=1e-9)
    with pytest.raises(ModelError, match="'squared', which follows from 't'"):
        longmix.sample_size(truth, time="t", **QUICK)
