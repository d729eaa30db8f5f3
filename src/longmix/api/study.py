"""Analyses that repeat a fit many times."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from longmix.api.findings import BootstrapTest, StructureStudy, Study
from longmix.api.fit import Fit
from longmix.api.options import require_known
from longmix.api.result import Result, announce
from longmix.api.simulate import scenario_of
from longmix.design.build import build
from longmix.errors import ModelError
from longmix.model.specification import OPTIONS, split_options
from longmix.results.calls import DATA, EVENTS, Call, Name
from longmix.studies import performance, ratio, structures
from longmix.studies import study as simulation
from longmix.studies.compare import for_structures, rank_structures
from longmix.studies.presets import PRESETS
from longmix.studies.runner import RUNNING, Runner, Running


def study(
    source: Any,
    subjects: int | Sequence[int] | None = None,
    *,
    replicates: int = 500,
    models: Mapping[str, Any] | None = None,
    contrasts: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **running: Unpack[Running],
) -> Study:
    """Bias, RMSE, coverage and power, from fits to many simulated cohorts.

    Parameters
    ----------
    source
        A preset's name, a fit, a posterior, or a `scenario`.
    subjects
        The size of a cohort, or several sizes.
    replicates
        Cohorts of each size.
    models
        Named analyses, each a formula or a dict of options for `fit` or `sample`. All see the same cohorts.
        The default is `fit` with the source's own formula, families and structure.
    contrasts
        Named combinations of coefficients to report too, such as {"sum": {"years": 1, "arm:years": 1}}.
    seed
        The same seed gives the same result on any number of workers.
    workers
        Local processes. By default a long job uses every core.
    scheduler
        The address of a Dask scheduler, or a Dask Client, to run on instead.
    checkpoint
        A file that records the work done. The same call resumes from it.
    progress
        Whether a long run shows its progress on stderr.
    """
    require_known(study, running, RUNNING)
    runner = Runner(**running)
    result = simulation.study(scenario_of(source), subjects, replicates, models, contrasts, seed, runner)
    announce(result.warnings)
    options = {"replicates": replicates, "models": models, "contrasts": contrasts}
    return _from_source(result, "longmix.study", source, subjects=subjects, **options)


def study_structures(
    formula: str | Sequence[str],
    data: Any,
    replicates: int = 2000,
    *,
    method: str | None = None,
    quadrature: int | None = None,
    events: Any = None,
    seed: int | None = None,
    **options: Any,
) -> StructureStudy:
    """The multivariate paper's study: the models of `compare_structures` on the same resamples of subjects.

    It takes that function's options for the model, and those of `study` for running.
    """
    require_known(study_structures, options, OPTIONS, RUNNING)
    model, running = split_options(options)
    runner, dataset = Runner(**running), build(for_structures(formula, model), data, events=events)
    ranking = rank_structures(dataset, method=method, quadrature=quadrature)
    result = structures.study_structures(ranking, replicates, seed, runner)
    announce(result.warnings)
    given = model | {"method": method, "quadrature": quadrature, "seed": result.seed}
    given["events"] = None if events is None else EVENTS
    call = Call("longmix.study_structures", (formula, DATA, replicates), given)
    return StructureStudy.of(result, call=call, basis=ranking.estimates)


def study_distributions(
    source: Any = "skew",
    subjects: int | Sequence[int] | None = None,
    *,
    replicates: int = 50,
    sampling: Mapping[str, Any] | None = None,
    seed: int | None = None,
    **running: Unpack[Running],
) -> Study:
    """The skew-t paper's study: MoNN, MoNST, MoSNSN and MoSTST on cohorts from its design, or from any source.

    `sampling` holds options of `sample` for all four, such as {"priors": "paper", "target_ess": 100}.
    """
    require_known(study_distributions, running, RUNNING)
    from longmix.studies.compare_posteriors import rival_distributions

    sampling = {} if sampling is None else sampling
    if not isinstance(sampling, Mapping) or sampling.keys() & {"effects", "residuals"}:
        raise ModelError("sampling takes a dict of the options of sample, but for effects and residuals.")
    scenario = scenario_of(source)
    rivals = rival_distributions(scenario.formula, scenario.options.get("family", "gaussian"))
    models = {name: {**own, **sampling} for name, own in rivals.items()}
    result = simulation.study(scenario, subjects, replicates, models, None, seed, Runner(**running))
    announce(result.warnings)
    options = {"replicates": replicates, "sampling": sampling or None}
    return _from_source(result, "longmix.study_distributions", source, subjects=subjects, **options)


def bootstrap_test(
    smaller: Fit, larger: Fit, replicates: int = 1000, *, seed: int | None = None, **running: Unpack[Running]
) -> BootstrapTest:
    """The likelihood-ratio test of two nested fits, by parametric bootstrap. It holds on a boundary too."""
    require_known(bootstrap_test, running, RUNNING)
    if not (isinstance(smaller, Fit) and isinstance(larger, Fit)):
        raise ModelError("bootstrap_test takes two results of longmix.fit, one nested in the other.")
    result = ratio.bootstrap_test(smaller.estimate, larger.estimate, replicates, seed, Runner(**running))
    announce(result.warnings)
    return BootstrapTest.of(result)


def _from_source(result: performance.Study, function: str, source: Any, **options: Any) -> Study:
    """With the call that gives it again. A scenario of the user's own can only be named."""
    if isinstance(source, Result):
        source = source.estimate
    elif not isinstance(source, str):
        source = next((name for name, own in PRESETS.items() if own is source), Name("scenario"))
    return Study.of(result, call=Call(function, (source,), options | {"seed": result.seed}))
