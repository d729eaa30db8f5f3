"""A trial's report and figures: the question that they are asked, and their answer."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from reports import example, words
from saved_cases import cohort, quietly, result
from trials import FORMULA, fitted, trial

import longmix
from longmix.cli import main
from longmix.report.html.methods import model_sentences

LABELS = {"egfr": "eGFR (mL/min)", "years": "Years in the trial", "arm=active": "Drug $x_$"}


def chapter(path, name):
    page = re.search(f'id="{name}">(.*?)</section>', path.read_text("utf-8"), re.S)[1]
    return " ".join(words(page).replace("\N{MINUS SIGN}", "-").split())


def test_the_report_opens_with_the_question_that_was_asked(tmp_path):
    data = trial().assign(t=lambda rows: 12 * rows["years"])
    fit = longmix.fit("egfr ~ arm * (t + hinge(t, 12)) + (1 + t | id)", data)
    asked = {"reference": "placebo", "end": 24, "time_unit": "months"}
    path = fit.report(tmp_path / "r.html", labels=LABELS, subgroups=["stage"], **asked)
    slopes = fit.trial_slopes("t", by="arm", **asked).set_index(["phase", "group"])
    total, brief = slopes.loc["total", "active - placebo"], chapter(path, "in-brief")
    assert brief.startswith("In brief Over 0 to 24 months, eGFR (mL/min) changed by")
    difference = "the difference was {:.2f} per year (95% CI {:.2f} to {:.2f}; P < 0.001)"
    assert (
        "For Drug $x_$ against placebo, " + difference.format(*total[["estimate", "lower", "upper"]]) in brief
    )
    assert "Number at risk" in brief and "0 to 24 months" in chapter(path, "subgroups")
    assert "12 to 24 months (chronic)" in chapter(path, "methods")


def test_a_model_of_visits_opens_with_the_last_or_a_chosen_one(tmp_path):
    fit = longmix.fit("egfr ~ arm * factor(years) + (1 | id)", trial())
    for visit, said in ((None, "At 3 years"), (1, "At 1 year,")):
        assert said in chapter(fit.report(tmp_path / "r.html", visit=visit), "in-brief")
    with pytest.raises(longmix.ModelError, match="has no slopes"):
        fit.report(tmp_path / "r.html", end=2)


@pytest.mark.parametrize(
    "options",
    [
        {"reference": "control"},
        {"start": 5},
        {"knot": 9},
        {"time_unit": "days"},
        {"subgroups": "stag"},
        {"labels": 1},
    ],
)
def test_a_slip_in_an_option_is_an_error_and_writes_nothing(options, tmp_path):
    with pytest.raises(longmix.LongmixError):
        fitted().report(tmp_path / "r.html", **options)
    assert not list(tmp_path.iterdir())


def test_a_subgroup_of_few_patients_is_withheld(tmp_path):
    fit = longmix.fit(FORMULA, trial().assign(rare=lambda rows: np.where(rows["id"] < 4, "seldom", "often")))
    text = chapter(fit.report(tmp_path / "r.html", subgroups=["rare", "stage"]), "subgroups")
    assert "subgroups of rare are withheld" in text and "seldom" not in text and "G3" in text


def test_nor_can_few_patients_be_found_by_subtracting_rows(tmp_path):
    data = trial()
    data = data.assign(
        lacking=data["male"].where(data["id"] != 7),
        twin=data["stage"].where(data["id"] != 8, "G2").where(data["id"] != 9, "G4"),
    )
    assert 0 < data["id"][data["twin"] != data["stage"]].nunique() < 5
    fit = longmix.fit(FORMULA, data)
    with pytest.warns(longmix.LongmixWarning, match="missing for 1"):
        found = fit.subgroups(["lacking", "stage", "twin", "male"], adjust="holm")
    text = chapter(fit.report(tmp_path / "r.html", subgroups=found), "subgroups")
    assert "subgroups of lacking and twin are withheld" in text and "G3" in text and "male" in text
    assert "Holm" not in text


def test_labels_reach_the_title_and_the_summarys_tables(tmp_path):
    path = fitted().report(tmp_path / "r.html", labels=LABELS)
    results = chapter(path, "results")
    assert "<h1>Mixed model of eGFR (mL/min)</h1>" in path.read_text("utf-8")
    assert "Effects on eGFR (mL/min)" in results and "(2) eGFR (mL/min) Years in the trial" in results
    assert "arm: placebo \N{MULTIPLICATION SIGN} Years in the trial" in results
    assert not re.search("egfr|armplacebo", results)


def test_the_shell_holds_a_covariate_in_the_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)
    formula = "egfr ~ arm * stage * years + (1 + years | id)"
    main(["fit", "trial.csv", formula, "--report", "r.html", "--report-at", "stage=G4"])
    slope = longmix.fit(formula, trial()).slopes("years", by="arm", at={"stage": "G4"})["estimate"][2]
    brief = chapter(tmp_path / "r.html", "in-brief")
    assert f"the difference was {slope:.2f} per year" in brief and "stage = G4" in brief


@pytest.mark.parametrize(
    ("terms", "said"),
    [
        ("arm * t + age", "as a function of arm, time and their interaction, with adjustment for age."),
        ("t + arm:t", "as a function of time and the interaction of time with arm."),
        ("arm * site * t", "arm, site, time and all their interactions."),
        ("arm * t + hinge(t, 1)", "the term arm:t"),
        ("ns(t, knots = 2) + log(age)", "as a natural cubic spline with a knot at 2"),
        ("t + I(t^2) + log(age)", "time (t) as a polynomial of degree 2. We took age on the log scale."),
        ("0 + arm + t", "without an intercept"),
    ],
)
def test_the_methods_put_the_terms_in_words(terms, said):
    assert said in " ".join(model_sentences(longmix.fit(f"y ~ {terms} + (1 + t | id)", cohort()).estimate))


def test_a_comparison_explains_its_names_and_tails():
    assert "separate, and correlated across outcomes" in str(example("structures").summary())
    text = str(quietly(longmix.compare, {"MoSTST": result("skew-t"), "again": result("skew-t")}).summary())
    assert "ST skew-t" in " ".join(text.split()) and 'With tails="subject"' in text


def test_observed_means_and_numbers_are_the_datas():
    data = trial().query("not (id < 21 and years > 1)")
    (axes,) = longmix.fit(FORMULA, data).plot(observed=True, at_risk=True, labels=LABELS).axes
    means = data.groupby(["arm", "years"])["egfr"].mean().unstack()
    np.testing.assert_allclose([line.get_ydata() for line in axes.lines[-2:]], means)
    counts = [text.get_text() for text in axes.texts if text.xy[0] in (1, 2) and text.get_text().isdigit()]
    assert counts == ["45", "35", "45", "34"]
    assert axes.get_ylabel().startswith("eGFR (mL/min)") and axes.get_xlabel() == "Years in the trial"


@pytest.mark.parametrize(("name", "at", "typical"), [("reml", {"age": 60}, False), ("poisson", None, True)])
def test_a_curves_caption_says_why_the_observed_means_may_stray(name, at, typical, tmp_path):
    page = result(name).report(tmp_path / "report.html", by="arm", at=at).read_text("utf-8")
    curve, difference = re.findall("<figcaption>((?:The fitted curve|Each group against).*)", page)
    assert "not adjusted" in curve and ("effects are zero" in curve) == typical
    assert ("At age = 60." in curve) == ("At age = 60." in difference) == bool(at)


def test_a_mean_of_censored_values_is_drawn_as_a_bound(tmp_path):
    data = trial()
    limit = data["egfr"].nsmallest(12).round(1).max()
    low = data["egfr"] < limit
    fit = quietly(longmix.fit, FORMULA, data.assign(egfr=data["egfr"].astype(str).mask(low, f"<{limit}")))
    (axes,) = fit.plot(observed=True).axes
    visits = data.assign(egfr=data["egfr"].clip(limit), low=low).groupby(["arm", "years"])
    means, bounds = visits["egfr"].mean(), visits["low"].any()
    triangles = [own.get_offsets()[:, 1] for own in axes.collections if own.get_label() == "censored"]
    np.testing.assert_allclose(np.sort(np.concatenate(triangles)), np.sort(means[bounds]))
    np.testing.assert_allclose(np.concatenate([line.get_ydata() for line in axes.lines[-2:]]), means[~bounds])
    assert "set to their limits" in chapter(fit.report(tmp_path / "report.html"), "in-brief")


def test_slopes_say_that_they_leave_out_extra_zeros(tmp_path):
    data, rng = trial(), np.random.default_rng(0)
    data["k"] = rng.poisson(np.exp(1 + 0.2 * data["years"])) * (
        rng.random(len(data)) > 0.1 + data["years"] / 4
    )
    fit = quietly(longmix.fit, "k ~ years + (1 | id)", data, family="poisson", zero_inflation="~ years")
    said = "k (leaving out its extra zeros)"
    assert f"{said} changed by" in chapter(fit.report(tmp_path / "report.html"), "in-brief")
    assert said in str(fit.table("slopes", time="years"))


@pytest.mark.parametrize(
    ("kind", "count"),
    [(kind, 1) for kind in ("curve", "difference", "trajectories", "forest", "correlations", "variogram")]
    + [("effects", 2), ("residuals", 3)],
)
def test_a_plot_draws_on_the_users_axes(kind, count):
    figure = Figure()
    spare, *lent = figure.subplots(1, count + 1)
    assert fitted().plot(kind, ax=lent if count > 1 else lent[0], labels=LABELS | {"egfr": "$a_$"}) is figure
    assert all(own.has_data() for own in lent) and not spare.has_data()
    figure.draw_without_rendering()
    with pytest.raises(longmix.ModelError, match=f"has {count} panel"):
        fitted().plot(kind, ax=[spare, *lent])


@pytest.mark.parametrize("kind", ["power", "performance"])
def test_a_study_draws_on_them_too(kind):
    lent = (figure := Figure()).subplots(1, 2)
    assert example("study").plot(kind, ax=lent) is figure and all(own.has_data() for own in lent)


def test_the_forest_plot_has_each_subgroups_interval():
    found = fitted().subgroups(["stage", "male"])
    drawn = [own[:, 0] for own in found.plot().axes[0].collections[0].get_segments() if len(own)]
    np.testing.assert_allclose(drawn, found[["lower", "upper"]])


def test_the_shell_plots_and_reports(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    trial().to_csv("trial.csv", index=False)
    asked = [
        "--report-reference",
        "placebo",
        "--report-end",
        "2",
        "--report-subgroups",
        "stage",
        "--label",
        "egfr=GFR",
    ]
    main(["fit", "trial.csv", FORMULA, "--save", "model.longmix", "--report", "r.html", *asked])
    assert "Over 0 to 2 years, GFR" in chapter(tmp_path / "r.html", "in-brief")
    main(["plot", "model.longmix", "--kind", "difference", "--reference", "placebo", "--out", "a.svg"])
    main(
        [
            "plot",
            "model.longmix",
            "--data",
            "trial.csv",
            "--by",
            "arm",
            "--at-risk",
            "--observed",
            "--out",
            "b.svg",
        ]
    )
    main(
        [
            "plot",
            "trial.csv",
            FORMULA,
            "--kind",
            "forecast",
            "--patient",
            "3",
            "--below",
            "30",
            "--out",
            "c.png",
        ]
    )
    assert "active against placebo" in (tmp_path / "a.svg").read_text("utf-8")
    assert "Number at risk" in (tmp_path / "b.svg").read_text("utf-8")
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    for options, message in (
        (["--out", "a.txt"], "must end in"),
        (["--out", "a.png", "--log"], "no option 'log'"),
    ):
        with pytest.raises(SystemExit, match="2"):
            main(["plot", "model.longmix", *options])
        assert message in capsys.readouterr().err
