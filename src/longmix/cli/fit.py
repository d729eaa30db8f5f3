"""longmix fit"""

from pathlib import Path
from typing import Literal

from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    TIMED_MODEL,
    Flag,
    LikelihoodOptions,
    TimedModelOptions,
    one_or_many,
    refuse,
)
from longmix.cli.publishing import NO_TABLE, Publishing
from longmix.cli.questions import for_fit
from longmix.cli.reporting import NO_MODEL_REPORT, ModelReporting
from longmix.cli.saving import NOT_SAVED, Saving
from longmix.cli.source import AS_IT_IS, Source


def fit(
    file: Path,
    /,
    *formula: str,
    json: Flag = False,
    table_of: Literal["coefficients", "variances", "hazards", "thresholds", "zero-inflation", "spread"]
    | None = None,
    model: TimedModelOptions = TIMED_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    reporting: ModelReporting = NO_MODEL_REPORT,
    publishing: Publishing = NO_TABLE,
    saving: Saving = NOT_SAVED,
    source: Source = AS_IT_IS,
) -> None:
    """Fit a mixed model by REML or maximum likelihood.

    Parameters
    ----------
    file
        A table with one row per visit.
    formula
        Such as "bun, creatinine ~ month + (1 + month | id)", in quotes. Or one formula for each outcome.
    json
        Print one JSON object in place of the summary.
    table_of
        What --table holds. By default, the coefficients.
    """
    from longmix.api import fit as api
    from longmix.io.write import json_text
    from longmix.results.likelihood_summary import record

    saving.check(file)
    reporting.check(file)
    publishing.check(file, also_labelled=reporting.report is not None)
    if publishing.table is None:
        refuse("without --table", table_of=table_of)
    reporting.check_names(formula)
    formulas = one_or_many(formula)
    table, options = for_fit(file, formulas, model.keywords(), source)
    saving.check_model(formulas, table, options, robust=likelihood.inference == "robust")
    result = api.fit(formulas, table, **options, **likelihood.keywords())
    print(json_text(record(result.estimate)) if json else result.summary())
    with saving.written(result):
        publishing.write(result, (table_of or "coefficients").replace("-", "_"))
        reporting.write(result, file, labels=publishing.labels)
