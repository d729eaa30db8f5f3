"""Rules for an expectation over standard normal variables, and which of them each subject gets."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, get_args

import numpy as np
from scipy import special

from longmix.numerics.arrays import Bools, Floats, Indices, Ints

Kind = Literal["gauss-hermite", "trapezoid", "quasi-monte-carlo"]
GAUSS_HERMITE, TRAPEZOID, QUASI_MONTE_CARLO = get_args(Kind)
MOST_ORDER = 200
_LARGEST_GRID, _IN_PLACE_OF_A_GRID = 2**16, 2**14
# By dimension. Gauss-Hermite is the cheapest for a nearly normal integrand, but its nodes close up only as the root
# of their number, so the other kinds take over.
_ORDERS = {1: (1, 7, 15), 2: (1, 3, 5, 9, 15), 3: (1, 3, 5, 9, 15), 4: (1, 3, 5, 7, 11)}
_TRAPEZOIDS = {1: tuple(2**n for n in range(5, 15)), 2: (24, 32, 48, 64, 96, 128)}
_LATTICES = (28_657, 75_025, 196_418, 514_229)  # Fibonacci numbers, for two dimensions
_BULK = 3.0  # half of a trapezoid rule's nodes are within this many SDs


@dataclass(frozen=True)
class Rule:
    """A grid with `points` in each dimension, or that many quasi-Monte Carlo points in all."""

    dimensions: int
    points: int
    kind: Kind = GAUSS_HERMITE

    @property
    def laplace(self) -> bool:
        return self.points == 1

    @property
    def grid(self) -> bool:
        return self.kind != QUASI_MONTE_CARLO

    @property
    def size(self) -> int:
        return self.points**self.dimensions if self.grid else self.points

    @property
    def spacing(self) -> float:
        """The gap between nodes in the bulk, in SDs, along the worst direction. Scattered points have no worst."""
        if self.kind == GAUSS_HERMITE:
            return math.pi / math.sqrt(self.points)
        return (4 * _BULK if self.grid else 1.0) / self.points

    @property
    def jitter(self) -> float:
        """Scattered points are not even in each dimension, so a singular covariance is a corner unless rounded."""
        return 1e-12 if self.grid else 0.1 / self.points

    def nodes(self) -> tuple[Floats, Floats]:
        """(dimensions, nodes), and the logarithms of weights that sum to 1."""
        return _nodes(self)


@dataclass(frozen=True, eq=False)
class Quadrature:
    """Each subject's rule, and how the rules lie on the effects."""

    rules: tuple[Rule, ...]  # ever finer
    levels: Ints  # (subjects,) places among the rules
    groups: list[list[int]]  # the entries of b that need quadrature, in groups that can be integrated apart
    alternatives: Sequence[
        Sequence[Indices]
    ] = ()  # the layout's, where the subjects are those that it describes
    guided: bool = field(default=False, kw_only=True)  # whether a `guide` may place the nodes
    # The scale of each cell's guide under scattered nodes, by its chunk's first subject. It is fixed, like the levels.
    blurs: Mapping[int, Floats] = field(default_factory=dict, kw_only=True)

    @classmethod
    def uniform(cls, rule: Rule, groups: list[list[int]], n_subjects: int) -> "Quadrature":
        return cls((rule,), np.zeros(n_subjects, dtype=np.int64), groups)

    def pivoted(self, covariance: Floats) -> "Quadrature":
        """With the most variable effects first, so that a singular covariance is a smooth point."""
        return replace(self, groups=[_pivots(covariance, group) for group in self.groups])

    @cached_property
    def entries(self) -> Ints:
        return np.array([entry for group in self.groups for entry in group])

    @cached_property
    def axes(self) -> Ints:
        """The rules' dimension for each entry."""
        return np.array([axis for group in self.groups for axis in axes_of(group, self.alternatives)])

    @cached_property
    def finest(self) -> Rule:
        return self.rules[self.levels.max()]

    def nodes(self, level: int) -> tuple[Floats, Floats]:
        """As a rule's. A grid that the user stated is whole, so that other software can match it."""
        rule = self.rules[level]
        return _trimmed(rule) if self.guided and rule.kind == GAUSS_HERMITE else rule.nodes()

    def scattered(self, subjects: slice) -> Bools:
        """Which of them have no grid."""
        return np.array([not rule.grid for rule in self.rules])[self.levels[subjects]]

    @cached_property
    def corrections(self) -> list[int]:
        """The levels in use, but for Laplace's."""
        return [
            level for level in np.bincount(self.levels).nonzero()[0].tolist() if not self.rules[level].laplace
        ]


def axes_of(group: list[int], alternatives: Sequence[Sequence[Indices]]) -> list[int]:
    """Blocks of which no subject has more than one, such as each arm's, lie on the same axes of a rule."""
    slots: dict[int, Hashable] = {entry: entry for entry in group}
    for number, blocks in enumerate(alternatives):
        for block in blocks:
            slots |= {entry: (number, rank) for rank, entry in enumerate(e for e in group if e in block)}
    axes = list(dict.fromkeys(slots.values()))
    return [axes.index(slots[entry]) for entry in group]


def rule_of(dimensions: int, order: int) -> Rule:
    """The Gauss-Hermite grid of this order, or scattered points if it is too large."""
    grid = Rule(dimensions, order)
    return grid if grid.size <= _LARGEST_GRID else Rule(dimensions, _IN_PLACE_OF_A_GRID, QUASI_MONTE_CARLO)


@cache
def ladder(dimensions: int) -> tuple[Rule, ...]:
    """Ever finer rules, from Laplace's."""
    rules = [Rule(dimensions, order) for order in _ORDERS.get(dimensions, (1,))]
    if dimensions in _TRAPEZOIDS:
        rules += [Rule(dimensions, points, TRAPEZOID) for points in _TRAPEZOIDS[dimensions]]
        return (*rules, *(Rule(2, count, QUASI_MONTE_CARLO) for count in _LATTICES if dimensions == 2))
    counts = (4**power for power in range(5, 10) if 4**power > rules[-1].size * 1.1)
    return (*rules, *(Rule(dimensions, count, QUASI_MONTE_CARLO) for count in counts))


@cache
def _nodes(rule: Rule) -> tuple[Floats, Floats]:
    if not (rule.grid or rule.laplace):
        return _lattice(rule.points) if rule.dimensions == 2 else _scattered(rule.dimensions, rule.points)
    axis = _trapezoid if rule.kind == TRAPEZOID else _gauss_hermite
    points, logs = axis(rule.points)
    index = np.indices((rule.points,) * rule.dimensions).reshape(rule.dimensions, -1)
    return _padded(points[index], logs[index].sum(axis=0))


@cache
def _trimmed(rule: Rule) -> tuple[Floats, Floats]:
    """Without the far corners, which together weigh far less than the last node along an axis."""
    nodes, logs = rule.nodes()
    rising, spare = np.sort(logs), min(math.exp(_gauss_hermite(rule.points)[1].min()) / 10, 1e-6)
    kept = logs > rising[np.exp(rising).cumsum().searchsorted(spare)] - 1e-9
    return _padded(nodes.compress(kept, axis=1), special.log_softmax(logs[kept]))


def _padded(nodes: Floats, logs: Floats) -> tuple[Floats, Floats]:
    padding = -len(logs) % 8  # whole vectors of the processor
    return np.pad(nodes, ((0, 0), (0, padding))), np.pad(logs, (0, padding), constant_values=-1e300)


def _gauss_hermite(order: int) -> tuple[Floats, Floats]:
    points, weights = np.polynomial.hermite_e.hermegauss(order)
    return points, np.log(weights / weights.sum())


def _trapezoid(count: int) -> tuple[Floats, Floats]:
    points, logs = _stretched((np.arange(count) + 0.5) / count)
    return points, special.log_softmax(logs)


def _lattice(count: int) -> tuple[Floats, Floats]:
    """The trapezoid rule on Fibonacci's lattice. Unlike a grid's, its nodes never line up along an axis."""
    generator = np.array([[1], [round(count * (math.sqrt(5) - 1) / 2)]])
    nodes, logs = _stretched((np.arange(count) + 0.5) * generator / count % 1)
    near = np.abs(nodes).max(axis=0) < 1e3  # further out, rounding error would outweigh the density
    return nodes.compress(near, axis=1), special.log_softmax(logs.sum(axis=0)[near])


def _stretched(uniform: Floats) -> tuple[Floats, Floats]:
    """Even steps in an angle, and its tangent: nodes that are close in the bulk, yet reach any tail (Boyd 1987)."""
    tangents = np.tan(math.pi * (uniform - 0.5))
    return _BULK * tangents, np.log1p(tangents**2) - (_BULK * tangents) ** 2 / 2


def _scattered(dimensions: int, count: int) -> tuple[Floats, Floats]:
    """Scrambled Sobol points in opposite pairs, with exactly the right covariance. Each count has its own scramble.

    The outer points are drawn out and reweighted, as tails are longer than the curvature at the mode suggests.
    """
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(dimensions, seed=count).random(count // 2) + 2.0**-31).T
    normal = np.hstack([half, -half])
    squares = np.square(normal).sum(axis=0)
    growth = squares / (4 * (dimensions + 4))
    nodes = normal * np.exp(growth)
    logs = special.log_softmax(
        dimensions * growth + np.log1p(2 * growth) - squares * np.expm1(2 * growth) / 2
    )
    return np.linalg.solve(np.linalg.cholesky(nodes * np.exp(logs) @ nodes.T), nodes), logs


def _pivots(covariance: Floats, entries: list[int]) -> list[int]:
    """In the order of a pivoted Cholesky factor."""
    left, order = covariance, list[int]()
    while len(order) < len(entries):
        order.append(pivot := max((e for e in entries if e not in order), key=left.diagonal().__getitem__))
        left = left - np.outer(left[pivot], left[pivot]) / (abs(left[pivot, pivot]) + 1e-12)
    return order
