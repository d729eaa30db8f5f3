"""A report gives no figure of a group of under five subjects, nor any from which one could be solved."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rare_cohorts import cohort
from reports import figures, words
from saved_cases import SHORT, quietly

import longmix
from longmix.report.numbers import interval_text
from longmix.report.withholding import Screen
from longmix.results.document import formatted

FORMULA = "y ~ site * t + arm + age + (1 + t | id)"
RUN = {"seed": 3, "workers": 1, "progress": False}


@pytest.fixture
def read(tmp_path):
    return lambda result, **options: result.report(tmp_path / "r.html", **options).read_text("utf-8")


def numbers(page):
    text = words(page).replace("\N{MINUS SIGN}", "-")
    return np.array(re.findall(r"-?\d+\.\d+", text), dtype=float)


def appears(table, page):
    """Whether any of these estimates is on the page: to four digits, or to any decimals with its interval."""
    for row in table[["estimate", "lower", "upper"]].to_numpy():
        if any(interval_text(row, decimals) in words(page) for decimals in range(5)):
            return True
    shown = formatted(table[["estimate"]])["estimate"].astype(float)
    return bool(np.isin(shown, numbers(page)).any())


def west(table):
    return table[table["term" if "term" in table else "group"].str.contains("west")]


def test_a_lone_patients_figures_are_withheld_and_the_others_stay(read):
    fit = longmix.fit(FORMULA, cohort(1))
    page, slopes = read(fit), fit.slopes("t", by="site")
    assert "Fewer than five subjects determine sitewest and sitewest:t" in page
    assert "Withheld: sitewest and sitewest:t." in page
    assert not appears(west(fit.coefficients), page) and not appears(west(slopes), page)
    assert all(appears(row, page) for row in (fit.coefficients[:1], slopes[:1], slopes[1:2]))
    assert "A figure is left out" not in page and "The fitted curve" in page
    assert "west" not in words(figures(page)[1])  # the trajectories' key
    assert not appears(fit.slopes("t"), read(fit, by=False))  # with the others' slopes, it would give theirs


def test_five_patients_are_shown(read):
    fit = longmix.fit(FORMULA, cohort(5))
    page = read(fit)
    assert "withheld" not in page.lower() and appears(west(fit.coefficients), page)
    assert "west" in words(figures(page)[1])


@pytest.mark.parametrize("few", [1, 3])
@pytest.mark.parametrize(
    "terms",
    ["site * t", "clinic * t", "t * (male * black)", "dose * t", "level * t", "t * (age + age_again)"],
)
def test_nothing_that_is_shown_moves_with_those_patients_values(terms, few):
    """Least squares gives any line back exactly, so a shift of theirs shows in whatever could be solved for it."""
    data = cohort(few)
    screen = Screen(longmix.fit(f"y ~ {terms} + arm + (1 | id)", data).estimate)
    shift = (data["id"] < few) * (1 + data["t"])
    x = screen.estimate.panel.x[screen.estimate.panel.fixed[0]].T
    moved = x @ np.linalg.lstsq(x, shift)[0]
    null = screen.shown.aliasing.null
    unexplained = moved - x @ null.T @ np.linalg.lstsq(x @ null.T, moved)[0]
    assert np.linalg.norm(moved) > 0.99 * np.linalg.norm(shift)
    assert np.linalg.norm(unexplained) < 0.01 * np.linalg.norm(shift)
    shown = screen.shown.coefficients().set_index("term")["estimate"]
    assert np.isfinite(shown["armtreated"]) and shown.isna().sum() >= 2


def test_a_posteriors_priors_and_traces_are_withheld_too(read):
    posterior = quietly(longmix.sample, "y ~ t + dose:age + (1 | id)", cohort(1), **SHORT)
    page, prior = read(posterior), posterior.priors.set_index("label")["distribution"]
    assert not appears(quietly(getattr, posterior, "coefficients")[2:], page)
    assert prior["dose:age"] not in page and prior["t"] in page
    assert "The chains of the parameters" not in page


@pytest.mark.parametrize("kind", ["bootstrap", "comparison", "study", "scenario"])
def test_other_reports_withhold_the_same(kind, read):
    fit = longmix.fit(FORMULA, cohort(3))
    simpler = longmix.fit(FORMULA.replace("1 + t", "1"), cohort(3))
    result = {
        "bootstrap": lambda: fit.bootstrap(20, **RUN),
        "comparison": lambda: longmix.compare({"slopes": fit, "intercepts": simpler}),
        "study": lambda: longmix.study(fit, replicates=3, **RUN),
        "scenario": lambda: longmix.study(longmix.scenario(fit, dropout=0.1), replicates=3, **RUN),
    }[kind]
    page = read(quietly(result))
    assert "Fewer than five subjects determine sitewest" in page
    assert appears(fit.coefficients[:1], page) and not appears(west(fit.coefficients), page)
    assert not any("west" in words(figure) for figure in figures(page))


def test_beside_a_model_without_the_term_every_figure_is_withheld(read):
    fits = {
        terms: longmix.fit(f"y ~ {terms} + (1 | id)", cohort(1), method="ml") for terms in ("t", "t + dose")
    }
    for result in (longmix.compare(fits), longmix.bootstrap_test(*fits.values(), 5, **RUN)):
        page = read(result)
        assert "The results are withheld" in page and "chi2" not in page
        assert not any(appears(fit.coefficients, page) for fit in fits.values())


def test_a_variance_that_few_subjects_determine_is_withheld(read):
    fit = longmix.fit("y ~ t + (1 | id) + (0 + dose:t | id)", cohort(2))
    assert "Variation between subjects" not in read(fit)


def test_that_a_lone_patients_values_never_vary_is_not_said(read):
    data = cohort(1).assign(high=lambda d: (d["y"] > 48) | (d["id"] == 0))
    fit = quietly(longmix.fit, "high ~ t + site + (1 | id)", data, family="binomial", quadrature=1)
    assert "Separation" in str(fit) and "separation" not in read(fit).lower()
    run = {"chains": 1, "draws": 20, "warmup": 20, "seed": 1, "progress": False}
    posterior = quietly(longmix.sample, "high ~ t + site + (1 | id)", data, family="binomial", **run)
    assert "Separation" in str(posterior) and "separation" not in read(posterior).lower()


def test_a_model_from_an_old_file_says_that_it_was_not_screened(read):
    old = longmix.load(Path(__file__).parents[1] / "saving/format-1/reml.longmix")
    assert "did not check whether a few subjects" in read(old)


def test_a_warning_names_no_row(read):
    data = cohort(5)
    fit = quietly(longmix.fit, "y ~ t + (1 | id)", pd.concat([data, data[:100]]))
    assert re.search(r"rows \d", " ".join(fit.warnings))
    page = read(fit)
    assert "as in some rows. If they are copies" in page and not re.search(r"rows? \d", words(page))
