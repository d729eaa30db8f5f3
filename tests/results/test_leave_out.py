"""The terms of subjects with uneven weights, against exact refits without them."""

import numpy as np
import pandas as pd
import pytest
from event_oracle import cohort
from scipy import special, stats

import longmix
from longmix.mcmc.bridge import bridged
from longmix.results.leave_out import left_out
from longmix.results.subject_likelihoods import SubjectLikelihoods, subject_ids
from longmix.subject.importance import log_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
FORMULA, ODD = "y ~ t + x + (1 | id)", 7
PRIORS = {"coefficient": "normal(1, 5)", "effect_scale": "half-t(3, 2)", "residual_scale": "half-t(3, 2)"}


def visits(others):
    """One subject has x = 1 and is far from the rest, whose x has this SD."""
    rng = np.random.default_rng(0)
    who, t = np.divmod(np.arange(30 * 4), 4)
    x = np.where(who == ODD, 1, others * rng.normal(size=30)[who])
    y = 3 + t + 6 * (who == ODD) + rng.normal(size=30)[who] + rng.normal(0, 0.7, len(t))
    return pd.DataFrame({"id": who, "t": t, "x": x, "y": y})


def sampled(data, formula=FORMULA, **options):
    return longmix.sample(
        formula, data, **{"residuals": "normal", "priors": PRIORS, "seed": 1} | options, progress=False
    )


def log_evidence(data):
    """The coefficients are integrated in closed form, and the two SDs on a grid."""
    x = np.column_stack([np.ones(len(data)), data[["t", "x"]]])
    sizes, axes = np.linalg.eigh(data["id"].to_numpy() == data[["id"]].to_numpy())
    x, y = axes.T @ x, axes.T @ (data["y"] - x.sum(axis=1))
    effect, residual = (
        own.reshape(-1, 1) for own in np.meshgrid(np.arange(0.02, 4, 0.04), np.arange(0.3, 1.5, 0.01))
    )
    variances = effect**2 * sizes + residual**2
    information, score = np.eye(3) + 25 * np.einsum("gn,na,nb->gab", 1 / variances, x, x), y / variances @ x
    explained = 25 * (score * np.linalg.solve(information, score[..., None])[..., 0]).sum(axis=1)
    density = (
        stats.norm.logpdf(y, 0, variances**0.5).sum(axis=1)
        + (explained - np.linalg.slogdet(information)[1]) / 2
    )
    return special.logsumexp(density + stats.t.logpdf([effect, residual], 3, scale=2).sum(axis=0).ravel())


@pytest.mark.parametrize(
    ("others", "source", "error"), [(0.1, "refit", 0.14), (0.0, "refit and prior", 0.03)]
)
def test_a_swaying_subject_gets_the_exact_term(others, source, error):
    data = visits(others)
    posterior, exact = sampled(data), log_evidence(data) - log_evidence(data[data["id"] != ODD])
    found, plain = posterior.criteria(), posterior.criteria(refit=False)
    assert found.subjects["source"].tolist() == [source if i == ODD else "weights" for i in range(30)]
    assert found.subjects["elpd_loo"][ODD] == pytest.approx(exact, abs=3 * error)
    assert plain.subjects["elpd_loo"][ODD] > exact + 6 * error
    assert plain.subjects["source"][ODD] == "poor weights"
    assert [text[:17] for text in found.warnings] == ["The prior decides"] * (not others)
    assert "sways it too much: 1 in all" in " ".join(str(found).split())
    table = longmix.compare({"x": posterior, "none": sampled(data, "y ~ t + (1 | id)")})
    assert (table.loc["x", "refits"], table.loc["x", "elpd_loo"]) == (1, found.figures["elpd_loo"])


def test_a_skewed_model_agrees_with_a_long_run_on_the_other_rows():
    data, options = visits(0.4), {"effects": "skew-normal", "residuals": "skew-t", "draws": 1000}
    options["priors"] = PRIORS | {"effect_skew": "normal(0, 1)", "residual_skew": "normal(0, 1)"}
    estimate = sampled(data, **options).estimate
    others = sampled(data[data["id"] != ODD], **options | {"seed": 2, "draws": 2500}).estimate
    values = log_likelihood(
        estimate.panel.subjects(slice(ODD, ODD + 1)), estimate.model, others.pooled, 0
    ).values
    term = left_out(estimate, ODD, alone=True)
    assert term.source == "refit"
    assert term.elpd_loo == pytest.approx(special.logsumexp(values, b=1 / len(values)), abs=0.2)


def followed(higher=5):
    """Half enter late, and two have no value. The odd one has a high marker, yet dies at once."""
    data = cohort(3, 60, gap=1.0)
    odd, who = data["id"] == ODD, data["id"]
    data = data.assign(exit=data["exit"].mask(odd, 0.3), died=data["died"].mask(odd, 1), site=who % 12)
    data = data.assign(
        y=(data["y"] + higher * odd).mask(who.isin([2, 3])), entry=0.5 * data["exit"] * (1 - who % 2)
    )
    return data[data["t"] <= data["exit"]]


LATE = {"event": "Surv(entry, exit, died) ~ value(y)", "time": "t", "baseline": "weibull"}


@pytest.mark.parametrize("process", ["", " + ou(t | id)"])
def test_a_late_entrant_s_likelihood_is_divided_as_in_a_fit(process):
    data, formula = followed(), f"y ~ t + (1 + t | id){process}"
    fit = longmix.fit(formula, data, **LATE)
    found = SubjectLikelihoods.of(fit.estimate).at(fit.estimate.point[None], 1, 0.003)
    assert found.values.shape == (1, 60)
    assert found.values.sum() == pytest.approx(fit.loglik, abs=0.01 + 4 * found.variance.sum() ** 0.5)
    undivided = longmix.fit(formula, data.assign(entry=0.0), **LATE)
    assert fit.loglik > undivided.loglik + 2


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ t + (1 | id)", LATE),
        ("y ~ t + (1 | id) + (1 | site)", {}),
        ("y ~ t + (1 | id) + ou(t | id)", {"sigma": "~ t"}),
    ],
    ids=["late entry", "centres", "process"],
)
def test_a_refit_of_any_kind_agrees_with_a_run_on_the_other_rows(formula, options):
    data = followed(5 if "event" in options else 8)
    options = options | {"draws": 1000, "priors": PRIORS | {"coefficient": "normal(0, 30)"}}
    estimate = sampled(data, formula, **options).estimate
    others = sampled(data[data["id"] != ODD], formula, **options | {"seed": 2}).estimate
    place = list(subject_ids(estimate)).index(ODD)
    own = SubjectLikelihoods.of(estimate, np.array([place]))
    values = own.at(others.pooled, 0).values
    term, expected = left_out(estimate, place, alone=True), special.logsumexp(values, b=1 / len(values))
    assert term.source == "refit"
    assert term.elpd_loo == pytest.approx(expected, abs=0.3)
    assert special.logsumexp(own.at(estimate.pooled, 0).values, b=1 / len(values)) > expected + 0.6


def test_a_subject_who_alone_determines_a_hazard_ratio_is_refitted():
    data = followed().assign(rare=lambda rows: 1.0 * (rows["id"] == ODD))
    posterior = sampled(data, "y ~ t + (1 | id)", event="Surv(exit, died) ~ rare + value(y)", time="t")
    found = posterior.criteria().subjects.set_index("subject")
    assert list(found.index[found["source"] == "refit and prior"]) == [ODD]
    assert len(found) == 60


def test_no_refit_is_made_where_a_hazard_follows_a_curve_that_only_the_subject_holds():
    data = followed()
    last = data.dropna(subset="y").query("t > 5")["id"].iloc[0]
    data = data[(data["t"] < 5) | (data["id"] == last)]
    event = {"event": "Surv(exit, died) ~ value(y)", "time": "t"}
    estimate = sampled(data, "y ~ t + hinge(t, 5) + (1 | id)", **event, draws=200).estimate
    assert left_out(estimate, list(subject_ids(estimate)).index(last), alone=True).source == "poor weights"


def test_with_several_outcomes_a_sole_informant_of_one_is_refitted():
    """Outcomes that are independent in the model have terms that add up."""
    data = visits(0.0).assign(z=visits(1.0)["y"].to_numpy()[::-1])
    formulas = [FORMULA, "z ~ t + (1 | id)"]
    both = sampled(data, formulas, structure="independent", correlated_residuals=False).criteria().subjects
    apart = sum(sampled(data, formula).criteria().subjects["elpd_loo"][ODD] for formula in formulas)
    assert both["source"][ODD] == "refit and prior"
    assert both["elpd_loo"][ODD] == pytest.approx(apart, abs=0.2)


def test_a_saved_model_refits_with_its_rows_and_says_so_without(tmp_path):
    posterior, path = sampled(data := visits(0.1)), tmp_path / "m.longmix"
    posterior.save(path)
    pd.testing.assert_frame_equal(
        longmix.load(path, data=data).criteria().subjects, posterior.criteria().subjects
    )
    bare = longmix.load(path)
    for ask in (bare.criteria, lambda: longmix.compare({"saved": bare, "live": posterior})):
        with pytest.raises(longmix.ModelError, match="needs the patients' rows"):
            ask()


def test_what_no_refit_can_settle_is_said():
    short = sampled(visits(0.0), draws=50).criteria()
    assert any(
        "not refitted without them, as the chains have not converged" in text for text in short.warnings
    )
    wild = visits(1.0)
    wild.loc[0, "y"] += 40
    assert any("Even after a refit" in text for text in sampled(wild).criteria().warnings)


@pytest.mark.parametrize("gap", [1.0, 4.0])
def test_the_bridge_is_unbiased_and_knows_its_error(gap):
    """If the log-likelihood is normal(0, gap) without the subject, it is normal(gap^2, gap) with them."""
    draws = np.random.default_rng(0).normal(0, gap, (400, 2, 4, 250))
    values, errors = np.transpose([bridged(within + gap**2, without) for within, without in draws])
    assert values.mean() == pytest.approx(gap**2 / 2, abs=3 * values.std() / 20)
    assert errors.mean() == pytest.approx(values.std(), rel=0.2)


def test_runs_that_never_meet_report_the_whole_range():
    within, without = np.random.default_rng(0).normal(size=(2, 4, 100))
    assert bridged(within, without - 4000) == pytest.approx((-2000, 2000), abs=1)
