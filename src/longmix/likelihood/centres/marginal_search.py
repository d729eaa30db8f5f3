"""The search with centres for any families: the joint Laplace approximation finds the way, and quadrature decides."""

import math
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any

import numpy as np

from longmix.errors import ModelError
from longmix.likelihood.centres.marginal import Guide, JointLaplace, NestedQuadrature, guide_at
from longmix.likelihood.centres.members import BelowCentres, Members
from longmix.likelihood.marginal.accuracy import SETTLED, error_units
from longmix.likelihood.marginal.boundaries import null_columns
from longmix.likelihood.marginal.deviance import Deviance
from longmix.likelihood.marginal.optimise import Iterate, approach, begin, positive
from longmix.likelihood.marginal.search import Search, conclude, runs_away
from longmix.likelihood.marginal.starts import Starts
from longmix.likelihood.multistart import REGULAR_SUBJECTS, distinct
from longmix.model.random_effects import Layout
from longmix.numerics.arrays import Floats, Ints
from longmix.subject.rules import QUASI_MONTE_CARLO, Quadrature, Rule, axes_of, ladder, rule_of

_AIM = 0.02  # of the centres' rule, in standard errors
_MOST_NODES = 1024  # each costs a pass over all subjects
_ORDERS = (3, 5, 9, 15, 31)
_REACH = 10.0  # of deviance: an optimum of the approximation that is further behind is not followed up

Nodes = tuple[Floats, Floats]  # (dimensions, nodes), and the logarithms of their weights


def find_optima(
    deviance: Deviance, layout: Layout, starts: Starts, centre: Ints, order: int | None
) -> list[Iterate]:
    """The distinct ones, best first. `deviance` is that of the model without centres, and lends its parts."""
    members = Members.of(centre, layout.centre_effects)
    parts: dict[str, Any] = {field.name: getattr(deviance, field.name) for field in fields(Deviance)}
    laplace = replace(JointLaplace(**parts, members=members), quadrature=members.laplace(layout.n_effects))
    pilots = _Search(laplace, None, layout, starts).optima()
    if order == 1 or not math.isfinite(pilots[0].value):
        return pilots
    inner = below_centres(deviance.quadrature, layout, order)
    outer = outer_rules(len(members.entries)) if order is None else [_stated(len(members.entries), order)]
    sound = [
        own
        for own in pilots
        if own.converged and own.value < pilots[0].value + _REACH and not runs_away(own, layout)
    ]
    blank = Guide(*[np.empty(0)] * 4)
    nested = NestedQuadrature(
        **parts,
        members=members,
        nodes=outer[0][0],
        log_weights=outer[0][1],
        guide=blank,
        order=members.entries,
    )
    origins = sound or [begin(laplace, laplace.at(next(iter(starts))))]
    return distinct(
        [_settle(own._replace(deviance=replace(nested, quadrature=inner)), outer, layout) for own in origins]
    )


def below_centres(flat: Quadrature, layout: Layout, order: int | None) -> BelowCentres:
    """The rules for the subjects' own effects."""
    groups = [[entry for entry in group if entry not in layout.centre_effects] for group in flat.groups]
    if not all(groups):
        raise ModelError(
            "An outcome that is not gaussian or lognormal, or is censored, needs a random term for its subjects "
            "beside that for its centres. Add one, such as (1 | id)."
        )
    dimensions = max(len(set(axes_of(group, flat.alternatives))) for group in groups)
    rules = ladder(dimensions) if order is None else (rule_of(dimensions, order),)
    levels = np.full(len(flat.levels), int(order is None and dimensions <= 3))
    return BelowCentres(rules, levels, groups, flat.alternatives, layout.centre_effects)


@cache
def outer_rules(dimensions: int) -> list[Nodes]:
    """Ever finer. The first has two nodes on each axis, and is exact for cubics."""
    axes = math.sqrt(dimensions) * np.hstack([np.eye(dimensions), -np.eye(dimensions)])
    grids = [Rule(dimensions, order) for order in _ORDERS if order**dimensions <= _MOST_NODES]
    scattered = [Rule(dimensions, count, QUASI_MONTE_CARLO) for count in (128, _MOST_NODES) if dimensions > 4]
    rules = sorted([*grids, *scattered], key=lambda rule: rule.size)
    return [(axes, np.full(2 * dimensions, -math.log(2 * dimensions))), *map(_unpadded, rules)]


def _stated(dimensions: int, order: int) -> Nodes:
    return (
        _unpadded(rule)
        if (rule := Rule(dimensions, order)).size <= _MOST_NODES
        else outer_rules(dimensions)[-1]
    )


def _unpadded(rule: Rule) -> Nodes:
    nodes, log_weights = rule.nodes()
    return nodes[:, : rule.size], log_weights[: rule.size]


@dataclass(eq=False)
class _Search(Search):
    def is_conclusive(self, first: Iterate) -> bool:
        assert isinstance(self.deviance, JointLaplace)
        if not first.converged or self.layout.common or self.origins.is_uneven() or null_columns(first).any():
            return False
        return len(self.deviance.members.firsts) >= REGULAR_SUBJECTS


def _settle(iterate: Iterate, rules: list[Nodes], layout: Layout) -> Iterate:
    """A verified optimum, under the first of the centres' rules that the next one bears out."""
    level, error = 0, 0.0
    for _ in range(30):
        before = _guided(iterate, rules[level])
        iterate = approach(before._replace(hessian=positive(before.hessian)), 1e-4)
        if runs_away(iterate._replace(converged=True, error=0.0), layout):
            return iterate
        if before.value - iterate.value > 0.25:  # too far for the same nodes
            continue
        if level + 1 < len(rules) and _error(iterate, _guided(iterate, rules[level + 1])) > _AIM:
            level += 1
            continue
        iterate = conclude(approach(_guided(iterate, rules[level]), 1e-7), layout)
        if len(rules) == 1:
            return iterate
        error = _error(iterate, _guided(iterate, rules[level + 1 if level + 1 < len(rules) else level - 1]))
        if error < 2.5 * _AIM or level + 1 == len(rules):
            error = math.hypot(error, iterate.error)
            return iterate._replace(converged=iterate.converged and error < SETTLED, error=error)
    return iterate._replace(converged=False, error=max(error, SETTLED) if len(rules) > 1 else math.nan)


def _guided(iterate: Iterate, rule: Nodes) -> Iterate:
    """The same parameters, with this rule placed at them."""
    deviance, state = iterate.deviance, iterate.state
    assert isinstance(deviance, NestedQuadrature)
    factor, entries = state.coordinates.point.factor, deviance.members.entries
    pivoted = replace(deviance.quadrature, groups=[entries.tolist()]).pivoted(factor @ factor.T).groups[0]
    deviance = replace(deviance, quadrature=deviance.quadrature.pivoted(factor @ factor.T))
    deviance = replace(
        deviance,
        nodes=rule[0],
        log_weights=rule[1],
        guide=guide_at(deviance, state),
        order=entries.searchsorted(pivoted),
    )
    return Iterate(deviance, deviance.at(state.coordinates, state), iterate.hessian)


def _error(iterate: Iterate, finer: Iterate) -> float:
    """Of the totals: the rule is the centres', so a subject has no error of their own."""
    change = np.append(finer.value - iterate.value, finer.state.gradient - iterate.state.gradient) / 2
    error = float(np.linalg.norm(error_units(iterate) @ change))
    return error if math.isfinite(error) else math.inf
