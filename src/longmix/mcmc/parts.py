"""One chain's state, with a part for each component that its model has."""

from dataclasses import dataclass, replace

import numpy as np

from longmix.mcmc.late_entry import new_unseen
from longmix.mcmc.moves.centres import Nesting
from longmix.mcmc.moves.guided import Guide
from longmix.mcmc.moves.limits import Limits
from longmix.mcmc.moves.processes import CollapsedSpread, Processes
from longmix.mcmc.moves.spread import Spreads
from longmix.mcmc.moves.terms import Terms
from longmix.mcmc.moves.unseen import Unseen
from longmix.mcmc.residual_parts import inverse_sds, new_limits, new_processes, new_spreads
from longmix.mcmc.state import ChainState, LevelState, SlotData
from longmix.mcmc.target import TargetDistribution, no_equations
from longmix.mcmc.term_tables import new_terms
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Stage:
    """A level of effects, as the state whose `effects` it is."""

    state: ChainState
    nesting: Nesting
    guide: Guide | None


@dataclass(frozen=True, eq=False)
class Parts:
    whole: (
        ChainState  # with all the effects that a subject has. Without centres, it is the subjects' own state.
    )
    subjects: Stage
    centres: Stage | None
    terms: Terms | None
    unseen: Unseen | None
    limits: Limits | None
    spreads: Spreads | None
    processes: Processes | None
    collapsed_spread: CollapsedSpread | None


def new_parts(target: TargetDistribution, start: Parameters) -> Parts:
    """At these parameters. The effects are 0, and the residuals' noise is not yet computed."""
    whole, residuals = target.new_state(start), target.model.layout.residuals
    views, inverse_sd = target.layout.views(whole.parameters), inverse_sds(target, start)
    if target.rescaled or target.panel.has_limits or residuals.processes:
        whole = replace(whole, data=_own_rows(whole.data, inverse_sd))
    # The loadings' walk beside centres takes terms, though there may be none.
    guided = target.has_terms or (target.n_centres and target.model.layout.scaled)
    terms = new_terms(target, start, views) if guided else None
    subjects, centres = _split(target, whole, views) if target.n_centres else (whole, None)
    spreads = new_spreads(target, views["spreads"], inverse_sd) if len(views["spreads"]) else None
    processes = new_processes(target, views["processes"], inverse_sd) if residuals.processes else None
    both = CollapsedSpread(spreads, processes, spreads.steps.copy()) if spreads and processes else None
    return Parts(
        whole=whole,
        subjects=_stage(subjects, whole, subjects, np.arange(target.n_subjects), views, terms),
        centres=_stage(centres, whole, subjects, target.centre_of_subject, views, terms) if centres else None,
        terms=terms if target.has_terms else None,
        unseen=new_unseen(target, terms) if terms and target.late else None,
        limits=new_limits(target, inverse_sd) if target.panel.has_limits else None,
        spreads=spreads,
        processes=processes,
        collapsed_spread=both,
    )


def _own_rows(data: SlotData, factors: Floats) -> SlotData:
    """A copy that this chain may change, in which each outcome has its own columns."""
    widths = np.diff(data.spans)[: len(data.y)]
    x = [
        data.x[first : first + width] * own
        for first, width, own in zip(data.x_first, widths, factors, strict=False)
    ]
    return replace(
        data,
        y=data.y * factors,
        x=np.vstack([data.x[:0], *x]),
        x_first=data.spans[:-1].copy(),
        z=data.z * factors[data.z_outcome],
    )


def _split(
    target: TargetDistribution, whole: ChainState, views: dict[str, Floats]
) -> tuple[ChainState, ChainState]:
    """The subjects' state, which shares what it can with the whole, and the centres'."""
    data, equations, q, p = whole.data, whole.equations, target.order.n_own, len(whole.coefficients)
    own, blocks = data.z_effect < q, len(target.order.own_blocks)
    narrow = replace(
        data,
        z=data.z[own],
        z_spans=np.searchsorted(data.z_outcome[own], np.arange(len(data.y) + 1)),
        z_outcome=data.z_outcome[own],
        z_effect=data.z_effect[own],
    )
    shared = replace(
        no_equations(p, q, target.n_subjects),
        fixed_information=equations.fixed_information,
        gradient=equations.gradient[:q],
        fixed_gradient=equations.fixed_gradient,
    )
    subjects, centres = target.new_levels(views, whole.effects.shifts.loadings)
    return (
        replace(whole, data=narrow, effects=_within(subjects, whole.effects, blocks), equations=shared),
        replace(whole, effects=centres, equations=no_equations(p, len(centres.skew), target.n_centres)),
    )


def _within(level: LevelState, whole: LevelState, blocks: int) -> LevelState:
    size = len(level.skew)
    return replace(
        level,
        half_normals=whole.half_normals[:size],
        noise=whole.noise[:size],
        weights=whole.weights[:blocks],
    )


def _stage(
    state: ChainState,
    whole: ChainState,
    subjects: ChainState,
    owner: np.ndarray,
    views: dict[str, Floats],
    terms: Terms | None,
) -> Stage:
    size, units = state.effects.noise.shape
    below = 0 if state is subjects else len(subjects.effects.skew)
    following = np.zeros((len(state.coefficients) + size, below, len(owner)))
    nesting = Nesting(
        whole, subjects, below, owner, state.coefficients.copy(), following, views["centre_effects"]
    )
    step, outcomes = min(3 / units**0.5, 1.0), len(state.loadings)
    if terms is None:
        return Stage(state, nesting, None)
    guide = Guide(
        terms=terms,
        nesting=nesting,
        remainders=np.zeros(len(owner)),
        coefficient_step=np.ones(1),
        loading_steps=np.full((outcomes, outcomes), step),
        scale_steps=np.full((size, size + 1), step),
    )
    return Stage(state, nesting, guide)
