"""longmix compare"""

import secrets
from pathlib import Path
from typing import Any

from longmix.cli.convergence import exit_if_warned
from longmix.cli.options import (
    DEFAULT_LIKELIHOOD,
    DEFAULT_MODEL,
    Flag,
    LikelihoodOptions,
    ModelOptions,
    one_or_many,
    refuse,
    refuse_all,
)
from longmix.cli.questions import for_fit
from longmix.cli.reporting import NO_REPORT, Reporting
from longmix.cli.sampling import DEFAULT_SAMPLING, SamplingOptions
from longmix.cli.source import AS_IT_IS, Source
from longmix.cli.validate import DEFAULT_VALIDATION, ValidationOptions
from longmix.errors import ModelError


def compare(
    file: Path,
    /,
    *formula: str,
    against: tuple[str, ...] = (),
    distributions: Flag = False,
    covariances: str | None = None,
    validate: Flag = False,
    json: Flag = False,
    validation: ValidationOptions = DEFAULT_VALIDATION,
    model: ModelOptions = DEFAULT_MODEL,
    likelihood: LikelihoodOptions = DEFAULT_LIKELIHOOD,
    sampling: SamplingOptions = DEFAULT_SAMPLING,
    reporting: Reporting = NO_REPORT,
    source: Source = AS_IT_IS,
) -> None:
    """Compare one formula's joint models, distributions or covariances over visits, or one formula with others.

    Parameters
    ----------
    file
        A table with one row per visit.
    formula
        With several outcomes and a random slope, it gives SHRI, SHRIS, SPRI, SPRIS, RI and RIS. With one
        outcome it gives MoNN, MoNST, MoSNSN and MoSTST. With a term such as us(visit | id), it gives the nine
        covariances over visits.
    against
        Another formula to compare with, in place of those. Repeat the option for more. The formulas are sampled
        if an option of the sampler is given, and else fitted. With --event, it may be another formula for the
        event.
    distributions
        Compare the four distributions, even with several outcomes.
    covariances
        Only these covariances over visits, such as us,toeph,ar1.
    validate
        With --against, rank the formulas by their cross-validated forecasts.
    json
        Print one JSON object in place of the summary.
    """
    import longmix
    from longmix.design.formula import parse
    from longmix.io.write import json_text

    reporting.check(file)
    if not validate:
        refuse("without --validate", **validation.keywords() | ({"time": None} if model.event else {}))
    elif not against:
        raise ModelError("--validate goes with --against.")
    model = model.timed(validation.time)
    formulas, options = one_or_many(formula), model.keywords() | likelihood.keywords() | sampling.keywords()
    parsed = parse(formula)
    if covariances is not None:
        refuse("with --covariances", against=against, distributions=distributions)
    scheduled = any(term.over_visits for own in parsed for term in own.right.serial)
    by_covariance = covariances is not None or (scheduled and not (against or distributions))
    if by_covariance:
        refuse_all(
            "to covariances over visits", options.keys() & {*sampling.keywords(), "quadrature"} - {"progress"}
        )
    distributions = distributions or (not (against or by_covariance) and len(parsed) == 1)
    sampled = distributions or bool(sampling.keywords().keys() - {"progress"})
    _require_one_engine(bool(against), distributions, sampled, likelihood)
    if sampled:
        options.setdefault("seed", secrets.randbits(32))  # one for all, so that --seed can give them again
    else:
        options.pop("progress", None)  # a fit shows none
    data, options = for_fit(file, formulas, options, source)
    if against:
        candidates = _candidates(formula, model.event, against)
        engine = longmix.sample if sampled else longmix.fit
        results = {name: engine(own, data, **options | event) for name, (own, event) in candidates.items()}
        result = longmix.compare(results, validate=validate and validation.keywords())
    elif by_covariance:
        structures = None if covariances is None else [name.strip() for name in covariances.split(",")]
        result = longmix.compare_covariances(formulas, data, structures=structures, **options)
    elif distributions:
        result = longmix.compare_distributions(formulas, data, **options)
    elif model.structure:
        raise ModelError("--structure goes with --against. Without that, every structure is fitted.")
    else:
        result = longmix.compare_structures(formulas, data, **options)
    record = {
        "warnings": result.summary().warnings,
        "models": result.reset_index(),
        "coefficients": result.coefficients,
    }
    print(json_text(record) if json else result.summary())
    reporting.write(result, file)
    if sampled:
        exit_if_warned(result.summary().warnings)


def _candidates(
    formula: tuple[str, ...], event: tuple[str, ...], against: tuple[str, ...]
) -> dict[str, tuple[Any, dict[str, str]]]:
    """By name, each model's formulas and any event of its own."""
    of_events = [text for text in against if text.lstrip().startswith("Surv(")]
    if of_events and len(event) != 1:
        raise ModelError(
            "An event's formula after --against takes the place of one given with --event. Give one."
        )
    first = "; ".join([*formula * (len(of_events) < len(against)), *event * bool(of_events)])
    others = {
        text: (one_or_many(formula), {"event": text}) if text in of_events else (text, {}) for text in against
    }
    return {first: (one_or_many(formula), {})} | others


def _require_one_engine(
    against: bool, distributions: bool, sampled: bool, likelihood: LikelihoodOptions
) -> None:
    if against and distributions:
        raise ModelError("Give either --against or --distributions.")
    if likelihood.keywords() and sampled:
        raise ModelError("These models are sampled, so --method, --inference and --quadrature do not apply.")
    if sampled and not (against or distributions):
        raise ModelError(
            "The six joint models are fitted by likelihood. To sample, add --distributions or --against."
        )
