"""Forecasts by simulation, against subjects drawn from the model and weighted by their likelihood."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from building import prepare
from known_draws import posterior_of, scattered, truth, with_distributions
from scipy import special, stats

import longmix
from longmix import LongmixError
from longmix.design.build import apply
from longmix.model.families import FAMILIES
from longmix.model.parameters import Level
from longmix.numerics import threads
from longmix.results.forecast.predictive import Mixture, Sampled
from longmix.subject.draws import draw_effects
from longmix.subject.importance.cells import PanelTerms
from longmix.subject.importance.sampler import ImportanceSampler
from longmix.subject.importance.terms import TermsAtDraws

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
N = 400_000
PAST = pd.DataFrame({"id": "new", "t": [0, 1, 2], "y": [6.0, 4.0, 7.5]})
ROW = {"id": "new", "t": [4]}


def cohort(subjects=60, seed=0):
    rng = np.random.default_rng(seed)
    who, t = np.divmod(np.arange(subjects * 6), 6)
    return pd.DataFrame({"id": who, "t": t, "eta": 0.5 - 0.2 * t + rng.normal(size=subjects)[who]}), rng


def known(effects, residuals, tails="visit", family="gaussian"):
    """A posterior whose draws all equal its point."""
    data = cohort()[0].eval("y = exp(eta + t % 2)")
    options = {"family": family, "structure": "separate", "correlated_residuals": True, "censored": None}
    problem = with_distributions(prepare("y ~ t + (1 + t | id)", data, **options), effects, residuals, tails)
    point = truth(problem.model, [5, -0.3])
    return posterior_of(problem, scattered(point, (2, 50), spread=0.0)), point


def half_mean(df):
    return np.sqrt(2 / np.pi) if np.isinf(df) else 2 * stats.t(df).expect(lb=0)


def weights(df, shape, rng):
    return np.ones(shape) if np.isinf(df) else rng.gamma(df / 2, 2 / df, shape)


def simulated(point, tails, past):
    """True levels and measurements at t = 4, and each one's weight given the past."""
    rng, b, e = np.random.default_rng(1), point.effects, point.residuals
    effects = b.skew * np.abs(rng.normal(size=(N, 2))) + rng.multivariate_normal([0, 0], b.scale, N)
    effects = (
        effects / np.sqrt(weights(b.df[0], (N, 1), rng)) - b.skew * half_mean(b.df[0]) + point.coefficients
    )
    skew, sigma, df = e.skew[0], np.sqrt(e.scale.item()), e.df[0]
    spread, width, centre = weights(df, N, rng) ** -0.5, np.hypot(skew, sigma), skew * half_mean(df)
    weight = np.ones(N)
    for t, y in zip(past.t, past.y, strict=True):
        z = (y - effects @ [1, t] + centre) / width
        if tails == "subject" or np.isinf(df):
            weight *= stats.skewnorm.pdf(z, skew / sigma, scale=spread)
        else:
            weight *= stats.t.pdf(z, df) * special.stdtr(
                df + 1, skew / sigma * z * np.sqrt((df + 1) / (df + z**2))
            )
    line = effects @ [1, 4]
    true = line + (tails == "subject") * (skew * np.sqrt(2 / np.pi) * spread - centre)
    measured = line + spread * (skew * np.abs(rng.normal(size=N)) + sigma * rng.normal(size=N)) - centre
    return {"true": true, "observation": measured}, weight / weight.sum()


def require_matching(found, values, weight, limit):
    shares = [weight @ (values < found[name]) for name in ("lower", "upper")]
    assert shares == pytest.approx([0.025, 0.975], abs=0.006)
    assert found.probability == pytest.approx(weight @ (values < limit), abs=0.02)
    assert found["mean"] == pytest.approx(weight @ values, abs=0.015 * (found.upper - found.lower))


MODELS = [
    ("normal", "normal", "visit"),
    ("normal", "skew-t", "visit"),
    ("skew-t", "skew-t", "subject"),
    ("skew-normal", "t", "subject"),
]


@pytest.mark.parametrize(("effects", "residuals", "tails"), MODELS)
def test_a_new_patient_under_skew_and_tails(effects, residuals, tails):
    posterior, point = known(effects, residuals, tails)
    values, weight = simulated(point, tails, PAST)
    for interval, own in values.items():
        found = posterior.predict(ROW, history=PAST, interval=interval, below=5, draws=30_000).iloc[0]
        require_matching(found, own, weight, 5)
        assert weight @ (own < found.estimate) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("effects", "residuals", "tails"), MODELS)
def test_a_stranger_under_skew_and_tails(effects, residuals, tails):
    posterior, point = known(effects, residuals, tails)
    values, weight = simulated(point, tails, PAST[:0])
    found = posterior.predict(ROW, interval="observation", below=2).iloc[0]
    require_matching(found, values["observation"], weight, 2)
    assert found.estimate == pytest.approx(3.8)


def test_small_probabilities_are_right_on_average_over_seeds():
    posterior, point = known("skew-t", "skew-t")
    pasts = [PAST.assign(id=n, y=PAST.y + n / 10) for n in range(6)]
    drawn = [simulated(point, "visit", past) for past in pasts]
    exact = np.mean([weight @ (values["true"] < 2) for values, weight in drawn])
    ask = partial(
        posterior.predict, {"id": range(6), "t": [4] * 6}, history=pd.concat(pasts), below=2, force=True
    )
    found = np.array([ask(seed=seed).probability.mean() for seed in range(60)])
    assert 0.005 < exact < 0.05
    assert found.mean() == pytest.approx(exact, rel=0.05)


def test_the_numbers_that_all_patients_share_fill_the_corners_evenly():
    """A Latin hypercube's 64 counts would have an SD of about 5."""
    estimate, rng = known("skew-t", "skew-t")[0].estimate, np.random.default_rng(0)
    given = TermsAtDraws(PanelTerms(estimate.panel, estimate.model), estimate.sample(2048, rng))
    for first, second, *_ in ImportanceSampler(given).common_numbers(rng).cubes[:3]:
        assert np.histogram2d(first, second, 8, [[0, 1], [0, 1]])[0].std() < 1


def test_lognormal_means_under_skew_and_tails():
    posterior = known("skew-normal", "skew-normal", family="lognormal")[0]
    residual = stats.skewnorm(1.5 / 0.7, -1.5 * np.sqrt(2 / np.pi), np.hypot(1.5, 0.7))
    effect = stats.skewnorm(1.5, -1.5 * np.sqrt(2 / np.pi), np.hypot(1.5, 1))
    expected = np.exp(5) * residual.expect(np.exp, lb=-40, ub=40) * effect.expect(np.exp, lb=-40, ub=40)
    assert posterior.predict({"t": 0})["mean"][0] == pytest.approx(expected)
    heavy = known("normal", "skew-t", family="lognormal")[0]
    for options in ({}, {"history": PAST}):
        found = heavy.predict(ROW, interval="observation", **options).iloc[0]
        assert np.isnan(found["mean"])
        assert found.lower < found.geometric_mean < found.upper


def test_a_forecast_is_repeatable_and_ignores_the_others():
    posterior = known("skew-t", "skew-t", "subject")[0]
    others = cohort(5)[0].eval("y = 5 + eta")
    past, rows = pd.concat([others, PAST]), pd.concat([others, pd.DataFrame(ROW)])
    columns = ["estimate", "lower", "upper", "mean"]
    alone, among = (
        posterior.predict(r, history=h, interval="observation") for r, h in ((ROW, PAST), (rows, past))
    )
    assert list(among[columns].iloc[-1]) == pytest.approx(list(alone[columns].iloc[0]), rel=1e-9)


def test_a_posterior_gives_what_a_fit_gives():
    data = longmix.simulate("trial", 150, seed=3)
    formula, past = longmix.preset("trial").formula, data[:3].assign(id="new")
    results = (
        longmix.fit(formula, data),
        longmix.sample(formula, data, residuals="normal", seed=1, progress=False),
    )
    for ask in (
        lambda result: result.trial_slopes("years", by="arm"),
        lambda result: result.predict(data[:9], below=45),
        lambda result: result.predict(data[:9], "subject"),
        lambda result: result.predict(data[:9].assign(id="new"), history=past, interval="observation"),
        lambda result: result.subject_slopes("years", history=past),
    ):
        expected, found = (ask(result)[["estimate", "lower", "upper"]] for result in results)
        assert ((found - expected).abs().max(axis=1) < 0.06 * (expected.upper - expected.lower)).all()


def distribution(family, eta, dispersion):
    mean = np.exp(eta)
    return {
        "binomial": lambda: stats.binom(5, special.expit(eta)),
        "poisson": lambda: stats.poisson(mean),
        "negbin": lambda: stats.nbinom(dispersion, dispersion / (dispersion + mean)),
        "gamma": lambda: stats.gamma(dispersion, scale=mean / dispersion),
    }[family]()


@pytest.mark.parametrize("family", ["binomial", "poisson", "negbin", "gamma"])
def test_other_families_against_quadrature(family):
    """The cohort is large, so that the estimates can be taken as known."""
    data, rng = cohort(2000)
    data["y"] = distribution(family, data.eta, 3.0).rvs(random_state=rng)
    left, trials = ("cbind(y, 5 - y)", {"trials": 5}) if family == "binomial" else ("y", {})
    fit = longmix.fit(f"{left} ~ t + (1 | id)", data, family=family)
    point, past = fit.estimate.point, PAST.assign(y=[4, 2, 3])
    z = np.linspace(-7, 7, 4001)

    def at(t):
        eta = point.coefficients @ [1, t] + np.sqrt(point.effects.scale.item()) * z
        return distribution(family, eta, point.dispersion[0])

    prior = stats.norm.pdf(z) / stats.norm.pdf(z).sum()
    weight = prior * np.prod(
        [(at(t).pdf if family == "gamma" else at(t).pmf)(y) for t, y in zip(past.t, past.y, strict=True)],
        axis=0,
    )
    for options, own in (({}, prior), ({"history": past}, weight / weight.sum())):
        below, above = (
            fit.predict(ROW, interval="observation", **limit, **options, **trials).iloc[0]
            for limit in ({"below": 2}, {"above": 2})
        )
        assert below.probability == pytest.approx(own @ at(4).cdf(2 - 1e-9), abs=0.015)
        assert above.probability == pytest.approx(own @ at(4).sf(2), abs=0.015)
        assert below["mean"] == pytest.approx(own @ at(4).mean(), rel=0.03)
        assert own @ at(4).cdf(below.upper - 1e-9) < 0.985
        assert own @ at(4).cdf(below.upper) > 0.965
    true, levels = fit.predict(ROW, history=past).iloc[0], at(4).mean() / trials.get("trials", 1)
    shares = [own @ (levels < true[name]) for name in ("lower", "estimate", "upper")]
    assert shares == pytest.approx([0.025, 0.5, 0.975], abs=0.03)
    if trials:
        with pytest.raises(LongmixError, match="trials="):
            fit.predict(ROW, interval="observation")


def test_a_binary_measurement_follows_the_mean_of_its_true_level():
    data, rng = cohort(200)
    fit = longmix.fit(
        "y ~ t + (1 | id)", data.assign(y=rng.binomial(1, special.expit(data.eta))), family="binomial"
    )
    ask = partial(fit.predict, ROW, history=PAST.assign(y=[1, 1, 0]))
    chance = ask()["mean"].item()
    found = ask(interval="observation", quantiles=[0.99 - chance, 1.01 - chance]).iloc[0]
    assert list(found.filter(regex="^q|lower|upper|mean")) == pytest.approx([0, 1, chance, 0, 1])
    for side, limit, expected in [
        ("above", 0, chance),
        ("below", 1, 1 - chance),
        ("above", 1, 0),
    ]:
        assert ask(interval="observation", **{side: limit}).probability.item() == pytest.approx(expected)
    with pytest.raises(LongmixError, match="which are probabilities"):
        ask(interval="observation", below=2)
    with pytest.raises(LongmixError, match="cbind"):
        ask(interval="observation", trials=5)


@pytest.mark.parametrize("family", ["poisson", "negbin", "gamma"])
def test_each_draw_follows_its_own_parameters_for_a_subject_far_from_the_rest(family):
    """Large counts, an offset, and two sets of parameters that are nothing alike."""
    data, rng = cohort(30)
    data = data.assign(days=1.0 + data.t, y=distribution(family, data.eta, 3.0).rvs(random_state=rng))
    estimate = longmix.fit("y ~ t + offset(log(days)) + (1 | id)", data, family=family).estimate
    past = PAST.assign(days=[2, 9, 30], y=[900, 7000, 12_000])
    sets = [([0.5, -0.2], 1.0, 3.0), ([2.0, 0.3], 0.01, 40.0)]
    points = [
        replace(
            estimate.point,
            coefficients=np.array(beta),
            effects=Level.normal(np.array([[variance]])),
            dispersion=np.array([dispersion]),
        )
        for beta, variance, dispersion in sets
    ]
    lanes = points[0].map(lambda a, b: np.array([a, b] * 4000), points[1])
    drawn = draw_effects(apply(estimate.design, past, outcomes=True).panel, estimate.model, lanes, 1).effects[
        0, :, 0
    ]
    b = np.linspace(-2, 10, 60_001)
    for first, (beta, variance, dispersion) in enumerate(sets):
        log_density = -(b**2) / variance / 2
        for t, days, y in zip(past.t, past.days, past.y, strict=True):
            own = distribution(family, beta[0] + beta[1] * t + np.log(days) + b, dispersion)
            log_density += own.logpdf(y) if family == "gamma" else own.logpmf(y)
        ranks = np.interp(drawn[first::2], b, special.softmax(log_density).cumsum())
        assert stats.kstest(ranks, "uniform").statistic < 0.03


@pytest.mark.parametrize("sd", [5.0, 10.0])
def test_a_subject_with_no_events_keeps_the_long_tail_of_a_wide_prior(sd):
    data, rng = cohort(30)
    data["y"] = rng.binomial(1, special.expit(data.eta))
    estimate = longmix.fit("y ~ t + (1 | id)", data, family="binomial").estimate
    point = replace(estimate.point, coefficients=np.zeros(2), effects=Level.normal(np.array([[sd**2]])))
    panel = apply(estimate.design, data[:6].assign(y=0), outcomes=True).panel
    drawn = draw_effects(panel, estimate.model, point.map(lambda own: np.array([own] * 20_000)), 1).effects
    b = np.linspace(-6 * sd, 6, 20_001)
    exact = special.softmax(-0.5 * (b / sd) ** 2 + 6 * special.log_expit(-b)).cumsum()
    shares = np.interp(np.quantile(drawn, [0.025, 0.975]), b, exact)
    assert shares == pytest.approx([0.025, 0.975], abs=0.005)


def test_rows_that_rest_on_a_separated_term_are_blank():
    """Its size is arbitrary. Taken as known, it would give a probability of 0 with no doubt at all."""
    data, rng = cohort(80)
    data = data.assign(g=1 * (data.id < 8), y=rng.binomial(1, special.expit(data.eta)) * (data.id >= 8))
    fit = longmix.fit("y ~ t + g + (1 | id)", data, family="binomial")
    for table in (
        fit.predict(data[data.t == 3], "subject", above=0.5),
        fit.predict(data[data.t == 3], interval="observation", above=0),
        fit.crossing("t", above=0.5, start=0),
        longmix.fit("y ~ t + g + (1 + t | id)", data, family="binomial").subject_slopes("t", below=0),
    ):
        assert list(table.probability.isna()) == [True] * 8 + [False] * 72


@pytest.mark.parametrize(("family", "only"), [("poisson", 0), ("binomial", 0), ("binomial", 1)])
def test_a_history_may_not_contradict_a_separated_term(family, only):
    data, rng = cohort(80)
    data["g"] = 1 * ((data.t == 2) & (data.id < 20))
    data["y"] = np.where(data.g, only, rng.binomial(1, special.expit(data.eta)))
    fit = longmix.fit("y ~ t + g + (1 | id)", data, family=family)
    ask, past = partial(fit.predict, ROW | {"g": 0}), PAST.assign(g=[0, 0, 1], y=[1, 0, only])
    assert ask(history=past)["mean"].item() == pytest.approx(ask(history=past[:2])["mean"].item(), rel=0.01)
    with pytest.raises(LongmixError, match="rules out the value of y"):
        ask(history=past.assign(y=[1, 0, 1 - only]))


def test_a_count_quantile_ignores_the_others_that_are_asked_for():
    eta = np.linspace(2, 4.5, 20)[:, None] + np.random.default_rng(1).normal(0, 0.4, 500)
    mixture = Mixture.of(Sampled(FAMILIES["negbin"], eta), np.ones(500), np.ones(20), 1)
    shares = np.array([0.5, 0.975, 0.99, 0.9999])
    together = mixture.quantiles(shares)
    np.testing.assert_array_equal(together, [mixture.quantiles(share[None])[0] for share in shares])
    assert (np.diff(together, axis=0) >= 0).all()


def test_one_thread_gives_the_numbers_of_several(monkeypatch):
    posterior, past = known("skew-t", "skew-t", "subject")[0], cohort(30)[0].eval("y = 5 + eta")
    found = []
    for count in (1, 2):
        monkeypatch.setattr(threads, "n_threads", lambda count=count: count)
        found.append(posterior.predict(past, history=past, interval="observation", below=5))
        found.append(posterior.crossing("t", history=past, below=4, end=9))
    for one, several in zip(found[:2], found[2:], strict=True):
        pd.testing.assert_frame_equal(one, several, check_exact=True)


@pytest.mark.parametrize(
    ("family", "dispersion", "trials"),
    [
        ("binomial", 1, 1),
        ("binomial", 1, 40),
        ("binomial", 1, 900),
        ("poisson", 1, 1),
        ("negbin", 0.4, 1),
        ("negbin", 1e9, 1),
    ],
)
def test_a_mixture_of_counts_from_the_rare_to_the_huge(family, dispersion, trials):
    eta = np.array([-30, -4, 0, 2, 4, 5.3, 8, 25])[:, None] + np.random.default_rng(1).normal(0, 0.4, 4000)
    eta = eta if family == "binomial" else eta[:-1]
    mixture = Mixture.of(
        Sampled(FAMILIES[family], eta), np.full(4000, dispersion), np.full(len(eta), trials), 1
    )
    exact = stats.binom(trials, special.expit(eta)) if family == "binomial" else stats.poisson(np.exp(eta))
    exact = distribution(family, eta, dispersion) if dispersion < 1 else exact
    for limit in (-1, 0, 0.5, 3, 40, 255, 256, 3000):
        for below, expected in ((True, exact.cdf(limit - 1e-9)), (False, exact.sf(limit))):
            found = mixture.probability(np.full(len(eta), limit), below)
            np.testing.assert_allclose(found, expected.mean(axis=1), atol=1e-5 if dispersion > 1 else 1e-9)
    shares = np.array([0.025, 0.5, 0.975])
    slack = np.where(mixture.table[:, -1] > 0.975, 1e-6, 0.025)
    for share, values in zip(shares, mixture.quantiles(shares), strict=True):
        assert (exact.cdf(values[:, None]).mean(axis=1) > share - slack).all()
        assert (exact.cdf(values[:, None] - 1).mean(axis=1) < share + slack).all()
    assert (slack[:4] < 0.01).all() or trials > 255
