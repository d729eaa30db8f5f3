"""Run the benchmarks one after another, each beside its peers."""

import subprocess
import sys
from pathlib import Path

import harness

NAMES = [
    "likelihood",
    "covariances",
    "events",
    "families",
    "detection_limits",
    "centres",
    "further_families",
    "bootstrap",
    "dropout",
    "sampling",
    "sampling_models",
    "sampling_runs",
    "shell",
    "shapes",
    "features",
]
NAMES += ["cores", "registry", "reading", "forecasts", "criteria", "report", "risk_accuracy"]

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--pymc", help="a Python with pymc and nutpie")
    parser.add_argument("names", nargs="*", default=NAMES, help=f"from {', '.join(NAMES)}; all by default")
    options, failed = parser.parse_args(), []
    for name in options.names:
        flags = ["data", "rscript", *["pymc"] * (name in ("sampling", "sampling_models"))]
        given = [f"--{flag}={Path(path).absolute()}" for flag in flags if (path := getattr(options, flag))]
        print(f"\n== {name}", flush=True)
        if subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *given]).returncode:
            failed.append(name)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
