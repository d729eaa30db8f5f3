"""What a likelihood fit says about each subject and each value."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.results.centres import others_of
from longmix.results.forecast.targets import Targets
from longmix.results.generalised import fitted_subjects, quantile_residuals, recorded_residuals
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.tables import effect_table
from longmix.subject.gaussian import Effects
from longmix.subject.serial import Interpolation, lasting_variance

_SIDES = np.array(["no", "above", "below"], dtype=object)
_DRAWS, _AT_ONCE = 2000, 500  # of each censored subject's effects; and subjects


class EffectsGivenData(NamedTuple):
    """b given each subject's data."""

    mean: Floats  # (subjects, effects)
    covariance: Floats  # (subjects, effects, effects) at the estimated coefficients
    errors: Floats  # (subjects, effects, coefficients) the mean's change with each whitened coefficient


def conditional(estimate: LikelihoodEstimate, point: Parameters) -> EffectsGivenData:
    """Where an outcome is not normal, the mode and the curvature there stand for the mean and covariance."""
    if estimate.design.events:
        from longmix.results.events.effects import given_follow_up

        return EffectsGivenData(*given_follow_up(estimate, point))
    if not estimate.panel.gaussian:
        return EffectsGivenData(*fitted_subjects(estimate, point).modes(estimate.inference.root))
    mean, covariance, slope = Effects(estimate.panel, estimate.model.layout, others_of(estimate)).given(point)
    return EffectsGivenData(mean, covariance, slope @ estimate.inference.root)


def subject_effects(estimate: LikelihoodEstimate) -> pd.DataFrame:
    """One row for each subject and effect. The standard error includes that of the coefficients."""
    given = wider = conditional(estimate, point := estimate.point)
    if estimate.singular_effects or estimate.faint:  # a variance estimated as zero is not known to be zero
        wider = conditional(estimate, point := estimate.widened)
    variance = wider.covariance.diagonal(axis1=1, axis2=2) + np.square(wider.mean - given.mean)
    if estimate.panel.has_limits and not estimate.design.events:
        # A limit is a wall. The mode lies near it, and the curvature there misses the long tail on the open side.
        for subjects, drawn in _censored_draws(estimate, point):
            variance[subjects] = np.square(drawn - given.mean[subjects, None]).mean(axis=1)
    return effect_table(estimate, given.mean, np.sqrt(variance + np.square(wider.errors).sum(axis=2)))


def _censored_draws(estimate: LikelihoodEstimate, point: Parameters) -> Iterator[tuple[Ints, Floats]]:
    """Some of the subjects with a censored cell, and (subjects, draws, effects) given their data."""
    from longmix.subject.draws import draw_effects

    panel, others, censored = (
        estimate.panel,
        others_of(estimate),
        np.flatnonzero(estimate.panel.censored_subjects),
    )
    repeated = point.map(lambda own: own[None].repeat(_DRAWS, axis=0))
    for own in np.split(censored, range(_AT_ONCE, len(censored), _AT_ONCE)):
        visits, peers = panel.take(*panel.rows_of(own)), others[own] if others else None
        yield own, draw_effects(visits, estimate.model, repeated, seed=0, others=peers).effects


def fitted_values(estimate: LikelihoodEstimate) -> pd.DataFrame:
    """One row for each value used, outcome by outcome, in the input's order."""
    given = conditional(estimate, estimate.point)
    quantiles = None if estimate.panel.gaussian else quantile_residuals(estimate)
    tables = [_outcome_values(estimate, given, quantiles, k) for k in range(len(estimate.names))]
    return pd.concat(tables, ignore_index=True)


def _outcome_values(
    estimate: LikelihoodEstimate, given: EffectsGivenData, quantiles: Floats | None, k: int
) -> pd.DataFrame:
    panel, point, family = estimate.panel, estimate.point, estimate.model.families[k]
    rows = np.flatnonzero(panel.observed[k])
    rows = rows[np.argsort(estimate.data.rows[rows], kind="stable")]
    targets, layout = Targets.of(panel, k, rows, subject := panel.subject_of_row[rows]), estimate.model.layout
    offset, own = targets.offset, list(layout.coordinates[k])
    x, z, root = targets.fixed, point.loadings[k] * targets.random, estimate.inference.root[targets.own]
    individual = marginal = x @ point.coefficients[targets.own]
    whole, doubt = targets.error_variance(point), np.zeros(len(rows))
    if k in layout.residuals.replaced:
        whole = lasting_variance(layout.residuals, point.arrays, panel, k, rows)
    elif layout.residuals.terms:  # the subject's level follows their processes too
        known = Interpolation(layout.residuals, panel, k, targets.places, subject)
        implied, doubt = known.moments(point.arrays, np.column_stack([known.z, known.x, known.y]))
        of_z, of_x, of_y = np.split(implied, [known.z.shape[1], -1], axis=1)
        x, root = targets.weights(len(point.coefficients)) - of_x, estimate.inference.root
        z, own = (
            targets.on_effects(layout, point.loadings) - of_z @ layout.embedding(point.loadings),
            list(range(layout.n_effects)),
        )
        individual = x @ point.coefficients + of_y[:, 0]
    individual = individual + (z * given.mean[:, own][subject]).sum(axis=1)
    table = {
        "row": estimate.data.rows[rows],
        "subject": estimate.data.subjects[subject],
        "outcome": estimate.names[k],
        "observed": panel.y[k, rows],
        **({} if panel.sides is None else {"censored": _SIDES[panel.sides[k, rows].astype(int)]}),
        "fitted_population": family.expected(marginal + offset, panel.own(point, k, rows)),
        "fitted": family.expected(individual + offset, panel.own(point, k, rows)),
    }
    if quantiles is not None and not family.normal:
        table |= recorded_residuals(estimate, k, rows, marginal + offset, individual + offset)
        return pd.DataFrame(table | {"quantile": quantiles[k, rows]})
    # Fitting absorbs part of each residual's variance. What is left standardises it.
    left, errors = whole - doubt, x @ root
    for j, entry in enumerate(own):
        left = left - z[:, j] * (z * given.covariance[:, entry, own][subject]).sum(axis=1)
        errors += z[:, j, None] * given.errors[subject, entry]
    left = left - np.square(errors).sum(axis=1)
    residual = panel.response[k, rows] - individual
    sd = np.sqrt(np.where(left > 1e-9 * whole, left, np.nan))
    residuals = {
        "marginal": panel.response[k, rows] - marginal,
        "conditional": residual,
        "standardised": residual / sd,
    }
    if quantiles is not None:
        residuals["quantile"] = quantiles[k, rows] if panel.censored[k].any() else residual / sd
    return pd.DataFrame(table | residuals)
