"""The serial engine against full matrices: its likelihood, its derivatives, and each kind of inference."""

import numpy as np
import pytest
import serial_oracle as oracle
from scipy.linalg import block_diag

from longmix.likelihood.serial import filtered
from longmix.likelihood.serial.solution import solve
from longmix.model.visits import VISIT_STRUCTURES

ONE, BOTH = ("1",), ("1", "t")
CASES = {
    **{name: ([name], {}) for name in VISIT_STRUCTURES},
    "us by arm, weighted": (["us"], {"grouped": True, "weights": True}),
    "toeph by arm, two outcomes": (["toeph"], {"grouped": True, "outcomes": 2}),
    "cs, spread": (["cs"], {"spread": True}),
    "ar1, slope": (["ar1"], {"random": BOTH, "n": 120}),
    "ar1 by arm, two outcomes": (["ar1"], {"random": ONE, "grouped": True, "outcomes": 2}),
    "sp_exp": (["sp_exp"], {"spread": True}),
    "sp_exp by arm": (["sp_exp"], {"random": BOTH, "grouped": True, "weights": True}),
    "spread": ([], {"random": BOTH, "spread": True}),
    "spread, two outcomes": ([], {"random": ONE, "spread": True, "outcomes": 2, "structure": "scaled"}),
    "ou": (["ou"], {"weights": True}),
    "brownian, two outcomes": (["brownian"], {"random": ONE, "outcomes": 2, "spread": True}),
    "ibm and ou": (["ibm", "ou"], {"n": 150}),
}


@pytest.fixture(params=CASES, scope="module")
def case(request):
    terms, options = CASES[request.param]
    panel, layout = oracle.cohort(terms, **options)
    reml = list(CASES).index(request.param) % 4 != 1
    return panel, layout, reml, solve(panel, layout, reml, ["y", "w"])


def moved(optimum, step):
    """The values at a step along the errors."""
    return {
        name: own + np.tensordot(step, optimum.errors.arrays[name], 1)
        for name, own in optimum.parameters.arrays.items()
    }


def variance_directions(optimum):
    return np.eye(len(optimum.errors.coefficients))[len(optimum.parameters.coefficients) :]


def test_the_likelihood_and_coefficients_are_the_dense_ones(case):
    panel, layout, reml, solution = case
    optimum = solution.optimum
    loglik, beta, covariance = oracle.fit(panel, layout, optimum.parameters.arrays, reml)
    assert optimum.converged and optimum.loglik == pytest.approx(loglik, abs=1e-4)
    assert optimum.parameters.coefficients == pytest.approx(beta, rel=1e-5)
    assert optimum.covariance == pytest.approx(covariance, rel=1e-4, abs=1e-8)


def test_it_is_a_maximum_with_the_curvature_that_its_errors_state(case):
    panel, layout, reml, solution = case
    optimum, h = solution.optimum, 2e-3
    directions = variance_directions(optimum)
    steps = np.random.default_rng(0).normal(size=(3, len(directions))) @ directions
    centre = oracle.fit(panel, layout, optimum.parameters.arrays, reml)[0]
    for step in steps / np.linalg.norm(steps, axis=1)[:, None]:
        up, down = (oracle.fit(panel, layout, moved(optimum, sign * h * step), reml)[0] for sign in (1, -1))
        assert (up - down) / (2 * h) == pytest.approx(0, abs=1e-3)
        if not solution.optima[0].settled[0].any():  # along a boundary, a straight line leaves it
            assert (up + down - 2 * centre) / h**2 == pytest.approx(-1, rel=5e-3)


def test_kenward_roger_and_robust_errors_are_their_dense_definitions(case):
    panel, layout, _, solution = case
    optimum, h = solution.optimum, 1e-5
    ys, xs, vs = zip(*oracle.subjects(panel, layout, optimum.parameters.arrays), strict=True)
    x, precision, phi = np.vstack(xs), block_diag(*map(np.linalg.inv, vs)), optimum.covariance
    solved, bias, spreads = precision @ x, 0, []
    for step in variance_directions(optimum):
        up, down = (
            block_diag(*(v for *_, v in oracle.subjects(panel, layout, moved(optimum, s * step))))
            for s in (h, -h)
        )
        change = (up - down) / (2 * h) @ solved
        first = solved.T @ change
        bias = bias + change.T @ precision @ change - first @ phi @ first
        spreads.append((phi @ first @ phi).diagonal())
    inference = solution.infer("kenward-roger")
    assert inference.covariance - phi == pytest.approx(2 * phi @ bias @ phi, rel=1e-3, abs=1e-7)
    df = 2 * phi.diagonal() ** 2 / np.square(spreads).sum(axis=0)
    assert inference.errors(np.eye(len(phi)))[1] == pytest.approx(df, rel=1e-3)
    meat = 0
    for y, own, v in zip(ys, xs, vs, strict=True):
        root = np.linalg.inv(np.linalg.cholesky(v))
        sizes, vectors = np.linalg.eigh(np.eye(len(y)) - root @ own @ phi @ own.T @ root.T)
        score = (
            own.T
            @ root.T
            @ (vectors / np.sqrt(sizes))
            @ vectors.T
            @ root
            @ (y - own @ optimum.parameters.coefficients)
        )
        meat = meat + np.outer(score, score)
    assert solution.infer("robust").covariance == pytest.approx(phi @ meat @ phi, rel=1e-3, abs=1e-7)


def test_a_refit_is_the_fit_to_the_repeated_subjects(case):
    panel, layout, reml, solution = case
    weights = np.random.default_rng(1).choice([0, 1, 1, 1, 1, 2], panel.n_subjects)
    own = [np.arange(*panel.starts[i : i + 2]) for i in np.repeat(np.arange(len(weights)), weights)]
    again = solve(
        panel.take(np.concatenate(own), np.cumsum([0, *map(len, own)])), layout, reml, ["y", "w"]
    ).optimum
    found = solution.refit(weights.astype(float))
    assert oracle.fit(panel, layout, found.arrays, reml, weights)[0] == pytest.approx(again.loglik, abs=5e-3)


def test_a_visit_whose_variance_the_random_intercept_takes_is_on_the_boundary():
    panel, layout = oracle.cohort(["ar1h"], random=ONE)
    optimum = solve(panel, layout, True, ["y"]).optimum
    values = optimum.parameters.arrays
    assert optimum.converged and values["visit_variance_0"].min() == 0
    loglik, beta, _ = oracle.fit(panel, layout, values, True)
    assert optimum.loglik == pytest.approx(loglik, abs=1e-4)
    assert optimum.parameters.coefficients == pytest.approx(beta, rel=1e-4)
    lifted = np.maximum(values["visit_variance_0"], 1e-4)
    assert oracle.fit(panel, layout, values | {"visit_variance_0": lifted}, True)[0] < loglik


@pytest.mark.parametrize("lacking", [slice(30), slice(-30, None)])
def test_the_spread_of_an_outcome_that_a_whole_share_of_subjects_lacks(lacking, monkeypatch):
    monkeypatch.setattr(filtered, "_SHARE_VALUES", 2**12)
    panel, layout = oracle.cohort([], random=ONE, spread=True, outcomes=2, n=90)
    panel.y[1, np.isin(panel.subject_of_row, np.arange(90)[lacking])] = np.nan
    solution = solve(panel, layout, True, ["y", "w"])
    assert any(not share.space.outcome.any() for share in solution.deviance.shares)
    optimum = solution.optimum
    assert optimum.converged
    for step in 0.01 * variance_directions(optimum):
        up, down = (oracle.fit(panel, layout, moved(optimum, sign * step), True)[0] for sign in (1, -1))
        assert (up - down) / 0.02 == pytest.approx(0, abs=1e-3)
