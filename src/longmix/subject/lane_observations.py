"""From a cohort and draws of the parameters to each subject's `LaneTerms`: the other families' values, and hazards."""

from typing import NamedTuple

import numpy as np

from longmix.model.events import Hazard, Survival, thetas
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.terms import EXPONENTIAL, Forms, Values
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.lane_terms import LaneTerms

Lanes = Ints | slice


class _Run(NamedTuple):
    """The cells of one outcome, or the nodes of one hazard. Values broadcast to (cells, lanes)."""

    forms: Forms | int
    rows: tuple[Values, ...]
    z: Floats
    projection: Floats
    constant: Values
    guess: Values


class Observations:
    """The parameters have one leading axis. The survival's subjects run on from the panel's, with no values."""

    def __init__(
        self, panel: Panel, model: Model, parameters: Parameters, survival: Survival | None = None
    ) -> None:
        self._panel, self._survival = panel, survival
        self._coefficients, self._dispersion = (
            parameters.coefficients.T.copy(),
            parameters.dispersion.T.copy(),
        )
        self._further = [parameters.further(k) for k in range(len(panel.families))]
        identity = np.eye(model.layout.n_effects)[..., None]
        self._projections = {
            k: identity[list(model.layout.coordinates[k])] * parameters.loadings[:, k]
            for k, family in enumerate(panel.families)
            if not family.normal
        }
        hazards = survival.hazards if survival else ()
        self._weights = [
            _weights(hazard, theta, parameters)
            for hazard, theta in zip(hazards, thetas(parameters.arrays, len(hazards)), strict=True)
        ]

    def of(self, subject: int, lanes: Lanes = slice(None)) -> LaneTerms | None:
        """With their follow-up from time 0 to their exit. None if they have no such terms."""
        runs = self._hazards(subject, lanes)
        for k in self._projections if subject < self._panel.n_subjects else ():
            rows = np.arange(*self._panel.starts[subject : subject + 2])
            if len(rows := rows[self._panel.observed[k, rows]]):
                runs.append(self._outcome(k, rows, lanes))
        return _joined(runs)

    def _outcome(self, k: int, rows: Ints, lanes: Lanes) -> _Run:
        panel, family = self._panel, self._panel.families[k]
        y, columns, trials = panel.y[k, rows, None], panel.x[:, rows].T, panel.trials_of(k, rows)
        trials = trials[:, None] if isinstance(trials, np.ndarray) else trials
        further = None if (every := self._further[k]) is None else every[:, lanes]
        own = family.own(self._dispersion[k, lanes], further, panel.zero_columns(k, rows))
        shift, linear, coefficients = family.term(y, own, trials)
        eta = columns[:, panel.fixed[k]] @ self._coefficients[panel.coefficient_slices[k], lanes]
        if panel.offset is not None:
            eta += panel.offset[k, rows, None]
        return _Run(
            family.forms(y),
            (family.sign * eta + shift, linear, *coefficients),
            family.sign * columns[:, panel.random[k]],
            self._projections[k][..., lanes],
            family.constant(y, own, trials).sum(axis=0),
            family.rough_t(y, trials, shift),
        )

    def _hazards(self, span: int, lanes: Lanes) -> list[_Run]:
        """t is the log hazard, and its coefficient the node's weight."""
        if (survival := self._survival) is None:
            return []
        nodes = slice(*survival.nodes.starts[span : span + 2])
        if not len(exposure := survival.nodes.weight[nodes, None]):
            return []
        return [
            _Run(
                EXPONENTIAL,
                (hazard.x[:, nodes].T @ on_x[:, lanes], happened[nodes, None], exposure),
                hazard.z[:, nodes].T,
                on_b[..., lanes],
                0.0,
                np.log((happened[nodes].sum() + 0.5) / exposure.sum()),
            )
            for hazard, happened, (on_x, on_b) in zip(
                survival.hazards, survival.happened, self._weights, strict=True
            )
        ]


def _weights(hazard: Hazard, theta: Floats, parameters: Parameters) -> tuple[Floats, Floats]:
    """`Hazard.weights` in each lane."""
    gamma, alpha = np.split(theta.T, [len(hazard.own)])
    curves = (hazard.fixed @ parameters.coefficients.T * alpha[:, None]).sum(axis=0)
    loaded = alpha * parameters.loadings.T[hazard.marker]
    return hazard.own.T @ gamma + curves, np.tensordot(hazard.random, loaded, (0, 0))


def _joined(runs: list[_Run]) -> LaneTerms | None:
    if not runs:
        return None
    projection = np.ascontiguousarray(np.concatenate([run.projection for run in runs]))
    cells, (variables, _, n) = sum(len(run.z) for run in runs), projection.shape
    joined = LaneTerms(
        np.empty((cells, n), dtype=np.int8),
        np.zeros((cells, max(len(run.rows) for run in runs), n)),
        np.zeros((cells, variables)),
        projection,
        np.zeros(n) + sum(run.constant for run in runs),
        np.empty((cells, n)),
    )
    cell = variable = 0
    for run in runs:
        own = slice(cell, cell := cell + len(run.z))
        joined.forms[own], joined.guess[own] = run.forms, run.guess
        joined.z[own, variable : (variable := variable + len(run.projection))] = run.z
        for row, values in enumerate(run.rows):
            joined.terms[own, row] = values
    return joined
