"""What 1 means for each parameter once the data are standardised. The automatic priors follow these units."""

from dataclasses import dataclass

import numpy as np

from longmix.mcmc.arrangement import on_link_scale
from longmix.model.panel import Panel
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Bools, Floats

_REMOTE = 3.0  # a column this many of its sizes from 0 makes its effect nearly collinear with the intercept


@dataclass(frozen=True, eq=False)
class StandardUnits:
    # (outcomes,) their SDs, or 1 on the link scale if not normal; one for all under "shared"
    outcomes: Floats
    residuals: Floats  # (outcomes,) the SD at a weight of 1 that would give the visits so much
    loadings: Floats  # (outcomes,) each SD over the pooled one; free loadings, in these units, have length 1
    effects: Floats  # (effects,) once centred
    # (effects, effects) moves each intercept to where its slopes' columns are nearest to 0
    effect_centring: Floats
    remote: Bools  # (effects,) whether that is a long way
    coefficients: Floats  # (coefficients,)
    coefficient_centres: Floats  # an outcome's mean for its intercept; 0 for the rest
    centring: Floats  # (coefficients, coefficients) moves each intercept to the means of its covariates
    least_squares: Floats  # (coefficients,) on the link scale, roughly


def measure(panel: Panel, layout: Layout) -> StandardUnits:
    normal, panel = [family.normal for family in panel.families], on_link_scale(panel)
    own = np.where(normal, np.nanstd(panel.response, axis=1), 1.0)
    pooled = float(np.sqrt(np.mean(own**2)))
    outcomes = np.full(len(own), pooled) if layout.structure == "shared" else own
    reach = np.full(len(own), pooled) if layout.scaled else outcomes
    fit = np.concatenate(
        [np.linalg.solve(triangle[:-1, :-1], triangle[:-1, -1]) for triangle in panel.triangles]
    )
    return StandardUnits(
        outcomes,
        outcomes / _weighted_sds(panel),
        own / pooled,
        *_effect_units(panel, layout, reach),
        *_coefficient_units(panel, outcomes),
        fit.astype(float),
    )


def unexplained(covariance: Floats) -> Floats:
    """For each column, the SD of the part that the others leave unexplained."""
    sds = np.sqrt(covariance.diagonal())
    return sds / np.sqrt(np.linalg.inv(covariance / np.outer(sds, sds)).diagonal())


def _weighted_sds(panel: Panel) -> Floats | float:
    """(outcomes,) what the weights multiply a residual's SD by, on average."""
    if panel.weights is None:
        return 1.0
    return np.sqrt([np.nanmean(1 / panel.weights[seen]) for seen in panel.observed])


def _effect_units(panel: Panel, layout: Layout, outcomes: Floats) -> tuple[Floats, Floats, Bools]:
    units, centring = np.zeros(layout.n_effects), np.eye(layout.n_effects)
    remote = np.zeros(layout.n_effects, dtype=bool)
    for k, entries in enumerate(layout.coordinates):
        columns = panel.x[panel.random[k]][:, slice(None) if layout.common else panel.observed[k]]
        # An intercept may be that of one group of subjects, as under gr().
        intercepts = {
            a: own == 1 for a, own in zip(entries, columns, strict=True) if np.isin(own, (0, 1)).all()
        }
        for a, column in zip(entries, columns, strict=True):
            origin, partners = (
                0.0,
                [
                    b
                    for b, rows in intercepts.items()
                    if _go_together(layout, b, a) and not column[~rows].any()
                ],
            )
            column = column[intercepts[partners[0]]] if partners else column
            if partners and np.ptp(column):
                origin = centring[partners[0], a] = np.clip(0.0, column.min(), column.max())
            size = np.sqrt(np.mean((column - origin) ** 2))
            units[a], remote[a] = outcomes[k] / size, abs(origin) > _REMOTE * size
    return units, centring, remote


def _go_together(layout: Layout, a: int, b: int) -> bool:
    """Whether two effects have the same block and the same outcomes, so that mixing them changes no model."""
    return all((a in group) == (b in group) for group in (*layout.effect_blocks, *layout.coordinates))


def _coefficient_units(panel: Panel, outcomes: Floats) -> tuple[Floats, Floats, Floats]:
    """A column's size is that of the part which the others leave unexplained.

    No curve with the outcome's SD then has a coefficient over 1, however much its terms cancel. Centring needs an
    intercept. Without one it would change the model, so the outcome's size is taken about zero.
    """
    size = sum(map(len, panel.fixed))
    units, centres, centring = np.empty(size), np.zeros(size), np.eye(size)
    for k, span in enumerate(panel.coefficient_slices):
        x, y = panel.x[panel.fixed[k]][:, panel.observed[k]], panel.response[k, panel.observed[k]]
        sizes = 1 / np.linalg.norm(np.linalg.inv(panel.triangles[k][:-1, :-1]), axis=1) / np.sqrt(len(y))
        if len(x) and (x[0] == 1).all():
            centres[span.start], centring[span.start, span] = y.mean(), x.mean(axis=1)
            units[span] = outcomes[k] / np.append(1.0, sizes[1:])
        else:
            units[span] = np.hypot(outcomes[k], y.mean()) / sizes
    return units, centres, centring
