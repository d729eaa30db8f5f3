"""From a problem and the options of `sample` to a posterior."""

import math
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from numbers import Real

import numpy as np

from longmix.errors import ModelError, listed, require_choice, whole
from longmix.fitting.start import find_start
from longmix.mcmc.further_priors import further_priors
from longmix.mcmc.priors import choose_priors
from longmix.mcmc.run import ProgressReport, RunSettings, run_chains
from longmix.mcmc.target import TargetDistribution
from longmix.model.blocks import skewed
from longmix.model.events import block_names
from longmix.model.parameters import DISTRIBUTIONS, TAILS, Parameters
from longmix.results.estimate import Problem
from longmix.results.posterior import PosteriorEstimate

_MOST_CHAINS, _MOST_DRAWS, _MOST_SWEEPS = 64, 1_000_000, 10**9
_MOST_PULL = 0.1  # posterior SDs


def estimate_posterior(
    problem: Problem,
    *,
    effects: str = "normal",
    residuals: str | None = None,
    tails: str = "visit",
    priors: str | Mapping[str, str] = "auto",
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    seed: int | None = None,
    target_ess: float = 400,
    most_sweeps: int | None = None,
    progress: bool = True,
) -> PosteriorEstimate:
    settings = _settings(chains, draws, warmup, thin, seed, target_ess, most_sweeps)
    _require_levels(problem, effects, residuals, tails)
    start = find_start(problem)  # first, since a model that it refuses may have no units for its priors
    target = pose_target(problem, effects, residuals, tails, priors)
    with _progress_line(progress) as report:
        drawn = run_chains(target, start.parameters, settings, report)
    drawn = replace(drawn, run=replace(drawn.run, asked=_asked(settings, priors)))
    parts = replace(problem, model=target.model).parts(
        warnings=(
            *start.warnings,
            *_boundless_hazards(target, drawn.parameters),
            *_remote_skews(problem, target),
        )
    )
    return PosteriorEstimate(**parts, draws=drawn, priors=target.priors.table)


def pose_target(
    problem: Problem, effects: str, residuals: str | None, tails: str, priors: str | Mapping[str, str]
) -> TargetDistribution:
    usual = "skew-t" if problem.model.layout.residuals.blocks else "normal"
    model = replace(problem.model, effects=effects, residuals=residuals or usual, tails=tails)
    blocks = replace(problem, model=model).blocks
    survival = None
    if model.events:
        from longmix.design.events.hazards import survival_of

        follow_up = problem.data.follow_up
        survival = survival_of(problem.design, problem.aliasing.kept, follow_up, follow_up.before_entry)
    chosen = choose_priors(priors, problem.panel, model, blocks, survival)
    return TargetDistribution(problem.panel, model, blocks, chosen, survival)


def _require_levels(problem: Problem, effects: str, residuals: str | None, tails: str) -> None:
    """A distribution can be stated only for a level that the model has."""
    require_choice("effects", effects, DISTRIBUTIONS)
    require_choice("residuals", "normal" if residuals is None else residuals, DISTRIBUTIONS)
    require_choice("tails", tails, TAILS)
    if not any(family.normal for family in problem.model.families) and (residuals or tails != "visit"):
        stated = f'residuals="{residuals}"' if residuals else f'tails="{tails}"'
        raise ModelError(
            f"{stated} does not apply: only gaussian and lognormal outcomes have residuals, and this model has none. "
            "Leave it out. To skew the subjects' effects or give them heavy tails, use effects=."
        )
    if effects != "normal" and not problem.model.layout.n_effects:
        raise ModelError(
            f'effects="{effects}" does not apply: the model has no random effects, and a process is always normal. '
            f"Leave it out, or add a term such as (1 | {problem.design.subject})."
        )


def _boundless_hazards(target: TargetDistribution, drawn: Parameters) -> Iterator[str]:
    """A normal prior moves a mean, in posterior SDs, by about that mean times that SD, both in the prior's SDs.

    The automatic prior is the yardstick whatever the prior, as only data that set no bound come near its size.
    """
    automatic, _ = further_priors(
        target.panel, target.model, target.blocks, target.priors.units, target.survival
    )
    for c, event in enumerate(target.model.events):
        name = block_names(c)[1]
        values = drawn.others[name] / [prior.values[1] for prior in automatic[name]]
        pulls = values.std(axis=(0, 1)) * np.sqrt(np.square(values).mean(axis=(0, 1)))
        if terms := list(compress(event.columns, pulls > _MOST_PULL)):
            yield (
                f"Separation in the hazard of {event.name}: the data set little or no bound on {listed(terms)}, so "
                "the prior decides the answer. Subjects differ too little in it, or events are too few. State a prior "
                "that you can defend, or use fewer terms."
            )


def _remote_skews(problem: Problem, target: TargetDistribution) -> tuple[str, ...]:
    pairs = zip(problem.effect_labels, target.priors.units.remote, strict=True)
    terms = dict.fromkeys(term for (_, term), remote in pairs if remote)
    if not (terms and skewed(target.model.effects)):
        return ()
    return (
        f"The skewed random intercept is a subject's level at a value of 0 for {listed(terms)}, far outside the data. "
        "That distorts the skews, and can shrink the slopes' variance. Measure from a value near the first visits.",
    )


def _settings(
    chains: int,
    draws: int | None,
    warmup: int | None,
    thin: int | None,
    seed: int | None,
    target_ess: float,
    most_sweeps: int | None,
) -> RunSettings:
    if isinstance(target_ess, bool) or not isinstance(target_ess, Real) or not 10 <= target_ess <= 100_000:
        raise ModelError(f"target_ess must be a number from 10 to 100,000, not {target_ess!r}.")
    if draws is not None and most_sweeps is not None:
        raise ModelError("Give draws or most_sweeps, not both: draws already sets the length of the run.")
    chains = whole("chains", chains, 1, _MOST_CHAINS)
    thin = None if thin is None else whole("thin", thin, 1, _MOST_SWEEPS)
    return RunSettings(
        chains=chains,
        draws=None if draws is None else whole("draws", draws, 10, _MOST_DRAWS // chains),
        warmup=None if warmup is None else whole("warmup", warmup, 0, _MOST_SWEEPS),
        thin=thin,
        seed=secrets.randbits(32) if seed is None else whole("seed", seed, 0, math.inf),
        target_ess=float(target_ess),
        most_sweeps=None
        if most_sweeps is None
        else whole("most_sweeps", most_sweeps, 10 * (thin or 1), _MOST_SWEEPS),
    )


def _asked(settings: RunSettings, priors: str | Mapping[str, str]) -> dict[str, object]:
    """With the run's chains, seed and target, these options give the same draws again."""
    texts = priors if isinstance(priors, str) else {str(key): str(text) for key, text in priors.items()}
    options = {"priors": texts} | {
        name: getattr(settings, name) for name in ("draws", "warmup", "thin", "most_sweeps")
    }
    return {name: value for name, value in options.items() if value not in (None, "auto")}


@contextmanager
def _progress_line(shown: bool) -> Iterator[ProgressReport]:
    """On stderr: one line that is rewritten in a terminal, and a new line every ten seconds elsewhere."""
    live, due = shown and sys.stderr.isatty(), time.monotonic() + 2

    def report(stage: str, done: int, planned: int) -> None:
        nonlocal due
        text = f"longmix: {stage} ({done:,} of {planned:,} sweeps)"
        if live:
            print(f"\r{text:<79}", end="", file=sys.stderr, flush=True)
        elif shown and time.monotonic() > due:
            print(text, file=sys.stderr, flush=True)
            due = time.monotonic() + 10

    try:
        yield report
    finally:
        if live:
            print(f"\r{'':<79}\r", end="", file=sys.stderr, flush=True)
