"""A posterior as ArviZ reads it."""

import math
from typing import Any

import numpy as np

from longmix.errors import ModelError, whole
from longmix.mcmc.population import PopulationVariable, in_order, roots_and_correlations
from longmix.model import skew_t
from longmix.model.blocks import Block, Covariance
from longmix.model.censoring import as_recorded
from longmix.model.parameters import Parameters
from longmix.model.simulate import draw_outcomes
from longmix.numerics.arrays import Floats
from longmix.results.events.replicates import GivenFollowUp
from longmix.results.family_tables import threshold_labels, threshold_values
from longmix.results.posterior import PosteriorEstimate, informed
from longmix.results.posterior_tables import has_locations, locations
from longmix.results.subject_likelihoods import SubjectLikelihoods, subject_ids
from longmix.version import __version__

_AT_ONCE, _MOST_CELLS = 500, 250_000_000
_AXES = {"coefficients": "term", "loadings": "outcome", "residual": "outcome", "effect": "effect"}


def to_datatree(
    estimate: PosteriorEstimate,
    log_likelihood: bool = False,
    predictive: bool = False,
    draws: int | None = None,
) -> Any:
    """The population parameters and what they imply. Only the further groups hold anything of the patients."""
    import xarray

    every, (chains, total) = [*estimate.variables, *_derived(estimate)], estimate.chains.shape[:2]
    count = total if draws is None else min(whole("draws", draws, 1, math.inf), total)
    kept = np.arange(count) * total // count
    variables = {
        own.name: (("chain", "draw", _dimension(estimate, own)), own.values[:, kept]) for own in every
    }
    labels: dict[str, Any] = {_dimension(estimate, own): estimate.labels_of(own) for own in every}
    about = {
        "warnings": " ".join(estimate.warnings),
        "converged": int(estimate.converged),
        "inference_library": "longmix",
        "inference_library_version": __version__,
    }
    axes = {"chain": np.arange(chains), "draw": kept}
    tree = {"/": xarray.Dataset(attrs=about), "posterior": xarray.Dataset(variables, axes | labels, about)}
    chosen = estimate.pooled[(np.arange(chains)[:, None] * total + kept).ravel()]
    if log_likelihood:
        values = _log_likelihoods(estimate, chosen).reshape(chains, count, -1)
        subjects = {"subject": subject_ids(estimate)}
        tree["log_likelihood"] = xarray.Dataset({"outcomes": ((*axes, "subject"), values)}, axes | subjects)
    if predictive:
        observed, drawn, rows = {}, {}, {}
        for k, values in enumerate(_replicates(estimate, chosen)):
            name, seen = estimate.names[k].replace("/", "\N{DIVISION SLASH}"), estimate.panel.observed[k]
            rows[row := f"{name}_row"] = estimate.data.rows[seen]
            observed[name] = (row, estimate.panel.y[k, seen])
            drawn[name] = ((*axes, row), values.reshape(chains, count, -1))
        tree["observed_data"] = xarray.Dataset(observed, rows)
        tree["posterior_predictive"] = xarray.Dataset(drawn, axes | rows)
    return xarray.DataTree.from_dict(tree)


def _log_likelihoods(estimate: PosteriorEstimate, chosen: Parameters) -> Floats:
    """(draws, subjects), with the effects integrated out."""
    count, likelihoods = len(chosen.coefficients), SubjectLikelihoods.of(estimate)
    _require_room(count * len(subject_ids(estimate)))
    batches = enumerate(np.array_split(np.arange(count), -(-count // _AT_ONCE)), estimate.draws.run.seed)
    return np.concatenate([likelihoods.at(chosen[own], seed).values for seed, own in batches])


def _replicates(estimate: PosteriorEstimate, chosen: Parameters) -> list[Floats]:
    """For each outcome (draws, values used), of new subjects with the fitted ones' visits, covariates and follow-up."""
    panel, count = estimate.panel, len(chosen.coefficients)
    _require_room(count * int(panel.observed.sum()))
    found = [np.empty((count, seen.sum())) for seen in panel.observed]
    rng = np.random.default_rng([estimate.draws.run.seed, 2])
    followed = GivenFollowUp(estimate, rng) if estimate.design.events else None
    for j in range(count):
        effects = followed.draw(chosen[j])[0] if followed else None
        with np.errstate(over="ignore"):
            cohort = as_recorded(panel, draw_outcomes(panel, estimate.model, chosen[j], rng, effects))[0]
        for values, own, seen in zip(found, cohort, panel.observed, strict=True):
            values[j] = own[seen]
    return found


def _require_room(cells: int) -> None:
    if cells > _MOST_CELLS:
        raise ModelError(
            f"That would take {8e-9 * cells:.1f} GB. Keep fewer draws of each chain, as in draws=100."
        )


def _dimension(estimate: PosteriorEstimate, variable: PopulationVariable) -> str:
    prefix = variable.block.name.partition("_")[0]
    if variable.block.kind == "df":
        return f"{prefix}_block"
    axis = _AXES.get(prefix, f"{prefix}_term")
    if prefix == "residual" and len(estimate.model.layout.residuals.outcomes) < len(estimate.names):
        axis = "normal_outcome"
    return f"{axis}_pair" if variable.name.endswith("correlation") else axis


def _derived(estimate: PosteriorEstimate) -> list[PopulationVariable]:
    """The SDs and correlations that each level's shape implies, and the locations."""
    implied, found = skew_t.as_normal(estimate.draws.parameters, estimate.model.layout).arrays, []
    for block in estimate.blocks:
        if isinstance(block, Covariance):
            prefix = block.name.removesuffix("_scale")
            found += roots_and_correlations(
                block, implied[block.name], f"{prefix}_sd", f"{prefix}_correlation"
            )
    coefficients = [
        own for own in estimate.variables if own.name == "coefficient" and has_locations(estimate)
    ]
    shifted = [own._replace(name="location", values=locations(estimate)) for own in coefficients]
    return informed([*in_order(found), *shifted, *_thresholds(estimate)])


def _thresholds(estimate: PosteriorEstimate) -> list[PopulationVariable]:
    labels = list(threshold_labels(estimate).itertuples(index=False, name=None))
    block, values = (
        Block("threshold", "", "threshold", labels),
        threshold_values(estimate, estimate.draws.parameters),
    )
    return [
        PopulationVariable(
            block.name, block, values, [(j,) for j in range(len(labels))], [True] * len(labels)
        )
    ]
