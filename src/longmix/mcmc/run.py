"""Run the chains side by side: for a set length, or until they have converged."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from longmix.errors import ModelError
from longmix.mcmc.chain import Chain
from longmix.mcmc.diagnostics import progress
from longmix.mcmc.draws import Draws, Run
from longmix.mcmc.gather import gather_latents, gather_parameters, with_centres
from longmix.mcmc.late_entry import OutOfRoom, with_more_room
from longmix.mcmc.population import population
from longmix.mcmc.ranks import Survey, set_bias, spiked_bases
from longmix.mcmc.signs import has_a_lesser_sign, set_reversals
from longmix.mcmc.starts import dispersed_start
from longmix.mcmc.target import TargetDistribution
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats
from longmix.numerics.threads import n_threads, serial_blas

MOST_SWEEPS = 200_000  # by default: per chain, after warm-up, in a run that sets its own length
_FIXED_WARMUP, _FIRST_WARMUP, _MOST_DRAWS = 1000, 400, 4000
_LEAST_SURVEYED = 100  # a shorter warm-up is only a trial of the model
_WARMUP_TIMES = 5  # autocorrelation times
_ESS_FOR_RHAT = 400  # about what R-hat needs to pass, however low the target


class _Pace(NamedTuple):
    """How often a run is checked. Beside sweeps with trajectories, the diagnostics cost little."""

    first_draws: int
    growth: tuple[float, float]  # the least and the most


_CHEAP, _COSTLY = _Pace(1000, (1.25, 2.0)), _Pace(600, (1.1, 1.25))


@dataclass(frozen=True)
class RunSettings:
    """None leaves a choice to the sampler."""

    chains: int
    draws: int | None
    warmup: int | None
    thin: int | None
    seed: int
    target_ess: float
    most_sweeps: int | None = None


ProgressReport = Callable[[str, int, int], None]  # the stage, and the sweeps done and planned over all chains


def run_chains(
    target: TargetDistribution, fit: Parameters, settings: RunSettings, report: ProgressReport
) -> Draws:
    """`fit` is the normal model's estimate. Each chain has its own stream, so threads change nothing."""
    while True:
        try:
            return _run(target, fit, settings, report)
        except OutOfRoom as shortage:
            target = with_more_room(target, shortage.needed)


def _run(target: TargetDistribution, fit: Parameters, settings: RunSettings, report: ProgressReport) -> Draws:
    reference = int(np.abs(fit.loadings - 1).argmin())  # the outcome that the fit's are relative to
    streams = [
        np.random.Generator(np.random.SFC64(s))
        for s in np.random.SeedSequence(settings.seed).spawn(settings.chains)
    ]
    pool = ThreadPoolExecutor(min(settings.chains, n_threads()))
    with serial_blas(), ExitStack() as at_the_end:
        at_the_end.callback(pool.shutdown, wait=False, cancel_futures=True)  # a chain may still be compiling
        chains = [Chain(target, dispersed_start(target, fit, rng), reference, rng) for rng in streams]
        ensemble = _Ensemble(target, chains, pool, report, settings.thin or 1, spiked_bases(target, fit))
        capped = (
            _until_converged(ensemble, settings)
            if settings.draws is None
            else _for_set_length(ensemble, settings)
        )
        parameters = gather_parameters(target, chains)
        run = Run(
            settings.chains,
            ensemble.warmup,
            ensemble.draws,
            ensemble.thin,
            settings.seed,
            settings.target_ess,
            capped,
        )
        return Draws(
            with_centres(target, chains, parameters), gather_latents(target, chains, parameters), run
        )


@dataclass
class _Ensemble:
    target: TargetDistribution
    chains: list[Chain]
    pool: ThreadPoolExecutor
    report: ProgressReport
    thin: int
    bases: Floats | None  # where the effects' scale may have modes of several ranks
    warmup: int = 0

    @property
    def draws(self) -> int:
        return len(self.chains[0].trace)

    @property
    def pace(self) -> _Pace:
        return _COSTLY if self.chains[0].state.crossing.tuning[0] else _CHEAP

    def warm_up(self, sweeps: int) -> None:
        task = Chain.warm_up if self.draws else Chain.begin
        self.warmup += self.draws * self.thin + sweeps
        self._each(lambda chain: task(chain, sweeps), "warming up", sweeps)
        if task is Chain.begin and self.bases is not None and sweeps >= _LEAST_SURVEYED:
            self._survey_ranks(self.bases)

    def _survey_ranks(self, bases: Floats) -> None:
        surveys = {chain: Survey(chain.state, bases, chain.signals, chain.rng) for chain in self.chains}

        def each(task: Callable[[Survey], Any]) -> list[Any]:
            return self._each(lambda chain: task(surveys[chain]), "warming up", 0)

        needed = [find(list(surveys.values()), each) for find in (set_bias, set_reversals)]
        for chain in self.chains:
            chain.state.crossing.tuning[0] *= any(needed)
            chain.relink()
        if any(has_a_lesser_sign(chain.state) for chain in self.chains):  # it may be there only by its start
            self._each(lambda chain: chain.warm_up(_LEAST_SURVEYED), "warming up", _LEAST_SURVEYED)

    def extend(self, draws: int, stage: str) -> None:
        self._each(lambda chain: chain.extend(draws, self.thin), stage, (draws - self.draws) * self.thin)
        levels = [level for chain in self.chains for level in (chain.state.effects, chain.state.residuals)]
        if not all(np.isfinite(level.noise).all() for level in levels):
            raise ModelError(
                "Sampling broke down, because a scale matrix became singular. One outcome or effect may follow "
                "exactly from the others, or a prior may be far from the data's scale."
            )

    def population(self) -> Floats:
        return population(gather_parameters(self.target, self.chains), self.target.blocks)

    def halve(self) -> None:
        self.thin *= 2
        for chain in self.chains:
            chain.halve()

    def _each(self, task: Callable[[Chain], Any], stage: str, sweeps: int) -> list[Any]:
        planned = self._sweeps() + sweeps * len(self.chains)
        try:
            futures = [self.pool.submit(task, chain) for chain in self.chains]
            while wait(futures, timeout=0.2).not_done:
                self.report(stage, self._sweeps(), planned)
        except BaseException:  # Ctrl-C, above all
            for chain in self.chains:
                chain.signals[1] = 1
            raise
        return [future.result() for future in futures]

    def _sweeps(self) -> int:
        return sum(int(chain.signals[0]) for chain in self.chains)


def _for_set_length(ensemble: _Ensemble, settings: RunSettings) -> bool:
    ensemble.warm_up(_FIXED_WARMUP if settings.warmup is None else settings.warmup)
    ensemble.extend(settings.draws or 0, "sampling")
    return False


def _until_converged(ensemble: _Ensemble, settings: RunSettings) -> bool:
    """Lengthen the run by what the diagnostics say is lacking. Returns whether the cap came first."""
    ensemble.warm_up(_FIRST_WARMUP if settings.warmup is None else settings.warmup)
    wanted, most = settings.target_ess / settings.chains, settings.most_sweeps or MOST_SWEEPS
    draws = min(int(np.clip(10 * wanted, 200, ensemble.pace.first_draws)), math.ceil(most / ensemble.thin))
    stage = "sampling"
    while True:
        ensemble.extend(draws, stage)
        share, sweeps = progress(ensemble.population(), settings.target_ess), draws * ensemble.thin
        if share >= 1 or sweeps >= most:
            return share < 1
        stage = f"sampling, {share:.0%} of the way to convergence"
        if (
            settings.warmup is None
            and ensemble.warmup < most / 20
            and _warmup_was_short(ensemble, settings, share)
        ):
            ensemble.warm_up(_FIRST_WARMUP)
        planned = min(sweeps * np.clip(1.15 / max(share, 0.01), *ensemble.pace.growth), most)
        if planned > max(_MOST_DRAWS, 8 * wanted) * ensemble.thin:
            ensemble.halve()
        draws = math.ceil(planned / ensemble.thin)


def _warmup_was_short(ensemble: _Ensemble, settings: RunSettings, share: float) -> bool:
    """Whether the chains mix so slowly that the draws so far should count as warm-up too."""
    effective = share * max(settings.target_ess, _ESS_FOR_RHAT) / settings.chains
    return ensemble.warmup * effective < _WARMUP_TIMES * ensemble.draws * ensemble.thin
