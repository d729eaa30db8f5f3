"""The search's first curvature, and what it does with pilots that mislead."""

import math
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pytest
from likelihood.marginal import hard, hard_further
from likelihood.marginal.oracle import cohort, joint, log_given_effects, posterior_on_grid
from scipy import stats
from scipy.linalg import eigvalsh

import longmix
from longmix.likelihood.marginal.conditional import FittedSubjects
from longmix.likelihood.marginal.deviance import Deviance
from longmix.likelihood.marginal.optimise import bhhh
from longmix.likelihood.marginal.search import Search


@dataclass(frozen=True, eq=False)
class OnlyLaplace(Deviance):
    """No finer rule has a value."""

    finer: list = field(default_factory=list)

    def at(self, coordinates, near=None):
        state = super().at(coordinates, near)
        if self.quadrature.finest.laplace:
            return state
        self.finer.append(coordinates)
        return state._replace(deviance=math.inf)


def test_a_pilot_with_no_value_under_the_accurate_rules_is_dropped_at_once():
    data = cohort(1, ["poisson"], subjects=20, visits=3, sd=1.5)
    solution = longmix.fit("y0 ~ t + (1 | id)", data, family="poisson").estimate.solution
    best = solution.best
    parts = {own.name: getattr(best.deviance, own.name) for own in fields(Deviance)}
    cheap = OnlyLaplace(**parts | {"quadrature": replace(best.deviance.quadrature, levels=np.zeros(20, int))})
    end = Search(cheap, None, solution.layout, None).optimise(best.state.coordinates, [best])
    assert end.value == math.inf and not end.converged
    assert len(cheap.finer) == 1


@pytest.mark.parametrize("families", [["poisson"], ["gaussian", "poisson"]])
def test_with_few_subjects_the_first_curvature_has_the_coefficients_information(families):
    """Eight subjects' scores could not show it. The finite-difference Hessian does."""
    formula, family = joint(families)
    data = cohort(1, families, subjects=8, visits=30)
    solution = longmix.fit(formula, data, family=family, quadrature=1).estimate.solution
    best, own = solution.best, solution.outcomes[-1].coefficients
    first = bhhh(best.deviance, best.state)
    np.testing.assert_allclose(eigvalsh(first[own, own], best.hessian[own, own]), 1, atol=0.15)
    assert eigvalsh(first).min() > 0


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_another_outcome_can_draw_a_binary_one_to_separation():
    assert hard.attempt(800_224, restarts=0)[0] == "rightly refused"


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_a_boundary_that_the_cheap_rule_hides_is_found():
    """Every pilot ends at a correlation of 0.9. Restarts under a finer rule find a higher maximum at 1."""
    formula, data, options, _ = hard_further.case(3_300_062)
    estimate = longmix.fit(formula, data, **options).estimate
    scale = estimate.point.effects.scale
    assert scale[0, 1] / np.sqrt(scale[0, 0] * scale[1, 1]) > 0.999
    assert hard.best_gain(estimate.solution, restarts=3) < 0.01


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_a_boundary_that_draws_no_start_is_found():
    """Every start ends at rank 3. A few vast counts make a higher, narrow maximum at rank 2, two SEs away."""
    formula, data, options, _ = hard.case(3_220_229)
    estimate = longmix.fit(formula, data, inference="wald", **options).estimate
    assert np.linalg.matrix_rank(estimate.point.effects.scale / np.outer(*[[1, 1e5] * 3] * 2), 1e-5) == 2
    assert hard.best_gain(estimate.solution, restarts=3) < 0.01


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_a_long_step_to_where_a_rule_has_lost_its_digits_is_refused():
    """At an SD of 300,000 on the log scale, the far nodes alone would give one subject a log-likelihood of 1,370."""
    assert hard.attempt(3_230_186, restarts=0)[0] == "converged"


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
@pytest.mark.parametrize("seed", [3_240_246, 3_260_132])
def test_a_mode_is_found_though_the_first_step_towards_it_overflows(seed):
    """At one extreme time, the means without the subject's effects are beyond exp(-1,000), or exp(400)."""
    formula, data, options, _ = hard.case(seed)
    estimate = longmix.fit(formula, data, inference="wald", **options).estimate
    model = (estimate.panel, estimate.model.layout, estimate.point)
    found = FittedSubjects(*model).modes(np.empty((len(estimate.point.coefficients), 0)))[0][0]
    places = np.vstack([found, posterior_on_grid(*model, 0, points=401)[0]])
    squares = (places @ np.linalg.pinv(estimate.point.effects.scale, 1e-9) * places).sum(axis=1)
    heights = log_given_effects(*model, 0, places) - squares / 2
    assert 0 <= heights[0] - heights[1:].max() < 0.05
    assert hard.integral_gap(estimate) == 0


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_a_limit_that_needs_a_vast_mean_slope_is_found():
    """Each subject's later values agree. With infinite slopes, only their signs and first values are chance."""
    formula, data, options, _ = hard.case(3_250_104)
    first, later = data[data["t"] == 0], data[data["t"] > 0].groupby("id")["y0"]
    assert (later.nunique() == 1).all()
    parts = [later.first(), *(own for _, own in first.groupby("arm")["y0"])]
    limit = sum(stats.bernoulli.logpmf(own, own.mean()).sum() for own in parts)
    assert limit > longmix.fit("y0 ~ arm + t + (1 | id)", data, **options).loglik + 0.4
    with pytest.raises(longmix.ModelError, match="Separation within subjects"):
        longmix.fit(formula, data, **options)


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_one_extreme_time_does_not_make_a_finite_maximum_count_as_separation():
    """The modes predict every value, but only that one has a boundless effect."""
    assert hard.attempt(3_280_060, restarts=3)[0] == "converged"
