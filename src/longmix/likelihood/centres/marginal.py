"""The marginal deviance with centres, for any mix of families, by two rules. Both have exact gradients."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from longmix.likelihood.centres.members import (
    Members,
    concave,
    find_modes,
    inverse_root,
    linearise,
    posterior_root,
)
from longmix.likelihood.marginal.deviance import Coordinates, Deviance, Evaluation
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.lanes import product
from longmix.numerics.threads import in_parallel
from longmix.subject.conditioning import Conditioning, StandardParameters, SubjectScores
from longmix.subject.integral import Integral
from longmix.subject.laplace import AtModes, through_cholesky
from longmix.subject.observations import Chunk
from longmix.subject.rules import Quadrature
from longmix.subject.stacks import applied, block, cholesky, invert_lower, outer, times


class WithCentres(Evaluation):
    centres: Floats  # (entries, centres) u at its mode, from which the next search begins


class Scores(NamedTuple):
    """Of each subject's log-likelihood. Subjects are the last axis."""

    loglik: Floats
    coordinates: Floats
    covariance: Floats  # the latent one; zero for the centre's effects
    centre: Floats  # in u


@dataclass(frozen=True, eq=False)
class Nested(Deviance):
    """A subject's weight is that of their centre. What belongs to a centre as a whole goes to its first subject."""

    members: Members = field(kw_only=True)
    separable = False

    def approximations(self, state: Evaluation) -> Iterator[tuple[Chunk, Integral]]:
        assert isinstance(state, WithCentres)
        values = self.values(state.coordinates)
        laplace = self.members.laplace(len(values.factor))
        yield from zip(
            self.chunks, self.integrals(values, laplace, state.centres, list(state.at_modes)), strict=True
        )

    def integrals(
        self,
        values: StandardParameters,
        rule: Quadrature,
        u: Floats,
        near: list[AtModes | None],
        root: Floats | None = None,
    ) -> list[Integral]:
        """Given u (entries, centres); or given each subject's normal prior for it. `near` is brought up to date."""
        mean = u.take(self.members.owner, 1) if root is None else u

        @np.errstate(all="ignore")
        def of_chunk(j: int) -> Integral:
            own = self.chunks[j].subjects
            prior = self.members.prior(values.factor, mean[:, own], 0.0 if root is None else root[..., own])
            return Integral(self.chunks[j], values, rule, near[j], prior)

        found = list(in_parallel(of_chunk, range(len(self.chunks))))
        near[:] = [
            own.laplace.at_modes if np.isfinite(own.loglik).all() else old
            for own, old in zip(found, near, strict=True)
        ]
        return found

    def scores(
        self, coordinates: Coordinates, integrals: list[Integral], by_mode: Floats | None = None
    ) -> Scores:
        values, u = self.values(coordinates), self.members.entries

        @np.errstate(all="ignore")
        def of_chunk(j: int) -> Scores:
            chunk = self.chunks[j]
            scores = SubjectScores.zero(values, chunk.n_subjects, self.parameterisation.scaled)
            by_mean = integrals[j].differentiate(
                scores, None if by_mode is None else by_mode[:, chunk.subjects]
            )
            scores.covariance[u] = scores.covariance[:, u] = 0.0
            return Scores(
                integrals[j].loglik,
                self._in_coordinates(coordinates, values, scores),
                scores.covariance,
                by_mean[u],
            )

        parts = zip(*in_parallel(of_chunk, range(len(self.chunks))), strict=True)
        return Scores(*(np.concatenate(own, axis=-1) for own in parts))

    def _completed(
        self,
        coordinates: Coordinates,
        scores: Scores,
        loglik: Floats,
        by_prior: Floats,
        u: Floats,
        near: list,
    ) -> Evaluation:
        """With each centre's own part of the log-likelihood, and its derivative in the covariance of u."""
        values, firsts, entries = self.values(coordinates), self.members.firsts, self.members.entries
        own = SubjectScores.zero(values, len(firsts), self.parameterisation.scaled)
        own.covariance[block(entries, entries)] = by_prior
        scores.loglik[firsts] += loglik
        scores.coordinates[:, firsts] += self._in_coordinates(coordinates, values, own)
        by_covariance = scores.covariance @ self.weights + own.covariance @ self.weights[firsts]
        found = WithCentres(
            *self.totalled(coordinates, scores.loglik, scores.coordinates, by_covariance, tuple(near), None)
        )
        found.centres = u
        return found

    def start(self, near: Evaluation | None) -> tuple[Floats, list[AtModes | None]]:
        if isinstance(near, WithCentres) and np.isfinite(near.deviance):
            return near.centres, list(near.at_modes)
        return np.zeros((len(self.members.entries), len(self.members.firsts))), [None] * len(self.chunks)


@dataclass(frozen=True, eq=False)
class JointLaplace(Nested):
    """One Laplace approximation at the joint mode of a centre's effects and its subjects'."""

    @np.errstate(all="ignore")  # a trial step may go anywhere
    def at(self, coordinates: Coordinates, near: Evaluation | None = None) -> Evaluation:
        values, members, (start, modes) = self.values(coordinates), self.members, self.start(near)
        factor, owner, last = members.own(values.factor), members.owner, list[Floats]()

        def expand(u: Floats) -> tuple[Floats, Floats]:
            parts = (
                (own.loglik, own.marginal_scores()[members.entries], members.own(own.marginal_precisions()))
                for own in self.integrals(values, self.quadrature, u, modes)
            )
            last[:] = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
            return members.totals(last[1]), members.totals(last[2])

        v = find_modes(expand, factor, start, 1e-9)
        (loglik, score, information), u = last, factor @ v
        whole = members.totals(information)
        # Given what the centre's other subjects say of u, one subject's own mode and curvature are the joint ones.
        root = posterior_root(factor, inverse_root(factor, whole.take(owner, 2) - information))
        others = product(root, root)
        integrals = self.integrals(
            values, self.quadrature, u.take(owner, 1) - applied(others, score), modes, root
        )
        # Each subject's curvature moves with u, and u with everyone's parameters.
        pull = self.scores(coordinates, integrals).centre - score
        pull += applied(times(information, others), pull)
        by_mode, total = np.zeros((len(values.factor), len(owner))), members.totals(pull)
        by_mode[members.entries] = total.take(owner, 1) - pull
        scores = self.scores(coordinates, integrals, by_mode)
        by_centre = np.zeros(scores.coordinates.shape)  # so that their spread is that between centres
        by_centre[:, members.firsts] = members.totals(scores.coordinates)
        inverse = inverse_root(factor, whole)
        spread = posterior_root(factor, inverse)
        by_prior = Conditioning(members.totals(score), whole, product(spread, spread)).by_prior(total, None)[
            1
        ]
        own = np.log(inverse.diagonal()).sum(axis=1) - np.square(v).sum(axis=0) / 2
        return self._completed(
            coordinates, scores._replace(loglik=loglik, coordinates=by_centre), own, by_prior, u, modes
        )


class Guide(NamedTuple):
    """A quadratic in u for each centre's log-likelihood. It places the nodes, and moves them with the coefficients."""

    pull: Floats  # (entries, centres) its slope at u = 0
    information: Floats
    slopes: Floats  # (entries, linear parameters, centres) of the pull
    at: Floats  # the linear parameters at which it was made


@dataclass(frozen=True, eq=False)
class NestedQuadrature(Nested):
    """Adaptive quadrature over each centre's effects, with the subjects' own quadrature at each node."""

    nodes: Floats = field(kw_only=True)  # (entries, nodes)
    log_weights: Floats = field(kw_only=True)
    guide: Guide = field(kw_only=True)
    order: Ints = field(
        kw_only=True
    )  # of the entries, the most variable first: a singular covariance is then smooth

    @np.errstate(all="ignore")
    def at(self, coordinates: Coordinates, near: Evaluation | None = None) -> Evaluation:
        values, members, guide, modes = (
            self.values(coordinates),
            self.members,
            self.guide,
            self.start(near)[1],
        )
        factor, owner, pivots = members.own(values.factor), members.owner, block(self.order, self.order)
        pull = guide.pull + (_linear(coordinates) - guide.at) @ guide.slopes
        inverse = inverse_root(factor, guide.information)
        spread = posterior_root(factor, inverse)
        covariance = product(spread, spread)
        mean, lower, root = (
            applied(covariance, pull),
            cholesky(covariance[pivots], 1e-12),
            np.empty(spread.shape),
        )
        root[self.order] = lower
        # Running means over the nodes, each weighted by what the guide misses there.
        log_total, means = np.full(len(members.firsts), -np.inf), None
        for node, log_weight in zip(self.nodes.T, self.log_weights, strict=True):
            u = mean + node @ root
            scores, bend = (
                self.scores(coordinates, self.integrals(values, self.quadrature, u, modes)),
                applied(guide.information, u),
            )
            log = log_weight + members.totals(scores.loglik) - (u * (pull - bend / 2)).sum(axis=0)
            log_total = np.logaddexp(log_total, log)
            share, missed = np.exp(log - log_total), members.totals(scores.centre) - pull + bend
            found = (*scores, u, missed, outer(missed, node[:, None]))
            shares = (*[share[owner]] * 4, *[share] * 3)
            means = [old + w * (new - old) for old, new, w in zip(means or found, found, shares, strict=True)]
        assert means is not None
        scores, (u, by_mean, by_root) = Scores(*means[:4]), means[4:]
        by_covariance = np.empty(covariance.shape)
        by_covariance[pivots] = through_cholesky(lower, invert_lower(lower), by_root[self.order])
        conditioning = Conditioning(pull - applied(guide.information, mean), guide.information, covariance)
        by_pull = mean - u + applied(covariance, by_mean)
        places = _linear_places(coordinates, len(scores.coordinates))
        scores.coordinates[places[:, None], members.firsts] += (guide.slopes * by_pull[:, None]).sum(axis=0)
        own = (
            log_total
            + np.log(inverse.diagonal()).sum(axis=1)
            + (pull * mean).sum(axis=0) / 2
            - members.totals(scores.loglik)
        )
        return self._completed(
            coordinates, scores, own, conditioning.by_prior(by_mean, by_covariance)[1], mean, modes
        )


def guide_at(deviance: Nested, state: Evaluation) -> Guide:
    """At the mode of u once the subjects' effects are integrated out by the deviance's rules."""
    coordinates, members, (start, modes) = state.coordinates, deviance.members, deviance.start(state)
    values, places = deviance.values(coordinates), _linear_places(coordinates, len(state.gradient))

    def scores_at(u: Floats) -> tuple[Floats, Floats]:
        scores = deviance.scores(coordinates, deviance.integrals(values, deviance.quadrature, u, modes))
        return scores.centre, scores.coordinates[places]

    u, *by_subject = linearise(scores_at, members, members.own(values.factor), start)
    score, information, slopes = map(members.totals, by_subject)
    information = concave(information)
    return Guide(score + applied(information, u), information, slopes, _linear(coordinates))


def _linear(coordinates: Coordinates) -> Floats:
    """The parameters that can stand in for a shift of u, as an intercept or thresholds do."""
    return np.concatenate([coordinates.coefficients, coordinates.further])


def _linear_places(coordinates: Coordinates, size: int) -> Ints:
    last = size - len(coordinates.variation)
    return np.r_[: len(coordinates.coefficients), last - len(coordinates.further) : last]
