"""Everything that one chain reads and writes, as arrays that Python and the compiled moves share.

Rows are stored by slot (see numerics.vectors). The coefficients are on orthonormal columns, measured from
the least-squares fit; all else is in the data's units.
"""

from typing import Any, NamedTuple

from numba import types
from numba.experimental import structref

from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import Slots


class LevelState(NamedTuple):
    """The effects, whose units are subjects, or the residuals, whose units are rows.

    A unit's value is skew * (half - c(df)) + noise. Given its weight w, each half is a half-normal of
    precision w, and the noise is normal(0, scale / w). Missing cells hold zeros.
    """

    skewed: bool
    block: Ints  # (size,) the block of each coordinate
    seen: Floats  # (size, units) 1, or 0 in a missing cell
    patterns: Bools  # (patterns, size) which cells are seen; the first is complete
    pattern: Ints  # (units,)
    pattern_counts: Floats  # (patterns,)
    ragged: bool  # whether some unit has only a part of a block
    owners: Slots  # the units in one position of the slots share a weight
    cells: Floats  # (blocks, owners) how many cells each weight governs
    cell_counts: Floats  # (blocks, most cells + 1) how many weights govern each number of cells
    spread: Floats  # (size,) a rough SD, which sets the length of steps
    # A lift raises the coefficients and lowers one coordinate of every unit, so that no outcome changes.
    lifted: Ints  # (lifts,) that coordinate; its constant lift, if it has one, comes first
    lift_values: Floats  # (lifts, units)
    lifts: Floats  # (lifts, coefficients) at loadings of 1
    reach: Floats  # (coefficients,) the loading that goes with each
    constant_lift: Ints  # (size,) -1 where there is none
    # Priors, one row to a coordinate or a block.
    skew_prior: Floats  # (size, 2) mean and SD
    scale_prior: (
        Floats  # (size, 4) df, scale, the block's size, and 1 for Huang-Wand or 0 for inverse Wishart
    )
    df_prior: Floats  # (blocks, 3) lower bound, shape and rate
    # Parameters and latent variables.
    scale: Floats  # (size, size)
    skew: Floats  # (size,)
    df: Floats  # (blocks,)
    halves: Floats  # (size, units)
    noise: Floats  # (size, units)
    weights: Floats  # (blocks, units)
    precision: Floats  # (patterns, size, size) the inverse of the scale of the seen cells; zero elsewhere
    log_det: Floats  # (patterns,) of that scale
    # Lengths of Metropolis steps, tuned in warm-up.
    shape_steps: Floats  # (2, size, 3 + size + lifts)
    scale_steps: Floats  # (2, size, size)
    anchor_steps: Floats  # (size, size + 1)
    tail_steps: Floats  # (blocks, 2)
    mean_information: Floats  # (size, size) of a subject, on its effects; it sets the directions of steps


class Chain(NamedTuple):
    slots: Slots
    y: Floats  # (outcomes, rows)
    x: Floats  # (columns, rows); outcomes with the same columns share them
    x_first: Ints  # (outcomes,) where each outcome's columns start in x
    spans: Ints  # (outcomes + 1,) where its coefficients start
    z: Floats  # (random columns of all outcomes, rows)
    z_outcome: Ints
    z_effect: Ints
    anchors: Ints  # (outcomes,) the effect that is an intercept of this outcome alone, or -1
    prior_mean: Floats  # (coefficients,)
    prior_precision: Floats  # (coefficients, coefficients)
    loading_units: Floats  # (outcomes,) the loadings over these have length 1
    plain_zz: Floats  # Z'Z and X'Z by subject, where `information` is a multiple of them; else empty
    plain_xz: Floats
    parameters: Floats  # one vector, of which the next two and each level's scale, skew and df are views
    coefficients: Floats
    loadings: Floats
    # The normal likelihood of the coefficients and effects, given the residuals' halves and weights.
    information: Floats  # (effects, effects, subjects), lower triangle
    cross_information: Floats  # (coefficients, effects, subjects)
    fixed_information: Floats  # (coefficients, coefficients)
    gradient: Floats  # (effects, subjects)
    fixed_gradient: Floats  # (coefficients,)
    gain: Floats  # (1,) how fast the steps adapt; 0 after warm-up
    modes: Floats  # (subjects, most modes, effects) found in warm-up; only their differences count
    mode_counts: Ints  # (subjects,) those with two or more jump between them
    effects: LevelState
    residuals: LevelState


@structref.register
class _LevelType(types.StructRef): ...


@structref.register
class _ChainType(types.StructRef): ...


class _LevelReference(structref.StructRefProxy): ...


class _ChainReference(structref.StructRefProxy): ...


structref.define_proxy(_LevelReference, _LevelType, LevelState._fields)
structref.define_proxy(_ChainReference, _ChainType, Chain._fields)


def by_reference(chain: Chain) -> Any:
    """The same arrays behind one pointer. Passing them as a tuple would be slow to compile and to run."""
    return _refer_to_chain((*chain[:-2], *(_refer_to_level(tuple(level)) for level in chain[-2:])))


@kernel
def _refer_to_level(fields: tuple[Any, ...]) -> Any:
    return _LevelReference(*fields)


@kernel
def _refer_to_chain(fields: tuple[Any, ...]) -> Any:
    return _ChainReference(*fields)
