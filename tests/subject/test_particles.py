"""The particle filter, against full matrices where both levels are normal, and else against plain simulation."""

from dataclasses import replace

import numpy as np
import pytest
import serial_oracle
from known_draws import level
from scipy import special, stats

from longmix.model.families import FAMILIES
from longmix.model.parameters import Model, Parameters
from longmix.model.processes import Process
from longmix.model.random_effects import arrange
from longmix.subject.particles import Cohort, draw_subjects, integrate

TIMES = np.array([0.05, 1.0, 1.7, 3.2, 5.0, 5.5])


def posed(terms, effects="normal", residuals="normal", tails="visit", n=3, random=("1", "t"), **options):
    panel, layout = serial_oracle.cohort(terms, random=random, n=n, **options)
    outcomes, groups = len(panel.y), 1 + bool(options.get("grouped"))
    others = {name: np.array([0.6, 1.3][:groups]) for own in layout.residuals.processes for name in own.names}
    others |= {f"spread_{k}": np.array([0.3, -0.15]) for k in range(outcomes * bool(panel.spread))}
    point = Parameters(
        np.resize([0.5, 0.2, -0.3], sum(map(len, panel.fixed))),
        level(effects, layout.effect_blocks, [1.0, 0.3], [1.5, -0.4, 0.8], df=4.0),
        level(residuals, layout.residuals.blocks, [0.9, 1.2], [1.5, -1.0], df=4.0),
        np.resize([1.0, -0.7] if layout.scaled else 1.0, outcomes),
        np.full(outcomes, np.nan),
        others,
    )
    y = np.random.default_rng(3).normal(1.0, 1.8, panel.y.shape)
    panel = replace(panel, y=np.where(panel.observed, y, np.nan))
    return panel, Model(panel.families, layout, effects, residuals, tails), point


def repeated(point, n):
    return point.map(lambda array: np.array([array] * n))


def first(panel):
    return panel.take(*panel.rows_of(np.array([0])))


def process_covariance(panel, model, point, k, times):
    terms = [own for own in model.layout.residuals.processes if own.outcome == k]
    group = panel.group[0] * bool(terms and terms[0].groups)
    each = (
        serial_oracle.in_time(own.name, times, *(point.others[name][group] for name in own.names))
        for own in terms
    )
    return sum(each, np.zeros((len(times),) * 2))


def found_by_filter(panel, model, point, n=4096, centres=None):
    """The first subject's effects, and outcome 0's processes at TIMES."""
    parameters = repeated(point, n)
    effects, weights, (anchors,) = draw_subjects(
        Cohort(first(panel), model, parameters, None, centres), 1, 16
    )
    paths = anchors.paths(model.layout.residuals.processes, 0, parameters, TIMES, np.random.default_rng(2))
    return np.vstack([effects[0].T, paths, *([] if weights is None else np.log(weights[0].T))])


NORMAL = [
    (["ou"], {}),
    (["ibm", "ou"], {"grouped": True, "weights": True}),
    (["brownian"], {"random": (), "spread": True}),
    (["ou", "ibm"], {"outcomes": 3, "spread": True, "weights": True}),
    (["brownian"], {"outcomes": 2, "structure": "scaled"}),
]


@pytest.mark.parametrize(("terms", "options"), NORMAL)
def test_normal_levels_give_the_closed_form(terms, options):
    panel, model, point = posed(terms, n=6, **options)
    values, variance = integrate(Cohort(panel, model, point[None], None, None), 0, 0.1)
    dense = [
        stats.multivariate_normal(x @ point.coefficients, v).logpdf(y)
        for y, x, v in serial_oracle.subjects(panel, model.layout, point.arrays)
    ]
    np.testing.assert_allclose(values[0], dense, atol=1e-6)
    assert not variance.any()


@pytest.mark.parametrize(("terms", "options"), NORMAL)
def test_normal_levels_give_the_joint_normal_of_effects_and_paths(terms, options):
    panel, model, point = posed(terms, **options)
    one, layout = first(panel), model.layout
    y, x, v = next(serial_oracle.subjects(one, layout, point.arrays))
    outcome, row = one.observed.nonzero()
    z = np.zeros((len(y), layout.n_effects))
    for j, (k, r) in enumerate(zip(outcome, row, strict=True)):
        z[j, list(layout.coordinates[k])] = point.loadings[k] * one.x[one.random[k], r]
    serial, m = process_covariance(one, model, point, 0, np.r_[TIMES, one.time[row]]), len(TIMES)
    prior = np.zeros((layout.n_effects + m,) * 2)
    prior[:-m, :-m], prior[-m:, -m:] = point.effects.scale, serial[:m, :m]
    across = np.vstack([point.effects.scale @ z.T, serial[:m, m:] * (outcome == 0)])
    mean, covariance = (
        across @ np.linalg.solve(v, y - x @ point.coefficients),
        prior - across @ np.linalg.solve(v, across.T),
    )
    white = np.linalg.solve(
        np.linalg.cholesky(covariance), found_by_filter(panel, model, point, 8192) - mean[:, None]
    )
    np.testing.assert_allclose(white.mean(axis=1), 0, atol=0.045)  # four standard errors
    np.testing.assert_allclose(np.cov(white), np.eye(len(mean)), atol=0.065)


def half_mean(df):
    return np.sqrt(2 / np.pi) if np.isinf(df) else 2 * stats.t(df).expect(lb=0)


def tail_weights(df, shape, rng):
    return np.ones(shape) if np.isinf(df) else rng.gamma(df / 2, 2 / df, shape)


def by_simulation(panel, model, point, n=500_000, known=None):
    """As `found_by_filter`, but drawn from the prior, with the log likelihood of each."""
    one, layout, rng = first(panel), model.layout, np.random.default_rng(5)
    b, e, rows = np.zeros((n, layout.n_effects)), point.residuals, len(one.time)
    for own in map(list, layout.effect_blocks):
        skew, df = point.effects.skew[own], point.effects.df[own[0]]
        core = rng.multivariate_normal(0 * skew, point.effects.scale[np.ix_(own, own)], n)
        core += skew * np.abs(rng.normal(size=core.shape))
        b[:, own] = core / np.sqrt(tail_weights(df, (n, 1), rng)) - skew * half_mean(df)
    if known is not None:
        b[:, list(layout.centre_effects)] = known
    eta, paths, logs, sd = [], [], np.zeros(n), []
    for k, coordinates in enumerate(layout.coordinates):
        covariance = process_covariance(one, model, point, k, np.r_[TIMES, one.time])
        paths.append(rng.multivariate_normal(np.zeros(len(covariance)), covariance, n))
        fixed = point.coefficients[one.coefficient_slices[k]] @ one.x[one.fixed[k]]
        eta.append(
            fixed + point.loadings[k] * b[:, list(coordinates)] @ one.x[one.random[k]] + paths[k][:, -rows:]
        )
        log_sd = point.others[f"spread_{k}"] @ one.x[one.spread[k]] if one.spread else np.zeros(rows)
        sd.append(np.exp(log_sd) / np.sqrt(1.0 if one.weights is None else one.weights))
        if one.families[k].name == "poisson":
            logs += np.nansum(stats.poisson.logpmf(one.y[k], np.exp(eta[k].clip(-300, 300))), axis=1)
    eta, sd, own_tails = np.array(eta), np.array(sd), []
    for block in layout.residuals.blocks:
        df = e.df[block[0]]
        weights = tail_weights(df, (n, rows if model.tails == "visit" else 1), rng)
        own_tails += [np.log(weights[:, 0])] * (model.tails == "subject")
        for r in range(rows):
            seen = sorted((k for k in block if one.observed[k, r]), key=lambda k: one.censored[k, r])
            scale = sd[seen, r] / np.sqrt(weights[:, [r % weights.shape[1]]])
            errors = one.y[seen, r] - eta[seen, :, r].T + sd[seen, r] * e.skew[seen] * half_mean(df)
            errors = errors / scale - e.skew[seen] * np.abs(rng.normal(size=errors.shape))
            root, white = np.linalg.cholesky(e.scale[np.ix_(seen, seen)]), rng.normal(size=errors.shape)
            for c, k in enumerate(seen):
                needed = (errors[:, c] - white[:, :c] @ root[c, :c]) / root[c, c]
                if one.censored[k, r]:
                    logs -= 1e4 * (one.sides[k, r] * (white[:, c] - needed) < 0)
                else:
                    white[:, c] = needed
                    logs += stats.norm.logpdf(needed) - np.log(root[c, c] * scale[:, c])
    return np.vstack([b.T, paths[0][:, : len(TIMES)].T, *own_tails]), logs


def assert_as_simulated(panel, model, point, centres=None, known=None):
    drawn, logs = by_simulation(panel, model, point, known=known)
    shares = special.softmax(logs)
    error = np.sqrt(np.square(shares).sum())
    assert error < 0.05
    values, variance = integrate(Cohort(first(panel), model, repeated(point, 400), None, centres), 0, 0.1)
    assert values.mean() == pytest.approx(
        special.logsumexp(logs) - np.log(len(logs)), abs=4 * np.hypot(error, 0.005)
    )
    assert values.var() == pytest.approx(variance[0], rel=0.35)
    assert variance[0] < 0.15**2
    for own, reference in zip(found_by_filter(panel, model, point, centres=centres), drawn, strict=True):
        if np.ptp(reference) == 0:
            np.testing.assert_allclose(own, reference[0])
            continue
        for p in (0.05, 0.5, 0.95):
            reached = shares[reference < np.quantile(own, p)].sum()
            assert reached == pytest.approx(
                p, abs=4.5 * np.sqrt(p * (1 - p)) * np.hypot(error, len(own) ** -0.5)
            )


@pytest.mark.parametrize(
    ("effects", "residuals", "tails"),
    [
        ("normal", "skew-t", "visit"),
        ("skew-t", "normal", "visit"),
        ("skew-t", "skew-t", "subject"),
        ("skew-normal", "t", "subject"),
        ("t", "skew-normal", "visit"),
    ],
)
def test_other_levels_agree_with_simulation(effects, residuals, tails):
    assert_as_simulated(*posed(["ou", "ibm"], effects, residuals, tails, weights=True, spread=True))


@pytest.mark.parametrize(
    ("effects", "values"), [("t", [11.0]), ("t", [7.5, 8.0]), ("normal", [5.0, 6.0, 5.5])]
)
def test_an_outlier_may_be_the_visit_or_the_subject(effects, values):
    panel, model, point = posed(["brownian"], effects, "t")
    y = np.full(panel.y.shape, np.nan)
    y[0, : len(values)] = values
    assert_as_simulated(replace(panel, y=y), model, point)


@pytest.mark.parametrize("residuals", ["normal", "skew-t"])
def test_correlated_outcomes_with_several_censored_at_a_visit(residuals):
    panel, model, point = posed(["ou"], "skew-normal", residuals, outcomes=2, structure="scaled", spread=True)
    y, sides = np.full(panel.y.shape, np.nan), np.zeros(panel.y.shape)
    y[:, :3], sides[:, :3] = [[1.5, 0.5, 2.0], [0.0, -1.0, 1.0]], [[1, -1, 0], [1, 0, 0]]
    assert_as_simulated(replace(panel, y=y, sides=sides), model, point)


def test_a_count_beside_a_skewed_outcome():
    panel, model, point = posed(["ou"], "skew-t", "skew-t", outcomes=2, random=("1",))
    layout = arrange("separate", [[("1",)]] * 2, [True, False], True, [Process(0, "ou")])
    families, y = (FAMILIES["gaussian"], FAMILIES["poisson"]), panel.y.copy()
    y[1] = np.resize([7.0, 3.0, 5.0], y.shape[1])
    model = replace(model, families=families, layout=layout)
    assert_as_simulated(replace(panel, y=y, families=families), model, point)


@pytest.mark.parametrize("centre", [1, -1])
def test_a_known_centre_is_an_offset_and_a_new_one_is_drawn(centre):
    panel, model, point = posed(["ou"], "skew-t", "t")
    layout = arrange(
        "separate", [[("t",), ("1 | centre",)]], [True], True, [Process(0, "ou")], centre_terms=[1]
    )
    panel, model = replace(panel, random=(np.array([1, 0]),)), replace(model, layout=layout)
    effects = level("skew-t", layout.effect_blocks, [0.3, 1.0], [0.4, -1.5])
    point = replace(
        point, effects=effects, others=point.others | {"centre_effects": np.array([[9.0], [-1.2]])}
    )
    assert_as_simulated(panel, model, point, np.array([centre]), -1.2 if centre == 1 else None)


def test_nobody_depends_on_who_else_is_there():
    panel, model, point = posed(["ou"], "t", "skew-t")
    parameters, last = repeated(point, 100), panel.take(*panel.rows_of(np.array([2])))
    among, alone = (draw_subjects(Cohort(own, model, parameters, None, None), 1, 3) for own in (panel, last))
    np.testing.assert_array_equal(among.effects[2], alone.effects[0])
    np.testing.assert_array_equal(among.anchors[2].states, alone.anchors[0].states)
