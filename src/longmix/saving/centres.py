"""What a saved model or a report keeps of each centre. A centre's effect is an average over its subjects."""

from dataclasses import replace

import numpy as np

from longmix.model.panel import Panel
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.centres import KnownCentres, require_centres
from longmix.results.estimate import Problem
from longmix.saving.archive import Archive, Arrays, require
from longmix.saving.disclosure import FEW, determined
from longmix.subject.evidence import Evidence


def shareable(problem: Problem) -> KnownCentres | None:
    """Without the centres that few subjects determine, and without any centre's own mix of patients."""
    if (known := problem.known_centres) is None or problem.dataset is None:
        return known
    evidence, panel = known.whole, problem.panel
    (own, rows, exact), centre = _parts(problem), panel.centre_of_subject[panel.subject_of_row]
    # The slope is the information times the centre's own regression of X on its random columns.
    pooled = np.linalg.pinv(evidence.information.sum(axis=0)) @ evidence.slope.sum(axis=0)
    slope = np.where(np.concatenate(exact), evidence.slope, evidence.information @ pooled)
    blurred = Evidence.of(evidence.entries, evidence.at, evidence.information, evidence.pull(), slope)
    hidden = np.array([_rests_on_few(panel, own, part) > 0 for part in rows])
    # The effects sum to zero against those exact columns, so the hidden centres must also hide each other.
    sums = [columns[kept] for columns, kept in zip(panel.fixed, exact, strict=True)]

    def solvable(chosen: Bools) -> int:
        return _rests_on_few(panel, sums, np.flatnonzero(chosen[centre]))

    # The centres' covariance gives an equation for each of its entries, which the hidden effects must outnumber too.
    size = len(problem.model.layout.centre_effects)

    def spare(chosen: Bools) -> int:
        parts = (
            panel.x[np.ix_(own, chosen[centre] & seen)]
            for own, seen in zip(sums, panel.observed, strict=True)
        )
        each = [int(np.linalg.matrix_rank(part)) for part in parts if part.size]
        ranks = max(each, default=0) if problem.model.layout.common else sum(each)
        return size * int(np.count_nonzero(chosen)) - ranks - size * (size + 1) // 2

    by_size = [own for own in np.argsort(known.sizes, kind="stable") if known.sizes[own]]
    places, left = np.arange(len(hidden)), solvable(hidden)
    for other in by_size:
        if left and (fewer := solvable(more := hidden | (places == other))) < left:
            hidden, left = more, fewer
    free = spare(hidden) if hidden.any() else 1
    for other in by_size:
        if free < 1 and (freer := spare(more := hidden | (places == other))) > free and not solvable(more):
            hidden, free = more, freer
    shown = ~hidden & (known.sizes > 0) & (left == 0) & (free > 0)
    return replace(known, whole=blurred).chosen(np.flatnonzero(shown))


def without_mix(problem: Problem, coefficients: Floats, effects: Floats) -> Floats:
    """Draws of the centres' effects, as if each had the whole cohort's mix of patients.

    An effect falls as a coefficient rises by the centre's mean of that column, which would count a rare trait there.
    """
    panel, exact = problem.panel, _parts(problem)[2]
    drawn, of_patients = np.concatenate(coefficients), ~np.concatenate(exact)
    drawn = drawn - drawn.mean(axis=0)
    for k, (kept, span) in enumerate(zip(exact, panel.coefficient_slices, strict=True)):
        x, own = panel.x[panel.fixed[k]][:, panel.observed[k]].T, drawn[:, span]
        own[:, kept] += own[:, ~kept] @ np.linalg.lstsq(x[:, kept], x[:, ~kept])[0].T
    drawn /= np.linalg.norm(drawn, axis=0).clip(1e-300)
    slopes = np.linalg.lstsq(drawn, effects.reshape(len(drawn), -1))[0]
    return effects - (drawn[:, of_patients] @ slopes[of_patients]).reshape(effects.shape)


def centre_arrays(known: KnownCentres) -> Arrays:
    return {"centres/sizes": known.sizes, "centres/evidence": known.whole.table}


def read_centres(names: np.ndarray, archive: Archive, problem: Problem, point: Parameters) -> KnownCentres:
    entries, sizes = problem.model.layout.centre_effects, archive.array("centres/sizes", "i", names.shape)
    table = archive.numbers(
        "centres/evidence", len(names), len(entries), len(entries) + 1 + len(point.coefficients)
    )
    evidence = Evidence(entries, point.coefficients, table)
    size = np.abs(evidence.information).max(initial=0.0)
    fitting = len(set(names.tolist())) == len(names) <= problem.usage.centres and (sizes > 0).all()
    require(
        fitting and (np.linalg.eigvalsh(evidence.information) >= -1e-9 * size).all(),
        "its centres are inconsistent",
    )
    return KnownCentres(names, sizes, evidence)


def _parts(problem: Problem) -> tuple[list[Ints], list[Ints], list[Bools]]:
    """Each outcome's random columns of centres, each centre's rows, and which fixed columns follow from those."""
    panel, layout = problem.panel, problem.model.layout
    own = [
        columns[layout.of_centre[list(entries)]]
        for columns, entries in zip(panel.random, layout.coordinates, strict=True)
    ]
    rows = np.split(
        np.argsort(centre := panel.centre_of_subject[panel.subject_of_row], kind="stable"),
        np.bincount(centre, minlength=len(require_centres(problem).names)).cumsum()[:-1],
    )
    return own, rows, [_within_span(panel, *columns, rows) for columns in zip(panel.fixed, own, strict=True)]


def _within_span(panel: Panel, fixed: Ints, random: Ints, rows: list[Ints]) -> Bools:
    """The fixed columns that, in every centre, follow from its random ones: they describe centres, not patients."""
    found = np.full(len(fixed), len(random) > 0)
    for part in (own for own in rows if found.any() and len(own)):
        x, z = (panel.x[columns[:, None], part].T for columns in (fixed, random))
        found &= np.linalg.norm(x - z @ np.linalg.lstsq(z, x)[0], axis=0) <= 1e-8 * np.linalg.norm(x, axis=0)
    return found


def _rests_on_few(panel: Panel, columns: list[Ints], rows: Ints) -> int:
    """How many combinations of each outcome's columns, in these rows, few subjects determine."""
    count = 0
    for own, seen in zip(columns, panel.observed, strict=True):
        if len(own) and len(part := rows[seen[rows]]):
            x, subject = (
                panel.x[own[:, None], part],
                np.unique(panel.subject_of_row[part], return_inverse=True)[1],
            )
            count += (
                int(np.linalg.matrix_rank(x)) if subject.max() < FEW else len(determined(list(x), subject))
            )
    return count
