"""longmix predict"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from longmix.cli.convergence import exit_unless_converged, marked
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    TIMED_MODEL,
    Flag,
    LikelihoodOptions,
    TimedModelOptions,
    refuse,
)
from longmix.cli.output import ON_SCREEN, Output
from longmix.cli.questions import Repeated, limit, number, numbers, result_from
from longmix.cli.source import AS_IT_IS, Source, read_rows
from longmix.errors import ModelError

if TYPE_CHECKING:
    from longmix.design.records import Design


def predict(
    file: Path,
    /,
    *formula: str,
    data: Path | None = None,
    rows: Path | None = None,
    history: Path | None = None,
    level: Literal["population", "subject"] | None = None,
    interval: Literal["true", "observation"] | None = None,
    below: Repeated = (),
    above: Repeated = (),
    quantiles: str | None = None,
    trials: int | None = None,
    crossing: str | None = None,
    start: str | None = None,
    end: str | None = None,
    times: str | None = None,
    outcome: Repeated = (),
    draws: int = 2048,
    seed: int = 0,
    force: Flag = False,
    model: TimedModelOptions = TIMED_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    output: Output = ON_SCREEN,
    source: Source = AS_IT_IS,
) -> None:
    """Predict for the population or for patients, or say when patients will cross a threshold.

    Parameters
    ----------
    file
        A saved model, or a table with one row per visit, which is fitted by likelihood. To ask a posterior, first
        write it with longmix sample --save.
    formula
        For a table, the model to fit to it, in quotes.
    data
        For a saved model, the table that it was fitted to. Only questions about its own patients need it.
    rows
        A table of the covariates to predict at, with time as a number. The reading options do not apply to it.
    history
        Past visits of the patients to forecast, laid out as the fitted table.
    level
        The default is subject with a history, and population without.
    interval
        For the true level (the default), or for a future measurement.
    below
        Add the probability of lying below this. For one outcome, write OUTCOME=LIMIT, and repeat the option.
    above
        Likewise, of lying above.
    quantiles
        Add these, such as 0.1,0.9.
    trials
        The number of trials behind a future count of successes.
    crossing
        The time column, or that of the visits under a covariance over visits. In place of --rows, gives when
        each patient's true level first passes the limit.
    start
        With --crossing, where the search starts. By default, at each patient's last visit.
    end
        With --crossing, where it ends. By default, at the last time in the data.
    times
        With --crossing, give the probability of having crossed by each of these, such as 24,60.
    outcome
        Only this outcome. Repeat it for more.
    draws
        The size of the simulation, where one is needed.
    seed
        Its seed.
    force
        Forecast for patients even if the model fails its self-test.
    """
    output.check(file, data, rows, history)
    if (rows is None) == (crossing is None):
        raise ModelError("Give either --rows with a table to predict at, or --crossing with the time column.")
    options: dict[str, Any] = {"below": limit("--below", below), "above": limit("--above", above)}
    options |= {
        "outcome": outcome or None,
        "draws": draws,
        "seed": seed,
        "force": force,
        "missing_codes": model.missing_codes,
    }
    if rows is None:
        refuse("with --crossing", level=level, interval=interval, quantiles=quantiles, trials=trials)
    else:
        refuse("without --crossing", start=start, end=end, times=times)
        options |= {"level": level, "interval": interval or "true"}
        options |= {"quantiles": numbers("--quantiles", quantiles), "trials": trials}
    result, options["history"] = result_from(file, formula, data, history, model, likelihood, source, rows)
    if rows is None:
        table = result.crossing(**options, **_window(result.estimate.design, crossing, start, end, times))
    else:
        table = result.predict(read_rows(rows, result.estimate), **options)
    output.write(marked(table, result.estimate))
    exit_unless_converged(result.estimate)


def _window(
    design: "Design", time: Any, start: str | None, end: str | None, times: str | None
) -> dict[str, Any]:
    """Times are numbers, unless the column holds the visits' labels."""
    if time in design.variables and design.variables[time].levels:
        return {"time": time, "start": start, "end": end, "times": times and times.split(",")}
    ends = {
        name: number(f"--{name}", text)
        for name, text in {"start": start, "end": end}.items()
        if text is not None
    }
    return {"time": time, "times": numbers("--times", times), **ends}
