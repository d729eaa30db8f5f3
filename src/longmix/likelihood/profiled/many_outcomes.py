"""The sums of `derivatives`, for many outcomes. There the entries of R are too many to visit one by one.

For the entry (a, b), [Z, W]' S R_e S Z is the sum over f of g[f, a] h[f, b]' + g[f, b] h[f, a]'. Here f runs through a
subject's strata and random sources, h[f, b] picks that source's columns of Z and weights them by row b of S, and
g[f, a] holds the source's cross-products with [Z, W], weighted by row a. With few f, each sum over all entries is one
matrix product.
"""

import numpy as np

from longmix.likelihood.profiled.derivatives import DETERMINANT, FIXED, RESIDUAL, Sums, derivative_sums
from longmix.model.panel import owners
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.crossproducts import Batch, Stacking, assemble, gather
from longmix.subject.update import Conditional, Subjects, condition

_OVERHEAD = (
    100_000  # multiplications that a kernel does while numpy steps through one subject's small matrices
)
SHARE = 512  # subjects to a task. Fewer do not repay filling its table of slopes.


def is_quicker(subjects: Subjects, n_entries: int) -> bool:
    """By counting the multiplications for one subject. `n_entries` are R's."""
    stacking, strata = subjects.stacking, subjects.strata
    z, k = stacking.width, len(stacking.n_random)
    w = int(stacking.column[-1]) + 1 - z
    one_by_one = n_entries * z * (2 * w * w + 4 * w * z + 4 * z * z + n_entries * (w + z))
    if one_by_one < _OVERHEAD:
        return False
    f = int(np.diff(strata.starts).max()) * strata.products.shape[1]
    return _OVERHEAD + f * k * k * (w * w + 3 * z * z + 3 * f * (k * k + w + z)) < one_by_one


def factored_sums(
    subjects: Subjects, spread: Floats, precision: Floats, whiten: Floats, effects: Ints, residuals: Ints
) -> Sums:
    """The same as `derivative_sums`, given the entries of G and those of R."""
    own = derivative_sums(subjects, spread, precision, whiten, effects, np.empty((0, *precision.shape)))
    n, more = len(effects), (0, len(residuals))
    second = np.pad(own.second, ((0, 0), more, more))
    batch = gather(subjects.strata, subjects.chosen)
    given = condition(assemble(subjects.stacking, batch, precision), spread, whiten)
    root, mean, _, wz, through = Conditional(*(np.moveaxis(stack, 2, 0).copy() for stack in given))
    g, h = _factors(subjects.stacking, batch, precision)
    gz, gw = g[..., : h.shape[2]], g[..., h.shape[2] :] @ whiten.T
    misfit, outcomes, weights = gw - gz @ mean.mT, precision.shape[1], subjects.weights[:, None, None]

    def by_entry(left: Floats, right: Floats) -> Floats:
        """(entries of R, columns of left, columns of right), summed over subjects and f."""
        rows = (own.reshape(-1, outcomes * own.shape[2]) for own in (left, right))
        total = (next(rows).T @ next(rows)).reshape(outcomes, left.shape[2], outcomes, -1)
        return _at_entries(total.swapaxes(1, 2), residuals)

    def by_pair(stack: Floats) -> Floats:
        """(subjects f f, outcomes outcomes): the dot products of a stack's rows."""
        f = stack.shape[1] // outcomes
        dots = (stack @ stack.mT).reshape(-1, f, outcomes, f, outcomes)
        return dots.swapaxes(2, 3).reshape(-1, outcomes * outcomes)

    slopes = np.concatenate([own.slopes, by_entry(-weights * h @ mean.mT, gw + misfit)])
    sums = Sums(np.pad(own.traces, more), slopes, second, own.residuals)
    passed, rooted = weights * h @ through.mT, by_pair(np.sqrt(weights) * h @ root.mT)
    for part, columns in ((DETERMINANT, None), (FIXED, slice(-1)), (RESIDUAL, slice(-1, None))):
        if columns is None:
            mixed, pairs = by_entry(passed, gz @ through.mT), by_pair(gz @ root.mT).T @ rooted
        else:
            own_misfit = misfit[..., columns]
            mixed, pairs = by_entry(passed, own_misfit @ wz[:, columns]), -by_pair(own_misfit).T @ rooted
        second = sums.second[part]
        second[:n, n:] = _at_entries(mixed.transpose(1, 2, 0), effects)
        second[n:, :n] = second[:n, n:].T
        half = _at_entries(pairs.reshape((outcomes,) * 4).swapaxes(1, 2), residuals)
        second[n:, n:] = _at_entries(half.transpose(1, 2, 0), residuals)
    return sums


def _factors(stacking: Stacking, batch: Batch, precision: Floats) -> tuple[Floats, Floats]:
    """g and h, as (subjects, f outcomes, columns)."""
    column, source, starts, _, width = stacking
    lanes, n_sources = batch.pattern.shape[1], batch.products.shape[1]
    weights = precision[batch.pattern.T][:, :, None][..., owners(starts)]
    parts = weights * np.moveaxis(batch.products, 3, 0)[..., None, source]
    response, random = column == column[-1], column < width
    order = np.flatnonzero(~response)[column[~response].argsort()]
    g = np.concatenate([parts[..., order], parts[..., response].sum(axis=-1, keepdims=True)], axis=-1)
    h = weights[..., random] * (source[random] == np.arange(n_sources)[:, None, None])
    return g.reshape(lanes, -1, g.shape[-1]), h.reshape(lanes, -1, width)


def _at_entries(array: Floats, entries: Ints) -> Floats:
    """The sum of the first two axes at each entry and at its mirror image."""
    a, b = entries.T
    return ((array[a, b] + array[b, a]).T * np.where(a == b, 0.5, 1.0)).T
