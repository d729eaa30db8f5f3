"""A model that is too large is refused before its columns take time or memory."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from building import build

from longmix.design import limits
from longmix.errors import FormulaError

ROWS = 60_000


@pytest.fixture(scope="module")
def long():
    rng, place = np.random.default_rng(0), np.arange(ROWS)
    return pd.DataFrame({"id": place // 120, "v": place % 120, "t": rng.random(ROWS), "y": rng.random(ROWS)})


@pytest.mark.parametrize(
    ("terms", "options", "cause"),
    [
        ("dummy(t) + (1 | id)", {}, "columns for one outcome: 59,999"),
        ("bs(t, 80) + bs(v, 80) + (1 | id)", {}, "cells in the design"),
        ("bs(t, 30):bs(v, 30) + (1 | id)", {}, "columns for one outcome: 901"),
        ("factor(v) + (1 | id)", {"sigma": "~ factor(v)"}, "cells in the design"),
        ("factor(v) + ar1(factor(v) | id)", {}, "visits in ar1"),
    ],
)
def test_refusals_come_before_the_columns(long, monkeypatch, terms, options, cause):
    monkeypatch.setattr(limits, "CELLS", 150 * ROWS)
    tracemalloc.start()
    try:
        with pytest.raises(FormulaError, match=cause):
            build(f"y ~ {terms}", long, **options)
        assert tracemalloc.get_traced_memory()[1] < 8 * 50 * ROWS
    finally:
        tracemalloc.stop()


def test_a_long_table_takes_its_knots_from_every_row(long):
    data = long.assign(t=np.r_[long.t[1:], 3.5])
    dataset = build("y ~ ns(t, knots = seq(0.5, max(t) - 0.4)) + (1 | id)", data)
    assert [own["knots"] for own in dataset.design.learned.values() if "knots" in own] == [[0.5, 1.5, 2.5]]
    assert len(dataset.design.outcomes[0].fixed) == 5
