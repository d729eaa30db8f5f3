"""From the markers' own fit to the joint maximum."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.linalg import block_diag

from longmix.errors import ModelError
from longmix.likelihood import parameterise
from longmix.likelihood.joint.chunks import event_chunks
from longmix.likelihood.joint.deviance import JointDeviance, JointStandard
from longmix.likelihood.joint.search import Search, runs_away
from longmix.likelihood.joint.solution import JointSolution
from longmix.likelihood.joint.starts import Regression, regress_hazards
from longmix.likelihood.marginal.conditional import standard_values
from longmix.likelihood.marginal.deviance import FLOOR, Coordinates, Springs
from longmix.likelihood.marginal.separation import regress
from longmix.likelihood.marginal.solver import missing_constant
from longmix.likelihood.marginal.zeros import released
from longmix.likelihood.multistart import multistart
from longmix.likelihood.profiled.search import FIRST_FLOOR
from longmix.likelihood.serial.coordinates import Position
from longmix.likelihood.standard import Standard, standardise
from longmix.model.events import Hazard, Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.residuals import Residuals, whiten
from longmix.numerics.arrays import Floats
from longmix.numerics.qr import independent_columns, triangular_factor
from longmix.numerics.threads import serial_blas
from longmix.subject.observations import observed_columns


@dataclass(frozen=True, eq=False)
class Joint:
    """A joint model, and what its markers' own fit gives it to start from."""

    panel: Panel
    model: Model
    survival: Callable[[float], Survival]  # at any fineness
    markers: Parameters
    effects: Floats  # (effects, subjects with values) given those values
    residuals: Position | None  # unless they are plain

    def solve(self, order: int | None) -> JointSolution:
        with serial_blas():
            deviance_at = cache(
                lambda fineness: self._deviance(self._first if fineness == 1 else self.survival(fineness))
            )
            first = released(deviance := deviance_at(1), self._start(deviance))
            best = multistart(
                Search(deviance_at, first, min(event.count for event in self.model.events), order)
            )[0]
        if not best.converged and runs_away(best, whatever_the_variances=True):
            raise ModelError(
                "The likelihood has no maximum: an association grows without limit, until it predicts every event "
                "exactly. Subjects differ too little in it, or events are too few. Use fewer associations."
            )
        outcomes, seen = (
            observed_columns(whiten(self.panel), self.model.layout, self._standard),
            self.panel.observed,
        )
        return JointSolution(
            self.model.layout,
            deviance.standard,
            outcomes,
            [regress(own, np.ones(len(own.y))) for own in outcomes],
            [best],
            ~(seen @ seen.T),
            self._constant(),
            self.model.events,
            self._first,
            self._regressions,
            order,
        )

    @cached_property
    def _first(self) -> Survival:
        return self.survival(1)

    @cached_property
    def _standard(self) -> Standard:
        return standardise(whiten(self.panel), self.model.layout)

    @cached_property
    def _regressions(self) -> list[Regression]:
        effects = np.pad(self.effects, ((0, 0), (0, len(self._first.cause) - self.effects.shape[1])))
        return regress_hazards(self._first, self.model.events, self.markers, effects)

    def _deviance(self, survival: Survival) -> JointDeviance:
        layout, standard, n = self.model.layout, self._standard, len(survival.cause)
        survival = replace(survival, hazards=tuple(map(self._standardised, survival.hazards)))
        chunks, laplace = event_chunks(
            self.panel, layout, standard, self.markers.dispersion, survival, bool(survival.entry.any())
        )
        further = np.eye(len(self.residuals.free) if self.residuals else 0)
        origin = np.concatenate(
            [standard.least_squares, *(own.origin for own in self._regressions), 0 * further.diagonal()]
        )
        whole = block_diag(standard.coefficients, *(own.basis for own in self._regressions), further)
        return JointDeviance(
            chunks=list(chunks),
            parameterisation=parameterise.parameterisation(
                replace(layout, residuals=Residuals(())) if self.residuals else layout
            ),
            quadrature=laplace,
            dispersed=np.flatnonzero([family.dispersion is not None for family in self.panel.families]),
            weights=np.ones(n),
            springs=Springs(np.empty((0, len(origin))), np.empty(0)),
            standard=JointStandard(
                origin,
                standard.scales,
                standard.fixed,
                standard.random,
                standard.loadings,
                standard.effects,
                whole,
            ),
            hazards=survival.hazards,
            residuals=self.residuals,
            floor=self._floor(),
        )

    def _floor(self) -> float:
        """As high as the markers allow: where their residuals vanish, a low floor costs the gradient its digits."""
        own, scales = list(self.model.layout.residuals.outcomes), self._standard.scales
        sizes = np.linalg.eigvalsh((self.markers.residuals.scale / scales / scales[:, None])[own][:, own])
        return float(np.clip(sizes.min(initial=1.0) / 2, FLOOR, FIRST_FLOOR))

    def _standardised(self, hazard: Hazard) -> Hazard:
        """On the effects in standard units, through as few orthonormal columns as will do."""
        random, standard = np.zeros(hazard.random.shape), self._standard
        for a, k in enumerate(hazard.marker.tolist()):
            own = list(self.model.layout.coordinates[k])
            random[a][:, own] = standard.scales[k] * hazard.random[a][:, own] @ standard.random[k]
        if not (z := hazard.z).any():
            return hazard._replace(z=z[:0], random=random[:, :0])
        triangle = triangular_factor(z, np.arange(len(z) - 1), z[-1]) / math.sqrt(z.shape[1])
        rotation, factor = np.linalg.qr(triangle[:, kept := independent_columns(triangle, 1e-8)])
        return hazard._replace(z=np.linalg.inv(factor).T @ z[kept], random=rotation.T @ triangle @ random)

    def _start(self, deviance: JointDeviance) -> Coordinates:
        values = standard_values(self._standard, self.panel.families, self.markers)
        covariance = block_diag(values.factor @ values.factor.T, values.residuals * (self.residuals is None))
        return Coordinates(
            np.pad(values.coefficients, (0, len(deviance.standard.least_squares) - len(values.coefficients))),
            parameterise.locate(deviance.parameterisation, covariance, values.loadings),
            np.sqrt(np.maximum(1 / values.dispersion[deviance.dispersed] - FLOOR, 0.0)),
            np.concatenate([np.empty(0), *values.further.values()]),
        )

    def _constant(self) -> float:
        if self.residuals:  # the filter works in the data's units
            return -2 * float(self.panel.log_jacobian.sum())
        return missing_constant(whiten(self.panel), self._standard)
