import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from every_kind import VISITS
from trials import FORMULA, fitted, trial

import longmix
from longmix import LongmixError, LongmixWarning
from longmix.cli import main

CROSSED = "egfr ~ arm * stage * years + (1 + years | id)"
ARMS = {"by": "arm", "reference": "placebo"}


@pytest.fixture(scope="module")
def crossed():
    return longmix.fit(CROSSED, trial())


def two_stage():
    """With no missed visit, the mixed model's inference is that of an analysis of the subjects' own slopes."""
    own = (
        trial()
        .groupby(["id", "arm", "stage"])
        .apply(lambda rows: np.polyfit(rows["years"], rows["egfr"], 1)[0])
    )
    table = own.rename("slope").reset_index().assign(active=lambda rows: 1 * (rows["arm"] == "active"))
    cells, additive = (
        smf.ols(f"slope ~ 0 + stage + {terms}", table).fit() for terms in ("stage:active", "active")
    )
    return table, cells, cells.compare_f_test(additive)[1]


def test_within_gives_the_analysis_of_variance_of_the_subjects_slopes(crossed):
    (table, cells, p), found = two_stage(), crossed.slopes("years", within="stage", **ARMS)
    compared = found[found["group"] == "active - placebo"]
    assert found["within"].tolist() == np.repeat(["G2", "G3", "G4"], 3).tolist()
    np.testing.assert_allclose(compared[["estimate", "se"]].T, [cells.params[3:], cells.bse[3:]], rtol=1e-4)
    np.testing.assert_allclose(compared["p_interaction"], p, rtol=1e-2)
    assert found["n"].dropna().tolist() == table.groupby(["stage", "arm"]).size().tolist()


def test_subgroups_add_those_interactions_themselves():
    (table, cells, p), found = (
        two_stage(),
        fitted().subgroups(["stage", "male"], reference="placebo", adjust="holm"),
    )
    assert found["within"].tolist() == ["all", "G2", "G3", "G4", "0", "1"]
    assert found["estimate"][0] == fitted().slopes("years", **ARMS)["estimate"].iloc[-1]
    np.testing.assert_allclose(found[["estimate", "se"]][1:4].T, [cells.params[3:], cells.bse[3:]], rtol=1e-4)
    np.testing.assert_allclose(
        found[["p_interaction", "p_interaction_holm"]][1:4], [[p, 2 * p]] * 3, rtol=1e-2
    )
    assert (
        found[["n", "n_reference"]][1:4].to_numpy().tolist()
        == pd.crosstab(table.stage, table.arm).values.tolist()
    )


def test_each_phase_and_each_visit_has_its_own_test(crossed):
    means = crossed.means("years", [0, 3], within="stage", **ARMS).dropna(subset="p_interaction")
    at_start = crossed.test("arm:stage")["p"][0]
    np.testing.assert_allclose(means["p_interaction"][:3], at_start, rtol=1e-3)
    assert (means["p_interaction"][3:] != means["p_interaction"].iloc[0]).all()
    bent = longmix.fit("egfr ~ arm * (years + hinge(years, 1)) + (1 + years | id)", trial())
    found = bent.subgroups("stage", phase="acute")
    direct = longmix.fit(found.formulas["stage"], trial())
    assert found["p_interaction"][1] == pytest.approx(
        direct.test("arm:years:factor(stage)")["p"][0], rel=1e-3
    )


def test_a_model_of_visits_compares_the_last_one():
    data = trial().assign(visit=lambda rows: "V" + rows["years"].astype(int).astype(str))
    found = longmix.fit("egfr ~ arm * visit + us(visit | id)", data).subgroups("male", change=True, **ARMS)
    changes = data.groupby(["male", "arm", "id"])["egfr"].agg(lambda own: own.iloc[-1] - own.iloc[0])
    means = changes.groupby(["male", "arm"]).mean().unstack()
    np.testing.assert_allclose(found["estimate"][1:], means["active"] - means["placebo"], rtol=1e-6)


def test_crossed_groups_differ_in_one_covariate_unless_a_whole_group_is_named(crossed):
    def compared(**options):
        return crossed.slopes("years", **options)["group"][6:].tolist()

    stages = ("G2", "G3", "G4")
    assert compared(by=["arm", "stage"]) == [f"placebo, {own} - active, {own}" for own in stages]
    assert compared(by=["stage", "arm"], reference="placebo") == [
        f"{own}, active - {own}, placebo" for own in stages
    ]
    assert "active, G4 - placebo, G2" in compared(by=["arm", "stage"], reference=["placebo", "G2"])


def test_subjects_without_the_variable_are_counted_out():
    data = trial().assign(stage=lambda rows: rows["stage"].mask(rows["id"] < 6))
    with pytest.warns(LongmixWarning, match="'stage' is missing for 6 of the subjects"):
        found = fitted().subgroups("stage", data=data)
    assert found[["n", "n_reference"]][1:].to_numpy().sum() == 84


def test_a_joint_model_is_refitted_with_its_table_of_events():
    data, event = longmix.simulate("dialysis", 150, seed=1), "Surv(exit, dialysis) ~ value(egfr)"
    events = data.drop_duplicates("id")[["id", "exit", "dialysis"]]
    found = longmix.fit(
        FORMULA, data.drop(columns=["exit", "dialysis"]), event=event, events=events
    ).subgroups("sex")
    direct = longmix.fit(FORMULA.replace("arm", "sex * arm"), data, event=event)
    assert found["p_interaction"][1] == pytest.approx(direct.test("sex:arm:years")["p"][0], rel=1e-2)


def test_a_posterior_has_levels_and_draws_but_no_test():
    run = {"chains": 1, "draws": 100, "warmup": 100, "seed": 1, "progress": False}
    with pytest.warns(LongmixWarning, match="NOT converged"):
        posterior = longmix.sample(CROSSED, trial(), residuals="normal", **run)
        table, drawn = (posterior.slopes("years", within="stage", draws=own, **ARMS) for own in (False, True))
    assert "p_interaction" not in table
    np.testing.assert_allclose(
        drawn.groupby(["within", "group"], sort=False)["estimate"].mean(), table["estimate"]
    )


def test_a_saved_model_needs_its_table_and_a_pickle_holds_none(crossed, tmp_path):
    crossed.save(path := tmp_path / "model.longmix")
    found, expected = (own.slopes("years", by="arm", within="stage") for own in (longmix.load(path), crossed))
    pd.testing.assert_frame_equal(found.drop(columns="n"), expected.drop(columns="n"))
    with pytest.raises(LongmixError, match="Give it as data="):
        longmix.load(path).subgroups("male")
    assert len(longmix.load(path, data=trial()).subgroups("male")) == 3
    assert b"Private Name" not in pickle.dumps(longmix.fit(FORMULA, trial().assign(name="Private Name")))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda rows: rows["egfr"] > 48, "'g' changes within subjects"),
        (lambda rows: rows["stage"].where(rows["years"] == 0), "in all their rows"),
        (
            lambda rows: rows["stage"].mask((rows["arm"] == "active") & (rows["id"] < 20), "G5"),
            "'G5' of 'g'.*'placebo'",
        ),
        (lambda rows: rows["age"], "'g' has too many values"),
        (lambda rows: "one", "'g' is the same for every subject"),
    ],
)
def test_a_column_that_makes_no_subgroups_is_refused(column, message):
    with pytest.raises(LongmixError, match=message):
        fitted().subgroups("g", data=trial().assign(g=column))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "stag"}, "Did you mean 'stage'"),
        ({"variables": "arm"}, "cannot also define subgroups"),
        ({"variables": []}, "Name the columns"),
        ({"reference": "control"}, "no level 'control'"),
        ({"by": False}, "Say which groups"),
        ({"phase": "late"}, "Unknown phase"),
        ({"visit": 2, "end": 3}, "end does not apply"),
        (
            {"data": trial().assign(egfr=lambda rows: rows["egfr"] + 1)},
            "not the data that the model was fitted to",
        ),
    ],
)
def test_a_slip_in_the_question_is_named(options, message):
    with pytest.raises(LongmixError, match=message):
        fitted().subgroups(**{"variables": "stage"} | options)


@pytest.mark.filterwarnings("ignore:Not estimable")
@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("arm * years + stage * years", {"within": "stage"}, "same in every level of 'stage' by assumption"),
        ("arm * years", {"within": "stage"}, "use subgroups"),
        ("arm * years * stage", {"within": "stage", "by": None}, "needs two or more"),
        ("arm * years * late", {"within": "late"}, "'late' changes within subjects"),
        (
            "arm * years * lone",
            {"within": "lone"},
            "of 'lone' has no subject with a value of egfr in 'placebo'",
        ),
    ],
)
def test_within_needs_a_model_that_lets_the_difference_vary(terms, options, message):
    late = np.random.default_rng(0).random(360) < 0.5
    data = trial().assign(late=late, lone=lambda rows: (rows["arm"] == "active") & (rows["id"] < 30))
    with pytest.raises(LongmixError, match=message):
        longmix.fit(f"egfr ~ {terms} + (1 | id)", data).slopes("years", **{"by": "arm"} | options)


def test_the_shell_gives_the_same_with_a_plot_and_a_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)
    files = ["--out", "rows.csv", "--plot", "forest.svg", "--table", "table.md", "--label", "male[1]=Men"]
    main(
        ["subgroups", "trial.csv", FORMULA, "--subgroup", "stage", "--subgroup", "male", "--end", "2", *files]
    )
    expected = fitted().subgroups(["stage", "male"], end=2)
    np.testing.assert_allclose(pd.read_csv("rows.csv")["se"], expected["se"], rtol=1e-5)
    assert all("Men" in (tmp_path / name).read_text("utf-8") for name in ("forest.svg", "table.md"))
    tests = [
        "--within",
        "stage",
        "--null",
        "-1",
        "--alternative",
        "less",
        "--adjust",
        "holm",
        "--out",
        "within.csv",
    ]
    main(["slopes", "trial.csv", CROSSED, "--time", "years", "--by", "arm", *tests])
    assert {"within", "p_interaction", "p_holm", "null"} <= set(pd.read_csv("within.csv"))


@pytest.mark.parametrize("kind", ["order", "numbers", "polars"])
def test_the_refits_keep_the_fits_levels_whatever_the_table_has(kind):
    plain = trial().assign(site=lambda rows: rows["id"] % 3)
    stated = plain.assign(
        arm=pd.Categorical(plain["arm"], ["placebo", "active"]), site=pd.Categorical(plain["site"])
    )
    fit = longmix.fit("egfr ~ (site + arm) * years + (1 + years | id)", stated)
    other = {
        "order": lambda: plain.assign(site=stated["site"]),
        "numbers": lambda: stated.assign(site=plain["site"]).sample(frac=1, random_state=0),
        "polars": lambda: pl.from_pandas(plain),
    }[kind]()
    found, expected = (fit.subgroups("stage", by="arm", data=own) for own in (other, stated))
    assert set(found["group"]) == {"active - placebo"}
    pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(expected), rtol=1e-5)


@pytest.mark.parametrize("asked", [{}, {"phase": "total"}, {"visit": 2, "change": True}])
def test_every_row_has_the_fits_window_though_a_refit_loses_the_first_and_last_visit(asked):
    data = trial()
    data.loc[data["id"] == 0, ["years", "stage"]] = [[-1, None], [1, None], [2, None], [6, None]]
    fit = longmix.fit("egfr ~ arm * (years + hinge(years, 1)) + (1 + years | id)", data)
    with pytest.warns(LongmixWarning, match="missing for 1"):
        found = fit.subgroups("stage", **asked, **ARMS)
    refit, shared = longmix.fit(found.formulas["stage"], data), {"within": "stage", **ARMS}
    if "visit" in asked:
        expected = refit.means("years", [-1, 2], change=True, **shared)
    else:
        expected = refit.slopes("years", 0 if asked else -1, 6, **shared)
    np.testing.assert_allclose(found["estimate"][1:], expected["estimate"][2::3], rtol=1e-6)


def test_a_variable_that_one_of_three_arms_lacks_is_refused():
    data = trial().assign(arm=lambda rows: np.take(["a", "b", "c"], rows["id"] % 3))
    fit = longmix.fit(FORMULA, data.assign(male=data["male"].where(data["arm"] != "a")))
    with pytest.raises(longmix.DataError, match="'male' is blank for every subject in 'a'"):
        fit.subgroups("male")


@pytest.mark.parametrize("column", ["egfr", "years", "age", "weight", "id"])
def test_a_change_to_the_fitted_values_in_the_users_table_is_refused(column):
    data = trial().assign(weight=1.0)
    fit = longmix.fit(f"{FORMULA} + age", data, weights="weight")
    data.loc[5, column] += 1
    with pytest.raises(longmix.DataError, match="not the data that the model was fitted to"):
        fit.subgroups("stage")


def test_a_stray_space_is_no_change_of_subgroup():
    data = trial()
    data.loc[5, "stage"] += " "
    found, expected = fitted().subgroups("stage", data=data), fitted().subgroups("stage")
    np.testing.assert_allclose(found["estimate"], expected["estimate"])


def test_a_structure_without_random_slopes_is_refitted_without_them():
    data = VISITS.assign(sex=VISITS["id"] // 2 % 2)
    reduced = longmix.compare_structures("y, level ~ t * arm + (1 + t | id)", data).models["SPRI"]
    typed = longmix.fit(
        "y, level ~ t * arm + (1 | id)", data, correlated_residuals=False, method=reduced.estimate.method
    )
    found, expected = (own.subgroups("sex", by="arm", time="t", data=data) for own in (reduced, typed))
    np.testing.assert_allclose(found[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-5)
