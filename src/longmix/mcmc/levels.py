"""The part of a level's state that all chains share, and the making of the rest."""

import math
from dataclasses import dataclass, replace

import numpy as np

from longmix.mcmc.distributions import Distribution
from longmix.mcmc.priors import Priors
from longmix.mcmc.state import LevelPrior, LevelState, LevelUnits, LocationShifts, StepSizes
from longmix.numerics.arrays import Bools, Floats, Indices, Ints
from longmix.numerics.special import skew_means


@dataclass(frozen=True, eq=False)
class LevelTemplate:
    skewed: bool
    blocks: tuple[Indices, ...]
    units: LevelUnits
    shifts: LocationShifts
    prior: LevelPrior

    def new_state(
        self, scale: Floats, skew: Floats | None, df: Floats | None, loadings: Floats
    ) -> LevelState:
        """A level that has no skews or no tails holds them at the normal's values."""
        skew = np.zeros(len(scale)) if skew is None else skew
        df = np.full(len(self.blocks), np.inf) if df is None else df
        pairs = sorted((k, b) for b, block in enumerate(self.blocks) for k in block)
        block = np.array([b for _, b in pairs], dtype=np.int64)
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
            block=block,
            units=self.units,
            shifts=replace(self.shifts, loadings=loadings),
            prior=replace(self.prior, scale=self.prior.scale.copy()),  # the first warm-up changes it
            steps=steps,
            scale=scale,
            skew=skew,
            df=df,
            precision=np.zeros((patterns, size, size)),
            log_det=np.zeros(patterns),
            half_normals=self.units.seen * skew_means(df)[block, None] * self.skewed,
            noise=np.zeros((size, units)),
            weights=np.ones((len(df), units)),
        )


def level_units(
    blocks: tuple[Indices, ...], patterns: Bools, pattern: Ints, counts: Floats, owner: Ints
) -> LevelUnits:
    seen = np.ascontiguousarray(patterns[pattern].T, dtype=float)
    cells = np.array([np.bincount(owner, counts * seen[list(block)].sum(axis=0)) for block in blocks])
    cells = cells.reshape(len(blocks), owner.max() + 1)
    most = int(cells.max(initial=0))
    tallies = [np.bincount(own.astype(int), minlength=most + 1) for own in cells]
    return LevelUnits(
        seen=seen,
        patterns=patterns,
        pattern=pattern,
        pattern_counts=np.bincount(pattern, counts, len(patterns)).astype(float),
        incomplete=any((patterns[:, block] != patterns[:, block[:1]]).any() for block in blocks),
        owners=np.append(np.flatnonzero(owner == 0), len(owner)).astype(np.uint64),
        cells=cells.astype(float),
        cell_counts=np.array(tallies, dtype=float).reshape(len(blocks), most + 1),
    )


def level_prior(priors: Priors, level: str, members: Ints, blocks: tuple[Indices, ...]) -> LevelPrior:
    """`members` are the model's effects, or outcomes, that the blocks count."""
    scales, skews, dfs = (
        [priors.choices[f"{level}_{kind}"][k] for k in members] for kind in ("scale", "skew", "df")
    )
    sizes = {k: len(block) for block in blocks for k in block}
    return LevelPrior(
        skew=_rows([prior.values for prior in skews], 2),
        scale=_rows([_scale_row(prior, sizes[k]) for k, prior in enumerate(scales)], 4),
        df=_rows([(p.lower, *(1, *p.values)[-2:]) for p in (dfs[b[0]] for b in blocks)], 3),
    )


def _rows(rows: list[tuple[float | None, ...]], width: int) -> Floats:
    return np.array(rows, dtype=float).reshape(-1, width)


def _scale_row(prior: Distribution, size: int) -> tuple[float, ...]:
    a, b = prior.values
    df, scale = {"half-t": (a, b), "inverse-wishart": (b, a), "inverse-gamma": (2 * a, 2 * b)}[prior.name]
    return df, scale, size, prior.name == "half-t"
