"""One patient's history and forecast, above their risk of each event."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from longmix.design.records import Dataset
from longmix.errors import DataError, ModelError
from longmix.numerics.arrays import Floats
from longmix.report.plots import marks
from longmix.report.plots.curve import shade_beyond
from longmix.report.plots.forecast import forecast, key_entries, visits_of_subject
from longmix.report.style import COLOURS, GREY, drawing, key, line_of, panels, words
from longmix.results.assumptions.self_test import require_trusted
from longmix.results.estimate import Estimate
from longmix.results.events.landmark import is_later, known_at
from longmix.results.events.risk import horizons_of, risk_curve, times_from_zero
from longmix.results.events.tables import require_events
from longmix.results.forecast.history import read_history
from longmix.results.naming import Naming
from longmix.results.questions import chosen_outcomes, number

_POINTS = 25


def risk(
    estimate: Estimate,
    *,
    subject: Any = None,
    history: Any = None,
    missing_codes: str | None = None,
    start: float | None = None,
    horizon: float | None = None,
    outcome: Any = None,
    log: bool = True,
    force: bool = False,
    labels: Any = None,
    ax: Any = None,
) -> Figure:
    require_events(estimate)
    design, naming = estimate.design, Naming.of(estimate.design, labels)
    time, chosen, last = (
        str(design.specification.time),
        chosen_outcomes(design, outcome),
        design.events[0].baseline.end,
    )
    data = estimate.data if history is None else read_history(estimate, history, missing_codes)
    patient = _as_known(data, subject, start, fitted=history is None)
    start = float(patient.follow_up.exit[0])
    (horizon,) = horizons_of(float(f"{last / 3:.1g}") if horizon is None else number("horizon", horizon))
    require_trusted(estimate, [estimate.names[k] for k in chosen], force)
    ahead = np.linspace(0, horizon, _POINTS + 1)
    curves = np.pad(risk_curve(estimate, patient, ahead[1:]), ((0, 0), (0, 0), (1, 0)))
    with drawing(1.0 + 1.9 * (len(chosen) + 1) + 0.15 * len(design.events), 6.2, ax) as figure:
        *above, axes = panels(figure, len(chosen) + 1, 1, sharex=True)
        options: dict[str, Any] = {"outcome": outcome, "log": log, "force": True, "labels": naming}
        forecast(estimate, history=patient, end=start + horizon, ax=above, **options)
        above[0].get_legend().remove()
        above[-1].set_xlabel("")
        entries = key_entries(estimate, chosen, bool(patient.panel.censored[chosen].any()))
        entries |= _risks(axes, estimate, naming, start + ahead, curves)
        axes.set_xlim(above[0].get_xlim())
        shade_beyond(axes, (-np.inf, last))
        marks.label_time(axes, design, time, naming)
        key(figure, list(entries.values()), list(entries))
    return figure


def _as_known(data: Dataset, subject: Any, start: float | None, fitted: bool) -> Dataset:
    """One subject, with their values up to the start, and no event until then. By default that is their last visit."""
    time = str(data.design.specification.time)
    _, rows = visits_of_subject(data, subject, time)
    own = data.of_subjects(data.panel.subject_of_row[rows[:1]])
    seen, known = data.covariate(time)[rows], own.follow_up
    (start,) = times_from_zero("start", max(seen[-1], 0.0) if start is None else number("start", start))
    if fitted and (start > known.exit[0] or (start == known.exit[0] and known.cause[0])):
        raise ModelError(f"This subject left at {time} = {known.exit[0]:.6g}. Give an earlier start.")
    if is_later(seen, start).all():
        raise DataError(f"This subject has no value up to {time} = {start:g}. Give a later start.")
    return known_at(own, start)


def _risks(axes: Axes, estimate: Estimate, naming: Naming, times: Floats, curves: Floats) -> dict[str, Any]:
    """`curves` is (probability, lower and upper; events; times). Gives the legend's entries."""
    entries, said, time = {}, [], str(estimate.design.specification.time)
    for c, event in enumerate(estimate.design.events):
        (middle, lower, upper), look = curves[:, c], line_of(c + 1)
        band: dict[str, Any] = {"color": COLOURS[(c + 1) % len(COLOURS)], "alpha": 0.18, "lw": 0}
        look = look | {"linestyle": line_of(c)["linestyle"]}
        axes.fill_between(times, lower, upper, **band)
        axes.plot(times, middle, **look)
        entries[f"risk of {naming(event.name)}, {estimate.confidence}"] = (
            Patch(**band),
            Line2D([], [], **look),
        )
        chance = f"{_percent(middle[-1])} ({_percent(lower[-1])} to {_percent(upper[-1])})"
        said.append(
            words(
                f"Risk of {naming(event.name)} from {naming.times(time, None, *times[[0, -1]])}: {chance}", 84
            )
        )
    axes.axvline(times[0], color=GREY, lw=0.8)
    axes.set_title("\n".join(said))
    axes.set(ylabel="risk", ylim=(0, np.clip(1.1 * curves.max(), 0.1, 1.01)))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    return entries


def _percent(probability: float) -> str:
    if not 0.001 <= probability <= 0.99:
        return "under 0.1%" if probability < 0.001 else "over 99%"
    return f"{probability:.{int(probability < 0.0995)}%}"
