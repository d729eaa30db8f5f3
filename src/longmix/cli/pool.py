"""longmix pool"""

from pathlib import Path
from typing import Any

from longmix.cli.impute import NUMBER
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    DEFAULT_MODEL,
    Flag,
    LikelihoodOptions,
    ModelOptions,
    given,
    one_or_many,
    refuse,
)
from longmix.cli.output import ON_SCREEN, Output
from longmix.cli.publishing import NO_TABLE, Publishing
from longmix.cli.questions import Repeated, as_read, for_fit, require_dated_time
from longmix.cli.source import AS_IT_IS, Source
from longmix.cli.trial import USUAL_PHASES, Phases
from longmix.errors import DataError


def pool(
    file: Path,
    /,
    *formula: str,
    imputation: str = NUMBER,
    hazards: Flag = False,
    time: str | None = None,
    by: Repeated = (),
    reference: Repeated = (),
    means: str | None = None,
    trial: Flag = False,
    phases: Phases = USUAL_PHASES,
    model: ModelOptions = DEFAULT_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    output: Output = ON_SCREEN,
    publishing: Publishing = NO_TABLE,
    source: Source = AS_IT_IS,
) -> None:
    """Fit a model to each imputed table, and pool its coefficients, means or slopes by Rubin's rules.

    Parameters
    ----------
    file
        The completed tables, one under another, as longmix impute writes them.
    formula
        The model, in quotes.
    imputation
        The column that tells the tables apart. Rows where it is 0, the incomplete data of some programs, are left out.
    hazards
        In place of the coefficients, give the hazard ratios of --event.
    time
        In place of the coefficients, give the slopes in this covariate. With --time-unit, per year.
    by
        With --time, a covariate whose levels are the groups. Repeat it to cross several.
    reference
        The level to subtract, once for each --by. By default, the first.
    means
        With --time, give adjusted means at these times, such as 0,12,24; or "all", for every visit.
    trial
        With --time, give the acute, chronic and total slopes.
    """
    import longmix

    output.check(file)
    publishing.check(file)
    window = given(vars(phases) | {"time_unit": source.time_unit})
    unused = given(vars(phases) | {"time_unit": None if source.date else source.time_unit})
    if hazards or time is None:
        refuse(
            "with --hazards" if hazards else "without --time",
            by=by,
            reference=reference,
            means=means,
            trial=trial,
            **unused,
        )
    elif means is not None:
        refuse("with --means", trial=trial, **unused)
    else:
        require_dated_time(source, time)
    formulas, options = one_or_many(formula), model.timed(time).keywords() | likelihood.keywords()
    table, options = for_fit(file, formulas, options, as_read(source))
    if imputation not in table or table[imputation].isna().any():
        raise DataError(
            f"Every row needs its table's number in a column {imputation!r}. Name another with --imputation."
        )
    each = (own for number, own in table.groupby(imputation, observed=True) if number not in (0, "0"))
    pooled = longmix.pool(longmix.fit(formulas, own, **options) for own in each)
    if hazards or time is None:
        output.write(getattr(pooled, kind := "hazards" if hazards else "coefficients"))
        publishing.write(pooled, kind)
        return
    asked: dict[str, Any] = {"time": time, "by": by or None, "reference": reference or None}
    if means is not None:
        question, asked["times"] = "means", None if means == "all" else means.split(",")
    else:
        question, asked = "trial_slopes" if trial or phases.knot is not None else "slopes", asked | window
    output.write(answer := getattr(pooled, question)(**asked))
    publishing.write(pooled, question, answer, **asked | {"by": by or False})
