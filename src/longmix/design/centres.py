"""Each row's centre: reading it, and checking that every subject belongs to one."""

from collections.abc import Container
from dataclasses import dataclass

import numpy as np
import pandas as pd

from longmix.design.cleaned import Mask
from longmix.design.distinct import factorize
from longmix.design.hierarchy import Hierarchy
from longmix.design.numbering import numbered
from longmix.design.subjects import Grouping, Ids, no_ids, read_ids, with_own_keys
from longmix.errors import DataError, ModelError
from longmix.io.cells import BLANKS, label, labels_of
from longmix.io.frames import Table
from longmix.io.places import in_rows
from longmix.numerics.arrays import Ints

FEW_CENTRES = 50  # below this, large-sample results by centre are not to be trusted


@dataclass(frozen=True, eq=False)
class Centres:
    codes: Ints  # (rows,) places among the names; -1 where the centre is not given
    names: np.ndarray

    @property
    def missing(self) -> Mask:
        return blank if (blank := self.codes < 0).any() else None

    def filled(self, ids: Ids) -> "Centres":
        """A centre that is given in one of a subject's rows holds for all of them."""
        if (missing := self.missing) is None:
            return self
        given = pd.Series(self.codes).groupby(with_own_keys(ids).keys).transform("max").to_numpy()
        return Centres(np.where(missing, given, self.codes), self.names)

    def subject_ids(self, ids: Ids) -> Ids:
        """Under the slash, a subject is a pair of a centre and an id, and is named "centre/id"."""
        own, names = _numbered(ids)
        pairs = np.where(own < 0, np.nan, own * (len(self.names) + 1.0) + self.codes + 1)
        keys, distinct = pd.factorize(pairs)
        inner, outer = np.divmod(distinct.astype(np.int64), len(self.names) + 1)
        first = np.array(["", *(_part(name) + "/" for name in labels_of(self.names))], dtype=object)
        plain = np.array(
            list(labels_of(names)), dtype=object
        )  # without a centre, an id may be such a name in full
        second = np.where(outer > 0, np.array(list(map(_part, plain)), dtype=object)[inner], plain[inner])
        return Ids(keys, first[outer] + second, ids.missing)

    def of_subjects(self, hierarchy: Hierarchy, grouping: Grouping) -> "Centres":
        """In panel order, with only the names in use."""
        codes = self.codes if grouping.rows is None else self.codes[grouping.rows]
        own = np.maximum.reduceat(codes, grouping.starts[:-1])
        counts = np.diff(grouping.starts)
        if len(wrong := np.flatnonzero(codes != own.repeat(counts))):
            raise self._crossed(hierarchy, grouping, codes, wrong)
        used = np.bincount(own[own >= 0], minlength=len(self.names)) > 0
        return Centres(np.append(used.cumsum() - 1, -1)[own].repeat(counts), self.names[used])

    def require_several(self, hierarchy: Hierarchy, n_subjects: int) -> None:
        if len(self.names) < 2:
            raise DataError(
                f"The model is not identifiable: the rows in use all have one centre, {hierarchy.centre} "
                f"{label(self.names[0])!r}. A variance between centres needs several. Remove that random term."
            )
        if len(self.names) == n_subjects:
            raise ModelError(
                f"The model is not identifiable: each {hierarchy.centre!r} has only one {hierarchy.subject!r}, so "
                "centres cannot be told from subjects. Keep the random terms of one of them."
            )

    def _crossed(self, hierarchy: Hierarchy, grouping: Grouping, codes: Ints, wrong: Ints) -> DataError:
        subjects = np.unique(grouping.starts.searchsorted(wrong, side="right") - 1)
        first, last = grouping.starts[subjects[0] : subjects[0] + 2]
        pair = np.sort([wrong[0], first + codes[first:last].argmax()])
        rows = pair if grouping.rows is None else grouping.rows[pair]
        subject, centre = hierarchy.subject, hierarchy.centre
        return DataError(
            f"{len(subjects):,} of the ids in {subject!r} {'occur' + 's' * (len(subjects) == 1)} with more than one "
            f"{centre!r}, as in {in_rows(rows, self.names[codes[pair]])}. That makes crossed groups, which longmix "
            f"does not fit. If each centre numbers its own subjects, write (1 | {centre}/{subject}), or "
            f"(1 | {centre}) + (1 + t | {centre}:{subject}). If subjects move, keep the centre at which each began, "
            f"or make {centre} a fixed effect."
        )


def identify(
    hierarchy: Hierarchy, table: Table, optional: Container[str | None] = ()
) -> tuple[Ids, Centres | None]:
    """Each row's subject, and its centre if the model has any. The table may lack the `optional` columns."""
    subject, centre = hierarchy.subject, hierarchy.centre
    ids = (
        no_ids(len(table))
        if subject in optional and subject not in table
        else read_ids(subject, table[subject])
    )
    if centre is None:
        return ids, None
    if centre in optional and centre not in table:
        return ids, Centres(np.full(len(table), -1), np.empty(0, object))
    column = table[centre]
    stated = isinstance(column.dtype, pd.CategoricalDtype)  # so NA may be a region, as it may in a covariate
    centres = Centres(*_numbered(read_ids(centre, column, BLANKS) if stated else read_ids(centre, column)))
    ids = centres.subject_ids(ids) if hierarchy.within else ids
    return ids, centres.filled(ids)


def outer_column(hierarchy: Hierarchy, table: Table) -> str | None:
    """Of two columns after bars, the centre is that with fewer values."""
    if hierarchy.centre is None or hierarchy.stated:
        return hierarchy.centre
    return min(hierarchy.centre, hierarchy.subject, key=lambda name: _count_values(name, table))


def _count_values(name: str, table: Table) -> int:
    """Without a categorical's unused levels."""
    return int(np.count_nonzero(np.bincount(factorize(name, table[name])[0] + 1)[1:]))


def _numbered(ids: Ids) -> tuple[Ints, np.ndarray]:
    if ids.names is not None:
        return ids.keys, ids.names
    codes, firsts = numbered(ids.keys)
    return codes, ids.keys[firsts]


def _part(text: str) -> str:
    """Quoted if it could run together with the other part."""
    return repr(text) if "/" in text or text.startswith(("'", '"')) else text
