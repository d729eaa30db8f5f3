"""Whole `longmix sample` commands with the default priors and run length: time, peak memory and convergence.

python benchmarks/sampling_runs.py --data DIR [WORD ...]
"""

import json
import sys
import tempfile
from pathlib import Path

import harness
from sampling import FORMULAS

SKEW_T = ["--effects", "skew-t", "--residuals", "skew-t"]
PAPER = {
    "MoNN": ("normal", "normal"),
    "MoNST": ("normal", "skew-t"),
    "MoSNSN": ("skew-normal", "skew-normal"),
    "MoSTST": ("skew-t", "skew-t"),
}
REGISTRY = "egfr ~ diabetes + hypertension + month + (1 + month | id)"
# A file, or a number of subjects to simulate, with about 7.5 visits each; and the arguments.
CASES = {
    "framingham MoSTST": ("framingham.csv", [FORMULAS["framingham.csv"], *SKEW_T]),
    **{
        f"{file[:-4]} {name}": (
            file,
            [FORMULAS[file], "--effects", a, "--residuals", b, "--tails", "subject"],
        )
        for file in ("ckd189.csv", "skew_simulation.csv")
        for name, (a, b) in PAPER.items()
    },
    "pbc two markers": (
        "pbc.csv",
        ["bilirubin, cholesterol ~ drug + year + (1 + year | id)", *SKEW_T, "--family", "lognormal"],
    ),
    "leuven MoNST": ("leuven.csv", ["gfr ~ age + sex + ns(years, df=3) + (1 + years | id)"]),
    "leuven with a process and graft failure": (
        "leuven.csv",
        [
            "gfr ~ years + age + sex + (1 + years | id) + ou(years | id)",
            *("--event", "Surv(fuyears, failure) ~ age + value(gfr)", "--time", "years"),
        ],
    ),
    "registry MoNST": (13_500, [REGISTRY]),
    "large registry MoNST": (54_000, [REGISTRY]),
}
COLD = ("framingham MoSTST", "skew_simulation MoSTST")


def measure(name, file, arguments, env=None):
    command = [sys.executable, "-m", "longmix", "sample", file, *arguments, "--seed", "1", "--json"]
    wall, cpu, megabytes, output = harness.run_measured(command, env)
    answer = json.loads(output)
    row = {"run": name, "rows": answer["n_observations"], "converged": answer["converged"]}
    row |= {"wall s": wall, "CPU s": cpu, "MB": round(megabytes)}
    print(row, flush=True)
    return row


def registry(folder, subjects):
    import longmix

    longmix.simulate("ckd", subjects, seed=1).to_csv(folder / "registry.csv", index=False)
    return folder / "registry.csv"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold one of these")
    parser.add_argument("--cold", action="store_true", help="also time two commands with nothing compiled")
    options, rows = harness.begin(parser, one_thread=False), []
    for name, (source, arguments) in CASES.items():
        simulated = isinstance(source, int)
        if not any(word in name for word in options.words or [""]):
            continue
        if not simulated and harness.load(options, source) is None:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = registry(Path(folder), source) if simulated else options.data / source
            rows.append(measure(name, path, arguments))
            if options.cold and name in COLD:
                rows.append(measure(f"{name}, cold", path, arguments, {"NUMBA_CACHE_DIR": folder}))
    if rows:
        harness.show(rows)


if __name__ == "__main__":
    main()
