"""longmix study"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from longmix.cli.convergence import exit_if_warned
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    TIMED_MODEL,
    Flag,
    LikelihoodOptions,
    TimedModelOptions,
    given,
    one_or_many,
    refuse_all,
)
from longmix.cli.plan import truth_from
from longmix.cli.questions import for_fit
from longmix.cli.reporting import NO_REPORT, Reporting
from longmix.cli.running import DEFAULT_RUN, RunOptions
from longmix.cli.source import AS_IT_IS, Source

_PAPER_FORMULA = "bun, creatinine, egfr ~ month + I(month^2) + (1 + month | id)"


@Parameter(name="*", group=Group("The sampler, in the skew-t study", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class SamplerOptions:
    """Parameters
    ----------
    priors
        auto, the default, follows the data's units.
    chains, draws, warmup, thin, target_ess, most_sweeps
        As in `longmix sample`.
    """

    priors: Literal["auto", "paper"] | None = None
    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None
    thin: int | None = None
    target_ess: float | None = None
    most_sweeps: int | None = None


_AS_IN_SAMPLE = SamplerOptions()


def study(
    origin: str,
    /,
    *more: str,
    subjects: Annotated[tuple[int, ...], Parameter(consume_multiple=True, show_default=False)] = (),
    json: Flag = False,
    run: RunOptions = DEFAULT_RUN,
    sampler: SamplerOptions = _AS_IN_SAMPLE,
    model: TimedModelOptions = TIMED_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    reporting: Reporting = NO_REPORT,
    source: Source = AS_IT_IS,
) -> None:
    """Run a simulation study of bias, coverage and power, or the study of either paper.

    Parameters
    ----------
    origin
        A preset (transplant, ckd, skew, trial, dialysis, mmrm or registry), a .toml plan, a saved .longmix model,
        or a
        table to fit a
        formula to.
        Or a paper's study: multivariate or skew-t.
    more
        After a table, the formula. After a paper's study, a table and a formula, to run it on your own cohort.
    subjects
        One or several sizes of cohort.
    json
        Print one JSON object in place of the summary.
    """
    import longmix
    from longmix.io.write import json_text

    # A preset or a paper's study is named by a bare word, which is no file.
    files = more[:1] if origin in ("multivariate", "skew-t") else [origin] * bool(more or Path(origin).suffix)
    reporting.check(*files)
    sampling = given(vars(sampler))
    sizes, options = {"subjects": subjects} if subjects else {}, model.keywords() | likelihood.keywords()
    refuse_all("outside the skew-t study", {} if origin == "skew-t" else sampling)
    if origin == "multivariate":
        unused = {name: options[name] for name in ("structure", "inference") if name in options}
        refuse_all("to this study", sizes | unused)
        result = _multivariate(more, options | run.keywords(), source)
    elif origin == "skew-t":
        refuse_all("to this study", likelihood.keywords())
        result = longmix.study_distributions(
            _skew_truth(more, options, sampling, source), **sizes, sampling=sampling, **run.keywords()
        )
    else:
        truth, plan = truth_from(origin, more, options, source)
        result = longmix.study(truth, **plan | sizes | run.keywords())
    print(json_text(result.to_dict()) if json else result.summary())
    reporting.write(result, *files)
    if origin != "multivariate":  # that study samples nothing
        exit_if_warned(result.warnings)


def _multivariate(more: tuple[str, ...], options: dict[str, Any], source: Source) -> Any:
    import longmix

    if not more:
        refuse_all("without a file and a formula", source.given())
        cohort = longmix.simulate("transplant", seed=1)
        return longmix.study_structures(_PAPER_FORMULA, cohort, **{"family": "lognormal"} | options)
    formulas = one_or_many(more[1:])
    data, options = for_fit(Path(more[0]), formulas, options, source)
    return longmix.study_structures(formulas, data, **options)


def _skew_truth(
    more: tuple[str, ...], options: dict[str, Any], sampling: dict[str, Any], source: Source
) -> Any:
    """The paper's design, or the most flexible of its models as fitted to a user's cohort."""
    import longmix
    from longmix.studies.compare_posteriors import rival_distributions

    if not more:
        refuse_all("without a file and a formula", options | source.given())
        return "skew"
    formulas = one_or_many(more[1:])
    data, model = for_fit(Path(more[0]), formulas, options, source)
    *_, flexible = rival_distributions(formulas, model.get("family", "gaussian")).values()
    # A fixed seed gives the same truth to a run that resumes from its checkpoint.
    return longmix.sample(formulas, data, **flexible, **model, **sampling, seed=1)
