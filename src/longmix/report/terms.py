"""A formula's terms in a statistician's words."""

from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from math import prod

from longmix.design.expression import Call, Column, Constant, Expression, is_call
from longmix.design.formula import Formula
from longmix.design.functions import LABELLING
from longmix.design.records import Design
from longmix.design.terms import Term, group_name, term_label
from longmix.errors import listed
from longmix.results.naming import Naming

EVERY = 1000
_SPLINES = {"ns": "a natural cubic spline", "bs": "a B-spline", "tp": "a truncated power spline"}


def fixed_words(formula: Formula, naming: Naming, time: str | None) -> str:
    """What follows "The mean was modelled"."""
    by_variables: dict[frozenset[str], list[Term]] = {}
    for term in filter(None, formula.right.fixed):
        by_variables.setdefault(frozenset(_variables(term)), []).append(term)
    mains = [name for names in by_variables if len(names) == 1 for name in names]
    crossed = {names: terms for names, terms in by_variables.items() if len(names) > 1}
    core = [name for name in mains if name == time or any(name in names for names in crossed)]
    core = core if core or crossed else mains
    called = partial(_called, naming, time)
    parts, whole = list(map(called, core)), []
    for names, terms in crossed.items():
        counts = (len(by_variables.get(frozenset([name]), [()])) for name in names)
        if len(terms) >= prod(counts) and all(len(term) == len(names) for term in terms):
            whole.append(_variables(terms[0]))
        else:
            parts += [f"the term {term_label(term)}" for term in terms]
    factorial = len(whole) == 2 ** len(core) - len(core) - 1 and all(
        set(names) <= set(core) for names in whole
    )
    if whole and factorial and len(parts) == len(core):
        parts.append("their interaction" if len(whole) == 1 else "all their interactions")
    else:
        parts += [f"the interaction of {_crossing(list(map(called, names)))}" for names in whole]
    intercept = () in formula.right.fixed
    text = (
        f"as a function of {listed(parts, EVERY)}" if parts else "as a constant" if intercept else "as zero"
    )
    if adjusted := [naming(name) for name in mains if name not in core]:
        text += f", with adjustment for {listed(adjusted, EVERY)}"
    if formula.right.offsets:
        text += f", with {listed(own.label for own in formula.right.offsets)} as an offset"
    return text + ", without an intercept" * (bool(parts) and not intercept)


def shape_sentences(formulas: Sequence[Formula], naming: Naming, time: str | None) -> list[str]:
    """How the covariates entered that are neither plain labels nor straight lines."""
    factors: dict[str, dict[Expression, None]] = {}
    for factor in (factor for formula in formulas for term in formula.right.fixed for factor in term):
        if len(factor.variables) == 1:
            factors.setdefault(factor.variables[0], {})[factor] = None
    shapes = {name: _shape(naming, name, list(own), name == time) for name, own in factors.items()}
    whose = {
        name: f"time ({naming(name)})" if _called(naming, time, name) != naming(name) else naming(name)
        for name in shapes
    }
    return [f"We took {whose[name]} {shape}." for name, shape in shapes.items() if shape]


def random_words(formula: Formula, naming: Naming, time: str | None, of_centre: bool = False) -> str:
    """What follows "Each subject had", or "Each centre had"."""
    parts, right = [], formula.right
    for part, by in zip_longest(right.centre, ()) if of_centre else zip(right.random, right.by, strict=True):
        text = "a random " + listed((_effect(term, naming, time) for term in part), EVERY)
        several = len(part) > 1 or any(not isinstance(f, Column) for term in part for f in term)
        if by:
            text += f", with a separate {'covariance' if several else 'variance'} for each {naming(group_name(by))}"
        parts.append(text + ", which could correlate" * (len(part) > 1 and not by))
    return " and, independently, ".join(parts)


def zero_words(formula: Formula, naming: Naming) -> str:
    terms = listed((naming(term_label(term)) for term in formula.zeros if term), EVERY)
    share = f"whose log odds depended on {terms}" if terms else "with one probability for all visits"
    return f"we allowed for extra zeros, {share}" * bool(formula.zeros)


def _called(naming: Naming, time: str | None, name: str) -> str:
    return "time" if name == time and naming.design.variables[name].kind == "number" else naming(name)


def _variables(term: Term) -> list[str]:
    return list(dict.fromkeys(name for factor in term for name in factor.variables))


def _crossing(names: list[str]) -> str:
    return " with ".join(names) if len(names) == 2 else listed(names, EVERY)


def _effect(term: Term, naming: Naming, time: str | None) -> str:
    match term:
        case ():
            return "intercept"
        case (Column(name),):
            number = naming.design.variables[name].kind == "number"
            return f"{'slope in' if number else 'effect of'} {_called(naming, time, name)}"
        case (Call("ns" | "bs" | "tp" | "poly", (Column(name), *_)) as call,) if _is_fixed(
            call, naming.design
        ):
            return f"curve in {_called(naming, time, name)}"
    return f"coefficient of {term_label(term)}"


def _is_fixed(factor: Expression, design: Design) -> bool:
    return any(factor in term for formula in design.parsed for term in formula.right.fixed)


def _shape(naming: Naming, name: str, factors: list[Expression], is_time: bool) -> str:
    design = naming.design
    others = [factor for factor in factors if factor != Column(name)]
    linear = len(others) < len(factors)
    if not others:
        return ("as linear" if design.variables[name].kind == "number" else "as categorical") * is_time
    if all(isinstance(own, Call) and own.arguments[:1] == (Column(name),) for own in others):
        if linear and all(is_call(own, "hinge") for own in others):
            knots = sorted(knot for knot in design.hinges(name) if knot is not None)
            where = listed((naming.number(name, knot) for knot in knots), EVERY)
            return f"as a linear spline, whose slope changed at {where}"
        if len(factors) == 1 and isinstance(only := others[0], Call):
            if only.function in _SPLINES:
                knots_said = (
                    own.partition(" has ")[2] for own in design.knots if own.startswith(f"{only.label} has ")
                )
                return " with ".join([f"as {_SPLINES[only.function]}", *knots_said]).removesuffix(".")
            if only.function in LABELLING:
                return "as categorical"
            if only.label == f"log({Column(name).label})":
                return "on the log scale"
    powers = [Call("I", (Call("^", (Column(name), Constant(float(n)))),)) for n in range(2, len(factors) + 1)]
    if linear and set(others) == set(powers):
        return f"as a polynomial of degree {len(factors)}"
    return f"as {listed((own.label for own in factors), EVERY)}"
