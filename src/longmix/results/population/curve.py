"""The population curve on the link scale, as weights on the coefficients."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from longmix.design.records import Design
from longmix.errors import DataError, LongmixWarning, ModelError, listed
from longmix.numerics.arrays import Bools, Floats
from longmix.results.estimate import Estimate
from longmix.results.population.averages import (
    Product,
    Setting,
    columns_of,
    evaluated,
    from_rows,
    key,
    mean_products,
    multiplied,
    products_of,
)
from longmix.results.request import PLAIN, Request


@dataclass(frozen=True, eq=False)
class Curve:
    """Points of one outcome's curve, or combinations of them."""

    weights: Floats  # (points, all coefficients)
    offset: Floats  # (points,)

    def combined(self, mixing: np.ndarray) -> "Curve":
        weights = mixing @ self.weights
        # What cancels must cancel exactly, or rounding error would be tested as if it were an effect.
        weights[np.abs(weights) <= 1e-13 * (np.abs(mixing) @ np.abs(self.weights))] = 0.0
        return Curve(weights, mixing @ self.offset)

    def table(
        self, estimate: Estimate, request: Request = PLAIN, tested: Bools | None = None, ratio: bool = False
    ) -> pd.DataFrame:
        tested = np.ones(len(self.offset), dtype=bool) if tested is None else tested
        return request.columns(estimate, self.weights, self.offset, tested, ratio)


def curve(estimate: Estimate, k: int, settings: list[Setting], weights: str = "subjects") -> Curve:
    """Outcome k with every subject given each setting in turn. The settings name the same covariates."""
    design, formula = estimate.design, estimate.design.parsed[k]
    products = products_of(design, formula)
    try:
        # Imputed tables differ in their covariates, if those were imputed too.
        means = np.mean([_averaged(own, k, products, settings, weights) for own in estimate.fits], axis=0)
    except DataError as error:
        raise DataError(f"The curve has no value at one of the points asked for. {error}") from None
    own = np.array(estimate.labels["outcome"], dtype=str) == formula.name
    rows = np.zeros((len(settings), len(own)))
    rows[:, own], offsets = np.split(means, [own.sum()], axis=1)
    return Curve(rows, offsets.sum(axis=1))


def outside_data(design: Design, setting: Setting) -> bool:
    spans = ((design.variables[name].range, value) for name, value in setting.items())
    return any(span is not None and not span[0] <= float(value) <= span[1] for span, value in spans)


def require_one_clock(
    estimate: Estimate, time: str, outcomes: list[int], held: Setting | None, moved: tuple[str, ...] = ()
) -> None:
    """A column such as month squared, or age at the visit, stands still when time is moved.

    `held` is what the population's curve sets. A subject's path has None: it sets nothing, and has random terms too.
    `moved` are the columns that go along with time.
    """
    formulas = [estimate.design.parsed[k] for k in outcomes]
    still = {name for f in formulas for name in f.predictor_covariates(random=held is None)}
    still -= {*(held or ()), *moved}
    computed = {
        name: term for name, term in estimate.averages.computed.get(time, {}).items() if name in still
    }
    if computed:
        first, terms = next(iter(computed)), "; ".join(f"for {n!r}, write {t}" for n, t in computed.items())
        holding = f" To hold it at one value on purpose, give at={{{first!r}: value}} (--at in the shell)."
        raise ModelError(
            f"{listed(map(repr, computed))} {'was' if len(computed) == 1 else 'were'} computed from {time!r} "
            f"beforehand, so would stand still as {time!r} moves, and the answer would be wrong. Refit with the "
            f"computation in the formula: {terms}." + holding * (held is not None)
        )
    if others := [name for name in estimate.averages.in_step.get(time, ()) if name in still]:
        warnings.warn(
            f"{listed(map(repr, others))} changes along with {time!r} in the data, but is held still here, so "
            f"its part of the change is left out. Write it in the formula as a function of {time!r}, such as "
            f"I({time}^2), or use its value at baseline.",
            LongmixWarning,
            stacklevel=4,
        )


def _averaged(
    estimate: Estimate, k: int, products: list[Product], settings: list[Setting], weights: str
) -> Floats:
    """(settings, products)"""
    if (means := _from_averages(estimate, k, products, settings, _stored(estimate, k, weights))) is not None:
        return means
    return np.array([from_rows(estimate.data, k, products, weights, setting) for setting in settings])


def _stored(estimate: Estimate, k: int, weights: str) -> dict[str, float]:
    if weights == "subjects":
        return estimate.averages.products[k]
    if (saved := estimate.instead) and weights in saved.margins.products:
        return saved.margins.products[weights][k]
    return mean_products(estimate.data, k, weights)


def _from_averages(
    estimate: Estimate, k: int, products: list[Product], settings: list[Setting], stored: dict[str, float]
) -> Floats | None:
    """(settings, products), or None where one factor mixes a covariate that is set with one that is not."""
    design, formula = estimate.design, estimate.design.parsed[k]
    matrix = evaluated(design, formula, columns_of(design, settings), len(settings))
    means = np.empty((len(settings), len(products)))
    for j, product in enumerate(products):
        rest = tuple(part for part in product if part[0] not in matrix.factors)
        mixed = any(name in settings[0] for part in rest for name in formula.factors[part[0]].variables)
        if mixed or key(rest) not in stored:
            return None
        constant = tuple(part for part in product if part not in rest)
        means[:, j] = multiplied(matrix, constant, len(settings)) * stored[key(rest)]
    return means
