"""From a panel to its solution: check the design, look for separation, then search."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress

import numpy as np

from longmix.errors import ModelError, listed
from longmix.likelihood import parameterise
from longmix.likelihood.marginal.boundaries import bounded
from longmix.likelihood.marginal.deviance import FLOOR, Deviance, Springs
from longmix.likelihood.marginal.identify import require_identified
from longmix.likelihood.marginal.optimise import Iterate
from longmix.likelihood.marginal.search import Search, runs_away
from longmix.likelihood.marginal.separation import Regression, regress
from longmix.likelihood.marginal.solution import Solution
from longmix.likelihood.marginal.starts import WIDER, Starts
from longmix.likelihood.standard import Standard, standardise
from longmix.model.families import Ordinal
from longmix.model.panel import Panel
from longmix.model.random_effects import Layout
from longmix.model.residuals import whiten
from longmix.numerics.arrays import Floats, Indices
from longmix.numerics.threads import serial_blas
from longmix.subject.observations import OutcomeColumns, cut, exact_at, integrated, observed_columns
from longmix.subject.rules import Quadrature, axes_of, ladder, rule_of

# Under the residual variances, where cells are censored. With next to no noise a limit is a true step, and a sum over
# nodes has no gradient to follow. So the floor is lowered only while it holds the fit back.
_FLOORS = (1e-6, 3e-8, FLOOR)


def solve(panel: Panel, layout: Layout, quadrature: int | None = None, names: Sequence[str] = ()) -> Solution:
    """Maximise. `quadrature` is the points in each dimension, or None to choose. `names` are the outcomes'."""
    panel, names = whiten(panel), names or [f"outcome {k + 1}" for k in range(len(panel.y))]
    with serial_blas():
        standard = standardise(panel, layout)
        outcomes = observed_columns(panel, layout, standard)
        require_identified(outcomes, layout, names, panel)
        regressions = [_regress(own, name) for own, name in zip(outcomes, names, strict=True)]
        search = partial(_search, layout, standard, outcomes, regressions, quadrature)
        first = exact_at(panel, np.ones(len(outcomes)))
        for floor in _FLOORS if panel.censored_outcomes else (FLOOR,):
            optima = search(first, floor)
            if floor == FLOOR or not np.isfinite(optima[0].value) or bounded(optima[0]):
                break
        if (second := exact_at(first, _dispersion(optima, names))) is not first:
            optima = search(second, floor)
        _require_digits(_dispersion(optima, names), outcomes, names)
        _require_maximum(optima[0], layout, names)
    constant = missing_constant(panel, standard)
    apart = ~(panel.observed @ panel.observed.T)
    return Solution(layout, standard, outcomes, regressions, optima, apart, constant)


def missing_constant(panel: Panel, standard: Standard) -> float:
    """What the deviance of a whitened panel lacks of -2 log L."""
    return 2 * float(panel.measured.sum(axis=1) @ np.log(standard.scales) - panel.log_jacobian.sum())


def _search(
    layout: Layout,
    standard: Standard,
    outcomes: list[OutcomeColumns],
    regressions: list[Regression],
    quadrature: int | None,
    panel: Panel,
    floor: float,
) -> list[Iterate]:
    parameterisation, groups = parameterise.parameterisation(layout), integrated(layout, panel)
    coefficients, springs = _first_coefficients(outcomes, regressions)
    pilot, stated = _quadratures(panel, groups, layout.alternatives, quadrature)
    dispersed = np.flatnonzero([family.dispersion is not None for family in panel.families])
    chunks = cut(panel, layout, standard, many_nodes=pilot.finest.dimensions > 2 and quadrature != 1)
    deviance = Deviance(
        chunks, parameterisation, pilot, dispersed, np.ones(panel.n_subjects), springs, floor=floor
    )
    starts = Starts(outcomes, parameterisation, coefficients, standard.loadings, np.concatenate(panel.random))
    if layout.centre_effects:
        from longmix.likelihood.centres.marginal_search import find_optima

        return find_optima(deviance, layout, starts, panel.centre_of_subject, quadrature)
    return Search(deviance, stated, layout, starts).optima()


def _regress(own: OutcomeColumns, name: str) -> Regression:
    if isinstance(own.family, Ordinal) and not (seen := np.isin(own.family.values, own.y)).all():
        absent = listed(map(repr, compress(own.family.levels, ~seen)))
        raise ModelError(
            f"These subjects never have the level {absent} of {name!r}. Merge it with a neighbour."
        )
    regression = regress(own, np.ones(len(own.y)))
    if regression.parted:
        raise ModelError(
            f"Separation: the fixed terms tell perfectly whether {name!r} lies above one of its thresholds, so those "
            "have no finite estimate. Check whether it was defined from one of the terms, and drop that term; or "
            "merge a rare level with its neighbour."
        )
    if regression.separated and regression.separated >= np.count_nonzero(own.trials + 0 * own.y):
        raise ModelError(
            f"Complete separation: the fixed terms predict every value of {name!r} perfectly, so nothing has a "
            "finite estimate. Check whether it was defined from one of them, and drop that term."
        )
    return regression


def _quadratures(
    panel: Panel, groups: list[list[int]], alternatives: list[list[Indices]], order: int | None
) -> tuple[Quadrature, Quadrature | None]:
    """A cheap rule to find the way, and the stated one if that is another. Laplace's can mislead if data are skewed."""
    rules = ladder(dimensions := max(len(set(axes_of(group, alternatives))) for group in groups))
    skewed = panel.has_limits or any(family.stepped or family.further for family in panel.families)
    first = int(dimensions <= 3 and skewed)
    if order is None:
        return Quadrature(rules, np.full(panel.n_subjects, first), groups, alternatives, guided=True), None
    stated = Quadrature(
        (rule_of(dimensions, order),), np.zeros(panel.n_subjects, np.int64), groups, alternatives
    )
    if order == 1 or dimensions <= 1:
        return stated, None
    return replace(stated, rules=(rules[first],)), stated


def _first_coefficients(
    outcomes: list[OutcomeColumns], regressions: list[Regression]
) -> tuple[Floats, Springs]:
    size = outcomes[-1].coefficients.stop
    coefficients, directions = np.zeros(size), [np.empty((0, size))]
    for own, (found, unbounded, *_) in zip(outcomes, regressions, strict=True):
        # Effects given the subject are larger than marginal ones, and separated values must stay far out.
        coefficients[own.coefficients] = found * (WIDER if own.family.stepped else 1.0)
        coefficients[own.coefficients] += 0.5 * (unbounded @ found) @ unbounded
        directions.append(np.zeros((len(unbounded), size)))
        directions[-1][:, own.coefficients] = unbounded
    unbounded = np.vstack(directions)
    return coefficients, Springs(unbounded, unbounded @ coefficients)


def _dispersion(optima: list[Iterate], names: Sequence[str]) -> Floats:
    if not np.isfinite(optima[0].value):
        raise ModelError(
            f"The likelihood of {listed(names)} overflows. Check any offset: it is on the link scale, so an "
            "exposure goes in as offset(log(exposure))."
        )
    iterate = optima[0]
    return iterate.deviance.values(iterate.state.coordinates).dispersion


def _require_digits(dispersion: Floats, outcomes: list[OutcomeColumns], names: Sequence[str]) -> None:
    for own, value, name in zip(outcomes, dispersion, names, strict=True):
        if why := own.family.lost_digits(own.y, value):
            raise ModelError(f"{name!r} {why}")


def _require_maximum(iterate: Iterate, layout: Layout, names: Sequence[str]) -> None:
    if not bounded(iterate):
        few = " Where few values are not censored, use fewer random terms, or correlated_residuals=False."
        raise ModelError(
            f"The likelihood has no maximum: the model fits {listed(names, word='or')} exactly. Check that each "
            "outcome is measured anew at each visit, and is not computed from the covariates or from another."
            + few
            * bool(iterate.deviance.chunks[0].observations.censored)
        )
    if ordered := runs_away(iterate, layout):
        raise ModelError(
            f"Separation within subjects: with each subject's own effects, the terms predict the values of "
            f"{listed(repr(names[k]) for k in ordered)} perfectly, so the estimates are infinite or too large to "
            "compute. An outcome that never changes back, such as having reached a stage, needs a time-to-event "
            "analysis. Otherwise, try fewer random terms."
        )
