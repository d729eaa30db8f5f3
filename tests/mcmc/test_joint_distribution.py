from functools import cache

import numpy as np
import pandas as pd
import pytest
from joint_distribution import (
    FALSE_ALARMS,
    cohort_scores,
    excess,
    move_scores,
    new_chain,
    small_target,
    sweep_scores,
)
from joint_model import draw_cohorts, draw_prior, statistics
from joint_state import Bench
from scipy import stats

from longmix.mcmc import program

REPLICATES = 2_000
ONE, TWO = "a ~ arm + t + dose + (1 + t | id)", "a, b ~ arm + t + (1 + t | id)"
SHARP = {"residual_scale": "half-t(5, 0.15)", "residual_skew": "normal(1.2, 0.3)"}
WISHART = {"effect_scale": "inverse-wishart(1.5, 6)", "residual_scale": "inverse-gamma(3, 2)"}
GENTLE = {"effect_scale": "half-t(8, 0.4)", "effect_skew": "normal(0, 0.5)"}  # for a log link
SKEW_T, NESTED, TIMED = ("skew-t", "skew-t"), "(1 | centre) + (1 | id)", {"time": "time", "priors": GENTLE}
FAMILIES = {"count": "negbin", "positive": "gamma", "stage": "ordinal"}
DEATH = "Surv(exit, fate == 1)"
CAUSES = [f"{DEATH} ~ value(lost) * arm", "Surv(exit, fate == 2) ~ slope(lost) + area(lost)"]
LATE = [
    f"Surv(entry, exit, fate == {c}) ~ {terms}"
    for c, terms in enumerate(["value(lost)", "arm + slope(lost)"], 1)
]
MODELS = {
    "normal": (ONE, "normal", "normal", "subject", {}),
    "inverse wishart": (ONE, "skew-t", "skew-t", "subject", {"priors": WISHART}),
    "sharp edge": (ONE, "skew-t", "skew-t", "visit", {"priors": SHARP}),
    "symmetric, by visit": (ONE, "normal", "t", "visit", {}),
    "nothing to shift": ("a ~ 0 + dose + (1 + t || id)", "skew-t", "skew-t", "subject", {}),
    "separate, with gaps": (TWO, "skew-t", "skew-t", "visit", {}),
    "sharp edges, with gaps": (TWO, "normal", "skew-normal", "visit", {"priors": SHARP}),
    "sharp edge, slopes by group": (
        "a ~ arm + t + (1 | id) + (0 + t | gr(id, by = arm))",
        *(*SKEW_T, "subject", {"priors": SHARP}),
    ),
    "shared slopes": (TWO, *SKEW_T, "visit", {"priors": SHARP, "structure": "shared"}),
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
    # Other families
    "binomial": ("cbind(yes, no) ~ arm + t + (1 + t | id)", "skew-t", None, "visit", {"family": "binomial"}),
    "poisson, centred": (
        "count ~ time + offset(log(n)) + (1 + time | id)",
        *("t", None, "visit", {"family": "poisson", "centred": True, "priors": GENTLE}),
    ),
    "three families, shared": (
        [
            "count ~ arm + offset(log(n)) + (1 | id)",
            "positive ~ offset(t) + (1 | id)",
            "stage ~ t + (1 | id)",
        ],
        *("skew-normal", None, "visit", {"family": FAMILIES, "structure": "shared"}),
    ),
    "three families": (
        "count, positive, stage ~ 1 + (1 | id)",
        "normal",
        None,
        "visit",
        {"family": FAMILIES, "priors": GENTLE},
    ),
    "ordinal beside skew-t": (
        ["stage ~ arm + (1 | id)", "a ~ arm + t + (1 + t | id)"],
        *(*SKEW_T, "visit", {"family": {"stage": "ordinal"}, "priors": SHARP}),
    ),
    "scaled families": (
        "count, a, b ~ t + (1 | id)",
        *(*SKEW_T, "subject", {"family": {"count": "poisson"}, "structure": "scaled"}),
    ),
    # Events
    "event": (
        "lost ~ arm + time + (1 + time | id)",
        *(*SKEW_T, "subject", {"event": f"{DEATH} ~ arm + value(lost)", "baseline": "weibull", **TIMED}),
    ),
    "competing events, centred": (
        "lost ~ arm + time + (1 + time | id)",
        *("t", "normal", "visit", {"event": CAUSES, "baseline_knots": [1], "centred": True, **TIMED}),
    ),
    "event on a slope": (
        "lost ~ arm + time + (1 + time | id) + ou(time | id)",
        *(*SKEW_T, "visit", {"event": f"{DEATH} ~ slope(lost)", **TIMED}),
    ),
    "event on scaled markers": (
        "yes, low ~ time + (1 | id)",
        *("skew-t", "skew-normal", "visit"),
        {
            "event": f"{DEATH} ~ value(yes) + value(low)",
            "family": {"yes": "binomial"},
            "structure": "scaled",
            **TIMED,
        },
    ),
    "late entry": (
        "lost ~ arm + time + (1 + time | id)",
        *(
            *SKEW_T,
            "visit",
            {"event": LATE, "time": "time", "priors": GENTLE | {"baseline": "normal(-1.2, 0.4)"}},
        ),
    ),
    # Limits, processes and spread
    "limits": ("low ~ arm + t + (1 + t | id)", *SKEW_T, "visit", {"priors": SHARP}),
    "two limits, with an offset": (
        ["low ~ t + offset(dose) + (1 + t | id)", "high ~ 1 + (1 | id)"],
        *(*SKEW_T, "visit", {"priors": SHARP}),
    ),
    "two limits, with spread": (
        "low, high ~ t + (1 | id)",
        *SKEW_T,
        "visit",
        {"sigma": "~ arm + t", "weights": "n"},
    ),
    "ou": ("a ~ arm + (1 | id) + ou(time | id)", *SKEW_T, "visit", {}),
    "no effects": ("a ~ time + ibm(time | id)", "normal", "skew-t", "visit", {}),
    "a family beside a process": (
        ["count ~ t + (1 | id)", "a ~ t + (1 | id) + ou(time | id)"],
        *(*SKEW_T, "visit", {"family": {"count": "poisson"}}),
    ),
    "processes in two outcomes": (
        ["low ~ 1 + (1 | id) + ibm(time | id) + ou(time | id)", "b ~ 1 + (1 | id) + brownian(time | id)"],
        *("t", "skew-t", "subject", {"sigma": "~ t", "weights": "n", "structure": "scaled"}),
    ),
    "by group": ("a ~ arm + (1 | gr(id, by = arm)) + ou(time | arm / id)", *SKEW_T, "subject", {}),
    "one process by group": (
        ["a ~ 1 + (1 | id) + ou(time | id)", "b ~ 1 + (1 | id) + brownian(time | arm / id)"],
        *("normal", "normal", "visit", {}),
    ),
    "weights": (ONE, *SKEW_T, "subject", {"weights": "n"}),
    # Centres
    "centres": ("a ~ arm + t + (1 + t | id) + (1 + t | centre)", *SKEW_T, "visit", {"priors": SHARP}),
    "centres and no other effects": ("a ~ t + (1 | centre) + ou(time | id)", *SKEW_T, "visit", {}),
    "centres with spread": (f"a ~ t + {NESTED}", "normal", "skew-t", "visit", {"sigma": "~ arm + t"}),
    "centres with a process": (f"low ~ t + {NESTED} + ou(time | id)", *SKEW_T, "visit", {"sigma": "~ t"}),
    "scaled centres": (f"a, b ~ 1 + {NESTED}", *SKEW_T, "visit", {"structure": "scaled"}),
    "centres of two families": (
        f"count, a ~ t + {NESTED}",
        *SKEW_T,
        "visit",
        {"family": {"count": "poisson"}},
    ),
}
# A move, the model that it is tried in, and a fault: a part of the state that the move sees multiplied by a factor.
WIDER = [1, 1.3, 1, 1]  # a row of the scale's prior
FAULTS = {
    "draw_coefficients_and_effects": ("normal", "whole.prior.precision", 1.5),
    "walk_collapsed_scale": ("normal", "whole.effects.prior.scale", WIDER),
    "move_noncentred_scale": ("normal", "whole.effects.prior.scale", [1, 1.6, 1, 1]),
    "draw_conjugate_scale": ("normal", "whole.effects.prior.scale", WIDER),
    "equations_from_products": ("normal", "whole.residuals.weights", 0.3),
    "equations_from_rows": ("separate, with gaps", "whole.residuals.precision", 0.3),
    "walk_skew": ("inverse wishart", "whole.effects.prior.scale", WIDER),
    "walk_collapsed_skew": ("inverse wishart", "whole.effects.prior.skew", 1.3),
    "walk_tails": ("nothing to shift", "whole.residuals.prior.df", [1, 1.3, 1]),
    "draw_effects_along_lines": ("sharp edge", "whole.data.z", 1.3),
    "move_with_collapsed_intercepts": ("sharp edge", "whole.residuals.prior.scale", [1, 1.8, 1, 1]),
    "draw_half_normals_along_lines": ("inverse wishart", "whole.effects.weights", 1.5),
    "jump_between_modes": ("sharp edge", "whole.data.z", -1),
    "walk_incomplete_scale": ("separate, with gaps", "whole.residuals.units.pattern_counts", 0.9),
    "move_loadings": ("scaled", "whole.prior.loading_units", [1, 1.5]),
    "clear_equations": ("binomial", "whole.equations.gradient", 1),
    "add_surrogate": ("binomial", "terms.surrogate.information", 2),
    "move_guided_effects": ("binomial", "terms.cells.z", 1.3),
    "move_guided_coefficients": ("binomial", "whole.prior.precision", 2),
    "walk_guided_scale": ("binomial", "whole.effects.prior.scale", [1, 1.5, 1, 1]),
    "move_effects_along_lines": ("ordinal beside skew-t", "terms.cells.z", 0.5),
    "draw_shifts": ("binomial", "whole.prior.precision", 1.5),
    "walk_loadings": ("scaled families", "whole.prior.loading_units", [1, 1.5, 1]),
    "walk_family_parameters": ("three families", "terms.own.precision", 1.3),
    "move_hazards": ("event", "terms.own.precision", 1.5),
    "draw_unseen": ("late entry", "unseen.weight", 2),
    "draw_censored": ("limits", "limits.inverse_sd", 0.7),
    "walk_spread": ("two limits, with spread", "spreads.prior", [1, 1.3]),
    "walk_processes": ("ou", "processes.prior", [1, 1, 1.3]),
    "walk_collapsed_spread": ("centres with a process", "spreads.prior", [1, 1.3]),
    "equations_from_filter": ("ou", "processes.inverse_sd", 0.5),
    "draw_processes": ("ou", "processes.gaps", 1.5),
    "draw_processes, its skew": ("ou", "whole.residuals.prior.skew", 1.6),
    "narrow_equations": ("centres with spread", "subjects.state.equations.cross_information", 1),
    "narrow_columns": ("centres with spread", "whole.data.z", 1),
    "eliminate_subjects": ("centres with spread", "subjects.state.effects.precision", 1),
    "pass_down": ("centres of two families", "centres.nesting.following", 0),
}


@cache
def target_of(name):
    *arguments, options = MODELS[name]
    return small_target(*arguments, **options)


@pytest.mark.parametrize("name", MODELS)
def test_the_sweep_leaves_the_joint_distribution_alone(name):
    scores = sweep_scores(target_of(name), REPLICATES)
    assert excess(scores) < 1, scores.abs().nlargest(8)


@pytest.mark.parametrize("name", FAULTS)
def test_each_move_passes_alone_and_fails_when_broken(name):
    model, *fault = FAULTS[name]
    arguments = target_of(model), getattr(program, name.partition(",")[0]), REPLICATES
    scores = move_scores(*arguments)
    assert excess(scores) < 1, scores.abs().nlargest(8)
    assert excess(move_scores(*arguments, fault)) > 1


def test_the_order_of_the_lines_does_not_move_a_whole_cohort_together():
    """Either order alone shifts each subject by a hundredth of a step, which only a large cohort shows."""
    ids, visit = np.divmod(np.arange(3 * 40_000), 3)
    data = pd.DataFrame({"id": ids, "t": 0.6 * visit, "count": (ids + visit) % 5, "a": np.sin(ids * visit)})
    firm = {"effect_scale": "inverse-wishart(100, 100)", "residual_scale": "inverse-gamma(100, 1)"}
    firm |= {"residual_skew": "normal(1.2, 0.01)", "coefficient": "normal(0, 0.01)"}
    options = {"priors": firm, "data": data, "family": {"count": "poisson"}, "structure": "shared"}
    target = small_target("count, a ~ 1 + (1 + t | id)", "normal", "skew-normal", "visit", **options)
    scores = cohort_scores(target, program.move_effects_along_lines, 16)
    assert np.square(scores).sum(axis=0).max() < stats.chi2(len(scores)).isf(FALSE_ALARMS / scores.shape[1])


@pytest.mark.parametrize(
    "name", ["binomial", "three families, shared", "event on scaled markers", "late entry"]
)
def test_the_recorded_log_density_follows_the_likelihood(name):
    target, rng = target_of(name), np.random.default_rng(0)
    prior = draw_prior(target, 1, rng)
    bench, cohort, gaps = Bench(new_chain(target, prior[0], rng)), draw_cohorts(target, prior, rng), []
    for _ in range(5):
        cohort = bench.run(program.choose_moves(target, bench.parts), cohort)
        bench.run([program.recording(bench.parts)], cohort)
        exact = sum(own[0] for key, own in statistics(target, cohort).items() if key.startswith("likelihood"))
        gaps.append((exact, exact - bench.parts.terms.log_density[0]))
    moved, unexplained = np.ptp(gaps, axis=0)
    assert unexplained < 1e-7 < moved


def test_every_kind_of_move_is_tried_whole_and_broken():
    """These others draw nothing, only start a chain, or have a file of their own."""
    others = {"refresh_noise", "record_log_density", "record_entered_log_density"}
    others |= {"refresh_terms", "start_surrogate", "cross_ranks"}
    moves = {name for name, own in vars(program).items() if hasattr(own, "py_func")}
    assert moves - others == {name.partition(",")[0] for name in FAULTS}
