"""The priors of a model, in the data's units: the automatic ones or the paper's, with a user's overrides."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from longmix.errors import ModelError, listed, require_choice, suggestion
from longmix.mcmc.distributions import Distribution, parse
from longmix.mcmc.further_priors import further_priors
from longmix.mcmc.population import label_text, parameter_name
from longmix.mcmc.units import StandardUnits, measure
from longmix.model.blocks import Block, Covariance, Label, skewed
from longmix.model.events import Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model
from longmix.numerics.arrays import Floats, Indices

PRESETS = ("auto", "paper")
_KINDS = {
    "coefficient": ("normal",),
    "scale": ("half-t", "inverse-wishart", "inverse-gamma"),
    "skew": ("normal",),
    "df": ("gamma", "exponential"),
}
FURTHER = {
    **dict.fromkeys(("log_gap", "spread", "baseline", "hazard"), ("normal",)),
    **dict.fromkeys(("dispersion", "ou_range"), ("log-normal",)),
    **dict.fromkeys(("ou_scale", "brownian_scale", "ibm_scale"), ("half-t",)),
}
_CENTRING_NOTES = {
    "coefficient": "An automatic prior on an intercept is for the mean with the covariates at their means.",
    "effect_scale": "An automatic prior on a random intercept is for where its slopes' columns come nearest to 0.",
    "baseline": "An automatic prior on a baseline is for covariates and markers at their means.",
}
_HUANG_WAND = "Half-t priors on the scales of one block stand for Huang and Wand's prior on its matrix."
_LOADINGS = "The loadings are in units of each outcome's SD."
_SQUARED = "Inverse Wishart and inverse gamma priors are for the squared scale."
_PARAMETERS = ["coefficient", *(f"{a}_{b}" for a in ("effect", "residual") for b in ("scale", "skew", "df"))]
_PARAMETERS += FURTHER
_KEY = re.compile(rf"({'|'.join(_PARAMETERS)})(?:\[(.*)\])?", re.DOTALL)

Choices = dict[str, list[Distribution]]  # by parameter, one for each of its labels


@dataclass(frozen=True)
class Prior:
    """One line of the table of priors, in the words that `priors=` accepts."""

    parameter: str  # "coefficient", "residual_scale", "effect_skew" and so on
    label: str  # the term, effect or outcome
    distribution: str  # such as "normal(0, 10)"
    note: str = ""


@dataclass(frozen=True, eq=False)
class Priors:
    choices: Choices
    centring: Floats  # (coefficients, coefficients) the combinations that the coefficients' priors are for
    effect_centring: Floats  # (effects, effects) the same for the effects
    hazard_centring: list[Floats]  # the same for each event's baseline and log hazard ratios
    units: StandardUnits
    table: tuple[Prior, ...]


def choose_priors(
    request: str | Mapping[str, str],
    panel: Panel,
    model: Model,
    blocks: Sequence[Block],
    survival: Survival | None = None,
) -> Priors:
    labels = _labels(blocks)
    overrides = dict(request) if isinstance(request, Mapping) else {"base": request}
    base = overrides.pop("base", "auto")
    require_choice("priors", base, PRESETS)
    units = measure(panel, model.layout)
    choices = _automatic(units, model) if base == "auto" else _paper(units, model)
    further, of_hazards = further_priors(panel, model, blocks, units, survival)
    choices |= {name: [] for name in FURTHER}
    for block in (block for block in blocks if block.name in further):
        choices[parameter_name(block)] += further[block.name]
    centrings = {
        "coefficient": _centring(units.centring, base == "auto"),
        "effect_scale": _centring(units.effect_centring, base == "auto" and not skewed(model.effects)),
    }
    found = [(*_locate(key, labels), key, text) for key, text in overrides.items()]
    found.sort(key=lambda item: (-len(item[1]), item[2] not in _PARAMETERS))  # narrowest last
    for parameter, places, key, text in found:
        prior = parse(key, text, FURTHER.get(parameter) or _KINDS[parameter.rpartition("_")[2]])
        for place in places:
            choices[parameter][place] = prior
        if parameter in centrings:
            centrings[parameter][places] = np.eye(len(centrings[parameter]))[places]
    rows = [
        (own, j)
        for own, event in zip(of_hazards, model.events, strict=True)
        for j in range(event.baseline.size)
    ]
    for own, j in (rows[n] for name, places, *_ in found if name == "baseline" for n in places):
        own[j] = np.eye(len(own))[j]
    _require_coherent(choices, model, labels)
    moved = {
        (name, int(k)) for name, own in centrings.items() for k in np.flatnonzero((own != 0).sum(axis=1) > 1)
    }
    moved |= {("baseline", n) for n, (own, j) in enumerate(rows) if np.count_nonzero(own[j]) > 1}
    table = _table(choices, moved, model, blocks, labels)
    return Priors(choices, centrings["coefficient"], centrings["effect_scale"], of_hazards, units, table)


def _labels(blocks: Sequence[Block]) -> dict[str, list[Label]]:
    """Of each parameter. A level's skews and tails have those of its scale, whether or not the model has them."""
    labels: dict[str, list[Label]] = {name: [] for name in _PARAMETERS}
    for block in blocks:
        name = parameter_name(block)
        if isinstance(block, Covariance):
            labels |= {name.replace("scale", kind): block.labels for kind in ("scale", "skew", "df")}
        elif name == "coefficient" or name in FURTHER:
            labels[name] += [block.labels[own.members[0]] for own in block.quantities]
    return labels


def _centring(matrix: Floats, used: bool) -> Floats:
    return matrix.copy() if used else np.eye(len(matrix))


def _automatic(units: StandardUnits, model: Model) -> Choices:
    """Centring skewed effects would change the model, so their intercepts' priors are widened instead."""
    effects = np.linalg.norm(_centring(units.effect_centring, skewed(model.effects)) * units.effects, axis=1)
    pairs = zip(units.coefficient_centres, units.coefficients, strict=True)
    choices = {"coefficient": [Distribution("normal", (centre, 10 * unit)) for centre, unit in pairs]}
    for level, scales in (("effect", effects), ("residual", units.residuals)):
        choices[f"{level}_scale"] = [Distribution("half-t", (2, 2.5 * unit)) for unit in scales]
        choices[f"{level}_skew"] = [Distribution("normal", (0, 2.5 * unit)) for unit in scales]
        choices[f"{level}_df"] = [Distribution("gamma", (2, 0.1), 2)] * len(scales)
    return choices


def _paper(units: StandardUnits, model: Model) -> Choices:
    wide = Distribution("normal", (0, 10))
    choices = {"coefficient": [wide] * len(units.coefficients)}
    for level, scales in (("effect", units.effects), ("residual", units.residuals)):
        size_of = {k: len(block) for block in _levels(model)[level] for k in block}
        sizes = [size_of.get(k, 1) for k in range(len(scales))]  # an outcome may have no residual
        choices[f"{level}_scale"] = [
            Distribution("inverse-gamma", (0.01, 0.01))
            if level == "residual" and size == 1
            else Distribution("inverse-wishart", (0.01, size))
            for size in sizes
        ]
        choices[f"{level}_skew"] = [wide] * len(sizes)
        choices[f"{level}_df"] = [Distribution("exponential", (0.5,), 3)] * len(sizes)
    return choices


def _levels(model: Model) -> dict[str, tuple[Indices, ...]]:
    return {"effect": model.layout.effect_blocks, "residual": model.layout.residuals.blocks}


def _locate(key: object, labels: Mapping[str, Sequence[Label]]) -> tuple[str, list[int]]:
    """A key is a parameter, a parameter with a [label], or a bare label of a coefficient."""
    match = _KEY.fullmatch(str(key))
    if key in FURTHER and _places(str(key), labels["coefficient"]):  # a term may be named baseline, say
        if own := labels[str(key)]:
            raise ModelError(
                f"{key!r} is both a term and a kind of parameter, so say which the prior is for: "
                f"'coefficient[{key}]', or '{key}[{own[0][0]}]'."
            )
        match = None
    parameter, wanted = (match[1], match[2]) if match else ("coefficient", str(key))
    if wanted is None:
        return parameter, list(range(len(labels[parameter])))
    if places := _places(wanted, labels[parameter]):
        return parameter, places
    elsewhere = [f"'{name}[{wanted}]'" for name in ("hazard", "spread") if _places(wanted, labels[name])]
    known = dict.fromkeys(
        name.removesuffix(": ") for own in _spellings(labels[parameter]) for name in own if name
    )
    offered = known if match else [*(name for name in _PARAMETERS if labels[name]), *known]
    advice = f"Write {listed(elsewhere, word='or')}." if elsewhere else suggestion(wanted, offered)
    raise ModelError(f"The model has nothing named {key!r} to put a prior on. {advice}")


def _spellings(labels: Sequence[Label]) -> list[list[str]]:
    return [[term for _, term in labels], [name for name, _ in labels], [": ".join(own) for own in labels]]


def _places(wanted: str, labels: Sequence[Label]) -> list[int]:
    """Of the labels with this term; or else of those with this outcome, or with both."""
    found = (
        [n for n, name in enumerate(names) if name and _tight(name) == _tight(wanted)]
        for names in _spellings(labels)
    )
    return next(filter(None, found), [])


def _tight(name: str) -> str:
    return "".join(name.split())


def _require_coherent(choices: Choices, model: Model, labels: Mapping[str, Sequence[Label]]) -> None:
    for level, blocks in _levels(model).items():
        for block in blocks:
            members = listed(label_text(labels[f"{level}_scale"][k], len(model.families)) for k in block)
            if len({choices[f"{level}_df"][k] for k in block}) > 1:
                raise ModelError(f"{members} share one {level}_df, so they need the same prior for it.")
            _require_matrix_prior(f"{level}_scale", [choices[f"{level}_scale"][k] for k in block], members)
    if model.layout.scaled and any(prior.values[0] for prior in choices["effect_skew"]):
        raise ModelError(
            "Under the scaled structure the effects have no sign, so effect_skew needs a mean of 0."
        )


def _require_matrix_prior(parameter: str, priors: list[Distribution], members: str) -> None:
    first, size = priors[0], len(priors)
    if size > 1 and any(prior.name == "inverse-gamma" for prior in priors):
        raise ModelError(
            f"{parameter} is a matrix for {members}. Use half-t or inverse-wishart, not inverse-gamma."
        )
    if len({(prior.name, prior.values[prior.name != "half-t"]) for prior in priors}) > 1:
        raise ModelError(
            f"{members} share one {parameter} matrix, so their priors need the same kind and df."
        )
    if first.name == "inverse-wishart" and first.values[1] <= size - 1:
        raise ModelError(
            f"The prior {first} for {parameter} is improper: for {members}, its df must exceed {size - 1}."
        )


def _table(
    choices: Choices,
    moved: set[tuple[str, int]],
    model: Model,
    blocks: Sequence[Block],
    labels: Mapping[str, Sequence[Label]],
) -> tuple[Prior, ...]:
    rows = []
    for name in dict.fromkeys(name for name in map(parameter_name, blocks) if name in choices):
        parts = _levels(model).get(name.partition("_")[0], [(k,) for k in range(len(labels[name]))])
        owners = len(model.events if name in ("baseline", "hazard") else model.families)
        for members in parts if name.endswith("_df") else [(k,) for part in parts for k in part]:
            label = ", ".join(label_text(labels[name][k], owners) for k in members)
            prior, correlated = choices[name][members[0]], (members[0],) not in parts
            note = _CENTRING_NOTES[name] if (name, members[0]) in moved else _note(prior, correlated)
            rows.append(Prior(name, label, str(prior), note))
    if model.layout.scaled:
        rows.append(Prior("loading", "all", "uniform on the unit sphere", _LOADINGS))
    return tuple(rows)


def _note(prior: Distribution, correlated: bool) -> str:
    if prior.name == "half-t":
        return _HUANG_WAND if correlated else ""
    return _SQUARED if prior.name.startswith("inverse") else ""
