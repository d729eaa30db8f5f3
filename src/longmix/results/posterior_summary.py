"""A posterior in words and tables, and as JSON."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from longmix.errors import listed
from longmix.model.blocks import heavy
from longmix.results import posterior_tables as tables
from longmix.results.centres import centre_effects
from longmix.results.document import Document, Section
from longmix.results.events.summary import event_record, event_sections, event_title
from longmix.results.generalised_summary import threshold_section
from longmix.results.posterior import PosteriorEstimate, distribution_options
from longmix.results.predictive import REPLICATES, SHAPES, predictive_checks
from longmix.results.record import common_record
from longmix.results.residual_summary import centre_words, process_section, residual_words, spread_section
from longmix.results.sections import coefficient_sections, data_section, level_sections, model_section, title

_SHAPES = {"scale": "scale", "skew": "skew", "df": "degrees of freedom"}


def summary(estimate: PosteriorEstimate) -> Document:
    variances = estimate.variances()
    residuals, ordinal = estimate.model.layout.residuals, not estimate.reported.all()
    sections = [
        model_section(estimate, *residual_words(estimate), *_distributions(estimate)),
        data_section(estimate),
        *_coefficient_sections(estimate),
        *([threshold_section(tables.thresholds(estimate))] if ordinal else ()),
        *event_sections(estimate),
        *level_sections(estimate, variances, "centre"),
        *level_sections(estimate, variances, "subject"),
        *level_sections(estimate, variances, "residual", *centre_words(estimate)),
        *([process_section(estimate, variances)] if residuals.processes else ()),
        *([spread_section(estimate, tables.spread(estimate))] if residuals.spreads else ()),
        *_shape_sections(estimate),
        *_outlier_sections(estimate),
        _check_section(estimate),
        _prior_section(estimate),
        _run_section(estimate),
    ]
    heading = event_title(estimate) or title(estimate, "Bayesian mixed model")
    return Document(heading, estimate.warnings, tuple(sections))


def record(estimate: PosteriorEstimate) -> dict[str, Any]:
    """Everything that `--json` prints."""
    model = estimate.model
    return common_record(estimate, tables.coefficients(estimate)) | {
        **dict.fromkeys(("effects", "residuals", "tails")) | distribution_options(model),
        "run": asdict(estimate.draws.run),
        "parameters": tables.parameters(estimate),
        "variances": estimate.variances(),
        "diagnostics": estimate.chain_diagnostics(),
        "checks": predictive_checks(estimate),
        "priors": estimate.prior_table(),
        **({"spread": tables.spread(estimate)} if model.layout.residuals.spreads else {}),
        **({} if estimate.reported.all() else {"thresholds": tables.thresholds(estimate)}),
        **event_record(estimate),
        **({"centre_effects": centre_effects(estimate)} if estimate.design.centre else {}),
    }


def _distributions(estimate: PosteriorEstimate) -> tuple[str, ...]:
    model, level = estimate.model, estimate.confidence
    whose = "Centres' and subjects'" if estimate.design.centre else "Subjects'"
    levels = [f"{whose} effects are {model.effects}"] * bool(model.layout.n_effects)
    if normal := [estimate.names[k] for k in sorted(model.layout.residuals.outcomes)]:
        owners = f" of {listed(normal, most=20)}" * (normal != estimate.names)
        levels.append(f"{'r' if levels else 'R'}esiduals{owners} are {model.residuals}")
    said = ", and ".join(levels) + "."
    if heavy(model.residuals):
        said += f" An unusual {model.tails} is given less weight."
    return (
        said,
        f"Each {level} interval holds the true value with {level} probability, given the model and the priors.",
    )


def _coefficient_sections(estimate: PosteriorEstimate) -> list[Section]:
    table = tables.coefficients(estimate)
    said = "estimate is the posterior mean of the effect on the mean, and se its posterior SD."
    if not all(family.normal for family in estimate.model.families):
        said = said.replace(" on the mean", "")
    if "location" in table:
        said += " location leaves the skew uncentred, and cannot be compared between models."
    return [*coefficient_sections(estimate, table), Section("", None, (said,))]


def _shape_sections(estimate: PosteriorEstimate) -> list[Section]:
    blocks, table = estimate.blocks, tables.parameters(estimate)
    kinds = {block.kind for block in blocks}
    not_normal = {block.level for block in blocks if block.kind in ("skew", "df")}
    shown = [
        table[table["parameter"] == block.name].assign(
            parameter=f"{block.name.partition('_')[0]} {_SHAPES[block.kind]}"
        )
        for block in blocks
        if block.level in not_normal and block.kind in _SHAPES
    ]
    if not shown:
        return []
    said = [
        "A scale is only part of the spread, so a smaller one is no sign of better fit. Compare the SDs above."
    ]
    if "skew" in kinds:
        said.append("A positive skew means a long tail of high values, and a negative one of low values.")
    if "df" in kinds:
        said.append(
            "Under about 10 degrees of freedom the tails are heavy; over 30 they are close to normal."
        )
    return [Section("Skew and tails", pd.concat(shown).drop(columns=["se", "median"]), (" ".join(said),))]


def _outlier_sections(estimate: PosteriorEstimate) -> list[Section]:
    said = []
    for level, label, unit, number, total, least in tables.outliers(estimate):
        what = f"residuals of {label}" if level == "residuals" else f"departure from the population ({label})"
        said.append(
            f"{number:,} of {total:,} {unit} count for less than half an ordinary one, "
            f"because of their {what}. The smallest weight is {least:.2g}."
        )
    return [Section("Outliers", None, tuple(said))] if said else []


def _check_section(estimate: PosteriorEstimate) -> Section:
    table = predictive_checks(estimate)
    missed = table[(table["share_above"] - 0.5).abs() > 0.49]
    said = [
        f"The data against {REPLICATES} cohorts drawn from the model; 95% of them lie from lower to upper."
    ]
    if len(missed):
        names = "the " + missed["statistic"] + " of " + missed["outcome"] + " " + missed["part"]
        said.append(f"The model does not reproduce {listed(names)}: the data lie beyond 99% of the cohorts.")
    of_effects = table["statistic"].isin(SHAPES) & (table["part"] != "residuals")
    shown = table[~of_effects | table.index.isin(missed.index)]
    if of_effects.any() and not of_effects[missed.index].any():
        said.append("The subjects' effects pass the same checks.")
    return Section(
        "Does the model reproduce the data's shape?", shown.drop(columns="share_above"), tuple(said)
    )


def _prior_section(estimate: PosteriorEstimate) -> Section:
    table = estimate.prior_table()
    notes = tuple(dict.fromkeys(prior.note for prior in estimate.priors if prior.note))
    return Section("Priors", table.drop(columns="note", errors="ignore"), notes)


def _run_section(estimate: PosteriorEstimate) -> Section:
    run, table = estimate.draws.run, estimate.convergence
    figures = {
        "converged": estimate.converged,
        "rhat": table["rhat"].max(),
        "ess_bulk": table["ess_bulk"].min(),
        "ess_tail": table["ess_tail"].min(),
    }
    said = (
        f"The worst of {len(table)} parameters. Chains: {run.chains}, each of {run.draws:,} draws after "
        f"{run.warmup:,} sweeps of warm-up. Thinning: {run.thin}. Seed: {run.seed}."
    )
    return Section("Sampling", pd.DataFrame([figures]), (said,))
