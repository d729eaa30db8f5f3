"""A subject's effects given their normal outcomes, from one pass over the rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longmix.model.panel import Panel, find_patterns
from longmix.model.parameters import Parameters
from longmix.model.precision import precisions
from longmix.model.random_effects import Layout
from longmix.model.residuals import Residuals, whiten
from longmix.model.simulate import matrix_root
from longmix.model.state_space import StateSpace
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.lanes import mixed, product, solve_root, transposed
from longmix.numerics.runs import run_products
from longmix.numerics.threads import serial_blas
from longmix.subject.crossproducts import Stacking, Strata, assemble, find_strata, gather, group_products
from longmix.subject.evidence import Evidence
from longmix.subject.update import condition

_BATCH_VALUES = 32768  # numbers in one stack: the few that a step reads then fit the second-level cache


@dataclass(frozen=True, eq=False)
class Basis:
    """Outcome k becomes (response - X least_squares) / scales[k], on columns X fixed[k] and Z random[k]."""

    least_squares: Floats  # (coefficients,); zero for an outcome that is not normal
    scales: Floats  # (outcomes,); one for an outcome that is not normal
    fixed: tuple[Floats, ...]  # upper triangular
    random: tuple[Floats, ...]

    @classmethod
    def unchanged(cls, panel: Panel) -> "Basis":
        fixed, random = (tuple(np.eye(len(own)) for own in part) for part in (panel.fixed, panel.random))
        return Basis(np.zeros(sum(map(len, fixed))), np.ones(len(fixed)), fixed, random)


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """All that Z' R^-1 [Z, X, y] needs of the rows, for each subject and at any R."""

    stacking: Stacking
    strata: Strata
    observed: Bools  # (patterns, outcomes)
    sources: Floats  # (sources, rows), in the basis
    pattern_of_row: Ints
    starts: Ints  # the panel's

    @staticmethod
    def of(panel: Panel, basis: Basis) -> "CrossProducts":
        """Of a whitened panel."""
        transform, stacking, n_random_sources = _sources(panel, basis)
        sources, by_response = transform[:, : len(panel.x)] @ panel.x, transform[:, len(panel.x) :]
        for a, k in zip(*by_response.nonzero(), strict=True):
            np.add(sources[a], by_response[a, k] * panel.response[k], out=sources[a], where=panel.observed[k])
        observed, pattern_of_row = find_patterns(panel.observed)
        starts, pattern, stratum_of_row = find_strata(panel.starts, pattern_of_row, len(observed))
        products = group_products(sources[:n_random_sources], sources, stratum_of_row, len(pattern))
        strata = Strata(starts, pattern, products)
        return CrossProducts(stacking, strata, observed, sources, pattern_of_row, panel.starts)

    @property
    def n_subjects(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def lanes(self) -> int:
        per_subject = int(self.stacking.column[-1] + 1) * max(self.stacking.width, 1)
        return min(max(_BATCH_VALUES // per_subject // 16 * 16, 64), 512)

    def batches(self) -> list[Ints]:
        return np.split(np.arange(self.n_subjects), range(self.lanes, self.n_subjects, self.lanes))


class Effects:
    """Summarises a panel once, then conditions on it at any parameters. Subjects may have no values at all."""

    def __init__(self, panel: Panel, layout: Layout, others: Evidence | None = None) -> None:
        """`others` is what the rest of each subject's centre says."""
        self._layout, self._width, self._others = layout, sum(map(len, panel.random)), others
        self._stacks = (
            _by_pattern(whiten(panel)) if layout.residuals.plain else _by_filter(panel, layout.residuals)
        )

    def given(self, parameters: Parameters) -> tuple[Floats, Floats, Floats]:
        """b's mean (subjects, effects), its covariance, and the mean's derivative in the coefficients."""
        root, width = matrix_root(parameters.effects.scale), self._width
        spread = root @ self._layout.embedding(parameters.loadings).T
        covariances, responses = [], []
        with serial_blas():
            for stack in self._stacks(parameters):
                whitened = mixed(spread, transposed(stack))
                inner = mixed(spread, transposed(whitened[:, :width].copy()))
                inverse = solve_root(inner, np.eye(len(root)))
                left = mixed(root.T.copy(), transposed(inverse))
                covariances.append(product(left, left))
                responses.append(product(left, product(transposed(whitened)[width:], inverse)))
        covariance, response = (
            np.concatenate(parts, axis=2).transpose(2, 0, 1) for parts in (covariances, responses)
        )
        slope = -response[:, :, :-1]
        own = response[:, :, -1] + slope @ parameters.coefficients, covariance, slope
        return own if self._others is None else self._others.added_to(*own, parameters.coefficients)

    def evidence(self, parameters: Parameters) -> Evidence:
        """What each subject says of their centre's effects."""
        layout, found = self._layout, []
        embedding, columns = layout.embedding(parameters.loadings), np.eye(len(parameters.coefficients) + 1)
        spread, u = (
            (matrix_root(parameters.effects.scale) * ~layout.of_centre) @ embedding.T,
            embedding[:, layout.of_centre],
        )
        with serial_blas():
            for given in (condition(stack, spread, columns) for stack in self._stacks(parameters)):
                found.append(u.T @ np.concatenate([mixed(u.T.copy(), given.zz), given.wz]).T)
        information, x, y = np.split(np.concatenate(found), [u.shape[1], -1], axis=2)
        return Evidence.of(
            layout.centre_effects,
            parameters.coefficients,
            information,
            y[..., 0] - x @ parameters.coefficients,
            -x,
        )


def _by_pattern(panel: Panel) -> Callable[[Parameters], Iterator[Floats]]:
    """Gives the stacks [Z, X, y]' R^-1 Z of the subjects, batch by batch."""
    products = CrossProducts.of(panel, Basis.unchanged(panel))

    def stacks(parameters: Parameters) -> Iterator[Floats]:
        precision, _ = precisions(products.observed, np.ascontiguousarray(parameters.residuals.scale), 0.0)
        return (
            assemble(products.stacking, gather(products.strata, own), precision) for own in products.batches()
        )

    return stacks


def _by_filter(panel: Panel, residuals: Residuals) -> Callable[[Parameters], Iterator[Floats]]:
    """The same, for any residual model."""
    space = StateSpace.of(residuals, panel)
    z, y = space.stacked(panel.random), panel.response[space.outcome, space.row]
    columns = np.column_stack([z, space.stacked(panel.fixed), y])

    def stacks(parameters: Parameters) -> Iterator[Floats]:
        whitened = space.whiten(parameters.arrays, columns)
        yield np.ascontiguousarray(run_products(whitened, space.starts, z.shape[1]).T)

    return stacks


def _sources(panel: Panel, basis: Basis) -> tuple[Floats, Stacking, int]:
    """The distinct columns of the basis as combinations of [x; response], and where the stack uses each."""
    n_outcomes, n_columns = len(panel.fixed), len(panel.x)
    n_random = np.array([len(columns) for columns in panel.random])
    width, n_fixed = int(n_random.sum()), panel.coefficient_slices[-1].stop
    recipes = np.zeros((width + n_fixed + n_outcomes, n_columns + n_outcomes))
    parts, first = [], 0
    for k, own in enumerate(panel.coefficient_slices):
        random, fixed, y = (
            slice(first, first + n_random[k]),
            slice(width + own.start, width + own.stop),
            width + n_fixed + k,
        )
        np.add.at(
            recipes[random].T, panel.random[k], basis.random[k]
        )  # a centre and a subject may share a column
        recipes[fixed, panel.fixed[k]] = basis.fixed[k].T
        recipes[y, panel.fixed[k]] = -basis.least_squares[own] / basis.scales[k]
        recipes[y, n_columns + k] = 1 / basis.scales[k]
        parts += [*range(random.start, random.stop), *range(fixed.start, fixed.stop), y]
        first = random.stop
    distinct: dict[bytes, int] = {}
    source = np.array([distinct.setdefault(recipe.tobytes(), len(distinct)) for recipe in recipes])
    transform = np.empty((len(distinct), recipes.shape[1]))
    transform[source] = recipes
    starts = np.array(
        [0, *(len(f) + len(r) + 1 for f, r in zip(panel.fixed, panel.random, strict=True))]
    ).cumsum()
    stacking = Stacking(np.minimum(parts, width + n_fixed), source[parts], starts, n_random, width)
    return transform, stacking, int(source[:width].max(initial=-1)) + 1
