from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from dropout_oracle import (
    ASSUMPTIONS,
    MMRM,
    SCHEDULE,
    SLOPES,
    ancova,
    by_visit,
    jackknifed,
    over_time,
    slope_differences,
)
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import longmix
from longmix import DataError, LongmixError, LongmixWarning, ModelError
from longmix.fitting import dispatch

JUMP = {"by": "arm", "reference": "placebo", "assumption": "jump-to-reference"}
BY_ARM = MMRM.replace("| id", "| arm / id")


@pytest.fixture(scope="module")
def fit():
    return longmix.fit(MMRM, by_visit())


@pytest.fixture(scope="module")
def slope_fit():
    return longmix.fit(SLOPES, over_time())


def differences(table):
    return table[table["group"] == "active - placebo"]


@pytest.mark.parametrize("formula", [MMRM, BY_ARM, MMRM.replace("us(", "ar1h(")])
@pytest.mark.parametrize("seed", [0, 1])
def test_conditional_means_are_those_of_the_joint_distributions(formula, seed):
    data = by_visit(60, seed)
    fit = longmix.fit(formula, data)
    table = fit.sensitivity("arm", "placebo", ASSUMPTIONS, {"active": -1.5})
    for assumption, own in table.groupby("assumption"):
        assert_allclose(own["estimate"], ancova(fit, data, assumption, -1.5), rtol=1e-7)


def test_the_errors_are_those_of_fitting_each_smaller_table(fit):
    table = fit.sensitivity(**JUMP, delta={"active": 2})
    _, errors = jackknifed(MMRM, by_visit(), lambda *own: ancova(*own, JUMP["assumption"], 2))
    assert_allclose(table["se"], errors, rtol=1e-3)
    assert_allclose(table["upper"] - table["estimate"], 1.959964 * table["se"], rtol=1e-6)


def test_the_table_is_that_of_means(fit):
    table, means = fit.sensitivity(**JUMP), fit.means("visit", by="arm", reference="placebo")
    assert list(table) == list(means)
    assert_frame_equal(table.iloc[:, :5], means.iloc[:, :5])
    assert (table["p"].isna() == means["p"].isna()).all()


@pytest.mark.parametrize(
    ("formula", "options"), [(SLOPES, {}), (SLOPES, {"sigma": "~ arm"}), (f"{SLOPES} + ou(t | id)", {})]
)
def test_slopes_are_those_of_least_squares_on_the_completed_visits(formula, options):
    data = over_time()
    fit = longmix.fit(formula, data, **options)
    table = differences(fit.sensitivity("arm", "placebo", ASSUMPTIONS, schedule=SCHEDULE))
    for assumption, own in table.groupby("assumption"):
        assert_allclose(own["estimate"], slope_differences(fit, data, assumption), rtol=1e-6)


def test_the_errors_of_slopes(slope_fit):
    _, errors = jackknifed(SLOPES, over_time(), lambda *own: slope_differences(*own, JUMP["assumption"]))
    assert_allclose(differences(slope_fit.sensitivity(**JUMP, schedule=SCHEDULE))["se"], errors, rtol=2e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (SLOPES, {"family": "lognormal"}),
        (SLOPES.replace("| id", "| gr(id, by = arm)"), {}),
        (f"{SLOPES} + offset(t^2)", {}),
        (f"{SLOPES} + sp_exp(t | id)", {"confidence": 0.9}),
    ],
)
def test_at_random_the_slopes_are_the_models_own(formula, options):
    fit = longmix.fit(formula, over_time(), **options)
    asked = {"by": "arm", "reference": "placebo", "end": 2.5, "time_unit": "months"}
    table, own = fit.sensitivity(**asked, schedule=SCHEDULE), fit.trial_slopes("t", **asked)
    assert list(table) == list(own)
    same = ["outcome", "phase", "group", "estimate", "scale", "per", "start", "end", "change"]
    assert_frame_equal(table[same], own[same], rtol=1e-5)


def test_a_straight_line_has_only_a_total_slope():
    fit = longmix.fit("y ~ arm * t + (1 + t | id)", over_time())
    assert set(fit.sensitivity(**JUMP, schedule=SCHEDULE)["phase"]) == {"total"}


def test_a_growing_delta_is_a_change_of_slope():
    data = over_time()
    data.loc[data["id"] == 1, "y"] = [50, *[np.nan] * 4]
    data["t"] = np.tile(SCHEDULE, 36)
    fit, others = longmix.fit(SLOPES, data), list(range(2, 37))
    plain, moved = (
        fit.sensitivity(
            "arm", "placebo", delta={"active": d}, growing=True, schedule=SCHEDULE, at_random=others
        )
        for d in (0, 9)
    )
    assert_allclose(differences(moved)["estimate"] - differences(plain)["estimate"], 9 / 18, rtol=1e-6)


def test_lognormal_outcomes_give_ratios_of_geometric_means():
    data = by_visit()
    ratios = longmix.fit(MMRM, data, family="lognormal").sensitivity(**JUMP)
    logs = longmix.fit(MMRM, data.assign(y=np.log(data["y"]))).sensitivity(**JUMP)
    assert_allclose(
        np.log(ratios[["estimate", "lower", "upper"]]), logs[["estimate", "lower", "upper"]], atol=1e-6
    )
    assert ratios["group"][2] == "active / placebo"


def test_blank_rows_order_units_and_workers_do_not_matter(fit):
    data, expected = by_visit(), fit.sensitivity(**JUMP)
    bare = data[data["y"].notna() | data.index.isin([0, 4])].sample(frac=1, random_state=1)
    bare = bare.assign(id="p" + bare["id"].astype(str), base=bare["base"] * 1e6 + 1e8)
    bare.loc[0, "visit"] = None
    assert_frame_equal(longmix.fit(MMRM, bare).sensitivity(**JUMP), expected, rtol=1e-4)
    assert_frame_equal(fit.sensitivity(**JUMP, workers=2), expected, check_exact=True)


def test_visits_may_be_numbers(fit):
    numbered = longmix.fit(
        "y ~ base + sex + arm * factor(week) + us(factor(week) | id)", by_visit()
    ).sensitivity(**JUMP)
    assert_allclose(numbered["estimate"], fit.sensitivity(**JUMP)["estimate"], rtol=1e-6)
    assert numbered["time"].unique().tolist() == [2, 4, 6, 8]


def test_with_nothing_missed_it_is_the_plain_regression():
    data = by_visit().groupby("id").filter(lambda own: own["y"].notna().all())
    fit = longmix.fit("y ~ (base + sex + arm) * visit + us(visit | id)", data)
    means = fit.means("visit", by="arm", reference="placebo")
    assert_allclose(fit.sensitivity(**JUMP)["estimate"], means["estimate"], rtol=1e-7)
    with pytest.raises(ModelError, match="No one has left"):
        fit.tipping_point(**JUMP)


def test_subjects_at_random_follow_their_own_arm(fit):
    everyone = fit.sensitivity(**JUMP, delta={"active": 5}, at_random=range(1, 41))
    assert_frame_equal(everyone, fit.sensitivity("arm", "placebo"))


def test_a_site_of_one_subject_does_not_stop_the_jackknife():
    data = by_visit()
    data["site"] = np.where(data["id"] == 9, "c", np.where(data["id"] % 3, "a", "b"))
    table = longmix.fit(f"{MMRM} + site", data).sensitivity(**JUMP)
    without = longmix.fit(f"{MMRM} + site", data[data["id"] != 9]).sensitivity(**JUMP)
    assert_allclose(differences(table)["se"], differences(without)["se"], rtol=0.05)


def test_a_covariate_that_changes_needs_a_value_at_each_missed_visit():
    data = by_visit().assign(dose=np.random.default_rng(1).normal(size=160))
    fit = longmix.fit(f"{MMRM} + dose", data)
    assert_allclose(fit.sensitivity(**JUMP)["estimate"], ancova(fit, data, JUMP["assumption"]), rtol=1e-7)
    with pytest.raises(DataError, match=r"'dose' changes within subjects, and has no value at .* of subject"):
        longmix.fit(f"{MMRM} + dose", data.dropna()).sensitivity(**JUMP)


def test_a_column_made_from_the_arm_is_refused():
    data = by_visit()
    data["late"] = (data["arm"] == "active") * data["week"]
    with pytest.raises(ModelError, match="'late' follows from 'arm' and 'visit'"):
        longmix.fit("y ~ arm + visit + late + us(visit | id)", data).sensitivity(**JUMP, time="visit")


def test_a_visit_that_an_arm_never_had_is_refused():
    data = by_visit()
    data.loc[(data["arm"] == "placebo") & (data["visit"] == "v4"), "y"] = np.nan
    with pytest.warns(LongmixWarning, match="Not estimable"):
        fit = longmix.fit(MMRM, data)
    with pytest.raises(ModelError, match=r"no mean for subject .* 'v4'"):
        fit.sensitivity(**JUMP)


def test_subjects_who_cannot_be_counted_are_announced():
    data = by_visit()
    data.loc[data["id"] == 1, "base"] = np.nan
    with pytest.warns(LongmixWarning, match="1 subject is left out"):
        table = longmix.fit(MMRM, data).sensitivity(**JUMP)
    assert_frame_equal(table, longmix.fit(MMRM, data[data["id"] > 1]).sensitivity(**JUMP))


def test_a_reference_that_was_not_stated_is_announced(fit):
    with pytest.warns(LongmixWarning, match="'active' is taken as the reference"):
        fit.sensitivity("arm", assumption="copy-reference")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"assumption": "jump"}, "Unknown assumption 'jump'"),
        ({"assumption": []}, "Unknown assumption"),
        ({"by": "arms"}, "no covariate 'arms'"),
        ({"by": "base"}, "'base' has too many values"),
        ({"by": "visit"}, "'visit' changes within subjects"),
        ({"by": None, "reference": None}, "needs two arms"),
        ({"reference": "control"}, "no level 'control'"),
        ({"delta": {"drug": 1}}, "no level 'drug'"),
        ({"delta": 2}, "a number for each arm"),
        ({"delta": {"active": np.nan}}, "finite number"),
        ({"growing": "yes"}, "True or False"),
        ({"at_random": [99]}, "no subject '99'"),
        ({"schedule": [1, 2]}, "a time that is a number"),
        ({"time": "base"}, "cannot be time"),
        ({"knot": 1}, "only to slopes"),
        ({"worker": 1}, "Did you mean 'workers'"),
    ],
)
def test_bad_options(fit, options, message):
    with pytest.raises(LongmixError, match=message):
        fit.sensitivity(**JUMP | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "schedule="),
        ({"schedule": [1]}, "from 2 to"),
        ({"schedule": [0, "a"]}, "finite number"),
        ({"schedule": [0, 12, 24, 36]}, "in the unit of 't'"),
        ({"schedule": SCHEDULE, "knot": 5}, "acute phase must end"),
    ],
)
def test_bad_schedules(slope_fit, options, message):
    with pytest.raises(LongmixError, match=message):
        slope_fit.sensitivity(**JUMP | options)


def test_two_values_at_a_visit_are_refused():
    data = by_visit()
    data = pd.concat([data, data.dropna().tail(1).assign(y=1e1)])
    with pytest.raises(DataError, match="Subject 40 has several values at visit"):
        longmix.fit("y ~ arm * visit + (1 | id)", data).sensitivity(**JUMP)


@pytest.mark.parametrize(
    ("more", "options", "named"),
    [
        ("", {"event": "Surv(exit, left) ~ arm", "time": "t"}, "an event"),
        (" + (1 | site)", {}, "the centres 'site'"),
        ("", {"family": "gamma"}, "the gamma outcome y"),
        ("", {"sigma": "power"}, 'sigma="power"'),
    ],
)
def test_other_models_are_refused_by_name(more, options, named):
    data = over_time().dropna()
    fit = longmix.fit(
        SLOPES + more,
        data.assign(site=data["id"] % 5, exit=4 + data["id"] / 9, left=data["id"] % 3 == 0),
        **options,
    )
    with pytest.raises(ModelError, match=f"from a model with {named}"):
        fit.sensitivity(**JUMP, schedule=SCHEDULE)
    assert fit.dropout("arm", schedule=SCHEDULE)["observed"].sum() == len(data)


def test_components_that_it_does_not_know_are_refused_by_name(fit, monkeypatch):
    data = by_visit().assign(w=np.random.default_rng(2).normal(size=160))
    with pytest.raises(ModelError, match="several outcomes"):
        longmix.fit("y, w ~ arm * visit + (1 | id)", data).impute(2)
    monkeypatch.setattr(dispatch, "IMPUTABLE_OPTIONS", ())
    with pytest.raises(ModelError, match="with confidence="):
        longmix.fit(MMRM, data, confidence=0.9).sensitivity(**JUMP)
    novel = dispatch.Component(lambda problem: "something new", ("serial",))
    monkeypatch.setattr(dispatch, "COMPONENTS", (*dispatch.COMPONENTS, novel))
    with pytest.raises(ModelError, match="with something new"):
        fit.tipping_point(**JUMP)


def test_the_grid_is_sensitivity_at_each_delta(fit):
    grid = fit.tipping_point(**JUMP, deltas={"active": [0, -3], "placebo": [0, 1]}, visit="v3")
    assert len(grid) == 4
    for row in grid.itertuples():
        own = differences(
            fit.sensitivity(**JUMP, delta={"active": row.delta, "placebo": row.reference_delta})
        )
        assert_allclose(
            own.set_index("time").loc["v3", ["estimate", "se", "p"]].tolist(), [row.estimate, row.se, row.p]
        )
    assert len(grid.tipping) == 2
    assert isinstance(grid.plot(), Figure)


@pytest.mark.parametrize("level", [0.95, 0.8])
def test_the_conclusion_changes_at_the_tipping_point(level):
    fit = longmix.fit(MMRM, by_visit(80), confidence=level)
    grid = fit.tipping_point("arm", "placebo")
    (tip,) = grid.tipping["delta"]
    assert fit.sensitivity("arm", "placebo", delta={"active": tip})["p"].iloc[-1] == pytest.approx(1 - level)
    assert (grid["significant"] == (grid["delta"] > tip)).all()
    assert grid["delta"].min() < tip < grid["delta"].max() == 0
    assert (
        f"is significant. The {level:.0%} interval reaches no difference when {tip:.3g} is" in grid.conclusion
    )
    axes = Figure().subplots()
    assert grid.plot(ax=axes) is axes.figure
    assert axes.lines[-1].get_xdata()[0] == tip


def test_each_arm_and_each_slope_has_its_tipping_point(slope_fit):
    fit = longmix.fit(MMRM, by_visit(90, arms=("active", "low", "placebo")))
    grid = fit.tipping_point("arm", "placebo", deltas=[-2, 0, 2])
    assert grid.tipping["group"].tolist() == ["active - placebo", "low - placebo"]
    assert len(grid.plot().axes) == 2
    options = {"schedule": SCHEDULE, "growing": True}
    (tip,) = slope_fit.tipping_point("arm", "placebo", phase="chronic", **options).tipping["delta"]
    table = differences(slope_fit.sensitivity("arm", "placebo", delta={"active": tip}, **options))
    assert table["p"].iloc[1] == pytest.approx(0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"visit": "v9"}, "no level 'v9'"),
        ({"phase": "total"}, "phase= and a schedule"),
        ({"deltas": []}, "from 1 to 1,000"),
        ({"deltas": {"drug": [1]}}, "no level 'drug'"),
        ({"assumption": ASSUMPTIONS}, "Unknown assumption"),
    ],
)
def test_bad_grids(fit, options, message):
    with pytest.raises(ModelError, match=message):
        fit.tipping_point(**JUMP | options)


def test_who_left_when():
    seen = {"a": "1111", "b": "1011", "c": "1100", "d": "0000", "e": "0100", "f": "1110"}
    rows = [
        (f"{who}{arm}", arm, f"v{j + 1}", mark)
        for arm in "xy"
        for who in seen
        for j, mark in enumerate(seen[who])
    ]
    data = pd.DataFrame(rows, columns=["id", "arm", "visit", "seen"])
    data["y"] = np.where(data["seen"] == "1", np.random.default_rng(0).normal(size=48), np.nan)
    table = longmix.fit("y ~ arm + visit + (1 | id)", data[data["id"] != "dy"]).dropout("arm")
    counts = table.set_index("group")[["subjects", "observed", "missed", "left", "gone"]]
    assert counts.loc["x"].to_numpy().tolist() == [
        [6, 4, 1, 1, 1],
        [6, 4, 1, 0, 1],
        [6, 3, 0, 2, 3],
        [6, 2, 0, 1, 4],
    ]
    assert counts.loc["y", "gone"].tolist() == [0, 0, 2, 3]
    assert table["percent_gone"].iloc[-1] == 60


def test_subjects_with_no_value_are_saved_and_verified(tmp_path):
    fit = longmix.fit(MMRM.replace("base + ", ""), by_visit())
    data, expected = by_visit(), fit.sensitivity(**JUMP)
    fit.save(whole := tmp_path / "whole.longmix", include_data=True)
    fit.save(bare := tmp_path / "bare.longmix")
    assert_frame_equal(longmix.load(whole).sensitivity(**JUMP), expected, rtol=1e-6)
    shuffled = data.sample(frac=1, random_state=0)
    assert_frame_equal(longmix.load(bare, data=shuffled).sensitivity(**JUMP), expected, rtol=1e-5)
    with pytest.raises(ModelError, match="patients' rows"):
        longmix.load(bare).sensitivity(**JUMP)
    first = data["id"] == 1
    others = [
        data.dropna(),
        data.assign(arm=data["arm"].mask(first, "placebo")),
        pd.concat([data, data[first].assign(id=99)]),
    ]
    for table in others:
        loaded = longmix.load(bare, data=table)  # they do not matter to the fit itself
        loaded.save(whole, include_data=True)
        for own in (loaded, longmix.load(whole)):
            with pytest.raises(DataError, match="subjects with no value may differ"):
                own.sensitivity(**JUMP)


def test_a_file_that_never_knew_of_them_needs_the_whole_table(tmp_path):
    fit = longmix.fit(MMRM.replace("base + ", ""), by_visit())
    fit.save(path := tmp_path / "bare.longmix")

    def older(table):
        estimate = longmix.load(path, data=table).estimate
        return longmix.Fit(replace(estimate, stand_in=replace(estimate.stand_in, unmeasured_fingerprint="")))

    assert_frame_equal(older(by_visit()).dropout("arm"), fit.dropout("arm"))
    with pytest.raises(DataError, match="whole table"):
        older(by_visit().dropna()).dropout("arm")


@pytest.mark.parametrize("assumption", ["at-random", "jump-to-reference"])
def test_an_offset_gives_the_analysis_of_the_values_less_it(assumption):
    data, asked = by_visit(), JUMP | {"assumption": assumption, "delta": {"active": 1}}
    data["known"] = 5.0 * (pd.factorize(data["id"])[0] % 7)
    raised = data.assign(y=data["y"] + data["known"])
    plain = longmix.fit(MMRM, data).sensitivity(**asked)
    found = longmix.fit(f"{MMRM} + offset(known)", raised).sensitivity(**asked)
    average = data.groupby("id")["known"].first().mean()
    assert_allclose(found["estimate"], plain["estimate"] + average * (plain["quantity"] == "mean"), rtol=1e-6)
    assert_allclose(differences(found)["se"], differences(plain)["se"], rtol=1e-4)


def test_an_offset_that_depends_on_the_arm_is_refused():
    fit = longmix.fit(f"{MMRM} + offset(2 * (arm == 'active'))", by_visit())
    with pytest.raises(ModelError, match=r"offset .* depends on the arm"):
        fit.sensitivity(**JUMP)
