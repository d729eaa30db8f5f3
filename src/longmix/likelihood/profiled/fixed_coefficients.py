"""The deviance at fixed coefficients: a cheap stand-in, on which to follow the further starts."""

from dataclasses import replace

import numpy as np

from longmix.likelihood.profiled.deviance import Deviance, State
from longmix.model.panel import owners
from longmix.subject.crossproducts import Stacking

_LEAST_SUBJECTS, _PER_COEFFICIENT = 200, 3
_MOST_DISTORTION = 0.05  # of deviance, for each subject


def has_subjects_to_spare(n_subjects: float, n_coefficients: int) -> bool:
    """Whether subjects so outnumber an outcome's coefficients that estimating those hardly bends the deviance."""
    return bool(n_subjects >= _LEAST_SUBJECTS + _PER_COEFFICIENT * n_coefficients)


def can_fix_coefficients(deviance: Deviance) -> bool:
    stacking = deviance.subjects.stacking
    most_coefficients = (np.diff(stacking.starts) - stacking.n_random - 1).max()
    return has_subjects_to_spare(deviance.n_subjects, most_coefficients)


def at_fixed_coefficients(deviance: Deviance, state: State) -> Deviance:
    """The deviance with the coefficients held at this state's. Having no X, its derivatives cost far less."""
    (column, source, starts, n_random, width), strata = deviance.subjects.stacking, deviance.subjects.strata
    _, n_kept, n_sources = strata.products.shape
    # The new sources are the random columns, then each outcome's residual.
    transform = np.vstack([np.eye(n_kept, n_sources), deviance.residual_recipes(state)])
    residual = n_kept + owners(starts)
    kept = (column < width) | (column == column[-1])
    stacking = Stacking(
        np.minimum(column, width)[kept],
        np.where(column < width, source, residual)[kept],
        np.cumsum([0, *(n_random + 1)]),
        n_random,
        width,
    )
    strata = strata._replace(products=np.tensordot(strata.products, transform, (2, 1)))
    return replace(
        deviance,
        subjects=deviance.subjects._replace(stacking=stacking, strata=strata),
        patterns=deviance.patterns._replace(totals=transform @ deviance.patterns.totals @ transform.T),
    )


def is_faithful(fixed: Deviance, state: State, deviance: Deviance) -> bool:
    """Whether holding the coefficients costs little here. It costs much where a residual variance is tiny."""
    free = replace(deviance, reml=False, floor=fixed.floor).at(state.point)
    return bool(state.deviance - free.deviance < _MOST_DISTORTION * deviance.n_subjects)
