"""Effective draws per CPU second, against PyMC with nutpie on the same models and priors.

The figure is the smallest bulk effective sample size over all population parameters, divided by the CPU time of
all four chains, warm-up included. longmix is timed from the table to its converged posterior, with its default
run length, over several seeds. PyMC's compiling and diagnostics are not timed. Neither is longmix's compiling.
The script fails if a peer that converged has another posterior mean or spread for any parameter.

    python benchmarks/sampling.py --data DIR --pymc PYTHON
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import harness
import numpy as np

KNOTS = "ns(month, knots=[9, 25], boundary=[0, 96])"
FORMULAS = {
    "framingham.csv": "chol ~ sex + age + t + (1 + t | id)",
    "ckd189.csv": f"egfr ~ diabetes + hypertension + {KNOTS} + (1 + {KNOTS} | id)",
    "skew_simulation.csv": "y ~ z1 + z2 + ns(t, df=3) + (1 + ns(t, df=3) | id)",
}
LEVELS = {"MoNN": ("normal", "normal"), "MoNST": ("normal", "skew-t"), "MoSTST": ("skew-t", "skew-t")}
# File, model, priors, seeds for longmix, and the peer's warm-up and draws in each chain.
CASES = [
    ("framingham.csv", "MoNST", "paper", 5, (400, 1000)),
    ("ckd189.csv", "MoNN", "auto", 5, (300, 700)),
    ("ckd189.csv", "MoNST", "auto", 5, (300, 700)),
    ("ckd189.csv", "MoSTST", "auto", 3, (300, 400)),
    ("skew_simulation.csv", "MoSTST", "auto", 3, (50, 50)),
    ("skew_simulation.csv", "MoSTST", "paper", 3, None),
]

PEER_RHAT = 1.05  # a short run that mixes passes this
MOST_GAP = 4.5  # Monte Carlo errors


def ours(data, formula, options, seeds):
    """The rate over all the seeds, the mean CPU time of a run, and the last posterior."""
    import longmix
    from longmix.mcmc.diagnostics import ess_bulk
    from longmix.mcmc.population import population

    longmix.sample(formula, data, **options, chains=1, draws=10, warmup=0, progress=False)
    seconds, effective = 0.0, 0.0
    for seed in range(1, seeds + 1):
        start = time.process_time()
        estimate = longmix.sample(formula, data, **options, seed=seed, progress=False).estimate
        seconds += time.process_time() - start
        assert estimate.converged
        effective += ess_bulk(population(estimate.draws.parameters, estimate.blocks)).min()
    return effective / seconds, seconds / seeds, estimate


def peer(python, estimate, priors, length):
    """Run the same model in PyMC: its CPU seconds, and draws in the order of ours."""
    from longmix.fitting.posterior import pose_target

    model, panel = estimate.model, estimate.panel
    residuals = model.residuals if model.families[0].normal else None
    chosen = pose_target(estimate, model.effects, residuals, model.tails, priors).priors
    case = {
        "y": panel.response[0].tolist(),
        "x": panel.x[panel.fixed[0]].T.tolist(),
        "z": panel.x[panel.random[0]].T.tolist(),
        "subject": panel.subject_of_row.tolist(),
        "family": model.families[0].name,
        "sides": panel.sides[0].tolist() if panel.has_limits else None,
        "time": panel.time.tolist() if model.layout.residuals.processes else None,
        "effects": model.effects,
        "residuals": model.residuals,
        "centring": chosen.centring.tolist(),
        "priors": {name: [vars(prior) for prior in own] for name, own in chosen.choices.items()},
        "start": estimate.point.coefficients.tolist(),
        "length": length,
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "case.json").write_text(json.dumps(case))
        harness.run_measured([python, Path(__file__).with_name("pymc_peer.py"), folder])
        return dict(np.load(Path(folder, "answer.npz")))


def against(rate, estimate, answer):
    """The gap is the largest difference between the two posteriors' means or spreads, in Monte Carlo errors."""
    from longmix.mcmc.diagnostics import ess_bulk, mcse, rhat
    from longmix.mcmc.population import population

    own, draws = population(estimate.draws.parameters, estimate.blocks), answer["draws"]
    centre = own.mean(axis=(0, 1))
    a, b = (np.concatenate([values, np.abs(values - centre)], axis=-1) for values in (own, draws))
    gaps = (a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))) / np.hypot(mcse(a), mcse(b))
    theirs = ess_bulk(draws).min() / answer["seconds"]
    return {
        "pymc": theirs,
        "pymc seconds": float(answer["seconds"]),
        "pymc rhat": rhat(draws).max(),
        "gap": np.abs(gaps).max(),
        "ratio": rate / theirs,
    }


def disagrees(row):
    return row.get("pymc rhat", np.inf) < PEER_RHAT and not row["gap"] < MOST_GAP


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--pymc", help="a Python with pymc and nutpie; without it, longmix runs alone")
    parser.add_argument("--only", default="", help="the files whose name has this text")
    options, rows = harness.begin(parser), []
    for file, name, priors, seeds, length in CASES:
        if options.only not in file or (data := harness.load(options, file)) is None:
            continue
        for tails in ("subject", "visit")[: 1 if name == "MoNN" or not length else 2]:
            model = dict(zip(("effects", "residuals"), LEVELS[name], strict=True), tails=tails, priors=priors)
            rate, seconds, estimate = ours(data, FORMULAS[file], model, seeds)
            row = {
                "data": file,
                "model": name,
                "priors": priors,
                "tails": tails,
                "longmix": rate,
                "seconds": seconds,
            }
            if options.pymc and length and tails == "subject":
                row |= against(rate, estimate, peer(options.pymc, estimate, priors, length))
            print(row, flush=True)
            rows.append(row)
    if rows:
        harness.show(rows)
    if failed := [f"{row['data']} {row['model']}" for row in rows if disagrees(row)]:
        sys.exit(f"PyMC converged to another posterior: {', '.join(failed)}")


if __name__ == "__main__":
    main()
