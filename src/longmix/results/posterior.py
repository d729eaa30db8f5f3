"""The estimate that sampling gives."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from longmix.errors import listed
from longmix.mcmc import diagnostics
from longmix.mcmc.draws import Draws, Latents
from longmix.mcmc.population import PopulationVariable, label_text, variables
from longmix.mcmc.priors import Prior
from longmix.model.parameters import Level, Model, Parameters
from longmix.model.skew_t import as_normal, covariance
from longmix.numerics.arrays import Floats, Indices
from longmix.results.centres import KnownCentres
from longmix.results.estimate import Estimate, Problem, Unconverged
from longmix.results.variances import variance_labels, variance_values

NOT_CONVERGED = "The chains have NOT converged, so do not rely on these numbers."
DRAW_LIMITS = (100, 20_000)  # on how many draws a criterion or a check may use
_CELLS = 4_000_000  # the most that `combine` holds at once


class Outliers(NamedTuple):
    """How many of one block's tail weights are small."""

    level: str
    label: str
    unit: str  # "visits" or "subjects"
    number: int
    total: int
    least_weight: float


@dataclass(frozen=True, eq=False)
class LatentSummaries:
    """What a saved posterior keeps in place of all that is per subject or per visit."""

    outliers: tuple[Outliers, ...]
    checks: Floats  # the numbers of the predictive checks
    deviances: tuple[float, float]
    sample_again: Callable[[Problem], Draws]


@dataclass(frozen=True, eq=False, kw_only=True)
class PosteriorEstimate(Estimate):
    """If the chains have not converged, the first of `warnings` says so."""

    sampled: ClassVar[bool] = True

    draws: Draws
    priors: tuple[Prior, ...]
    recalled: LatentSummaries | None = None  # of a loaded posterior
    saved_centres: KnownCentres | None = None  # of one that was loaded without its rows

    def __post_init__(self) -> None:
        others = tuple(text for text in self.warnings if not text.startswith(NOT_CONVERGED))
        object.__setattr__(self, "warnings", others if self.converged else (self._complaint(), *others))

    @cached_property
    def with_latents(self) -> Draws:
        """These draws; or, if their latents were not saved, those of a second run. Never mix the two."""
        if self.draws.latents is not None:
            return self.draws
        assert self.recalled is not None
        return self.recalled.sample_again(Problem(**self.parts()))

    @property
    def latents(self) -> Latents:
        assert self.with_latents.latents is not None
        return self.with_latents.latents

    @property
    def deviances(self) -> tuple[float, float]:
        """The conditional deviance: its posterior mean, and its value at the posterior means."""
        if self.recalled is not None:
            return self.recalled.deviances
        return self.latents.mean_deviance, self.latents.deviance_at_mean

    @cached_property
    def pooled(self) -> Parameters:
        """The draws of all chains, end to end."""
        return self.draws.parameters.map(lambda a: a.reshape(a.shape[0] * a.shape[1], *a.shape[2:]))

    @cached_property
    def point(self) -> Parameters:
        """The posterior mean."""
        return self.pooled.map(lambda values: values.mean(axis=0))

    @cached_property
    def typical(self) -> Parameters:
        """The mean, with each skewed or heavy-tailed level stretched to its median SDs.

        The mean itself varies too little: where a skew's sign is in doubt, its part of the variance averages away.
        """
        point, pooled, layout = self.point, self.pooled, self.model.layout
        if self.model.effects != "normal":
            point = replace(point, effects=_stretched(point.effects, pooled.effects, layout.effect_blocks))
        if self.model.residuals != "normal":
            point = replace(
                point, residuals=_stretched(point.residuals, pooled.residuals, layout.residuals.blocks)
            )
        return point

    def sample(self, n: int, rng: np.random.Generator) -> Parameters:
        return self.pooled[np.resize(rng.permutation(len(self.pooled.coefficients)), n)]

    def thinned(self, n: int) -> Parameters:
        """At most n draws, evenly spaced along the chains."""
        total = len(self.pooled.coefficients)
        return self.pooled[np.arange(min(n, total)) * total // min(n, total)]

    @cached_property
    def known_centres(self) -> KnownCentres | None:
        """Their evidence is that under normal levels of the same variances. It serves only their unshrunken effects."""
        if self.design.centre is None or self.dataset is None:
            return self.saved_centres
        return KnownCentres.of(self, as_normal(self.point, self.model.layout), None)

    def described(self, quantities: Callable[[Parameters], Floats]) -> dict[str, Floats]:
        """The columns estimate, se, lower, upper, ess and rhat, for any function of the parameters."""
        values = quantities(self.draws.parameters)
        chains, draws, *shape = values.shape
        values = values.reshape(chains, draws, math.prod(shape))
        if not values.size:
            return dict.fromkeys(("estimate", "se", "lower", "upper", "ess", "rhat"), np.empty(0))
        mixing = {"ess": diagnostics.ess_bulk(values), "rhat": diagnostics.rhat(values)}
        return self.confidence.describe(values.reshape(chains * draws, -1)) | mixing

    def combine(self, rows: Floats) -> dict[str, Floats]:
        coefficients = self.pooled.coefficients
        distinct, places = np.unique(rows, axis=0, return_inverse=True)
        batches = np.array_split(distinct, 1 + len(distinct) * len(coefficients) // _CELLS)
        parts = [self.confidence.describe((batch @ coefficients.T).T) for batch in batches]
        return {name: np.concatenate([part[name] for part in parts])[places.ravel()] for name in parts[0]}

    @property
    def covariance(self) -> Floats:
        return np.atleast_2d(np.cov(self.pooled.coefficients, rowvar=False))

    def variances(self) -> pd.DataFrame:
        """Those that the scales, skews and tails imply. `estimate` is the posterior median.

        Near 2 degrees of freedom a variance is unbounded, so its posterior mean may not exist.
        """
        values = variance_values(self, as_normal(self.pooled, self.model.layout))
        return variance_labels(self).assign(
            **self.confidence.describe(values) | {"estimate": np.median(values, axis=0)}
        )

    @property
    def engine_options(self) -> dict[str, Any]:
        model, run = self.model, self.draws.run
        return distribution_options(model) | {
            "chains": run.chains,
            **run.asked,
            "target_ess": run.target_ess,
            "seed": run.seed,
        }

    @property
    def seeds(self) -> tuple[int, ...]:
        return (self.draws.run.seed,)

    def prior_table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.priors))

    @cached_property
    def variables(self) -> list[PopulationVariable]:
        """The population parameters, with leading axes (chains, draws)."""
        return informed(variables(self.draws.parameters, self.blocks))

    def labels_of(self, variable: PopulationVariable) -> list[str]:
        """What each member belongs to."""
        if variable.name == "effect_df" and len(variable.members) == 1:
            return ["all effects"]
        names = [label_text(label, len(self.names)) for label in variable.block.labels]
        return [", ".join(names[j] for j in member) for member in variable.members]

    @cached_property
    def chains(self) -> Floats:
        """(chains, draws, rows of `convergence`)"""
        return np.concatenate([variable.values for variable in self.variables], axis=-1)

    @cached_property
    def convergence(self) -> pd.DataFrame:
        """parameter, label, rhat, ess_bulk, ess_tail and converged, for each population parameter."""
        names = [(own.name, label) for own in self.variables for label in self.labels_of(own)]
        table = pd.DataFrame(names, columns=["parameter", "label"]).assign(
            rhat=diagnostics.rhat(self.chains),
            ess_bulk=diagnostics.ess_bulk(self.chains),
            ess_tail=diagnostics.ess_tail(self.chains),
        )
        enough = (table[["ess_bulk", "ess_tail"]] > self.draws.run.target_ess).all(axis=1)
        reference = (table["parameter"] == "loading") & (self.chains == 1).all(axis=(0, 1))
        return table.assign(converged=enough & (table["rhat"] < diagnostics.RHAT_LIMIT) | reference)

    def chain_diagnostics(self) -> pd.DataFrame:
        """With the Monte Carlo error of each mean, and Geweke's z in the chain where it is largest."""
        with np.errstate(invalid="ignore"):
            z = diagnostics.geweke(self.chains)
        worst = np.take_along_axis(z, np.abs(z).argmax(axis=0)[None], axis=0)[0]
        table = self.convergence.assign(mcse=diagnostics.mcse(self.chains), geweke=worst)
        return table[[*table.columns.drop("converged"), "converged"]]

    @property
    def converged(self) -> bool:
        return bool(self.convergence["converged"].all())

    def _complaint(self) -> str:
        run, table = self.draws.run, self.convergence
        failed = table[~table["converged"]].sort_values("ess_bulk")
        worst, fewest = table["rhat"].max(), table[["ess_bulk", "ess_tail"]].min(axis=None)
        figures = (
            f"The largest R-hat is {worst:.3f} (it should be under {diagnostics.RHAT_LIMIT}), and the smallest "
            f"effective sample size is {fewest:.0f} (it should be over {run.target_ess:.0f})."
        )
        advice = (
            f"The run reached its cap of {run.draws * run.thin:,} sweeps a chain. Try a smaller random part, "
            "simpler distributions or firmer priors, or raise most_sweeps."
            if run.capped
            else "Leave draws unset, to run until they do."
        )
        names = listed(failed["parameter"] + " [" + failed["label"] + "]", most=3)
        evidence = (
            f"{figures} Affected: {names}." if np.isfinite(worst) else "There are too few draws to judge."
        )
        return Unconverged(f"{NOT_CONVERGED} {evidence} {advice}")


def _stretched(level: Level, draws: Level, blocks: tuple[Indices, ...]) -> Level:
    own, drawn = (covariance(each, blocks).diagonal(axis1=-2, axis2=-1) for each in (level, draws))
    factor = np.sqrt(np.median(drawn, axis=0) / np.where(own > 0, own, 1.0))
    return Level(level.scale * np.outer(factor, factor), level.skew * factor, level.df)


def distribution_options(model: Model) -> dict[str, Any]:
    """As `sample` takes them. Only a normal outcome has residuals."""
    residuals = {"residuals": model.residuals, "tails": model.tails}
    return {"effects": model.effects} | (residuals if model.layout.residuals.blocks else {})


def informed(found: list[PopulationVariable]) -> list[PopulationVariable]:
    """Without what the data say nothing of, such as the correlation of outcomes that no visit has together."""
    return [
        PopulationVariable(name, block, values[..., kept], [members[j] for j in kept], [True] * len(kept))
        for name, block, values, members, flags in found
        if (kept := np.flatnonzero(flags).tolist())
    ]
