"""Draw effects, residuals and outcomes from a model with known parameters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from longmix.model.parameters import Level, Model, Parameters
from longmix.model.residuals import Scaling
from longmix.numerics.arrays import Floats, Indices, Ints

if TYPE_CHECKING:  # it would load the compiler, which drawing does not need
    from longmix.model.panel import Panel


def draw_outcomes(
    panel: Panel, model: Model, parameters: Parameters, rng: Generator, effects: Floats | None = None
) -> Floats:
    """(outcomes, rows) on the recorded scale, in every cell, missing ones too. `parameters` is one draw.

    Each subject gets new effects, unless `effects` (subjects, n_effects) holds them.
    """
    if effects is None:
        effects = draw_level(parameters.effects, model.layout.effect_blocks, panel.n_subjects, rng)
        if shared := list(
            model.layout.centre_effects
        ):  # everyone takes those of their centre's first subject
            _, first, centre = np.unique(panel.centre_of_subject, return_index=True, return_inverse=True)
            effects[:, shared] = effects[first[centre]][:, shared]
    eta = linear_predictor(panel, model, parameters, effects)
    eta += draw_residuals(panel, model, parameters, rng)
    for k, family in enumerate(model.families):
        eta[k] = family.draw(eta[k], panel.own(parameters, k), panel.trials_of(k), rng)
    return eta


def linear_predictor(panel: Panel, model: Model, parameters: Parameters, effects: Floats) -> Floats:
    """(outcomes, rows), with any offset, for one draw of the parameters and effects (subjects, n_effects)."""
    eta = np.zeros(panel.y.shape) if panel.offset is None else panel.offset.copy()
    for k, coordinates in enumerate(model.layout.coordinates):
        eta[k] += parameters.coefficients[panel.coefficient_slices[k]] @ panel.x[panel.fixed[k]]
        for column, entry in zip(panel.random[k], coordinates, strict=True):
            eta[k] += parameters.loadings[k] * panel.x[column] * effects[panel.subject_of_row, entry]
    return eta


def draw_residuals(panel: Panel, model: Model, parameters: Parameters, rng: Generator) -> Floats:
    """(outcomes, rows) with the processes; zero for an outcome that is not normal."""
    residuals, (n_outcomes, n_rows), values = model.layout.residuals, panel.y.shape, parameters.arrays
    drawn = np.zeros(panel.y.shape)
    if residuals.terms:
        from longmix.model.state_space import draw_serial  # late, because it loads the compiler

        if model.residuals == "normal":
            return draw_serial(residuals, panel, values, rng)
        drawn = draw_serial(residuals, panel, values | {"residual_scale": 0 * values["residual_scale"]}, rng)
    owners = panel.subject_of_row if model.tails == "subject" else None
    level = draw_level(parameters.residuals, residuals.blocks, n_rows, rng, owners).T
    return drawn + level * np.nan_to_num([Scaling.of(panel, k).sd(values) for k in range(n_outcomes)])


def draw_level(
    level: Level, blocks: Sequence[Indices], n: int, rng: Generator, owners: Ints | None = None
) -> Floats:
    """(..., n, size) vectors of mean zero, for each draw of the level's parameters.

    Every block of a vector has its own tail weight. Vectors with the same `owners` entry share theirs.
    """
    values = np.zeros((*level.skew.shape[:-1], n, level.skew.shape[-1]))
    for block in map(list, blocks):
        skew, df = level.skew[..., None, block], level.df[..., None, block[:1]]
        shape = (*values.shape[:-1], len(block))
        drawn = rng.standard_normal(shape) @ matrix_root(level.scale[..., block, :][..., block])
        if skew.any():
            drawn += skew * np.abs(rng.standard_normal(shape))
        if np.isfinite(df).any():
            drawn /= np.sqrt(_tail_weights(df, n, owners, rng))
        if skew.any():
            from longmix.numerics.special import skew_means  # late, because it loads the compiler

            drawn -= skew * skew_means(df)
        values[..., block] = drawn
    return values


def matrix_root(covariance: Floats) -> Floats:
    """R with R'R = covariance, which may be singular. It is unique, and follows each variable's units."""
    sd = np.sqrt(np.maximum(np.diagonal(covariance, axis1=-2, axis2=-1), 0.0))[..., None, :]
    unit = np.where(sd > 0, sd, 1.0)
    values, vectors = np.linalg.eigh(covariance / unit / unit.mT)
    roots = np.sqrt(np.where(values > 1e-14, values, 0.0))
    return (vectors * roots[..., None, :]) @ vectors.mT * sd


def _tail_weights(df: Floats, n: int, owners: Ints | None, rng: Generator) -> Floats:
    """(..., n, 1) gamma weights of mean 1, for df of shape (..., 1, 1)."""
    half = np.minimum(df, 1e15) / 2
    count = n if owners is None else int(owners.max(initial=0)) + 1
    weights = rng.gamma(half, 1 / half, (*df.shape[:-2], count, 1))
    return weights if owners is None else weights[..., owners, :]
