"""A fit's parameters, with some of them stated anew. What a statement leaves out stays as it was fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from longmix.design.records import Design
from longmix.errors import ModelError, require_choice
from longmix.model.parameters import TAILS, Level, Model, Parameters
from longmix.model.residuals import Residuals
from longmix.model.visits import VisitCovariance
from longmix.numerics.arrays import Floats, Indices
from longmix.studies import stated


def overridden(
    design: Design,
    model: Model,
    parameters: Parameters,
    *,
    effects: Any = None,
    residuals: Any = None,
    process: Any = None,
    spread: Any = None,
    tails: str | None = None,
    loadings: Any = None,
) -> tuple[Model, Parameters]:
    layout, arrays = model.layout, parameters.arrays
    if process is not None:
        arrays |= _process(layout.residuals, arrays, process)
    if spread is not None:
        arrays |= _spread(design, layout.residuals, arrays, spread)
    if residuals is not None and layout.residuals.replaced:
        arrays |= _serial(layout.residuals, arrays, residuals, len(model.families))
    if loadings is not None:
        if not layout.scaled:
            raise ModelError('loadings need several outcomes and structure="scaled".')
        arrays["loadings"] = stated.numbers("loadings", loadings, len(model.families))
    parameters = Parameters.of(arrays)
    if effects is not None:
        parameters = replace(
            parameters, effects=_level("effects", effects, parameters.effects, layout.effect_blocks)
        )
    if residuals is not None and not layout.residuals.replaced:
        level = _level("residuals", residuals, parameters.residuals, layout.residuals.blocks)
        if not layout.residuals.plain and stated.distribution(level) != "normal":
            raise ModelError("Beside a process or a formula for sigma, the residuals cannot have skew or df.")
        parameters = replace(parameters, residuals=level)
    require_choice("tails", tails := tails or model.tails, TAILS)
    shapes = {name: stated.distribution(getattr(parameters, name)) for name in ("effects", "residuals")}
    return replace(model, effects=shapes["effects"], residuals=shapes["residuals"], tails=tails), parameters


def _level(option: str, given: Any, fitted: Level, blocks: Sequence[Indices]) -> Level:
    """An "sd" makes the level normal. Without one, it keeps any skew and tails."""
    entries, spec = sorted(entry for block in blocks for entry in block), _as_dict(given)
    known: dict[str, Any] = _sd_and_correlation(fitted.scale[np.ix_(entries, entries)])
    if "sd" not in spec:
        known |= {"scale": known.pop("sd"), "skew": fitted.skew[entries]}
        known |= {"df": fitted.df[entries].min()} if np.isfinite(fitted.df).any() else {}
    known.pop("sd", None)
    return stated.level(option, known | spec, blocks, len(fitted.skew))


def _serial(
    residuals: Residuals, values: Mapping[str, Floats], given: Any, outcomes: int
) -> dict[str, Floats]:
    """Where groups have their own parameters, they all get those stated, and the mean of any others."""
    term = residuals.replacing(0)
    if term is None or outcomes > 1:
        raise ModelError("With several outcomes, a covariance over visits cannot be stated anew.")
    first, *second = (values[name].reshape(max(len(term.groups), 1), -1).mean(axis=0) for name in term.names)
    if not isinstance(term, VisitCovariance):
        known = {"sd": np.sqrt(first), "range": 1 / second[0]}
    elif term.pattern is None:
        known = _sd_and_correlation(term.matrices(values).mean(axis=0))
    else:
        known = {"sd": np.sqrt(first), "correlation": second[0]}
    return stated.serial(residuals, known | _as_dict(given), outcomes)


def _process(residuals: Residuals, values: Mapping[str, Floats], given: Any) -> dict[str, Floats]:
    found = [own for own in residuals.processes if not own.kind.residual]
    if len(found) != 1:
        raise ModelError("process= is for a model with one ou(), brownian() or ibm() term.")
    names, changed = dict(zip(("sd", "range"), found[0].names, strict=False)), {}
    for key, value in _as_dict(given).items():
        require_choice("setting of the process", key, names)
        size = stated.numbers(f"The {key} of the process", value, 1, least=0 if key == "sd" else 1e-20)
        changed[names[key]] = np.ones_like(values[names[key]]) * (size**2 if key == "sd" else 1 / size)
    return changed


def _spread(
    design: Design, residuals: Residuals, values: Mapping[str, Floats], given: Any
) -> dict[str, Floats]:
    spreads = {design.outcomes[own.outcome].name: own for own in residuals.spreads}
    if not spreads:
        raise ModelError("spread= is for a model with a formula for sigma.")
    changed = {own.names[0]: values[own.names[0]].copy() for own in spreads.values()}
    terms = {name: own.columns for name, own in spreads.items()}
    for (name, term), value in stated.by_coefficient("spread", given, terms).items():
        changed[spreads[name].names[0]][terms[name].index(term)] = value
    # The residuals' parameters are those at the columns' centre. They move, so that sigma's intercept does not.
    ratios = np.ones(len(design.outcomes))
    for own in spreads.values():
        ratios[own.outcome] = np.exp((changed[own.names[0]] - values[own.names[0]]) @ own.centre)
        if replacing := residuals.replacing(own.outcome):
            changed[replacing.names[0]] = values[replacing.names[0]] * ratios[own.outcome] ** 2
    changed["residual_scale"] = values["residual_scale"] * np.outer(ratios, ratios)
    return changed | {"residual_skew": values["residual_skew"] * ratios}


def _as_dict(given: Any) -> dict[str, Any]:
    return dict(given) if isinstance(given, Mapping) else {"sd": given}


def _sd_and_correlation(covariance: Floats) -> dict[str, Floats]:
    sd = np.sqrt(covariance.diagonal())
    unit = np.where(sd > 0, sd, 1.0)
    return {"sd": sd, "correlation": np.where(np.eye(len(sd)), 1.0, covariance / unit / unit[:, None])}
