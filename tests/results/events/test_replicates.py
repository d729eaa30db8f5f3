"""Effects given the follow-up alone, against their density on a grid."""

from dataclasses import replace

import numpy as np
import pandas as pd

import longmix
from longmix.results.events.replicates import GivenFollowUp


def test_effects_and_numbers_of_events_follow_the_hazard():
    rng, n = np.random.default_rng(2), 150
    b, entry = rng.normal(size=n), rng.random(n) * (np.arange(n) % 2)
    ends = entry + rng.exponential(3 * np.exp(b))
    events = pd.DataFrame({"id": range(n), "entry": entry, "exit": ends.clip(max=6), "died": ends < 6})
    visits = pd.DataFrame(
        {"id": np.arange(n).repeat(3), "t": np.outer(events["exit"], [0, 0.4, 0.8]).ravel()}
    )
    visits["y"] = b.repeat(3) + 0.5 * rng.normal(size=3 * n)
    hazard = "Surv(entry, exit, died) ~ value(y)"
    estimate = longmix.fit(
        "y ~ t + (1 | id)",
        visits,
        event=hazard,
        events=events,
        time="t",
        baseline="piecewise",
        baseline_knots=[],
    ).estimate
    point, known = replace(estimate.point, coefficients=np.array([0.2, 0.0])), estimate.data.follow_up
    grid = np.linspace(-7, 7, 561)
    rate = np.exp(
        point.others["baseline_0"][0] + point.others["hazard_0"][0] * (point.coefficients[0] + grid)
    )
    density = rate ** known.cause[:, None] * np.exp(
        -rate * known.exit[:, None] - grid**2 / 2 / point.effects.scale[0]
    )
    density /= density.sum(axis=1, keepdims=True)
    at_risk = [np.clip(known.exit, a, a + 2) - np.clip(known.entry, a, a + 2) for a in (0, 2, 4)]

    chain = GivenFollowUp(estimate, rng)
    effects, counts = map(np.array, zip(*(chain.draw(point) for _ in range(1000)), strict=True))
    np.testing.assert_allclose(effects.mean(axis=0)[:, 0], density @ grid, atol=0.12)
    np.testing.assert_allclose(counts.mean(axis=0)[0], at_risk @ density @ rate, rtol=0.04)
    assert chain.counts.tolist() == [np.histogram(known.exit[known.cause > 0], [0, 2, 4, 6])[0].tolist()]
