"""What the rows must be like for a covariance over visits, a process, or parameters by group."""

from collections.abc import Iterator

import numpy as np

from longmix.design.cleaned import Cleaned
from longmix.design.expression import Expression
from longmix.design.factors import as_labels
from longmix.design.formula import Formula
from longmix.design.records import Dataset
from longmix.design.terms import SerialTerm, group_name
from longmix.design.values import Labels
from longmix.design.visit_order import by_numbers
from longmix.errors import DataError, ModelError, listed
from longmix.io.cells import label
from longmix.io.places import in_rows
from longmix.model.visits import VISIT_STRUCTURES, VisitCovariance
from longmix.numerics.arrays import Bools, Ints

_CAUSES = (
    "A file with several parameters (PARAMCD), or with repeated or derived records (ANL01FL, DTYPE), needs its rows "
    "selected first, with where= (--where) as it is read."
)


def require_schedule(dataset: Dataset, training: bool) -> None:
    """A history is held to the same rules as the fitted rows, but need not inform every parameter."""
    formulas, panel = dataset.design.parsed, dataset.panel
    for group in _groups(formulas):
        _require_one_group(dataset, group)
    for k, formula in enumerate(formulas):
        for term in formula.right.serial:
            if term.replaces_residual:
                _require_one_row(dataset, term, np.flatnonzero(panel.observed[k]))
    if training and panel.visit is not None:
        for own in dataset.design.model.layout.residuals.covariances:
            _require_informed(dataset, own)


def require_same_groups(asked: Dataset, subjects: Ints, past: Dataset, places: Ints) -> None:
    """The rows to forecast for some `subjects` must be in the group of their visits, which lie at `places`."""
    for group in _groups(asked.design.parsed):
        groups, before = asked.groups(group), np.full(asked.panel.n_subjects, -1)
        before[subjects] = past.subject_groups(group)[places]
        expected = before[asked.panel.subject_of_row]
        if len(rows := np.flatnonzero((expected >= 0) & (groups.codes != expected))):
            raise DataError(
                f"{group_name(group)} changes within {_subjects(asked, asked.panel.subject_of_row[rows])}: their "
                f"visits have {groups.levels[expected[rows[0]]]!r}, but not "
                f"{in_rows(asked.rows[rows], groups.texts(rows))} of those to predict. The model has a covariance "
                "for each group, so it cannot carry a subject from one to another."
            )


def visit_notes(dataset: Dataset, read: dict[str, Cleaned]) -> Iterator[str]:
    """On visits that have no values, in all or in some arm. `read` has the columns before any row was left out."""
    design = dataset.design
    visits = {term.along: f for f in design.parsed for term in f.right.serial if term.over_visits}
    for visit, formula in visits.items():
        if len(visit.variables) == 1:
            (name,) = visit.variables
            used = set(_values(dataset.columns[name]))
            if empty := [level for level in _values(read[name].values) if level not in used]:
                lags = formula.right.serial[0].needs_order
                yield (
                    f"No row in use has {name} {listed(map(repr, empty), word='or')}, so the model leaves that out."
                    + " Lags count the visits that remain." * lags
                )
        yield from _one_arm_notes(dataset, formula, visit)


def schedule_warnings(dataset: Dataset) -> Iterator[str]:
    yield from _order_warnings(dataset)
    yield from dict.fromkeys(_switch_warnings(dataset))


def _switch_warnings(dataset: Dataset) -> Iterator[str]:
    """The fixed part can follow a change of arm, as in a crossover trial, so this is no error."""
    for formula in dataset.design.parsed:
        for visit in (term.along for term in formula.right.serial if term.over_visits):
            for arm in _arms(dataset, formula, visit):
                if len(pairs := _changes(dataset, arm)):
                    # A warning is saved and reported, so it names no subject.
                    yield (
                        f"{group_name(arm)} changes within a subject in {in_rows(dataset.rows[pairs[:, 1]])}. The "
                        "model takes its value at each visit. If it is a trial's arm, use the group as randomised."
                    )


def _order_warnings(dataset: Dataset) -> Iterator[str]:
    """Levels are often listed to choose a reference, with no thought of time."""
    for term in {t.along: t for f in dataset.design.parsed for t in f.right.serial if t.needs_order}.values():
        visits = dataset.design.model.layout.residuals.covariances[0].visits
        if by_numbers(visits) not in (None, visits, visits[::-1]):
            yield (
                f"{term.call.label} takes the visits in the order that their levels are listed, "
                f"{listed(map(repr, visits), most=20)}, but the labels suggest another. List them in order of time, "
                "and choose a reference with relevel()."
            )


def _groups(formulas: tuple[Formula, ...]) -> dict[Expression, None]:
    return dict.fromkeys(group for formula in formulas for group in formula.right.groups)


def _values(column: np.ndarray | Labels) -> tuple[str, ...]:
    return (column if isinstance(column, Labels) else as_labels(column[~np.isnan(column)])).levels


def _arms(dataset: Dataset, formula: Formula, visit: Expression) -> list[Expression]:
    """The factors whose effect may differ by visit."""
    pairs = (term for term in formula.right.fixed if len(term) == 2 and visit in term)
    others = (factor for term in pairs for factor in term if factor != visit)
    evaluator = dataset.design.evaluator()
    return [factor for factor in others if isinstance(evaluator.on(None, factor), Labels)]


def _one_arm_notes(dataset: Dataset, formula: Formula, visit: Expression) -> Iterator[str]:
    seen, visits = dataset.panel.observed[dataset.design.parsed.index(formula)], dataset.groups(visit)
    for arm in _arms(dataset, formula, visit):
        arms = dataset.groups(arm)
        cells = np.zeros((len(visits.levels), len(arms.levels)), dtype=bool)
        cells[visits.codes[seen], arms.codes[seen]] = True
        for level, row in zip(visits.levels, cells, strict=True):
            if row.any() and not row.all():
                absent = listed(map(repr, np.array(arms.levels, dtype=object)[~row]), word="or")
                yield (
                    f"{formula.name} has no values at visit {level!r} where {group_name(arm)} is {absent}, so no "
                    "comparison with that group can be made there."
                )


def _require_one_group(dataset: Dataset, group: Expression) -> None:
    if len(pairs := _changes(dataset, group)):
        name, subjects = group_name(group), dataset.panel.subject_of_row[pairs[:, 0]]
        raise DataError(
            f"{name} changes within {_subjects(dataset, subjects)}, as in "
            f"{in_rows(dataset.rows[pairs[0]], dataset.groups(group).texts(pairs[0]))}. A covariance by {name} needs "
            "each subject to stay in one group. Use the group as randomised or, if ids repeat across groups, give "
            "each subject their own."
        )


def _changes(dataset: Dataset, group: Expression) -> Ints:
    """(changes, 2) a subject's neighbouring rows that are in different groups."""
    codes = dataset.groups(group).codes
    rows = np.flatnonzero(dataset.panel.observed.any(axis=0) & (codes >= 0))
    changes = (np.diff(dataset.panel.subject_of_row[rows]) == 0) & (np.diff(codes[rows]) != 0)
    return np.column_stack([rows[:-1][changes], rows[1:][changes]])


def _require_one_row(dataset: Dataset, term: SerialTerm, rows: Ints) -> None:
    panel = dataset.panel
    along = panel.visit if term.over_visits else panel.time
    assert along is not None
    subject = panel.subject_of_row[rows]
    if ((np.diff(subject) > 0) | (np.diff(along[rows]) > 0)).all():
        return
    rows = rows[np.lexsort((along[rows], subject))]
    if not len(again := np.flatnonzero((np.diff(subject) == 0) & (np.diff(along[rows]) == 0))):
        return
    same = rows[(subject == subject[again[0]]) & (along[rows] == along[rows[again[0]]])]
    place = repr(dataset.groups(term.along).texts(same)[0]) if term.over_visits else f"{along[same[0]]:g}"
    other = (
        f" For real repeats, use ou({term.along.label} | {dataset.design.subject}), which adds noise to each."
    )
    raise DataError(
        f"{term.call.label} allows a subject one row at each {'visit' if term.over_visits else 'time'}, which fails "
        f"for {_subjects(dataset, subject[again])}: {term.along.label} is {place} in {in_rows(dataset.rows[same])}. "
        + _CAUSES
        + other * (not term.over_visits)
    )


def _subjects(dataset: Dataset, subjects: Ints) -> str:
    first, *others = np.unique(subjects)
    more = f" and {len(others):,} other{'s' * (len(others) > 1)}" if others else ""
    return f"subject {label(dataset.subjects[first])}{more}"


def _require_informed(dataset: Dataset, own: VisitCovariance) -> None:
    panel, formula, size = dataset.panel, dataset.design.parsed[own.outcome], len(own.visits)
    term = formula.right.serial[0]
    assert panel.visit is not None
    for g, group in enumerate(own.groups or [""]):
        rows = panel.observed[own.outcome] & (panel.group == g if own.groups else True)
        seen = np.zeros((panel.n_subjects, size), dtype=np.float32)
        seen[panel.subject_of_row[rows], panel.visit[rows]] = 1.0
        shared = seen.T @ seen > 0
        if gap := _gap(own.structure, own.visits, shared):
            simpler = VISIT_STRUCTURES[VISIT_STRUCTURES.index(own.structure) + 1 :]
            ways = [f"use {name}" for name in simpler if not _gap(name, own.visits, shared)][:1]
            ways += ["give the groups one covariance"] * bool(own.groups) + ["merge or leave out visits"]
            where = f" where {group_name(term.group)} is {group!r}" if term.group else ""
            raise ModelError(
                f"The model is not identifiable: for {formula.name}{where}, {gap}, so {term.call.label} has nothing "
                f"to estimate that from. You could {listed(ways, word='or')}."
            )


def _gap(structure: str, visits: tuple[str, ...], shared: Bools) -> str:
    """What the structure needs and no subject has, in words. `shared` marks the pairs of visits that some have."""
    own = VisitCovariance(0, structure, visits)
    empty = [repr(visit) for visit, seen in zip(visits, shared.diagonal(), strict=True) if not seen]
    if empty and own.heterogeneous:
        return f"there are no values at visit {listed(empty, word='or')}"
    if own.pattern is None:
        pairs = [
            f"{visits[j]!r} and {visits[k]!r}" for j, k in zip(*(~shared).nonzero(), strict=True) if j <= k
        ]
        return f"no subject has both of the visits {listed(pairs, word='or')}" if pairs else ""
    if not np.triu(shared, 1).any():
        return "no subject has two visits"
    exponents = np.array(own.pattern.exponents(*np.indices(shared.shape)), dtype=float)
    for place, name in enumerate(own.pattern.labels(visits)):
        # Only the product of two steps is known if every subject who has one has the other.
        if np.linalg.matrix_rank(exponents[: place + 1, shared]) <= place:
            j, k = min(np.argwhere(np.triu(exponents[place])).tolist(), key=lambda pair: pair[1] - pair[0])
            return f"no subject shows the correlation of {name}, as one with {visits[j]!r} and {visits[k]!r} would"
    return ""
