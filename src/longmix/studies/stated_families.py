"""Thresholds and extra zeros, as a user states them for a scenario."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from longmix.design.levels import LEVELS
from longmix.design.records import Dataset
from longmix.errors import ModelError, listed, require_choice
from longmix.model.parameters import Parameters, further_name
from longmix.model.zeros import Inflated
from longmix.numerics.arrays import Floats
from longmix.studies import stated


def stated_thresholds(dataset: Dataset, given: Any) -> dict[int, Floats]:
    """From one list for every ordinal outcome, or a dict with one for each."""
    names = {
        own.name: k for k, own in enumerate(dataset.design.outcomes) if dataset.panel.families[k].ordinal
    }
    if not names and given is not None:
        raise ModelError('thresholds belong to family="ordinal", and this model has no such outcome.')
    given = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    for name in given:
        require_choice("ordinal outcome", name, names)
    found = {}
    for name, k in names.items():
        if (own := given.get(name)) is None or not np.size(own):
            raise ModelError(
                f"The ordinal outcome {name} needs its thresholds, such as thresholds=[-1, 1, 3]."
            )
        found[k] = stated.numbers(f"The thresholds of {name}", own, np.size(own))
        if (np.diff(found[k]) <= 0).any():
            raise ModelError(f"The thresholds of {name} must rise.")
    return found


def with_levels(dataset: Dataset, thresholds: Mapping[int, Floats]) -> Dataset:
    """The levels are 1, 2, 3 and so on: one more than there are thresholds."""
    levels = {
        LEVELS.format(dataset.design.outcomes[k].name): {"levels": [str(j + 1) for j in range(len(own) + 1)]}
        for k, own in thresholds.items()
    }
    design = replace(dataset.design, learned=dataset.design.learned | levels)
    return replace(dataset, design=design, panel=replace(dataset.panel, families=design.model.families))


def with_further(
    dataset: Dataset, parameters: Parameters, thresholds: Mapping[int, Floats], zeros: Any
) -> Parameters:
    """`zeros` are the coefficients of the log odds of an extra zero, in the forms that `coefficients` takes.

    Those that are not stated are as fitted, or else 0.
    """
    panel, names = dataset.panel, [outcome.name for outcome in dataset.design.outcomes]
    coefficients, others = parameters.coefficients.copy(), dict(parameters.others)
    for k, own in thresholds.items():
        coefficients[panel.coefficient_slices[k].start] = -own[0]
        others[further_name(panel.families[k], k)] = np.log(np.diff(own))
    inflated = {k: family for k, family in enumerate(panel.families) if isinstance(family, Inflated)}
    terms = {names[k]: family.further_terms for k, family in inflated.items()}
    if not inflated and zeros is not None:
        raise ModelError('zeros needs a model of extra zeros, such as zero_inflation="~ 1".')
    values = {} if zeros is None else stated.by_coefficient("zeros", zeros, terms)
    new = [names[k] for k, family in inflated.items() if further_name(family, k) not in others]
    if unstated := [name for name in new if (name, "(Intercept)") not in values]:
        raise ModelError(
            f'Give the log odds of an extra zero of {listed(unstated)}, as in zeros={{"(Intercept)": -1}}.'
        )
    for k, family in inflated.items():
        known = family.unscaling @ others.get(further_name(family, k), np.zeros(len(family.further_terms)))
        pairs = zip(family.further_terms, known, strict=True)
        own = np.array([values.get((names[k], term), value) for term, value in pairs])
        others[further_name(family, k)] = np.linalg.solve(family.unscaling, own).astype(float)
    return replace(parameters, coefficients=coefficients, others=others)
