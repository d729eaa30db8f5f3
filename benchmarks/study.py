"""The skew-t paper's study on all cores: four models on each cohort, under that paper's priors, to convergence."""

import json
import sys
import tempfile
from pathlib import Path

import harness

STUDY = [sys.executable, "-m", "longmix", "study", "skew-t", "--priors", "paper", "--seed", "1"]

if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--cohorts", type=int, default=50)
    options = harness.begin(parser, one_thread=False)
    harness.run_measured([sys.executable, "-m", "longmix", "compile", "--no-progress"])
    with tempfile.TemporaryDirectory() as folder:
        command = [*STUDY, "--replicates", options.cohorts, "--checkpoint", Path(folder, "study.npz")]
        wall, cpu, megabytes, output = harness.run_measured([*command, "--json"])
        print(harness.run_measured(command)[-1])  # from the checkpoint
    converged = sum(model["converged"] for model in json.loads(output)["fits"])
    row = {"fits": 4 * options.cohorts, "converged": converged, "wall min": wall / 60, "CPU min": cpu / 60}
    harness.show([row | {"MB": round(megabytes)}])
