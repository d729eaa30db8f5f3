import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from reports import code, words
from saved_cases import IDS, cohort, newcomer, quietly

import longmix
from longmix.cli import main

FORMULA = "y ~ t * arm + (1 + t | id)"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, table in zip(("visits", "past", "rows"), (cohort(), *newcomer()), strict=True):
        table.to_csv(f"{name}.csv", index=False)

    def command(line):
        main([FORMULA if word == "FORMULA" else word for word in line.split()])
        return capsys.readouterr().out

    return command


@pytest.mark.parametrize(
    "question", ["predict {} --rows rows.csv --history past.csv --below 40", "slopes {} --time t --by arm"]
)
def test_a_saved_model_answers_as_the_table_does(run, question):
    assert "Effects on y" in run("fit visits.csv FORMULA --save model")
    assert IDS[0].encode() not in Path("model").read_bytes()
    assert run(question.format("model")) == run(question.format("visits.csv FORMULA"))


def test_its_own_patients_need_their_rows(run):
    expected = run("slopes visits.csv FORMULA --time t --subjects")
    run("fit visits.csv FORMULA --save bare.longmix")
    run("fit visits.csv FORMULA --save whole.longmix --include-data")
    assert run("slopes bare.longmix --data visits.csv --time t --subjects") == expected
    assert run("slopes whole.longmix --time t --subjects") == expected


def test_a_saved_posterior(run):
    run("sample visits.csv FORMULA --residuals normal --seed 1 --save model.longmix")
    found = pd.DataFrame(json.loads(run("slopes model.longmix --time t --by arm --json")))
    posterior = quietly(longmix.sample, FORMULA, cohort(), residuals="normal", seed=1)
    expected = quietly(posterior.slopes, "t", by="arm")
    assert found["estimate"].tolist() == pytest.approx(expected["estimate"].tolist())


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("fit visits.csv FORMULA --save visits.csv", "over the input"),
        ("sample visits.csv FORMULA --save past.csv", "not a saved model"),
        ("fit visits.csv FORMULA --include-data", "without --save"),
        ("slopes model.longmix FORMULA --time t", "own formula"),
        ("slopes model.longmix --time t --family gamma", "--family does not apply"),
        ("slopes model.longmix --time t --subjects", "--data"),
        ("slopes model.longmix --time t --data past.csv", "not the data"),
        ("slopes model.longmix --time t --data visits.csv --out visits.csv", "over the input"),
        ("slopes visits.csv FORMULA --time t --data visits.csv", "only to a saved model"),
        ("plot model.longmix --missing-codes drop --out p.png", "--missing-codes does not apply"),
        ("slopes model.longmix --time t --missing-codes drop", "--missing-codes does not apply"),
        ("subgroups model.longmix --subgroup arm --missing-codes drop", "--missing-codes does not apply"),
        ("slopes absent.longmix --time t", "no file"),
    ],
)
def test_mistakes(run, capsys, line, cause):
    run("fit visits.csv FORMULA --save model.longmix")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(SystemExit, match="2"):
        run(line)
    assert cause in capsys.readouterr().err
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_running_out_of_memory_is_no_traceback(run, capsys, monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("longmix.design.matrix.Matrix.build", exhausted)
    with pytest.raises(SystemExit, match="2"):
        run("fit visits.csv FORMULA")
    assert "Out of memory" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        (
            "bootstrap P17/a.csv 'y ~ t + (1 | child)' --where 'child != \"P17\" & t > 0'",
            "'a test of child and t, which is withheld'",
        ),
        (
            "bootstrap P17/a.csv 'y ~ t + (1 | `a + b`)' --where '`a + b` != \"P17\"'",
            "'a test of a + b, which is withheld'",
        ),
        (
            "bootstrap P17/a.csv 'y ~ t + (1 | id)' --subject=child --where 'child != \"P17\"'",
            "'a test of child, which is withheld'",
        ),
        (
            "compare P17/a.csv 'y ~ t + (1 | child)' --against 'y ~ (1 | child)' '--where=MRN != \"P17\"'",
            "--where 'a test of MRN, which is withheld'",
        ),
        ("bootstrap P17/a.csv 'y ~ t + (1 | patient)' --where 't > 0'", "--where 't > 0'"),
        ("bootstrap P17/a 'y ~ t + (1 | child)'", "bootstrap data 'y"),
        ("study a.P17 'y ~ t + (1 | child)'", "study data 'y"),
        ("study P17.toml --subjects 20", "study plan.toml --subjects"),
        ("study trial --subjects 20", "study trial --subjects"),
        (
            "validate P17/fitted --data=P17/a --where 'child != \"P17\"' --folds 2 --workers 1",
            "validate model --data data --where 'a test of child, which is withheld'",
        ),
    ],
)
def test_the_command_in_a_report_names_no_patient(run, typed, shown):
    Path("P17").mkdir()
    ids = cohort()["id"].replace(IDS[0], "P17")
    data = cohort().assign(**dict.fromkeys(["child", "a + b", "MRN", "patient"], ids))
    for name in ("P17/a.csv", "P17/a", "a.P17", "trial"):
        data.to_csv(name, index=False)
    longmix.fit("y ~ t + (1 | child)", data[ids != "P17"]).save("P17/fitted")
    Path("P17.toml").write_text(
        'formula = "y ~ t + (1 | id)"\nvisits.t = [0, 1, 2]\ncoefficients.t = 1\neffects = 1\nresiduals = 1'
    )
    brief = " --replicates 3 --workers 1" * typed.startswith(("bootstrap", "study"))
    main(shlex.split(f"{typed}{brief} --report out.html"))
    page = Path("out.html").read_text("utf-8")
    assert shown in code(page, "In the shell") and "P17" not in words(page)
