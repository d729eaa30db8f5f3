import pytest
from hard_cases import Oracle, hard_case, verdict

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")


@pytest.mark.parametrize("seed", range(5000, 5024))
def test_a_hard_case_reaches_the_best_known_maximum(seed):
    case = hard_case(seed, most_subjects=40)
    assert not verdict(case, Oracle(case).best_loglik(2) if case.identifiable else None).startswith("WRONG")


SEVERAL_OUTCOMES = [(798, 500), (1195, 150), (1278, 150), (1451, 150), (1475, 150)]
ONE_OUTCOME_WITH_FEW_VISITS = [(10914, 500), (61233, 500), (135753, 500), (191108, 500)]


@pytest.mark.parametrize(("seed", "most"), SEVERAL_OUTCOMES + ONE_OUTCOME_WITH_FEW_VISITS)
def test_the_best_of_several_maxima_is_found(seed, most):
    """In these, the start from the moments climbs a lower peak."""
    case = hard_case(seed, most_subjects=most)
    assert len(case.fit().estimate.solution.peaks) > 1
    assert not verdict(case, Oracle(case).best_loglik()).startswith("WRONG")
