"""Trajectories that cross between the ranks of the effects' scale, and those that reverse an effect's skew.

On the way to a reversal, the effect's distribution turns slowly into its mirror image: Nilmeier, Crooks, Minh and
Chodera (2011), "Nonequilibrium candidate Monte Carlo is an efficient tool for equilibrium simulation".
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.mcmc.moves.equations import refresh_noise
from longmix.mcmc.moves.hamiltonian.coordinates import bias, log_density, move_to, parts, present_point
from longmix.mcmc.moves.hamiltonian.steering import Steering, new_steering, steer
from longmix.mcmc.moves.level import score, unit_precision
from longmix.mcmc.moves.metropolis import accept
from longmix.mcmc.moves.skew import conditional_sample, redraw_half_normals
from longmix.mcmc.moves.tails import walk_tails
from longmix.mcmc.state import ChainState, LevelState
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_to_subjects, assign, dot, times

NO_REVERSAL = -1
_ACCEPTANCE, _DURATION, _MOST_STEPS = 0.65, 10.0, 80
# Parameters drag the effects along. Where the residuals' edge limits the step anyway, the scale's can be lighter yet.
# Not in a reversal, which on its long way would meet places too stiff for that.
_LIGHTNESS, _FACTOR_LIGHTNESS = 0.25, 0.06
_SUBJECTS_PER_LEG, _MOST_LEGS = 25, 64  # a reversal loses in proportion to the subjects, and to its haste


class End(NamedTuple):
    log_det: float  # of D, where the chain now is
    mean_log_det: float  # on the way
    log_ratio: float


class _Flight(NamedTuple):
    point: Floats
    momentum: Floats
    inverse_mass: Floats
    gradient: Floats
    turned: Floats  # (effects,) how far each has turned into its mirror image
    aids: Steering


@kernel
def cross_ranks(state: ChainState, effects: LevelState, rng: Generator) -> None:
    """Follow trajectories until one ends in a state that is kept, with the chance that undoes its bias."""
    while True:
        for k in range(len(effects.skew)):
            chances, side = state.crossing.reversals[k], int(effects.skew[k] > 0)
            if chances[side] and rng.random() < chances[side]:
                follow_trajectory(state, k, math.log(chances[1 - side] / chances[side]), rng)
        if accept(-bias(state, follow_trajectory(state, NO_REVERSAL, 0.0, rng).log_det)[0], rng):
            return


@kernel
def follow_trajectory(state: ChainState, reversed_effect: int, handicap: float, rng: Generator) -> End:
    """`handicap` is added to the log ratio."""
    tuning, reversing = state.crossing.tuning, reversed_effect != NO_REVERSAL
    flight, start = _take_off(state, state.residuals.skewed and not reversing, rng)
    log_ratio = _kinetic_energy(flight) - log_density(state, flight.point)
    step = tuning[0] * math.exp(0.3 * rng.standard_normal())  # the tuned one itself may be just unstable
    if reversing:
        end, gain = _reverse(state, flight, reversed_effect, step, rng)
        log_ratio, mean = log_ratio + gain, end
    else:
        steps = 1 + int((0.5 + rng.random() / 2) * min(_DURATION / step, _MOST_STEPS))
        end, mean = _leapfrog(state, flight, step, steps, np.zeros(len(flight.turned)))
    log_ratio += log_density(state, flight.point) - _kinetic_energy(flight)
    accepted = accept(log_ratio + handicap, rng)
    if not reversing:
        tuning[0] = min(tuning[0] * math.exp(state.adaptation[0] * (accepted - _ACCEPTANCE)), 1.0)
    if accepted:
        move_to(state, flight.point, rng)
        refresh_noise(state, state.residuals, rng)
        _redraw_half_normals(state.residuals, rng)
    if state.residuals.df[0] < np.inf:
        walk_tails(state, state.residuals, rng)
    return End(end, mean, log_ratio) if accepted else End(start, start, log_ratio)


@kernel
def _take_off(state: ChainState, light: bool, rng: Generator) -> tuple[_Flight, float]:
    point, aids, turned = (
        present_point(state),
        new_steering(state),
        np.zeros(len(state.effects.skew)),
    )
    gradient, momentum = np.zeros(len(point)), np.empty(len(point))
    log_det = steer(state, aids, point, turned, gradient)
    inverse_mass = _inverse_mass(state, gradient, light)
    _draw_momentum(momentum, inverse_mass, rng)
    return _Flight(point, momentum, inverse_mass, gradient, turned, aids), log_det


@kernel
def _draw_momentum(momentum: Floats, inverse_mass: Floats, rng: Generator) -> None:
    for i in range(len(momentum)):
        momentum[i] = rng.standard_normal()
    for i in range(len(momentum)):
        momentum[i] *= (inverse_mass[i] > 0) / math.sqrt(inverse_mass[i] + 1e-300)


@kernel
def _kinetic_energy(flight: _Flight) -> float:
    return dot(flight.momentum, times(flight.momentum, flight.inverse_mass, 0.5))


@kernel
def _leapfrog(
    state: ChainState, flight: _Flight, step: float, steps: int, turn: Floats
) -> tuple[float, float]:
    """The effects `turn` so much further on the way. Returns log det D at the end, and its mean."""
    point, momentum, inverse_mass, gradient, turned, aids = flight
    end, mean = 0.0, 0.0
    for done in range(steps):
        kick = step if done else step / 2
        for i in range(len(point)):
            momentum[i] += kick * gradient[i]
            point[i] += step * inverse_mass[i] * momentum[i]
        add(turned, turn, 1 / steps)
        end = steer(state, aids, point, turned, gradient)
        mean += end / steps
    add(momentum, gradient, step / 2)
    return end, mean


@kernel
def _reverse(state: ChainState, flight: _Flight, k: int, step: float, rng: Generator) -> tuple[float, float]:
    """The last log det D, and the log ratio's gain. Fresh momenta between the legs carry off the heat of turning."""
    _, skews, factor, latents = parts(state, flight.point)
    row, turn, end, gain = len(factor) + k, np.zeros(len(skews)), 0.0, 0.0
    legs = min(2 + latents.shape[1] // _SUBJECTS_PER_LEG, _MOST_LEGS)
    turn[k] = 1 / legs
    for leg in range(legs):
        if leg:
            gain -= _kinetic_energy(flight)
            _draw_momentum(
                parts(state, flight.momentum).latents[row],
                parts(state, flight.inverse_mass).latents[row],
                rng,
            )
            gain += _kinetic_energy(flight)
        end = _leapfrog(state, flight, step, _MOST_STEPS, turn)[0]
    skews[k] *= -1
    assign(latents[row], latents[row], -1.0)
    return end, gain if skews[k] * state.effects.skew[k] < 0 else -np.inf


@kernel
def _redraw_half_normals(residuals: LevelState, rng: Generator) -> None:
    if residuals.skewed:
        sample = conditional_sample(
            residuals, 0, unit_precision(residuals, residuals.precision, 0, 0), score(residuals, 0)
        )
        redraw_half_normals(residuals, 0, sample, residuals.skew[0], math.sqrt(residuals.scale[0, 0]), rng)


@kernel
def _inverse_mass(state: ChainState, gradient: Floats, light: bool) -> Floats:
    """From the mean squared gradient in warm-up, which is the mean curvature. What cannot move has 0."""
    data, out, rate = state.data, np.zeros(len(gradient)), state.adaptation[0] ** 2
    masses, (size, n), own = state.crossing.tuning[1:], state.effects.noise.shape, parts(state, gradient)
    parameters = len(out) - own.latents.size
    for j in range(parameters):
        masses[j] += rate * (gradient[j] * gradient[j] - masses[j])
        lightness = _FACTOR_LIGHTNESS if light and j >= parameters - size * size else _LIGHTNESS
        out[j] = 1 / (lightness * masses[j]) if masses[j] else 0.0
    for k in range(len(own.latents)):  # each subject's share follows its information
        first, column = parameters + k * n, np.zeros(data.y.shape[1])
        scores, information = gradient[first : first + n], out[first : first + n]
        for a in range(size):
            if k < size or a == k - size:
                add(column, data.z[a], state.crossing.bases[0, a, k] if k < size else 1.0)
        add_to_subjects(data.slots, information, column, times(column, state.residuals.weights[0], 1.0), 1.0)
        load = (dot(scores, scores) - n) / information.sum()
        masses[parameters + k] += rate * (load - masses[parameters + k])
        for i in range(n):
            information[i] = 1 / (1 + max(masses[parameters + k], 0.0) * information[i])
    return out
