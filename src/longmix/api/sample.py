"""Sample the posterior of a mixed model with skewed or heavy-tailed effects and residuals."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import pandas as pd

from longmix.api.options import require_known
from longmix.api.result import Result, announce, flagged
from longmix.fitting.posterior import estimate_posterior
from longmix.fitting.prepare import prepare
from longmix.model.specification import OPTIONS, ModelOptions, Specification
from longmix.results import datatree, posterior_summary, predictive
from longmix.results import posterior_tables as tables
from longmix.results.criteria import DRAWS, Criteria, criteria
from longmix.results.document import Document
from longmix.results.posterior import PosteriorEstimate
from longmix.status import working


def sample(
    formula: str | Sequence[str],
    data: Any,
    *,
    events: Any = None,
    effects: str = "normal",
    residuals: str | None = None,
    tails: str = "visit",
    priors: str | Mapping[str, Any] = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    target_ess: float = 400,
    most_sweeps: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    **model: Unpack[ModelOptions],
) -> "Posterior":
    """Sample a Bayesian mixed model of one or several outcomes.

    Parameters
    ----------
    formula, data, events
        As in `fit`.
    effects, residuals
        The distribution of each level: "normal", "t", "skew-normal" or "skew-t". Only gaussian and lognormal
        outcomes have residuals, which are skew-t by default.
    tails
        What t residuals give less weight to: an unusual "visit", or a noisy "subject".
    priors
        "auto", which follows the data's units, "paper", or overrides such as {"age": "normal(0, 1)"}.
    chains
        They run side by side on threads.
    draws
        Kept per chain. None runs until the chains converge, or reach `most_sweeps`.
    warmup, thin
        Sweeps to discard at the start of each chain, and sweeps per kept draw. None chooses.
    target_ess
        The bulk and tail effective sample size that every parameter needs, to count as converged.
    most_sweeps
        Per chain, after warm-up: where chains that have not converged stop, with a warning. None is 200,000.
    seed
        The same seed gives the same draws on any number of threads.
    progress
        Whether to show progress on stderr.
    **model
        The model's options, as in `fit`: `family`, `structure`, `correlated_residuals`, `event`, `time`,
        `baseline`, `baseline_knots`, `confidence`, `censored`, `missing_codes`, `weights` and `sigma`.
    """
    require_known(sample, model, OPTIONS)
    estimate = estimate_posterior(
        prepare(Specification.of(formula, **model), data, events),
        effects=effects,
        residuals=residuals,
        tails=tails,
        priors=priors,
        chains=chains,
        draws=draws,
        warmup=warmup,
        thin=thin,
        target_ess=target_ess,
        most_sweeps=most_sweeps,
        seed=seed,
        progress=progress,
    )
    announce(estimate.warnings)
    return Posterior(estimate)


class Posterior(Result[PosteriorEstimate]):
    """Draws from the posterior of a mixed model. Intervals are central."""

    @property
    @flagged
    def coefficients(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, ess, rhat; and location, if a level is skewed."""
        return tables.coefficients(self.estimate)

    @property
    @flagged
    def parameters(self) -> pd.DataFrame:
        """Every population parameter: coefficients, scales, skews, degrees of freedom, and any others of the model."""
        return tables.parameters(self.estimate)

    @property
    @flagged
    def variances(self) -> pd.DataFrame:
        """The variances, covariances and correlations that those imply, as posterior medians."""
        return self.estimate.variances()

    @property
    @flagged
    def thresholds(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, ess, rhat, for an ordinal outcome, as in a fit."""
        return tables.thresholds(self.estimate)

    @property
    @flagged
    def spread(self) -> pd.DataFrame:
        """outcome, term, estimate, se, lower, upper, ess, rhat: the log residual SD, as in a fit."""
        return tables.spread(self.estimate)

    @property
    @flagged
    def subject_effects(self) -> pd.DataFrame:
        """subject, outcome, term, estimate, se: each subject's departure from the population."""
        return tables.subject_effects(self.estimate)

    @property
    @flagged
    def weights(self) -> pd.DataFrame:
        """level, label, subject, row, weight: outliers first. An ordinary visit or subject has about 1.

        With centres, there is a column `centre` too, and their own weights have the level "centres".
        """
        return tables.weights(self.estimate)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """R-hat, bulk and tail ESS, Monte Carlo error and Geweke's z, for every population parameter."""
        return self.estimate.chain_diagnostics()

    @property
    def priors(self) -> pd.DataFrame:
        """In the data's units, and in the words that `priors=` accepts."""
        return self.estimate.prior_table()

    @property
    def converged(self) -> bool:
        """Whether every population parameter has R-hat under 1.01, and bulk and tail ESS over the target."""
        return self.estimate.converged

    @flagged
    def predictive_checks(self, replicates: int = predictive.REPLICATES) -> pd.DataFrame:
        """Features of the data, such as skewness or the share of zeros, against cohorts drawn from the model."""
        return predictive.predictive_checks(self.estimate, replicates)

    def criteria(self, draws: int = DRAWS, *, refit: bool = True) -> Criteria:
        """Leave-one-subject-out elpd, WAIC and DIC, from that many evenly spaced draws.

        It takes seconds. But for each subject whose Pareto k is too high, the model is sampled again without them,
        unless `refit` is False.
        """
        with working("leaving out each subject"):
            result = criteria(self.estimate, draws, refit)
        announce(result.warnings)
        return result

    def to_datatree(
        self, *, log_likelihood: bool = False, predictive: bool = False, draws: int | None = None
    ) -> Any:
        """An xarray DataTree, for ArviZ.

        Parameters
        ----------
        log_likelihood
            Add each subject's marginal log-likelihood at each draw, for `loo` and `compare`. It names the subjects.
        predictive
            Add the values used and, for each draw, those of a new cohort, for predictive plots.
        draws
            Keep only so many of each chain, evenly spaced.
        """
        return datatree.to_datatree(self.estimate, log_likelihood, predictive, draws)

    def _summary(self) -> Document:
        return posterior_summary.summary(self.estimate)
