"""The data completed by one draw of every subject's effects, for checking a model.

The most likely effects are shrunk, and their residuals too small, so neither follows the fitted distribution even
where the model is right. One draw given the data follows it exactly, whatever the family and the number of visits.
"""

from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np

from longmix.model.parameters import Level, Parameters
from longmix.model.residuals import Scaling
from longmix.model.simulate import draw_level, linear_predictor, matrix_root
from longmix.model.state_space import StateSpace
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate
from longmix.results.fitted import conditional
from longmix.results.generalised import completed_response, drawn_effects, quantiles_at
from longmix.results.innovations import normal_scores
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.posterior import PosteriorEstimate

_STREAM = 0x636865636B  # apart from that of any simulation with the same seed


@dataclass(frozen=True, eq=False)
class Completion:
    estimate: Estimate
    parameters: Parameters  # those that go with the effects
    effects: Floats  # (subjects, effects)
    rng: np.random.Generator

    @classmethod
    def of(cls, estimate: Estimate, seed: int) -> "Completion":
        _ = estimate.data  # a model loaded without its rows is refused here
        rng = np.random.default_rng([seed, _STREAM])
        return cls(estimate, *_joint_draw(estimate, rng), rng)

    @cached_property
    def predictor(self) -> Floats:
        """(outcomes, rows)"""
        return linear_predictor(self.estimate.panel, self.estimate.model, self.parameters, self.effects)

    @cached_property
    def response(self) -> Floats:
        """The panel's, with a draw in place of each limit."""
        panel = self.estimate.panel
        if not self.estimate.sampled:
            return completed_response(panel, self.estimate.model, self.parameters, self.predictor, self.rng)
        response = panel.response.copy()
        for k in panel.censored_outcomes:
            response[k, panel.censored[k]] += self._beyond_limits(k)
        return response

    @cached_property
    def innovations(self) -> Floats:
        """(outcomes, rows): each value less what the effects and the earlier values predict, over its SD."""
        panel, found = self.estimate.panel, np.full(self.predictor.shape, np.nan)
        normal = np.array([family.normal for family in panel.families])
        space = StateSpace.of(self.estimate.model.layout.residuals, panel, panel.observed & normal[:, None])
        gaps = self._gaps[space.outcome, space.row, None]
        found[space.outcome, space.row] = space.whiten(self.parameters.arrays, gaps)[:, 0]
        return found

    def residuals(self, k: int) -> Floats:
        """(rows,) on the link scale, at one spread, for a normal family. For the others, quantile residuals.

        Where visits are correlated, the innovations, as normal scores.
        """
        panel, model = self.estimate.panel, self.estimate.model
        if not model.families[k].normal:
            return quantiles_at(panel, k, self.predictor[k], panel.own(self.parameters, k), self.rng)
        if not model.layout.residuals.terms:
            gaps = self._gaps[k] + (self.response[k] - panel.response[k])
            return gaps / Scaling.of(panel, k).sd(self.parameters.arrays)
        if model.residuals == "normal" and not panel.has_limits:
            return self.innovations[k]
        return normal_scores(panel, model, self.parameters, k, self._gaps[k], self.rng)

    @cached_property
    def _gaps(self) -> Floats:
        """The normal outcomes' values, or limits, less their predictors."""
        panel = self.estimate.panel
        return panel.response - self.predictor + (0.0 if panel.offset is None else panel.offset)

    def _beyond_limits(self, k: int) -> Floats:
        """How far beyond its limit each censored value is drawn, from the outcome's own residuals."""
        panel, rows = self.estimate.panel, np.flatnonzero(self.estimate.panel.censored[k])
        assert panel.sides is not None
        drawn = sorted_draws(self.parameters.residuals, k, self.rng)
        sides, sd = panel.sides[k, rows], Scaling.of(panel, k, rows).sd(self.parameters.arrays)
        edge = drawn.searchsorted(limits := self._gaps[k, rows] / sd)
        places = edge + self.rng.random(len(rows)) * (len(drawn) * (sides > 0) - edge)
        return sd * sides * np.maximum(sides * (drawn.take(places.astype(int), mode="clip") - limits), 0.0)


def sorted_draws(level: Level, j: int, rng: np.random.Generator) -> Floats:
    """Enough of one coordinate of a level to stand for its distribution."""
    own = Level(level.scale[j, j].reshape(1, 1), level.skew[[j]], level.df[[j]])
    return np.sort(draw_level(own, [(0,)], 100_000, rng)[:, 0])


@singledispatch
def _joint_draw(estimate: Estimate, rng: np.random.Generator) -> tuple[Parameters, Floats]:
    """Parameters, and all the subjects' effects given them."""
    raise NotImplementedError


@_joint_draw.register
def _from_the_chains(estimate: PosteriorEstimate, rng: np.random.Generator) -> tuple[Parameters, Floats]:
    latents = estimate.latents
    j = rng.integers(len(latents.kept))
    return estimate.with_latents.parameters[tuple(latents.kept[j])], latents.effects[j]


@_joint_draw.register
def _at_the_maximum(estimate: LikelihoodEstimate, rng: np.random.Generator) -> tuple[Parameters, Floats]:
    return estimate.point, (_normal_effects if estimate.panel.gaussian else drawn_effects)(estimate, rng)


def _normal_effects(estimate: LikelihoodEstimate, rng: np.random.Generator) -> Floats:
    mean, covariance, _ = conditional(estimate, estimate.point)
    return mean + np.einsum("si,sij->sj", rng.standard_normal(mean.shape), matrix_root(covariance))
