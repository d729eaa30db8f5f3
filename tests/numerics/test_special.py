import numpy as np
import pytest
from scipy import integrate, special, stats

from longmix.numerics import variates
from longmix.numerics.special import (
    exp,
    log,
    log_normal_cdf,
    normal_tail_quantiles,
    skew_mean,
    skew_means,
    sum_logs,
)


def over(function, values):
    return np.array([function(value) for value in values])


def test_exp_and_log_agree_with_numpy():
    x = np.linspace(-700, 700, 4001)
    np.testing.assert_allclose(over(exp, x), np.exp(x), rtol=3e-13)
    np.testing.assert_allclose(over(log, np.exp(x)), x, rtol=1e-14, atol=1e-14)


def test_log_normal_cdf_agrees_with_scipy_far_into_both_tails():
    x = np.concatenate([np.linspace(-12, 12, 4001), -np.logspace(1, 100, 200), np.logspace(1, 100, 200)])
    np.testing.assert_allclose(over(log_normal_cdf, x), special.log_ndtr(x), rtol=1e-14, atol=1e-12)


def test_tail_quantile_agrees_with_scipy():
    log_p = np.log(0.5) * np.logspace(0, 12, 3000)
    np.testing.assert_allclose(normal_tail_quantiles(log_p), -special.ndtri_exp(log_p), 1e-11, 1e-10)


@pytest.mark.parametrize("df", [2.1, 3.0, 7.5, 300.0, 2e6, np.inf])
def test_skew_mean_is_the_mean_of_a_half_t(df):
    expected = 2 * integrate.quad(lambda x: x * stats.t.pdf(x, df), 0, np.inf)[0]
    assert skew_mean(df) == pytest.approx(expected, rel=1e-7)
    assert skew_means(np.array([df]))[0] == pytest.approx(expected, rel=1e-7)


UNIFORMS = np.linspace(0.0005, 0.9995, 201)


@pytest.mark.parametrize("lower", [-1e6, -9.0, -1.0, 0.0, 0.3, 6.0, 45.0, 900.0])
def test_normal_above_inverts_the_distribution(lower):
    drawn = variates.normals_above(np.full(len(UNIFORMS), lower), UNIFORMS)
    np.testing.assert_allclose(drawn, stats.truncnorm.isf(UNIFORMS, lower, np.inf), rtol=1e-11, atol=1e-9)


@pytest.mark.parametrize(
    "bounds", [(-np.inf, np.inf), (-1.0, 2.0), (-2.0, 1.0), (50.0, 50.01), (-np.inf, -70.0), (-1e-5, 1e-5)]
)
def test_normal_between_inverts_the_distribution(bounds):
    drawn = np.sort(variates.normals_between(*(np.full(len(UNIFORMS), bound) for bound in bounds), UNIFORMS))
    np.testing.assert_allclose(drawn, stats.truncnorm.ppf(UNIFORMS, *bounds), rtol=1e-11, atol=1e-9)


def test_sum_logs_agrees_with_numpy_and_refuses_what_is_not_positive():
    values = np.exp(np.random.default_rng(0).uniform(-600, 600, 3000))
    for own in (values, values[:1], values[:0], np.full(5000, 2 - 1e-12)):
        assert sum_logs(own) == pytest.approx(np.log(own).sum(), rel=1e-12)
    for bad in (0.0, -1.0, np.nan):
        assert np.isnan(sum_logs(np.append(values, [bad, bad])))


def test_uniforms_are_a_run_of_splitmix64():
    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    start = mix(int(np.random.default_rng(5).random() * 2**53))
    expected = [mix((start + i * 0x9E3779B97F4A7C15) % 2**64) / 2**64 for i in range(100)]
    np.testing.assert_allclose(variates.uniforms(100, np.random.default_rng(5)), expected, rtol=0, atol=3e-16)


def test_uniforms_are_independent_within_and_between_calls():
    rng = np.random.default_rng(0)
    cells = (np.array([variates.uniforms(500, rng) for _ in range(600)]) * 12).astype(int)
    for triples in (cells.T.reshape(-1, 3), cells[:, :498].reshape(-1, 3)):
        assert stats.chisquare(np.bincount(triples @ [144, 12, 1], minlength=12**3)).pvalue > 0.001


@pytest.mark.parametrize("shapes", [[1.0], [2.5], [1.01, 7.0, 4000.0]])
def test_gammas_have_their_distribution(shapes):
    shapes = np.resize(shapes, 300_000)
    levels = special.gammainc(shapes, variates.gammas(shapes, np.random.default_rng(0)))
    assert stats.kstest(levels, "uniform").pvalue > 0.001
    assert stats.binomtest(int((levels < 0.002).sum()), len(levels), 0.002).pvalue > 0.001
