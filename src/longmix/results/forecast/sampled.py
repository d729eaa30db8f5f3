"""Forecasts by simulation: a draw of each subject's effects for each draw of the parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from longmix.design.records import FollowUp
from longmix.errors import whole
from longmix.model.families import Ordinal
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.residuals import Scaling
from longmix.model.simulate import draw_level
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.even import even_generator
from longmix.numerics.special import skew_means
from longmix.results.centres import others_of, require_centres
from longmix.results.estimate import Estimate
from longmix.results.events.effects import Lasting, Shift, survival_until_exit
from longmix.results.forecast import normal
from longmix.results.forecast.predictive import Binary, Levels, Mixture, Sampled, expected_values
from longmix.results.forecast.targets import Targets
from longmix.results.likelihood import LikelihoodEstimate

if TYPE_CHECKING:
    from longmix.subject.particles.bridges import Anchors

_RESIDUALS_PER_DRAW = 2
_LONGEST_RUN, _FEWEST_RUNS = 16, 32  # of draws that share their parameters, and so their particle filters


def has_closed_form(estimate: Estimate) -> TypeGuard[LikelihoodEstimate]:
    return not estimate.sampled and all(family.normal for family in estimate.model.families)


def has_own_mean(model: Model, k: int) -> bool:
    """Whether a subject's tail weight moves the mean of their residuals, which is part of their true level."""
    return model.tails == "subject" and model.residuals == "skew-t" and model.families[k].normal


@dataclass(frozen=True, eq=False)
class Simulation:
    """The draws that all subjects share."""

    estimate: Estimate
    size: int
    seed: int
    censored: bool = (
        False  # for subjects with a censored cell, whose level follows the variances too closely for few
    )

    @classmethod
    def of(cls, estimate: Estimate, draws: int, seed: int) -> "Simulation":
        return cls(estimate, whole("draws", draws, 100, 200_000), whole("seed", seed, 0, 2**31))

    @property
    def has_paths(self) -> bool:
        """Whether processes are drawn at the visits, along with the effects."""
        return self.estimate.sampled and bool(self.estimate.model.layout.residuals.processes)

    @cached_property
    def drawn(self) -> Parameters:
        return self.estimate.sample(self.size, np.random.default_rng(self.seed))

    @cached_property
    def parameters(self) -> Parameters:
        """Those behind the subjects' draws. Where each value costs much, runs of draws share one."""
        if self.has_paths:
            return self.drawn[np.arange(self.size) // self._run]
        few = has_closed_form(self.estimate) and not self.censored
        return normal.with_few_variances(self.drawn) if few else self.drawn

    @property
    def _run(self) -> int:
        return min(self.size // _FEWEST_RUNS, _LONGEST_RUN)

    @cached_property
    def if_censored(self) -> "Simulation":
        return replace(self, censored=True)

    @cached_property
    def residuals(self) -> Floats:
        """(outcomes, residuals per draw, draws)"""
        return self._residuals(self.parameters.residuals.df)

    @cached_property
    def unweighted_residuals(self) -> Floats:
        """The same, before a tail weight that belongs to the subject."""
        return self._residuals(np.full_like(self.parameters.residuals.df, np.inf))

    @cached_property
    def stranger(self) -> "SampledForecaster":
        """For any subject of whom nothing is known."""
        layout = self.estimate.model.layout
        rng = even_generator(self.size, 3 * layout.n_effects, self.seed + 1)
        effects = draw_level(self.parameters.effects, layout.effect_blocks, 1, rng)
        return SampledForecaster(self, None, effects.transpose(1, 0, 2), None)

    def given(self, visits: Panel, lasting: Lasting = None) -> "SampledForecaster":
        estimate, model = self.estimate, self.estimate.model
        if not (visits.observed.any() or (model.layout.residuals.terms and not estimate.sampled)):
            return self.stranger
        from longmix.subject.draws import draw_effects

        survival = survival_until_exit(estimate, lasting) if isinstance(lasting, FollowUp) else None
        centres = self._centres(visits)
        if self.has_paths:
            from longmix.subject.particles import Cohort, draw_subjects

            cohort = Cohort(visits, model, self.parameters, survival, centres)
            return SampledForecaster(self, visits, *draw_subjects(cohort, self.seed + 1, self._run))
        runs, others = (
            normal.VARIANCE_DRAWS if has_closed_form(estimate) else None,
            others_of(estimate, visits),
        )
        effects, weights = draw_effects(
            visits, model, self.parameters, self.seed + 1, runs, others, survival=survival, centres=centres
        )
        return SampledForecaster(
            self, visits, lasting.moved(effects) if isinstance(lasting, Shift) else effects, weights
        )

    def _centres(self, visits: Panel) -> Ints | None:
        """Under a posterior: each subject's place among the draws of the centres' effects, or -1."""
        if not (self.estimate.sampled and self.estimate.model.layout.centre_effects):
            return None
        if visits.peers is None:
            return np.full(visits.n_subjects, -1)
        return require_centres(self.estimate).place_of(visits.peers[visits.starts[:-1]])

    def _residuals(self, df: Floats) -> Floats:
        level, blocks = replace(self.parameters.residuals, df=df), self.estimate.model.layout.residuals.blocks
        rng = even_generator(self.size * _RESIDUALS_PER_DRAW, 3 * df.shape[-1], self.seed + 2)
        return np.ascontiguousarray(draw_level(level, blocks, _RESIDUALS_PER_DRAW, rng).T)


@dataclass(frozen=True, eq=False)
class SampledForecaster:
    simulation: Simulation
    visits: Panel | None
    effects: Floats  # (subjects, draws, effects); a single subject stands for all
    weights: Floats | None  # (subjects, draws, residual blocks) where tail weights belong to subjects
    anchors: "list[Anchors] | None" = None  # each subject's, under a posterior with processes

    def level(self, targets: Targets) -> Sampled:
        level = self.predictor(targets)
        return (
            level
            if level.family.linked
            else expected_values(level, targets.dispersion(self.simulation.parameters))
        )

    def observation(self, targets: Targets, trials: Floats | None) -> Sampled | Mixture | Binary | Levels:
        """`trials` is None unless the outcome counts successes."""
        simulation, k = self.simulation, targets.outcome
        family = simulation.estimate.model.families[k]
        level = self.level(targets) if family.linked else self.predictor(targets)
        if isinstance(family, Ordinal):
            return Levels(
                family, family.probabilities(level.draws, simulation.parameters.own(k)).mean(axis=2)
            )
        if level.family.successes and trials is None:
            return Binary(level.mean)
        if not level.family.normal:
            trials = np.ones(len(level.draws)) if trials is None else trials
            if level.family.powered:
                trials = targets.scaling.by_weight**-2
            return Mixture.of(level, targets.dispersion(simulation.parameters), trials, simulation.seed + 3)
        sd = self._sd(targets.scaling)
        if self.weights is None:
            noise = simulation.residuals[k] * sd[:, None]
        else:
            noise = simulation.unweighted_residuals[k] * (sd * self._spread(targets))[:, None]
        return Sampled(level.family, (level.draws[:, None] + noise).reshape(len(level.draws), -1))

    def predictor(self, targets: Targets) -> Sampled:
        draws = self._without_processes(targets)
        if (deviations := self._deviations(targets)) is not None:
            draws += np.tensordot([place.weight for place in targets.places], deviations, 1)
        return Sampled(self.simulation.estimate.model.families[targets.outcome], draws)

    def levels(self, targets: Targets) -> list[Floats]:
        """The true level's predictor at each of the targets' places, on the same paths."""
        each = (Targets.of(panel, targets.outcome, rows, targets.owner) for panel, rows, _ in targets.places)
        levels, deviations = list(map(self._without_processes, each)), self._deviations(targets)
        return levels if deviations is None else list(levels + deviations)

    def _deviations(self, targets: Targets) -> Floats | None:
        """(places, rows, draws): what the true level has beside the coefficients and the effects."""
        model, found = self.simulation.estimate.model, []
        if model.layout.residuals.terms:
            found.append(self._paths(targets) if self.simulation.has_paths else self._interpolated(targets))
        if self.weights is not None and has_own_mean(model, targets.outcome):
            found.append(self._own_means(targets))
        return sum(found[1:], found[0]) if found else None

    def _own_means(self, targets: Targets) -> Floats:
        """A subject whose skewed residuals are widely spread also has a higher, or lower, mean."""
        residuals, k = self.simulation.parameters.residuals, targets.outcome
        mean = residuals.skew[:, k] * (
            np.sqrt(2 / np.pi) * self._spread(targets) - skew_means(residuals.df[:, k])
        )
        return np.array([mean * self._sd(Scaling.of(panel, k, rows)) for panel, rows, _ in targets.places])

    def _paths(self, targets: Targets) -> Floats:
        from longmix.subject.particles.bridges import Anchors
        from longmix.subject.particles.series import group_of

        shared, (panel, rows, _) = self.simulation, targets.places[0]
        processes = shared.estimate.model.layout.residuals.processes
        times = np.array([place.panel.time[place.rows] for place in targets.places])  # type: ignore[index]
        paths = np.empty((*times.shape, shared.size))
        for own in _runs_of(targets.owner):
            known = self.anchors[targets.owner[own.start]] if self.anchors else Anchors.none()
            known = known._replace(group=max(known.group, group_of(panel, rows[own])))
            rng = np.random.default_rng([shared.seed + 4, targets.outcome])
            paths[:, own] = known.paths(processes, targets.outcome, shared.parameters, times[:, own], rng)
        return paths

    def _interpolated(self, targets: Targets) -> Floats:
        shared = self.simulation
        assert self.visits is not None
        return normal.draw_deviations(
            self.visits, shared.estimate.model, shared.parameters, self.effects, targets, shared.seed + 4
        )

    def _without_processes(self, targets: Targets) -> Floats:
        parameters, model, k = self.simulation.parameters, self.simulation.estimate.model, targets.outcome
        draws = targets.at_zero(parameters.coefficients)
        owner, entries = targets.owner * (len(self.effects) > 1), list(model.layout.coordinates[k])
        for rows in _runs_of(owner):
            draws[rows] += targets.random[rows] @ (
                self.effects[owner[rows.start]].T[entries] * parameters.loadings[:, k]
            )
        return draws

    def _sd(self, scaling: Scaling) -> Floats:
        """(rows, draws or 1): what weights and a formula for sigma multiply the residuals by."""
        return np.atleast_2d(scaling.sd(self.simulation.parameters.arrays)).T

    def _spread(self, targets: Targets) -> Floats:
        """(rows, draws): what the subject's tail weight multiplies their residuals by."""
        assert self.weights is not None
        block = self.simulation.estimate.model.layout.residuals.block_of(targets.outcome)
        return 1 / np.sqrt(self.weights[:, :, block][targets.owner])


def _runs_of(owner: Ints) -> list[slice]:
    return [slice(*ends) for ends in pairwise([0, *np.flatnonzero(np.diff(owner)) + 1, len(owner)])]
