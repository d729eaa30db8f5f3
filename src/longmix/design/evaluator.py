"""Working out an expression's value on the rows of a table."""

from dataclasses import dataclass, replace

import numpy as np

from longmix.design.cleaned import Cleaned
from longmix.design.expression import Call, Column, Constant, Expression, is_call
from longmix.design.factors import as_labels, level_numbers
from longmix.design.functions import ARITHMETIC, LEARNING, LOGIC, NUMBERING, parameters
from longmix.design.values import Labels, Options, Value, constants
from longmix.errors import DataError, FormulaError, listed
from longmix.io.places import in_rows
from longmix.numerics.arrays import Bools, Floats, Ints

Values = Floats | Labels

DROPPED = "droplevels({})"  # where `learned` keeps the levels that are left, if a factor has lost any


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
            return value.with_codes(codes)
        full = np.zeros((*value.shape[:-1], len(present)))
        full[..., present] = value
        return full

    def number(self, expression: Expression) -> float | None:
        """The value of an expression such as 14 / 365.25 or median(t). None if it is not one number."""
        with np.errstate(all="ignore"):
            value = self._value(expression)
        return value if isinstance(value, float) else None

    def numbers(self, expression: Expression) -> list[float]:
        """That number, or those of a list such as c(0, 2, 5). Empty if it has a value for each row."""
        with np.errstate(all="ignore"):
            value = self._value(expression)
        return [own for own in (value if isinstance(value, tuple) else [value]) if isinstance(own, float)]

    def _finished(self, expression: Expression) -> Values:
        if isinstance(expression, Column) and expression.name not in self.logical:
            return self.columns[expression.name]
        learning = self.training and expression.label not in self.learned
        with np.errstate(all="ignore"):
            value = self._value(expression)
        if not isinstance(value, Labels | np.ndarray):
            raise FormulaError(f"{expression.label} does not give a value for each row.")
        if isinstance(value, Labels):
            return self._without_unused(expression, value, learning)
        if value.dtype == bool:
            return as_labels(value)
        self._require_finite(expression, value)
        return value

    def _without_unused(self, expression: Expression, groups: Labels, learning: bool) -> Labels:
        """As in lme4, a level that no training row has gets no column."""
        key = DROPPED.format(expression.label)
        if learning and isinstance(groups.contrasts, str) and (used := groups.used_levels()) != groups.levels:
            self.learned[key] = {"levels": list(used)}
        return self._as_learned(expression, groups, key) if key in self.learned else groups

    def _as_learned(self, expression: Expression, groups: Labels, key: str) -> Labels:
        known = groups.recoded(tuple(self.learned[key]["levels"]))
        require_known(expression.label, groups, known, self.rows)
        return known

    def _value(self, expression: Expression) -> Value:
        if isinstance(expression, Constant):
            return expression.value
        if isinstance(expression, Column):
            column = self.columns[expression.name]
            return column != 0 if expression.name in self.logical else column
        match expression:
            case Call(function, [Call("as.character", [spelled], [])], []) if function in NUMBERING:
                values = [self._value(spelled)]  # its digits, and any others that new rows may bring
            case _:
                values = [self._value(child) for child in expression.children]
        if expression.function not in ARITHMETIC:
            for child, value in zip(expression.children, values, strict=True):
                self._require_finite(child, value)
        try:
            value = self._call(expression, values)
        except FormulaError as error:
            raise FormulaError(f"Cannot work out {expression.label}. {error}") from None
        if isinstance(value, Labels):
            self._require_grouped(expression, value)
        return value

    def _call(self, call: Call, values: list[Value]) -> Value:
        if (
            call.function in NUMBERING
            and isinstance(values[0], Labels)
            and not is_call(call.children[0], "as.character")
        ):
            values = [self._numbered(call, values[0])]
        pairs = list(zip(parameters(call), values, strict=True))
        unnamed, named = [v for name, v in pairs if name is None], {name: v for name, v in pairs if name}
        if call.function not in LEARNING:
            value = (ARITHMETIC.get(call.function) or LOGIC[call.function])(*unnamed, **named)
            return value.item() if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 else value
        function = LEARNING[call.function]
        if self.training and call.label not in self.learned:
            value, self.learned[call.label] = function(*unnamed, **named)
        else:
            value, again = function(*unnamed, **named | self.learned[call.label])
            if again != self.learned[call.label]:
                raise FormulaError("What it learned in training is incomplete.")
        return value

    def _numbered(self, call: Call, groups: Labels) -> Floats:
        (source,) = call.children
        if self.training and call.label not in self.learned:
            own = level_numbers(
                groups, source.label if isinstance(source, Column) or is_call(source, "I", "ifelse") else None
            )
            self.learned[call.label] = {"levels": list(groups.levels), "value": own}
        codes = self._as_learned(source, groups, call.label).codes
        return np.array(constants(self.learned[call.label]["value"], "Its value"))[codes]

    def _require_grouped(self, call: Call, groups: Labels) -> None:
        """R would drop a row that falls in no group, and say nothing."""
        if not (lost := groups.codes < 0).any():
            return
        advice = " Widen the breaks, or close their ends with include.lowest=TRUE." * (call.function == "cut")
        raise DataError(
            f"{call.label} has no level for the value of {self._culprits(call, lost)}. "
            f"Its levels are {listed(map(repr, groups.levels), most=20)}.{advice}"
        )

    def _require_finite(self, expression: Expression, value: Value) -> None:
        if isinstance(expression, Column) or not isinstance(value, np.ndarray) or np.isfinite(value).all():
            return
        bad = ~np.isfinite(np.atleast_2d(value)).all(axis=0)
        raise DataError(
            f"{expression.label} is infinite or undefined for the value of {self._culprits(expression, bad)}."
        )

    def _culprits(self, expression: Expression, bad: Bools) -> str:
        first, *others = (self.columns[name] for name in expression.variables)
        cells = None if others else first.texts(bad) if isinstance(first, Labels) else first[bad]
        return f"{listed(map(repr, expression.variables))} in {in_rows(self.rows[bad], cells)}"


def require_known(name: str, before: Labels, after: Labels, rows: Ints) -> None:
    """No label may be lost in going from one set of levels to another."""
    if after is not before and (lost := (after.codes < 0) & (before.codes >= 0)).any():
        cells = before.texts(lost)
        raise DataError(
            f"{name!r} has a level that the model does not know in {in_rows(rows[lost], cells)}. "
            f"Its levels are {listed(map(repr, after.levels), most=20)}."
        )


def evaluator_of(
    columns: dict[str, Cleaned], rows: Ints, learned: dict[str, Options], training: bool
) -> Evaluator:
    logical = frozenset(name for name, column in columns.items() if column.kind == "logical")
    return Evaluator(
        {name: column.values for name, column in columns.items()}, logical, rows, learned, training
    )
