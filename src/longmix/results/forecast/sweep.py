"""Working through the subjects a batch at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from longmix.model.panel import Panel, owners
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.results.estimate import Estimate
from longmix.results.events.effects import Lasting
from longmix.results.forecast.normal import VARIANCE_DRAWS, NormalForecaster, SerialForecaster, variance_draws
from longmix.results.forecast.sampled import SampledForecaster, Simulation, has_closed_form
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.visits import Known
from longmix.results.likelihood import LikelihoodEstimate

_BATCH_CELLS, _CHUNK_CELLS = 4_000_000, 250_000
_FEW_DRAWS = 128

Forecaster = NormalForecaster | SampledForecaster
Columns = dict[str, Floats]
Given = TypeVar("Given", covariant=True)


@dataclass(frozen=True, eq=False)
class Method(Generic[Given]):
    given: Callable[[Panel, Lasting], Given]  # what is worked out from a batch's visits
    subjects: int  # in a batch
    rows: int  # summarised at once
    visits: float = np.inf  # in a batch
    if_censored: "Method[Given] | None" = (
        None  # for the subjects with a censored cell, if this one will not do
    )

    def batches(self, known: list[Known]) -> Iterator[tuple["Method[Given]", Ints, Panel, Lasting]]:
        for source in known:
            parts = [(self, source)]
            if self.if_censored and source.panel.has_limits:
                parts = list(zip((self, self.if_censored), source.by_censoring(), strict=True))
            yield from (
                (method, *batch)
                for method, own in parts
                for batch in own.batches(method.subjects, method.visits)
            )


def without_visits(shared: Simulation) -> Method[None]:
    return Method(lambda visits, lasting: None, _BATCH_CELLS, max(_BATCH_CELLS // shared.size, 1))


def by_simulation(shared: Simulation) -> Method[SampledForecaster]:
    cells = shared.size * max(shared.estimate.model.layout.n_effects, 1)
    method = Method(shared.given, max(_BATCH_CELLS // cells, 1), max(_CHUNK_CELLS // shared.size, 1))
    if shared.has_paths:  # each visit keeps its own draws
        method = replace(method, visits=_BATCH_CELLS / shared.size)
    return replace(method, if_censored=replace(method, given=shared.if_censored.given))


def best_method(shared: Simulation) -> Method[Forecaster]:
    estimate = shared.estimate
    if not has_closed_form(estimate):
        return by_simulation(shared)
    return replace(
        _in_closed_form(estimate, variance_draws(estimate, shared.seed)),
        if_censored=by_simulation(shared).if_censored,
    )


def quick_method(estimate: Estimate) -> Method[Forecaster]:
    """For the fitted subjects, to whom the variances were fitted: it takes those as known, or makes few draws."""
    simulated = by_simulation(Simulation(estimate, _FEW_DRAWS, 0))
    if not has_closed_form(estimate):
        return simulated
    known = estimate.point.map(lambda array: np.array([array] * 3))
    return replace(_in_closed_form(estimate, known), if_censored=simulated.if_censored)


def _in_closed_form(estimate: LikelihoodEstimate, parameters: Parameters) -> Method[Forecaster]:
    size = max(estimate.model.layout.n_effects, 1)
    kind = SerialForecaster if estimate.model.layout.residuals.terms else NormalForecaster
    cells = size * (size * VARIANCE_DRAWS + len(estimate.point.coefficients))
    given = partial(kind, estimate, parameters)
    return Method(given, max(_BATCH_CELLS // cells, 1), _CHUNK_CELLS // VARIANCE_DRAWS)


def sweep(
    method: Method[Given],
    known: list[Known],
    panel: Panel,
    outcomes: list[int],
    summarise: Callable[[Given, Targets, Ints], Columns],
) -> list[Columns]:
    """Per outcome, what `summarise` says of each row of the panel. It is told which rows it has."""

    def summaries(given: Any, chunk: tuple[Ints, Ints]) -> list[Columns]:
        with np.errstate(over="ignore"):
            return [summarise(given, Targets.of(panel, k, *chunk), chunk[0]) for k in outcomes]

    places: list[Ints] = []
    parts: list[list[Columns]] = []
    with serial_blas():
        for own, subjects, visits, lasting in method.batches(known):
            chunks = _chunks(panel, subjects, own.rows)
            parts += in_parallel(partial(summaries, own.given(visits, lasting)), chunks)
            places += (rows for rows, _ in chunks)
    order = np.argsort(np.concatenate(places))
    return [
        {name: np.concatenate([part[name] for part in own])[order] for name in own[0]}
        for own in zip(*parts, strict=True)
    ]


def _chunks(panel: Panel, subjects: Ints, size: int) -> list[tuple[Ints, Ints]]:
    """These subjects' rows, with each one's position among them."""
    rows, starts = panel.rows_of(subjects)
    owner = owners(starts)
    return [(rows[first : first + size], owner[first : first + size]) for first in range(0, len(rows), size)]
