"""Simulation-based calibration of MoSTST with each kind of tails, and of one skew-t model of each further kind.

Each replicate draws parameters from the prior and a cohort from the model, and samples its posterior through
`longmix.sample`. If the sampler is right, the rank of the truth among the draws is uniform for every parameter.
The parameters and cohorts are drawn with none of longmix's code. Cohorts that are refused are counted and left out,
which keeps the ranks uniform, since that depends on the data alone.

    python validation/calibration.py [KIND ...] [--replicates N] [--first SEED]
"""

import argparse
import sys
import time
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from calibration_models import KINDS, PRIORS, Cohort, skew_t
from scipy import stats

import longmix
from longmix.mcmc.population import population, variables

FORMULA, SUBJECTS, TAILS, BINS = "y ~ arm + t + (1 + t | id)", 30, ("visit", "subject"), 10
LONG, SHORT = {"warmup": 400, "draws": 99, "thin": 20}, {"warmup": 300, "draws": 59, "thin": 20}
WIDE = {
    "coefficient": "normal(0, 2)",
    "effect_scale": "half-t(4, 1)",
    "effect_skew": "normal(0, 1.5)",
    "effect_df": "3 + gamma(2, 0.3)",
    "residual_scale": "half-t(4, 0.5)",
    "residual_skew": "normal(0, 1.5)",
    "residual_df": "3 + gamma(2, 0.3)",
}
NAMES = [
    *("intercept", "arm", "t", "residual scale", "residual skew", "residual df"),
    *("intercept scale", "slope scale", "scale correlation", "intercept skew", "slope skew", "effect df"),
]


def replicate(tails, rng):
    """The true parameters, in the order of NAMES, and a cohort with two to eight visits a subject."""
    beta, skews, dfs = rng.normal(0, 2, 3), rng.normal(0, 1.5, 3), 3 + rng.gamma(2, 1 / 0.3, 2)
    sigma = 0.5 * abs(rng.standard_t(4))
    scale = stats.invwishart(5, np.diag(8 * rng.gamma(0.5, 1, 2))).rvs(random_state=rng)
    who = np.repeat(np.arange(SUBJECTS), rng.integers(2, 9, SUBJECTS))
    t, arm = rng.uniform(0, 2, len(who)), who % 2
    noise = rng.multivariate_normal([0, 0], scale, SUBJECTS)
    effects = skew_t(rng, skews[1:], noise, dfs[1], np.arange(SUBJECTS))[who]
    owners = who if tails == "subject" else np.arange(len(who))
    residuals = skew_t(rng, skews[0], rng.normal(0, sigma, (len(who), 1)), dfs[0], owners)[:, 0]
    y = beta[0] + beta[1] * arm + effects[:, 0] + (beta[2] + effects[:, 1]) * t + residuals
    sds = np.sqrt(np.diag(scale))
    truth = [*beta, sigma, skews[0], dfs[0], *sds, scale[0, 1] / sds.prod(), *skews[1:], dfs[1]]
    return np.array(truth), pd.DataFrame({"id": who, "arm": arm, "t": t, "y": y})


def sample(formula, data, seed, **options):
    return longmix.sample(
        formula, data, effects="skew-t", chains=1, seed=seed, progress=False, **options
    ).estimate


def plain_ranks(tails, seed):
    truth, data = replicate(tails, np.random.default_rng([seed, tails == "visit"]))
    estimate = sample(FORMULA, data, seed, tails=tails, priors=WIDE, **LONG)
    drawn = population(estimate.draws.parameters, estimate.blocks)[0]
    return dict(zip(NAMES, (drawn < truth).sum(axis=0), strict=True))


def further_ranks(kind, seed):
    """Of every parameter, and of the first subject's effects."""
    cohort = Cohort(np.random.default_rng([seed, *kind.encode()]))
    formula, data, options = KINDS[kind](cohort)
    if data is None:
        raise longmix.DataError("The cohort lacks a level, or a subject who is followed to the end.")
    estimate = sample(formula, data, seed, **{"priors": PRIORS} | options, **SHORT)
    drawn = {own.name: own.values[0] for own in variables(estimate.draws.parameters, estimate.blocks)}
    drawn["effect"] = estimate.draws.latents.effects[:, 0]
    assert drawn.keys() == {name for name, values in cohort.truth.items() if values}
    return {
        f"{name} {j + 1}": np.sum(own < true)
        for name in drawn
        for j, (own, true) in enumerate(zip(drawn[name].T, cohort.truth[name], strict=True))
    }


def all_ranks(kind, seeds):
    found, refused = [], Counter()
    for seed in seeds:
        try:
            found.append((plain_ranks if kind in TAILS else further_ranks)(kind, seed))
        except longmix.LongmixError as error:
            refused[str(error)[:70]] += 1
    return pd.DataFrame(found), refused


def table(ranks, draws):
    """Three tests of each parameter: of its ranks in bins, and of the mean and the spread of their normal scores."""
    found, n, tail = ranks.to_numpy(), len(ranks), (draws + 1) // 20
    counts = np.array([np.bincount(own * BINS // (draws + 1), minlength=BINS) for own in found.T])
    scores = stats.norm.ppf((found + np.random.default_rng(0).random(found.shape)) / (draws + 1))
    wider = stats.chi2.sf(np.square(scores).sum(axis=0), n)
    columns = {
        "p": stats.chisquare(counts, axis=1).pvalue,
        "p mean": 2 * stats.norm.sf(abs(scores.mean(axis=0)) * np.sqrt(n)),
        "p spread": 2 * np.minimum(wider, 1 - wider),
        "mean": scores.mean(axis=0),
        "spread": scores.std(axis=0),
        "90% covers": ((found >= tail) & (found <= draws - tail)).mean(axis=0),
    }
    return pd.DataFrame(columns, index=ranks.columns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=[*TAILS, *KINDS])
    parser.add_argument("--replicates", type=int, help="by default 500 for MoSTST, and 200 for the others")
    parser.add_argument("--first", type=int, default=0, help="seed")
    options, p = parser.parse_args(), []
    warnings.simplefilter("ignore", longmix.LongmixWarning)  # so few draws never count as converged
    for kind in options.kinds:
        replicates, run = (500, LONG) if kind in TAILS else (200, SHORT)
        start = time.process_time()
        ranks, refused = all_ranks(
            kind, range(options.first, options.first + (options.replicates or replicates))
        )
        found = table(ranks, run["draws"])
        p += list(own := found[["p", "p mean", "p spread"]].to_numpy().ravel())
        print(
            f"{kind}: {len(ranks)} cohorts; least p {own.min():.2g} of {len(own)}; 90% intervals cover "
            f"{found['90% covers'].mean():.1%}; {time.process_time() - start:.0f} CPU seconds",
            *(f"  {count} refused: {reason}" for reason, count in refused.items()),
            found.round(3).to_string(),
            sep="\n",
            flush=True,
        )
    return int(min(p) * len(p) < 0.01)


if __name__ == "__main__":
    sys.exit(main())
