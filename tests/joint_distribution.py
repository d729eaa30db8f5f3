"""Geweke's (2004) test. Moves alternate with fresh data from the model, and must leave the joint distribution alone.

Each replicate starts from an exact draw. So every statistic's change has mean zero, however slowly the moves mix.
"""

import math
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
from building import prepare
from joint_model import draw_cohorts, draw_prior, level_values, members, normal_values, statistics
from joint_state import Bench, substituted
from scipy import stats

from longmix.fitting.posterior import pose_target
from longmix.mcmc.chain import Chain
from longmix.mcmc.program import choose_moves
from longmix.model.events import Nodes
from longmix.model.panel import owners

MODERATE = {
    "coefficient": "normal(0.2, 0.7)",
    "effect_scale": "half-t(5, 0.7)",
    "effect_skew": "normal(0, 0.8)",
    "effect_df": "3 + gamma(2, 0.4)",
    "residual_scale": "half-t(5, 1)",
    "residual_skew": "normal(0.3, 1)",
    "residual_df": "3 + exponential(0.3)",
    "dispersion": "log-normal(1, 0.6)",
    "log_gap": "normal(0.1, 0.5)",
    "spread": "normal(0.1, 0.4)",
    "baseline": "normal(-0.3, 0.4)",
    "hazard": "normal(0.1, 0.3)",
    "ou_range": "log-normal(0.2, 0.7)",
    **dict.fromkeys(["ou_scale", "brownian_scale", "ibm_scale"], "half-t(5, 0.9)"),
}
FALSE_ALARMS = 0.002  # of one test, over all its scores
# These only keep the equations and the noise up to date, for the moves that follow.
_BOOKKEEPING = {
    *("clear_equations", "equations_from_rows", "equations_from_products", "equations_from_filter"),
    *(
        "add_surrogate",
        "narrow_equations",
        "narrow_columns",
        "eliminate_subjects",
        "pass_down",
        "refresh_noise",
    ),
}
_EFFECTS = {"draw_coefficients_and_effects", "move_guided_effects"}
# What a move leaves to be drawn again, needs done first, or is there for.
_COMPANIONS = {
    **dict.fromkeys(
        [*_BOOKKEEPING, "walk_collapsed_scale", "walk_collapsed_skew", "walk_processes"], _EFFECTS
    ),
    **dict.fromkeys(["move_guided_coefficients", "walk_guided_scale"], _EFFECTS),
    "draw_unseen": {"move_hazards"},
    "narrow_columns": {"walk_spread", "draw_effects_along_lines"},
}


def small_data():
    """Seven subjects with one to five visits. `b` has gaps, and `c` is never seen with it.

    One subject has no value of `lost`, and one none of the other families'. The values themselves hardly matter.
    """
    rng = np.random.default_rng(0)
    ids = np.repeat(np.arange(7), [3, 5, 1, 2, 4, 2, 3])
    data, row = (
        pd.DataFrame(rng.normal(size=(len(ids), 5)), columns=["a", "b", "c", "t", "dose"]),
        np.arange(len(ids)),
    )
    data["id"], data["arm"], data["centre"] = ids, ids % 2, np.array([2, 0, 1, 0, 2, 1, 0])[ids]
    gaps = (row % 3 == 0) | (ids == 3)
    data.loc[gaps, "b"], data.loc[~gaps, "c"], data.loc[[4, 12], "a"] = np.nan, np.nan, np.nan
    time = rng.uniform(0.3, 2, len(ids))  # out of order
    time[[0, 6]] = 0.3, time[5]
    further = pd.DataFrame(
        {"yes": row % 2, "no": row % 4 + 1, "count": row % 5, "positive": time, "stage": row % 4}
    )
    return data.join(further[(row % 7 != 2) & (ids != 5)]).assign(
        time=time,
        n=rng.uniform(0.3, 3, len(ids)),
        entry=ids % 4 / 4,
        exit=2 + ids / 9,
        fate=ids % 3,
        low=data["a"].astype(object).mask(row % 3 == 1, "<0.3").mask(row == 8, ">1"),
        high=data["b"].astype(object).mask(row % 6 > 3, ">-0.2"),
        lost=data["a"].mask(ids == 2),
    )


def small_target(formula, effects, residuals, tails, priors=None, centred=False, data=None, **options):
    """With `centred`, the priors are for the combinations that the automatic ones are for."""
    problem = prepare(formula, small_data() if data is None else data, **options)
    target = pose_target(problem, effects, residuals, tails, MODERATE | (priors or {}))
    if centred:
        automatic = pose_target(problem, effects, residuals, tails, "auto").priors
        target = replace(target, priors=replace(automatic, choices=target.priors.choices))
    return replace(target, survival=_with_shared_nodes(target.survival)) if target.late else target


def _with_shared_nodes(survival):
    """The spans before entry take their nodes from the whole spans. Only then is the quadrature itself a model."""
    starts, time, weight = survival.nodes
    owner = owners(starts[: len(survival.entry) + 1])
    (early,) = np.nonzero(time[: len(owner)] <= survival.entry[owner])
    kept = np.append(np.arange(len(owner)), early)
    counts = np.bincount(np.append(owner, len(survival.entry) + owner[early]), minlength=len(starts) - 1)
    return replace(
        survival,
        nodes=Nodes(np.append(0, counts.cumsum()), time[kept], weight[kept]),
        hazards=tuple(own._replace(x=own.x[:, kept], z=own.z[:, kept]) for own in survival.hazards),
    )


def new_chain(target, start, rng):
    """Where the model can jump, its subjects get arbitrary modes: the move must be exact for any."""
    chain = Chain(target, start, 0, rng)
    modes, counts = chain.state.modes.effects, chain.state.modes.counts
    if target.can_jump:
        modes[:] = np.random.default_rng(4).normal(0, 0.4, modes.shape)
        counts[:] = [3, 2, 4, 1, 2, 0, 2]
    return chain


def sweep_scores(target, replicates, rounds=4, seed=1):
    """z for the change in the mean, spread and pairwise products of the statistics' ranks."""
    bench = _tuned(target, seed)
    return _scores(bench, choose_moves(target, bench.parts), replicates, rounds)


def move_scores(target, move, replicates, fault=None, rounds=8, seed=2):
    """The same for one move, which no other can then correct.

    A `fault` is the dotted path of an array among the chain's parts, and a factor. The move, and nothing else, sees
    their product.
    """
    bench = _tuned(target, seed)
    moves = _alone(move.__name__, choose_moves(target, bench.parts))
    assert move in [own for own, *_ in moves]
    if fault:
        right = attrgetter(fault[0])(bench.parts)
        wrong = right * fault[1]
        moves = [
            (own, *(substituted(record, right, wrong) if own is move else record for record in records))
            for own, *records in moves
        ]
    return _scores(bench, moves * 2, replicates, rounds, exact=not fault)


def cohort_scores(target, move, cohorts, seed=3):
    """(cohorts, statistics) z for one move's change in the mean and mean square of each effect, within a cohort.

    A move that treats each subject alone leaves them independent. So these are standard normal, however many they are.
    """
    rng = np.random.default_rng(seed)
    prior = draw_prior(target, cohorts, rng)
    bench, before = Bench(Chain(target, prior[0], 0, rng)), draw_cohorts(target, prior, rng)
    after = bench.run(_alone(move.__name__, choose_moves(target, bench.parts)), before)
    old, new = (level_values(target, own, "subjects") for own in (before, after))
    return stats.ttest_1samp(np.hstack([new - old, new**2 - old**2]), 0, axis=2).statistic


def excess(scores):
    """The largest score, over the limit that a right sampler stays within."""
    return scores.abs().max(skipna=False) / stats.norm.isf(FALSE_ALARMS / 2 / len(scores))


def _tuned(target, seed):
    rng = np.random.default_rng(seed)
    prior = draw_prior(target, 300, rng)
    bench = Bench(new_chain(target, prior[0], rng))
    bench.run(choose_moves(target, bench.parts), draw_cohorts(target, prior, rng), tuning=True)
    return bench


def _alone(name, moves):
    """A move, with only the bookkeeping and the redraws that it depends on."""
    needed = {name, "draw_processes", "draw_unseen", *_BOOKKEEPING, *_COMPANIONS.get(name, ())}
    return [own for own in moves if own[0].__name__ in needed]


def _scores(bench, moves, replicates, rounds, exact=True):
    target, rng = bench.target, bench.chain.rng
    parameters, found = draw_prior(target, replicates, rng), []
    for _ in range(rounds):
        before = draw_cohorts(target, parameters, rng)
        after = bench.run(moves, before)
        if exact:
            _require_same_data(target, after)
        found += [statistics(target, before), statistics(target, after)]
        parameters = after.parameters
    names = [name for name, values in found[0].items() if np.ptp(values)]
    levels, ranks = (
        np.linspace(-0.5, 0.5, replicates),
        np.ones((replicates, len(names) + 1, 2 * rounds), np.float32),
    )
    for j, name in enumerate(names):
        ranks[:, j] = np.interp([own[name] for own in found], np.sort(found[0][name]), levels).T
    i, j = np.triu_indices(len(names), m=len(names) + 1)
    change = (ranks * np.tile(np.float32([-1, 1]), rounds) @ ranks.mT)[:, i, j]
    z = change.mean(axis=0) / (change.std(axis=0) + 1e-3) * math.sqrt(replicates)
    return pd.Series(z, [np.take(names, i), np.take([*names, ""], j)])


def _require_same_data(target, cohorts):
    """The latent variables still add up to each measured value, and to one on the same side of each limit."""
    panel, normal = target.panel, members(target, "residuals")
    values, added = cohorts.values[:, normal], normal_values(target, cohorts)[:, normal]
    measured, censored, limits = panel.measured[normal], panel.censored[normal], panel.response[normal]
    np.testing.assert_allclose(added[:, measured], values[:, measured], atol=1e-7)
    assert (np.sign(values - limits) * (added - limits))[:, censored].min(initial=0) > -1e-7
