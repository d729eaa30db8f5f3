import numpy as np
import pandas as pd

import longmix
from longmix.likelihood.marginal.search import Search


def test_a_regular_schedule_needs_one_start(monkeypatch):
    """Every eighth of these rows is a first visit, which would say nothing of a slope."""
    rng, subject, starts, optimise = np.random.default_rng(0), np.arange(40_000) // 8, [], Search.optimise
    t = np.arange(40_000) % 8 + rng.uniform(0, 0.5, 40_000)
    level, slope = rng.normal(size=(2, 5000))[:, subject]
    data = pd.DataFrame({"id": subject, "t": t, "y": rng.poisson(np.exp(level / 2 + slope * t / 10))})
    monkeypatch.setattr(Search, "optimise", lambda *given: starts.append(given) or optimise(*given))
    assert longmix.fit("y ~ t + (1 + t | id)", data, family="poisson", quadrature=1).converged
    assert len(starts) == 1


def test_rules_that_are_raised_twice_before_a_step_reach_the_maximum_of_a_fine_grid():
    rng, subject, t = np.random.default_rng(0), np.arange(16_000) // 8, np.arange(16_000) % 8 / 2
    level, slope = rng.normal(size=(2, 2000))[:, subject]
    data = pd.DataFrame({"id": subject, "t": t, "y": 1 * (level + slope * t / 3 > rng.logistic(size=16_000))})
    default, fine = (
        longmix.fit("y ~ t + (1 + t | id)", data, family="binomial", quadrature=q) for q in (None, 25)
    )
    gaps = (default.coefficients["estimate"] - fine.coefficients["estimate"]) / fine.coefficients["se"]
    assert default.converged and abs(default.loglik - fine.loglik) < 0.03 and gaps.abs().max() < 0.015
