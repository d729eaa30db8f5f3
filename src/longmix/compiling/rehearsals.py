"""Small models that between them call every kernel, with every type of argument that it is given.

A kernel is compiled for the types of its arguments, which only a real call can tell. Nothing here need converge.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numba import types

from longmix.api.fit import fit
from longmix.api.sample import sample
from longmix.mcmc.moves.collapsed_effects import walk_collapsed_scale
from longmix.mcmc.moves.hamiltonian.trajectories import cross_ranks, follow_trajectory

_LEVEL, _LINE = "arm + t + (1 | id)", "arm + t + (1 + t | id)"
_CENTRE = "(1 | centre)"
_EVENT: dict[str, Any] = {"event": "Surv(exit, died) ~ arm + value(y)", "time": "t"}
_LATE: dict[str, Any] = _EVENT | {"event": "Surv(entry, exit, died) ~ arm + value(y)"}
_MIXED: dict[str, Any] = {"family": {"count": "poisson"}}
_SKEWED: dict[str, Any] = {"effects": "skew-t", "residuals": "skew-t"}
_BRIEF: dict[str, Any] = {"chains": 2, "warmup": 40, "draws": 50, "thin": 1, "seed": 1, "progress": False}


@cache
def _cohort(subjects: int = 60, visits: int = 5) -> pd.DataFrame:
    """In no order, as a registry's rows may be."""
    rng, size = np.random.default_rng(1), subjects * visits
    subject, visit = np.divmod(rng.permutation(size), visits)
    t, level = 4 * visit / visits, rng.normal(size=subjects)[subject]
    true = level + rng.normal(0, 0.3, subjects)[subject] * t + np.sin(subject // 5)
    y, w = true + rng.normal(0, 0.5, (2, size))
    count = rng.poisson(np.exp(1 + true / 3))
    return pd.DataFrame(
        {
            "id": subject,
            "centre": subject // 5,
            "arm": subject % 2,
            "visit": visit,
            "t": t,
            "y": y,
            "w": np.where(rng.random(size) < 0.2, np.nan, w + np.cos(subject)),
            "limited": np.where(y < -1, "<-1", y.round(3).astype(str)),
            "count": count,
            "sparse": count * (rng.random(size) < 0.7),
            "stage": np.digitize(y + rng.normal(size=size), [-1, 0, 1]),
            "split": level + rng.normal(0, 0.1, size) + 8 * (subject % 8 == 0) * (visit % 2),
            "entry": subject % 3 / 2,
            "exit": 4 + rng.exponential(size=subjects)[subject] * np.exp(-level / 3),
            "died": subject % 5 > 1,
        }
    )


def _fitted(formula: str, size: tuple[int, ...] = (), **model: Any) -> None:
    _question(fit(formula, _cohort(*size), **model), _cohort(*size), "event" in model)


def _sampled(formula: str, size: tuple[int, ...] = (), **model: Any) -> None:
    posterior = sample(formula, _cohort(*size), **model, **_BRIEF)
    _question(posterior, _cohort(*size), "event" in model)
    posterior.criteria(draws=100, refit=False)


def _question(result: Any, rows: pd.DataFrame, has_event: bool) -> None:
    history = rows[rows["id"] < 3]
    result.summary()
    result.predict(history, history=history, interval="observation", draws=100)
    if has_event:
        result.risk(history, start=4, horizon=0.5, draws=100)


def _crossing_ranks() -> None:
    """Only a long survey of rare data turns these on. They take the same records as a move of every model."""
    sample(f"y ~ {_LINE}", _cohort(), residuals="normal", **_BRIEF)
    kernels: list[Any] = [walk_collapsed_scale, cross_ranks, follow_trajectory]
    state, effects, rng = kernels[0].signatures[0]
    kernels[1].compile((state, effects, rng))
    kernels[2].compile((state, types.int64, types.float64, rng))


# The slowest come first, so that the cores finish together.
REHEARSALS: dict[str, Callable[[], None]] = {
    "sample, skew-t": partial(_sampled, f"y ~ {_LINE}", **_SKEWED),
    "fit, normal": partial(_fitted, "y, w ~ ns(t, df=2) + (1 + t | id)", inference="kenward-roger"),
    "fit, two families": partial(_fitted, f"y, count ~ {_LINE}", **_MIXED),
    "sample, two families": partial(_sampled, f"y, count ~ {_LEVEL}", **_MIXED, structure="scaled"),
    "sample, a scale of uncertain rank": _crossing_ranks,
    "fit, a registry": partial(_fitted, f"y ~ {_LINE}", (1000, 5), inference="robust"),
    "fit, mmrm": partial(_fitted, "y ~ arm + t + us(visit | id)", inference="kenward-roger"),
    "fit, ou": partial(_fitted, f"y ~ {_LEVEL} + ou(t | id)", (400, 5), inference="kenward-roger"),
    "fit, ibm": partial(_fitted, f"y, w ~ {_LEVEL} + ibm(t | id)", inference="kenward-roger"),
    "fit, sigma": partial(_fitted, f"y ~ {_LINE}", sigma="~ arm"),
    "fit, extra zeros": partial(_fitted, f"sparse ~ {_LEVEL}", family="negbin", zero_inflation="~ 1"),
    "fit, ordinal": partial(_fitted, f"stage ~ {_LEVEL}", family="ordinal"),
    "fit, limits": partial(_fitted, f"limited ~ {_LINE}"),
    "fit, an event": partial(_fitted, f"y ~ {_LINE}", **_LATE),
    "fit, centres": partial(_fitted, f"y, w ~ {_LINE} + {_CENTRE}", inference="kenward-roger"),
    "fit, counts in centres": partial(_fitted, f"count ~ {_LEVEL} + {_CENTRE}", family="poisson"),
    "sample, normal": partial(_sampled, f"y, w ~ {_LEVEL}", residuals="normal", structure="scaled"),
    "sample, whole visits": partial(_sampled, f"y ~ {_LINE}", residuals="normal"),
    "sample, long series": partial(_sampled, f"split ~ {_LEVEL}", (40, 24), residuals="t"),
    "sample, ordinal": partial(_sampled, f"stage ~ {_LEVEL}", family="ordinal"),
    "sample, limits": partial(_sampled, f"limited ~ {_LINE}"),
    "sample, an event": partial(_sampled, f"y ~ {_LINE}", **_LATE),
    "sample, ou": partial(_sampled, f"y ~ {_LEVEL} + ou(t | id)", sigma="~ arm"),
    "sample, sigma and centres": partial(_sampled, f"y ~ {_LEVEL} + {_CENTRE}", sigma="~ arm"),
}
