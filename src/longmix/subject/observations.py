"""A whitened panel in standard units, cut into chunks of subjects that the cores can take side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from longmix.model.censoring import CENSORED, Beside
from longmix.model.families import FAMILIES, Family
from longmix.model.panel import Panel, owners
from longmix.model.random_effects import Layout
from longmix.model.terms import Forms
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.subject.conditioning import StandardParameters
from longmix.subject.crossproducts import Batch, Stacking, gather
from longmix.subject.gaussian import Basis, CrossProducts
from longmix.subject.stacks import totals

_CHUNKS = 8  # to share among the cores. It does not follow their number, so that the sums never change.
_FEWEST_ROWS, _MOST_ROWS = 4096, 8192  # with fewer, Python's own time shows, unless the rule has many nodes


@dataclass(frozen=True, eq=False)
class OutcomeColumns:
    """One outcome's values and standardised columns. The family's sign is in x, z and the offset."""

    outcome: int
    family: Family
    coefficients: slice
    coordinates: Ints  # the entries of b behind z
    starts: Ints
    x: Floats
    z: Floats
    y: Floats
    offset: Floats | float
    trials: Floats | float
    zeros: Floats | None = None  # the columns of its extra zeros
    sides: Floats | None = None  # where y may be a limit

    def own(self, parameters: StandardParameters) -> Any:
        """What its family takes as its dispersion."""
        k = self.outcome
        return self.family.own(parameters.dispersion[k], parameters.further.get(k), self.zeros)

    @property
    def binary(self) -> bool:
        return self.family.successes and bool(np.all(self.trials <= 1))


@dataclass(frozen=True, eq=False)
class NormalVisits:
    """The normal outcomes, side by side on every row. A missing value is zero, and its pattern says so."""

    outcomes: tuple[OutcomeColumns, ...]
    starts: Ints
    owner: Ints
    which: Ints  # their places among all outcomes
    seen: Bools  # (patterns, normal outcomes)
    pattern: Ints  # (rows,)
    stacking: Stacking  # with `products`, what Z' R^-1 Z is assembled from
    products: Batch
    embedding: Floats  # (columns of Z, effects) as in `Layout`, without loadings


@dataclass(frozen=True, eq=False)
class CensoredCells:
    """One normal outcome's censored cells, and the values measured beside them that tell of their residuals."""

    own: OutcomeColumns
    place: Ints | slice  # in the list of observations
    beside: Beside
    neighbours: tuple[OutcomeColumns, ...]  # its members after the first, on the same rows
    z: Floats  # (neighbours, effects, cells)


@dataclass(frozen=True, eq=False)
class Observations:
    """The values of the other outcomes, and the censored cells, in one list: by subject and then by outcome."""

    outcomes: tuple[OutcomeColumns, ...]
    places: tuple[Ints | slice, ...]  # where each outcome's values are in the list
    constant: Floats  # (subjects,) of the outcomes with no parameter of their own
    n_coefficients: int  # the most that any outcome's term has
    n_varying: int  # the most of those that depend on its own parameters
    starts: Ints
    owner: Ints
    runs: Ints  # like starts, but also cut wherever a subject's integral is a product
    outcome: Ints
    forms: Forms
    z: Floats  # (effects, cells), with zeros for other outcomes' effects
    censored: tuple[CensoredCells, ...] = ()

    @property
    def tied(self) -> bool:
        """Whether any cell's t has other outcomes' predictors in it."""
        return any(own.neighbours for own in self.censored)


@dataclass(frozen=True, eq=False)
class Chunk:
    subjects: slice
    visits: NormalVisits | None
    observations: Observations

    @property
    def n_subjects(self) -> int:
        return self.subjects.stop - self.subjects.start


Further = Callable[[slice], list[OutcomeColumns]]


def integrated(layout: Layout, panel: Panel) -> list[list[int]]:
    """The entries of b that need quadrature, in groups that can be integrated apart."""
    outcomes = {k for k, family in enumerate(panel.families) if not family.normal}
    for k in panel.censored_outcomes:
        outcomes.update(
            Beside.of(panel, layout.residuals, k, np.flatnonzero(panel.censored[k])).members.tolist()
        )
    own = [list(layout.coordinates[k]) for k in sorted(outcomes)]
    return own if _apart(layout, panel) else [sorted({entry for c in own for entry in c})]


def _apart(layout: Layout, panel: Panel) -> bool:
    """Whether a subject's integral is a product over outcomes. Correlated residuals tie normal outcomes' effects."""
    return layout.structure == "independent" and not (panel.has_limits and layout.residuals.correlated)


def exact_at(panel: Panel, dispersion: Floats) -> Panel:
    """With each family written in the way that is most exact near this dispersion. The same panel, if they all are."""
    families = tuple(
        f.exact_near(y, own) for f, y, own in zip(panel.families, panel.y, dispersion, strict=True)
    )
    return panel if families == panel.families else replace(panel, families=families)


def cut(
    panel: Panel,
    layout: Layout,
    basis: Basis,
    many_nodes: bool = False,
    further: Further = lambda subjects: [],
) -> list[Chunk]:
    """`further` gives any other observation terms of some subjects."""
    rows, fewest = int(panel.starts[-1]), _FEWEST_ROWS // 8 if many_nodes else _FEWEST_ROWS
    count = max(1, min(_CHUNKS, rows // fewest), rows // _MOST_ROWS)
    marks = np.searchsorted(panel.starts[:-1], np.arange(count) * (rows // count))
    bounds = sorted({*marks.tolist(), panel.n_subjects})
    products = normal_products(replace(panel, fixed=tuple(own[:0] for own in panel.fixed)), basis.random)
    return [
        _chunk(panel, layout, basis, products, slice(first, last), further)
        for first, last in pairwise(bounds)
    ]


def normal_products(panel: Panel, random: tuple[Floats, ...] | None = None) -> CrossProducts | None:
    """Of the normal outcomes alone, if there are any. `random` is a basis for each outcome's random columns."""
    if not (kept := [k for k, family in enumerate(panel.families) if family.normal]):
        return None
    fixed, columns = (tuple(part[k] for k in kept) for part in (panel.fixed, panel.random))
    y = np.where(panel.measured, panel.response, np.nan) if panel.has_limits else panel.response
    own = Panel(panel.starts, y[kept], panel.x, fixed, columns, (FAMILIES["gaussian"],) * len(kept))
    basis = Basis.unchanged(own)
    return CrossProducts.of(
        own, basis if random is None else replace(basis, random=tuple(random[k] for k in kept))
    )


def observed_columns(panel: Panel, layout: Layout, basis: Basis) -> list[OutcomeColumns]:
    """Each outcome, on the rows where it has a value."""
    rows = map(np.flatnonzero, panel.observed)
    return [_columns(panel, layout, basis, k, own, panel.starts) for k, own in enumerate(rows)]


def _chunk(
    panel: Panel,
    layout: Layout,
    basis: Basis,
    products: CrossProducts | None,
    subjects: slice,
    further: Further,
) -> Chunk:
    starts = panel.starts[subjects.start : subjects.stop + 1]
    every = np.arange(starts[0], starts[-1])
    normal: list[OutcomeColumns] = []
    others: list[OutcomeColumns] = []
    limits = {k: every[panel.censored[k, every]] for k in panel.censored_outcomes}
    for k, family in enumerate(panel.families):
        rows = every if family.normal else every[panel.observed[k, every]]
        (normal if family.normal else others).append(_columns(panel, layout, basis, k, rows, starts))
        if k in limits:
            own = _columns(panel, layout, basis, k, limits[k], starts)
            assert own.sides is not None
            others.append(replace(own, family=CENSORED, trials=own.sides))
    visits = None if products is None else _visits(normal, layout, products, subjects)
    cells = listed_cells([*others, *further(subjects)], layout, _apart(layout, panel))
    censored = (
        _censored(panel, layout, basis, own, place, limits[own.outcome])
        for own, place in zip(cells.outcomes, cells.places, strict=True)
        if own.outcome in limits
    )
    return Chunk(subjects, visits, replace(cells, censored=tuple(censored)) if limits else cells)


def _censored(
    panel: Panel, layout: Layout, basis: Basis, own: OutcomeColumns, place: Ints | slice, rows: Ints
) -> CensoredCells:
    beside = Beside.of(panel, layout.residuals, own.outcome, rows)
    neighbours = tuple(_columns(panel, layout, basis, m, rows, rows[:0]) for m in beside.members[1:])
    z = np.zeros((len(neighbours), layout.n_effects, len(rows)))
    for plane, other in zip(z, neighbours, strict=True):
        plane[other.coordinates] = other.z
    return CensoredCells(own, place, beside, neighbours, z)


def _columns(panel: Panel, layout: Layout, basis: Basis, k: int, rows: Ints, starts: Ints) -> OutcomeColumns:
    family, own, columns = panel.families[k], panel.coefficient_slices[k], panel.x.take(rows, axis=1)
    x, z, y = columns[panel.fixed[k]], columns[panel.random[k]], panel.response[k, rows]
    if family.normal:
        y = np.nan_to_num(y - basis.least_squares[own] @ x) / basis.scales[k]
    offset = 0.0 if panel.offset is None or family.normal else family.sign * panel.offset[k, rows]
    if family.powered:
        y, offset = y / basis.scales[k], offset / basis.scales[k]
    return OutcomeColumns(
        outcome=k,
        family=family,
        coefficients=own,
        coordinates=np.array(layout.coordinates[k]),
        starts=np.searchsorted(rows, starts),
        x=family.sign * basis.fixed[k].T @ x,
        z=family.sign * basis.random[k].T @ z,
        y=y,
        offset=offset,
        trials=1.0 if panel.trials is None else panel.trials[k, rows],
        zeros=panel.zero_columns(k, rows),
        sides=None if panel.sides is None else panel.sides[k, rows],
    )


def _visits(
    outcomes: list[OutcomeColumns], layout: Layout, products: CrossProducts, subjects: slice
) -> NormalVisits:
    starts, first = outcomes[0].starts, products.starts[subjects.start]
    return NormalVisits(
        outcomes=tuple(outcomes),
        starts=starts,
        owner=owners(starts),
        which=np.array([own.outcome for own in outcomes]),
        seen=products.observed,
        pattern=products.pattern_of_row[first : first + starts[-1]],
        stacking=products.stacking,
        products=gather(products.strata, np.arange(subjects.start, subjects.stop)),
        embedding=np.eye(layout.n_effects)[np.concatenate([own.coordinates for own in outcomes])],
    )


def listed_cells(outcomes: list[OutcomeColumns], layout: Layout, apart: bool = False) -> Observations:
    counts = np.array([np.diff(own.starts) for own in outcomes]).T.ravel()
    runs = np.concatenate([[0], np.cumsum(counts)])
    which, starts = owners(runs) % len(outcomes), runs[:: len(outcomes)].copy()
    places = [np.flatnonzero(which == m) if len(outcomes) > 1 else slice(None) for m in range(len(outcomes))]
    z, forms = np.zeros((layout.n_effects, len(which))), np.empty(len(which), dtype=np.int8)
    for own, place in zip(outcomes, places, strict=True):
        forms[place] = own.family.forms(own.y)
        for entry, column in zip(own.coordinates, own.z, strict=True):
            z[entry, place] = column
    plain = (own for own in outcomes if not own.family.n_varying)
    constants = (totals(own.family.constant(own.y, np.nan, own.trials), own.starts) for own in plain)
    return Observations(
        outcomes=tuple(outcomes),
        places=tuple(places),
        constant=sum(constants, np.zeros(len(starts) - 1)),
        n_coefficients=max(own.family.n_coefficients for own in outcomes),
        n_varying=max(own.family.n_varying for own in outcomes),
        starts=starts,
        owner=owners(starts),
        runs=runs if apart else starts,
        outcome=np.array([own.outcome for own in outcomes])[which],
        forms=forms,
        z=z,
    )
