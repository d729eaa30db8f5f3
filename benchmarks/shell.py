"""The command line: start-up, and each command on a small and a large file."""

import json
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from cohorts import clinic, registry, trial

LONGMIX = [sys.executable, "-m", "longmix"]
TERMS = "age + arm * t + (1 + t | id)"
JOINT, SKEWED = f"y0, y1, y2 ~ {TERMS}", f"skewed ~ {TERMS}"
STRUCTURES = ("shared", "scaled", "independent")
FAMILIES = {"lognormal": "gamma"} | {
    name: name for name in ("gamma", "binomial", "poisson", "negbin")
}  # and columns
EGFR = ["--creatinine", "creatinine", "--unit", "mg/dL", "--age", "age", "--sex", "sex"]
WARM_UP = (
    "import json, sys, longmix.cli\nfor arguments in json.loads(sys.argv[1]): longmix.cli.main(arguments)"
)


def start_up(file):
    imports = "import pandas, numba, scipy.special"
    commands = {
        "import longmix": [sys.executable, "-c", "import longmix"],
        "longmix --help": [*LONGMIX, "--help"],
        imports: [sys.executable, "-c", imports],
        "longmix fit, a small file": [*LONGMIX, "fit", file, f"y0 ~ {TERMS}"],
    }
    runs = [[harness.run_measured(command)[0] for command in commands.values()] for _ in range(5)]
    best = dict(zip(commands, map(min, *runs), strict=True))
    return [
        {"work": name, "seconds": time, "over the imports": time / best[imports]}
        for name, time in best.items()
    ]


def commands(file, subjects):
    """In an order in which each file is written before it is read."""
    saved, drawn = file.with_suffix(".longmix"), file.with_suffix(".posterior.longmix")
    page, patients, seed = file.with_suffix(".html"), file.with_suffix(".patients.csv"), ["--seed", "1"]
    joint, one, slopes = ["fit", file, JOINT], [file, f"y0 ~ {TERMS}"], ["slopes", saved, "--time", "t"]
    pair, past = [file, f"y0, y1 ~ {TERMS}"], ["--history", patients]
    return {
        "fit --json": [*joint, "--json"],
        "fit --save": [*joint, "--save", saved],
        "fit --report": [*joint, "--report", page],
        **{f"fit --inference {name}": [*joint, "--inference", name] for name in ("robust", "kenward-roger")},
        **{f"fit --structure {name}": [*joint, "--structure", name] for name in STRUCTURES},
        **{
            f"fit --family {name}": ["fit", file, f"{y} ~ {TERMS}", "--family", name]
            for name, y in FAMILIES.items()
        },
        "fit, two families": ["fit", *one, "binomial ~ t + (1 | id)", "--family", "binomial=binomial"],
        "fit --date": [
            "fit",
            file,
            "y0 ~ years + (1 + years | id)",
            "--date",
            "date",
            "--time-unit",
            "years",
        ],
        "compare, six structures": ["compare", file, JOINT],
        "bootstrap, 200": ["bootstrap", *pair, "--replicates", "200", *seed],
        "bootstrap --against, 100": [
            "bootstrap",
            *one,
            "--against",
            "y0 ~ t + (1 + t | id)",
            "--replicates",
            "100",
            *seed,
        ],
        "sample --criteria --save, to convergence": [
            "sample",
            file,
            SKEWED,
            "--criteria",
            "--save",
            drawn,
            *seed,
        ],
        "predict, population": ["predict", saved, "--rows", file],
        "predict, a tenth of the patients": ["predict", saved, "--rows", patients, *past, "--below", "40"],
        "the same, from a posterior": ["predict", drawn, "--rows", patients, *past, "--below", "40"],
        "predict --crossing, the same patients": [
            "predict",
            saved,
            "--crossing",
            "t",
            *past,
            "--below",
            "40",
        ],
        "slopes --by": [*slopes, "--by", "arm"],
        "slopes --subjects": [*slopes, "--subjects", "--data", file],
        "simulate": ["simulate", file, JOINT, *seed],
        "study, 100 cohorts": ["study", "trial", "--subjects", subjects, "--replicates", "100", *seed],
        "egfr": ["egfr", file, *EGFR, "--csv"],
    }


def trial_commands(file, subjects):
    slopes, mmrm = [file, f"y0 ~ {TERMS}"], [file, "y2 ~ age + arm * visit + us(visit | id)"]
    ou, saved = [file, f"y2 ~ {TERMS} + ou(t | id)"], file.with_suffix(".longmix")
    arms, seed = ["--by", "arm", "--reference", "control"], ["--seed", "1"]
    window, out = ["--start", "2", "--horizon", "3"], file.with_suffix(".out.csv")
    event = ["--event", "Surv(exit, died) ~ arm + value(y0)", "--time", "t"]
    table = ["--table", file.with_suffix(".docx")]
    size = ["--visits", "0,1,2,3,4", "--difference", 6 / subjects**0.5, "--replicates", "100"]
    return {
        "slopes --means --table, us": ["slopes", *mmrm, "--time", "visit", *arms, "--means", "all", *table],
        "fit, ou": ["fit", *ou],
        "fit, centres": ["fit", file, f"y1 ~ {TERMS} + (1 | centre)"],
        "fit, ordinal": ["fit", file, f"ordinal ~ {TERMS}", "--family", "ordinal"],
        "fit, censored cells": ["fit", file, f"limited ~ {TERMS}"],
        "fit --event --save": ["fit", *slopes, *event, "--save", saved],
        "risk, a tenth of the patients": [
            "risk",
            saved,
            "--history",
            file.with_suffix(".patients.csv"),
            *window,
        ],
        "validate, risks": ["validate", saved, "--data", file, *window, *seed],
        "validate, ou": ["validate", *ou, *window, *seed],
        "subgroups": ["subgroups", *slopes, "--subgroup", "sex", *arms],
        "sensitivity": ["sensitivity", *mmrm, *arms, "--assumption", "jump-to-reference"],
        "impute, 20": ["impute", *mmrm, "--imputations", "20", *seed, "--out", out],
        "pool": ["pool", out, mmrm[1]],
        "sample-size, 100 trials": ["sample-size", *slopes, *size, *seed],
    }


def write_trial(file, subjects):
    data = trial(subjects)
    data.to_csv(file, index=False)
    living = data[(data["exit"] > 2) & (data["centre"] < 2)]
    living.to_csv(file.with_suffix(".patients.csv"), index=False)
    return trial_commands(file, subjects)


def write_cohort(file, subjects):
    data = clinic(subjects)
    dates = pd.Timestamp("2015-01-01") + pd.to_timedelta((365 * data["t"]).round(), "D")
    kidney = {
        "creatinine": (0.5 + data["gamma"]).clip(upper=20).round(2),
        "sex": np.where(data["arm"], "F", "M"),
    }
    data = data.assign(date=dates, **kidney)
    data.to_csv(file, index=False)
    data[data["id"] < subjects // 10].to_csv(file.with_suffix(".patients.csv"), index=False)
    return commands(file, subjects)


def each_command(small, large):
    # One process fills the compiler's cache for all of them.
    lines = json.dumps([list(map(str, arguments)) for arguments in small.values()])
    harness.run_measured([sys.executable, "-c", WARM_UP, lines])
    for name in small:
        a, b = (harness.run_measured([*LONGMIX, *own[name]]) for own in (small, large))
        yield {
            "work": name,
            "300 subjects, s": a[0],
            "3,000, s": b[0],
            "MB": round(a[2]),
            "MB at 10x": round(b[2]),
        }


def at_registry_scale(file):
    with ProcessPoolExecutor(1) as pool:  # a child starts with its parent's peak memory
        pool.submit(write_registry, file).result()
    fit = ["fit", file, f"y0 ~ {TERMS}"]
    works = {"fit": fit, "fit --report": [*fit, "--report", file.with_suffix(".html")]}
    harness.run_measured([*LONGMIX, *works["fit --report"]])
    for name, arguments in works.items():
        wall, cpu, memory, _ = harness.run_measured([*LONGMIX, *arguments])
        yield {"a million rows": name, "wall s": wall, "CPU s": cpu, "MB": round(memory)}


def write_registry(file):
    registry(100_000).to_csv(file, index=False)


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", choices=["start", "commands", "trial", "registry"])
    options = harness.begin(parser, one_thread=False)
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        on_small, on_large = write_cohort(small, 300), write_cohort(large, 3000)
        parts = {
            "start": lambda: start_up(small),
            "commands": lambda: each_command(on_small, on_large),
            "trial": lambda: each_command(*(write_trial(Path(folder, f"{n}.csv"), n) for n in (300, 3000))),
            "registry": lambda: at_registry_scale(Path(folder, "registry.csv")),
        }
        for name, rows in parts.items():
            if options.only in (None, name):
                harness.show(list(rows()))
