"""A way to make cohorts whose true parameters are known."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from longmix.errors import whole
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.status import working
from longmix.studies.job import settle

MOST_SUBJECTS = 2_000_000


@dataclass(frozen=True, eq=False)
class Scenario:
    """`longmix.fit(s.formula, s.simulate(), **s.options)` estimates `s.truth`."""

    description: str
    formula: str | tuple[str, ...]
    coefficients: Mapping[str, Mapping[str, float]]  # outcome -> term -> true value, in the fit's order
    subjects: int  # the size of a cohort, unless one is asked for
    draw: Callable[[int, np.random.Generator], pd.DataFrame] = field(repr=False)
    options: Mapping[str, Any] = field(default_factory=dict)  # for `fit` and `sample` alike
    contrasts: Mapping[str, Any] = field(default_factory=dict)  # name -> weights; a study reports these too
    effects: Floats | None = None  # in a preset: the covariance of a subject's effects, outcome by outcome
    residuals: Floats | None = None  # and that of a visit's residuals, on the link scale
    # The knots and centres that give the coefficients their meaning. A study keeps them in every cohort.
    learned: Mapping[str, Any] = field(default_factory=dict, repr=False)
    hazards: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # event -> term -> log ratio
    warnings: tuple[str, ...] = ()  # that the truth is a posterior whose chains did not converge
    # The fit that it starts from. A study's report withholds whatever a report of that fit would.
    basis: Mapping[str, Estimate] = field(default_factory=dict, repr=False)

    @property
    def truth(self) -> pd.DataFrame:
        """The true coefficients: outcome, term, truth."""
        rows = [(name, *entry) for name, terms in self.coefficients.items() for entry in terms.items()]
        return pd.DataFrame(rows, columns=["outcome", "term", "truth"])

    @working("simulating")
    def simulate(self, subjects: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """One cohort, a row per visit."""
        subjects = self.subjects if subjects is None else subjects
        return self.draw(whole("subjects", subjects, 1, MOST_SUBJECTS), np.random.default_rng(settle(seed)))
