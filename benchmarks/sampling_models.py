"""Effective draws per CPU second, as in sampling.py, for other families, limits, processes and events.

The peer of the first three is PyMC with nutpie, on the same models and priors. That of the joint models is JMbayes2,
whose rate is from an earlier run, scaled as in events.py.
"""

import sys

import harness
from events import YARDSTICK, YARDSTICK_THEN
from sampling import against, disagrees, ours, peer

SEEDS, LENGTH = 3, (400, 600)
LINE, LOGGED = "drug + year + (1 + year | id)", {"family": "lognormal", "residuals": "normal"}
CASES = {
    "binomial": ("pbc.csv", "hepatomegaly ~ drug + year + (1 | id)", {"family": "binomial"}),
    "censored": ("pbc_limits.csv", f"bilirubin ~ {LINE}", LOGGED),
    "ou": ("pbc.csv", f"bilirubin ~ {LINE} + ou(year | id)", LOGGED),
}
JOINT = {"joint, one marker": (["bilirubin"], 13), "joint, three": (["bilirubin", "albumin", "sgot"], 1.9)}


def beside_pymc(options, data, formula, model):
    rate, seconds, estimate = ours(data, formula, model, SEEDS)
    row = {"longmix": rate, "seconds": seconds}
    return row | (
        against(rate, estimate, peer(options.pymc, estimate, "auto", LENGTH)) if options.pymc else {}
    )


def beside_jmbayes(options, data, markers, theirs):
    event = "Surv(fuyears, died) ~ drug + " + " + ".join(f"value({name})" for name in markers)
    formula = f"{', '.join(markers)} ~ year * drug + (1 + year | id)"
    rate, seconds, _ = ours(data, formula, LOGGED | {"event": event, "time": "year"}, SEEDS)
    row = {"longmix": rate, "seconds": seconds}
    if options.rscript:
        runs = f"library(nlme); min(replicate(5, timed({YARDSTICK})$seconds))"
        theirs *= YARDSTICK_THEN / harness.run_r(options, runs, data)
        row |= {"JMbayes2": theirs, "ratio": rate / theirs}
    return row


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--pymc", help="a Python with pymc and nutpie; without it, longmix runs alone")
    parser.add_argument("--only", default="", help="the models whose name has this text")
    options, rows = harness.begin(parser), []
    cases = [(name, file, beside_pymc, rest) for name, (file, *rest) in CASES.items()]
    cases += [(name, "pbc.csv", beside_jmbayes, rest) for name, rest in JOINT.items()]
    for name, file, beside, rest in cases:
        if options.only in name and (data := harness.load(options, file)) is not None:
            rows.append({"model": name} | beside(options, data, *rest))
            print(rows[-1], flush=True)
    if rows:
        harness.show(rows)
    if failed := [row["model"] for row in rows if disagrees(row)]:
        sys.exit(f"PyMC converged to another posterior: {', '.join(failed)}")


if __name__ == "__main__":
    main()
