"""From finished chains to the draws, in the model's own order and units."""

from dataclasses import replace

import numpy as np

from longmix.mcmc.chain import Chain
from longmix.mcmc.draws import Latents
from longmix.mcmc.moves.equations import conditional_deviance
from longmix.mcmc.moves.own_parameters import refresh_terms
from longmix.mcmc.program import recording
from longmix.mcmc.target import TargetDistribution
from longmix.model.parameters import Level, Parameters
from longmix.model.residuals import Scaling
from longmix.numerics.arrays import Floats


def gather_parameters(target: TargetDistribution, chains: list[Chain]) -> Parameters:
    """With leading axes (chains, draws), and the reference outcome's loading at 1."""
    raw = target.parameters(np.stack([chain.trace for chain in chains]))
    unit, uncentring = (
        raw.loadings[..., [chains[0].reference]],
        target.uncentring[:, np.argsort(target.order.effects)],
    )
    scale = uncentring @ raw.effects.scale @ uncentring.T
    effects = Level((scale + scale.mT) / 2 * unit[..., None] ** 2, raw.effects.skew * unit, raw.effects.df)
    return replace(raw, effects=effects, loadings=raw.loadings / unit).map(np.ascontiguousarray)


def with_centres(target: TargetDistribution, chains: list[Chain], parameters: Parameters) -> Parameters:
    """With each centre's effects beside the blocks."""
    if not target.n_centres:
        return parameters
    views, own = target.layout.views(np.stack([chain.trace for chain in chains])), target.order.n_own
    drawn = views["centre_effects"].mT @ target.uncentring[target.order.effects[own:], own:].T
    if "loadings" in views:
        drawn *= views["loadings"][..., chains[0].sums.reference, None, None]
    return replace(parameters, others={**parameters.others, "centre_effects": np.ascontiguousarray(drawn)})


def gather_latents(target: TargetDistribution, chains: list[Chain], parameters: Parameters) -> Latents:
    """In the panel's order. This uses up the first chain."""
    totals, mean, squares, effect_weights, noise, weights = _means(chains)
    panel, layout, order, first = target.panel, target.model.layout, target.order, chains[0]
    subjects, draws = target.rows.subject_place[: panel.n_subjects], range(0, len(first.trace), first.stride)
    effects = np.concatenate([chain.sums.kept[: len(draws)] for chain in chains])
    point, normal = parameters.map(lambda values: values.mean(axis=(0, 1))), order.outcomes[: order.n_normal]
    residuals = first.state.residuals
    residuals.scale[:], residuals.noise[:] = point.residuals.scale[np.ix_(normal, normal)], noise
    residuals.weights[:] = weights
    first.refresh()
    deviances = np.array([totals[1], conditional_deviance(first.pointer)]) - 2 * _log_jacobian(target, point)
    blocks = np.argsort(
        np.argsort([own[0] in layout.centre_effects for own in layout.effect_blocks], kind="stable")
    )
    rows = target.rows.row_place[np.argsort(order.rows[: panel.y.shape[1]])]
    mean_deviance, deviance_at_mean = (deviances - 2 * _of_terms(target, chains, point, mean)).tolist()
    return Latents(
        effect_mean=mean.T[subjects],
        effect_sd=np.sqrt(np.maximum(squares - mean**2, 0.0)).T[subjects],
        effects=np.ascontiguousarray(effects.mT[:, subjects]),
        kept=np.array([(chain, draw) for chain in range(len(chains)) for draw in draws]),
        effect_weights=effect_weights[blocks][:, subjects],
        residual_weights=weights[:, rows],
        mean_deviance=mean_deviance,
        deviance_at_mean=deviance_at_mean,
    )


def _means(chains: list[Chain]) -> list[Floats]:
    sums = [
        np.sum(parts, axis=0) for parts in zip(*(chain.sums.accumulated for chain in chains), strict=True)
    ]
    return [total / sums[0][0] for total in sums]


def _log_jacobian(target: TargetDistribution, point: Parameters) -> float:
    """From the chain's rows to the outcomes as recorded. It is linear in the parameters."""
    panel, total = target.panel, float(target.panel.log_jacobian.sum())
    for k in target.model.layout.residuals.outcomes * target.rescaled:
        total -= np.log(Scaling.of(panel, k, np.flatnonzero(panel.observed[k])).sd(point.arrays)).sum()
    return total


def _of_terms(target: TargetDistribution, chains: list[Chain], point: Parameters, effects: Floats) -> Floats:
    """Their log density: its mean, and its value at the means."""
    panel, whole, terms = target.panel, chains[0].parts.whole, chains[0].parts.terms
    if terms is None:
        return np.zeros(2)
    mean = np.mean([target.layout.views(chain.trace)["log_density"] for chain in chains])
    whole.parameters[:] = target.vector(point)
    whole.effects.skew[:], whole.effects.noise[:] = 0.0, np.linalg.solve(target.uncentring, effects)
    chains[0].run_once([(refresh_terms, whole, terms), recording(chains[0].parts)])
    unchanging = -terms.constants.sum()
    for k in target.order.outcomes[target.order.n_normal :].tolist():
        rows = np.flatnonzero(panel.observed[k])
        unchanging += (
            panel.families[k].constant(panel.y[k, rows], point.own(k), panel.trials_of(k, rows)).sum()
        )
    return np.array([mean, terms.log_density[0]]) + unchanging
