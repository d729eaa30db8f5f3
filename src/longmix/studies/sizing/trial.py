"""The planned trial as a scenario: a pilot's model, randomised, with the means that the protocol states."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from longmix.design.build import build
from longmix.design.records import Design
from longmix.errors import ModelError
from longmix.numerics.arrays import Floats, Ints
from longmix.studies import planning, stated
from longmix.studies.cohorts import Cohorts
from longmix.studies.events.stated import Statement
from longmix.studies.randomising import (
    baseline_visit,
    columns_and_offsets,
    in_every_arm,
    reaching,
    without_baseline_gap,
)
from longmix.studies.scenario import Scenario
from longmix.studies.sizing.pilot import Pilot
from longmix.studies.sizing.protocol import Protocol
from longmix.studies.sizing.question import Question

_USUAL_SUBJECTS = 400


@dataclass(frozen=True, eq=False, kw_only=True)
class Randomised(Cohorts):
    """The template has each profile as a control and then as treated, with the same visits."""

    treated: float  # their share
    attending: Floats  # (arms, visits) the share who reach each

    def __call__(self, subjects: int, rng: Generator) -> pd.DataFrame:
        """A marker whose spread is a power of its level cannot reach zero, so a subject's visits end before that."""
        cohort = super().__call__(subjects, rng)
        if not self.model.families[0].powered:
            return cohort
        ended = cohort[self.design.parsed[0].response.variables[0]] <= 0
        return cohort[~ended.groupby(cohort[self.design.subject]).cummax()]

    def _visits(self, subjects: int, rng: Generator) -> tuple[Ints, Ints]:
        arm = np.arange(subjects) < round(subjects * self.treated)
        chosen = 2 * rng.integers(self.template.n_subjects // 2, size=subjects) + arm
        reached = rng.random((subjects, 1)) < self.attending[arm.astype(int)]
        reached[0, 0] = True  # so that a cohort is never empty
        who, visit = reached.nonzero()
        return self.template.starts[chosen[who]] + visit, np.flatnonzero(np.diff(who, prepend=-1, append=-1))


@dataclass(frozen=True, eq=False)
class Trial:
    scenario: Scenario
    question: Question
    row: Floats  # the question, as weights on the scenario's coefficients
    allocation: float
    assumptions: pd.DataFrame | None = None  # by visit

    @property
    def difference(self) -> float:
        parts = self.row * self.scenario.truth["truth"].to_numpy()
        return float(parts.sum()) if abs(parts.sum()) > 1e-10 * np.abs(parts).max() else 0.0

    def arms(self, controls: int) -> tuple[int, int]:
        return controls, max(round(controls * self.allocation), 2)

    @classmethod
    def of(cls, pilot: Pilot, protocol: Protocol, events: Statement) -> "Trial":
        arms, allocation = pilot.arms, protocol.allocation or 1.0
        table = _table(pilot, pilot.visits)
        question = Question.of(pilot.design, pilot.time, arms, pilot.visits, protocol, table)
        design, grid = _with_arms(pilot, question), _grid(pilot, question)
        means = _stated_means(pilot, question, protocol, grid)
        columns, offsets = columns_and_offsets(design, _table(pilot, grid))
        start = pilot.parameters.coefficients if design is pilot.design else np.zeros(columns.shape[1])
        if (coefficients := reaching(columns, start, means.ravel() - offsets - columns @ start)) is None:
            raise ModelError(
                "The pilot's formula cannot take the means that are stated. Give it the terms for them, such as "
                f"{arms.name} * ({pilot.time} + hinge({pilot.time}, knot)), or fit it without {arms.name!r}."
            )
        scenario = planning.on_visits(
            pilot.description,
            design,
            table,
            replace(pilot.model, layout=design.model.layout),
            replace(pilot.parameters, coefficients=coefficients),
            events,
        )
        staying = protocol.staying(arms.names, len(pilot.visits), pilot.staying)
        attending = staying * protocol.reached(pilot.times)
        cohorts = Randomised(
            **vars(scenario.draw), treated=allocation / (1 + allocation), attending=attending
        )
        by_time = columns.reshape(*means.shape, -1).mean(axis=0)
        row = question.mixing @ by_time[:, [grid.index(time) for time in question.times]].reshape(
            -1, len(start)
        )
        weights = {
            term: w for term, w in zip(design.outcomes[0].fixed, row.tolist(), strict=True) if abs(w) > 1e-12
        }
        scenario = replace(
            scenario, draw=cohorts, subjects=_USUAL_SUBJECTS, contrasts={question.words: weights}
        )
        planned = means.mean(axis=0)[:, [grid.index(visit) for visit in pilot.visits]]
        assumptions = {pilot.time: pilot.visits, "difference": (planned[1] - planned[0]).round(12) + 0.0}
        assumptions |= {f"{name} attending": own for name, own in zip(arms.names, attending, strict=True)}
        return cls(scenario, question, row, allocation, pd.DataFrame(assumptions))


def _table(pilot: Pilot, visits: list[Any]) -> pd.DataFrame:
    """Its rows run by profile, arm and visit."""
    return in_every_arm(pilot.rows(visits), pilot.design.subject, pilot.arms.name, pilot.arms.levels)


def _with_arms(pilot: Pilot, question: Question) -> Design:
    design = pilot.design
    if pilot.arms.name in design.variables:
        return design
    said = replace(design.specification, formulas=(pilot.with_arms(question.knot),))
    table = _table(pilot, pilot.visits if pilot.steps is None else pilot.steps[pilot.time].tolist())
    table = stated.with_placeholders(table, design.parsed, [design.outcomes[0].family])
    return build(said, table, design.learned, checked=False).design


def _grid(pilot: Pilot, question: Question) -> list[Any]:
    """The times at which the means must be as stated. A hazard reads them between the visits too."""
    if pilot.steps is not None:
        return pilot.visits
    between = np.linspace(pilot.visits[0], pilot.visits[-1], 13).tolist()
    return sorted({0.0, *between, *pilot.visits, *question.times, question.knot or 0.0})


def _stated_means(pilot: Pilot, question: Question, protocol: Protocol, grid: list[Any]) -> Floats:
    """(profiles, arms, grid) on the link scale. Each statement is of the average over the profiles."""
    table, coefficients = _table(pilot, grid), pilot.parameters.coefficients
    if pilot.arms.name in pilot.design.variables:
        (coefficients,) = without_baseline_gap(
            pilot.design, [coefficients], table, {pilot.arms.name: pilot.arms.levels[0]}, pilot.time
        )
    elif not protocol.given(("difference", "acute_change", "chronic_difference")):
        raise ModelError(
            "State the effect of treatment: a difference, or an acute_change and a chronic_difference."
        )
    columns, offsets = columns_and_offsets(pilot.design, table)
    means = (columns @ coefficients + offsets).reshape(-1, 2, len(grid))
    control, treated = means.mean(axis=0)
    first = control[grid.index(0.0) if pilot.steps is None else 0]
    if protocol.slope is not None:
        means += first + protocol.slope / question.per * np.array(grid) - control
    if protocol.level is not None:
        means += protocol.level - first
    shape = _over_time if pilot.steps is None else _by_visit
    means[:, 1] += shape(pilot, question, protocol, grid, treated - control) - (treated - control)
    return means


def _by_visit(
    pilot: Pilot, question: Question, protocol: Protocol, grid: list[Any], fitted: Floats
) -> Floats:
    """The differences. One number moves them all alike, but for that at baseline."""
    if protocol.difference is None:
        return fitted
    if np.ndim(protocol.difference):
        return stated.numbers("difference, with one for each visit,", protocol.difference, len(grid))
    later = np.array([visit != baseline_visit(pilot.design, pilot.time) for visit in grid])
    change = stated.numbers("difference", protocol.difference, 1) - fitted[grid.index(question.times[0])]
    return fitted + change * later


def _over_time(
    pilot: Pilot, question: Question, protocol: Protocol, grid: list[Any], fitted: Floats
) -> Floats:
    """The differences: an acute change that grows evenly up to the knot, and then a difference in slope."""
    if not protocol.given(("difference", "acute_change", "chronic_difference")):
        return fitted
    times, knot, last = np.array(grid), question.knot or 0.0, pilot.visits[-1]
    shapes = np.array(
        [np.minimum(times / knot, 1) if knot else 0 * times, np.maximum(times - knot, 0) / question.per]
    )
    shapes = shapes.clip(min=0)  # before time 0, no one is treated
    at_knot, at_last = fitted[grid.index(knot)], fitted[grid.index(last)]
    sizes = np.array([at_knot, (at_last - at_knot) / (last - knot) * question.per])
    for place, value in enumerate((protocol.acute_change, protocol.chronic_difference)):
        sizes[place] = sizes[place] if value is None else value
    if protocol.difference is not None:
        effects = shapes[:, [grid.index(time) for time in question.times]] @ question.weights
        free = int(effects[1] != 0)
        if not effects[free] or (not free and protocol.acute_change is not None):
            raise ModelError(
                "difference cannot apply: that comparison follows from what else is stated, or is at time 0."
            )
        sizes[free] += (stated.numbers("difference", protocol.difference, 1)[0] - sizes @ effects) / effects[
            free
        ]
    return sizes @ shapes
