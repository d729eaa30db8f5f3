"""The marginal likelihood of some of a posterior's subjects, with all that the model knows of them."""

from dataclasses import dataclass

import numpy as np

from longmix.design.events.hazards import survival_of
from longmix.model.events import Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.numerics.arrays import Ints
from longmix.results.estimate import Problem
from longmix.subject.importance import MarginalLikelihoods, log_likelihood


def subject_ids(problem: Problem) -> np.ndarray:
    """Beside an event, those with no value of any marker count too. They come last."""
    return problem.data.follow_up.subjects if problem.design.events else problem.data.subjects


@dataclass(frozen=True, eq=False)
class SubjectLikelihoods:
    panel: Panel
    model: Model
    survival: Survival | None
    centres: Ints | None

    @classmethod
    def of(cls, problem: Problem, subjects: Ints | None = None) -> "SubjectLikelihoods":
        """`subjects` are rising places among `subject_ids`; by default, all."""
        panel, survival, centres = problem.panel, None, None
        chosen = np.arange(len(subject_ids(problem))) if subjects is None else subjects
        if problem.design.events:
            known = problem.data.follow_up[chosen]
            survival = survival_of(problem.design, problem.aliasing.kept, known, known.before_entry)
        if problem.model.layout.centre_effects:
            # The centre of one subject is new to the others, so its effects are integrated out with the subject's.
            centres = panel.centre_of_subject
            centres = np.where(np.bincount(centres)[centres] > 1, centres, -1)[chosen]
        if subjects is not None:
            panel = panel.take(*panel.rows_of(subjects[subjects < panel.n_subjects]))
        return cls(panel, problem.model, survival, centres)

    def at(self, draws: Parameters, seed: int, tolerance: float = 0.1) -> MarginalLikelihoods:
        return log_likelihood(
            self.panel, self.model, draws, seed, tolerance, survival=self.survival, centres=self.centres
        )
