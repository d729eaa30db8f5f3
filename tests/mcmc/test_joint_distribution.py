from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from joint_distribution import draw_prior, move_scores, new_chain, small_target, sweep_scores

from longmix.mcmc import program

SWEEPS, REPLICATES, LIMIT = 10_000, 2_000, 4.6
ONE, TWO = "a ~ arm + t + dose + (1 + t | id)", "a, b ~ arm + t + (1 + t | id)"
SHARP = {"residual_scale": "half-t(5, 0.15)", "residual_skew": "normal(1.2, 0.3)"}
WISHART = {"effect_scale": "inverse-wishart(1.5, 6)", "residual_scale": "inverse-gamma(3, 2)"}
MODELS = {
    "normal": (ONE, "normal", "normal", "subject", {}),
    "inverse wishart": (ONE, "skew-t", "skew-t", "subject", {"priors": WISHART}),
    "sharp edge": (ONE, "skew-t", "skew-t", "visit", {"priors": SHARP}),
    "symmetric, by visit": (ONE, "normal", "t", "visit", {}),
    "nothing to shift": ("a ~ 0 + dose + (1 + t || id)", "skew-t", "skew-t", "subject", {}),
    "separate, with gaps": (TWO, "skew-t", "skew-t", "visit", {}),
    "sharp edges, with gaps": (TWO, "normal", "skew-normal", "visit", {"priors": SHARP}),
    "independent": (
        TWO,
        "t",
        "skew-t",
        "subject",
        {"structure": "independent", "correlated_residuals": False},
    ),
    "scaled": (TWO, "skew-t", "skew-normal", "visit", {"structure": "scaled"}),
    "scaled, uncorrelated": (
        TWO,
        "normal",
        "normal",
        "visit",
        {"structure": "scaled", "correlated_residuals": False},
    ),
    "shared, never together": (
        "a, b, c ~ 1 + (1 | id)",
        "skew-normal",
        "t",
        "subject",
        {"structure": "shared"},
    ),
    "two complete outcomes": ("dose, t ~ 0 + arm + (1 | id)", "skew-t", "skew-t", "visit", {}),
}
# A move, the model that it is tried in, and a fault: a part of the state that the move sees multiplied by a factor.
WIDER = [1, 1.3, 1, 1]  # a row of the scale's prior
FAULTS = {
    "draw_coefficients_and_effects": ("normal", "prior.precision", 1.5),
    "walk_collapsed_scale": ("normal", "effects.prior.scale", WIDER),
    "move_noncentred_scale": ("normal", "effects.prior.scale", WIDER),
    "draw_conjugate_scale": ("normal", "effects.prior.scale", WIDER),
    "equations_from_products": ("normal", "residuals.weights", 0.3),
    "equations_from_rows": ("separate, with gaps", "residuals.precision", 0.3),
    "walk_skew": ("inverse wishart", "effects.prior.scale", WIDER),
    "walk_collapsed_skew": ("inverse wishart", "effects.prior.skew", 1.3),
    "walk_tails": ("nothing to shift", "residuals.prior.df", [1, 1.3, 1]),
    "draw_effects_along_lines": ("sharp edge", "data.z", 1.3),
    "move_with_collapsed_intercepts": ("sharp edge", "residuals.prior.scale", [1, 1.5, 1, 1]),
    "draw_half_normals_along_lines": ("inverse wishart", "effects.weights", 1.5),
    "jump_between_modes": ("sharp edge", "data.z", -1),
    "walk_incomplete_scale": ("separate, with gaps", "residuals.units.pattern_counts", 0.9),
    "move_loadings": ("scaled", "prior.loading_units", [1, 1.5]),
}


@cache
def target_of(name):
    *arguments, options = MODELS[name]
    return small_target(*arguments, **options)


@pytest.mark.parametrize("name", MODELS)
def test_the_sweep_leaves_the_joint_distribution_alone(name):
    assert np.abs(sweep_scores(target_of(name), SWEEPS)).max() < LIMIT


@pytest.mark.parametrize("name", FAULTS)
def test_each_move_passes_alone_and_fails_when_broken(name):
    model, part, factor = FAULTS[name]
    arguments = target_of(model), getattr(program, name), REPLICATES
    assert np.abs(move_scores(*arguments)).max() < LIMIT
    assert np.abs(move_scores(*arguments, lambda state: multiplied(state, part, factor))).max() > LIMIT


def multiplied(record, path, factor):
    """A record that shares all its arrays with this one, but for the one at the dotted path."""
    name, _, rest = path.partition(".")
    part = getattr(record, name)
    return replace(record, **{name: multiplied(part, rest, factor) if rest else part * factor})


def test_every_kind_of_move_is_tried_whole_and_broken():
    used, rng = set(), np.random.default_rng(0)
    for target in map(target_of, MODELS):
        parts = new_chain(target, draw_prior(target, 2, rng)[0], rng).parts
        used |= {move.__name__ for move, *_ in program.choose_moves(target, parts)}
    assert used == {*FAULTS, "refresh_noise"}
