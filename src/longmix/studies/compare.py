"""Rank likelihood fits, only where that is valid."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.formula import parse
from longmix.design.records import Dataset
from longmix.errors import LongmixError, ModelError, listed, require_choice
from longmix.fitting.likelihood import fit_likelihood
from longmix.fitting.prepare import pose, prepare
from longmix.model.specification import Specification
from longmix.model.visits import VISIT_STRUCTURES
from longmix.results.document import Document, Section, cell_texts
from longmix.results.estimate import Estimate
from longmix.results.events.tables import hazard_table
from longmix.results.likelihood import LikelihoodEstimate
from longmix.status import working
from longmix.studies.cells import by_model, with_se
from longmix.studies.nesting import aligned, ratio_test
from longmix.studies.ranking import Ranking, differing_links, require_same_values, said_once, stacked
from longmix.studies.scale import Scale

# The paper's names: the structure, and whether the formula's random slopes stay.
PAPER_MODELS = {
    "SHRI": ("shared", False),
    "SHRIS": ("shared", True),
    "SPRI": ("separate", False),
    "SPRIS": ("separate", True),
    "RI": ("independent", False),
    "RIS": ("independent", True),
}
_SHARING = {
    "shared": "shared by all outcomes",
    "separate": "separate, and correlated across outcomes",
    "independent": "separate, and independent across outcomes",
}
_TESTS = {
    "50:50 mixture": "A test that adds one random effect, a theta or one other parameter on its boundary uses "
    "a 50:50 mixture of chi-squares.",
    "conservative": "A conservative test sets several variances, or a range, on their boundary, so its true p is "
    "usually smaller. "
    "longmix.bootstrap_test gives it.",
}


def rank_fits(estimates: Mapping[str, LikelihoodEstimate], warnings: tuple[str, ...] = ()) -> Ranking:
    require_same_values(estimates)
    estimates, refits = _on_one_scale(estimates)
    own_warnings = said_once({name: estimate.warnings for name, estimate in estimates.items()})
    warnings = (*own_warnings, *warnings, *refits, *_untested(estimates))
    if failed := [name for name, estimate in estimates.items() if not estimate.optimum.converged]:
        warnings = (f"{listed(failed)} did NOT converge, so this ranking cannot be relied on.", *warnings)
    table = pd.DataFrame(
        [_row(estimate, estimates) for estimate in estimates.values()], index=list(estimates)
    )
    table.insert(table.columns.get_loc("bic"), "delta_aic", table["aic"] - table["aic"].min())
    table = table.sort_values("aic", kind="stable").rename_axis("model")
    coefficients = stacked({name: estimate.coefficients() for name, estimate in estimates.items()})
    return Ranking(table, estimates, coefficients, _document(table, estimates, coefficients, warnings))


def for_structures(formula: str | Sequence[str], options: Mapping[str, Any]) -> Specification:
    """What the paper's six models share. Their residuals are independent, unless the options say otherwise."""
    if "structure" in options:
        raise ModelError("The six models have their own structures, so structure cannot be given.")
    return Specification.of(formula, **{"correlated_residuals": False, **options})


@working("fitting each structure")
def rank_structures(dataset: Dataset, **options: Any) -> Ranking:
    """The paper's six models. One that the data cannot identify is named and left out."""
    if len(dataset.design.outcomes) < 2:
        raise ModelError(
            "The structures differ only in how outcomes relate. Put two or more on the left of ~."
        )
    if not dataset.design.model.layout.n_effects:
        raise ModelError("The structures differ only in their random effects, and this formula has none.")
    intercepts = dataset.intercepts_only()
    has_slopes = dataset.design.outcomes != intercepts.design.outcomes
    estimates, refusals = {}, {}
    for name, (structure, slopes) in PAPER_MODELS.items():
        if has_slopes or not slopes:
            problem = pose((dataset if slopes else intercepts).restructured(structure))
            try:
                estimates[name] = fit_likelihood(problem, **options)
            except ModelError as error:
                refusals[name] = error
    if not estimates:
        raise next(iter(refusals.values()))
    left_out = (f"{name} was left out. {error}" for name, error in refusals.items())
    return rank_fits(estimates, tuple(left_out))


@working("fitting each covariance")
def rank_covariances(
    specification: Specification, data: Any, structures: Any, events: Any = None, **options: Any
) -> Ranking:
    """The model under each covariance over visits. Those that fail come last, each with its reason."""
    if isinstance(structures, str) or not pd.api.types.is_list_like(structures) or not len(structures):
        raise ModelError('structures takes a list, such as ["us", "toeph", "ar1"].')
    for name in structures:
        require_choice("covariance structure", name, VISIT_STRUCTURES)
    candidates = {name: _with_structure(specification, name) for name in structures}
    estimates, errors = {}, {}
    for name, own in candidates.items():
        try:
            if not (estimate := fit_likelihood(prepare(own, data, events), **options)).converged:
                raise ModelError("It did NOT converge: no maximum could be verified.")
            if not estimate.model.layout.residuals.covariances:
                raise ModelError(
                    "On a number, us() is a random term. For visits, write us(factor(week) | id)."
                )
            estimates[name] = estimate
        except LongmixError as error:
            errors[name] = error
    reasons = said_once({name: [str(error)] for name, error in errors.items()})
    if not estimates:
        raise type(next(iter(errors.values())))(f"No structure could be fitted. {' '.join(reasons)}")
    failed = (f"{listed(errors, most=9)} could not be fitted. The column `failure` says why.",) * bool(errors)
    ranking = rank_fits(estimates, failed)
    table = ranking.table.astype({"parameters": "Int64"}).reindex([*ranking.table.index, *errors])
    flags = {name: table[name].eq(True) for name in ("converged", "singular")}
    table = table.assign(**flags, failure=[str(errors.get(name, "")) for name in table.index])
    why = [Section("Not fitted", None, tuple(f"{name}: {error}" for name, error in errors.items()))]
    ranked, *others = ranking.document.sections
    document = Document(
        "Comparison of covariances over visits",
        ranking.document.warnings,
        (ranked, *why * bool(errors), *others),
    )
    return replace(ranking, table=table, document=document)


def _with_structure(specification: Specification, structure: str) -> Specification:
    """Beside another structure, us() is a random term, and stays."""
    texts = []
    for text in specification.formulas:
        typed = {term.name for own in parse((text,)) for term in own.right.serial if term.over_visits}
        call = rf"(`[^`]*`|\"[^\"]*\"|'[^']*')|(?<![\w.])(?:{'|'.join(typed - {'us'} or typed)})(?=\s*\()"
        texts.append(re.sub(call, lambda found: found[1] or structure, text) if typed else text)
    if not any(term.over_visits for own in parse(specification.formulas) for term in own.right.serial):
        raise ModelError(
            "The formula needs a covariance over visits, such as us(visit | id). Each structure takes its place."
        )
    return replace(specification, formulas=tuple(texts))


@working("refitting the models")
def _on_one_scale(
    estimates: Mapping[str, LikelihoodEstimate],
) -> tuple[Mapping[str, LikelihoodEstimate], list[str]]:
    """Refitted wherever their likelihoods cannot be compared as they are, and what to say of that."""
    scale, said = Scale.common_to(estimates.values()), []
    if by_reml := [name for name, estimate in estimates.items() if estimate.method != scale.method]:
        said.append(
            f"Refitted {listed(by_reml)} by ML: REML can only compare fits with the same fixed terms and families."
        )
    if fixed := [name for name, estimate in estimates.items() if estimate.quadrature != scale.quadrature]:
        said.append(
            f"Refitted {listed(fixed)} with quadrature=None: likelihoods compare only at equal accuracy."
        )
    return {name: scale.refit(estimate) for name, estimate in estimates.items()}, said


def _untested(estimates: Mapping[str, LikelihoodEstimate]) -> list[str]:
    """A missing test must not pass for a sign that the models are not nested."""
    said, held = [], {name: e for name, e in estimates.items() if e.dataset is not None}
    if bare := [name for name in estimates if name not in held]:
        said.append(f"No likelihood-ratio test for {listed(bare)}: it needs longmix.load(path, data=...).")
    if apart := [name for name, e in held.items() if not aligned(e, next(iter(held.values())))]:
        said.append(
            f"No likelihood-ratio test between {next(iter(held))} and {listed(apart)}: their rows or outcomes "
            "come in different orders. Fit them to one table, with the outcomes in one order."
        )
    return said


def _row(estimate: LikelihoodEstimate, all_fits: Mapping[str, LikelihoodEstimate]) -> dict[str, Any]:
    """A model's criteria, and its test against the largest of the models nested in it."""
    row = {
        "method": estimate.method,
        "parameters": estimate.n_parameters,
        "loglik": estimate.optimum.loglik,
        "deviance": -2 * estimate.optimum.loglik,
        "aic": estimate.aic,
        "bic": estimate.bic,
        "converged": estimate.optimum.converged,
        "singular": estimate.singular,
    }
    for name, other in sorted(all_fits.items(), key=lambda item: (-item[1].n_parameters, item[1].aic)):
        if test := ratio_test(other, estimate):
            return row | {"against": name} | test._asdict()
    return row | {"against": None, "chi2": np.nan, "df": np.nan, "p": np.nan, "test": None}


def _document(
    table: pd.DataFrame,
    estimates: Mapping[str, LikelihoodEstimate],
    coefficients: pd.DataFrame,
    warnings: tuple[str, ...],
) -> Document:
    sections = (
        *_ranking_sections(table),
        *_name_sections(estimates),
        *_effect_sections(estimates, coefficients),
        *hazard_sections(estimates),
    )
    return Document("Comparison of mixed models", warnings, sections)


def _name_sections(estimates: Mapping[str, LikelihoodEstimate]) -> Iterator[Section]:
    if estimates.keys() <= PAPER_MODELS.keys():
        rows = [
            (name, _SHARING[own], "intercepts" + " and slopes" * slopes)
            for name, (own, slopes) in PAPER_MODELS.items()
        ]
        table = pd.DataFrame(rows, columns=["model", "random effects", "of"])
        yield Section("The models", table[table["model"].isin(list(estimates))])


def _ranking_sections(table: pd.DataFrame) -> Iterator[Section]:
    named = table.reset_index().rename(columns={"deviance": "-2 log L", "aic": "AIC", "bic": "BIC"})
    criteria = named[["model", "parameters", "-2 log L", "AIC", "delta_aic", "BIC", "converged", "singular"]]
    said = f"By {table['method'].iloc[0].upper()}. Lower is better; a gap in AIC under 2 tells little."
    yield Section("Fit, best first", criteria.rename(columns={"delta_aic": "gap in AIC"}), (said,))
    if len(tests := named.dropna(subset="against")):
        shown = tests[["model", "against", "chi2", "df", "p", "test"]].astype({"df": int})
        kinds = tuple(text for kind, text in _TESTS.items() if kind in set(tests["test"]))
        yield Section("Likelihood-ratio tests", shown, kinds)


def _effect_sections(
    estimates: Mapping[str, LikelihoodEstimate], coefficients: pd.DataFrame
) -> Iterator[Section]:
    for outcome, rows in coefficients.groupby("outcome", sort=False):
        places = zip(rows["model"], rows["term"], strict=True)
        arbitrary = [term in estimates[model].separated.get(outcome, ()) for model, term in places]
        cells = by_model(rows, rows["term"], np.where(arbitrary, "separated", with_se(rows)))
        yield Section(f"Effects on {outcome}: estimate (se)", cells, differing_links(estimates, outcome))
        yield Section("Their p-values", by_model(rows, rows["term"], cell_texts(rows["p"])))


def hazard_sections(estimates: Mapping[str, Estimate]) -> Iterator[Section]:
    if tables := {name: hazard_table(own) for name, own in estimates.items() if own.design.events}:
        for event, rows in stacked(tables).groupby("event", sort=False):
            yield Section(
                f"Log hazard ratios of {event}: estimate (se)", by_model(rows, rows["term"], with_se(rows))
            )
