"""Models of every kind on one small cohort, and the questions that a saved model must answer as they did."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd

import longmix

IDS = np.array([f"P{number}" for number in range(731001, 731041)])


def cohort():
    rng, visits = np.random.default_rng(8), 5
    n = len(IDS) * visits

    def each(values):
        return np.repeat(values, visits)

    t = np.tile(np.arange(visits), len(IDS)) + rng.uniform(0, 0.5, n)
    a, b = each(rng.normal(size=len(IDS))), each(rng.normal(size=len(IDS)))
    site = each(np.resize(["north", "south", "west"], len(IDS)))
    successes = rng.binomial(6, 1 / (1 + np.exp(-0.7 * a)))
    columns = {
        "id": each(IDS),
        "t": t,
        "arm": each(np.resize(["control", "treated"], len(IDS))),
        "site": site,
        "age": each(rng.uniform(30, 80, len(IDS))),
        "smoker": each(rng.random(len(IDS)) < 0.4),
        "dose": rng.choice([1.0, 2.0, 4.0], n),
        "y": 50 + 5 * a - (2 + b) * t + 2 * np.abs(rng.standard_t(5, n)) + rng.normal(size=n),
        "w": np.exp(0.3 * a + 0.2 * b + 0.05 * t + 0.2 * rng.normal(size=n)),
        "event": np.where(rng.random(n) < 1 / (1 + np.exp(-a - 0.2 * t)), "yes", "no"),
        "always": ((rng.random(n) < 1 / (1 + np.exp(-a))) | (site == "west")).astype(int),
        "count": rng.poisson(np.exp(1 + 0.4 * a) * rng.gamma(3, 1 / 3, n)),
        "good": successes,
        "bad": 6 - successes,
    }
    data = pd.DataFrame(columns).round(4)
    data.loc[[3, 58], "y"], data.loc[[7, 58, 90], "w"], data.loc[21, "age"] = np.nan, np.nan, np.nan
    return data


SHORT = {"chains": 2, "draws": 50, "warmup": 100, "seed": 2**70 + 1, "progress": False}
LEARNING = (
    "y ~ bs(t, df=4) + tp(age, df=2, degree=1) + relevel(arm, 'treated') + C(dose) + smoker + (1 | id)",
    "w ~ poly(t, 2) + poly(dose, 2, raw=TRUE) + scale(age) + arm + smoker:center(age)"
    " + hinge(t, median(t)) + I(age > quantile(age, 0.3)) + (1 | id)",
)
# A name, the call, the formula and the options.
CASES = {
    "reml": ("fit", "y ~ arm * ns(t, df=2) + age + smoker + (1 + t | id)", {}),
    "ml-wald": ("fit", "y ~ t + arm + I(2 * t) + (1 + t || id)", {"method": "ml", "inference": "wald"}),
    "kenward-roger": ("fit", "log(w) ~ t * arm + (1 + t | id)", {"inference": "kenward-roger"}),
    "robust": ("fit", "y, w ~ t + arm + (1 | id)", {"inference": "robust", "family": {"w": "lognormal"}}),
    "scaled": ("fit", "y, w ~ t + arm + (1 + t | id)", {"structure": "scaled", "family": {"w": "lognormal"}}),
    "shared": ("fit", "y, w ~ t + arm + (1 | id)", {"structure": "shared", "correlated_residuals": False}),
    "weights": ("fit", "y ~ t + arm + (1 | id)", {"weights": "dose"}),
    "learning": ("fit", LEARNING, {"structure": "independent"}),
    "binomial": ("fit", "event ~ t + arm + (1 | id)", {"family": "binomial", "inference": "robust"}),
    "separation": ("fit", "always ~ t + arm + site + (1 | id)", {"family": "binomial", "quadrature": 1}),
    "trials": ("fit", "cbind(good, bad) ~ t + arm + (1 | id)", {"family": "binomial", "quadrature": 5}),
    "poisson": ("fit", "count ~ t + arm + offset(log(dose)) + (1 | id)", {"family": "poisson"}),
    "gamma": ("fit", "w ~ t + arm + (1 | id)", {"family": "gamma"}),
    "mixed": ("fit", "y, count ~ t + arm + (1 | id)", {"family": {"count": "negbin"}}),
    "posterior": ("sample", "y ~ t * arm + (1 + t | id)", SHORT | {"priors": {"t": "normal(0, 5)"}}),
    "skew-t": (
        "sample",
        "y, w ~ t + arm + (1 | id)",
        SHORT
        | {"effects": "skew-t", "tails": "subject", "family": {"w": "lognormal"}, "structure": "scaled"},
    ),
}


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=longmix.LongmixWarning):
        return function(*arguments, **options)


def fitted(name, data):
    call, formula, options = CASES[name]
    return quietly(getattr(longmix, call), formula, data, **options)


@cache
def result(name):
    return fitted(name, cohort())


def newcomer():
    """A patient who is not in the cohort: past visits, and times to forecast."""
    fixed = {"id": "new", "arm": "treated", "site": "north", "age": 55.0, "smoker": True, "dose": 2.0}
    outcomes = {"y": [48, 45.5, 41], "w": [1.1, 1.2, 1.4], "event": ["no", "yes", "yes"], "always": [0, 1, 0]}
    counts = {"count": [2, 0, 5], "good": [1, 2, 4], "bad": [5, 4, 2]}
    return pd.DataFrame(fixed | {"t": [0.2, 1.1, 2.0]} | outcomes | counts), pd.DataFrame(
        fixed | {"t": [3, 4.0]}
    )


def fuller_newcomer():
    """With the further columns of the fixtures."""
    past, rows = (own.assign(year=own["t"].astype(int), centre="C1", first=False) for own in newcomer())
    markers = dict.fromkeys(["walk", "assay", "level", "smooth", "uneven"], (10.5, 9.8, 10.1))
    return past.assign(
        **markers, wild=past["y"], stage=[1, 2, 1], zeros=[3, 0, 4], share=[0.4, 0.6, 0.5]
    ), rows


def questions(model):
    """Those that need no rows, as functions that give a table."""
    past, rows = fuller_newcomer()
    limits = dict.fromkeys(model.estimate.names, 0.9)
    own = {"draws": 128, "force": "uneven" in limits}  # that fixture holds a refusal
    asked = {
        "coefficients": lambda: model.coefficients,
        "variances": lambda: model.variances,
        "ratios": lambda: model.ratios,
        "contrast": lambda: model.contrast(np.arange(len(model.coefficients)) == 1),
        "slopes": lambda: model.slopes("t", start=0.5, end=4, by="arm"),
        "means": lambda: model.means("t", [1, 3], by="arm"),
        "population": lambda: model.predict(rows, draws=128),
        "forecast": lambda: model.predict(rows, history=past, interval="true", above=limits, **own),
        "own slopes": lambda: model.subject_slopes("t", history=past, **own),
    }
    if isinstance(model, longmix.Fit):
        figures = ["loglik", "aic", "bic", "rank", "singular", "converged", "n_observations", "n_subjects"]
        return asked | {
            "test": model.test,
            "figures": lambda: pd.DataFrame([{name: getattr(model, name) for name in figures}]),
        }
    return asked | {
        "parameters": lambda: model.parameters,
        "diagnostics": lambda: model.diagnostics,
        "priors": lambda: model.priors,
        "checks": model.predictive_checks,
    }


def answers(model):
    return {name: quietly(question) for name, question in questions(model).items()}


def component_tables(model):
    """The names of those that only some models have."""
    design, families = model.estimate.design, model.estimate.model.families
    present = {
        "hazards": design.events,
        "centre_effects": design.centre,
        "spread": design.specification.sigma,
        "thresholds": any(family.ordinal for family in families),
        "zero_inflation": design.specification.zero_inflation,
    }
    return [name for name, own in present.items() if own]


def exact_numbers(model):
    """Answers that follow from the saved numbers with no simulation, so that every version must give them."""
    asked = questions(model)
    asked["curve"] = lambda: model.predict(fuller_newcomer()[1])[["estimate"]]
    names = ["coefficients", "variances", "slopes", "means", "curve", "figures", "test", "parameters"]
    for name in component_tables(model):
        asked[name] = partial(getattr, model, name)
        names.append(name)
    found = {}
    for name in names:
        table = quietly(asked[name]) if name in asked else pd.DataFrame()
        for column in {"estimate", "se", "df", "loglik", "aic", "bic"}.intersection(table):
            found[f"{name} {column}"] = [float(f"{value:.10g}") for value in table[column]]
    return dict(sorted(found.items()))
