"""Where each chain starts."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from longmix.mcmc.target import TargetDistribution
from longmix.model.blocks import heavy, skewed
from longmix.model.parameters import Level, Parameters
from longmix.numerics.arrays import Floats, Indices

_REACH = 2.0  # prior SDs


def dispersed_start(target: TargetDistribution, fit: Parameters, rng: Generator) -> Parameters:
    """Around the normal model's fit, further out than the posterior reaches, as R-hat needs.

    The coefficients are drawn afresh in the first sweep, so they stay as they are.
    """
    model, layout, units = target.model, target.model.layout, target.priors.units
    length = np.linalg.norm(fit.loadings / units.loadings) if layout.scaled else 1.0
    centring = target.priors.effect_centring
    covariance = centring @ fit.effects.scale @ centring.T * length**2 + _floors(target, fit)
    effects = _dispersed_level(covariance, layout.effect_blocks, model.effects, rng)
    residuals = _dispersed_level(fit.residuals.scale, layout.residuals.blocks, model.residuals, rng)
    start = replace(
        fit,
        effects=_above_bound(effects, target, "effect_df"),
        residuals=_above_bound(residuals, target, "residual_df"),
        loadings=fit.loadings / length,
    )
    return _dispersed_further(target, start, rng)


def _floors(target: TargetDistribution, fit: Parameters) -> Floats:
    """A little variance for each effect, since the fit may be singular."""
    units, normal = target.priors.units, list(target.model.layout.residuals.outcomes)
    shares = (np.diagonal(fit.residuals.scale) / units.residuals**2)[normal]
    return np.diag(units.effects**2) * 1e-3 * (shares.min() if normal else 1.0)


def _dispersed_level(covariance: Floats, blocks: tuple[Indices, ...], shape: str, rng: Generator) -> Level:
    size, sd = len(covariance), np.sqrt(np.diagonal(covariance))
    correlation = covariance / np.outer(*[np.where(sd > 0, sd, 1.0)] * 2)
    ridge = 0.1 - np.linalg.eigvalsh(correlation).min(initial=0.0)
    angle = rng.uniform(-0.8, 0.8, size) * skewed(shape)  # shares the variance between skew and scale
    sd = sd * np.exp(rng.uniform(-0.5, 0.5, size))
    root, df = sd * np.cos(angle), np.full(size, np.inf)
    for block in blocks * heavy(shape):
        df[list(block)] = math.exp(rng.uniform(0.5, 3))
    scale = (correlation + ridge * np.eye(size)) / (1 + ridge) * root * root[:, None]
    return Level(scale, sd * np.sin(angle) / math.sqrt(1 - 2 / math.pi), df)


def _above_bound(level: Level, target: TargetDistribution, parameter: str) -> Level:
    return replace(level, df=level.df + np.array([prior.lower for prior in target.priors.choices[parameter]]))


def _dispersed_further(target: TargetDistribution, start: Parameters, rng: Generator) -> Parameters:
    """The positive parameters of families and processes. A fit may put them at zero or infinity, or not have them."""
    layout = target.layout
    with np.errstate(divide="ignore"):
        vector = target.vector(start)
    for piece in ("terms", "processes"):
        values, logged = layout.views(vector)[piece], layout.logged[layout.pieces[piece]]
        for j, prior in enumerate(target.priors_of(piece)):
            if logged[j]:
                first, second = prior.values
                middle, sd = (
                    first if piece == "terms" else -first,
                    second,
                )  # a rate's prior is for its range
                if prior.name == "half-t":
                    middle, sd = 2 * math.log(second) - 5, 2.5
                inside = np.clip(
                    np.nan_to_num(values[j], nan=middle), middle - _REACH * sd, middle + _REACH * sd
                )
                values[j] = inside + rng.uniform(-0.5, 0.5)
    moved = target.parameters(vector)
    return replace(start, dispersion=moved.dispersion, others=moved.others)
