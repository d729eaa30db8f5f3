"""What the commands about a trial's dropout share."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cyclopts import Group, Parameter

from longmix.cli.options import LikelihoodOptions, ModelOptions, given, refuse
from longmix.cli.questions import (
    Repeated,
    as_read,
    number_or_list,
    numbers,
    pairs,
    require_dated_time,
    result_from,
    values_of,
)
from longmix.cli.source import Source
from longmix.errors import ModelError

if TYPE_CHECKING:
    from longmix.api.fit import Fit

_GROUP = Group("The trial", sort_key=0)


@Parameter(name="*", group=_GROUP, negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Visits:
    """Parameters
    ----------
    by
        The arm's column.
    time
        The covariate that names the visit, or measures time. By default, it is found from the model.
    schedule
        For a slope model, the planned times of the visits, such as 0,0.25,1,2.
    """

    by: str | None = None
    time: str | None = None
    schedule: str | None = None

    def keywords(self) -> dict[str, Any]:
        return {"by": self.by, "time": self.time, "schedule": numbers("--schedule", self.schedule)}


@Parameter(name="*", group=_GROUP, negative="", show_default=False)
@dataclass(frozen=True, kw_only=True)
class Leaving(Visits):
    """Parameters
    ----------
    reference
        The arm that is subtracted, and that leavers of the others follow.
    assumption
        About the visits after leaving: at-random (the default), jump-to-reference, copy-reference or copy-increments.
    growing
        Add a delta once for each visit since leaving. With --schedule, it is then a change of slope.
    at_random
        The ids, with commas between them, of subjects to whom neither the assumption nor a delta applies.
    """

    reference: str | None = None
    assumption: Repeated = ()
    growing: bool = False
    at_random: str | None = None

    def keywords(self) -> dict[str, Any]:
        ids = None if self.at_random is None else values_of(self.at_random)
        assumption = self.assumption[0] if len(self.assumption) == 1 else self.assumption or None
        own = {
            "reference": self.reference,
            "assumption": assumption,
            "growing": self.growing,
            "at_random": ids,
        }
        return super().keywords() | given(own)


@Parameter(name="*", group=Group("The slopes", sort_key=1), show_default=False)
@dataclass(frozen=True, kw_only=True)
class Phases:
    """Parameters
    ----------
    knot
        Where the acute phase ends. By default, at the model's hinge.
    start
        Of the window. By default, 0.
    end
        Of the window. By default, the last visit.
    """

    knot: float | None = None
    start: float | None = None
    end: float | None = None


ANY_VISITS, AT_RANDOM, USUAL_PHASES = Visits(), Leaving(), Phases()


def trial_from(
    file: Path,
    formula: tuple[str, ...],
    data: Path | None,
    model: ModelOptions,
    likelihood: LikelihoodOptions,
    source: Source,
) -> "Fit":
    from longmix.api.fit import Fit

    result, _ = result_from(file, formula, data, None, model, likelihood, as_read(source))
    if not isinstance(result, Fit):
        raise ModelError("This needs a fit by likelihood, and that is a posterior. Use longmix fit --save.")
    return result


def unit_of(source: Source, visits: Visits) -> dict[str, Any]:
    """--time-unit gives slopes per year, where there are slopes."""
    if visits.schedule is None:
        refuse("without --schedule or --date", time_unit=None if source.date else source.time_unit)
        return {}
    require_dated_time(source, visits.time)
    return {"time_unit": source.time_unit} | (
        {"time": source.time_unit} if source.date and source.time_unit else {}
    )


def by_arm(option: str, texts: tuple[str, ...]) -> dict[str, Any]:
    """ARM=NUMBER,NUMBER, once for each arm."""
    return {arm: numbers(option, text) for arm, text in pairs(option, texts).items()}


def one_delta_each(texts: tuple[str, ...]) -> dict[str, Any]:
    return {arm: number_or_list(own) for arm, own in by_arm("--delta", texts).items()}
