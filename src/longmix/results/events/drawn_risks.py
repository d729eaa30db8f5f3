"""Risks under a posterior. Each draw of the parameters gives a risk, by an integral over the subject's effects."""

import numpy as np

from longmix.design.events.hazards import hazards_at, survival_of
from longmix.design.events.nodes import time_nodes
from longmix.model.events import thetas
from longmix.model.panel import owners
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats
from longmix.numerics.threads import in_parallel
from longmix.results.estimate import Estimate
from longmix.results.events.landmark import Landmark
from longmix.subject.incidence import incidence
from longmix.subject.particles import enough_points
from longmix.subject.particles.sampler import Cohort, ParticleSampler


def drawn_risks(
    estimate: Estimate, known: Landmark, horizons: Floats, drawn: Parameters, seed: int, fineness: float
) -> Floats:
    """(draws, 2, events, subjects, horizons): two independent integrals under each draw, which show their error."""
    design, kept, follow_up, n = (
        estimate.design,
        estimate.aliasing.kept,
        known.follow_up,
        len(drawn.coefficients),
    )
    cohort = Cohort(
        known.panel, estimate.model, drawn, survival_of(design, kept, follow_up, None, fineness), None
    )
    starts = follow_up.exit.repeat(len(horizons))
    nodes = time_nodes(design, starts, starts + np.resize(horizons, len(starts)), fineness)
    owner = owners(nodes.starts) // len(horizons)
    hazards = hazards_at(design, kept, follow_up.columns, owner, nodes.time, round(3 * fineness))
    weights = [
        [hazard.weights(*own) for own in zip(theta, drawn.coefficients, drawn.loadings, strict=True)]
        for hazard, theta in zip(hazards, thetas(drawn.arrays, len(hazards)), strict=True)
    ]
    on_x, on_b = ([np.array([pair[j] for pair in own]) for own in weights] for j in range(2))

    def of_subject(i: int) -> Floats:
        spans = nodes.starts[i * len(horizons) : (i + 1) * len(horizons) + 1]
        own, found = slice(spans[0], spans[-1]), np.empty((2 * n, len(hazards), len(horizons)))
        logs = np.stack([w @ hazard.x[:, own] for w, hazard in zip(on_x, hazards, strict=True)], axis=1)
        logs += np.log(nodes.weight[own])
        moves = np.stack([w.mT @ hazard.z[:, own] for w, hazard in zip(on_b, hazards, strict=True)], axis=1)
        sampler = ParticleSampler(cohort, i, np.random.default_rng([seed, 1]))
        for places, points in sampler.weighted(np.arange(n).repeat(2), enough_points(sampler, n)):
            for place, effects, shares in zip(places, points.effects, points.shares, strict=True):
                each = shares[None].repeat(len(horizons), axis=0)
                found[place] = incidence(spans - spans[0], logs[place // 2], moves[place // 2], effects, each)
        return found.reshape(n, 2, *found.shape[1:])

    return np.stack(list(in_parallel(of_subject, range(len(follow_up.exit)))), axis=3)
