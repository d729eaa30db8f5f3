import importlib.util
import inspect
import sys
from functools import cache

import numpy as np
import pytest
from joint_distribution import draw_prior, move_scores, new_walker, small_target, sweep_scores

from longmix.mcmc import program
from longmix.mcmc.moves import shape

SWEEPS, REPLICATES, LIMIT = 10_000, 2_000, 4.6
ONE, TWO = "a ~ arm + t + dose + (1 + t | id)", "a, b ~ arm + t + (1 + t | id)"
SHARP = {"residual_scale": "half-t(5, 0.15)", "residual_skew": "normal(1.2, 0.3)"}
WISHART = {"effect_scale": "inverse-wishart(1.5, 6)", "residual_scale": "inverse-gamma(3, 2)"}
MODELS = {
    "normal": (ONE, "normal", "normal", "subject", {}),
    "inverse wishart": (ONE, "skew-t", "skew-t", "subject", {"priors": WISHART}),
    "sharp edge": (ONE, "skew-t", "skew-t", "visit", {"priors": SHARP}),
    "symmetric, by visit": (ONE, "normal", "t", "visit", {}),
    "nothing to lift": ("a ~ 0 + dose + (1 + t || id)", "skew-t", "skew-t", "subject", {}),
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
# A move, the model that it is tried in, and a fault to put in its source.
FAULTS = {
    "draw_block": ("normal", "add(whitened.ravel(), cross[c].ravel(), -change[c])", "pass"),
    "walk_columns": ("normal", " + jacobian", ""),
    "regress_root": ("normal", "total += math.log(abs(root[k, k]))", "pass"),
    "draw_scale": ("normal", "freedom -= 1", "freedom -= 0"),
    "weigh_subjects": ("normal", "[c, c] = precision[0]", "[c, c] = 2 * precision[0]"),
    "weigh_rows": ("separate, with gaps", "if j <= k:", "if j == k:"),
    "move_skew": ("inverse wishart", " + jacobian", ""),
    "move_collapsed_skew": ("inverse wishart", "marginal.precision[k, k],", "chain.information[k, k],"),
    "move_tails": ("nothing to lift", " - terms * n * log_factor", " - n * log_factor"),
    "shift_effects": ("sharp edge", "add(steps, means, 1.0)", "pass"),
    "move_anchored": ("sharp edge", " - math.log(factor)", ""),
    "exchange_halves": ("inverse wishart", " + (a == b)", ""),
    "jump_effects": ("sharp edge", "log_student_cdf(centre / width, df) if", "0.0 if"),
    "walk_scale": ("separate, with gaps", "(len(scale) + 1) * step", "0.0"),
    "move_loadings": ("scaled", "-len(change) * math.log(length)", "0.0"),
}


@cache
def target_of(name):
    *arguments, options = MODELS[name]
    return small_target(*arguments, **options)


@pytest.mark.parametrize("name", MODELS)
def test_the_sweep_leaves_the_joint_distribution_alone(name):
    assert np.abs(sweep_scores(target_of(name), SWEEPS)).max() < LIMIT


@pytest.mark.parametrize("name", FAULTS)
def test_each_move_passes_alone_and_fails_when_broken(name, pytestconfig):
    model, right, wrong = FAULTS[name]
    move = getattr(program, name)
    source = inspect.getsource(sys.modules[move.__module__])
    if name == "move_skew":  # its steps are in another file
        source = inspect.getsource(shape) + source.replace("from longmix.mcmc.moves.shape import reshape", "")
    assert source.count(right) == 1
    broken = load(pytestconfig.cache.mkdir("broken") / f"broken_{name}.py", source.replace(right, wrong))
    assert np.abs(move_scores(target_of(model), move, move, REPLICATES)).max() < LIMIT
    assert np.abs(move_scores(target_of(model), move, getattr(broken, name), REPLICATES)).max() > LIMIT


def load(path, source):
    """From a lasting file, so that its machine code is kept between runs."""
    path.write_text(source)
    spec = importlib.util.spec_from_file_location(path.stem, path)
    sys.modules[path.stem] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def test_every_kind_of_move_is_tried_whole_and_broken():
    used, rng = set(), np.random.default_rng(0)
    for target in map(target_of, MODELS):
        chain = new_walker(target, draw_prior(target, 2, rng)[0], rng).chain
        used |= {move.__name__ for move, _ in program.choose_moves(target, chain)}
    known = {name for name, value in vars(program).items() if hasattr(value, "py_func")}
    assert used == known == {*FAULTS, "refresh_noise"}
