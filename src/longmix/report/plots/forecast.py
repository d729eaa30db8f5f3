"""One subject's history and forecast."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from longmix.design.records import Dataset
from longmix.errors import DataError, ModelError
from longmix.io.cells import label
from longmix.model.families import Family, Ordinal
from longmix.numerics.arrays import Floats, Ints
from longmix.report.plots import marks
from longmix.report.plots.curve import shade_beyond
from longmix.report.style import BLUE, GREY, INK, ORANGE, drawing, key, logarithmic, panels, words
from longmix.results.assumptions.self_test import require_trusted
from longmix.results.estimate import Estimate
from longmix.results.forecast import DRAWS, visits
from longmix.results.forecast.history import read_history
from longmix.results.forecast.paths import require_path
from longmix.results.forecast.predict import predict
from longmix.results.forecast.sampled import Simulation
from longmix.results.forecast.schedule import Schedule, visit_factor
from longmix.results.forecast.thresholds import Each, Thresholds, thresholds
from longmix.results.naming import Naming
from longmix.results.questions import (
    chosen_outcomes,
    number,
    require_continuous,
    time_range,
    times_of,
)
from longmix.results.roles import time_of

_POINTS = 150
_LEVEL, _MEASUREMENT = "#A6CDE4", "#E2EFF7"


class _Course(NamedTuple):
    """Where a subject's level is drawn."""

    rows: pd.DataFrame
    times: Floats
    last: str  # the last of them, in words


def forecast(
    estimate: Estimate,
    *,
    subject: Any = None,
    history: Any = None,
    missing_codes: str | None = None,
    time: str | None = None,
    end: float | str | None = None,
    below: Any = None,
    above: Any = None,
    outcome: Any = None,
    log: bool = True,
    force: bool = False,
    labels: Any = None,
    ax: Any = None,
) -> Figure:
    naming = Naming.of(estimate.design, labels)
    design, time = estimate.design, time_of(estimate, time)
    chosen = chosen_outcomes(design, outcome)
    data = estimate.data if history is None else read_history(estimate, history, missing_codes)
    who, rows = visits_of_subject(data, subject, time)
    seen = times_of(data, time)[rows]
    courses: dict[int, _Course] = {}
    if scheduled := [k for k in chosen if visit_factor(design, k)]:
        courses |= dict.fromkeys(
            scheduled, _at_visits(Schedule.of(estimate, time, scheduled), data, rows, end)
        )
    if others := [k for k in chosen if k not in scheduled]:
        require_continuous(design, time)
        require_path(estimate, time, others)
        grid = np.linspace(seen[0], _end(end, seen, time_range(design, time)), _POINTS)
        courses |= dict.fromkeys(others, _Course(_path(data, rows, time, grid), grid, f"{grid[-1]:.6g}"))
    ends = [own.times[j] for own in courses.values() for j in (0, -1)]
    margin = (0.04 if scheduled else 0.01) * (np.ptp(ends) or 1.0)
    limits = thresholds(design, below, above, chosen, Each.subject(np.array([who])))
    require_trusted(estimate, [estimate.names[k] for k in chosen], force)
    asked: dict[str, Any] = {
        "level": "subject",
        "history": None if history is None else data,
        "missing_codes": missing_codes,
        "quantiles": None,
        "trials": None,
    }
    shared = Simulation.of(estimate, 4 * DRAWS, 0)
    with drawing(1.0 + 2.2 * len(chosen), 6.2, ax) as figure:
        for axes, k in zip(panels(figure, len(chosen), 1, sharex=True), chosen, strict=True):
            family, (future, grid, last) = estimate.model.families[k], courses[k]
            future = future.assign(**{design.subject: [who] * len(future)})
            name, limit = estimate.names[k], {"below": None, "above": None} | _limit(estimate, limits, k)
            for interval in ["observation"] * _is_noisy(estimate, k) + ["true"]:
                table = predict(shared, future, interval=interval, outcome=name, **limit, **asked)
                colour = _LEVEL if interval == "true" else _MEASUREMENT
                if k in scheduled:
                    axes.vlines(grid, table["lower"], table["upper"], color=colour, lw=7)
                else:
                    axes.fill_between(grid, table["lower"], table["upper"], color=colour, lw=0)
            axes.plot(grid, table["estimate"], color=BLUE, marker="o" if k in scheduled else "", ms=3)
            if table["impossible"].any():
                _below_zero(axes)
            _history(axes, seen, marks.values(data, k)[rows], marks.sides(data, k)[rows])
            if limits and k in limits.limits:
                chance, when = table["probability"].iloc[-1], f"{naming(time)} = {naming.level(time, last)}"
                _threshold(axes, family, limits.limits[k][0], limits.below, chance, when)
            axes.set(
                ylabel=words(naming(name), 28),
                xlim=(min(ends) - margin, max(ends) + margin * bool(scheduled)),
            )
            if k not in scheduled:
                low, high = time_range(design, time)
                shade_beyond(axes, (low - 1.1 * margin, high))
            if log and family.link == "log" and not family.discrete:
                logarithmic(axes.yaxis)
            elif isinstance(family, Ordinal):
                axes.set_yticks(family.values, [words(level, 12) for level in family.levels])
            elif family.link == "logit":
                axes.set_ylim(-0.04, 1.04)
        marks.label_time(axes, design, time, naming)
        censored = bool(data.panel.censored[chosen][:, rows].any())
        entries = key_entries(estimate, chosen, censored)
        key(figure, list(entries.values()), list(entries))
    return figure


def _is_noisy(estimate: Estimate, k: int) -> bool:
    """Whether a measurement needs a band of its own. A binary one is 0 or 1, and a lasting residual is in the level."""
    return not (estimate.model.families[k].successes or k in estimate.model.layout.residuals.replaced)


def _at_visits(schedule: Schedule, data: Dataset, rows: Ints, end: Any) -> _Course:
    """By default, to the last visit of the schedule."""
    latest = data.covariates.take(rows).ffill().tail(1)
    own = schedule.itinerary(data, data.panel.subject_of_row[rows[:1]], latest)
    times = own.times[0]
    shown = times <= (np.inf if end is None else schedule.position("end", end))
    if not shown[own.last[0]]:
        raise ModelError(
            f"The forecast must not end before the last visit, at {schedule.words(times[own.last[0]])}."
        )
    return _Course(own.rows[shown], times[shown], schedule.label(times[shown][-1]))


def _limit(estimate: Estimate, limits: Thresholds | None, k: int) -> dict[str, Any]:
    """This outcome's limit for this subject, as an option of `predict`."""
    if limits is None or k not in limits.limits:
        return {}
    limit, family = limits.limits[k][0], estimate.model.families[k]
    if isinstance(family, Ordinal) and limit in family.values:
        limit = family.levels[family.values.index(limit)]
    return {"below" if limits.below else "above": {estimate.names[k]: limit}}


def visits_of_subject(data: Dataset, subject: Any, time: str) -> tuple[Any, Ints]:
    """The subject's id as the data have it, and their rows in the order of time."""
    ids = list(visits.labels(data.subjects))
    if subject is None and len(ids) > 1:
        raise ModelError("Say whose forecast to draw, as subject=, or give one subject's visits as history=.")
    wanted = (
        ids[0] if subject is None else label(subject.item() if isinstance(subject, np.generic) else subject)
    )
    if wanted not in ids:
        raise DataError(f"There are no visits of subject {wanted!r}. Give them as history=.")
    i = ids.index(wanted)
    rows = np.arange(*data.panel.starts[i : i + 2])
    rows = rows[data.panel.observed[:, rows].any(axis=0) & ~np.isnan(times_of(data, time)[rows])]
    if not len(rows):
        raise DataError(f"The history has no usable value for subject {wanted!r}.")
    return data.subjects[i], rows[np.argsort(times_of(data, time)[rows], kind="stable")]


def _end(end: Any, seen: Floats, span: tuple[float, float]) -> float:
    """By default as far ahead as the history is long, but from a quarter of the data's span up to its end."""
    if end is None:
        ahead = seen[-1] + max(np.ptp(seen), (span[1] - span[0]) / 4)
        step = 10 ** np.floor(np.log10((span[1] - span[0]) / 10))  # so that it is a round number
        return float(step * np.floor(max(min(ahead, span[1]), seen[-1] + (span[1] - span[0]) / 5) / step))
    if number("end", end) <= seen[-1]:
        raise ModelError(f"The forecast must end after the last visit, at {seen[-1]:g}.")
    return float(end)


def _path(data: Dataset, rows: Ints, time: str, grid: Floats) -> pd.DataFrame:
    """At each time, the other covariates are those of the latest visit so far."""
    known = data.covariates.take(rows).ffill().bfill()
    latest = np.searchsorted(known[time].to_numpy(), grid, side="right") - 1
    return known.take(latest).assign(**{time: grid}).reset_index(drop=True)


def _history(axes: Axes, x: Floats, y: Floats, sides: Floats) -> None:
    size = 14 if len(x) < 60 else 5
    axes.scatter(x[sides == 0], y[sides == 0], size, INK, lw=0, zorder=3, clip_on=False)
    marks.censored(axes, x, y, sides, 2 * size)
    axes.axvline(x[-1], color=GREY, lw=0.8, ls=":")


def _below_zero(axes: Axes) -> None:
    bottom = axes.get_ylim()[0]
    axes.axhspan(bottom, 0, facecolor="none", edgecolor=GREY, hatch="//", lw=0)
    axes.text(0.01, 0.03, "impossible", transform=axes.transAxes, color=INK, backgroundcolor="white")
    axes.set_ylim(bottom=bottom)


def _threshold(axes: Axes, family: Family, limit: float, below: bool, probability: float, when: str) -> None:
    axes.axhline(limit, color=ORANGE, lw=1, ls="--")
    chance = "under 1%" if probability < 0.01 else "over 99%" if probability > 0.99 else f"{probability:.0%}"
    what, named = "the true level", f"{limit:g}"
    if isinstance(family, Ordinal):
        what, named = "a measurement", dict(zip(family.values, family.levels, strict=True)).get(limit, named)
    said = f"Chance that {what} is {'below' if below else 'above'} {named} at {when}: {chance}"
    axes.set_title(words(said, 84), weight="normal", size=8.5)


def key_entries(estimate: Estimate, chosen: list[int], censored: bool) -> dict[str, Any]:
    measurements, confidence = any(_is_noisy(estimate, k) for k in chosen), estimate.confidence
    return {
        "measured": Line2D([], [], color=INK, marker="o", ms=3.5, ls=""),
        **({"beyond this limit": marks.censored_handle()} if censored else {}),
        f"true level, {confidence}": (Patch(color=_LEVEL), Line2D([], [], color=BLUE)),
        **({f"measurement, {confidence}": Patch(color=_MEASUREMENT)} if measurements else {}),
        "last visit": Line2D([], [], color=GREY, lw=0.8, ls=":"),
    }
