"""A posterior's own part of the file."""

from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from longmix.errors import ModelError
from longmix.fitting.dispatch import require_sampler
from longmix.mcmc.draws import Draws, Latents, Run
from longmix.mcmc.priors import Prior
from longmix.model.simulate import draw_level
from longmix.results import posterior_tables, predictive
from longmix.results.centres import CENTRE_EFFECTS
from longmix.results.estimate import Problem
from longmix.results.posterior import LatentSummaries, Outliers, PosteriorEstimate, distribution_options
from longmix.saving.archive import LARGEST, Archive, Arrays, Number, require
from longmix.saving.centres import centre_arrays, read_centres, shareable, without_mix
from longmix.saving.patients import id_array, plain_ids
from longmix.saving.problem import parameter_arrays, read_parameters

_CENTRES = f"draws/{CENTRE_EFFECTS}"
_SAMPLED_AGAIN = (
    "The saved file withholds part of the centres' effects, so the chains were run again on these rows."
)


class SavedPosterior(Struct, tag="posterior", tag_field="kind"):
    run: Run
    priors: Annotated[tuple[Prior, ...], Meta(min_length=1)]
    outliers: tuple[Outliers, ...]
    mean_deviance: Number
    deviance_at_mean: Number
    centres: list[int | float | str] | None = None  # those whose effects are kept


def write_posterior(estimate: PosteriorEstimate, include_data: bool) -> tuple[SavedPosterior, Arrays]:
    every = estimate.known_centres
    centres = every.chosen(np.flatnonzero(every.sizes)) if every and include_data else shareable(estimate)
    names = None if centres is None else plain_ids(centres.names.tolist())
    saved = SavedPosterior(
        estimate.draws.run, estimate.priors, posterior_tables.outliers(estimate), *estimate.deviances, names
    )
    arrays = parameter_arrays("draws", estimate.draws.parameters, estimate)
    if centres is not None and every is not None:
        drawn = estimate.draws.parameters.others[CENTRE_EFFECTS]
        if not include_data and estimate.dataset is not None:
            drawn = without_mix(estimate, estimate.draws.parameters.coefficients, drawn)
        arrays |= centre_arrays(centres) | {_CENTRES: drawn[:, :, every.find(centres.names)]}
    arrays["checks/shape"] = predictive.predictive_checks(estimate)[predictive.COLUMNS].to_numpy()
    latents = estimate.draws.latents if include_data else None
    return saved, arrays | (_latent_arrays(latents) if latents else {})


def read_posterior(
    saved: SavedPosterior, archive: Archive, problem: Problem, own_rows: bool
) -> PosteriorEstimate:
    """Saved latents are in the order of the file's own rows, so they go with no others."""
    _require_suited(problem)
    _require_possible(run := saved.run)
    parameters = read_parameters(archive, "draws", problem, run.chains, run.draws)
    checks = archive.array(
        "checks/shape", "f", (len(predictive.check_labels(problem)), len(predictive.COLUMNS))
    )
    require(not (np.abs(checks) > LARGEST).any(), "checks/shape holds a number that is out of range")
    recalled = LatentSummaries(
        outliers=saved.outliers,
        checks=checks,
        deviances=(saved.mean_deviance, saved.deviance_at_mean),
        sample_again=partial(_sample_again, run),
    )
    latents = (
        _read_latents(saved, archive, problem) if own_rows and "patients/effect_mean" in archive else None
    )
    estimate = PosteriorEstimate(
        **problem.parts(), draws=Draws(parameters, latents, run), priors=saved.priors, recalled=recalled
    )
    return _with_centres(estimate, saved, archive) if problem.design.centre else estimate


def _with_centres(estimate: PosteriorEstimate, saved: SavedPosterior, archive: Archive) -> PosteriorEstimate:
    """With its rows, an estimate has every centre's effects as drawn. A file has those only beside the rows."""
    known = read_centres(id_array(saved.centres or []), archive, estimate, estimate.point)
    shape = (saved.run.chains, saved.run.draws, len(known.names), len(known.whole.entries))
    effects, draws = archive.numbers(_CENTRES, *shape), estimate.draws
    if estimate.dataset is not None:
        places = known.find(estimate.data.centres)
        if "patients/starts" not in archive or (places[estimate.panel.centre_of_subject] < 0).any():
            again = _sample_again(saved.run, Problem(**estimate.parts()))
            return replace(
                estimate,
                draws=again,
                recalled=None,
                notes=tuple(dict.fromkeys((*estimate.notes, _SAMPLED_AGAIN))),
            )
        rng, layout = np.random.default_rng(saved.run.seed), estimate.model.layout
        new = draw_level(draws.parameters.effects, layout.effect_blocks, len(places), rng)[
            ..., layout.centre_effects
        ]
        effects = np.where(places[:, None] < 0, new, effects[:, :, places])  # a name may have no usable row
    parameters = replace(draws.parameters, others={**draws.parameters.others, CENTRE_EFFECTS: effects})
    return replace(estimate, draws=replace(draws, parameters=parameters), saved_centres=known)


def _require_suited(problem: Problem) -> None:
    suited = problem.model.residuals == "normal" or bool(problem.model.layout.residuals.blocks)
    try:
        require_sampler(problem)
    except ModelError:
        suited = False
    require(suited, "its method does not suit its model")


def _require_possible(run: Run) -> None:
    sizes = (run.chains, run.draws - 9, run.warmup + 1, run.thin)
    possible = (
        min(sizes) >= 1 and max(*sizes, run.target_ess) <= 1e12 and run.seed >= 0 and run.target_ess > 0
    )
    require(possible, "its run is impossible")
    known = run.asked.keys() <= {"draws", "warmup", "thin", "most_sweeps", "priors"}
    obeyed = all(run.asked.get(name) in (None, getattr(run, name)) for name in ("draws", "warmup"))
    thinned = isinstance(thin := run.asked.get("thin", 1), int) and thin <= run.thin
    require(known and obeyed and thinned, "its run is not the one that was asked for")


def _sample_again(run: Run, problem: Problem) -> Draws:
    from longmix.fitting.posterior import estimate_posterior

    options = distribution_options(problem.model)
    options |= {"chains": run.chains, "seed": run.seed, "target_ess": run.target_ess}
    return estimate_posterior(problem, **options, **run.asked).draws


def _latent_arrays(latents: Latents) -> Arrays:
    return {
        "patients/effect_mean": latents.effect_mean,
        "patients/effect_sd": latents.effect_sd,
        "patients/effect_draws": latents.effects,
        "patients/effect_draw_places": latents.kept,
        "patients/effect_weights": latents.effect_weights,
        "patients/residual_weights": latents.residual_weights,
    }


def _read_latents(saved: SavedPosterior, archive: Archive, problem: Problem) -> Latents:
    layout, subjects, rows = problem.model.layout, problem.usage.subjects, problem.usage.rows_used
    effects = archive.numbers("patients/effect_draws", None, subjects, layout.n_effects)
    places = archive.array("patients/effect_draw_places", "i", (len(effects), 2))
    within = (places >= 0).all() and (places < (saved.run.chains, saved.run.draws)).all()
    require(within, "patients/effect_draw_places is out of range")
    return Latents(
        effect_mean=archive.numbers("patients/effect_mean", subjects, layout.n_effects),
        effect_sd=archive.numbers("patients/effect_sd", subjects, layout.n_effects),
        effects=effects,
        kept=places,
        effect_weights=archive.numbers("patients/effect_weights", len(layout.effect_blocks), subjects),
        residual_weights=archive.numbers("patients/residual_weights", len(layout.residuals.blocks), rows),
        mean_deviance=saved.mean_deviance,
        deviance_at_mean=saved.deviance_at_mean,
    )
