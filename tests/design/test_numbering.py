"""The kernels that number and order long columns, against pandas and a stable sort."""

import numpy as np
import pandas as pd
import pytest

from longmix.design.distinct import factorize
from longmix.design.numbering import in_groups, numbered


@pytest.mark.parametrize("kind", [np.int8, np.int64, np.uint64, np.float32])
@pytest.mark.parametrize(("rows", "distinct"), [(1, 1), (300, 20), (6000, 1), (6000, 50), (40_000, 30_000)])
def test_keys_are_numbered_and_ordered(kind, rows, distinct):
    rng = np.random.default_rng(rows)
    pool = np.append(
        -1, rng.integers(-(2**62), 2**62, distinct - 1)
    )  # -1 also marks the kernel's empty slots
    keys = rng.choice(pool, rows).astype(kind)
    codes, firsts = numbered(keys)
    assert np.array_equal(codes, pd.factorize(keys)[0])
    assert np.array_equal(firsts, np.unique(codes, return_index=True)[1])
    order, starts = in_groups(codes, len(firsts))
    assert np.array_equal(order, codes.argsort(kind="stable"))
    assert np.array_equal(starts, codes[order].searchsorted(np.arange(len(firsts) + 1)))


@pytest.mark.parametrize("last", [0, 49, 50, 51, -1])
def test_keys_that_are_their_own_numbers_up_to_the_last_row(last):
    keys = np.append(pd.factorize(np.random.default_rng(1).integers(50, size=6000))[0], last)
    codes, firsts = numbered(keys)
    assert np.array_equal(codes, pd.factorize(keys)[0])
    assert np.array_equal(firsts, np.unique(codes, return_index=True)[1])


@pytest.mark.parametrize(
    "form", ["{:03d}", "P{:07d}", "{:03d}-SITE-A", "{0:03d}-STUDY-{1:06d}", "STUDY-01-SITE-{:04d}"]
)
@pytest.mark.parametrize("last", [[], [None], ["é00"], ["P1", "P00000000000"], [7]])
@pytest.mark.parametrize("run", [1, 10])
def test_objects_of_one_width_are_numbered_as_any_others(form, last, run):
    rng = np.random.default_rng(0)
    numbers = (rng.integers(0, count, 9000 // run).repeat(run) for count in (300, 3))
    cells = [*map(form.format, *numbers), *last]
    codes, distinct = factorize("id", pd.Series(cells, dtype=object))
    assert distinct == [cell for cell in dict.fromkeys(cells) if cell is not None]
    assert [[*distinct, None][code] for code in codes.tolist()] == cells
