import numpy as np
import pandas as pd
import pytest
from hard_cases import Case, any_hard_case, hard_case, verdict
from restarts import Oracle

import longmix
from longmix.likelihood.profiled import search

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")


@pytest.mark.parametrize("seed", range(5000, 5032))
def test_a_hard_case_reaches_the_best_known_maximum(seed):
    case = any_hard_case(seed, most_subjects=40)
    assert not verdict(case, Oracle(case).best_loglik() if case.identifiable else None).startswith("WRONG")


@pytest.mark.parametrize("seed", [3_100_038, 3_100_125])
def test_common_effects_that_the_moments_do_not_suggest_are_found(seed):
    """In the first, the loadings follow no outcome. In the second, one outcome's slopes vary vastly."""
    case = any_hard_case(seed)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_a_small_variance_that_few_subjects_judge_is_found():
    """The first optimum is well informed, but a few of the many subjects hold the slope's column."""
    case = any_hard_case(3_100_467)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


SEVERAL_OUTCOMES = [(798, 500), (1195, 150), (1278, 150), (1451, 150), (1475, 150), (11511, 500)]
ONE_OUTCOME_WITH_FEW_VISITS = [(10914, 500), (61233, 500), (135753, 500), (191108, 500)]


@pytest.mark.parametrize(("seed", "most"), SEVERAL_OUTCOMES + ONE_OUTCOME_WITH_FEW_VISITS)
def test_the_best_of_several_maxima_is_found(seed, most):
    """In these, the start from the moments leads to a worse optimum."""
    case = hard_case(seed, most_subjects=most)
    assert len(case.fit().estimate.solution.optima) > 1
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


@pytest.mark.parametrize("seed", [10914, 61233, 135753, 217256])
def test_the_best_maximum_is_also_found_beside_a_binary_outcome(seed):
    """The outcomes are independent, so their log-likelihoods add."""
    case, rng = hard_case(seed), np.random.default_rng(0)
    level = 2 * rng.normal(size=500)[case.data["id"]]
    data = case.data.assign(b=level + rng.logistic(size=len(level)) > 0)
    marker, binary = f"y0 ~ t + arm + ({case.random})", "b ~ t + (1 | id)"
    options = {"family": {"b": "binomial"}, "quadrature": 1}
    apart = longmix.fit(marker, data, method="ml").loglik + longmix.fit(binary, data, **options).loglik
    joint = longmix.fit([marker, binary], data, structure="independent", **options)
    assert joint.loglik == pytest.approx(apart, abs=1e-3)


def test_fixed_coefficients_that_hide_the_best_optimum_are_not_trusted(monkeypatch):
    """The residuals correlate almost perfectly, so a small error in the coefficients changes the landscape."""
    monkeypatch.setattr("longmix.likelihood.profiled.search.can_fix_coefficients", lambda deviance: True)
    case = hard_case(11369)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


@pytest.mark.parametrize("seed", [8_018_400, 8_018_744, 8_023_016])
def test_a_singular_unstructured_covariance_of_like_subjects_takes_one_start(seed, monkeypatch):
    monkeypatch.setattr(search, "descend", lambda *given: pytest.fail("a further start"))
    case = hard_case(seed)
    assert verdict(case, Oracle(case).best_loglik()) == "converged level with the best restart, singular"


def test_a_singular_covariance_of_independent_outcomes_does_not_end_the_search():
    """The first optimum is well informed, and its subjects are alike. Another is 568 lower in deviance."""
    case = any_hard_case(7_006_799)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_weak_loadings_get_a_closer_search():
    """With much noise, a covariance of each rank has loadings of its own. The first seven starts agree on the worse."""
    case = any_hard_case(600746)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_rivals_are_sought_under_the_floor_that_the_first_optimum_needed():
    """An extreme covariate makes some residual variances tiny shares of their outcomes'."""
    case = any_hard_case(500370)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_large_coefficients_in_few_rows_are_not_put_down_to_rounding_error(monkeypatch):
    """One subject's vast covariate takes least squares far from the estimates. Short sums still have the digits."""
    monkeypatch.setattr("longmix.likelihood.multistart.MOST_STARTS", 7)
    case = any_hard_case(3_510_943)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_a_maximum_is_verified_through_the_rounding_error_of_its_gradient():
    """The shared slope's variance is 1e9 times the least of the noise's."""
    case = any_hard_case(3_100_413)
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")


def test_a_maximum_that_is_lost_in_rounding_error_is_not_called_verified(monkeypatch):
    """The slopes' variance is 1e11 times the noise's. The second start comes as near as any."""
    monkeypatch.setattr("longmix.likelihood.multistart.MOST_STARTS", 2)
    fit = any_hard_case(600380).fit()
    assert fit.loglik > -449.143136 - (0.001 if fit.converged else 0.05)


@pytest.mark.parametrize("visits", [2000, 20_000])
def test_few_subjects_whose_effects_are_all_but_seen_get_no_closer_search(visits, monkeypatch):
    """With the most visits, rounding error is larger than the least difference between two optima."""
    rng, (subject, t), ends = np.random.default_rng(0), np.divmod(np.arange(12 * visits), visits), []
    data = pd.DataFrame({"id": subject, "t": t, "age": rng.normal(size=12)[subject]})
    for name in "yw":
        data[name] = (
            3 * rng.normal(size=12)[subject]
            + 0.4 * rng.normal(size=12)[subject] * t
            + 2 * rng.normal(size=len(t))
        )
    monkeypatch.setattr(search, "descend", lambda *given, real=search.descend: ends.append(1) or real(*given))
    fit = longmix.fit("y, w ~ age + t + (1 + t | id)", data)
    assert fit.converged and len(fit.estimate.solution.optima) == 1 and len(ends) == 6


@pytest.mark.parametrize("seed", range(4))
def test_rounding_error_in_long_records_is_not_taken_for_an_exact_fit(seed):
    """Far starts have vast effects, which leave no digits of a subject's covariates."""
    rng, (subject, t) = np.random.default_rng(seed), np.divmod(np.arange(12 * 19_000), 19_000)
    data = pd.DataFrame({"id": subject, "t": t, "arm": subject % 2, "age": rng.normal(60, 10, 12)[subject]})
    common, errors = rng.normal(size=(2, 12)), rng.normal(0, 2, (2, len(t)))
    for name, error in zip("yw", errors, strict=True):
        level, slope = (common + rng.normal(size=(2, 12)))[:, subject]
        data[name] = 3 * level + 0.3 * slope * t + error
    fit = longmix.fit("y, w ~ age + arm + t + (1 + t | id)", data)
    assert fit.converged
    np.testing.assert_allclose(fit.estimate.point.residuals.scale, np.cov(errors), atol=0.002)


def low_exposure(seed, subjects, noise, slope_sd, outlier):
    """Two fifths of the subjects get no dose. One gets a tiny dose, and responds far more than it would suggest."""
    rng, (subject, visit) = np.random.default_rng(seed), np.divmod(np.arange(subjects * 7), 7)
    dose = rng.lognormal(4.7, 0.5, subjects) * (np.arange(subjects) % 5 < 3)
    slope = rng.normal(0, slope_sd, subjects)
    dose[0], slope[0] = outlier
    conc = dose[subject] * np.array([0.15, 0.6, 0.8, 1.0, 0.4, 0.15, 0.05])[visit]
    y = rng.normal(0, 8, subjects)[subject] + slope[subject] * conc + rng.normal(0, noise, len(conc))
    data = pd.DataFrame({"id": subject, "t": conc, "arm": np.sign(dose[subject]), "y0": y})
    options = {"structure": "separate", "correlated_residuals": False, "method": "reml"}
    return Case(data, ["y0"], "1 + t | id", options, np.ones(1), 1.0, True, "low exposure")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("design", [(15, 2, 0.02, (3, 20)), (150, 0.5, 0.05, (0.2, 600))])
def test_an_optimum_with_a_vast_slope_variance_is_found(seed, design):
    """In the larger design the first optimum is interior and well informed, so nothing near it shows the other."""
    case = low_exposure(seed, *design)
    best, *others = case.fit().estimate.solution.optima
    assert others[-1].value > best.value + 1
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")
