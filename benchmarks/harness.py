"""What every benchmark shares: options, timing, peak memory, R, and the table that it prints."""

import argparse
import json
import os
import platform
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import pandas as pd

from longmix.results.document import text_table

CREDITS = {
    "antidepressant.csv": "Goldstein and others 2004, from the R package rbmi",
    "leuven.csv": "Rizopoulos and Ghosh 2011, from the R package joineRML",
    "pbc.csv": "the Mayo Clinic trial in primary biliary cirrhosis, from the R package joineRML",
    "pbc_limits.csv": "the Mayo Clinic trial, from the R package joineRML, with made-up limits",
    "viral_load.csv": "Saitoh and others 2008, from the R package skewlmm",
    "framingham.csv": "Zhang and Davidian 2001, from the R package qrLMM",
    "arthritis.csv": "a trial in rheumatoid arthritis, from the R package multgee",
    "retinal.csv": "Meyers and others 1992, from the R package simplexreg",
    "salamanders.csv": "from the R package glmmTMB",
    "owls.csv": "from the R package glmmTMB",
    "immunisation.csv": "children in Guatemala, from the R package mlmRev",
    "fev.csv": "synthetic, from the R package mmrm",
    "bcva.csv": "synthetic, from the R package mmrm",
    "ckd_trial.csv": "synthetic, from the R package hce",
}
ONE_THREAD = {f"{name}_NUM_THREADS": "1" for name in ("NUMBA", "OMP", "OPENBLAS", "MKL", "RAYON")}


def parser(description):
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--data", type=Path, help="folder of cohorts; rows whose file is absent are skipped")
    result.add_argument(
        "--rscript", default=which("Rscript"), help="R's Rscript; without it, R peers are skipped"
    )
    return result


def begin(parser, one_thread=True):
    """Parse the options and print the hardware. Thread counts are read at import, so this may restart Python."""
    options = parser.parse_args()
    if one_thread and any(os.environ.get(name) != "1" for name in ONE_THREAD):
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | ONE_THREAD)
    warnings.simplefilter("ignore")
    print(
        f"{_processor()}, {os.cpu_count()} cores, {'one thread' if one_thread else 'all threads'}", flush=True
    )
    return options


def load(options, name):
    """A cohort, or None if it is absent."""
    if options.data is None or not (options.data / name).exists():
        print(f"skipped: no {name}")
        return None
    print(f"{name}: {CREDITS.get(name, 'simulated')}", flush=True)
    return pd.read_csv(options.data / name)


def installed(module):
    return find_spec(module) is not None


def best_time(work, seconds=0.5, least=3):
    """The least CPU time of repeated calls after a first that warms the caches, and the last answer."""
    times, answer = [], work()
    while len(times) < least or sum(times) < seconds:
        start = time.process_time()
        answer = work()
        times.append(time.process_time() - start)
    return min(times), answer


def run_measured(command, env=None):
    """Run a process to its end: its wall seconds, CPU seconds, peak memory in MB, and output."""
    start, command = time.perf_counter(), list(map(str, command))
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | (env or {})) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode not in (0, 3):  # chains that did not converge still have a time
        raise subprocess.CalledProcessError(child.returncode, command, output)
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, _megabytes(usage), output


def run_r(options, code, data):
    """Evaluate R code on the frame `data`, and return its last value. `timed(expr)` gives $seconds and $value."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder, "data.csv"), index=False)
        Path(folder, "run.R").write_text(
            'data <- read.csv("data.csv", stringsAsFactors = TRUE, na.strings = "")\n'
            "timed <- function(expr) { t <- system.time(v <- expr); list(seconds = t[[1]] + t[[2]], value = v) }\n"
            f"answer <- suppressMessages(suppressWarnings({{\n{code}\n}}))\n"
            'jsonlite::write_json(answer, "answer.json", auto_unbox = TRUE, digits = NA)\n'
        )
        subprocess.run([options.rscript, "run.R"], cwd=folder, check=True, env=os.environ | ONE_THREAD)
        return json.loads(Path(folder, "answer.json").read_text())


def growth(description, cases):
    """Time each case at its size and at ten times that, in a process of its own so that its memory shows.

    `cases` maps a name to (size, prepare), and prepare(size) returns the work to time.
    """
    own = parser(description)
    own.add_argument("--only", default="", help="the cases whose name has this text")
    own.add_argument("--child", help=argparse.SUPPRESS)
    options = begin(own)
    if options.child:
        size, prepare = cases[options.child]
        prepare(max(size // 4, min(size, 12)))()  # loads or compiles the kernels
        print(json.dumps([_once(prepare(size)), _once(prepare(10 * size))]))
        return None
    rows = []
    for name in (name for name in cases if options.only in name):
        output = run_measured([sys.executable, sys.argv[0], "--child", name])[-1]
        (small, before), (large, after) = json.loads(output.splitlines()[-1])
        figures = {
            "seconds": small,
            "at 10x": large,
            "growth": large / small,
            "MB": before,
            "MB at 10x": after,
        }
        rows.append({"work": name, "size": cases[name][0], **figures})
    show(rows)
    return options


def _once(work):
    start = time.process_time()
    work()
    return time.process_time() - start, round(_megabytes(resource.getrusage(resource.RUSAGE_SELF)))


def _megabytes(usage):
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def show(rows):
    print("\n" + text_table(pd.DataFrame(rows)), flush=True)


def _processor():
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor()
    )
