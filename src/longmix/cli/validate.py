"""longmix validate"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Group, Parameter

from longmix.cli.convergence import exit_if_warned
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    DEFAULT_MODEL,
    Flag,
    LikelihoodOptions,
    ModelOptions,
    given,
)
from longmix.cli.questions import number_or_list, numbers, result_from
from longmix.cli.reporting import NO_REPORT, Reporting
from longmix.cli.running import DEFAULT_WORKERS, WorkerOptions
from longmix.cli.source import AS_IT_IS, Source
from longmix.errors import ModelError


@Parameter(name="*", group=Group("The validation", sort_key=0), show_default=False)
@dataclass(frozen=True, kw_only=True)
class ValidationOptions:
    """Parameters
    ----------
    time
        The covariate that measures time. By default, it is found from the model.
    start
        Visits up to this time are known. By default, the time of the median visit. For risks, give several as
        in 2,5.
    horizon
        How far past the start to forecast. By default, to the end of the data. For risks, there may be several.
    folds
        How many groups the subjects are split into. The default is 5.
    outcome
        Score only this outcome. With an event, score its forecasts in place of the risks.
    scale
        Of the scores. By default, only lognormal outcomes are scored as logarithms.
    """

    time: str | None = None
    start: str | None = None
    horizon: str | None = None
    folds: int | None = None
    outcome: str | None = None
    scale: Literal["recorded", "log"] | None = None

    def keywords(self) -> dict[str, Any]:
        options = vars(self) | {"horizon": number_or_list(numbers("--horizon", self.horizon))}
        with suppress(ModelError):  # the label of a visit
            options["start"] = number_or_list(numbers("--start", self.start))
        return given(options)


DEFAULT_VALIDATION = ValidationOptions()


def validate(
    file: Path,
    /,
    *formula: str,
    data: Path | None = None,
    seed: int = 0,
    json: Flag = False,
    validation: ValidationOptions = DEFAULT_VALIDATION,
    run: WorkerOptions = DEFAULT_WORKERS,
    model: ModelOptions = DEFAULT_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    reporting: Reporting = NO_REPORT,
    source: Source = AS_IT_IS,
) -> None:
    """Cross-validate a model's forecasts or risks by patient, beside those from the last value.

    Parameters
    ----------
    file
        A table with one row per visit, or a saved model. To validate a posterior, first write it with
        longmix sample --save.
    formula
        For a table, the model to fit to it, in quotes.
    data
        For a saved model, the table that it was fitted to.
    seed
        Of the split into folds.
    json
        Print one JSON object in place of the summary.
    """
    from longmix.io.write import json_text

    reporting.check(*filter(None, (file, data)))
    result, _ = result_from(file, formula, data, None, model.timed(validation.time), likelihood, source)
    found = result.validate(seed=seed, **validation.keywords(), **run.keywords())
    tables = {"scores": found, "by_horizon": found.by_horizon, "calibration": found.calibration}
    print(json_text({"warnings": found.warnings, **tables}) if json else found.summary())
    reporting.write(found, *filter(None, (file, data)))
    if result.estimate.sampled:
        exit_if_warned(found.warnings)
