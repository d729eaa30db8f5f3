"""Design columns averaged over the subjects, with some covariates set to chosen values.

A column is a product of factors. Setting covariates turns some of them into constants, so its average is those
constants times the average product of the others. Those few averages are all that a saved model needs.
"""

import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np
import pandas as pd

from longmix.design.distinct import new_rows
from longmix.design.evaluator import Values
from longmix.design.formula import Formula
from longmix.design.matrix import Matrix
from longmix.design.records import Dataset, Design
from longmix.design.values import Labels
from longmix.io.cells import label as text_of
from longmix.numerics.arrays import Floats
from longmix.results.population.computed import computed_columns
from longmix.results.population.weighting import population, present

Product = tuple[tuple[str, int], ...]  # per factor, its label and one of its levels or basis columns
Setting = dict[str, float | str]  # a value for some of the covariates

_MOST_FACTORS = 6  # a product of more has too many parts to store, and is averaged from the rows
_FEW_VALUES = 20
_IN_STEP = 0.7


@dataclass(frozen=True)
class Averages:
    """Each subject counts once, with the mean of their own rows. No row and no id is kept."""

    products: tuple[dict[str, float], ...]  # per outcome, the mean of each part of each fixed column
    values: dict[str, tuple[float, ...]]  # of the numeric covariates that take few enough to be groups
    in_step: dict[str, tuple[str, ...]]  # per covariate, those that move with it within subjects
    computed: dict[str, dict[str, str]]  # per covariate, those computed from it, and what to write for each

    @classmethod
    def of(cls, dataset: Dataset) -> "Averages":
        products = tuple(mean_products(dataset, k, "subjects") for k in range(len(dataset.design.parsed)))
        in_step = _in_step(dataset)
        computed = computed_columns(dataset, in_step)
        return cls(products, dict(_few_values(dataset)), in_step, computed)

    def match(self, design: Design) -> bool:
        """Whether they are those of this design's columns, as a damaged file's may not be."""
        wanted = [set(map(key, _parts(products_of(design, formula)))) for formula in design.parsed]
        return list(map(set, self.products)) == wanted


def key(product: Product) -> str:
    return json.dumps(product)


def products_of(design: Design, formula: Formula) -> list[Product]:
    """The factors of each fixed column, and then of each offset."""
    nothing: dict[str, Values] = {
        name: Labels(np.arange(0), variable.levels) if variable.kind == "label" else np.empty(0)
        for name, variable in design.variables.items()
    }
    matrix = evaluated(design, formula, nothing, 0)
    positions = matrix.add(formula.right.fixed).positions
    columns = list(matrix.columns)
    return [*(columns[j] for j in positions), *(((term.label, 0),) for term in formula.right.offsets)]


def evaluated(
    design: Design,
    formula: Formula,
    columns: dict[str, Values],
    n_rows: int,
    wanted: Collection[str] | None = None,
) -> Matrix:
    """The factors that these covariates are enough for, or those of them that are `wanted`."""
    evaluator = design.evaluator(columns, n_rows)
    known = {
        label: factor
        for label, factor in formula.factors.items()
        if set(factor.variables) <= set(columns) and (wanted is None or label in wanted)
    }
    return Matrix({label: evaluator.on(None, factor) for label, factor in known.items()})


def multiplied(matrix: Matrix, product: Product, n_rows: int) -> Floats:
    values = np.ones(n_rows)
    for part in product:
        values *= matrix.values(part)
    return values


def columns_of(design: Design, settings: list[Setting]) -> dict[str, Values]:
    columns: dict[str, Values] = {}
    for name in settings[0]:
        values, levels = [setting[name] for setting in settings], design.variables[name].levels
        if levels:
            columns[name] = Labels(np.array([levels.index(text_of(value)) for value in values]), levels)
        else:
            columns[name] = np.array(values, dtype=float)
    return columns


def from_rows(dataset: Dataset, k: int, products: list[Product], weights: str, setting: Setting) -> Floats:
    """The mean of each product, with everyone given the setting."""
    design, formula, means = dataset.design, dataset.design.parsed[k], np.ones(len(products))
    # Equal weights cross the factors' levels, so only those of one product are taken at a time.
    needs: dict[tuple[str, ...], list[int]] = {}
    for j, product in enumerate(products):
        own = sorted({name for part in product for name in formula.factors[part[0]].variables} - set(setting))
        needs.setdefault(tuple(own) if weights == "equal" else formula.covariates, []).append(j)
    for names, places in needs.items():
        columns, shares = population(dataset, k, names, weights)
        everyone = np.zeros(len(shares), dtype=np.int64)
        columns |= {name: value[everyone] for name, value in columns_of(design, [setting]).items()}
        wanted = {part[0] for j in places for part in products[j]}
        matrix = evaluated(design, formula, columns, len(shares), wanted)
        for j in filter(products.__getitem__, places):
            means[j] = multiplied(matrix, products[j], len(shares)) @ shares
    return means


def mean_products(dataset: Dataset, k: int, weights: str) -> dict[str, float]:
    """The mean of each part of each of outcome k's fixed columns."""
    parts = _parts(products_of(dataset.design, dataset.design.parsed[k]))
    return dict(zip(map(key, parts), from_rows(dataset, k, parts, weights, {}).tolist(), strict=True))


def _parts(products: list[Product]) -> list[Product]:
    stored = (product for product in products if len(product) <= _MOST_FACTORS)
    return list(dict.fromkeys(part for p in stored for n in range(len(p) + 1) for part in combinations(p, n)))


def _few_values(dataset: Dataset) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Only those that are groups. In a small cohort, a list of ages or weights would be the patients' own."""
    for name in dataset.design.level_variables:
        if (
            isinstance(column := dataset.columns[name], Labels)
            or len(np.unique(column[:1000])) > _FEW_VALUES + 1
        ):  # one may be NaN
            continue
        rows = new_rows([dataset.panel.subject_of_row, column])
        known = rows[present(column[rows])]
        distinct, places = np.unique(column[known], return_inverse=True)
        pairs = pd.unique(dataset.panel.subject_of_row[known] * len(distinct) + places)
        common = int(np.count_nonzero(np.bincount(pairs % len(distinct)) > 1))
        if len(distinct) <= 2 or len(distinct) <= min(_FEW_VALUES, 2 * common):
            yield name, tuple(distinct.tolist())


def _in_step(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    """Judged by the correlation of their departures from each subject's mean."""
    moves = {name: _within(dataset.columns[name], dataset) for name in dataset.design.level_variables}
    names = [name for name, move in moves.items() if move.any()]
    stacked = np.reshape([moves.pop(name) for name in names], (len(names), len(dataset.rows)))
    close = (np.abs(stacked @ stacked.T) > _IN_STEP) & ~np.eye(len(names), dtype=bool)
    return {name: tuple(compress(names, row)) for name, row in zip(names, close, strict=True)}


def _within(column: Values, dataset: Dataset) -> Floats:
    """Of length 1, or zero if the covariate is constant within subjects."""
    known, owner = present(column), dataset.panel.subject_of_row
    values = column.codes if isinstance(column, Labels) else column
    if not ((values[1:] != values[:-1]) & (owner[1:] == owner[:-1])).any():
        return np.zeros(len(owner))
    values = np.where(known, values, 0.0)
    values /= np.abs(values).max() or 1.0
    means = np.bincount(owner, values) / np.maximum(np.bincount(owner, known), 1)
    move = np.where(known, values - means[owner], 0.0)
    return move / np.linalg.norm(move) if np.abs(move).max() > 1e-12 else np.zeros(len(move))
