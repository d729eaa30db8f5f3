import io
import json

import numpy as np
import pandas as pd
import pytest

import longmix
from longmix.cli import main

FORMULA = "y ~ t + (1 | who)"


def test_commands_take_the_reading_options(tmp_path, capsys):
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    weeks, y = np.tile([0, 1, 2], 12), (rng.normal(size=12)[subject] + rng.normal(size=36)).round(2)
    clean = pd.DataFrame({"who": [f"1.{i + 1}" for i in subject], "weeks": weeks, "y": y})
    export = clean.assign(day=[f"{1 + 7 * week}/2/2024" for week in weeks])
    export.loc[0, "y"] = -999
    export.drop(columns="weeks").to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)

    formula = "y ~ weeks + (1 | who)"
    options = ["--date", "day", "--time-unit", "weeks", "--missing", "-999", "--json"]
    main(["fit", str(tmp_path / "t.csv"), formula, *options])
    expected = longmix.fit(formula, clean[1:])
    assert expected.n_subjects == 12  # 1.1 is not 1.10
    assert json.loads(capsys.readouterr().out)["loglik"] == pytest.approx(expected.loglik, abs=1e-9)


@pytest.fixture
def clinic(tmp_path, monkeypatch, capsys):
    """Subject 1.10 lies far above subject 1.1."""
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    y = 10 * subject + rng.normal(size=36)
    monkeypatch.chdir(tmp_path)
    visits = {"who": [f"1.{i + 1}" for i in subject], "t": np.tile([0, 1, 2], 12), "y": y}
    pd.DataFrame(visits).to_csv("t.csv", index=False)
    (tmp_path / "rows.csv").write_text("who,t\n1.10,1\n1.1,1\n")
    main(["fit", "t.csv", FORMULA, "--save", "m.longmix"])
    capsys.readouterr()


def test_rows_to_predict_at_keep_their_ids_apart(clinic, capsys):
    main(["predict", "t.csv", FORMULA, "--rows", "rows.csv", "--level", "subject", "--json"])
    assert [row["estimate"] for row in json.loads(capsys.readouterr().out)] == pytest.approx([90, 0], abs=2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "t.csv", FORMULA, "--time-unit", "years"], "also needs date"),
        (
            ["slopes", "t.csv", FORMULA, "--time", "t", "--means", "1", "--time-unit", "days"],
            "also needs date",
        ),
        (["predict", "m.longmix", "--rows", "rows.csv", "--missing", "9"], "--missing does not apply"),
        (["simulate", "ckd", "--decimal", ","], "--decimal does not apply without a file"),
        (["study", "multivariate", "--sheet", "a"], "--sheet does not apply without a file"),
        (["study", "skew-t", "--sheet", "a"], "--sheet does not apply without a file"),
    ],
)
def test_a_reading_option_that_would_do_nothing_is_refused(clinic, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a\0b", "a\ud800", "~no such user/a", "a" * 5000], ids=range(4))
def test_an_impossible_name_is_our_error(clinic, name):
    fit = longmix.fit(FORMULA, longmix.read("t.csv", subject="who"))
    for use in (
        longmix.read,
        longmix.load,
        fit.save,
        fit.report,
        lambda name: fit.bootstrap(20, checkpoint=name),
    ):
        with pytest.raises(longmix.LongmixError):
            use(f"{name}.html")


def test_redirected_output_is_utf8_whatever_the_system_uses(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_bytes("site,cr,cm\nŁódź,0.413,100\n".encode())
    monkeypatch.setattr("sys.stdout", output := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    options = [
        "--equation",
        "schwartz",
        "--creatinine",
        "cr",
        "--unit",
        "mg/dL",
        "--height-cm",
        "cm",
        "--csv",
    ]
    main(["egfr", str(tmp_path / "t.csv"), *options])
    assert output.buffer.getvalue().decode().splitlines()[1] == "Łódź,0.413,100,100.0,G1"


EXPORT = """id,region,dipstick,day,dose,note,cr,cm
1.1,NA,+,01/02/2024,1.50,'=x,0.413,100
1.10,EU,-,N/A,007,"a, b",0.4130,100.0
2,,++,,-999,NULL,NA,1e2
"""
SCHWARTZ = ["--equation", "schwartz", "--creatinine", "cr", "--unit", "mg/dL", "--height-cm", "cm"]


@pytest.mark.parametrize("european", [False, True])
def test_egfr_copies_every_other_cell(tmp_path, european):
    source, out = tmp_path / "t.csv", tmp_path / "out.csv"
    text = EXPORT.replace(",", ";").replace("a; b", "a, b").replace("0.", "0,").replace("1.5", "1,5")
    source.write_text(text if european else EXPORT)
    main(["egfr", str(source), *SCHWARTZ, "--missing", "-999", "--out", str(out)])
    added = ["egfr,stage", "100.0,G1", "100.0,G1", ","]
    assert out.read_text().splitlines() == list(map(",".join, zip(EXPORT.splitlines(), added, strict=True)))
    pd.testing.assert_frame_equal(longmix.read(out).iloc[:, :-2], longmix.read(source))


def test_egfr_keeps_labels_and_numbers_in_json(tmp_path, capsys):
    (tmp_path / "t.csv").write_text(EXPORT)
    main(["egfr", str(tmp_path / "t.csv"), *SCHWARTZ, "--json"])
    rows = [[row[name] for name in ("id", "region", "cm")] for row in json.loads(capsys.readouterr().out)]
    assert rows == [["1.1", "NA", 100], ["1.10", "EU", 100], ["2", None, 100]]


def test_rows_to_predict_at_keep_the_spelling_of_labels(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    subject = np.repeat(np.arange(24), 3)
    y = 10 * (subject % 2) + 100 * (subject // 12) + np.random.default_rng(0).normal(size=72)
    labels = {"code": np.array(["1.1", "1.10"])[subject % 2], "region": np.array(["EU", "NA"])[subject // 12]}
    pd.DataFrame({"id": subject, "y": y, **labels}).to_csv("t.csv", index=False)
    (tmp_path / "rows.csv").write_text("code,region\n1.10,NA\n")
    formula = "y ~ factor(code) + region + (1 | id)"
    main(["predict", "t.csv", formula, "--text", "region", "--rows", "rows.csv", "--json"])
    assert json.loads(capsys.readouterr().out)[0]["estimate"] == pytest.approx(110, abs=1)


def test_a_centre_called_na_is_that_centre_in_new_tables(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, subject = np.random.default_rng(0), np.repeat(np.arange(48), 3)
    y = 20 * (subject % 4) + rng.normal(size=48)[subject] + rng.normal(size=144)
    region = np.array(["AF", "AS", "EU", "NA"])[subject % 4]
    pd.DataFrame({"id": subject, "y": y, "region": region}).to_csv("t.csv", index=False)
    main(["fit", "t.csv", "y ~ 1 + (1 | region) + (1 | id)", "--text", "region", "--save", "m.longmix"])

    def predicted(rows, past):
        (tmp_path / "rows.csv").write_text(rows)
        (tmp_path / "past.csv").write_text(past)
        capsys.readouterr()
        main(["predict", "m.longmix", "--rows", "rows.csv", "--history", "past.csv", "--json", "--force"])
        return json.loads(capsys.readouterr().out)[0]

    past = pd.DataFrame({"id": [90], "region": pd.Categorical(["NA"]), "y": 66})
    expected = longmix.load("m.longmix").predict(past[["id"]], history=past, force=True).estimate[0]
    assert 61 < expected < 65
    both = predicted("id,region\n90,NA\n", "id,region,y\n90,NA,66\n")
    assert (both["region"], both["estimate"]) == ("NA", pytest.approx(expected))
    assert predicted("id,note\n90,x\n", "id,region,y\n90,NA,66\n")["estimate"] == pytest.approx(expected)
    assert predicted("id,region\n90,NA\n", "id,y\n90,66\n")["estimate"] == pytest.approx(expected)


def test_the_readers_warnings_reach_every_output(clinic, tmp_path, capsys):
    (tmp_path / "titled.csv").write_text("Secret title\n" + (tmp_path / "t.csv").read_text())
    warning = "Not read as data: line 1, above the header."
    main(["fit", "titled.csv", FORMULA, "--save", "w.longmix", "--report", "w.html"])
    summary, errors = capsys.readouterr()
    main(["fit", "titled.csv", FORMULA, "--json"])
    saved = longmix.load("w.longmix").summary()
    for output in (summary, capsys.readouterr().out, (tmp_path / "w.html").read_text(), str(saved)):
        assert warning in output and "Secret" not in output
    assert errors.count(warning) == 1
