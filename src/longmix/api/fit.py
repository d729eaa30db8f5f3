"""Fit a mixed model by maximum likelihood or REML."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from longmix.api.dropout import DropoutMethods
from longmix.api.options import require_known
from longmix.api.result import Result, announce
from longmix.fitting.likelihood import fit_likelihood
from longmix.fitting.prepare import prepare
from longmix.model.specification import Specification
from longmix.results import family_tables, fitted, hypotheses, likelihood_summary, residual_tables
from longmix.results.document import Document
from longmix.results.events.hypotheses import hazard_tests
from longmix.results.likelihood import LikelihoodEstimate
from longmix.status import working

if TYPE_CHECKING:
    from longmix.api.findings import Bootstrap
    from longmix.api.subgroups import Subgroups
    from longmix.results.population.effect import Effect
    from longmix.studies.runner import Running
    from longmix.studies.subgroups import Subgrouped


def fit(
    formula: str | Sequence[str],
    data: Any,
    *,
    family: str | Mapping[str, str] = "gaussian",
    structure: str = "separate",
    correlated_residuals: bool = True,
    event: str | Sequence[str] | None = None,
    events: Any = None,
    time: str | None = None,
    baseline: str | None = None,
    baseline_knots: Sequence[float] | None = None,
    method: str | None = None,
    inference: str | None = None,
    quadrature: int | None = None,
    confidence: float | None = None,
    censored: str | Mapping[str, str] | None = None,
    missing_codes: str | None = None,
    weights: str | None = None,
    sigma: str | Mapping[str, str] | None = None,
    zero_inflation: str | Mapping[str, str] | None = None,
) -> "Fit":
    """Fit a mixed model to one or several outcomes.

    Parameters
    ----------
    formula
        As in lme4, with any number of outcomes: "bun, creatinine ~ month + (1 + month | id)". Or a list, with
        a formula for each outcome.
    data
        A pandas or polars frame with one row per visit.
    family
        "gaussian", "lognormal", "gamma", "binomial", "poisson", "negbin", "beta" or "ordinal"; or one for each
        outcome.
    structure
        How the outcomes' random effects relate: "separate", "shared", "scaled" or "independent".
    correlated_residuals
        Whether the gaussian and lognormal outcomes of one visit have correlated residuals.
    event
        A time to event whose hazard follows the markers: "Surv(exit, died) ~ age + value(egfr)". Associations are
        value(), slope() and area(). A list gives competing events.
    events
        A table with a row for each subject, if the event's columns are not in `data`.
    time
        The covariate that holds each visit's time, on the event's clock. It may be left out if no other number
        changes within subjects.
    baseline
        The baseline hazard: "spline", the default, "weibull" or "piecewise".
    baseline_knots
        Its interior knots. By default, a few quantiles of the event times.
    method
        "reml", the default where every outcome is gaussian or lognormal, or "ml". sigma="power" needs "ml".
    inference
        "satterthwaite", the default for those families, "kenward-roger", "robust" or "wald".
    quadrature
        Points per dimension for the other families, and for sigma="power". 1 is Laplace, and None chooses.
    confidence
        The level of every interval that follows from this fit, such as 0.9. The default is 0.95.
    censored
        What to do with an outcome's cells such as "<0.3": "model" them, which is the default, set them to the
        "limit", or take them as "missing". Or the name of a column of flags, or a dict with one for each outcome.
    missing_codes
        What to do with a number such as 999 or -99 far outside its column: "drop" or "keep". By default it is
        refused.
    weights
        A column of precision weights: a visit's residual variance is divided by its weight.
    sigma
        A linear model of the log residual SD, such as "~ arm + t"; "power", for an SD of
        sigma |true level|^power; or a dict with one for each outcome.
    zero_inflation
        For poisson and negbin: a logistic model of extra zeros, such as "~ 1" or "~ arm"; or a dict with one for
        each outcome.
    """
    specification = Specification.of(
        formula,
        family=family,
        structure=structure,
        correlated_residuals=correlated_residuals,
        confidence=confidence,
        event=event,
        time=time,
        baseline=baseline,
        baseline_knots=baseline_knots,
        censored=censored,
        missing_codes=missing_codes,
        weights=weights,
        sigma=sigma,
        zero_inflation=zero_inflation,
    )
    with working("fitting"):
        estimate = fit_likelihood(prepare(specification, data, events), method, inference, quadrature)
    announce(estimate.warnings)
    return Fit(estimate, data, events)


class Fit(DropoutMethods, Result[LikelihoodEstimate]):
    """A mixed model fitted by likelihood."""

    @property
    def coefficients(self) -> pd.DataFrame:
        """outcome, term, estimate, se, df, lower, upper, p. A term that is not estimable has NaN."""
        return self.estimate.coefficients()

    @property
    def variances(self) -> pd.DataFrame:
        """Every variance, covariance and correlation, with its standard error and interval.

        `level` is "centre", "subject", "process", "visit", "residual" or "spread". With `sigma`, a residual
        variance is that where sigma's columns are at their means.
        """
        return self.estimate.variances()

    @property
    def visit_covariance(self) -> pd.DataFrame:
        """The matrix of a term such as us(visit | id), with rows indexed by outcome, group and visit.

        It leaves out any random effects. With `sigma`, it is that where sigma's columns are at their means.
        """
        return residual_tables.visit_covariance(self.estimate, self.estimate.point)

    @property
    def spread(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, p: the log residual SD, with its intercept at columns of 0.

        Under sigma="power", the intercept is log sigma, and the other term is the power.
        """
        return residual_tables.spread(self.estimate)

    @property
    def thresholds(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, for an ordinal outcome: logit P(y <= j) = threshold j - eta.

        A term such as "G2|G3a" names the two levels that a threshold lies between.
        """
        return family_tables.thresholds(self.estimate, self.estimate.optimum)

    @property
    def zero_inflation(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, p, note: the log odds of an extra zero.

        With no extra zeros at all, the intercept is minus infinity.
        """
        return family_tables.zero_table(self.estimate, self.estimate.optimum)

    @property
    def subject_effects(self) -> pd.DataFrame:
        """subject, outcome, term, estimate, se: each subject's departure from the population."""
        return self._subject_effects.copy()

    @cached_property
    def _subject_effects(self) -> pd.DataFrame:
        """Kept, since those of censored subjects are simulated."""
        with working("subject effects"):
            return fitted.subject_effects(self.estimate)

    @property
    def fitted(self) -> pd.DataFrame:
        """Fitted values and residuals of each value used. Normal outcomes have theirs on the link scale."""
        return fitted.fitted_values(self.estimate)

    residuals = fitted

    @property
    def loglik(self) -> float:
        """The log density of the outcomes as recorded, with all constants."""
        return self.estimate.optimum.loglik

    @property
    def aic(self) -> float:
        return self.estimate.aic

    @property
    def bic(self) -> float:
        return self.estimate.bic

    @property
    def converged(self) -> bool:
        """Whether the maximum was verified: the gradient vanishes and no direction curves upwards."""
        return self.estimate.optimum.converged

    @property
    def singular(self) -> bool:
        """Whether the covariance of the effects, or over visits, has less than full rank. Such a fit is valid."""
        return self.estimate.singular

    @property
    def rank(self) -> int:
        """The rank of the random effects' covariance."""
        return sum(self.estimate.optimum.ranks)

    def test(self, terms: str | Sequence[str] | None = None, outcome: str | None = None) -> pd.DataFrame:
        """F tests that the terms' coefficients are all zero: in each outcome, then across all of them.

        The terms of a hazard are tested if `outcome` is its event, or if no marker has them.
        """
        of_hazards = hazard_tests(self.estimate, terms, outcome)
        return hypotheses.test_terms(self.estimate, terms, outcome) if of_hazards is None else of_hazards

    def test_contrasts(self, weights: Any, outcome: str | None = None) -> pd.DataFrame:
        """One F test that several contrasts, given as for `contrast`, are all zero."""
        return hypotheses.test_contrasts(self.estimate, weights, outcome)

    def subgroups(
        self,
        variables: str | Sequence[str],
        by: Any = None,
        *,
        reference: Any = None,
        time: str | None = None,
        start: float | None = None,
        end: float | None = None,
        phase: str | None = None,
        knot: float | None = None,
        time_unit: str | None = None,
        visit: Any = None,
        change: bool = False,
        at: Any = None,
        outcome: Any = None,
        adjust: str | None = None,
        data: Any = None,
    ) -> "Subgroups":
        """The difference between the groups in each level of each variable, with a test of each interaction.

        The model is refitted for each variable, with its interactions with the terms of the groups and time.

        Parameters
        ----------
        variables
            Columns of the data that are constant within subjects. They need not be in the model.
        by, reference, time, start, end, knot, time_unit, at, outcome
            As for `trial_slopes`. `time` and `by` are found from the model, as for `plot`.
        phase
            "acute", "chronic" or "total". By default, the slope is that over the whole window.
        visit, change
            Compare the means at this time, or their changes since the first. Where time is a factor, the default
            is the last visit.
        adjust
            "holm" adjusts the tests of interaction for their number.
        data
            The fitted rows with those columns. By default, the table that `fit` or `load` was given.
        """
        from longmix.api.subgroups import Subgroups
        from longmix.results.population.effect import Effect
        from longmix.studies.subgroups import subgroups

        slope: dict[str, Any] = {
            "start": start,
            "end": end,
            "phase": phase,
            "knot": knot,
            "time_unit": time_unit,
        }
        effect = Effect(
            time=time, by=by, reference=reference, at=at, outcome=outcome, visit=visit, change=change, **slope
        )
        found = subgroups(
            self.estimate, self._data if data is None else data, variables, effect, adjust, self._events
        )
        announce((*(() if self.converged else self.warnings[:1]), *found.warnings))
        return Subgroups.of(found)

    def _subgrouped(self, given: Any, effect: "Effect") -> "Subgrouped":
        from longmix.api.subgroups import Subgroups

        found = given if isinstance(given, pd.DataFrame) else self.subgroups(given, **vars(effect))
        return Subgroups.behind(found, self.estimate)

    def bootstrap(
        self, replicates: int = 2000, *, seed: int | None = None, **running: Unpack["Running"]
    ) -> "Bootstrap":
        """Standard errors, and percentile and BCa intervals, from resampled subjects.

        It also takes `workers`, `scheduler`, `checkpoint` and `progress`, as `longmix.study` does.
        """
        from longmix.api.findings import Bootstrap
        from longmix.studies.bootstrap import bootstrap
        from longmix.studies.runner import RUNNING, Runner

        require_known(self.bootstrap, running, RUNNING)
        result = bootstrap(self.estimate, replicates, seed, Runner(**running))
        announce(result.warnings[len(self.warnings) :])  # the fit has raised its own
        return Bootstrap.of(result)

    def _summary(self) -> Document:
        return likelihood_summary.summary(self.estimate)
