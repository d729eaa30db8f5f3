"""The tables of a posterior."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.records import Dataset
from longmix.model import skew_t
from longmix.model.blocks import skewed
from longmix.numerics.arrays import Floats, Ints
from longmix.results.family_tables import require_thresholds, threshold_labels, threshold_values
from longmix.results.posterior import Outliers, PosteriorEstimate
from longmix.results.residual_tables import spread_labels, spread_values
from longmix.results.tables import effect_table, labelled

_OUTLIER = 0.5  # the tail weight under which a visit or a subject is counted as unusual


def coefficients(estimate: PosteriorEstimate) -> pd.DataFrame:
    """Posterior means of the population means, with the locations beside them if a level is skewed."""
    columns = estimate.described(lambda drawn: drawn.coefficients)
    if has_locations(estimate):
        columns["location"] = locations(estimate).mean(axis=(0, 1))
    shown = {name: estimate.aliasing.expand(values)[estimate.reported] for name, values in columns.items()}
    return labelled(estimate.reported_labels, shown)


def thresholds(estimate: PosteriorEstimate) -> pd.DataFrame:
    require_thresholds(estimate)
    return threshold_labels(estimate).assign(**estimate.described(partial(threshold_values, estimate)))


def spread(estimate: PosteriorEstimate) -> pd.DataFrame:
    """An intercept is the log of the SD that the residuals' scale, skew and tails imply."""
    layout = estimate.model.layout
    columns = estimate.described(lambda drawn: spread_values(estimate, skew_t.as_normal(drawn, layout)))
    return spread_labels(estimate).assign(**columns)


def has_locations(estimate: PosteriorEstimate) -> bool:
    return skewed(estimate.model.effects) or skewed(estimate.model.residuals)


def locations(estimate: PosteriorEstimate) -> Floats:
    """(chains, draws, coefficients) as they would be if the skewed levels were not centred.

    An outcome has none, and gets NaN, if a skewed term has no coefficient of the same name to shift, or if
    its skewed residuals are scaled from visit to visit.
    """
    parameters, model = estimate.draws.parameters, estimate.model
    values, owners = estimate.aliasing.expand(parameters.coefficients), np.array(estimate.labels["outcome"])
    of_effects, of_residuals = skew_t.centre(parameters.effects), skew_t.centre(parameters.residuals)
    for k, outcome in enumerate(estimate.design.outcomes):
        shifts, scaled = (
            [],
            estimate.design.specification.weights or estimate.design.parsed[k].residual.spread,
        )
        if skewed(model.residuals) and model.families[k].normal:
            shifts.append(("" if scaled else "(Intercept)", of_residuals[..., k]))
        if skewed(model.effects):
            shifts += [
                (estimate.bare_effect_labels[entry][1], parameters.loadings[..., k] * of_effects[..., entry])
                for entry in model.layout.coordinates[k]
            ]
        mine = np.flatnonzero((owners == outcome.name) & estimate.aliasing.kept)
        places = {estimate.labels["term"][j]: j for j in mine}
        for name, shift in shifts:
            if name in places:
                values[..., places[name]] -= shift
            else:
                values[..., mine] = np.nan
    return values[..., estimate.aliasing.kept]


def parameters(estimate: PosteriorEstimate) -> pd.DataFrame:
    """Every population parameter. `estimate` is the posterior mean."""
    table, flat = estimate.convergence, estimate.chains.reshape(-1, estimate.chains.shape[-1])
    described = table[["parameter", "label"]].assign(
        **estimate.confidence.describe(flat), median=np.median(flat, axis=0)
    )
    return described.assign(ess=table["ess_bulk"], rhat=table["rhat"])


def subject_effects(estimate: PosteriorEstimate) -> pd.DataFrame:
    """One row for each subject and effect, with its posterior mean and SD."""
    return effect_table(estimate, estimate.latents.effect_mean, estimate.latents.effect_sd)


def weights(estimate: PosteriorEstimate) -> pd.DataFrame:
    """The posterior mean of each tail weight, smallest first. It has no rows for a level without t tails."""
    latents, tables = estimate.latents, []
    for tails in reversed([own for own in estimate.variables if own.block.kind == "df"]):
        for j, (label, members) in enumerate(zip(estimate.labels_of(tails), tails.members, strict=True)):
            if tails.block.level == "residual":
                tables.append(_residual_weights(estimate, list(members), latents.residual_weights[j]))
            else:
                table = _effect_weights(estimate, list(members), latents.effect_weights[j])
                tables.append(table.assign(label=label))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    columns = ["level", "label", *["centre"] * bool(estimate.design.centre), "subject", "row", "weight"]
    table = table.reindex(columns=columns).astype({"row": "Int64"})
    return table.sort_values("weight", kind="stable", ignore_index=True)


def outliers(estimate: PosteriorEstimate) -> tuple[Outliers, ...]:
    if estimate.recalled is not None:
        return estimate.recalled.outliers
    found = []
    for (level, label), own in weights(estimate).groupby(["level", "label"]):
        unit = "centres" if level == "centres" else "visits" if own["row"].notna().any() else "subjects"
        weight = own["weight"]
        found.append(
            Outliers(level, label, unit, int((weight < _OUTLIER).sum()), len(own), float(weight.min()))
        )
    return tuple(found)


def _effect_weights(estimate: PosteriorEstimate, block: list[int], values: Floats) -> pd.DataFrame:
    """Of the centres, or of the subjects who have these effects."""
    data = estimate.data
    table = pd.DataFrame({"level": "effects", **_owners(data, np.arange(len(values))), "weight": values})
    if block[0] in estimate.model.layout.centre_effects:
        return table.assign(level="centres", subject=None).drop_duplicates("centre")
    return table[data.own_effects([estimate.effect_labels[entry][1] for entry in block]).any(axis=1)]


def _owners(data: Dataset, subjects: Ints) -> dict[str, Any]:
    if data.centres is None:
        return {"subject": data.subjects[subjects]}
    # As objects, because a centre's row has no subject, and that would turn whole numbers into floats.
    ids = data.subjects[subjects].astype(object)
    return {"centre": data.centres[data.panel.centre_of_subject[subjects]], "subject": ids}


def _residual_weights(estimate: PosteriorEstimate, block: list[int], values: Floats) -> pd.DataFrame:
    data, label = estimate.data, ", ".join(estimate.names[k] for k in block)
    owners = _owners(data, data.panel.subject_of_row)
    columns = {"level": "residuals", "label": label, **owners, "row": data.rows, "weight": values}
    table = pd.DataFrame(columns)[data.panel.observed[block].any(axis=0)]
    return table if estimate.model.tails == "visit" else table.drop(columns="row").drop_duplicates("subject")
