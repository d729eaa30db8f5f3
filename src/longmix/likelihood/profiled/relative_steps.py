"""Steps measured against the subjects' present covariance, for descents that start far from an optimum."""

import numpy as np
from scipy.linalg import lapack

from longmix.likelihood import parameterise
from longmix.likelihood.optimise import Expansion
from longmix.likelihood.parameterise import Parameterisation, Point
from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.numerics.arrays import Floats
from longmix.numerics.jit import kernel


class RelativeSteps:
    """The deviance, in coordinates where a step of 1 changes the average subject's covariance by about itself.

    A trust region then follows the narrow valleys that highly correlated effects make. With a scale for each
    coordinate alone, a descent along one takes hundreds of steps.
    """

    def __init__(self, deviance: Deviance) -> None:
        self._deviance, self._visits = deviance, float(deviance.patterns.visits.sum())

    def expand(self, state: State) -> Expansion:
        deviance, (gradient, hessian, scale) = self._deviance, self._deviance.expand(state)
        expected, counts = deviance.derivatives(state).expected, (deviance.n_subjects, self._visits)
        metric = _metric(deviance.parameterisation, state.point, expected, deviance.floor, counts, scale)
        root, failed = lapack.dpotrf(metric)
        if failed:  # rounding error has swamped the least precision
            root = np.diag(scale / np.sqrt(deviance.n_subjects))
        self._basis = basis = lapack.dtrtri(root)[0]
        return Expansion(gradient.dot(basis), basis.T.dot(hessian).dot(basis), np.ones(len(scale)))

    def move(self, state: State, step: Floats) -> State:
        """From the state last expanded."""
        return self._deviance.move(state, self._basis.dot(step))


@kernel
def _metric(
    parameterisation: Parameterisation,
    point: Point,
    expected: Floats,
    floor: float,
    counts: tuple[float, float],
    scale: Floats,
) -> Floats:
    """tr(dF M dF') for each pair of coordinates, where M is the mean of Z'V^-1 Z, or its like for residuals."""
    spread, along = (
        parameterise.spread(parameterisation, point),
        parameterise.tangents(parameterisation, point),
    )
    size, latent, observed = along.shape
    entries, precision = np.zeros(len(expected)), np.zeros((observed, observed))
    for e in range(len(entries)):
        a, b = parameterisation.entries[e, 0], parameterisation.entries[e, 1]
        entries[e] = floor if a == b and parameterisation.outcome[a] < 0 else 0.0
        for j in range(latent):
            entries[e] += spread[j, a] * spread[j, b]
    for e in range(len(entries)):  # V is linear in the entries, so `expected` times them is tr(V^-1 V_e)
        a, b = parameterisation.entries[e, 0], parameterisation.entries[e, 1]
        share = 0.5 / (counts[1] if parameterisation.outcome[a] < 0 else counts[0])
        for f in range(len(entries)):
            precision[a, b] += share * expected[e, f] * entries[f]
            precision[b, a] += share * expected[e, f] * entries[f]
    metric = parameterise.paired(along, precision)
    for u in range(size):  # a loading has no length of its own while the effects are zero
        metric[u, u] += 1e-9 * scale[u] * scale[u] / counts[0]
    return metric
