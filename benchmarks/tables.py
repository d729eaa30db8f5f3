"""One fit on tables as users have them, beside glmm and mixedlm-rs: text ids, shuffled rows and other frames."""

import math
from functools import partial

import harness
import pandas as pd
from cohorts import registry
from likelihood import ours, python_peers, rows

FIXED = "age + arm + t"
FORMULA = f"y0 ~ {FIXED} + (1 + t | id)"
SIZES = {"90,000 rows": (600, 150), "a million rows": (100_000, 10)}


def in_polars(table):
    import polars

    return polars.from_pandas(table)


# The peers are timed on the plain kinds. The others stand beside their time on text ids.
PLAIN = ("ids as objects", "text ids")
KINDS = {
    "ids as objects": lambda table: table.astype({"id": object}),
    "text ids": lambda table: table,
    "categorical ids": lambda table: table.astype({"id": "category"}),
    "Arrow-backed": partial(pd.DataFrame.convert_dtypes, dtype_backend="pyarrow"),
    **({"polars": in_polars} if harness.installed("polars") else {}),
}


def measure():
    for size, shape in SIZES.items():
        table = registry(*shape)
        table["id"] = table["id"].map("P{:06d}".format)
        for order, data in ("sorted", table), ("shuffled", table.sample(frac=1, random_state=1)):
            for kind, convert in KINDS.items():
                given = convert(data.reset_index(drop=True))
                if kind in PLAIN:
                    peers = python_peers("y0", FIXED, "t", given, slow=False) or {
                        "none": (math.nan, math.nan)
                    }
                    faster = dict([min(peers.items(), key=lambda peer: peer[1][0])])
                yield from rows(f"{size}, {order}, {kind}", ours(FORMULA, given), faster)


if __name__ == "__main__":
    harness.begin(harness.parser(__doc__))
    harness.show(list(measure()))
