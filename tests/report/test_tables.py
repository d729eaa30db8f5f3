"""Tables for a paper: their figures, their scales, and users' text in every format."""

import html
import re
import subprocess
import zipfile
from shutil import which

import docx
import numpy as np
import openpyxl
import pyreadstat
import pytest
from every_kind import VISITS
from markdown_it import MarkdownIt
from saved_cases import CASES, quietly, result
from trials import FORMULA, fitted, trial

import longmix
from longmix.cli import main
from longmix.report.numbers import decimals_for, interval_text, p_text

LIMITS = ["estimate", "lower", "upper"]
ODD = {
    "egfr": "=1+1",
    "arm=active": r"[a] <b>&_$^~#%\input{x} |*y*",
    "arm=placebo": "@SUM(A1) {0}",
    "stage=G2": "-2+3",
}


def figures(cell):
    return [float(own) for own in re.findall(r"-?[\d.]+", cell.replace("\N{MINUS SIGN}", "-"))]


def column(panel, words):
    return next(own for own in panel.columns if words in f"{own.heading} {own.under}")


@pytest.mark.parametrize(
    ("row", "ratio", "text"),
    [
        ((1.004, 0.236, 1.772), False, "1.00 (0.24 to 1.77)"),
        ((1234.5, 1100.2, 1368.8), False, "1234 (1100 to 1369)"),
        ((1.0021, 0.9993, 1.0049), True, "1.0021 (0.9993 to 1.0049)"),
        ((-0.001, -0.5, -0.0004), False, "0.00 (-0.50 to -0.00)"),
        ((2.0, np.nan, np.nan), False, "2 (no interval)"),
    ],
)
def test_the_digits_follow_the_interval(row, ratio, text):
    assert interval_text(np.array(row), decimals_for(np.array(row), ratio)) == text.replace(
        "-", "\N{MINUS SIGN}"
    )


def test_p_values():
    assert list(map(p_text, [0.0004, 0.0492, 0.234, 0.997, np.nan])) == [
        "<0.001",
        "0.049",
        "0.23",
        ">0.99",
        "",
    ]


def test_each_cell_is_its_own_groups_figure():
    table, slopes = (
        fitted().table("slopes", reference="placebo", digits=3),
        fitted().slopes("years", by="arm", reference="placebo"),
    )
    (panel,) = table.panels
    for words, (_, row) in zip(
        ("active (n = 45)", "placebo (n = 45)", "active vs placebo"), slopes.iterrows(), strict=True
    ):
        assert (
            figures(column(panel, words).cells[0])
            == row[["estimate", "lower", "upper"]].astype(float).round(3).tolist()
        )
    assert panel.rows[0][0] == "0 to 3 years" and "linear mixed model" in table.notes[-1]
    assert "90% CI" in str(fitted().with_confidence(0.9).table("slopes"))


def test_no_column_mixes_scales():
    fit = result("robust")
    plain, ratios, baseline = fit.table(digits=4).panels
    expected = (
        np.exp(fit.coefficients.query("outcome == 'w'")[["estimate", "lower", "upper"]]).round(4).to_numpy()
    )
    assert [figures(own) for own in column(ratios, "Ratio of geometric means").cells] == expected[1:].tolist()
    assert figures(column(baseline, "Baseline level").cells[0]) == expected[0].tolist()
    assert len(column(plain, "Estimate").cells) == 3
    summary = next(own.table for own in fit.summary().sections if own.heading.startswith("Effects on w"))
    assert "lower" not in summary and np.allclose(summary["ratio_lower"], expected[:, 1], atol=1e-4)


@pytest.mark.parametrize("name", [own for own in CASES if own != "learning"])
def test_every_model_has_its_tables(name):
    fit = result(name)
    for kind in ("coefficients", "variances", "slopes", "means"):
        asked = {"time": "t", "by": "arm"} if kind in ("slopes", "means") else {}
        table = quietly(fit.table, kind, **asked)
        assert all(panel.rows for panel in table.panels) and not re.search(r"\bnan\b", str(table))
    assert ("NOT converged" in table.notes[0]) == (not fit.converged)


def test_dropout_and_pooled_tables_name_their_own_method():
    data = trial().query("not (id < 20 and years > 1)")
    fit, schedule = longmix.fit(FORMULA, data), {"schedule": [0, 1, 2, 3]}
    assert fit.table("dropout", **schedule).panels[0].rows[-1] == ("3", "35", "10 (22)", "35", "10 (22)")
    asked = {"reference": "placebo", "assumption": ["at-random", "copy-reference"], "workers": 1, **schedule}
    table, found = fit.table("sensitivity", digits=2, **asked), fit.sensitivity("arm", **asked)
    assert table.panels[0].rows[1][0] == "Copy reference"
    assert figures(column(table.panels[0], " vs ").cells[1])[0] == round(found["estimate"].iloc[-1], 2)
    pooled = longmix.pool(longmix.fit(FORMULA, own) for own in fit.impute(2, "arm", seed=1, **schedule))
    for own, method in ((table, "jackknife"), (pooled.table("slopes"), "Rubin's rules")):
        assert method in " ".join(own.notes) and "Satterthwaite" not in " ".join(own.notes)


def _read(path):
    """Every cell, as a reader of that format sees it."""
    if path.suffix == ".docx":
        return [cell.text for table in docx.Document(path).tables for row in table.rows for cell in row.cells]
    if path.suffix == ".xlsx":
        cells = [cell for row in openpyxl.load_workbook(path).active for cell in row if cell.value]
        assert {cell.data_type for cell in cells} == {"s"}
        return [cell.value for cell in cells]
    page = path.read_text("utf-8")
    page = MarkdownIt("commonmark").enable("table").render(page) if path.suffix == ".md" else page
    cells = [own.replace("<br>", "\n") for own in re.findall(r"<t[dh](?: [^>]*)?>(.*?)</t[dh]>", page)]
    assert not any("<" in own for own in cells)
    return list(map(html.unescape, cells))


@pytest.mark.parametrize("ending", ["docx", "xlsx", "html", "md"])
def test_a_file_holds_every_cell_and_users_text_stays_text(ending, tmp_path):
    table = (
        fitted()
        .subgroups("stage")
        .table(path := tmp_path / f"table.{ending}", labels=ODD, title="=A1\x1b\ud800")
    )
    cells = _read(path)
    assert all(cell in cells for row in table.panels[0].rows for cell in row if cell)
    assert all(any(cell.startswith(ODD[f"arm={arm}"]) for cell in cells) for arm in ("active", "placebo"))
    if ending == "docx":
        assert b"fldSimple" not in zipfile.ZipFile(path).read("word/document.xml")


@pytest.mark.skipif(not (which("pdflatex") and which("pdftotext")), reason="It needs pdflatex and pdftotext.")
def test_latex_compiles_and_prints_users_text(tmp_path):
    fitted().table("slopes", tmp_path / "table.tex", labels=ODD | {"years": "[y] m² ≥"}, title="100% {a}")
    preamble = r"\documentclass{article}\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{table}\end{document}")
    for command in (
        ["pdflatex", "-no-shell-escape", "-halt-on-error", "paper.tex"],
        ["pdftotext", "paper.pdf"],
    ):
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, stdin=subprocess.DEVNULL)
    printed = "".join((tmp_path / "paper.txt").read_text("utf-8").split())
    assert all(own in printed for own in (r"\input{x}", "100%{a}", "@SUM(A1){0}", "=1+1"))


@pytest.mark.parametrize("ending", ["sav", "dta", "xport"])
def test_a_files_labels_reach_the_table_and_a_saved_model(ending, tmp_path):
    path = str(tmp_path / f"trial.{ending.replace('xport', 'xpt')}")
    getattr(pyreadstat, f"write_{ending}")(
        trial(), path, column_labels={"egfr": "eGFR (mL/min)", "years": "Time"}
    )
    longmix.fit(FORMULA, longmix.read(path)).save(tmp_path / "model.longmix")
    fit = longmix.load(tmp_path / "model.longmix")
    assert fit.table("slopes").panels[0].heading == "eGFR (mL/min)"
    assert fit.plot().axes[0].get_xlabel() == "Time"
    assert fit.plot(labels={"years": "Years"}).axes[0].get_xlabel() == "Years"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["slope"], {}, "Did you mean 'slopes'"),
        (["slopes", "table.pdf"], {}, r"End the name in \.docx"),
        (["slopes"], {"ned": 2}, "no option 'ned'"),
        (["contrast"], {}, "weights"),
        ([], {"digits": -1}, "digits must be a whole number"),
        ([], {"labels": {"gfr": "eGFR"}}, "Did you mean 'egfr'"),
        ([], {"labels": ["eGFR"]}, "labels takes a dict"),
    ],
)
def test_a_slip_is_named(arguments, options, message):
    with pytest.raises(longmix.LongmixError, match=message):
        fitted().table(*arguments, **options)


def test_the_shell_writes_the_same_table(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)
    look = [
        "--label",
        "egfr=eGFR, n=90",
        "--label",
        "arm[active]=Drug",
        "--digits",
        "1",
        "--table",
        "shell.md",
    ]
    for command, kind, asked in (
        (["fit"], "coefficients", {}),
        (["slopes", "--time", "years", "--by", "arm"], "slopes", {}),
        (["dropout", "--by", "arm", "--schedule", "0,1,2,3"], "dropout", {"schedule": [0, 1, 2, 3]}),
    ):
        main([command[0], "trial.csv", FORMULA, *command[1:], *look])
        fitted().table(kind, "own.md", labels={"egfr": "eGFR, n=90", "arm=active": "Drug"}, digits=1, **asked)
        assert (tmp_path / "shell.md").read_bytes() == (tmp_path / "own.md").read_bytes()
    for options, message in (
        (["--table", "t.pdf"], "End the name in"),
        (["--digits", "1"], "without --table"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(["fit", "absent.csv", FORMULA, *options])
        assert message in capsys.readouterr().err


def same_figures(panel, words, expected):
    """To the three decimals that were asked for."""
    np.testing.assert_allclose(list(map(figures, column(panel, words).cells)), expected, atol=5.01e-4)


def test_thresholds():
    data = trial().assign(grade=lambda rows: np.digitize(rows["egfr"], [42, 50]))
    fit = longmix.fit("grade ~ years + (1 | id)", data, family="ordinal")
    (panel,) = fit.table("thresholds", digits=3, labels={"grade=0": "low"}).panels
    assert column(panel, "Between").cells == ["low and 1", "1 and 2"]
    same_figures(panel, "Log odds (95% CI)", fit.thresholds[LIMITS])
    with pytest.raises(longmix.ModelError, match="no thresholds"):
        fitted().table("thresholds")


def test_extra_zeros_are_odds_and_their_ratios():
    rng, data = np.random.default_rng(1), trial()
    data["count"] = rng.poisson(data["egfr"] / 8) * (rng.random(len(data)) > 0.3)
    fit = longmix.fit("count ~ years + (1 | id)", data, family="poisson", zero_inflation="~ arm")
    ratios, baseline = fit.table("zero_inflation", digits=3).panels
    same_figures(ratios, "Odds ratio", np.exp(fit.zero_inflation[LIMITS][1:]))
    same_figures(baseline, "Baseline odds", np.exp(fit.zero_inflation[LIMITS][:1]))


def test_the_spread_is_an_sd_and_its_ratios(tmp_path, monkeypatch):
    fit = longmix.fit(FORMULA, trial(), sigma="~ arm")
    ratios, baseline = fit.table("spread", digits=3).panels
    same_figures(ratios, "Ratio of SDs", np.exp(fit.spread[LIMITS][1:]))
    same_figures(baseline, "Baseline SD", np.exp(fit.spread[LIMITS][:1]))
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)
    main(["fit", "trial.csv", FORMULA, "--sigma", "~ arm", "--table", "t.md", "--table-of", "spread"])
    assert "Ratio of SDs" in (tmp_path / "t.md").read_text("utf-8")


@pytest.mark.parametrize("family", ["gaussian", "lognormal"])
def test_a_tipping_point(family):
    fit = longmix.fit(FORMULA, trial(40).query("id > 9 or years < 2"), family=family)
    deltas, labels = {"active": [-0.2, 0], "placebo": [0, 0.1]}, {"arm=active": "Drug"}
    found = fit.tipping_point("arm", "placebo", deltas=deltas, schedule=range(4))
    table, logged = found.table(digits=3, labels=labels), family == "lognormal"
    (panel,) = table.panels
    assert panel.heading == "egfr, Drug vs placebo in the total slope"
    assert column(panel, "Added to placebo").cells == ["0", "", "0.1", ""]
    assert [figures(own)[0] for own in column(panel, "Added to Drug").cells] == found["delta"].tolist()
    same_figures(panel, "ifference", 100 * np.expm1(found[LIMITS]) if logged else found[LIMITS])
    assert found.conclusion.replace("active", "Drug") in table.notes[0]
    assert ("log scale" in column(panel, "Added to Drug").heading) == logged
    assert found.plot(labels=labels).axes[0].get_xlabel().startswith("added to Drug")


def test_times_keep_the_digits_that_tell_them_apart():
    data = trial().eval("year = 2020 + years").eval("day = 5000 * years")
    fit = longmix.fit("egfr ~ year + hinge(year, 2021.25) + (1 | id)", data)
    table = fit.table("means", time="year", times=[2020.25, 2020.5, 2021 + 2 / 3])
    assert table.panels[0].columns[0].cells == ["2020.25", "2020.5", "2021.67"]
    assert "whose slope changed at 2021.25." in table.notes[-1]
    assert fit.table("slopes", start=2020.25, end=2020.5).panels[0].rows[0][0] == "2020.25 to 2020.5 years"
    slopes = longmix.fit("egfr ~ day + (1 | id)", data).table("slopes", start=1 / 3, end=12345)
    assert slopes.panels[0].rows[0][0] == "0.3333 to 12345 days"


@pytest.mark.parametrize(
    ("formula", "options", "kinds", "words"),
    [
        (
            "stage ~ t",
            {"family": "ordinal"},
            ["coefficients", "slopes"],
            "The odds are those of a higher level",
        ),
        (
            "count ~ t",
            {"family": "poisson", "zero_inflation": "~ 1"},
            ["coefficients"],
            "effects on the counts that are not extra zeros",
        ),
        ("y ~ t", {"sigma": "~ t"}, ["variances"], "where each column of sigma is at its mean"),
        ("level ~ t + ibm(t | id)", {}, ["variances"], "the slope's drift in one unit of time"),
    ],
)
def test_a_footnote_says_what_the_figures_are_of(formula, options, kinds, words):
    fit = quietly(longmix.fit, f"{formula} + (1 | id)", VISITS, **options)
    assert all(words in fit.table(kind).notes[0] for kind in kinds)


def test_the_power_of_the_level_is_no_log_sd():
    fit = quietly(longmix.fit, "y ~ t + (1 | id)", VISITS, sigma="power")
    _, *panels = fit.table("variances", digits=3).panels
    assert {own.columns[-1].heading: own.columns[-1].cells for own in panels} == {
        f"{heading} (95% CI)": [interval_text(figures, 3)]
        for heading, figures in zip(
            ["Log SD at a level of 1", "Power of the level"], fit.spread[LIMITS].to_numpy(), strict=True
        )
    }
