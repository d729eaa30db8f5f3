"""A subject's observation terms under many draws, against SciPy's densities and a hazard in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from event_oracle import cohort
from scipy import special, stats

from longmix.design.events.hazards import survival_of
from longmix.fitting.prepare import prepare
from longmix.model.parameters import Parameters
from longmix.model.specification import Specification
from longmix.subject.lane_observations import Observations
from longmix.subject.lane_terms import log_density

LANES = 3


def any_draws(problem):
    rng = np.random.default_rng(1)
    values = [rng.uniform(0.1, 0.4, (LANES, *block.shape)) for block in problem.blocks]
    return Parameters.from_blocks(problem.model, problem.blocks, values)


def ordinal(y, eta, draws):
    cuts = np.cumsum([[-np.inf] * LANES, *np.zeros((3, LANES))], axis=0)
    cuts[1:] = np.zeros(LANES), np.exp(draws.others["gaps_0"][:, 0]), np.full(LANES, np.inf)
    level = y[:, 0].astype(int)
    return np.log(special.expit(cuts[level + 1] - eta) - special.expit(cuts[level] - eta))


DENSITIES = {
    "binomial": lambda y, eta, draws: stats.binom.logpmf(y, 2, special.expit(eta)),
    "poisson": lambda y, eta, draws: stats.poisson.logpmf(y, np.exp(eta)),
    "negbin": lambda y, eta, draws: stats.nbinom.logpmf(y, (a := draws.own(0)), a / (a + np.exp(eta))),
    "gamma": lambda y, eta, draws: stats.gamma.logpdf(y + 1, (a := draws.own(0)), scale=np.exp(eta) / a),
    "ordinal": ordinal,
}


@pytest.mark.parametrize("family", DENSITIES)
def test_each_family_with_an_offset(family):
    data = cohort(1, 12)
    data = data.assign(y=np.arange(len(data)) % 3, away=data["x"] / 10)
    data = data.assign(value=data["y"] + (family == "gamma"), rest=2 - data["y"])
    left = "cbind(y, rest)" if family == "binomial" else "value"
    problem = prepare(Specification.of(f"{left} ~ t + offset(away) + (1 + t | id)", family=family), data)
    draws, b = any_draws(problem), np.random.default_rng(2).normal(size=(2, LANES))
    observations = Observations(problem.panel, problem.model, draws)
    for i, (_, rows) in enumerate(data.groupby("id")):
        y, t, away = (rows[[name]].to_numpy() for name in ("y", "t", "away"))
        level, slope = draws.coefficients.T + b
        expected = DENSITIES[family](y, level + slope * t + away, draws).sum(axis=0)
        np.testing.assert_allclose(log_density(observations.of(i), b), expected, rtol=1e-8)


def test_competing_hazards_with_loadings_and_late_entry():
    data = cohort(2, 30)
    data = data.assign(entry=data["exit"] / 3 * (data["id"] % 2))
    events = [f"Surv(entry, exit, cause == '{cause}') ~ arm + value(x)" for cause in ("death", "graft")]
    options = {
        "event": events,
        "time": "t",
        "baseline": "piecewise",
        "baseline_knots": [],
        "structure": "scaled",
    }
    problem = prepare(Specification.of("y, x ~ t + (1 + t | id)", **options), data)
    known, b = problem.data.follow_up, np.random.default_rng(2).normal(size=(2, LANES))
    survival = survival_of(problem.design, problem.aliasing.kept, known, (0 * known.entry, known.entry), 1)
    draws = replace(any_draws(problem), loadings=np.array([[1, -0.5], [1, 0.2], [1, 0.7]]))
    observations = Observations(problem.panel, problem.model, draws, survival)
    level, slope = draws.coefficients.T[2:] + draws.loadings[:, 1] * b
    (gamma, alpha), (baseline,) = (
        np.array([draws.others[f"{name}_{c}"].T for c in range(2)]).transpose(1, 0, 2)
        for name in ("hazard", "baseline")
    )
    for i, one in enumerate(data.groupby("id").first().itertuples()):
        first, growth = baseline + gamma * one.arm + alpha * level, alpha * slope
        until_exit = (np.exp(first) * np.expm1(growth * one.exit) / growth).sum(axis=0)
        at_exit = np.array([one.cause == "death", one.cause == "graft"]) @ (first + growth * one.exit)
        np.testing.assert_allclose(log_density(observations.of(i), b), at_exit - until_exit, rtol=1e-7)
