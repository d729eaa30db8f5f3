"""Where the shell's simulations get their truth: a preset, a plan in TOML, a saved model, or a fit to a file."""

import inspect
import tomllib
from pathlib import Path
from typing import Any

from longmix.cli.options import one_or_many, refuse_all
from longmix.cli.questions import for_fit
from longmix.cli.source import Source
from longmix.errors import DataError, ModelError, require_choice
from longmix.io.paths import as_path

_STUDY_KEYS = ("subjects", "models", "contrasts")


def truth_from(
    origin: str, formula: tuple[str, ...], options: dict[str, Any], source: Source
) -> tuple[Any, dict[str, Any]]:
    """What `longmix.simulate` and `longmix.study` take, and what a plan says of the study."""
    import longmix

    if formula:
        formulas = one_or_many(formula)
        table, options = for_fit(Path(origin), formulas, options, source)
        return longmix.fit(formulas, table, **options), {}
    refuse_all("without a file and a formula", options | source.given())
    if origin.lower().endswith(".toml"):
        return _plan(as_path(origin))
    if origin.lower().endswith(".longmix"):
        return longmix.load(origin), {}
    if Path(origin).suffix:
        one_or_many(formula)
    return longmix.preset(origin), {}


def _plan(path: Path) -> tuple[Any, dict[str, Any]]:
    import longmix

    try:
        plan = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DataError(
            f"Cannot read the plan {str(path)!r}: {getattr(error, 'strerror', None) or error}."
        ) from None
    _, *keywords = inspect.signature(longmix.scenario).parameters
    for key in plan:
        require_choice("setting of a plan", key, ("formula", "fit", *keywords, *_STUDY_KEYS))
    if ("formula" in plan) == ("fit" in plan):
        raise ModelError(f"The plan {str(path)!r} needs either a formula, or a saved model as its fit.")
    study = {key: plan.pop(key) for key in _STUDY_KEYS if key in plan}
    if "fit" in plan:
        return longmix.scenario(longmix.load(path.parent / str(plan.pop("fit"))), **plan), study
    return longmix.scenario(plan.pop("formula"), **plan), study
