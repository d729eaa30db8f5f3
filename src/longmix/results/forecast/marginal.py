"""The population at given covariates: its curve at b = 0, and its mean over all subjects."""

import numpy as np
from scipy import special

from longmix.model.blocks import heavy
from longmix.model.families import Ordinal
from longmix.model.parameters import Level, Model, Parameters
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats
from longmix.numerics.even import even_generator
from longmix.numerics.special import skew_means
from longmix.results.forecast.predictive import Levels, Predictive, Sampled, Student, expected_values
from longmix.results.forecast.sampled import Simulation
from longmix.results.forecast.targets import Targets

_POINTS = 4096  # of effects that are not normal, to average over


def curve_distribution(shared: Simulation, targets: Targets) -> tuple[Predictive, dict[str, Floats]]:
    """The uncertainty of the curve, and its interval exactly as the coefficients' own method gives it."""
    estimate, family = shared.estimate, shared.estimate.model.families[targets.outcome]
    if not family.linked:
        drawn = Sampled(family, targets.at_zero(shared.drawn.coefficients))
        curve = expected_values(drawn, targets.dispersion(shared.drawn))
        return curve, dict(zip(("lower", "upper"), curve.quantiles(estimate.confidence.ends), strict=True))
    found = estimate.combine(targets.weights(len(estimate.point.coefficients)))
    ends = {name: family.inverse_link(found[name] + targets.offset) for name in ("lower", "upper")}
    if "df" in found:
        return Student(family, found["estimate"] + targets.offset, found["se"], found["df"]), ends
    return Sampled(family, targets.at_zero(shared.drawn.coefficients)), ends


def has_mean(model: Model, k: int) -> bool:
    """The exponential of a t has none."""
    family = model.families[k]
    return family.link != "log" or not (heavy(model.effects) or (family.normal and heavy(model.residuals)))


def population_mean(model: Model, point: Parameters, targets: Targets) -> Floats:
    """The mean of a measurement, at the point estimates."""
    k, family = targets.outcome, model.families[targets.outcome]
    if isinstance(family, Ordinal):
        return population_levels(family, model, point, targets).mean
    centre = targets.at_zero(point.coefficients)
    if family.link == "identity" or not has_mean(model, k):
        return centre if has_mean(model, k) else centre * np.nan
    variance = targets.variance(point, model.layout)
    if family.inflated:
        return family.expected(centre + variance / 2, targets.dispersion(point))
    if family.link != "log":
        return _average_chance(model, point, targets, centre[None], 1.0)[0]
    entries, z = list(model.layout.coordinates[k]), targets.random * point.loadings[k]
    sd = targets.scaling.sd(point.arrays) if family.normal else np.ones(1)
    skewness = _log_mean_exp(point.effects, entries, z) + _log_mean_exp(point.residuals, [k], sd[:, None])
    noise = targets.error_variance(point) if family.normal else 0.0
    return np.exp(centre + (variance + noise) / 2 + skewness)


def population_levels(family: Ordinal, model: Model, point: Parameters, targets: Targets) -> Levels:
    """The share of all subjects at each level, at the point estimates."""
    odds = family.cuts(point.own(targets.outcome))[:, None] - targets.at_zero(point.coefficients)
    at_most = _average_chance(model, point, targets, odds, -1.0)
    return Levels(family, np.diff(at_most, axis=0, prepend=0.0, append=1.0))


def _average_chance(model: Model, point: Parameters, targets: Targets, odds: Floats, sign: float) -> Floats:
    """Over all subjects, whose log odds are these (any, rows) plus sign * z'b."""
    layout, family = model.layout, model.families[targets.outcome]
    if model.effects == "normal":
        return family.mean(odds, targets.variance(point, layout))
    effects = draw_level(
        point.effects, layout.effect_blocks, _POINTS, even_generator(_POINTS, 3 * layout.n_effects, 0)
    )
    z, places = np.unique(sign * targets.on_effects(layout, point.loadings), axis=0, return_inverse=True)
    own = z @ effects.T
    return np.transpose(
        [
            special.expit(row[:, None] + own[j]).mean(axis=1)
            for row, j in zip(odds.T, places.ravel(), strict=True)
        ]
    )


def _log_mean_exp(level: Level, entries: list[int], z: Floats) -> Floats:
    """log E exp(z'b) for the centred half-normal part of b. E exp(a |N|) is 2 exp(a^2 / 2) Phi(a)."""
    a = z * level.skew[entries]
    halves = a**2 / 2 + np.log(2) + special.log_ndtr(a) - a * skew_means(level.df[entries])
    return halves.sum(axis=1)
