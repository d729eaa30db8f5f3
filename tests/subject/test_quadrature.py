import numpy as np
import pytest
from scipy import special

from longmix.model.terms import SOFTPLUS
from longmix.subject.densities import coefficient_derivatives, derivatives
from longmix.subject.quadrature import correct, probabilities
from longmix.subject.rules import TRAPEZOID, Rule


@pytest.mark.parametrize("rule", [Rule(2, 3), Rule(2, 15), Rule(2, 48, TRAPEZOID)])
@pytest.mark.parametrize("lengths", [[3, 1], [2, 90, 700], [5000]])
def test_runs_of_any_length_give_the_sum_over_all_nodes_at_once(rule, lengths):
    rng, starts = np.random.default_rng(1), np.cumsum([0, *lengths])
    cells, (nodes, weights) = starts[-1], rule.nodes()
    z = rng.normal(size=(2, cells)) / np.sqrt(np.repeat(lengths, lengths))
    t, forms = rng.normal(size=cells), np.full(cells, SOFTPLUS, np.int8)
    terms = np.array([t, 0 * t, rng.integers(1, 4, cells)])
    f = derivatives(forms, terms, t)
    own = coefficient_derivatives(forms, terms, t, f, 1)
    logs, slopes, run = np.zeros(len(lengths)), np.zeros((4, cells)), (starts, z, forms, terms, t, f)
    correct(logs, slopes, np.arange(len(lengths)), *run, own, nodes, np.arange(2), weights)

    move, (f0, f1, f2, f3), trials = z.T @ nodes, f[:, :, None], terms[2, :, None]
    beyond = -trials * np.logaddexp(0, t[:, None] + move) - f0 - f1 * move - f2 * move**2 / 2
    rise = -trials * special.expit(t[:, None] + move) - f1 - f2 * move
    joint = weights + np.add.reduceat(beyond, starts[:-1])
    posterior = special.softmax(joint, axis=1)
    by_node = [rise - f3 * move**2 / 2, rise * nodes[0], rise * nodes[1], beyond / trials]
    np.testing.assert_allclose(logs, special.logsumexp(joint, axis=1), atol=1e-9)
    np.testing.assert_allclose(slopes, (by_node * posterior.repeat(lengths, axis=0)).sum(axis=2), atol=1e-9)
    np.testing.assert_allclose(probabilities(*run, nodes, weights), posterior, atol=1e-9)
