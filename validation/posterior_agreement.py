"""With normal levels and many subjects, each kind of posterior must agree with the likelihood fit.

Means must lie within 0.25 standard errors, and SDs within 15%. Variances, dispersions and ranges are compared on the
log scale, where both are nearest to normal.
"""

import argparse
import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import longmix
from longmix.mcmc.population import population
from longmix.model.parameters import flattened

LINE = "arm + t + (1 + t | id)"
EVENT = {"event": "Surv(exit, died) ~ arm + value(followed)", "time": "t"}
KINDS = {
    "binomial": ("yes ~ arm + t + (1 | id)", {"family": "binomial"}),
    "poisson": (f"count ~ {LINE}", {"family": "poisson"}),
    "negbin": ("spread_count ~ arm + t + (1 | id)", {"family": "negbin"}),
    "gamma": (f"positive ~ {LINE}", {"family": "gamma"}),
    "ordinal": ("stage ~ arm + t + (1 | id)", {"family": "ordinal"}),
    "mixed": (["yes ~ arm + t + (1 | id)", f"y ~ {LINE}"], {"family": {"yes": "binomial"}}),
    "scaled": ("count, y ~ arm + t + (1 + t | id)", {"family": {"count": "poisson"}, "structure": "scaled"}),
    "censored": (f"limited ~ {LINE}", {}),
    "event": (f"followed ~ {LINE}", EVENT),
    "late entry": (
        f"followed ~ {LINE}",
        EVENT | {"event": "Surv(entry, exit, died) ~ arm + value(followed)"},
    ),
    "ou": ("wandering ~ arm + t + (1 | id) + ou(t | id)", {}),
    "brownian": ("walking ~ arm + t + (1 | id) + brownian(t | id)", {}),
    "ibm": ("curving ~ arm + t + (1 | id) + ibm(t | id)", {}),
    "sigma": (f"uneven ~ {LINE}", {"sigma": "~ arm + t"}),
    "weights": (f"weighted ~ {LINE}", {"weights": "n"}),
    "gr": ("y ~ arm + t + (1 + t | gr(id, by = arm))", {}),
    "centres": (f"by_centre ~ {LINE} + (1 | centre)", {}),
    "binomial centres": ("yes_by_centre ~ arm + t + (1 | id) + (1 | centre)", {"family": "binomial"}),
}


def cohort(subjects, seed, visits=8):
    rng, shape = np.random.default_rng(seed), (subjects, visits)
    t = np.sort(rng.uniform(0, 4, shape)) * (np.arange(visits) > 0)
    arm, centre = np.arange(subjects)[:, None] % 2, np.arange(subjects)[:, None] // 6
    level, slope = rng.multivariate_normal([0, 0], [[1, 0.09], [0.09, 0.09]], subjects).T[..., None]
    flat = 0.5 + 0.4 * arm - 0.2 * t + level
    eta, error, n = flat + slope * t, rng.normal(0, 0.5, shape), rng.integers(1, 5, shape)
    of_centre, own = rng.normal(0, 0.8, subjects)[centre], 0.7 * level + rng.normal(0, 1, (subjects, 1))
    early, late = np.minimum(t[..., None], t[:, None]), np.maximum(t[..., None], t[:, None])

    def process(covariance):
        return (np.linalg.cholesky(covariance + 1e-12 * np.eye(visits)) @ rng.normal(size=(*shape, 1)))[
            ..., 0
        ]

    # The log hazard is a line in time, so its integral can be inverted.
    first, rate = np.exp(-1.8 - 0.3 * arm - 0.6 * eta[:, :1]), -0.6 * (slope - 0.2)
    with np.errstate(invalid="ignore"):
        when = np.nan_to_num(np.log1p(rng.exponential(size=(subjects, 1)) * rate / first) / rate, nan=9.0)
    columns = {
        "id": np.arange(subjects)[:, None],
        "centre": centre,
        "arm": arm,
        "t": t,
        "n": n,
        "y": eta + error,
        "yes": rng.random(shape) < expit(flat - level + own),
        "count": rng.poisson(np.exp(0.7 * eta)),
        "spread_count": rng.poisson(rng.gamma(3, np.exp(flat + 1) / 3)),
        "positive": rng.gamma(4, np.exp(eta) / 4),
        "stage": np.digitize(rng.logistic(flat), [-1, 0.5, 2]),
        "limited": np.where(eta + error < 0, "<0", (eta + error).round(6).astype(str)),
        "followed": np.where(t <= when, eta + error, np.nan),
        "entry": rng.uniform(0, 2, (subjects, 1)),
        "exit": np.minimum(when, 4),
        "died": when < 4,
        "wandering": flat + process(np.exp((early - late) / 0.7)) + error,
        "walking": flat + process(0.3 * early) + error,
        "curving": flat + process(0.2 * early**2 * (3 * late - early) / 6) + error,
        "uneven": eta + error * np.exp(0.4 * arm - 0.2 * t),
        "weighted": eta + error / np.sqrt(n),
        "by_centre": eta + of_centre + error,
        "yes_by_centre": rng.random(shape) < expit(flat + of_centre),
    }
    return pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()})


def comparison(fit, posterior):
    """The fit's errors are carried to each parameter by differences along its whitened directions."""
    blocks, point, errors = posterior.blocks, fit.point, fit.optimum.errors
    table = posterior.convergence
    positive = table["parameter"].str.contains("scale$|range|dispersion").to_numpy()
    anchor = int(np.argmax(posterior.point.loadings == 1))

    def reported(parameters):
        unit = parameters.loadings[..., [anchor]]
        arrays = {
            "loadings": parameters.loadings / unit,
            "effect_scale": parameters.effects.scale * unit[..., None] ** 2,
        }
        values = population(type(point).of(parameters.arrays | arrays), blocks)
        return np.log(values, out=values, where=positive)

    size = len(point.coefficients)
    steps = flattened(errors.values(blocks), blocks)
    centre, drawn = reported(point), reported(posterior.pooled)
    moved = point.map(lambda value, change: value + 1e-6 * np.nan_to_num(change, posinf=0.0), errors)
    se = np.linalg.norm(reported(moved) - centre, axis=0) / 1e-6 if len(steps) else np.zeros(len(centre))
    se[:size] = np.sqrt(fit.covariance.diagonal())
    found = table[["parameter", "label", "ess_bulk"]].assign(fit=centre, se=se, mean=drawn.mean(axis=0))[
        se > 0
    ]
    return found.assign(
        gap=(found["mean"] - found["fit"]) / found["se"], ratio=drawn.std(axis=0)[se > 0] / found["se"]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--subjects", type=int, default=600)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--ess", type=float, default=1000)
    parser.add_argument("--tables", action="store_true", help="print every parameter")
    options, failed = parser.parse_args(), []
    warnings.simplefilter("ignore", longmix.LongmixWarning)
    data = cohort(options.subjects, options.seed)
    for kind in options.kinds:
        formula, model = KINDS[kind]
        rows = data[data["entry"] < data["exit"]] if kind == "late entry" else data
        rows = rows.dropna(subset="followed") if "event" in model else rows
        fit = longmix.fit(formula, rows, **model).estimate
        normal = {"residuals": "normal"} if fit.model.layout.residuals.blocks else {}
        began = time.process_time()
        drawn = longmix.sample(
            formula, rows, **model, **normal, target_ess=options.ess, seed=1, progress=False
        )
        seconds, table, run = (
            time.process_time() - began,
            comparison(fit, drawn.estimate),
            drawn.estimate.draws.run,
        )
        gap, ratio = table["gap"].abs().max(), (table["ratio"] - 1).abs().max()
        failed += [kind] * (not (gap < 0.25 and ratio < 0.15 and drawn.converged))
        print(
            f"{kind:17} largest gap {gap:.2f} SE; SDs off by {ratio:.0%}; least ESS {table['ess_bulk'].min():,.0f} "
            f"from {run.chains * run.draws * run.thin:,} sweeps in {seconds:.1f} s",
            flush=True,
        )
        if options.tables or kind in failed:
            print(table.round(3).to_string(index=False))
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
