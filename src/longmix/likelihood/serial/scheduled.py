"""The deviance where covariances over visits stand alone. Subjects with the same visits share one inverse.

A series is one subject's values of one outcome, laid out by visit with zeros in the gaps.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag, lapack

from longmix.likelihood.optimise import Expansion
from longmix.likelihood.parameterise import Parameterisation
from longmix.likelihood.serial.coordinates import Position
from longmix.likelihood.serial.filtered import residual_scale, standard_columns
from longmix.likelihood.standard import Standard
from longmix.model.panel import Panel, owners
from longmix.model.residuals import Residuals, Scaling
from longmix.model.state_space import StateSpace
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.runs import run_products

_NO_VARIANCE = 1e-8  # as a share of the outcome's. Below it, condensed series lose their digits.
_WORTH_CONDENSING = 48  # series with one pattern


@dataclass(eq=False)
class State:
    position: Position
    deviance: float  # without constants
    roots: Floats  # (patterns, visits, visits) the precision is roots' roots
    whiten: Floats  # (W, W) rows: combinations of X with identity information, then the GLS residual
    slopes: Floats | None = (
        None  # (coordinates, coefficients, coefficients) of the whitened covariance; on expanding
    )
    expected: Floats | None = None  # the expected Hessian
    expansion: Expansion | None = None


@dataclass(frozen=True, eq=False)
class Scheduled:
    parameterisation: Parameterisation
    residuals: Residuals
    series: Floats  # (series, visits, [X, y]) in order of pattern
    subject: Ints  # (series,)
    starts: Ints  # (patterns + 1,) among the series
    seen: Bools  # (patterns, visits)
    matrix: Ints  # (patterns,) whose covariance applies: outcome by outcome, and group by group
    floors: Floats  # (matrices,) a variance that counts as zero
    log_weights: Floats  # (subjects,) the sum over their values
    weights: Floats  # how many times each subject counts
    reml: bool

    @staticmethod
    def suits(panel: Panel, residuals: Residuals) -> bool:
        alone = not (residuals.processes or residuals.spreads or any(map(len, panel.random)))
        return alone and len(residuals.covariances) == len(panel.y)

    @classmethod
    def of(
        cls,
        panel: Panel,
        residuals: Residuals,
        parameterisation: Parameterisation,
        standard: Standard,
        reml: bool,
    ) -> "Scheduled":
        assert panel.visit is not None
        space, size, n = (
            StateSpace.of(residuals, panel),
            len(residuals.covariances[0].visits),
            panel.n_subjects,
        )
        place, visit = space.outcome * n + space.subject, panel.visit[space.row]
        seen, matrix = np.zeros((len(panel.y) * n, size), bool), np.zeros(len(panel.y) * n, np.int64)
        firsts = np.cumsum([0, *(max(len(term.groups), 1) for term in residuals.covariances)])
        grouped = np.array([bool(term.groups) for term in residuals.covariances])[space.outcome]
        seen[place, visit] = True
        matrix[place] = firsts[space.outcome] + (
            0 if panel.group is None else panel.group[space.row] * grouped
        )
        order = np.lexsort((*np.packbits(seen, axis=1).T, matrix))
        order = order[seen[order].any(axis=1)]
        changes = (np.diff(matrix[order]) != 0) | (seen[order[1:]] != seen[order[:-1]]).any(axis=1)
        starts, rank = np.flatnonzero([True, *changes, True]), np.empty(len(seen), np.int64)
        rank[order] = np.arange(len(order))
        sd, columns = Scaling.of(panel, 0, space.row).by_weight, standard_columns(space, standard)
        series = np.zeros((len(order), size, columns.shape[1]))
        series[rank[place], visit] = columns / sd[:, None]
        first, logs = order[starts[:-1]], np.bincount(space.subject, -2 * np.log(sd), n).astype(float)
        floors = _NO_VARIANCE * standard.scales.repeat(np.diff(firsts)) ** 2
        return cls(
            parameterisation,
            residuals,
            series,
            order % n,
            starts,
            seen[first],
            matrix[first],
            floors,
            logs,
            np.ones(n),
            reml,
        )

    @property
    def n_subjects(self) -> float:
        return float(self.weights.sum())

    def reweighted(self, weights: Floats) -> "Scheduled":
        return replace(self, weights=weights)

    def at(self, position: Position) -> State:
        matrices = np.concatenate([term.matrices(position.values) for term in self.residuals.covariances])
        try:
            factors = np.linalg.cholesky(matrices[self.matrix] * self._both + self._unseen)
        except np.linalg.LinAlgError:
            return State(position, math.inf, np.empty(0), np.empty(0))
        series, pattern, _ = self._condensed
        roots = np.linalg.inv(factors) * self._both
        whitened = (roots[pattern] @ series).reshape(-1, series.shape[2])
        log_det = (
            2 * self.counts @ np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
            - self.weights @ self.log_weights
        )
        root, failed = lapack.dpotrf(whitened.T @ whitened)
        if failed or not math.isfinite(log_det + root[-1, -1]):
            return State(position, math.inf, roots, root)
        misfit, root[-1, -1] = root[-1, -1] ** 2, 1.0
        restriction = 2 * np.log(root.diagonal()).sum() * self.reml
        return State(position, log_det + misfit + restriction, roots, lapack.dtrtri(root)[0].T)

    def move(self, state: State, step: Floats) -> State:
        return self.at(state.position.moved(self.parameterisation, step))

    def expand(self, state: State) -> Expansion:
        if state.expansion is None:
            state.expansion = self._expand(state)
        return state.expansion

    def _expand(self, state: State) -> Expansion:
        precision, (_, _, starts) = state.roots.mT @ state.roots, self._condensed
        solved = self._solved(state, precision)
        counted, (size, width) = self.counts[:, None, None] * precision, solved.shape[1:]
        # The copy avoids numpy's route for symmetric products, which is slow on small ones.
        by_y, by_x = (
            np.add.reduceat(own @ own.mT.copy(), starts[:-1]) for own in (solved[..., -1:], solved[..., :-1])
        )
        restricted = counted - 2 * self.reml * by_x
        by_matrix = np.add.reduceat(counted - self.reml * by_x - by_y, self._matrix_starts[:-1])
        jacobian, curvature = self._chain(state.position, by_matrix)
        slopes, traces = np.zeros((len(jacobian), width * width)), np.zeros((2, *curvature.shape))
        for g, own in enumerate(map(slice, self._matrix_starts, self._matrix_starts[1:])):
            along, flat = (
                jacobian[:, g].reshape(-1, size**2),
                solved[starts[own.start] : starts[own.stop]].reshape(-1, size * width),
            )
            slopes += along @ (flat.T @ flat).reshape(size, width, size, width).swapaxes(1, 2).reshape(
                size**2, -1
            )
            for total, right in zip(traces, (restricted, by_y), strict=True):  # tr(dV S dV right)
                pairs = precision[own].reshape(-1, size**2).T @ right[own].reshape(-1, size**2)
                total += along @ pairs.reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, -1) @ along.T
        slopes = slopes.reshape(-1, width, width)
        state.slopes, shift = slopes[:, :-1, :-1], slopes[:, :-1, -1]
        fixed = state.slopes.reshape(len(slopes), -1)
        state.expected = traces[0] + self.reml * fixed @ fixed.T
        hessian = 2 * (traces[1] - shift @ shift.T) - state.expected + curvature
        scale = residual_scale(
            np.abs(state.expected.diagonal()) + np.abs(curvature.diagonal()), self.n_subjects
        )
        return Expansion(jacobian.reshape(len(jacobian), -1).dot(by_matrix.ravel()), hessian, scale)

    approximate = expand  # nothing is cheaper

    def information(self, state: State) -> Floats:
        """The expected Hessian."""
        self.expand(state)
        assert state.expected is not None
        return state.expected

    def is_degenerate(self, state: State) -> bool:
        """Whether some value all but follows from the subject's others, so that the deviance falls for ever."""
        return bool((np.square(state.roots).max(axis=(1, 2)) * self.floors[self.matrix] > 1).any())

    def second_slopes(self, state: State, directions: Floats) -> Floats:
        """The sum over the directions of X' V^-1 dV V^-1 dV V^-1 X, whitened."""
        size, (_, pattern, _) = self.seen.shape[1], self._condensed
        jacobian, _ = self._chain(state.position, np.zeros((self.matrix[-1] + 1, size, size)))
        changes, precision = np.tensordot(directions, jacobian, 1), state.roots.mT @ state.roots
        twice = np.einsum("dgab,dgce->gbcae", changes, changes, optimize=True).reshape(-1, size**2, size**2)
        middle = np.concatenate(
            [precision[self.matrix == g].reshape(-1, size**2) @ own for g, own in enumerate(twice)]
        )
        solved = self._solved(state, precision)[..., :-1]
        return np.tensordot(solved, middle.reshape(-1, size, size)[pattern] @ solved, ((0, 1), (0, 1)))

    def contributions(self, state: State) -> Iterator[tuple[Floats, Floats]]:
        """Each subject's whitened information and score."""
        order, pattern = np.argsort(self.subject, kind="stable"), owners(self.starts)
        starts, (size, width) = (
            self.subject[order].searchsorted(np.arange(len(self.weights) + 1)),
            self.series.shape[1:],
        )
        for first in range(0, len(self.weights), at_once := max(2**20 // width**2, 1)):
            own = starts[first : first + at_once + 1]
            chosen = order[own[0] : own[-1]]
            columns = (state.roots[pattern[chosen]] @ self.series[chosen]).reshape(-1, width) @ state.whiten.T
            whole = run_products(columns, (own - own[0]) * size, width)
            yield whole[:, :-1, :-1], whole[:, :-1, -1]

    def moments(self) -> tuple[Floats, Floats]:
        """(matrices, visits, visits) twice: sums of products of the least-squares residuals, and their counts."""
        series, _, starts = self._condensed
        products = np.add.reduceat(
            series[..., -1:] * series[:, None, :, -1], starts[self._matrix_starts[:-1]]
        )
        return products, np.add.reduceat(self.counts[:, None, None] * self._both, self._matrix_starts[:-1])

    @cached_property
    def counts(self) -> Floats:
        """(patterns,)"""
        return np.add.reduceat(self.weights[self.subject], self.starts[:-1])

    def _solved(self, state: State, precision: Floats) -> Floats:
        """V^-1 times the whitened columns of each condensed series."""
        series, pattern, _ = self._condensed
        turned = (series.reshape(-1, series.shape[2]) @ state.whiten.T).reshape(series.shape)
        return precision[pattern] @ turned

    def _chain(self, position: Position, by_matrix: Floats) -> tuple[Floats, Floats]:
        """The matrices' derivatives (coordinates, matrices, visits, visits), and their second ones times a gradient."""
        size, first = len(position.free), 0
        jacobian, curvature = np.zeros((size, *by_matrix.shape)), np.zeros((size, size))
        for term in self.residuals.covariances:
            matrices = slice(first, first := first + max(len(term.groups), 1))
            own = slice(position.spans[term.names[0]].start, position.spans[term.names[-1]].stop)
            if term.pattern is None:
                jacobian[own, matrices] = term.matrices(
                    {term.names[0]: position.residuals[term.names[0]].jacobian}
                )
            else:
                along = block_diag(*(position.residuals[name].jacobian for name in term.names))
                slopes, second = term.derivatives(position.values, by_matrix[matrices])
                jacobian[own, matrices], curvature[own, own] = (
                    np.tensordot(along, slopes, 1),
                    along @ second @ along.T,
                )
            for name, gradient in term.gradient(position.values, by_matrix[matrices]).items():
                curvature[position.spans[name], position.spans[name]] += position.residuals[name].curvature(
                    gradient
                )
        return jacobian, curvature

    @cached_property
    def _condensed(self) -> tuple[Floats, Ints, Ints]:
        """Fewer series with the same weighted cross-products in each pattern; their patterns; and where those start."""
        flat = self.series.reshape(len(self.series), -1) * np.sqrt(self.weights[self.subject])[:, None]
        runs = (flat[first:last] for first, last in pairwise(self.starts.tolist()))
        parts = [_condense(own) if len(own) > _WORTH_CONDENSING else own for own in runs]
        starts = np.cumsum([0, *map(len, parts)])
        return np.concatenate(parts).reshape(-1, *self.series.shape[1:]), owners(starts), starts

    @cached_property
    def _both(self) -> Floats:
        return (self.seen[:, None] & self.seen[..., None]).astype(float)

    @cached_property
    def _unseen(self) -> Floats:
        return ~self.seen[:, None] * np.eye(self.seen.shape[1])

    @cached_property
    def _matrix_starts(self) -> Ints:
        return self.matrix.searchsorted(np.arange(self.matrix[-1] + 2))


def _condense(rows: Floats) -> Floats:
    """As many rows as their rank. That is low, because most covariates are the same at each visit."""
    products = rows.T @ rows
    sd = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    root, pivots, rank, _ = lapack.dpstrf(products / sd / sd[:, None])
    condensed = np.zeros((max(rank, 1), len(sd)))
    condensed[:rank, pivots - 1] = np.triu(root[:rank])
    return condensed * sd
