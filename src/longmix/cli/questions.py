"""What `predict` and `slopes` share: the model that they ask, and options of the form NAME=VALUE."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from longmix.cli.options import LikelihoodOptions, ModelOptions, given, one_or_many, refuse, refuse_all
from longmix.cli.source import AS_IT_IS, Source, hierarchy_of, spelled_columns
from longmix.errors import ModelError

if TYPE_CHECKING:
    import pandas as pd

    from longmix.api.result import Result

Repeated = Annotated[tuple[str, ...], Parameter(show_default=False)]


def result_from(
    file: Path,
    formula: tuple[str, ...],
    data: Path | None,
    history: Path | None,
    model: ModelOptions,
    likelihood: LikelihoodOptions,
    source: Source,
    rows: Path | None = None,
) -> tuple["Result", "pd.DataFrame | None"]:
    """The model to ask, and the table of any history. `rows` are those to predict at."""
    if history is None and not formula and _is_saved(file):
        if data is None:
            refuse("to a saved model without --data or --history", **source.given())
        if rows is None:
            refuse("to a saved model, only to a new table", missing_codes=model.missing_codes)
    result = _result(file, formula, data, model, likelihood, source)
    if history is None:
        return result, None
    estimate = result.estimate
    return result, source.read_as(history, estimate.design.parsed[0].hierarchy, spelled_columns(estimate))


def _is_saved(file: Path) -> bool:
    from longmix.saving.file import is_saved_model

    return is_saved_model(file) or file.suffix == ".longmix"


def _result(
    file: Path,
    formula: tuple[str, ...],
    data: Path | None,
    model: ModelOptions,
    likelihood: LikelihoodOptions,
    source: Source,
) -> "Result":
    from longmix.api.fit import fit
    from longmix.api.load import load
    from longmix.saving.file import subject_column

    if _is_saved(file):
        if formula:
            raise ModelError(f"A saved model has its own formula, so {formula[0]!r} does not apply.")
        # --missing-codes is also for the history and the rows to predict at.
        fixed = replace(model, missing_codes=None, confidence=None, events=None if data else model.events)
        refuse_all("to a saved model", fixed.keywords() | likelihood.keywords())
        if data and model.events:
            visits, events = source.read_with_events(data, model.events, subject_column(file))
            result = load(file, visits, events=events)
        else:
            result = load(file, data and source.read(data, subject_column(file)))
        return result if model.confidence is None else result.with_confidence(model.confidence)
    refuse("to a table, only to a saved model", data=data)
    formulas = one_or_many(formula)
    table, options = for_fit(file, formulas, model.keywords(), source)
    return fit(formulas, table, **options, **likelihood.keywords())


def for_fit(
    file: Path, formula: str | list[str], options: dict[str, Any], source: Source
) -> tuple["pd.DataFrame", dict[str, Any]]:
    """A command's table and options as `fit` and `sample` take them, with any table of events read."""
    own = dict(options)
    events, knots = own.pop("events", None), numbers("--baseline-knots", own.pop("baseline_knots", None))
    more = {"baseline": own.pop("baseline_hazard", None), "baseline_knots": knots}
    if "event" not in own:
        refuse(
            "without --event",
            events=events,
            time=own.get("time"),
            baseline_hazard=more["baseline"],
            baseline_knots=knots,
        )
    if events and (hierarchy := hierarchy_of(formula)).centre is None:
        table, events = source.read_with_events(file, events, hierarchy.subject)
    else:  # beside centres, the model itself refuses an event
        table, events = source.read_for(file, formula), events and AS_IT_IS.read_for(events, formula)
    return table, own | given(more | {"events": events})


def pairs(option: str, texts: tuple[str, ...]) -> dict[str, str]:
    found = {name.strip(): value.strip() for name, _, value in (text.rpartition("=") for text in texts)}
    if "" in found or len(found) < len(texts):
        raise ModelError(f"Give {option} as NAME=VALUE, once for each name.")
    return found


def limit(option: str, texts: tuple[str, ...]) -> float | str | dict[str, float | str] | None:
    """One number for all outcomes, or OUTCOME=NUMBER for some. An ordinal outcome's is a level."""
    if len(texts) == 1 and "=" not in texts[0]:
        return _number_or_level(texts[0])
    return {name: _number_or_level(text) for name, text in pairs(option, texts).items()} or None


def _number_or_level(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def numbers(option: str, text: str | None) -> list[float] | None:
    return None if text is None else [number(option, part) for part in text.split(",")]


def number_or_list(values: list[float] | None) -> Any:
    return values[0] if values and len(values) == 1 else values


def number(option: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ModelError(f"{option} takes numbers, not {text!r}.") from None


def grouped(texts: tuple[str, ...]) -> Any:
    """NAME, or NAME=VALUE,VALUE."""
    if not any("=" in text for text in texts):
        return texts or None
    chosen = pairs("--by", tuple(text if "=" in text else f"{text}=" for text in texts))
    return {name: values_of(text) if text else None for name, text in chosen.items()}


def values_of(text: str) -> list[str]:
    """Left as text: the model knows whether they are numbers or labels."""
    return [part.strip() for part in text.split(",")]


def with_time_unit(source: Source, time: str | None) -> Source:
    """Where --time-unit asks for slopes per year."""
    require_dated_time(source, time, f" Use --time {source.time_unit}, or leave out --date.")
    return as_read(source)


def require_dated_time(source: Source, time: str | None, advice: str = "") -> None:
    """With --date, --time-unit is the unit of the column that it makes, and of no other."""
    if source.date and source.time_unit and time not in (None, source.time_unit):
        raise ModelError(
            f"--date makes a column {source.time_unit!r}, and --time-unit is its unit, not that of {time!r}.{advice}"
        )


def as_read(source: Source) -> Source:
    """Without --date, --time-unit is the unit of a column in the file, and not one to make."""
    return source if source.date else replace(source, time_unit=None)
