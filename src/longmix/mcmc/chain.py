"""One running chain: where it starts, and what it has kept so far."""

import numpy as np
from numpy.random import Generator

from longmix.mcmc.late_entry import OutOfRoom
from longmix.mcmc.modes import find_modes
from longmix.mcmc.parts import new_parts
from longmix.mcmc.program import choose_moves, opening_moves
from longmix.mcmc.state import ChainState, by_reference
from longmix.mcmc.sweep import (
    Move,
    RunningSums,
    link,
    refresh_precisions,
    run_draws,
    run_sweeps,
)
from longmix.mcmc.target import TargetDistribution
from longmix.model.parameters import Parameters

_MOST_EFFECT_DRAWS = 250
_MOST_EFFECT_VALUES = 2_000_000


class Chain:
    def __init__(self, target: TargetDistribution, start: Parameters, reference: int, rng: Generator) -> None:
        """`reference` is the outcome whose loading is reported as 1."""
        self.target, self.parts, self.reference, self.rng = target, new_parts(target, start), reference, rng
        self.state, self.pointer = self.parts.subjects.state, by_reference(self.parts.whole)
        self.program = link(choose_moves(target, self.parts))
        self.signals = np.zeros(2, dtype=np.int64)  # sweeps so far, and whether to stop
        self.trace, self.stride = np.empty((0, len(self.state.parameters))), 1
        self.sums = _new_sums(target, self.parts.whole, reference)
        self.refresh()
        self.run_once(opening_moves(target, self.parts))
        self.extend(0, 1)  # compiles here, where Ctrl-C is heard

    def refresh(self) -> None:
        """Catch up with scales that were set from outside."""
        for stage in filter(None, (self.parts.subjects, self.parts.centres)):
            refresh_precisions(by_reference(stage.state))

    def run_once(self, moves: list[Move]) -> None:
        run_sweeps(self.pointer, link(moves), 1, False, np.zeros_like(self.signals), self.rng, 0)

    def begin(self, sweeps: int) -> None:
        """The first warm-up. For half of it, skewed effects have a half-t prior on their scale.

        An inverse Wishart can shrink the scale first, and so trap a skew on the side where it happened to start.
        """
        effects = self.state.effects
        prior, own = effects.prior.scale, effects.prior.scale.copy()
        gentle = sweeps // 2 if effects.skewed and not prior[:, 3].all() else 0
        prior[:, 0], prior[:, 1], prior[:, 3] = 2, 2.5 * effects.steps.sd, 1
        self.warm_up(gentle)
        prior[:] = own
        self.warm_up(sweeps - gentle)

    def warm_up(self, sweeps: int) -> None:
        """Discard all draws so far, and tune the steps. Halfway, look for subjects with several modes."""
        self.trace, self.stride = self.trace[:0], 1
        for total in self.sums.accumulated:
            total.fill(0.0)
        half = sweeps // 2
        run_sweeps(self.pointer, self.program, half, True, self.signals, self.rng, 0)
        if self.target.can_jump and half and not self.signals[1]:
            self._plan_jumps()
        run_sweeps(self.pointer, self.program, sweeps, True, self.signals, self.rng, half)

    def _plan_jumps(self) -> None:
        if find_modes(self.state, self.target.rows.subject):
            self.relink()

    def relink(self) -> None:
        """Take up the moves that warm-up has found a use for."""
        self.program = link(choose_moves(self.target, self.parts))

    def extend(self, draws: int, thin: int) -> None:
        """Go on until the trace has this many draws."""
        first, kept = len(self.trace), self.sums.kept
        while draws > self.stride * len(kept):
            kept[: (len(kept) + 1) // 2] = kept[::2]
            self.stride *= 2
        self.trace = np.concatenate([self.trace, np.empty((draws - first, self.trace.shape[1]))])
        run_draws(
            self.pointer,
            self.program,
            self.trace,
            first,
            thin,
            self.stride,
            self.sums,
            self.signals,
            self.rng,
        )
        if self.parts.unseen and self.parts.unseen.lacking[0]:
            raise OutOfRoom(int(self.parts.unseen.lacking[0]))

    def halve(self) -> None:
        """Drop every other draw. The trace must have outgrown the store of effects."""
        self.trace, self.stride = self.trace[::2], max(self.stride // 2, 1)


def _new_sums(target: TargetDistribution, state: ChainState, reference: int) -> RunningSums:
    effects, residuals = state.effects, state.residuals
    capacity = int(np.clip(_MOST_EFFECT_VALUES // max(effects.noise.size, 1), 2, _MOST_EFFECT_DRAWS))
    return RunningSums(
        totals=np.zeros(2),
        effects=np.zeros_like(effects.noise),
        squares=np.zeros_like(effects.noise),
        effect_weights=np.zeros_like(effects.weights),
        noise=np.zeros_like(residuals.noise),
        residual_weights=np.zeros_like(residuals.weights),
        kept=np.zeros((capacity, *effects.noise.shape)),
        reference=target.order.outcomes.tolist().index(reference),
        uncentring=target.uncentring,
    )
