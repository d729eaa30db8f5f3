"""Reading a million-row CSV, against pandas, and building its design arrays. Each read has its own process."""

import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import harness
import numpy as np
import pandas as pd

from longmix.design.build import build
from longmix.model.specification import Specification

READ = """
import os, resource, sys, time, numpy, pandas, longmix.api.read

def with_years(table):
    first = table.groupby("id").date.transform("min")
    return table.assign(years=(table.date - first) / pandas.Timedelta(days=365.25))

def wake_memory():
    # A virtual machine hands idle memory back to its host, and then pays milliseconds a megabyte to touch it.
    if not (child := os.fork()):
        numpy.ones(60_000_000)
        os._exit(0)
    os.waitpid(child, 0)

for path in sys.argv[1] + ".top", sys.argv[1]:  # the top alone comes first, so that no import is timed
    if path == sys.argv[1]:
        wake_memory()
    wall, cpu = time.perf_counter(), time.process_time()
    table = {call}
print(time.perf_counter() - wall, time.process_time() - cpu)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
print(len(table), table.egfr.sum(), table.years.sum())
"""
RUNS = 3


def with_dates(table, form):
    days = pd.to_timedelta(table.index // 10 % 3000 + (365 * table.pop("years")).round(), "D")
    codes, dates = pd.factorize(pd.Timestamp("2010-01-01") + days)
    return table.assign(date=dates.strftime(form).array.take(codes))


# Each form's change to the cohort, its layout, and the format of its dates.
FORMS = {
    "commas, UTF-8": (None, {}, None),
    "numbers with 17 digits": ("unrounded", {}, None),
    "ISO dates, left as text": ("dated", {}, "%Y-%m-%d"),
    "ISO dates, into years": ("timed", {}, "%Y-%m-%d"),
    "31/12/2020, into years": ("timed", {}, "%d/%m/%Y"),
    "semicolons, decimal commas, cp1252": (None, {"sep": ";", "decimal": ",", "encoding": "cp1252"}, None),
}


def cohort(rows):
    rng, subject = np.random.default_rng(1), np.arange(rows) // 10
    return pd.DataFrame(
        {
            "id": pd.Series([f"P{i:06d}" for i in range(subject[-1] + 1)]).array.take(subject),
            "years": (np.arange(rows) % 10 / 2 + rng.uniform(0, 0.2, rows)).round(4),
            "sex": np.array(["female", "male"])[subject % 2],
            "site": np.array(["Liège", "Köln", "Leuven"])[subject % 3],
            "age": 20 + subject % 60,
            "egfr": rng.normal(50, 12, rows).round(2),
            "creatinine": rng.lognormal(0.3, 0.4, rows).round(2),
            "haematocrit": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(38, 4, rows).round(1)),
        }
    )


def write(rows, path, change, layout, dates):
    table = cohort(rows)
    if change == "unrounded":
        table["egfr"] += np.random.default_rng(2).random(rows) / 100
    if dates:
        table = with_dates(table, dates).assign(
            **({"years": cohort(rows).years} if change == "dated" else {})
        )
    table.to_csv(path, index=False, **layout)
    table[:1000].to_csv(f"{path}.top", index=False, **layout)


def timed_read(call, path, threads):
    command = [sys.executable, "-c", READ.format(call=call), path]
    *_, output = harness.run_measured(command, {"OMP_NUM_THREADS": str(threads)})
    return list(map(float, output.split()))


def compare(path, change, layout, dates):
    ours, peer = "longmix.read(path)", f"pandas.read_csv(path, **{layout})"
    if change == "timed":
        ours = "longmix.read(path, date='date', subject='id', time_unit='years')"
        peer = f"with_years(pandas.read_csv(path, parse_dates=['date'], date_format={dates!r}))"
    cases = [(call, path, threads) for threads in (1, os.cpu_count()) for call in (ours, peer)]
    one, peer_one, every, peer_every = np.min([[timed_read(*case) for case in cases] for _ in range(RUNS)], 0)
    np.testing.assert_allclose([one[3:], every[3:]], [peer_one[3:]] * 2, rtol=1e-12)
    return {
        "CPU s, one thread": one[1],
        "CPU ratio": one[1] / peer_one[1],
        "wall s, all cores": every[0],
        "wall ratio": every[0] / peer_every[0],
        "MB": round(max(one[2], every[2])),
        "pandas MB": round(peer_one[2]),
    }


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    size = harness.begin(parser).rows
    print(f"{size:,} rows, {cohort(1).shape[1]} columns. pandas is told the layout; longmix finds it.")
    rows = []
    # A child starts with its parent's peak memory, so the parent must stay small.
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as pool:
        for name, form in FORMS.items():
            pool.submit(write, size, Path(folder, "visits.csv"), *form).result()
            rows.append({"file": name, **compare(Path(folder, "visits.csv"), *form)})
    harness.show(rows)
    table = cohort(size)
    formulas = ("egfr ~ age + years + (1 + years | id)", "egfr ~ site + ns(years, df=3) + (1 + years | id)")
    harness.show(
        {"design": f, "seconds": harness.best_time(lambda f=f: build(Specification.of(f), table))[0]}
        for f in formulas
    )


if __name__ == "__main__":
    main()
