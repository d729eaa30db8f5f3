"""What a summary adds for outcomes that are not normal."""

import pandas as pd

from longmix.errors import listed
from longmix.model.families import Family
from longmix.results.document import Section
from longmix.results.family_tables import thresholds, zero_table
from longmix.results.likelihood import LikelihoodEstimate


def integration_words(estimate: LikelihoodEstimate) -> tuple[str, ...]:
    if (integration := estimate.integration) is None:
        return ()
    said = f"The random effects were integrated out by {integration.words}."
    if estimate.design.centre and integration.asked == 1:
        said += " It is taken at the joint mode of each centre's effects and its subjects'."
    elif estimate.design.centre:
        said += " That was done at each node of an adaptive rule for the centre's effects."
    if integration.error is not None:
        error = f"{integration.error:.2g}" if integration.error >= 0.01 else "under 0.01"
        return (f"{said} The error of that is estimated at {error} standard errors.",)
    if not integration.rule.grid:
        said += f" A grid of {integration.asked} points in each would be too large."
    return (f"{said} The order was set by hand; leave quadrature out to have its accuracy checked.",)


def separation_sections(estimate: LikelihoodEstimate) -> list[Section]:
    return [
        Section(
            "", None, (f"No finite estimate for {listed(terms)} in {name}: see the warning on separation.",)
        )
        for name, terms in estimate.separated.items()
    ]


def family_sections(estimate: LikelihoodEstimate) -> list[Section]:
    """The thresholds and the extra zeros, where there are any."""
    robust = ("These errors are model-based, not robust.",) * (estimate.inference.name == "robust")
    families, sections = estimate.model.families, []
    if any(family.ordinal for family in families):
        sections.append(threshold_section(thresholds(estimate, estimate.optimum), *robust))
    if any(family.inflated for family in families):
        table = zero_table(estimate, estimate.optimum)
        table = table if table["note"].any() else table.drop(columns="note")
        sections.append(Section("Extra zeros (log odds)", table, robust))
    return sections


def threshold_section(table: pd.DataFrame, *more: str) -> Section:
    said = "The log odds of lying at or below a level are its threshold, less the effects above."
    return Section("Thresholds", table, (said, *more))


def family_words(family: Family) -> list[str]:
    """What the coefficients are effects on, where that needs saying."""
    if family.ordinal:
        return ["The odds are those of a higher level, and the ratio is the same at every threshold."]
    return ["These are effects on the counts that are not extra zeros."] * family.inflated


def scope_words(family: Family) -> str:
    """Whether the effects are subject-specific or population-averaged."""
    if family.link == "logit":
        return (
            "Effects are subject-specific: they compare subjects, or visits, with the same random effects. "
            "Population-averaged odds ratios lie nearer to 1; the mean column of predict averages over subjects."
        )
    return (
        "Effects are subject-specific. Those of a variable with no random slope are also population-averaged."
    )
