"""How many subjects lie behind each variance. That of a small group, a late visit or a rare outcome has few."""

from collections.abc import Iterator

import numpy as np

from longmix.design.records import Dataset
from longmix.model.panel import Panel
from longmix.model.processes import Process
from longmix.model.visits import VisitCovariance
from longmix.numerics.arrays import Ints


def key(block: str, place: int) -> str:
    return f"{block}/{place}"


def informants(dataset: Dataset) -> dict[str, int]:
    """By `key`, for the variances to which only some of the subjects contribute."""
    return {
        key(block, place): count
        for block, counts in _counts(dataset)
        for place, count in enumerate(counts.tolist())
        if count < dataset.panel.n_subjects
    }


def _counts(dataset: Dataset) -> Iterator[tuple[str, Ints]]:
    panel, layout = dataset.panel, dataset.design.model.layout
    measured = np.logical_or.reduceat(panel.observed, panel.starts[:-1], axis=1)
    having = np.zeros((panel.n_subjects, layout.n_effects), dtype=bool)
    for outcome, entries, seen in zip(dataset.design.outcomes, layout.coordinates, measured, strict=True):
        having[:, list(entries)] |= dataset.own_effects(list(sum(outcome.random, ()))) & seen[:, None]
    yield "effect_scale", having.sum(axis=0)
    yield "residual_scale", measured.sum(axis=1)
    yield from ((term.names[0], _of_term(panel, term)) for term in layout.residuals.terms)


def _of_term(panel: Panel, term: VisitCovariance | Process) -> Ints:
    """By group, and then by visit if each has its own variance."""
    rows = np.flatnonzero(panel.observed[term.outcome])
    place, size = np.zeros(len(rows), dtype=np.int64), 1
    if term.groups and panel.group is not None:
        place, size = panel.group[rows], len(term.groups)
    if isinstance(term, VisitCovariance) and term.heterogeneous and panel.visit is not None:
        place, size = place * len(term.visits) + panel.visit[rows], size * len(term.visits)
    having = np.zeros((panel.n_subjects, size), dtype=bool)
    having[panel.subject_of_row[rows], place] = True
    return having.sum(axis=0)
