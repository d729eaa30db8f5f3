"""A variance estimated as zero is not known to be zero."""

import numpy as np
import pandas as pd
import pytest

import longmix


def cohort(rng, subjects, visits=5, sd=(2, 0.15)):
    who, t = np.divmod(np.arange(subjects * visits), visits)
    b = rng.normal(0, sd, (subjects, 2))[who]
    true = 10 - 0.5 * t + b[:, 0] + b[:, 1] * t
    return pd.DataFrame({"id": who, "t": t, "true": true, "y": true + rng.normal(size=len(t))})


def singular_fits(formula, count):
    rngs = map(np.random.default_rng, range(1000))
    fits = ((longmix.fit(formula, data := cohort(rng, 30)), data, rng) for rng in rngs)
    return [next(found for found in fits if found[0].singular) for _ in range(count)]


@pytest.mark.parametrize("random", ["(1 + t | id)", "(1 + t || id)"])
def test_forecasts_from_singular_fits_cover(random):
    """Holding the variance at zero covered about 75%."""
    hits = []
    for fit, _, rng in singular_fits(f"y ~ t + {random}", 25):
        new = cohort(rng, 60, 9).eval("id = id + 1000")
        found = fit.predict(last := new.query("t == 8"), history=new.query("t < 5"))
        hits.append(last.true.between(found.lower, found.upper).mean())
    assert 0.93 < np.mean(hits) < 0.99


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_the_missing_variance_is_one_standard_error(family):
    """With k visits of variance v each, the variance of a random intercept at zero has SE sqrt(2 / n) v / k."""
    data = pd.DataFrame({"id": np.repeat(np.arange(50), 4), "y": np.tile([1, 2, 4, 5], 50)})
    estimate = longmix.fit("y ~ 1 + (1 | id)", data, family=family).estimate
    noise = data.y.var() if family == "gaussian" else 1 / data.y.mean()
    expected = np.sqrt(2 / 50) * noise / 4
    assert estimate.unseen.item() ** 2 == pytest.approx(expected, rel=0.01)
    drawn = estimate.sample(4000, np.random.default_rng(0)).effects.scale
    assert drawn.mean() == pytest.approx(np.sqrt(2 / np.pi) * expected, rel=0.05)


def test_the_missing_variance_follows_the_units_and_is_saved(tmp_path):
    ((fit, data, _),) = singular_fits("y ~ t + (1 + t | id)", 1)
    other = longmix.fit("y ~ t + (1 + t | id)", data.eval("t = 365 * t + 4000").eval("y = 88 * y"))
    unseen = [
        np.abs(own.estimate.unseen @ np.array([[1, 1], times])).ravel()
        for own, times in ((fit, [0, 8]), (other, [4000, 6920]))
    ]
    assert unseen[1] == pytest.approx(88 * unseen[0], rel=1e-3)
    fit.save(tmp_path / "model.longmix")
    asked = {"new_rows": data[:5].assign(t=8), "history": data[:5]}
    pd.testing.assert_frame_equal(
        longmix.load(tmp_path / "model.longmix").predict(**asked), fit.predict(**asked)
    )


@pytest.mark.parametrize(("family", "slope_sd"), [("gaussian", 0.15), ("poisson", 0.1), ("binomial", 0.3)])
def test_subject_effects_of_singular_fits_cover(family, slope_sd):
    """Each slope SD is about as small as these data can see. Holding its variance at zero covers a third."""
    (who, t), hits = np.divmod(np.arange(150), 5), []
    for rng in map(np.random.default_rng, range(200)):
        b = rng.normal(0, (1, slope_sd), (30, 2))
        eta = b[who, 0] + b[who, 1] * t
        draws = rng.normal(eta), rng.poisson(np.exp(eta)), rng.binomial(1, 1 / (1 + np.exp(-eta)))
        y = dict(zip(("gaussian", "poisson", "binomial"), draws, strict=True))[family]
        fit = longmix.fit("y ~ t + (1 + t | id)", pd.DataFrame({"id": who, "t": t, "y": y}), family=family)
        if fit.singular:
            slopes = fit.subject_effects.query("term == 't'")
            hits.append((np.abs(slopes.estimate - b[:, 1]) < 1.96 * slopes.se).mean())
        if len(hits) == 15:
            break
    assert 0.9 < np.mean(hits) < 0.99
