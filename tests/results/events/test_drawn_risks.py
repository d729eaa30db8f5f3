"""A posterior's risk and its interval, against quadrature under each of its draws."""

import numpy as np
import pandas as pd
import pytest
from event_oracle import cohort
from scipy import special, stats

import longmix


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_the_interval_is_that_of_the_draws_own_risks():
    data = cohort(3, 80).assign(entry=lambda rows: 0.3 * rows["exit"] * (rows["id"] % 2))
    model = {"event": "Surv(entry, exit, died) ~ value(y)", "baseline": "piecewise", "baseline_knots": []}
    run = {"residuals": "normal", "chains": 2, "warmup": 200, "draws": 250, "seed": 1, "progress": False}
    posterior = longmix.sample("y ~ t + (1 | id)", data, time="t", **model, **run)
    past, drawn = pd.DataFrame({"id": "new", "t": [0, 1], "y": [8.0, 7.0]}), posterior.estimate.pooled
    (first, slope), alpha = drawn.coefficients.T[..., None], drawn.others["hazard_0"]
    level = first + np.sqrt(drawn.effects.scale[:, 0]) * (z := np.linspace(-7, 7, 701))

    def cumulative(t):
        return np.exp(drawn.others["baseline_0"] + alpha * level) * special.exprel(alpha * slope * t) * t

    sd = np.sqrt(drawn.residuals.scale[:, 0])
    logs = stats.norm.logpdf(z) + stats.norm.logpdf(8, level, sd) + stats.norm.logpdf(7, level + slope, sd)
    risks = (
        special.softmax(logs - cumulative(1.5), axis=1) * -np.expm1(cumulative(1.5) - cumulative(2.5))
    ).sum(axis=1)
    found = posterior.risk(past, start=1.5, horizon=1).iloc[0]
    assert found["probability"] == pytest.approx(risks.mean(), abs=0.001)
    assert [found["lower"], found["upper"]] == pytest.approx(np.quantile(risks, [0.025, 0.975]), abs=0.005)
