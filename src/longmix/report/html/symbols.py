"""The model in symbols. Markup.format escapes the names that go into it."""

from collections.abc import Iterator
from itertools import count

from markupsafe import Markup

from longmix.design.effects import of_centre
from longmix.design.formula import Formula
from longmix.design.records import Outcome
from longmix.design.terms import SerialTerm, Term, term_label
from longmix.errors import printable
from longmix.model.blocks import heavy, skewed
from longmix.model.families import Family
from longmix.model.residuals import Spread
from longmix.report.html.page import Equations
from longmix.results.estimate import Problem

_LINKS = {"identity": "", "log": "log ", "logit": "logit "}
_RHO = "<var>&rho;</var>"
_EXPONENTIAL = "exp(&minus;|{j} &minus; {k}| / <var>r</var><sub>{group}</sub>)"
# What multiplies the variance. {j} and {k} are the two times.
_ANY = _RHO + "<sub>{g}jk</sub>"
_CORRELATIONS = {
    "cs": _RHO + "<sub>{group}</sub> for j ≠ k",
    "ar1": _RHO + "<sub>{group}</sub><sup>|j &minus; k|</sup>",
    "toep": _RHO + "<sub>{g}|j &minus; k|</sub>",
    "ad": f"{_RHO}<sub>{{g}}j</sub> {_RHO}<sub>{{g}}j+1</sub> ⋯ {_RHO}<sub>{{g}}k&minus;1</sub> for j &lt; k",
    "sp_exp": _EXPONENTIAL,
    "ou": _EXPONENTIAL,
    "brownian": "min({j}, {k})",
    "ibm": "{j}<sup>2</sup> (3 {k} &minus; {j}) / 6 for j ≤ k",
}


def equations(problem: Problem) -> Equations:
    model, several = problem.model, len(problem.names) > 1
    lines = [line for k in range(len(problem.names)) for line in _outcome(problem, k, str(k + 1) * several)]
    if model.layout.n_effects:
        lines.append(_level("b", "i", model.effects, _symbol("G"), "i"))
    if not model.layout.residuals.plain:
        lines += [
            line for k in range(len(problem.names)) for line in _serial(problem, k, str(k + 1) * several)
        ]
    if model.layout.residuals.blocks:
        weights = problem.design.specification.weights if model.residuals == "normal" else None
        matrix = _symbol("R") + (" / " + _code(weights) + Markup("<sub>ij</sub>") if weights else "")
        lines.append(_level("e", "ij", model.residuals, matrix, "ij" if model.tails == "visit" else "i"))
    return Equations((*lines, *_hazards(problem)), Markup(" ").join(_legend(problem)))


def _hazards(problem: Problem) -> Iterator[Markup]:
    events = problem.design.events
    for c, event in enumerate(events, 1):
        tag = f"{c}," * (len(events) > 1)
        parts = [Markup("log {}(<var>t</var>)").format(_symbol("h", f"{tag}0"))]
        parts += [_times(_symbol("ψ", f"{tag}{j}"), column) for j, column in enumerate(event.columns, 1)]
        total = Markup(" + ").join(Markup("<span>{}</span>").format(part) for part in parts)
        yield Markup("log hazard of {}<sub>i</sub>(<var>t</var>) = {}").format(_code(event.name), total)


def _symbol(letter: str, index: str = "") -> Markup:
    return Markup("<var>{}</var><sub>{}</sub>").format(letter, index)


def _code(name: str) -> Markup:
    return Markup("<code>{}</code>").format(printable(name))


def _outcome(problem: Problem, k: int, tag: str) -> list[Markup]:
    outcome, family = problem.design.outcomes[k], problem.model.families[k]
    formula, index = problem.design.parsed[k], f"{tag},ij" if tag else "ij"
    y = _code(outcome.name) + Markup("<sub>ij</sub>")
    parts = [
        *_fixed(outcome, formula, tag)[family.ordinal :],
        *_random(problem, k, tag),
        *(_process(term, tag, "j") for term in formula.right.serial if not term.replaces_residual),
        *[_residual(problem, k, index)] * family.normal,
    ]
    total = Markup(" + ").join(Markup("<span>{}</span>").format(part) for part in parts)
    if family.ordinal:
        threshold = _symbol("θ", f"{tag},l".lstrip(","))
        return [Markup("logit P({} ≤ <var>l</var>) = {} &minus; ({})").format(y, threshold, total)]
    line = Markup("{}{} = {}").format(_LINKS[family.link], y if family.normal else _symbol("μ", index), total)
    if family.normal:
        return [line]
    around = _around(y, family, formula, index, tag)
    if not family.inflated:
        return [around, line]
    share, terms = _symbol("π", index), enumerate(family.further_terms)
    odds = (
        _times(_symbol("\N{GREEK SMALL LETTER ALPHA}", f"{tag},{j}".lstrip(",")), term) for j, term in terms
    )
    zeros = Markup("logit {} = {}").format(share, Markup(" + ").join(odds))
    return [around + Markup("; or an extra zero, with probability {}").format(share), line, zeros]


def _residual(problem: Problem, k: int, index: str) -> Markup:
    """A weight divides a normal residual's variance. Any other it scales whole, with its skew."""
    residual, weights = _symbol("e", index), problem.design.specification.weights
    if weights and problem.model.residuals != "normal":
        residual += Markup(" / √{}<sub>ij</sub>").format(_code(weights))
    return _symbol("s", index) + " " + residual if _spread(problem, k) else residual


def _around(y: Markup, family: Family, formula: Formula, index: str, tag: str) -> Markup:
    trials = _symbol("n", index) if formula.name.startswith("cbind(") else "1"
    names = {"n": trials, "mu": _symbol("μ", index), "own": _symbol(family.symbol, tag)}
    weights = formula.residual.weights
    weight = Markup(" / √{}<sub>ij</sub>").format(_code(weights.name)) if weights else ""
    return y + " ~ " + Markup(family.notation).format(power=_symbol("p", tag), weight=weight, **names)


def _fixed(outcome: Outcome, formula: Formula, tag: str) -> list[Markup]:
    numbers = count(0 if "(Intercept)" in outcome.terms else 1)
    parts = [
        _times(
            _symbol("β", f"{tag},{next(numbers)}".lstrip(",")),
            _column(outcome, term, places),
            len(places) > 1,
        )
        for term in formula.right.fixed
        if (places := outcome.terms.get(term_label(term)))
    ]
    return parts + [_code(offset.label) for offset in formula.right.offsets]


def _column(outcome: Outcome, term: Term, places: tuple[int, ...]) -> str:
    return term_label(term) if len(places) > 1 else outcome.fixed[places[0]]


def _times(coefficient: Markup, column: str, vector: bool = False) -> Markup:
    if column == "(Intercept)":
        return coefficient
    return coefficient + (Markup("<sup>T</sup> ") if vector else " ") + _code(column)


def _random(problem: Problem, k: int, tag: str) -> list[Markup]:
    """Effects are numbered as entries of b, so that those which outcomes share have one name."""
    layout, columns = problem.model.layout, sum(problem.design.outcomes[k].random, ())
    loading = _symbol("λ", tag) + " " if layout.scaled else Markup()
    pairs = zip(layout.coordinates[k], columns, strict=True)
    ending = of_centre(problem.design.centre)
    return [
        loading
        + _times(
            _symbol("b", f"{entry + 1},{'c(i)' if layout.of_centre[entry] else 'i'}"),
            column.removesuffix(ending),
        )
        for entry, column in pairs
    ]


def _spread(problem: Problem, k: int) -> Spread | None:
    return next((own for own in problem.model.layout.residuals.spreads if own.outcome == k), None)


def _process(term: SerialTerm, tag: str, visit: str) -> Markup:
    return Markup("<var>W</var><sup>{}</sup><sub>{}</sub>").format(term.name, f"{tag},i{visit}".lstrip(","))


def _serial(problem: Problem, k: int, tag: str) -> list[Markup]:
    """The covariance of each term at visits j and k, and the model of the spread."""
    lines, weights = [], problem.design.specification.weights
    for term in problem.design.parsed[k].right.serial:
        pair = [
            _symbol("e", f"{tag},i{visit}".lstrip(","))
            if term.replaces_residual
            else _process(term, tag, visit)
            for visit in "jk"
        ]
        own, time = "g," * bool(term.group), _code(term.along.label)
        if term.name == "us":
            value = _symbol("\N{GREEK CAPITAL LETTER SIGMA}", f"{own}jk")
        else:
            sd, by_visit = "\N{GREEK SMALL LETTER SIGMA}", term.over_visits and term.name.endswith("h")
            value = (
                _symbol(sd, f"{own}j") + " " + _symbol(sd, f"{own}k")
                if by_visit
                else _symbol(sd, own[:-1]) + Markup("<sup>2</sup>")
            )
            times = {name: time + Markup("<sub>i{}</sub>").format(name) for name in "jk"}
            value += " " + Markup(_CORRELATIONS.get(term.name.removesuffix("h"), _ANY)).format(
                g=own, group=own[:-1], **times
            )
        if weights and term.replaces_residual:
            value += Markup(" / √({0}<sub>ij</sub> {0}<sub>ik</sub>)").format(_code(weights))
        lines.append(Markup("cov({}, {}) = {}").format(*pair, value))
    if spread := _spread(problem, k):
        parts = (
            Markup("{} ({} &minus; mean)").format(
                _symbol("\N{GREEK SMALL LETTER GAMMA}", f"{tag},{j}".lstrip(",")), _code(column)
            )
            for j, column in enumerate(spread.columns, 1)
        )
        lines.append("log " + _symbol("s", f"{tag},ij".lstrip(",")) + " = " + Markup(" + ").join(parts))
    return lines


def _level(letter: str, index: str, distribution: str, matrix: Markup, owner: str) -> Markup:
    vector, normal = _symbol(letter, index), Markup("normal(0, {})").format(matrix)
    if distribution == "normal":
        return vector + " ~ " + normal
    skew, df, weight = _symbol("δ", letter), _symbol("\N{GREEK SMALL LETTER NU}", letter), _symbol("w", owner)
    value, laws = _symbol("z", index), [_symbol("z", index) + " ~ " + normal]
    if skewed(distribution):
        value = Markup("({} {} + {})").format(skew, _symbol("h", index), value)
        laws.append(_symbol("h", index) + " ~ half-normal")
    if heavy(distribution):
        value += " / √" + weight
        laws.append(Markup("{0} ~ gamma({1}/2, rate {1}/2)").format(weight, df))
    if skewed(distribution):
        value += Markup(" &minus; {} {}").format(skew, _symbol("c", letter))
    return Markup("{} = {}, where {}").format(vector, value, Markup(", ").join(laws))


def _legend(problem: Problem) -> list[Markup]:
    model, layout = problem.model, problem.model.layout
    texts = {
        "Here <var>i</var> is the subject and <var>j</var> the visit.": True,
        "<var>b</var><sub>i</sub> holds the subject's effects.": layout.n_effects,
        "Those marked <var>c</var>(<var>i</var>) are the same for all subjects of a centre.": layout.centre_effects,
        "<var>e</var><sub>ij</sub> holds the visit's residuals.": layout.residuals.blocks,
        "<var>W</var> is a process in time, with mean zero.": any(
            not own.kind.residual for own in layout.residuals.processes
        ),
        "<var>&rho;</var> is a correlation, <var>&sigma;</var> an SD and <var>r</var> a range.": (
            layout.residuals.terms
        ),
        "<var>g</var> is the subject's group.": any(own.groups for own in layout.residuals.terms),
        "<var>s</var> multiplies the residual, and is 1 at its columns' means.": layout.residuals.spreads,
        "A term marked <sup>T</sup> has several columns, each with a coefficient.": any(
            len(places) > 1 for outcome in problem.design.outcomes for places in outcome.terms.values()
        ),
        "<var>h</var>(<var>t</var>) is a baseline hazard, and <var>ψ</var> a log hazard ratio.": problem.design.events,
        "<var>l</var> is any level but the highest.": any(family.ordinal for family in model.families),
        "<var>λ</var> is an outcome's loading on the shared effects.": layout.scaled,
        "<var>G</var> is zero between the blocks of effects that are independent.": len(layout.effect_blocks)
        > 1,
        "<var>R</var> is diagonal.": len(layout.residuals.blocks) > 1,
        "<var>δ</var> is the skew, with one <var>h</var> for each entry, and <var>c</var> makes the mean zero.": (
            skewed(model.effects) or skewed(model.residuals)
        ),
        "<var>&nu;</var> is the degrees of freedom. Each independent block has its own weight <var>w</var>.": (
            heavy(model.effects) or heavy(model.residuals)
        ),
        "A centre's effects have their own such variables, which its subjects share.": (
            layout.centre_effects and model.effects != "normal"
        ),
    }
    return [Markup(text) for text, needed in texts.items() if needed]
