"""Write the fixtures of the current format: PYTHONPATH=tests python tests/saving/make_fixtures.py

Run it when a format is released. The expected numbers come from each result before it is saved.
After that, the folder never changes.
"""

import json
from pathlib import Path

import numpy as np
from saved_cases import CASES, SHORT, cohort, exact_numbers, quietly

import longmix
from longmix.saving.file import VERSION

BRIEF = SHORT | {"draws": 10}
LINE, CENTRES = "t + arm + (1 | id)", "t + arm + (1 | id) + (1 | centre)"
COMPETING = ["Surv(entry, exit, cause == 1) ~ arm + value(level)", "Surv(entry, exit, cause == 2) ~ age"]
MODELS = CASES | {
    "lone": ("fit", f"y ~ first + {LINE}", {"inference": "robust"}),
    "redundant": ("fit", "assay ~ t + arm + (1 | id) + (1 + t | id)", {"censored": "limit"}),
    "intercepts": ("compare_structures", "y, w ~ t + arm + (1 + t | id)", {}),
    "visits": (
        "fit",
        ("y ~ t + arm + us(factor(year) | id)", "w ~ t + arm + ar1h(factor(year) | arm / id)"),
        {"weights": "dose", "confidence": 0.9},
    ),
    "processes": (
        "fit",
        (f"y ~ {LINE} + ou(t | id)", "walk ~ t + arm + brownian(t | id)", "w ~ t + arm + sp_exp(t | id)"),
        {"sigma": {"y": "~ arm"}, "structure": "independent"},
    ),
    "groups": ("fit", "walk ~ t + arm + (1 | gr(id, by=arm)) + ibm(t | id)", {"missing_codes": "keep"}),
    "faint": (
        "fit",
        ("smooth ~ t + arm + (1 | id) + brownian(t | id)", f"uneven ~ {LINE} + brownian(t | id)"),
        {"sigma": {"uneven": "~ arm"}, "structure": "independent", "correlated_residuals": False},
    ),
    "centres": ("fit", f"walk ~ {CENTRES}", {}),
    "limits": ("fit", f"assay ~ {CENTRES}", {"weights": "dose", "censored": "model"}),
    "power": ("fit", f"y ~ {LINE}", {"sigma": "power", "quadrature": 3}),
    "families": (
        "fit",
        f"stage, zeros, share ~ {LINE}",
        {
            "family": {"stage": "ordinal", "zeros": "poisson", "share": "beta"},
            "zero_inflation": {"zeros": "~ arm"},
            "structure": "independent",
        },
    ),
    "events": ("fit", f"level ~ {LINE}", {"event": COMPETING, "time": "t", "baseline_knots": [3.5]}),
    "posterior-processes": (
        "sample",
        f"walk ~ {LINE} + ou(t | id)",
        BRIEF | {"sigma": "~ arm", "weights": "dose", "residuals": "normal"},
    ),
    "posterior-centres": ("sample", f"assay, stage ~ {CENTRES}", BRIEF | {"family": {"stage": "ordinal"}}),
    "posterior-events": (
        "sample",
        f"level ~ {LINE}",
        BRIEF | {"event": "Surv(exit, cause > 0) ~ arm + value(level)", "time": "t", "baseline": "weibull"},
    ),
    "posterior-rows": (
        "sample",
        f"wild, w ~ {LINE}",
        CASES["skew-t"][2] | {"draws": None, "most_sweeps": 10, "priors": {"t": "normal(0, 5)"}},
    ),
}

# Together they hold every field and array of the format.
FIXTURES = ["reml", "ml-wald", "kenward-roger", "robust", "learning", "binomial", "separation", "trials"]
FIXTURES += ["mixed", *(name for name in MODELS if name not in CASES)]
WITH_ROWS = ("trials", "lone", "limits", "events", "posterior-rows")
# For privacy, a file without the rows gives these only roughly.
WITHHELD = {
    "robust": "means df",
    "binomial": "means df",
    "centres": "centre_effects se",
    "posterior-centres": "centre_effects se",
}


def fuller_cohort():
    """With an outcome for each further component. One subject leaves before any value of `level`."""
    data, rng = cohort(), np.random.default_rng(9)
    who, n = data["id"].factorize()[0], len(data)
    own, leaving = rng.normal(size=who[-1] + 1)[who], rng.uniform(2, 6, who[-1] + 1)[who]
    walk = rng.normal(size=(who[-1] + 1, 5)).cumsum(axis=1).ravel()
    value, exit = 10 + own + who // 5 % 4 - 0.3 * data["t"] + rng.normal(size=n), leaving.clip(max=5)
    return data.assign(
        site=data["site"].astype("category"),
        first=who == 0,
        wild=data["y"] + 80 * (who == 3) * (-1) ** np.arange(n),
        year=data["t"].astype(int),
        centre=[f"C{number}" for number in who // 5],
        walk=value + walk,
        assay=value.round(2).astype(str).mask(value < 9, "<9").mask(value > 13, ">13"),
        stage=np.digitize(rng.logistic(own + 0.2 * data["t"]), [-1, 0.5, 2]),
        zeros=rng.poisson(np.exp(1.2 + 0.4 * own)) * (rng.random(n) > 0.3),
        share=rng.beta(5 * np.exp(0.5 * own), 5),
        level=value.where((data["t"] <= exit) & (who != 7)),
        entry=np.where(who % 4, 0.1, 0.5),
        exit=exit,
        smooth=3 * own + walk.reshape(-1, 5).cumsum(axis=1).ravel(),
        uneven=own + walk + rng.normal(size=n) * (data["arm"] == data["arm"].iloc[0]),
        cause=(leaving < 5) * (1 + who // 2 % 2),
    ).round(4)


def fitted(name, data):
    call, formula, options = MODELS[name]
    if name == "posterior-events":  # from a table of their own
        columns = ["exit", "cause"]
        data, events = data.drop(columns=columns), data[["id", *columns]].drop_duplicates()
        options = options | {"events": events}
    result = quietly(getattr(longmix, call), formula, data, **options)
    return result.models["SPRI"] if call == "compare_structures" else result


if __name__ == "__main__":
    folder, data, lines = Path(__file__).with_name(f"format-{VERSION}"), fuller_cohort(), []
    folder.mkdir()
    data.to_csv(folder / "cohort.csv", index=False)
    for name in FIXTURES:
        result = fitted(name, data)
        quietly(result.save, folder / f"{name}.longmix", include_data=name in WITH_ROWS)
        numbers = {key: own for key, own in exact_numbers(result).items() if key != WITHHELD.get(name)}
        lines.append(f"{json.dumps(name)}: {json.dumps(numbers)}")
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
