"""Many draws at once of a model's parameters, latent variables and data, by code that shares nothing with the moves.

All is in the panel's order and the data's units. The first axis counts the draws.
"""

from typing import NamedTuple

import numpy as np
from scipy import special, stats
from scipy.linalg import block_diag

from longmix.mcmc.population import parameter_name, population
from longmix.mcmc.priors import FURTHER
from longmix.model.blocks import heavy, skewed
from longmix.model.events import block_names, thetas
from longmix.model.panel import owners
from longmix.model.parameters import Level, Parameters

_MOST_LOG_RATE = 30  # the generator's range. Heavy tails pass it in fewer than one draw in 10,000.


class Latents(NamedTuple):
    """Each is (draws, size, units). The first two are zero in a missing cell."""

    half_normals: np.ndarray
    noise: np.ndarray
    weights: np.ndarray


class Cohorts(NamedTuple):
    parameters: Parameters
    levels: dict[str, Latents]  # of "subjects", "centres" and "residuals"
    paths: np.ndarray  # (draws, outcomes, rows) of the processes
    values: np.ndarray | None = None  # the same. A normal outcome's are on the link scale, and uncensored.
    events: np.ndarray | None = None  # (draws, events, nodes): a hazard's quadrature is a Poisson likelihood


def draw_prior(target, n, rng):
    model, priors, outcomes = target.model, target.priors, len(target.model.families)
    coefficients = np.linalg.solve(priors.centring, _normals(priors.choices["coefficient"], n, rng).T).T
    effects = _draw_level(priors.choices, "effect", model.layout.effect_blocks, model.effects, n, rng)
    residuals = _draw_level(
        priors.choices, "residual", model.layout.residuals.blocks, model.residuals, n, rng
    )
    loadings = np.ones((n, outcomes))
    if model.layout.scaled:
        loadings = stats.uniform_direction(outcomes).rvs(n, rng) * priors.units.loadings
    drawn = Parameters(coefficients, effects, residuals, loadings, np.full((n, outcomes), np.nan))
    blocks = [block for block in target.blocks if parameter_name(block) in FURTHER]
    waiting = {name: iter(priors.choices[name]) for name in FURTHER}
    further = {
        block.name: np.column_stack(
            [_draw_further(block, next(waiting[parameter_name(block)]), n, rng) for _ in range(block.n_free)]
        )
        for block in blocks
    }
    for c, centring in enumerate(priors.hazard_centring):
        theta = np.linalg.solve(centring, thetas(further, c + 1)[c].T).T
        further |= zip(block_names(c), np.split(theta, [model.events[c].baseline.size], axis=1), strict=True)
    return drawn.with_values(blocks, list(further.values()))


def _normals(priors, n, rng):
    means, sds = np.reshape([prior.values for prior in priors], (-1, 2)).T
    return rng.normal(means, sds, (n, len(means)))


def _draw_further(block, prior, n, rng):
    """The priors of a variance and a rate are for the SD and the range."""
    if prior.name == "half-t":
        return (prior.values[1] * rng.standard_t(prior.values[0], n)) ** 2
    drawn = rng.normal(*prior.values, n)
    return drawn if prior.name == "normal" else np.exp(-drawn if block.kind == "range" else drawn)


def _draw_level(choices, level, blocks, shape, n, rng):
    skew = _normals(choices[f"{level}_skew"], n, rng) * skewed(shape)
    scale, df = np.zeros((*skew.shape, skew.shape[1])), np.full(skew.shape, np.inf)
    for block in map(np.array, blocks):
        scale[:, block[:, None], block] = _draw_scale([choices[f"{level}_scale"][k] for k in block], n, rng)
        prior = choices[f"{level}_df"][block[0]]
        if heavy(shape):
            df[:, block] = prior.lower + rng.gamma(
                prior.values[0] if prior.name == "gamma" else 1, 1 / prior.values[-1], (n, 1)
            )
    return Level(scale, skew, df)


def _draw_scale(priors, n, rng):
    """An inverse Wishart, by Bartlett's decomposition."""
    first, second = np.array([prior.values for prior in priors]).T
    size = len(priors)
    if priors[0].name == "inverse-gamma":
        return second / rng.gamma(first, 1, (n, 1, 1))
    df, diagonal = second[0], first
    if priors[0].name == "half-t":
        df, diagonal = first[0] + size - 1, 2 * first * rng.gamma(0.5, second**2, (n, size))
    root = np.tril(rng.normal(size=(n, size, size)), -1)
    root += np.eye(size) * np.sqrt(rng.chisquare(df - np.arange(size), (n, size)))[:, None]
    return np.linalg.inv(root @ root.mT) * np.sqrt(diagonal[..., None] * diagonal[..., None, :])


def draw_cohorts(target, parameters, rng):
    levels = {name: _draw_latents(target, parameters, name, rng) for name in level_names(target)}
    cohorts = Cohorts(parameters, levels, _draw_paths(target, parameters, rng))
    if target.late:
        _keep_those_who_enter(target, cohorts, rng)
    values = normal_values(target, cohorts)
    for k, distribution in _distributions(target, cohorts).items():
        values[:, k] = distribution.rvs(random_state=rng)
    return cohorts._replace(values=values, events=rng.poisson(_expected_events(target, cohorts)))


def _keep_those_who_enter(target, cohorts, rng):
    """Each subject is drawn again until they have no event before their entry."""
    nodes, subjects = target.survival.nodes, cohorts.levels["subjects"]
    spans = owners(nodes.starts)[:, None] == target.n_seen + np.arange(target.n_seen)
    waiting = np.ones((len(cohorts.paths), target.n_seen), dtype=bool)
    while len(draws := np.flatnonzero(waiting.any(axis=1))):
        parameters = cohorts.parameters[draws]
        new = _draw_latents(target, parameters, "subjects", rng)
        for kept, own in zip(subjects, new, strict=True):
            kept[draws] = np.where(waiting[draws, None], own, kept[draws])
        hazards = _hazards(target, Cohorts(parameters, {"subjects": new}, cohorts.paths[draws]))
        waiting[draws] &= rng.exponential(size=waiting[draws].shape) < hazards.sum(axis=1) @ spans


def level_names(target):
    return ["subjects", "residuals", *["centres"] * bool(target.n_centres)]


def members(target, name):
    """A level's effects, or outcomes."""
    layout = target.model.layout
    if name == "residuals":
        return np.array(sorted(layout.residuals.outcomes), dtype=int)
    return np.flatnonzero(layout.of_centre == (name == "centres"))


def _level(target, parameters, name):
    level, own = parameters.residuals if name == "residuals" else parameters.effects, members(target, name)
    return Level(level.scale[:, own[:, None], own], level.skew[:, own], level.df[:, own])


def _draw_latents(target, parameters, name, rng):
    model, panel, level, own = (
        target.model,
        target.panel,
        _level(target, parameters, name),
        members(target, name),
    )
    shape, blocks, seen = model.effects, model.layout.effect_blocks, 1.0
    owner = np.arange(target.n_centres if name == "centres" else target.n_seen)
    if name == "residuals":
        shape, blocks, seen = model.residuals, model.layout.residuals.blocks, panel.observed[own]
        owner = panel.subject_of_row if model.tails == "subject" else np.arange(panel.y.shape[1])
    weights = np.ones((*level.skew.shape, len(owner)))
    if heavy(shape):
        df = level.df[..., None]
        leader = np.searchsorted(own, [min(block) for k in own for block in blocks if k in block])
        weights = rng.gamma(df / 2, 2 / df, weights.shape)[:, leader[:, None], owner]
    halves, normals = rng.normal(size=(2, *weights.shape))
    sd = seen / np.sqrt(weights)
    return Latents(
        sd * abs(halves) * skewed(shape), sd * (np.linalg.cholesky(level.scale) @ normals), weights
    )


def level_values(target, cohorts, name):
    """(draws, size, units)"""
    level, latents = _level(target, cohorts.parameters, name), cohorts.levels[name]
    df = np.minimum(level.df, 1e300)
    mean = np.sqrt(df / np.pi) * special.poch(df / 2, -0.5)
    return level.skew[..., None] * (latents.half_normals - mean[..., None]) + latents.noise


def _draw_paths(target, parameters, rng):
    """From the dense covariance of each subject's visits."""
    panel = target.panel
    paths = np.zeros((len(parameters.coefficients), *panel.y.shape))
    for process in target.model.layout.residuals.processes:
        rows = np.flatnonzero(panel.observed[process.outcome])
        t, group = panel.time[rows], panel.group[rows] if process.groups else np.zeros_like(rows)
        variance, *rate = (parameters.others[name][:, group, None] for name in process.names)
        early, late = np.minimum.outer(t, t), np.maximum.outer(t, t)
        if process.name == "ou":
            shape = np.exp(rate[0] * (early - late))
        else:
            shape = early if process.name == "brownian" else early**2 * (3 * late - early) / 6
        together = block_diag(*(np.ones((n, n)) for n in np.bincount(panel.subject_of_row[rows])))
        root = np.linalg.cholesky(shape * together + 1e-12 * np.eye(len(t)))
        paths[:, process.outcome, rows] += (np.sqrt(variance) * (root @ rng.normal(size=variance.shape)))[
            ..., 0
        ]
    return paths


def _effects(target, cohorts):
    """(draws, effects, subjects) on the formula's own columns."""
    found = np.empty((len(cohorts.paths), target.model.layout.n_effects, target.n_seen))
    found[:, members(target, "subjects")] = level_values(target, cohorts, "subjects")
    if target.n_centres:
        of_centres = level_values(target, cohorts, "centres")
        found[:, members(target, "centres")] = of_centres[..., target.panel.centre_of_subject]
    return np.linalg.inv(target.priors.effect_centring) @ found


def predictors(target, cohorts):
    """(draws, outcomes, rows) without offsets"""
    panel, parameters, found = target.panel, cohorts.parameters, cohorts.paths.copy()
    effects = _effects(target, cohorts)[..., panel.subject_of_row]
    for k, own in enumerate(target.model.layout.coordinates):
        found[:, k] += parameters.coefficients[:, panel.coefficient_slices[k]] @ panel.x[panel.fixed[k]]
        found[:, k] += parameters.loadings[:, [k]] * (effects[:, list(own)] * panel.x[panel.random[k]]).sum(
            axis=1
        )
    return found


def residual_sds(target, parameters):
    """(draws, outcomes, rows)"""
    panel = target.panel
    found = np.ones((len(parameters.coefficients), *panel.y.shape))
    for spread in target.model.layout.residuals.spreads:
        found[:, spread.outcome] = np.exp(
            parameters.others[spread.names[0]] @ panel.x[panel.spread[spread.outcome]]
        )
    return found if panel.weights is None else found / np.sqrt(np.nan_to_num(panel.weights, nan=1.0))


def normal_values(target, cohorts):
    """What the latent variables add up to."""
    found, normal = predictors(target, cohorts), members(target, "residuals")
    found[:, normal] += residual_sds(target, cohorts.parameters)[:, normal] * level_values(
        target, cohorts, "residuals"
    )
    return found


def _distributions(target, cohorts):
    """Of each outcome that is not normal."""
    panel, parameters, found = target.panel, cohorts.parameters, {}
    eta = predictors(target, cohorts) + (0.0 if panel.offset is None else panel.offset)
    for k, family in enumerate(panel.families):
        mean, own = np.exp(eta[:, k].clip(-_MOST_LOG_RATE, _MOST_LOG_RATE)), parameters.dispersion[:, [k]]
        if family.name == "binomial":
            found[k] = stats.binom(np.asarray(panel.trials_of(k), dtype=int), special.expit(eta[:, k]))
        elif family.name == "poisson":
            found[k] = stats.poisson(mean)
        elif family.name == "negbin":
            found[k] = stats.nbinom(own, own / (own + mean))
        elif family.name == "gamma":
            found[k] = stats.gamma(own, scale=mean / own)
        elif family.name == "ordinal":
            found[k] = _Ordinal(eta[:, k], np.exp(parameters.others[f"gaps_{k}"]))
    return found


class _Ordinal:
    """The levels count from 0, and the first threshold is 0."""

    def __init__(self, eta, gaps):
        self.above = special.expit(eta[..., None] - np.pad(gaps.cumsum(axis=1), ((0, 0), (1, 0)))[:, None])

    def rvs(self, random_state):
        return (random_state.random((*self.above.shape[:2], 1)) < self.above).sum(axis=2)

    def logpmf(self, y):
        chances = -np.diff(self.above, prepend=1.0, append=0.0)
        return np.log(np.take_along_axis(chances, y.astype(int)[..., None], axis=2)[..., 0] + 1e-300)


def _expected_events(target, cohorts):
    """(draws, events, nodes) from each subject's entry to their exit"""
    if (survival := target.survival) is None:
        return np.zeros((len(cohorts.paths), 0, 0))
    owner = owners(survival.nodes.starts[: target.n_seen + 1])
    return _hazards(target, cohorts)[..., : len(owner)] * (
        survival.nodes.time[: len(owner)] > survival.entry[owner]
    )


def _hazards(target, cohorts):
    """Times the nodes' weights."""
    parameters, survival = cohorts.parameters, target.survival
    effects, found = _effects(target, cohorts)[..., owners(survival.nodes.starts) % target.n_seen], []
    for hazard, theta in zip(survival.hazards, thetas(parameters.others, len(survival.hazards)), strict=True):
        log_hazard = theta[:, : len(hazard.own)] @ hazard.own @ hazard.x
        for a, k in enumerate(hazard.marker):
            curve = parameters.coefficients @ hazard.fixed[a].T @ hazard.x
            curve += parameters.loadings[:, [k]] * (effects * (hazard.random[a].T @ hazard.z)).sum(axis=1)
            log_hazard += theta[:, [len(hazard.own) + a]] * curve
        found.append(survival.nodes.weight * np.exp(np.minimum(log_hazard, _MOST_LOG_RATE)))
    return np.stack(found, axis=1)


def statistics(target, cohorts):
    """By name: the parameters, some latent variables, and what ties those to the data."""
    panel, parameters = target.panel, cohorts.parameters
    found = {"parameter": population(parameters, target.blocks)}
    for name, (half_normals, noise, weights) in cohorts.levels.items():
        unit = panel.starts[1] if name == "residuals" else 1  # the subject with the most visits
        variances = np.diagonal(_level(target, parameters, name).scale, axis1=1, axis2=2)
        found |= {
            f"{name}' half-normal": half_normals[..., unit],
            f"{name}' noise": noise[..., unit],
            f"{name}' weight": weights[..., unit],
            f"{name}' half-normals": (half_normals * np.sqrt(weights)).sum(axis=2),
            f"{name}' squares": (weights * noise**2).sum(axis=2) / variances,
        }
    for k, own in _distributions(target, cohorts).items():
        log_density = own.logpdf if panel.families[k].name == "gamma" else own.logpmf
        found[f"likelihood of outcome {k}"] = log_density(cohorts.values[:, k])[:, panel.observed[k]].sum(
            axis=1
        )
    expected = _expected_events(target, cohorts)
    found["likelihood of event"] = stats.poisson.logpmf(cohorts.events, expected).sum(axis=2)
    for k in {process.outcome for process in target.model.layout.residuals.processes}:
        path = cohorts.paths[:, k, panel.observed[k]]
        found[f"path of outcome {k}"] = np.column_stack([path[:, 3:5], np.square(np.diff(path)).sum(axis=1)])
    for k in panel.censored_outcomes:
        beyond = (normal_values(target, cohorts)[:, k] - panel.response[k])[:, panel.censored[k]]
        found[f"censored values of outcome {k}"] = np.column_stack([beyond[:, 0], abs(beyond).sum(axis=1)])
    return {
        f"{name} {j}": column
        for name, own in found.items()
        for j, column in enumerate(own.reshape(len(own), own.size // len(own)).T)
    }
