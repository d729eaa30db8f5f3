"""The making of a chain's observation terms, from the outcomes that are not normal and from the hazards."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from longmix.mcmc.moves.terms import GAMMA, HAZARD, NEGBIN, ORDINAL, PLAIN, Cells, Links, OwnParameters, Terms
from longmix.mcmc.slots import by_slot
from longmix.mcmc.target import TargetDistribution, no_equations
from longmix.model.events import Hazard
from longmix.model.families import Ordinal
from longmix.model.parameters import Parameters
from longmix.model.terms import EXPONENTIAL, Forms
from longmix.numerics.arrays import Floats, Ints

_KINDS = {"gamma": GAMMA, "negbin": NEGBIN, "ordinal": ORDINAL}


class _Term(NamedTuple):
    """In the model's numbers, with its cells by subject."""

    kind: int
    size: int  # of its own parameters
    predictor: Hazard
    subject: Ints
    by_cell: Floats  # (6, cells) the rows of the table; then y, the offset and the rough predictor
    forms: Forms


def new_terms(target: TargetDistribution, start: Parameters, views: dict[str, Floats]) -> Terms:
    order, n = target.order, target.n_subjects
    terms = [_family_term(target, start, k) for k in order.outcomes[order.n_normal :].tolist()]
    terms += [_hazard_term(target, c) for c in range(len(target.model.events))]
    widths = [max([0, *(len(term.predictor[j]) for term in terms)]) for j in range(2)]
    cells, table = _cells(target, terms, *widths)
    own, p, q = _own(target, terms, views["terms"], widths[0]), len(target.rows.origin), len(order.effects)
    return Terms(
        cells=cells,
        links=_links(target, terms, own.spans, *widths),
        own=own,
        table=table,
        constants=np.zeros(len(terms)),
        fixed=np.zeros((len(terms), widths[0], p + 1)),
        random=np.zeros((len(terms), widths[1], q)),
        surrogate=no_equations(p, q, n),
        log_density=views["log_density"],
    )


def _family_term(target: TargetDistribution, start: Parameters, k: int) -> _Term:
    panel, layout, family = target.panel, target.model.layout, target.model.families[k]
    rows = np.flatnonzero(panel.observed[k])
    y, trials = panel.y[k, rows], panel.trials_of(k, rows)
    shift, linear, (c,) = family.term(y, start.own(k), trials)
    offset = 0.0 if panel.offset is None else family.sign * panel.offset[k, rows]
    place = family.place(y) if isinstance(family, Ordinal) else y
    by_cell = np.broadcast_arrays(offset + shift, linear, c, place, offset, family.rough_t(y, trials, shift))
    predictor = Hazard(
        x=panel.x[np.ix_(panel.fixed[k], rows)],
        z=panel.x[np.ix_(panel.random[k], rows)],
        own=np.zeros((0, len(panel.fixed[k]))),
        marker=np.array([k]),
        fixed=family.sign * np.eye(len(target.rows.origin))[None, panel.coefficient_slices[k]],
        random=family.sign * np.eye(layout.n_effects)[None, list(layout.coordinates[k])],
    )
    size = len(family.further_terms) + bool(family.dispersion)
    kind = _KINDS.get(family.name, PLAIN)
    return _Term(kind, size, predictor, panel.subject_of_row[rows], np.array(by_cell), family.forms(y))


def _hazard_term(target: TargetDistribution, c: int) -> _Term:
    """A Poisson term: 1 at the event, with the nodes' weights as exposures. The unseen's cells start empty."""
    assert target.survival is not None
    (starts, _, weight), hazard = target.survival.nodes, target.survival.hazards[c]
    counts = np.diff(starts)
    room = np.full(target.n_subjects - target.n_seen, counts[target.n_seen :].max(initial=0))
    subject = np.repeat(np.arange(target.n_subjects), np.append(counts[: target.n_seen], room))
    by_cell = np.array(np.broadcast_arrays(0.0, target.survival.happened[c], weight, 0.0, 0.0, 0.0))
    x, z, by_cell = (
        np.pad(own[:, : starts[target.n_seen]], ((0, 0), (0, room.sum())))
        for own in (hazard.x, hazard.z, by_cell)
    )
    by_cell[5] = np.nan
    forms = np.full(len(subject), EXPONENTIAL, dtype=np.int8)
    return _Term(HAZARD, hazard.size, hazard._replace(x=x, z=z), subject, by_cell, forms)


def _cells(target: TargetDistribution, terms: list[_Term], n_x: int, n_z: int) -> tuple[Cells, Floats]:
    spans, n = np.cumsum([0, *(len(term.subject) for term in terms)]), target.n_subjects
    x, z, by_cell = (np.zeros((size, spans[-1])) for size in (n_x, n_z, 7))
    forms, subjects, slots = np.zeros(spans[-1], dtype=np.int8), np.zeros((len(terms), n), dtype=np.int64), []
    for m, term in enumerate(terms):
        own, subject_place, place = by_slot(term.subject, n)
        slots.append(own)
        subjects[m, subject_place], place = target.rows.subject_place, spans[m] + place
        x[: len(term.predictor.x), place], z[: len(term.predictor.z), place] = term.predictor[:2]
        by_cell[:6, place], forms[place] = term.by_cell, term.forms
        by_cell[6, spans[m] : spans[m + 1]] = np.sort(term.by_cell[3])
    cells = Cells(
        spans=spans,
        slots=np.concatenate([np.zeros(0, dtype=np.uint64), *slots]),
        slot_spans=np.cumsum([0, *map(len, slots)]),
        subjects=subjects,
        x=x,
        z=z,
        y=by_cell[3],
        sorted_y=by_cell[6],
        offset=by_cell[4],
        rough=by_cell[5],
        forms=forms,
    )
    return cells, by_cell[:3]


def _links(target: TargetDistribution, terms: list[_Term], spans: Ints, n_x: int, n_z: int) -> Links:
    found = [(m, term, a) for m, term in enumerate(terms) for a in range(len(term.predictor.marker))]
    coefficients, effects = np.column_stack([target.rows.basis, target.rows.origin]), target.uncentring
    numbers = np.zeros((3, len(found)), dtype=np.int64)
    fixed, random = (
        np.zeros((len(found), n_x, coefficients.shape[1])),
        np.zeros((len(found), n_z, len(effects))),
    )
    for n, (m, term, a) in enumerate(found):
        own = term.predictor
        multiplier = spans[m] + len(own.own) + a if term.kind == HAZARD else -1
        numbers[:, n] = m, np.argsort(target.order.outcomes)[own.marker[a]], multiplier
        fixed[n, : len(own.x)], random[n, : len(own.z)] = own.fixed[a] @ coefficients, own.random[a] @ effects
    return Links(numbers[0], numbers[1], numbers[2], fixed, random)


def _own(target: TargetDistribution, terms: list[_Term], values: Floats, n_x: int) -> OwnParameters:
    spans, columns = np.cumsum([0, *(term.size for term in terms)]), np.zeros((len(values), n_x))
    for first, term in zip(spans, terms, strict=False):
        columns[first : first + len(term.predictor.own), : len(term.predictor.x)] = term.predictor.own
    means, sds = np.reshape([prior.values for prior in target.priors_of("terms")], (-1, 2)).T
    of_hazards = target.priors.hazard_centring
    centring = block_diag(np.eye(len(values) - sum(map(len, of_hazards))), *of_hazards)
    root = centring / sds[:, None]
    kinds = np.array([term.kind for term in terms], dtype=np.int64)
    steps = [1.0 if term.kind == HAZARD else min(4 / len(term.subject) ** 0.5, 1.0) for term in terms]
    return OwnParameters(
        values=values,
        spans=spans,
        kinds=kinds,
        columns=columns,
        mean=np.linalg.solve(centring, means),
        precision=np.ascontiguousarray(root.T @ root),
        curvature=np.zeros(root.shape),
        steps=np.repeat(np.array(steps, dtype=float), np.diff(spans)),
    )
