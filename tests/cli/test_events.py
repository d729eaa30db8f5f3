import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix.cli import main

FORMULA, EVENT = "egfr ~ years + (1 + years | id)", "Surv(exit, failed) ~ old + value(egfr)"
DATA = longmix.scenario(
    FORMULA,
    visits={"years": np.arange(6.0)},
    groups={"old": [0, 1]},
    coefficients={"(Intercept)": 50, "years": -3},
    effects=[10, 2],
    residuals=4,
    event=EVENT,
    hazards={"value(egfr)": -0.1},
    event_share=0.5,
).simulate(150, seed=1)
PAST = pd.DataFrame({"id": "007", "old": 1, "years": [0, 1, 2], "egfr": [44, 38, 30]})
MODEL = f"visits.csv '{FORMULA}' --event '{EVENT}' --events private/ends.csv --time years"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("private").mkdir()
    DATA[["id", "years", "egfr"]].to_csv("visits.csv", index=False)
    DATA[["id", "old", "exit", "failed"]].drop_duplicates().to_csv("private/ends.csv", index=False, sep=";")
    PAST.to_csv("past.csv", index=False)

    def command(line):
        main(shlex.split(line))
        return capsys.readouterr().out

    return command


@pytest.fixture(scope="module")
def fit():
    return longmix.fit(FORMULA, DATA, event=EVENT)


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_fit_takes_an_event_and_its_baseline(run):
    found = json.loads(run(f"fit {MODEL} --baseline-hazard piecewise --baseline-knots 2,3.5 --json"))
    expected = longmix.fit(FORMULA, DATA, event=EVENT, baseline="piecewise", baseline_knots=[2, 3.5])
    assert [row["estimate"] for row in found["hazards"]] == pytest.approx(expected.hazards.estimate)
    assert found["events"][0]["baseline"]["knots"] == [2, 3.5]


def test_risk_from_a_table_and_from_a_saved_model(run, fit):
    columns, expected = ["probability", "lower", "upper"], fit.risk(PAST, horizon=[1, 3], draws=100)
    run(f"fit {MODEL} --save m.longmix")
    for model in (MODEL, "m.longmix"):
        found = table(run(f"risk {model} --history past.csv --horizon 1,3 --draws 100 --csv"))
        assert found[columns].to_numpy() == pytest.approx(expected[columns].to_numpy(), rel=1e-5)
    own = fit.risk(start=2, horizon=2, draws=0).iloc[3]
    line = "risk m.longmix --data visits.csv --events private/ends.csv --start 2 --horizon 2 --draws 0"
    found = table(run(f"{line} --patient {own.subject} --plot p.png --csv"))
    assert (
        list(found.probability) == pytest.approx([own.probability]) and Path("p.png").stat().st_size > 10_000
    )


def test_validate_scores_the_risks_and_its_report_names_no_folder(run, fit):
    found = json.loads(
        run(f"validate {MODEL} --start 1,2 --horizon 2 --folds 2 --workers 1 --json --report r.html")
    )
    expected = fit.validate(start=[1, 2], horizon=2, folds=2, workers=1)
    assert [row["brier"] for row in found["scores"]] == pytest.approx(expected.brier)
    page = Path("r.html").read_text()
    assert "--events events.csv" in page and "private" not in page


def test_other_commands_take_the_event(run, fit):
    slope = table(run(f"slopes {MODEL} --csv")).estimate[0]
    assert slope == pytest.approx(fit.coefficients.estimate[1])
    cohort = table(run(f"simulate {MODEL} --seed 1"))
    assert cohort.exit.to_numpy() == pytest.approx(fit.simulate(seed=1).exit, rel=1e-4)
    ranked = json.loads(run(f"compare {MODEL} --against 'Surv(exit, failed) ~ old' --json"))["models"]
    assert [row["model"] for row in ranked] == [EVENT, "Surv(exit, failed) ~ old"]
    assert ranked[0]["aic"] == pytest.approx(fit.aic)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"risk visits.csv '{FORMULA}' --horizon 2", "has no event"),
        (
            f"fit visits.csv '{FORMULA}' --baseline-hazard weibull",
            "--baseline-hazard does not apply without --event",
        ),
        (f"fit {MODEL} --baseline weibull", "Did you mean --baseline-hazard weibull"),
        (f"fit {MODEL} --baseline-knots two", "--baseline-knots takes numbers"),
        (f"risk {MODEL} --horizon 2 --out private/ends.csv", "Will not write over the input"),
        (f"risk {MODEL} --horizon 2 --draws 0 --plot p.png", "draws one patient"),
        (f"risk {MODEL} --horizon 2 --draws 0 --patient 999", "no patient '999'"),
    ],
)
def test_slips_are_refused(run, capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        run(line)
    assert message in capsys.readouterr().err


def write_sites(ends=()):
    """Site A has every third id. Subjects up to 10 are only in the table of events."""
    visits = DATA.assign(site=np.where(DATA["id"] % 3, "B", "A"))
    visits.query("id > 10")[["id", "site", "years", "egfr"]].to_csv("visits.csv", index=False)
    events = visits[["id", "old", "exit", "failed", *ends]].drop_duplicates()
    events.to_csv("private/ends.csv", index=False)
    return visits.query("id > 10"), events


@pytest.mark.filterwarnings("ignore:--where leaves")
@pytest.mark.parametrize(
    ("where", "rows", "subjects"),
    [
        ("site == 'A'", "site == 'A'", "site == 'A'"),
        ("id != 4 & id != 14", "id != 14", "id not in (4, 14)"),
        ("years > 1", "years > 1", "id > 0"),
        ("years > 1 & site == 'A'", "years > 1 and site == 'A'", "site == 'A'"),
        ("!(years <= 1 | site == 'B')", "years > 1 and site == 'A'", "site == 'A'"),
    ],
)
def test_where_takes_subjects_out_of_the_hazard_unless_it_chooses_visits(run, where, rows, subjects):
    visits, events = write_sites(["site"])
    expected = longmix.fit(FORMULA, visits.query(rows), event=EVENT, events=events.query(subjects))
    found = json.loads(run(f'fit {MODEL} --where "{where}" --json --save m.longmix'))
    assert [row["estimate"] for row in found["hazards"]] == pytest.approx(expected.hazards.estimate, rel=1e-5)
    emptied = len((set(events.query(subjects).id) & set(visits.id)) - set(visits.query(rows).id))
    said = [text.split(" with")[0] for text in found["warnings"] if "where" in text]
    assert said == [f"--where leaves {emptied} subjects"] * ("years" in where)
    line = f'risk m.longmix --data visits.csv --events private/ends.csv --where "{where}"'
    risks = table(run(f"{line} --start 2 --horizon 2 --draws 0 --csv"))
    assert list(risks.subject) == list(expected.risk(start=2, horizon=2, draws=0).subject)


def test_where_needs_the_events_own_columns_only_for_subjects_with_no_visits(run, capsys):
    visits, _ = write_sites()
    with pytest.raises(SystemExit, match="2"):
        run(f"""fit {MODEL} --where "site == 'A'" """)
    assert "by 'site', which is not known for subjects 1, 2, 3" in " ".join(capsys.readouterr().err.split())
    found = json.loads(run(f"""fit {MODEL} --where "site == 'A' & id > 10" --json"""))
    expected = longmix.fit(FORMULA, visits.query("site == 'A'"), event=EVENT)
    assert [row["estimate"] for row in found["hazards"]] == pytest.approx(expected.hazards.estimate, rel=1e-5)


def test_a_column_that_means_something_else_among_the_events_selects_nobody(run):
    visits, events = write_sites()
    visits.assign(code="EGFR")[["id", "code", "years", "egfr"]].to_csv("visits.csv", index=False)
    events.assign(code="DEATH").to_csv("private/ends.csv", index=False)
    summary = " ".join(run(f"""fit {MODEL} --where "code == 'EGFR'" """).split())
    assert "could not test 'code' for 10 subjects" in summary and "Selected 150 of its 150" in summary


def test_python_warns_if_only_the_visits_were_selected(run):
    write_sites(["site"])
    visits, events = (longmix.read(name, where="site == 'A'") for name in ("visits.csv", "private/ends.csv"))
    with pytest.warns(longmix.LongmixWarning, match="Of its subjects, 103 have no visits"):
        longmix.fit(FORMULA, visits, event=EVENT, events=longmix.read("private/ends.csv"))
    both = longmix.fit(FORMULA, visits, event=EVENT, events=events)
    assert both.n_subjects == 50 and not any("where" in text for text in both.warnings)


def test_covariances_and_structures_take_the_table_of_events(run):
    data = DATA.assign(other=DATA["egfr"] / 2 + np.random.default_rng(0).normal(size=len(DATA)))
    visits, events = (
        data[["id", "years", "egfr", "other"]],
        data[["id", "old", "exit", "failed"]].drop_duplicates(),
    )
    formula = f"{FORMULA} + ar1(factor(years) | id)"
    ranked = json.loads(run(f"compare {MODEL.replace(FORMULA, formula)} --covariances ar1 --json"))["models"]
    assert ranked[0]["aic"] == pytest.approx(longmix.fit(formula, DATA, event=EVENT).aic)
    formula, options = "egfr, other ~ years + (1 | id)", {"event": EVENT, "baseline": "weibull"}
    study = longmix.study_structures(formula, visits, 2, events=events, seed=1, workers=1, **options)
    assert list(study.models.aic) == pytest.approx(
        list(longmix.compare_structures(formula, data, **options).aic)
    )


@pytest.mark.parametrize("structure", ["us", "cs", "toep"])
def test_a_covariance_that_rules_out_an_intercept_is_not_told_to_add_one(structure):
    with pytest.raises(longmix.ModelError, match=rf"{structure}.* leaves no room.*in its place"):
        longmix.fit(f"egfr ~ years + {structure}(factor(years) | id)", DATA, event=EVENT)
