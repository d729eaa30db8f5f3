"""The chain's own order: normal outcomes before the others, a subject's effects before a centre's, and rows in time."""

from dataclasses import dataclass, replace

import numpy as np

from longmix.model.families import FAMILIES
from longmix.model.panel import Panel
from longmix.model.random_effects import Layout
from longmix.model.residuals import Residuals
from longmix.numerics.arrays import Indices, Ints


@dataclass(frozen=True, eq=False)
class Arrangement:
    outcomes: Ints  # the model's outcome at each of the chain's places
    effects: Ints  # the same for the entries of b
    n_normal: int
    n_own: int  # the effects that are the subject's
    layout: Layout  # in the chain's numbers
    panel: Panel  # on the link scale. A subject who has only a follow-up gets one row with no value.
    rows: Ints  # the model's row behind each of those

    @property
    def own_blocks(self) -> tuple[Indices, ...]:
        return tuple(block for block in self.layout.effect_blocks if block[0] < self.n_own)

    @property
    def centre_blocks(self) -> tuple[Indices, ...]:
        """Counted from the first of the centre's effects."""
        blocks = self.layout.effect_blocks[len(self.own_blocks) :]
        return tuple(tuple(entry - self.n_own for entry in block) for block in blocks)


def arrange(panel: Panel, layout: Layout, n_subjects: int) -> Arrangement:
    normal = np.array([family.normal for family in panel.families])
    outcomes, effects = np.argsort(~normal, kind="stable"), np.argsort(layout.of_centre, kind="stable")
    blocks = sorted(layout.effect_blocks, key=lambda block: block[0] in layout.centre_effects)
    renumbered = Layout(
        layout.structure,
        _renumbered([layout.coordinates[k] for k in outcomes], effects),
        _renumbered(blocks, effects),
        Residuals(_renumbered(list(layout.residuals.blocks), outcomes)),
    )
    own, rows = on_link_scale(panel), np.arange(panel.y.shape[1])
    if not normal.all():
        fixed, random = (tuple(part[k] for k in outcomes) for part in (own.fixed, own.random))
        own = replace(own, y=own.y[outcomes], fixed=fixed, random=random)
    extra = n_subjects - panel.n_subjects
    if extra or layout.residuals.processes:
        rows = rows if panel.time is None else np.lexsort((panel.time, panel.subject_of_row))
        rows = np.pad(rows, (0, extra))
        own = own.take(rows, np.append(panel.starts, panel.starts[-1] + 1 + np.arange(extra)))
        own.y[:, panel.starts[-1] :] = np.nan
    n_own = layout.n_effects - len(layout.centre_effects)
    return Arrangement(outcomes, effects, int(normal.sum()), n_own, renumbered, own, rows)


def on_link_scale(panel: Panel) -> Panel:
    """With a predictor that would about give each value in its place, less any offset, as if all were gaussian."""
    if all(family.normal for family in panel.families):
        return panel
    y = panel.response.copy()
    for k, family in enumerate(panel.families):
        if not family.normal:
            offset = 0.0 if panel.offset is None else panel.offset[k]
            y[k] = family.rough_predictor(y[k], panel.trials_of(k)) - offset
    y[~panel.observed] = np.nan
    return replace(panel, y=y, families=(FAMILIES["gaussian"],) * len(y), offset=None, trials=None)


def _renumbered(groups: list[Indices], order: Ints) -> tuple[Indices, ...]:
    place = np.argsort(order).tolist()
    return tuple(tuple(place[member] for member in group) for group in groups)
