"""Everything that follows from a fit with centres: effects, forecasts, studies, files and reports."""

import json

import centre_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from scipy import special

import longmix
from longmix.cli import main
from longmix.errors import LongmixError, LongmixWarning

FORMULA = "y ~ t + age + treated + (1 + t | site) + (1 + t | id)"


@pytest.fixture(scope="module")
def data():
    return oracle.cohort(3, centres=12, most=12)


@pytest.fixture(scope="module")
def fit(data):
    return longmix.fit(FORMULA, data)


def best_predictor(estimate, centre, subject=None):
    """Of [b, u] for one subject, by full matrices: its value, its covariance, and its slope in the coefficients."""
    values, above = estimate.point.arrays, estimate.model.layout.of_centre
    y, x, z, v, owner = list(oracle.centres(estimate, values))[centre]
    across = values["effect_scale"] @ (z * (above | (owner == subject)[:, None])).T
    gain = across @ np.linalg.inv(v)
    return gain @ (y - x @ values["coefficients"]), values["effect_scale"] - gain @ across.T, -gain @ x


def test_the_effects_of_centres_and_subjects_are_the_dense_ones(fit):
    estimate, centres, subjects = fit.estimate, fit.centre_effects, fit.subject_effects
    for i in (0, 7, 30):
        centre = estimate.panel.centre_of_subject[i]
        mean, covariance, slope = best_predictor(estimate, centre, i)
        se = np.sqrt((covariance + slope @ estimate.optimum.covariance @ slope.T).diagonal())
        own, above = (
            subjects[subjects["subject"] == i],
            centres[centres["centre"] == estimate.data.centres[centre]],
        )
        assert [*own["estimate"], *above["estimate"]] == pytest.approx(mean, abs=1e-8)
        assert own["se"].to_numpy() == pytest.approx(se[:2], rel=1e-6)
        assert (above["se"] > 0.99 * se[2:]).all()  # the variances' error adds to it
        assert list(own["term"]) == list(above["term"]) == ["(Intercept)", "t"]


def test_a_centre_that_stands_out_is_known_as_well_as_the_others():
    """With large centres nothing is shrunk, so each effect's error is that of the average centre."""
    rng = np.random.default_rng(0)
    subject = np.arange(800).repeat(2)
    effects = np.array([-1, -0.5, -0.3, 0, 0, 0.3, 0.5, 4])
    y = effects[subject // 100] + 0.5 * rng.normal(size=800)[subject] + 0.5 * rng.normal(size=1600)
    table = pd.DataFrame({"site": subject // 100, "id": subject, "y": y})
    found = longmix.fit("y ~ 1 + (1 | site) + (1 | id)", table).centre_effects
    assert found["se"].to_numpy() == pytest.approx(found["raw"].std() / np.sqrt(8), rel=0.03)
    assert found["lower"].iloc[-1] > 0


def test_a_raw_effect_is_the_centre_s_own_least_squares(fit):
    estimate = fit.estimate
    y, x, z, v, _ = next(oracle.centres(estimate, estimate.point.arrays))
    u = z[:, 2:]
    precision = np.linalg.inv(v - u @ estimate.point.effects.scale[2:, 2:] @ u.T)
    covariance, first = np.linalg.inv(u.T @ precision @ u), fit.centre_effects[:2]
    assert first["raw"].to_numpy() == pytest.approx(
        covariance @ u.T @ precision @ (y - x @ estimate.point.coefficients)
    )
    assert first["raw_se"].to_numpy() == pytest.approx(np.sqrt(covariance.diagonal()))


def test_a_forecast_uses_the_centre_if_it_is_known_and_a_new_one_if_not(fit, data):
    estimate, past = fit.estimate, data[data["id"] == 7]
    row = past[-1:].assign(t=6.0)
    x, z = np.array([1, 6, row["age"].item(), row["treated"].item()]), np.array([1, 6, 1, 6])
    mean, covariance, slope = best_predictor(estimate, estimate.panel.centre_of_subject[7], 7)
    sd = np.sqrt(z @ covariance @ z + (x + z @ slope) @ estimate.optimum.covariance @ (x + z @ slope))
    nameless, ask = (
        row.drop(columns="site"),
        lambda *rows, **more: fit.predict(*rows, "subject", force=True, **more).iloc[0],
    )
    fitted = ask(row)
    assert fitted["estimate"] == pytest.approx(x @ estimate.point.coefficients + z @ mean)
    assert 1 < (fitted["upper"] - fitted["lower"]) / (2 * 1.96 * sd) < 1.15
    for same in (ask(nameless), ask(row, history=past), ask(nameless, history=past.drop(columns="site"))):
        assert same["lower"] == pytest.approx(fitted["lower"])  # no visit counts twice
    # Alone in a new centre, the two levels act as one whose covariance is their sum.
    rows = np.column_stack([np.ones(len(past)), past["t"]])
    scale, beta = estimate.point.effects.scale, estimate.point.coefficients
    total, gaps = (
        scale[:2, :2] + scale[2:, 2:],
        past["y"] - past[["t", "age", "treated"]] @ beta[1:] - beta[0],
    )
    alone = (
        total
        @ rows.T
        @ np.linalg.solve(rows @ total @ rows.T + estimate.point.residuals.scale * np.eye(len(past)), gaps)
    )
    for new in (
        ask(row.assign(site="new"), history=past.assign(site="new")),
        ask(nameless.assign(id=999), history=past.drop(columns="site").assign(id=999)),
    ):
        assert new["estimate"] == pytest.approx(x @ beta + z[:2] @ alone)
    with pytest.raises(LongmixError, match="another 'site'"):
        ask(row.assign(site="new"))


@pytest.mark.parametrize(
    ("outcome", "family", "cell"),
    [("y", "gaussian", 10.0), ("y", "gaussian", "<11"), ("event", "binomial", 1)],
)
def test_a_new_patient_of_a_known_centre_is_forecast_as_if_they_had_been_fitted(outcome, family, cell):
    """The estimates hardly move with one patient, so the two routes must agree."""
    large, formula = (
        oracle.cohort(3, centres=12, most=30, between=1.5),
        f"{outcome} ~ t + (1 | site) + (1 | id)",
    )
    whole = longmix.fit(formula, large, family=family)
    site = whole.centre_effects.set_index("centre")["estimate"].abs().idxmax()
    past = large[large["id"] == large["id"][large["site"] == site].iloc[0]][:1].assign(
        id=-1, **{outcome: cell}
    )
    joined = longmix.fit(formula, pd.concat([large, past]), family=family)
    link = special.logit if family == "binomial" else np.asarray
    found, expected, new = (
        link(own.predict(rows, "subject", history=history, force=True)["estimate"].item())
        for own, rows, history in (
            (whole, past, past),
            (joined, past, None),
            (whole, *[past.assign(site="new")] * 2),
        )
    )
    assert found == pytest.approx(expected, abs=0.05) and abs(new - expected) > 0.15
    assert link(joined.fitted["fitted"].iloc[-1]) == pytest.approx(expected, abs=0.1)


def test_simulated_paths_agree_with_the_closed_form(fit, data):
    row = data[data["id"] == 7][-1:].assign(t=6.0)
    closed = fit.predict(row, "subject", force=True)
    drawn = fit.crossing(
        "t", below=closed["estimate"].item(), history=data[data["id"] == 7], start=6, end=6.001, force=True
    )
    assert drawn["already"].item() == pytest.approx(0.5, abs=0.03)
    assert len(fit.subject_slopes("t", force=True)) == fit.n_subjects


@pytest.mark.parametrize(
    "terms", ["(1 | site) + (1 + t | id)", "(1 + t | id) + (1 | site)", "(1 | site) + (1 + t | site:id)"]
)
def test_a_stated_scenario_takes_the_subject_s_effects_and_then_the_centre_s(terms):
    stated = {"visits": {"t": [0, 1, 2]}, "groups": {"site": range(400)}, "coefficients": {"t": 1}}
    plan = longmix.scenario(f"y ~ t + {terms}", **stated, effects=[2, 0.5, 4], residuals=1)
    scale = longmix.fit(plan.formula, plan.simulate(2000, seed=1)).estimate.point.effects.scale
    assert np.sqrt(scale.diagonal()) == pytest.approx([2, 0.5, 4], rel=0.15)


def test_simulated_subjects_share_their_centre_s_effects(fit):
    cohort = fit.simulate(3000, seed=1)
    again = longmix.fit(FORMULA, cohort)
    assert set(cohort["site"]) == set(fit.centre_effects["centre"])
    assert again.estimate.point.effects.scale[:2, :2] == pytest.approx(
        fit.estimate.point.effects.scale[:2, :2], abs=0.2
    )
    assert again.estimate.point.effects.scale[2, 2] > 0.25 * fit.estimate.point.effects.scale[2, 2]


def test_comparisons_tell_the_levels_apart(data):
    formulas = {
        "none": "y ~ t + (1 | id)",
        "centres": "y ~ t + (1 | site/id)",
        "centre's slope": "y ~ t + (1 + t | site) + (1 | id)",
        "subject's slope": "y ~ t + age + (1 | site) + (1 + t | id)",
    }
    table = longmix.compare({name: longmix.fit(own, data, method="ml") for name, own in formulas.items()})
    assert table["against"].dropna().to_dict() == {
        "centres": "none",
        "centre's slope": "centres",
        "subject's slope": "centres",
    }
    assert set(table["test"].dropna()) == {"50:50 mixture"}


def test_the_bootstrap_and_validation_go_by_centre(data):
    fit = longmix.fit("y ~ t + treated + (1 | site) + (1 | id)", data)
    with pytest.warns(LongmixWarning, match="only 12 centres"):
        found = fit.bootstrap(100, seed=1, workers=1)
    assert "draws 12 centres" in str(found)
    assert 0.7 < found.coefficients["se"][2] / fit.coefficients["se"][2] < 1.3
    with pytest.warns(LongmixWarning, match="leaves out whole centres"):
        fit.validate("t", workers=1)
    split = longmix.studies.validation.Split.of(fit.estimate.data, "t", 1.0, 9.0, 5, 0)
    assert pd.Series(split.fold).groupby(fit.estimate.panel.centre_of_subject).nunique().eq(1).all()


@pytest.mark.parametrize(("outcome", "family"), [("y", "gaussian"), ("count", "negbin")])
def test_a_saved_model_keeps_the_large_centres_and_nothing_of_the_small(outcome, family, tmp_path):
    data = oracle.cohort(3, centres=12, most=30)
    data = data[(data["site"] != "s0") | (data["number"] < 2)].replace({"site": {"s0": "tiny"}})
    fit = longmix.fit(f"{outcome} ~ t + age + treated + (1 | site/number)", data, family=family)
    fit.save(tmp_path / "model")
    loaded, whole = longmix.load(tmp_path / "model"), fit.centre_effects.set_index("centre")
    kept = loaded.centre_effects.set_index("centre")
    # The sum of its arm's effects would give it away. So would that and their squares, with just one other.
    covers = list(set(whole.index) - set(kept.index) - {"tiny"})
    assert data.groupby("site")["treated"].first()[covers].tolist() == [0, 0]
    assert b"tiny" not in (tmp_path / "model").read_bytes()
    assert kept["estimate"].to_numpy() == pytest.approx(whole["estimate"][kept.index].to_numpy())
    assert kept["se"].to_numpy() == pytest.approx(whole["se"][kept.index].to_numpy(), rel=0.03)
    past = data[(data["site"] == kept.index[0]) & (data["number"] == 0)].assign(number=999)
    before, after = (own.predict(past, history=past, force=True) for own in (fit, loaded))
    assert after["upper"].to_numpy() == pytest.approx(before["upper"].to_numpy(), rel=0.02)
    fit.save(tmp_path / "whole", include_data=True)
    for again in (longmix.load(tmp_path / "whole"), longmix.load(tmp_path / "model", data[::-1])):
        assert again.centre_effects.set_index("centre")["se"][whole.index].to_numpy() == pytest.approx(
            whole["se"].to_numpy(), rel=1e-4
        )
    with pytest.raises(LongmixError, match="not the data"):
        longmix.load(tmp_path / "model", data.replace({"site": {"s1": "other"}}))
    page = fit.report(tmp_path / "report.html").read_text()
    assert (
        "Variation between centres" in page and "shrunken towards the average" in page and "tiny" not in page
    )
    shown = [text.get_text() for text in fit.plot("caterpillar").axes[0].get_xticklabels()]
    assert set(shown) == set(kept.index)
    assert len(fit.plot("caterpillar", private=False).axes[0].get_xticklabels()) == 12


@pytest.mark.parametrize(("random", "effects"), [("1", 1), ("1 + t", 2)])
def test_the_hidden_effects_outnumber_the_equations_that_a_file_gives(random, effects, tmp_path):
    """Those are their sums, and the entries of their covariance."""
    data = oracle.cohort(3, centres=12, most=30)
    data = data[(data["site"] != "s0") | (data["number"] < 1)]
    longmix.fit(f"y ~ t + ({random} | site) + (1 | id)", data).save(tmp_path / "model")
    hidden = 12 - longmix.load(tmp_path / "model").centre_effects["centre"].nunique()
    assert hidden * effects > effects + effects * (effects + 1) / 2 >= (hidden - 1) * effects


def test_the_shell_gives_the_centres_and_will_not_guess_whose_dates_they_are(data, tmp_path, capsys):
    data.to_csv(file := str(tmp_path / "data.csv"), index=False)
    main(["fit", file, "y ~ t + (1 | id) + (1 | site)", "--json"])
    record = json.loads(capsys.readouterr().out)
    assert len(record["centre_effects"]) == record["usage"]["centres"] == 12
    with pytest.raises(SystemExit):
        main(["fit", file, "y ~ t + (1 | id) + (1 | site)", "--date", "t", "--time-unit", "days"])
    assert "--subject" in capsys.readouterr().err
