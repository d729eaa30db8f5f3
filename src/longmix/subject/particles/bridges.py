"""Draw a subject's processes at any times. Given their states at the visits, only the two nearest visits matter."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from longmix.model.parameters import Parameters
from longmix.model.processes import Process
from longmix.numerics.arrays import Floats
from longmix.subject.particles.series import own_values
from longmix.subject.stacks import applied, cholesky, invert_lower, times


class Anchors(NamedTuple):
    """One subject's processes at their visits."""

    times: Floats  # (visits,) never falling
    states: Floats  # (visits, states of all the processes, draws)
    group: int  # whose parameters apply

    @classmethod
    def none(cls) -> "Anchors":
        return cls(np.empty(0), np.empty((0, 0, 0)), 0)

    def paths(
        self, processes: tuple[Process, ...], k: int, parameters: Parameters, at: Floats, rng: Generator
    ) -> Floats:
        """(..., draws) at these times: the sum of outcome k's processes, along one path in each draw."""
        distinct, places = np.unique(at, return_inverse=True)
        total, last = np.zeros((len(distinct), len(parameters.coefficients))), 0
        for process in processes:
            own = slice(last, last := last + process.kind.states)
            if process.outcome == k:
                total += self._path(
                    _Steps(process, *own_values(process, parameters, self.group)), own, distinct, rng
                )
        return total[places.reshape(at.shape)]

    def _path(self, steps: "_Steps", own: slice, at: Floats, rng: Generator) -> Floats:
        """Step freely to each time, and on to the next visit. Then take back the share of that visit's error."""
        since, state, path = None, np.zeros((own.stop - own.start, len(steps.variance))), []
        for time, following in zip(at, self.times.searchsorted(at, side="right"), strict=True):
            if following and (since is None or self.times[following - 1] >= since):
                since, state = self.times[following - 1], self.states[following - 1, own]
            if since != time:
                move, shock = steps.over(since, time)
                state = steps.drawn(move, shock, state, rng)
                if following < len(self.times):
                    onward, further = steps.over(time, self.times[following])
                    error = self.states[following, own] - steps.drawn(onward, further, state, rng)
                    together = times(onward, shock)
                    inverse = _inverse_root(times(together, onward.swapaxes(0, 1).copy()) + further)
                    state = state + (times(inverse, together) * applied(inverse, error)[:, None]).sum(axis=0)
            since = time
            path.append(state[0])
        return np.array(path)


class _Steps(NamedTuple):
    """Of one process, as stacks of matrices."""

    process: Process
    variance: Floats  # (draws,)
    rate: Floats

    def over(self, since: float | None, until: float) -> tuple[Floats, Floats]:
        """The transition, and the shocks' covariance for a variance of 1. None is the start of the process."""
        gap, size = np.array([[abs(until - (since or 0.0))]]), self.process.kind.states
        move, shock = np.zeros((2, size + 1, size + 1, 1, len(self.rate)))
        for a, step in enumerate(self.process.kind.steps(gap, np.array([since is None]), self.rate)):
            move[a, a], move[a, a + 1], shock[a, a] = step.decay, step.drift, step.shock
            shock[a, a + 1] = shock[a + 1, a] = step.cross
        return move[:size, :size, 0].copy(), shock[:size, :size, 0].copy()

    def drawn(self, move: Floats, shock: Floats, state: Floats, rng: Generator) -> Floats:
        normal = np.sqrt(self.variance) * rng.standard_normal(state.shape)
        return (
            applied(move, state) + applied(cholesky(shock, 0.0), normal)
            if shock.any()
            else applied(move, state)
        )


def _inverse_root(covariance: Floats) -> Floats:
    return invert_lower(cholesky(covariance, 0.0))
