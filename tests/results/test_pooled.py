"""Pooling what lies outside the coefficients: hazard ratios, thresholds and the spread."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from trials import FORMULA, trial

import longmix
from longmix.cli import main

EVENT = "Surv(exit, failed) ~ age + male + value(egfr)"


def tables():
    """Three that differ in a third of the ages."""
    rng, data = np.random.default_rng(2), trial()
    exits = 3.01 + rng.exponential(np.exp(3 - data["age"][::4] / 20))[data["id"]]
    data = data.assign(exit=exits.clip(max=6), failed=exits < 6)
    return [
        data.assign(age=data["age"].where(data["id"] % 3 > 0, rng.uniform(30, 80, 90)[data["id"]]))
        for _ in range(3)
    ]


def rubin(each):
    values, errors = (np.array([own[name] for own in each]) for name in ("estimate", "se"))
    within, between = np.square(errors).mean(axis=0), values.var(axis=0, ddof=1) * 4 / 3
    mean, se, df = values.mean(axis=0), np.sqrt(within + between), 2 * (1 + within / between) ** 2
    lower, upper = stats.t.interval(0.95, df, mean, se)
    return pd.DataFrame(
        {
            "estimate": mean,
            "se": se,
            "df": df,
            "lower": lower,
            "upper": upper,
            "p": 2 * stats.t.sf(abs(mean / se), df),
        }
    )


@pytest.fixture(scope="module")
def fits():
    return [longmix.fit(FORMULA, own, event=EVENT, baseline="weibull") for own in tables()]


def test_hazard_ratios_and_their_tests_count_the_variance_between_the_fits(fits):
    pooled, expected = longmix.pool(fits), rubin([own.hazards for own in fits])
    assert expected["se"][0] > 1.05 * fits[0].hazards["se"][0]
    expected[["lower", "upper"]] = np.exp(expected[["lower", "upper"]])
    np.testing.assert_allclose(pooled.hazards[expected.columns], expected, rtol=1e-6)
    np.testing.assert_allclose(pooled.hazards["ratio"], np.exp(expected["estimate"]))
    np.testing.assert_allclose(pooled.test(outcome="failed")["p"], expected["p"], rtol=1e-6)
    assert "ratio_lower" in str(pooled) and "Rubin" in str(pooled.table("hazards"))


def test_a_joint_test_of_copies_of_one_fit_is_that_fits(fits):
    found, expected = (own.test(["age", "male"]) for own in (longmix.pool([fits[0]] * 2), fits[0]))
    np.testing.assert_allclose(
        found[["f", "df_numerator", "p"]], expected[["f", "df_numerator", "p"]], rtol=1e-6
    )


def test_a_hazards_term_that_each_table_scales_anew_is_refused():
    event = EVENT.replace("age", "scale(age)")
    with pytest.raises(longmix.ModelError, match="knots or centres"):
        longmix.pool(longmix.fit(FORMULA, own, event=event, baseline="weibull") for own in tables()[:2])


def test_the_shell_pools_hazards(fits, tmp_path, capsys):
    pd.concat(own.assign(imputation=j + 1) for j, own in enumerate(tables())).to_csv(
        path := tmp_path / "all.csv", index=False
    )
    main(["pool", str(path), FORMULA, "--event", EVENT, "--baseline-hazard", "weibull", "--hazards", "--csv"])
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    np.testing.assert_allclose(found["se"], longmix.pool(fits).hazards["se"], rtol=1e-4)


@pytest.mark.parametrize("kind", ["thresholds", "spread"])
def test_further_parameters(kind):
    if kind == "spread":
        each = [longmix.fit(FORMULA, own, sigma="~ age") for own in tables()]
    else:
        graded = (own.assign(y=np.digitize(own["egfr"], [42, 50])) for own in tables())
        each = [longmix.fit("y ~ age + (1 | id)", own, family="ordinal") for own in graded]
    pooled, expected = longmix.pool(each), rubin([getattr(own, kind) for own in each]).drop(columns="p")
    np.testing.assert_allclose(getattr(pooled, kind)[expected.columns], expected, rtol=1e-6)
    assert "Rubin" in str(pooled.table(kind))


@pytest.mark.parametrize("weights", ["subjects", "rows", "equal"])
@pytest.mark.parametrize("term", ["age", "I(age + years)"])
def test_pooled_means_average_over_the_covariates_of_every_table(weights, term):
    shifted = [own.assign(age=own["age"] + 5 * j) for j, own in enumerate(tables())]
    fits = [longmix.fit(f"egfr ~ years + {term} + (1 | id)", own) for own in shifted]
    pooled, age = longmix.pool(fits), np.mean([own["age"].mean() for own in shifted])
    expected = pooled.coefficients["estimate"] @ [1, 2, age + 2 * (term != "age")]
    assert pooled.means("years", [2], weights=weights)["estimate"][0] == pytest.approx(expected)
