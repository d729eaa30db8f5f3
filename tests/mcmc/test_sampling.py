import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longmix
from longmix.errors import LongmixError, LongmixWarning
from longmix.mcmc import run
from longmix.mcmc.population import population
from longmix.model.parameters import DISTRIBUTIONS

pytestmark = pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
ONE, TWO = "a ~ arm + t + (1 + t | id)", "a, b ~ arm + t + (1 + t | id)"
NORMAL = {"effects": "normal", "residuals": "normal"}


def cohort(subjects=150, visits=6, covariance=0.6):
    rng = np.random.default_rng(0)
    who, t = np.divmod(np.arange(subjects * visits), visits)
    t = t * 5 / (visits - 1)
    own = rng.normal(size=(subjects, 3, 2))[who] * [2, 0.5]
    curves = own[..., 0] + own[..., 1] * t[:, None]
    noise = rng.multivariate_normal([0, 0], [[1, covariance], [covariance, 2]], len(who))
    a = 10 + 2 * (who % 2) - 0.5 * t + curves[:, 0] + 0.4 * curves[:, 1] + noise[:, 0]
    b = 3 + 0.3 * t + 0.6 * curves[:, 0] + 0.8 * curves[:, 2] + noise[:, 1]
    data = pd.DataFrame({"id": who, "arm": who % 2, "t": t, "a": a, "b": b})
    data.loc[(rng.random(len(data)) < 0.3) | (who < 5), "b"] = np.nan
    return data[rng.random(len(data)) < 0.9].sample(frac=1, random_state=0)


def sample(formula=ONE, data=None, **options):
    return longmix.sample(
        formula, cohort() if data is None else data, **{"seed": 1, "progress": False} | options
    )


def draws_of(posterior):
    return population(posterior.estimate.draws.parameters, posterior.estimate.blocks)


@pytest.mark.parametrize(
    ("structure", "correlated", "design"),
    [
        *((structure, True, {}) for structure in ("separate", "shared", "scaled", "independent")),
        ("separate", False, {"covariance": 0.0}),
        ("scaled", False, {}),
        ("separate", True, {"visits": 80}),  # these rows are compressed
    ],
)
def test_normal_levels_agree_with_the_likelihood_fit(structure, correlated, design):
    data, options = cohort(**design), {"structure": structure, "correlated_residuals": correlated}
    fit, posterior = longmix.fit(TWO, data, **options), sample(TWO, data, **options, **NORMAL)
    assert posterior.estimate.converged
    expected, found = fit.coefficients, posterior.coefficients
    assert (abs(found.estimate - expected.estimate) < 0.1 * expected.se).all()
    np.testing.assert_allclose(found.se, expected.se, rtol=0.07)
    drawn, best = draws_of(posterior), population(fit.estimate.point, fit.estimate.blocks)
    assert (abs(np.median(drawn, axis=(0, 1)) - best) <= 0.4 * drawn.std(axis=(0, 1))).all()


@pytest.mark.parametrize("effects", DISTRIBUTIONS)
@pytest.mark.parametrize("residuals", DISTRIBUTIONS)
def test_each_pair_moves_its_own_parameters_and_no_others(effects, residuals):
    drawn = sample(
        effects=effects, residuals=residuals, chains=1, draws=40, warmup=40
    ).estimate.draws.parameters
    for level, name in ((drawn.effects, effects), (drawn.residuals, residuals)):
        assert np.ptp(level.skew, axis=1).all() if "skew" in name else not level.skew.any()
        assert np.ptp(level.df, axis=1).all() if name.endswith("t") else np.isinf(level.df).all()
    np.testing.assert_allclose(drawn.coefficients.mean(axis=(0, 1)), [10, 2, -0.5], atol=0.8)


@pytest.mark.parametrize("visits", [6, 60])
def test_effects_and_deviance_follow_from_the_kept_draws(visits):
    data = cohort(30, visits).assign(a=lambda d: np.exp(d.a / 10))
    estimate = sample(data=data, family="lognormal", **NORMAL, draws=1000).estimate
    panel, latents = estimate.panel, estimate.draws.latents
    drawn, y = estimate.draws.parameters[tuple(latents.kept.T)], panel.y[0]
    effects = np.einsum("nrq,qr->nr", latents.effects[:, panel.subject_of_row], panel.x[panel.random[0]])
    means, variances = drawn.coefficients @ panel.x[panel.fixed[0]] + effects, drawn.residuals.scale[:, 0]

    def deviance(mean, variance):
        return -2 * stats.lognorm.logpdf(y, np.sqrt(variance), scale=np.exp(mean)).sum(axis=-1)

    assert latents.mean_deviance == pytest.approx(deviance(means, variances).mean(), rel=1e-9)
    at_mean = deviance(means.mean(axis=0), estimate.draws.parameters.residuals.scale.mean())
    assert latents.deviance_at_mean == pytest.approx(at_mean, rel=1e-9)
    np.testing.assert_allclose(latents.effect_mean, latents.effects.mean(axis=0), atol=1e-12)
    np.testing.assert_allclose(latents.effect_sd, latents.effects.std(axis=0), rtol=1e-8)


def test_a_spike_gets_the_smallest_weight_and_its_subject_does_under_subject_tails():
    data = cohort().reset_index(drop=True)
    data.loc[77, "a"] += 15
    for tails, count in (("visit", 1), ("subject", (data.id == data.id[77]).sum())):
        estimate = sample(data=data, residuals="t", tails=tails, draws=200).estimate
        weights = estimate.draws.latents.residual_weights[0]
        lightest = estimate.data.rows[weights == weights.min()]
        assert 77 in lightest
        assert len(lightest) == count


def test_a_seed_gives_the_same_draws_on_any_number_of_threads(monkeypatch):
    runs = []
    for threads in (1, 3):
        monkeypatch.setattr(run, "n_threads", lambda threads=threads: threads)
        runs.append(sample(TWO, cohort(40), effects="skew-t", draws=300, warmup=100))
    np.testing.assert_array_equal(*map(draws_of, runs))
    assert not np.array_equal(*draws_of(runs[0])[:2])


def test_a_run_with_no_seed_records_one_that_repeats_it():
    first = sample(seed=None, draws=20, warmup=10)
    np.testing.assert_array_equal(
        draws_of(first), draws_of(sample(seed=first.estimate.draws.run.seed, draws=20, warmup=10))
    )


def test_thinning_keeps_every_nth_sweep():
    whole, thinned = (sample(draws=60 // thin, warmup=30, thin=thin) for thin in (1, 3))
    np.testing.assert_allclose(draws_of(thinned), draws_of(whole)[:, 2::3], rtol=1e-12)


def test_units_and_origins_only_rescale_the_answer():
    data, formula = cohort(), "a ~ t + (1 | id)"
    plain = sample(formula, data, draws=1500).coefficients
    moved = sample(formula, data.assign(a=data.a * 1e-6 + 1, t=data.t * 3e7 + 1.7e9), draws=1500).coefficients
    assert moved.estimate[1] * 3e13 == pytest.approx(plain.estimate[1], abs=0.1 * plain.se[1])
    assert moved.se[1] * 3e13 == pytest.approx(plain.se[1], rel=0.06)


def test_a_cap_under_the_first_round_holds_and_is_saved(tmp_path):
    posterior = sample("a ~ 1 + (1 | id)", cohort(10), **NORMAL, most_sweeps=50)
    assert (posterior.estimate.draws.run.draws, posterior.converged) == (50, False)
    posterior.save(tmp_path / "model")
    assert longmix.load(tmp_path / "model").estimate.engine_options["most_sweeps"] == 50


def test_a_capped_run_warns_and_thins_itself(monkeypatch):
    monkeypatch.setattr(run, "progress", lambda draws, target: 0.9)
    draws = sample(
        "a ~ 1 + (1 | id)", cohort(10), **NORMAL, chains=2, target_ess=100, most_sweeps=20_000
    ).estimate.draws
    assert draws.run.capped
    assert draws.run.draws <= 4000 < 20_000 <= draws.run.draws * draws.run.thin < 20_100
    assert len(draws.latents.effects) <= 500
    intercepts = draws.parameters.coefficients[tuple(draws.latents.kept.T)][:, 0]
    assert np.corrcoef(intercepts, draws.latents.effects.mean(axis=(1, 2)))[0, 1] < -0.9  # still paired


def test_a_short_run_says_that_it_has_not_converged():
    with pytest.warns(LongmixWarning, match="converge"):
        sample(draws=20, warmup=0)


def test_ctrl_c_stops_a_run_that_would_take_days():
    sample(draws=10, warmup=0)
    before = set(threading.enumerate())
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        sample(draws=10, warmup=10**9)
    signal.signal(signal.SIGINT, previous)
    for thread in set(threading.enumerate()) - before:
        thread.join(60)
        assert not thread.is_alive()


def test_a_model_loads_only_the_moves_that_it_uses():
    code = """
import longmix
from longmix.mcmc import program
longmix.sample("y ~ t + (1 | id)", longmix.simulate("skew", 20, seed=1), residuals="normal", draws=10, warmup=0)
print(*(name for name, move in vars(program).items() if getattr(move, "overloads", None)))
"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert set(loaded.split()) == {
        "equations_from_products",
        "walk_collapsed_scale",
        "draw_coefficients_and_effects",
        "move_noncentred_scale",
        "refresh_noise",
        "draw_conjugate_scale",
    }


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("a ~ 0 + (1 | id)", {}),
        ("a ~ t + I(2 * t) + (0 + t | id)", {}),
        ("a ~ t + offset(2 * t) + (1 + t || id)", {}),
        (["a ~ arm * t + (1 + t | id)", "b ~ 1 + (1 | id)"], {}),
        (["a ~ arm * t + (1 + t | id)", "b ~ 1 + (1 | id)"], {"structure": "scaled"}),
        ("a, b ~ t + (1 + t || id)", {"tails": "subject", "priors": "paper"}),
    ],
)
def test_unusual_formulas_are_sampled(formula, options):
    posterior = sample(formula, cohort(40), effects="skew-t", chains=2, draws=100, warmup=100, **options)
    assert np.isfinite(draws_of(posterior)).all()
    assert np.ptp(posterior.estimate.draws.parameters.effects.skew, axis=1).all()


def test_outcomes_that_are_never_seen_together_converge():
    data = cohort()
    posterior = sample(
        TWO, data.assign(a=data.a.where(data.t % 2 == 0), b=data.b.where(data.t % 2 == 1)), **NORMAL
    )
    assert posterior.estimate.converged
    assert posterior.estimate.draws.run.thin == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"effects": "skewt"}, "Did you mean 'skew-t'"),
        ({"tails": None}, "Unknown tails"),
        ({"chains": 0}, "chains must be a whole number"),
        ({"draws": 2.5}, "draws must be a whole number"),
        ({"draws": 10**9}, "draws must be a whole number from 10 to 250,000"),
        ({"warmup": -1}, "warmup must be"),
        ({"thin": True}, "thin must be"),
        ({"most_sweeps": 99, "thin": 10}, "most_sweeps must be a whole number from 100 to"),
        ({"most_sweeps": 500, "draws": 100}, "Give draws or most_sweeps, not both"),
        ({"seed": -3}, "seed must be"),
        ({"target_ess": float("nan")}, "target_ess must be"),
        ({"formula": "a ~ t + (1 | id)", "sigma": "power"}, "does not take sigma=.power."),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(LongmixError, match=message):
        sample(**options)
