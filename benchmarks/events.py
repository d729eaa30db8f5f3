"""Joint models of markers and events: from a DataFrame to the table of hazards.

JM, FastJM and JMbayes2 are not on conda-forge. Each one's time is that of an earlier run, scaled by how long nlme takes
over one fixed model in this run and in that one.
"""

import argparse
import json
import sys
import time

import harness
import numpy as np
import pandas as pd

import longmix

YARDSTICK = "lme(log(bilirubin) ~ year * drug, random = ~ year | id, data = data)"
YARDSTICK_THEN = 0.16  # CPU seconds, in the run that gave the peers' times below
PBC = {
    "one marker": (["bilirubin"], {"JM": 2.9, "FastJM": 0.7}),
    "three markers": (["bilirubin", "albumin", "sgot"], {"JMbayes2": 28.0, "FastJM": 111.0}),
}
LARGE = {"100,000 subjects": (100_000, 1), "six markers, 80,000 subjects": (80_000, 6)}


def registry(subjects, markers):
    """Up to ten yearly visits. Half fail, the sooner the lower their markers. Ids are text, and rows shuffled."""
    rng, years = np.random.default_rng(1), np.arange(10.0)
    common, own = rng.standard_normal((2, 1, subjects)), rng.standard_normal((2, markers, subjects))
    level, slope = (0.6 * common + 0.8 * own) * [[[10.0]], [[1.5]]] + [[[60.0]], [[-2.0]]]
    first, growth = 0.04 * np.exp(-0.06 * (level.mean(axis=0) - 60)), -0.06 * slope.mean(axis=0)
    with np.errstate(invalid="ignore"):
        failure = np.nan_to_num(
            np.log1p(rng.exponential(size=subjects) * growth / first) / growth, nan=np.inf
        )
    exit = np.minimum(failure, rng.uniform(5, 10, subjects))
    i, j = (years <= exit[:, None]).nonzero()
    table = pd.DataFrame({"id": [f"P{n}" for n in i], "year": years[j], "drug": i % 2, "exit": exit[i]})
    values = level[:, i] + slope[:, i] * years[j] + rng.normal(0, 4, (markers, len(i)))
    table = table.assign(died=(failure == exit)[i] * 1, **{f"y{k}": own for k, own in enumerate(values)})
    return table.sample(frac=1, random_state=1)


def joint(data, markers, exit="exit", **options):
    event = f"Surv({exit}, died) ~ drug + " + " + ".join(f"value({name})" for name in markers)
    formula = f"{', '.join(markers)} ~ year * drug + (1 + year | id)"
    fit = longmix.fit(formula, data, event=event, time="year", **{"baseline": "weibull"} | options)
    assert fit.converged
    return fit.coefficients, fit.hazards


def transplants(data):
    event = "Surv(fuyears, failure) ~ age + value(gfr) + value(haematocrit) + value(proteinuria)"
    formula = "gfr, haematocrit, proteinuria ~ years + sex + (1 + years | id)"
    fit = longmix.fit(formula, data, family={"proteinuria": "binomial"}, event=event, time="years")
    assert fit.converged


def beside_peers(options):
    scale = np.nan
    if (pbc := harness.load(options, "pbc.csv")) is not None and options.rscript:
        runs = f"library(nlme); min(replicate(5, timed({YARDSTICK})$seconds))"
        print(f"nlme takes {(yardstick := harness.run_r(options, runs, pbc)):.3f} s")
        scale = yardstick / YARDSTICK_THEN

    def row(work, peers, *arguments, **more):
        seconds, _ = harness.best_time(lambda: joint(*arguments, **more))
        ratios = ", ".join(f"{name} {own * scale / seconds:,.0f}" for name, own in peers.items())
        return {"work": work, "longmix, ms": 1e3 * seconds, "ratios": ratios}

    for work, (markers, peers) in PBC.items() if pbc is not None else ():
        logged = {name: "lognormal" for name in markers if name != "albumin"}
        yield row(f"pbc, {work}", peers, pbc, markers, "fuyears", family=logged)
    data = registry(5000, 1)
    yield row("5,000 subjects", {"JM": 24.0, "FastJM": 23.0}, data, ["y0"])
    yield row("The same with a spline baseline", {}, data, ["y0"], baseline="spline")


def alone(options):
    """In a process of its own, so that its memory shows."""
    if options.child == "leuven":
        transplants((data := harness.load(options, "leuven.csv"))[::25])
        start = time.process_time()
        transplants(data)
    else:
        subjects, markers = LARGE[options.child]
        joint(registry(300, markers), names := [f"y{k}" for k in range(markers)])
        data, start = registry(subjects, markers), time.process_time()
        joint(data, names)
    print(json.dumps(time.process_time() - start))


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--largest", action="store_true", help="also six markers, which take minutes")
    options = harness.begin(parser)
    if options.child:
        sys.exit(alone(options))
    harness.show(list(beside_peers(options)))
    large = []
    for name in [
        *list(LARGE)[: 1 + options.largest],
        *["leuven"] * (harness.load(options, "leuven.csv") is not None),
    ]:
        *_, megabytes, output = harness.run_measured([sys.executable, *sys.argv, "--child", name])
        large.append({"work": name, "CPU s": json.loads(output.splitlines()[-1]), "MB": megabytes})
    harness.show(large)
