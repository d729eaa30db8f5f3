"""Selecting a table's rows by a test, such as PARAMCD == 'EGFR' & AVISITN > 0."""

from collections.abc import Iterator
from copy import copy

import numpy as np
import pandas as pd

from longmix.design.cleaned import Cleaned
from longmix.design.columns import Need, clean
from longmix.design.evaluator import evaluator_of
from longmix.design.expression import Call, Column, Constant, Expression, calls
from longmix.design.functions import require_allowed
from longmix.design.needs import Use, expression_uses
from longmix.design.selection import union
from longmix.design.syntax import parse_expression
from longmix.design.values import Labels
from longmix.errors import DataError, FormulaError, suggestion
from longmix.io.frames import Table
from longmix.numerics.arrays import Bools, Floats

_FORM = "Write tests such as PARAMCD == 'EGFR' or AVISITN > 0, and join them with & or |."
_NEEDS: dict[Use, Need] = {"label": "text", "either": "label"}
_UNKNOWN = 0.5  # between false and true, so that & is the least and | the greatest, as in R


class Where:
    def __init__(self, text: str) -> None:
        self._text = text
        try:
            self._test = parse_expression(text)
            for call in calls(self._test):
                if call.function != "is.na":
                    require_allowed(call)
        except FormulaError as error:
            raise self._unusable(f"{error} {_FORM}") from None

    @property
    def columns(self) -> tuple[str, ...]:
        return self._test.variables

    @property
    def parts(self) -> list["Where"]:
        """The tests that & joins, which a row must all pass."""
        parts = []
        for test in _joined(self._test):
            parts.append(part := copy(self))
            part._test = test
        return parts

    def rows(self, frame: pd.DataFrame) -> Bools:
        """Those where the test is true. One that needs a missing number is not."""
        try:
            kept = _truth(self._test, Table(frame)) == 1
        except (FormulaError, DataError) as error:
            raise self._unusable(str(error)) from None
        if not kept.any():
            raise self._unusable("No row passes it.")
        return kept

    def _unusable(self, cause: str) -> DataError:
        return DataError(f"Cannot use where={self._text[:200]!r}. {cause}")


def _joined(test: Expression) -> Iterator[Expression]:
    match test:
        case Call("&", [left, right]):
            yield from (*_joined(left), *_joined(right))
        case Call("!", [Call("|", [left, right])]):
            yield from (*_joined(Call("!", (left,))), *_joined(Call("!", (right,))))
        case _:
            yield test


def _truth(test: Expression, table: Table) -> Floats:
    match test:
        case Call("&" | "|" as symbol, [left, right]):
            return (np.minimum if symbol == "&" else np.maximum)(_truth(left, table), _truth(right, table))
        case Call("!", [inner]):
            return 1 - _truth(inner, table)
        case Call("is.na", [Column(name)], []):
            return 1.0 * (table[name].isna() | table[name].eq("")).to_numpy(bool)
        case Call("==" | "!=" as symbol, [Column() as column, Constant("")]):
            blank = _truth(Call("is.na", (column,)), table)
            return blank if symbol == "==" else 1 - blank
    if not test.variables or any(call.function == "is.na" for call in calls(test)):
        raise FormulaError(f"{test.label} is not a test of a column. {_FORM}")
    if name := next((name for name in test.variables if name not in table), ""):
        raise DataError(
            f"There is no column {name!r}. A label goes in quotes. {suggestion(name, table.names)}"
        )
    columns = {name: _column(name, table, use) for name, use in expression_uses(test, "either")}
    absent = union(column.missing for column in columns.values())
    rows = evaluator_of(columns, np.arange(len(table)), {}, training=True)
    passed = rows.on(None if absent is None else ~absent, test)
    if not isinstance(passed, Labels) or not set(passed.levels) <= {"FALSE", "TRUE"}:
        raise FormulaError(f"{test.label} is not true or false. {_FORM}")
    return np.array([*(level == "TRUE" for level in passed.levels), _UNKNOWN])[passed.codes]


def _column(name: str, table: Table, use: Use) -> Cleaned:
    """As in SAS, a blank among labels is a label, so that DTYPE != 'LOCF' keeps the rows that have no DTYPE."""
    column = clean(name, table[name], _NEEDS.get(use, "number"), None)
    if not isinstance(labels := column.values, Labels) or column.missing is None:
        return column
    return Cleaned(Labels(labels.codes % (len(labels.levels) + 1), (*labels.levels, "")), "label", None)
