"""What a `Fit` and a `Posterior` have in common."""

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pandas as pd

from longmix.api.answers import Answers
from longmix.api.flags import announce, flagged
from longmix.io.paths import FilePath
from longmix.results import hypotheses
from longmix.results.document import Document
from longmix.results.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from longmix.report.html.provenance import Command

Kind = TypeVar("Kind", bound=Estimate)


class Result(Answers, Generic[Kind]):
    estimate: Kind

    def __init__(self, estimate: Kind) -> None:
        self.estimate = estimate

    @property
    def coefficients(self) -> pd.DataFrame:
        raise NotImplementedError

    def summary(self) -> Document:
        """The result in words and tables. Print it, or leave it as a notebook cell's last line."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def n_observations(self) -> int:
        """The values used, over all outcomes."""
        return sum(self.estimate.usage.values.values())

    @property
    def n_subjects(self) -> int:
        return self.estimate.usage.subjects

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.estimate.warnings

    @property
    def ratios(self) -> pd.DataFrame:
        """exp(coefficient), for the outcomes on a log or logit scale."""
        return hypotheses.ratios(self.estimate, self.coefficients)

    @flagged
    def contrast(self, weights: Any, outcome: str | None = None) -> pd.DataFrame:
        """Linear combinations of the coefficients.

        `weights` is {term: weight}, which gives a row for each outcome; {(outcome, term): weight}, which can
        span outcomes; a list of those; or numbers for every row of `coefficients`.
        """
        return hypotheses.contrast(self.estimate, weights, outcome)

    def save(self, path: str | PathLike[str], *, include_data: bool = False) -> None:
        """Write the model to a file that `longmix.load` opens.

        It holds no patient's rows or id, unless `include_data` is true. An existing file is replaced only if it is
        a saved model.
        """
        from longmix.saving.file import save

        announce(save(self.estimate, path, include_data))

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """A matplotlib figure. Without a kind, the fitted curve.

        Parameters
        ----------
        kind
            "trajectories" (time, by, outcome, log), "curve" (time, by, at, start, end, outcome), "difference"
            (those and reference), "forecast" (subject, history, time, end, below, above, outcome, log),
            "forest" (terms, outcome), "correlations", "residuals" (time, outcome, seed), "effects" (seed),
            or for a posterior "chains" (parameters).
        options
            Those in brackets. `time` is found from the model, and `by` is a group that interacts with it.
        """
        from longmix.report.plots import plot

        return plot(self.estimate, kind, **options)

    def report(
        self,
        path: FilePath = "report.html",
        *,
        title: str | None = None,
        time: str | None = None,
        by: Any = None,
        command: "Command | None" = None,
    ) -> Path:
        """Write one self-contained HTML file with the data, model, results, plots, checks and methods.

        It names no subject. `time` and `by` are as for `plot`. `command` is set by the shell's --report.
        """
        from longmix.report.html.estimates import estimate_page
        from longmix.report.html.writing import write

        return write(path, lambda: estimate_page(self.estimate, command, time, by), title)

    def simulate(self, subjects: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """New outcomes from the estimates, on the visits and covariates of the fitted subjects."""
        from longmix.api.simulate import simulate

        return simulate(self, subjects, seed=seed)
