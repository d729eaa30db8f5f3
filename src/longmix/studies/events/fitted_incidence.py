"""What a joint model expects of the cumulative incidence among some of its subjects, from their covariates alone."""

from dataclasses import replace

import numpy as np

from longmix.model.events import thetas
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats, Ints
from longmix.results.estimate import Estimate
from longmix.studies.event_times import EDGES, LARGEST_LOG, EventTimes

_SUBJECTS, _DRAWS = 4000, 16_000  # at most; in all
_FEWEST_PAIRS, _FEWEST_PAIRS_IF_DELAYED = 2, 8  # of opposite draws of one subject's effects
_AT_ONCE = 2000  # draws


def fitted_incidence(estimate: Estimate, subjects: Ints, end: float) -> tuple[Floats, Floats]:
    """Times from 0 to `end`, and (events, times) the share who have had each event.

    It is built as Kaplan-Meier's is, from the hazard among those who have entered and are still event-free.
    """
    point, known, rng = estimate.typical, estimate.data.follow_up, np.random.default_rng(0)
    whole = replace(point, coefficients=np.nan_to_num(estimate.aliasing.expand(point.coefficients)))
    own = tuple(thetas(point.arrays, len(estimate.design.events)))
    events, times = EventTimes(estimate.design, whole, own, known, np.empty(0)), end * EDGES
    subjects, blocks = rng.permutation(subjects)[:_SUBJECTS], estimate.model.layout.effect_blocks
    fewest = _FEWEST_PAIRS_IF_DELAYED if known.entry.any() else _FEWEST_PAIRS
    pairs = int(np.clip(_DRAWS // (2 * len(subjects)), fewest, _AT_ONCE // 2))
    at_risk, leaving = np.zeros(len(times) - 1), np.zeros((len(own), len(times) - 1))
    for part in np.array_split(subjects, -(-2 * pairs * len(subjects) // _AT_ONCE)):
        half = draw_level(point.effects, blocks, len(part) * pairs, rng)
        # The opposite of a skewed draw has the opposite skew.
        other = draw_level(point.effects, blocks, len(half), rng) if point.effects.skew.any() else -half
        chosen = np.tile(part.repeat(pairs), 2)
        logs = events.log_spans(chosen, np.full(len(chosen), end), np.concatenate([half, other]))
        spans = np.exp(logs.clip(-LARGEST_LOG, LARGEST_LOG)).reshape(len(own), 2, len(part), pairs, -1)
        total = spans.sum(axis=0)
        free = np.exp(-np.pad(total[..., :-1].cumsum(axis=-1), [(0, 0)] * 3 + [(1, 0)]))
        falling, free = (free * -np.expm1(-total) * spans / total).mean(axis=(1, 3)), free.mean(axis=(0, 2))
        entered = times[1:] > known.entry[part, None]
        weights = entered / free[np.arange(len(part)), entered.argmax(axis=1), None].clip(1e-100)
        at_risk, leaving = at_risk + (weights * free).sum(axis=0), leaving + (weights * falling).sum(axis=1)
    hazards = leaving / at_risk.clip(1e-200)
    before = np.cumprod(np.r_[1.0, 1 - hazards.sum(axis=0)])[:-1]
    return times, np.pad((before * hazards).cumsum(axis=1), ((0, 0), (1, 0)))
