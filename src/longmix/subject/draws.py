"""Draw any subject's effects given their visits, once for each draw of the parameters. Here a lane is a draw."""

from typing import NamedTuple

import numpy as np

from longmix.model.censoring import CENSORED, Beside, censored_together
from longmix.model.events import Survival
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.model.precision import precisions
from longmix.model.random_effects import Layout
from longmix.model.residuals import whiten
from longmix.model.simulate import matrix_root
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.even import even_generator
from longmix.numerics.lanes import product, transposed
from longmix.numerics.threads import in_parallel, serial_blas
from longmix.subject.censored import blurred
from longmix.subject.crossproducts import Batch, assemble, gather
from longmix.subject.densities import BASE, FIRST, LINEAR
from longmix.subject.evidence import Evidence
from longmix.subject.gaussian import Effects
from longmix.subject.importance import resample_effects
from longmix.subject.metropolis import Proposals, draw_whitened
from longmix.subject.modes import Integrand
from longmix.subject.observations import normal_products
from longmix.subject.rival_modes import dominant_modes
from longmix.subject.stacks import applied, cholesky, identity, invert_lower

_AT_ONCE = 2**15  # values in one array, so that a subject's arrays stay in the processor's cache


class EffectDraws(NamedTuple):
    effects: Floats  # (subjects, draws, effects)
    tail_weights: Floats | None = None  # (subjects, draws, residual blocks), where they belong to the subject


def draw_effects(
    panel: Panel,
    model: Model,
    parameters: Parameters,
    seed: int,
    runs: int | None = None,
    others: Evidence | None = None,
    *,
    survival: Survival | None = None,
    centres: Ints | None = None,
) -> EffectDraws:
    """All subjects use the same random numbers, so none depends on who else is here.

    The draws of a normal model may come in equal `runs`, within which only the coefficients differ.
    `others` is what the rest of each subject's centre says. A posterior gives `centres` instead, as `log_likelihood`
    takes them. With a `survival`, the draws are given each subject's first span too.
    """
    if runs is None and not _suits_metropolis(panel, model, survival, centres):
        return EffectDraws(
            *resample_effects(panel, model, parameters, seed, survival=survival, centres=centres)
        )
    if runs is None or not all(family.normal for family in model.families):
        return EffectDraws(_by_metropolis(panel, model, parameters, seed, others))
    drawn = EffectDraws(_by_gaussian_update(panel, model, parameters, seed, runs, others))
    if panel.has_limits:
        own = np.flatnonzero(panel.censored_subjects)
        drawn.effects[own] = _by_metropolis(
            panel.take(*panel.rows_of(own)), model, parameters, seed, others[own] if others else None
        )
    return drawn


def _suits_metropolis(panel: Panel, model: Model, survival: Survival | None, centres: Ints | None) -> bool:
    """It is the quicker where the effects' density is a normal one times observation terms."""
    residuals = model.layout.residuals
    return (
        model.effects == model.residuals == "normal"
        and not panel.gaussian
        and residuals.plain
        and survival is None
        and centres is None
        and not len(censored_together(panel, residuals))
    )


def _by_gaussian_update(
    panel: Panel, model: Model, parameters: Parameters, seed: int, runs: int, others: Evidence | None
) -> Floats:
    n, effects = len(parameters.coefficients), Effects(panel, model.layout, others)
    normal = even_generator(n, model.layout.n_effects, seed).standard_normal((n, model.layout.n_effects))
    out = np.empty((panel.n_subjects, *normal.shape))
    for run in np.split(np.arange(n), np.flatnonzero(np.diff(np.arange(n) * runs // n)) + 1):
        mean, covariance, slope = effects.given(parameters[run[0]])
        change = parameters.coefficients[run] - parameters.coefficients[run[0]]
        out[:, run] = mean[:, None] + change @ slope.mT + normal[run] @ matrix_root(covariance)
    return out


def _by_metropolis(
    panel: Panel, model: Model, parameters: Parameters, seed: int, others: Evidence | None
) -> Floats:
    size, count = model.layout.n_effects, len(parameters.coefficients)
    proposals, panel = Proposals.draw(size, count, np.random.default_rng(seed)), whiten(panel)
    prior, cells = _GivenNormal(panel, model.layout, parameters), _OtherCells(panel, model.layout, parameters)
    out = np.empty((panel.n_subjects, size, count))

    def draw(i: int) -> None:
        rows = cells.rows_of(i)
        step = 64 * (1 + _AT_ONCE // (64 * max(sum(map(len, rows.values())), size * size)))
        for lanes in (slice(first, first + step) for first in range(0, count, step)):
            mean, root = prior.of(i, lanes)
            if others is not None:
                mean, root = others[i : i + 1].added_to_draws(mean, root, parameters.coefficients[lanes])
            integrand, t = cells.integrand(rows, mean, root, lanes)
            integrand = blurred(integrand) if panel.has_limits else integrand
            if any(family.powered or family.inflated for family in model.families):
                t = dominant_modes(integrand, t)[0].t
            out[i, :, lanes] = applied(root, draw_whitened(*integrand, t, *proposals, lanes.start))
            if mean is not None:
                out[i, :, lanes] += mean

    with serial_blas():
        list(in_parallel(draw, range(panel.n_subjects)))
    return out.mT


class _GivenNormal:
    """The Gaussian update of one subject under many draws."""

    def __init__(self, panel: Panel, layout: Layout, parameters: Parameters) -> None:
        self._factor = np.ascontiguousarray(matrix_root(parameters.effects.scale).T)
        self._products = products = normal_products(panel)
        if products is None:
            return
        normal = [k for k, family in enumerate(panel.families) if family.normal]
        residuals = np.ascontiguousarray(parameters.residuals.scale[:, normal][:, :, normal])
        self._table = np.concatenate([precisions(products.observed, own, 0.0)[0] for own in residuals])
        # What takes the whitened effects to the stacked ones, and [X, y] to the residuals.
        self._spread = np.vstack(
            [parameters.loadings[:, k] * self._factor[list(layout.coordinates[k])] for k in normal]
        )
        own = [-parameters.coefficients[:, panel.coefficient_slices[k]].T for k in normal]
        self._residual = np.vstack([*own, np.ones(len(residuals))])

    def of(self, subject: int, lanes: slice) -> tuple[Floats | None, Floats]:
        """The effects' mean, or None for zero, and a root of their covariance."""
        factor, products = np.ascontiguousarray(self._factor[..., lanes]), self._products
        if products is None:
            return None, factor
        own, draws = gather(products.strata, np.array([subject])), lanes.start + np.arange(factor.shape[2])
        repeated = Batch(
            own.pattern + draws * len(products.observed), own.products.repeat(len(draws), axis=3)
        )
        stack, width = assemble(products.stacking, repeated, self._table), products.stacking.width
        turned = transposed(np.ascontiguousarray(self._spread[..., lanes]))
        inner = identity(len(factor)) + product(turned, product(turned, stack[:width]))
        inverse, pull = (
            invert_lower(cholesky(inner, 0.0)),
            np.einsum("wzl,wl->zl", stack[width:], self._residual[:, lanes]),
        )
        root = product(factor, inverse)
        return applied(root, applied(inverse, applied(turned, pull))), root


class _OtherCells:
    """The values of the outcomes that are not normal, and the censored cells, under many draws."""

    def __init__(self, panel: Panel, layout: Layout, parameters: Parameters) -> None:
        self._panel, self._layout = panel, layout
        self._coefficients, self._loadings = parameters.coefficients.T.copy(), parameters.loadings.T.copy()
        self._dispersion, self._residuals = parameters.dispersion.T.copy(), parameters.residuals.scale
        self._further = [parameters.further(k) for k in range(len(panel.families))]
        self._cells = {k: panel.observed[k] for k, family in enumerate(panel.families) if not family.normal}
        self._cells |= {k: panel.censored[k] for k in panel.censored_outcomes}
        self._n_terms = FIRST + max(
            family.n_coefficients for family in (*panel.families, *[CENSORED] * panel.has_limits)
        )

    def rows_of(self, subject: int) -> dict[int, Ints]:
        rows = np.arange(*self._panel.starts[subject : subject + 2])
        return {k: rows[cells[rows]] for k, cells in self._cells.items()}

    def integrand(
        self, rows: dict[int, Ints], mean: Floats | None, root: Floats, lanes: slice
    ) -> tuple[Integrand, Floats]:
        """With a first guess at t."""
        panel, (size, _, count), cells, first = self._panel, root.shape, sum(map(len, rows.values())), 0
        z, terms = np.empty((size, cells, count)), np.empty((self._n_terms, cells, count))
        forms, t = np.empty((cells, count), dtype=np.int8), np.empty((cells, count))
        for k, own in rows.items():
            family, y, place = (
                panel.families[k],
                panel.y[k, own, None],
                slice(first, first := first + len(own)),
            )
            if family.normal:
                forms[place], t[place], terms[LINEAR, place] = CENSORED.form, 0.0, 0.0
                terms[FIRST, place] = self._place_censored(
                    k, own, mean, root, lanes, z[:, place], terms[BASE, place]
                )
                continue
            trials = 1.0 if panel.trials is None else panel.trials[k, own, None]
            further = None if (every := self._further[k]) is None else every[:, lanes]
            dispersion = family.own(self._dispersion[k, lanes], further, panel.zero_columns(k, own))
            shift, terms[LINEAR, place], coefficients = family.term(y, dispersion, trials)
            for row, coefficient in enumerate(coefficients, FIRST):
                terms[row, place] = coefficient
            forms[place], t[place] = family.forms(y), family.rough_t(y, trials, shift)
            self._place(k, own, mean, root, lanes, z[:, place], terms[BASE, place])
            if np.any(shift):
                terms[BASE, place] += shift
        flat = (z.reshape(size, -1), forms.ravel(), terms.reshape(len(terms), -1))
        return Integrand(np.arange(count + 1) * cells, np.empty(0, dtype=np.int64), *flat), t.ravel()

    def _place_censored(
        self, k: int, rows: Ints, mean: Floats | None, root: Floats, lanes: slice, z: Floats, base: Floats
    ) -> Floats:
        """The same for the t of censored cells, as in `subject.censored`. Returns their coefficients."""
        panel, beside = self._panel, Beside.of(self._panel, self._layout.residuals, k, rows)
        assert panel.sides is not None
        weights, variance, _ = beside.regression(self._residuals[lanes])
        z[:], base[:], own_z, own_base = 0.0, 0.0, np.empty(z.shape), np.empty(base.shape)
        for m, weight in zip(beside.members, weights, strict=True):
            self._place(m, rows, mean, root, lanes, own_z, own_base)
            z += weight * own_z
            base += weight * (own_base - np.nan_to_num(panel.response[m, rows, None]))
        return panel.sides[k, rows, None] / np.sqrt(variance)

    def _place(
        self, k: int, rows: Ints, mean: Floats | None, root: Floats, lanes: slice, z: Floats, base: Floats
    ) -> None:
        """Set the signed predictor's slopes in the whitened effects, and its value where they are zero."""
        panel, entries = self._panel, list(self._layout.coordinates[k])
        columns = panel.families[k].sign * panel.x[:, rows].T
        random, loadings = columns[:, panel.random[k]], self._loadings[k, lanes]
        np.matmul(random, (root[entries] * loadings).transpose(1, 0, 2), out=z)
        np.matmul(
            columns[:, panel.fixed[k]], self._coefficients[panel.coefficient_slices[k], lanes], out=base
        )
        if mean is not None:
            base += random @ (mean[entries] * loadings)
        if panel.offset is not None and not panel.families[k].normal:  # their response is less the offset
            base += panel.families[k].sign * panel.offset[k, rows, None]
