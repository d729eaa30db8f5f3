import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
from every_kind import EVENTS, HAZARD, UNTIL_EXIT
from pandas.testing import assert_frame_equal
from saved_cases import CASES, IDS, answers, cohort, fitted, newcomer, quietly, result

import longmix
from longmix.results.completion import Completion


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.longmix"


def reloaded(model, path, data=None, **options):
    model.save(path, **options)
    return quietly(longmix.load, path, data)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def patient_tables(model):
    names = ["subject_effects", "fitted" if isinstance(model, longmix.Fit) else "weights"]
    tables = [quietly(getattr, model, name) for name in names]
    return [*tables, quietly(model.predict, cohort().iloc[:6], "subject", draws=128), model.simulate(seed=1)]


@pytest.mark.parametrize("name", CASES)
def test_without_rows_it_answers_as_before(name, path):
    before, after = result(name), reloaded(result(name), path)
    assert type(after) is type(before)
    assert after.estimate.dataset is None
    assert str(after.summary()) == str(before.summary())
    assert after.warnings == before.warnings
    robust = isinstance(before, longmix.Fit) and before.estimate.inference.name == "robust"
    for (question, expected), found in zip(answers(before).items(), answers(after).values(), strict=True):
        if robust and question in ("means", "population", "forecast", "own slopes"):
            found, expected = (
                found[["estimate"]],
                expected[["estimate"]],
            )  # see test_robust.py for their intervals
        assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12, obj=question)
    first = path.read_bytes()
    after.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("name", CASES)
def test_it_holds_nothing_for_each_patient(name, path):
    model = result(name)
    model.save(path)
    assert not any(one[1:].encode() in path.read_bytes() for one in IDS)
    with np.load(path) as arrays:
        stored = {key: arrays[key] for key in arrays.files if key != "model.json"}
    assert not {len(IDS), model.estimate.usage.rows_used} & {
        n for array in stored.values() for n in array.shape
    }
    described = set()
    json.loads(members(path)["model.json"], parse_float=lambda text: described.add(float(text)))
    numbers = np.concatenate([list(described), *(array.ravel() for array in stored.values())])
    data = cohort()
    assert not np.isin(data[["y", "w"]].dropna(), numbers).any()
    assert np.isin(data["age"].unique(), numbers).sum() <= 4  # the two ends of its range, and two quantiles


def test_a_small_cohorts_own_values_are_not_listed(path):
    data = cohort().iloc[:75]
    longmix.fit("y ~ t + age + (1 | id)", data).save(path)
    text = members(path)["model.json"].decode()
    assert sum(str(age) in text for age in data["age"].dropna().unique()) == 2  # the ends of its range


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("route", ["included", "given"])
def test_with_rows_it_answers_for_its_own_patients(name, route, path):
    options = {"include_data": True} if route == "included" else {"data": cohort()}
    after = reloaded(result(name), path, **options)
    for found, expected in zip(patient_tables(after), patient_tables(result(name)), strict=True):
        assert_frame_equal(found, expected, rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["reml", "trials"])
def test_a_loaded_fit_can_be_bootstrapped(name, path):
    before, after = (
        quietly(model.bootstrap, 100, seed=1, progress=False).coefficients
        for model in (result(name), reloaded(result(name), path, cohort()))
    )
    assert_frame_equal(after, before, rtol=1e-6)


def test_what_needs_rows_says_how_to_give_them(path):
    fit, posterior = reloaded(result("reml"), path), reloaded(result("posterior"), path)
    for need in (
        lambda: fit.fitted,
        lambda: fit.subject_effects,
        lambda: fit.bootstrap(100),
        lambda: fit.simulate(),
        lambda: fit.predict(cohort().iloc[:2], "subject"),
        lambda: fit.save(path, include_data=True),
        lambda: posterior.weights,
        lambda: posterior.criteria(),
        lambda: posterior.subject_effects,
        lambda: posterior.predictive_checks(300),
    ):
        with pytest.raises(longmix.LongmixError, match=r"load\(path, data="):
            need()


def test_the_same_data_are_known_in_another_form(path, tmp_path):
    data = cohort().sample(frac=1, random_state=1).assign(extra=1)
    data["arm"] = pd.Categorical(data["arm"], ["treated", "control"])
    data["y"] = np.nextafter(data["y"], 0)
    data.to_csv(tmp_path / "visits.csv", index=False)
    expected = result("reml").subject_effects.set_index(["subject", "term"]).sort_index()
    for table in (data, data.dropna(subset=["y", "age"]), longmix.read(tmp_path / "visits.csv")):
        found = reloaded(result("reml"), path, table).subject_effects
        assert_frame_equal(found.set_index(["subject", "term"]).sort_index(), expected)


def changed(column, value, row=10):
    def change(data):
        data.loc[row, column] = value(data.loc[row, column]) if callable(value) else value
        return data

    return change


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.iloc[1:], "197 rows from 40 subjects, and these have 196"),
        (lambda data: pd.concat([data, data.iloc[:1]]), "these have 198"),
        (lambda data: data.assign(y=np.nan), "no row"),
        (lambda data: data.drop(columns="age"), "age"),
        (changed("y", lambda y: y + 1e-4), "outcome differs"),
        (changed("id", IDS[0]), "an id or"),
        (changed("t", lambda t: t + 1e-4), "covariate differs"),
        (changed("arm", "treated"), "covariate differs"),
        (changed("arm", "other"), "level"),
        (changed("smoker", lambda smoker: not smoker), "covariate differs"),
        (lambda data: data.assign(t=data["t"] * 12), "units"),
        (lambda data: data.assign(t=data["t"].to_numpy()[[1, 0, *range(2, 200)]]), "covariate differs"),
    ],
)
def test_other_data_are_refused(change, cause, path):
    with pytest.raises(longmix.DataError, match=f"not the data that the model was fitted to.*{cause}"):
        reloaded(result("reml"), path, change(cohort()))


def test_other_weights_are_refused(path):
    with pytest.raises(longmix.DataError, match="not the data that the model was fitted to"):
        reloaded(result("weights"), path, changed("dose", 8.0)(cohort()))


@pytest.mark.parametrize("ids", [np.arange(40), np.arange(40) + 0.5, np.arange(40) + 2**60, IDS])
def test_included_ids_come_back_as_they_were(ids, path):
    fit = fitted("ml-wald", cohort().assign(id=np.repeat(ids, 5)))
    assert_frame_equal(reloaded(fit, path, include_data=True).subject_effects, fit.subject_effects)


@pytest.mark.parametrize(
    "formula", ["y ~ 1 + (1 | id)", "y ~ 0 + (1 | id)", "dose ~ I((t * 3e7)^3) + (t | id)"]
)
def test_unusual_models(formula, path):
    fit = quietly(longmix.fit, formula, cohort())
    after = reloaded(fit, path, include_data=True)
    assert str(after) == str(fit)
    assert_frame_equal(after.fitted, fit.fitted)


def test_a_model_from_a_comparison_keeps_its_reduced_random_part(path):
    fit = longmix.compare_structures("y, w ~ t + (1 + t | id)", cohort()).models["SPRI"]
    past, rows = newcomer()
    assert_frame_equal(reloaded(fit, path).predict(rows, history=past), fit.predict(rows, history=past))
    assert_frame_equal(reloaded(fit, path, cohort()).fitted, fit.fitted)


def test_loaded_fits_can_be_ranked(path):
    fits = {
        right: longmix.fit(f"y ~ {right} + (1 | id)", cohort(), method="ml") for right in ("t", "t * arm")
    }
    expected = pd.DataFrame(longmix.compare(fits))
    with pytest.warns(longmix.LongmixWarning, match="No likelihood-ratio test"):
        bare = longmix.compare({name: reloaded(fit, path) for name, fit in fits.items()})
    assert_frame_equal(pd.DataFrame(bare)[["aic", "bic"]], expected[["aic", "bic"]])
    whole = longmix.compare({name: reloaded(fit, path, cohort()) for name, fit in fits.items()})
    assert_frame_equal(pd.DataFrame(whole), expected)
    other = longmix.fit("y ~ t + (1 | id)", cohort().assign(y=lambda d: d["y"] + 1), method="ml")
    with pytest.raises(longmix.ModelError, match="different rows"):
        longmix.compare({"saved": reloaded(fits["t"], path), "other": other})


def test_criteria_need_the_rows_but_no_new_run(path):
    before, after = result("posterior"), reloaded(result("posterior"), path, cohort())
    assert quietly(after.criteria).figures == pytest.approx(quietly(before.criteria).figures)
    assert "with_latents" not in vars(after.estimate)


def test_a_second_run_is_never_mixed_with_the_saved_draws(path):
    before, shuffled = result("posterior"), cohort().sample(frac=1, random_state=2)
    after = reloaded(before, path, shuffled)
    for model in (after, reloaded(after, path, include_data=True)):
        completion, second = (
            Completion.of(model.estimate, 0),
            model.estimate.with_latents.parameters.coefficients,
        )
        assert not np.isin(second, before.estimate.pooled.coefficients).any()
        assert np.isin(completion.parameters.coefficients, second).all()
        assert_frame_equal(quietly(getattr, model, "parameters"), quietly(getattr, before, "parameters"))
        old, new = (
            quietly(getattr, m, "subject_effects").sort_values(["subject", "term"], ignore_index=True)
            for m in (before, model)
        )
        assert np.sqrt(np.mean(((new["estimate"] - old["estimate"]) / old["se"]) ** 2)) < 0.5


def test_loading_repeats_the_warnings(path):
    result("ml-wald").save(path)
    with pytest.warns(longmix.LongmixWarning, match="Not estimable"):
        longmix.load(path)


def test_only_a_saved_model_is_ever_replaced(path, tmp_path):
    cohort().to_csv(path)
    before = path.read_bytes()
    with pytest.raises(longmix.DataError, match="not a saved model"):
        result("reml").save(path)
    assert path.read_bytes() == before
    with pytest.raises(longmix.DataError, match="no folder"):
        result("reml").save(tmp_path / "absent" / "model.longmix")
    with pytest.raises(longmix.ModelError, match="True or False"):
        result("reml").save(tmp_path / "new.longmix", include_data="no")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    result("reml").save(path)
    before = path.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(longmix.DataError, match="No space"):
        result("robust").save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_joint_structure_without_random_slopes_takes_its_table_again(tmp_path):
    data = UNTIL_EXIT.merge(EVENTS)
    ranked = quietly(longmix.compare_structures, "y, level ~ t + (1 + t | id)", data, event=HAZARD)
    ranked.models["RI"].save(tmp_path / "model")
    loaded = quietly(longmix.load, tmp_path / "model", data)
    pd.testing.assert_frame_equal(loaded.subject_effects, ranked.models["RI"].subject_effects)
