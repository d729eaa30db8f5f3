"""Wald tests that some terms of a hazard are all zero."""

from typing import Any

import numpy as np
import pandas as pd

from longmix.design.formula import canonical
from longmix.errors import ModelError, suggestion
from longmix.likelihood.inference import Wald
from longmix.model.events import Event, block_names
from longmix.results.hypotheses import f_test
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.pooled import Rubin


def hazard_tests(estimate: LikelihoodEstimate, terms: Any, outcome: str | None) -> pd.DataFrame | None:
    """None if the question is about the markers: `outcome` is no event, and they have the terms or no hazard has."""
    design = estimate.design
    named = [] if terms is None else list(terms) if pd.api.types.is_list_like(terms) else [terms]
    events = {c: own for c, own in enumerate(design.events) if outcome in (None, own.name)}
    if outcome is None:
        others = {_parts(term) for own in design.outcomes for term in own.terms}
        events = {c: own for c, own in events.items() if any(_places(own, term) for term in named)}
        events = {} if all(_parts(term) in others for term in named) else events
    if not events:
        return None
    known = dict.fromkeys(term for own in events.values() for term in own.terms)
    for term in named:
        if not any(_places(own, term) for own in events.values()):
            raise ModelError(f"The hazard has no term {term!r}. {suggestion(term, known)}")
    if not known:
        raise ModelError(f"The hazard of {outcome} has no term to test.")
    rows, fits = [], estimate.fits
    for together in [named] if named else [[term] for term in known]:
        found = {own.name: [_values(fit, c, own, together) for fit in fits] for c, own in events.items()}
        if len(found) > 1:
            found["all events" if "all" in found else "all"] = list(
                map(np.hstack, zip(*found.values(), strict=True))
            )
        rows += [
            {"outcome": name, "term": " + ".join(together)} | _tested(own) for name, own in found.items()
        ]
    return pd.DataFrame(rows)


def _parts(term: object) -> tuple[str, ...]:
    return tuple(sorted(canonical(str(term)).split(":")))


def _places(event: Event, term: object) -> list[int]:
    return [j for j, own in enumerate(event.terms) if _parts(own) == _parts(term)]


def _values(estimate: LikelihoodEstimate, c: int, event: Event, terms: list[str]) -> np.ndarray:
    """The estimates, above a root of their covariance."""
    name, places = block_names(c)[1], sorted({j for term in terms for j in _places(event, term)})
    return np.vstack([estimate.point.others[name], estimate.optimum.errors.others[name]])[:, places]


def _tested(each: list[np.ndarray]) -> dict[str, float]:
    """Of one fit, or of those to several imputed tables."""
    if len(each) == 1:
        return _wald(each[0])
    unit, size = np.linalg.norm(each[0][1:], axis=0), each[0].shape[1]
    f, df = np.nan, np.nan
    if all(np.isfinite(own).all() for own in each):
        values = np.array([own[0] / unit for own in each])
        rules = Rubin.of([Wald(np.linalg.qr(own[1:] / unit).R.T, np.eye(size)) for own in each], values)
        f, _, df = rules.joint(np.eye(size), values.mean(axis=0))
    return f_test(f, size, df)


def _wald(values: np.ndarray) -> dict[str, float]:
    df, values = values.shape[1], values / np.linalg.norm(values[1:], axis=0)
    chi2 = values[0] @ np.linalg.solve(values[1:].T @ values[1:], values[0])
    return f_test(chi2 / df, df, np.inf)
