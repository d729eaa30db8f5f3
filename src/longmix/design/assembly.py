"""From cleaned columns in panel order to the panel's arrays."""

import numpy as np

from longmix.design import limits
from longmix.design.cleaned import Mask
from longmix.design.effects import RandomPart, RandomTerm, random_terms
from longmix.design.evaluator import Evaluator, Values
from longmix.design.expression import Expression
from longmix.design.formula import Formula
from longmix.design.matrix import Matrix, TermColumns
from longmix.design.records import Outcome
from longmix.design.residuals import family_of, with_residual_columns
from longmix.design.responses import Response
from longmix.design.selection import union
from longmix.design.values import Labels
from longmix.design.zeros import with_zero_columns, zero_columns
from longmix.errors import ModelError
from longmix.model.panel import Panel
from longmix.numerics.arrays import Floats, Ints

_WIDEST_OFFSET = 150.0  # no two exposures differ by its exponential, which has 66 digits


def assemble(
    formulas: tuple[Formula, ...],
    families: tuple[str, ...],
    responses: list[Response],
    evaluator: Evaluator,
    missing: dict[str, Mask],
    starts: Ints,
) -> tuple[Panel, tuple[Outcome, ...]]:
    matrix = Matrix(_evaluate_factors(formulas, evaluator, missing))
    fixed = [matrix.add(formula.right.fixed) for formula in formulas]
    random = [random_terms(formula, matrix) for formula in formulas]
    _check_blocks(fixed, random)
    n_rows = len(evaluator.rows)
    x, y = matrix.build(n_rows), np.array([response.values for response in responses])
    effects = [
        RandomPart.of(f, terms, x, own, evaluator) for f, terms, own in zip(formulas, random, y, strict=True)
    ]
    zeros = zero_columns(formulas, y, matrix.factors, evaluator)
    panel = Panel(
        starts=starts,
        y=y,
        x=x,
        fixed=tuple(block.positions for block in fixed),
        random=tuple(own.positions for own in effects),
        families=tuple(family_of(*own, evaluator.learned) for own in zip(formulas, families, strict=True)),
        offset=_offsets(formulas, matrix.factors, n_rows),
        trials=_trials(responses, n_rows),
    )
    if evaluator.training:
        _require_link_scale(formulas, panel)
    outcomes = tuple(
        Outcome(
            formula.name,
            family,
            block.names,
            block.terms,
            own.names,
            response.labels,
            own.redundant,
            own.centre_terms,
        )
        for formula, family, block, own, response in zip(
            formulas, families, fixed, effects, responses, strict=True
        )
    )
    return with_residual_columns(
        with_zero_columns(panel, zeros), formulas, matrix.factors, evaluator
    ), outcomes


def evaluate_factor(factor: Expression, evaluator: Evaluator, missing: dict[str, Mask]) -> Values:
    absent = union(missing[name] for name in factor.variables)
    return evaluator.on(None if absent is None else ~absent, factor)


def _evaluate_factors(
    formulas: tuple[Formula, ...], evaluator: Evaluator, missing: dict[str, Mask]
) -> dict[str, Values]:
    factors, columns = {}, 0
    for label, factor in {label: f for formula in formulas for label, f in formula.factors.items()}.items():
        value = factors[label] = evaluate_factor(factor, evaluator, missing)
        columns += len(value) if isinstance(value, np.ndarray) and value.ndim == 2 else 1
        limits.require_within(columns, limits.COEFFICIENTS, "columns")
        limits.require_cells(len(evaluator.rows), columns)
    return factors


def _check_blocks(fixed: list[TermColumns], random: list[list[RandomTerm]]) -> None:
    limits.require_within(sum(len(block.names) for block in fixed), limits.COEFFICIENTS, "coefficients")
    n_random = sum(len(block.names) for terms in random for term in terms for block in term)
    limits.require_within(n_random, limits.RANDOM_COLUMNS, "random effects for each subject")


def _offsets(formulas: tuple[Formula, ...], factors: dict[str, Values], n_rows: int) -> Floats | None:
    if not any(formula.right.offsets for formula in formulas):
        return None
    offset = np.zeros((len(formulas), n_rows))
    for total, formula in zip(offset, formulas, strict=True):
        for values in (factors[term.label] for term in formula.right.offsets):
            assert not isinstance(values, Labels)  # offset() takes numbers only
            total += values
    return offset


def _require_link_scale(formulas: tuple[Formula, ...], panel: Panel) -> None:
    if panel.offset is None:
        return
    for formula, family, offset, seen in zip(
        formulas, panel.families, panel.offset, panel.observed, strict=True
    ):
        if family.link != "identity" and (span := np.ptp(offset[seen])) > _WIDEST_OFFSET:
            raise ModelError(
                f"The offset of {formula.name!r} spans {span:,.0f}. An offset is on the link scale, so an exposure "
                "goes in as offset(log(exposure))."
            )


def _trials(responses: list[Response], n_rows: int) -> Floats | None:
    if all(response.trials is None for response in responses):
        return None
    return np.array([np.ones(n_rows) if r.trials is None else r.trials for r in responses])
