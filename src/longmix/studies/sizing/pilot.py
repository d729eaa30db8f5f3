"""What is known before a trial is planned: a model and its parameters, from a fit or from the protocol itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.expression import quoted
from longmix.design.records import Design
from longmix.design.roster import Roster
from longmix.design.values import Labels
from longmix.errors import ModelError, listed, require_choice
from longmix.fitting.dispatch import require_plannable
from longmix.io.cells import label
from longmix.model.parameters import Model, Parameters
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.results.population.groups import groups, levels_of, value_of
from longmix.results.questions import is_stepped, number, require_covariate, visits_of
from longmix.results.roles import groups_of, time_of
from longmix.studies import planning
from longmix.studies.cohorts import Cohorts
from longmix.studies.dropout.attendance import Attendance
from longmix.studies.overrides import overridden
from longmix.studies.sizing.protocol import OF_SLOPES, Protocol

_MOST_PROFILES = 1000


@dataclass(frozen=True)
class Arms:
    name: str = "arm"
    levels: tuple[Any, Any] = ("control", "treated")

    @classmethod
    def of(cls, estimate: Estimate, time: str, protocol: Protocol) -> "Arms":
        """Those of the fit. If it has none, or by=False, they are new."""
        by = groups_of(estimate, time, protocol.by)
        if protocol.by is None and by is None and cls.name in estimate.design.variables:
            by = cls.name
        if by is None:
            protocol.refuse(("reference", "treated"), "this fit has no arms. Name their column, with by=.")
            taken = (*estimate.design.variables, *estimate.design.responses, estimate.design.subject)
            return cls(
                next(name for n in range(len(taken) + 1) if (name := "new_" * n + cls.name) not in taken)
            )
        require_covariate(estimate.design, by)
        found = groups(estimate, by, protocol.reference, None, time)
        others = [found.settings[g][by] for g in found.others]
        treated = others if protocol.treated is None else [value_of(estimate.design, by, protocol.treated)]
        if len(treated) != 1 or treated[0] not in others:
            raise ModelError(
                f"Say which arm is compared with the reference: treated={listed(map(repr, others), word='or')}."
            )
        return cls(by, (found.settings[found.reference][by], treated[0]))

    @property
    def names(self) -> list[str]:
        return list(map(label, self.levels))


@dataclass(frozen=True, eq=False)
class Pilot:
    description: str
    design: Design
    model: Model
    parameters: Parameters
    time: str
    arms: Arms  # the model may lack them
    visits: list[Any]  # as planned
    times: Floats | None  # of those, if they are numbers
    profiles: pd.DataFrame  # the subjects' other covariates
    steps: pd.DataFrame | None = (
        None  # where time is separate visits: every one, with the covariates that follow it
    )
    staying: Floats | None = None  # (visits,) the pilot's share, over all arms
    engine: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def stated(cls, protocol: Protocol) -> "Pilot":
        protocol.refuse(
            ("time", "by", "reference", "treated"), "they name a pilot's columns, and there is no pilot."
        )
        if protocol.visits is None or protocol.residuals is None:
            raise ModelError(
                "State the visits and the SD of the residuals, or start from a fit to pilot data."
            )
        scheduled = protocol.effects is None and not protocol.given(OF_SLOPES)
        visits, times = _visits(protocol.visits, labels=scheduled)
        if scheduled:
            visits, time, formula = list(map(label, visits)), "visit", "y ~ visit + us(visit | id)"
            table, residuals = (
                pd.DataFrame({time: pd.Categorical(visits, visits)}),
                _over_visits(protocol, len(visits)),
            )
        else:
            time, formula = "time", f"y ~ time + ({_random_terms(protocol)} | id)"
            table, residuals = pd.DataFrame({time: visits}), protocol.residuals
        twice = pd.concat([table.assign(id=1), table.assign(id=2)])
        cohorts = planning.from_statement(
            formula, twice, None, 0, {}, effects=protocol.effects, residuals=residuals
        ).draw
        assert isinstance(cohorts, Cohorts)
        known = cohorts.design, cohorts.model, cohorts.parameters
        return cls(
            "Stated parameters.",
            *known,
            time,
            Arms(),
            visits,
            times,
            pd.DataFrame(index=[0]),
            table if scheduled else None,
        )

    @classmethod
    def fitted(cls, estimate: Estimate, protocol: Protocol) -> "Pilot":
        require_plannable(estimate)
        if not estimate.aliasing.kept.all():
            raise ModelError(
                "This fit has terms that are not estimable, so it cannot plan a trial. Remove them."
            )
        design, time = estimate.design, time_of(estimate, protocol.time)
        arms, stepped = Arms.of(estimate, time, protocol), is_stepped(design, time)
        usual = _usual_visits(estimate, time, stepped)
        visits, times = _planned_visits(design, time, usual, stepped, protocol.visits)
        profiles, steps = _covariates(estimate, time, arms.name, usual if stepped else None)
        staying = None
        if protocol.dropout is None and protocol.visits is None:
            gone = Attendance.of(estimate, 0, None, None, time, None if stepped else visits).gone
            staying = 1 - gone.mean(axis=0)
        model, parameters = overridden(
            design, estimate.model, estimate.typical, effects=protocol.effects, residuals=protocol.residuals
        )
        engine = (
            {} if estimate.sampled else {k: v for k, v in estimate.engine_options.items() if v is not None}
        )
        if model.families[0].powered:  # a simulated level near zero would send the default rule to its finest
            engine.setdefault("quadrature", 1)
        description = (
            f"The estimates of a fit to {estimate.usage.subjects:,} subjects, but for what is stated."
        )
        return cls(
            description,
            design,
            model,
            parameters,
            time,
            arms,
            visits,
            times,
            profiles,
            steps,
            staying,
            engine,
        )

    def rows(self, visits: list[Any]) -> pd.DataFrame:
        """Each profile at each of these visits."""
        own = pd.DataFrame({self.time: visits})
        if self.steps is not None:
            own = self.steps.iloc[[self.steps[self.time].tolist().index(visit) for visit in visits]]
        ids = {self.design.subject: np.arange(len(self.profiles))}
        return self.profiles.assign(**ids).merge(own, how="cross")

    def with_arms(self, knot: float | None) -> str:
        """The formula, with the terms that a trial adds to a model that has no arms."""
        time = quoted(self.time)
        if self.steps is None:
            terms = time + ("" if knot is None else f" + hinge({time}, {knot!r})")
        else:
            own = (
                f for term in self.design.parsed[0].right.fixed for f in term if f.variables == (self.time,)
            )
            evaluator, labelled = self.design.evaluator(), self.design.variables[self.time].levels
            factors = (f.label for f in own if isinstance(evaluator.on(None, f), Labels))
            terms = next(factors, time if labelled else f"factor({time})")
        return f"{self.design.specification.formulas[0]} + {self.arms.name} * ({terms})"


def _visits(given: Any, labels: bool) -> tuple[list[Any], Floats | None]:
    visits = list(given) if pd.api.types.is_list_like(given) and not isinstance(given, Mapping) else []
    if not 2 <= len(visits) <= 100 or len(set(map(label, visits))) < len(visits):
        raise ModelError(
            f"visits takes a list of 2 to 100 different ones, such as [0, 0.5, 1, 2], not {given!r}."
        )
    if labels and all(isinstance(visit, str) for visit in visits):
        return visits, None
    times = np.array([number("The time of each visit", visit) for visit in visits])
    if (np.diff(times) <= 0).any():
        raise ModelError(f"The visits must be in order of time, unlike {given!r}.")
    return times.tolist(), times


def _over_visits(protocol: Protocol, visits: int) -> Any:
    """One SD may stand for every visit."""
    given = protocol.residuals
    if not isinstance(given, Mapping):
        raise ModelError(
            'For a difference at a visit, give the residuals an "sd" and a "correlation" between visits, in a dict. '
            "For slopes, give effects too: the SDs of the patients' levels and slopes."
        )
    return {**given, "sd": [given["sd"]] * visits} if np.ndim(given.get("sd", [])) == 0 else given


def _random_terms(protocol: Protocol) -> str:
    given = protocol.effects
    sds = given.get("sd", given.get("scale")) if isinstance(given, Mapping) else given
    terms = ["1", "time", *[f"hinge(time, {protocol.knot!r})"] * (protocol.knot is not None)]
    return " + ".join(terms[: 2 if sds is None else max(np.size(sds), 1)])


def _usual_visits(estimate: Estimate, time: str, stepped: bool) -> list[Any]:
    """There are none if the pilot's times were irregular."""
    if estimate.design.variables[time].levels:
        return list(visits_of(estimate.design, time, "Planning a trial"))
    return levels_of(estimate, time, None) if stepped or time in estimate.averages.values else []


def _planned_visits(
    design: Design, time: str, usual: list[Any], stepped: bool, given: Any
) -> tuple[list[Any], Floats | None]:
    if given is None and not usual:
        raise ModelError(
            f"The pilot's values of {time!r} follow no schedule. State one, as in visits=[0, 0.5, 1, 2]."
        )
    visits = usual if given is None else given
    if stepped and pd.api.types.is_list_like(visits):
        visits = [value_of(design, time, visit) for visit in visits]
        for visit in visits:
            require_choice("visit of the pilot", label(visit), list(map(label, usual)))
        visits.sort(key=usual.index)
    return _visits(visits, labels=stepped)


def _covariates(
    estimate: Estimate, time: str, arm: str, visits: list[Any] | None
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Those of the subjects; and those of the visits, if time is separate visits."""
    names = [name for name in estimate.design.variables if name not in (time, arm)]
    if not names:
        levels = estimate.design.variables[time].levels
        own = (
            pd.Categorical(visits, levels)
            if levels and estimate.design.variables[time].categorical
            else visits
        )
        return pd.DataFrame(index=[0]), None if visits is None else pd.DataFrame({time: own})
    dataset, constant = estimate.data, Roster.of(estimate.data).constant
    table, varying = planning.covariate_table(dataset), [name for name in names if name not in constant]
    steps = table[[time, *varying]].drop_duplicates()
    if varying and (visits is None or len(steps) > len(visits)):
        raise ModelError(
            f"A new trial has no values of {listed(map(repr, varying))}, which changes within subjects. Fit the "
            f"pilot with its value at baseline, or write it in the formula as a function of {time!r}. If it is "
            "the visit, name it with time=."
        )
    first = dataset.panel.starts[:-1]
    if len(first) > _MOST_PROFILES:
        first = np.random.default_rng(0).choice(first, _MOST_PROFILES, replace=False)
    profiles = table[[name for name in names if name in constant]].iloc[first].reset_index(drop=True)
    return profiles if len(profiles.columns) else profiles.head(1), None if visits is None else steps
