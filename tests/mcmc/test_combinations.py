"""With normal levels, a short run of a model with several parts gives the numbers of its fit."""

import numpy as np
import pandas as pd
import pytest

import longmix

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

RUN = {"residuals": "normal", "chains": 2, "draws": 800, "warmup": 300, "seed": 1, "progress": False}


def test_a_process_does_not_pin_the_coefficients_of_sigma():
    rng, shape = np.random.default_rng(1), (400, 8)
    t, n, i = np.sort(rng.uniform(0, 4, shape)), rng.integers(1, 5, shape), np.indices(shape)[0]
    root = np.linalg.cholesky(np.exp(-abs(t[..., None] - t[:, None]) / 0.7))
    y = rng.normal(size=(400, 1)) + (root @ rng.normal(size=(*shape, 1)))[..., 0]
    y += rng.normal(0, 0.5 * np.exp(0.4 * (i % 2) - 0.2 * t) / np.sqrt(n))
    data = pd.DataFrame(
        {"id": i.ravel(), "arm": i.ravel() % 2, "t": t.ravel(), "n": n.ravel(), "y": y.ravel()}
    )
    formula, options = "y ~ t + (1 | id) + ou(t | id)", {"sigma": "~ arm + t", "weights": "n"}
    exact = longmix.fit(formula, data, **options).spread
    found = longmix.sample(formula, data, **options, **RUN).spread
    assert (found["ess"][1:] > 200).all()
    assert (abs(found["estimate"] - exact["estimate"]) < 0.25 * exact["se"]).all()
    np.testing.assert_allclose(found["se"], exact["se"], rtol=0.15)


def test_scaled_effects_are_in_the_units_of_the_same_outcome_as_in_the_fit():
    rng, (i, t) = np.random.default_rng(2), np.divmod(np.arange(1500), 5)
    level = rng.normal(size=300)[i]
    y, k = 10 * t + level + rng.normal(size=len(i)), rng.poisson(np.exp(2 + 0.4 * level))
    model = ("y, k ~ t + (1 | id)", pd.DataFrame({"id": i, "t": t, "y": y, "k": k}))
    options = {"family": {"k": "poisson"}, "structure": "scaled"}
    exact, found = longmix.fit(*model, **options), longmix.sample(*model, **options, **RUN)
    np.testing.assert_allclose(
        found.subject_effects["estimate"], exact.subject_effects["estimate"], atol=0.15
    )
