"""From a cohort and draws of the parameters to the arrays that the kernels read, one subject at a time."""

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from longmix.model.parameters import Parameters
from longmix.model.residuals import Scaling
from longmix.model.skew_t import centre
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.densities import BASE, FIRST
from longmix.subject.importance.cells import Cells, PanelTerms
from longmix.subject.importance.patterns import lane_parameters, lanes_last, limit_guide, limit_rows
from longmix.subject.importance.records import FurtherTerms, LaneParameters, Limits, SubjectTerms
from longmix.subject.lane_observations import Observations
from longmix.subject.lane_terms import LaneTerms

_MOST_REPEATS = 8


class CensoredGuides(NamedTuple):
    """For each of a subject's censored cells: were the residuals normal, its probability would be Phi(t)."""

    block: Ints  # (censored cells,)
    term: Ints  # (censored cells,) among those of `Limits`
    weights: list[Floats]  # for each, (size, lanes): t is these times the term's x


_UNCENSORED = CensoredGuides(np.arange(0), np.arange(0), [])


class Subject(NamedTuple):
    terms: SubjectTerms
    lanes: LaneParameters
    further: FurtherTerms | None = None
    censored: CensoredGuides = _UNCENSORED
    log_jacobian: Floats | float = 0.0  # (lanes,) of what scales their residuals

    @property
    def arguments(self) -> tuple[SubjectTerms, LaneParameters, FurtherTerms | None]:
        """As the kernels take them."""
        return self.terms, self.lanes, self.further

    @property
    def size(self) -> int:
        """How many coordinates their integral has."""
        return self.terms.z.shape[1] + len(self.lanes.heavy)

    @property
    def blocks(self) -> Ints:
        """That of each term, and then of each censored cell."""
        return np.concatenate((self.terms.block, self.censored.block))

    @property
    def sizes(self) -> Ints:
        """How many measured cells each of those has."""
        return np.concatenate((np.diff(self.terms.starts), 0 * self.censored.block))

    @property
    def work(self) -> int:
        """That of one point, in terms."""
        work = len(self.terms.pattern) * self.terms.repeats
        if self.further is None:
            return work
        observed, limits = self.further
        return work + len(observed.z) // 2 + len(limits.terms.pattern) * limits.terms.repeats


class TermsAtDraws:
    """A cohort under some draws of the parameters, which have one leading axis."""

    def __init__(self, cohort: PanelTerms, parameters: Parameters) -> None:
        ones, patterns = np.ones(len(parameters.coefficients)), cohort.limited.patterns
        centres = centre(parameters.effects), centre(parameters.residuals)
        self.multipliers = lanes_last(np.column_stack([ones, parameters.coefficients, *centres]))
        self.cohort, self.parameters, self.lanes = cohort, parameters, lane_parameters(cohort, parameters)
        self._draws = np.arange(len(ones))  # that the lanes hold
        self._observations = Observations(cohort.panel, cohort.model, parameters, cohort.survival)
        self._scaled = cohort.panel.weights is not None or bool(cohort.model.layout.residuals.spreads)
        self._guides = [limit_guide(own, parameters) for own in patterns]
        tables = [np.empty((0, len(ones))), *(limit_rows(cohort, own, parameters) for own in patterns)]
        self._table = np.vstack(tables)
        self._patterns = (
            np.cumsum([len(own) for own in tables]),
            np.array([len(own.measured) for own in patterns], dtype=np.int64),
            np.array([cohort.depth(own) for own in patterns], dtype=np.int64),
        )

    def take(self, chosen: Ints) -> "TermsAtDraws":
        """These lanes, which may repeat."""
        given = copy(self)
        given.multipliers, given._draws = self.multipliers.take(chosen, -1), self._draws[chosen]
        given._table, given._guides = (
            self._table.take(chosen, -1),
            [own.take(chosen, -1) for own in self._guides],
        )
        own = {name: a.take(chosen, -1) for name, a in self.lanes._asdict().items() if a.ndim > 1}
        given.lanes = self.lanes._replace(**own)
        return given

    def known_effects(self, subject: int) -> Floats | None:
        """(the centre's effects, lanes), if the subject's centre is known."""
        if (place := self.cohort.centres[subject]) < 0:
            return None
        return self.parameters.others["centre_effects"][self._draws, place].T

    def subject(self, subject: int) -> Subject:
        cohort, lanes = self.cohort, self.lanes
        terms, log_jacobian = self._terms(cohort.measured, subject), 0.0
        if not (integrated := cohort.integrated[subject]).all():
            left_out = [
                g for g, block in enumerate(cohort.model.layout.effect_blocks) if not integrated[block[0]]
            ]
            lanes = lanes._replace(heavy=np.setdiff1d(lanes.heavy, np.array(left_out, dtype=np.int64)))
        if cohort.plain and not self._scaled:
            return Subject(terms, lanes)
        limited = self._terms(cohort.limited, subject)
        if self._scaled:
            sds = [self._sds(own, subject) for own in (cohort.measured, cohort.limited)]
            members, log_jacobian = np.append(terms.member, limited.member), -np.log(sds[0]).sum(axis=0)
            lanes = lanes._replace(
                loading=lanes.loading[members] / np.vstack(sds), core_mean=lanes.core_mean[members]
            )
            terms, limited = self._divided(terms, sds[0], 0), self._divided(limited, sds[1], len(sds[0]))
        observed = self._observed(subject)
        if not (len(observed.z) or len(limited.block)):
            return Subject(terms, lanes, log_jacobian=log_jacobian)
        limits = Limits(self._with_repeats(limited), *self._patterns, self._table)
        return Subject(terms, lanes, FurtherTerms(observed, limits), self._censored(limited), log_jacobian)

    def _terms(self, cells: Cells, subject: int) -> SubjectTerms:
        cohort, (terms, own) = self.cohort, cells.of(subject)
        starts, block = cells.starts[terms.start : terms.stop + 1] - own.start, cells.block[terms]
        sizes, member, z = starts[1:] - starts[:-1], cells.member[own], cells.z[own]
        residual = cells.columns[own] @ self.multipliers
        if (known := self.known_effects(subject)) is not None:
            residual -= self.lanes.loading[member] * (z[:, cohort.model.layout.of_centre] @ known)
        counts = np.bincount(block, sizes, len(cohort.blocks)).astype(float)
        # The errors of the estimated terms add up, so a subject with more of them needs each to be finer.
        repeats = min(max(math.isqrt(np.count_nonzero(sizes > 1) // 2), 1), _MOST_REPEATS)
        z = z.compress(cohort.integrated[subject], axis=1)
        return SubjectTerms(starts, cells.pattern[terms], block, member, z, residual, counts, repeats)

    def _with_repeats(self, limited: SubjectTerms) -> SubjectTerms:
        estimated = np.count_nonzero(self._patterns[2][limited.pattern] > 1)
        return limited._replace(repeats=min(1 + math.isqrt(4 * int(estimated)), 2 * _MOST_REPEATS))

    def _sds(self, cells: Cells, subject: int) -> Floats:
        """(cells, lanes) what multiplies each residual."""
        own, layout, values = cells.of(subject)[1], self.cohort.model.layout, self.parameters.arrays
        sds = np.ones((own.stop - own.start, len(self._draws)))
        for k in layout.residuals.outcomes:
            chosen = cells.member[own] == layout.n_effects + k
            found = Scaling.of(self.cohort.panel, k, cells.row[own][chosen]).sd(values)
            sds[chosen] = found[:, None] if found.ndim == 1 else found[self._draws].T
        return sds

    def _divided(self, terms: SubjectTerms, sds: Floats, first: int) -> SubjectTerms:
        """Each cell becomes a member of its own, numbered from `first`."""
        centres = self.multipliers[-len(self.lanes.loading) :][terms.member]
        return terms._replace(
            member=first + np.arange(len(sds)), residual=(terms.residual - centres) / sds + centres
        )

    def _observed(self, subject: int) -> LaneTerms:
        """In the effects that are integrated."""
        integrated, n = self.cohort.integrated[subject], len(self._draws)
        if (own := self._observations.of(subject, self._draws)) is None:
            shapes = (0, FIRST + 1, n), (0, 0), (0, int(integrated.sum()), n), (n,), (0, n)
            return LaneTerms(np.zeros((0, n), dtype=np.int8), *(np.zeros(shape) for shape in shapes))
        if (known := self.known_effects(subject)) is not None:
            own.terms[:, BASE] += own.z @ (own.projection[:, self.cohort.model.layout.of_centre] * known).sum(
                axis=1
            )
        return own._replace(projection=own.projection.compress(integrated, axis=1))

    def _censored(self, limited: SubjectTerms) -> CensoredGuides:
        guides = [self._guides[pattern] for pattern in limited.pattern]
        term = np.repeat(np.arange(len(guides)), [len(own) for own in guides])
        return CensoredGuides(limited.block[term], term, [weights for own in guides for weights in own])
