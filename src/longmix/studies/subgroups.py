"""The effect of treatment within subgroups, each from a refit with that variable's interactions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from longmix.design.build import apply
from longmix.design.columns import clean
from longmix.design.expression import PRECEDENCE, Expression, is_call, quoted
from longmix.design.formula import parse
from longmix.design.needs import need
from longmix.design.records import Dataset, Design
from longmix.design.values import as_numbers
from longmix.errors import DataError, LongmixError, ModelError, listed, require_choice
from longmix.fitting.likelihood import fit_likelihood
from longmix.fitting.prepare import pose
from longmix.io.frames import Table
from longmix.model.specification import Specification
from longmix.results.likelihood import LikelihoodEstimate
from longmix.results.population.effect import Effect
from longmix.results.population.groups import changes_over_time, subjects_in, too_many_levels
from longmix.results.request import holm
from longmix.saving.patients import built_like, from_table
from longmix.status import working

OVERALL = "all"
_MOST_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Subgrouped:
    table: pd.DataFrame
    effect: Effect
    estimate: LikelihoodEstimate
    dataset: Dataset  # which a loaded estimate may lack
    refits: dict[str, LikelihoodEstimate]
    warnings: tuple[str, ...]


@working("fitting the subgroups")
def subgroups(
    estimate: LikelihoodEstimate,
    data: Any,
    variables: Any,
    effect: Effect,
    adjust: str | None = None,
    events: Any = None,
) -> Subgrouped:
    names = list(dict.fromkeys(variables)) if pd.api.types.is_list_like(variables) else [variables]
    if not names or not all(isinstance(name, str) for name in names):
        raise ModelError('Name the columns that make the subgroups, as in ["sex", "stage"].')
    if adjust is not None:
        require_choice("adjustment", adjust, ("holm",))
    if data is None:
        raise ModelError("Subgroups need the table that the model was fitted to. Give it as data= (--data).")
    if not (effect := effect.settled(estimate)).groups(estimate).others:
        raise ModelError('Say which groups to compare in each subgroup, as in by="arm".')
    dataset, table = from_table(data, estimate, events), _as_fitted(estimate.design, data)
    asked = effect.pinned(whole := replace(estimate, dataset=dataset))
    overall = _comparisons(whole, asked, None)
    specifications = {
        name: _interacted(estimate, effect, name, _column(table, dataset, name)) for name in names
    }
    refits = {name: _refit(estimate, own, table, events, name) for name, own in specifications.items()}
    for name, own in refits.items():
        _require_every_group(whole, own, effect, name)
    found = pd.concat([overall, *(_comparisons(own, asked, name) for name, own in refits.items())])
    found = found.sort_values("outcome", key=lambda own: own.map(estimate.names.index), kind="stable")
    found = found.reset_index(drop=True)
    found.insert(found.columns.get_loc("p") + 1, "p_interaction", found.pop("p_interaction"))
    if adjust:
        first = ~found.duplicated(["outcome", "subgroup", "group"])
        adjusted = pd.Series(holm(found["p_interaction"].where(first)))
        tests = [found[name] for name in ("outcome", "subgroup", "group")]
        place = found.columns.get_loc("p_interaction") + 1
        found.insert(place, "p_interaction_holm", adjusted.groupby(tests).transform("first"))
    return Subgrouped(found, effect, estimate, dataset, refits, tuple(_warnings(estimate, refits)))


def _as_fitted(design: Design, data: Any) -> Table:
    """With the fit's kinds of covariate and orders of levels, which a table loses on its way through a CSV file.

    Beside an event, `from_table` has refused any other.
    """
    if design.events:
        return Table(data)
    every = apply(design, data, outcomes=True)
    columns = every.covariates.set_axis(every.rows).reindex(range(len(table := Table(data))))
    return table.with_columns({name: columns[name] for name in design.variables})


def _require_every_group(
    estimate: LikelihoodEstimate, refit: LikelihoodEstimate, effect: Effect, name: str
) -> None:
    """Without one, the refit would compare other groups than the fit does."""
    chosen, kept = effect.groups(estimate), replace(effect, reference=None).groups(refit).names
    if lost := [own for own in chosen.names if own not in kept]:
        raise DataError(
            f"{name!r} is blank for every subject in {listed(map(repr, lost))}, so the groups cannot be compared "
            "in its levels."
        )


def _column(table: Table, dataset: Dataset, name: str) -> str:
    """The subgroup as a formula spells it. A number is taken as labels."""
    design, series = dataset.design, table[name]
    if name == OVERALL:
        raise ModelError(f"{OVERALL!r} names the row of all subjects. Give that column another name.")
    if name == design.subject or name in design.responses:
        raise ModelError(f"{name!r} is the model's subject or outcome, so it cannot define subgroups.")
    cleaned = clean(name, series, need({"label"}, series), None)  # as the refit will read it
    codes, levels = pd.factorize(as_numbers(cleaned.values)[dataset.rows])
    starts = dataset.panel.starts[:-1]
    if (np.minimum.reduceat(codes, starts) != np.maximum.reduceat(codes, starts)).any():
        raise changes_over_time(name)
    if len(levels) > min(_MOST_LEVELS, len(starts) / 2):
        raise too_many_levels(name)
    if len(levels) < 2:
        raise DataError(f"{name!r} is the same for every subject who has it, so it makes no subgroups.")
    known = design.variables.get(name)
    return (
        quoted(name) if known and (known.kind != "number" or len(levels) == 2) else f"factor({quoted(name)})"
    )


def _interacted(estimate: LikelihoodEstimate, effect: Effect, name: str, column: str) -> Specification:
    """Each level gets its own terms of the groups and time. The rest of the model is shared."""
    specification, chosen = estimate.design.specification, effect.groups(estimate)
    if name in (*chosen.settings[0], effect.time):
        raise ModelError(
            f"{name!r} is the time, the groups or held by at=, so it cannot also define subgroups."
        )
    texts = []
    for text in specification.formulas:
        fixed = parse((text,), estimate.design.variables)[0].right.fixed
        own = [
            term
            for term in fixed
            if term and {n for f in term for n in f.variables} <= {*chosen.by, effect.time}
        ]
        terms = " + ".join(":".join(map(_spelled, term)) for term in own)
        texts.append(f"{text} + {column} * ({terms})" if terms else text)
    return replace(specification, formulas=tuple(texts))


def _spelled(factor: Expression) -> str:
    return f"({factor.label})" if is_call(factor, *PRECEDENCE) else factor.label


def _refit(
    estimate: LikelihoodEstimate, specification: Specification, data: Table, events: Any, name: str
) -> LikelihoodEstimate:
    try:
        problem = pose(built_like(estimate.design, specification, data, events))
        return fit_likelihood(problem, **estimate.engine_options)
    except LongmixError as error:
        raise type(error)(f"The model cannot be fitted with the interactions of {name!r}. {error}") from None


def _comparisons(estimate: LikelihoodEstimate, effect: Effect, within: str | None) -> pd.DataFrame:
    table, chosen = effect.table(estimate, within), effect.groups(estimate, within)
    outcomes, names = table["outcome"].unique(), [*chosen.by, *filter(None, [within])]
    table = table[np.tile(chosen.compared, len(outcomes))].drop(columns="n", errors="ignore")
    table.insert(1, "within", table.pop("within") if within else OVERALL)
    table.insert(1, "subgroup", within or OVERALL)
    for column, places in {
        "n_reference": [chosen.against[g] for g in chosen.others],
        "n": chosen.others,
    }.items():
        settings = [chosen.settings[g] for g in places]
        counts = [
            n for own in outcomes for n in subjects_in(estimate, estimate.names.index(own), names, settings)
        ]
        table.insert(table.columns.get_loc("group") + 1, column, pd.array(counts, dtype="Int64"))
    return table


def _warnings(estimate: LikelihoodEstimate, refits: dict[str, LikelihoodEstimate]) -> Iterator[str]:
    if failed := [name for name, own in refits.items() if not own.converged]:
        yield f"The fit with the interactions of {listed(map(repr, failed))} did NOT converge. Do not rely on its rows."
    for name, own in refits.items():
        if lost := estimate.usage.subjects - own.usage.subjects:
            yield f"{name!r} is missing for {lost:,} of the subjects, who are left out of its rows."
