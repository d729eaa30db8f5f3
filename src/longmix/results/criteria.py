"""A posterior's criteria for choosing between models."""

import math
from dataclasses import dataclass
from functools import partial
from weakref import WeakKeyDictionary

import pandas as pd

from longmix.errors import ModelError, whole
from longmix.mcmc.criteria import PointwiseCriteria, criteria_of, total_error
from longmix.results.document import Document, Section
from longmix.results.posterior import DRAW_LIMITS, PosteriorEstimate
from longmix.results.subject_likelihoods import SubjectLikelihoods, subject_ids

DRAWS = 500
_PLUG_IN_TOLERANCE = 0.01  # at DRAWS; nothing averages its error away, so it shrinks with that of their mean
_COARSE = 0.35  # the error of a subject's log-likelihood from which its correction is no longer small
_ROUGH = 0.5  # the error of a refitted term from which a few such could close a gap of 4
_KNOWN: WeakKeyDictionary[PosteriorEstimate, dict[tuple[int, bool], PointwiseCriteria]] = WeakKeyDictionary()

MEANING = (
    "elpd_loo is the log density of each subject's values under the model fitted to everyone else, summed over "
    "subjects. Higher is better. For WAIC and DIC, lower is better. All three integrate the subjects' effects out.",
    "The conditional DIC takes the effects and the other latent values as given. It rewards a model for having more "
    "of them, so do not choose by it.",
)


@dataclass(frozen=True, eq=False, repr=False)
class Criteria:
    """All are on the scale of the outcomes as recorded."""

    figures: dict[
        str, float
    ]  # elpd_loo, se, p_loo, waic, dic, conditional_dic, and their errors and penalties
    subjects: pd.DataFrame  # subject, elpd_loo, p_loo, pareto_k, elpd_waic, integration_error, source
    warnings: tuple[str, ...]

    def summary(self) -> Document:
        figures = self.figures
        names = {"elpd_loo": "elpd_loo", "WAIC": "waic", "DIC": "dic", "conditional DIC": "conditional_dic"}
        table = pd.DataFrame(
            {
                "criterion": list(names),
                "value": [f"{figures[key]:.1f}" for key in names.values()],
                "effective parameters": [figures[f"p_{key.removeprefix('elpd_')}"] for key in names.values()],
            }
        )
        said = (
            f"elpd_loo has a standard error over subjects of {figures['se']:.1f}. Its Monte Carlo error is "
            f"{figures['monte_carlo_error']:.2f}; the integrals alone give {figures['integration_error']:.2f}. "
            f"The largest Pareto k is {figures['max_pareto_k']:.2f}."
        )
        if refits := figures["refits"]:
            said += (
                f" The model was refitted without each subject who sways it too much: {refits:.0f} in all."
            )
        return Document(
            "Criteria for choosing a model", self.warnings, (Section("", table, (said, *MEANING)),)
        )

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def criteria(estimate: PosteriorEstimate, draws: int = DRAWS, refit: bool = True) -> Criteria:
    """From at most `draws` draws, evenly spaced. The run's seed fixes the result."""
    why_not = "the other subjects alone could not be sampled" if refit else "refit is False"
    if not estimate.converged:  # a run of the same length would be no better
        refit, why_not = False, "the chains have not converged"
    pointwise, (mean_deviance, deviance_at_mean) = _pointwise(estimate, draws, refit), estimate.deviances
    penalty = mean_deviance - deviance_at_mean
    figures = {
        "elpd_loo": pointwise.elpd_loo.sum(),
        "se": total_error(pointwise.elpd_loo),
        "p_loo": pointwise.p_loo.sum(),
        "monte_carlo_error": pointwise.elpd_monte_carlo_error,
        "integration_error": pointwise.elpd_integration_error,
        "max_pareto_k": pointwise.pareto_k.max(),
        "refits": sum(term.source.startswith("refit") for term in pointwise.again.values()),
        "waic": -2 * pointwise.elpd_waic.sum(),
        "p_waic": pointwise.p_waic.sum(),
        "dic": pointwise.dic.sum(),
        "p_dic": pointwise.p_dic.sum(),
        "conditional_dic": mean_deviance + penalty,
        "p_conditional_dic": penalty,
    }
    columns = ("elpd_loo", "p_loo", "pareto_k", "elpd_waic", "integration_error")
    subjects = pd.DataFrame({"subject": subject_ids(estimate)} | {c: getattr(pointwise, c) for c in columns})
    subjects["source"] = [
        pointwise.again[i].source if i in pointwise.again else "weights" for i in subjects.index
    ]
    warnings = (*estimate.unconverged_chains, *_doubts(pointwise, why_not))
    return Criteria({k: float(v) for k, v in figures.items()}, subjects, warnings)


def _pointwise(estimate: PosteriorEstimate, draws: int, refit: bool) -> PointwiseCriteria:
    from longmix.results.leave_out import terms_again

    draws = whole("draws", draws, *DRAW_LIMITS)
    if (total := len(estimate.pooled.coefficients)) < 100:
        raise ModelError(f"The criteria need at least 100 draws, and this run has {total}.")
    known = _KNOWN.setdefault(estimate, {})
    if (draws, refit) not in known:
        thinned, seed = estimate.thinned(draws), estimate.draws.run.seed
        likelihoods = SubjectLikelihoods.of(estimate)
        tolerance = _PLUG_IN_TOLERANCE * math.sqrt(DRAWS / draws)
        at_point = likelihoods.at(estimate.point[None], seed + 1, tolerance).values[0]
        known[draws, refit] = criteria_of(
            likelihoods.at(thinned, seed), at_point, partial(terms_again, estimate, refit)
        )
    return known[draws, refit]


def _doubts(pointwise: PointwiseCriteria, why_not: str) -> list[str]:
    said, subjects, terms = [], len(pointwise.pareto_k), pointwise.again.values()
    if poor := [term.pareto_k for term in terms if term.source == "poor weights"]:
        said.append(
            f"{len(poor)} of {subjects:,} subjects sway the fit too much for importance sampling (Pareto k is up to "
            f"{max(poor):.2f}). The model was not refitted without them, as {why_not}. Their elpd_loo may be too high."
        )
    if rough := [term.error for term in terms if term.source.startswith("refit") and term.error > _ROUGH]:
        said.append(
            f"Even after a refit, elpd_loo is rough for {len(rough)} of {subjects:,} subjects: its Monte Carlo "
            f"error is up to {max(rough):.1f}. The runs with and without them have few draws in common. "
            "Look for wild values."
        )
    if alone := sum(term.source == "refit and prior" for term in terms):
        said.append(
            f"The prior decides elpd_loo for {alone} of {subjects:,} subjects, as each alone determines a coefficient. "
            "Merge the rare levels, or drop the term."
        )
    if coarse := (~(pointwise.integration_error <= _COARSE)).sum():
        said.append(
            f"The marginal likelihood is imprecise for {coarse} of {subjects:,} subjects: the error of its log is up "
            f"to {pointwise.integration_error.max():.2f} a draw. Wild values, or hundreds of visits, can cause this."
        )
    return said
