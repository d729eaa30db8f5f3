"""Tables that every kind of estimate lays out alike."""

from functools import cache

import numpy as np
import pandas as pd

from longmix.numerics.arrays import Floats
from longmix.results.estimate import Problem

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None


def labelled(labels: dict[str, list[str]], numbers: dict[str, Floats]) -> pd.DataFrame:
    """The same as `pd.DataFrame(labels | numbers)`, whose inference of types would take a tenth of a small fit."""
    header = _header((*labels, *numbers))
    if create_dataframe_from_blocks is None or header.dtype == object:
        return pd.DataFrame({**labels, **numbers})
    places, values = np.arange(len(header)), np.array(list(numbers.values()), dtype=float)
    texts = (header.array._from_sequence(own, dtype=header.dtype) for own in labels.values())
    blocks = [*zip(texts, places[:, None], strict=False), (values, places[len(labels) :])]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(values.shape[1]), header.view())


def effect_table(problem: Problem, mean: Floats, se: Floats) -> pd.DataFrame:
    """From (subjects, effects), a row for each that is the subject's own: not their centre's, nor another group's."""
    labels, subjects = problem.effect_labels, problem.data.subjects
    outcomes, terms = (
        np.tile(np.array(names, dtype=object), len(subjects))
        for names in np.reshape(labels, (-1, 2)).T.tolist()
    )
    columns = {"outcome": outcomes, "term": terms, "estimate": mean.ravel(), "se": se.ravel()}
    table = pd.DataFrame({"subject": np.repeat(subjects, len(labels))} | columns)
    own = problem.data.own_effects([term for _, term in labels]) & ~problem.model.layout.of_centre
    return table if own.all() else table[own.ravel()].reset_index(drop=True)


@cache
def _header(names: tuple[str, ...]) -> pd.Index:
    """Its dtype is the one that this version of pandas gives to text."""
    return pd.Index(names)
