"""Refits to resampled subjects. A resample is a weight for each subject: no rows are copied."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from longmix.errors import ModelError
from longmix.fitting.likelihood import fit_likelihood
from longmix.model.blocks import Block
from longmix.model.parameters import Parameters, flattened, unflattened
from longmix.numerics.arrays import Floats, Ints
from longmix.results.estimate import Problem
from longmix.results.likelihood import LikelihoodEstimate, Refitter
from longmix.status import working
from longmix.studies.job import stream

_RESAMPLE, _GROUPS = 0, 1  # independent streams of one seed


@dataclass(frozen=True, eq=False)
class Resampling:
    """Every model on each resample in turn, then on each of the jackknife's."""

    solutions: tuple[Refitter, ...]
    blocks: tuple[list[Block], ...]  # of each model
    subjects: int
    replicates: int
    groups: int  # that the jackknife leaves out, one at a time
    width: int
    described: dict[str, object]
    centre: Ints | None = None  # (subjects,) where it is centres that are drawn, and `subjects` counts those

    @classmethod
    def of(cls, estimates: list[LikelihoodEstimate], replicates: int, groups: int) -> "Resampling":
        solutions = tuple(map(solution_of, estimates))
        blocks = tuple(estimate.blocks for estimate in estimates)
        width = max(sum(math.prod(block.shape) for block in own) for own in blocks)
        described = describe(estimates) | {"number of replicates": replicates}
        usage, panel = estimates[0].usage, estimates[0].panel
        centre = np.unique(panel.centre_of_subject, return_inverse=True)[1] if usage.centres else None
        return cls(
            solutions, blocks, usage.centres or usage.everyone, replicates, groups, width, described, centre
        )

    @cached_property
    def shape(self) -> tuple[int, int]:
        return (self.replicates + self.groups) * len(self.solutions), self.width

    def __getstate__(self) -> dict[str, object]:
        """The description holds every row, which a worker does not need."""
        return vars(self) | {"described": {}}

    def identity(self) -> dict[str, object]:
        return self.described

    def run(self, task: int, seed: int) -> Floats:
        resample, model = divmod(task, len(self.solutions))
        weights = self.weights(resample, seed)
        found = self.solutions[model].refit(weights if self.centre is None else weights[self.centre])
        if found is None:
            raise ModelError(
                "The subjects drawn cannot estimate every coefficient, or give no verified maximum."
            )
        values = flattened(found.values(self.blocks[model]), self.blocks[model])
        return np.concatenate([values, np.zeros(self.width - len(values))])

    def weights(self, resample: int, seed: int) -> Floats:
        if resample < self.replicates:
            return _times_drawn(self.subjects, resample, seed).astype(float)
        group = stream(seed, _GROUPS).permutation(self.subjects) % self.groups
        return (group != resample - self.replicates).astype(float)


@lru_cache(maxsize=1)  # each model asks in turn
def _times_drawn(subjects: int, resample: int, seed: int) -> Ints:
    return np.bincount(
        stream(seed, _RESAMPLE, resample).integers(subjects, size=subjects), minlength=subjects
    )


def describe(estimates: list[LikelihoodEstimate]) -> dict[str, object]:
    """What a checkpoint must match."""
    panels = [estimate.panel for estimate in estimates]
    return {
        "data": [(p.starts, p.by_row) for p in panels]
        + [e.row_fingerprint for e in estimates if e.design.events],
        "model": [repr((e.labels, e.effect_labels, e.model, e.method, e.quadrature)) for e in estimates],
    }


def coefficient_draws(estimate: LikelihoodEstimate, parameters: Parameters) -> Floats:
    """(replicates, reported coefficients). The refits say nothing of a term whose error the fit withholds."""
    withheld = estimate.coefficients()["se"].isna().to_numpy()
    return np.where(
        withheld, np.nan, estimate.aliasing.expand(parameters.coefficients)[..., estimate.reported]
    )


def replicated(estimate: LikelihoodEstimate, numbers: Floats) -> Parameters:
    """From the (replicates, numbers) of this estimate's refits, to parameters with a leading axis."""
    return Parameters.from_blocks(estimate.model, estimate.blocks, unflattened(numbers, estimate.blocks))


def refitted(estimate: LikelihoodEstimate, problem: Problem) -> LikelihoodEstimate:
    """Another problem, fitted as this estimate was but with the cheapest inference."""
    return fit_likelihood(problem, estimate.method, "wald", estimate.quadrature)


@working("refitting the model")
def solution_of(estimate: LikelihoodEstimate) -> Refitter:
    """A loaded model lacks the engine's summaries, so make them again."""
    solution = estimate.solution or refitted(estimate, estimate).solution
    assert solution is not None
    return solution
