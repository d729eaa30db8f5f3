import numpy as np
import pytest

from longmix.model.terms import EXPONENTIAL, ZERO_EXPONENTIAL
from longmix.subject.densities import derivatives
from longmix.subject.modes import Integrand, find_modes
from longmix.subject.rival_modes import dominant_modes


@pytest.mark.parametrize("start", [-5000.0, -1000.0, 0.0])
def test_a_cell_far_down_its_exponential_may_start_anywhere(start):
    """Counts of 1 and 0, with log means of v and v - 1,000. The mode is at 0."""
    forms, terms = np.full(2, EXPONENTIAL, np.int8), np.array([[0, -1000.0], [1, 0], [1, 1]])
    t, cells = (
        np.array([0.0, start]),
        (np.array([0, 2]), np.zeros(2, np.int64), np.ones((1, 2)), forms, terms),
    )
    mode, height, *_ = find_modes(*cells, t, derivatives(forms, terms, t), 0.0)
    np.testing.assert_allclose([mode[0, 0], height[0]], [0, -1], atol=1e-8)


def test_one_subjects_overshoot_leaves_anothers_choice_of_mode_alone():
    def first_subjects_height(second_base):
        terms = np.array([[6.0] * 6 + [second_base], [0.0] * 6 + [1], [1.0] * 7, [0.0] * 7])
        forms, z = np.int8([ZERO_EXPONENTIAL] * 6 + [EXPONENTIAL]), np.array([[2.0] * 6 + [0.01]])
        integrand = Integrand(np.array([0, 6, 7]), np.array([0] * 6 + [1]), z, forms, terms)
        return dominant_modes(integrand, np.zeros(7))[0].height[0]

    assert first_subjects_height(15.0) == pytest.approx(first_subjects_height(0.0), abs=1e-8)
    assert first_subjects_height(0.0) == pytest.approx(0, abs=1e-8)  # its zeros are extra ones
