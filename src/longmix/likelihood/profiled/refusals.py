"""Why a model has no maximum, or a continuum of them, and the way out."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import lapack

from longmix.errors import ModelError, listed
from longmix.likelihood import parameterise
from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.numerics.arrays import Ints


def require_identified(deviance: Deviance, state: State, names: Sequence[str]) -> None:
    """Refuse if some change of the variances leaves the distribution of the residual contrasts as it is."""
    parameterisation, (gradient, expected, _, _) = deviance.parameterisation, deviance.derivatives(state)
    jacobian, _ = parameterise.chain_rule(parameterisation, state.point, gradient)
    jacobian = jacobian / np.sqrt(np.square(jacobian).sum(axis=0))
    information = jacobian.T.dot(expected).dot(jacobian)
    scale = np.sqrt(np.abs(information.diagonal()) + 1e-5 * deviance.n_subjects)
    information = information / scale / scale[:, None]
    if lapack.dpotrf(information - 1e-9 * np.eye(len(scale)))[1]:  # an eigenvalue is under that
        vectors = lapack.dsyevd(information)[1]
        change = np.abs(jacobian @ (vectors[:, 0] / scale))
        raise ModelError(
            _unidentified(parameterisation, parameterisation.entries[change > 1e-4 * change.max()], names)
        )


def _unidentified(
    parameterisation: parameterise.Parameterisation, entries: Ints, names: Sequence[str]
) -> str:
    residual = parameterisation.outcome[entries] < 0
    owners = np.where(
        residual, entries - (len(parameterisation.outcome) - len(names)), parameterisation.outcome[entries]
    )
    whose = listed(repr(names[k]) for k in np.unique(owners))
    if residual.any():
        return (
            f"The model is not identifiable: for {whose}, subjects have too few visits to tell their random "
            "effects from the residuals. It needs subjects with more visits than random effects. Drop a random "
            "term or, with one row per subject, use ordinary regression."
        )
    if (owners[:, 0] != owners[:, 1]).all():
        return (
            f"The model is not identifiable: too few subjects have values of {whose} together to show how "
            'their random effects covary. Use structure="independent", or drop a random term.'
        )
    return (
        f"The model is not identifiable: the data say nothing about a variance of the random effects of {whose}. "
        "Either the fixed part already gives each subject their own value, or a random slope is on a variable "
        "that does not change within subjects, or there are too few subjects. Remove that term."
    )


def unbounded(point: parameterise.Point, names: Sequence[str]) -> str:
    root = point.factor[-len(names) :]
    direction = np.abs(np.linalg.eigh(root @ root.T)[1][:, 0])
    involved = [repr(name) for name, weight in zip(names, direction, strict=True) if weight > 0.05]
    if len(involved) == 1:
        return (
            f"The likelihood has no maximum: the model fits {involved[0]} exactly, leaving no residual variation. "
            "Check that it is measured anew at each visit, and is not computed from the covariates."
        )
    return (
        f"The likelihood has no maximum: at each visit, one of {listed(involved)} follows from the rest, "
        "to within rounding. If they are one measurement, as eGFR and its creatinine are, keep one. "
        "If few visits have them together, use correlated_residuals=False."
    )
