"""The sections of a summary that both kinds of result share: the model, the data, coefficients and variances."""

import numpy as np
import pandas as pd

from longmix.design.residuals import residual_sentences
from longmix.errors import listed
from longmix.numerics.arrays import Floats
from longmix.results.document import Section
from longmix.results.estimate import Problem
from longmix.results.generalised_summary import family_words, scope_words
from longmix.results.hypotheses import ratios
from longmix.results.variances import variance_rows

_STRUCTURES = {
    "separate": "Each outcome has its own random effects, correlated across outcomes.",
    "shared": "One set of random effects is shared by all outcomes, and moves them all alike.",
    "scaled": "One set of random effects is shared by all outcomes, each with its own loading.",
    "independent": "Each outcome has its own random effects, uncorrelated across outcomes.",
}
_SCALES = {"gaussian": "modelled as recorded", "lognormal": "modelled as logarithms"}


def title(problem: Problem, kind: str = "mixed model") -> str:
    words = f"joint {kind}" if len(problem.names) > 1 else kind
    return f"{words[0].upper()}{words[1:]} of {listed(problem.names, most=20)}"


def model_section(problem: Problem, *more: str) -> Section:
    design, layout = problem.design, problem.model.layout
    said = [
        *design.specification.formulas,
        *(["The random part is reduced to an intercept."] * design.intercepts_only),
    ]
    families: dict[str, list[str]] = {}
    for outcome, formula in zip(design.outcomes, design.parsed, strict=True):
        name = outcome.family
        name = name if problem.model.residuals == "normal" else _SCALES.get(name, name)
        name += " with extra zeros" * bool(formula.zeros)
        families.setdefault(name, []).append(outcome.name)
    said.append(" ".join(f"{name.capitalize()}: {listed(own, most=20)}." for name, own in families.items()))
    if len(design.outcomes) > 1 and layout.n_effects:
        said.append(_STRUCTURES[layout.structure])
    if len(layout.residuals.outcomes) > 1:
        tied = "correlated" if layout.residuals.correlated else "independent"
        tying = [problem.names[k] for k in sorted(layout.residuals.outcomes)]
        whose = listed(tying, most=20) if any(f.powered for f in problem.model.families) else "outcomes"
        said.append(f"Residuals of {whose} measured at one visit are {tied}.")
    return Section(
        "Model", paragraphs=(*said, *residual_sentences(design.specification), *design.knots, *more)
    )


def data_section(problem: Problem) -> Section:
    return Section("Data", paragraphs=(*problem.usage.sentences(), *problem.notes))


def coefficient_sections(problem: Problem, coefficients: pd.DataFrame) -> list[Section]:
    sections = []
    for outcome, family in zip(problem.design.outcomes, problem.model.families, strict=True):
        table = coefficients[coefficients["outcome"] == outcome.name].reset_index(drop=True)
        heading, said = f"Effects on {outcome.name}", []
        if family.ratio:
            table = _with_ratios(problem, table)
            heading += f" ({family.link} scale)"
            said.append(f"ratio is exp(estimate), the {family.ratio} per unit of the term.")
            if (table["term"] == "(Intercept)").any():
                said[-1] += (
                    f" For the intercept it is the baseline {'odds' if family.link == 'logit' else 'level'}."
                )
        said += family_words(family)
        if not (family.normal or family.powered):
            said.append(scope_words(family))
        kept = problem.aliasing.kept[problem.reported][coefficients["outcome"] == outcome.name]
        for why, blank in (("Not estimable", ~kept), ("Withheld", kept & table["estimate"].isna())):
            said += [f"{why}: {listed(table['term'][blank])}."] if blank.any() else []
        sections.append(Section(heading, table.drop(columns="outcome"), tuple(said)))
    if problem.design.knots:
        said = ["A spline's coefficients depend on its basis. Read its curve and slopes."]
        sections.append(Section("", None, tuple(said)))
    return sections


def _with_ratios(problem: Problem, table: pd.DataFrame) -> pd.DataFrame:
    """The ratio beside its limits, and before the tests or diagnostics. A separated term's is arbitrary."""
    own = ratios(problem, table)
    table = table.assign(lower=own["lower"], upper=own["upper"])
    table.insert(table.columns.get_loc("lower"), "ratio", own["ratio"].where(table["se"].notna()))
    return table.rename(columns={"lower": "ratio_lower", "upper": "ratio_upper"})


def level_sections(problem: Problem, variances: pd.DataFrame, level: str, *said: str) -> list[Section]:
    """The SDs, correlations and other rows of one level of a table of variances."""
    table = variances.join(pd.DataFrame(variance_rows(problem))[["a", "b"]])
    own = table[(table["level"] == level) & (table["a"] >= 0)]
    where = "within subjects" if level == "residual" else f"between {level}s"
    spreads, correlations = own[own["kind"] == "variance"], own[own["kind"] == "correlation"]
    sections = []
    if len(spreads):
        sds = np.sqrt(spreads[["estimate", "lower", "upper"]]).rename(columns={"estimate": "sd"})
        labels = spreads[["outcome"] if level == "residual" else ["outcome", "term"]]
        sections.append(Section(f"Variation {where}", labels.join(sds), said))
    if len(correlations):
        matrix = np.full((own["a"].max() + 1,) * 2, np.nan)
        matrix[correlations["b"], correlations["a"]] = correlations["estimate"]
        names = (spreads["outcome"] + " " + spreads["term"]).str.strip().tolist()
        matrix = matrix[np.ix_(spreads["a"], spreads["a"])]
        sections.append(_correlation_section(f"Correlations {where}", names, matrix))
    if len(others := own[~own["kind"].isin(["variance", "covariance", "correlation"])]):
        heading = "Loadings on the shared effects" if level == "subject" else "Dispersion"
        sections.append(Section(heading, others[["outcome", "kind", "estimate", "lower", "upper"]]))
    return sections


def _correlation_section(heading: str, labels: list[str], correlations: Floats) -> Section:
    """The lower triangle, with numbered columns so that it stays narrow. NaN is left blank."""
    below = np.where(np.tri(len(labels), k=-1, dtype=bool), correlations.round(2) + 0.0, np.nan)
    table = pd.DataFrame(below[:, :-1], columns=[f"({j + 1})" for j in range(len(labels) - 1)])
    table.insert(0, "", [f"({j + 1}) {label}" for j, label in enumerate(labels)])
    return Section(heading, table)
