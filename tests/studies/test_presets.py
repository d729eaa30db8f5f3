import numpy as np
import pandas as pd
import pytest
from building import build

import longmix
from longmix.likelihood.profiled import solve
from longmix.model.random_effects import arrange
from longmix.studies.presets import PRESETS


def test_the_mmrm_recovers_its_truth_despite_dropout():
    preset = longmix.preset("mmrm")
    fit = longmix.fit(preset.formula, preset.simulate(8000, seed=1))
    table = fit.coefficients.merge(preset.truth)
    assert len(table) == 10 and (np.abs(table["estimate"] - table["truth"]) < 3.5 * table["se"]).all()
    assert np.sqrt(fit.variances["estimate"][:4]).tolist() == pytest.approx([4, 4.8, 5.6, 7], rel=0.03)


def test_the_registry_recovers_its_process_and_spread():
    preset = longmix.preset("registry")
    fit = longmix.fit(preset.formula, preset.simulate(400, seed=1), **preset.options)
    table, process = fit.coefficients.merge(preset.truth), fit.variances.query("level == 'process'")
    assert len(table) == 3 and (np.abs(table["estimate"] - table["truth"]) < 3.5 * table["se"]).all()
    assert (np.abs(process["estimate"] - [64, 2]) < 3.5 * process["se"]).all()
    assert fit.spread["estimate"].tolist() == pytest.approx([np.log(3), -0.3], abs=0.03)


def test_the_trial_with_dialysis_recovers_its_truth_by_the_joint_model():
    preset = longmix.preset("dialysis")
    fit = longmix.fit(preset.formula, preset.simulate(2000, seed=1), **preset.options)
    table = fit.coefficients.merge(preset.truth)
    assert len(table) == 7 and (np.abs(table["estimate"] - table["truth"]) < 3.5 * table["se"]).all()
    assert (np.abs(fit.hazards["estimate"] - [0, -0.16]) < 3.5 * fit.hazards["se"]).all()


@pytest.mark.parametrize("name", [name for name in PRESETS if name not in ("dialysis", "mmrm", "registry")])
def test_a_large_cohort_recovers_the_stated_truth(name):
    preset = longmix.preset(name)
    dataset = build(preset.formula, preset.simulate(8000, seed=1), **preset.options)
    outcomes = dataset.design.outcomes
    layout = arrange("separate", [o.random for o in outcomes], [True] * len(outcomes), True)
    optimum = solve(dataset.panel, layout, True).optimum
    found, se = optimum.parameters, optimum.errors.map(lambda array: np.linalg.norm(array, axis=0))
    assert list(preset.truth.term) == [term for outcome in outcomes for term in outcome.fixed]
    assert (abs(found.coefficients - preset.truth.truth) < 3.5 * se.coefficients).all()
    assert (abs(found.effects.scale - preset.effects) < 5 * se.effects.scale).all()
    np.testing.assert_allclose(found.residuals.scale, preset.residuals, rtol=0.04)


@pytest.mark.parametrize("name", PRESETS)
def test_a_seed_gives_one_cohort(name):
    cohort = longmix.simulate(name, seed=3)
    pd.testing.assert_frame_equal(cohort, longmix.simulate(name, seed=3))
    assert not cohort.equals(longmix.simulate(name, seed=4))
    assert cohort.id.nunique() == longmix.preset(name).subjects


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"source": "transplants"}, "Did you mean 'transplant'"),
        ({"source": "ckd", "subjects": 0}, "subjects must be a whole number"),
        ({"source": "ckd", "subjects": 10**10}, "subjects must be a whole number"),
        ({"source": "ckd", "seed": -1}, "seed must be a whole number"),
    ],
)
def test_bad_requests_are_named(arguments, words):
    with pytest.raises(longmix.LongmixError, match=words):
        longmix.simulate(**arguments)
