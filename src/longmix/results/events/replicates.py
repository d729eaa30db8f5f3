"""New effects for subjects whose follow-up stays as it was, and the events that those effects lead one to expect.

Visits stop at an event, so a cohort on the fitted visits is like the data only if its effects suit its follow-up.
"""

from functools import cached_property

import numpy as np
from numpy.random import Generator

from longmix.design.events.hazards import survival_of
from longmix.model.events import thetas
from longmix.model.panel import owners
from longmix.model.parameters import Parameters
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats, Ints
from longmix.results.estimate import Estimate

PERIODS = ("first third", "middle third", "last third")  # of the time up to the last exit
_WARMUP, _STEPS = 200, 5
_LARGEST_LOG = 500.0


class GivenFollowUp:
    """A Metropolis chain for each subject's effects, given their follow-up and none of their values."""

    def __init__(self, estimate: Estimate, rng: Generator) -> None:
        self._estimate, self._rng, known = estimate, rng, estimate.data.follow_up
        self._size, self._edges = len(known.exit), np.linspace(0, known.exit.max(), len(PERIODS) + 1)
        starts, ends = (
            np.clip(own, self._edges[:-1, None], self._edges[1:, None]) for own in (known.entry, known.exit)
        )
        self._survival = survival_of(
            estimate.design, estimate.aliasing.kept, known, (starts.ravel(), ends.ravel()), 1.0
        )
        self._span, self._owner = np.divmod(owners(self._survival.nodes.starts), self._size)
        self._effects = self._proposal(estimate.point)
        self.draw(estimate.point, _WARMUP)

    @cached_property
    def counts(self) -> Ints:
        """(events, periods) those that happened."""
        known = self._estimate.data.follow_up
        period = self._edges[1:-1].searchsorted(known.exit)
        causes = range(1, len(self._survival.hazards) + 1)
        return np.array([np.bincount(period[known.cause == c], minlength=len(PERIODS)) for c in causes])

    def draw(self, parameters: Parameters, steps: int = _STEPS) -> tuple[Floats, Ints]:
        """The effects, and (events, periods) numbers of events for the same time at risk."""
        survival, whole = self._survival, slice(self._survival.nodes.starts[self._size])
        pairs = zip(survival.hazards, thetas(parameters.arrays, len(survival.hazards)), strict=True)
        weights = [
            (own, *own.weights(theta, parameters.coefficients, parameters.loadings)) for own, theta in pairs
        ]
        parts = [(fixed @ own.x, own.z.T @ random) for own, fixed, random in weights]

        def log_hazards(effects: Floats, nodes: slice) -> Floats:
            own = effects[self._owner[nodes]]
            logs = [fixed[nodes] + np.einsum("ne,ne->n", random[nodes], own) for fixed, random in parts]
            return np.clip(logs, -_LARGEST_LOG, _LARGEST_LOG)

        def log_density(effects: Floats) -> Floats:
            logs = log_hazards(effects, whole)
            terms = survival.happened[:, whole] * logs - survival.nodes.weight[whole] * np.exp(logs)
            return np.bincount(self._owner[whole], terms.sum(axis=0), self._size).astype(float)

        current = log_density(self._effects)
        for _ in range(steps):
            proposed = log_density(proposal := self._proposal(parameters))
            taken = proposed - current > -self._rng.standard_exponential(self._size)
            self._effects[taken], current[taken] = proposal[taken], proposed[taken]
        hazards = survival.nodes.weight * np.exp(log_hazards(self._effects, slice(None)))
        expected = np.array([np.bincount(self._span, own, 1 + len(PERIODS))[1:] for own in hazards])
        return self._effects.copy(), self._rng.poisson(expected.clip(max=1e15))

    def _proposal(self, parameters: Parameters) -> Floats:
        return draw_level(
            parameters.effects, self._estimate.model.layout.effect_blocks, self._size, self._rng
        )
