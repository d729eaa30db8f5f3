"""Run the benchmarks one after another, each beside its peers."""

import subprocess
import sys
import time
from pathlib import Path

import harness

NAMES = [
    *("likelihood", "tables", "covariances", "events", "families", "further_families", "detection_limits"),
    *("centres", "bootstrap", "dropout", "reading", "shapes", "sampling", "sampling_models", "shell"),
    *("first_run", "cores", "forecasts", "report", "study"),
]
LONG = [
    "features",
    "registry",
    "criteria",
    "sampling_runs",
    "risk_accuracy",
]  # with no peer, and only on request

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--pymc", help="a Python with pymc and nutpie")
    parser.add_argument(
        "names", nargs="*", default=NAMES, help=f"by default {', '.join(NAMES)}; also {', '.join(LONG)}"
    )
    options, failed, start = parser.parse_args(), [], time.monotonic()
    for name in options.names:
        flags = ["data", "rscript", *["pymc"] * (name in ("sampling", "sampling_models"))]
        given = [f"--{flag}={Path(path).absolute()}" for flag in flags if (path := getattr(options, flag))]
        print(f"\n== {name}, after {(time.monotonic() - start) / 60:.0f} min", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *given]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
