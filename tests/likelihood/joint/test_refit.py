"""A refit to reweighted subjects against the fit to their copies."""

import numpy as np
import pandas as pd
import pytest

import longmix

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
N = 80


def cohort(seed):
    """The hazard ignores the slopes, so a few nodes do for the fit. In some resamples it follows them steeply."""
    rng = np.random.default_rng(seed)
    who, t, b = np.repeat(np.arange(N), 5), np.tile(np.arange(5.0), N), rng.normal(size=(2, N))
    exits = (0.7 + rng.exponential(8 * np.exp(-0.6 * b[0])))[who]
    y = b[0, who] + 0.35 * b[1, who] * t + rng.normal(size=5 * N)
    table = pd.DataFrame({"id": who, "t": t, "y": y, "exit": exits.clip(max=6), "died": (exits < 6) * 1})
    return table.query("t < exit")


def fitted(table):
    event = "Surv(exit, died) ~ value(y) + slope(y)"
    return longmix.fit("y ~ t + (1 + t | id)", table, event=event, time="t", baseline="weibull").estimate


@pytest.mark.parametrize(("seed", "resample"), [(4, 3), (7, 3)])
def test_a_resample_gets_the_rules_that_its_own_estimates_need(seed, resample):
    table, drawn = cohort(seed), np.random.default_rng(resample).integers(0, N, N)
    copies = fitted(pd.concat([table[table.id == i].assign(id=j) for j, i in enumerate(drawn)]))
    found = fitted(table).solution.refit(np.bincount(drawn, minlength=N).astype(float))
    errors = np.linalg.norm(copies.optimum.errors.others["hazard_0"], axis=0)
    assert copies.converged
    assert (found.others["hazard_0"] - copies.point.others["hazard_0"]) / errors == pytest.approx(0, abs=0.01)
