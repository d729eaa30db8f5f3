"""What a `Fit` and a `Posterior` have in common, and how their warnings reach Python's.

Each method imports its own module, so that a command loads only what it asks for.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, Unpack, cast

import pandas as pd

from longmix.api.options import require_known
from longmix.api.validation import Validation
from longmix.errors import LongmixWarning, ModelError
from longmix.io.paths import FilePath
from longmix.results import hypotheses
from longmix.results.document import Document
from longmix.results.estimate import Estimate
from longmix.results.forecast import DRAWS
from longmix.results.request import Request, Requested
from longmix.status import working

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from longmix.report.html.provenance import Command
    from longmix.report.tables.paper import PaperTable
    from longmix.results.population.effect import Effect
    from longmix.studies.runner import Running
    from longmix.studies.subgroups import Subgrouped

Kind = TypeVar("Kind", bound=Estimate)
Method = TypeVar("Method", bound=Callable[..., Any])


def announce(texts: tuple[str, ...]) -> None:
    """Raise each text as a warning at the line that called the public function."""
    for text in texts:
        warnings.warn(text, LongmixWarning, stacklevel=3)


def flagged(method: Method) -> Method:
    """A table has no heading to say that its result has not converged, so asking for it warns."""

    @wraps(method)
    def warning(self: Any, *arguments: Any, **options: Any) -> Any:
        announce(() if self.estimate.converged else self.estimate.warnings[:1])
        with working(method.__name__.replace("_", " ")):
            return method(self, *arguments, **options)

    return cast(Method, warning)


def _request(method: Callable[..., Any], given: Requested) -> Request:
    require_known(method, given, Requested.__annotations__)
    return Request(**given)


class Result(Generic[Kind]):
    """Intervals are at the level of `confidence`, and count the estimates' uncertainty."""

    def __init__(self, estimate: Kind, data: Any = None, events: Any = None) -> None:
        self.estimate = estimate
        self._data, self._events = (
            data,
            events,
        )  # the user's own tables, for the columns that the model does not use

    def __getstate__(self) -> dict[str, Any]:
        """Those columns may name patients."""
        return vars(self) | {"_data": None, "_events": None}

    @property
    def coefficients(self) -> pd.DataFrame:
        raise NotImplementedError

    def summary(self) -> Document:
        """The result in words and tables. Print it, or leave it as a notebook cell's last line."""
        from longmix.results.assumptions.checks import headed_by_failures

        return headed_by_failures(self._summary(), self.estimate)

    def _summary(self) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def n_observations(self) -> int:
        """The values used, over all outcomes."""
        return sum(self.estimate.usage.values.values())

    @property
    def n_subjects(self) -> int:
        return self.estimate.usage.everyone

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.estimate.warnings

    @property
    def confidence(self) -> float:
        """The level of every interval."""
        return self.estimate.confidence.level

    def with_confidence(self, level: float) -> Self:
        """The same result with intervals at another level, such as 0.9. Nothing is fitted again."""
        return type(self)(self.estimate.with_confidence(level), self._data, self._events)

    @property
    def vcov(self) -> pd.DataFrame:
        """The covariance of the coefficients, in their order, under the fit's inference or over the posterior."""
        return hypotheses.covariance(self.estimate)

    @property
    def checks(self) -> pd.DataFrame:
        """check, outcome, statistic, passed, advice: whether the data depart from what the model assumes.

        A check fails only if the departure is both clear and large enough to matter.
        """
        from longmix.results.assumptions.checks import check_table, checks

        return check_table(checks(self.estimate))

    def validate(
        self,
        time: str | None = None,
        *,
        start: Any = None,
        horizon: Any = None,
        folds: int = 5,
        seed: int = 0,
        outcome: Any = None,
        scale: str | None = None,
        **running: Unpack["Running"],
    ) -> "Validation":
        """Cross-validate the forecasts by subject: a row for the model, and one for the last value carried forward.

        Its `coverage` is of 95% intervals, whatever `confidence` is.
        With an event, and no `outcome`, it scores the risks, beside a proportional hazards model on the last value.

        Parameters
        ----------
        time
            The covariate that measures time. By default, it is found from the model.
        start
            Visits up to this time are known. By default, the time of the median visit.
        horizon
            How far past the start to forecast. By default, to the end of the data. For risks, both may be lists,
            and the default is the median of the follow-up that is left.
        folds, seed
            The subjects are split at random, and the model is refitted without each fold.
        outcome
            One name or several. By default, all. Every outcome's earlier values are used.
        scale
            Of the scores: "recorded" or "log". By default, only lognormal outcomes are scored as logarithms.
        **running
            `workers`, `scheduler`, `checkpoint` and `progress`, as for `longmix.study`.
        """
        from longmix.studies.events.validation import validate_risks
        from longmix.studies.runner import RUNNING, Runner
        from longmix.studies.validation import validate

        require_known(self.validate, running, RUNNING)
        window, runner = {"start": start, "horizon": horizon, "folds": folds, "seed": seed}, Runner(**running)
        found: Any
        if not self.estimate.design.events or outcome is not None:
            found = validate(self.estimate, runner, time, **window, outcome=outcome, scale=scale)
        elif scale is None:
            found = validate_risks(self.estimate, runner, time, **window)
        else:
            raise ModelError(
                "scale is for the forecasts of a marker. Name one as outcome=, or leave scale out."
            )
        announce(found.warnings)
        return Validation.of(found, self.report)

    @property
    def ratios(self) -> pd.DataFrame:
        """exp(coefficient), for the outcomes on a log or logit scale."""
        return hypotheses.ratios(self.estimate, self.coefficients)

    @property
    @flagged
    def centre_effects(self) -> pd.DataFrame:
        """centre, subjects, outcome, term, estimate, se, lower, upper: each centre's departure from the population.

        Those are shrunken towards zero. `raw` and `raw_se` are what the centre's own data show.
        """
        from longmix.results.centres import centre_effects

        return centre_effects(self.estimate)

    @property
    @flagged
    def hazards(self) -> pd.DataFrame:
        """event, term, estimate, se, ratio, lower, upper, p. `lower` and `upper` bound the hazard ratio.

        A posterior has ess and rhat in place of p.
        """
        from longmix.results.events.tables import hazard_table

        return hazard_table(self.estimate)

    @flagged
    def risk(
        self,
        history: Any = None,
        *,
        start: float | Sequence[float] | None = None,
        horizon: float | Sequence[float],
        draws: int = 500,
        seed: int = 0,
        missing_codes: str | None = None,
    ) -> pd.DataFrame:
        """The probability of each event by `start + horizon`, given the visits up to `start` and no event until then.

        Parameters
        ----------
        history
            The patients' visits, with the hazard's covariates. Later visits and any event columns are ignored. By
            default, the fitted patients who were still at risk at `start`.
        start
            A time, or several. By default, each patient's last visit; or, for fitted patients, their last contact.
        horizon
            How far past `start` to look, or several such lengths.
        draws, seed
            Of the parameters, for the interval. With draws=0 there is none.
        """
        from longmix.results.events.risk import risk, warn_if_untrusted

        estimate: Any = self.estimate
        table = risk(estimate, history, start, horizon, draws, seed, missing_codes)
        warn_if_untrusted(estimate)
        return table

    @flagged
    def contrast(
        self, weights: Any, outcome: str | None = None, **request: Unpack[Requested]
    ) -> pd.DataFrame:
        """Linear combinations of the coefficients.

        `weights` is {term: weight}, which gives a row for each outcome; {(outcome, term): weight}, which can
        span outcomes; a list of those; or numbers for every row of `coefficients`.
        `null`, `alternative`, `adjust` and `draws` are as for `slopes`.
        """
        return hypotheses.contrast(self.estimate, weights, outcome, _request(self.contrast, request))

    @flagged
    def predict(
        self,
        new_rows: Any,
        level: str | None = None,
        *,
        history: Any = None,
        missing_codes: str | None = None,
        interval: str = "true",
        below: Any = None,
        above: Any = None,
        quantiles: Any = None,
        trials: Any = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
        force: bool = False,
    ) -> pd.DataFrame:
        """estimate, lower, upper and mean on the recorded scale, for each outcome and then each row in order.

        Parameters
        ----------
        new_rows
            A table of covariates. At the subject level it also needs the subject column.
        level
            "population", where `estimate` is the curve at b = 0 and `mean` averages measurements over
            subjects; or "subject", where they are the median and mean of what is predicted. The default is
            "subject" with a history, and "population" without.
        history
            Past visits of subjects in or out of the fit. They replace those subjects' fitted rows.
        missing_codes
            For a number such as 999 or -99 in these tables, "drop" or "keep". By default, as in the fit.
        interval
            "true" for the true level, or "observation" for a future measurement.
        below, above
            Adds the probability of lying beyond this: one number, one for each row, or {outcome: either}.
        quantiles
            Adds columns such as q0.1.
        trials
            For a future measurement of an outcome cbind(successes, failures).
        outcome
            One name or several. By default, all.
        draws, seed
            Of the simulation, where one is needed. The same call always gives the same numbers.
        force
            Forecast for a subject even if the model fails its self-test.
        """
        from longmix.results.forecast.predict import predict
        from longmix.results.forecast.sampled import Simulation

        table = predict(
            Simulation.of(self.estimate, draws, seed),
            new_rows,
            level=level,
            interval=interval,
            history=history,
            missing_codes=missing_codes,
            below=below,
            above=above,
            quantiles=quantiles,
            trials=trials,
            outcome=outcome,
        )
        of_patients = level == "subject" or history is not None
        return self._trusted(table, force, of_patients, measured=interval == "observation")

    @flagged
    def crossing(
        self,
        time: str,
        *,
        below: Any = None,
        above: Any = None,
        history: Any = None,
        missing_codes: str | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        times: Any = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
        force: bool = False,
    ) -> pd.DataFrame:
        """When the true level first goes `below` or `above` a threshold, for the subjects of the history or the fit.

        The search runs from `start`, by default each subject's last visit, to `end`, by default the last time
        in the data. The columns are the `probability` of crossing by then, that of being beyond it `already` at
        the start, and the time's median and interval, infinite where they lie past the end.
        With `times`, the result is instead the probability of having crossed by each of them.
        Under a covariance over visits the search goes from visit to visit, and `time` may be their labels.
        `force` is as for `predict`.
        """
        from longmix.results.forecast.crossing import crossing
        from longmix.results.forecast.sampled import Simulation

        table = crossing(
            Simulation.of(self.estimate, draws, seed),
            time,
            below=below,
            above=above,
            history=history,
            missing_codes=missing_codes,
            start=start,
            end=end,
            times=times,
            outcome=outcome,
        )
        return self._trusted(table, force)

    @flagged
    def slopes(
        self,
        time: str,
        start: float | None = None,
        end: float | None = None,
        by: Any = None,
        *,
        reference: Any = None,
        at: Any = None,
        time_unit: str | None = None,
        outcome: Any = None,
        within: str | None = None,
        **request: Unpack[Requested],
    ) -> pd.DataFrame:
        """The population's average slope on the link scale: a row for each group, then each less the reference.

        Parameters
        ----------
        time
            The covariate that measures time.
        start, end
            The window. By default, the first and last time in the data.
        by
            A covariate, a list of them, or {covariate: values}. Every subject is set to each level in turn.
        reference
            The group to subtract. By default, the first. Where `by` has several covariates, groups are compared only
            in the first, or in the one that has this level, unless it names a level of each.
        at
            {covariate: value} to hold. The others are averaged over the subjects.
        time_unit
            The unit of the time column, such as "months". Given that, slopes are per year.
        outcome
            One name or several. By default, all.
        within
            A subgroup: the groups are compared in each of its levels, and `p_interaction` tests that the difference
            is the same in all.
        **request
            `null`, such as a margin, and `alternative`, "greater" or "less", set the test of each comparison.
            adjust="holm" adds `p_holm`. For a posterior, draws=True gives a row for each draw.
        """
        from longmix.results.population.slopes import slopes

        return slopes(
            self.estimate,
            time,
            start,
            end,
            by=by,
            reference=reference,
            at=at,
            time_unit=time_unit,
            outcome=outcome,
            within=within,
            request=_request(self.slopes, request),
        )

    @flagged
    def trial_slopes(
        self,
        time: str,
        by: Any = None,
        *,
        knot: float | None = None,
        start: float = 0.0,
        end: float | None = None,
        reference: Any = None,
        at: Any = None,
        time_unit: str | None = None,
        outcome: Any = None,
        within: str | None = None,
        **request: Unpack[Requested],
    ) -> pd.DataFrame:
        """`slopes` for three phases: acute, up to `knot`; chronic, from there to `end`; and total.

        By default, `knot` is that of the model's hinge(time, k). `change` is the change over the whole phase.
        """
        from longmix.results.population.slopes import trial_slopes

        return trial_slopes(
            self.estimate,
            time,
            by=by,
            knot=knot,
            start=start,
            end=end,
            reference=reference,
            at=at,
            time_unit=time_unit,
            outcome=outcome,
            within=within,
            request=_request(self.trial_slopes, request),
        )

    @flagged
    def subject_slopes(
        self,
        time: str,
        start: float | None = None,
        end: float | None = None,
        *,
        history: Any = None,
        missing_codes: str | None = None,
        below: Any = None,
        above: Any = None,
        rapid: bool = False,
        time_unit: str | None = None,
        outcome: Any = None,
        draws: int = DRAWS,
        seed: int = 0,
        force: bool = False,
    ) -> pd.DataFrame:
        """The own slope, on the link scale, of each subject of the history or else of the fit.

        `below` or `above` adds the probability that the slope on the recorded scale is beyond a limit.
        `rapid` asks for that of rapid progression, a loss of more than 5 a year, and needs `time_unit`.
        `force` is as for `predict`.
        """
        from longmix.results.forecast.own_slopes import subject_slopes
        from longmix.results.forecast.sampled import Simulation

        table = subject_slopes(
            Simulation.of(self.estimate, draws, seed),
            time,
            start,
            end,
            history=history,
            missing_codes=missing_codes,
            below=below,
            above=above,
            rapid=rapid,
            time_unit=time_unit,
            outcome=outcome,
        )
        return self._trusted(table, force)

    @flagged
    def means(
        self,
        time: str | None = None,
        times: Any = None,
        by: Any = None,
        *,
        reference: Any = None,
        at: Any = None,
        outcome: Any = None,
        weights: str = "subjects",
        change: bool = False,
        within: str | None = None,
        **request: Unpack[Requested],
    ) -> pd.DataFrame:
        """Adjusted means for each time and group, and each group against the reference. Options as for `slopes`.

        They are averaged on the link scale and then put on the recorded one; `quantity` names what that gives.
        Where time is a factor, `n` counts the subjects with a value at each visit.

        Parameters
        ----------
        times
            By default, every visit in order; or five times, where time is a number with many values.
        weights
            How the other covariates are averaged: over the "subjects", each once; or with numbers at their mean
            over the rows used, and factors' levels in their shares of those "rows", or "equal".
        change
            Give each later time less the first.
        """
        from longmix.results.population.means import means

        return means(
            self.estimate,
            time,
            times,
            by=by,
            reference=reference,
            at=at,
            outcome=outcome,
            weights=weights,
            change=change,
            within=within,
            request=_request(self.means, request),
        )

    def _trusted(
        self, table: pd.DataFrame, force: bool, of_patients: bool = True, measured: bool = False
    ) -> pd.DataFrame:
        from longmix.results.assumptions.self_test import require_trusted

        require_trusted(self.estimate, table["outcome"].unique() if of_patients else (), force, measured)
        return table

    def save(self, path: str | PathLike[str], *, include_data: bool = False) -> None:
        """Write the model to a file that `longmix.load` opens.

        It holds no patient's rows or id, unless `include_data` is true. Without that, a model in which fewer than
        five subjects determine a term is refused. An existing file is replaced only if it is a saved model.
        """
        from longmix.saving.file import save

        announce(save(self.estimate, path, include_data))

    def table(
        self,
        kind: str = "coefficients",
        path: FilePath | None = None,
        *,
        title: str | None = None,
        labels: Mapping[str, str] | None = None,
        digits: int | None = None,
        **options: Any,
    ) -> "PaperTable":
        """A table for a paper, with labels, numbers of subjects and a footnote that names the model.

        Parameters
        ----------
        kind
            The method or attribute to lay out: "coefficients", "variances", "contrast", "slopes", "trial_slopes",
            "means", "hazards", "thresholds" or "spread"; and of a fit, "zero_inflation", "dropout" or "sensitivity".
        path
            A .docx, .tex, .xlsx, .html or .md file to write.
        labels
            What to call columns and levels, as in {"egfr": "eGFR (mL/min/1.73 m²)", "arm=1": "Active"}. Those of a
            SAS, Stata or SPSS file are the default.
        digits
            Decimals. By default, they follow the intervals' widths.
        **options
            Those of the method. `time` and `by` are found from the model, as for `plot`.
        """
        from longmix.api.tables import table_of

        return table_of(self, kind, options, title=title, labels=labels, digits=digits).saved(path)

    def plot(self, kind: str | None = None, **options: Any) -> "Figure":
        """A matplotlib figure. Without a kind, the fitted curve.

        Parameters
        ----------
        kind
            "trajectories" (time, by, outcome, log), "curve" (time, by, at, start, end, outcome, observed, at_risk),
            "difference" (time, by, reference, at, start, end, outcome),
            "forecast" (subject, history, missing_codes, time, end, below, above, outcome, log,
            force), "variogram" (time, outcome, seed),
            "forest" (terms, outcome), "correlations", "residuals" (time, outcome, seed), "effects" (seed),
            for centres "caterpillar" and "funnel" (outcome, private),
            for a posterior "chains" (parameters), or with an event "survival" (by, end) and
            "risk" (subject, history, missing_codes, start, horizon, outcome, log, force).
        options
            Those in brackets. `time` is found from the model, and `by` is a group that interacts with it.
            `labels` is as for `table`. `ax` gives axes to draw on, one for each panel.
        """
        from longmix.report.plots import plot

        return plot(self.estimate, kind, **options)

    def report(
        self,
        path: FilePath = "report.html",
        *,
        title: str | None = None,
        time: str | None = None,
        by: Any = None,
        reference: Any = None,
        at: Any = None,
        start: float | None = None,
        end: float | None = None,
        knot: float | None = None,
        visit: Any = None,
        time_unit: str | None = None,
        labels: Mapping[str, str] | None = None,
        subgroups: Any = None,
        validation: Validation | None = None,
        command: "Command | None" = None,
    ) -> Path:
        """Write one self-contained HTML file: the answer in brief, then the data, model, results, checks and methods.

        It names no subject.

        Parameters
        ----------
        time, by, reference, at, start, end, knot, time_unit
            Of its curves and slopes, as for `trial_slopes`. `time` and `by` are found from the model, as for `plot`.
        visit
            Open with the means at this time. Where time is a factor, the default is the last visit.
        labels
            As for `table`.
        subgroups
            Columns in whose levels to compare the groups, or a result of `subgroups`.
        validation
            A result of `validate`, to show too.
        command
            Set by the shell's --report.
        """
        from longmix.report.html.answer import focused, main_effect
        from longmix.report.html.estimates import estimate_page
        from longmix.report.html.writing import write
        from longmix.results.population.effect import Effect

        def summarise(shown: Any) -> Document:
            return type(self)(shown)._summary()

        validated = None if validation is None else Validation.behind(validation, self.estimate)
        window: dict[str, Any] = {
            "start": start,
            "end": end,
            "knot": knot,
            "visit": visit,
            "time_unit": time_unit,
        }

        def page() -> Any:
            asked = focused(self.estimate, Effect(time=time, by=by, reference=reference, at=at, **window))
            found = (
                None if subgroups is None else self._subgrouped(subgroups, main_effect(self.estimate, asked))
            )
            return estimate_page(self.estimate, summarise, command, asked, labels, validated, found)

        with working("writing the report"):
            return write(path, page, title)

    def _subgrouped(self, given: Any, effect: "Effect") -> "Subgrouped":
        raise ModelError(
            "Subgroups are refitted by likelihood, so a posterior has none. Use within= on its slopes."
        )

    def simulate(self, subjects: int | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """New outcomes from the estimates, on the visits and covariates of the fitted subjects."""
        from longmix.studies.planning import from_estimate

        return from_estimate(self.estimate).simulate(subjects, seed=seed)
