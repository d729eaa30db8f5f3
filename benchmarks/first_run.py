"""The first command after installing, for each kind of model: with nothing compiled, and then again."""

import sys
import tempfile
from pathlib import Path

import harness
import numpy as np
from cohorts import clinic

LEVEL, LINE = "arm * t + (1 | id)", "arm * t + (1 + t | id)"
EVENT = ["--event", "Surv(exit, died) ~ arm + value(y0)", "--time", "t"]
MIXED = ["--family", "poisson=poisson"]
KINDS = {
    "fit, three normal markers": ["fit", f"y0, y1, y2 ~ {LINE}"],
    "fit, mmrm": ["fit", "y0 ~ arm * t + us(visit | id)", "--inference", "kenward-roger"],
    "fit, ou": ["fit", f"y0 ~ {LEVEL} + ou(t | id)"],
    "fit, binomial": ["fit", f"binomial ~ {LINE}", "--family", "binomial"],
    "fit, an event": ["fit", f"y0 ~ {LINE}", *EVENT],
    "fit, centres": ["fit", f"y0 ~ {LINE} + (1 | centre)"],
    "fit, two families and an event": ["fit", f"y0, poisson ~ {LEVEL}", *MIXED, *EVENT],
    "fit, ou and an event": ["fit", f"y0 ~ {LEVEL} + ou(t | id)", *EVENT],
    "sample, skew-t": ["sample", f"skewed ~ {LINE}", "--effects", "skew-t", "--seed", "1"],
    "sample, binomial": ["sample", f"binomial ~ {LEVEL}", "--family", "binomial", "--seed", "1"],
}


def write_cohort(file):
    data, rng = clinic(200), np.random.default_rng(1)
    end = data["t"].max()
    death = rng.exponential(2 * end, 200)[data["id"]]
    data = data.assign(visit=data.groupby("id").cumcount(), centre=data["id"] // 10)
    data = data.assign(exit=np.minimum(death, end), died=(death < end) * 1)
    data[data["t"] <= death].to_csv(file, index=False)


def cold_and_warm(name, arguments):
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "longmix", *arguments]
        cold, warm = (harness.run_measured(command, {"NUMBA_CACHE_DIR": cache}) for _ in range(2))
    first = {"first, wall s": cold[0], "CPU s": cold[1], "MB": round(cold[2])}
    return {"work": name, **first, "again, wall s": warm[0], "again, CPU s": warm[1]}


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="the rows whose name has any of these texts")
    parser.add_argument(
        "--compile", action="store_true", help="time `longmix compile` too, which doubles the run"
    )
    options = harness.begin(parser, one_thread=False)
    with tempfile.TemporaryDirectory() as folder:
        write_cohort(file := Path(folder, "cohort.csv"))
        works = {
            name: [command, file, *rest]
            for name, (command, *rest) in KINDS.items()
            if any(text in name for text in options.only)
        }
        works |= {"compile": ["compile", "--no-progress"]} if options.compile else {}
        harness.show([cold_and_warm(*work) for work in works.items()])
