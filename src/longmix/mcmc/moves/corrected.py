"""The lines and the loadings, in models whose terms or centres the plain moves do not know of."""

import math

from numpy.random import Generator

from longmix.mcmc.moves.centres import all_values
from longmix.mcmc.moves.equations import conditional_deviance, refresh_noise
from longmix.mcmc.moves.guided import Guide
from longmix.mcmc.moves.lines import along_lines
from longmix.mcmc.moves.metropolis import accept, propose, tune
from longmix.mcmc.moves.terms import combine_links, fixed_predictor, subject_log_densities, total
from longmix.mcmc.state import ChainState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import log
from longmix.numerics.variates import uniforms
from longmix.numerics.vectors import Slots, assign, scaled


@kernel
def move_effects_along_lines(state: ChainState, guide: Guide, rng: Generator) -> None:
    """The draws along lines are reversible if taken in either order at random. The terms then judge each subject's.

    Either order alone is biased, so each subject tosses their own coin. One coin for all would move them together.
    """
    terms, whole, effects, residuals = guide.terms, guide.nesting.whole, state.effects, state.residuals
    fixed = fixed_predictor(terms, state.coefficients)
    current = subject_log_densities(terms, fixed, all_values(whole.effects))
    noise, half_normals = scaled(effects.noise.ravel(), 1.0), scaled(effects.half_normals.ravel(), 1.0)
    of_rows = scaled(residuals.half_normals.ravel(), 1.0)
    backwards = uniforms(len(current), rng)
    for i in range(len(backwards)):
        backwards[i] = backwards[i] < 0.5
    along_lines(state, effects, backwards, rng)
    proposed, kept = (
        subject_log_densities(terms, fixed, all_values(whole.effects)),
        uniforms(len(current), rng),
    )
    for i in range(len(kept)):
        kept[i] = log(kept[i]) < proposed[i] - current[i]
    _restore(effects.units.owners, kept, effects.noise, noise)
    _restore(effects.units.owners, kept, effects.half_normals, half_normals)
    _restore(state.data.slots, kept, residuals.half_normals, of_rows)


@kernel
def _restore(slots: Slots, kept: Floats, values: Floats, before: Floats) -> None:
    for k in range(len(values)):
        new, old = values[k], before[k * values.shape[1] :]
        for j in range(len(slots) - 1):
            first = slots[j]
            for i in range(slots[j + 1] - first):
                new[first + i] = new[first + i] if kept[i] else old[first + i]


@kernel
def walk_loadings(state: ChainState, guide: Guide, rng: Generator) -> None:
    """Turn them on their sphere, in the plane of each pair, with the effects held."""
    loadings, units, steps = state.loadings, state.prior.loading_units, guide.loading_steps
    effects = all_values(state.effects)
    current = _log_likelihood(state, guide, effects, rng)
    for k in range(len(loadings)):
        for j in range(k):
            before, angle = scaled(loadings, 1.0), propose(steps[k, j], rng)
            loadings[k] = math.cos(angle) * before[k] + math.sin(angle) * before[j] * units[k] / units[j]
            loadings[j] = math.cos(angle) * before[j] - math.sin(angle) * before[k] * units[j] / units[k]
            proposed = _log_likelihood(state, guide, effects, rng)
            accepted = accept(proposed - current, rng)
            steps[k, j] = tune(state, steps[k, j], accepted)
            if accepted:
                current = proposed
            else:
                assign(loadings, before, 1.0)
    combine_links(state, guide.terms)
    refresh_noise(state, state.residuals, rng)
    for k in range(len(loadings)):
        state.effects.shifts.loadings[state.data.spans[k] : state.data.spans[k + 1]].fill(loadings[k])


@kernel
def _log_likelihood(state: ChainState, guide: Guide, effects: Floats, rng: Generator) -> float:
    combine_links(state, guide.terms)
    refresh_noise(state, state.residuals, rng)
    fixed = fixed_predictor(guide.terms, state.coefficients)
    return total(subject_log_densities(guide.terms, fixed, effects)) - conditional_deviance(state) / 2
