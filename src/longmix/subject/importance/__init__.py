"""Each subject's marginal likelihood, and draws of their effects, where a level is skewed or has t tails.

Importance sampling over the effects gives both. Each draw of the parameters is a lane: the last axis of every
array, and the innermost loop of every kernel.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import numpy as np

from longmix.errors import ModelError, listed
from longmix.model.blocks import heavy
from longmix.model.events import Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.subject.importance.sampler import ImportanceSampler
from longmix.subject.importance.terms import PanelTerms, TermsAtDraws

Answer = TypeVar("Answer")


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
    _require_known(panel, model, survival, centres)
    sampler = ImportanceSampler(TermsAtDraws(PanelTerms(panel, model), parameters))

    def integrate(subject: int) -> tuple[Floats, float]:
        return sampler.integrate(subject, tolerance, np.random.default_rng([seed, subject]))

    values, variance = zip(*_each_subject(integrate, panel), strict=True)
    return MarginalLikelihoods(np.array(values).T + panel.log_jacobian, np.array(variance))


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
    _require_known(panel, model, survival, centres)
    n, layout = len(parameters.coefficients), model.layout
    sampler = ImportanceSampler(TermsAtDraws(PanelTerms(panel, model), parameters))
    common = sampler.common_numbers(np.random.default_rng(seed))
    own_tails = model.tails == "subject" and heavy(model.residuals)
    effects = np.empty((panel.n_subjects, layout.n_effects, n))
    weights = np.empty((panel.n_subjects, len(layout.residuals.blocks), n)) if own_tails else None

    def draw(subject: int) -> None:
        drawn, roots = sampler.draw(subject, common, np.random.default_rng([seed, 1]))
        effects[subject] = drawn[:, :n]
        if weights is not None:
            weights[subject] = roots[len(layout.effect_blocks) :, :n] ** 2

    _each_subject(draw, panel)
    return effects.mT, None if weights is None else weights.mT


def _require_known(panel: Panel, model: Model, survival: Survival | None, centres: Ints | None) -> None:
    residuals = model.layout.residuals
    found = {
        "a process": residuals.terms,
        "an outcome that is not normal": not all(family.normal for family in model.families),
        "an event": survival,
        "censored values": panel.has_limits,
        "weights": panel.weights is not None,
        "a formula for sigma": residuals.spreads,
        "centres": centres is not None,
    }
    if lacking := [name for name, present in found.items() if present]:
        raise ModelError(f"A posterior's criteria and forecasts cannot yet take {listed(lacking)}.")


def _each_subject(function: Callable[[int], Answer], panel: Panel) -> list[Answer]:
    with serial_blas():
        return list(in_parallel(function, range(panel.n_subjects)))
