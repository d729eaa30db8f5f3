"""Simulated cohorts of any size and shape."""

import numpy as np
import pandas as pd


def registry(subjects, visits=10, outcomes=1):
    """A large cohort with a random intercept and slope for each of the outcomes y0, y1, ..."""
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(subjects), visits)
    t = np.tile(np.arange(visits), subjects) + rng.uniform(0, 0.5, len(subject))
    data = pd.DataFrame(
        {"id": subject, "t": t, "arm": subject % 2, "age": rng.normal(60, 10, subjects)[subject]}
    )
    common = rng.normal(size=(2, subjects))
    for k in range(outcomes):
        level, slope = (common + rng.normal(size=(2, subjects)))[:, subject]
        noise = rng.normal(size=len(t))
        data[f"y{k}"] = (
            50 - 0.1 * data["age"] + 2 * data["arm"] + 3 * level + (0.3 * slope - 1) * t + 2 * noise
        )
    return data


def with_holes(data, share):
    """Blank a random share of each outcome, which gives many patterns of missing cells."""
    rng, outcomes = np.random.default_rng(1), data.filter(regex=r"^y\d")
    return data.assign(**outcomes.mask(rng.random(outcomes.shape) < share))


def with_covariates(data, count):
    values = np.random.default_rng(2).normal(size=(len(data), count))
    return data.join(pd.DataFrame(values).add_prefix("x"))


def clinic(subjects):
    """Eight visits, with two markers, a skewed one, and one outcome of each other family."""
    data, rng = registry(subjects, visits=8, outcomes=3), np.random.default_rng(3)
    level, slope = rng.normal(size=(2, subjects))[:, data["id"]]
    eta = level + (0.1 * slope - 0.05) * data["t"] + 0.3 * data["arm"]
    return data.assign(
        skewed=data["y2"] + 4 * np.abs(rng.standard_t(5, len(data))),
        binomial=rng.binomial(1, 1 / (1 + np.exp(-eta))),
        poisson=rng.poisson(np.exp(1 + eta / 2)),
        negbin=rng.negative_binomial(3, 3 / (3 + np.exp(1 + eta / 2))),
        gamma=rng.gamma(5, np.exp(eta / 2) / 5),
    )


def trial(subjects):
    """The clinic's subjects in 20 centres, with text ids and shuffled rows. They leave the sooner the lower y0 is."""
    data, rng = clinic(subjects), np.random.default_rng(5)
    who, number, y = data["id"].to_numpy(), data["t"].astype(int), data["y0"]
    ending = rng.exponential(15 * np.exp((y.groupby(who).mean() - y.mean()) / 8)) + 0.5
    share = 1 / (1 + np.exp((y.mean() - y) / 8))
    data = data.assign(
        id=data["id"].map("P{:06d}".format),
        arm=np.where(data["arm"], "treated", "control"),
        sex=rng.choice(["F", "M"], subjects)[who],
        centre=who // 2 % 20,
        year=number,
        visit=number.map("Year {}".format),
        y1=data["y1"] + rng.normal(0, 3, 20)[who // 2 % 20],
        y2=data["y2"] + pd.Series(rng.normal(size=len(y))).groupby(who).cumsum(),
        weight=rng.integers(1, 4, len(y)),
        beta=rng.beta(20 * share, 20 * (1 - share)),
        ordinal=np.digitize(y, [36, 40, 44]),
        zeros=data["poisson"] * (rng.random(len(y)) > 0.2),
        limited=y.round(1).astype(str).mask(y < 36, "<36"),
        exit=np.minimum(ending, 8)[who],
        died=(ending < 8)[who] * 1,
    )
    return data.query("t < exit").sample(frac=1, random_state=1)
