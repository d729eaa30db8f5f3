"""longmix bootstrap"""

from pathlib import Path

from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    TIMED_MODEL,
    Flag,
    LikelihoodOptions,
    TimedModelOptions,
    one_or_many,
)
from longmix.cli.questions import for_fit
from longmix.cli.reporting import NO_REPORT, Reporting
from longmix.cli.running import DEFAULT_RUN, RunOptions
from longmix.cli.source import AS_IT_IS, Source


def bootstrap(
    file: Path,
    /,
    *formula: str,
    against: str | None = None,
    json: Flag = False,
    run: RunOptions = DEFAULT_RUN,
    model: TimedModelOptions = TIMED_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    reporting: Reporting = NO_REPORT,
    source: Source = AS_IT_IS,
) -> None:
    """Bootstrap a model's standard errors and intervals, or a likelihood-ratio test.

    Parameters
    ----------
    file
        A table with one row per visit.
    formula
        The model, as for fit. It is refitted to 2,000 resamples of the subjects by default.
    against
        A formula nested in the model. Tests the two by parametric bootstrap, with 1,000 replicates by default.
    json
        Print one JSON object in place of the summary.
    """
    import longmix
    from longmix.io.write import json_text

    reporting.check(file)
    formulas, options = one_or_many(formula), model.keywords() | likelihood.keywords()
    data, options = for_fit(file, formulas, options, source)
    fit = longmix.fit(formulas, data, **options)
    if against is None:
        result = fit.bootstrap(**run.keywords())
    else:
        result = longmix.bootstrap_test(longmix.fit(against, data, **options), fit, **run.keywords())
    print(json_text(result.to_dict()) if json else result.summary())
    reporting.write(result, file)
