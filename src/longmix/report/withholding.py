"""What a report keeps back: whatever few subjects determine, and whatever that could be solved from.

A combination of the coefficients is shown only if it could be estimated without those subjects. Sums and differences
of such combinations are such combinations too, so nothing can be worked back.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from longmix.io.places import without_rows
from longmix.numerics.arrays import Bools, Floats
from longmix.results.aliasing import Aliasing
from longmix.results.document import Section
from longmix.results.estimate import Estimate
from longmix.results.posterior import PosteriorEstimate
from longmix.saving.disclosure import FEW, UNSCREENED, Exposure, exposures, is_unscreened
from longmix.studies.findings import Findings

NO_RESULTS = Section("", paragraphs=("The results are withheld: see the warning at the top.",))
Found = TypeVar("Found", bound=Findings)


@dataclass(frozen=True, eq=False)
class _Blanking(Aliasing):
    """Treats the withheld directions as not estimable, so that every table and figure is blank there."""

    withheld: Bools  # (coefficients,)

    def expand(self, values: Floats) -> Floats:
        return np.where(self.withheld, np.nan, super().expand(values))


@dataclass(frozen=True, eq=False)
class Screen:
    """One model, as a report may show it."""

    estimate: Estimate

    @cached_property
    def exposures(self) -> list[Exposure]:
        return exposures(self.estimate)

    @cached_property
    def terms(self) -> set[tuple[str, str]]:
        """The outcome and term of what is withheld."""
        return {(own.outcome, term) for own in self.exposures for term in own.terms}

    @cached_property
    def safe(self) -> set[tuple[str, str]]:
        """Those of the other coefficients."""
        return set(zip(*self.estimate.labels.values(), strict=True)) - self.terms

    @cached_property
    def shown(self) -> Estimate:
        """For tables and figures of the parameters. It cannot give fitted values."""
        estimate, aliasing = self.estimate, self.estimate.aliasing
        if not self.exposures:
            return estimate
        null = self._directions / np.linalg.norm(self._directions * aliasing.lengths, axis=1, keepdims=True)
        changes: dict[str, Any] = {
            "aliasing": _Blanking(
                aliasing.kept, np.vstack([aliasing.null, null]), aliasing.lengths, null.any(axis=0)
            )
        }
        if isinstance(estimate, PosteriorEstimate):  # an automatic prior is scaled by its column's spread
            labels = {label for outcome, term in self.terms for label in (term, f"{outcome}: {term}")}
            changes["priors"] = tuple(prior for prior in estimate.priors if prior.label not in labels)
        return replace(estimate, **changes)

    @cached_property
    def averaged(self) -> Estimate:
        """For curves and slopes. An average that takes in a withheld group would have to be withheld too."""
        if not self.exposures:
            return self.estimate
        data, others = self.estimate.data, np.ones(self.estimate.usage.subjects, dtype=bool)
        panel = data.panel
        for columns, own in zip(panel.fixed, panel.coefficient_slices, strict=True):
            moved = np.abs(self._directions[:, own] @ panel.x[columns]).max(axis=0, initial=0.0)
            others[panel.subject_of_row[moved > 1e-6]] = False
        return (
            replace(self.shown, dataset=data.of_subjects(np.flatnonzero(others)))
            if others.mean() > 0.5
            else self.shown
        )

    @cached_property
    def _directions(self) -> Floats:
        """(any, all coefficients)"""
        estimate, parts = self.estimate, []
        for own in self.exposures:
            columns = estimate.aliasing.kept & (np.array(estimate.labels["outcome"]) == own.outcome)
            parts.append(own.directions @ np.eye(len(columns))[columns])
        return np.concatenate(parts)


@dataclass(frozen=True, eq=False)
class Withholding:
    """The models behind one report."""

    screens: Mapping[str, Screen]

    @classmethod
    def of(cls, estimates: Mapping[str, Estimate]) -> "Withholding":
        return cls({name: Screen(estimate) for name, estimate in estimates.items()})

    @cached_property
    def exposures(self) -> list[Exposure]:
        return [own for screen in self.screens.values() for own in screen.exposures]

    @cached_property
    def total(self) -> bool:
        """Whether no result can be shown. Beside a model without the term, every difference tells of it."""
        differing = len({frozenset(screen.terms) for screen in self.screens.values()}) > 1
        blank = any(s.exposures and not s.safe for s in self.screens.values())
        return differing or blank or any(own.variances for own in self.exposures)

    def warnings(self, own: Iterable[str]) -> tuple[str, ...]:
        """The result's own, which then name no row, and what is withheld."""
        unscreened = any(is_unscreened(screen.estimate) for screen in self.screens.values())
        return (
            *(without_rows(text) for text in own if not self._tells(text)),
            *self._notice(),
            *[UNSCREENED] * unscreened,
        )

    def sections(self, sections: Iterable[Section]) -> list[Section]:
        """Without the paragraphs that tell of a withheld term's values."""
        return [
            replace(own, paragraphs=tuple(text for text in own.paragraphs if not self._tells(text)))
            for own in sections
        ]

    def rows(self, section: Section) -> Section:
        """Without the rows of withheld terms, in a table that sets the models side by side."""
        if section.table is None:
            return section
        return replace(section, table=section.table[~section.table.iloc[:, 0].isin(self._terms)])

    def findings(self, findings: Found) -> Found:
        """With only the rows of coefficients that may be shown. A contrast's name does not say what it mixes."""
        if not self.exposures:
            return findings
        safe = {pair for screen in self.screens.values() for pair in screen.safe}
        tables: dict[str, Any] = {
            name: table[[pair in safe for pair in zip(table["outcome"], table["term"], strict=True)]]
            for name, table in vars(findings).items()
            if isinstance(table, pd.DataFrame) and "term" in table and "level" not in table
        }
        return replace(findings, **tables)

    @cached_property
    def _terms(self) -> list[str]:
        return [term for own in self.exposures for term in own.terms]

    def _tells(self, text: str) -> bool:
        """That a term separates says that its subjects' values never vary."""
        estimates = (screen.estimate for screen in self.screens.values())
        separated = {term for e in estimates for own in e.separated.values() for term in own}
        if any(screen.estimate.sampled for screen in self.screens.values()):  # only its warning names them
            separated = {term for term in self._terms if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text)}
        return "separation" in text.lower() and any(
            term in text for term in separated.intersection(self._terms)
        )

    def _notice(self) -> tuple[str, ...]:
        if not self.exposures:
            return ()
        fate = (
            "The results are withheld, as any of them could give those patients away."
            if self.total
            else "Those figures are withheld, with any that they could be solved from. Where a curve or slope would "
            "average over those subjects, it averages over the others."
        )
        what = "; and ".join(dict.fromkeys(map(str, self.exposures)))
        advice = "To show more, merge rare levels or simplify the term."
        return (f"Fewer than five subjects determine {what}. {fate} {advice}",)


def splitting(estimate: Estimate, by: Any) -> str | bool:
    """The covariate that may colour the raw trajectories, or False. A colour would label a small group's lines."""
    if not isinstance(by, str):
        return False
    data = estimate.data
    subjects = pd.Series(data.panel.subject_of_row)
    sizes = [
        subjects[seen].groupby(data.covariates[by], observed=True).nunique().min()
        for seen in data.panel.observed
    ]
    return by if min(sizes) > FEW else False
