"""The terms that tie a subject's visits together, such as us(visit | id) and ou(t | id): which may stand together."""

from collections.abc import Container
from dataclasses import replace

from longmix.design.expression import Column, calls, is_call
from longmix.design.formula import Formula
from longmix.design.functions import LABELLING
from longmix.design.terms import SerialTerm, group_name
from longmix.errors import FormulaError, ModelError, listed
from longmix.model.families import FAMILIES

# A random intercept adds one number to every covariance, which these structures can already do.
_WITH_INTERCEPT = {
    "cs": "(1 | {id}) alone, or {term} alone",
    "toep": "{term} alone, or ar1 beside (1 | {id})",
}


def settled(
    formulas: tuple[Formula, ...], families: tuple[str, ...], numeric: Container[str]
) -> tuple[Formula, ...]:
    """The formulas once it is known which columns are `numeric`, as that decides what us(t | id) means."""
    if not any(f.right.serial or f.right.respelled or any(f.right.by) for f in formulas):
        return formulas
    formulas = tuple(_with_lme4_terms(formula, numeric) for formula in formulas)
    for formula, family in zip(formulas, families, strict=True):
        if formula.right.serial:
            _require_normal(formula, family)
            _require_one_residual(formula)
            _require_apart_from_effects(formula)
    _require_shared_columns([term for formula in formulas for term in formula.right.serial])
    _require_shared_groups(formulas)
    return formulas


def require_effects_for_hazard(formulas: tuple[Formula, ...]) -> None:
    """A hazard needs a random term, which some covariances leave no room for. `formulas` are `settled`."""
    if any(formula.right.random for formula in formulas):
        return
    terms = [formula.right.serial[0] for formula in formulas if formula.right.serial]
    if len(terms) == len(formulas) and all(term.name in ("us", *_WITH_INTERCEPT) for term in terms):
        raise ModelError(
            f"A hazard follows the subjects' random effects, and {terms[0].call.label} leaves no room for a random "
            f"intercept. Put random terms in its place, such as (1 + t | {formulas[0].subject}), with ar1 or ou beside "
            "them if they are not enough."
        )


def respelling_notes(formulas: tuple[Formula, ...]) -> list[str]:
    typed = dict.fromkeys(call for formula in formulas for call in formula.right.respelled)
    return [
        f"{call.label} is read as in lme4, as the random term "
        f"({call.arguments[0].label.replace(' | ', ' || ' if call.function == 'diag' else ' | ')})."
        for call in typed
    ]


def _with_lme4_terms(formula: Formula, numeric: Container[str]) -> Formula:
    right = formula.right
    for term in right.serial:
        if term.over_visits and isinstance(term.along, Column) and term.along.name in numeric:
            _require_random(term, formula)
            right = right.with_random(term)
    for call in (call for call in right.respelled if call.function == "diag"):
        terms = list(calls(call))[1].arguments[0]
        if any(name not in numeric for name in terms.variables) or any(
            is_call(c, *LABELLING) for c in calls(terms)
        ):
            raise FormulaError(
                f"{call.label} takes numeric columns. For a variance at each visit, use csh(visit | id) or "
                'sigma="~ visit". For independent effects of groups, write (0 + dummy(group, "a") | id) for each.'
            )
    return replace(formula, right=right)


def _require_random(term: SerialTerm, formula: Formula) -> None:
    """On a numeric column, only a plain `us` can be lme4's."""
    name = term.along.label
    as_visits = term.call.label.replace(f"({name} |", f"(factor({name}) |", 1)
    if term.name != "us" or term.group:
        raise FormulaError(
            f"The visits of {term.call.label} must be labels, and {name} is numeric. Write {as_visits}, or for "
            f"continuous time sp_exp({name} | {formula.subject})."
        )
    fixed = (call for part in formula.right.fixed for factor in part for call in calls(factor))
    if any(call.function in LABELLING and call.children[0] == term.along for call in fixed):
        raise FormulaError(
            f"{term.call.label} is ambiguous, as {name} is numeric but a factor in the fixed part. For an "
            f"unstructured covariance over visits, write {as_visits}. For a random intercept and slope, write "
            f"({name} | {formula.subject})."
        )


def _require_normal(formula: Formula, family: str) -> None:
    if not FAMILIES[family].normal:
        raise ModelError(
            f"{formula.right.serial[0].call.label} applies to gaussian and lognormal outcomes, and {formula.name} "
            f"is {family}. Give it random terms instead, such as (1 + t | {formula.subject})."
        )


def _require_one_residual(formula: Formula) -> None:
    terms = formula.right.serial
    if len(terms) > 1 and (first := next((term for term in terms if term.replaces_residual), None)):
        other = next(term for term in terms if term is not first)
        raise ModelError(
            f"{formula.name} cannot have both {first.call.label} and {other.call.label}: {first.name} describes "
            "the whole residual. Keep one of them. Only ou, brownian and ibm can be summed."
        )
    if len({term.name for term in terms}) < len(terms):
        labels = listed(term.call.label for term in terms)
        raise ModelError(f"{formula.name} can have each kind of process once, but has {labels}.")


def _require_apart_from_effects(formula: Formula) -> None:
    term, random = formula.right.serial[0], formula.right.random
    label, subject = term.call.label, formula.subject
    if term.name == "us" and random:
        raise ModelError(
            f"The model is not identifiable: {label} already allows any covariance of a subject's visits, so "
            "nothing is left for random terms. Remove them, or put a simpler structure beside them, such as ar1."
        )
    if term.name in _WITH_INTERCEPT and any(() in part for part in random):
        raise ModelError(
            f"The model is not identifiable: {label} already holds the covariance that a random intercept adds. "
            f"Use {_WITH_INTERCEPT[term.name].format(id=subject, term=label)}."
        )


def _require_shared_columns(terms: list[SerialTerm]) -> None:
    roles = {
        "visit": [term.along for term in terms if term.over_visits],
        "time": [term.along for term in terms if not term.over_visits],
        "group": [term.group for term in terms if term.group],
    }
    for role, used in roles.items():
        if len(labels := dict.fromkeys(expression.label for expression in used)) > 1:
            raise ModelError(
                f"The terms {listed(dict.fromkeys(term.call.label for term in terms))} must share one {role} "
                f"column, but have {listed(labels)}."
            )


def _require_shared_groups(formulas: tuple[Formula, ...]) -> None:
    """Effects pair up by name across outcomes, so one grouped otherwise would silently be independent."""
    groups = [{group_name(group) for group in f.right.by if group} for f in formulas if f.right.random]
    if len(names := set().union(*groups)) > 1:
        raise ModelError(f"All gr() terms must be by one column, but they are by {listed(sorted(names))}.")
    if any(groups) and not all(groups):
        raise ModelError(f"Write gr(..., by = {names.pop()}) in every outcome's formula, or in none.")
