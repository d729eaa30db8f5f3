"""Rows, cells, ids and indexes as users have them."""

import datetime
import json
from dataclasses import asdict

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from building import build

from longmix import DataError, ModelError
from longmix.design.build import apply

FORMULA = "y ~ sex + ns(x, df=3) + scale(t) + (1 + t | id)"


def assert_same(one, other):
    assert one.design.outcomes == other.design.outcomes
    for name in ("starts", "x", "y"):
        np.testing.assert_array_equal(getattr(one.panel, name), getattr(other.panel, name))


def changed(data, name, cells):
    column = data[name].astype(object)
    for row, cell in cells.items():
        column[row] = cell
    return data.assign(**{name: column})


@pytest.mark.parametrize("blank", [np.nan, None, pd.NA, "NA", ".", "", " "])
def test_blanks_equal_deleted_rows(visits, blank):
    data = visits.assign(unused=np.nan)
    for name, rows in {"y": [0, 7], "x": [7, 9], "id": [20], "sex": [30], "t": [239]}.items():
        data = changed(data, name, dict.fromkeys(rows, blank))
    dataset, clean = build(FORMULA, data), build(FORMULA, visits.drop(index=[0, 7, 9, 20, 30, 239]))
    assert_same(dataset, clean)
    assert dataset.design.learned == clean.design.learned
    causes = {"id": 1, "y": 2, "sex": 1, "x": 1, "t": 1}
    assert dataset.usage.dropped == {f"{name} is missing": count for name, count in causes.items()}
    assert dataset.usage.sentences()[0] == "Used 234 of 240 rows, from 40 subjects."
    assert json.loads(json.dumps(dataset.usage.to_json())) == dataset.usage.to_json()


@pytest.mark.parametrize(
    "index", [np.zeros(240), np.arange(240)[::-1] * 3, [f"r{i % 7}" for i in range(240)]]
)
def test_the_index_never_matters(visits, index):
    visits.loc[5, "x"] = np.nan
    assert_same(build(FORMULA, visits.set_axis(index)), build(FORMULA, visits))


@pytest.mark.parametrize("as_id", [int, float, "P{}".format, lambda i: 2**62 - i])
def test_shuffled_rows_are_grouped_and_map_back(visits, as_id):
    data = visits.sample(frac=1, random_state=1).assign(id=lambda d: d.id.map(as_id))
    dataset = build("y ~ t + sex + (1 | id)", data)
    used = data.iloc[dataset.rows]
    assert dataset.subjects.tolist() == data.id.unique().tolist()
    assert dataset.subjects[dataset.panel.subject_of_row].tolist() == used.id.tolist()
    assert dataset.panel.y[0].tolist() == used.y.tolist()
    assert dataset.covariates.to_dict("list") == used[["t", "sex"]].to_dict("list")


def test_a_missing_cell_drops_that_cell_only(visits):
    visits.loc[(visits.t % 2 == 1) | (visits.id < 5), "y2"] = np.nan
    assert build("y, y2 ~ t + (1 | id)", visits).usage.values == {"y": 240, "y2": 105}


def test_a_missing_covariate_drops_only_the_outcomes_that_use_it(visits):
    visits.loc[:9, ["x", "sex"]] = np.nan
    dataset = build(["y ~ t + (1 | id)", "y2 ~ sex + ns(x, 3) + offset(x) + (1 | id)"], visits)
    alone = build("y2 ~ sex + ns(x, 3) + offset(x) + (1 | id)", visits).panel
    assert dataset.usage.values == {"y": 240, "y2": 230}
    assert np.isfinite(dataset.panel.x).all() and np.isfinite(dataset.panel.offset).all()
    np.testing.assert_array_equal(dataset.panel.x[dataset.panel.fixed[1], 10:], alone.x)


def test_nullable_and_polars_frames(visits):
    visits.loc[3, "x"] = visits.loc[4, "sex"] = np.nan
    data = visits.assign(id=visits.id.mask(visits.index == 8), flag=(visits.x > 3).astype("boolean"))
    data.loc[11, "flag"] = pd.NA
    formula = "y ~ sex + x + flag + (t | id)"
    expected = build(formula, data)
    assert expected.usage.rows_used == 236
    nullable = data.convert_dtypes()
    assert_same(build(formula, nullable), expected)
    frame = pl.DataFrame({n: [None if pd.isna(c) else c for c in nullable[n].tolist()] for n in nullable})
    for form in (frame, frame.lazy(), frame.cast({"sex": pl.Categorical}), frame.cast({"id": pl.String})):
        assert_same(build(formula, form), expected)
    ordered = frame.cast({"sex": pl.Enum(["male", "other", "female"])})
    assert build(formula, ordered).design.outcomes[0].fixed[1] == "sexfemale"


def test_the_dataset_does_not_follow_later_changes():
    block = np.random.default_rng(0).uniform(size=(3, 20))
    block[0] = np.arange(20) // 4
    before = block.copy()
    dataset = build("y ~ t + (1 | id)", pd.DataFrame(block.T, columns=["id", "t", "y"], copy=False))
    block[:] = 0
    np.testing.assert_array_equal([dataset.covariates.t, dataset.panel.y[0]], before[1:])
    assert dataset.subjects.tolist() == [0, 1, 2, 3, 4]


def test_levels(visits):
    def names(values):
        return build("y ~ g + (1 | id)", visits.assign(g=values)).design.outcomes[0].fixed[1:]

    assert names(["b", "C", "a", " a "] * 60) == ("gb", "gC")
    assert names(pd.Categorical(["lo", "hi"] * 120, ["none", "lo", "hi"], ordered=True)) == ("ghi",)
    assert names(pd.Categorical([3, 1] * 120)) == ("g3",)
    assert names(["10", "8", "09"] * 80) == ("g09", "g10")
    assert names(["None", "-", "+"] * 80) == ("g-", "gNone")
    assert names(["<65", ">=65"] * 120) == ("g>=65",)
    assert names([b"a", b"b "] * 120) == ("gb",)
    assert names("F") == ("gF",)
    assert names(["TRUE", "false"] * 120) == ("gTRUE",)
    assert names(["1.5", "2"] * 120) == names(["1", "2", "."] * 80) == ("g",)


def test_ids(visits):
    data = visits[:24].assign(id=np.repeat(["007", "7", " 7", "A"], 6))
    dataset = build("y ~ t + (1 | id)", data)
    assert dataset.subjects.tolist() == ["007", "7", "A"]
    assert "007" not in json.dumps(asdict(dataset.design))


def test_censored_values(visits):
    data = changed(visits, "y", {2: "<0.3", 10: ">= 90"})
    assert build(FORMULA, data).panel.sides[0, [1, 2, 10]].tolist() == [0, -1, 1]
    at_limit, left_out = (build(FORMULA, data, censored=how) for how in ("limit", "missing"))
    assert at_limit.panel.y[0, [2, 10]].tolist() == [0.3, 90]
    assert "2 censored values of y set to the limit." in at_limit.usage.sentences()
    assert_same(left_out, build(FORMULA, visits.drop(index=[2, 10])))
    assert left_out.usage.censored == {"y": 2}
    with pytest.raises(ModelError, match="Did you mean 'limit'"):
        build(FORMULA, data, censored="limits")


@pytest.mark.parametrize(
    ("name", "cell", "message"),
    [
        ("arm", "see note", r"'arm' should hold numbers.*row 5 \('see note'\).*factor\(arm\)"),
        ("arm", "<1", "'arm' has a censored value"),
        ("y", "1,234", r"row 5 \('1,234'\).*decimal="),
        ("y", np.inf, "'y' is infinite in row 5"),
        ("x", -np.inf, "'x' is infinite in row 5"),
        ("x", 0, r"log\(x\) is infinite or undefined .*'x' in row 5 \(0\)"),
        ("x", -2, r"log\(x\) is infinite or undefined"),
        ("x", [1], "'x' holds lists"),
        ("sex", "Male", "'Male' in row 5, but 'male' in rows 7"),
        ("sex", "male.", "differ only in case or spelling"),
        ("id", "Total", "'Total' in row 5, which is no subject"),
    ],
)
def test_bad_cells_are_named(visits, name, cell, message):
    with pytest.raises(DataError, match=message):
        build("y ~ arm + sex + ns(log(x), 2) + (1 | id)", changed(visits, name, {4: cell}))


@pytest.mark.parametrize("name", ["sex", "id"])
@pytest.mark.parametrize(
    "other",
    ["St Mary\u2019s-2", "St Mary's\u20132", "St\u00a0Mary's-2", "St  Mary's-2", "St Mary's-2\u200e"],
)
def test_a_word_processors_spelling_does_not_split_a_group(visits, name, other):
    data = visits.assign(**{name: ["St Mary's-2", "St Mary's-3", other] * 80})
    with pytest.raises(DataError, match=r"rows 1, 4, .* but .* rows 3, 6, .*only in case or spelling"):
        build("y ~ sex + (1 | id)", data)


def test_accents_and_signs_do_tell_groups_apart(visits):
    fixed = (
        build("y ~ sex + (1 | id)", visits.assign(sex=["A-", "A+", "A", "\u00c5"] * 60))
        .design.outcomes[0]
        .fixed
    )
    assert fixed[1:] == ("sexA+", "sexA-", "sex\u00c5")


def test_text_among_numbers_can_be_asked_for_as_groups(visits):
    data = visits.assign(stage=["2", "3a", "3b"] * 80)
    fixed = build("y ~ factor(stage) + (1 | id)", data).design.outcomes[0].fixed
    assert fixed[1:] == ("factor(stage)3a", "factor(stage)3b")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.rename(columns={"t": "T"}), "no column 't'. Did you mean 'T'"),
        (lambda d: d.rename(columns={"x": "t"}), "2 columns named 't'"),
        (lambda d: d.set_index("id"), "reset_index"),
        (lambda d: d[:0], "no rows"),
        (lambda d: d.assign(t=np.nan), "'t' has no values"),
        (lambda d: d.assign(t=d.t.mask(d.arm == 0), y=d.y.mask(d.arm == 1)), "No row has all of"),
        (lambda d: d.assign(t=pd.to_datetime(d.t, unit="D")), "holds dates"),
        (lambda d: d.assign(t=pd.to_datetime(d.t, unit="D", utc=True)), "holds dates"),
        (lambda d: d.assign(t=pd.to_timedelta(d.t, unit="D")), "holds dates"),
        (lambda d: d.assign(t=datetime.date(2020, 1, 1)), "holds dates"),
        (lambda d: d.assign(t=["01/02/2020", "03/04/2020"] * 120), "holds dates"),
        (lambda d: d.assign(t=d.x.map("{:.2f} mg".format)), "make the column plain numbers"),
        (lambda d: d.assign(id=["a1", "A1"] * 120), "differ only in case"),
        (lambda d: d.assign(y=3.0), "'y' never varies"),
        (lambda d: d.to_numpy(), "pandas or polars"),
        (lambda d: "visits.csv", "longmix.read"),
    ],
)
def test_bad_tables_are_named(visits, change, message):
    with pytest.raises(DataError, match=message):
        build("y ~ t + (1 | id)", change(visits))


@pytest.mark.parametrize(
    ("family", "cell", "message"),
    [
        ("lognormal", 0, "above zero"),
        ("gamma", -2, "above zero"),
        ("poisson", 1.5, "a count"),
        ("negbin", -2, "a count"),
        ("binomial", 2, "0 or 1"),
        ("binomial", 0.5, "0 or 1"),
    ],
)
def test_values_outside_a_family(visits, family, cell, message):
    data = changed(visits.assign(y=1.0).sample(frac=1, random_state=0).reset_index(), "y", {99: cell})
    with pytest.raises(DataError, match=rf"{family} outcome 'y' .*{message}.*row 100 \({cell}\)"):
        build("y ~ t + (1 | id)", data, family=family)


def test_binary_outcomes(visits):
    def binary(y, left="y"):
        return build(f"{left} ~ t + (1 | id)", visits.assign(y=y), family="binomial")

    event = (visits.y > 10).to_numpy()
    words = np.where(event, "Yes", "no")
    for y in (event, event * 1, words, pd.Categorical(np.where(event, "a", "b"), ["b", "a"])):
        np.testing.assert_array_equal(binary(y).panel.y[0], event)
    np.testing.assert_array_equal(binary(visits.y, "I(y > 10)").panel.y[0], event)
    np.testing.assert_array_equal(binary(words, "relevel(y, 'Yes')").panel.y[0], ~event)
    assert binary(words).design.outcomes[0].labels == ("no", "Yes")
    assert "the event is 'Yes'" in binary(words).usage.sentences()[-1]
    history = apply(binary(words).design, visits[:2].assign(y="Yes"), outcomes=True)
    assert history.panel.y.tolist() == [[1, 1]]
    with pytest.raises(DataError, match=r"third in row 8 \('eh'\)"):
        binary(np.where(visits.index == 7, "eh", words))
    with pytest.raises(DataError, match="never varies: it is 'no'"):
        binary("no")


def test_successes_and_trials(visits):
    data, formula = visits.assign(s=visits.t, n=5.0), "cbind(s, n - s) ~ x + (1 | id)"
    data.loc[0, "n"], data.loc[1, "n"] = 0, np.nan
    assert_same(build(formula, data, family="binomial"), build(formula, data[2:], family="binomial"))
    with pytest.raises(DataError, match=r"row 4 .*successes exceed the trials"):
        build(formula, changed(data, "n", {3: 2}), family="binomial")
    with pytest.raises(ModelError, match="binomial"):
        build(formula, data)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        ("poison", "Did you mean 'poisson'"),
        ("nbinom", "Did you mean 'negbin'"),
        ("normal", "Did you mean 'gaussian'"),
        ({"y22": "gamma"}, "not an outcome"),
        ({"y": None}, "Unknown family"),
        (["gaussian"], "a name, or a dict"),
        ({"y2": "lognormal"}, "takes the log itself"),
    ],
)
def test_bad_families(visits, family, message):
    with pytest.raises(ModelError, match=message):
        build("y, log(y2) ~ t + (1 | id)", visits, family=family)


@pytest.mark.parametrize("blank", [None, "nan", "<NA>"])
@pytest.mark.parametrize("spelling", ["{:.0f}", "{:.1f}"])
def test_whole_numbers_as_text_are_never_guessed_at(visits, spelling, blank):
    data = changed(visits.assign(t=visits["t"].map(spelling.format)), "t", {3: blank})
    with pytest.raises(DataError, match=r"as\.numeric\(t\).*factor\(t\)"):
        build("y ~ t + (1 | id)", data)
    for said, meant in (("as.numeric(t)", "t"), ("factor(t)", "factor(t)")):
        ours, theirs = build(f"y ~ {said} + (1 | id)", data), build(f"y ~ {meant} + (1 | id)", visits.drop(3))
        np.testing.assert_array_equal(ours.panel.x, theirs.panel.x)


@pytest.mark.parametrize("codes", [["1", "2"], ["01", "02", "10"]])
def test_two_codes_or_padded_ones_are_groups(visits, codes):
    dataset = build("y ~ site + (1 | id)", visits.assign(site=np.resize(codes, len(visits))))
    assert dataset.design.variables["site"].levels == tuple(codes)


def test_a_factor_in_one_term_leaves_the_column_a_number_in_another(visits):
    formula, data = "y ~ factor(t) + (1 + t | id)", visits.assign(t=visits["t"].map("{:.0f}".format))
    assert_same(build(formula, changed(data, "t", {3: "."})), build(formula, visits.drop(3)))


def test_a_stray_cell_does_not_make_a_categorical_of_measurements_a_factor(visits):
    data = changed(visits.assign(x=visits["x"].astype(str)), "x", {3: "n.d."}).astype({"x": "category"})
    with pytest.raises(DataError, match="make the column plain numbers"):
        build("y ~ x + (1 | id)", data)


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("SD", "no subject"),
        ("unknown", "no subject"),
        ("1.23457E+11", "last digits"),
        ("3.0", "Spell them alike"),
    ],
)
def test_an_id_that_would_invent_merge_or_split_subjects_is_refused(visits, cell, cause):
    data = visits.assign(id=(np.arange(len(visits)) // 6).astype(str))
    with pytest.raises(DataError, match=cause):
        build(FORMULA, changed(data, "id", {239: cell}))


def test_a_lone_subject_may_be_called_n(visits):
    assert build(FORMULA, visits.assign(id="n")).subjects.tolist() == ["n"]


def test_initials_are_ids_and_a_question_mark_is_none(visits):
    dataset = build(FORMULA, visits.assign(id=np.resize(["SD", "Max", "AB", "?", "-", "#N/A"], len(visits))))
    assert dataset.subjects.tolist() == ["SD", "Max", "AB"]


@pytest.mark.parametrize(("dtype", "start"), [("float64", 10**17), ("Float64", 10**17), ("float32", 10**8)])
def test_ids_too_long_for_their_floats_are_refused(visits, dtype, start):
    ids = pd.Series(start + np.arange(len(visits)) // 6, dtype="Int64").mask(visits.index == 0)
    assert build(FORMULA, visits.assign(id=ids)).usage.subjects == 40
    with pytest.raises(DataError, match="last digits"):
        build(FORMULA, visits.assign(id=ids.astype(dtype)))


@pytest.mark.parametrize("family", ["poisson", "lognormal"])
def test_an_exposure_given_as_the_offset_is_refused(visits, family):
    data, formula = visits.assign(y=visits.y2.round(), days=100 * visits.t), "y ~ offset(days) + (1 | id)"
    with pytest.raises(ModelError, match=r"offset of 'y' spans 500.*offset\(log\(exposure\)\)"):
        build(formula, data, family=family)
    assert np.ptp(build(formula, data).panel.offset) == 500
    assert np.ptp(build(formula, data.assign(y=data.y.where(data.t < 2)), family=family).panel.offset) == 100


@pytest.mark.parametrize("backed", [False, True])
def test_arrow_dictionaries_are_categoricals(visits, backed):
    names = ["run-in", "early", "mid", "late", "end", "after"]
    data = visits.assign(
        arm=pd.Categorical.from_codes(visits.arm, ["placebo", "active"]),
        dose=pd.Categorical(10 * 2 ** (visits.id % 3)),
        visit=pd.Categorical.from_codes(visits.t.astype(int), names),
        grade=pd.cut(visits.x, 3, labels=["mild", "moderate", "severe"]),
    ).sample(frac=1, random_state=0)
    data.loc[data.index[5], "arm"] = None
    table = pa.Table.from_pandas(data, preserve_index=False)
    table = pa.concat_tables([table[:100], table[100:]])
    given = table.to_pandas(types_mapper=pd.ArrowDtype) if backed else table
    found = build(formula := "y ~ arm + dose + ar1(visit | id)", given)
    assert found.design.outcomes[0].fixed == ("(Intercept)", "armactive", "dose20", "dose40")
    assert_same(found, build(formula, data))
    np.testing.assert_array_equal(found.panel.visit, data.t.to_numpy()[found.rows])
    assert build("grade ~ t + (1 | id)", given, family="ordinal").panel.families[0].levels[0] == "mild"
