"""A likelihood fit in words and tables, and as JSON."""

from itertools import compress
from typing import Any

import pandas as pd

from longmix.errors import listed
from longmix.results.centres import centre_effects
from longmix.results.document import Document, Section
from longmix.results.events.summary import event_record, event_sections, event_title
from longmix.results.family_tables import family_record
from longmix.results.generalised_summary import family_sections, integration_words, separation_sections
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.record import common_record
from longmix.results.residual_summary import boundary_words, centre_words, residual_sections, residual_words
from longmix.results.residual_tables import powered_names, spread, visit_matrices
from longmix.results.sections import coefficient_sections, data_section, level_sections, model_section, title

METHODS = {"reml": "restricted maximum likelihood (REML)", "ml": "maximum likelihood"}
INFERENCE = {
    "satterthwaite": "Satterthwaite's degrees of freedom",
    "kenward-roger": "Kenward and Roger's standard errors and degrees of freedom",
    "robust": "cluster-robust (CR2) standard errors by subject, with Satterthwaite's degrees of freedom",
    "wald": "the normal distribution (Wald)",
}


def summary(estimate: LikelihoodEstimate) -> Document:
    how = f"Fitted by {METHODS[estimate.method]}. "
    how += f"Tests and {estimate.confidence} intervals use {inference_words(estimate)}."
    coefficients, table = estimate.coefficients(), estimate.variances()
    sections = (
        model_section(estimate, *residual_words(estimate), how, *integration_words(estimate)),
        data_section(estimate),
        *coefficient_sections(
            estimate, coefficients.drop(columns=["df"] * (estimate.inference.name == "wald"))
        ),
        *family_sections(estimate),
        *event_sections(estimate),
        *separation_sections(estimate),
        *_lone_terms(estimate, coefficients),
        *level_sections(estimate, table, "centre", *_singularity(estimate, "centre")),
        *level_sections(estimate, table, "subject", *_singularity(estimate, "subject")),
        *level_sections(estimate, table, "residual", *_residual_notes(estimate, table)),
        *residual_sections(estimate, table),
        *_singular_residuals(estimate),
        _fit_section(estimate),
    )
    kind = "mixed model" + " for repeated measures" * bool(estimate.model.layout.residuals.covariances)
    return Document(event_title(estimate) or title(estimate, kind), estimate.warnings, sections)


def record(estimate: LikelihoodEstimate) -> dict[str, Any]:
    """Everything that `--json` prints."""
    return common_record(estimate, estimate.coefficients()) | {
        "singular": estimate.singular,
        "rank": sum(estimate.optimum.ranks),
        "method": estimate.method,
        "inference": estimate.inference.name,
        "integration": estimate.integration.words if estimate.integration else "exact",
        "loglik": estimate.optimum.loglik,
        "aic": estimate.aic,
        "bic": estimate.bic,
        "variances": estimate.variances(),
        **_residual_record(estimate),
        **family_record(estimate, estimate.optimum),
        **event_record(estimate),
        **({"centre_effects": centre_effects(estimate)} if estimate.design.centre else {}),
    }


def inference_words(estimate: LikelihoodEstimate) -> str:
    words = INFERENCE[estimate.inference.name].replace("subject", estimate.design.unit)
    if estimate.inference.name == "satterthwaite" and estimate.integration:
        return f"{words}, with standard errors widened for the bias of a variance between few centres"
    if estimate.inference.name != "kenward-roger":
        return words
    if estimate.model.layout.residuals.plain:
        return f"{words}, from the expected information, as in pbkrtest"
    return f"{words}, in the linear form and from the observed information, as SAS's ddfm=kr(linear)"


def _residual_record(estimate: LikelihoodEstimate) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if estimate.model.layout.residuals.spreads or powered_names(estimate):
        found["spread"] = spread(estimate)
    if matrices := visit_matrices(estimate, estimate.point):
        found["visit_covariance"] = [
            {
                "outcome": own.outcome,
                "group": own.group or None,
                "structure": own.term.structure,
                "visits": own.term.visits,
                "covariance": own.covariance.tolist(),
                "rank": own.rank,
            }
            for own in matrices
        ]
    return found


def _residual_notes(estimate: LikelihoodEstimate, table: pd.DataFrame) -> tuple[str, ...]:
    if estimate.model.layout.residuals.plain:
        return ()
    return (*centre_words(estimate), *boundary_words(table[table["level"] == "residual"]))


def _singular_residuals(estimate: LikelihoodEstimate) -> list[Section]:
    if not estimate.singular_residuals:
        return []
    said = (
        f"The fit is singular: {'; and '.join(estimate.singular_residuals)}. This maximum lies on a boundary, where "
        "the errors take it as known. A simpler model may fit as well."
    )
    return [Section("", None, (said,))]


def _lone_terms(estimate: LikelihoodEstimate, table: pd.DataFrame) -> list[Section]:
    lone = table[table["se"].isna() & table["estimate"].notna()]
    lone = lone[~lone["term"].isin([term for terms in estimate.separated.values() for term in terms])]
    if estimate.inference.name != "robust" or lone.empty:
        return []
    said = f"No robust error for {listed(lone['term'].unique())}: one {estimate.design.unit} alone determines it."
    return [Section("", None, (said,))]


def _singularity(estimate: LikelihoodEstimate, level: str) -> tuple[str, ...]:
    layout, below = estimate.model.layout, "subjects" if level == "centre" else "residuals"
    own = [(block[0] in layout.centre_effects) == (level == "centre") for block in layout.effect_blocks]
    rank, size = (
        sum(compress(estimate.optimum.ranks, own)),
        sum(map(len, compress(layout.effect_blocks, own))),
    )
    if rank == size:
        return ()
    meaning = (
        f"{level.title()}s differ no more than their {below} explain."
        if rank == 0
        else f"{level.title()}s differ in only {rank} of the {size} ways that the model allows: "
        "some effect does not vary, or follows exactly from the others."
    )
    valid = "This is a valid maximum, and the coefficients can be used. " * estimate.optimum.converged
    return (
        f"The fit is singular: the random effects' covariance has rank {rank} of {size}. {meaning} "
        f"{valid}A smaller random part may fit as well.",
    )


def _fit_section(estimate: LikelihoodEstimate) -> Section:
    optimum = estimate.optimum
    figures = {"-2 log L": -2 * optimum.loglik, "AIC": estimate.aic, "BIC": estimate.bic}
    table = pd.DataFrame([{name: f"{value:.2f}" for name, value in figures.items()}])
    return Section("Fit", table.assign(parameters=estimate.n_parameters, converged=optimum.converged))
