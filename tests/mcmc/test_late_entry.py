import numpy as np
import pandas as pd
import pytest
from joint_distribution import small_target
from joint_model import draw_prior

import longmix
from longmix.mcmc.chain import Chain
from longmix.mcmc.late_entry import OutOfRoom, with_more_room

pytestmark = pytest.mark.filterwarnings("ignore::longmix.LongmixWarning")

FORMULA = "y ~ t + (1 | id)"
EVENT = {"event": "Surv(entry, exit, died) ~ value(y)", "time": "t", "baseline": "weibull"}
RUN = {"residuals": "normal", "chains": 2, "warmup": 200, "thin": 1, "seed": 1, "progress": False}


def survivors(people, first_entry=0.0):
    """Those with a low level die early, and about half die before they would have entered."""
    rng = np.random.default_rng(1)
    level, entry = rng.normal(size=people), first_entry + rng.uniform(0, 4, people)
    death = first_entry + rng.exponential(3 * np.exp(level))
    (seen,) = np.nonzero(death > entry)
    i, exit = seen.repeat(3), np.minimum(death, entry + 4)
    t = entry[i] + (exit - entry)[i] * np.tile([0, 0.4, 0.8], len(seen))
    y = level[i] + 0.4 * rng.normal(size=len(i))
    return pd.DataFrame(
        {"id": i, "t": t, "y": y, "entry": entry[i], "exit": exit[i], "died": (death == exit)[i]}
    )


def test_the_posterior_is_of_everyone_and_not_of_the_survivors():
    """Far more are unseen than a chain first has room for. With so many, it takes 50 sweeps to an effective draw."""
    data = survivors(600)
    fit, posterior = (
        longmix.fit(FORMULA, data, **EVENT),
        longmix.sample(FORMULA, data, **EVENT, **RUN, draws=10_000),
    )
    se, point, drawn = (
        np.sqrt(fit.estimate.covariance.diagonal()[:2]),
        fit.estimate.point,
        posterior.estimate.pooled,
    )
    assert data.groupby("id")["y"].mean().mean() > point.coefficients[0] + 3 * se[0]
    assert (np.abs(drawn.coefficients.mean(axis=0) - point.coefficients) < 0.3 * se).all()
    assert drawn.coefficients.std(axis=0) == pytest.approx(se, rel=0.15)
    assert drawn.effects.scale.mean() == pytest.approx(point.effects.scale[0, 0], rel=0.05)
    assert len(posterior.subject_effects) == len(fit.subject_effects)


def test_a_model_under_which_hardly_anyone_enters_is_refused():
    data, options = survivors(100, first_entry=200.0), EVENT | {"baseline": "spline"}
    with pytest.raises(longmix.ModelError, match=r"had an event before they could enter.*later origin"):
        longmix.sample(FORMULA, data, **options, **RUN, draws=50)


def test_the_largest_room_is_not_overrun_in_silence():
    options = {"event": "Surv(entry, exit, fate == 1) ~ value(a)", "time": "time"}
    target = small_target(
        "a ~ time + (1 | id)", "normal", "normal", "visit", {"baseline": "normal(9, 0.1)"}, **options
    )
    target, rng = with_more_room(target, 1000), np.random.default_rng(0)
    with pytest.raises(OutOfRoom) as shortage:
        Chain(target, draw_prior(target, 1, rng)[0], 0, rng)
    with pytest.raises(longmix.ModelError, match="too many to sample"):
        with_more_room(target, shortage.value.needed)
