"""With normal levels and many subjects, each kind of posterior must forecast as the likelihood fit does.

The medians and 95% limits of forecasts and own slopes, and the risks, must lie within a tenth of the width of the
fit's interval, and crossing probabilities within 0.06. A risk's limits are not held to the fit's, which take the log
hazard to be normal. elpd_loo must lie within 3 of the log-likelihood less the number of parameters, except beside
centres, where the two answer different questions.
"""

import argparse
import sys
import warnings

import numpy as np
from posterior_agreement import KINDS, cohort

import longmix

INTERVAL, NEW = ["estimate", "lower", "upper"], 6


def gap(fit, posterior, columns=INTERVAL):
    apart = (posterior[columns] - fit[columns]).abs().max(axis=1)
    return float((apart / (fit["upper"] - fit["lower"])).max())


def gaps(fit, posterior, past, kind):
    def both(method, *arguments, **options):
        return [getattr(own, method)(*arguments, **options) for own in (fit, posterior)]

    rows, asked = past.drop_duplicates("id").assign(t=4.0), {"history": past, "force": True, "draws": 4000}
    levels = both("predict", rows, **asked)
    found = {"forecast": gap(*levels)}
    if not any(family.discrete for family in fit.estimate.model.families):
        found["measurement"] = gap(*both("predict", rows, interval="observation", **asked))
    if "(1 + t" in str(KINDS[kind][0]) or fit.estimate.model.layout.residuals.processes:
        last = {"outcome": fit.estimate.names[-1], **asked}
        found["slope"] = gap(*both("subject_slopes", "t", 1, 4, **last))
        crossed = both("crossing", "t", below=levels[0]["estimate"][-NEW:].median(), end=4, **last)
        found["crossing"] = float((crossed[0]["probability"] - crossed[1]["probability"]).abs().max())
    if "event" in KINDS[kind][1]:
        found["risk"] = gap(*both("risk", past, start=2, horizon=1.5), ["probability"])
    elpd = posterior.criteria().figures["elpd_loo"]
    return found if "centres" in kind else found | {"elpd_loo": abs(elpd + fit.aic / 2)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS))
    parser.add_argument("--subjects", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    options, failed = parser.parse_args(), []
    warnings.simplefilter("ignore", longmix.LongmixWarning)
    data = cohort(options.subjects + NEW, options.seed)
    for kind in options.kinds:
        formula, model = KINDS[kind]
        rows = data[data["entry"] < data["exit"]] if kind == "late entry" else data
        rows = rows.dropna(subset="followed") if "event" in model else rows
        new = rows["id"].isin(np.random.default_rng(options.seed).permutation(rows["id"].unique())[:NEW])
        fit = longmix.fit(formula, rows[~new], **model, method="ml")
        normal = {"residuals": "normal"} if fit.estimate.model.layout.residuals.blocks else {}
        posterior = longmix.sample(formula, rows[~new], **model, **normal, seed=1, progress=False)
        found = gaps(fit, posterior, rows[new & (rows["t"] <= 2)], kind)
        limits = {"crossing": 0.06, "elpd_loo": 3}
        failed += [kind] * any(not value < limits.get(name, 0.1) for name, value in found.items())
        print(f"{kind:17}", *(f"{name} {value:.3f};" for name, value in found.items()), flush=True)
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
