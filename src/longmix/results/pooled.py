"""Fits to several imputed tables as one estimate, by Rubin's rules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd

from longmix.design.expression import calls
from longmix.errors import ModelError
from longmix.likelihood.inference import Wald
from longmix.numerics.arrays import Floats
from longmix.results.likelihood import LikelihoodEstimate


@dataclass(frozen=True, eq=False)
class Rubin(Wald):
    name: ClassVar[str] = "rubin"
    each: tuple[Wald, ...]
    spread: (
        Floats  # (fits, coefficients); spread' spread is (1 + 1 / m) times the covariance between the fits
    )

    @classmethod
    def of(cls, each: Sequence[Wald], coefficients: Floats) -> "Rubin":
        m, root = len(each), each[0].root
        spread = (coefficients - coefficients.mean(axis=0)) * np.sqrt((1 + 1 / m) / (m - 1))
        turned = [np.linalg.solve(root, own.root) for own in each]
        within = np.mean([a @ own.whitened @ a.T for a, own in zip(turned, each, strict=True)], axis=0)
        between = np.linalg.solve(root, spread.T)
        return cls(root, within + between @ between.T, tuple(each), spread)

    def errors(self, rows: Floats) -> tuple[Floats, Floats]:
        """With the degrees of freedom of Barnard and Rubin (1999), from the mean of the fits' own."""
        se, share, complete = self.shares(rows)
        with np.errstate(divide="ignore"):
            return se, 1 / (share**2 / (len(self.each) - 1) + 1 / _observed_df(complete, share))

    def shares(self, rows: Floats) -> tuple[Floats, Floats, Floats]:
        """Each combination's error, the share of its variance that lies between the fits, and their mean df."""
        errors, dfs = np.array([own.errors(rows) for own in self.each]).swapaxes(0, 1)
        between = np.square(self.spread @ rows.T).sum(axis=0)
        total = np.square(errors).mean(axis=0) + between
        return np.sqrt(total), between / np.where(total == 0, 1.0, total), dfs.mean(axis=0)

    def joint(self, rows: Floats, values: Floats) -> tuple[float, int, float]:
        """The test of Li, Raghunathan and Rubin (1991), with the same allowance for a small sample."""
        if len(rows) == 1:
            se, df = self.errors(rows)
            return float(values[0] / se[0]) ** 2, 1, float(df[0])
        between, m = np.linalg.solve(self.root, self.spread.T), len(self.each)
        within = Wald(self.root, self.whitened - between @ between.T)
        f, rank, _ = within.joint(rows, values)
        increase = sum(within.joint(rows, own)[0] for own in self.spread @ rows.T)
        complete, t = np.mean([own.joint(rows, values)[2] for own in self.each]), rank * (m - 1)
        with np.errstate(divide="ignore"):
            inverse = 1 / np.float64(increase)
            many = (
                4 + (t - 4) * (1 + (1 - 2 / t) * inverse) ** 2
                if t > 4
                else t * (1 + 1 / rank) * (1 + inverse) ** 2 / 2
            )
            df = 1 / (1 / many + 1 / _observed_df(np.array(complete), np.array(increase / (1 + increase))))
        return f / (1 + increase), rank, float(df)


def _observed_df(complete: Floats, share: Floats) -> Floats:
    return complete * (1 - 2 / (complete + 3)) * (1 - share)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledEstimate(LikelihoodEstimate):
    """`optimum.errors` are the first fit's, so whatever rests on them goes through `table`."""

    inference: Rubin
    each: tuple[LikelihoodEstimate, ...]

    @property
    def fits(self) -> tuple[Any, ...]:
        return self.each

    def variances(self) -> NoReturn:
        raise ModelError("Variances are not pooled. Take them from each fit.")

    def table(self, of_one: Callable[[LikelihoodEstimate], pd.DataFrame]) -> pd.DataFrame:
        """A table of Wald estimates, row by row, with Rubin's degrees of freedom. A row that any fit lacks is NaN."""
        tables, m = [of_one(own) for own in self.each], len(self.each)
        values, errors = (np.array([own[name] for own in tables], float) for name in ("estimate", "se"))
        values[~np.isfinite(values + errors)] = np.nan
        between = (1 + 1 / m) * values.var(axis=0, ddof=1)
        total = np.square(errors).mean(axis=0) + between
        with np.errstate(divide="ignore", invalid="ignore"):
            df = (m - 1) * np.square(total / between)
        found = pd.DataFrame(self.confidence.wald(values.mean(axis=0), np.sqrt(total), df))
        tested = {"p": found["p"].where(tables[0]["p"].notna())} if "p" in tables[0] else {}
        return tables[0].iloc[:, :2].join(found.drop(columns="p")).assign(**tested)


def pool(each: Sequence[LikelihoodEstimate]) -> PooledEstimate:
    if len(each) < 2:
        raise ModelError(f"Pooling needs the fits to two imputed tables or more, not {len(each)}.")
    first, described = each[0], _described(each[0])
    for place, own in enumerate(each, 1):
        if fault := "has not converged" * (not own.converged) or "has an infinite coefficient" * bool(
            own.separated
        ):
            raise ModelError(f"These fits cannot be pooled: fit {place} {fault}. Try a simpler model.")
        for what, value in _described(own).items():
            if value != described[what]:
                raise ModelError(
                    f"These fits cannot be pooled: fits 1 and {place} differ in their {what}. Fit one model to each "
                    "imputed table"
                    + ", and state its knots and centres in the formula" * what.startswith("knots")
                    + ", and state baseline_knots" * what.startswith("baseline")
                    + "."
                )
    point = first.point.map(lambda *arrays: np.mean(arrays, axis=0), *(own.point for own in each[1:]))
    inference = Rubin.of([own.inference for own in each], np.array([own.point.coefficients for own in each]))
    uneven = "The fits have different numbers of values, which the imputed tables of one study would not."
    parts = {own.name: getattr(first, own.name) for own in fields(LikelihoodEstimate)}
    parts |= {
        "optimum": replace(first.optimum, parameters=point),
        "inference": inference,
        "solution": None,
        "warnings": (uneven,) * any(own.usage.values != first.usage.values for own in each),
    }
    return PooledEstimate(**parts, each=tuple(each))


def _described(estimate: LikelihoodEstimate) -> dict[str, object]:
    """All that gives the coefficients their meaning, under names that a user would know."""
    design = estimate.design
    fixed = [factor for formula in design.parsed for term in formula.right.fixed for factor in term]
    fixed += [factor for formula in design.event_formulas for factor in formula.covariates.values()]
    used = {call.label for factor in fixed for call in calls(factor)}
    return {
        "outcomes": estimate.names,
        "families": [own.family for own in design.outcomes],
        "coefficients": (estimate.labels, [own.labels for own in design.outcomes]),
        "estimable coefficients": estimate.aliasing.kept.tolist(),
        "offsets": [[term.label for term in formula.right.offsets] for formula in design.parsed],
        "knots or centres": {label: options for label, options in design.learned.items() if label in used},
        "hazards' terms": [(own.name, own.columns) for own in design.events],
        "baseline hazards' numbers of knots": [own.baseline.size for own in design.events],
        "random terms or covariance": [(block.name, block.labels) for block in estimate.blocks],
        "options": design.specification.options,
        "method or inference": (estimate.method, estimate.inference.name),
        "numbers of subjects": estimate.usage.subjects,
    }
