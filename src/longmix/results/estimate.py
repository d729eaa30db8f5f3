"""The frozen records from which every table, prediction and file is made."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd

from longmix.design.effects import of_centre
from longmix.design.records import Dataset, Design, Usage
from longmix.errors import ModelError
from longmix.model.blocks import Block, Names
from longmix.model.panel import Panel
from longmix.model.parameters import Model, Parameters
from longmix.numerics.arrays import Bools, Floats
from longmix.results import fingerprint
from longmix.results.aliasing import Aliasing
from longmix.results.assumptions.verdicts import Check, SelfTest
from longmix.results.confidence import Confidence
from longmix.results.informants import informants
from longmix.results.population.averages import Averages
from longmix.results.population.margins import Margins

if TYPE_CHECKING:
    from longmix.results.centres import KnownCentres


@dataclass(frozen=True)
class StandIn:
    """What a saved model keeps in place of the rows."""

    averages: Averages
    fingerprint: str
    row_fingerprint: str
    screened: bool  # whether the rows were seen to hide every patient
    margins: Margins = field(default_factory=Margins)
    checks: tuple[Check, ...] | None = None  # None if the file has none
    self_test: tuple[SelfTest, ...] = ()
    unmeasured_fingerprint: str = ""  # blank if the file has none
    informants: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, kw_only=True)
class Problem:
    """A model and the data that it is to be fitted to."""

    design: Design
    model: Model
    aliasing: Aliasing
    usage: Usage
    together: Bools  # (outcomes, outcomes) whether any visit has both
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    dataset: Dataset | None  # None when loaded without data
    stand_in: StandIn | None = None  # of a loaded model

    def parts(self, *, notes: tuple[str, ...] = (), warnings: tuple[str, ...] = ()) -> dict[str, Any]:
        """These fields, with more notes and warnings, to build an estimate from."""
        own = {name: getattr(self, name) for name in Problem.__dataclass_fields__}
        return own | {"notes": (*self.notes, *notes), "warnings": (*warnings, *self.warnings)}

    @property
    def data(self) -> Dataset:
        if self.dataset is None:
            raise ModelError(
                "This needs the patients' rows, and the saved model holds none. "
                "Use longmix.load(path, data=...), or --data in the shell."
            )
        return self.dataset

    @cached_property
    def panel(self) -> Panel:
        """With the estimable columns only."""
        return self.aliasing.reduce(self.data.panel)

    @property
    def names(self) -> list[str]:
        return [outcome.name for outcome in self.design.outcomes]

    @property
    def confidence(self) -> Confidence:
        return Confidence.of(self.design.specification)

    def with_confidence(self, level: float) -> Self:
        design = replace(self.design, specification=replace(self.design.specification, confidence=level))
        return replace(self, design=design, dataset=self.dataset and replace(self.dataset, design=design))

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """The outcome and term of every coefficient, estimable or not."""
        outcomes = self.design.outcomes
        return {
            "outcome": [outcome.name for outcome in outcomes for _ in outcome.fixed],
            "term": [name for outcome in outcomes for name in outcome.fixed],
        }

    @cached_property
    def reported(self) -> Bools:
        """Which coefficients the tables show. An ordinal outcome's intercept appears as its thresholds instead."""
        pairs = zip(self.design.outcomes, self.model.families, strict=True)
        shown = [
            not (family.ordinal and term == "(Intercept)") for own, family in pairs for term in own.fixed
        ]
        return np.array(shown, dtype=bool)

    @cached_property
    def reported_labels(self) -> dict[str, list[str]]:
        return {name: list(compress(own, self.reported)) for name, own in self.labels.items()}

    @cached_property
    def effect_labels(self) -> list[tuple[str, str]]:
        """The outcome and term of each entry of b. An effect common to every outcome belongs to "all"."""
        owners: dict[int, list[str]] = {}
        terms: dict[int, str] = {}
        for outcome, own in zip(self.design.outcomes, self.model.layout.coordinates, strict=True):
            for entry, name in zip(own, (name for term in outcome.random for name in term), strict=True):
                owners.setdefault(entry, []).append(outcome.name)
                terms[entry] = name
        everyone = self.names if len(self.names) > 1 else None
        return [("all" if owners[e] == everyone else ", ".join(owners[e]), terms[e]) for e in sorted(terms)]

    @cached_property
    def bare_effect_labels(self) -> list[tuple[str, str]]:
        """The same, where it is plain which are the centre's."""
        ending = of_centre(self.design.centre)
        return [(outcome, term.removesuffix(ending)) for outcome, term in self.effect_labels]

    @property
    def known_centres(self) -> "KnownCentres | None":
        """What an estimate knows of each centre, if its model has any."""
        return None

    @cached_property
    def blocks(self) -> list[Block]:
        """The model's parameters. The coefficients come first."""
        every = zip(self.labels["outcome"], self.labels["term"], strict=True)
        coefficients = list(compress(every, self.aliasing.kept))
        names = Names(self.names, coefficients, self.effect_labels, self.together, self.model.layout.together)
        return self.model.parameter_blocks(names)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for the same subjects' values of the same outcomes, in any order."""
        saved = self.instead
        return saved.fingerprint if saved else fingerprint.of_outcomes(self.data)

    @cached_property
    def row_fingerprint(self) -> str:
        """The same, with the covariates too."""
        saved = self.instead
        return saved.row_fingerprint if saved else fingerprint.of_rows(self.data)

    @property
    def unmeasured_fingerprint(self) -> str:
        """Of the subjects with no value as they were at the fit, whichever table a loaded model was given."""
        saved = self.stand_in
        return saved.unmeasured_fingerprint if saved else fingerprint.of_unmeasured(self.data)

    @cached_property
    def averages(self) -> Averages:
        saved = self.instead
        return saved.averages if saved else Averages.of(self.data)

    @cached_property
    def informants(self) -> dict[str, int]:
        saved = self.instead
        return saved.informants if saved else informants(self.data)

    @property
    def instead(self) -> StandIn | None:
        """What there is in place of the rows, if they are absent."""
        return self.stand_in if self.dataset is None else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Estimate(Problem, ABC):
    """What both engines' results can do."""

    sampled: ClassVar[bool] = False  # whether it is a posterior, and has chains

    @property
    @abstractmethod
    def point(self) -> Parameters:
        """One value of the parameters."""

    @property
    def typical(self) -> Parameters:
        """The value to draw new subjects from, so that they vary as the table of variances says."""
        return self.point

    @property
    @abstractmethod
    def converged(self) -> bool: ...

    @property
    def unconverged_chains(self) -> tuple[str, ...]:
        """The warning, if any, that whatever is made from a posterior must repeat."""
        return self.warnings[:1] if self.sampled and not self.converged else ()

    @abstractmethod
    def sample(self, n: int, rng: np.random.Generator) -> Parameters:
        """n values that spread as the uncertainty of the parameters does."""

    @abstractmethod
    def combine(self, rows: Floats) -> dict[str, Floats]:
        """The columns estimate, se, lower, upper and any others, for combinations of the kept coefficients."""

    @property
    @abstractmethod
    def covariance(self) -> Floats:
        """Of the kept coefficients."""

    @abstractmethod
    def variances(self) -> pd.DataFrame:
        """Each variance, covariance, correlation, loading and dispersion, with its interval."""

    @property
    @abstractmethod
    def engine_options(self) -> dict[str, Any]:
        """With the specification's, the keywords that give this estimate again."""

    @property
    def fits(self) -> tuple[Self, ...]:
        """Itself; or, if it is pooled, the fit to each imputed table."""
        return (self,)

    @property
    def seeds(self) -> tuple[int, ...]:
        """Of any random numbers behind it."""
        return ()

    @property
    def separated(self) -> dict[str, list[str]]:
        """For each outcome that has any, the terms with no finite estimate."""
        return {}

    def prior_table(self) -> pd.DataFrame | None:
        return None

    def chain_diagnostics(self) -> pd.DataFrame | None:
        return None

    def linear(self, rows: Floats) -> pd.DataFrame:
        """Combinations of all the coefficients. Those that are not estimable get NaN."""
        estimable, columns = self.aliasing.estimable(rows), self.combine(rows[:, self.aliasing.kept])
        return pd.DataFrame({name: np.where(estimable, values, np.nan) for name, values in columns.items()})


class Unconverged(str):
    """A warning that an estimate did not converge. Its type tells so, whatever its words."""


def says_not_converged(warnings: Iterable[str]) -> bool:
    """Of a study, a validation or a scenario, which keeps its estimates' warnings but may not keep the estimates."""
    return any(isinstance(text, Unconverged) for text in warnings)
