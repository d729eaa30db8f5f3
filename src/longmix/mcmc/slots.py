"""The panel as the moves read it: rows by slot, orthonormal fixed columns, and the least-squares fit removed."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from longmix.model.panel import Panel, find_patterns
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.vectors import Slots


@dataclass(frozen=True, eq=False)
class SlotPanel:
    slots: Slots
    subject: Ints  # (rows,) position among the sorted subjects
    counts: Floats  # (rows,) how many visits each row stands for
    patterns: Bools  # (patterns, outcomes) which cells are seen; the first is complete
    pattern: Ints  # (rows,)
    y: Floats  # (outcomes, rows); 0 in a missing cell
    x: Floats  # (columns, rows)
    x_first: Ints  # (outcomes,)
    spans: Ints  # (outcomes + 1,)
    z: Floats  # (random columns of all outcomes, rows)
    z_outcome: Ints
    subject_place: Ints  # (subjects,) where each of the panel's subjects went
    row_place: Ints  # (panel rows,) where each of its rows went, or else its subject's first row
    origin: Floats  # the coefficients are origin + basis @ those of the chain
    basis: Floats

    def leading(self, count: int) -> "SlotPanel":
        """Of the first outcomes alone. The spans still count all the coefficients."""
        if count == len(self.y):
            return self
        patterns, pattern = _patterns(self.patterns[self.pattern, :count].T)
        own = self.z_outcome < count
        return replace(
            self,
            patterns=patterns,
            pattern=pattern,
            y=self.y[:count],
            z=self.z[own],
            z_outcome=self.z_outcome[own],
        )


def arrange_by_slot(panel: Panel, z_centring: Floats, compress: bool) -> SlotPanel:
    """`z_centring` combines the random columns, so that each is measured from its origin.

    With `compress`, a subject's many visits are replaced by a few rows that have the same cross-products.
    """
    x, x_first, origin, basis = _orthonormalise(panel)
    fitted = [
        origin[span] @ panel.x[columns]
        for span, columns in zip(panel.coefficient_slices, panel.fixed, strict=True)
    ]
    z = z_centring @ panel.x[np.concatenate(panel.random)]
    table = np.vstack([np.nan_to_num(panel.response - fitted), x, z])
    patterns, pattern = _patterns(panel.observed)
    subject, counts = panel.subject_of_row, np.ones(len(pattern))
    if compress:
        kept = _compress(table, counts, subject * len(patterns) + pattern)
        table, counts, subject, pattern = table[:, kept], counts[kept], subject[kept], pattern[kept]
    slots, subject_place, place = by_slot(subject, panel.n_subjects)
    order = np.argsort(place)
    y, x, z = np.split(np.ascontiguousarray(table[:, order]), np.cumsum([len(panel.y), len(x)]))
    return SlotPanel(
        slots=slots,
        subject=subject_place[subject[order]],
        counts=counts[order],
        patterns=patterns,
        pattern=pattern[order],
        y=y,
        x=x,
        x_first=x_first,
        spans=np.cumsum([0, *map(len, panel.fixed)]),
        z=z,
        z_outcome=np.repeat(np.arange(len(y)), [len(columns) for columns in panel.random]),
        subject_place=subject_place,
        row_place=subject_place[panel.subject_of_row] if compress else place,
        origin=origin,
        basis=basis,
    )


def _orthonormalise(panel: Panel) -> tuple[Floats, Ints, Floats, Floats]:
    """Outcomes with the same columns share the basis of the first of them."""
    known: dict[bytes, tuple[int, Floats]] = {}
    x, origins = np.empty((0, panel.x.shape[1])), []
    for columns, triangle in zip(panel.fixed, panel.triangles, strict=True):
        inverse: Floats = np.linalg.inv(triangle[:-1, :-1]).astype(float)
        origins.append(inverse @ triangle[:-1, -1])
        if columns.tobytes() not in known:
            known[columns.tobytes()] = len(x), inverse
            x = np.vstack([x, inverse.T @ panel.x[columns]])
    firsts, bases = zip(*(known[columns.tobytes()] for columns in panel.fixed), strict=True)
    return x, np.array(firsts), np.concatenate(origins), block_diag(*bases)


def _patterns(observed: Bools) -> tuple[Bools, Ints]:
    """The complete pattern comes first, even if no row has it: the moves read the whole precision there."""
    patterns, pattern = find_patterns(np.pad(observed, ((0, 0), (1, 0)), constant_values=True))
    order = np.lexsort(~patterns.T[::-1]) if len(observed) else np.arange(1)
    return patterns[order], np.argsort(order)[pattern[1:]]


def _compress(table: Floats, counts: Floats, group: Ints) -> Bools:
    """Overwrite the first rows of each large group with its triangular factor, and say which rows remain."""
    order, sizes = np.argsort(group, kind="stable"), np.bincount(group)
    ends, kept = np.cumsum(sizes), np.ones(len(group), dtype=bool)
    for g in np.flatnonzero(sizes > 2 * len(table)):
        rows = order[ends[g] - sizes[g] : ends[g]]
        table[:, rows[: len(table)]] = np.transpose(np.linalg.qr(table[:, rows].T, mode="r"))
        kept[rows[len(table) :]] = False
        counts[rows[0]] += len(rows) - len(table)
    return kept


def by_slot(subject: Ints, n_subjects: int) -> tuple[Slots, Ints, Ints]:
    """The slots, and the new place of each subject and of each row."""
    visits = np.bincount(subject, minlength=n_subjects)
    subject_place = np.argsort(np.argsort(-visits, kind="stable"))
    slot = np.arange(len(subject)) - (np.cumsum(visits) - visits)[subject]
    slots = np.append(0, np.cumsum(np.bincount(slot)))
    return slots.astype(np.uint64), subject_place, slots[slot] + subject_place[subject]
