"""Centres with outcomes of other families, against brute-force integrals and a dense Laplace approximation."""

import centre_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from building import prepare
from scipy import special, stats

import longmix
from longmix.fitting.likelihood import fit_likelihood

pytestmark = pytest.mark.filterwarnings("ignore:With only")

BOTH = "(1 | site) + (1 | id)"
MIXED = {"y": "gaussian", "event": "binomial"}


def log_density(estimate, values, k, eta):
    """(..., rows) of outcome k, with zero where it is missing."""
    panel, family = estimate.panel, estimate.model.families[k].name
    y = np.nan_to_num(panel.y[k])
    if family == "binomial":
        found = stats.bernoulli.logpmf(y, special.expit(eta))
    elif family == "poisson":
        found = stats.poisson.logpmf(y, np.exp(eta))
    elif family == "negbin":
        theta = values["dispersion"][k]
        found = stats.nbinom.logpmf(y, theta, theta / (theta + np.exp(eta)))
    else:
        sd = np.sqrt(values["residual_scale"][k, k])
        found = np.where(panel.censored[k], stats.norm.logcdf(y, eta, sd), stats.norm.logpdf(y, eta, sd))
    return found * panel.observed[k]


def on_a_grid(estimate, values):
    """For one intercept at each level: the grid of u, and each centre's log joint density on it."""
    panel, (subject_sd, centre_sd) = estimate.panel, np.sqrt(values["effect_scale"].diagonal())
    z = np.linspace(-7, 7, 71)
    weights, eta = special.log_softmax(-(z**2) / 2), values["coefficients"] @ panel.x[panel.fixed[0]]
    cells = log_density(estimate, values, 0, eta + centre_sd * z[:, None, None] + subject_sd * z[:, None])
    subjects = special.logsumexp(np.add.reduceat(cells, panel.starts[:-1], axis=2) + weights[:, None], axis=1)
    return centre_sd * z, subjects @ (panel.centre_of_subject[:, None] == np.unique(panel.centre)) + weights[
        :, None
    ]


def integral(estimate, values):
    return special.logsumexp(on_a_grid(estimate, values)[1], axis=0).sum()


def joint_laplace(estimate, values):
    """Newton's method on all the effects at once, with each cell's derivatives by differences."""
    panel, layout, h = estimate.panel, estimate.model.layout, 1e-3
    sizes, vectors = (
        np.linalg.eigh(values["effect_scale"] * ~layout.of_centre),
        np.linalg.eigh(values["effect_scale"] * layout.of_centre),
    )
    roots = [own[1] * np.sqrt(own[0].clip(0)) for own in (sizes, vectors)]
    owners = [np.eye(own.max() + 1)[own] for own in (panel.subject_of_row, panel.centre)]
    z = [
        np.hstack(
            [
                (
                    owner[:, :, None]
                    * (values["loadings"][k] * panel.x[columns].T @ root[list(entries)])[:, None]
                ).reshape(len(owner), -1)
                for owner, root in zip(owners, roots, strict=True)
            ]
        )
        for k, (columns, entries) in enumerate(zip(panel.random, layout.coordinates, strict=True))
    ]
    v = np.zeros(z[0].shape[1])
    for _ in range(12):
        height, gradient, curvature = -v @ v / 2, -v, np.eye(len(v))
        for k, own in enumerate(z):
            eta = values["coefficients"][panel.coefficient_slices[k]] @ panel.x[panel.fixed[k]] + own @ v
            down, at, up = log_density(estimate, values, k, eta + np.c_[[-h, 0, h]])
            height, gradient = height + at.sum(), gradient + (up - down) / (2 * h) @ own
            curvature = curvature - own.T * (up + down - 2 * at) / h**2 @ own
        v = v + np.linalg.solve(curvature, gradient)
    return height - np.linalg.slogdet(curvature)[1] / 2


def assert_maximum(estimate, loglik, tolerance):
    """With the curvature that the errors state."""
    optimum, h = estimate.optimum, 0.02
    middle = loglik(estimate, optimum.parameters.arrays)
    assert optimum.converged and optimum.loglik == pytest.approx(middle, abs=tolerance)
    steps = np.random.default_rng(0).normal(size=(2, len(optimum.errors.coefficients)))
    for step in steps / np.linalg.norm(steps, axis=1)[:, None]:
        up, down = (loglik(estimate, oracle.moved(optimum, sign * h * step)) for sign in (1, -1))
        assert (up - down) / (2 * h) == pytest.approx(0, abs=max(tolerance, 0.003))
        if not estimate.singular:
            assert (up + down - 2 * middle) / h**2 == pytest.approx(-1, rel=0.08)


def censored(data):
    return data.assign(y=np.where(data["y"] < 9.5, "<9.5", data["y"].astype(str)))


@pytest.mark.parametrize(
    ("outcome", "family"),
    [("event", "binomial"), ("count", "poisson"), ("count", "negbin"), ("y", "gaussian")],
)
def test_the_default_is_the_maximum_of_the_whole_integral(outcome, family):
    estimate = fit_likelihood(
        prepare(f"{outcome} ~ t + treated + {BOTH}", censored(oracle.cohort(3, most=12)), family=family)
    )
    assert estimate.integration.error < 0.05
    assert_maximum(estimate, integral, 0.05)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (f"count ~ t + {BOTH}", {"family": "negbin"}),
        ("event ~ t + (1 + t | site) + (1 | id)", {"family": "binomial"}),
        (f"y, event ~ t + {BOTH}", {"family": MIXED}),
        (f"y, event ~ t + {BOTH}", {"family": MIXED, "structure": "scaled"}),
    ],
)
def test_one_point_is_laplace_at_the_joint_mode(formula, options):
    assert_maximum(
        fit_likelihood(prepare(formula, oracle.cohort(3, centres=8), **options), quadrature=1),
        joint_laplace,
        1e-4,
    )


def test_both_rules_have_exact_gradients():
    problem = prepare(
        "y, event ~ t + (1 | site) + (1 | id)",
        censored(oracle.cohort(2, centres=6)),
        family=MIXED,
        structure="independent",
    )
    for order in (1, 3):
        best = fit_likelihood(problem, quadrature=order).solution.best
        step, direction = np.random.default_rng(0).normal(size=(2, len(best.scale))) / best.scale
        at = best.state.coordinates.moved(step / 2)
        up, down = (best.deviance.at(at.moved(h * direction), best.state).deviance for h in (1e-4, -1e-4))
        assert best.deviance.at(at, best.state).gradient @ direction == pytest.approx(
            (up - down) / 2e-4, rel=1e-5
        )


def test_a_centre_s_effect_is_near_its_exact_conditional_mean():
    fit = longmix.fit(f"event ~ t + {BOTH}", oracle.cohort(3, most=24), family="binomial")
    u, logs = on_a_grid(fit.estimate, fit.estimate.point.arrays)
    weights = special.softmax(logs, axis=0)
    mean, sd = u @ weights, np.sqrt(u**2 @ weights - (u @ weights) ** 2)
    table = fit.centre_effects
    assert np.abs((table["estimate"] - mean) / sd).max() < 0.1
    assert (table["se"] > 0.97 * sd).all()


def test_few_centres_get_their_degrees_of_freedom_and_robust_errors_count_centres():
    data, formula = oracle.cohort(1, centres=12, most=30), f"event ~ t + treated + {BOTH}"
    default, wald, robust = (
        longmix.fit(formula, data, family="binomial", quadrature=1, inference=name).coefficients.set_index(
            "term"
        )
        for name in (None, "wald", "robust")
    )
    assert 8 < default["df"]["treated"] < 16 and default["df"]["t"] > 500
    assert 1.04 < default["se"]["treated"] / wald["se"]["treated"] < 1.13  # the root of 12 / 10 is 1.095
    assert 8 < robust["df"]["treated"] < 10.5 and robust["df"]["t"] < 11.5
    assert robust["se"]["treated"] == pytest.approx(default["se"]["treated"], rel=0.15)


def test_a_refit_is_the_fit_to_the_repeated_centres():
    data, weights = oracle.cohort(3, centres=8, most=12), np.array([2, 0, 1, 1, 3, 0, 1, 1])
    fit = longmix.fit(f"count ~ t + {BOTH}", data, family="poisson")
    found = fit.estimate.solution.refit(weights[fit.estimate.panel.centre_of_subject].astype(float))
    copies = [
        data[data["site"] == name].assign(site=j)
        for j, name in enumerate(fit.estimate.data.centres.repeat(weights))
    ]
    again = longmix.fit("count ~ t + (1 | site/id)", pd.concat(copies), family="poisson")
    assert found.coefficients == pytest.approx(again.estimate.point.coefficients, abs=1e-3)
    assert found.effects.scale == pytest.approx(again.estimate.point.effects.scale, abs=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_rules_that_rise_for_some_subjects_give_the_fine_rules_fit(seed):
    """A subject's rule moves the mode of their centre, so all are integrated again."""
    rng, (subject, t) = np.random.default_rng(seed), np.divmod(np.arange(480), 4)
    eta = rng.normal(0, 0.7, 10)[subject // 12] + rng.normal(0, 2, 120)[subject] - 0.4 * t - 1
    data = pd.DataFrame({"id": subject, "t": t, "site": subject // 12, "y": rng.poisson(np.exp(eta))})
    default, fine = (longmix.fit(f"y ~ t + {BOTH}", data, family="poisson", quadrature=n) for n in (None, 25))
    assert default.converged
    assert default.loglik == pytest.approx(fine.loglik, abs=0.02)
