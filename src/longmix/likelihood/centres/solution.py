"""A fitted normal likelihood with centres: each kind of inference, and refits to reweighted centres."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.centres.deviance import Deviance
from longmix.likelihood.centres.search import find_optima
from longmix.likelihood.inference import Wald
from longmix.likelihood.profiled import corrections, solution
from longmix.likelihood.profiled.search import FIRST_FLOOR
from longmix.likelihood.profiled.summary import summarise
from longmix.likelihood.sandwich import batch_size, robust
from longmix.model.panel import Panel, owners
from longmix.model.random_effects import Layout
from longmix.model.residuals import whiten
from longmix.numerics.arrays import Floats
from longmix.numerics.threads import serial_blas
from longmix.subject.crossproducts import assemble_totals, group_products


@dataclass(frozen=True, eq=False)
class Solution(solution.Solution):
    """`refit` takes weights that are equal within each centre."""

    def infer(self, method: str) -> Wald:
        with serial_blas():
            if method == "robust":
                return robust(self.root, len(self._deviance.weights), self._contributions())
            if method == "kenward-roger":
                return corrections.kenward_roger(self, lambda _, directions: self._second_slopes(directions))
        return corrections.infer(self, method)

    @property
    def _deviance(self) -> Deviance:
        deviance = self.optima[0].deviance
        assert isinstance(deviance, Deviance)
        return deviance

    def _first_guess(self, weights: Floats) -> parameterise.Point:
        return self.optima[0].state.point

    def _second_slopes(self, directions: Floats) -> Floats:
        deviance, state = self._deviance, self.optima[0].state
        centres = deviance.of_centres(state)
        each = ((own.strata, deviance.of_subjects(state, centres, own)) for own in deviance.batches)
        within = corrections.subjects_second_slopes(self, directions * deviance.below, each)
        return within + deviance.changes(state).along(directions).second_slopes()

    def _contributions(self) -> Iterator[tuple[Floats, Floats]]:
        """Each centre's whitened information and score."""
        deviance, state, summary = self._deviance, self.optima[0].state, self.summary
        explained, stacking, patterns = deviance.explained(state), summary.stacking, len(summary.observed)
        centre = np.unique(deviance.centre, return_inverse=True)[1][owners(summary.starts)]
        for first in range(0, len(explained), count := max(batch_size(len(summary.sources)) // patterns, 1)):
            own = explained[first : first + count]
            rows = np.flatnonzero((centre >= first) & (centre < first + count))
            sources, stratum = (
                summary.sources.take(rows, 1),
                (centre[rows] - first) * patterns + summary.pattern_of_row[rows],
            )
            totals = np.split(group_products(sources, sources, stratum, len(own) * patterns), len(own))
            plain = np.array([assemble_totals(stacking, table, state.precision) for table in totals])
            whole = state.whiten @ plain @ state.whiten.T - own
            yield whole[:, :-1, :-1], whole[:, :-1, -1]


def solve(panel: Panel, layout: Layout, reml: bool, names: Sequence[str]) -> Solution:
    """Maximise. `names` are the outcomes', for error messages."""
    panel = whiten(panel)
    with serial_blas():
        summary = summarise(panel, layout)
        deviance = Deviance(
            parameterise.parameterisation(layout),
            summary.subjects(),
            summary.patterns(),
            reml,
            FIRST_FLOOR,
            layout.columns_apart,
            centre=panel.centre_of_subject,
            above=layout.of_centre,
        )
        optima = find_optima(deviance, layout, summary.standard.loadings, names)
    return Solution(layout, summary, tuple(optima), solution.missing_constant(panel, summary, deviance))
