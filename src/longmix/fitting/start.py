"""The likelihood fit that the chains start from. It also refuses what `fit` refuses, in the same words."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longmix.errors import ModelError, listed
from longmix.fitting.censoring import require_measured
from longmix.fitting.dispatch import require_sampler
from longmix.fitting.likelihood import fit_normal, require_distinct_effects
from longmix.model.events import block_names
from longmix.model.families import FAMILIES
from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.model.random_effects import Layout
from longmix.model.residuals import Residuals, ResidualTerm
from longmix.numerics.arrays import Indices
from longmix.results.estimate import Problem
from longmix.results.likelihood import LikelihoodEstimate

_LEAST_SHARE = 1e-4  # of an outcome's variance, for a residual that a process has absorbed


class Start(NamedTuple):
    parameters: Parameters  # with normal levels; NaN where the fit has no value
    warnings: tuple[str, ...]


def find_start(problem: Problem) -> Start:
    require_distinct_effects(problem)
    require_sampler(problem)
    if not problem.design.events:
        markers = _fit_markers(problem)
        return Start(_completed(problem, markers.point), _doubts(markers))
    from longmix.design.events.hazards import survival_of
    from longmix.fitting.joint import markers_of, require_curves, undetermined_curves
    from longmix.likelihood.joint.starts import regress_hazards
    from longmix.results.fitted import conditional

    require_curves(markers := _fit_markers(markers_of(problem, None, None, None)))
    effects = np.pad(conditional(markers, markers.point).mean.T, ((0, 0), (0, problem.usage.unmeasured)))
    others, events = dict(markers.point.others), problem.model.events
    survival = survival_of(problem.design, problem.aliasing.kept, problem.data.follow_up, None, 1)
    for c, found in enumerate(regress_hazards(survival, events, markers.point, effects)):
        others |= zip(block_names(c), np.split(found.origin, [events[c].baseline.size]), strict=True)
    doubts = (*undetermined_curves(problem), *_doubts(markers))
    return Start(_completed(problem, replace(markers.point, others=others)), doubts)


def _fit_markers(problem: Problem) -> LikelihoodEstimate:
    """Censored cells count as their limits. Beside other families, the residuals count as plain."""
    require_measured(problem)
    if problem.panel.has_limits:
        problem = replace(
            problem, dataset=replace(problem.data, panel=replace(problem.data.panel, sides=None))
        )
    layout = problem.model.layout
    if problem.panel.gaussian:
        return fit_normal(problem, "profiled" if layout.residuals.plain else "serial", "reml", "wald", None)
    from longmix.fitting.generalised import fit_generalised

    for k in sorted({own.outcome for own in _residual_terms(layout)}):
        _require_identified_alone(problem, k)
    model = replace(problem.model, layout=replace(layout, residuals=Residuals(layout.residuals.blocks)))
    return fit_generalised(replace(problem, model=model), "ml", "wald", 1)


def _require_identified_alone(problem: Problem, k: int) -> None:
    """No likelihood takes a process or a formula for sigma beside another family, so fit that outcome by itself."""
    from longmix.likelihood.centres import serial as nested
    from longmix.likelihood.serial import solution as flat

    layout, name = problem.model.layout, problem.names[k]
    if not layout.coordinates[k]:
        raise ModelError(
            f"Beside an outcome of another family, {name!r} needs a random term as well as its process. Add one, "
            f"such as (1 | {problem.design.subject})."
        )
    if not layout.common:  # shared effects are known from the other outcomes too
        own = _layout_of(layout, k)
        (nested if own.centre_effects else flat).solve(_panel_of(problem.panel, k), own, True, [name])


def _residual_terms(layout: Layout) -> list[ResidualTerm]:
    return [*layout.residuals.processes, *layout.residuals.spreads]


def _layout_of(layout: Layout, k: int) -> Layout:
    entries = layout.coordinates[k]
    terms = [replace(own, outcome=0) for own in _residual_terms(layout) if own.outcome == k]

    def kept(members: Indices) -> Indices:
        return tuple(entries.index(own) for own in members if own in entries)

    return Layout(
        layout.structure,
        (kept(entries),),
        tuple(filter(None, map(kept, layout.effect_blocks))),
        Residuals.of([True], True, terms),
        frozenset(pair for pair in map(kept, layout.apart) if len(pair) == 2),
        centre_effects=kept(layout.centre_effects),
    )


def _panel_of(panel: Panel, k: int) -> Panel:
    names = ("y", "fixed", "random", "families", "offset", "spread")
    parts = {name: own[k : k + 1] for name in names if (own := getattr(panel, name)) is not None}
    return replace(panel, **parts, trials=None).of_rows(np.flatnonzero(panel.observed[k]))


def _completed(problem: Problem, point: Parameters) -> Parameters:
    lacking = {
        block.name: np.full(block.shape, np.nan if block.level == "process" else 0.0)
        for block in problem.blocks
        if block.level in ("process", "spread")
    }
    arrays, panel = lacking | point.arrays, problem.panel
    for k in {process.outcome for process in problem.model.layout.residuals.processes}:
        arrays["residual_scale"] = scale = arrays["residual_scale"].copy()
        scale[k, k] = max(scale[k, k], _LEAST_SHARE * np.nanvar(panel.response[k]))
    return Parameters.of(arrays)


def _doubts(markers: LikelihoodEstimate) -> tuple[str, ...]:
    separated = (
        f"Separation in {name}: some of its values are predicted perfectly, so the data set no bound on "
        f"{listed(terms)}, and the prior decides the answer. State a prior that you can defend, or merge the level "
        "that never varies with another."
        for name, terms in markers.separated.items()
    )
    return (*separated, *_overdispersed(markers))


def _overdispersed(markers: LikelihoodEstimate) -> Iterator[str]:
    for k, ratio in markers.overdispersion.items():
        from longmix.fitting.generalised import too_variable

        wider = (own.name for own in FAMILIES.values() if own.limit == markers.model.families[k].name)
        ways = "".join(f' Use family="{name}".' for name in wider)
        yield f"{too_variable(markers, k, ratio)}, so the posterior may be too narrow.{ways}"
