"""The result of `validate` as users hold it."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from longmix.errors import ModelError
from longmix.io.paths import FilePath
from longmix.results.document import Document
from longmix.results.estimate import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from longmix.studies.events.scores import ValidatedRisks
    from longmix.studies.scores import Validated


class Validation(pd.DataFrame):
    """A DataFrame with a row for the model and one for the last value, for each outcome.

    Its columns are model, outcome, subjects, visits, mae, rmse, bias, crps, coverage, width, gain and gain_se.
    For risks, the two rows come for each event, start and horizon, with auc, brier and calibration.
    """

    _metadata = ["_found", "_report"]  # noqa: RUF012  (pandas' way to declare an attribute that is not a column)
    _found: "Validated | ValidatedRisks"
    _report: Callable[..., Path]

    @classmethod
    def of(cls, found: "Validated | ValidatedRisks", report: Callable[..., Path]) -> "Validation":
        validation = cls(found.table.copy())
        validation._found, validation._report = found, report
        return validation

    @classmethod
    def behind(cls, given: object, estimate: Estimate) -> "Validated | ValidatedRisks":
        if not isinstance(given, cls) or given._found.estimate is not estimate:
            raise ModelError("validation takes what this same result's validate returned.")
        return given._found

    @property
    def by_horizon(self) -> pd.DataFrame:
        """The same scores, in spans of time past the start. `horizon` is where each span ends."""
        return self._found.by_horizon.copy()

    @property
    def calibration(self) -> pd.DataFrame:
        """By horizon, the share of values that lay under each quantile of the model's forecasts.

        For risks, the predicted and the observed incidence in groups of rising risk.
        """
        return self._found.calibration.copy()

    @property
    def forecasts(self) -> pd.DataFrame:
        """Every forecast beside the value `observed`, on the scale of the scores. It names the subjects."""
        return self._found.forecasts.copy()

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._found.warnings

    def summary(self) -> Document:
        """The verdict, the scores and the calibration."""
        return self._found.document

    def plot(self, *, ax: Any = None) -> "Figure":
        """A matplotlib figure of the scores by horizon, and of the calibration. `ax` has axes for each panel."""
        from longmix.report.plots.validation import validation

        return validation(self._found, ax)

    def report(self, path: FilePath = "report.html", **options: Any) -> Path:
        """Write the model's report, with this validation in it."""
        return self._report(path, validation=self, **options)
