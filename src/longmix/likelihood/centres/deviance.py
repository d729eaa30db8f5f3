"""The profiled deviance with centres: eliminate each subject's effects, and then each centre's.

U is the centre's columns of Z, and P is V^-1 without the centre's effects. With C' C their covariance given the
centre's data, V^-1 = P - P U C' C U' P. So a centre is to P what a subject is to the residual precision.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from longmix.likelihood.parameterise import Point
from longmix.likelihood.profiled import deviance as profiled
from longmix.likelihood.profiled.derivatives import DETERMINANT, FIXED, RESIDUAL, Sums, add_batch
from longmix.likelihood.profiled.patterns import complete
from longmix.model.precision import precision_changes
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.numerics.lanes import gram, minus_product, mixed, product, solve_root, transposed, weighted
from longmix.numerics.threads import in_parallel
from longmix.subject.crossproducts import Batch, assemble, gather
from longmix.subject.stacks import row_products, times
from longmix.subject.update import Conditional, condition

_BATCH_VALUES = 2**16  # in one stack


class Members(NamedTuple):
    """A batch of subjects, in order of centre."""

    subjects: Ints
    strata: Batch
    weights: Floats
    owner: Ints  # (lanes,) each one's place among the centres that count
    starts: Ints  # where each centre begins among the lanes

    @property
    def centres(self) -> slice:
        return slice(self.owner[0], self.owner[-1] + 1)

    def products(self, a: Floats, b: Floats) -> Floats:
        """a b', summed over each centre's lanes."""
        parts = (row_products(a[:, k].copy(), b[:, k].copy(), self.starts) for k in range(a.shape[1]))
        return reduce(np.add, parts, np.zeros((len(a), len(b), len(self.starts) - 1)))


@dataclass(eq=False)
class State(profiled.State):
    stack: Floats = field(kw_only=True)  # ([U, W], U, centres) [U, W]' P U


class Changes(NamedTuple):
    """How each entry of the covariance acts through the centres. The first axes are entries and centres."""

    absorbed: Floats  # (W, effects) W' V^-1 V_e P U C'
    pulled: Floats  # (W, U) W' V^-1 V_e V^-1 U, for the entries below the centre
    pushed: Floats  # (W, U) W' V^-1 U E, for the centre's own, where V_e = U E U'
    zz: Floats  # (centres, U, U) U' V^-1 U

    def along(self, directions: Floats) -> "Changes":
        absorbed, pulled, pushed = (np.tensordot(directions, own, 1) for own in self[:3])
        return Changes(absorbed, pulled, pushed, self.zz)

    def pairs(self) -> Iterator[tuple[Floats, Floats]]:
        """What the centres add to w' V^-1 V_e V^-1 V_f V^-1 w is the sum of these pairs' products."""
        yield -self.absorbed, self.absorbed
        yield self.pulled + self.pushed @ self.zz, self.pushed
        yield self.pushed, self.pulled

    def second_slopes(self) -> Floats:
        """That for each pair of the columns of X, with f = e, and summed over e."""
        return sum(np.tensordot(a[:, :, :-1], b[:, :, :-1], ((0, 1, 3), (0, 1, 3))) for a, b in self.pairs())  # type: ignore[return-value]


@dataclass(frozen=True, eq=False)
class Deviance(profiled.Deviance):
    """A subject's weight is that of their centre: it counts the whole centre that many times."""

    centre: Ints = field(kw_only=True)  # (subjects,)
    above: Bools = field(kw_only=True)  # (effects,) which are the centre's

    def at(self, point: Point) -> State:
        spread, precision, total, log_det = self._without_effects(point)
        products = total.copy()
        own, width, u = self.spread_of(spread, False), self.subjects.stacking.width, self.columns
        kept = np.concatenate([u, width + np.arange(len(products))])

        def of_batch(members: Members) -> tuple[Floats, float, Floats]:
            stack = assemble(self.subjects.stacking, members.strata, precision)
            half, taken, added = _eliminate(stack, own, members.weights)
            whole = np.add.reduceat(stack[kept[:, None], u], members.starts[:-1], axis=2)
            return taken, added, whole - members.products(half[kept], half[u])

        stack = np.zeros((len(kept), len(u), len(self.weights)))
        for members, (taken, added, sums) in zip(
            self.batches, in_parallel(of_batch, self.batches), strict=True
        ):
            products -= taken
            log_det += added
            stack[..., members.centres] += sums
        _, taken, added = _eliminate(stack, self.spread_of(spread, True), self.weights)
        state = self._profiled(point, spread, precision, total, products - taken, log_det + added)
        return State(**vars(state), stack=stack)

    def of_centres(self, state: profiled.State) -> Conditional:
        """Each centre's effects given its data."""
        assert isinstance(state, State)
        return condition(state.stack, self.spread_of(state.spread, True), state.whiten)

    def of_subjects(self, state: profiled.State, centres: Conditional, members: Members) -> Conditional:
        """Under P, for the columns of W less what their centre's effects explain: P times those is V^-1 W."""
        stack = assemble(self.subjects.stacking, members.strata, state.precision)
        given = condition(stack, self.spread_of(state.spread, False), state.whiten)
        less = self.of_columns(given, centres.mean.take(members.owner, 2))
        return given._replace(mean=given.mean - less.mean, wz=given.wz - less.wz)

    def of_columns(self, given: Conditional, combinations: Floats) -> Conditional:
        """The same, with combinations of U in place of W. They lie within Z, so W has no part in them."""
        u = self.columns
        return given._replace(
            mean=-times(combinations, given.through[u]), wz=times(combinations, given.zz[u])
        )

    def gradient_above(self, state: profiled.State) -> Floats:
        """(entries,) the gradient in the centre's entries, without the cost of any other derivative."""
        centres = self.of_centres(state)
        wz = centres.wz[None if self.reml else -1 :]
        return np.tensordot(
            self._units, centres.zz @ self.weights - np.einsum("wac,wbc->ab", wz * self.weights, wz), 2
        )

    def explained(self, state: profiled.State) -> Floats:
        """(centres, W, W) what all the effects take from each centre's whitened W' S W."""
        centres, stacking = self.of_centres(state), self.subjects.stacking
        out = np.zeros((len(state.whiten), len(state.whiten), len(self.weights)))
        for members in self.batches:
            wz = mixed(state.whiten, assemble(stacking, members.strata, state.precision)[stacking.width :])
            out[..., members.centres] += members.products(wz, self.of_subjects(state, centres, members).mean)
        return np.moveaxis(out, 2, 0)

    def changes(self, state: profiled.State) -> Changes:
        return self._derivatives(state)[1]

    def _sums(self, state: profiled.State) -> Sums:
        sums, changes = self._derivatives(state)
        for left, right in changes.pairs():
            left = left * self.weights[:, None, None]
            for part, rows in ((FIXED, slice(-1)), (RESIDUAL, slice(-1, None))):
                sums.second[part] += np.tensordot(left[:, :, rows], right[:, :, rows], ((1, 2, 3), (1, 2, 3)))
        return sums

    def _derivatives(self, state: profiled.State) -> tuple[Sums, Changes]:
        """The sums lack only what `Changes.pairs` adds."""
        centres, below, size = self.of_centres(state), self.below, len(self.columns)
        inner, stacks = self._within(state, centres)
        root, _, zz, wz, through = (np.moveaxis(own, 2, 0) for own in centres)
        count, units = len(below), self._units
        by_entry = np.zeros((count, *stacks.shape[1:]))
        by_entry[below] = stacks
        uu, wu = by_entry[:, :, :size], by_entry[:, :, size:]
        changes = Changes(wu @ root.mT, wu @ through.mT, wz @ units[:, None], zz)

        def traces(left: Floats, right: Floats) -> Floats:
            return np.tensordot(left * self.weights[:, None, None], right, ((1, 2, 3), (1, 3, 2)))

        sums = Sums(
            np.zeros(count),
            np.zeros((count, *inner.slopes.shape[1:])),
            np.zeros((3, count, count)),
            inner.residuals,
        )
        sums.traces[below], sums.slopes[below] = inner.traces, inner.slopes
        sums.second[np.ix_(np.ones(3, bool), below, below)] = inner.second
        rooted, own = root @ uu @ root.mT, units[:, None] @ zz
        mixed_traces = np.tensordot(
            np.tensordot(through @ uu @ through.mT, self.weights, (1, 0)), units, ((1, 2), (1, 2))
        )
        sums.second[DETERMINANT] += traces(rooted, rooted) + mixed_traces + mixed_traces.T + traces(own, own)
        sums.traces[:] += np.einsum("ecaa->ec", own) @ self.weights
        sums.slopes[:] += np.tensordot(changes.pushed * self.weights[:, None, None], wz, ((1, 3), (0, 2)))
        return sums, changes

    def _within(self, state: profiled.State, centres: Conditional) -> tuple[Sums, Floats]:
        """For the entries below the centre: the sums over subjects, and (entries, centres, [U, W], U) of P V_e P."""
        stacking, u, (effects, residuals) = self.subjects.stacking, self.columns, self.entries
        effects, changes = effects[self.below[: len(effects)]], precision_changes(state.precision, residuals)
        count, none = len(effects) + len(changes), np.zeros((len(centres.root), len(state.whiten)))

        def summed(members: Members, given: Conditional, whiten: Floats) -> Sums:
            slopes, tables = (
                np.zeros((count, len(whiten), len(whiten))),
                np.zeros((3, *state.precision.shape)),
            )
            sums = Sums(np.zeros(count), slopes, np.zeros((3, count, count)), tables)
            add_batch(sums, stacking, members.strata, given, members.weights, whiten, effects, changes)
            return sums

        def of_batch(members: Members) -> tuple[Sums, Floats]:
            given = self.of_subjects(state, centres, members)
            sums = summed(members, given, state.whiten)
            # The columns U C' take from log det V what the subjects' own roots do.
            roots = summed(members, self.of_columns(given, centres.root.take(members.owner, 2)), none)
            sums.traces[: len(effects)] -= np.einsum("eaa->e", roots.slopes[: len(effects)])
            sums.second[DETERMINANT] -= 2 * (roots.second[FIXED] + roots.second[RESIDUAL])
            sums.residuals[DETERMINANT] += roots.residuals[FIXED] + roots.residuals[RESIDUAL]
            both, through = np.concatenate([given.zz[u], given.wz]), given.through[u]
            stacks = [
                members.products(both[:, list({a, b})], both[: len(u), list({a, b})[::-1]])
                for a, b in effects
            ]
            for table in changes:
                stack = assemble(stacking, members.strata, table)
                zz, wz = stack[: stacking.width], mixed(state.whiten, stack[stacking.width :])
                misfit = np.concatenate([product(through, zz), minus_product(wz, given.mean, zz)])
                stacks.append(members.products(misfit, through))
            return sums, np.reshape(stacks, (count, len(both), len(u), len(members.starts) - 1))

        parts, stacks = [], np.zeros((count, len(u) + len(state.whiten), len(u), len(self.weights)))
        for members, (sums, own) in zip(self.batches, in_parallel(of_batch, self.batches), strict=True):
            parts.append(sums)
            stacks[..., members.centres] += own
        sums = Sums(*map(sum, zip(*parts, strict=True)))  # type: ignore[arg-type]
        complete(sums, stacking, self.patterns, state.precision, state.whiten, residuals, changes)
        return sums, np.moveaxis(stacks, 3, 1)

    def spread_of(self, spread: Floats, of_centre: bool) -> Floats:
        return spread[self.above].take(self.columns, 1) if of_centre else spread[~self.above]

    @cached_property
    def columns(self) -> Ints:
        """Those of Z that make up U."""
        return np.flatnonzero(self.above[self.parameterisation.latent[: self.subjects.stacking.width]])

    @cached_property
    def below(self) -> Bools:
        """(entries,) those of the subjects' effects and of the residuals."""
        return ~np.isin(self.parameterisation.entries[:, 0], self.columns)

    @cached_property
    def _units(self) -> Floats:
        """(entries, U, U): E."""
        a, b = self.parameterisation.entries.T[:, :, None] == self.columns
        return (a[:, :, None] & b[:, None] | b[:, :, None] & a[:, None]).astype(float)

    @cached_property
    def weights(self) -> Floats:
        """Of the centres that count."""
        weights = np.empty(self.batches[-1].owner[-1] + 1)
        for members in self.batches:
            weights[members.owner] = members.weights
        return weights

    @cached_property
    def batches(self) -> list[Members]:
        stacking, strata, _, chosen, weights = self.subjects
        counted = np.flatnonzero(weights)
        order = counted[np.argsort(self.centre[chosen[counted]], kind="stable")]
        owner = np.cumsum(np.diff(self.centre[chosen[order]], prepend=-1) != 0) - 1
        lanes = max(_BATCH_VALUES // (int(stacking.column[-1] + 1) * stacking.width), 256)
        batches = []
        for part in (slice(first, first + lanes) for first in range(0, len(order), lanes)):
            subjects, starts = (
                chosen[order[part]],
                np.flatnonzero(np.diff(owner[part], prepend=-1, append=-1)),
            )
            batches.append(
                Members(subjects, gather(strata, subjects), weights[order[part]], owner[part], starts)
            )
        return batches


def _eliminate(stack: Floats, spread: Floats, weights: Floats) -> tuple[Floats, Floats, float]:
    """From [Z, W]' S Z: that times C', and what the effects take from W' S W and add to log det V."""
    width = stack.shape[1]
    inner = mixed(spread, transposed(mixed(spread, stack[:width])))
    half = product(stack, solve_root(inner, spread))
    with np.errstate(all="ignore"):  # `inner` now holds the factor's reciprocal pivots
        log_det = -2 * float(weights @ np.log(inner.diagonal()).sum(axis=1))
    return half, gram(half[width:], weighted(half[width:], weights), len(half) - width), log_det
