"""longmix slopes"""

from pathlib import Path
from typing import Any, Literal

from longmix.cli.convergence import exit_unless_converged, marked
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    DEFAULT_MODEL,
    USUAL_TESTS,
    Flag,
    LikelihoodOptions,
    ModelOptions,
    TestOptions,
    given,
    refuse,
    refuse_all,
)
from longmix.cli.output import ON_SCREEN, Output
from longmix.cli.publishing import NO_TABLE, Publishing
from longmix.cli.questions import Repeated, grouped, limit, pairs, result_from, values_of, with_time_unit
from longmix.cli.source import AS_IT_IS, Source


def slopes(
    file: Path,
    /,
    *formula: str,
    data: Path | None = None,
    time: str,
    start: float | None = None,
    end: float | None = None,
    by: Repeated = (),
    reference: Repeated = (),
    at: Repeated = (),
    within: str | None = None,
    trial: Flag = False,
    knot: float | None = None,
    means: str | None = None,
    mean_weights: Literal["subjects", "rows", "equal"] | None = None,
    change: Flag = False,
    subjects: Flag = False,
    history: Path | None = None,
    rapid: Flag = False,
    below: Repeated = (),
    above: Repeated = (),
    outcome: Repeated = (),
    force: Flag = False,
    draws: Flag = False,
    tests: TestOptions = USUAL_TESTS,
    model: ModelOptions = DEFAULT_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    output: Output = ON_SCREEN,
    publishing: Publishing = NO_TABLE,
    source: Source = AS_IT_IS,
) -> None:
    """Give rates of change: by group, by phase of a trial, or for each patient. With --time-unit, per year.

    Parameters
    ----------
    file
        A saved model, or a table with one row per visit, which is fitted by likelihood. To ask a posterior, first
        write it with longmix sample --save.
    formula
        For a table, the model to fit to it, in quotes.
    data
        For a saved model, the table that it was fitted to. Only questions about its own patients need it.
    time
        The covariate that measures time.
    start
        Of the window. By default, the first time in the data; with --trial, 0.
    end
        Of the window. By default, the last time in the data.
    by
        A covariate whose levels are the groups. Repeat it to cross several. To choose values, write age=40,60.
    reference
        The level to subtract. By default, the first of the first --by. Give one for each --by to compare every
        group with that one.
    at
        Hold a covariate at one value, as in age=60. The others are averaged over the patients.
    within
        A covariate of the model in each level of which the groups are compared, with a test of the interaction.
    trial
        Give the acute, chronic and total slopes.
    knot
        With --trial, where the acute phase ends. By default, at the model's hinge.
    means
        In place of slopes, give adjusted means at these times, such as 0,12,24; or "all", for every visit.
    mean_weights
        With --means, how the other covariates are averaged. The default is subjects, each once. rows is emmeans'
        proportional, and equal is its default and that of SAS.
    change
        With --means, give each later time less the first.
    subjects
        Give each patient's own slope.
    history
        Give the own slopes of the patients in this file, which is laid out as the fitted table.
    rapid
        Give each patient's probability of losing more than 5 a year. Needs --time-unit.
    below
        Give each patient's probability of a slope below this, or OUTCOME=LIMIT.
    above
        Likewise, of one above.
    outcome
        Only this outcome. Repeat it for more.
    force
        Give patients' own slopes even if the model fails its self-test.
    draws
        For a saved posterior, give every draw of the population's slopes or means.
    """
    output.check(file, data, history)
    publishing.check(file, data, history)
    reading = source if means is not None else with_time_unit(source, time)
    options: dict[str, Any] = {"time": time, "outcome": outcome or None}
    window = {"end": end, "time_unit": source.time_unit} | ({} if start is None else {"start": start})
    grouping = {"by": grouped(by), "reference": reference or None, "at": pairs("--at", at)}
    further = given({"within": within, "draws": draws or None}) | tests.keywords()
    grouping |= further
    if means is None:
        refuse("without --means", mean_weights=mean_weights, change=change)
    if subjects or history or rapid or below or above:
        refuse(
            "to patients' own slopes", by=by, reference=reference, at=at, trial=trial, knot=knot, means=means
        )
        refuse_all("to patients' own slopes", further | given({"table": publishing.table}))
        question = "subject_slopes"
        options |= window | {
            "rapid": rapid,
            "force": force,
            "below": limit("--below", below),
            "above": limit("--above", above),
        }
    elif means is not None:
        refuse("with --means", start=start, end=end, trial=trial, knot=knot)
        question, options = (
            "means",
            options | grouping | {"times": None if means == "all" else values_of(means)},
        )
        options |= {"weights": mean_weights or "subjects", "change": change}
    elif trial or knot is not None:
        question, options = "trial_slopes", options | grouping | window | {"knot": knot}
    else:
        question, options = "slopes", options | grouping | window
    if question != "subject_slopes":
        refuse("to the population's slopes and means", force=force)
    result, visits = result_from(file, formula, data, history, model.timed(time), likelihood, reading)
    if visits is not None:
        options |= {"history": visits, "missing_codes": model.missing_codes}
    output.write(marked(answer := getattr(result, question)(**options), result.estimate))
    publishing.write(result, question, answer, **options | {"by": options.get("by") or False})
    exit_unless_converged(result.estimate)
