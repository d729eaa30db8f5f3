"""How many patients a trial needs."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Unpack

from longmix.api.options import require_known
from longmix.api.result import Result, announce
from longmix.api.simulate import scenario_of
from longmix.errors import ModelError, listed, require_choice
from longmix.likelihood.inference import METHODS
from longmix.results.estimate import Unconverged
from longmix.studies.dropout.request import doubtful_reference, flag
from longmix.studies.events.stated import Statement
from longmix.studies.runner import RUNNING, Runner, Running
from longmix.studies.sizing import search
from longmix.studies.sizing.pilot import Pilot
from longmix.studies.sizing.protocol import Protocol
from longmix.studies.sizing.question import Test
from longmix.studies.sizing.trial import Trial

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_DROPOUT = (
    "These visits are new, so the pilot's dropout does not carry over, and none is assumed. State dropout=."
)


def sample_size(
    source: Any = None,
    *,
    power: float = 0.9,
    alpha: float = 0.05,
    one_sided: bool = False,
    margin: float | None = None,
    better: str | None = None,
    visits: Sequence[Any] | None = None,
    difference: float | Sequence[float] | None = None,
    phase: str | None = None,
    end: float | None = None,
    visit: Any = None,
    level: float | None = None,
    slope: float | None = None,
    acute_change: float | None = None,
    chronic_difference: float | None = None,
    knot: float | None = None,
    time_unit: str | None = None,
    effects: Any = None,
    residuals: Any = None,
    dropout: Any = None,
    accrual: float | None = None,
    follow_up: float | None = None,
    allocation: float | None = None,
    event: str | Sequence[str] | None = None,
    hazards: Mapping[Any, Any] | None = None,
    event_share: float | Sequence[float] | None = None,
    event_shape: float | Sequence[float] | None = None,
    joint: bool = False,
    time: str | None = None,
    by: Any = None,
    reference: Any = None,
    treated: Any = None,
    inference: str | None = None,
    replicates: int = 2000,
    seed: int | None = None,
    **running: Unpack[Running],
) -> "SampleSize":
    """The number of patients that gives a two-arm trial its power: by formula, then confirmed by simulation.

    Differences are treated less control, on the link scale.

    Parameters
    ----------
    source
        A fit or posterior from pilot data, which gives whatever is not stated. Without one, state the visits, the
        effect and the spread. A preset's name or a `scenario` is sized as it is.
    power, alpha, one_sided
        The chance of success, and the level of the test.
    margin, better
        For non-inferiority: how much worse the treated may do, and whether "higher" or "lower" is better.
    visits
        Their times, or their labels in order.
    difference
        The true value of what is tested. For a trial by visit, it may be a list with one for each.
    phase, end, visit
        What is tested: the "total", "chronic" or "acute" slope up to `end`, or the difference at one visit. By
        default the total slope up to the last visit, or the last visit of a trial by visit.
    level, slope
        The control arm's mean at time 0, and its slope. They matter where dropout or the spread follows the marker.
    acute_change, chronic_difference, knot
        How far treatment moves the mean by the time `knot`, and the difference in slope after that.
    time_unit
        The unit of the visits, such as "months". Given that, `slope` and the differences in slope are per year.
        The SD of the slopes in `effects` stays per unit of the visits.
    effects, residuals
        As for `scenario`. For slopes: the SDs of the patients' levels and slopes, and the SD of a measurement.
        By visit: no effects, and residuals with an "sd" and a "correlation".
    dropout
        The share who have left by the last visit, a list of those who have by each, or {arm: either}.
    accrual, follow_up
        For staggered entry: how long recruitment lasts, and how long the trial goes on after that.
    allocation
        Treated patients for each control. The default is 1.
    event, hazards, event_share, event_shape
        Dropout that follows the marker, as for `scenario`. Without a pilot, the columns are y, time and arm.
    joint
        Analyse each trial by a joint model with that event, in place of the mixed model alone.
    time, by, reference, treated
        The pilot's columns of time and arm, and the two arms. By default they are found from the model. A pilot with
        no arms, or by=False, stands for the controls.
    inference
        As for `fit`. By default, the pilot's.
    replicates, seed
        Simulated trials of each size that is tried. With 0, the formula stands alone.
    **running
        `workers`, `scheduler`, `checkpoint` and `progress`, as for `longmix.study`.
    """
    require_known(sample_size, running, RUNNING)
    given, runner = dict(locals()), Runner(**running)
    protocol = Protocol(**{own.name: given[own.name] for own in fields(Protocol)})
    events, engine = Statement(event, hazards, event_share, event_shape), {}
    doubts: tuple[str, ...] = ()
    if source is None or isinstance(source, Result):
        pilot = Pilot.stated(protocol) if source is None else Pilot.fitted(source.estimate, protocol)
        trial, engine = Trial.of(pilot, protocol, events), dict(pilot.engine)
        if source is not None:
            doubts = () if source.estimate.converged else tuple(map(Unconverged, source.warnings[:1]))
            announce(doubtful_reference(pilot.design, pilot.arms.name) if reference is None else ())
            announce((_NO_DROPOUT,) * (visits is not None and dropout is None and event is None))
    elif events.given:
        raise ModelError(f"{listed(events.given)} cannot apply: a scenario has its own dropout.")
    else:
        stated = scenario_of(source)
        trial, doubts = search.as_it_is(stated, protocol), stated.warnings
    test = Test.of(trial.difference, alpha, one_sided, margin, better)
    if flag("joint", joint):
        if event is None:
            raise ModelError("joint=True needs an event, such as event='Surv(exit, left) ~ value(y)'.")
        engine = {"event": event, "time": trial.question.time}
    elif event is not None:
        engine["event"] = None
    if inference is not None:
        require_choice("inference", inference, METHODS)
        engine["inference"] = inference
    found = search.sample_size(trial, test, power, engine, replicates, seed, runner)
    size = replace(SampleSize(**vars(found)), warnings=(*doubts, *found.warnings))
    announce(size.warnings)
    return size


class SampleSize(search.SampleSize):
    def plot(self, ax: Any = None) -> "Figure":
        """The power by the number of subjects."""
        from longmix.report.plots.sizing import power_curve

        return power_curve(self, ax)
