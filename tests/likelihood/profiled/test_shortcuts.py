"""What makes searches and replicates quick, against dense matrices and against the long way."""

import numpy as np
import pytest
from dense import Dense, cohort
from numpy.testing import assert_allclose

from longmix.likelihood import parameterise
from longmix.likelihood.profiled import search, solve
from longmix.likelihood.profiled.fixed_coefficients import at_fixed_coefficients
from longmix.likelihood.profiled.influence import subject_gradients
from longmix.likelihood.profiled.starts import neutral
from longmix.model.specification import STRUCTURES


def dense_deviances(solution, dense, observed):
    """Each subject's, at the solution's coefficients and at an observed covariance in standard units."""
    standard, width = solution.summary.standard, solution.summary.stacking.width
    basis = np.zeros((width, width))
    basis[:2, :2], basis[2:, 2:] = (s * own for s, own in zip(standard.scales, standard.random, strict=True))
    residual = observed[width:, width:] * np.outer(standard.scales, standard.scales)
    covariances = dense.covariances(basis @ observed[:width, :width] @ basis.T, residual)
    misfits = [y - x @ solution.optimum.parameters.coefficients for y, x, *_ in dense.subjects]
    pairs = zip(misfits, covariances, strict=True)
    return np.array([np.linalg.slogdet(v)[1] + r @ np.linalg.solve(v, r) for r, v in pairs])


def observed_at(deviance, point):
    spread = parameterise.spread(deviance.parameterisation, point)
    return spread.T @ spread + np.diag([0] * 4 + [deviance.floor] * 2)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_deviance_at_fixed_coefficients(structure):
    panel, layout = cohort(3, structure)
    solution = solve(panel, layout, True)
    deviance, state = solution.optima[0].deviance, solution.optima[0].state
    points = [state.point, neutral(deviance.parameterisation, solution.summary.standard.loadings)]
    ours = [at_fixed_coefficients(deviance, state).at(point).deviance for point in points]
    theirs = [dense_deviances(solution, Dense(panel), observed_at(deviance, p)).sum() for p in points]
    assert_allclose(np.diff(ours), np.diff(theirs), rtol=1e-9)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("correlated", [True, False])
def test_each_subjects_gradient(structure, correlated):
    panel, layout = cohort(4, structure, correlated=correlated)
    solution, dense = solve(panel, layout, True), Dense(panel)
    deviance, state = solution.optima[0].deviance, solution.optima[0].state
    observed, expected = observed_at(deviance, state.point), []
    for a, b in deviance.parameterisation.entries:
        step = np.zeros_like(observed)
        step[a, b] = step[b, a] = 1e-6
        up, down = (dense_deviances(solution, dense, observed + h) for h in (step, -step))
        expected.append((up - down) / 2e-6)
    assert_allclose(subject_gradients(solution.summary, deviance, state).T, expected, atol=1e-5)


@pytest.mark.parametrize("structure", ["shared", "scaled"])
def test_fixed_coefficients_find_every_optimum_of_the_long_search(structure, monkeypatch):
    panel, layout = cohort(5, structure, outcomes=3, subjects=5000, correlated=False)
    unrelated = 12 * np.random.default_rng(0).normal(size=(3, 5000))  # the effects may follow any outcome
    panel.y[:] += unrelated[:, panel.subject_of_row]
    verdicts, judge = [], search.is_faithful
    monkeypatch.setattr(search, "is_faithful", lambda *given: verdicts.append(judge(*given)) or verdicts[-1])
    quick = solve(panel, layout, True).optima
    assert sum(verdicts) > len(verdicts) / 2 > 1  # the shortcut was taken
    monkeypatch.setattr(search, "can_fix_coefficients", lambda deviance: False)
    direct = solve(panel, layout, True).optima
    assert len(direct) > 1
    assert_allclose([p.state.deviance for p in quick], [p.state.deviance for p in direct], atol=1e-4)


def test_a_straight_move_follows_the_tangent_of_the_effects_covariance():
    best = solve(*cohort(4, subjects=200), True).optima[0]
    parameterisation, point = best.deviance.parameterisation, best.state.point
    step = np.random.default_rng(0).normal(0, 0.02, len(point.free))
    start, up, down, curved = (
        (factor := parameterise.move(parameterisation, point, share * step).factor) @ factor.T
        for share in (0, 1e-4, -1e-4, 1)
    )
    factor = parameterise.move_straight(parameterisation, point, step).factor
    assert_allclose((factor @ factor.T)[:4, :4], (start + (up - down) / 2e-4)[:4, :4], atol=1e-9)
    assert_allclose((factor @ factor.T)[4:, 4:], curved[4:, 4:], atol=1e-12)
