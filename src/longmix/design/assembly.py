"""From cleaned columns in panel order to the panel's arrays."""

from dataclasses import replace

import numpy as np

from longmix.design import limits
from longmix.design.cleaned import Mask
from longmix.design.effects import RandomPart, RandomTerm, random_terms
from longmix.design.evaluator import Evaluator, Values
from longmix.design.expression import Expression, calls
from longmix.design.formula import Formula
from longmix.design.matrix import Matrix, TermColumns
from longmix.design.records import Outcome
from longmix.design.residuals import family_of, with_residual_columns
from longmix.design.responses import Response
from longmix.design.selection import union
from longmix.design.values import Labels
from longmix.design.zeros import with_zero_columns, zero_columns
from longmix.errors import LongmixError, ModelError
from longmix.model.panel import Panel
from longmix.numerics.arrays import Floats, Ints

_BASES = ("ns", "bs", "tp", "poly")
_LONG, _FEW = 50_000, 1000  # rows: below the first, even the most columns take under a gigabyte
_WIDEST_OFFSET = 150.0  # no two exposures differ by its exponential, which has 66 digits


def assemble(
    formulas: tuple[Formula, ...],
    families: tuple[str, ...],
    responses: list[Response],
    evaluator: Evaluator,
    missing: dict[str, Mask],
    starts: Ints,
) -> tuple[Panel, tuple[Outcome, ...]]:
    matrix, n_rows = Matrix(_evaluate_factors(formulas, evaluator, missing)), len(evaluator.rows)
    fixed, random = _blocks(formulas, matrix, n_rows)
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


def _outline(factor: Expression, evaluator: Evaluator, missing: dict[str, Mask]) -> Floats | None:
    """(columns, 0) for a basis in a long table. A few rows show its width, before its columns can fill the memory."""
    if len(evaluator.rows) < _LONG or not any(call.function in _BASES for call in calls(factor)):
        return None
    absent = union(missing[name] for name in factor.variables)
    present = np.arange(len(evaluator.rows)) if absent is None else np.flatnonzero(~absent)
    rows = np.random.default_rng(0).choice(present, min(len(present), _FEW))
    columns = {name: evaluator.columns[name][rows] for name in factor.variables}
    try:
        value = replace(evaluator, columns=columns, rows=rows, learned=dict(evaluator.learned)).on(
            None, factor
        )
    except LongmixError:  # all the rows will tell whether that is a fault
        return None
    return value[:, :0] if isinstance(value, np.ndarray) and value.ndim == 2 else None


def _evaluate_factors(
    formulas: tuple[Formula, ...], evaluator: Evaluator, missing: dict[str, Mask]
) -> dict[str, Values]:
    factors = {label: own for formula in formulas for label, own in formula.factors.items()}
    found, outlined, columns = {}, [], 0
    for label, factor in factors.items():
        if (outline := _outline(factor, evaluator, missing)) is not None:
            outlined.append(label)
        value = found[label] = evaluate_factor(factor, evaluator, missing) if outline is None else outline
        columns += len(value) if isinstance(value, np.ndarray) and value.ndim == 2 else 1
        limits.require_within(columns, limits.COEFFICIENTS, "columns")
        limits.require_cells(len(evaluator.rows), columns)
    if outlined:
        _blocks(formulas, Matrix(found), len(evaluator.rows))
    return found | {label: evaluate_factor(factors[label], evaluator, missing) for label in outlined}


def _blocks(
    formulas: tuple[Formula, ...], matrix: Matrix, n_rows: int
) -> tuple[list[TermColumns], list[list[RandomTerm]]]:
    """The fixed and random columns, held to every limit before any is built."""
    fixed = [matrix.add(formula.right.fixed) for formula in formulas]
    random = [random_terms(formula, matrix) for formula in formulas]
    limits.require_within(sum(len(block.names) for block in fixed), limits.COEFFICIENTS, "coefficients")
    n_random = sum(len(block.names) for terms in random for term in terms for block in term)
    limits.require_within(n_random, limits.RANDOM_COLUMNS, "random effects for each subject")
    columns = len(matrix.columns)
    for formula in formulas:
        for term in (term for term in formula.right.serial if term.over_visits):
            visits = matrix.factors[term.along.label]
            assert isinstance(visits, Labels)
            advice = f"For many or irregular times, use sp_exp(time | {formula.subject})."
            limits.require_within(len(visits.levels), limits.VISITS, f"visits in {term.call.label}", advice)
        for terms in filter(None, (formula.residual.spread, formula.zeros)):
            columns += len(Matrix(matrix.factors).add(terms).names)
    limits.require_cells(n_rows, columns)
    return fixed, random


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
