"""Geweke's (2004) test. Sweeps alternate with fresh data from the model, so the parameters must follow the prior.

The prior and the data are drawn here, by code that shares nothing with the moves.
"""

import math

import numpy as np
import pandas as pd
from building import prepare
from scipy import stats

from longmix.fitting.posterior import pose_target
from longmix.mcmc.chain import Chain
from longmix.mcmc.population import population
from longmix.mcmc.program import choose_moves, opening_moves
from longmix.mcmc.sweep import link, run_sweeps
from longmix.model.blocks import heavy, skewed
from longmix.model.parameters import Level, Parameters
from longmix.numerics.jit import kernel

MODERATE = {
    "coefficient": "normal(0.2, 0.7)",
    "effect_scale": "half-t(5, 0.7)",
    "effect_skew": "normal(0, 0.8)",
    "effect_df": "3 + gamma(2, 0.4)",
    "residual_scale": "half-t(5, 1)",
    "residual_skew": "normal(0.3, 1)",
    "residual_df": "3 + exponential(0.3)",
}
BATCHES = 100


def small_target(formula, effects, residuals, tails, priors=None, **options):
    """Seven subjects with one to five visits. `b` has gaps, and `c` is never seen with it."""
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(7), [3, 5, 1, 2, 4, 2, 3])
    data = pd.DataFrame(rng.normal(size=(len(ids), 5)), columns=["a", "b", "c", "t", "dose"])
    data["id"], data["arm"] = ids, ids % 2
    gaps = (np.arange(len(ids)) % 3 == 0) | (ids == 3)
    data.loc[gaps, "b"], data.loc[~gaps, "c"], data.loc[[4, 12], "a"] = np.nan, np.nan, np.nan
    return pose_target(
        prepare(formula, data, **options), effects, residuals, tails, MODERATE | (priors or {})
    )


def new_chain(target, start, rng):
    """Where the model can jump, its subjects get arbitrary modes: the move must be exact for any."""
    chain = Chain(target, start, 0, rng)
    modes, counts = chain.state.modes.effects, chain.state.modes.counts
    if target.can_jump:
        modes[:] = np.random.default_rng(4).normal(0, 0.4, modes.shape)
        counts[:] = [3, 2, 4, 1, 2, 0, 2]
    return chain


def sweep_scores(target, sweeps):
    """z for the mean, spread and pairwise products of the parameters' ranks in the prior, along one long chain."""
    rng = np.random.default_rng(1)
    prior = draw_prior(target, 40_000, rng)
    chain = new_chain(target, prior[0], rng)
    chain.program = link([(redraw, chain.state, chain.state.effects), *choose_moves(target, chain.parts)])
    chain.warm_up(500)
    chain.extend(sweeps, 1)
    reference = population(prior, target.blocks)
    expected = _features(reference, reference)
    drawn = _features(population(target.parameters(chain.trace), target.blocks), reference)
    batches = drawn.reshape(BATCHES, -1, drawn.shape[1]).mean(axis=1)
    error = np.sqrt(batches.var(axis=0, ddof=1) / BATCHES + expected.var(axis=0) / len(expected))
    return (batches.mean(axis=0) - expected.mean(axis=0)) / error


def move_scores(target, move, replicates, fault=None, repeats=8):
    """The same for one move, which no other can then correct, and for the latent variables too.

    Each replicate starts from an exact draw, so its change over a few repeats has mean zero. A `fault` gives the
    move, and nothing else, a wrong view of the state.
    """
    rng = np.random.default_rng(2)
    prior = draw_prior(target, replicates, rng)
    chain = new_chain(target, prior[0], rng)
    state, moves = chain.state, _alone(chain, move)
    fresh = [(redraw, state, state.effects)]
    run_sweeps(chain.pointer, link(fresh + moves), 300, True, chain.signals, rng, 0)
    view = fault(state) if fault else state
    seen = [(m, view, view.effects if part is state.effects else view.residuals) for m, _, part in moves]
    faulty = [theirs if own[0] is move else own for own, theirs in zip(moves, seen, strict=True)]
    programs = link(fresh), link((fresh + faulty * 2) * repeats)
    states = np.empty((2, replicates, len(_snapshot(state))))
    for n, vector in enumerate(target.vector(prior)):
        state.parameters[:] = vector
        state.effects.shifts.loadings[:] = np.repeat(state.loadings, np.diff(state.data.spans))
        chain.refresh()
        for stage, program in enumerate(programs):
            run_sweeps(chain.pointer, program, 1, False, chain.signals, rng, 0)
            states[stage, n] = _snapshot(state)
    size = len(state.parameters)
    values = np.concatenate(
        [population(target.parameters(states[..., :size]), target.blocks), states[..., size:]], -1
    )
    change = _features(values[1], values[0]) - _features(values[0], values[0])
    return change.mean(axis=0) / (change.std(axis=0) + 1e-3) * math.sqrt(replicates)


def _alone(chain, move):
    """A move, with only the bookkeeping and the redraw of the effects that it depends on."""
    needed = {move.__name__, "equations_from_rows", "equations_from_products", "refresh_noise"}
    if needed & {"walk_collapsed_scale", "walk_collapsed_skew"} or move.__name__.startswith("equations"):
        needed.add("draw_coefficients_and_effects")
    moves = choose_moves(chain.target, chain.parts)
    return [*(own for own in moves if own[0].__name__ in needed), *opening_moves(chain.target, chain.parts)]


def _snapshot(state):
    """The parameters, then the noise, half-normal and weight of one unit of each level."""
    parts = [
        array[:, 0]
        for level in (state.effects, state.residuals)
        for array in (level.noise, level.half_normals, level.weights)
    ]
    return np.concatenate([state.parameters, *parts])


def _features(draws, reference):
    levels = np.linspace(-0.5, 0.5, len(reference))
    ranks = [np.interp(d, np.sort(r), levels) for d, r in zip(draws.T, reference.T, strict=True)]
    centred = np.column_stack(ranks).astype(np.float32)
    i, j = np.triu_indices(draws.shape[1])
    return np.hstack([centred, centred[:, i] * centred[:, j]])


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
    return Parameters(coefficients, effects, residuals, loadings, np.full((n, outcomes), np.nan))


def _normals(priors, n, rng):
    return np.column_stack([rng.normal(*prior.values, n) for prior in priors])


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
    first, second = np.array([prior.values for prior in priors]).T
    size = len(priors)
    if priors[0].name == "inverse-gamma":
        return second / rng.gamma(first, 1, (n, 1, 1))
    df, diagonal = second[0], first
    if priors[0].name == "half-t":
        df, diagonal = first[0] + size - 1, 2 * first * rng.gamma(0.5, second**2, (n, size))
    standard = stats.invwishart(df, np.eye(size)).rvs(n, rng).reshape(n, size, size)
    return standard * np.sqrt(diagonal[..., None] * diagonal[..., None, :])


@kernel
def redraw(state, effects, rng):
    """A move that draws every latent variable, and the outcomes, afresh from the model."""
    data = state.data
    b, e = _redraw_level(effects, rng), _redraw_level(state.residuals, rng)
    for j in range(len(data.slots) - 1):
        for subject in range(np.int64(data.slots[j + 1] - data.slots[j])):
            row = np.int64(data.slots[j]) + subject
            for k in range(len(e)):
                for c in range(data.spans[k + 1] - data.spans[k]):
                    e[k, row] += data.x[data.x_first[k] + c, row] * state.coefficients[data.spans[k] + c]
            for a in range(len(data.z)):
                k = data.z_outcome[a]
                e[k, row] += state.loadings[k] * data.z[a, row] * b[data.z_effect[a], subject]
            for k in range(len(e)):
                data.y[k, row] = e[k, row] * state.residuals.units.seen[k, row]


@kernel
def _redraw_level(level, rng):
    root, values = np.linalg.cholesky(level.scale), np.zeros(level.noise.shape)
    for j in range(len(level.units.owners) - 1):
        for owner in range(np.int64(level.units.owners[j + 1] - level.units.owners[j])):
            unit = np.int64(level.units.owners[j]) + owner
            for block in range(len(level.df)):
                df = level.df[block]
                fresh = rng.standard_gamma(df / 2) * 2 / df if df < np.inf else 1.0
                level.weights[block, unit] = level.weights[block, owner] if j else fresh
            normals = [rng.standard_normal() for _ in range(len(root))]
            for k in range(len(root)):
                df, noise = level.df[level.block[k]], 0.0
                mean = math.sqrt(2 / math.pi)
                if df < np.inf:
                    mean = math.sqrt(df / math.pi) * math.exp(math.lgamma((df - 1) / 2) - math.lgamma(df / 2))
                for m in range(k + 1):
                    noise += root[k, m] * normals[m]
                sd = level.units.seen[k, unit] / math.sqrt(level.weights[level.block[k], unit])
                level.noise[k, unit] = sd * noise
                level.half_normals[k, unit] = sd * abs(rng.standard_normal()) * level.skewed
                values[k, unit] = level.skew[k] * (level.half_normals[k, unit] - mean) + level.noise[k, unit]
    return values
