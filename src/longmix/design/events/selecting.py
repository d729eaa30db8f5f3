"""What a test of the visits' rows means for the table of events.

A test of what is constant within subjects chooses subjects, so those who fail it leave the hazard too. A test of
anything else chooses visits. Those whom it leaves with none stay: they may have none because their event came early.
"""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from longmix.design.events.cohort import Rows, subjects_named
from longmix.design.subjects import read_ids
from longmix.design.where import Where
from longmix.errors import DataError, LongmixWarning, listed
from longmix.io.cells import labels_of
from longmix.io.frames import Table
from longmix.numerics.arrays import Bools, Ints


def selected_events(events: pd.DataFrame, visits: pd.DataFrame, where: Where, subject: str) -> pd.DataFrame:
    """The rows of the subjects who stay. `visits` are all the rows that the test was put to."""
    ours = Rows.of(read_ids(subject, Table(visits)[subject]))
    try:
        theirs = Rows.of(read_ids(subject, Table(events)[subject]))
    except DataError as error:
        raise DataError(f"Cannot use the table of events. {error}") from None
    # For each subject in the table of events, their place among those with visits, or -1.
    place = pd.Index(list(labels_of(ours.subjects))).get_indexer(pd.Index(list(labels_of(theirs.subjects))))
    stays, changing, doubts = np.ones(len(place), bool), [], []
    kept = np.ones(len(visits), bool)
    for test in where.parts:
        kept &= (passed := test.rows(visits))
        if varying := [name for name in test.columns if not _is_constant(visits[name], ours)]:
            changing += varying * (not passed.all())
            continue
        known = passed[ours.first][place]
        others = _by_their_own_columns(test, events, theirs, known, place)
        if others is None and (unjudged := stays & (place < 0)).any():
            doubts.append((test, bool(passed.all()), unjudged))
        stays &= np.where(place >= 0, known, True if others is None else others)
    said = [
        _unjudged(test, all_passed, theirs.subjects[unjudged & stays])
        for test, all_passed, unjudged in doubts
        if (unjudged & stays).any()
    ]
    with_visits = np.isin(place, ours.owner[kept])
    said += _emptied(theirs.subjects[stays & (place >= 0) & ~with_visits], changing)
    chosen = events[np.append(stays, True)[theirs.owner]].reset_index(drop=True)
    chosen.attrs["longmix_notes"] = (f"Selected {stays.sum():,} of its {len(stays):,} subjects likewise.",)
    chosen.attrs["longmix_warnings"] = (*Table(events).warnings, *said)
    for text in said:
        warnings.warn(text, LongmixWarning, stacklevel=2)
    return chosen


def _is_constant(column: pd.Series, rows: Rows) -> bool:
    """A blank is a value, or a flag that is Y on some visits would pass for the subject's."""
    codes = pd.factorize(column)[0]
    return bool(((codes == codes[rows.first][rows.owner]) | (rows.owner < 0)).all())


def _by_their_own_columns(
    test: Where, events: pd.DataFrame, theirs: Rows, known: Bools, place: Ints
) -> Bools | None:
    """Who passes in the table of events. None unless it has the columns, with the meaning that the visits give them."""
    try:
        passed = test.rows(events)[theirs.first]
    except DataError:
        return None
    return passed if (passed == known)[place >= 0].all() else None


def _unjudged(test: Where, all_passed: bool, subjects: np.ndarray) -> str:
    """A warning where the test may not be about subjects at all, as with the one parameter of a file."""
    columns = listed(map(repr, test.columns))
    advice = f"Give that table {columns}, as in the visits, or remove from it those who do not belong."
    if not all_passed:
        raise DataError(
            f"--where chooses subjects by {columns}, which is not known for {subjects_named(subjects)} in the table "
            f"of events, as they have no visits. {advice}"
        )
    return (
        f"--where could not test {columns} for {_counted(subjects)} with no visits in the table of events. They stay "
        f"in the hazard. {advice}"
    )


def _emptied(subjects: np.ndarray, changing: list[str]) -> Iterator[str]:
    if len(subjects):
        yield (
            f"--where leaves {_counted(subjects)} with no visits. They stay in the hazard, because a test of "
            f"{listed(map(repr, dict.fromkeys(changing)))} chooses visits, not subjects. To leave them out, remove "
            "them from the table of events."
        )


def _counted(subjects: np.ndarray) -> str:
    """A warning is saved with a model, so it names nobody."""
    return f"{len(subjects):,} subject{'s' * (len(subjects) > 1)}"
