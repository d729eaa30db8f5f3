"""Which cells lie beyond a limit of detection, and on which side: from cells such as <0.3, or from a column of flags.

A side is -1 where the value is below the number recorded, 1 where it is above, and 0 where the number is the value.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longmix.design.cleaned import Cleaned, Mask
from longmix.design.distinct import factorize
from longmix.design.evaluator import Evaluator
from longmix.design.expression import Call, Column, Expression
from longmix.design.formula import Formula
from longmix.errors import DataError, ModelError, listed, suggestion
from longmix.io.cells import LOGICAL, SIDES, label
from longmix.io.frames import Table
from longmix.io.places import in_rows
from longmix.model.families import FAMILIES
from longmix.model.specification import CENSORED_AS, MODELLED, Specification
from longmix.numerics.arrays import Floats

_MONOTONE = (
    "I",
    "as.numeric",
    "log",
    "log2",
    "log10",
    "log1p",
    "sqrt",
    "exp",
    "qlogis",
    "scale",
    "center",
    *"+-*/",
)
_SUBSTITUTE = (
    'censored="limit" uses the limit as the value, and censored="missing" leaves such cells out (--censored in the '
    "shell); both can bias the fit."
)


class _Flags(NamedTuple):
    column: str
    side: float | None = None  # what true, or 1, stands for


def treatment(name: str, formulas: tuple[Formula, ...], specification: Specification) -> str | None:
    """What becomes of a column's censored cells. None refuses them, as a covariate's cannot be modelled."""
    covariate = any(name in formula.covariates for formula in formulas)
    return substitution(specification) or (None if covariate else MODELLED)


def substitution(specification: Specification) -> str | None:
    """What stands in for the censored cells of every column, if anything does."""
    return str(said) if (said := specification.censored) in CENSORED_AS else None


def with_flags(
    columns: dict[str, Cleaned], table: Table, formulas: tuple[Formula, ...], specification: Specification
) -> dict[str, Cleaned]:
    """A later table that has an outcome must have its flags too, or limits would pass for values."""
    named = _flag_columns(formulas, specification, table)
    return columns | {
        name: _flagged(name, columns[name], own, table) for name, own in named.items() if name in table
    }


def read_sides(
    formula: Formula, family: str, lacking: Mask, columns: dict[str, Cleaned], evaluator: Evaluator
) -> Floats | None:
    """(rows,) of the outcome, which may be a transform of its column. None if no value that is used is censored."""
    read = {name: columns[name].sides for name in formula.response.variables if name in columns}
    used = slice(None) if lacking is None else ~lacking
    if not (marked := {name: own for name, own in read.items() if own is not None and own[used].any()}):
        return None
    name, sides = next(iter(marked.items()))
    sides = sides if lacking is None else np.where(lacking, 0.0, sides)
    where = in_rows(evaluator.rows[sides != 0])
    if formula.residual.power or not FAMILIES[family].normal:
        kind = 'with sigma="power"' if formula.residual.power else f"in the {family} family"
        raise ModelError(
            f"{name!r} has a censored value in {where}, which cannot be modelled {kind}. It can for a gaussian or "
            f"lognormal outcome with a constant SD. Otherwise, {_SUBSTITUTE}"
        )
    if len(marked) > 1 or not _is_monotone(formula.response, name):
        raise ModelError(
            f"{name!r} has a censored value in {where}, and that does not put {formula.name} on one side of a limit. "
            f"Model the column itself, or its logarithm. Otherwise, {_SUBSTITUTE}"
        )
    if evaluator.training and sides[used].all():
        raise DataError(
            f"Every value of {formula.name!r} is censored, so nothing shows its level or its spread. Leave it out or, "
            'if it lies on both sides of a limit, model the side with family="binomial".'
        )
    return sides * _direction(formula.response, name, lacking, evaluator)


def _is_monotone(expression: Expression, name: str) -> bool:
    """The column appears once, and only under functions that keep or reverse its order."""
    if not isinstance(expression, Call):
        return True
    inner = [child for child in expression.children if name in child.variables]
    return expression.function in _MONOTONE and len(inner) == 1 and _is_monotone(inner[0], name)


def _direction(response: Expression, name: str, lacking: Mask, evaluator: Evaluator) -> Floats | float:
    """1 where the outcome rises with the column, and -1 where it falls, as 1 / creatinine does."""
    if isinstance(response, Column):
        return 1.0
    used, values = None if lacking is None else ~lacking, np.asarray(evaluator.columns[name])
    at = evaluator.on(used, response)
    raised = evaluator.columns | {
        name: values + 1e-7 * np.maximum(np.abs(values), 1e-3 * np.nanmax(np.abs(values)))
    }
    above = replace(evaluator, columns=raised, training=False).on(used, response)
    return np.where(np.asarray(above) < np.asarray(at), -1.0, 1.0)


def _flag_columns(
    formulas: tuple[Formula, ...], specification: Specification, table: Table
) -> dict[str, _Flags]:
    """By the column of numbers that they stand beside."""
    said, choices = specification.censored, (MODELLED, *CENSORED_AS)
    if said is None or said in choices:
        return {}
    covariates = {name for formula in formulas for name in formula.covariates}
    outcomes = [
        *dict.fromkeys(n for formula in formulas for n in formula.response.variables if n not in covariates)
    ]
    found = {}
    for name, text in (said if isinstance(said, Mapping) else {outcomes[0]: said}).items():
        if name not in outcomes:
            raise ModelError(
                f"censored names {name!r}, which is not an outcome's column. {suggestion(name, outcomes)}"
            )
        side, _, column = text.partition(":")
        sided = side in ("below", "above") and text not in table
        found[name] = flags = _Flags(column.strip(), SIDES[side]) if sided else _Flags(text)
        if name in table and flags.column not in table:
            near = suggestion(flags.column, [*choices * (flags.column == said), *table.names])
            raise ModelError(
                f"censored= asks for a column of flags, {flags.column!r}, which the data lacks. {near}"
            )
    if isinstance(said, str) and len(outcomes) > 1:
        raise ModelError(
            f"Say which outcome the flags belong to, as in censored={{{outcomes[0]!r}: {said!r}}}."
        )
    return found


def _flagged(name: str, column: Cleaned, flags: _Flags, table: Table) -> Cleaned:
    codes, distinct = factorize(flags.column, table[flags.column])
    cells = np.array([*map(label, distinct), ""], dtype=object)
    sides = np.array([_side(cell.casefold(), flags) for cell in cells])[codes]
    if (unknown := np.flatnonzero(np.isnan(sides))).size:
        raise DataError(
            f"The flags in {flags.column!r} do not say which side a value is on in "
            f'{in_rows(unknown, cells[codes[unknown]])}. Use "<" and ">", or "below" and "above", with a blank for a '
            f'measured value. For 1 or true, say what it means: "below:{flags.column}" or "above:{flags.column}".'
        )
    if column.missing is not None and (empty := np.flatnonzero(sides * column.missing)).size:
        raise DataError(
            f"{flags.column!r} flags {name!r} as censored in {in_rows(empty)}, but {name!r} is blank there. Put the "
            "limit in those cells."
        )
    if column.sides is not None:
        if (opposed := np.flatnonzero(sides * column.sides < 0)).size:
            raise DataError(
                f"{listed([repr(name), repr(flags.column)])} give opposite sides in {in_rows(opposed)}."
            )
        sides = np.sign(sides + column.sides)
    return replace(column, sides=sides)


def _side(cell: str, flags: _Flags) -> float:
    """NaN if it is unknown. Programs differ over which side 1 is, so that is never guessed."""
    code = float(LOGICAL.get(cell, {"0": 0, "1": 1, "-1": -1, "no": 0, "yes": 1}.get(cell, np.nan)))
    if code == 0:
        return 0.0
    return SIDES.get(cell, np.nan if flags.side is None else code * flags.side)
