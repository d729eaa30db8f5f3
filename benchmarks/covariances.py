"""Covariances over visits and processes in time, beside mmrm and nlme: from a DataFrame to a coefficient table."""

import resource
import sys

import harness
import numpy as np
import pandas as pd
from likelihood import ours, r_peer, rows

import longmix

LARGE = "y ~ baseline + arm * visit + us(visit | id)"
INFERENCE = {
    "satterthwaite": "",
    "kenward-roger": ', method = "Kenward-Roger", vcov = "Kenward-Roger-Linear"',
    "robust": ', vcov = "Empirical-Bias-Reduced"',
}


def large_trial(subjects=10_000, visits=12):
    """A third of the subjects leave, at any visit. The rows are shuffled, and the ids are text."""
    rng, week = np.random.default_rng(1), np.arange(visits)
    baseline, arm = rng.normal(50, 10, (subjects, 1)), rng.integers(2, size=(subjects, 1))
    y = 0.8 * baseline + (0.2 * arm - 0.5) * week + rng.normal(0, 2, (subjects, visits)).cumsum(axis=1)
    i, j = (
        week < np.where(rng.random((subjects, 1)) < 1 / 3, rng.integers(1, visits, (subjects, 1)), visits)
    ).nonzero()
    columns = {
        "id": [f"P{n}" for n in i],
        "visit": [f"Week {n + 1:02}" for n in j],
        "baseline": baseline[i, 0],
    }
    columns |= {"arm": np.array(["control", "active"])[arm[i, 0]], "y": y[i, j] + rng.normal(0, 3, len(i))}
    return pd.DataFrame(columns).sample(frac=1, random_state=1)


def over_visits(options, work, formula, data, kinds, runs):
    subject = formula.rpartition("| ")[2].rstrip(")")
    for kind in kinds:
        call = f"mmrm({formula}, transform(data, {subject} = factor({subject})){INFERENCE[kind]})"
        peers = r_peer(options, "mmrm", call, data, runs)
        yield from rows(f"{work}, {kind}", ours(formula, data, inference=kind), peers)


def in_time(options, work, fixed, time, data, runs):
    """nlme's corCAR1 is sp_exp. ou adds measurement error to it. The other processes have no peer."""
    call = f"lme({fixed}, data, random = ~ {time} | id, correlation = corCAR1(form = ~ {time} | id))"
    peers = r_peer(options, "nlme", call, data, runs)
    for term in ("sp_exp", "ou", "brownian", "ibm"):
        formula = f"{fixed} + (1 + {time} | id) + {term}({time} | id)"
        if term in ("sp_exp", "ou"):
            yield from rows(f"{work}, {term}", ours(formula, data), peers)
        else:
            yield {"work": f"{work}, {term}", "longmix ms": 1e3 * ours(formula, data)[0]}


def measure(options):
    if (data := harness.load(options, "fev.csv")) is not None:
        formula = "FEV1 ~ RACE + SEX + ARMCD * AVISIT + us(AVISIT | USUBJID)"
        yield from over_visits(options, "fev", formula, data, INFERENCE, 5)
    if (data := harness.load(options, "bcva.csv")) is not None:
        formula = "BCVA_CHG ~ BCVA_BL + RACE + ARMCD * AVISIT + us(AVISIT | USUBJID)"
        yield from over_visits(options, "bcva", formula, data, ["satterthwaite", "kenward-roger"], 1)
    yield from over_visits(options, "10,000 x 12", LARGE, large_trial(), ["satterthwaite"], 1)
    if (data := harness.load(options, "pbc.csv")) is not None:
        yield from in_time(options, "pbc", "log(bilirubin) ~ drug + year", "year", data, 5)
    if (data := harness.load(options, "leuven.csv")) is not None:
        yield from in_time(
            options, "leuven", "gfr ~ age + sex + years", "years", data.dropna(subset="gfr"), 1
        )


def one_long_series(visits):
    """One subject with this many visits, beside 100 with 20."""
    rng, counts = np.random.default_rng(1), np.array([visits, *[20] * 100])
    subject = np.repeat(np.arange(len(counts)), counts)
    t = np.concatenate([rng.exponential(0.1, n).cumsum() for n in counts])
    y = rng.normal(0, 3, len(counts))[subject] + np.sin(t + subject) + rng.normal(0, 0.5, len(t))
    return pd.DataFrame({"id": subject, "t": t, "y": y})


if __name__ == "__main__":
    options = harness.begin(harness.parser(__doc__))
    longmix.fit(LARGE, large_trial())
    scale = 2**20 if sys.platform == "darwin" else 2**10
    print(f"10,000 x 12 peaks at {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / scale:.0f} MB")
    for visits in (5_000, 50_000):
        seconds, _ = ours("y ~ t + (1 | id) + ou(t | id)", one_long_series(visits))
        print(f"ou with {visits:,} visits of one subject: {seconds:.2f} s")
    if table := list(measure(options)):
        harness.show(table)
