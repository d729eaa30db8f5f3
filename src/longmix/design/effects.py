"""The columns of the random terms: by group, less redundant terms, and which of them no subject has together."""

from dataclasses import dataclass
from itertools import combinations, compress

import numpy as np

from longmix.design.evaluator import Evaluator
from longmix.design.expression import Expression
from longmix.design.formula import Formula
from longmix.design.matrix import Matrix, TermColumns
from longmix.design.terms import Term, group_name
from longmix.design.values import Labels, Options
from longmix.model.panel import Panel
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.qr import independent_columns, triangular_factor

_AGAIN = ", copy "
_ALIKE = (
    "the random terms of {}"  # in a design's `learned`: those that are redundant, and where others overlap
)
_GLANCE = 64  # rows or subjects, which settle most questions without a pass over all
_NONE = np.empty(0, dtype=np.int64)

RandomTerm = list[TermColumns]  # a block of independent effects for each group, or one for everybody


@dataclass(frozen=True, eq=False)
class RandomPart:
    """One outcome's random columns."""

    positions: Ints
    names: tuple[tuple[str, ...], ...]  # per block
    redundant: tuple[str, ...]
    centre_terms: int = 0  # how many of the blocks, at the end, are the centre's

    @classmethod
    def of(
        cls, formula: Formula, terms: list[RandomTerm], x: Floats, y: Floats, rows: Evaluator
    ) -> "RandomPart":
        count, (own, others) = len(formula.right.random), _keys(formula)
        below = cls._of_level(own, terms[:count], x, y, rows)
        if not formula.right.centre:
            return below
        above = cls._of_level(others, terms[count:], x, y, rows)
        positions = np.concatenate([below.positions, above.positions])
        return cls(positions, below.names + above.names, below.redundant + above.redundant, len(above.names))

    @classmethod
    def _of_level(
        cls, key: str, terms: list[RandomTerm], x: Floats, y: Floats, rows: Evaluator
    ) -> "RandomPart":
        if rows.training:
            rows.learned.pop(key, None)
        if rows.training and len(terms) > 1:
            found = _redundant(list(map(_positions, terms)), x, y)
            others = [term for place, term in enumerate(terms) if place not in found]
            rows.learned[key] = {"redundant": found, "overlap": _overlap(others, x, y)}
        places = rows.learned[key]["redundant"] if key in rows.learned else []
        kept = [block for place, term in enumerate(terms) if place not in places for block in term]
        names = _distinct_names([*kept, *(block for place in places for block in terms[place])])
        return cls(_positions(kept), names[: len(kept)], sum(names[len(kept) :], ()))


def random_terms(formula: Formula, matrix: Matrix) -> list[RandomTerm]:
    """The subject's, then the centre's."""
    right, ending = formula.right, of_centre(formula.hierarchy.centre)
    below = [_by_group(*own, matrix) for own in zip(right.random, right.by, strict=True)]
    return below + [[matrix.add(terms, None, ending)] for terms in right.centre]


def of_centre(centre: str | None) -> str:
    """How the name of a centre's effect ends."""
    return f" [{centre}]"


def _keys(formula: Formula) -> tuple[str, str]:
    return _ALIKE.format(formula.name), _ALIKE.format(formula.name + of_centre(formula.hierarchy.centre))


def without_redundant(learned: dict[str, Options]) -> dict[str, Options]:
    """For another random part."""
    return {key: own for key, own in learned.items() if not key.startswith(_ALIKE.format(""))}


def in_group(group: Expression, level: str) -> str:
    """How the name of a group's own effect ends."""
    return f" [{group_name(group)} = {level}]"


def repeated_effects(formulas: tuple[Formula, ...], learned: dict[str, Options]) -> list[str]:
    names = (name for f in formulas for key in _keys(f) for name in learned.get(key, {}).get("overlap", ()))
    return [
        f"{name} is in two random terms, as it stands or as a sum of columns, and only the sum of its variances can "
        "be known. (t | id) has an intercept of its own; for a separate slope, write (1 | id) + (0 + t | id)."
        for name in dict.fromkeys(names)
    ]


def never_together(panel: Panel, above: Bools) -> tuple[tuple[int, int], ...]:
    """The pairs of random columns, counted through all outcomes, that no subject has both of.

    Those `above` the subject are the centre's, and it is enough for a centre to have both.
    """
    row = panel.starts[1] - 1  # the first subject's last visit mostly has them all
    x, y = panel.x[:, row].tolist(), panel.y[:, row].tolist()
    moving = [x[j] != 0 and y[k] == y[k] for k, own in enumerate(panel.random) for j in own.tolist()]
    if len(moving) < 2 or all(moving):
        return ()
    for starts in (panel.starts[: _GLANCE + 1], panel.starts):
        has = _subjects_have(panel, starts)
        if (together := has @ has.T).all():
            return ()
    if panel.centre is not None:
        by_centre = np.array([np.bincount(panel.centre_of_subject, own) > 0 for own in has])
        together = np.where(
            above | above[:, None], by_centre @ by_centre.T | (above != above[:, None]), together
        )
    apart = ~together & together.diagonal() & together.diagonal()[:, None]
    return tuple((a, b) for a, b in np.argwhere(np.triu(apart)).tolist())


def _subjects_have(panel: Panel, starts: Ints) -> Bools:
    """(random columns, subjects) whether the column moves any of the subject's values."""
    rows = slice(starts[-1])
    moves = [
        (panel.x[own, rows] != 0) & seen[rows] for own, seen in zip(panel.random, panel.observed, strict=True)
    ]
    return np.logical_or.reduceat(np.concatenate(moves), starts[:-1], axis=1)


def _by_group(terms: tuple[Term, ...], group: Expression | None, matrix: Matrix) -> RandomTerm:
    if group is None:
        return [matrix.add(terms)]
    groups = matrix.factors[group.label]
    assert isinstance(groups, Labels)
    return [
        matrix.add(terms, (group.label, g), in_group(group, level)) for g, level in enumerate(groups.levels)
    ]


def _positions(blocks: list[TermColumns]) -> Ints:
    return np.concatenate([_NONE, *(block.positions for block in blocks)])


def _redundant(terms: list[Ints], x: Floats, y: Floats) -> list[int]:
    """A term within the span of another adds nothing to the other's free covariance. Of equals, the first stays."""
    found: list[int] = []
    for place, own in reversed(list(enumerate(terms))):
        others = (other for j, other in enumerate(terms) if j != place and j not in found)
        if any(not _adds(own, other, x, y).any() for other in others) and x[own].any():
            found.append(place)
    return found[::-1]


def _overlap(terms: list[RandomTerm], x: Floats, y: Floats) -> list[str]:
    """The columns that add something to their own term, but nothing once a later term is there."""
    found: list[str] = []
    for first, second in combinations(terms, 2):
        own, names = _positions(first), (name for block in first for name in block.names)
        found += compress(names, _adds(own, _NONE, x, y) & ~_adds(own, _positions(second), x, y))
    return list(dict.fromkeys(found))


def _adds(own: Ints, others: Ints, x: Floats, y: Floats) -> Bools:
    """Whether each of its own columns adds to the span of the others, and of those before it."""
    columns = np.concatenate([others, own])
    for part in ((x[:, :_GLANCE].copy(), y[:_GLANCE].copy()), (x, y)):
        adds = independent_columns(triangular_factor(part[0], columns, part[1])[:-1, :-1])
        if adds.all():
            break
    return adds[len(others) :]


def _distinct_names(blocks: list[TermColumns]) -> tuple[tuple[str, ...], ...]:
    """A column that is in two random terms is two effects, as in lme4, so each needs a name of its own."""
    seen: dict[str, int] = {}
    names = []
    for block in blocks:
        seen |= {name: seen.get(name, 0) + 1 for name in block.names}
        names.append(
            tuple(name if seen[name] == 1 else f"{name}{_AGAIN}{seen[name]}" for name in block.names)
        )
    return tuple(names)
