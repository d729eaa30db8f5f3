"""The sufficient statistics in standard units, for any weighting of the subjects."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from longmix.likelihood.profiled.patterns import Patterns
from longmix.likelihood.standard import Standard, standardise
from longmix.model.panel import Panel
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.crossproducts import Batch, assemble, gather, group_products
from longmix.subject.gaussian import CrossProducts
from longmix.subject.update import Conditional, Subjects, condition


@dataclass(frozen=True, eq=False)
class Summary(CrossProducts):
    standard: Standard

    def conditionals(
        self, spread: Floats, precision: Floats, whiten: Floats
    ) -> Iterator[tuple[Ints, Batch, Conditional]]:
        """Batch by batch: the subjects, their strata, and their effects given the data."""
        for index in self.batches():
            batch = gather(self.strata, index)
            yield index, batch, condition(assemble(self.stacking, batch, precision), spread, whiten)

    def subjects(self, weights: Floats | None = None) -> Subjects:
        weights = np.ones(self.n_subjects) if weights is None else weights
        (index,) = weights.nonzero()
        # Subjects of no weight fill the last vector of lanes.
        size = len(index) + -len(index) % 8
        chosen, counts = np.zeros(size, np.int64), np.zeros(size)
        chosen[: len(index)], counts[: len(index)] = index, weights[index]
        return Subjects(self.stacking, self.strata, self.lanes, chosen, counts)

    def patterns(self, weights: Floats | None = None) -> Patterns:
        by_row = None if weights is None else weights.repeat(self.starts[1:] - self.starts[:-1])
        left = self.sources if by_row is None else self.sources * by_row
        totals = group_products(left, self.sources, self.pattern_of_row, len(self.observed))
        if len(self.observed) == 1:  # counting into one bin is slow
            visits = np.array([self.starts[-1] if by_row is None else by_row.sum()])
        else:
            visits = np.bincount(self.pattern_of_row, by_row, len(self.observed))
        return Patterns(self.observed, visits.astype(float), totals)

    def own_patterns(self, subject: int) -> Patterns:
        rows = slice(self.starts[subject], self.starts[subject + 1])
        sources, patterns, count = self.sources[:, rows].copy(), self.pattern_of_row[rows], len(self.observed)
        visits = np.bincount(patterns, minlength=count).astype(float)
        return Patterns(self.observed, visits, group_products(sources, sources, patterns, count))


def summarise(panel: Panel, layout: Layout) -> Summary:
    """Of a whitened panel."""
    standard = standardise(panel, layout)
    return Summary(**vars(CrossProducts.of(panel, standard)), standard=standard)
