"""Each event's hazard as arrays, at any times, for subjects whose covariates are known."""

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import numpy as np

from longmix.design import limits
from longmix.design.effects import RandomPart, random_terms
from longmix.design.evaluator import Evaluator, Values
from longmix.design.event_formula import EventFormula, association, marker_of
from longmix.design.events.baseline import baseline_columns
from longmix.design.events.cohort import associated, curve_factors
from longmix.design.events.nodes import curve_knots, legendre, time_nodes
from longmix.design.expression import Call, Expression
from longmix.design.matrix import Matrix
from longmix.design.records import Design, FollowUp
from longmix.design.terms import term_label
from longmix.errors import DataError, ModelError
from longmix.model.events import Hazard, Survival
from longmix.model.panel import owners
from longmix.numerics.arrays import Bools, Floats, Ints

_STEP = 2.0**-17  # of a difference, as a share of the time since the last knot


def hazard_columns(
    formula: EventFormula, subjects: Evaluator
) -> tuple[tuple[str, ...], tuple[str, ...], Floats]:
    """Each column's name and term, and its values (columns, subjects). Those of an association multiply it."""
    factors = {label: subjects.on(None, factor) for label, factor in formula.covariates.items()}
    matrix = Matrix(factors | dict.fromkeys(formula.associations, np.ones(len(subjects.rows))))
    columns = matrix.add(((), *formula.terms))
    terms = tuple(term for term, places in columns.terms.items() for _ in places)
    return columns.names[1:], terms[1:], matrix.build(len(subjects.rows))[columns.positions[1:]]


def survival_of(
    design: Design,
    kept: Bools,
    follow_up: FollowUp,
    further: tuple[Floats, Floats] | None,
    fineness: float = 1.5,
) -> Survival:
    """`further` has the two ends of a second span for each subject. `fineness` is that of the integral over time."""
    spans = np.array([np.zeros(len(follow_up.exit)), follow_up.exit])
    lower, upper = spans if further is None else np.hstack([spans, further])
    nodes = time_nodes(design, lower, upper, fineness)
    owner = owners(nodes.starts) % len(follow_up.exit)
    hazards = hazards_at(design, kept, follow_up.columns, owner, nodes.time, round(3 * fineness))
    return Survival(follow_up.entry, follow_up.cause, nodes, hazards)


def hazards_at(
    design: Design, kept: Bools, covariates: dict[str, Values], owner: Ints, times: Floats, points: int = 8
) -> tuple[Hazard, ...]:
    """At these positive times of these owners. `kept` marks the estimable coefficients, and `points` is for area()."""
    curves, layout = _Curves(design, covariates, owner, times, points), design.model.layout
    subjects = design.evaluator(
        covariates, max([int(owner.max(initial=-1)) + 1, *map(len, covariates.values())])
    )
    firsts = np.cumsum([0, *(len(outcome.fixed) for outcome in design.outcomes)])
    hazards = []
    for event, formula in zip(design.events, design.event_formulas, strict=True):
        calls = {term_label(term): association(term) for term in formula.terms}
        x, z = _Columns(), _Columns()
        links: list[tuple[int, list[int], list[int]]] = []
        own = [x.place(j, column) for j, column in enumerate(baseline_columns(event.baseline, times))]
        for name, term, values in zip(
            event.columns, event.terms, hazard_columns(formula, subjects)[2], strict=True
        ):
            if (call := calls[term]) is None:
                own.append(x.place(name, values[owner]))
                continue
            k, found, alone = marker_of(call, design.parsed), curves.of(call), name == call.label
            key, multiplier = name.replace(call.label, call.function), None if alone else values[owner]
            of_x, of_z = [
                [columns.place((key, j), found[j], multiplier) for j in positions.tolist()]
                for columns, positions in zip((x, z), curves.positions[k], strict=True)
            ]
            links.append((k, of_x, of_z))
        limits.require_cells(len(times), len(x.values) + len(z.values))
        fixed = np.zeros((len(links), len(x.values), len(kept)))
        random = np.zeros((len(links), len(z.values), layout.n_effects))
        for a, (k, of_x, of_z) in enumerate(links):
            fixed[a, of_x, np.arange(firsts[k], firsts[k + 1])] = random[a, of_z, layout.coordinates[k]] = 1.0
        all_x, all_z = (np.reshape(columns.values, (len(columns.values), len(times))) for columns in (x, z))
        markers = np.array([link[0] for link in links], dtype=np.int64)
        hazards.append(Hazard(all_x, all_z, np.eye(len(x.values))[own], markers, fixed[..., kept], random))
    return tuple(hazards)


class _Columns:
    """Markers often share columns, which are then kept once."""

    def __init__(self) -> None:
        self._places: dict[object, int] = {}
        self.values: list[Floats] = []

    def place(self, key: object, column: Floats, multiplier: Floats | None = None) -> int:
        if key not in self._places:
            self._places[key] = len(self.values)
            self.values.append(column if multiplier is None else column * multiplier)
        return self._places[key]


class _Curves:
    """The columns of the associated markers at some times, and their slopes and means there."""

    def __init__(
        self, design: Design, covariates: dict[str, Values], owner: Ints, times: Floats, points: int
    ) -> None:
        self._design, self._times, self._points = design, times, points
        self._covariates, self._owner = covariates, owner
        self._markers = {k: design.parsed[k] for k in associated(design.event_formulas, design.parsed)}
        self._found: dict[str, Floats] = {}
        self.positions: dict[int, tuple[Ints, Ints]] = {}  # each marker's fixed and random columns

    def of(self, call: Call) -> Floats:
        ways: dict[str, Callable[[], Floats]] = {
            "value": lambda: self._values,
            "slope": self._slopes,
            "area": self._means,
        }
        if call.function not in self._found:
            self._found[call.function] = ways[call.function]()
        return self._found[call.function]

    @cached_property
    def _values(self) -> Floats:
        return self._at(self._times)

    def _slopes(self) -> Floats:
        """From the left, as intervals are closed on the right. A step that is a power of two makes a line's exact."""
        edges = np.array([0.0, *curve_knots(self._design)])
        since = self._times - edges[np.searchsorted(edges, self._times) - 1]
        step = np.exp2(np.floor(np.log2(np.maximum(_STEP * since, 2.0**-40 * self._times))))
        near, far = self._at(self._times - step), self._at(self._times - 2 * step)
        return (3 * (self._values - near) - (near - far)) / (2 * step)

    def _means(self) -> Floats:
        total: Floats | float = 0.0
        for ends in pairwise([0.0, *curve_knots(self._design), np.inf]):
            left, right = (np.minimum(self._times, end) for end in ends)
            for place, weight in legendre(self._points).T if (right > left).any() else ():
                total = total + weight * (right - left) * self._at(left + place * (right - left))
        return total / self._times

    def _at(self, times: Floats) -> Floats:
        time = str(self._design.specification.time)
        evaluator = self._design.evaluator(self._on_nodes | {time: times}, len(times))
        try:
            matrix = Matrix({label: evaluator.on(None, factor) for label, factor in self._factors.items()})
        except DataError:
            raise ModelError(
                f"A hazard needs the markers' curves at every {time} from 0 on, and these terms do not give them. "
                f"Use {time} as a number, or through a spline, and not as a factor. Breaks for cut() must span all "
                "of follow-up, and of any risk."
            ) from None
        for k, formula in self._markers.items():
            fixed, terms = matrix.add(formula.right.fixed), random_terms(formula, matrix)
            self.positions[k] = (
                fixed.positions,
                RandomPart.of(formula, terms, times, times, evaluator).positions,
            )
        return matrix.build(len(times))

    @cached_property
    def _factors(self) -> dict[str, Expression]:
        return {
            label: own for formula in self._markers.values() for label, own in curve_factors(formula).items()
        }

    @cached_property
    def _on_nodes(self) -> dict[str, Values]:
        names = {name for factor in self._factors.values() for name in factor.variables}
        return {name: values[self._owner] for name, values in self._covariates.items() if name in names}
