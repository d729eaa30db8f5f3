"""Do a patient's intervals cover when a fit with a process puts it, or the measurement error, at or near zero?"""

import argparse
import warnings

import numpy as np
import pandas as pd

import longmix

SUBJECTS, SEED = 45, 2027
EVENT = {"event": "Surv(exit, died) ~ value(y)", "time": "t", "baseline": "weibull"}
# The process, its variance and range, the error's SD in each arm, and options of the fit
DESIGNS = {
    "ou": ("ou", 1, 1.5, (0.6, 0.6), {}),
    "weak ou": ("ou", 0.4, 1, (1, 1), {}),
    "brownian": ("brownian", 1, None, (0.4, 0.4), {}),
    "weak brownian": ("brownian", 0.05, None, (1, 1), {}),
    "weak ibm": ("ibm", 0.005, None, (1, 1), {}),
    "ou, sigma": ("ou", 1, 1.5, (0.45, 0.75), {"sigma": "~ arm"}),
    "ou, event": ("ou", 1, 1.5, (0.6, 0.6), EVENT),
}


def cohort(rng, process, variance, reach, errors):
    """Six visits. The event follows the random intercept, and comes after the fitted ones."""
    t = np.arange(6.0) + rng.uniform(-0.25, 0.25, (SUBJECTS, 6)) * [0, 1, 1, 1, 0, 0]
    a, b = np.minimum(t[:, :, None], t[:, None]), np.maximum(t[:, :, None], t[:, None])
    shape = np.exp((a - b) / reach) if reach else a if process == "brownian" else a * a * (3 * b - a) / 6
    path = np.linalg.cholesky(variance * shape + 1e-12 * np.eye(6)) @ rng.normal(size=(SUBJECTS, 6, 1))
    own, who = rng.normal(0, 1.5, SUBJECTS), np.arange(SUBJECTS).repeat(6)
    true = (10 - 0.5 * t + own[:, None] + path[..., 0]).ravel()
    y = true + np.take(errors, who % 2) * rng.normal(size=len(who))
    end = 4 + rng.exponential(4 * np.exp(0.3 * own))[who]
    columns = {"id": who, "arm": who % 2, "t": t.ravel(), "true": true, "y": y}
    return pd.DataFrame(columns | {"exit": end.clip(max=9), "died": 1 * (end < 9)})


def ending(estimate, process):
    point, faint = estimate.point, estimate.faint
    if estimate.lost_spreads:
        return "Error near 0 in one arm (refused; forced)"
    for words, name in (("Error", "residual_scale"), ("Process", f"{process}_variance_0")):
        if faint and faint.start.arrays[name].item() != point.arrays[name].item():
            return f"{words} {'near' if point.arrays[name].item() else 'at'} 0"
    return "Neither"


def replicate(design, seed):
    *truth, options = DESIGNS[design]
    data = cohort(np.random.default_rng([SEED, list(DESIGNS).index(design), seed]), *truth)
    try:
        fit = longmix.fit(f"y ~ t + (1 | id) + {truth[0]}(t | id)", data.query("t < 5"), **options)
    except longmix.LongmixError:
        return {"Design": design, "The fit": "Refused"}
    first, last, following = (data[data.t == t] for t in (0, 4, 5))
    asked = {
        "True level": (fit.predict(last, "subject", force=True), last.true.to_numpy()),
        "Slope": (
            fit.subject_slopes("t", start=0, end=4, force=True),
            (last.true.to_numpy() - first.true) / 4,
        ),
        "Next measurement": (
            fit.predict(following, "subject", interval="observation", force=True),
            following.y,
        ),
    }
    covered = {
        name: np.mean((found.lower.to_numpy() <= true) & (true <= found.upper.to_numpy()))
        for name, (found, true) in asked.items()
    }
    return {"Design": design, "The fit": ending(fit.estimate, truth[0])} | covered


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=60)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    args = parser.parse_args()
    warnings.simplefilter("ignore", longmix.LongmixWarning)
    print("| Design | The fit | Fits | True level | Slope | Next measurement |\n" + "| --- " * 6 + "|")
    for design in args.designs:
        runs = pd.DataFrame([replicate(design, seed) for seed in range(args.fits)])
        for name, own in [*runs.groupby("The fit"), ("All", runs)]:
            shares = " | ".join(f"{share:.1%}" for share in own.iloc[:, 2:].mean())
            print(f"| {design} | {name} | {len(own)} | {shares} |", flush=True)
