"""The default priors of a family's own parameters, the residual SD's model, the processes and the hazards."""

import math
from collections.abc import Sequence

import numpy as np

from longmix.mcmc.distributions import Distribution
from longmix.mcmc.units import StandardUnits, unexplained
from longmix.model.blocks import Block
from longmix.model.events import Event, Hazard, Survival, block_names
from longmix.model.panel import Panel, owners
from longmix.model.parameters import Model
from longmix.model.processes import Process
from longmix.numerics.arrays import Floats

_BY_KIND = {"dispersion": Distribution("log-normal", (1, 3)), "log gap": Distribution("normal", (0, 1.5))}


def further_priors(
    panel: Panel, model: Model, blocks: Sequence[Block], units: StandardUnits, survival: Survival | None
) -> tuple[dict[str, list[Distribution]], list[Floats]]:
    """By the name of their block; and for each event, the combinations that its priors are for."""
    found = {block.name: [_BY_KIND[block.kind]] * block.n_free for block in blocks if block.kind in _BY_KIND}
    for spread in model.layout.residuals.spreads:
        columns = panel.x[panel.spread[spread.outcome]][:, panel.observed[spread.outcome]]
        sizes = unexplained(np.atleast_2d(np.cov(columns, bias=True)))
        found[spread.names[0]] = [Distribution("normal", (0, 2.5 / size)) for size in sizes]
    for process in model.layout.residuals.processes:
        priors = _of_process(panel, process, units.outcomes[process.outcome])
        found |= {
            name: [own] * max(len(process.groups), 1)
            for name, own in zip(process.names, priors, strict=False)
        }
    centrings = []
    for c, event in enumerate(model.events):
        assert survival is not None
        priors, centring = _of_hazard(event, survival, survival.hazards[c], units)
        found |= zip(
            block_names(c), (priors[: event.baseline.size], priors[event.baseline.size :]), strict=True
        )
        centrings.append(centring)
    return found, centrings


def _of_process(panel: Panel, process: Process, unit: float) -> list[Distribution]:
    """Its scale's unit gives the outcome's SD at a typical time. Its range is near a third of a typical follow-up."""
    assert panel.time is not None
    seen = panel.observed[process.outcome]
    time, subject = panel.time[seen], panel.subject_of_row[seen]
    typical = np.array([math.sqrt(np.mean(time**2))])
    variance = float(np.ravel(process.kind.steps(typical, np.ones(1, dtype=bool), 1.0)[0].shock)[0])
    firsts = np.flatnonzero(np.diff(subject, prepend=-1))
    spans = np.maximum.reduceat(time, firsts) - np.minimum.reduceat(time, firsts)
    span = spans[spans > 0].mean() if spans.any() else 1.0
    return [
        Distribution("half-t", (2, 2.5 * unit / math.sqrt(variance))),
        Distribution("log-normal", (math.log(span / 3), 1.5)),
    ]


def _of_hazard(
    event: Event, survival: Survival, hazard: Hazard, units: StandardUnits
) -> tuple[list[Distribution], Floats]:
    """The baseline's priors are for a subject whose covariates and curves are at their means over the time at risk."""
    nodes, size = slice(survival.nodes.starts[len(survival.cause)]), event.baseline.size
    entered = survival.nodes.time[nodes] > survival.entry[owners(survival.nodes.starts)[nodes]]
    exposure = survival.nodes.weight[nodes] * entered
    shares, x, z = exposure / exposure.sum(), hazard.x[:, nodes], hazard.z[:, nodes]
    columns = np.vstack([hazard.own @ x, hazard.fixed @ units.least_squares @ x])
    means = columns @ shares
    centred, associations = (columns - means[:, None])[size:], slice(len(hazard.own) - size, None)
    covariance = centred * shares @ centred.T
    random = (hazard.random @ (np.linalg.inv(units.effect_centring) * units.effects)).mT @ z
    covariance[associations, associations] += np.tensordot(random * shares, random, ((1, 2), (1, 2)))
    levels = 1 if event.baseline.kind == "weibull" else size  # the other bases sum to 1
    centring = np.eye(len(means))
    centring[:levels, levels:] = means[levels:]
    baseline = [Distribution("normal", (math.log(event.count / exposure.sum()), 10))] * levels
    baseline += [Distribution("normal", (0, 2.5))] * (size - levels)
    return baseline + [Distribution("normal", (0, 10 / own)) for own in unexplained(covariance)], centring
