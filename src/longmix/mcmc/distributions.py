"""Prior distributions, and the words in which users read and write them."""

import math
import re
from dataclasses import dataclass

from longmix.errors import ModelError, listed, suggestion

ARGUMENTS = {
    "normal": ("mean", "sd"),
    "log-normal": ("mean", "sd"),
    "half-t": ("df", "scale"),
    "inverse-wishart": ("scale", "df"),
    "inverse-gamma": ("shape", "rate"),
    "gamma": ("shape", "rate"),
    "exponential": ("rate",),
}
_TEXT = re.compile(r"(?:([^+()]+)\+)?\s*([A-Za-z][A-Za-z_ -]*)\(([^()]*)\)")
_LIMIT = 1e100  # squares of a prior's numbers must stay finite, and above zero


@dataclass(frozen=True)
class Distribution:
    name: str
    values: tuple[float, ...]
    lower: float | None = None  # added to a gamma or an exponential

    def __str__(self) -> str:
        text = f"{self.name}({', '.join(f'{value:.6g}' for value in self.values)})"
        return text if self.lower is None else f"{self.lower:g} + {text}"


def parse(key: str, text: object, allowed: tuple[str, ...]) -> Distribution:
    """Read a user's prior, which must be proper and one of the `allowed` kinds."""
    shifted = "gamma" in allowed
    forms = [f"{'lower + ' * shifted}{name}({', '.join(ARGUMENTS[name])})" for name in allowed]
    refusal = ModelError(f"The prior for {key!r} must be written {listed(forms, word='or')}, not {text!r}.")
    if not isinstance(text, str) or not (match := _TEXT.fullmatch(text.strip())):
        raise refusal
    name = re.sub("[_ ]", "-", match[2].strip().lower())
    if name not in ARGUMENTS:
        raise ModelError(
            f"Unknown distribution {name!r} in the prior for {key!r}. {suggestion(name, allowed)}"
        )
    try:
        values, lower = tuple(map(float, match[3].split(","))), float(match[1]) if match[1] else None
    except ValueError:
        raise refusal from None
    if name not in allowed or len(values) != len(ARGUMENTS[name]) or (lower is not None) != shifted:
        raise refusal
    distribution = Distribution(name, values, lower)
    _require_proper(key, distribution)
    return distribution


def _require_proper(key: str, prior: Distribution) -> None:
    for argument, value in zip(ARGUMENTS[prior.name], prior.values, strict=True):
        if not (-_LIMIT if argument == "mean" else 1 / _LIMIT) < value < _LIMIT:
            needed = "finite" if argument == "mean" else "positive and finite"
            raise ModelError(f"The prior {prior} for {key!r} is improper: its {argument} must be {needed}.")
    if prior.lower is not None and not 2 <= prior.lower < math.inf:
        raise ModelError(
            f"The prior {prior} for {key!r} is impossible: its lower bound must be finite and at least 2, "
            "or the level would have no variance."
        )
