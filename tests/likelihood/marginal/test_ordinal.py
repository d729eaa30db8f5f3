import numpy as np
import pandas as pd
import pytest
from building import prepare
from likelihood.marginal.oracle import cohort, inflated, log_level, loglik, posterior_on_grid
from scipy import optimize, special

import longmix
from longmix.cli import main
from longmix.likelihood.marginal import solve

FORMULA = "stage ~ arm + t + (1 | id)"
STAGES = ["low", "mid", "high", "worst"]


@pytest.fixture(scope="module")
def data():
    table = cohort(3, ["ordinal"], subjects=80, visits=5, sd=1.5).astype({"y0": int})
    return table.assign(stage=pd.Categorical.from_codes(table.y0 - 1, STAGES, ordered=True))


@pytest.fixture(scope="module")
def fit(data):
    return longmix.fit(FORMULA, data, family="ordinal", quadrature=25)


def dense_loglik(values, data):
    """In the usual parameters: the coefficients, the thresholds and the SD."""
    nodes = np.linspace(-7, 7, 141)
    eta = values[0] * data.arm.to_numpy() + values[1] * data.t.to_numpy() + values[-1] * nodes[:, None]
    logs = log_level(data.y0.to_numpy() - 1, eta, values[2:-1]).reshape(len(nodes), -1, 5).sum(axis=2)
    return special.logsumexp(logs + special.log_softmax(-(nodes**2) / 2)[:, None], axis=0).sum()


def test_estimates_and_errors_equal_a_dense_maximum(fit, data):
    found = optimize.minimize(lambda v: -dense_loglik(v, data), [0, 0, -1, 0, 1, 1.0], method="BFGS")
    steps = 1e-3 * np.eye(6)
    hessian = [
        [
            sum(p * q * dense_loglik(found.x + p * a + q * b, data) for p in (-1, 1) for q in (-1, 1))
            for a in steps
        ]
        for b in steps
    ]
    se = np.sqrt(np.linalg.inv(-np.array(hessian) / 4e-6).diagonal())
    table = pd.concat([fit.coefficients, fit.thresholds])
    assert table.term.tolist() == ["arm", "t", "low|mid", "mid|high", "high|worst"]
    assert fit.converged and fit.loglik == pytest.approx(-found.fun, abs=1e-5)
    assert table.estimate.to_numpy() == pytest.approx(found.x[:5], abs=1e-3)
    assert table.se.to_numpy() == pytest.approx(se[:5], rel=1e-3)
    assert fit.aic == pytest.approx(2 * found.fun + 12, abs=1e-4)


@pytest.mark.parametrize(
    ("families", "random", "structure"),
    [
        (["ordinal"], "1 + t", "separate"),
        (["zero negbin"], "1 + t", "separate"),
        (["lognormal", "ordinal"], "1", "separate"),
        (["zero poisson", "ordinal"], "1", "independent"),
        (["ordinal", "gaussian", "zero negbin", "beta", "zero poisson", "ordinal"], "1", "scaled"),
    ],
)
def test_the_likelihood_and_its_gradient_equal_brute_force(families, random, structure):
    formula, options = inflated(families, random, "~ t")
    table = cohort(1, families, subjects=20, visits=6, slope_sd=0.5 * (random != "1"), missing=0.2)
    problem = prepare(formula, table, structure=structure, **options)
    solution = solve(problem.panel, problem.model.layout, 41)
    points = 81 if problem.model.layout.n_effects > 1 else 401
    expected = loglik(problem.panel, problem.model.layout, solution.optimum.parameters, points)
    assert solution.optimum.converged and solution.optimum.loglik == pytest.approx(expected, abs=1e-3)
    for order in (1, 3):  # crude rules show a fault in the modes' own derivatives
        deviance, state, *_ = solve(problem.panel, problem.model.layout, order).best
        steps = np.eye(len(state.gradient))
        at = state.coordinates.moved(np.full(len(steps), 0.03))
        changes = [
            deviance.at(at.moved(h)).deviance - deviance.at(at.moved(-h)).deviance for h in 1e-5 * steps
        ]
        assert deviance.at(at).gradient == pytest.approx(np.array(changes) / 2e-5, abs=1e-4)


def test_two_levels_are_the_binomial_model(data):
    table = data.assign(high=(data.y0 > 2) * 1)
    ordinal, binary = (longmix.fit("high ~ t + (1 | id)", table, family=f) for f in ("ordinal", "binomial"))
    assert ordinal.loglik == pytest.approx(binary.loglik, abs=1e-4)
    assert ordinal.thresholds.estimate[0] == pytest.approx(-binary.coefficients.estimate[0], abs=1e-3)
    assert ordinal.thresholds.se[0] == pytest.approx(binary.coefficients.se[0], rel=1e-3)


@pytest.mark.parametrize(
    ("left", "sign"),
    [
        ("y0", 1),
        ("uneven", 1),
        ("digits", 1),
        ("numbered", 1),
        ("factor(words, levels = c('low', 'mid', 'high', 'worst'))", 1),
        ("cut(y0, c(0, 1, 2, 3, 4))", 1),
        ("I(-y0)", -1),
        ("backwards", -1),
    ],
)
def test_only_the_order_of_the_levels_counts(fit, data, left, sign):
    table = data.assign(
        uneven=np.take([0, 0.5, 2, 3], data.y0 - 1),
        digits=np.take(["2", "9", "10", "11"], data.y0 - 1),
        numbered=pd.Categorical(np.take(["G2", "G3a", "G3b", "G4"], data.y0 - 1)),
        words=data.stage.astype(str),
        backwards=pd.Categorical(data.y0, [4, 3, 2, 1]),
        t=data.t + 2000,
    )
    other = longmix.fit(f"{left} ~ arm + t + (1 | id)", table, family="ordinal", quadrature=25)
    assert other.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert other.coefficients.estimate.to_numpy() == pytest.approx(sign * fit.coefficients.estimate, abs=1e-4)
    assert other.fitted["quantile"].std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("formula", "change", "message"),
    [
        (FORMULA, lambda d: d.stage.astype(str), "needs its levels in order.*ordered=True"),
        (FORMULA, lambda d: d.stage.astype(str).astype("category"), "needs its levels in order"),
        (FORMULA, lambda d: (d.stage.cat.codes * 5).astype(str).astype("category"), "in order.*'0', '10'"),
        (FORMULA, lambda d: pd.Categorical((d.stage.cat.codes * 5).astype(str), ordered=True), "in order"),
        (FORMULA, lambda d: pd.Categorical(np.where(d.y0 > 2, " severe", "mild")), "in order"),
        (FORMULA, lambda d: pd.Categorical(np.where(d.y0 > 2, "1+", "1-")), "in order"),
        (
            'factor(stage, labels = c("a", "b")) ~ t + (1 | id)',
            lambda d: np.where(d.y0 > 2, "high", "low"),
            "in order",
        ),
        ("factor(stage) ~ t + (1 | id)", lambda d: d.stage.astype(str), "needs its levels in order"),
        (FORMULA, lambda d: d.stage.cat.add_categories("dead"), r"'dead'.*never occurs.*factor\(stage\)"),
        (
            "factor(stage, levels = c(1, 2, 9, 3, 4)) ~ t + (1 | id)",
            lambda d: d.y0,
            "never occurs.*only '1', '2', '3' and '4'",
        ),
        (FORMULA, lambda d: d.index / 7, "has 400 levels"),
        (FORMULA, lambda d: 2, "never varies"),
        (FORMULA, lambda d: d.y0.mask(d.index == 3, 999), "999"),
        (FORMULA, lambda d: d.id % 3, "never changes within a subject"),
        (FORMULA, lambda d: d.arm + (d.y0 > 2), "Separation.*thresholds"),
        (FORMULA, lambda d: np.digitize(d.t + d.id % 10 / 4, [1.4, 2.4]), "Separation within subjects"),
        ("stage ~ 0 + t + (1 | id)", lambda d: d.stage, "take the place of the intercept"),
    ],
)
def test_bad_input_is_named(data, formula, change, message):
    with pytest.raises(longmix.LongmixError, match=message):
        longmix.fit(formula, data.assign(stage=change), family="ordinal")


def test_an_unused_level_can_be_dropped_as_the_message_says(fit, data):
    table = data.assign(stage=data.stage.cat.add_categories("dead"))
    other = longmix.fit("factor(stage) ~ arm + t + (1 | id)", table, family="ordinal", quadrature=25)
    assert other.thresholds.term.tolist() == fit.thresholds.term.tolist()
    assert other.loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize("level", [1, 4])
def test_a_group_that_stays_at_one_end_is_separated(data, level):
    table = data.assign(odd=(data.id < 8) * 1, y0=data.y0.mask(data.id < 8, level))
    with pytest.warns(longmix.LongmixWarning, match="no finite estimate for odd"):
        fit = longmix.fit("y0 ~ odd + t + (1 | id)", table, family="ordinal", quadrature=15)
    rest = longmix.fit("y0 ~ t + (1 | id)", table[table.odd == 0], family="ordinal", quadrature=15)
    assert fit.converged and np.isnan(fit.coefficients.se[0])
    assert fit.thresholds[["estimate", "se"]].to_numpy() == pytest.approx(
        rest.thresholds[["estimate", "se"]].to_numpy(), abs=1e-3
    )


def test_no_table_has_an_intercept(fit):
    assert fit.vcov.index.tolist() == fit.ratios.term.tolist() == ["arm", "t"]
    assert fit.contrast([[0, 1]]).estimate[0] == fit.coefficients.estimate[1]
    assert fit.contrast({"t": 1}).se[0] == pytest.approx(fit.coefficients.se[1])
    with pytest.raises(longmix.ModelError, match="has no intercept"):
        fit.contrast({"(Intercept)": 1})
    assert longmix.pool([fit, fit]).coefficients.term.tolist() == ["arm", "t"]
    assert "Thresholds" in str(fit.summary()) and "low, mid, high and worst" in str(fit.summary())


def test_a_model_of_thresholds_alone_is_nested(fit, data):
    null = longmix.fit("stage ~ 1 + (1 | id)", data, family="ordinal", quadrature=25)
    assert null.coefficients.empty and "low|mid" in str(null.summary())
    text = str(longmix.compare({"null": null, "full": fit}).summary())
    assert f"{2 * (fit.loglik - null.loglik):.3g}"[:3] in text and "chi-square" in text


def chances(fit, arm, t, effects, weights):
    eta = fit.coefficients.estimate @ np.array([arm, t]) + effects
    return np.exp(log_level(np.arange(4)[:, None], eta, fit.thresholds.estimate)) @ weights


def test_predictions_give_each_levels_probability(fit):
    columns, nodes = [f"p_{level}" for level in STAGES], np.linspace(-7, 7, 141)
    table = fit.predict(pd.DataFrame({"arm": [1], "t": [1.5]}), above="mid")
    effects = np.sqrt(fit.variances.estimate[0]) * nodes
    expected = chances(fit, 1, 1.5, effects, special.softmax(-(nodes**2) / 2))
    assert table[columns].to_numpy()[0] == pytest.approx(expected, abs=1e-5)
    assert table.probability[0] == pytest.approx(expected[2:].sum(), abs=1e-5)
    assert table["mean"][0] == pytest.approx(expected @ [1, 2, 3, 4], abs=1e-5)
    assert table.estimate[0] == pytest.approx(chances(fit, 1, 1.5, np.zeros(1), np.ones(1)) @ [1, 2, 3, 4])
    assert table.lower[0] < table.estimate[0] < table.upper[0]
    with pytest.raises(longmix.LongmixError, match="level"):
        fit.predict(pd.DataFrame({"arm": [1], "t": [1.5]}), above=2)


def test_a_forecast_conditions_on_the_history(fit, data):
    estimate, columns = fit.estimate, [f"p_{level}" for level in STAGES]
    for who in (0, 5, 9):
        effects, logs = posterior_on_grid(estimate.panel, estimate.model.layout, estimate.point, who, 201)
        expected = chances(fit, who % 2, 1.0, effects[:, 0], special.softmax(logs))
        rows = pd.DataFrame({"id": [who], "arm": who % 2, "t": 1.0})
        table = fit.predict(rows, history=data[data.id == who], interval="observation", draws=20_000)
        assert table[columns].to_numpy()[0] == pytest.approx(expected, abs=0.012)
        assert table.estimate[0] == 1 + np.searchsorted(table[columns].to_numpy()[0].cumsum(), 0.5)
    with pytest.raises(longmix.DataError, match="does not know"):
        fit.predict(rows, history=data[data.id == 9].assign(stage="other"))
    with pytest.raises(longmix.ModelError, match="is ordinal"):
        fit.crossing("t", above="mid")


def test_a_stated_scenario_is_recovered():
    scenario = longmix.scenario(
        "y ~ t + (1 | id)",
        family="ordinal",
        visits={"t": [0, 1, 2]},
        coefficients={"t": 0.7},
        thresholds=[-1, 0.5, 1, 3],
        effects=1.2,
    )
    fit = longmix.fit(scenario.formula, scenario.simulate(3000, seed=1), **scenario.options)
    table = pd.concat([fit.coefficients, fit.thresholds])
    assert scenario.truth.term.tolist() == ["t"]
    assert (np.abs(table.estimate - [0.7, -1, 0.5, 1, 3]) < 3 * table.se).all()
    assert longmix.study(scenario, subjects=60, replicates=3, seed=1, workers=1).failed == 0


def test_it_can_be_simulated_resampled_and_validated(fit):
    assert longmix.simulate(fit, seed=1).stage.cat.categories.tolist() == STAGES
    found = fit.bootstrap(60, seed=1, workers=1)
    assert found.coefficients.term.tolist() == ["arm", "t"] and "Thresholds" in str(found)
    assert found.thresholds.se.to_numpy() == pytest.approx(fit.thresholds.se, rel=0.35)
    assert fit.validate("t", start=1, seed=1, workers=1).coverage[0] > 0.9
    assert fit.means("t", by="arm").quantity.iloc[-1] == "odds ratio"


def test_it_is_saved_and_reported(fit, data, tmp_path):
    fit.save(tmp_path / "model.longmix")
    loaded, rows = longmix.load(tmp_path / "model.longmix"), data[data.id == 2]
    pd.testing.assert_frame_equal(loaded.thresholds, fit.thresholds)
    pd.testing.assert_frame_equal(loaded.predict(rows, history=rows), fit.predict(rows, history=rows))
    fit.report(tmp_path / "report.html")
    assert all(text in (tmp_path / "report.html").read_text() for text in ("proportional odds", "mid|high"))
    rare = longmix.fit(
        "y0 ~ t + (1 | id)", data.assign(y0=data.y0.mask(data.index == 7, 5)), family="ordinal"
    )
    with pytest.raises(longmix.ModelError, match="fewer than five subjects determine the level 5"):
        rare.save(tmp_path / "rare.longmix")


def test_observed_shares_stand_beside_the_curve(fit, data):
    lines = fit.plot("curve", by=False, observed=True).axes[0].lines
    assert lines[-1].get_ydata().tolist() == pytest.approx((data.y0 > 1).groupby(data.t).mean().tolist())


def test_the_shell_takes_a_level_as_a_limit(data, tmp_path, capsys):
    table, model, out = (str(tmp_path / name) for name in ("data.csv", "model.longmix", "out.csv"))
    data.to_csv(table, index=False)
    formula = "factor(stage, levels = c('low', 'mid', 'high', 'worst')) ~ t + (1 | id)"
    main(["fit", table, formula, "--family", "ordinal", "--save", model, "--json"])
    assert "mid|high" in capsys.readouterr().out
    main(["predict", model, "--rows", table, "--above", "high", "--out", out])
    found = pd.read_csv(out)
    assert found.probability.to_numpy() == pytest.approx(found.p_worst)
