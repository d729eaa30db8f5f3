"""The population parameters, one by one, in the form in which they are diagnosed, tabulated and handed to ArviZ."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from longmix.model.blocks import Block, Covariance, Label, Variances
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Indices

_NAMES = {"coefficients": "coefficient", "loadings": "loading", "gaps": "log_gap"}
_OF_EVENTS = ("baseline", "log hazard ratio")
_LEVELS = ("", "residual", "spread", "process", "subject")


class PopulationVariable(NamedTuple):
    """Parameters of one kind, such as "effect_skew"."""

    name: str
    block: Block
    values: Floats  # (..., members)
    members: Sequence[Indices]  # for each, the block's labels that it belongs to
    informed: Sequence[bool]  # whether the data say anything of each; if not, its draws are the prior's


def variables(parameters: Parameters, blocks: Sequence[Block]) -> list[PopulationVariable]:
    """The coefficients, the residuals' parameters, then the effects'. The loadings include the one that is 1."""
    found: dict[str, PopulationVariable] = {}
    for block, values in zip(blocks, parameters.values(blocks), strict=True):
        if isinstance(block, Covariance):
            found |= {
                v.name: v
                for v in roots_and_correlations(block, values, block.name, f"{block.name}_correlation")
            }
        elif block.quantities:
            own = _variable(block, values, found.get("residual_scale"))
            found[own.name] = _joined(found[own.name], own) if own.name in found else own
    return in_order(list(found.values()))


def _variable(block: Block, values: Floats, residual_scale: PopulationVariable | None) -> PopulationVariable:
    members, reported = [quantity.members for quantity in block.quantities], block.report(values)
    if block.name == "residual_skew" and residual_scale:  # only the normal outcomes have one
        members = list(residual_scale.members)
        reported = reported[..., [k for (k,) in members]]
    if block.kind in _OF_EVENTS:  # whose names are needed however many outcomes there are
        block = replace(block, labels=[("", ": ".join(label)) for label in block.labels])
    reported = np.sqrt(reported) if isinstance(block, Variances) else reported
    return PopulationVariable(parameter_name(block), block, reported, members, [True] * len(members))


def _joined(first: PopulationVariable, second: PopulationVariable) -> PopulationVariable:
    """The same kind of parameter, of two outcomes or events."""
    block = replace(first.block, labels=first.block.labels + second.block.labels)
    values, size = np.concatenate([first.values, second.values], axis=-1), len(block.labels)
    return PopulationVariable(first.name, block, values, [(j,) for j in range(size)], [True] * size)


def population(parameters: Parameters, blocks: Sequence[Block]) -> Floats:
    """(..., parameters) all the variables side by side."""
    return np.concatenate([variable.values for variable in variables(parameters, blocks)], axis=-1)


def roots_and_correlations(
    block: Covariance, matrix: Floats, root: str, correlation: str
) -> list[PopulationVariable]:
    """The roots of a matrix's diagonal, and any correlations that it may have, under the two given names."""
    roots, own = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1)), sorted(sum(block.parts, ()))
    found = [PopulationVariable(root, block, roots[..., own], [(j,) for j in own], [True] * len(own))]
    if pairs := [pair for part in block.parts for pair in combinations(part, 2)]:
        i, j = np.array(pairs).T
        values = matrix[..., i, j] / (roots[..., i] * roots[..., j])
        found.append(PopulationVariable(correlation, block, values, pairs, block.together[i, j].tolist()))
    return found


def in_order(found: list[PopulationVariable]) -> list[PopulationVariable]:
    return sorted(found, key=lambda variable: _LEVELS.index(variable.block.level))


def parameter_name(block: Block) -> str:
    """What a posterior's tables, and `priors=`, call a block."""
    name = re.sub(r"_\d+$", "", block.name)
    return _NAMES.get(name, name).replace("_variance", "_scale").replace("_rate", "_range")


def label_text(label: Label, outcomes: int) -> str:
    """The outcome is left out of a term's label where there is only one."""
    outcome, term = label
    return f"{outcome}: {term}" if term and outcome and outcomes > 1 else term or outcome
