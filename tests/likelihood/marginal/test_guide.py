"""The guide that places the nodes for extra zeros, and for walls under scattered nodes."""

from dataclasses import replace

import numpy as np
import pytest
from likelihood.marginal import hard_further
from likelihood.marginal.oracle import cohort, inflated, loglik

import longmix
from longmix.likelihood import parameterise
from longmix.likelihood.marginal.accuracy import blurs_at
from longmix.subject.rules import ladder

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")


def fitted(families, random="1", terms="~ 1", quadrature=None, **choices):
    formula, options = inflated(families, random, terms)
    data = cohort(1, families, **choices)
    return longmix.fit(formula, data, inference="wald", quadrature=quadrature, **options).estimate


def at_level(deviance, level, coordinates):
    """With one rung of the ladder for every subject, and the guides that it would have there."""
    rules, levels = ladder(deviance.quadrature.finest.dimensions), np.full(len(deviance.weights), level)
    deviance = replace(
        deviance, quadrature=replace(deviance.quadrature, rules=rules, levels=levels, guided=True)
    )
    blurs = blurs_at(deviance, deviance.at(coordinates))
    return replace(deviance, quadrature=replace(deviance.quadrature, blurs=blurs))


@pytest.mark.parametrize(
    "families", [["zero poisson", "zero negbin", "binomial"], ["ordinal", "negbin", "poisson"]]
)
def test_the_gradient_follows_the_guide(families):
    best = fitted(families, terms="~ t", quadrature=1, subjects=20, visits=4, sd=2.0).solution.best
    steps = 1e-5 * np.eye(len(best.hessian))
    position = best.state.coordinates.moved(np.random.default_rng(0).normal(0, 0.1, len(steps)))
    for level in (0, 1, 5):
        at = at_level(best.deviance, level, position).at
        slopes = [(at(position.moved(h)).deviance - at(position.moved(-h)).deviance) / 2e-5 for h in steps]
        np.testing.assert_allclose(at(position).gradient, slopes, rtol=1e-5, atol=1e-5)
    assert at(position).integral.laplace.guide


def test_the_pilots_deviance_is_smooth_where_laplaces_changes_its_mode():
    best = fitted(["zero poisson"], subjects=60, visits=3, sd=2.0, zeros=0.7).solution.best
    guided = at_level(best.deviance, 0, best.state.coordinates)
    plain = replace(guided, quadrature=replace(guided.quadrature, guided=False))
    way = (
        np.eye(len(best.hessian))[0] - np.eye(len(best.hessian))[-1] / 2
    )  # higher counts, and fewer extra zeros
    line = [best.state.coordinates.moved(x * way) for x in np.linspace(4, 10, 300)]
    smooth, rough = (np.abs(np.diff([own.at(x).deviance for x in line], 3)).max() for own in (guided, plain))
    assert smooth < 1e-3 < rough


@pytest.mark.parametrize("visits", [12, 400])
def test_long_series_with_extra_zeros_equal_brute_force(visits):
    estimate = fitted(["zero poisson"], subjects=8, visits=visits, sd=1.5)
    expected = loglik(estimate.panel, estimate.model.layout, estimate.point, 2001)
    assert estimate.converged and estimate.optimum.loglik == pytest.approx(expected, abs=0.01)


def test_scattered_nodes_reach_the_open_side_of_a_wall():
    """With vast effects, only a high one gives a subject nothing but events. Apart, each outcome has a fine grid."""
    families = ["binomial"] * 3
    formula, options = inflated(families)
    data = cohort(1, families, subjects=12)
    data.loc[data.id < 4, ["y0", "y1"]] = 1
    together, apart = (
        longmix.fit(formula, data, structure=own, quadrature=1, **options).estimate.solution.best
        for own in ("separate", "independent")
    )
    logliks = []
    for best, level in ((together, 6), (apart, 12)):
        covariance = np.diag([1e5] * 3 + [1.0] * 3)
        point = parameterise.locate(best.deviance.parameterisation, covariance, np.ones(3))
        position = best.state.coordinates._replace(point=point, coefficients=np.tile([-200.0, 0, 0], 3))
        logliks.append(at_level(best.deviance, level, position).at(position).logliks)
    np.testing.assert_allclose(*logliks, atol=0.01)


def test_two_counts_with_mostly_extra_zeros_and_random_slopes():
    verdict, detail = hard_further.attempt(200_246, restarts=0)
    assert verdict == "converged", detail
