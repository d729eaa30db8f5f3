"""A chain's room for those who had an event before they could enter, and what happens when it runs out."""

from dataclasses import replace

import numpy as np

from longmix.errors import ModelError
from longmix.mcmc.moves.terms import Terms
from longmix.mcmc.moves.unseen import Unseen
from longmix.mcmc.target import TargetDistribution

_MOST_FOR_EACH, _MOST = 30, 200_000  # places for each subject; and in all, unless there are more subjects


class OutOfRoom(Exception):
    """A sweep left some of the unseen out, so the run must start again."""

    def __init__(self, needed: int) -> None:
        self.needed = needed


def with_more_room(target: TargetDistribution, needed: int) -> TargetDistribution:
    if needed >= (most := _most(target)):
        raise ModelError(
            f"By this model, over {most:,} people may have had an event before they could enter, beside the "
            f"{target.n_seen:,} who were seen. That is too many to sample. Count time from a later origin, such as "
            "the first entry, or use fit."
        )
    # The counting stops at `most`, and that must show as a shortage.
    return replace(target, room=min(2 * needed + target.room, most - 1))


def new_unseen(target: TargetDistribution, terms: Terms) -> Unseen:
    assert target.survival is not None
    hazards, (starts, _, weight), cells = target.survival.hazards, target.survival.nodes, terms.cells
    starts, later = starts[target.n_seen :], slice(starts[target.n_seen], None)
    x, z = (np.zeros((len(hazards), len(own), len(weight[later]))) for own in (cells.x, cells.z))
    room = np.zeros((target.room, len(hazards), np.diff(starts).max()), dtype=np.int64)
    for c, hazard in enumerate(hazards):
        x[c, : len(hazard.x)], z[c, : len(hazard.z)] = hazard.x[:, later], hazard.z[:, later]
        m = len(cells.subjects) - len(hazards) + c
        slots = cells.slots[cells.slot_spans[m] :][: room.shape[2]].astype(np.int64)
        lanes = np.argsort(cells.subjects[m])[target.rows.subject_place[target.n_seen :]]
        room[:, c] = cells.spans[m] + slots + lanes[:, None]
    return Unseen(
        terms=terms,
        starts=starts - starts[0],
        weight=weight[later].copy(),
        x=x,
        z=z,
        places=target.rows.subject_place.astype(np.int64),
        cells=room,
        most=_most(target),
        lacking=np.zeros(1, dtype=np.int64),
    )


def _most(target: TargetDistribution) -> int:
    return min(1000 + _MOST_FOR_EACH * target.n_seen, max(_MOST, target.n_seen))
