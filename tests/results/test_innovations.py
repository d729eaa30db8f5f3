"""Normal scores along a process: exact where the filter is, and standard normal and independent elsewhere."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from known_draws import with_distributions
from scipy import stats

from longmix.fitting.prepare import prepare
from longmix.model.parameters import Level, Parameters
from longmix.model.simulate import draw_residuals
from longmix.model.skew_t import covariance
from longmix.model.specification import Specification
from longmix.model.state_space import StateSpace
from longmix.results.innovations import normal_scores

SUBJECTS, VISITS = 600, 8


def drawn(process, skew=0.0, df=np.inf, tails="visit"):
    rng = np.random.default_rng(3)
    size = SUBJECTS * VISITS
    table = pd.DataFrame(
        {"id": np.arange(size) // VISITS, "t": 4 * rng.random(size), "y": rng.normal(size=size)}
    )
    table = table.assign(n=rng.integers(1, 4, size))[rng.random(size) < 0.9]
    problem = prepare(Specification.of(f"y ~ 1 + {process}(t | id)", weights="n"), table)
    shape = {(False, False): "normal", (True, False): "skew-normal", (True, True): "skew-t"}[
        skew != 0, df < np.inf
    ]
    problem = with_distributions(problem, residuals=shape, tails=tails)
    others = {f"{process}_variance_0": np.array([0.8]), "ou_rate_0": np.array([0.7])}
    level = Level(np.array([[0.2]]), np.array([skew]), np.array([df]))
    point = Parameters(
        np.zeros(1), Level.normal(np.zeros((0, 0))), level, np.ones(1), np.full(1, np.nan), others
    )
    return problem, point, draw_residuals(problem.panel, problem.model, point, rng)[0], rng


def neighbours(panel, values):
    order = np.lexsort((panel.time, panel.subject_of_row))
    within = np.diff(panel.subject_of_row) == 0
    return np.corrcoef(values[order][1:][within], values[order][:-1][within])[0, 1]


@pytest.mark.parametrize("process", ["ou", "brownian", "ibm"])
def test_with_normal_residuals_they_are_the_kalman_filters_innovations(process):
    problem, point, gaps, rng = drawn(process)
    space = StateSpace.of(problem.model.layout.residuals, problem.panel)
    scores = normal_scores(problem.panel, problem.model, point, 0, gaps, rng)
    np.testing.assert_allclose(
        scores[space.row], space.whiten(point.arrays, gaps[space.row, None])[:, 0], atol=1e-6
    )


@pytest.mark.parametrize(
    ("process", "df", "tails", "limit"),
    [("ou", 3.0, "visit", -np.inf), ("ibm", np.inf, "visit", -0.7), ("ou", 5.0, "subject", -1.0)],
)
def test_they_are_independent_and_standard_normal(process, df, tails, limit):
    problem, point, gaps, rng = drawn(process, 1.2, df, tails)
    panel = replace(problem.panel, sides=-1.0 * (gaps < limit)[None])
    scores = normal_scores(panel, problem.model, point, 0, gaps.clip(limit), rng)
    assert stats.kstest(scores, "norm").pvalue > 0.01
    assert abs(stats.skew(scores)) < 0.12 and abs(stats.kurtosis(scores)) < 0.25
    assert abs(neighbours(panel, scores)) < 0.05 < neighbours(panel, gaps)


def test_residuals_keep_their_skew_and_tails_beside_a_process():
    problem, point, gaps, _ = drawn("ou", 2.0, 12.0)
    variances = 0.8 + covariance(point.residuals, [(0,)])[0, 0] / problem.panel.weights
    assert np.mean(gaps**2 / variances) == pytest.approx(1, abs=0.08)
    assert stats.skew(gaps) > 0.4
