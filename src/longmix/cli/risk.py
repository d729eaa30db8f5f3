"""longmix risk"""

from pathlib import Path
from typing import Any

from longmix.cli.convergence import exit_unless_converged, marked
from longmix.cli.figures import check_figure, save_figure
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    TIMED_MODEL,
    Flag,
    LikelihoodOptions,
    TimedModelOptions,
    refuse,
)
from longmix.cli.output import ON_SCREEN, Output
from longmix.cli.publishing import labels_of
from longmix.cli.questions import Repeated, numbers, result_from
from longmix.cli.source import AS_IT_IS, Source
from longmix.errors import DataError, ModelError


def risk(
    file: Path,
    /,
    *formula: str,
    horizon: str,
    start: str | None = None,
    history: Path | None = None,
    patient: Repeated = (),
    data: Path | None = None,
    plot: Path | None = None,
    label: Repeated = (),
    force: Flag = False,
    draws: int = 500,
    seed: int = 0,
    model: TimedModelOptions = TIMED_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    output: Output = ON_SCREEN,
    source: Source = AS_IT_IS,
) -> None:
    """Give each patient's risk of an event, from their visits so far.

    Parameters
    ----------
    file
        A saved model with an event, or a table with one row per visit.
    formula
        For a table, the markers' model, in quotes. Give the event's with --event.
    horizon
        How far past the start to look, or several such lengths, as in 2,5.
    start
        The time up to which visits are known and no event has come, or several. By default, each patient's last
        visit; or, for fitted patients, their last contact.
    history
        The patients' visits, laid out as the fitted table. By default, the fitted patients who were still at risk.
    patient
        Only the patient with this id. Repeat it for more.
    data
        For a saved model, the table that it was fitted to. Only the risks of its own patients need it.
    plot
        Draw one patient's history, forecast and risk in this .png, .pdf or .svg file.
    label
        What the plot calls a column or an event, as in "died=death". Repeat it for more.
    force
        Draw the forecast even if the model fails its self-test.
    draws
        Of the parameters, for the interval. With 0 there is none.
    seed
        Their seed.
    """
    from longmix.results.events.tables import require_events
    from longmix.results.forecast.visits import labels

    output.check(file, data, history)
    check_figure(plot, file, data, history)
    if plot is None:
        refuse("without --plot", label=label, force=force)
    window = {"start": numbers("--start", start), "horizon": numbers("--horizon", horizon)}
    result: Any
    result, visits = result_from(file, formula, data, history, model, likelihood, source)
    require_events(result.estimate)
    known = {"history": visits, "missing_codes": model.missing_codes}
    table = result.risk(**known, **window, draws=draws, seed=seed)
    if patient:
        ids = labels(table["subject"].to_numpy())
        if absent := [own for own in patient if own not in set(ids)]:
            where = "in the history" if history else "among the fitted patients who were at risk at the start"
            raise DataError(f"There is no patient {absent[0]!r} {where}.")
        table = table[[own in patient for own in ids]]
    if plot is not None:
        if len(table.drop_duplicates(["subject", "start"])) > 1:
            raise ModelError("--plot draws one patient from one start. Choose with --patient and --start.")
        asked = {name: table[name].tolist()[0] for name in ("subject", "start")} | {
            "horizon": table["horizon"].max()
        }
        save_figure(result.plot("risk", **known, **asked, labels=labels_of(label), force=force), plot)
    output.write(marked(table, result.estimate))
    exit_unless_converged(result.estimate)
