"""Which engine fits which components. A combination that none can fit is refused here, with the way out."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from longmix.errors import ModelError, listed
from longmix.io.places import in_rows
from longmix.model.censoring import censored_together
from longmix.model.families import Family
from longmix.model.processes import PROCESSES, WANDERING
from longmix.results.estimate import Problem

# The exact likelihood with the coefficients profiled out; the same, with R from the residual model; the likelihood by
# integration; MCMC. Centres and events each have an engine that builds on the one chosen for the markers.
Engine = Literal["profiled", "serial", "marginal", "sampler"]
SAMPLED = ("binomial", "poisson", "negbin", "gamma", "ordinal")  # the families that the sampler has terms for


class Component(NamedTuple):
    found: Callable[[Problem], str]  # what a problem has of it, in words; blank if nothing
    engines: tuple[Engine, ...]


def _sampled_families(problem: Problem) -> str:
    return _outcomes(problem, lambda family: family.name in SAMPLED and not family.ordinal)


def _other_families(problem: Problem) -> str:
    return _outcomes(problem, lambda family: not (family.normal or family.powered or family.name in SAMPLED))


def _ordinal(problem: Problem) -> str:
    return _outcomes(problem, lambda family: family.ordinal)


def _outcomes(problem: Problem, is_meant: Callable[[Family], bool]) -> str:
    meant = [(k, family) for k, family in enumerate(problem.model.families) if is_meant(family)]
    return listed(f"the {family.name} outcome {problem.names[k]}" for k, family in meant) if meant else ""


def _extra_zeros(problem: Problem) -> str:
    return "zero_inflation" if any(family.inflated for family in problem.model.families) else ""


def _weights(problem: Problem) -> str:
    return "weights" if problem.design.specification.weights else ""


def _processes(problem: Problem) -> str:
    return _serial_terms(problem, True)


def _lasting_residuals(problem: Problem) -> str:
    return _serial_terms(problem, False)


def _serial_terms(problem: Problem, of_level: bool) -> str:
    if not (terms := [term for formula in problem.design.parsed for term in formula.right.serial]):
        return ""
    kinds = {name for name, kind in PROCESSES.items() if not kind.residual}
    return listed(dict.fromkeys(term.call.label for term in terms if (term.name in kinds) == of_level))


def _spread(problem: Problem) -> str:
    return "a formula for sigma" if problem.model.layout.residuals.spreads else ""


def _power(problem: Problem) -> str:
    return 'sigma="power"' if any(family.powered for family in problem.model.families) else ""


def _effects_by_group(problem: Problem) -> str:
    return "random effects by group, gr()" if any(any(f.right.by) for f in problem.design.parsed) else ""


def _centres(problem: Problem) -> str:
    return f"the centres {problem.design.centre!r}" if problem.design.centre else ""


def _censored(problem: Problem) -> str:
    if problem.dataset is None:
        names = listed(problem.usage.beyond_limits)
    else:  # a refit's values may not be those that were counted
        names = listed(problem.names[k] for k in problem.panel.censored_outcomes)
    return f"the censored values of {names}" if names else ""


def _events(problem: Problem) -> str:
    return "an event" if problem.design.events else ""


def _beside_events(problem: Problem) -> list[str]:
    """A hazard follows the random effects of subjects. A process that never returns would be left out of it."""
    serial = (term for formula in problem.design.parsed for term in formula.right.serial)
    wandering = [term.call.label for term in serial if term.name in WANDERING]
    return [*filter(None, [_centres(problem)]), *wandering]


_LIKELIHOOD: tuple[Engine, ...] = ("profiled", "serial", "marginal")
COMPONENTS = (
    Component(_events, (*_LIKELIHOOD, "sampler")),  # they fit its markers first
    Component(_centres, (*_LIKELIHOOD, "sampler")),
    Component(_sampled_families, ("marginal", "sampler")),
    Component(_other_families, ("marginal",)),
    Component(_ordinal, ("marginal", "sampler")),
    Component(_extra_zeros, ("marginal",)),
    Component(_weights, (*_LIKELIHOOD, "sampler")),
    Component(_effects_by_group, (*_LIKELIHOOD, "sampler")),
    Component(_processes, ("serial", "sampler")),
    Component(_lasting_residuals, ("serial",)),
    Component(_spread, ("serial", "sampler")),
    Component(_power, ("marginal",)),
    Component(_censored, ("marginal", "sampler")),
)


def likelihood_engine(problem: Problem) -> Engine:
    """The first that takes every component."""
    _require_suited_to_events(problem)
    for engine in _LIKELIHOOD:
        if not _obstacles(problem, engine):
            _require_censored_apart(problem)
            return engine
    first, second = (listed(_obstacles(problem, engine)) for engine in _LIKELIHOOD[1:])
    way = "" if _obstacles(problem, "sampler") else ", or use sample"
    raise ModelError(
        f"One model cannot have both {first} and {second}. Leave one of them out{way}.{_substitute(problem)}"
    )


def require_sampler(problem: Problem) -> None:
    _require_suited_to_events(problem)
    if obstacles := _obstacles(problem, "sampler"):
        raise ModelError(f"Sampling does not take {listed(obstacles)}. Use fit instead.")


def _require_suited_to_events(problem: Problem) -> None:
    if problem.design.events and (obstacles := _beside_events(problem)):
        raise ModelError(
            f"A model with an event cannot have {listed(obstacles)}. Use ou() for a marker that wanders, and a fixed "
            "effect for centres."
        )


def _require_censored_apart(problem: Problem) -> None:
    if len(rows := censored_together(problem.panel, problem.model.layout.residuals)):
        raise ModelError(
            f"Several outcomes are censored at one visit, in {in_rows(problem.data.rows[rows])}. That cannot be fitted "
            "with correlated residuals. Use correlated_residuals=False (--independent-residuals); the outcomes' "
            "random effects may still correlate. Or use sample."
        )


def _substitute(problem: Problem) -> str:
    said = ' censored="limit" would use each limit as the value, which can bias the fit.'
    return said if problem.panel.has_limits else ""


def _obstacles(problem: Problem, engine: Engine) -> list[str]:
    return [found for own in COMPONENTS if engine not in own.engines and (found := own.found(problem))]


# What the filling of missed visits is known to handle. Anything else is refused, whenever it was added.
_IMPUTABLE = (_weights, _effects_by_group, _processes, _lasting_residuals, _spread)
IMPUTABLE_OPTIONS = (
    "family",
    "structure",
    "correlated_residuals",
    "missing_codes",
    "weights",
    "sigma",
    "confidence",
)


def require_imputable(problem: Problem) -> None:
    if obstacles := _beyond(problem, _IMPUTABLE):
        raise ModelError(
            f"Missed visits cannot be filled in from a model with {listed(obstacles)}. Fit one gaussian or "
            "lognormal outcome without that."
        )


def require_plannable(problem: Problem) -> None:
    if obstacles := _beyond(problem, (*_IMPUTABLE, _sampled_families, _other_families, _power)):
        raise ModelError(
            f"A trial cannot be sized from a model with {listed(obstacles)}. Fit one outcome without that, or try "
            "sizes with longmix.study."
        )


def _beyond(problem: Problem, known: tuple[Callable[[Problem], str], ...]) -> list[str]:
    """What a model has besides one outcome with these components, in words."""
    found = [words for own in COMPONENTS if own.found not in known and (words := own.found(problem))]
    options = problem.design.specification.unusual
    # Censored cells that are not modelled are ordinary values, or ordinary gaps.
    ordinary = (*IMPUTABLE_OPTIONS, *["censored"] * (options.get("censored") in ("limit", "missing")))
    found = found or [f"{name}=" for name in options if name not in ordinary]
    return found + ["several outcomes"] * (len(problem.names) > 1)
