"""The reports of comparisons, bootstraps and simulation studies."""

from collections.abc import Iterator, Mapping
from functools import partial

from longmix.errors import listed
from longmix.report.html.estimates import data_blocks, model_blocks, size_of
from longmix.report.html.methods import SOFTWARE, missing, model_sentences
from longmix.report.html.page import Block, Chapters, Page, picture, said
from longmix.report.html.provenance import Command, provenance
from longmix.report.plots import replicates
from longmix.report.withholding import NO_RESULTS, Withholding
from longmix.results.calls import Call
from longmix.results.document import Section
from longmix.results.estimate import Estimate
from longmix.results.sections import model_section
from longmix.studies.bootstrap import Bootstrap
from longmix.studies.findings import Findings
from longmix.studies.performance import Study
from longmix.studies.ranking import Ranking
from longmix.studies.ratio import BootstrapTest

_BARS = "Bars are two Monte Carlo errors."
_CAPTIONS = {
    "resamples": "Each coefficient over the resamples of subjects.",
    "statistic": "The data's statistic against those of the simulated cohorts.",
    "power": f"The share of intervals that exclude zero. The dotted line is 80%, or the test's level for a true "
    f"zero. {_BARS}",
    "performance": f"Bias, and the coverage of the intervals. {_BARS}",
    "errors": f"Each model's standard errors against the bootstrap's. Under 1, the model is too confident. {_BARS}",
}
_RUN = ("Replicates", "Fits")
_BY_AIC = (
    "The models were ranked by Akaike's criterion on the same rows, and nested ones were compared by "
    "likelihood-ratio tests."
)
_BY_CRPS = (
    "The models were ranked by the continuous ranked probability score of their forecasts, cross-validated by "
    "subject on the same folds."
)
_BY_ELPD = (
    "The models were ranked by their expected log predictive density for a new subject, estimated by "
    "Pareto-smoothed importance sampling from each subject's marginal likelihood. Where the Pareto k of a "
    "converged run was too high, that subject's term came by bridge sampling from a second run without them."
)


def comparison_page(ranking: Ranking, call: Call, command: Command | None) -> Page:
    estimates, document, best = ranking.estimates, ranking.document, ranking.table.index[0]
    seeds = {seed for estimate in estimates.values() for seed in estimate.seeds}
    how = _BY_CRPS if "crps" in ranking.table else _BY_ELPD if seeds else _BY_AIC
    opening = f"We compared {len(estimates)} models. {how} The first in rank was {best}."
    withholding = Withholding.of(estimates)
    figure = picture(partial(replicates.gaps, ranking), "How far each model lies behind the best.")
    ranked, *others = document.sections
    chapters: Chapters = {
        "Results": [NO_RESULTS] if withholding.total else [ranked, figure, *map(withholding.rows, others)],
        "Data": data_blocks(estimates[best]),
        "Models": list(_models(withholding)),
        "Methods": [
            said(" ".join([opening, *model_sentences(estimates[best]), missing(estimates[best]), SOFTWARE]))
        ],
        "Reproducing this": provenance(call, sorted(seeds), command, estimates.values()),
    }
    warnings = withholding.warnings(_all_warnings(document.warnings, estimates))
    return Page(document.title, size_of(estimates[best]), warnings, chapters)


def findings_page(findings: Findings, command: Command | None) -> Page:
    basis, withholding = findings.basis, Withholding.of(findings.basis)
    shown = findings if withholding.total else withholding.findings(findings)
    document = shown.summary()
    design = [section for section in document.sections if section.heading == "Design"]
    results = [
        *(
            picture(partial(replicates.plot, shown, kind), _CAPTIONS[kind])
            for kind in replicates.kinds_of(shown)
        ),
        *(section for section in document.sections if section.heading not in ("Design", *_RUN)),
    ]
    chapters: Chapters = {
        "Design": design,
        "Results": [NO_RESULTS] if withholding.total else results,
        "Data": data_blocks(next(iter(basis.values()))) if basis else [],
        "The fitted model" if design else "Models" if len(basis) > 1 else "Model": list(_models(withholding)),
        "Diagnostics": [section for section in document.sections if section.heading in _RUN],
        "Methods": [said(" ".join([*_methods(findings), SOFTWARE]))],
        "Reproducing this": provenance(findings.call, [findings.seed], command, basis.values()),
    }
    subtitle = f"{findings.replicates:,} replicates"
    return Page(
        document.title, subtitle, withholding.warnings(_all_warnings(document.warnings, basis)), chapters
    )


def _all_warnings(own: tuple[str, ...], estimates: Mapping[str, Estimate]) -> tuple[str, ...]:
    """With those of the models that are not said already. A model that did not converge comes first."""
    owners: dict[str, list[str]] = {}
    for name, estimate in estimates.items():
        for text in (text for text in estimate.warnings if not any(text in other for other in own)):
            owners.setdefault(text, []).append(name)
    more = (f"{listed(names)}: {text}" if len(estimates) > 1 else text for text, names in owners.items())
    return tuple(sorted((*own, *more), key=lambda text: "NOT" not in text))


def _models(withholding: Withholding) -> Iterator[Block]:
    for name, screen in withholding.screens.items():
        estimate, heading = screen.shown, str(name) * (len(withholding.screens) > 1)
        yield from model_blocks(estimate, model_section(estimate), heading)
        if not withholding.total and (priors := estimate.prior_table()) is not None:
            yield Section("", priors.drop(columns="note", errors="ignore"))


def _methods(findings: Findings) -> list[str]:
    count, basis = f"{findings.replicates:,}", list(findings.basis.values())
    failed = [f"{findings.failed:,} fits failed, and were left out."] * (findings.failed > 0)
    if isinstance(findings, Study):
        sizes = listed((f"{size:,}" for size in findings.table["subjects"].unique()), most=50)
        return [
            f"We simulated {count} cohorts of each size ({sizes} subjects) from known parameters, and "
            "fitted each model to every cohort. We report the bias and root mean squared error of the estimates, "
            f"and the coverage and power of {findings.confidence} intervals, each with its Monte Carlo standard error.",
            *failed,
        ]
    if isinstance(findings, Bootstrap):
        text = (
            f"We then refitted it to {count} resamples of whole subjects, drawn with replacement, for standard errors "
            f"and for {findings.confidence} percentile and bias-corrected and accelerated (BCa) intervals."
        )
    elif isinstance(findings, BootstrapTest):
        text = (
            f"We tested it against a model nested in it by the likelihood ratio, referred to {count} cohorts drawn "
            "from the smaller model (a parametric bootstrap)."
        )
    else:
        basis = []
        text = (
            f"We fitted {listed(findings.basis)} to the same {count} resamples of whole subjects, and compared each "
            "model's estimates with its estimates from the full data, allowing for Monte Carlo error."
        )
    return [
        *(model_sentences(basis[-1]) if basis else ()),
        text,
        *failed,
        missing(next(iter(findings.basis.values()))),
    ]
