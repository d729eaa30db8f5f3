"""The estimate that maximising a likelihood gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd

from longmix.likelihood.inference import Wald
from longmix.likelihood.optimum import Optimum
from longmix.model.parameters import Level, Parameters
from longmix.numerics.arrays import Bools, Floats, Indices
from longmix.results.centres import KnownCentres
from longmix.results.estimate import Estimate
from longmix.results.faint import Faint, faint_variances, holding_spreads, lost_spreads, moved
from longmix.results.residual_tables import singular_residuals
from longmix.results.singular import unseen_directions, with_unseen
from longmix.results.tables import labelled
from longmix.results.variances import delta_variances
from longmix.subject.rules import GAUSS_HERMITE, QUASI_MONTE_CARLO, TRAPEZOID, Rule

_RULES = {
    GAUSS_HERMITE: "Gauss-Hermite quadrature",
    TRAPEZOID: "Gauss-Hermite and trapezoid quadrature",
    QUASI_MONTE_CARLO: "quasi-Monte Carlo integration",
}


class Refitter(Protocol):
    @property
    def residual_rank(self) -> int: ...

    def refit(self, weights: Floats) -> Parameters | None:
        """The estimates with each subject counted `weights` times, or None if that fails."""


@dataclass(frozen=True)
class Integration:
    """How the effects of the outcomes that are not normal were integrated out."""

    asked: int | None  # the `quadrature` option
    rule: Rule  # the finest that any subject has
    error: (
        float | None
    )  # how far finer rules would move the estimates, in standard errors; None if the order was given

    @property
    def words(self) -> str:
        rule, most = self.rule, "up to " * (self.asked is None)
        if rule.laplace:
            return "Laplace's approximation"
        each = "each of " * (rule.grid and rule.dimensions > 1)
        dimensions = f"{rule.dimensions} dimension{'s' * (rule.dimensions > 1)}"
        return f"adaptive {_RULES[rule.kind]}, with {most}{rule.points:,} points in {each}{dimensions}"


@dataclass(frozen=True, eq=False, kw_only=True)
class LikelihoodEstimate(Estimate):
    method: str  # "reml" or "ml"
    optimum: Optimum
    inference: Wald
    integration: Integration | None = None  # None where the likelihood is exact
    # (directions, coefficients) along which separation leaves no finite estimate
    unbounded: Floats | None = None
    alone: Floats | None = None  # beside an event: (estimate and se, coefficients) from the markers alone
    # By outcome, how many times its family's variance it has, where that is too much. Never saved.
    overdispersion: dict[int, float] = field(default_factory=dict)
    saved_unseen: Floats | None = None  # of a loaded model
    saved_faint: Faint | None = None  # likewise
    saved_lost_spreads: Indices = ()
    saved_centres: KnownCentres | None = None  # of one that was loaded without its rows
    solution: Refitter | None = field(default=None, repr=False)  # the engine's summaries; never saved

    @property
    def point(self) -> Parameters:
        return self.optimum.parameters

    @property
    def converged(self) -> bool:
        return self.optimum.converged

    def sample(self, n: int, rng: np.random.Generator) -> Parameters:
        faint, inference = self.faint, self.inference
        errors = faint.errors(self.optimum) if faint else self.optimum.errors
        errors = holding_spreads(errors, self.model.layout.residuals, self.lost_spreads)
        normal = rng.standard_normal((n, len(errors.coefficients)))
        change = errors.map(lambda directions: np.tensordot(normal, directions, 1))
        # Carry the model-based error of the coefficients over to the chosen method's.
        values, vectors = np.linalg.eigh(inference.whitened)
        inflate = inference.root @ (vectors * np.sqrt(np.maximum(values, 0.0))) @ vectors.T
        sizes = np.abs(rng.standard_normal((n, 1, len(self.unseen))))
        change = replace(
            change, coefficients=(inflate @ np.linalg.solve(inference.root, change.coefficients.T)).T
        )
        if faint:
            change = change.map(np.add, faint.change(np.abs(rng.standard_normal((n, len(faint))))))
            arrays = faint.moved(self.blocks, self.optimum, change)
        else:
            arrays = moved(self.blocks, self.point, change)
        drawn = Parameters.from_blocks(self.model, self.blocks, arrays)
        return replace(drawn, effects=Level.normal(drawn.effects.scale + self.unseen.T * sizes @ self.unseen))

    @cached_property
    def unseen(self) -> Floats:
        """(missing rank, effects): rows h. Draws give a singular fit the variance |normal| h h' along each."""
        if not self.singular_effects:
            return np.empty((0, self.model.layout.n_effects))
        if self.saved_unseen is not None:
            return self.saved_unseen
        return unseen_directions(self.panel, self.model.layout, self.optimum)

    @cached_property
    def faint(self) -> Faint | None:
        """The doubt about any measurement error or process whose variance is at or near zero."""
        if self.saved_faint or self.dataset is None:
            return self.saved_faint
        return faint_variances(self.panel, self.model.layout, self.blocks, self.optimum)

    @cached_property
    def lost_spreads(self) -> Indices:
        """The outcomes whose measurement error is near zero in some rows only. Draws cannot allow for that."""
        if self.dataset is None or not self.model.layout.residuals.spreads:
            return self.saved_lost_spreads
        return lost_spreads(self.panel, self.model.layout, self.optimum, self._without_error)

    @property
    def _without_error(self) -> Indices:
        return self.faint.without_error(self.optimum) if self.faint else ()

    @cached_property
    def identified(self) -> Parameters:
        """The estimates, with NaN for a formula for sigma that scales an error near zero, in all rows or in some."""
        point = self.point.map(np.array)
        for own in self.model.layout.residuals.spreads:
            if own.outcome in (*self._without_error, *self.lost_spreads):
                point.arrays[own.names[0]][:] = np.nan
        return point

    @cached_property
    def widened(self) -> Parameters:
        """The estimates, with the variance that is expected to be missing wherever they have none."""
        point = self.point
        if faint := self.faint:
            change = faint.change(np.full(len(faint), np.sqrt(2 / np.pi)))
            point = point.with_values(self.blocks, faint.moved(self.blocks, self.optimum, change))
        return with_unseen(point, self.unseen)

    @cached_property
    def known_centres(self) -> KnownCentres | None:
        if self.design.centre is None or self.dataset is None:
            return self.saved_centres
        return KnownCentres.of(self, self.point, self.quadrature)

    def combine(self, rows: Floats) -> dict[str, Floats]:
        estimate, (se, df) = rows @ self.point.coefficients, self.inference.errors(rows)
        if self.unbounded is not None:
            se = np.where(self._infinite(rows), np.nan, se)
        return self.confidence.wald(estimate, se, df)

    @property
    def covariance(self) -> Floats:
        return self.inference.covariance

    def variances(self) -> pd.DataFrame:
        return delta_variances(self, self.identified, self.optimum.errors)

    @property
    def engine_options(self) -> dict[str, Any]:
        return {"method": self.method, "inference": self.inference.name, "quadrature": self.quadrature}

    def coefficients(self) -> pd.DataFrame:
        columns = self.combine(np.eye(len(self.point.coefficients)))
        shown = {name: self.aliasing.expand(values)[self.reported] for name, values in columns.items()}
        return labelled(self.reported_labels, shown)

    @cached_property
    def separated(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for place in np.flatnonzero(self.aliasing.kept)[self._infinite(np.eye(len(self.point.coefficients)))]:
            term = self.labels["term"][place] if self.reported[place] else "the thresholds"
            found.setdefault(self.labels["outcome"][place], []).append(term)
        return found

    def _infinite(self, rows: Floats) -> Bools:
        moved = np.abs(rows @ self.unbounded.T).max(axis=1) if self.unbounded is not None else 0.0
        return moved > 1e-4 * np.linalg.norm(rows @ self.inference.root, axis=1)

    @property
    def quadrature(self) -> int | None:
        """The option that gives this fit again."""
        return self.integration.asked if self.integration else None

    @property
    def singular(self) -> bool:
        return self.singular_effects or bool(self.singular_residuals)

    @property
    def singular_effects(self) -> bool:
        return sum(self.optimum.ranks) < self.model.layout.n_effects

    @cached_property
    def singular_residuals(self) -> tuple[str, ...]:
        """In words."""
        return tuple(singular_residuals(self, self.point))

    @cached_property
    def n_parameters(self) -> int:
        """What AIC and BIC count: under REML, only the parameters of the covariance."""
        return sum(block.n_free for block in self.blocks[self.method == "reml" :])

    @property
    def aic(self) -> float:
        return -2 * self.optimum.loglik + 2 * self.n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.optimum.loglik + float(np.log(self.usage.everyone)) * self.n_parameters
