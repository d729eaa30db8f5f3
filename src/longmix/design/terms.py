"""The right side of a formula, expanded into terms by R's rules. formulaic builds the operator tree."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.algos.tokens_to_ast import tokens_to_ast
from formulaic.parser.types import ASTNode, Operator, OperatorResolver, Token

from longmix.design import limits
from longmix.design.expression import Call, Column, Constant, Expression, parse_expressions
from longmix.design.masking import unmask
from longmix.errors import FormulaError

Term = tuple[Expression, ...]  # the factors that it multiplies; none for the intercept
_Tree: TypeAlias = ASTNode | Token
_BARS = ("|", "||")
_INFIX = {"|": 1, "||": 1, "+": 2, "-": 2, "*": 3, "/": 3, "in": 4, ":": 5, "^": 6, "**": 6}


@dataclass(frozen=True)
class RightSide:
    fixed: tuple[Term, ...]  # in R's order
    random: tuple[tuple[Term, ...], ...]  # per random term, after `||` is split
    offsets: tuple[Expression, ...]
    subjects: tuple[str, ...]  # the column after each bar


class _Operators(OperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        infix = [Operator(s, arity=2, precedence=p, associativity="left") for s, p in _INFIX.items()]
        return infix + [
            Operator(s, arity=1, precedence=2, associativity="left", fixity="prefix") for s in "+-"
        ]


def parse_right_side(masked: str) -> RightSide:
    summands = _summands(_tree(masked))
    bars = [
        tree for sign, tree in summands if sign > 0 and isinstance(tree, ASTNode) and _symbol(tree) in _BARS
    ]
    terms = _Expansion().ordered(
        [(sign, tree) for sign, tree in summands if all(tree is not b for b in bars)]
    )
    return RightSide(
        fixed=tuple(term for term in terms if not _is_offset(term)),
        random=tuple(part for bar in bars for part in _random_terms(bar)),
        offsets=tuple(term[0] for term in terms if _is_offset(term)),
        subjects=tuple(dict.fromkeys(_subject(bar.args[1]) for bar in bars)),
    )


def term_label(term: Term) -> str:
    return ":".join(factor.label for factor in term) or "(Intercept)"


def _tree(masked: str) -> _Tree:
    try:
        tokens = [part for token in tokenize(masked) for part in _split_sign(token)]
        tree = tokens_to_ast(tokens, _Operators())
    except (FormulaicError, AttributeError):  # the latter for brackets that cross, as in "([)]"
        raise FormulaError(f"An operator is missing or misplaced in {unmask(masked)!r}.") from None
    if tree is None:
        raise FormulaError("Nothing follows the '~'.")
    if _symbol(tree) in _BARS:
        raise FormulaError("A random term needs its own brackets, as in y ~ t + (1 + t | id).")
    return tree


def _split_sign(token: Token) -> list[Token]:
    """formulaic reads "+ -1" as one operator. Adding a removal is a removal."""
    return [Token("-", kind="operator")] if token.token == "+-" else [token]


def _symbol(tree: _Tree) -> str:
    return tree.operator.symbol if isinstance(tree, ASTNode) else ""


def _summands(tree: _Tree) -> list[tuple[int, _Tree]]:
    """The signed parts of a sum, left to right. A loop, as a long sum is a deep tree."""
    parts: list[tuple[int, _Tree]] = []
    while isinstance(tree, ASTNode) and _symbol(tree) in ("+", "-"):
        *left, right = tree.args
        parts.append((1 if _symbol(tree) == "+" else -1, right))
        if not left:
            return parts[::-1]
        tree = left[0]
    return [(1, tree), *parts[::-1]]


def _subject(tree: _Tree) -> str:
    if isinstance(tree, ASTNode):
        raise FormulaError(
            "Nested and crossed grouping, such as (1 | site/id), is not supported: one subject column "
            "follows the bar. Give each subject an id of its own, and make site a fixed effect."
        )
    match parse_expressions(tree.token):
        case [Column(name)] | [Call("factor" | "as.factor" | "C", [Column(name)], [])]:
            return name
    raise FormulaError(f"The subject column must follow the bar, not {unmask(tree.token)!r}.")


def _random_terms(bar: ASTNode) -> list[tuple[Term, ...]]:
    terms = _Expansion().ordered(_summands(bar.args[0]))
    if not terms:
        raise FormulaError("A random term is empty. (1 | id) gives each subject an intercept.")
    if any(map(_is_offset, terms)):
        raise FormulaError("offset() belongs outside the random term.")
    return [(term,) for term in terms] if _symbol(bar) == "||" else [terms]


def _is_offset(term: Term) -> bool:
    found = any(isinstance(factor, Call) and factor.function == "offset" for factor in term)
    if found and len(term) > 1:
        raise FormulaError("offset() cannot be part of an interaction.")
    return found


class _Expansion:
    """A term is a set of bits, one for each factor in order of first appearance."""

    def __init__(self) -> None:
        self.factors: dict[Expression, int] = {}
        self.intercept = True

    def ordered(self, summands: list[tuple[int, _Tree]]) -> tuple[Term, ...]:
        sets = sorted(self._sum(summands, 1, 0), key=int.bit_count)
        terms = [tuple(factor for factor, bit in self.factors.items() if bits & bit) for bits in sets]
        return ((), *terms) if self.intercept else tuple(terms)

    def _sum(self, summands: list[tuple[int, _Tree]], outer: int, depth: int) -> list[int]:
        terms: list[int] = []
        for sign, tree in summands:
            found = self._expand(tree, sign * outer, depth + 1)
            terms = _unique(terms + found) if sign > 0 else _without(terms, set(found))
        return terms

    def _expand(self, tree: _Tree, sign: int, depth: int) -> list[int]:
        limits.require_within(depth, limits.NESTING, "nested operations in one term")
        if isinstance(tree, Token):
            return self._leaf(tree, sign)
        symbol = _symbol(tree)
        if symbol in _BARS:
            raise FormulaError("A random term such as (1 | id) can only be added to the others, with '+'.")
        if symbol in ("+", "-"):
            return self._sum(_summands(tree), sign, depth)
        left = self._expand(tree.args[0], sign, depth + 1)
        if symbol in ("^", "**"):
            return _power(left, tree.args[1])
        return _combine(symbol, left, self._expand(tree.args[1], sign, depth + 1))

    def _leaf(self, token: Token, sign: int) -> list[int]:
        (factor,) = parse_expressions(token.token)
        if isinstance(factor, Constant) and factor.value in (0, 1):
            self.intercept = bool(factor.value) == (sign > 0)
            return []
        if not factor.variables:
            raise FormulaError(f"{factor.label} is not a term. Put arithmetic inside I(), as in I(t / 12).")
        if sign < 0 and _is_offset((factor,)):  # R would add it, and removing it would lose it without a word
            raise FormulaError("offset() can only be added. Put the minus inside, as in offset(-x).")
        return [self.factors.setdefault(factor, 1 << len(self.factors))]


def _combine(symbol: str, left: list[int], right: list[int]) -> list[int]:
    if not left or not right:
        raise FormulaError(
            "0 and 1 can only be added or subtracted. Put arithmetic inside I(), as in I(1 / t)."
        )
    if symbol == "in":
        return _unique(term | reduce(or_, right) for term in left)
    if symbol == "/":
        return _unique(left + [reduce(or_, left) | term for term in right])
    products = [a | b for a in left for b in right]
    return _unique(products if symbol == ":" else left + right + products)


def _power(terms: list[int], exponent: _Tree) -> list[int]:
    if len(terms) < 2:  # R would drop the power without a word
        raise FormulaError("Outside I(), '^' crosses terms, as in (a + b)^2. For a square, write I(t^2).")
    if not isinstance(exponent, Token) or exponent.token not in map(str, range(1, limits.DEGREE + 1)):
        raise FormulaError(f"The power after a sum of terms must be a whole number up to {limits.DEGREE}.")
    crossed = terms
    for _ in range(int(exponent.token) - 1):
        before, crossed = crossed, _unique(a | b for a in terms for b in crossed)
        if crossed == before:
            break
    return crossed


def _without(terms: list[int], removed: set[int]) -> list[int]:
    return [term for term in terms if term not in removed]


def _unique(terms: Iterable[int]) -> list[int]:
    distinct = list(dict.fromkeys(terms))
    limits.require_within(len(distinct), limits.TERMS, "terms in the formula")
    return distinct
