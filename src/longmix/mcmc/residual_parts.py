"""The making of a chain's censored cells, its model of the residual SD, and its processes."""

import numpy as np
from scipy.linalg import block_diag

from longmix.mcmc.moves.limits import Limits
from longmix.mcmc.moves.processes import Processes
from longmix.mcmc.moves.spread import Spreads
from longmix.mcmc.target import TargetDistribution
from longmix.model.parameters import Parameters
from longmix.model.residuals import Scaling
from longmix.numerics.arrays import Floats, Ints


def inverse_sds(target: TargetDistribution, start: Parameters) -> Floats:
    """(normal outcomes, rows) what the chain multiplies each row by, so that all residuals have one distribution."""
    if not target.rescaled:
        return np.ones(target.normal_rows.y.shape)
    sds = [Scaling.of(target.panel, k, target.panel_rows).sd(start.arrays) for k in _normal(target)]
    return 1 / np.nan_to_num(np.reshape(sds, target.normal_rows.y.shape), nan=1.0)


def new_limits(target: TargetDistribution, inverse_sd: Floats) -> Limits:
    """Each value starts at its limit."""
    assert target.panel.sides is not None
    sides = target.panel.sides[_normal(target)][:, target.panel_rows] * _seen(target)
    outcome, rows = np.nonzero(sides)
    spans = outcome.searchsorted(np.arange(len(sides) + 1))
    return Limits(spans, rows.copy(), sides[outcome, rows].astype(float), np.zeros(len(rows)), inverse_sd)


def new_spreads(target: TargetDistribution, values: Floats, inverse_sd: Floats) -> Spreads:
    columns, directions = [], []
    for k, seen in zip(_normal(target), _seen(target), strict=True):
        own = Scaling.of(target.panel, k, target.panel_rows).columns.T * seen
        directions.append(np.linalg.inv(np.linalg.cholesky(own @ own.T / seen.sum())))
        columns.append(directions[-1] @ own)
    return Spreads(
        values=values,
        spans=np.cumsum([0, *map(len, columns)]),
        prior=np.array([prior.values for prior in target.priors_of("spreads")], dtype=float),
        directions=np.ascontiguousarray(block_diag(*filter(len, directions))),
        columns=np.ascontiguousarray(np.vstack(columns)),
        steps=np.full(len(values), _first_step(target)),
        inverse_sd=inverse_sd,
    )


def new_processes(target: TargetDistribution, values: Floats, inverse_sd: Floats) -> Processes:
    """Where the groups hold copies of one value, each step moves them all, and only the first has a prior."""
    (gaps, first), processes = _gaps(target), target.model.layout.residuals.processes
    same = np.equal.outer(*[target.layout.pieces["processes"]] * 2)
    groups = len(values) // sum(len(process.names) for process in processes)
    states: list[tuple[int, int, int]] = []
    unit, directions, place, each = [], [], 0, block_diag(same, np.eye(target.order.n_normal))
    for process in processes:
        stationary = process.kind.stationary
        for a, step in enumerate(process.kind.steps(gaps, first, 1.0)):
            outcome = -1 if a else _normal(target).index(process.outcome)
            states.append((place, place + groups if stationary else -1, outcome))
            unit.append(np.broadcast_arrays(step.decay, step.drift, step.shock, step.cross, gaps)[:4])
        for j in range(place, place + max(len(process.groups), 1)):
            # Close visits tell the variance times the rate far better than either.
            directions += [each[j] - each[j + groups], each[j + groups]] if stationary else [each[j]]
        place += groups * len(process.names)
    directions += list(each[len(values) :])
    variance, rate, outcomes = np.array(states, dtype=np.int64).T.copy()
    priors = target.priors_of("processes")
    prior = np.array(
        [(1, *p.values) if p.name == "half-t" else (0, -p.values[0], p.values[1]) for p in priors],
        dtype=float,
    )
    prior[np.tril(same, -1).any(axis=1)] = 0.0, 0.0, np.inf
    return Processes(
        values=values,
        prior=prior,
        variance=variance,
        rate=rate,
        outcome=outcomes,
        n_groups=groups,
        group=_groups(target),
        gaps=np.where(first, np.inf, gaps),
        unit=np.array(unit, dtype=float).swapaxes(0, 1).copy(),
        inverse_sd=inverse_sd,
        paths=np.zeros(inverse_sd.shape),
        collapsed=not target.has_terms,
        directions=np.array(directions),
        steps=np.full(len(directions), _first_step(target)),
    )


def _gaps(target: TargetDistribution) -> tuple[Floats, np.ndarray]:
    """Since the row before, or since time 0; and whether the row is its subject's first."""
    assert target.panel.time is not None
    time, place = target.panel.time[target.panel_rows], target.rows.row_place
    first, before = np.arange(len(time)) < target.n_subjects, np.empty(len(time), dtype=np.int64)
    before[place] = np.roll(place, 1)
    return np.where(first, np.abs(time), time - time[before]), first


def _groups(target: TargetDistribution) -> Ints:
    """The subject's. A row that only another outcome uses may lack it, and then has the code 0."""
    groups, subject = np.zeros(target.n_subjects, dtype=np.int64), target.rows.subject
    if target.panel.group is not None and any(own.groups for own in target.model.layout.residuals.processes):
        np.maximum.at(groups, subject, target.panel.group[target.panel_rows])
    return groups[subject]


def _normal(target: TargetDistribution) -> list[int]:
    return target.order.outcomes[: target.order.n_normal].tolist()


def _seen(target: TargetDistribution) -> np.ndarray:
    return target.normal_rows.patterns[target.normal_rows.pattern].T


def _first_step(target: TargetDistribution) -> float:
    return min(3 / len(target.rows.subject) ** 0.5, 1.0)
