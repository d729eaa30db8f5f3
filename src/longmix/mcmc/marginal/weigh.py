"""The joint density of a subject's visits and latent values, and importance weights on a lattice."""

import numpy as np
from numpy.random import Generator

from longmix.mcmc.marginal.densities import add_density, term_values
from longmix.mcmc.marginal.frame import locate
from longmix.mcmc.marginal.mixture import log_densities, propose
from longmix.mcmc.marginal.records import Frame, Lanes, Mixture, Terms
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.special import exp, log
from longmix.numerics.vectors import scaled


@kernel
def log_joint(frame: Frame, terms: Terms, lanes: Lanes, point: Floats, rng: Generator) -> Floats:
    """(lanes,) a log density whose integral over the frame's coordinates is the subject's likelihood."""
    effects, roots, total = locate(frame, lanes, point)
    misfit = np.zeros(roots.shape)
    for t in range(len(terms.part)):
        group, x = terms.group[t], term_values(terms, lanes, t, effects)
        for a in range(0 if lanes.by_visit[group] else len(x)):
            for s in range(len(total)):
                x[a, s] *= roots[group, s]
        distance, trust = add_density(total, terms, lanes, t, x, rng), frame.trust[t]
        for s in range(len(total) if lanes.by_visit[group] else 0):
            misfit[group, s] += trust * distance[s]
    _add_weights(total, frame, terms, lanes, point, roots, misfit)
    return total


@kernel
def _add_weights(
    total: Floats, frame: Frame, terms: Terms, lanes: Lanes, point: Floats, roots: Floats, misfit: Floats
) -> None:
    """A shared weight has its prior. Where each visit has its own, those are already integrated out.

    The group's weight is then a device, with a gamma density that integrates to 1 whatever b is. It lets the
    sampling reach the effects under which the visits are all outliers.
    """
    for place in range(len(lanes.heavy)):
        g = lanes.heavy[place]
        device, count, own = lanes.by_visit[g], terms.counts[g], point[terms.z.shape[1] + place]
        for s in range(len(total)):
            shape, rate = (lanes.df[g, s] + count) / 2, (lanes.df[g, s] + misfit[g, s]) / 2
            log_weight = frame.centre[g, s] + frame.spread[g, s] * own[s]
            total[s] += shape * (log_weight + (log(rate) if device else 0.0)) - rate * roots[g, s] ** 2
    for s in range(len(total)):
        total[s] += frame.log_constant[s]


@kernel
def weigh(
    frame: Frame,
    terms: Terms,
    lanes: Lanes,
    mixture: Mixture,
    shifts: Floats,
    offsets: Floats,
    rng: Generator,
) -> Floats:
    """(offsets, lanes) the log importance weight of each point of a lattice, which each lane shifts its own way."""
    out = np.empty((len(offsets), shifts.shape[1]))
    for m in range(len(offsets)):
        point = propose(mixture, shifts, offsets[m])
        target, proposed = log_joint(frame, terms, lanes, point, rng), log_densities(mixture, point)[-1]
        for s in range(len(target)):
            out[m, s] = target[s] - proposed[s]
    return out


@kernel
def relative(log_weights: Floats, power: float) -> Floats:
    """The weights to a power, scaled to sum to 1. The least is kept clear of underflow, which is slow."""
    weights, top, total = np.empty(len(log_weights)), -np.inf, 0.0
    for s in range(len(weights)):
        top = max(top, log_weights[s])
    for s in range(len(weights)):
        weights[s] = exp(max(power * (log_weights[s] - top), -200.0))
        total += weights[s]
    return scaled(weights, 1 / total)
