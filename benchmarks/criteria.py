"""The time and the error of a posterior's criteria, beside the time that sampling it took.

The simulated cohort comes at two sizes, to show the growth in subjects.
"""

import time

import harness

import longmix

SPLINE = "y ~ z1 + z2 + ns(t, df=3) + (1 + ns(t, df=3) | id)"
BOTH = {"effects": "skew-t", "residuals": "skew-t"}
CASES = [
    ("framingham.csv", "chol ~ sex + age + t + (1 + t | id)", BOTH),
    ("pbc.csv", "bilirubin, albumin ~ drug + year + (1 + year | id)", BOTH | {"family": "lognormal"}),
    ("skew_simulation.csv", SPLINE, BOTH | {"tails": "subject"}),
    ("leuven.csv", "gfr ~ age + sex + ns(years, df=3) + (1 + years | id)", {}),
]
SIZES = (300, 3000)


def measure(formula, data, options):
    start = time.process_time()
    posterior = longmix.sample(formula, data, seed=1, progress=False, **options)
    sampled = time.process_time()
    found = posterior.criteria()
    seconds = {"sampling s": sampled - start, "criteria s": time.process_time() - sampled}
    shown = ("elpd_loo", "monte_carlo_error", "integration_error", "max_pareto_k")
    worst = {"worst integral": found.subjects["integration_error"].max()}
    return seconds | {name: found.figures[name] for name in shown} | worst


if __name__ == "__main__":
    options = harness.begin(harness.parser(__doc__))
    longmix.sample("y ~ t + (1 | id)", longmix.simulate("skew", 20, seed=1), draws=50, **BOTH).criteria()
    simulated = "egfr ~ diabetes + hypertension + month + (1 + month | id)"
    rows = [
        {"data": f"{n:,} simulated subjects"} | measure(simulated, longmix.simulate("ckd", n, seed=1), {})
        for n in SIZES
    ]
    for name, formula, model in CASES:
        if (data := harness.load(options, name)) is not None:
            rows.append({"data": name} | measure(formula, data, model))
    harness.show(rows)
