"""What comparisons of fits and of posteriors share: which are valid, and what they say of their models."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from longmix.errors import ModelError, listed
from longmix.results.document import Document
from longmix.results.estimate import Estimate


@dataclass(frozen=True, eq=False)
class Ranking:
    """Models side by side. Both kinds of result give one."""

    table: pd.DataFrame  # indexed by name, best first
    estimates: Mapping[str, Estimate]  # as they were ranked
    coefficients: pd.DataFrame  # a `model` column, then each model's coefficient table
    document: Document


def require_names(estimates: Mapping[str, Estimate]) -> None:
    if unusable := [name for name in estimates if name == "" or not pd.api.types.is_scalar(name)]:
        raise ModelError(f"A model's name must be some text or a number, not {unusable[0]!r}.")


def require_same_values(estimates: Mapping[str, Estimate]) -> None:
    """Likelihoods of different data, or a probability and a density, have no common scale."""
    require_names(estimates)
    (first, base), *others = estimates.items()
    for name, other in others:
        pair = f"{first!r} and {name!r} cannot be compared"
        if sorted(base.names) != sorted(other.names):
            raise ModelError(
                f"{pair}: one models {listed(base.names)}, the other {listed(other.names)}. "
                'To compare an outcome with its logarithm, use family="lognormal".'
            )
        ours, theirs = (
            listed(event.name for event in own.design.events) or "no event" for own in (base, other)
        )
        if bool(base.design.events) != bool(other.design.events):
            raise ModelError(
                f"{pair}: the likelihood of one covers {ours}, and that of the other {theirs}. To test whether the "
                "event follows the marker, give both the event, and one no association."
            )
        if base.fingerprint != other.fingerprint:
            raise ModelError(f"{pair}: {_different_rows(base, other)}")
        discrete = [
            {n for n, f in zip(e.names, e.model.families, strict=True) if f.discrete} for e in (base, other)
        ]
        if differing := discrete[0] ^ discrete[1]:
            raise ModelError(
                f"{pair}: one takes {listed(sorted(differing))} as discrete, the other as continuous."
            )


def _different_rows(a: Estimate, b: Estimate) -> str:
    counts = [sum(estimate.usage.values.values()) for estimate in (a, b)]
    if counts[0] == counts[1] and a.usage.beyond_limits != b.usage.beyond_limits:
        return "they do not take the same values as censored. Fit both to one table, with the same censored=."
    if counts[0] == counts[1] and a.design.events:
        return (
            "their values or their events differ. Give both one table, and the same Surv() in the same order."
        )
    if counts[0] == counts[1]:
        return (
            f"both have {counts[0]:,} values, but from different rows, in different units or under different "
            "subjects. Fit both to one table, with one subject column."
        )
    return (
        f"they were fitted to different rows ({counts[0]:,} and {counts[1]:,} values). "
        "Drop the rows that either model lacks, and fit both again."
    )


def said_once(warnings: Mapping[str, Iterable[str]]) -> list[str]:
    """Each of the models' warnings once, with the models that it holds for unless it holds for all."""
    models: dict[str, list[str]] = {}
    for name, texts in warnings.items():
        for text in dict.fromkeys(texts):
            models.setdefault(text, []).append(name)
    return [
        text if len(own) == len(warnings) else type(text)(f"{listed(own)}: {text}")
        for text, own in models.items()
    ]


def differing_links(estimates: Mapping[str, Estimate], outcome: str) -> tuple[str, ...]:
    """A caution for a table of one outcome's estimates, if its columns are on different scales."""
    links = {name: e.model.families[e.names.index(outcome)].link for name, e in estimates.items()}
    if len(set(links.values())) == 1:
        return ()
    scales = (
        f"on the {link} scale in {listed(repr(name) for name in links if links[name] == link)}"
        for link in sorted(set(links.values()) - {"identity"})
    )
    return (
        f"The estimates for {outcome} are {listed(scales)}, so they do not compare across all the models.",
    )


def stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The models' tables end to end, under a `model` column."""
    return pd.concat(tables, names=["model"]).reset_index(level=0).reset_index(drop=True)
