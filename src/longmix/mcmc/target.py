"""The distribution to be sampled: the making of a chain's state, and the way back to the data's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longmix.mcmc.distributions import Distribution
from longmix.mcmc.location_shifts import effect_shifts, random_intercepts, residual_shifts, stack_shifts
from longmix.mcmc.priors import Priors
from longmix.mcmc.slots import SlotPanel, arrange_by_slot
from longmix.mcmc.state import (
    ChainState,
    LevelPrior,
    LevelState,
    LevelUnits,
    LocationShifts,
    NormalEquations,
    PredictorPrior,
    RankCrossing,
    SlotData,
    StepSizes,
    SubjectModes,
)
from longmix.model.blocks import Block, heavy, skewed
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters, flattened, unflattened
from longmix.numerics.arrays import Bools, Floats, Indices, Ints
from longmix.numerics.special import skew_means

_MOST_MODES, _BIAS_POINTS = 4, 1000


@dataclass(frozen=True, eq=False)
class TargetDistribution:
    panel: Panel
    model: Model
    blocks: list[Block]
    priors: Priors

    @property
    def visit_weights(self) -> bool:
        return heavy(self.model.residuals) and self.model.tails == "visit"

    @property
    def can_jump(self) -> bool:
        """Whether a subject's effects can have several modes, and the move between them applies."""
        return len(self.panel.y) == 1 and self.visit_weights

    @property
    def stored_products(self) -> bool:
        """Whether each subject's information is a multiple of its plain cross-products."""
        return len(self.panel.y) == 1 and not self.visit_weights

    @cached_property
    def rows(self) -> SlotPanel:
        origins = self.priors.effect_centring.sum(
            axis=0, where=~np.eye(self.model.layout.n_effects, dtype=bool)
        )
        compress = not (self.visit_weights or skewed(self.model.residuals))
        return arrange_by_slot(self.panel, origins[np.concatenate(self.model.layout.coordinates)], compress)

    def new_state(self, start: Parameters) -> ChainState:
        """A state at these parameters. Its effects are 0, and its residuals' noise is not yet computed."""
        parameters = self.vector(start)
        views = {
            b.name: view for b, view in zip(self.blocks, unflattened(parameters, self.blocks), strict=True)
        }
        coefficients, loadings = views["coefficients"], views.get("loadings", np.ones(len(self.rows.y)))
        p, q, n = len(coefficients), self.model.layout.n_effects, self.panel.n_subjects
        return ChainState(
            data=self._data,
            prior=self._predictor_prior,
            parameters=parameters,
            coefficients=coefficients,
            loadings=loadings,
            effects=self._effects.new_state(views, np.repeat(loadings, np.diff(self.rows.spans))),
            residuals=self._residuals.new_state(views, np.ones(p)),
            equations=NormalEquations(*map(np.zeros, [(q, q, n), (p, q, n), (p, p), (q, n), (p,)])),
            modes=SubjectModes(np.zeros((n, _MOST_MODES * self.can_jump, q)), np.zeros(n, dtype=np.int64)),
            crossing=RankCrossing(*map(np.zeros, [(2, q, q), (3 + p + q + q * q,), (2, _BIAS_POINTS)])),
            adaptation=np.zeros(1),
        )

    def parameters(self, vectors: Floats) -> Parameters:
        """From chains' vectors of parameters, with any leading axes. The effects are centred as in their prior."""
        coefficients, *others = unflattened(vectors, self.blocks)
        coefficients = self.rows.origin + coefficients @ self.rows.basis.T
        return Parameters.from_blocks(self.model, self.blocks, [coefficients, *others])

    def vector(self, parameters: Parameters) -> Floats:
        """The reverse of `parameters`."""
        coefficients, *others = parameters.values(self.blocks)
        coefficients = (coefficients - self.rows.origin) @ np.linalg.inv(self.rows.basis).T
        return flattened([coefficients, *others], self.blocks)

    @cached_property
    def _data(self) -> SlotData:
        rows, z_effect = self.rows, np.concatenate(self.model.layout.coordinates)
        stored = self.stored_products
        return SlotData(
            slots=rows.slots,
            y=rows.y,
            x=rows.x,
            x_first=rows.x_first,
            spans=rows.spans,
            z=rows.z,
            z_spans=np.searchsorted(rows.z_outcome, np.arange(len(rows.y) + 1)),
            z_outcome=rows.z_outcome,
            z_effect=z_effect,
            random_intercept=random_intercepts(rows, z_effect),
            zz=_products(rows, rows.z if stored else rows.z[:0]),
            xz=_products(rows, rows.x if stored else rows.z[:0]),
        )

    @cached_property
    def _predictor_prior(self) -> PredictorPrior:
        means, sds = np.array([prior.values for prior in self.priors.choices["coefficient"]]).reshape(-1, 2).T
        combinations = self.priors.centring @ self.rows.basis
        root = combinations / sds[:, None]
        mean = np.linalg.solve(combinations, means - self.priors.centring @ self.rows.origin)
        return PredictorPrior(mean, np.ascontiguousarray(root.T @ root), self.priors.units.loadings)

    @cached_property
    def _effects(self) -> "_LevelTemplate":
        layout, n, is_skewed = self.model.layout, self.panel.n_subjects, skewed(self.model.effects)
        complete, each = np.ones((1, layout.n_effects), dtype=bool), np.zeros(n, dtype=np.int64)
        shifts = effect_shifts(self.rows, self._data.z_effect) if is_skewed else []
        return _LevelTemplate(
            "effect",
            is_skewed,
            _block_of_coordinate(layout.effect_blocks),
            _units(layout.effect_blocks, complete, each, np.ones(n), np.arange(n)),
            stack_shifts(shifts, layout.n_effects, n, len(self.rows.origin)),
            _level_prior(self.priors, "effect", layout.effect_blocks),
        )

    @cached_property
    def _residuals(self) -> "_LevelTemplate":
        rows, blocks, is_skewed = self.rows, self.model.layout.residuals.blocks, skewed(self.model.residuals)
        owner = np.arange(len(rows.subject)) if self.visit_weights else rows.subject
        return _LevelTemplate(
            "residual",
            is_skewed,
            _block_of_coordinate(blocks),
            _units(blocks, rows.patterns, rows.pattern, rows.counts, owner),
            stack_shifts(
                residual_shifts(rows) if is_skewed else [], len(rows.y), len(owner), len(rows.origin)
            ),
            _level_prior(self.priors, "residual", blocks),
        )


@dataclass(frozen=True, eq=False)
class _LevelTemplate:
    """The part of a level's state that all chains share."""

    name: str
    skewed: bool
    block: Ints
    units: LevelUnits
    shifts: LocationShifts
    prior: LevelPrior

    def new_state(self, parameters: dict[str, Floats], loadings: Floats) -> LevelState:
        """A level that has no skews or no tails holds them at the normal's values."""
        scale = parameters[f"{self.name}_scale"]
        skew = parameters.get(f"{self.name}_skew", np.zeros(len(scale)))
        df = parameters.get(f"{self.name}_df", np.full(len(self.prior.df), np.inf))
        (size, units), patterns = self.units.seen.shape, len(self.units.patterns)
        step = min(3 / math.sqrt(units), 1.0)
        steps = StepSizes(
            sd=np.sqrt(np.diagonal(scale) + skew**2),
            information=np.diag(1 / np.diagonal(scale)),
            skew=np.full((2, size, 3 + size + len(self.shifts.coordinate)), step),
            scale=np.full((2, size, size), step),
            intercept=np.full((size, size + 1), step),
            tails=np.full((len(df), 2), step),
        )
        return LevelState(
            skewed=self.skewed,
            block=self.block,
            units=self.units,
            shifts=replace(self.shifts, loadings=loadings),
            prior=replace(self.prior, scale=self.prior.scale.copy()),  # the first warm-up changes it
            steps=steps,
            scale=scale,
            skew=skew,
            df=df,
            precision=np.zeros((patterns, size, size)),
            log_det=np.zeros(patterns),
            half_normals=self.units.seen * skew_means(df)[self.block, None] * self.skewed,
            noise=np.zeros((size, units)),
            weights=np.ones((len(df), units)),
        )


def _block_of_coordinate(blocks: tuple[Indices, ...]) -> Ints:
    return np.array([b for _, b in sorted((k, b) for b, block in enumerate(blocks) for k in block)])


def _units(
    blocks: tuple[Indices, ...], patterns: Bools, pattern: Ints, counts: Floats, owner: Ints
) -> LevelUnits:
    seen = np.ascontiguousarray(patterns[pattern].T, dtype=float)
    cells = np.array([np.bincount(owner, counts * seen[list(block)].sum(axis=0)) for block in blocks])
    most = int(cells.max())
    return LevelUnits(
        seen=seen,
        patterns=patterns,
        pattern=pattern,
        pattern_counts=np.bincount(pattern, counts, len(patterns)).astype(float),
        incomplete=any((patterns[:, block] != patterns[:, block[:1]]).any() for block in blocks),
        owners=np.append(np.flatnonzero(owner == 0), len(owner)).astype(np.uint64),
        cells=cells.astype(float),
        cell_counts=np.array(
            [np.bincount(own.astype(int), minlength=most + 1) for own in cells], dtype=float
        ),
    )


def _level_prior(priors: Priors, level: str, blocks: tuple[Indices, ...]) -> LevelPrior:
    scales, skews, dfs = (priors.choices[f"{level}_{kind}"] for kind in ("scale", "skew", "df"))
    sizes = {k: len(block) for block in blocks for k in block}
    return LevelPrior(
        skew=np.array([prior.values for prior in skews], dtype=float),
        scale=np.array([_scale_row(prior, sizes[k]) for k, prior in enumerate(scales)], dtype=float),
        df=np.array([(p.lower, *(1, *p.values)[-2:]) for p in (dfs[b[0]] for b in blocks)], dtype=float),
    )


def _scale_row(prior: Distribution, size: int) -> tuple[float, ...]:
    a, b = prior.values
    df, scale = {"half-t": (a, b), "inverse-wishart": (b, a), "inverse-gamma": (2 * a, 2 * b)}[prior.name]
    return df, scale, size, prior.name == "half-t"


def _products(rows: SlotPanel, columns: Floats) -> Floats:
    """(columns, random columns, subjects)"""
    sums = [np.bincount(rows.subject, column * z) for column in columns for z in rows.z]
    return np.array(sums, dtype=float).reshape(len(columns), len(rows.z), len(rows.subject_place))
