"""The marginal likelihood and the draws of effects, against oracles that share no code with them."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from building import prepare
from dense import Dense, cohort, stacked
from known_draws import scattered, truth
from latent_oracle import mean_of_half, prior_effects, values_given
from scipy import special, stats

from longmix.model.families import FAMILIES
from longmix.model.parameters import DISTRIBUTIONS, TAILS, Level, Model, Parameters
from longmix.model.simulate import draw_outcomes
from longmix.subject.draws import draw_effects
from longmix.subject.importance import log_likelihood

PAIRS = [
    (effects, residuals, tails)
    for effects, residuals, tails in product(DISTRIBUTIONS, DISTRIBUTIONS, TAILS)
    if tails == "visit" or residuals.endswith("t")
]
STRUCTURES = ["separate", "shared", "scaled", "independent"]


def simulated(names, visits=None, residual_scale=0.7, **options):
    panel, layout = cohort(3, **options)
    model = Model(panel.families, layout, *names)
    point = truth(model, np.linspace(1, 2, panel.coefficient_slices[-1].stop), residual_scale)
    y = np.where(panel.observed, draw_outcomes(panel, model, point, np.random.default_rng(5)), np.nan)
    if visits:
        y[:, np.arange(y.shape[1]) - panel.starts[panel.subject_of_row] >= visits] = np.nan
    return replace(panel, y=y), model, point


def copies(point, n):
    return point.map(lambda values: np.repeat(values[None], n, axis=0))


def from_the_prior(panel, model, point, n=400_000):
    """Per subject: draws of all that is latent from its definition, and the normal log density of y given each."""
    rng = np.random.default_rng(9)
    b = prior_effects(model.layout, point.effects, n, rng)
    for subject in range(panel.n_subjects):
        total, v = values_given(panel, model, point, subject, b, rng)
        yield b, v, total


def assert_matches_the_prior_average(panel, model, point):
    found = log_likelihood(panel, model, point[None], 1, tolerance=0.005)
    effects, weights = draw_effects(panel, model, copies(point, 20_000), 2)
    assert (weights is None) == (model.tails == "visit")
    for i, (b, v, log_density) in enumerate(from_the_prior(panel, model, point)):
        w = special.softmax(log_density)
        error = np.sqrt(w @ w + found.variance[i])
        assert error < 0.05
        assert found.values[0, i] == pytest.approx(
            special.logsumexp(log_density) - np.log(len(w)), abs=4 * error
        )
        theirs, ours = (
            (b, effects[i]) if weights is None else (np.c_[b, v], np.c_[effects[i], weights[i, :, -1]])
        )
        for q in (0.05, 0.5, 0.95):
            below = w @ (theirs < np.quantile(ours, q, axis=0))
            np.testing.assert_allclose(below, q, atol=4.5 * np.sqrt(q * (1 - q) * (w @ w + 1 / 8000)))


@pytest.mark.parametrize("names", PAIRS, ids="/".join)
def test_every_pair_of_distributions(names):
    assert_matches_the_prior_average(*simulated(names, visits=3, outcomes=1, subjects=2))


@pytest.mark.parametrize(
    ("structure", "tails", "correlated"),
    list(zip(STRUCTURES * 2, sorted(TAILS * 4), [True, False, True] * 3, strict=False)),
)
def test_several_skewed_outcomes_with_missing_cells(structure, tails, correlated):
    options = {"structure": structure, "subjects": 3, "missing": 0.3, "correlated": correlated}
    assert_matches_the_prior_average(
        *simulated(("skew-t", "skew-t", tails), 2, residual_scale=1.5, **options)
    )


@pytest.mark.parametrize("terms", [(("1", "t"),), (("1",), ("t",))])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_normal_models_equal_the_closed_form_on_the_recorded_scale(structure, terms):
    panel, model, point = simulated((), structure=structure, outcomes=3, subjects=8, terms=terms)
    draws = scattered(point, (3,), spread=0.2)
    logged = replace(panel, y=np.exp(panel.y), families=(FAMILIES["lognormal"],) * 3)
    found, dense = log_likelihood(logged, model, draws, 0), Dense(panel)
    assert not found.variance.any()
    for s in range(3):
        covariances = dense.covariances(stacked(model.layout, draws[s]), draws.residuals.scale[s])
        expected = [
            stats.multivariate_normal(x @ draws.coefficients[s], v).logpdf(y) - y.sum()
            for (y, x, *_), v in zip(dense.subjects, covariances, strict=True)
        ]
        np.testing.assert_allclose(found.values[s], expected, atol=1e-8)


def skew_t_log_density(values, level):
    scale, skew, df = np.sqrt(level.scale[0, 0]), level.skew[0], level.df[0]
    x = (values + skew * mean_of_half(df)) / np.hypot(scale, skew)
    slant = stats.t.logcdf(skew / scale * x * np.sqrt((df + 1) / (df + x**2)), df + 1)
    return np.log(2 / np.hypot(scale, skew)) + stats.t.logpdf(x, df) + slant


def on_a_grid(panel, point):
    """For random intercepts: the grid, and per subject the log of the joint density times the grid's step."""
    grid = np.linspace(-40, 40, 16001)
    if np.isinf(point.effects.df[0]):
        prior = stats.norm.logpdf(grid, scale=np.sqrt(point.effects.scale[0, 0]))
    else:
        prior = skew_t_log_density(grid, point.effects)
    residuals = [y - x @ point.coefficients for y, x, *_ in Dense(panel).subjects]
    joint = [skew_t_log_density(own[:, None] - grid, point.residuals).sum(axis=0) for own in residuals]
    return grid, np.array(joint) + prior + np.log(grid[1] - grid[0])


@pytest.mark.parametrize("effects", ["normal", "skew-t"])
@pytest.mark.parametrize(("visits", "spike"), [(7, 0), (7, 300), (7, -30), (1, 12), (1, -7), (2, -12)])
def test_a_tiny_scale_and_wild_visits(effects, visits, spike):
    options = {"outcomes": 1, "subjects": 4, "terms": (("1",),)}
    panel, model, point = simulated((effects, "skew-t"), visits, residual_scale=0.07, **options)
    panel.y[0, panel.starts[:-1]] += spike
    grid, joint = on_a_grid(panel, point)
    found = log_likelihood(panel, model, point[None], 1, tolerance=0.004)
    np.testing.assert_allclose(found.values[0], special.logsumexp(joint, axis=1), atol=0.02)
    for drawn, own in zip(draw_effects(panel, model, copies(point, 8000), 3)[0], joint, strict=True):
        ranks = np.interp(drawn[:, 0], grid, special.softmax(own).cumsum())
        assert stats.kstest(ranks, "uniform").statistic < 0.04


@pytest.mark.parametrize(
    ("values", "random", "effects", "residuals"),
    [
        ([0.3, 0.9, -24.0], "1", (-1.5, 4.0), (1.5, 8.0)),
        ([-0.5, 1.2, -23.0], "1", (1.5, 4.0), (1.5, 8.0)),
        ([0.8, 42.0, -1.1], "1 + t", (1.5, 4.0), (-1.5, 8.0)),
        ([1.3, 30.2, 1.3], "1 + t", (1.5, 2.5), (-1.5, 2.5)),
        ([-3.33, -2.59, -13.64, -1.28, -3.74], "1 + t", (-1.5, 4.0), (1.5, 8.0)),
    ],
)
def test_the_mode_that_believes_a_wild_value_is_found(values, random, effects, residuals):
    def level(scale, skew, df, size=1):
        return Level(scale**2 * np.eye(size), np.full(size, skew), np.full(size, df))

    rng, copies_of, size, t = np.random.default_rng(0), 20, len(random.split("+")), np.arange(len(values)) / 2
    data = pd.DataFrame(
        {"id": np.arange(copies_of).repeat(len(t)), "t": [*t] * copies_of, "y": values * copies_of}
    )
    problem = prepare(f"y ~ 1 + ({random} || id)", data.assign(y=rng.normal(size=len(data))))
    panel = replace(problem.panel, y=data["y"].to_numpy()[None].copy())
    model = replace(problem.model, effects="skew-t", residuals="skew-t")
    levels = level(1.0, *effects, size), level(0.07, *residuals)
    point = Parameters(np.zeros(1), *levels, np.ones(1), np.full(1, np.nan))

    fine, grid = np.arange(-300, 300, 0.01), np.arange(-110, 110, 0.11)
    error, prior = skew_t_log_density(fine, levels[1]), skew_t_log_density(grid, level(1.0, *effects))
    slope, joint = (grid[:, None], prior + prior[:, None]) if size == 2 else (0.0, prior)
    joint = joint + sum(
        np.interp(y - grid - slope * at, fine, error) for y, at in zip(values, t, strict=True)
    )
    found = log_likelihood(panel, model, copies(point, 500), 1).values.mean(axis=0)
    np.testing.assert_allclose(found, special.logsumexp(joint) + size * np.log(0.11), atol=0.06)

    far = special.softmax(joint)[..., np.abs(grid) > 10].sum()
    drawn = draw_effects(panel, model, copies(point, 1000), 2)[0][..., 0]
    assert np.mean(np.abs(drawn) > 10) == pytest.approx(far, abs=0.03)


def test_the_reported_error_is_the_real_one_under_varied_draws():
    panel, model, point = simulated(
        ("skew-t", "skew-t", "subject"), residual_scale=0.08, outcomes=1, subjects=12
    )
    draws = scattered(point, (300,), spread=0.05)
    rough, fine = (
        log_likelihood(panel, model, draws, 1),
        log_likelihood(panel, model, draws, 2, tolerance=0.03),
    )
    errors = (rough.values - fine.values) / np.sqrt(rough.variance + fine.variance)
    assert rough.variance.max() < 0.015
    assert errors.std() == pytest.approx(1, abs=0.08)
    assert abs(errors.mean()) < 0.06


@pytest.mark.parametrize("df", [2.05, 7.0, 300.0, 20_000.0])
def test_the_skew_t_density_is_exact_far_into_both_tails(df):
    panel, model, point = simulated(("normal", "skew-t"), 1, outcomes=1, subjects=9, terms=(("1",),))
    residuals = Level(np.array([[0.25]]), np.array([1.5]), np.array([df]))
    point = replace(
        point, coefficients=np.zeros(3), effects=Level.normal(np.array([[1e-14]])), residuals=residuals
    )
    panel.y[0, panel.starts[:-1]] = values = np.array([-12, -4, -2, -1.5, -1, 0, 1, 5, 30])
    x = (values + 1.5 * stats.t(df).expect(abs)) / np.hypot(0.5, 1.5)
    expected = stats.t.logpdf(x, df) + stats.t.logcdf(3 * x * np.sqrt((df + 1) / (df + x**2)), df + 1)
    found = log_likelihood(panel, model, point[None], 0, tolerance=1e-4).values[0]
    np.testing.assert_allclose(found, expected + np.log(2 / np.hypot(0.5, 1.5)), atol=1e-3)


def test_a_subject_is_drawn_alike_in_any_company_and_from_the_prior_without_visits():
    panel, model, point = simulated(("skew-t", "skew-t", "subject"), subjects=5)
    panel.y[:, : panel.starts[1]] = np.nan
    panel, last, draws = replace(panel), panel.starts[-2], copies(point, 5000)
    alone = replace(
        panel, starts=panel.starts[-2:] - last, y=panel.y[:, last:].copy(), x=panel.x[:, last:].copy()
    )
    effects, weights = draw_effects(panel, model, draws, 4)
    np.testing.assert_allclose(draw_effects(alone, model, draws, 4)[0][0], effects[-1], atol=1e-8)
    np.testing.assert_allclose(effects[0].mean(axis=0), 0, atol=0.12)
    assert stats.kstest(weights[0, :, 0], stats.gamma(2.5, scale=0.4).cdf).statistic < 0.04


def test_a_few_draws_from_a_mirror_mode_with_a_sharp_edge_are_integrated_too():
    panel, model, usual = simulated(("skew-t", "skew-t"), outcomes=1, subjects=8, terms=(("1",),))
    mirrored = replace(usual, effects=Level(np.array([[0.02**2]]), np.array([-3.0]), np.array([12.0])))
    panel.y[0] += 6
    rare = np.arange(400) % 150 == 7
    draws = usual.map(lambda a, b: np.array([b if flag else a for flag in rare]), mirrored)
    found = log_likelihood(panel, model, draws, 1).values
    for point, own in ((usual, ~rare), (mirrored, rare)):
        assert (
            np.sqrt(np.mean(np.square(found[own] - special.logsumexp(on_a_grid(panel, point)[1], axis=1))))
            < 0.25
        )


def test_the_reported_error_holds_for_a_wild_value_in_two_visits():
    options = {"outcomes": 1, "subjects": 4, "terms": (("1",),)}
    panel, model, point = simulated(("skew-t", "skew-t"), 2, residual_scale=0.07, **options)
    panel.y[0, panel.starts[:-1]] -= 12
    found = [log_likelihood(panel, model, point[None], seed, tolerance=0.004) for seed in range(40)]
    errors = np.array([own.values[0] for own in found]) - special.logsumexp(
        on_a_grid(panel, point)[1], axis=1
    )
    assert np.mean(errors**2) < 2 * np.mean([own.variance for own in found])
