"""Models are ranked by their forecasts only on the same folds."""

import centre_oracle as oracle
import pytest

import longmix


def test_forecasts_for_new_centres_are_not_ranked_against_those_for_known_ones():
    data = oracle.cohort(3, centres=12, most=12)
    fits = {
        terms: longmix.fit(f"y ~ t + {terms} + (1 | id)", data) for terms in ("(1 | site)", "factor(site)")
    }
    with pytest.raises(longmix.LongmixError, match="different folds"):
        longmix.compare(fits, validate={"time": "t", "workers": 1})


@pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")
def test_posteriors_are_paired_by_subject_whether_or_not_ids_hold_the_centre():
    data, quick = (
        oracle.cohort(3, centres=6, most=6),
        {"chains": 2, "draws": 100, "warmup": 100, "seed": 1},
    )

    def compared(subject):
        terms = {"nested": f"(1 | site/{subject})", "flat": f"(1 | {subject})"}
        return longmix.compare(
            {
                name: longmix.sample(f"y ~ t + {own}", data, residuals="normal", **quick)
                for name, own in terms.items()
            }
        )

    table = compared("id")
    assert table.elpd_diff.iloc[1] == pytest.approx(table.elpd_loo.iloc[1] - table.elpd_loo.iloc[0])
    assert table.se_diff.iloc[1] > 0
    with pytest.raises(longmix.ModelError, match="different subjects"):
        compared("number")
