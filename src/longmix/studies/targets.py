"""What a simulation study estimates: the coefficients, any contrasts of them, and any log hazard ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from longmix.errors import ModelError
from longmix.model.families import FAMILIES
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.results.events.tables import log_hazard_table
from longmix.studies.scenario import Scenario
from longmix.studies.stated import Place, by_coefficient

FIGURES = ["estimate", "se", "lower", "upper"]


@dataclass(frozen=True)
class Target:
    """A coefficient or a contrast, and its true value."""

    outcome: str
    term: str
    truth: float
    weights: dict[Place, float]
    hazard: bool = False  # then `outcome` is the event


def targets_of(scenario: Scenario, contrasts: Mapping[str, Any]) -> tuple[Target, ...]:
    truth = by_coefficient("coefficients", scenario.coefficients, scenario.coefficients)
    targets = [Target(*place, value, {place: 1.0}) for place, value in truth.items()]
    for name, given in contrasts.items():
        weights = {
            place: w for place, w in by_coefficient("A contrast", given, scenario.coefficients).items() if w
        }
        if not weights or any(str(name) == term for _, term in truth):
            raise ModelError(
                f"The contrast {name!r} needs a weight that is not zero, and a name that no term has."
            )
        outcomes = ", ".join(dict.fromkeys(outcome for outcome, _ in weights))
        parts = [weight * truth[place] for place, weight in weights.items()]
        total = sum(parts) if abs(sum(parts)) > 1e-12 * max(map(abs, parts)) else 0.0
        targets.append(Target(outcomes, str(name), total, weights))
    for event, terms in scenario.hazards.items():
        targets += [Target(event, term, value, {}, hazard=True) for term, value in terms.items()]
    return tuple(targets)


def figures(estimate: Estimate, targets: Sequence[Target]) -> Floats:
    """(targets, FIGURES); NaN for a target that the model has no terms for."""
    places = list(zip(estimate.labels["outcome"], estimate.labels["term"], strict=True))
    rows = np.array([[target.weights.get(place, 0.0) for place in places] for target in targets])
    known = np.array([target.weights.keys() <= set(places) and not target.hazard for target in targets])
    found = np.where(known[:, None], estimate.linear(rows)[FIGURES].to_numpy(), np.nan)
    if estimate.design.events:
        table = log_hazard_table(estimate)
        values = table[FIGURES].to_numpy()
        hazards = dict(zip(zip(table["event"], table["term"], strict=True), values, strict=True))
        for row, target in zip(found, targets, strict=True):
            row[:] = hazards.get((target.outcome, target.term), row) if target.hazard else row
    return found


def truths(scenario: Scenario, estimate: Estimate, targets: Sequence[Target]) -> list[float]:
    """NaN where the model has another link than the scenario states, so that its coefficients mean other things."""
    stated, other = scenario.options.get("family"), set()
    for name, family in zip(estimate.names, estimate.model.families, strict=True):
        true = stated.get(name) if isinstance(stated, Mapping) else stated
        if true in FAMILIES and FAMILIES[true].link != family.link:
            other.add(name)
    unknown = (other if t.hazard else other.intersection(name for name, _ in t.weights) for t in targets)
    return [np.nan if own else t.truth for t, own in zip(targets, unknown, strict=True)]
