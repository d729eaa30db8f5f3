"""Finding the visits that each subject's forecast rests on: their history, or else their rows in the fit."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.records import Dataset
from longmix.design.schedule import require_same_groups
from longmix.errors import DataError, LongmixWarning, listed
from longmix.io.cells import label, labels_of
from longmix.io.places import in_rows
from longmix.model.panel import Panel
from longmix.numerics.arrays import Bools, Floats, Ints
from longmix.results.centres import require_centres
from longmix.results.estimate import Estimate
from longmix.results.events.effects import Lasting, lasting_of
from longmix.results.forecast.targets import Targets


@dataclass(frozen=True, eq=False)
class Known:
    """Some of the subjects asked about, and where their visits are."""

    subjects: Ints  # positions among those asked about
    panel: Panel  # with the estimable columns
    places: Ints  # the same subjects' positions in `panel`
    extrapolated: Bools  # whether any of their visits has a covariate outside the fitted range
    lasting: Lasting = None

    @classmethod
    def of(
        cls, estimate: Estimate, dataset: Dataset, subjects: Ints, places: Ints, asked: Dataset | None = None
    ) -> "Known":
        panel, used = dataset.panel, dataset.panel.observed.any(axis=0)
        if (empty := np.bincount(panel.subject_of_row, used)[places] == 0).any():
            raise DataError(
                f"The history has no usable value for {subjects_in_words(dataset.subjects[places[empty]])}."
            )
        outside = np.bincount(panel.subject_of_row, used & dataset.extrapolated)[places] > 0
        if estimate.known_centres is not None:
            peers = _peers(estimate, dataset, places, asked, subjects)
            panel = replace(panel, peers=peers[panel.subject_of_row])
        return cls(
            subjects, estimate.aliasing.reduce(panel), places, outside, lasting_of(estimate, dataset, places)
        )

    def by_censoring(self) -> tuple["Known", "Known"]:
        """The subjects with no censored cell, and the others."""
        censored = self.panel.censored_subjects[self.places]
        return self._among(~censored), self._among(censored)

    def _among(self, chosen: Bools) -> "Known":
        return Known(
            self.subjects[chosen],
            self.panel,
            self.places[chosen],
            self.extrapolated[chosen],
            self.lasting and self.lasting[np.flatnonzero(chosen)],
        )

    def batches(self, size: int, rows: float = np.inf) -> Iterator[tuple[Ints, Panel, Lasting]]:
        """Of at most so many subjects; and of about so many rows, or else of one subject."""
        before, first = self.panel.rows_of(self.places)[1], 0
        while first < len(self.subjects):
            last = min(first + size, int(before[:-1].searchsorted(before[first] + rows)))
            own = np.arange(first, first := last)
            yield self.subjects[own], subset(self.panel, self.places[own]), self.lasting and self.lasting[own]


def _peers(estimate: Estimate, dataset: Dataset, places: Ints, asked: Dataset | None, subjects: Ints) -> Ints:
    """A subject's centre is that of their visits, or else of the rows to predict, or else the one in the fit."""
    known, fitted = require_centres(estimate), np.arange(len(dataset.subjects))
    centre = known.places(dataset)
    if dataset is not estimate.dataset:
        ids = labels(estimate.data.subjects) if estimate.dataset is not None else pd.Index([])
        fitted = ids.get_indexer(labels(dataset.subjects))
    if asked is not None:
        stated, before = known.places(asked)[subjects], centre[places]
        if (moved := (stated != -1) & (before != -1) & (stated != before)).any():
            raise DataError(
                f"The rows to predict give another {estimate.design.centre!r} than the visits of "
                f"{subjects_in_words(asked.subjects[subjects[moved]])}. A subject stays in one centre."
            )
        centre[places] = np.where(before == -1, stated, before)
    return known.peers(centre, fitted)


def subset(panel: Panel, subjects: Ints) -> Panel:
    return panel.take(*panel.rows_of(subjects))


def locate(estimate: Estimate, asked: Dataset, past: Dataset | None) -> list[Known]:
    """A history replaces the subject's fitted rows, so that no visit counts twice."""
    require_ids(estimate, asked)
    ids, left, found = labels(asked.subjects), np.ones(len(asked.subjects), dtype=bool), []
    for dataset in filter(None, (past, estimate.dataset)):
        if left.any():
            places = labels(dataset.subjects).get_indexer(ids)
            here = np.flatnonzero(left & (places >= 0))
            require_same_groups(asked, here, dataset, places[here])
            found.append(Known.of(estimate, dataset, here, places[here], asked))
            left[here] = False
    if left.any():
        raise _unknown(estimate, ids[left])
    if past is not None and len(found) > 1:
        _warn_if_unmatched(ids[found[1].subjects], labels(past.subjects).difference(ids))
    return found


def everyone(estimate: Estimate, dataset: Dataset) -> Known:
    places = np.arange(len(dataset.subjects))
    return Known.of(estimate, dataset, places, places)


def strangers(panel: Panel) -> list[Known]:
    """Every subject of a panel that has no outcomes, as someone of whom nothing is known."""
    places = np.arange(panel.n_subjects)
    return [Known(places, panel, places, np.zeros(len(places), dtype=bool))]


def estimable(estimate: Estimate, panel: Panel, k: int) -> Bools:
    """(rows,) for a panel with every fixed column."""
    if estimate.aliasing.kept[panel.coefficient_slices[k]].all():
        return np.ones(panel.x.shape[1], dtype=bool)
    return estimate.aliasing.estimable(_weights(panel, k))


def answerable(estimate: Estimate, panel: Panel, k: int) -> Bools:
    """Estimable, and clear of any separated term: its size is arbitrary, and draws would take it as known."""
    valid = estimable(estimate, panel, k)
    if estimate.names[k] in estimate.separated:
        valid &= ~np.isnan(estimate.combine(_weights(panel, k)[:, estimate.aliasing.kept])["se"])
    return valid


def _weights(panel: Panel, k: int) -> Floats:
    """(rows, all coefficients)"""
    rows = np.arange(panel.x.shape[1])
    return Targets.of(panel, k, rows, panel.subject_of_row).weights(panel.coefficient_slices[-1].stop)


def require_covariates(ids: np.ndarray, covariates: pd.DataFrame) -> None:
    """For a table with a row for each subject."""
    for name, column in covariates.items():
        if column.isna().any():
            raise DataError(
                f"The covariate {name!r} is never given for {subjects_in_words(ids[column.isna()])}."
            )


def labels(subjects: np.ndarray) -> pd.Index:
    """So that 7, 7.0 and "7" are one subject, and "007" is another."""
    return pd.Index(list(labels_of(subjects)), dtype=object)


def require_ids(estimate: Estimate, dataset: Dataset) -> None:
    if (nameless := pd.isna(dataset.subjects)).any():
        rows = dataset.rows[nameless[dataset.panel.subject_of_row]]
        raise DataError(f"The subject column {estimate.design.subject!r} is missing in {in_rows(rows)}.")


def _warn_if_unmatched(fitted: pd.Index, unused: pd.Index) -> None:
    """As when one table has 007 and the other has read it as 7."""
    if len(unused):
        warnings.warn(
            f"The history has no visits of {subjects_in_words(fitted)}, whose fitted rows are used instead, but "
            f"has unused visits of {subjects_in_words(unused)}. Check that both tables write the ids alike.",
            LongmixWarning,
            stacklevel=5,
        )


def _unknown(estimate: Estimate, ids: pd.Index) -> DataError:
    advice = "Give past visits as history=, or use level='population'."
    if estimate.dataset is None:
        advice += " For subjects of the fit, use longmix.load(path, data=...)."
        return DataError(
            f"There is no history for {subjects_in_words(ids)}, and the saved model holds no rows. {advice}"
        )
    return DataError(f"Neither the history nor the fitted data has {subjects_in_words(ids)}. {advice}")


def subjects_in_words(ids: Any) -> str:
    return f"subject{'s' * (len(ids) > 1)} {listed((repr(label(one)) for one in ids.tolist()), most=5)}"
