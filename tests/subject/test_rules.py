import numpy as np
import pytest
from scipy import integrate, special, stats

from longmix.subject.rules import TRAPEZOID, Quadrature, ladder


@pytest.mark.parametrize("dimensions", [1, 2, 4, 6, 12])
def test_every_rule_has_the_normals_first_moments(dimensions):
    for rule in ladder(dimensions)[1:8]:
        nodes, logs = rule.nodes()
        weights = np.exp(logs)
        assert weights.sum() == pytest.approx(1)
        np.testing.assert_allclose(nodes @ weights, 0, atol=1e-12)
        np.testing.assert_allclose(
            nodes * weights @ nodes.T, np.eye(dimensions), atol=1e-5 if rule.kind == TRAPEZOID else 1e-10
        )


@pytest.mark.parametrize(
    ("dimensions", "direction"), [(1, [1.0]), (2, [1.0, 0.0]), (2, [0.0, 1.0]), (2, [0.6, 0.8])]
)
@pytest.mark.parametrize("sharpness", [2.0, 20.0, 200.0])
def test_a_rule_whose_spacing_resolves_a_step_integrates_it(dimensions, direction, sharpness):
    rule = next(rule for rule in ladder(dimensions) if rule.spacing * sharpness < 2.5)
    nodes, logs = rule.nodes()
    for place in np.linspace(-2, 2, 7) + 0.01:

        def step(x, place=place):
            return special.expit(sharpness * (x - place))

        exact = integrate.quad(lambda x: step(x) * stats.norm.pdf(x), -9, 9, points=[place])[0]
        assert step(direction @ nodes) @ np.exp(logs) == pytest.approx(exact, abs=1e-3)


@pytest.mark.parametrize("dimensions", [2, 3, 4])
def test_a_default_grid_without_its_corners_keeps_the_normal_moments(dimensions):
    rules = ladder(dimensions)
    nodes, logs = Quadrature(rules, np.zeros(1, int), [[0]], guided=True).nodes(4)
    assert len(logs) < rules[4].size
    moments = [nodes[0] ** 0, nodes[0], nodes[0] ** 2, nodes[0] ** 4, nodes[0] ** 2 * nodes[1] ** 2]
    assert np.exp(logs) @ np.transpose(moments) == pytest.approx([1, 0, 1, 3, 1], abs=2e-4)
