"""Rank posteriors by how well each predicts a subject that it has not seen."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from longmix.design.formula import parse
from longmix.design.responses import resolve_families
from longmix.errors import ModelError, listed
from longmix.fitting.posterior import estimate_posterior
from longmix.io.cells import labels_of
from longmix.mcmc.criteria import total_error
from longmix.model.blocks import heavy
from longmix.model.families import FAMILIES
from longmix.model.parameters import DISTRIBUTIONS
from longmix.model.specification import formula_texts
from longmix.results import posterior_tables as tables
from longmix.results.criteria import DRAWS, MEANING, Criteria, criteria
from longmix.results.document import Document, Section
from longmix.results.estimate import Problem, Unconverged
from longmix.results.posterior import PosteriorEstimate, distribution_options
from longmix.results.subject_likelihoods import subject_ids
from longmix.studies.cells import by_model, with_se
from longmix.studies.compare import hazard_sections
from longmix.studies.ranking import Ranking, differing_links, require_same_values, said_once, stacked

# The paper's names: the distribution of the effects, and of the residuals.
PAPER_MODELS = {
    "MoNN": ("normal", "normal"),
    "MoNST": ("normal", "skew-t"),
    "MoSNSN": ("skew-normal", "skew-normal"),
    "MoSTST": ("skew-t", "skew-t"),
}
_NAMES = (
    "In a name such as MoNST, Mo is for model. Then come the distributions of the subjects' effects and of the "
    "residuals: N is normal, SN skew-normal and ST skew-t."
)
_TAILS = {
    "subject": "a subject's residuals share one weight, so a noisy subject counts for less, but a spike does not",
    "visit": "each visit has its own weight, so a single spike counts for less",
}
_SHAPES = [f"{level}_{kind}" for level in ("residual", "effect") for kind in ("scale", "skew", "df")]


def rival_distributions(formula: Any, family: Any = "gaussian") -> dict[str, dict[str, Any]]:
    """The options of the paper's four models; or, where a model has only one of the levels, of its four distributions.

    The most flexible comes last.
    """
    parsed = parse(formula_texts(formula))
    if not any(FAMILIES[name].normal for name in resolve_families(parsed, family)):
        return {f"{own} effects": {"effects": own} for own in DISTRIBUTIONS}
    effects = any(own.right.random or own.right.centre for own in parsed)
    pairs = PAPER_MODELS if effects else {f"{own} residuals": ("normal", own) for own in DISTRIBUTIONS}
    return {name: {"effects": a, "residuals": b, "tails": "subject"} for name, (a, b) in pairs.items()}


def rank_distributions(problem: Problem, **options: Any) -> Ranking:
    if "effects" in options or "residuals" in options:
        raise ModelError("The four models have their own effects and residuals, so neither can be given.")
    models = rival_distributions(problem.design.specification.formulas, problem.design.specification.family)
    estimates = {name: estimate_posterior(problem, **own | options) for name, own in models.items()}
    return rank_posteriors(estimates)


def rank_posteriors(estimates: Mapping[str, PosteriorEstimate], draws: int = DRAWS) -> Ranking:
    require_same_values(estimates)
    ids = _paired_ids(estimates)
    judged = {name: criteria(estimate, draws) for name, estimate in estimates.items()}
    table = pd.DataFrame([own.figures for own in judged.values()], index=list(judged)).rename_axis("model")
    table = table.astype({"refits": int}).assign(converged=[own.converged for own in estimates.values()])
    table = table.sort_values("elpd_loo", ascending=False, kind="stable")
    pointwise = {name: own.subjects["elpd_loo"].set_axis(ids[name]) for name, own in judged.items()}
    gaps = [pointwise[name] - pointwise[table.index[0]] for name in table.index]
    table.insert(2, "elpd_diff", [gap.sum() for gap in gaps])
    table.insert(3, "se_diff", [total_error(gap.to_numpy()) for gap in gaps])
    coefficients = stacked({name: tables.coefficients(estimate) for name, estimate in estimates.items()})
    sections = (
        *_ranking_sections(table),
        _model_section(estimates),
        *_effect_sections(estimates, coefficients),
        *hazard_sections(estimates),
        *_spread_sections(estimates),
    )
    document = Document("Comparison of Bayesian mixed models", _warnings(estimates, judged), sections)
    return Ranking(table, estimates, coefficients, document)


def _paired_ids(estimates: Mapping[str, PosteriorEstimate]) -> dict[str, list[str]]:
    """Two panels of the same rows may hold the subjects in different orders, and one may name them centre/id."""
    ids = {name: list(labels_of(subject_ids(own))) for name, own in estimates.items()}
    if len(set(map(frozenset, ids.values()))) > 1:
        for name in (name for name, own in estimates.items() if own.design.parsed[0].hierarchy.within):
            ids[name] = [text.rpartition("/")[2] for text in ids[name]]
    if len({tuple(sorted(own)) for own in ids.values()}) > 1 or any(
        len(set(own)) < len(own) for own in ids.values()
    ):
        raise ModelError(
            f"{listed(map(repr, estimates))} cannot be compared: they divide the rows into different subjects, so they "
            "predict different things. If ids repeat across centres, give each subject an id of their own."
        )
    return ids


def _warnings(estimates: Mapping[str, PosteriorEstimate], judged: Mapping[str, Criteria]) -> tuple[str, ...]:
    said = said_once({name: (*own.warnings, *judged[name].warnings) for name, own in estimates.items()})
    return tuple(sorted(said, key=lambda text: not isinstance(text, Unconverged)))


def _ranking_sections(table: pd.DataFrame) -> list[Section]:
    best, others = table.index[0], table.iloc[1:]
    close = others.index[-others["elpd_diff"] < (2 * others["se_diff"]).clip(lower=4)]
    verdict = (
        f"{best} predicts new subjects best, but not clearly better than {listed(close, word='or')}: the gap is "
        "under 4, or under twice its standard error."
        if len(close)
        else f"{best} predicts new subjects best, by more than twice the standard error of each gap."
    )
    main = table[
        [
            "elpd_loo",
            "elpd_diff",
            "se_diff",
            "p_loo",
            "monte_carlo_error",
            "max_pareto_k",
            "refits",
            "converged",
        ]
    ]
    more = table[["waic", "dic", "conditional_dic"]].set_axis(["WAIC", "DIC", "conditional DIC"], axis=1)
    return [
        Section("Prediction of new subjects, best first", main.round(2).reset_index(), (verdict,)),
        Section("Other criteria", more.round(1).reset_index(), MEANING),
    ]


def _model_section(estimates: Mapping[str, PosteriorEstimate]) -> Section:
    models = [estimate.model for estimate in estimates.values()]
    tails = [own.tails if heavy(own.residuals) else "" for own in models]
    residuals = [distribution_options(own).get("residuals", "") for own in models]
    columns = {"effects": [own.effects for own in models], "residuals": residuals}
    said = [_NAMES] * bool(PAPER_MODELS.keys() & estimates.keys())
    said += [f'With tails="{own}", {_TAILS[own]}.' for own in dict.fromkeys(filter(None, tails))]
    return Section(
        "The models", pd.DataFrame({"model": list(estimates), **columns, "tails": tails}), tuple(said)
    )


def _effect_sections(estimates: Mapping[str, PosteriorEstimate], coefficients: pd.DataFrame) -> list[Section]:
    sections, levels = [], listed(dict.fromkeys(own.confidence for own in estimates.values()))
    for outcome, rows in coefficients.dropna(subset="estimate").groupby("outcome", sort=False):
        means = by_model(rows, rows["term"], with_se(rows))
        intervals = rows["lower"].map("{:.4g} to ".format) + rows["upper"].map("{:.4g}".format)
        sections += [
            Section(f"Effects on {outcome}: mean (SD)", means, differing_links(estimates, outcome)),
            Section(f"Their {levels} intervals", by_model(rows, rows["term"], intervals)),
        ]
    return sections


def _spread_sections(estimates: Mapping[str, PosteriorEstimate]) -> list[Section]:
    every = stacked({name: tables.parameters(estimate) for name, estimate in estimates.items()})
    shapes = pd.concat([every[every["parameter"] == kind] for kind in _SHAPES])
    names = shapes["parameter"].str.replace("_", " ") + ": " + shapes["label"]
    implied = stacked({name: estimate.variances() for name, estimate in estimates.items()})
    own = implied[implied["kind"] == "variance"]
    levels = (own["level"] + " SD: " + own["outcome"] + " " + own["term"]).str.strip()
    links = [
        text
        for outcome in next(iter(estimates.values())).names
        for text in differing_links(estimates, outcome)
    ]
    said = ("A smaller scale is no sign of better fit.", *(links or ["Compare these SDs instead."]))
    return [
        Section("Scales, skews and tails: mean (SD)", by_model(shapes, names, with_se(shapes))),
        Section("The SDs that they imply", by_model(own, levels, own["estimate"] ** 0.5), said),
    ]
