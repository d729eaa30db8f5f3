"""Which coefficients, and which combinations of them, the data can estimate."""

from dataclasses import dataclass, replace

import numpy as np

from longmix.model.panel import Panel
from longmix.numerics.arrays import Bools, Floats
from longmix.numerics.qr import independent_columns


@dataclass(frozen=True, eq=False)
class Aliasing:
    """Over all coefficients, outcome by outcome. A column that earlier ones determine is not kept."""

    kept: Bools
    null: Floats  # (aliased, coefficients) changes of the coefficients that leave every fitted value as it is
    lengths: Floats  # of the columns, to judge rounding error whatever the units

    @classmethod
    def of(cls, panel: Panel) -> "Aliasing":
        triangles = [triangle[:-1, :-1] for triangle in panel.triangles]
        kept = np.concatenate([independent_columns(_centred(triangle)) for triangle in triangles])
        lengths = np.sqrt(np.concatenate([np.square(triangle).sum(axis=0) for triangle in triangles]))
        lengths[lengths == 0] = 1.0
        if kept.all():
            return cls(kept, np.empty((0, len(kept))), lengths)
        null = np.diag(1 / lengths)
        for triangle, own in zip(triangles, panel.coefficient_slices, strict=True):
            if not (keep := kept[own]).all():
                unit = triangle / lengths[own]
                weights = np.linalg.lstsq(unit[:, keep], unit[:, ~keep])[0].T
                null[own, own][np.ix_(~keep, keep)] = -weights / lengths[own][keep]
        return cls(kept, null[~kept], lengths)

    def reduce(self, panel: Panel) -> Panel:
        """The panel with only the kept columns."""
        if not len(self.null):
            return panel
        own = zip(panel.fixed, panel.coefficient_slices, strict=True)
        return replace(panel, fixed=tuple(columns[self.kept[part]] for columns, part in own))

    def estimable(self, rows: Floats) -> Bools:
        """Whether each combination of all coefficients has a value that does not depend on what was kept."""
        size = np.abs(rows / self.lengths).max(axis=1, initial=0.0)
        return (np.abs(rows @ self.null.T) <= 1e-6 * size[:, None]).all(axis=1)

    def expand(self, values: Floats) -> Floats:
        """From (..., kept coefficients) to (..., all), with NaN for the rest."""
        if not len(self.null):
            return values.astype(float, order="C")
        out = np.full((*values.shape[:-1], len(self.kept)), np.nan)
        out[..., self.kept] = values
        return out


def _centred(triangle: Floats) -> Floats:
    """Shrink what each column has in common with the first, the intercept. The same columns stay dependent,
    and the cube of a calendar year is judged by how it varies, not by its size."""
    centred = triangle.copy()
    centred[:1] *= 1e-3
    return centred
