"""What a run of the sampler yields. Everything is in the data's units, on the link scale."""

from dataclasses import dataclass, field
from typing import Any

from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Latents:
    """What is per subject or per visit, in the panel's order. Its size does not grow with the run."""

    effect_mean: Floats  # (subjects, effects) b, to go with each draw's loadings
    effect_sd: Floats  # (subjects, effects)
    effects: Floats  # (kept, subjects, effects) joint draws of b, evenly spaced over all chains
    kept: Ints  # (kept, 2) the chain and the draw of the parameters that go with each
    effect_weights: Floats  # (effect blocks, subjects) mean gamma weight; 1 without t tails
    residual_weights: Floats  # (residual blocks, rows) the same; equal within a subject under its tails
    # -2 log density of the outcomes as recorded, given the effects, half-normals and weights:
    mean_deviance: float  # its posterior mean
    deviance_at_mean: float  # at the posterior means of each cell's mean, the scale matrix and the weights


@dataclass(frozen=True)
class Run:
    """How the chains were run."""

    chains: int
    warmup: int  # sweeps of each chain that were discarded
    draws: int  # kept, per chain
    thin: int  # sweeps per kept draw
    seed: int  # gives these draws again
    target_ess: float  # the bulk and tail ESS that counts as converged
    capped: bool  # the run was to go on until converged, and reached its cap first
    # Priors, draws, warmup, thin and most_sweeps, unless left as default.
    asked: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Draws:
    parameters: Parameters  # leading axes (chains, draws); under "scaled", one outcome's loading is always 1
    latents: Latents | None  # None once saved without the patients' rows
    run: Run
