"""Working out an expression's value on the rows of a table."""

from dataclasses import dataclass, replace

import numpy as np

from longmix.design.expression import Call, Column, Constant, Expression
from longmix.design.functions import ARITHMETIC, LABELLING, LEARNING, LOGIC, as_labels, option_name
from longmix.design.values import Labels, Options, Value
from longmix.errors import DataError, FormulaError, listed
from longmix.io.places import in_rows
from longmix.numerics.arrays import Bools, Floats, Ints

Values = Floats | Labels


@dataclass(frozen=True, eq=False)
class Evaluator:
    columns: dict[str, Values]
    logical: frozenset[str]  # the columns whose 0 and 1 stand for FALSE and TRUE
    rows: Ints  # each row's position in the input, for messages
    learned: dict[str, Options]  # by the label of the call; filled in while `training`
    training: bool

    def on(self, present: Bools | None, expression: Expression) -> Values:
        """Numbers (rows,), a basis (columns, rows) or labels. Zero, or no label, outside the `present` rows."""
        if present is None:
            return self._finished(expression)
        columns = {name: self.columns[name][present] for name in expression.variables}
        value = replace(self, columns=columns, rows=self.rows[present])._finished(expression)
        if isinstance(value, Labels):
            codes = np.full(len(present), -1)
            codes[present] = value.codes
            return Labels(codes, value.levels)
        full = np.zeros((*value.shape[:-1], len(present)))
        full[..., present] = value
        return full

    def _finished(self, expression: Expression) -> Values:
        if isinstance(expression, Column) and expression.name not in self.logical:
            return self.columns[expression.name]
        with np.errstate(all="ignore"):
            value = self._value(expression)
        if not isinstance(value, Labels | np.ndarray):
            raise FormulaError(f"{expression.label} does not give a value for each row.")
        if isinstance(value, Labels) or value.dtype == bool:
            return as_labels(value)
        self._require_finite(expression, value)
        return value

    def _value(self, expression: Expression) -> Value:
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, Column):
            column = self.columns[expression.name]
            return column != 0 if expression.name in self.logical else column
        arguments = [self._value(argument) for argument in expression.arguments]
        options = {option_name(name): self._value(option) for name, option in expression.options}
        if expression.function not in ARITHMETIC:
            for argument, value in zip(expression.arguments, arguments, strict=True):
                self._require_finite(argument, value)
        try:
            return self._call(expression, arguments, options)
        except FormulaError as error:
            raise FormulaError(f"Cannot work out {expression.label}. {error}") from None

    def _call(self, call: Call, arguments: list[Value], options: dict[str, Value]) -> Value:
        if call.function not in LEARNING:
            value = (ARITHMETIC.get(call.function) or LOGIC[call.function])(*arguments, **options)
            return value.item() if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 else value
        function = LEARNING[call.function]
        if self.training and call.label not in self.learned:
            value, self.learned[call.label] = function(*arguments, **options)
        else:
            value, again = function(arguments[0], **self.learned[call.label])
            if again != self.learned[call.label]:
                raise FormulaError("What it learned in training is incomplete.")
        if call.function in LABELLING and isinstance(value, Labels):
            require_known(call.arguments[0].label, as_labels(arguments[0]), value, self.rows)
        return value

    def _require_finite(self, expression: Expression, value: Value) -> None:
        if isinstance(expression, Column) or not isinstance(value, np.ndarray) or np.isfinite(value).all():
            return
        bad = ~np.isfinite(np.atleast_2d(value)).all(axis=0)
        source = self.columns[expression.variables[0]]
        cells = source[bad] if len(expression.variables) == 1 and isinstance(source, np.ndarray) else None
        raise DataError(
            f"{expression.label} is infinite or undefined for the value of "
            f"{listed(map(repr, expression.variables))} in {in_rows(self.rows[bad], cells)}."
        )


def require_known(name: str, before: Labels, after: Labels, rows: Ints) -> None:
    """No label may be lost in going from one set of levels to another."""
    if after is not before and (lost := (after.codes < 0) & (before.codes >= 0)).any():
        cells = before.texts(lost)
        raise DataError(
            f"{name!r} has a level that the model does not know in {in_rows(rows[lost], cells)}. "
            f"Its levels are {listed(map(repr, after.levels), most=20)}."
        )
