"""Gather the subjects' scores and information into cluster-robust inference."""

from collections.abc import Iterable

import numpy as np

from longmix.errors import ModelError
from longmix.likelihood.inference import Robust
from longmix.numerics.arrays import Bools, Floats

# The degrees of freedom need sums of squares over subjects, whose exact record grows as coefficients^4.
# In wider models, subjects of slight leverage are pooled with random signs, which leaves those sums unbiased.
_NARROW, _SLIGHT, _POOLS = 44, 0.02, 512
_MOST_VALUES = 2**27


def robust(root: Floats, batches: Iterable[tuple[Floats, Floats]]) -> Robust:
    """From batches of subjects' whitened information (subjects, P, P) and whitened scores (subjects, P)."""
    size = len(root)
    meat, lone, squares = np.zeros((size, size)), [np.empty((0, size))], _Squares(size)
    for information, scores in batches:
        leverage, vectors = np.linalg.eigh(information)
        turned, alone = vectors.transpose(0, 2, 1), leverage > 1 - 1e-8
        inflation = np.where(alone, 0.0, 1 / np.sqrt(np.where(alone, 1.0, 1 - leverage)))
        adjusted = (vectors @ (inflation[:, :, None] * (turned @ scores[:, :, None])))[:, :, 0]
        meat += adjusted.T @ adjusted
        lone.append(turned[alone])
        spectra = np.stack([leverage * ~alone, leverage * inflation, (leverage * inflation) ** 2])
        squares.add((vectors * spectra[:, :, None]) @ turned, leverage[:, -1] < _SLIGHT)
    information, inflated, squared = map(squares.stack, range(3))
    return Robust(root, meat, information, inflated, squared, np.concatenate(lone))


class _Squares:
    """Three stacks of symmetric matrices, kept short with their sums of squares and products unchanged."""

    def __init__(self, size: int) -> None:
        self._size, self._upper = size, np.triu_indices(size)
        self._kept: list[Floats] = []  # each (3, subjects, entries)
        self._pools, self._pooled = np.zeros((3, _POOLS, len(self._upper[0]))), 0
        self._rng = np.random.default_rng(0)

    def add(self, matrices: Floats, slight: Bools) -> None:
        rows, pooled = matrices[..., *self._upper], slight & (self._size > _NARROW)
        for i in np.flatnonzero(pooled):
            self._pools[:, self._pooled % _POOLS] += self._rng.choice([-1, 1]) * rows[:, i]
            self._pooled += 1
        self._kept.append(rows[:, ~pooled])
        count = sum(part.shape[1] for part in self._kept)
        if count > 4 * rows.shape[2]:
            self._kept = [_mixed(np.concatenate(self._kept, axis=1))]
        elif count * self._size**2 > _MOST_VALUES:
            raise ModelError(
                f"Robust errors for {self._size} coefficients would need too much memory with these subjects. "
                "Use fewer terms or outcomes, or the bootstrap."
            )

    def stack(self, which: int) -> Floats:
        rows = _mixed(np.concatenate([part[which] for part in (*self._kept, self._pools[:, : self._pooled])]))
        out, (a, b) = np.empty((len(rows), self._size, self._size)), self._upper
        out[:, a, b] = out[:, b, a] = rows
        return out


def _mixed(rows: Floats) -> Floats:
    """At most as many rows as columns, with the same cross-products."""
    return np.asarray(np.linalg.qr(rows, mode="r"))
