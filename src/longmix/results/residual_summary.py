"""What a summary says of covariances over visits, processes and the spread."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from longmix.design.terms import group_name, term_label
from longmix.errors import listed
from longmix.results.document import Section
from longmix.results.estimate import Problem
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.residual_tables import VisitMatrix, powered_names, spread, visit_matrices

_LIMITS = ["estimate", "lower", "upper"]
_AT_CENTRE = "Residual SDs are those where each column of sigma is at its mean."
_POWER = (
    "sigma is the SD at a level of 1. A power of 0 is a constant SD, and 1 is a constant coefficient of variation. "
    "Tests and intervals are Wald's."
)


def residual_words(problem: Problem, past: bool = False, named: Callable[[str], str] = str) -> list[str]:
    """For the summary's model, or in the `past` tense for a paper's methods."""
    residuals, said = problem.model.layout.residuals, []
    is_, are = ("was", "were") if past else ("is", "are")
    for formula in problem.design.parsed:
        whose = "the residuals" if past and len(problem.names) == 1 else f"{named(formula.name)}'s residuals"
        for term in formula.right.serial:
            by = f", with its own parameters for each {named(group_name(term.group))}" if term.group else ""
            if term.over_visits:
                words = next(own.words for own in residuals.covariances if own.structure == term.name)
                said.append(f"The covariance of {whose} over {named(term.along.label)} {is_} {words}{by}.")
            elif term.replaces_residual:
                said.append(f"The correlation of {whose} {is_} exponential in {named(term.along.label)}{by}.")
            else:
                words = next(own.kind.words for own in residuals.processes if own.name == term.name)
                said.append(
                    f"Part of the true level of {named(formula.name)} {is_} {words} in {named(term.along.label)}{by}."
                )
    for own in residuals.spreads:
        name = problem.names[own.outcome]
        terms = (term_label(term) for term in problem.design.parsed[own.outcome].residual.spread if term)
        said.append(
            f"The residual SD of {named(name)} depended on {listed(map(named, terms), most=20)}, "
            "through a log-linear model."
            if past
            else f"The log residual SD of {name} is linear in {listed(own.columns, most=20)}."
        )
    powered = powered_names(problem)
    said += [f"The residual SD of {named(name)} {is_} sigma |true level|^power." for name in powered]
    if len(problem.names) > 1:
        if apart := [
            name for k, name in enumerate(problem.names) if residuals.replacing(k) or name in powered
        ]:
            said.append(
                f"Residuals of {listed(apart, most=20)} {are} independent of those of other outcomes."
            )
        if any(not own.kind.residual for own in residuals.processes):
            said.append(f"Processes of different outcomes {are} independent.")
    return said


def centre_words(problem: Problem) -> tuple[str, ...]:
    """For a table of residual SDs."""
    return (_AT_CENTRE,) * bool(problem.model.layout.residuals.spreads)


def process_words(problem: Problem) -> list[str]:
    """What the processes' parameters mean."""
    processes = problem.model.layout.residuals.processes
    return list(dict.fromkeys(f"Under {own.name}, {own.kind.meaning}." for own in processes))


def boundary_words(rows: pd.DataFrame) -> tuple[str, ...]:
    """Of some rows of a table of variances: those that have no interval, and why."""
    noted = rows[(rows["note"] != "") & (rows["kind"] != "covariance")]
    pairs = (noted["term"] + (" and " + noted["other_term"]).where(noted["other_term"] != "", "")).where(
        noted["term"] != "", noted["outcome"]
    )
    names = "the " + noted["kind"] + " (" + pairs + ")"
    return tuple(
        f"No interval for {listed(own)}: {note}." for note, own in names.groupby(noted["note"], sort=False)
    )


def residual_sections(estimate: LikelihoodEstimate, variances: pd.DataFrame) -> Iterator[Section]:
    residuals, visits = estimate.model.layout.residuals, variances[variances["level"] == "visit"]
    for matrix in visit_matrices(estimate, estimate.point):
        rows = visits[visits["outcome"] == matrix.outcome]
        groups = matrix.term.groups or ("",)
        # Within each kind, the groups follow each other, with as many rows each.
        kinds = rows.groupby("kind")["kind"]
        own = rows[kinds.cumcount() * len(groups) // kinds.transform("size") == groups.index(matrix.group)]
        yield from _visit_sections(matrix, own, centre_words(estimate))
    if residuals.processes:
        yield process_section(
            estimate, variances, *boundary_words(variances[variances["level"] == "process"])
        )
    if residuals.spreads:
        table = spread(estimate)
        bounds = boundary_words(variances[variances["level"] == "spread"])
        yield spread_section(estimate, table, " Tests and intervals are Wald's.", *bounds)
    if powered := powered_names(estimate):
        table = spread(estimate)
        table = table[table["outcome"].isin(powered)].drop(columns="se")
        sigma = table["term"] != "power"
        table.loc[sigma, _LIMITS], table.loc[sigma, "term"] = np.exp(table.loc[sigma, _LIMITS]), "sigma"
        yield Section("Residual SD: sigma |true level|^power", table, (_POWER,))


def process_section(problem: Problem, variances: pd.DataFrame, *more: str) -> Section:
    processes, rows = problem.model.layout.residuals.processes, variances[variances["level"] == "process"]
    said = process_words(problem)
    said += centre_words(problem) * any(own.kind.residual for own in processes)
    return Section("Processes in time", rows[["outcome", "term"]].join(_as_sds(rows)), (*said, *more))


def spread_section(problem: Problem, table: pd.DataFrame, inference: str = "", *more: str) -> Section:
    spreads = problem.model.layout.residuals.spreads
    pairs = (pair for own in spreads for pair in zip(own.columns, own.centre, strict=True))
    centres = listed((f"{name} {value:.4g}" for name, value in pairs), most=20)
    text = (
        "exp(estimate) is the ratio of SDs per unit of a term. An intercept is the log SD where every column "
        f"is 0. The SDs above are at the columns' means: {centres}.{inference}"
    )
    table = table[table["outcome"].isin([problem.names[own.outcome] for own in spreads])]
    return Section("Log of the residual SD", table, (text, *more))


def _visit_sections(matrix: VisitMatrix, rows: pd.DataFrame, said: tuple[str, ...]) -> Iterator[Section]:
    term, size = matrix.term, len(matrix.term.visits)
    sds = np.sqrt(rows[rows["kind"] == "variance"][_LIMITS].to_numpy()) * np.ones((size, 1))
    below = np.where(np.tri(size, k=-1, dtype=bool), matrix.correlation.round(2) + 0.0, np.nan)
    numbers = [f"({j + 1})" for j in range(size)]
    table = pd.DataFrame(np.hstack([sds, below[:, :-1]]), columns=["sd", "lower", "upper", *numbers[:-1]])
    table.insert(0, "", [f"{number} {visit}" for number, visit in zip(numbers, term.visits, strict=True)])
    legend = f"{term.words[0].upper()}{term.words[1:]}. "
    legend += "Each row has a visit's SD and its correlations with the earlier visits."
    yield Section(f"Covariance over visits: {matrix.whose}", table, (legend, *said, *boundary_words(rows)))
    if term.pattern:
        own = rows[rows["kind"] == "correlation"]
        yield Section("", own[["term", *_LIMITS]].rename(columns={"term": "correlation"}))


def _as_sds(rows: pd.DataFrame) -> pd.DataFrame:
    variance = rows["kind"] == "variance"
    figures = rows[_LIMITS].pow(np.where(variance, 0.5, 1.0), axis=0)
    return rows[["kind"]].mask(variance, "sd", axis=0).join(figures)
