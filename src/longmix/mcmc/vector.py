"""A chain's parameters as one vector, in the pieces that its moves take."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longmix.mcmc.arrangement import Arrangement
from longmix.model.blocks import Block, Dispersion
from longmix.model.events import block_names
from longmix.model.parameters import Model, further_name, unflattened
from longmix.numerics.arrays import Bools, Floats, Ints

_NONE = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Vector:
    """Each piece holds its numbers' places among the blocks' values side by side, or -1 for a number of no block."""

    pieces: dict[str, Ints]
    logged: Bools  # by those places: whether the chain holds the logarithm

    @classmethod
    def of(cls, model: Model, blocks: list[Block], order: Arrangement, n_centres: int) -> "Vector":
        logged = np.concatenate([np.full(math.prod(block.shape), is_logged(block)) for block in blocks])
        numbers = unflattened(np.arange(len(logged), dtype=float), blocks)
        places = {block.name: own.astype(np.int64) for block, own in zip(blocks, numbers, strict=True)}
        return cls(_pieces(model, blocks, order, n_centres, places), logged)

    @cached_property
    def places(self) -> Ints:
        return np.concatenate([own.ravel() for own in self.pieces.values()])

    def views(self, vectors: Floats) -> dict[str, Floats]:
        ends, lead = np.cumsum([own.size for own in self.pieces.values()]), vectors.shape[:-1]
        parts = zip(self.pieces.items(), np.split(vectors, ends, axis=-1), strict=False)
        return {name: part.reshape(*lead, *own.shape) for (name, own), part in parts}

    def from_blocks(self, numbers: Floats) -> Floats:
        free = np.log(numbers, out=numbers.copy(), where=self.logged)
        return np.where(self.places >= 0, free.take(self.places, axis=-1), 0.0)

    def to_blocks(self, vectors: Floats) -> Floats:
        free, (own,) = np.zeros((*vectors.shape[:-1], len(self.logged))), (self.places >= 0).nonzero()
        free[..., self.places[own]] = vectors[..., own]
        return np.exp(free, out=free, where=self.logged)


def is_logged(block: Block) -> bool:
    return block.kind == "dispersion" or block.level == "process"


def _pieces(
    model: Model, blocks: list[Block], order: Arrangement, n_centres: int, places: dict[str, Ints]
) -> dict[str, Ints]:
    """The subjects' skews end with a zero for each of the centre's effects: their copies of those have none."""
    own, centre = np.split(order.effects, [order.n_own])
    layout, normal = model.layout, order.outcomes[: order.n_normal]
    found = {"coefficients": places["coefficients"], "effect_scale": places["effect_scale"][np.ix_(own, own)]}
    if "effect_skew" in places:
        found["effect_skew"] = np.append(places["effect_skew"][own], np.full(len(centre), -1))
        found["centre_skew"] = places["effect_skew"][centre]
    if "effect_df" in places:
        of_centre = [block[0] in layout.centre_effects for block in layout.effect_blocks]
        found["effect_df"] = places["effect_df"][np.argsort(of_centre, kind="stable")]
    if "loadings" in places:
        found["loadings"] = places["loadings"][order.outcomes]
    found["residual_scale"] = places.get("residual_scale", _NONE.reshape(0, 0))[np.ix_(normal, normal)]
    if "residual_skew" in places:
        found["residual_skew"] = places["residual_skew"][normal]
    if "residual_df" in places:
        found["residual_df"] = places["residual_df"]
    processes, spreads = layout.residuals.processes, sorted(layout.residuals.spreads, key=lambda s: s.outcome)
    groups = max([1, *(len(own.groups) for own in processes)])  # a process with none has a copy for each
    named = {
        "processes": [np.resize(places[name], groups) for own in processes for name in own.names],
        "spreads": [places[own.names[0]] for own in spreads],
    }
    of_terms = _of_terms(model, blocks, order, places)
    return found | {
        "centre_scale": places["effect_scale"][np.ix_(centre, centre)],
        **{piece: np.concatenate([_NONE, *own]) for piece, own in named.items()},
        "terms": np.concatenate([_NONE, *of_terms]),
        "centre_effects": np.full((len(centre), n_centres), -1),
        "log_density": np.full(int(bool(of_terms)), -1),
    }


def _of_terms(model: Model, blocks: list[Block], order: Arrangement, places: dict[str, Ints]) -> list[Ints]:
    """The own parameters of each outcome that is not normal, and then of each event."""
    dispersed = [k for block in blocks if isinstance(block, Dispersion) for k in block.kinds]
    found = [
        places["dispersion"][[dispersed.index(k)]]
        if k in dispersed
        else places.get(further_name(model.families[k], k), _NONE)
        for k in order.outcomes[order.n_normal :].tolist()
    ]
    return found + [
        np.concatenate([places[name] for name in block_names(c)]) for c in range(len(model.events))
    ]
