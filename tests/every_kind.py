"""A small cohort with an outcome of each kind, events and centres."""

import numpy as np
import pandas as pd

BRIEF = {"chains": 2, "draws": 60, "warmup": 150, "thin": 1, "seed": 1, "progress": False}
CENTRES = {"north": 14, "east": 12, "south": 9, "west": 8, "tiny": 2}
HAZARD = "Surv(exit, died) ~ arm + value(level)"


def cohort():
    rng, n = np.random.default_rng(1), sum(CENTRES.values())
    i, t = np.arange(n).repeat(5), np.tile(np.arange(5.0), n)
    centre = np.arange(len(CENTRES)).repeat(list(CENTRES.values()))
    b = rng.normal(size=n) + np.array([-1.5, 0, 1.5, 0, 0])[centre]
    eta, walk = b[i] - 0.3 * t + 0.4 * (i % 2), rng.normal(size=(n, 5)).cumsum(axis=1).ravel()
    y, rna = 10 + eta + rng.gamma(2, 0.5, len(i)), np.exp(eta + 0.5 * rng.normal(size=len(i)))
    visits = pd.DataFrame(
        {"id": i, "t": t, "arm": np.array(["a", "b"])[i % 2], "y": y, "level": y + 0.5 * walk}
    )
    ends = rng.exponential(5 * np.exp(0.6 * b))
    return visits.assign(
        centre=np.array(list(CENTRES))[centre[i]],
        n=rng.integers(1, 4, len(i)),
        count=rng.negative_binomial(3, 3 / (3 + np.exp(0.5 * eta + 0.5))),
        sick=1 * (rng.logistic(eta) > 0),
        cost=rng.gamma(4, np.exp(0.5 * eta) / 4),
        stage=np.digitize(rng.logistic(eta), [-2, -0.5, 1]),
        rna=np.where(rna < 0.2, "<0.2", rna.round(3).astype(str)),
        crp=np.where(y < 9, "<9", np.where(y > 13, ">13", y.round(2).astype(str))),
    ), pd.DataFrame({"id": range(n), "exit": ends.clip(max=4.5), "died": 1 * (ends < 4.5)})


VISITS, EVENTS = cohort()
UNTIL_EXIT = VISITS[VISITS["t"] <= EVENTS["exit"].to_numpy()[VISITS["id"]]].reset_index(drop=True)
