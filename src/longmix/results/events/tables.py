"""The hazard ratios of a joint fit, and what the events did to the markers' coefficients."""

from functools import partial

import numpy as np
import pandas as pd

from longmix.errors import ModelError
from longmix.model.events import block_names
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate, Problem
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.pooled import PooledEstimate
from longmix.results.posterior import PosteriorEstimate


def require_events(problem: Problem) -> None:
    if not problem.design.events:
        raise ModelError(
            'This model has no event. Fit one with event=, as in "Surv(exit, died) ~ value(egfr)".'
        )


def hazard_labels(problem: Problem) -> pd.DataFrame:
    pairs = [(event.name, column) for event in problem.design.events for column in event.columns]
    return pd.DataFrame(pairs, columns=["event", "term"])


def hazard_values(problem: Problem, parameters: Parameters) -> Floats:
    """(..., rows of `hazard_labels`) the log hazard ratios."""
    return np.concatenate(
        [parameters.others[block_names(c)[1]] for c in range(len(problem.design.events))], axis=-1
    )


def hazard_table(estimate: Estimate) -> pd.DataFrame:
    found = log_hazard_table(estimate)
    with np.errstate(over="ignore"):
        ratio, lower, upper = (np.exp(found[name]) for name in ("estimate", "lower", "upper"))
    found.insert(found.columns.get_loc("lower"), "ratio", ratio)
    return found.assign(lower=lower, upper=upper)


def log_hazard_table(estimate: Estimate) -> pd.DataFrame:
    require_events(estimate)
    if isinstance(estimate, PosteriorEstimate):
        return hazard_labels(estimate).assign(**estimate.described(partial(hazard_values, estimate)))
    assert isinstance(estimate, LikelihoodEstimate)
    return estimate.table(_log_ratios) if isinstance(estimate, PooledEstimate) else _log_ratios(estimate)


def _log_ratios(estimate: LikelihoodEstimate) -> pd.DataFrame:
    se = np.linalg.norm(hazard_values(estimate, estimate.optimum.errors), axis=0)
    return hazard_labels(estimate).assign(
        **estimate.confidence.wald(hazard_values(estimate, estimate.point), se)
    )


def beside_markers_alone(estimate: LikelihoodEstimate) -> pd.DataFrame:
    """`shift` is the joint estimate less the other, in the joint standard errors."""
    assert estimate.alone is not None
    joint, (alone, se) = (
        estimate.coefficients(),
        estimate.aliasing.expand(estimate.alone)[:, estimate.reported],
    )
    return joint[["outcome", "term"]].assign(
        joint=joint["estimate"], alone=alone, se_alone=se, shift=(joint["estimate"] - alone) / joint["se"]
    )
