"""The sufficient statistics: cross-products of the columns, by subject and by pattern of observed outcomes.

The stacked columns are [Z, X, y]: every outcome's random columns, then their fixed ones, then one response
that runs through all outcomes. Outcomes that use the same column share one source for it.
"""

from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel, shared
from longmix.numerics.lanes import RUN, add_dots


class Stacking(NamedTuple):
    """Which source columns make up each outcome's part of [Z, X, y]."""

    column: Ints  # (parts,) the stacked column
    source: Ints  # (parts,) the source column that fills it, in this outcome's rows
    starts: Ints  # (outcomes + 1,) each outcome's parts; its random ones come first
    n_random: Ints  # (outcomes,)
    width: int  # columns of Z


class Strata(NamedTuple):
    """A stratum holds the rows of one subject that share a pattern."""

    starts: Ints  # (subjects + 1,)
    pattern: Ints  # (strata,)
    products: Floats  # (strata, random sources, sources)


class Batch(NamedTuple):
    """Some subjects' strata, one subject to a lane. Empty slots hold zeros."""

    pattern: Ints  # (slots, lanes)
    products: Floats  # (slots, random sources, sources, lanes)


@kernel
def find_strata(starts: Ints, pattern_of_row: Ints, n_patterns: int) -> tuple[Ints, Ints, Ints]:
    """Each subject's first stratum, each stratum's pattern, and each row's stratum."""
    stratum_starts, pattern = np.zeros(len(starts), np.int64), np.empty(len(pattern_of_row), np.int64)
    stratum_of_row, latest = np.empty(len(pattern_of_row), np.int64), np.zeros(n_patterns, np.int64)
    count = 0
    for i in range(len(starts) - 1):
        if n_patterns == 1 and starts[i] < starts[i + 1]:  # the usual case needs no look at each row
            pattern[count] = 0
            for row in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                stratum_of_row[row] = count
            stratum_starts[i + 1] = count = count + 1
            continue
        for row in range(starts[i], starts[i + 1]):
            p = pattern_of_row[row]
            if latest[p] <= stratum_starts[i]:
                pattern[count] = p
                count += 1
                latest[p] = count
            stratum_of_row[row] = latest[p] - 1
        stratum_starts[i + 1] = count
    return stratum_starts, pattern[:count], stratum_of_row


@kernel
def group_products(left: Floats, right: Floats, group_of_row: Ints, n_groups: int) -> Floats:
    """(groups, len(left), len(right)): sums of products of (columns, rows) arrays within each group."""
    out = np.zeros((n_groups, len(left), len(right)))
    start = 0
    while start < len(group_of_row):
        group, stop = group_of_row[start], start + 1
        while stop < min(len(group_of_row), start + RUN) and group_of_row[stop] == group:
            stop += 1
        add_dots(out[group], left, right, start, stop)
        start = stop
    return out


@shared
def gather(strata: Strata, subjects: Ints) -> Batch:
    slots = 0
    for i in subjects:
        slots = max(slots, strata.starts[i + 1] - strata.starts[i])
    _, left, right = strata.products.shape
    batch = Batch(np.zeros((slots, len(subjects)), np.int64), np.zeros((slots, left, right, len(subjects))))
    for s, i in enumerate(subjects):
        for slot in range(strata.starts[i + 1] - strata.starts[i]):
            stratum = strata.starts[i] + slot
            batch.pattern[slot, s] = strata.pattern[stratum]
            for a in range(left):
                for b in range(right):
                    batch.products[slot, a, b, s] = strata.products[stratum, a, b]
    return batch


@shared
def assemble(stacking: Stacking, batch: Batch, table: Floats) -> Floats:
    """The stack [Z, X, y]' S Z, where S weights each visit by its pattern's (outcomes, outcomes) table."""
    column, source, starts, n_random, width = stacking
    slots, lanes = batch.pattern.shape
    out, weight = np.zeros((column[-1] + 1, width, lanes)), np.empty(lanes)
    for k in range(len(n_random)):
        for other in range(len(n_random)):
            if _all_zero(table, k, other):
                continue
            for slot in range(slots):
                for s in range(lanes):
                    weight[s] = table[batch.pattern[slot, s], k, other]
                for a in range(starts[k], starts[k] + n_random[k]):
                    for b in range(starts[other], starts[other + 1]):
                        i, j, p, q = column[b], column[a], source[a], source[b]
                        for s in range(lanes):
                            out[i, j, s] += weight[s] * batch.products[slot, p, q, s]
    return out


@kernel
def _all_zero(table: Floats, k: int, other: int) -> bool:
    total = 0.0
    for p in range(len(table)):
        total += abs(table[p, k, other])
    return total == 0.0


@kernel
def disperse(
    table: Floats, stacking: Stacking, batch: Batch, moments: Floats, first: int, scale: float
) -> None:
    """The adjoint of `assemble`, added to `table`. `moments` holds the stack's rows from `first` on."""
    column, source, starts, n_random, _ = stacking
    slots, lanes = batch.pattern.shape
    total = np.zeros(lanes)
    for k in range(len(n_random)):
        for other in range(len(n_random)):
            for slot in range(slots):
                for a in range(starts[k], starts[k] + n_random[k]):
                    for b in range(starts[other], starts[other + 1]):
                        i, j, p, q = column[b] - first, column[a], source[a], source[b]
                        if 0 <= i < len(moments):
                            for s in range(lanes):
                                total[s] += moments[i, j, s] * batch.products[slot, p, q, s]
                run = 0.0  # lanes of one pattern are summed first: each addition to memory waits for the last
                for s in range(lanes):
                    run, total[s] = run + total[s], 0.0
                    if s + 1 == lanes or batch.pattern[slot, s + 1] != batch.pattern[slot, s]:
                        table[batch.pattern[slot, s], k, other] += scale * run
                        run = 0.0


@shared
def assemble_totals(stacking: Stacking, totals: Floats, table: Floats) -> Floats:
    """[X, y]' S [X, y], from each pattern's (sources, sources) products over all subjects."""
    column, source, starts, n_random, width = stacking
    out = np.zeros((column[-1] + 1 - width, column[-1] + 1 - width))
    for p in range(len(table)):
        for k in range(len(n_random)):
            for other in range(len(n_random)):
                weight = table[p, k, other]
                if weight != 0.0:
                    for a in range(starts[k] + n_random[k], starts[k + 1]):
                        for b in range(starts[other] + n_random[other], starts[other + 1]):
                            out[column[a] - width, column[b] - width] += (
                                weight * totals[p, source[a], source[b]]
                            )
    return out


@kernel
def disperse_totals(table: Floats, stacking: Stacking, totals: Floats, moments: Floats) -> None:
    """The adjoint of `assemble_totals`, added to `table`."""
    column, source, starts, n_random, width = stacking
    for p in range(len(table)):
        for k in range(len(n_random)):
            for other in range(len(n_random)):
                for a in range(starts[k] + n_random[k], starts[k + 1]):
                    for b in range(starts[other] + n_random[other], starts[other + 1]):
                        moment = moments[column[a] - width, column[b] - width]
                        table[p, k, other] += moment * totals[p, source[a], source[b]]
