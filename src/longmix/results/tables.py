"""A table of labels and numbers, made quickly: pandas' inference of types would take a tenth of a small fit's time."""

from functools import cache

import numpy as np
import pandas as pd

from longmix.numerics.arrays import Floats

try:
    from pandas.api.internals import create_dataframe_from_blocks
except ImportError:  # before pandas 3
    create_dataframe_from_blocks = None


def labelled(labels: dict[str, list[str]], numbers: dict[str, Floats]) -> pd.DataFrame:
    """The same as `pd.DataFrame(labels | numbers)`."""
    header = _header((*labels, *numbers))
    if create_dataframe_from_blocks is None or header.dtype == object:
        return pd.DataFrame({**labels, **numbers})
    places, values = np.arange(len(header)), np.array(list(numbers.values()), dtype=float)
    texts = (header.array._from_sequence(own, dtype=header.dtype) for own in labels.values())
    blocks = [*zip(texts, places[:, None], strict=False), (values, places[len(labels) :])]
    return create_dataframe_from_blocks(blocks, pd.RangeIndex(values.shape[1]), header.view())


@cache
def _header(names: tuple[str, ...]) -> pd.Index:
    """Its dtype is the one that this version of pandas gives to text."""
    return pd.Index(names)
