"""The Python call that gives a result again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from longmix.io.write import jsonable
from longmix.results.estimate import Estimate

_WIDTH = 88


@dataclass(frozen=True)
class Name:
    """What a call cannot spell out, such as the data."""

    text: str


@dataclass(frozen=True, eq=False)
class Call:
    """Arguments are plain values, names, estimates, calls, or mappings of those. An option of None is left out."""

    function: str
    arguments: tuple[Any, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    owner: Estimate | None = None  # whose method it is
    then: str = ""  # what follows the closing bracket

    def __str__(self) -> str:
        given = [f"{name}={_text(value)}" for name, value in self.options.items() if value is not None]
        owner = "" if self.owner is None else f"{call_of(self.owner)}."
        return owner + _bracketed(f"{self.function}(", [*map(_text, self.arguments), *given], ")") + self.then


DATA, EVENTS = Name("data"), Name("events")


def call_of(estimate: Estimate) -> Call:
    design = estimate.design
    arguments, options = (design.specification.formula, DATA), design.specification.options
    if len(design.outcomes) == 1:
        del options["structure"], options["correlated_residuals"]
    options |= {"events": EVENTS if estimate.usage.event_table else None} | estimate.engine_options
    if design.intercepts_only and not estimate.sampled:  # only the six models have these
        name = {"shared": "SHRI", "separate": "SPRI", "independent": "RI"}[options.pop("structure")]
        return Call("longmix.compare_structures", arguments, options, then=f".models[{name!r}]")
    return Call("longmix.sample" if estimate.sampled else "longmix.fit", arguments, options)


def _text(value: Any) -> str:
    if isinstance(value, Name):
        return value.text
    if isinstance(value, Call | Estimate):
        return str(value if isinstance(value, Call) else call_of(value))
    if isinstance(value, Mapping):
        return _bracketed("{", [f"{key!r}: {_text(own)}" for key, own in value.items()], "}")
    return repr(jsonable(list(value) if isinstance(value, range) else value))


def _bracketed(opening: str, parts: list[str], closing: str) -> str:
    if len(line := opening + ", ".join(parts) + closing) <= _WIDTH and "\n" not in line:
        return line
    lines = "".join(f"\n{part}," for part in parts)
    return opening + lines.replace("\n", "\n    ") + "\n" + closing
