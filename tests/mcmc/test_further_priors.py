"""The priors of hazards, processes, sigma and the families' own parameters follow the data's units, or the user."""

import json

import numpy as np
import pandas as pd
import pytest
from every_kind import BRIEF, EVENTS, HAZARD, UNTIL_EXIT, VISITS

import longmix
from longmix.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

JOINED = UNTIL_EXIT.merge(EVENTS).eval("entry = 0.4 * exit * (id % 3 == 0)")
WANDERING = "level ~ arm + t + (1 | id) + ou(t | id)"
Y, T = 1e4, 365.25  # the new units of outcomes and of time


def rescaled(data):
    factors = {"level": Y, "y": Y, "cost": Y, "n": 1e6, "t": T, "exit": T, "entry": T}
    return data.assign(**{name: data[name] * factor for name, factor in factors.items() if name in data})


@pytest.mark.parametrize(
    ("formula", "options", "factors"),
    [
        (WANDERING, {}, {"ou_scale": Y, "ou_range": T, "coefficient: t": Y / T}),
        ("level ~ t + (1 | id) + brownian(t | id)", {}, {"brownian_scale": Y / T**0.5}),
        ("level ~ t + (1 | id) + ibm(t | id)", {}, {"ibm_scale": Y / T**1.5}),
        ("y ~ t + (1 | id)", {"sigma": "~ t"}, {"spread": 1 / T, "residual_skew": Y}),
        ("y ~ t + (1 | id)", {"weights": "n"}, {"residual_scale": Y * 1e3, "residual_skew": Y * 1e3}),
        ("y ~ t + (1 | id) + (1 | centre)", {}, {"effect_scale": Y}),
        ("cost ~ t + (1 | id)", {"family": "gamma"}, {"dispersion": 1, "coefficient: t": 1 / T}),
        ("stage ~ t + (1 | id)", {"family": "ordinal"}, {"log_gap": 1, "coefficient: t": 1 / T}),
        ("level ~ t + (1 | id)", {"event": HAZARD}, {"hazard: died: value(level)": 1 / Y}),
        (
            "level ~ t + (1 + t | id)",
            {"event": "Surv(entry, exit, died) ~ slope(level)", "baseline": "weibull"},
            {"hazard": T / Y, "baseline: died: baseline 2": 1},
        ),
    ],
)
def test_other_units_only_rescale_the_posterior(formula, options, factors):
    """With one seed the chains take the same steps, so even a slight change of prior would show."""
    data, run = JOINED if "event" in options else VISITS, BRIEF | {"draws": 10, "warmup": 10}
    first, second = (
        longmix.sample(formula, own, **options, **run).parameters for own in (data, rescaled(data))
    )
    for name, factor in factors.items():
        rows = (first["parameter"] == name) | (first["parameter"] + ": " + first["label"] == name)
        assert rows.any()
        gaps = (second["estimate"] / factor - first["estimate"]) / first["se"]
        np.testing.assert_allclose(gaps[rows], 0, atol=0.02)


def test_terms_that_cancel_in_a_hazard_or_in_sigma_get_the_likelihoods_answer():
    data = JOINED.eval("year = 2008 + id % 5")
    for options, table in (
        ({"event": f"{HAZARD} + arm * year", "baseline": "weibull"}, "hazards"),
        ({"sigma": "~ arm * year"}, "spread"),
    ):
        fit = longmix.fit("level ~ t + (1 | id)", data, **options)
        posterior = longmix.sample(
            "level ~ t + (1 | id)", data, **options, residuals="normal", seed=1, progress=False
        )
        ours, theirs = getattr(posterior, table), getattr(fit, table)
        assert (abs(ours["estimate"] - theirs["estimate"]) < 0.5 * theirs["se"]).all()
        np.testing.assert_allclose(ours["se"], theirs["se"], rtol=0.25)


@pytest.mark.parametrize(
    ("formula", "options", "key", "prior", "value"),
    [
        (WANDERING, {}, "ou_range", "log-normal(0.693147, 0.002)", 2),
        (WANDERING, {}, "ou_scale[level]", "half-t(100, 0.001)", 0),
        ("level ~ t + (1 | id) + brownian(t | id)", {}, "brownian_scale", "half-t(100, 0.001)", 0),
        ("y ~ t + (1 | id)", {"sigma": "~ t"}, "spread[t]", "normal(0.1, 0.002)", 0.1),
        ("count ~ t + (1 | id)", {"family": "negbin"}, "dispersion", "log-normal(1.609438, 0.002)", 5),
        ("stage ~ t + (1 | id)", {"family": "ordinal"}, "log_gap", "normal(0.3, 0.002)", 0.3),
        ("level ~ t + (1 | id)", {"event": HAZARD}, "hazard", "normal(-0.2, 0.002)", -0.2),
        ("level ~ t + (1 | id)", {"event": HAZARD}, "baseline", "normal(2, 0.002)", 2),
    ],
)
def test_a_tight_prior_holds_each_parameter_in_the_datas_units(formula, options, key, prior, value):
    data = JOINED if "event" in options else VISITS
    table = longmix.sample(formula, data, **options, priors={key: prior}, **BRIEF).parameters
    held = table[table["parameter"] == key.partition("[")[0]]
    assert len(held) and held["estimate"].tolist() == pytest.approx([value] * len(held), abs=0.01)


def test_the_table_is_in_the_words_that_the_shell_takes(tmp_path, capsys):
    formulas, options = [WANDERING, "count ~ t + (1 | id)"], {"family": {"count": "negbin"}, "event": HAZARD}
    shown = longmix.sample(formulas, JOINED, **options, **BRIEF).priors
    shown = shown[shown["parameter"].str.contains("ou_|disp|hazard|baseline")].drop(columns="note")
    shown["distribution"] = shown["distribution"].str.replace(r", .*", ", 0.75)", regex=True)
    JOINED.to_csv(path := tmp_path / "visits.csv", index=False)
    line = [
        "sample",
        str(path),
        *formulas,
        "--family",
        "count=negbin",
        "--event",
        HAZARD,
        "--draws",
        "10",
        "--json",
    ]
    with pytest.raises(SystemExit, match="3"):
        main(
            [
                *line,
                "--warmup",
                "10",
                *(f"--prior={name}[{label}]={text}" for name, label, text in shown.to_numpy()),
            ]
        )
    assert len(pd.DataFrame(json.loads(capsys.readouterr().out)["priors"]).merge(shown)) == len(shown) > 6


def test_a_term_may_share_its_name_with_a_kind_of_parameter():
    data, formula = JOINED.eval("baseline = id % 7"), "level ~ baseline + t + (1 | id)"
    asked = {"priors": {"baseline": "normal(3, 0.001)"}, **BRIEF}
    assert longmix.sample(formula, data, **asked).coefficients["estimate"][1] == pytest.approx(3, abs=0.01)
    with pytest.raises(longmix.ModelError, match=r"'coefficient\[baseline\]', or 'baseline\[died\]'"):
        longmix.sample(formula, data, event=HAZARD, **asked)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"value(level)": "normal(0, 1)"}, r"Write 'hazard\[value\(level\)\]'"),
        ({"hazard[t]": "normal(0, 1)"}, "nothing named"),
        ({"ou_range[level]": "log-normal(0, 1)"}, "nothing named"),
        ({"hazard": "log-normal(0, 1)"}, r"must be written normal\(mean, sd\)"),
    ],
)
def test_a_prior_for_what_the_model_lacks_is_refused(priors, message):
    with pytest.raises(longmix.ModelError, match=message):
        longmix.sample("level ~ t + (1 | id)", JOINED, event=HAZARD, priors=priors)
