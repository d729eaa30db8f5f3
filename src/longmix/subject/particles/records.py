"""The arrays that the kernels read. A lane is a particle, and the last axis."""

from typing import NamedTuple

from longmix.numerics.arrays import Floats, Ints

DECAY, DRIFT, SHOCK, CROSS = range(4)  # as in `model.processes.Step`


class Series(NamedTuple):
    """One subject's cells under some draws of the parameters, in groups that share a tail weight.

    The state is the whitened effects, and then the processes. With scale = 1 / sqrt(weight), a cell's clean value is
    value - scale * skew * half-normal. That, plus `coupling` times the clean values before it in its group, is
    loading' state + a normal error of variance scale^2 * noise, which is independent of the others.
    """

    starts: Ints  # (groups + 1,)
    block: Ints  # (groups,)
    side: Floats  # (cells,) 0, or the side of its limit on which a censored value lies
    df: Floats  # (draws, groups) infinite where the group has no weight of its own
    steps: Floats  # (draws, groups, 4, states of the processes) that lead up to the group
    value: Floats  # (draws, cells)
    skew: Floats
    noise: Floats
    loading: Floats  # (draws, cells, states)
    coupling: Floats  # (draws, cells, the largest group)


class Particles(NamedTuple):
    """Those of several filters, end to end. A filter's mean weight estimates the likelihood so far."""

    mean: Floats  # (states, lanes)
    covariance: Floats  # (states, states, lanes)
    log_weights: Floats  # (lanes,)


class Trace(NamedTuple):
    """What each particle drew. With no filters in it, nothing is kept."""

    values: Floats  # (filters, cells, particles) of loading' state + error
    scales: Floats  # (filters, groups, particles)
    parents: Ints  # (filters, groups, particles) its place at the group before
