"""Reading centres from formulas and tables, and refusing what is not one level of them."""

import centre_oracle as oracle
import numpy as np
import pandas as pd
import pytest
from building import build

import longmix
from longmix.errors import LongmixError


@pytest.fixture(scope="module")
def data():
    return oracle.cohort(3)


@pytest.mark.parametrize(
    "terms",
    [
        "(1 + t | id) + (1 | site)",
        "(1 | site) + (1 + t | site:number)",
        "(t | number:site) + (1 | factor(site))",
        "(1 | site/id) + (0 + t | site:id) + (1 + t | site:id)",
    ],
)
def test_every_spelling_is_one_model_in_any_order_of_rows(data, terms):
    expected = longmix.fit("y ~ t + (1 | site) + (1 + t | id)", data)
    found = longmix.fit(f"y ~ t + {terms}", data.sample(frac=1, random_state=0))
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert (found.n_subjects, found.estimate.usage.centres) == (data["id"].nunique(), 10)
    assert found.centre_effects.set_index("centre")["estimate"].sort_index().to_numpy() == pytest.approx(
        expected.centre_effects.set_index("centre")["estimate"].sort_index().to_numpy(), abs=1e-4
    )


def test_a_covariance_by_group_may_stand_before_or_after_the_centre(data):
    terms = ["(1 | gr(id, by = treated))", "(1 | site)"]
    first, second = (longmix.fit(f"y ~ t + {a} + {b}", data) for a, b in (terms, terms[::-1]))
    assert first.loglik == pytest.approx(second.loglik, abs=1e-6)


def test_names_with_a_slash_of_their_own_stay_apart(data):
    two = data[data["site"].isin(["s0", "s1"]) & (data["number"] < 2)]
    named = two.assign(
        site=two["site"].map({"s0": "a", "s1": "a/b"}), number=two["number"].map({0: "b/c", 1: "c"})
    )
    assert len(set(build("y ~ t + (1 | site/number)", named).subjects)) == 4


def test_a_centre_given_once_holds_for_the_subject_and_one_never_given_drops_them(data):
    blank = data.assign(site=data["site"].where((data["visit"] == 0) & (data["id"] > 0)))
    dataset = build("y ~ t + (1 | site) + (1 | id)", blank)
    assert dataset.usage.dropped == {"site is missing": np.count_nonzero(data["id"] == 0)}
    assert (dataset.centres[dataset.panel.centre] == data["site"].to_numpy()[dataset.rows]).all()


def test_a_centre_can_be_a_fixed_effect_beside_its_random_slope(data):
    fit = longmix.fit("y ~ t + site + (0 + t | site) + (1 | id)", data)
    assert fit.loglik == pytest.approx(oracle.fit(fit.estimate, fit.estimate.point.arrays)[0], abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("(1 | site) + (1 | visit)", r"crossed groups.*\(1 \| visit/site\)"),
        ("(1 | arm) + (1 | site)", r"occur with more than one 'arm', as in rows 1 \('0'\) and 5 \('1'\)"),
        ("(1 | site) + ar1(factor(visit) | number)", r"crossed groups.*\(1 \| site/number\)"),
        ("(1 | treated/site/id)", "third level"),
        ("(1 | treated) + (1 | site) + (1 | id)", "third level.*fixed effect"),
        ("(1 | one) + (1 | id)", "all have one centre.*Remove"),
        ("(1 | one/id)", "all have one centre"),
        ("(1 | copy) + (1 | id)", "only one 'id'"),
        ("site + (1 | site) + (1 | id)", "variance between centres.*gives each centre its own value"),
        ("(1 + treated | site) + (1 | id)", "variance between centres"),
        ("(1 | gr(site, by = treated)) + (1 | id)", "is for subjects"),
        ("(1 | site/id) + ou(t | site)", "belong to subjects"),
        ("id + (1 | id) + (1 | site)", "only stand after a bar"),
        ("(1 | sit) + (1 | id)", "'sit'"),
        ("(1 + t | site) + (1 + age | site) + (1 | id)", "in two random terms"),
    ],
)
def test_what_is_not_one_level_of_centres_is_refused_by_name(data, terms, cause):
    with pytest.raises(LongmixError, match=cause):
        longmix.fit(f"y ~ t + {terms}", data.assign(one="only", copy=data["id"] + 100))


def test_what_cannot_be_combined_with_centres_is_refused_by_name(data):
    with pytest.raises(LongmixError, match="does not change within centres"):
        longmix.fit("event ~ t + (1 + treated | site) + (1 | id)", data, family="binomial")
    with pytest.raises(LongmixError, match="no centres"):
        _ = longmix.fit("y ~ t + (1 | id)", data).centre_effects


def test_categorical_centres_may_be_called_na_and_have_unused_levels(data):
    names = ["NA", *(f"region {j}" for j in range(len(data)))]
    regions = data.assign(site=pd.Categorical.from_codes(pd.factorize(data.site)[0], names))
    dataset = build("y ~ t + (1 | id) + (1 | site)", regions)
    assert (dataset.design.centre, dataset.usage.rows_used) == ("site", len(data))
    assert dataset.centres.tolist() == names[:10]
