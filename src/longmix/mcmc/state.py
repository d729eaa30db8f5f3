"""Everything that one chain reads and writes, as records of arrays that Python and the compiled moves share.

Rows are stored by slot (see numerics.vectors). The coefficients are on orthonormal columns, measured from
the least-squares fit; all else is in the data's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

from numba import types
from numba.experimental import structref

from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import Slots


@dataclass(frozen=True, eq=False)
class LevelUnits:
    """Which cells each unit of a level has, and which units share a tail weight."""

    seen: Floats  # (size, units) 1, or 0 in a missing cell
    patterns: Bools  # (patterns, size) which cells are seen; the first is complete
    pattern: Ints  # (units,)
    pattern_counts: Floats  # (patterns,)
    incomplete: bool  # whether some unit has only a part of a block
    owners: Slots  # the units in one position of the slots share a weight
    cells: Floats  # (blocks, owners) how many cells each weight governs
    cell_counts: Floats  # (blocks, most cells + 1) how many weights govern each number of cells


@dataclass(frozen=True, eq=False)
class LocationShifts:
    """Each raises the coefficients and lowers one coordinate of every unit, so that no outcome changes."""

    coordinate: Ints  # (shifts,) a coordinate's constant shift, if it has one, comes first
    values: Floats  # (shifts, units) how far the coordinate falls
    coefficients: Floats  # (shifts, coefficients) how far they rise, at loadings of 1
    loadings: Floats  # (coefficients,) the present loading of each one's outcome
    constant: Ints  # (size,) the shift that lowers all units alike, or -1


@dataclass(frozen=True, eq=False)
class LevelPrior:
    skew: Floats  # (size, 2) mean and SD
    scale: Floats  # (size, 4) df, scale, the block's size, and 1 for Huang-Wand or 0 for inverse Wishart
    df: Floats  # (blocks, 3) lower bound, shape and rate


@dataclass(frozen=True, eq=False)
class StepSizes:
    """Of the random-walk steps of each move. They are tuned in warm-up."""

    sd: Floats  # (size,) each coordinate's rough SD, which is the unit of its steps
    information: Floats  # (size, size) a subject's mean information on its effects, which sets directions
    skew: Floats  # (2, size, 3 + size + shifts)
    scale: Floats  # (2, size, size)
    intercept: Floats  # (size, size + 1)
    tails: Floats  # (blocks, 2)


@dataclass(frozen=True, eq=False)
class LevelState:
    """The effects, whose units are subjects, or the residuals, whose units are rows.

    A unit's value is skew * (half-normal - c(df)) + noise. Given its tail weight w, each half-normal has
    precision w, and the noise is normal(0, scale / w). Missing cells hold zeros.
    """

    skewed: bool
    block: Ints  # (size,) the block of each coordinate
    units: LevelUnits
    shifts: LocationShifts
    prior: LevelPrior
    steps: StepSizes
    # Parameters, and what follows from them.
    scale: Floats  # (size, size)
    skew: Floats  # (size,)
    df: Floats  # (blocks,)
    precision: Floats  # (patterns, size, size) the inverse of the scale of the seen cells; zero elsewhere
    log_det: Floats  # (patterns,) of that scale
    # Latent variables.
    half_normals: Floats  # (size, units)
    noise: Floats  # (size, units)
    weights: Floats  # (blocks, units)


@dataclass(frozen=True, eq=False)
class SlotData:
    """The outcomes and their columns."""

    slots: Slots
    y: Floats  # (outcomes, rows)
    x: Floats  # (columns, rows); outcomes with the same columns share them
    x_first: Ints  # (outcomes,) where each outcome's columns start in x
    spans: Ints  # (outcomes + 1,) where its coefficients start
    z: Floats  # (random columns of all outcomes, rows)
    z_spans: Ints  # (outcomes + 1,) where each outcome's columns start in z
    z_outcome: Ints  # the outcome of each of those columns
    z_effect: Ints  # and its effect
    random_intercept: Ints  # (outcomes,) the effect that is an intercept of this outcome alone, or -1
    zz: Floats  # Z'Z and X'Z by subject, where the information is a multiple of them; else empty
    xz: Floats


@dataclass(frozen=True, eq=False)
class PredictorPrior:
    """Normal for the coefficients, and uniform on a sphere for the loadings."""

    mean: Floats  # (coefficients,)
    precision: Floats  # (coefficients, coefficients)
    loading_units: Floats  # (outcomes,) the loadings over these have length 1


@dataclass(frozen=True, eq=False)
class NormalEquations:
    """The likelihood of the coefficients and effects. It is normal given the residuals' half-normals and weights."""

    information: Floats  # (effects, effects, subjects) Z' R^-1 Z, lower triangle
    cross_information: Floats  # (coefficients, effects, subjects) X' R^-1 Z
    fixed_information: Floats  # (coefficients, coefficients) X' R^-1 X
    gradient: Floats  # (effects, subjects) Z' R^-1 noise
    fixed_gradient: Floats  # (coefficients,) X' R^-1 noise


@dataclass(frozen=True, eq=False)
class SubjectModes:
    """Found in warm-up. A subject with two or more jumps between them."""

    effects: Floats  # (subjects, most modes, effects); only their differences count
    counts: Ints  # (subjects,)


@dataclass(frozen=True, eq=False)
class RankCrossing:
    """Set in warm-up, where the effects' scale has a mode for each of several ranks."""

    bases: Floats  # (2, effects, effects) from whitened effects to the chain's, and back
    tuning: Floats  # the leapfrog step, which is 0 while the move is off; then the masses
    bias: Floats  # (2, points) an even grid of log det(whitened scale) / 2, and what the log density gains there
    reversals: Floats  # (effects, 2) the chance of trying to reverse a negative skew, and a positive one


@dataclass(frozen=True, eq=False)
class ChainState:
    data: SlotData
    prior: PredictorPrior
    parameters: Floats  # the parameter blocks end to end; every free parameter below is a view of it
    coefficients: Floats
    loadings: Floats
    effects: LevelState
    residuals: LevelState
    equations: NormalEquations
    modes: SubjectModes
    crossing: RankCrossing
    adaptation: Floats  # (1,) how fast the step sizes adapt; 0 after warm-up


def by_reference(record: Any) -> Any:
    """A record's own arrays behind one pointer, for kernels. A tuple of them would be slow to compile and to pass."""
    if not is_dataclass(record):
        return record
    if record not in _REFERENCES:
        parts = tuple(by_reference(getattr(record, field.name)) for field in fields(record))
        _REFERENCES[record] = _constructor(record.__class__)(parts)
    return _REFERENCES[record]


_REFERENCES: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # each lives as long as its record


@structref.register
class _RecordType(types.StructRef): ...


class _Reference(structref.StructRefProxy): ...


structref.define_boxing(_RecordType, _Reference)


@cache
def _constructor(record: Any) -> Callable[[tuple[Any, ...]], Any]:
    structref.define_constructor(record, _RecordType, [field.name for field in fields(record)])
    return kernel(lambda parts: record(*parts))
