"""Which moves make up a model's sweep, in order."""

from typing import Any

from longmix.mcmc.moves.centres import eliminate_subjects, narrow_columns, narrow_equations, pass_down
from longmix.mcmc.moves.coefficients import draw_coefficients_and_effects
from longmix.mcmc.moves.collapsed_effects import walk_collapsed_scale, walk_collapsed_skew
from longmix.mcmc.moves.collapsed_intercept import move_with_collapsed_intercepts
from longmix.mcmc.moves.corrected import move_effects_along_lines, walk_loadings
from longmix.mcmc.moves.equations import equations_from_products, equations_from_rows, refresh_noise
from longmix.mcmc.moves.guided import move_guided_coefficients, move_guided_effects, walk_guided_scale
from longmix.mcmc.moves.hamiltonian.trajectories import cross_ranks
from longmix.mcmc.moves.jump import jump_between_modes
from longmix.mcmc.moves.limits import draw_censored
from longmix.mcmc.moves.lines import draw_effects_along_lines, draw_half_normals_along_lines
from longmix.mcmc.moves.loadings import move_loadings
from longmix.mcmc.moves.own_parameters import (
    move_hazards,
    record_log_density,
    refresh_terms,
    walk_family_parameters,
)
from longmix.mcmc.moves.processes import (
    draw_processes,
    equations_from_filter,
    walk_collapsed_spread,
    walk_processes,
)
from longmix.mcmc.moves.scale import draw_conjugate_scale, move_noncentred_scale, walk_incomplete_scale
from longmix.mcmc.moves.shifts import draw_shifts
from longmix.mcmc.moves.skew import walk_skew
from longmix.mcmc.moves.spread import walk_spread
from longmix.mcmc.moves.surrogate import add_surrogate, clear_equations, start_surrogate
from longmix.mcmc.moves.tails import walk_tails
from longmix.mcmc.moves.unseen import draw_unseen, record_entered_log_density
from longmix.mcmc.parts import Parts, Stage
from longmix.mcmc.sweep import Move
from longmix.mcmc.target import TargetDistribution
from longmix.model.blocks import heavy, skewed

Plan = list[tuple[Any, Any, Any, object]]  # a move, its two records, and whether the model needs it


def opening_moves(target: TargetDistribution, parts: Parts) -> list[Move]:
    """Terms start from a draw under their first surrogate, which brings each subject near their own values."""
    whole, state, terms = parts.whole, parts.subjects.state, parts.terms
    first_draw: Plan = [
        (refresh_terms, whole, terms, True),
        (draw_unseen, whole, parts.unseen, parts.unseen),
        (start_surrogate, whole, terms, True),
        *_equations(target, parts),
        (draw_coefficients_and_effects, state, state.effects, True),
        *_refreshed(parts),
    ]
    return _needed([*_refreshed(parts), *first_draw * bool(terms)])


def choose_moves(target: TargetDistribution, parts: Parts) -> list[Move]:
    whole, state, terms = parts.whole, parts.subjects.state, parts.terms
    effects, residuals, scaled = state.effects, state.residuals, target.model.layout.scaled
    normal, guide = target.order.n_normal, parts.subjects.guide
    own_intercepts = residuals.skewed and not scaled and (state.data.random_intercept >= 0).any()
    own_parameters = any(family.n_varying for family in target.model.families)
    return _needed(
        [
            (draw_unseen, whole, parts.unseen, parts.unseen),
            (jump_between_modes, state, effects, (state.modes.counts > 1).any()),
            (cross_ranks, state, effects, state.crossing.tuning[0] > 0),
            (walk_processes, state, parts.processes, parts.processes),
            *_equations(target, parts),
            *(_centres(target, parts, parts.centres) if parts.centres else []),
            *_effects(parts, parts.subjects),
            *_refreshed(parts),
            (walk_collapsed_spread, whole, parts.collapsed_spread, parts.collapsed_spread),
            (draw_processes, whole, parts.processes, parts.processes),
            *(_lines(target, parts) if residuals.skewed and not parts.processes else []),
            (
                draw_half_normals_along_lines,
                state,
                effects,
                _correlated_skews(parts.subjects) and own_intercepts,
            ),
            (move_with_collapsed_intercepts, state, residuals, own_intercepts),
            (walk_loadings, whole, guide, scaled) if guide else (move_loadings, state, effects, scaled),
            *_distribution(target, parts.subjects),
            (walk_family_parameters, whole, terms, own_parameters),
            (move_hazards, whole, terms, target.model.events),
            (*recording(parts), terms),
            (draw_censored, whole, parts.limits, parts.limits),
            (walk_spread, whole, parts.spreads, parts.spreads),
            (narrow_columns, state, parts.centres and parts.centres.nesting, parts.spreads and parts.centres),
            (walk_skew, state, residuals, residuals.skewed),
            (
                walk_incomplete_scale if residuals.units.incomplete else draw_conjugate_scale,
                state,
                residuals,
                normal,
            ),
            (walk_tails, state, residuals, heavy(target.model.residuals)),
        ]
    )


def recording(parts: Parts) -> Move:
    """Of the terms' log density."""
    if parts.unseen:
        return record_entered_log_density, parts.whole, parts.unseen
    return record_log_density, parts.whole, parts.terms


def _equations(target: TargetDistribution, parts: Parts, surrogate: bool = True) -> Plan:
    whole, terms, centres = parts.whole, parts.terms, parts.centres
    plain = equations_from_products if target.stored_products else equations_from_rows
    return [
        (clear_equations, whole, terms, terms),
        (equations_from_filter, whole, parts.processes, True)
        if parts.processes
        else (plain, whole, whole.residuals, target.order.n_normal),
        (add_surrogate, whole, terms, terms and surrogate),
        (narrow_equations, parts.subjects.state, centres and centres.nesting, centres),
    ]


def _centres(target: TargetDistribution, parts: Parts, centres: Stage) -> Plan:
    return [
        (eliminate_subjects, centres.state, centres.nesting, True),
        *_effects(parts, centres),
        *_distribution(target, centres),
        (pass_down, centres.state, centres.nesting, True),
    ]


def _effects(parts: Parts, stage: Stage) -> Plan:
    """The coefficients, a level's effects and their scale, from its equations."""
    state, level = stage.state, stage.state.effects
    if parts.terms:
        return [
            (move_guided_effects, state, stage.guide, True),
            (move_guided_coefficients, state, stage.guide, True),
            (walk_guided_scale, state, stage.guide, len(level.skew)),
        ]
    return [
        (walk_collapsed_skew, state, level, level.skewed),
        (walk_collapsed_scale, state, level, True),
        (draw_coefficients_and_effects, state, level, True),
        (move_noncentred_scale, state, level, True),
    ]


def _lines(target: TargetDistribution, parts: Parts) -> Plan:
    state, guide = parts.subjects.state, parts.subjects.guide
    if parts.terms:
        return [
            *_equations(target, parts, False),
            (move_effects_along_lines, state, guide, True),
            *_refreshed(parts),
        ]
    return [(draw_effects_along_lines, state, state.effects, True), *_refreshed(parts)]


def _distribution(target: TargetDistribution, stage: Stage) -> Plan:
    """A level's parameters, given its effects."""
    state, level = stage.state, stage.state.effects
    return [
        (draw_half_normals_along_lines, state, level, _correlated_skews(stage)),
        (draw_shifts, state, level, target.has_terms and len(level.shifts.coordinate)),
        (walk_skew, state, level, skewed(target.model.effects)),
        (draw_conjugate_scale, state, level, True),
        (walk_tails, state, level, heavy(target.model.effects)),
    ]


def _correlated_skews(stage: Stage) -> bool:
    level = stage.state.effects
    return level.skewed and len(level.df) < len(level.block)


def _refreshed(parts: Parts) -> Plan:
    return [(refresh_noise, parts.whole, parts.whole.residuals, len(parts.whole.data.y))]


def _needed(plan: Plan) -> list[Move]:
    return [(move, state, part) for move, state, part, needed in plan if needed]
