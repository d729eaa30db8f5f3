"""The factored sums, against the sums taken entry by entry and against the dense likelihood."""

import numpy as np
import pytest
from dense import Dense, cohort
from numpy.testing import assert_allclose

from longmix.likelihood.profiled import solve
from longmix.likelihood.profiled.derivatives import derivative_sums
from longmix.likelihood.profiled.many_outcomes import factored_sums, is_quicker
from longmix.model.precision import precision_changes


@pytest.mark.parametrize("structure", ["separate", "independent", "shared"])
@pytest.mark.parametrize("correlated", [True, False])
@pytest.mark.parametrize("terms", [[["1"]], [["1", "t"]], [["t"]]])
def test_both_ways_give_the_same_sums(structure, correlated, terms):
    solution = solve(*cohort(1, structure, outcomes=3, correlated=correlated, terms=terms), True)
    (effects, residuals), state = solution.optima[0].deviance.entries, solution.optima[0].state
    subjects = solution.summary.subjects(np.random.default_rng(0).integers(3, size=30).astype(float))
    at = (subjects, state.spread, state.precision, state.whiten, effects)
    expected = derivative_sums(*at, precision_changes(state.precision, residuals))
    found = factored_sums(*at, residuals)
    for own, theirs in zip(found, expected, strict=True):
        assert_allclose(own, theirs, atol=1e-9 * np.abs(theirs).max())


def test_ten_outcomes_reach_the_dense_likelihoods_maximum():
    panel, layout = cohort(2, outcomes=10, subjects=120, missing=0.0)
    solution, dense = solve(panel, layout, True), Dense(panel)
    best, optimum = solution.optima[0], solution.optimum
    assert is_quicker(best.deviance.subjects, len(best.deviance.entries[1]))
    assert optimum.converged
    assert optimum.loglik == pytest.approx(dense.at(layout, optimum.parameters, True)[0], abs=1e-6)
    _, hessian, scale = best.minimum.expansion
    for step in 1e-3 * np.random.default_rng(0).normal(size=(3, len(scale))) / scale:
        rise = sum(best.deviance.move(best.state, sign * step).deviance - best.value for sign in (1, -1))
        assert rise == pytest.approx(step @ hessian @ step, rel=1e-3)
