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
