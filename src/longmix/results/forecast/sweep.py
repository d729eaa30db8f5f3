"""Working through the subjects a batch at a time, so that memory does not grow with their number."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.threads import serial_blas
from longmix.panel import Panel
from longmix.results.forecast.normal import VARIANCE_DRAWS, NormalForecaster, variance_draws
from longmix.results.forecast.sampled import SampledForecaster, Simulation, has_closed_form
from longmix.results.forecast.targets import Targets
from longmix.results.forecast.visits import Known, rows_of
from longmix.results.likelihood import LikelihoodEstimate

_BATCH_CELLS, _CHUNK_CELLS = 4_000_000, 250_000

Forecaster = NormalForecaster | SampledForecaster
Columns = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Method:
    given: Callable[[Panel], Forecaster]
    subjects: int  # in a batch
    rows: int  # summarised at once


@dataclass(frozen=True, eq=False)
class Batch:
    method: Method
    visits: Panel

    @cached_property
    def forecaster(self) -> Forecaster:
        return self.method.given(self.visits)


def by_simulation(shared: Simulation) -> Method:
    cells = shared.size * shared.estimate.model.layout.n_effects
    return Method(shared.given, max(_BATCH_CELLS // cells, 1), max(_CHUNK_CELLS // shared.size, 1))


def best_method(shared: Simulation) -> Method:
    estimate = shared.estimate
    if not (isinstance(estimate, LikelihoodEstimate) and has_closed_form(estimate)):
        return by_simulation(shared)
    size = estimate.model.layout.n_effects
    cells = size * (size * VARIANCE_DRAWS + len(estimate.point.coefficients))
    given = partial(NormalForecaster, estimate, variance_draws(estimate, shared.seed))
    return Method(given, max(_BATCH_CELLS // cells, 1), _CHUNK_CELLS // VARIANCE_DRAWS)


def sweep(
    method: Method,
    known: list[Known],
    panel: Panel,
    outcomes: list[int],
    summarise: Callable[[Batch, Targets, Ints], Columns],
) -> list[Columns]:
    """Per outcome, what `summarise` says of each row of the panel. It is told which rows it has."""
    results: list[Columns] = [{} for _ in outcomes]
    with serial_blas(), np.errstate(over="ignore"):
        for batch, rows, owner in _chunks(method, known, panel):
            for k, result in zip(outcomes, results, strict=True):
                for name, values in summarise(batch, Targets.of(panel, k, rows, owner), rows).items():
                    if name not in result:
                        result[name] = np.empty(panel.x.shape[1])
                    result[name][rows] = values
    return results


def _chunks(method: Method, known: list[Known], panel: Panel) -> Iterator[tuple[Batch, Ints, Ints]]:
    for subjects, visits in (part for source in known for part in source.batches(method.subjects)):
        batch, (rows, starts) = Batch(method, visits), rows_of(panel, subjects)
        owner = np.repeat(np.arange(len(subjects)), np.diff(starts))
        for first in range(0, len(rows), method.rows):
            yield batch, rows[first : first + method.rows], owner[first : first + method.rows]
