import numpy as np
import pandas as pd
import pytest
from building import prepare

import longmix
from longmix.errors import ModelError
from longmix.fitting.posterior import pose_target

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"id": np.arange(120) // 4, "t": np.arange(120) % 4, "age": RNG.normal(50, 9, 120)})
DATA["a"] = 200 + RNG.normal(0, 20, 30)[DATA.id] + RNG.normal(0, 10, 120)
DATA["b"] = RNG.normal(0, 1, 30)[DATA.id] + RNG.normal(0, 1, 120)
ONE, TWO = "a ~ age + t + (1 + t | id)", "a, b ~ age + t + (1 + t | id)"


def priors(request, formula=ONE, **options):
    return pose_target(prepare(formula, DATA, **options), "skew-t", "skew-t", "visit", request).priors


def table(*arguments, **options):
    return {(row.parameter, row.label): row.distribution for row in priors(*arguments, **options).table}


def test_the_automatic_priors_are_the_standardised_ones_in_the_datas_units():
    chosen, sd = priors("auto"), DATA.a.std(ddof=0)
    found = {name: np.array([prior.values for prior in own]) for name, own in chosen.choices.items()}
    apart = np.sqrt(1 - DATA.age.corr(DATA.t) ** 2)
    slopes = [[0, 10 * sd / DATA[name].std(ddof=0) / apart] for name in ("age", "t")]
    np.testing.assert_allclose(found["coefficient"], [[DATA.a.mean(), 10 * sd], *slopes])
    np.testing.assert_allclose(chosen.centring[0], [1, DATA.age.mean(), DATA.t.mean()])
    np.testing.assert_allclose(found["effect_scale"], [[2, 2.5 * sd], [2, 2.5 * sd / np.sqrt(3.5)]])
    np.testing.assert_allclose(found["effect_skew"], found["effect_scale"] * [0, 1])
    np.testing.assert_allclose(found["residual_scale"], [[2, 2.5 * sd]])
    assert table("auto")["residual_df", "a"] == "2 + gamma(2, 0.1)"


def test_shared_effects_put_all_outcomes_on_one_scale():
    shared, separate = (table("auto", TWO, structure=structure) for structure in ("shared", "separate"))
    assert shared["residual_scale", "a"] == shared["residual_scale", "b"]
    assert separate["residual_scale", "a"] != separate["residual_scale", "b"]


def test_the_papers_priors():
    one, two = table("paper"), table("paper", TWO)
    assert one["coefficient", "(Intercept)"] == one["effect_skew", "t"] == "normal(0, 10)"
    assert one["residual_scale", "a"] == "inverse-gamma(0.01, 0.01)"
    assert one["residual_df", "a"] == "3 + exponential(0.5)"
    assert two["residual_scale", "a"] == "inverse-wishart(0.01, 2)"
    assert two["effect_scale", "b: t"] == "inverse-wishart(0.01, 4)"


@pytest.mark.parametrize("outcomes", ["k, a, b", "a, k, b", "a, b, k"])
def test_the_papers_priors_pass_over_an_outcome_with_no_residual(outcomes):
    problem = prepare(f"{outcomes} ~ t + (1 | id)", DATA.assign(k=DATA.age // 20), family={"k": "poisson"})
    rows = pose_target(problem, "skew-t", "skew-t", "visit", "paper").priors.table
    scales = {row.label: row.distribution for row in rows if row.parameter == "residual_scale"}
    assert scales == dict.fromkeys("ab", "inverse-wishart(0.01, 2)")


def test_the_narrowest_override_wins_in_any_order():
    request = {"b: t": "normal(3, 1)", "t": "Normal(2, 1)", "coefficient": "normal(1, 1)", "base": "paper"}
    found = table(request | {"effect_skew[b]": "normal(0, 1e+2)"}, TWO)
    assert [found["coefficient", label] for label in ("a: age", "a: t", "b: t")] == [
        f"normal({n}, 1)" for n in "123"
    ]
    assert (found["effect_skew", "a: t"], found["effect_skew", "b: t"]) == ("normal(0, 10)", "normal(0, 100)")


@pytest.mark.parametrize("formula", [ONE, TWO])
def test_the_table_is_in_the_words_that_overrides_take(formula):
    shown = table("auto", formula)
    request = {
        name if name.endswith("df") else f"{name}[{label}]": text for (name, label), text in shown.items()
    }
    assert table({"base": "paper"} | request, formula) == shown


@pytest.mark.filterwarnings("ignore::longmix.errors.LongmixWarning")
def test_tight_priors_hold_each_parameter_in_the_datas_units():
    request = {
        "(Intercept)": "normal(190, 0.001)",
        "age": "normal(0.25, 1e-5)",
        "residual_skew": "normal(-4, 0.001)",
        "residual_scale": "inverse-gamma(1e6, 81e6)",
        "residual_df": "6 + gamma(1e4, 1e4)",
    }
    drawn = longmix.sample(
        ONE, DATA, priors=request, draws=200, seed=1, progress=False
    ).estimate.draws.parameters
    mean = drawn.map(lambda values: values.mean(axis=(0, 1)))
    found = [*mean.coefficients[:2], *mean.residuals.skew, *mean.residuals.scale[0], *mean.residuals.df]
    np.testing.assert_allclose(found, [190, 0.25, -4, 81, 7], rtol=2e-3)


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ("papre", "Did you mean 'paper'"),
        (None, "Unknown priors"),
        ({"agee": "normal(0, 1)"}, "Did you mean 'age'"),
        ({"residual_sd": "half-t(2, 1)"}, "Did you mean 'residual_"),
        ({"effect_scale[age]": "half-t(2, 1)"}, "nothing named"),
        ({"age": "normal(0, 0)"}, "improper: its sd"),
        ({"age": "normal(0, inf)"}, "improper: its sd"),
        ({"age": "normal(nan, 1)"}, "improper: its mean"),
        ({"age": "normal(0)"}, r"must be written normal\(mean, sd\)"),
        ({"age": (0, 1)}, "must be written"),
        ({"age": "half-t(2, 1)"}, "must be written"),
        ({"age": "norml(0, 1)"}, "Did you mean 'normal'"),
        ({"residual_df": "gamma(2, 0.1)"}, r"lower \+ gamma"),
        ({"residual_df": "1 + gamma(2, 0.1)"}, "impossible"),
        ({"residual_scale": "inverse-gamma(0, 0)"}, "improper"),
        ({"effect_scale": "inverse-wishart(1, 1)"}, "df must exceed 1"),
        ({"effect_scale": "inverse-gamma(1, 1)"}, "is a matrix"),
        ({"effect_scale[t]": "half-t(7, 1)"}, "same kind and df"),
        ({"effect_df[t]": "4 + exponential(1)"}, "share one effect_df"),
    ],
)
def test_improper_or_impossible_priors_are_refused(request_, message):
    with pytest.raises(ModelError, match=message):
        priors(request_)
