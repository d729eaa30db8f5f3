"""Large jobs on one thread and on all of them: the wall time, and whether every digit is the same."""

import argparse
import json
import os
import sys
import time

import harness
from cohorts import clinic, registry

import longmix

TERMS = "age + arm + t + (1 + t | id)"


def fit(outcomes, **options):
    return lambda data: longmix.fit(f"{outcomes} ~ {TERMS}", data, **options)


def sample(data):
    return longmix.sample(f"skewed ~ {TERMS}", data, draws=300, warmup=100, seed=1, progress=False)


# The subjects, their cohort, and the work.
CASES = {
    "3 markers, a million rows": (100_000, lambda n: registry(n, 10, 3), fit("y0, y1, y2")),
    "8 markers, 2,000 subjects": (
        2000,
        lambda n: registry(n, 8, 8),
        fit(", ".join(f"y{k}" for k in range(8))),
    ),
    "binomial, 160,000 rows": (20_000, clinic, fit("binomial", family="binomial")),
    "gaussian with binomial, 40,000 rows": (
        5000,
        clinic,
        fit("y0, binomial", family={"binomial": "binomial"}),
    ),
    "skew-t, 24,000 rows, 400 sweeps": (3000, clinic, sample),
}


def run(subjects, cohort, work):
    work(cohort(100))  # loads or compiles the kernels
    data, start = cohort(subjects), time.perf_counter()
    result = work(data)
    return time.perf_counter() - start, result.coefficients[["estimate", "se"]].to_numpy().tolist()


def compare(name):
    command = [sys.executable, __file__, "--child", name]
    (alone, first), (together, second) = (
        json.loads(harness.run_measured(command, {"NUMBA_NUM_THREADS": str(threads)})[-1].splitlines()[-1])
        for threads in (1, os.cpu_count())
    )
    if first != second:
        sys.exit(f"{name}: the numbers depend on the threads")
    return {"work": name, "one thread, s": alone, "all threads, s": together, "gain": alone / together}


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = harness.begin(parser, one_thread=False)
    if options.child:
        print(json.dumps(run(*CASES[options.child])))
    else:
        harness.show([compare(name) for name in CASES])
