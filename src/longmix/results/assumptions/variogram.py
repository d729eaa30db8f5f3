"""Half the mean squared difference of a subject's values, by the time between them (Diggle 1988)."""

import numpy as np
import pandas as pd

from longmix.errors import DataError
from longmix.model.censoring import as_recorded
from longmix.model.simulate import draw_outcomes
from longmix.numerics.arrays import Floats, Ints
from longmix.results.assumptions.timeline import Timeline
from longmix.results.assumptions.verdicts import FEWEST
from longmix.results.forecast.targets import Targets

_PAIRS, _LAGS, _COHORTS = 60_000, 14, 39


def variogram(timeline: Timeline, k: int, seed: int) -> pd.DataFrame:
    """lag and observed; then fitted, lower and upper, from cohorts drawn from the model at the same visits.

    The values are on the link scale, less the population's curve. Censored ones count as their limits, in the
    drawn cohorts too.
    """
    estimate, rng, rows = timeline.estimate, np.random.default_rng(seed), timeline.rows(k)
    panel, times = estimate.panel, timeline.times[rows]
    subject, family = panel.subject_of_row[rows], panel.families[k]
    first, second = _pairs(subject, rng)
    lags = times[second] - times[first]
    cuts = np.sort(lags)[(np.linspace(0, 1, _LAGS + 1)[1:-1] * len(lags)).astype(int)] if len(lags) else lags
    group = cuts.searchsorted(lags)
    shown = np.bincount(np.unique(subject[first] * _LAGS + group) % _LAGS, minlength=_LAGS) >= FEWEST
    if not shown.any():
        raise DataError(
            f"A variogram of {estimate.names[k]} needs {FEWEST} subjects with visits equally far apart."
        )
    curve = Targets.of(panel, k, rows, subject).at_zero(estimate.point.coefficients)
    trials = panel.trials_of(k, rows)

    def mean(values: Floats) -> Floats:
        return np.bincount(group, values, _LAGS)[shown] / np.bincount(group, minlength=_LAGS)[shown]

    def halves(y: Floats) -> Floats:
        gaps = family.rough_predictor(np.log(y) if family.logged else y, trials) - curve
        return mean(np.square(gaps[second] - gaps[first]) / 2)

    cohorts = (draw_outcomes(panel, estimate.model, estimate.typical, rng) for _ in range(_COHORTS))
    drawn = [halves(as_recorded(panel, y)[0][k, rows]) for y in cohorts]
    band = {"fitted": np.mean(drawn, axis=0), "lower": np.min(drawn, axis=0), "upper": np.max(drawn, axis=0)}
    return pd.DataFrame({"lag": mean(lags), "observed": halves(panel.y[k, rows]), **band})


def _pairs(subject: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Places of two visits of one subject. Near pairs are as likely as far ones, on a log scale."""
    left = subject.searchsorted(subject, side="right") - np.arange(len(subject))
    starts = np.flatnonzero(left > 1)
    first = rng.choice(starts, _PAIRS if len(starts) else 0)
    step = (left[first] ** rng.random(len(first))).astype(int)
    first, step = np.divmod(np.unique(first * len(subject) + step), len(subject))
    return first, first + step
