"""The deviance under any residual model. The filter whitens [Z, X, y], which leaves an ordinary mixed model.

The smoother gives the exact gradient in the residuals' parameters in one pass, and differences of it their Hessian.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, lapack

from longmix.likelihood import parameterise
from longmix.likelihood.optimise import Expansion
from longmix.likelihood.parameterise import Parameterisation
from longmix.likelihood.profiled import deviance as profiled
from longmix.likelihood.profiled.patterns import Patterns
from longmix.likelihood.serial.coordinates import Position
from longmix.likelihood.standard import Standard
from longmix.model.panel import Panel
from longmix.model.random_effects import Layout
from longmix.model.state_space import StateSpace
from longmix.numerics import kalman
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.runs import run_products, run_transforms
from longmix.numerics.threads import in_parallel
from longmix.subject.crossproducts import Stacking, Strata
from longmix.subject.update import Conditional, Subjects, condition

FLOOR = 1e-11  # added to each value's variance, as a share of its outcome's
_SHARE_VALUES = 2**18  # numbers in the smoother's largest array
_LANES = 128
_STEP, _SHORT_STEP = 1e-5, 1e-7  # for differences of the gradient, and of R itself


class Share(NamedTuple):
    """Some subjects: one task for a thread."""

    subjects: slice
    space: StateSpace
    columns: Floats  # (cells, [Z, X, y])
    floor: Floats  # (cells,)


@dataclass(eq=False)
class Whitened:
    system: kalman.System
    gains: kalman.Gains
    columns: Floats
    products: Floats  # (subjects, Z, [Z, X, y])
    total: Floats  # ([Z, X, y], [Z, X, y]) weighted
    log_det: float
    conditional: Conditional | None = None  # filled on first use


class Score(NamedTuple):
    """The deviance's gradient in the entries of G, and in the values of the residuals' blocks."""

    effects: Floats
    residuals: dict[str, Floats]
    solved: list[Floats]  # V^-1 times the residuals, share by share

    def plus(self, other: "Score") -> "Score":
        """A share with no value of an outcome has no gradient in that outcome's spread."""
        sums = {name: own + other.residuals.get(name, 0.0) for name, own in self.residuals.items()}
        return Score(self.effects + other.effects, other.residuals | sums, self.solved + other.solved)


@dataclass(eq=False)
class State:
    position: Position
    deviance: float  # without constants
    whitened: list[Whitened]
    inner: profiled.Deviance | None = None  # that of the whitened model
    given: profiled.State | None = None
    score: Score | None = None  # this and the rest are filled on first use
    information: Floats | None = None
    slopes: Floats | None = (
        None  # (coordinates, coefficients, coefficients) of the whitened covariance; on expanding
    )

    @property
    def whiten(self) -> Floats:
        assert self.given is not None
        return self.given.whiten


@dataclass(frozen=True, eq=False)
class Filtered:
    parameterisation: Parameterisation  # of the random effects. Its residuals are in no block.
    shares: list[Share]
    width: int  # columns of Z
    weights: Floats  # how many times each subject counts
    reml: bool
    effects_apart: Bools  # (entries of G,) those that no subject informs
    errors_apart: (
        Floats  # (outcomes, outcomes) for the pairs that no visit has: 1 over their units; else zero
    )

    @classmethod
    def of(
        cls,
        panel: Panel,
        layout: Layout,
        parameterisation: Parameterisation,
        standard: Standard,
        reml: bool,
        firsts: Ints | None = None,
    ) -> "Filtered":
        """`firsts` are the subjects with whom a share may begin. By default, any."""
        residuals, pairs = layout.residuals, map(tuple, parameterisation.entries.tolist())
        effects_apart = np.array([pair in layout.columns_apart for pair in pairs], dtype=bool)
        errors_apart = ~(panel.observed @ panel.observed.T) / np.outer(standard.scales, standard.scales)
        width, states = sum(map(len, panel.random)), StateSpace.of(residuals, panel).n_states
        size = (
            _SHARE_VALUES / (states + 1) / (width + len(standard.least_squares) + states + 1) / len(panel.y)
        )
        ends = np.arange(panel.n_subjects + 1) if firsts is None else np.append(firsts, panel.n_subjects)
        cuts = np.unique(
            [*ends[panel.starts[ends].searchsorted(np.arange(0, panel.starts[-1], size))], ends[-1]]
        )
        shares = []
        for subjects in map(slice, cuts[:-1], cuts[1:]):
            space = StateSpace.of(residuals, panel.subjects(subjects))
            floor = FLOOR * standard.scales[space.outcome] ** 2
            shares.append(Share(subjects, space, standard_columns(space, standard), floor))
        return cls(
            parameterisation, shares, width, np.ones(panel.n_subjects), reml, effects_apart, errors_apart
        )

    @property
    def n_subjects(self) -> float:
        return float(self.weights.sum())

    def reweighted(self, weights: Floats) -> "Filtered":
        return replace(self, weights=weights)

    def at(self, position: Position) -> State:
        parts = list(in_parallel(lambda share: self._whiten(share, position), self.shares))
        log_det, total = sum(part.log_det for part in parts), sum(part.total for part in parts)
        if not math.isfinite(log_det + np.sum(total)):
            return State(position, math.inf, [])
        n, outcomes = len(self.weights), len(position.effects.loadings)
        strata = Strata(
            np.arange(n + 1), np.zeros(n, np.int64), np.concatenate([part.products for part in parts])
        )
        subjects = Subjects(self._stacking, strata, _LANES, np.arange(n), self.weights)
        # One pattern with one outcome, whose variance is the floor of 1.
        patterns = Patterns(np.eye(1, outcomes, dtype=bool), np.ones(1), np.array([total]))
        inner = self._inner(subjects, patterns)
        given = inner.at(position.effects)
        return State(position, given.deviance + log_det, parts, inner, given)

    def move(self, state: State, step: Floats) -> State:
        return self.at(state.position.moved(self.parameterisation, step))

    def expand(self, state: State) -> Expansion:
        position, first, free = state.position, state.position.n_effects, state.position.free
        by_entry, scale = self._by_entry(position), np.empty(first + len(free))
        gradient = self._gradient(state, by_entry)
        size, back = len(gradient), np.linalg.inv(state.whiten[:-1, :-1])
        hessian, state.slopes = np.empty((size, size)), np.empty((size, *back.shape))
        if first:
            assert state.inner is not None and state.given is not None
            _, hessian[:first, :first], scale[:first] = state.inner.expand(state.given)
            state.slopes[:first] = np.tensordot(by_entry.T, state.inner.derivatives(state.given).slopes, 1)
        # Where the random effects take nearly all of a value's variance, the gradient loses digits.
        lost = max(part.total.max() / len(part.columns) for part in state.whitened)
        for u, step in enumerate(
            np.clip(1e-7 * math.sqrt(lost), _STEP, 3e-3) * np.maximum(np.abs(free), 0.3), first
        ):
            if not math.isfinite((near := self.at(position.shifted(step * np.eye(1, size, u)[0]))).deviance):
                return Expansion(gradient, np.full(hessian.shape, np.nan), np.ones(size))
            hessian[u] = (self._gradient(near, by_entry) - gradient) / step
            root = near.whiten[:-1, :-1] @ back
            state.slopes[u] = (root.T @ root - np.eye(len(root))) / step
        hessian[:first, first:] = hessian[first:, :first].T
        scale[first:] = residual_scale(hessian.diagonal()[first:], self.n_subjects)
        return Expansion(gradient, 0.5 * (hessian + hessian.T) + self._anchor(position), scale)

    def gradient(self, state: State) -> Floats:
        return self._gradient(state, self._by_entry(state.position))

    def approximate(self, state: State) -> Expansion:
        """With the average information for a Hessian (Gilmour and others 1995): cheap, and never indefinite."""
        position, score = state.position, self._score(state)
        by_entry, bend = chain_rule(self.parameterisation, position, score.effects)
        gradient, information = self._gradient(state, by_entry), self.information(state)
        return bent(position, gradient, information, bend, score.residuals, self.n_subjects)

    def information(self, state: State) -> Floats:
        """The average of the observed and the expected Hessian, but for the curvature of the coordinates."""
        if state.information is None:
            steps = np.eye(state.position.n_effects + len(state.position.free))
            tasks = [
                (j, steps, solved, slice(-1, None)) for j, solved in enumerate(self._score(state).solved)
            ]
            state.information = reduce(
                np.add, in_parallel(lambda task: self._moved_products(state, *task), tasks)
            )
            state.information += self._anchor(state.position)
        return state.information

    def is_degenerate(self, state: State) -> bool:
        """Whether the floor holds the deviance up, which would otherwise fall for ever."""
        pairs = zip(self.shares, state.whitened, strict=True)
        if all((part.gains.variance > 10 * share.floor).all() for share, part in pairs):
            return False
        raised = replace(self, shares=[share._replace(floor=2 * share.floor) for share in self.shares])
        return raised.at(state.position).deviance > state.deviance + 0.1

    def second_slopes(self, state: State, directions: Floats) -> Floats:
        """The sum over the directions of X' V^-1 dV V^-1 dV V^-1 X, whitened."""

        def of_share(j: int) -> Floats:
            part, weights = state.whitened[j], self.weights[self.shares[j].subjects]
            columns = self._projected(state, part, slice(-1), roots=False)
            solved = kalman.smooth(part.system, part.gains, columns, weights).solved
            each = (self._moved_products(state, j, step[None], solved, slice(-1)) for step in directions)
            return reduce(np.add, each, np.zeros((solved.shape[1],) * 2))

        return reduce(np.add, in_parallel(of_share, range(len(self.shares))))

    def contributions(self, state: State) -> Iterator[tuple[Floats, Floats]]:
        """Each subject's whitened information and score."""
        for part in state.whitened:
            columns, given = part.columns[:, self.width :] @ state.whiten.T, self._conditional(state, part)
            wz, starts = state.whiten @ part.products.mT[:, self.width :], part.system.starts
            whole = run_products(columns, starts, columns.shape[1]) - wz @ given.mean.T
            yield whole[:, :-1, :-1], whole[:, :-1, -1]

    @np.errstate(all="ignore")  # a trial step may go anywhere
    def _whiten(self, share: Share, position: Position) -> Whitened:
        system = share.space.system(position.values, share.floor)
        weights = self.weights[share.subjects].take(share.space.subject)
        gains = kalman.gains(system)
        columns = kalman.whiten(system, gains, share.columns, False)
        total, log_det = (columns.T * weights) @ columns, float(weights @ np.log(gains.variance))
        return Whitened(
            system, gains, columns, run_products(columns, system.starts, self.width), total, log_det
        )

    def _conditional(self, state: State, part: Whitened) -> Conditional:
        assert state.given is not None
        if part.conditional is None:
            part.conditional = condition(
                np.ascontiguousarray(part.products.T), state.given.spread, state.whiten
            )
        return part.conditional

    def _projected(self, state: State, part: Whitened, rows: slice, roots: bool) -> Floats:
        """These whitened columns of W, less what the effects take of them. With `roots`, Z C' comes first."""
        given = self._conditional(state, part)
        of_z, of_w = -given.mean[rows], state.whiten[rows]
        if roots:
            of_z = np.concatenate([given.root, of_z])
            of_w = np.concatenate([np.zeros((len(given.root), of_w.shape[1])), of_w])
        return run_transforms(part.columns, part.system.starts, of_z.T.copy(), of_w.T.copy())

    def _gradient(self, state: State, by_entry: Floats) -> Floats:
        score = self._score(state)
        return np.concatenate([score.effects @ by_entry, state.position.pull_back(score.residuals)])

    def _score(self, state: State) -> Score:
        rows, (a, b) = slice(None if self.reml else -1, None), self.parameterisation.entries.T

        def of_share(task: tuple[Share, Whitened]) -> Score:
            share, part = task
            given, weights = self._conditional(state, part), self.weights[share.subjects]
            found = kalman.smooth(
                part.system, part.gains, self._projected(state, part, rows, roots=True), weights
            )
            effects = given.zz @ weights - np.einsum("was,wbs->ab", given.wz[rows] * weights, given.wz[rows])
            residuals = share.space.gradient(state.position.values, part.system, found.adjoint)
            return Score(effects[a, b] * (2 - (a == b)), residuals, [found.solved[:, -1:].copy()])

        if state.score is None:
            state.score = reduce(
                Score.plus, in_parallel(of_share, list(zip(self.shares, state.whitened, strict=True)))
            )
        return state.score

    def _moved_products(self, state: State, j: int, steps: Floats, solved: Floats, rows: slice) -> Floats:
        """B' V^-1 B over one share, where B holds dV `solved` for each step. That is V^-1 times these rows of W."""
        share, part, position = self.shares[j], state.whitened[j], state.position
        given, starts, first = self._conditional(state, part), part.system.starts, position.n_effects
        (a, b), changes = self.parameterisation.entries.T, np.zeros((len(steps), self.width, self.width))
        changes[:, a, b] = changes[:, b, a] = steps[:, :first] @ self._by_entry(position).T
        size = len(steps) * solved.shape[1]
        effects = np.einsum("dab,wbs->sadw", changes, given.wz[rows]).reshape(
            len(starts) - 1, self.width, size
        )
        moved = run_transforms(share.columns, starts, np.ascontiguousarray(effects), np.zeros((0, size)))
        before = kalman.times(part.system, solved)
        for step, own in zip(steps, np.split(moved, len(steps), axis=1), strict=True):
            if length := math.sqrt(step[first:] @ step[first:]):
                near = share.space.system(position.shifted(step * (_SHORT_STEP / length)).values, share.floor)
                own += (kalman.times(near, solved) - before) * (length / _SHORT_STEP)
        whitened, roots = (
            kalman.whiten(part.system, part.gains, moved, False),
            np.sqrt(self.weights[share.subjects]),
        )
        by_z = run_products(np.hstack([part.columns[:, : self.width], whitened]), starts, self.width)
        taken = self._taken(j, given.root.transpose(2, 0, 1) @ by_z[..., self.width :] * roots[:, None, None])
        whitened *= roots[share.space.subject, None]
        return whitened.T @ whitened - taken.T @ taken

    def _inner(self, subjects: Subjects, patterns: Patterns) -> profiled.Deviance:
        return profiled.Deviance(self.parameterisation, subjects, patterns, self.reml, 1.0)

    def _taken(self, j: int, by_root: Floats) -> Floats:
        """Rows whose cross-products the effects take from B' R^-1 B, given C Z' R^-1 B for each subject of a share."""
        return by_root.reshape(-1, by_root.shape[2])

    def _anchor(self, position: Position) -> Floats:
        """A little curvature along the covariances that nothing informs keeps the steps from wandering there."""
        total = np.zeros((position.n_effects + len(position.free),) * 2)
        if self.effects_apart.any():
            along = self._by_entry(position)[self.effects_apart]
            total[: position.n_effects, : position.n_effects] = along.T @ along
        if self.errors_apart.any() and (span := position.spans.get("residual_scale")):
            along = (position.residuals["residual_scale"].jacobian * self.errors_apart).reshape(
                span.stop - span.start, -1
            )
            total[span, span] = along @ along.T
        return 0.01 * self.n_subjects * total

    def _by_entry(self, position: Position) -> Floats:
        return chain_rule(self.parameterisation, position, np.zeros(len(self.parameterisation.entries)))[0]

    @cached_property
    def _stacking(self) -> Stacking:
        """The whitened columns all belong to the first outcome."""
        size, others = (
            self.shares[0].columns.shape[1],
            np.count_nonzero(self.parameterisation.outcome < 0) - 1,
        )
        starts, n_random = np.array([0, *[size] * (others + 1)]), np.array([self.width, *[0] * others])
        return Stacking(np.arange(size), np.arange(size), starts, n_random, self.width)


def standard_columns(space: StateSpace, standard: Standard) -> Floats:
    """(cells, [Z, X, y]) in the standard basis, but in the outcomes' own units."""
    panel, scales = space.panel, standard.scales[space.outcome, None]
    z, x = space.stacked(panel.random), space.stacked(panel.fixed)
    y = panel.response[space.outcome, space.row] - x @ standard.least_squares
    return np.hstack([z @ block_diag(*standard.random) * scales, x @ standard.coefficients, y[:, None]])


def chain_rule(
    parameterisation: Parameterisation, position: Position, gradient: Floats
) -> tuple[Floats, Floats]:
    """The derivatives of G's entries in its coordinates: the first, and the second times a gradient."""
    if not position.n_effects:
        return np.zeros((0, 0)), np.zeros((0, 0))
    return parameterise.chain_rule(parameterisation, position.effects, gradient)


def bent(
    position: Position,
    gradient: Floats,
    information: Floats,
    bend: Floats,
    by_block: dict[str, Floats],
    n_subjects: float,
) -> Expansion:
    """Add the coordinates' own curvature to the information. Only a boundary's matters, and that is positive."""
    bends = np.zeros(information.shape)
    bends[: len(bend), : len(bend)] = bend
    for name, span in position.spans.items():
        bends[span, span] = position.residuals[name].boundary_curvature(by_block[name])
    sizes, vectors, _ = lapack.dsyev(bends, lower=1)
    hessian = information + (vectors * np.maximum(sizes, 0.0)).dot(vectors.T)
    return Expansion(gradient, hessian, residual_scale(hessian.diagonal(), n_subjects))


def residual_scale(curvature: Floats, n_subjects: float) -> Floats:
    """Where the deviance is flat, a step is bounded by what would be a large change of the model."""
    return np.sqrt(np.abs(curvature) + 0.1 * n_subjects)
