"""longmix sample"""

from pathlib import Path
from typing import Literal

from longmix.cli.convergence import exit_unless_converged
from longmix.cli.options import TIMED_MODEL, Flag, TimedModelOptions, one_or_many, refuse
from longmix.cli.publishing import NO_TABLE, Publishing
from longmix.cli.questions import for_fit
from longmix.cli.reporting import NO_MODEL_REPORT, ModelReporting
from longmix.cli.sampling import DEFAULT_SAMPLING, SamplingOptions
from longmix.cli.saving import NOT_SAVED, Saving
from longmix.cli.source import AS_IT_IS, Source


def sample(
    file: Path,
    /,
    *formula: str,
    criteria: Flag = False,
    json: Flag = False,
    table_of: Literal["coefficients", "variances", "hazards", "thresholds", "spread"] | None = None,
    model: TimedModelOptions = TIMED_MODEL,
    sampling: SamplingOptions = DEFAULT_SAMPLING,
    reporting: ModelReporting = NO_MODEL_REPORT,
    publishing: Publishing = NO_TABLE,
    saving: Saving = NOT_SAVED,
    source: Source = AS_IT_IS,
) -> None:
    """Sample a Bayesian mixed model with skewed or heavy-tailed effects and residuals.

    If the chains do not converge, everything is still written, and the exit status is 3.

    Parameters
    ----------
    file
        A table with one row per visit.
    formula
        Such as "egfr ~ ns(month, df=3) + (1 + month | id)", in quotes. Or one formula for each outcome.
    criteria
        Add leave-one-subject-out elpd, WAIC and DIC.
    json
        Print one JSON object in place of the summary.
    table_of
        What --table holds. By default, the coefficients.
    """
    from longmix.api import sample as api
    from longmix.io.write import json_text
    from longmix.results.posterior_summary import record

    refuse(
        "to a posterior, as subgroups are refitted by likelihood", report_subgroups=reporting.report_subgroups
    )
    saving.check(file)
    reporting.check(file)
    publishing.check(file, also_labelled=reporting.report is not None)
    if publishing.table is None:
        refuse("without --table", table_of=table_of)
    reporting.check_names(formula)
    formulas, sampler = one_or_many(formula), sampling.keywords()
    table, options = for_fit(file, formulas, model.keywords(), source)
    saving.check_model(formulas, table, options)
    result = api.sample(formulas, table, **options, **sampler)
    if not json:
        print(result.summary())
    with saving.written(result):
        judged = result.criteria() if criteria else None
        if json:
            added = {"criteria": {"warnings": judged.warnings} | judged.figures} if judged else {}
            print(json_text(record(result.estimate) | added))
        elif judged:
            print(f"\n{judged}")
        publishing.write(result, table_of or "coefficients")
        reporting.write(result, file, labels=publishing.labels)
    exit_unless_converged(result.estimate)
