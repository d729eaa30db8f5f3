"""Each subject's marginal likelihood, and draws of their effects, under the draws of a posterior.

Importance sampling over the effects gives both. Each draw of the parameters is a lane: the last axis of every
array, and the innermost loop of every kernel.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from longmix.model.blocks import heavy
from longmix.model.events import Nodes, Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.even import even_generator
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.subject import particles
from longmix.subject.importance.cells import PanelTerms
from longmix.subject.importance.sampler import ImportanceSampler
from longmix.subject.importance.terms import TermsAtDraws

Answer = TypeVar("Answer")
_NEXT_SEED = 2**31  # far from the seeds of a caller who counts up
_MOST_LANES = 4096  # at once, for further terms, which hold many numbers for each cell in each lane


class MarginalLikelihoods(NamedTuple):
    values: Floats  # (draws, subjects) the log density of the outcomes as recorded
    variance: Floats  # (subjects,) of the error in each value; errors are independent, with mean near 0


def log_likelihood(
    panel: Panel,
    model: Model,
    parameters: Parameters,
    seed: int,
    tolerance: float = 0.1,
    *,
    survival: Survival | None = None,
    centres: Ints | None = None,
) -> MarginalLikelihoods:
    """With all that is latent integrated out. Each value's standard error is aimed at `tolerance`.

    The survival's subjects run on from the panel's, and under late entry its second spans are those before entry.
    `centres` (subjects,) are places among the draws' `centre_effects`, or -1 for a new centre.
    """
    _require_known(parameters, centres)
    late = survival is not None and survival.entry.any()
    tolerance /= math.sqrt(1 + late)
    if model.layout.residuals.terms:
        cohort = particles.Cohort(panel, model, parameters, survival, centres)
        whole = MarginalLikelihoods(*particles.integrate(cohort, seed, tolerance))
    else:
        whole = _integrate(PanelTerms(panel, model, survival, centres), parameters, seed, tolerance)
    if survival is None or not late:
        return whole
    entering = log_entering(panel, model, parameters, seed, tolerance, survival)
    return MarginalLikelihoods(whole.values - entering.values, whole.variance + entering.variance)


def log_entering(
    panel: Panel, model: Model, parameters: Parameters, seed: int, tolerance: float, survival: Survival
) -> MarginalLikelihoods:
    """The log probability that each subject had no event before they entered, which divides their likelihood."""
    nobody = panel.take(np.arange(0), np.zeros(1, dtype=np.int64))
    cohort = PanelTerms(nobody, replace(model, residuals="normal"), _second_spans(survival))
    return _integrate(cohort, parameters, seed + _NEXT_SEED // 2, tolerance)


def resample_effects(
    panel: Panel,
    model: Model,
    parameters: Parameters,
    seed: int,
    *,
    survival: Survival | None = None,
    centres: Ints | None = None,
) -> tuple[Floats, Floats | None]:
    """The two parts of `draws.EffectDraws`, by sampling importance resampling; exactly, if both levels are normal."""
    _require_known(parameters, centres)
    if model.layout.residuals.terms:
        return particles.draw_subjects(particles.Cohort(panel, model, parameters, survival, centres), seed)[
            :2
        ]
    cohort = PanelTerms(panel, model, survival, centres)
    batches = enumerate(_batches(cohort, parameters))
    effects, weights = zip(*(_resample(given, seed + j * _NEXT_SEED) for j, given in batches), strict=True)
    own_tails = model.tails == "subject" and heavy(model.residuals)
    return _side_by_side(effects).mT, _side_by_side(weights).mT if own_tails else None


def _require_known(parameters: Parameters, centres: Ints | None) -> None:
    if centres is None and "centre_effects" in parameters.others:
        raise ValueError("Draws that hold the centres' effects need each subject's place among them.")


def _second_spans(survival: Survival) -> Survival:
    n, (starts, time, weight) = len(survival.cause), survival.nodes
    if len(starts) != 2 * n + 1:
        raise ValueError("Under late entry, the survival needs each subject's span before entry.")
    later = slice(starts[n], None)
    hazards = tuple(own._replace(x=own.x[:, later], z=own.z[:, later]) for own in survival.hazards)
    return Survival(
        np.zeros(n), 0 * survival.cause, Nodes(starts[n:] - starts[n], time[later], weight[later]), hazards
    )


def _batches(cohort: PanelTerms, parameters: Parameters) -> Iterator[TermsAtDraws]:
    n = len(parameters.coefficients)
    if cohort.plain:
        return iter([TermsAtDraws(cohort, parameters)])
    return (
        TermsAtDraws(cohort, parameters[own]) for own in np.array_split(np.arange(n), -(-n // _MOST_LANES))
    )


def _integrate(
    cohort: PanelTerms, parameters: Parameters, seed: int, tolerance: float
) -> MarginalLikelihoods:
    panel, values, variances = cohort.panel, [], []
    for j, sampler in enumerate(map(ImportanceSampler, _batches(cohort, parameters))):
        found = _each_subject(
            partial(sampler.integrate, tolerance=tolerance, seed=seed + j * _NEXT_SEED), panel
        )
        values.append(np.array([own for own, _ in found]).T)
        variances.append([variance for _, variance in found])
    return MarginalLikelihoods(np.vstack(values) + panel.log_jacobian, np.mean(variances, axis=0))


def _resample(given: TermsAtDraws, seed: int) -> tuple[Floats, Floats]:
    """(subjects, effects, draws), and the same of the weight of each block of residuals where that is the subject's."""
    sampler, cohort, layout = ImportanceSampler(given), given.cohort, given.cohort.model.layout
    n, common = sampler.n, sampler.common_numbers(np.random.default_rng(seed))
    own_tails = np.flatnonzero(cohort.heavy & ~cohort.by_visit)
    own_tails = own_tails[own_tails >= len(layout.effect_blocks)]
    effects = np.empty((cohort.panel.n_subjects, layout.n_effects, n))
    weights = np.empty((len(effects), len(own_tails), n))
    if not cohort.integrated.all():  # what no data see keeps its level's distribution
        rng = even_generator(n, 3 * layout.n_effects, seed + _NEXT_SEED // 2)
        effects[:] = draw_level(given.parameters.effects, layout.effect_blocks, 1, rng)[:, 0].T

    def draw(subject: int) -> None:
        drawn, roots = sampler.draw(subject, common, np.random.default_rng([seed, 1]))
        effects[subject, cohort.integrated[subject]], weights[subject] = (
            drawn[:, :n],
            roots[own_tails, :n] ** 2,
        )
        if (known := given.known_effects(subject)) is not None:
            effects[subject, layout.of_centre] = known

    _each_subject(draw, cohort.panel)
    return effects, weights


def _side_by_side(batches: tuple[Floats, ...]) -> Floats:
    return batches[0] if len(batches) == 1 else np.concatenate(batches, axis=-1)


def _each_subject(function: Callable[[int], Answer], panel: Panel) -> list[Answer]:
    with serial_blas():
        return list(in_parallel(function, range(panel.n_subjects)))
