"""The Kalman filter over rows that are stored by slot, so that each step takes all subjects at once.

Each row has some values, loading' state + standard normal noise. A value that is missing has a loading of zero.
"""

import math
from typing import NamedTuple

import numpy as np

from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import Slots


class SlotSystem(NamedTuple):
    """The arrays (states, rows) mean what those of `numerics.kalman.System` do."""

    slots: Slots
    decay: Floats
    drift: Floats
    shock: Floats
    cross: Floats
    loading: Floats  # (values, states, rows)


class SlotGains(NamedTuple):
    roots: Floats  # (values, rows) 1 over the SD of each, given those before
    gain: Floats  # (values, states, rows) the state's change for each whitened surprise


@kernel
def gains(system: SlotSystem) -> SlotGains:
    slots, decay, drift, shock, cross, loading = system
    (count, size, rows), lanes = loading.shape, np.int64(slots[1])
    roots, gain, p = np.ones((count, rows)), np.zeros(loading.shape), np.zeros((size, size, lanes))
    for j in range(len(slots) - 1):
        first, n = slots[j], slots[j + 1] - slots[j]
        for a in range(size):
            below = min(a + 1, size - 1)  # the last entry has no drift
            for b in range(size):
                for i in range(n):
                    p[a, b, i] = decay[a, first + i] * p[a, b, i] + drift[a, first + i] * p[below, b, i]
        for a in range(size):
            for b in range(size):
                beside, own, shared = min(b + 1, size - 1), 1.0 * (a == b), 1.0 * (abs(a - b) == 1)
                for i in range(n):
                    moved = decay[b, first + i] * p[a, b, i] + drift[b, first + i] * p[a, beside, i]
                    p[a, b, i] = moved + own * shock[a, first + i] + shared * cross[min(a, b), first + i]
        for k in range(count):
            for a in range(size):
                for b in range(size):
                    for i in range(n):
                        gain[k, a, first + i] += p[a, b, i] * loading[k, b, first + i]
                for i in range(n):
                    roots[k, first + i] += loading[k, a, first + i] * gain[k, a, first + i]
            for i in range(n):
                roots[k, first + i] = 1 / math.sqrt(roots[k, first + i])
            for a in range(size):
                for i in range(n):
                    gain[k, a, first + i] *= roots[k, first + i]
            for a in range(size):
                for b in range(size):
                    for i in range(n):
                        p[a, b, i] -= gain[k, a, first + i] * gain[k, b, first + i]
    return SlotGains(roots, gain)


@kernel
def whiten(system: SlotSystem, found: SlotGains, column: Floats) -> None:
    """Overwrite (values, rows) with its standardised surprises."""
    slots, loading, (roots, gain) = system.slots, system.loading, found
    state = np.zeros((loading.shape[1] + 1, np.int64(slots[1])))
    for j in range(len(slots) - 1):
        first, n = slots[j], slots[j + 1] - slots[j]
        _advance(system, state, first, n)
        for k in range(len(column)):
            for a in range(len(state) - 1):
                for i in range(n):
                    column[k, first + i] -= loading[k, a, first + i] * state[a, i]
            for i in range(n):
                column[k, first + i] *= roots[k, first + i]
            for a in range(len(state) - 1):
                for i in range(n):
                    state[a, i] += gain[k, a, first + i] * column[k, first + i]


@kernel
def _advance(system: SlotSystem, state: Floats, first: np.uint64, n: np.uint64) -> None:
    decay, drift = system.decay, system.drift
    for a in range(len(decay)):
        for i in range(n):
            state[a, i] = decay[a, first + i] * state[a, i] + drift[a, first + i] * state[a + 1, i]


@kernel
def states_from(system: SlotSystem, shocks: Floats) -> Floats:
    """(states, rows)"""
    slots, out = system.slots, np.empty(shocks.shape)
    state = np.zeros((len(shocks) + 1, np.int64(slots[1])))
    for j in range(len(slots) - 1):
        first, n = slots[j], slots[j + 1] - slots[j]
        _advance(system, state, first, n)
        for a in range(len(shocks)):
            for i in range(n):
                out[a, first + i] = state[a, i] = state[a, i] + shocks[a, first + i]
    return out


@kernel
def add_smoothed_shocks(system: SlotSystem, found: SlotGains, whitened: Floats, shocks: Floats) -> None:
    """Add the shocks' means given a whole column. This uses it up."""
    (slots, decay, drift, shock, cross, loading), (roots, gain), size = system, found, len(shocks)
    pull = np.zeros((size + 1, np.int64(slots[1])))  # the spare entry serves as the one before the first, too
    for j in range(len(slots) - 2, -1, -1):
        first, n = slots[j], slots[j + 1] - slots[j]
        for k in range(len(whitened) - 1, -1, -1):
            for a in range(size):
                for i in range(n):
                    whitened[k, first + i] -= gain[k, a, first + i] * pull[a, i]
            for a in range(size):
                for i in range(n):
                    pull[a, i] += loading[k, a, first + i] * roots[k, first + i] * whitened[k, first + i]
        for a in range(size):
            for i in range(n):
                shocks[a, first + i] += (
                    shock[a, first + i] * pull[a, i] + cross[a, first + i] * pull[a + 1, i]
                )
                shocks[a, first + i] += cross[a - 1, first + i] * pull[a - 1, i]
        for a in range(size - 1, -1, -1):
            for i in range(n):
                pull[a, i] = decay[a, first + i] * pull[a, i] + drift[a - 1, first + i] * pull[a - 1, i]
