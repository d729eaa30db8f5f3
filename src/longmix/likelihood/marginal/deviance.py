"""The deviance and its exact gradient, in unconstrained coordinates.

The coordinates are the coefficients, those of `parameterise`, and one for each dispersion: 1 / sqrt(dispersion). In it,
an infinite dispersion is an ordinary point, as a zero variance is. Before those come the families' further
parameters.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import ClassVar, NamedTuple

import numpy as np

from longmix.likelihood.parameterise import Parameterisation, Point
from longmix.model.families import MOST_DISPERSION
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.lanes import transposed
from longmix.numerics.threads import in_parallel
from longmix.subject.conditioning import StandardParameters, SubjectScores
from longmix.subject.integral import Integral
from longmix.subject.laplace import AtModes
from longmix.subject.observations import Chunk
from longmix.subject.rules import Quadrature, Rule

FLOOR = 1 / MOST_DISPERSION  # under residual variances, and under 1 / dispersion


class Coordinates(NamedTuple):
    coefficients: Floats
    point: Point
    variation: Floats  # one for each outcome with a dispersion
    further: Floats = np.empty(0)  # outcome by outcome

    def moved(self, step: Floats) -> "Coordinates":
        """With the same pivots."""
        point, first = self.point, len(self.coefficients)
        second, third = first + len(point.free), len(step) - len(self.variation) - len(self.further)
        factor, loadings = point.factor.copy(), point.loadings.copy()
        factor[point.free[:, 0], point.free[:, 1]] += step[first:second]
        if third > second:
            loadings[point.free_loadings] += step[second:third]
        point = Point(factor, loadings, point.free, point.free_loadings)
        last = third + len(self.further)
        return Coordinates(
            self.coefficients + step[:first],
            point,
            self.variation + step[last:],
            self.further + step[third:last],
        )


class Evaluation(NamedTuple):
    coordinates: Coordinates
    deviance: float
    gradient: Floats
    logliks: Floats  # (subjects,)
    scores: Floats  # (coordinates, subjects) of the log-likelihood
    # The deviance's derivative in the latent covariance. Only its symmetric part has meaning.
    by_covariance: Floats
    at_modes: tuple[AtModes, ...]  # for each chunk
    integral: Integral | None  # kept if there is only one chunk: it is small, and saves a pass


class Springs(NamedTuple):
    """Directions of the coefficients along which the likelihood only creeps up. A spring holds them far out."""

    directions: Floats  # (directions, coefficients), orthonormal
    at: Floats  # (directions,)


@dataclass(frozen=True, eq=False)
class Deviance:
    chunks: list[Chunk]
    parameterisation: Parameterisation
    quadrature: Quadrature
    dispersed: Ints  # the outcomes with a dispersion
    weights: Floats  # (subjects,)
    springs: Springs
    floor: float = field(default=FLOOR, kw_only=True)  # under residual variances
    separable: ClassVar[bool] = True  # whether each subject's terms are free of the others' rules

    @cached_property
    def n_subjects(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def _floor(self) -> Floats:
        return self.floor * np.eye(int(np.count_nonzero(self.parameterisation.outcome < 0)))

    @cached_property
    def powered(self) -> list[int]:
        return [own.outcome for own in self.chunks[0].observations.outcomes if own.family.powered]

    @cached_property
    def further(self) -> dict[int, slice]:
        """Where the further parameters of each outcome that has them lie among those of all."""
        having = [own for own in self.chunks[0].observations.outcomes if own.family.further]
        ends = list(accumulate(len(own.family.further_terms) for own in having))
        return dict(zip((own.outcome for own in having), map(slice, [0, *ends], ends), strict=True))

    @np.errstate(all="ignore")  # a trial step may go anywhere
    def at(self, coordinates: Coordinates, near: Evaluation | None = None) -> Evaluation:
        values = self.values(coordinates)
        tasks = list(zip(self.chunks, near.at_modes if near else [None] * len(self.chunks), strict=True))
        own, parts, slopes, at_modes, integrals = zip(
            *in_parallel(lambda task: self.on_chunk(coordinates, values, *task), tasks), strict=True
        )
        logliks, scores = np.concatenate(own), np.concatenate(parts, axis=1)
        return self.totalled(coordinates, logliks, scores, sum(slopes[1:], slopes[0]), at_modes, integrals[0])

    def totalled(
        self,
        coordinates: Coordinates,
        logliks: Floats,
        scores: Floats,
        by_covariance: Floats,
        at_modes: tuple[AtModes, ...],
        integral: Integral | None,
    ) -> Evaluation:
        """From the subjects' log-likelihoods and their derivatives."""
        deviance, gradient = -2 * float(logliks.dot(self.weights)), scores.dot(self.weights) * -2.0
        if len(self.springs.at):
            stretch = self.springs.directions @ coordinates.coefficients - self.springs.at
            deviance += float(stretch @ stretch)
            gradient[: len(coordinates.coefficients)] += 2 * stretch @ self.springs.directions
        deviance = deviance if math.isfinite(sum(gradient.tolist(), deviance)) else math.inf
        return Evaluation(
            coordinates, deviance, gradient, logliks, scores, -2.0 * by_covariance, at_modes, integral
        )

    def values(self, coordinates: Coordinates) -> StandardParameters:
        point, outcomes = coordinates.point, len(coordinates.point.loadings)
        residuals, dispersion = point.factor[-outcomes:, -outcomes:], np.array([math.nan] * outcomes)
        if len(self.dispersed):
            dispersion[self.dispersed] = 1 / (coordinates.variation**2 + FLOOR)
        effects = point.factor[:-outcomes, :-outcomes].copy()
        covariance = residuals.dot(residuals.T) + self._floor
        further = {k: coordinates.further[place] for k, place in self.further.items()}
        return StandardParameters(
            coordinates.coefficients, effects, covariance, point.loadings, dispersion, further
        )

    @np.errstate(all="ignore")  # each thread has its own
    def on_chunk(
        self, coordinates: Coordinates, values: StandardParameters, chunk: Chunk, near: AtModes | None
    ) -> tuple[Floats, Floats, Floats, AtModes, Integral | None]:
        """Each subject's log-likelihood and scores, their total score in the covariance, and where the modes were."""
        scores = SubjectScores.zero(values, chunk.n_subjects, self.parameterisation.scaled)
        integral = Integral(chunk, values, self.quadrature, near)
        integral.differentiate(scores)
        by_covariance = scores.covariance @ self.weights[chunk.subjects]
        return (
            integral.loglik,
            self._in_coordinates(coordinates, values, scores),
            by_covariance,
            integral.laplace.at_modes,
            integral if len(self.chunks) == 1 else None,
        )

    def approximations(self, state: Evaluation) -> Iterator[tuple[Chunk, Integral]]:
        """Laplace's approximation for each chunk, without any guide."""
        if state.integral and not state.integral.laplace.guide:
            yield self.chunks[0], state.integral
            return
        values, groups = self.values(state.coordinates), self.quadrature.groups
        laplace = Quadrature.uniform(Rule(len(groups[0]), 1), groups, len(self.weights))
        for chunk, near in zip(self.chunks, state.at_modes, strict=True):
            # A guide's mode may lie between two true ones.
            afresh = self.quadrature.guided and any(
                own.family.inflated for own in chunk.observations.outcomes
            )
            yield chunk, Integral(chunk, values, laplace, None if afresh else near)

    def _in_coordinates(
        self, coordinates: Coordinates, values: StandardParameters, scores: SubjectScores
    ) -> Floats:
        point = coordinates.point
        by_factor = point.factor.T @ (scores.covariance + transposed(scores.covariance))
        parts = [scores.coefficients, by_factor[point.free[:, 0], point.free[:, 1]]]
        if scores.loadings is not None:
            parts.append(scores.loadings[point.free_loadings])
        parts += scores.further.values()
        if len(self.dispersed):
            slope = -2 * coordinates.variation * values.dispersion[self.dispersed] ** 2
            parts.append(scores.dispersion[self.dispersed] * slope[:, None])
        return np.concatenate(parts)
