"""Forecasts and risks under every kind of posterior. Its draws are all equal, so plain simulation knows the answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from event_oracle import cohort
from known_draws import posterior_of, truth, with_distributions
from latent_oracle import gamma_weights, mean_of_half, prior_effects, values_given
from scipy import special, stats

from longmix.fitting.prepare import prepare
from longmix.model.parameters import Level, Parameters
from longmix.model.specification import Specification

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
N, DRAWS, LINE = 200_000, {"draws": 6000, "force": True}, "t + (1 + t | id)"
FLAT = {"time": "t", "baseline": "piecewise", "baseline_knots": []}
ROW = {"id": [1], "t": [4.0], "arm": [1], "n": [2.0], "site": [1]}


def visits():
    """Subject 1 is seen three times, and has the second event at 2.5."""
    data = cohort(4, 12, end=3.0, gap=1.0, rate=0.1)
    subject, steps, y = data["id"], np.arange(len(data)), data["y"] - 9
    data = data.assign(y=y, count=steps % 3, size=steps % 3 + 0.5, n=0.3 + steps % 4, site=subject % 3)
    return data.assign(
        low=np.where(steps % 3 == 2, "<0.5", y.clip(0.6).astype(str)),
        exit=np.where(subject == 1, 2.5, data["exit"]),
        entry=0.5 * (subject % 2),
        cause=np.array(["death", "graft", "none"])[subject % 3],
    )


def known(formula, residuals="skew-t", tails="visit", others=None, **options):
    problem = prepare(Specification.of(formula, **options), visits())
    normal = problem.model.families[0].normal
    problem = with_distributions(problem, "skew-t", residuals if normal else "normal", tails)
    point = truth(problem.model, [0.5, -0.2])
    further = (block for block in problem.blocks if block.name not in point.arrays)
    others = {block.name: np.resize([-0.3, 0.2], block.shape) for block in further} | (others or {})
    point = replace(point, dispersion=np.full(1, 2.5), others=others)
    if not normal:
        point = replace(point, residuals=Level.normal(np.zeros((1, 1))))
    posterior = posterior_of(problem, point.map(lambda own: np.array([[own] * 50] * 2)))
    return posterior, point, np.random.default_rng(1)


def residuals_of(point, weights, rng):
    (skew,), (df,), sd = point.residuals.skew, point.residuals.df, point.residuals.scale.item() ** 0.5
    return (skew * np.abs(rng.normal(size=N)) + sd * rng.normal(size=N)) / weights**0.5 - skew * mean_of_half(
        df
    )


def assert_share(found, shares, chosen):
    expected = shares @ chosen
    assert 0.01 < expected < 0.99
    error = np.sqrt(expected * (1 - expected) * (shares @ shares + 1.5 / DRAWS["draws"]))
    assert found == pytest.approx(expected, abs=4 * error)


def assert_interval(found, shares, values):
    for name, share in {"lower": 0.025, "estimate": 0.5, "upper": 0.975}.items():
        assert_share(share, shares, values < found[name].item())


def assert_lines(posterior, shares, lines, inverse_link=lambda eta: eta, **given):
    """`lines` has the intercept and slope of subject 1's true level."""
    early, late = inverse_link(lines @ [1, 2.0]), inverse_link(lines @ [1, 4.0])
    limit = np.quantile(late, 0.4, weights=shares, method="inverted_cdf")
    found = posterior.predict(ROW, "subject", below=limit, **given, **DRAWS)
    assert_interval(found, shares, late)
    assert_share(found["probability"].item(), shares, late < limit)
    crossed = posterior.crossing("t", below=limit, start=2, end=4, **given, **DRAWS).query("subject == 1")
    assert_share(crossed["probability"].item(), shares, np.minimum(early, late) < limit)
    assert_interval(
        posterior.subject_slopes("t", **given, **DRAWS).query("subject == 1"), shares, lines[:, 1]
    )


def weighted(posterior, point, b, rng):
    logs, weights = values_given(posterior.estimate.panel, posterior.estimate.model, point, 1, b, rng)
    return special.softmax(logs), weights


def effects_of(posterior, point, rng):
    return prior_effects(posterior.estimate.model.layout, point.effects, N, rng)


@pytest.mark.parametrize(
    ("family", "column"), [("binomial", "flag"), ("poisson", "count"), ("negbin", "count"), ("gamma", "size")]
)
def test_other_families(family, column):
    posterior, point, rng = known(f"{column} ~ {LINE}", family=family)
    b = effects_of(posterior, point, rng)
    shares, lines = weighted(posterior, point, b, rng)[0], point.coefficients + b
    assert_lines(posterior, shares, lines, special.expit if family == "binomial" else np.exp)
    mean = np.exp((lines @ [1, 4]).clip(-20, 20))
    measured = {
        "binomial": lambda: rng.random(N) < mean / (1 + mean),
        "poisson": lambda: rng.poisson(mean),
        "negbin": lambda: rng.poisson(rng.gamma(2.5, mean / 2.5)),
        "gamma": lambda: rng.gamma(2.5, mean / 2.5),
    }[family]()
    for level, own in {"subject": shares, "population": np.full(N, 1 / N)}.items():
        found = posterior.predict(ROW, level, interval="observation", below=1, **DRAWS)
        assert_share(found["probability"].item(), own, measured < 1)
    if family == "binomial":
        assert found["mean"].item() == pytest.approx(measured.mean(), abs=0.005)
    else:  # the exponential of a t has no mean
        assert np.isnan(found["mean"].item())


@pytest.mark.parametrize("family", ["poisson", "ordinal"])
def test_a_skew_of_doubtful_sign_counts_in_the_populations_mean(family):
    problem = prepare(Specification.of("count ~ 1 + (1 | id)", family=family), visits())
    problem, sign = with_distributions(problem, "skew-normal"), np.resize([1.0, -1.0], (2, 50, 1))
    values = {"coefficients": 1.5, "effect_scale": 0.2, "effect_skew": sign, "gaps_0": 0.0}
    drawn = [np.zeros((2, 50, *block.shape)) + values[block.name] for block in problem.blocks]
    posterior = posterior_of(problem, Parameters.from_blocks(problem.model, problem.blocks, drawn))
    rng, found = np.random.default_rng(1), posterior.predict(ROW)
    skewed = (np.abs(rng.normal(size=N)) - np.sqrt(2 / np.pi)) * np.resize(sign, N)
    eta = 1.5 + skewed + np.sqrt(0.2) * rng.normal(size=N)
    if family == "poisson":
        assert found["mean"].item() == pytest.approx(np.exp(eta).mean(), rel=0.015)
    else:
        assert found["p_0"].item() == pytest.approx(special.expit(-eta).mean(), abs=0.002)


def test_an_ordinal_outcome():
    posterior, point, rng = known(f"count ~ {LINE}", family="ordinal")
    b = effects_of(posterior, point, rng)
    stage = np.digitize(rng.logistic((point.coefficients + b) @ [1, 4]), [0, np.exp(-0.3)])
    for level, shares in {
        "subject": weighted(posterior, point, b, rng)[0],
        "population": np.full(N, 1 / N),
    }.items():
        for limit in (1, 2):
            found = posterior.predict(ROW, level, interval="observation", below=limit, **DRAWS)
            assert_share(found["probability"].item(), shares, stage < limit)


@pytest.mark.parametrize("tails", ["visit", "subject"])
def test_limits_beside_weights_and_a_formula_for_sigma(tails):
    posterior, point, rng = known(f"low ~ {LINE}", tails=tails, weights="n", sigma="~ t")
    assert posterior.estimate.panel.censored_subjects[1]
    b = effects_of(posterior, point, rng)
    (shares, weights), lines = weighted(posterior, point, b, rng), point.coefficients + b
    sd, df = np.exp(-0.3 * 4) / np.sqrt(2), point.residuals.df[0]
    if tails == "visit":
        weights = gamma_weights(df, N, rng)
        assert_lines(posterior, shares, lines)
    else:
        own_mean = sd * point.residuals.skew[0] * (np.sqrt(2 / np.pi / weights) - mean_of_half(df))
        assert_interval(posterior.predict(ROW, "subject", **DRAWS), shares, lines @ [1, 4] + own_mean)
    found = posterior.predict(ROW, "subject", interval="observation", **DRAWS)
    assert_interval(found, shares, lines @ [1, 4] + sd * residuals_of(point, weights, rng))


def test_effects_by_group():
    posterior, point, rng = known("y ~ t + (1 + t | gr(id, by = arm))")
    b = effects_of(posterior, point, rng)
    assert_lines(posterior, weighted(posterior, point, b, rng)[0], point.coefficients + b[:, 2:])


@pytest.mark.parametrize("site", [1, 7])
def test_a_known_centre_and_a_new_one(site):
    centres = {"centre_effects": np.array([[0.7], [-4.0], [0.2]])}
    posterior, point, rng = known(f"y ~ {LINE} + (1 | site)", others=centres)
    b, of_centre = effects_of(posterior, point, rng), posterior.estimate.model.layout.of_centre
    if site == 1:
        b[:, of_centre] = -4.0
    lines = point.coefficients + b[:, ~of_centre] + b[:, of_centre] * [1, 0]
    shares, past = weighted(posterior, point, b, rng)[0], visits().query("id == 1").assign(id=99, site=site)
    found = posterior.predict(ROW | {"id": [99], "site": [site]}, history=past, **DRAWS)
    assert_interval(found, shares, lines @ [1, 4])
    if site == 1:
        assert_lines(posterior, shares, lines)


GRID = np.arange(0, 4.001, 0.01)
PAST = pd.DataFrame({"id": "new", "t": [0.0, 1.0, 2.0], "y": [1.5, 4.0, 0.5], "arm": 1})


def process_paths(name, n, rng):
    """(grid, n) with a variance of 0.6 and a rate of 0.8, in small exact steps or by a sum of them."""
    shocks = rng.standard_normal((len(GRID), n), dtype=np.float32) * np.float32(0.6**0.5)
    if name == "ou":
        for j in range(1, len(GRID)):
            shocks[j] = np.exp(-0.008) * shocks[j - 1] + np.sqrt(1 - np.exp(-0.016)) * shocks[j]
        return shocks
    shocks[0] = 0
    walk = 0.1 * shocks.cumsum(axis=0)
    return walk if name == "brownian" else 0.01 * (walk.cumsum(axis=0) - walk / 2)


def density_of_past(point, levels):
    """The log of the skew-t density of `PAST`, less a constant, around (3, any) true levels."""
    (skew,), (df,), sd = point.residuals.skew, point.residuals.df, point.residuals.scale.item() ** 0.5
    z = (PAST[["y"]].to_numpy() - levels + skew * mean_of_half(df)) / np.hypot(skew, sd)
    side = special.stdtr(df + 1, skew / sd * z * np.sqrt((df + 1) / (df + z**2)))
    return (stats.t.logpdf(z, df) + np.log(side)).sum(axis=0)


def with_process(name, others=None, **options):
    (process,) = prepare(
        Specification.of(formula := f"y ~ {LINE} + {name}(t | id)"), visits()
    ).model.layout.residuals.processes
    values = dict(zip(process.names, np.array([[0.6], [0.8]]), strict=False))
    posterior, point, rng = known(formula, others=values | (others or {}), **options)
    lines = point.coefficients + effects_of(posterior, point, rng)[: N // 5]
    return (
        posterior,
        point,
        lines,
        lines[:, 0] + np.outer(GRID, lines[:, 1]) + process_paths(name, N // 5, rng),
        rng,
    )


@pytest.mark.parametrize("name", ["ou", "brownian", "ibm"])
def test_a_process_under_skew_t_residuals(name):
    posterior, point, _, paths, rng = with_process(name)
    shares = special.softmax(density_of_past(point, paths[[0, 100, 200]]))
    asked = {"history": PAST, **DRAWS}
    for t in (1.5, 4.0):
        assert_interval(posterior.predict({"id": "new", "t": [t]}, **asked), shares, paths[round(100 * t)])
    measured = (
        paths[-1] + residuals_of(point, gamma_weights(point.residuals.df[0], N, rng), rng)[: len(shares)]
    )
    row = {"id": "new", "t": [4.0]}
    assert_interval(posterior.predict(row, interval="observation", **asked), shares, measured)
    stranger = posterior.predict(row, interval="observation", below=-2, **DRAWS)
    assert_share(stranger["probability"].item(), np.full(len(shares), 1 / len(shares)), measured < -2)
    assert_interval(posterior.subject_slopes("t", 1, 4, **asked), shares, (paths[-1] - paths[100]) / 3)
    # Between two points of a Brownian path, the chance of a dip is known.
    gaps = (paths[200:] + 0.5).clip(0)
    rate = {"ou": 2 * 0.8 * 0.6, "brownian": 0.6, "ibm": 1e-9}[name]
    staying = (-np.expm1(-2 * gaps[1:] * gaps[:-1] / (rate * 0.01))).prod(axis=0)
    assert_share(
        posterior.crossing("t", below=-0.5, end=4, **asked)["probability"].item(), shares, 1 - staying
    )


EVENTS = [f"Surv(entry, exit, cause == '{cause}') ~ value(y)" for cause in ("death", "graft")]
HAZARDS = {"baseline_0": [-1.0], "baseline_1": [-2.0], "hazard_0": [-0.9], "hazard_1": [0.4]}
HAZARDS = {name: np.array(own) for name, own in HAZARDS.items()}


def hazards(lines, times):
    """(events, times, any)"""
    levels = (lines[:, 0] + np.outer(times, lines[:, 1])).clip(-100, 100)
    return np.exp([-1.0 - 0.9 * levels, -2.0 + 0.4 * levels])


def steps(lines, start, end):
    return hazards(lines, start + (end - start) * (np.arange(40) + 0.5) / 40) * (end - start) / 40


def test_forecasts_are_given_the_follow_up():
    posterior, point, rng = known(f"y ~ {LINE}", others=HAZARDS, event=EVENTS, **FLAT)
    b, past = effects_of(posterior, point, rng), visits().query("id == 1")
    shares, lines = weighted(posterior, point, b, rng)[0], point.coefficients + b
    fitted = shares * hazards(lines, [2.5])[1, 0] * np.exp(-steps(lines, 0, 2.5).sum(axis=(0, 1)))
    assert_lines(posterior, fitted / fitted.sum(), lines)
    alive = shares * np.exp(-steps(lines, 0, past["t"].max()).sum(axis=(0, 1)))
    assert_lines(posterior, alive / alive.sum(), lines, history=past[["id", "t", "y"]])


@pytest.mark.parametrize("process", [False, True])
def test_risks_of_competing_events(process):
    if process:
        posterior, point, lines, paths, _ = with_process("ou", HAZARDS, event=EVENTS, **FLAT)
        levels = paths[[0, 100, 200]]
    else:
        posterior, point, rng = known(f"y ~ {LINE}", others=HAZARDS, event=EVENTS, **FLAT)
        lines = point.coefficients + effects_of(posterior, point, rng)[: N // 5]
        levels = lines[:, 0] + np.outer(PAST["t"], lines[:, 1])
    shares = special.softmax(density_of_past(point, levels) - steps(lines, 0, 2.5).sum(axis=(0, 1)))
    found = posterior.risk(PAST, start=2.5, horizon=[0.5, 2])
    for horizon, rows in found.groupby("horizon"):
        each = steps(lines, 2.5, 2.5 + horizon)
        total = each.sum(axis=0)
        risks = (each / total * np.exp(total - total.cumsum(axis=0)) * -np.expm1(-total)).sum(axis=1)
        error = np.sqrt(np.square(risks - (risks @ shares)[:, None]) @ shares**2)
        assert (np.abs(rows["probability"] - risks @ shares) < 4 * error + 0.001).all()
    # The parameters are known, so the integrals' own noise must not pass for doubt.
    assert (found["upper"] - found["lower"] < 0.1 * found["probability"]).all()
