"""Which parameters of a maximum lie at the edge of their range."""

import math

import numpy as np

from longmix.likelihood import parameterise
from longmix.likelihood.marginal.deviance import FLOOR
from longmix.likelihood.marginal.optimise import Iterate
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Bools, Floats

_VAST = 5.0  # an SD of the effects, on the logit scale, beside which the logistic noise is a tenth of the variance
_BOUNDLESS = 20.0


def null_columns(iterate: Iterate) -> Bools:
    coordinates = iterate.state.coordinates
    return parameterise.null_columns(coordinates.point, iterate.scale[len(coordinates.coefficients) :])


def at_limit(iterate: Iterate) -> Bools:
    """Which dispersions are infinite, for all that the data can tell."""
    variation = iterate.state.coordinates.variation
    return np.square(variation * iterate.scale[len(iterate.scale) - len(variation) :]) < 1e-5


def interior(iterate: Iterate) -> Bools:
    """Which coordinates are free to vary."""
    coefficients, point, _, further = iterate.state.coordinates
    factor, free = (
        ~null_columns(iterate)[point.free[:, 1]],
        np.ones(len(point.free_loadings) + len(further), dtype=bool),
    )
    return np.concatenate([np.ones(len(coefficients), dtype=bool), factor, free, ~at_limit(iterate)])


def bounded(iterate: Iterate) -> bool:
    """False if only the floor under the noise stops the likelihood from rising: doubling it then costs."""
    deviance, coordinates = iterate.deviance, iterate.state.coordinates
    values, point = deviance.values(coordinates), coordinates.point
    if without_noise(iterate):
        return False
    normal = deviance.parameterisation.block[-len(point.loadings) :] >= 0
    smallest = np.linalg.eigvalsh(values.residuals + np.diag(~normal))[0]
    # A probability cannot rise without limit, so only a density's dispersion counts.
    shapes = np.array(
        [
            not own.family.discrete
            for own in deviance.chunks[0].observations.outcomes
            if own.family.dispersion
        ],
        bool,
    )
    if min(smallest, np.square(coordinates.variation[shapes]).min(initial=1.0)) > 100 * deviance.floor:
        return True
    floor = np.diag(np.concatenate([np.zeros(len(values.factor)), deviance.floor * normal]))
    point = parameterise.locate(
        deviance.parameterisation, point.factor @ point.factor.T + floor, point.loadings
    )
    raised = coordinates._replace(
        point=point, variation=np.hypot(coordinates.variation, math.sqrt(FLOOR) * shapes)
    )
    return deviance.at(raised, iterate.state).deviance < iterate.state.deviance + 0.1


def without_noise(iterate: Iterate) -> bool:
    """Log sigma has no floor, so where the model fits exactly it runs on past the others'."""
    deviance, further = iterate.deviance, iterate.state.coordinates.further
    return any(
        2 * further[deviance.further[own.outcome]][0] - np.log(np.median(own.trials)) < math.log(FLOOR)
        for chunk in deviance.chunks
        for own in chunk.observations.outcomes
        if own.family.powered and len(own.y)
    )


def separated_by_effects(iterate: Iterate, layout: Layout, boundless: bool = False) -> list[int]:
    """Stepped outcomes of which vast effects predict every value. Their variance and coefficients grow together.

    Effects can cancel at one time, such as the first visit. If they are boundless elsewhere, misses there do not count.
    Either way they must be so in a third of the values: one extreme covariate makes a few effects boundless
    where a maximum exists. A crude rule overstates the likelihood of vast effects. After an accurate one, ask only
    for `boundless` ones.
    """
    if layout.common and not layout.scaled:  # the other outcomes fix the variance
        return []
    missed, missed_by_vast, vast, capped, variance, count = _misses(iterate)
    complete = (missed == 0) & (capped > (_BOUNDLESS if boundless else _VAST) ** 2 * count)
    partial = (missed_by_vast == 0) & (vast > count / 3) & (variance > _BOUNDLESS**2 * count)
    return np.flatnonzero(complete | partial).tolist()


def swamped_by_effects(iterate: Iterate) -> list[int]:
    """Stepped outcomes with boundless effects in some values. Gauss-Hermite misses such a step."""
    *_, variance, count = _misses(iterate)
    return np.flatnonzero(variance > _BOUNDLESS**2 * count).tolist()


def _misses(iterate: Iterate) -> Floats:
    """(6, outcomes): missed values, those with vast effects, all with them, the variance capped and not, values."""
    deviance, values = iterate.deviance, iterate.deviance.values(iterate.state.coordinates)
    sums = np.zeros((6, len(values.loadings)))
    for chunk, near in zip(deviance.chunks, iterate.state.at_modes, strict=True):
        cells = chunk.observations
        for own, place in zip(cells.outcomes, cells.places, strict=True):
            if own.family.stepped:
                k, weights = own.outcome, deviance.weights[chunk.subjects][cells.owner[place]]
                missed = weights * own.family.contradicts(own.y, near.t[place], own.own(values), own.trials)
                variance = np.square(values.loadings[k] * values.factor.T @ cells.z[:, place]).sum(axis=0)
                vast = variance > _VAST**2
                capped = np.minimum(variance, 3 * _BOUNDLESS**2).sum()
                sums[:, k] += missed.sum(), missed @ vast, vast.sum(), capped, variance.sum(), len(own.y)
    return sums
