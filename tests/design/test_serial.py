"""Covariances over visits, processes and sigma: what the design makes of them, and what it refuses."""

import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
from building import build

import longmix
from longmix import DataError, LongmixError, ModelError
from longmix.cli import main
from longmix.design.build import apply
from longmix.design.restoring import restore
from longmix.design.visit_order import in_time_order
from longmix.model.processes import Process
from longmix.model.visits import VISIT_STRUCTURES, VisitCovariance

WEEKS = (0, 2, 4, 12)
VISITS = ("Baseline", "Week 2", "Week 4", "Week 12")


@pytest.fixture
def trial():
    rng, n = np.random.default_rng(1), 30
    data = pd.DataFrame({"id": np.arange(n).repeat(4), "week": WEEKS * n, "visit": VISITS * n})
    y, w = rng.normal(size=(2, n)).repeat(4, axis=1) + rng.normal(size=(2, 4 * n))
    return data.assign(arm=np.where(data["id"] % 2, "active", "placebo"), y=y, w=w, age=40.0 + data["id"])


def residuals(formula, data, **options):
    return build(formula, data, **options).design.model.layout.residuals


@pytest.mark.parametrize("structure", VISIT_STRUCTURES)
def test_visits_run_in_time_while_coefficients_keep_their_order(trial, structure):
    dataset = build(f"y ~ visit + {structure}(visit | arm / id)", trial.sample(frac=1, random_state=1))
    (found,) = dataset.design.model.layout.residuals.covariances
    assert found == VisitCovariance(0, structure, VISITS, ("active", "placebo"))
    assert dataset.design.outcomes[0].fixed[1:] == ("visitWeek 12", "visitWeek 2", "visitWeek 4")
    assert list(np.take(VISITS, dataset.panel.visit)) == list(dataset.covariates["visit"])
    assert list(dataset.panel.group) == list(dataset.covariates["arm"] == "placebo")
    assert dataset.design.visit_order("visit") == VISITS


@pytest.mark.parametrize(
    "labels",
    [
        ("Screening", "Baseline", "Week 0", "Week 2", "Week 12"),
        ("Day -14", "Day -7", "BASELINE", "Day 7"),
        ("Visit-1", "Visit-2", "Visit-10"),
        ("Day 3", "Week 2", "Month 1", "6 months", "Year 1"),
        ("Cycle 1 Day 8", "Cycle 1 Day 15", "Cycle 2 Day 1", "Cycle 10 Day 1"),
        ("0.5 h", "2 h", "12 h"),
        ("V1", "V02", "V10"),
    ],
)
@pytest.mark.parametrize("stated", [False, True])
def test_labels_give_the_order(labels, stated):
    assert in_time_order(tuple(sorted(labels)), stated) == labels


@pytest.mark.parametrize(
    "labels",
    [
        ("early", "late", "middle"),
        ("End of study", "Week 12", "Week 2"),
        ("Follow-up 1", "Week 12", "Week 2"),
        ("Day 28", "Day 7", "Week 4"),
    ],
)
def test_other_labels_need_a_stated_order(labels):
    assert in_time_order(labels, stated=False) is None
    assert in_time_order(labels, stated=True) == labels


def test_an_unknown_order_is_refused_where_it_matters(trial):
    words = ("start", "early", "mid", "end")
    named = trial.assign(visit=words * 30)
    for structure in set(VISIT_STRUCTURES) - {"us", "cs", "csh"}:
        with pytest.raises(DataError, match=rf"{structure}\(visit \| id\) needs the visits in order.*'mid'"):
            build(f"y ~ {structure}(visit | id)", named)
    design = build("y ~ visit + us(visit | id)", named).design
    assert design.visit_order("visit") == tuple(sorted(words))
    with pytest.raises(DataError, match="Dropout needs the visits in order"):
        design.visit_order("visit", "Dropout")
    stated = named.assign(visit=pd.Categorical(named["visit"], words))
    listed = f"y ~ ar1(factor(visit, levels = c{words}) | id)"
    for own in (residuals("y ~ ar1(visit | id)", stated), residuals(listed, named)):
        assert own.covariances[0].visits == words


def test_a_listed_order_that_the_labels_contradict_is_followed_with_a_warning(trial):
    listed = ("Week 12", *VISITS[:3])
    dataset = build("y ~ ar1(visit | id)", trial.assign(visit=pd.Categorical(trial["visit"], listed)))
    assert dataset.design.visit_order("visit") == listed and "labels suggest another" in dataset.warnings[0]
    assert residuals("y ~ ar1(relevel(visit, 'Week 4') | id)", trial).covariances[0].visits == VISITS


def test_any_factor_has_an_order(trial):
    design = build("y ~ relevel(visit, 'Week 4') + factor(week) + age + (1 | id)", trial).design
    assert design.visit_order("visit") == VISITS
    assert design.visit_order("week") == ("0", "2", "4", "12")
    with pytest.raises(ModelError, match="does not take 'age' as a factor"):
        design.visit_order("age")


def test_processes_are_summed_and_each_outcome_has_its_own(trial):
    found = residuals(["y ~ ou(week | id) + ibm(week | id)", "w ~ sp_exp(week | arm / id)"], trial)
    assert found.processes == (
        Process(0, "ou"),
        Process(0, "ibm"),
        Process(1, "sp_exp", ("active", "placebo")),
    )
    assert found.outcomes == (0,)


def test_a_row_without_a_time_is_lost_to_that_outcome_only(trial):
    trial.loc[5, "week"] = np.nan
    panel = build(["y ~ ou(week | id)", "w ~ (1 | id)"], trial).panel
    assert panel.observed[:, 5].tolist() == [False, True] and panel.time[5] == 0
    assert panel.random[0].dtype == np.int64 and not len(panel.random[0])


def test_the_spread_is_centred_alike_for_new_rows_and_a_restored_design(trial):
    trial.loc[:9, "y"] = np.nan
    dataset = build("y, w ~ week + ar1(visit | arm / id)", trial, sigma={"y": "~ arm + log(age)"})
    design, used = restore(json.loads(json.dumps(asdict(dataset.design)))), trial[10:]
    (spread,) = design.model.layout.residuals.spreads
    assert spread.columns == ("armplacebo", "log(age)")
    np.testing.assert_allclose(spread.centre, [(used["arm"] == "placebo").mean(), np.log(used["age"]).mean()])
    new = apply(design, trial[-2:], outcomes=False).panel
    np.testing.assert_allclose(new.x[new.spread[0]].T, [np.array([0, np.log(69)]) - spread.centre] * 2)
    assert (new.visit.tolist(), new.group.tolist(), len(new.spread[1])) == ([2, 3], [0, 0], 0)


def test_the_spread_has_no_constant_or_aliased_column(trial):
    dataset = build("y ~ (1 | id)", trial.assign(one=0.1), sigma="~ 0 + arm + one + week + I(2 * week + 1)")
    assert dataset.design.model.layout.residuals.spreads[0].columns == ("armplacebo", "week")
    assert "sigma of y: one and I(2 * week + 1)" in dataset.usage.notes[0]
    assert residuals("y ~ (1 | id)", trial, sigma="~ 1").plain


@pytest.mark.parametrize(
    ("terms", "needed"),
    [
        ("(1 | id)", set()),
        ("ou(week | arm / id)", {"week", "arm"}),
        ("cs(visit | id)", {"visit", "age", "n"}),
    ],
)
def test_what_the_true_level_depends_on(trial, terms, needed):
    design = build(f"y ~ {terms}", trial.assign(n=2.0), sigma="~ age", weights="n").design
    assert set(design.level_variables) == needed


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("us(week | id)", "(week | id)"),
        ("us(1 + week | id)", "(1 + week | id)"),
        ("diag(week | id)", "(week || id)"),
    ],
)
def test_lme4s_spellings_are_random_terms(trial, typed, meant):
    ours, theirs = (build(f"y ~ week + {terms}", trial) for terms in (typed, meant))
    assert ours.design.model == theirs.design.model and ours.design.outcomes == theirs.design.outcomes
    assert ours.usage.notes == (f"{typed} is read as in lme4, as the random term {meant}.",)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ factor(week) + us(week | id)", r"ambiguous.*us\(factor\(week\) \| id\).*write \(week \| id\)"),
        ("y ~ ar1(week | id)", r"week is numeric. Write ar1\(factor\(week\) \| id\)"),
        ("y ~ diag(visit | id)", "takes numeric columns"),
        ("y ~ ar1(0 + visit | id)", "the visit alone"),
        ("y ~ us(visit | id) + (0 + week | id)", "not identifiable.*such as ar1"),
        ("y ~ cs(visit | id) + (1 | id)", r"not identifiable.*\(1 \| id\) alone"),
        ("y ~ toep(visit | id) + (week | id)", "not identifiable.*ar1 beside"),
        ("y ~ us(visit | id) + cs(visit | id)", "cannot have both"),
        ("y ~ ou(week | id) + sp_exp(week | id)", r"cannot have both sp_exp\(week \| id\) and ou"),
        ("y ~ ou(week | id) + ou(week | arm / id)", "each kind of process once"),
        ("y ~ ou(week | id) + ibm(age | id)", "share one time column"),
        (["y ~ us(visit | id)", "w ~ us(factor(week) | id)"], "share one visit column"),
        (["y ~ ou(week | arm / id)", "w ~ ou(week | age / id)"], "share one group column"),
        ("y ~ ou(week | id) + ibm(week | arm)", "belong to subjects"),
        ("y ~ arm * us(visit | id)", "can only be added"),
        ("y ~ us(visit)", r"in the form us\(visit \| id\)"),
        ("y ~ sp_exp(week, age | id)", "not several coordinates"),
        ("y ~ ou(week / 52 | id)", r"arithmetic inside I\(\)"),
        ("y ~ ou(visit | id)", "'visit' should hold numbers"),
        ("y ~ visit + ou(visit | id)", r"time of ou\(visit \| id\) must be one number"),
        ("y ~ ou(poly(week, 2) | id)", "must be one number"),
        ("y ~ brownian(I(week - 1) | id)", r"starts at time 0.*negative in rows 1 \(-1\)"),
        ("y ~ ibm(I(week - 1) | id)", "starts at time 0"),
        ("y ~ us(visit | visit / id)", "visit changes within subject 0 and 29 others"),
        (
            "y ~ us(arm | id)",
            r"one row at each visit.*subject 0 and 29 others: arm is 'placebo' in rows 1, 2",
        ),
        ("y ~ sp_exp(age | id)", r"one row at each time.*age is 40.*PARAMCD.*use ou"),
    ],
)
def test_a_faulty_term_is_refused_by_name(trial, formula, cause):
    with pytest.raises(LongmixError, match=cause):
        build(formula, trial)


@pytest.mark.parametrize(
    ("sigma", "cause"),
    [
        ("arm", "a '~' and then the terms"),
        ("~ 0 + week", "needs its intercept"),
        ("~ (1 | id)", "fixed terms only"),
        ("~ y", "outcome"),
        ("~ id", "subject column"),
        ("~ weak", "no column 'weak'"),
        ({"w": "~ arm"}, "sigma names 'w'"),
        (2, 'takes "power", a formula'),
    ],
)
def test_a_faulty_sigma_is_refused_by_name(trial, sigma, cause):
    with pytest.raises(LongmixError, match=cause):
        build("y ~ (1 | id)", trial, sigma=sigma)


@pytest.mark.parametrize(
    ("terms", "options"), [("ar1(visit | id)", {}), ("ou(week | id)", {}), ("(1 | id)", {"sigma": "~ arm"})]
)
def test_only_normal_outcomes_have_them(trial, terms, options):
    with pytest.raises(ModelError, match="applies to gaussian and lognormal"):
        build(f"week ~ {terms}".replace("ou(week", "ou(age"), trial, family="poisson", **options)


@pytest.mark.parametrize("term", ["ar1(visit | id)", "us(visit | id)"])
def test_sampling_refuses_a_covariance_over_visits_by_name(trial, term):
    with pytest.raises(ModelError, match=rf"Sampling does not take {term[:2]}.*Use fit"):
        longmix.sample(f"y ~ {term}", trial)


@pytest.mark.parametrize(
    ("terms", "dropped", "cause"),
    [
        (
            "us(visit | id)",
            "week == 12 * (id % 2)",
            "no subject has both of the visits 'Baseline' and 'Week 12'.*use adh",
        ),
        (
            "toep(visit | id)",
            "week == 12 * (id % 2)",
            "correlation of lag 3.*'Baseline' and 'Week 12'.*use ad",
        ),
        ("ad(visit | id)", "(week < 3) == (id < 15)", "Week 2 to Week 4.*use ar1"),
        ("cs(visit | id)", "week // 2 % 6 != id % 3 or week == 12", "no subject has two visits"),
        (
            "us(visit | arm / id)",
            "week == 4 and arm == 'active'",
            "where arm is 'active', there are no values at visit 'Week 4'.*one covariance",
        ),
    ],
)
def test_a_covariance_that_nobody_shows_is_named(trial, terms, dropped, cause):
    with pytest.raises(ModelError, match=f"not identifiable.*{cause}"):
        build(f"y ~ {terms}", trial[~trial.eval(dropped)])


def test_a_visit_without_values_is_named(trial):
    blank = trial.assign(y=trial["y"].mask(trial["week"] == 4))
    for visit, level in (("visit", "Week 4"), ("factor(week)", "4")):
        dataset = build(f"y ~ ar1({visit} | id)", blank)
        assert len(dataset.design.model.layout.residuals.covariances[0].visits) == 3
        assert f"{level!r}, so the model leaves that out. Lags count" in dataset.usage.notes[0]
    with pytest.raises(ModelError, match="for y, there are no values at visit 'Week 4'"):
        build("y, w ~ us(visit | id)", blank)
    (note,) = build(
        "y ~ arm * visit + us(visit | id)", trial.query("week != 4 or arm == 'active'")
    ).usage.notes
    assert note.startswith("y has no values at visit 'Week 4' where arm is 'placebo'")


@pytest.mark.parametrize(
    ("terms", "change", "cause"),
    [
        ("us(visit | id)", {"visit": "Week 2"}, "one row at each visit"),
        ("us(visit | id)", {"visit": "Week 99"}, "does not know"),
        ("sp_exp(week | id)", {"week": 1}, "one row at each time"),
        ("brownian(week | id)", {"week": -1}, "starts at time 0"),
        ("cs(visit | arm / id)", {"arm": ["active", "placebo"] * 2}, "arm changes within subject 0"),
    ],
)
def test_a_history_is_held_to_the_same_rules(trial, terms, change, cause):
    fit = longmix.fit(f"y ~ {terms}", trial)
    with pytest.raises(DataError, match=f"Cannot use the history.*{cause}"):
        fit.predict(trial[:1], history=trial[:4].assign(**change))


def test_the_shell_takes_sigma_for_all_outcomes_or_for_one(trial, tmp_path, capsys):
    trial.to_csv(file := tmp_path / "trial.csv", index=False)
    for typed, sigma in (("~ arm", "~ arm"), ("w ~ I(week == 0)", {"w": "~ I(week == 0)"})):
        main(["fit", str(file), "y, w ~ week + (1 | id)", "--sigma", typed])
        assert (
            f"{-2 * longmix.fit('y, w ~ week + (1 | id)', trial, sigma=sigma).loglik:.2f}"
            in capsys.readouterr().out
        )


def test_screening_has_no_known_place_in_a_run_in():
    assert in_time_order(("Day -1", "Day 1", "Screening"), stated=False) is None


@pytest.mark.parametrize("arm", ["arm", "factor(arm)"])
def test_an_arm_that_changes_is_named_though_the_covariance_is_common(trial, arm):
    formula = f"y ~ {arm} * visit + us(visit | id)"
    assert not build(formula, trial).warnings
    trial.loc[7, "arm"] = "placebo"
    assert any("arm changes within a subject in row 8." in text for text in build(formula, trial).warnings)


@pytest.mark.parametrize("structure", ["shared", "scaled"])
def test_outcomes_with_no_random_effects_have_none_to_share(trial, structure):
    with pytest.raises(ModelError, match="one set of random effects, and this model has none"):
        longmix.fit("y, w ~ visit + us(visit | id)", trial, structure=structure)
