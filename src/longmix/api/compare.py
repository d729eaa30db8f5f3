"""Compare models of the same data."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from longmix.api.load import result_of
from longmix.api.options import keywords, require_known
from longmix.api.result import Result, announce
from longmix.api.sample import sample
from longmix.design.build import build
from longmix.errors import ModelError
from longmix.fitting.prepare import prepare
from longmix.io.paths import FilePath
from longmix.model.specification import OPTIONS, ModelOptions, Specification, split_options
from longmix.model.visits import VISIT_STRUCTURES
from longmix.results.calls import DATA, EVENTS, Call
from longmix.results.document import Document
from longmix.studies.compare import for_structures, rank_covariances, rank_fits, rank_structures
from longmix.studies.compare_posteriors import rank_distributions, rank_posteriors
from longmix.studies.ranking import Ranking

if TYPE_CHECKING:
    from longmix.report.html.provenance import Command


class Comparison(pd.DataFrame):
    """A DataFrame indexed by model name, best first, that also holds the models."""

    _metadata = ["ranking", "call"]  # noqa: RUF012  (pandas' way to declare an attribute that is not a column)
    ranking: Ranking
    call: Call

    @classmethod
    def of(cls, ranking: Ranking, call: Call | None = None) -> "Comparison":
        comparison = cls(ranking.table)
        comparison.ranking = ranking
        comparison.call = call or Call("longmix.compare", (ranking.estimates,))
        return comparison

    @property
    def models(self) -> dict[str, Any]:
        """Each result as it was ranked: refitted, if that was needed."""
        return {name: result_of(estimate) for name, estimate in self.ranking.estimates.items()}

    @property
    def coefficients(self) -> pd.DataFrame:
        """Every model's coefficients, under a `model` column."""
        return self.ranking.coefficients.copy()

    def summary(self) -> Document:
        """The ranking, the tests, and the estimates side by side."""
        return self.ranking.document

    def report(
        self, path: FilePath = "report.html", *, title: str | None = None, command: "Command | None" = None
    ) -> Path:
        """Write one self-contained HTML file with the ranking, every model, and the methods."""
        from longmix.report.html.studies import comparison_page
        from longmix.report.html.writing import write

        return write(path, lambda: comparison_page(self.ranking, self.call, command), title)


def compare(results: Mapping[str, Result[Any]], *, validate: bool | Mapping[str, Any] = False) -> Comparison:
    """Rank named results of the same rows: all fits, or all posteriors.

    Fits are ranked by AIC, with likelihood-ratio tests between nested ones. REML fits whose fixed terms or
    families differ are refitted by ML. Posteriors are ranked by leave-one-subject-out elpd, with the standard
    error of each difference.

    With `validate=True`, or a dict of the options of `validate`, any results are ranked by the CRPS of their
    cross-validated forecasts.
    """
    if (
        not isinstance(results, Mapping)
        or len(results) < 2
        or not all(isinstance(r, Result) for r in results.values())
    ):
        raise ModelError('compare takes two or more named results, such as {"linear": a, "spline": b}.')
    if validate is not False:
        return _by_forecasts(results, validate)
    sampled = [result.estimate.sampled for result in results.values()]
    if any(sampled) != all(sampled):
        raise ModelError(
            "A fit and a posterior have no criterion in common. To compare with the normal model, "
            'sample it with residuals="normal".'
        )
    estimates = {name: result.estimate for name, result in results.items()}
    ranking = rank_posteriors(estimates) if all(sampled) else rank_fits(estimates)
    announce(ranking.document.warnings)
    return Comparison.of(ranking)


def _by_forecasts(results: Mapping[str, Result[Any]], validate: object) -> Comparison:
    from longmix.studies.compare_forecasts import rank_forecasts

    if validate is not True and not isinstance(validate, Mapping):
        raise ModelError('validate takes True, or a dict such as {"start": 2, "horizon": 5}.')
    options = dict(validate) if isinstance(validate, Mapping) else {}
    estimates = {name: result.estimate for name, result in results.items()}
    ranking = rank_forecasts(estimates, {name: own.coefficients for name, own in results.items()}, options)
    announce(ranking.document.warnings)
    shown = {
        name: value for name, value in options.items() if name not in ("workers", "scheduler", "progress")
    }
    return Comparison.of(ranking, Call("longmix.compare", (estimates,), {"validate": shown or True}))


def compare_structures(
    formula: str | Sequence[str],
    data: Any,
    *,
    method: str | None = None,
    inference: str | None = None,
    quadrature: int | None = None,
    events: Any = None,
    **model: Unpack[ModelOptions],
) -> Comparison:
    """Fit and rank SHRI, SHRIS, SPRI, SPRIS, RI and RIS.

    The options are those of `fit`, except `structure`. Here `correlated_residuals` is False by default.
    The three intercept models replace the formula's random terms with (1 | id).
    """
    require_known(compare_structures, model, OPTIONS)
    options: dict[str, Any] = {"method": method, "inference": inference, "quadrature": quadrature}
    ranking = rank_structures(build(for_structures(formula, model), data, events=events), **options)
    options["events"] = None if events is None else EVENTS
    announce(ranking.document.warnings)
    return Comparison.of(ranking, Call("longmix.compare_structures", (formula, DATA), {**model, **options}))


def compare_covariances(
    formula: str | Sequence[str],
    data: Any,
    *,
    structures: Sequence[str] | None = None,
    method: str | None = None,
    inference: str | None = None,
    events: Any = None,
    **model: Unpack[ModelOptions],
) -> Comparison:
    """Fit and rank the covariances over visits, each in the place of the formula's own, such as us(visit | id).

    `structures` are by default us, toeph, adh, ar1h, csh, toep, ad, ar1 and cs. One that cannot be fitted comes
    last, with the reason in the column `failure`. The other options are those of `fit`.
    """
    require_known(compare_covariances, model, OPTIONS)
    options: dict[str, Any] = {"method": method, "inference": inference}
    tried = VISIT_STRUCTURES if structures is None else structures
    ranking = rank_covariances(Specification.of(formula, **model), data, tried, events, **options)
    announce(ranking.document.warnings)
    given = {"structures": None if structures is None else list(structures), **model, **options}
    given["events"] = None if events is None else EVENTS
    return Comparison.of(ranking, Call("longmix.compare_covariances", (formula, DATA), given))


def compare_distributions(
    formula: str | Sequence[str], data: Any, *, events: Any = None, **options: Any
) -> Comparison:
    """Sample and rank MoNN, MoNST, MoSNSN and MoSTST.

    The options are those of `sample`, except `effects` and `residuals`. Here the tails are the subject's by default.
    Where no outcome is gaussian or lognormal there are no residuals, and it ranks the effects' four distributions.
    With a process and no random term, it ranks the residuals' four.
    """
    require_known(compare_distributions, options, OPTIONS, keywords(sample))
    model, sampling = split_options(options)
    problem = prepare(Specification.of(formula, **model), data, events)
    ranking = rank_distributions(problem, **sampling)
    announce(ranking.document.warnings)
    return Comparison.of(ranking)
