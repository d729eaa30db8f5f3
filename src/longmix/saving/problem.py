"""What both kinds of result share: the problem without its rows, and values of its parameters.

Records are saved whole and parameters block by block, so a new option, family or block needs nothing here.
"""

from dataclasses import asdict, replace
from typing import Literal

import numpy as np
from msgspec import Struct

from longmix.design.records import Design, Usage
from longmix.design.restoring import restore
from longmix.model.parameters import DISTRIBUTIONS, Parameters
from longmix.numerics.arrays import Floats
from longmix.results.aliasing import Aliasing
from longmix.results.assumptions.checks import known_checks
from longmix.results.assumptions.self_test import self_test
from longmix.results.estimate import Estimate, Problem, StandIn
from longmix.saving.archive import LARGEST, Archive, Arrays, require
from longmix.saving.margins import kept_margins, require_margins


class SavedProblem(Struct):
    design: Design
    effects: str
    residuals: str
    tails: Literal["visit", "subject"]
    effect_order: tuple[tuple[str, str], ...]
    usage: Usage
    stand_in: StandIn
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def write_problem(problem: Estimate, screened: bool) -> tuple[SavedProblem, Arrays]:
    saved = SavedProblem(
        design=problem.design,
        effects=problem.model.effects,
        residuals=problem.model.residuals,
        tails=problem.model.tails,  # type: ignore[arg-type]
        effect_order=tuple(problem.effect_labels),
        usage=problem.usage,
        stand_in=StandIn(
            problem.averages,
            problem.fingerprint,
            problem.row_fingerprint,
            screened,
            kept_margins(problem),
            known_checks(problem),
            self_test(problem),
            unmeasured_fingerprint=problem.unmeasured_fingerprint,
            informants=problem.informants,
        ),
        notes=problem.notes,
        warnings=tuple(map(str, problem.warnings)),
    )
    return saved, {
        "columns/estimable": problem.aliasing.kept,
        "columns/null_space": problem.aliasing.null,
        "columns/lengths": problem.aliasing.lengths,
        "outcomes/together": problem.together,
    }


def read_problem(saved: SavedProblem, archive: Archive) -> Problem:
    design = restore(asdict(saved.design))
    _require_columns(design)
    _require_counts(saved.usage, design)
    _require_averages(saved.stand_in, design)
    require_margins(saved.stand_in)
    judged = {own.outcome for own in saved.stand_in.checks or ()}
    judged |= {own.outcome for own in saved.stand_in.self_test}
    require(judged <= {outcome.name for outcome in design.outcomes}, "its checks are of other outcomes")
    require({saved.effects, saved.residuals} <= set(DISTRIBUTIONS), "it names an unknown distribution")
    together = archive.array("outcomes/together", "b", (len(design.outcomes),) * 2)
    require(together.diagonal().all() and (together == together.T).all(), "outcomes/together is inconsistent")
    problem = Problem(
        design=design,
        model=replace(design.model, effects=saved.effects, residuals=saved.residuals, tails=saved.tails),
        aliasing=_read_aliasing(archive, sum(len(outcome.fixed) for outcome in design.outcomes)),
        usage=saved.usage,
        together=together,
        notes=saved.notes,
        warnings=saved.warnings,
        dataset=None,
        stand_in=saved.stand_in,
    )
    require(tuple(problem.effect_labels) == saved.effect_order, "its formulas give other random effects")
    return problem


def parameter_arrays(folder: str, parameters: Parameters, problem: Problem) -> Arrays:
    names = (f"{folder}/{block.name}" for block in problem.blocks)
    return dict(zip(names, parameters.values(problem.blocks), strict=True))


def read_parameters(archive: Archive, folder: str, problem: Problem, *draws: int) -> Parameters:
    """One value or an array of draws, which must be values that the model allows."""
    values = _read_blocks(archive, folder, problem, draws)
    for block, own in zip(problem.blocks, values, strict=True):
        fault = block.fault(own, interior=bool(draws))
        require(fault is None, f"{folder}/{block.name} {fault}")
    return Parameters.from_blocks(problem.model, problem.blocks, values)


def read_changes(archive: Archive, folder: str, problem: Problem, point: Parameters) -> Parameters:
    """Any number of directions in which the parameters may move."""
    last = problem.blocks[-1]
    count = len(archive.numbers(f"{folder}/{last.name}", None, *last.shape))
    require(count > 0, f"{folder} is empty")
    values = _read_blocks(archive, folder, problem, (count,))
    return point.map(lambda array: np.zeros((count, *array.shape))).with_values(problem.blocks, values)


def _read_blocks(archive: Archive, folder: str, problem: Problem, lead: tuple[int, ...]) -> list[Floats]:
    return [archive.numbers(f"{folder}/{block.name}", *lead, *block.shape) for block in problem.blocks]


def _read_aliasing(archive: Archive, size: int) -> Aliasing:
    kept, lengths = archive.array("columns/estimable", "b", (size,)), archive.numbers("columns/lengths", size)
    require((lengths > 0).all(), "columns/lengths is not positive")
    return Aliasing(kept, archive.numbers("columns/null_space", int(np.sum(~kept)), size), lengths)


def _require_columns(design: Design) -> None:
    for name, column in (design.responses | design.variables).items():
        require(len(set(column.levels)) == len(column.levels), f"a level of {name!r} is repeated")
        low, high = column.range or (0, 0)
        require(-LARGEST <= low <= high <= LARGEST, f"the range of {name!r} is impossible")


def _require_counts(usage: Usage, design: Design) -> None:
    require(list(usage.values) == [o.name for o in design.outcomes], "its counts are for other outcomes")
    counts = [usage.subjects - 1, *[0] * (usage.unmeasured < 0), *usage.values.values()]
    within = min(counts) >= 1 and max(counts) <= usage.rows_used <= usage.rows_read <= 10**12
    adds_up = usage.rows_used == usage.rows_read - sum(usage.dropped.values())
    within &= all(
        0 <= min(n) <= sum(n) < usage.values.get(name, 0) for name, n in usage.beyond_limits.items()
    )
    require(within and adds_up, "its counts of rows do not add up")


def _require_averages(stand_in: StandIn, design: Design) -> None:
    averages = stand_in.averages
    named = {*averages.values, *averages.in_step, *sum(averages.in_step.values(), ())}
    require(named <= set(design.variables), "its averages are of other covariates")
    require(averages.match(design) and all(averages.values.values()), "its averages do not match the formula")
    numbers = [*sum(averages.values.values(), ()), *(m for own in averages.products for m in own.values())]
    require((np.abs(numbers) <= LARGEST).all(), "one of its averages is out of range")
