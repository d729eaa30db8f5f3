import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from assays import markers, reported
from building import prepare
from likelihood.marginal import hard, hard_censored
from likelihood.marginal.oracle import loglik, posterior_on_grid
from scipy import integrate, special, stats

import longmix
from longmix.errors import DataError, ModelError
from longmix.likelihood.marginal import solve
from longmix.model.terms import LOG_PHI
from longmix.subject.densities import FIRST, derivatives
from longmix.subject.draws import draw_effects
from longmix.subject.observations import integrated
from longmix.subject.rules import GAUSS_HERMITE, QUASI_MONTE_CARLO, Quadrature, Rule

ONE, TWO = "y ~ arm + t + (1 | id)", "y, w ~ arm + t + (1 | id)"


def cohort(seed=1, apart=False, **options):
    """y has limits on both sides, and the lower one differs by row. `apart` censors w only where y is measured."""
    data, rng = markers(seed, **options), np.random.default_rng(seed)
    lower = rng.choice([1.0, 1.6], len(data))
    limit = np.where(data.y.between(lower, 3.5) | (not apart), 1.2, -np.inf)
    return data.assign(
        y=reported(data.y, lower, 3.5),
        w=reported(data.w.mask(rng.random(len(data)) < 0.15), limit),
        e=reported(np.exp(data.y), 3.0),
        v=data.w + rng.normal(size=len(data)),
        high=rng.binomial(1, special.expit(data.w - 2)),
        n=rng.integers(1, 4, len(data)),
    )


def test_the_form_holds_far_into_both_tails():
    u = np.array([-1e5, -300, -41, -39, -8, -1, 0, 2, 9, 50])
    terms = np.zeros((FIRST + 2, len(u)))
    terms[FIRST:] = -2.0
    f = derivatives(np.full(len(u), LOG_PHI, np.int8), terms, u / -2) / (-2.0) ** np.arange(4)[:, None]
    np.testing.assert_allclose(f[0], special.log_ndtr(u), rtol=1e-10, atol=1e-12)
    for j, at in enumerate(u[:-2]):  # the further derivatives are cumulants of a truncated normal
        width = max(-at, 1.0)
        x = np.linspace(0, 40 / width, 40_001)
        m = integrate.simpson(x ** np.arange(4)[:, None] * np.exp(at * x - x * x / 2), x=x)
        m /= m[0]
        expected = m[1] - at, m[2] - m[1] ** 2 - 1, m[3] - 3 * m[1] * m[2] + 2 * m[1] ** 3
        np.testing.assert_allclose(f[1:, j], expected, rtol=1e-6, atol=2e-7)


MODELS = [
    ("y ~ arm + t + (1 + t | id)", {}),
    ("e ~ t + offset(arm / 2) + (1 | id)", {"family": "lognormal"}),
    (
        "e, w ~ t + offset(arm / 2) + (1 | id)",
        {"family": {"e": "lognormal"}, "weights": "n", "correlated_residuals": False},
    ),
    ("e, v ~ t + offset(arm / 2) + (1 | id)", {"family": {"e": "lognormal"}, "weights": "n"}),
    *((TWO, {"structure": own}) for own in ("separate", "independent")),
    (TWO, {"structure": "independent", "correlated_residuals": False}),
    ("y, high, w, v ~ t + (1 | id)", {"family": {"high": "binomial"}, "structure": "scaled"}),
    ("high, y ~ t + (1 | id)", {"family": {"high": "binomial"}, "structure": "independent"}),
]


def posed(formula, options, subjects=20):
    apart = options.get("correlated_residuals", True)
    return prepare(formula, cohort(subjects=subjects, apart=apart, slope_sd=0.5), **options)


@pytest.mark.parametrize(("formula", "options"), MODELS)
def test_the_likelihood_equals_brute_force(formula, options):
    p = posed(formula, options)
    optimum = solve(p.panel, p.model.layout, 35).optimum
    assert optimum.converged
    points = 91 if p.model.layout.n_effects > 1 else 401
    assert optimum.loglik == pytest.approx(
        loglik(p.panel, p.model.layout, optimum.parameters, points), abs=1e-4
    )
    default = solve(p.panel, p.model.layout).optimum
    gap = default.parameters.coefficients - optimum.parameters.coefficients
    assert default.converged and np.abs(gap / np.sqrt(optimum.covariance.diagonal())).max() < 0.03


@pytest.mark.parametrize("structure", ["separate", "shared", "scaled", "independent"])
@pytest.mark.parametrize(("points", "correlated"), [(1, True), (2, False), (2, True), (64, True)])
def test_the_gradient_is_exact(structure, points, correlated):
    formulas = ["y, w ~ t + (1 + t | id)", "v, high ~ arm + (1 + t | id)"]
    options = {"structure": structure, "correlated_residuals": correlated, "family": {"high": "binomial"}}
    p, rng = posed(formulas, options | {"weights": "n"}, 30), np.random.default_rng(0)
    best, groups = solve(p.panel, p.model.layout, 1).best, integrated(p.model.layout, p.panel)
    rule = Rule(len(groups[0]), points, GAUSS_HERMITE if points < 64 else QUASI_MONTE_CARLO)
    deviance = replace(best.deviance, quadrature=Quadrature.uniform(rule, groups, 30))
    position = best.state.coordinates.moved(0.05 * rng.normal(size=len(best.hessian)))
    steps = 1e-5 * np.eye(len(best.hessian))
    slopes = [
        deviance.at(position.moved(h)).deviance - deviance.at(position.moved(-h)).deviance for h in steps
    ]
    np.testing.assert_allclose(deviance.at(position).gradient, np.array(slopes) / 2e-5, rtol=1e-5, atol=1e-4)


def test_a_subjects_probability_is_that_of_a_multivariate_normal():
    """With no integral over effects: the measured values' density, times the others' orthant given them."""
    fit = longmix.fit(TWO, cohort(apart=True, subjects=12, visits=3), quadrature=40)
    panel, point, total = fit.estimate.panel, fit.estimate.point, 0.0
    whole = np.kron(point.effects.scale, np.ones((3, 3))) + np.kron(point.residuals.scale, np.eye(3))
    gaps = panel.y - point.coefficients.reshape(2, -1) @ panel.x[panel.fixed[0]]
    for rows in np.arange(36).reshape(12, 3):
        gap, side = gaps[:, rows].ravel(), panel.sides[:, rows].ravel()
        a, b = np.flatnonzero((side == 0) & ~np.isnan(gap)), np.flatnonzero(side)
        slopes = np.linalg.solve(whole[np.ix_(a, a)], whole[np.ix_(a, b)]).T
        total += stats.multivariate_normal.logpdf(gap[a], cov=whole[np.ix_(a, a)]) if len(a) else 0.0
        if len(b):
            left = (whole[np.ix_(b, b)] - slopes @ whole[np.ix_(a, b)]) * np.outer(side[b], side[b])
            total += stats.multivariate_normal.logcdf(side[b] * (slopes @ gap[a] - gap[b]), cov=left)
    assert fit.loglik == pytest.approx(total, abs=5e-3)


def test_a_limit_that_rules_nothing_out_is_a_missing_value():
    data = markers(2)
    vague = longmix.fit(TWO, data.assign(y=data.y.astype(object).mask(data.index % 9 == 0, "<30")))
    missing = longmix.fit(TWO, data.assign(y=data.y.mask(data.index % 9 == 0)), method="ml")
    assert vague.loglik == pytest.approx(missing.loglik, abs=1e-6)
    np.testing.assert_allclose(vague.coefficients.estimate, missing.coefficients.estimate, atol=1e-4)
    assert vague.n_observations == 400


def test_mirrored_and_rescaled_values_give_the_same_fit():
    data = markers(3)
    below = longmix.fit(ONE, data.assign(y=reported(data.y, 1.5)))
    above = longmix.fit(ONE, data.assign(y=reported(-1e6 * data.y, upper=-1.5e6)))
    np.testing.assert_allclose(above.coefficients.estimate, -1e6 * below.coefficients.estimate, rtol=1e-5)
    assert above.loglik == pytest.approx(below.loglik - (data.y >= 1.5).sum() * np.log(1e6), abs=1e-5)


def test_many_chunks_add_up_where_some_have_no_censored_cell():
    data, plain = cohort(apart=True), markers(5)
    copies = [own.assign(id=own.id + 100 * n) for n, own in enumerate([data] * 25 + [plain] * 25)]
    one, many = (longmix.fit(TWO, pd.concat(own), quadrature=5) for own in (copies[24:26], copies))
    assert not many.estimate.solution.best.deviance.chunks[-1].observations.owner.size
    assert many.loglik == pytest.approx(25 * one.loglik, abs=1e-5)


@pytest.mark.parametrize(("formula", "options"), [MODELS[j] for j in (0, 2, 3, 4, 7)])
def test_draws_follow_each_subjects_posterior(formula, options):
    p = posed(formula, options)
    parameters, layout = solve(p.panel, p.model.layout, 5).optimum.parameters, p.model.layout
    many = parameters.map(lambda array: np.repeat(array[None], 8000, axis=0))
    most = np.argsort(-np.bincount(p.panel.subject_of_row, p.panel.censored.sum(axis=0)))[[0, 1, 5, -1]]
    draws = draw_effects(p.panel.take(*p.panel.rows_of(most)), p.model, many, seed=1, runs=1).effects
    for i, drawn in zip(most, draws, strict=True):
        b, logs = posterior_on_grid(p.panel, layout, parameters, i, 151 if layout.n_effects > 1 else 2001)
        weights = special.softmax(logs)
        mean, sd = weights @ b, np.sqrt(weights @ (b - weights @ b) ** 2)
        np.testing.assert_allclose((drawn.mean(axis=0) - mean) / sd, 0, atol=0.04)
        np.testing.assert_allclose(drawn.std(axis=0), sd, rtol=0.04)


def censored_where(rows):
    data = markers(4).assign(group=lambda d: np.array(["a", "b", "c"])[d.id % 3])
    return data.assign(y=reported(data.y, np.where(rows(data), 9.0, 0.5)))


@pytest.mark.parametrize(
    ("terms", "rows", "message"),
    [
        ("group + t + (1 | id)", lambda d: d.group == "a", "where group is 'a'.*Merge"),
        ("group + t + (1 | id)", lambda d: d.group != "a", "where group is '[bc]'"),
        (
            "group * factor(t) + (1 | id)",
            lambda d: (d.group == "c") & (d.t == 2),
            "where group is 'c' and t is 2",
        ),
        ("arm * t + (1 | id)", lambda d: (d.arm == 1) & (d.t > 0), "where arm is 1 and t is"),
        ("hinge(id2, 30) + (1 | id)", lambda d: d.id > 30, "in rows 156, .*which the terms set apart"),
        (
            "t + (1 | gr(id, by = group))",
            lambda d: d.group == "b",
            "where group is 'b', so nothing shows the var",
        ),
    ],
)
def test_a_group_that_is_censored_throughout_is_named(terms, rows, message):
    data = censored_where(rows).assign(id2=lambda d: d.id + d.t / 10 * (d.id > 30))
    with pytest.raises(DataError, match=f"Every value of 'y' is censored {message}"):
        longmix.fit(f"y ~ {terms}", data)


def test_such_a_group_is_fitted_where_other_values_hold_its_level():
    assert longmix.fit("y ~ t + (1 | id)", censored_where(lambda d: d.group == "a")).converged
    data = markers(4)
    both = np.where(data.arm == 1, reported(data.y, 2, 2), data.y)
    assert longmix.fit(ONE, data.assign(y=both)).converged


def test_a_resample_that_leaves_a_group_censored_throughout_fails():
    data = censored_where(lambda d: (d.arm == 1) & (d.id > 1))
    solution = longmix.fit(ONE, data).estimate.solution
    assert solution.refit(1.0 * (np.arange(40) != 1)) is None
    assert solution.refit(1.0 * (np.arange(40) != 3)) is not None


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (TWO, {}, "Several outcomes are censored at one visit.*correlated_residuals=False"),
        (ONE, {"method": "reml"}, "REML does not apply.*censored values"),
        (ONE, {"inference": "kenward-roger"}, "does not apply.*censored values"),
        (ONE + " + ou(t | id)", {}, r"both the censored values of y and ou\(t \| id\).*limit"),
        (ONE, {"sigma": "~ arm"}, "both the censored values of y and a formula for sigma"),
    ],
)
def test_refusals(formula, options, message):
    with pytest.raises(ModelError, match=message):
        longmix.fit(formula, cohort(), **options)


def test_the_integral_settles_in_four_dimensions_where_a_limit_is_a_wall():
    """The residual SD, given the other marker's residual, is about a hundredth of the SD between subjects."""
    data = markers(1, subjects=20, slope_sd=0.5, sigma=0.03, correlation=0.9)
    fit = longmix.fit("y, w ~ arm + t + (1 + t | id)", data.assign(y=reported(data.y, 1.5)))
    assert fit.converged and not fit.estimate.integration.rule.grid
    assert not hard_censored.integral_gap(fit.estimate)


@pytest.mark.parametrize("seed", [*range(4), 17, 70])  # in the last two, a residual correlation runs to 1
def test_hard_cases(seed):
    with warnings.catch_warnings(action="ignore", category=longmix.LongmixWarning):
        verdict, detail = hard_censored.attempt(seed, restarts=1)
    assert verdict in hard.SOUND, detail
