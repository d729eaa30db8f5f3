"""How well a model would predict a new subject, judged from each subject's marginal likelihood.

Vehtari, Gelman and Gabry (2017), "Practical Bayesian model evaluation using leave-one-out cross-validation and WAIC".
"""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import logsumexp

from longmix.mcmc import diagnostics
from longmix.numerics.arrays import Floats
from longmix.subject.importance import MarginalLikelihoods


class LeftOut(NamedTuple):
    """One subject's elpd_loo, found again because their weights could not be trusted."""

    elpd_loo: float
    error: float  # Monte Carlo
    pareto_k: float
    source: Literal["weights", "refit", "refit and prior", "poor weights"]


TermsAgain = Callable[[list[int]], dict[int, LeftOut]]


class PointwiseCriteria(NamedTuple):
    """Each array has an entry for each subject."""

    elpd_loo: Floats
    p_loo: Floats
    pareto_k: Floats
    elpd_waic: Floats
    p_waic: Floats
    dic: Floats
    p_dic: Floats
    integration_error: Floats  # of the subject's log-likelihood at one draw
    elpd_integration_error: float  # what that leaves in the sum of elpd_loo
    elpd_monte_carlo_error: float  # the same, with that of the finite number of draws
    draws: int
    again: dict[int, LeftOut]  # by subject


def criteria_of(
    likelihood: MarginalLikelihoods, at_point: Floats, terms_again: TermsAgain | None = None
) -> PointwiseCriteria:
    """Noise of a known variance in the values inflates their spread, and each criterion takes that out.

    `terms_again` is told whose weights are too uneven, and gives better terms.
    """
    values, noise = likelihood
    log_weights, pareto_k = diagnostics.smoothed_weights(values)
    log_weights -= logsumexp(log_weights, axis=0)
    elpd_loo = logsumexp(log_weights + values, axis=0)
    within_sample = logsumexp(values, axis=0) - np.log(len(values)) - noise / 2
    p_waic, p_dic = values.var(axis=0, ddof=1) - noise, 2 * (at_point - values.mean(axis=0))
    weights = np.exp(log_weights)
    shares = np.exp(log_weights + values - elpd_loo) - weights
    elpd_loo += noise / 2
    uneven = np.flatnonzero(pareto_k > pareto_limit(len(values))).tolist()
    again = terms_again(uneven) if terms_again else {}
    for subject, term in again.items():
        elpd_loo[subject], pareto_k[subject] = term.elpd_loo, term.pareto_k
        shares[:, subject] = weights[:, subject] = 0.0
    shared_error = np.nan_to_num(diagnostics.mcse(shares.sum(axis=1)[None] * len(values)))
    return PointwiseCriteria(
        elpd_loo=elpd_loo,
        p_loo=within_sample - elpd_loo,
        pareto_k=pareto_k,
        elpd_waic=within_sample - p_waic,
        p_waic=p_waic,
        dic=2 * (p_dic - at_point),
        p_dic=p_dic,
        integration_error=np.sqrt(noise),
        elpd_integration_error=float(np.sqrt(np.square(weights).sum(axis=0) @ noise)),
        elpd_monte_carlo_error=math.hypot(shared_error, *(term.error for term in again.values())),
        draws=len(values),
        again=again,
    )


def total_error(pointwise: Floats) -> float:
    """The standard error of a sum over subjects, were another cohort of this size drawn."""
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=1)))


def pareto_limit(draws: int) -> float:
    """Above this k, that many draws do not give a reliable importance-sampling estimate."""
    return min(1 - 1 / np.log10(draws), 0.7)
