"""A posterior of each kind of model, from its tables to its file and report. The chains are far too short to use."""

import html
import io
import json
import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from every_kind import BRIEF, CENTRES, EVENTS, HAZARD, UNTIL_EXIT, VISITS

import longmix
from longmix.cli import main
from longmix.model.parameters import DISTRIBUTIONS
from longmix.results.calls import call_of

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")


class Kind(NamedTuple):
    formula: str | list[str]
    options: dict
    tables: list[str]  # beyond those of every posterior
    checks: list[str]  # some of its predictive statistics
    words: list[str]  # in its summary and its report
    plots: tuple[str, ...] = ()
    data: pd.DataFrame = VISITS


KINDS = {
    "families": Kind(
        "stage, cost, count ~ arm + t + (1 | id)",
        {"family": {"stage": "ordinal", "cost": "gamma", "count": "negbin"}, "structure": "scaled"},
        ["thresholds"],
        ["share at 2", "share of zeros", "sd within subjects"],
        ["Thresholds", "odds ratio", "rate ratio", "theta"],
    ),
    "limits": Kind(
        "rna, crp ~ arm + t + (1 | id)",
        {"family": {"rna": "lognormal", "crp": "gaussian"}},
        ["spread"],
        ["share below a limit", "share above a limit"],
        ["modelled as censored"],
    ),
    "event": Kind(
        "level ~ arm + t + (1 | id) + ou(t | id)",
        {"event": HAZARD, "events": EVENTS, "baseline": "weibull"},
        ["hazards"],
        ["serial correlation", "gap before died", "number in the first third"],
        ["Hazard of died", "Processes in time", "Weibull"],
        ("survival",),
        UNTIL_EXIT,
    ),
    "spread": Kind(
        "y ~ arm + t + (1 | gr(id, by = arm))",
        {"sigma": "~ t", "weights": "n"},
        ["spread"],
        ["skewness"],
        ["Log of the residual SD", "divided by its weight"],
    ),
    "centres": Kind(
        "y, sick ~ arm + t + (1 | centre) + (1 | id)",
        {"family": {"y": "gaussian", "sick": "binomial"}, "structure": "shared"},
        ["centre_effects"],
        ["sd between centres", "share of successes"],
        ["Variation between centres"],
        ("caterpillar", "funnel"),
    ),
}
_SAMPLED = {}


def sampled(name):
    if name not in _SAMPLED:
        kind = KINDS[name]
        _SAMPLED[name] = longmix.sample(kind.formula, kind.data, effects="skew-t", **kind.options, **BRIEF)
    return _SAMPLED[name]


each_kind = pytest.mark.parametrize("name", KINDS)


@each_kind
def test_the_tables_have_the_rows_of_a_fit_and_near_its_numbers(name):
    kind, posterior = KINDS[name], sampled(name)
    apart = {"correlated_residuals": False}  # a fit cannot have two censored cells at one visit otherwise
    fit = longmix.fit(kind.formula, kind.data, **kind.options, **apart)
    for table in ("coefficients", *kind.tables):
        ours, theirs = getattr(posterior, table), getattr(fit, table)
        labels = [own for own in ("event", "centre", "outcome", "term") if own in theirs]
        pd.testing.assert_frame_equal(ours[labels], theirs[labels])
        assert (abs(ours["estimate"] - theirs["estimate"]) < 2.5 * np.maximum(ours["se"], theirs["se"])).all()
        assert ours[["lower", "upper", "ess", "rhat"]].notna().all(axis=None) and "p" not in ours
    for table in ("subject_effects", "ratios"):
        pd.testing.assert_frame_equal(
            *(getattr(own, table).filter(["subject", "outcome", "term"]) for own in (posterior, fit))
        )
    assert len(fit.variances.merge(posterior.variances, on=list(fit.variances.columns[:6]))) == len(
        fit.variances
    )
    assert posterior.parameters["label"].tolist() == posterior.diagnostics["label"].tolist()
    assert posterior.diagnostics["rhat"].isna().sum() == (name == "families")  # the loading that is 1
    assert not posterior.weights.duplicated(list(posterior.weights.columns[:-1])).any()
    narrower = getattr(posterior.with_confidence(0.5), kind.tables[0])
    assert (narrower["lower"] > getattr(posterior, kind.tables[0])["lower"]).all()


@each_kind
def test_the_summary_and_the_checks_speak_of_each_part(name):
    kind, posterior = KINDS[name], sampled(name)
    summary, checks = " ".join(str(posterior.summary()).split()), posterior.predictive_checks()
    assert [word for word in kind.words + kind.checks if word not in summary] == []
    assert ("residuals are" in summary or "residuals of y are" in summary) == (name != "families")
    own = checks[checks["statistic"].isin(kind.checks)]
    assert own["share_above"].between(0.005, 0.995).all(), own
    assert set(posterior.checks["outcome"]) == set(posterior.estimate.names)


@each_kind
def test_slopes_means_forecasts_and_new_cohorts(name):
    kind, posterior = KINDS[name], sampled(name)
    slopes = posterior.coefficients.query("term == 't'")["estimate"]
    np.testing.assert_allclose(posterior.slopes("t")["estimate"], slopes)
    assert posterior.means("t", [0, 4], by="arm")["estimate"].notna().all()
    new = kind.data[kind.data["id"] < 2].assign(t=5.0).drop_duplicates("id")
    for forecast in (
        posterior.predict(new),
        posterior.predict(new, "subject", interval="observation", draws=200),
    ):
        assert (forecast["lower"] <= forecast["upper"]).all()
    options = {key: value for key, value in kind.options.items() if key != "events"}
    again = longmix.sample(kind.formula, posterior.simulate(200, seed=1), **options, **BRIEF | {"draws": 10})
    assert again.n_subjects == 200
    assert (again.coefficients.query("term == 't'")["estimate"] < 0).all()


@each_kind
def test_a_saved_posterior_gives_the_same_answers(name, tmp_path):
    kind, posterior = KINDS[name], sampled(name)
    posterior.save(tmp_path / "bare.longmix")
    posterior.save(tmp_path / "whole.longmix", include_data=True)
    bare, whole = (longmix.load(tmp_path / f"{own}.longmix") for own in ("bare", "whole"))
    assert str(bare.summary()) == str(whole.summary()) == str(posterior.summary())
    assert str(call_of(bare.estimate)) == str(call_of(posterior.estimate))
    for table in ("parameters", "subject_effects", "weights", *kind.tables):
        pd.testing.assert_frame_equal(getattr(whole, table), getattr(posterior, table))
    past = kind.data[kind.data["id"] == 0].assign(id=1000)
    asked = {"new_rows": past.assign(t=5.0).head(1), "history": past, "draws": 200}
    if name == "centres":  # a known centre's own mix of patients is withheld, as in a fit's file
        pd.testing.assert_frame_equal(whole.predict(**asked), posterior.predict(**asked))
        pd.testing.assert_frame_equal(bare.predict(**asked), posterior.predict(**asked), rtol=0.02, atol=0.02)
        asked |= {key: asked[key].assign(centre="new") for key in ("new_rows", "history")}
    pd.testing.assert_frame_equal(bare.predict(**asked), posterior.predict(**asked))
    rejoined = longmix.load(tmp_path / "bare.longmix", kind.data, events=kind.options.get("events"))
    for table in ("subject_effects", *kind.tables):
        pd.testing.assert_frame_equal(getattr(rejoined, table), getattr(posterior, table))


@each_kind
def test_the_report_has_each_part_and_a_call_that_gives_it_again(name, tmp_path):
    kind, posterior = KINDS[name], sampled(name)
    page = posterior.report(tmp_path / "report.html").read_text(encoding="utf-8")
    text = " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
    assert [word for word in kind.words if word not in text] == []
    assert "Wald" not in text and " CI " not in text and "could not be drawn" not in text
    call = str(call_of(posterior.estimate))
    assert " ".join(call.split()) in text
    again = eval(call, {"longmix": longmix, "data": kind.data, "events": EVENTS})
    pd.testing.assert_frame_equal(again.coefficients, posterior.coefficients)
    assert all(posterior.plot(own).axes for own in kind.plots)
    for table in set(kind.tables) - {"centre_effects"}:
        assert "CrI" in str(posterior.table(table)) and "model-based" not in str(posterior.table(table))


@each_kind
def test_posteriors_are_ranked(name):
    kind = KINDS[name]
    if name == "event":
        wrong = kind._replace(options=kind.options | {"event": "Surv(exit, died) ~ arm"})
    else:
        wrong = kind._replace(formula=kind.formula.replace(" + t + ", " + "))
    ranking = longmix.compare(
        {"right": sampled(name), "wrong": longmix.sample(wrong.formula, kind.data, **wrong.options, **BRIEF)}
    )
    assert ranking.index.tolist() == ["right", "wrong"]
    assert ("Log hazard ratios of died" in str(ranking.summary())) == (name == "event")


@each_kind
def test_arviz_gets_every_parameter_under_its_label(name):
    posterior = sampled(name)
    tree = posterior.to_datatree(log_likelihood=True, predictive=True, draws=2)
    assert tree["log_likelihood"]["outcomes"].shape == (2, 2, posterior.n_subjects)
    assert set(tree["posterior_predictive"]) == set(posterior.estimate.names)
    drawn = posterior.to_datatree()["posterior"]
    for row in posterior.parameters.itertuples():
        own = drawn[row.parameter]
        assert own.sel({own.dims[-1]: row.label}).mean() == pytest.approx(row.estimate)
    if name == "families":
        np.testing.assert_allclose(
            drawn["threshold"].mean(["chain", "draw"]), posterior.thresholds["estimate"]
        )


def test_arviz_tells_the_outcomes_with_a_loading_from_those_with_residuals():
    options = {"family": {"count": "negbin"}, "structure": "scaled"}
    drawn = longmix.sample("y, count ~ t + (1 | id)", VISITS, **options, **BRIEF).to_datatree()["posterior"]
    assert (list(drawn["outcome"]), list(drawn["normal_outcome"])) == (["y", "count"], ["y"])


def test_a_simulated_cohort_varies_as_much_as_the_posterior_says():
    """So few subjects leave the sign of their skew in doubt."""
    formula = "level ~ t + (1 | id)"
    posterior = longmix.sample(formula, VISITS[VISITS["id"] < 20], effects="skew-t", **BRIEF | {"draws": 300})
    again = longmix.fit(formula, posterior.simulate(20_000, seed=1))
    np.testing.assert_allclose(again.variances["estimate"], posterior.variances["estimate"], rtol=0.04)


def test_a_file_and_a_report_withhold_a_small_centre(tmp_path):
    posterior = sampled("centres")
    posterior.save(tmp_path / "model.longmix")
    kept, every = longmix.load(tmp_path / "model.longmix").centre_effects, posterior.centre_effects
    assert "tiny" not in set(kept["centre"]) and 1 < len(kept) < len(every)
    same = every[every["centre"].isin(kept["centre"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(*(own.loc[:, :"estimate"] for own in (kept, same)))
    np.testing.assert_allclose(kept["se"], same["se"], rtol=0.03)
    assert "tiny" not in posterior.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert "run again" in str(longmix.load(tmp_path / "model.longmix", VISITS).summary())
    assert posterior.weights.query("level == 'centres'")["centre"].sort_values().tolist() == sorted(CENTRES)


def test_a_file_does_not_count_a_rare_trait_in_each_centre(tmp_path):
    rng, subject, carriers = np.random.default_rng(1), np.arange(60).repeat(5), [0, 13, 14, 30, 43, 50]
    y = 2 * rng.normal(size=10)[subject // 6] + rng.normal(size=60)[subject] + rng.normal(size=300)
    data = pd.DataFrame(
        {"id": subject, "centre": subject // 6, "rare": 1 * np.isin(subject, carriers), "y": y}
    )
    options = BRIEF | {"draws": 2000, "residuals": "normal"}
    posterior = longmix.sample("y ~ rare + (1 | centre) + (1 | id)", data, **options)
    posterior.save(path := tmp_path / "model.longmix")

    def counted(result):
        drawn = result.estimate.pooled
        x = np.column_stack([np.ones(4000), drawn.coefficients])
        return -6 * np.linalg.lstsq(x, drawn.others["centre_effects"][..., 0])[0][-1]

    assert counted(posterior).round().tolist() == [1, 0, 2, 0, 0, 1, 0, 1, 1, 0]
    np.testing.assert_allclose(counted(longmix.load(path)), 0.6, atol=0.1)
    np.testing.assert_allclose(counted(longmix.load(path, data)), counted(posterior))


def test_a_term_of_a_hazard_that_few_subjects_have_is_not_saved(tmp_path):
    events = EVENTS.assign(rare=1 * EVENTS["id"].isin(EVENTS.groupby("died").head(1)["id"]))
    posterior = longmix.sample(
        "level ~ t + (1 | id)", UNTIL_EXIT, event=f"{HAZARD} + rare", events=events, **BRIEF
    )
    with pytest.raises(longmix.LongmixError, match="fewer than five subjects determine rare"):
        posterior.save(tmp_path / "model.longmix")


def test_risks_follow_the_marker():
    past = pd.DataFrame({"id": [1, 1, 2, 2], "t": [0.0, 1] * 2, "arm": "a", "level": [7.0, 7, 14, 14]})
    low, high = sampled("event").risk(past, horizon=2)["probability"]
    assert low > 2 * high > 0
    assert sampled("event").plot("risk", history=past, subject=1, horizon=2).axes


def test_a_study_scores_a_posteriors_hazard_ratios():
    model = {"residuals": "normal", "chains": 1, "draws": 20, "warmup": 20, "thin": 1}
    study = longmix.study(
        sampled("event"), 60, replicates=2, models={"bayes": model}, seed=1, workers=1, progress=False
    )
    rows = study.estimates.query("term == 'value(level)'")
    assert (
        len(rows) == 2
        and (rows["lower"] < rows["estimate"]).all()
        and (rows["estimate"] < rows["upper"]).all()
    )


def test_a_model_with_one_level_ranks_that_levels_distributions():
    ranking = longmix.compare_distributions("count ~ t + (1 | id)", VISITS, family="poisson", **BRIEF)
    assert {own.estimate.model.effects for own in ranking.models.values()} == set(DISTRIBUTIONS)
    ranking = longmix.compare_distributions("y ~ t + brownian(t | id)", VISITS[VISITS["id"] < 14], **BRIEF)
    assert {own.estimate.model.residuals for own in ranking.models.values()} == set(DISTRIBUTIONS)


def test_the_checks_miss_what_the_model_lacks():
    counts = VISITS.assign(count=VISITS["count"].mask(np.arange(len(VISITS)) % 3 == 0, -6) + 6)
    checks = longmix.sample("count ~ t + (1 | id)", counts, family="poisson", **BRIEF).predictive_checks()
    assert (
        checks.set_index("statistic").loc[["share of zeros", "sd within subjects"], "share_above"].max()
        < 0.01
    )


def test_the_shell_takes_a_table_of_events(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    UNTIL_EXIT.to_csv("visits.csv", index=False)
    EVENTS.to_csv("events.csv", index=False)
    line = [
        "sample",
        "visits.csv",
        KINDS["event"].formula,
        "--event",
        HAZARD,
        "--events",
        "events.csv",
        "--time",
        "t",
    ]
    line += [
        "--baseline-hazard",
        "weibull",
        "--effects",
        "skew-t",
        "--json",
        "--table",
        "t.md",
        "--table-of",
        "hazards",
    ]
    with pytest.raises(SystemExit, match="3"):
        main([*line, *(f"--{name}={value}" for name, value in BRIEF.items() if name != "progress")])
    printed = pd.DataFrame(json.loads(capsys.readouterr().out)["hazards"])
    ours = sampled("event").hazards
    assert printed["term"].tolist() == ours["term"].tolist()
    assert (abs(printed["estimate"] - ours["estimate"]) < ours["se"]).all()
    assert "Hazard ratios" in (tmp_path / "t.md").read_text(encoding="utf-8")


def test_the_shell_gives_competing_risks_from_a_saved_posterior(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = UNTIL_EXIT.merge(
        EVENTS.eval("fate = died * (1 + id // 2 % 2)").eval("entry = 0.4 * exit * (id % 3 == 0)")
    )
    hazards = [f"Surv(entry, exit, fate == {cause}) ~ value(level)" for cause in (1, 2)]
    posterior = longmix.sample("level ~ t + (1 | id)", rows, event=hazards, baseline="weibull", **BRIEF)
    posterior.save("model.longmix")
    (past := rows.query("id == 4 and t <= 1")[["id", "t", "level"]]).to_csv("past.csv", index=False)
    with pytest.raises(SystemExit, match="3"):
        main(["risk", "model.longmix", "--history", "past.csv", "--horizon", "2", "--csv"])
    printed, ours = pd.read_csv(io.StringIO(capsys.readouterr().out)), posterior.risk(past, horizon=2)
    assert printed["event"].tolist() == ours["event"].tolist() and not printed["converged"].any()
    np.testing.assert_allclose(printed["probability"], ours["probability"], rtol=1e-4)


def test_the_call_of_a_fit_names_its_table_of_events():
    fit = longmix.fit("level ~ t + (1 | id)", UNTIL_EXIT, event=HAZARD, events=EVENTS)
    assert "events=events" in str(call_of(fit.estimate))
    merged = longmix.fit("level ~ t + (1 | id)", UNTIL_EXIT.merge(EVENTS), event=HAZARD)
    assert "events=" not in str(call_of(merged.estimate))
