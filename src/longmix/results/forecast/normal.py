"""Forecasts from a likelihood fit whose outcomes are all normal. They need no simulation of the effects."""

from dataclasses import replace

import numpy as np

from longmix.model.families import FAMILIES
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.results.centres import others_of
from longmix.results.events.effects import Lasting, Shift
from longmix.results.forecast.predictive import Student
from longmix.results.forecast.targets import Targets
from longmix.results.likelihood import LikelihoodEstimate
from longmix.subject.gaussian import Effects
from longmix.subject.serial import Interpolation

VARIANCE_DRAWS = 32  # they only enter corrections of second order
_LEAST_DF = 3.0


def variance_draws(estimate: LikelihoodEstimate, seed: int) -> Parameters:
    """The estimates, the centre of the draws, and then draws of everything but the coefficients.

    The centre differs from the estimates only by the variance that may be missing where they have none.
    """
    point, drawn = estimate.point, estimate.sample(VARIANCE_DRAWS, np.random.default_rng(seed))
    centre = estimate.widened
    stacked = point.map(lambda first, second, rest: np.concatenate([[first, second], rest]), centre, drawn)
    return replace(stacked, coefficients=np.tile(point.coefficients, (VARIANCE_DRAWS + 2, 1)))


class NormalForecaster:
    """The best linear predictor, and its error with that of the coefficients and variances counted in."""

    def __init__(
        self, estimate: LikelihoodEstimate, parameters: Parameters, visits: Panel, shift: Lasting
    ) -> None:
        self._estimate, self._parameters = estimate, parameters
        others = others_of(estimate, visits)
        mean, covariance, self._slope = Effects(visits, estimate.model.layout, others).given(parameters[0])
        draws = len(parameters.coefficients)
        self._means, self._covariances = np.empty((draws, *mean.shape)), np.empty((draws, *covariance.shape))
        self._means[0], self._covariances[0] = mean, covariance
        # The other draws share the coefficients, so they need only what those leave of the values.
        effects = Effects(
            _less_fixed_part(visits, estimate.point.coefficients), estimate.model.layout, others
        )
        for d in range(1, draws):
            own = replace(parameters[d], coefficients=np.empty(0))
            self._means[d], self._covariances[d], _ = effects.given(own)
        if isinstance(shift, Shift):
            self._means = shift.moved(self._means.swapaxes(0, 1)).swapaxes(0, 1)
            self._covariances = shift.scale @ self._covariances @ shift.scale.mT

    def level(self, targets: Targets) -> Student:
        return self._student(targets, 0.0)

    predictor = level

    def observation(self, targets: Targets, trials: Floats | None) -> Student:
        return self._student(targets, targets.error_variance(self._parameters))

    def _student(self, targets: Targets, noise: Floats | float) -> Student:
        estimate, k = self._estimate, targets.outcome
        means, variances, gradient = self._moments(targets)
        variances += noise
        location = targets.at_zero(estimate.point.coefficients) + means[0]
        se, se_df = estimate.inference.errors(gradient)
        # Estimated variances make the predictor err, and make its plug-in variance too small by as much again.
        total = variances[1] + se**2 + 2 * np.square(means[2:] - means[0]).mean(axis=0)
        # Satterthwaite, taking the errors of the two parts of that variance to go together.
        doubt = np.sqrt(np.square(variances[2:] - variances[1]).mean(axis=0)) + se**2 * np.sqrt(2 / se_df)
        df = np.maximum(2 / np.maximum(doubt / np.where(total > 0, total, 1.0), 1e-6) ** 2, _LEAST_DF)
        return Student(estimate.model.families[k], location, np.sqrt(np.maximum(total, 0.0)), df)

    def _moments(self, targets: Targets) -> tuple[Floats, Floats, Floats]:
        return *self._effect_moments(targets), self._gradient(targets)

    def _effect_moments(self, targets: Targets) -> tuple[Floats, Floats]:
        """(parameter draws, rows): the mean and variance of the subject's own part."""
        entries = self._estimate.model.layout.coordinates[targets.outcome]
        means, variances = np.zeros((2, len(self._means), len(targets.owner)))
        for j, (z, a) in enumerate(zip(targets.random.T, entries, strict=True)):
            means += z * self._means[:, targets.owner, a]
            for i, b in enumerate(entries[: j + 1]):
                variances += (
                    (2 - (i == j)) * z * targets.random[:, i] * self._covariances[:, targets.owner, a, b]
                )
        loadings = self._parameters.loadings[:, targets.outcome, None]
        return loadings * means, loadings**2 * variances

    def _gradient(self, targets: Targets) -> Floats:
        """The coefficients move the prediction directly, and through the subject's effects."""
        estimate, k = self._estimate, targets.outcome
        gradient = targets.weights(len(estimate.point.coefficients))
        for z, entry in zip(targets.random.T, estimate.model.layout.coordinates[k], strict=True):
            gradient += estimate.point.loadings[k] * z[:, None] * self._slope[targets.owner, entry]
        return gradient


class SerialForecaster(NormalForecaster):
    """The same, where a subject's own part includes their processes and lasting residuals."""

    def __init__(
        self, estimate: LikelihoodEstimate, parameters: Parameters, visits: Panel, shift: Lasting
    ) -> None:
        super().__init__(estimate, parameters, visits, shift)
        self._visits = visits

    def _moments(self, targets: Targets) -> tuple[Floats, Floats, Floats]:
        layout, coefficients, owner = (
            self._estimate.model.layout,
            self._estimate.point.coefficients,
            targets.owner,
        )
        known = Interpolation(layout.residuals, self._visits, targets.outcome, targets.places, owner)
        width, columns = (
            known.z.shape[1],
            np.column_stack([known.z, known.y - known.x @ coefficients, known.x]),
        )
        means, variances = np.empty((2, len(self._means), len(owner)))
        for d in reversed(range(len(means))):  # only the estimates, which come first, need X
            own = self._parameters[d]
            implied, variances[d] = known.moments(own.arrays, columns[:, : width + 1 if d else None])
            z = targets.on_effects(layout, own.loadings) - implied[:, :width] @ layout.embedding(own.loadings)
            means[d] = implied[:, width] + np.einsum("re,re->r", z, self._means[d, owner])
            variances[d] += np.einsum("re,ref,rf->r", z, self._covariances[d, owner], z)
        through_effects = np.einsum("re,rep->rp", z, self._slope[owner])
        return (
            means,
            variances,
            targets.weights(len(coefficients)) - implied[:, width + 1 :] + through_effects,
        )


def _less_fixed_part(panel: Panel, coefficients: Floats) -> Panel:
    parts = zip(panel.coefficient_slices, panel.fixed, strict=True)
    y = panel.response - [coefficients[own] @ panel.x[columns] for own, columns in parts]
    none = tuple(columns[:0] for columns in panel.fixed)
    return replace(panel, y=y, fixed=none, families=(FAMILIES["gaussian"],) * len(y), offset=None)


def with_few_variances(parameters: Parameters) -> Parameters:
    """Keep every draw of the coefficients, but let runs of draws share the rest."""
    n = len(parameters.coefficients)
    return replace(parameters[np.arange(n) * VARIANCE_DRAWS // n], coefficients=parameters.coefficients)


def draw_deviations(
    visits: Panel, model: Model, parameters: Parameters, effects: Floats, targets: Targets, seed: int
) -> Floats:
    """(places, rows, draws) of the processes and lasting residuals, to go with the draws of `draw_effects`."""
    layout, rng, parts = model.layout, np.random.default_rng(seed), []
    known = Interpolation(layout.residuals, visits, targets.outcome, targets.places, targets.owner)
    for run in _runs(len(parameters.coefficients)):
        own = parameters[run[0]]
        individual = np.einsum(
            "ce,cde->cd", known.z @ layout.embedding(own.loadings), effects[:, run][known.subject]
        )
        residuals = known.y[:, None] - known.x @ parameters.coefficients[run].T - individual
        parts.append(known.draws(own.arrays, residuals, rng))
    return np.concatenate(parts, axis=2)


def _runs(n: int) -> list[Ints]:
    """Of draws that share their variances."""
    return np.split(np.arange(n), np.flatnonzero(np.diff(np.arange(n) * VARIANCE_DRAWS // n)) + 1)
