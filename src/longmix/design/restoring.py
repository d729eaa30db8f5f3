"""A Design from its saved fields, which nothing vouches for."""

import warnings
from typing import Any

import numpy as np

from longmix.design.assembly import assemble
from longmix.design.build import blank
from longmix.design.effects import repeated_effects
from longmix.design.evaluator import evaluator_of
from longmix.design.events.hazards import hazard_columns
from longmix.design.records import Design, Outcome, Variable
from longmix.design.residuals import residual_records, spread_notes
from longmix.design.responses import read_response, resolve_families
from longmix.design.values import constants
from longmix.design.zeros import zero_notes
from longmix.errors import DataError, LongmixError, require_choice
from longmix.model.events import Baseline, Event
from longmix.model.specification import Specification
from longmix.numerics.threads import PROCESS_SETTINGS


def restore(saved: Any) -> Design:
    """The formulas are parsed and checked again, and must give the saved columns."""

    try:
        design = Design(
            **{
                **saved,
                "specification": _specification(**saved["specification"]),
                "outcomes": tuple(Outcome(**_tuples(outcome)) for outcome in saved["outcomes"]),
                "events": tuple(_event(**_tuples(own)) for own in saved.get("events", ())),
                "event_variables": {
                    k: Variable(**_tuples(v)) for k, v in saved.get("event_variables", {}).items()
                },
                "apart": _tuples(saved.get("apart", ())),
                "variables": {k: Variable(**_tuples(v)) for k, v in saved["variables"].items()},
                "responses": {k: Variable(**_tuples(v)) for k, v in saved["responses"].items()},
            }
        )
        with PROCESS_SETTINGS, warnings.catch_warnings(action="ignore"):  # numpy's, on the way to an error
            _require_consistent(design)
            _require_hazards(design)
    except (LongmixError, LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise DataError(f"The saved model's design is damaged: {error}") from None
    return design


def _specification(formulas: Any, **options: Any) -> Specification:
    return Specification.of(formulas, **options)


def _event(baseline: Any, **fields: Any) -> Event:
    return Event(baseline=Baseline(**baseline), **fields)


def _require_hazards(design: Design) -> None:
    for variable in design.event_variables.values():
        _require_valid(variable)
    subjects = design.evaluator({name: blank(own, 0).values for name, own in design.event_variables.items()})
    for formula, event in zip(design.event_formulas, design.events, strict=True):
        edges = np.array([0.0, *event.baseline.corners, event.baseline.end])
        if not ((np.diff(edges) > 0).all() and 0 <= event.baseline.degree <= 3):
            raise DataError("a baseline hazard's knots are out of order.")
        if (formula.name, *hazard_columns(formula, subjects)[:2]) != (event.name, event.columns, event.terms):
            raise DataError("its events' formulas do not give their columns.")
    if design.events and design.variables[str(design.specification.time)].kind != "number":
        raise DataError("its time is not a number.")


def _require_consistent(design: Design) -> None:
    """A loaded design must rebuild its own columns, here for no rows at all."""
    formulas, variables = design.parsed, design.responses | design.variables
    families = resolve_families(formulas, design.specification.family)
    for variable in variables.values():
        _require_valid(variable)
    columns = {name: blank(variable, 0) for name, variable in variables.items()}
    evaluator = evaluator_of(columns, np.arange(0), design.learned, training=False)
    responses = [read_response(*own, None, evaluator) for own in zip(formulas, families, strict=True)]
    missing = dict.fromkeys(design.variables)
    _, outcomes = assemble(formulas, families, responses, evaluator, missing, np.zeros(1, dtype=np.int64))
    for record in residual_records(formulas, design.learned):
        for labels in (getattr(record, "visits", ()), getattr(record, "groups", ())):
            if len({label for label in labels if isinstance(label, str)}) < len(labels):
                raise DataError("its visits or groups are not distinct labels.")
    for notes in (repeated_effects, spread_notes, zero_notes):  # they read what was learned, given any rows
        notes(formulas, design.learned)
    size = sum(len(term) for outcome in outcomes for term in outcome.random)
    if not all(0 <= a < b < size for a, b in design.apart):
        raise DataError("it names random effects that it does not have.")
    left = {name for formula in formulas for name in formula.response.variables}
    if (outcomes, formulas[0].subject, left) != (design.outcomes, design.subject, set(design.responses)):
        raise DataError("its formulas do not give its columns.")
    if formulas[0].hierarchy.centre != design.centre:
        raise DataError("its formulas do not give its centres.")


def _require_valid(variable: Variable) -> None:
    require_choice("kind of column", variable.kind, ("number", "label", "logical"))
    if set(map(type, variable.levels)) != ({str} if variable.kind == "label" else set()):
        raise DataError("a column's levels do not fit its kind.")
    if variable.range is not None and len(constants(variable.range, "A range")) != 2:
        raise DataError("a range needs two ends.")


def _tuples(saved: Any) -> Any:
    if isinstance(saved, dict):
        return {key: _tuples(value) for key, value in saved.items()}
    return tuple(map(_tuples, saved)) if isinstance(saved, list | tuple) else saved
