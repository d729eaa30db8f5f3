"""From a problem and the options of `sample` to a posterior."""

import math
import secrets
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real

from longmix.errors import ModelError, listed, require_choice, whole
from longmix.fitting.dispatch import require_sampler
from longmix.fitting.start import find_start
from longmix.mcmc.priors import choose_priors
from longmix.mcmc.run import ProgressReport, RunSettings, run_chains
from longmix.mcmc.target import TargetDistribution
from longmix.model.blocks import skewed
from longmix.model.parameters import DISTRIBUTIONS, TAILS
from longmix.results.estimate import Problem
from longmix.results.posterior import PosteriorEstimate

_MOST_CHAINS, _MOST_DRAWS, _MOST_SWEEPS = 64, 1_000_000, 10**9
_FINENESS = 1.5  # of the hazards' integrals over time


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
    progress: bool = True,
) -> PosteriorEstimate:
    settings = _settings(chains, draws, warmup, thin, seed, target_ess)
    target = pose_target(problem, effects, residuals, tails, priors)
    start = find_start(problem, target.survival)
    with _progress_line(progress) as report:
        drawn = run_chains(target, start.parameters, settings, report)
    drawn = replace(drawn, run=replace(drawn.run, asked=_asked(settings, priors)))
    parts = replace(problem, model=target.model).parts(
        warnings=(*start.warnings, *_remote_skews(problem, target))
    )
    return PosteriorEstimate(**parts, draws=drawn, priors=target.priors.table)


def pose_target(
    problem: Problem, effects: str, residuals: str | None, tails: str, priors: str | Mapping[str, str]
) -> TargetDistribution:
    require_choice("effects", effects, DISTRIBUTIONS)
    require_choice("residuals", "normal" if residuals is None else residuals, DISTRIBUTIONS)
    require_choice("tails", tails, TAILS)
    require_sampler(problem)
    model = replace(problem.model, effects=effects, residuals=_residuals(problem, residuals), tails=tails)
    blocks = replace(problem, model=model).blocks
    survival = None
    if model.events:
        from longmix.design.events.hazards import survival_of

        follow_up = problem.data.follow_up
        survival = survival_of(
            problem.design, problem.aliasing.kept, follow_up, follow_up.before_entry, _FINENESS
        )
    chosen = choose_priors(priors, problem.panel, model, blocks, survival)
    return TargetDistribution(problem.panel, model, blocks, chosen, survival)


def _residuals(problem: Problem, stated: str | None) -> str:
    if any(family.normal for family in problem.model.families):
        return stated or "skew-t"
    if stated is not None:
        raise ModelError(
            f'residuals="{stated}" does not apply: only gaussian and lognormal outcomes have residuals, and this model '
            "has none. Leave it out."
        )
    return "normal"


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
    chains: int, draws: int | None, warmup: int | None, thin: int | None, seed: int | None, target_ess: float
) -> RunSettings:
    if isinstance(target_ess, bool) or not isinstance(target_ess, Real) or not 10 <= target_ess <= 100_000:
        raise ModelError(f"target_ess must be a number from 10 to 100,000, not {target_ess!r}.")
    chains = whole("chains", chains, 1, _MOST_CHAINS)
    return RunSettings(
        chains=chains,
        draws=None if draws is None else whole("draws", draws, 10, _MOST_DRAWS // chains),
        warmup=None if warmup is None else whole("warmup", warmup, 0, _MOST_SWEEPS),
        thin=None if thin is None else whole("thin", thin, 1, _MOST_SWEEPS),
        seed=secrets.randbits(32) if seed is None else whole("seed", seed, 0, math.inf),
        target_ess=float(target_ess),
    )


def _asked(settings: RunSettings, priors: str | Mapping[str, str]) -> dict[str, object]:
    """With the run's chains, seed and target, these options give the same draws again."""
    texts = priors if isinstance(priors, str) else {str(key): str(text) for key, text in priors.items()}
    options = {"priors": texts, "draws": settings.draws, "warmup": settings.warmup, "thin": settings.thin}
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
