"""A likelihood fit's own part of the file."""

from dataclasses import fields
from typing import Literal

import numpy as np
from msgspec import Struct

from longmix.likelihood.inference import METHODS, Robust, Wald
from longmix.likelihood.optimum import Optimum
from longmix.model.parameters import Model, Parameters
from longmix.results.estimate import Problem
from longmix.results.faint import Faint
from longmix.results.likelihood import Integration, LikelihoodEstimate
from longmix.saving.archive import LARGEST, Archive, Arrays, Count, Number, require
from longmix.saving.centres import centre_arrays, read_centres, shareable
from longmix.saving.patients import id_array, plain_ids
from longmix.saving.problem import parameter_arrays, read_changes, read_parameters
from longmix.saving.robust import read_recalled, recalled, recalled_arrays


class SavedLikelihood(Struct, tag="likelihood", tag_field="kind"):
    method: Literal["reml", "ml"]
    inference: str
    loglik: Number
    converged: bool
    ranks: tuple[Count, ...]
    integration: Integration | None
    centres: list[int | float | str] | None = None  # those whose evidence is kept
    faint: bool = False  # whether a measurement error or a process has a variance or a rate at or near zero
    lost_spreads: tuple[Count, ...] = ()  # the outcomes whose error is so in some rows only


def write_likelihood(estimate: LikelihoodEstimate, include_data: bool) -> tuple[SavedLikelihood, Arrays]:
    optimum, centres = estimate.optimum, shareable(estimate)
    saved = SavedLikelihood(
        method=estimate.method,  # type: ignore[arg-type]
        inference=estimate.inference.name,
        loglik=optimum.loglik,
        converged=optimum.converged,
        ranks=optimum.ranks,
        integration=estimate.integration,
        centres=None if centres is None else plain_ids(centres.names.tolist()),
        faint=estimate.faint is not None,
        lost_spreads=estimate.lost_spreads,
    )
    arrays = parameter_arrays("estimates", optimum.parameters, estimate)
    arrays |= parameter_arrays("errors", optimum.errors, estimate)
    if centres is not None:
        arrays |= centre_arrays(centres)
    if estimate.unbounded is not None:
        arrays["inference/unbounded"] = estimate.unbounded
    if estimate.alone is not None:
        arrays["inference/markers_alone"] = estimate.alone
    if estimate.singular_effects:
        arrays["inference/unseen"] = estimate.unseen
    if faint := estimate.faint:
        arrays |= parameter_arrays("faint/start", faint.start, estimate)
        arrays |= parameter_arrays("faint/steps", faint.steps, estimate)
    return saved, arrays | _inference_arrays(estimate, include_data)


def read_likelihood(saved: SavedLikelihood, archive: Archive, problem: Problem) -> LikelihoodEstimate:
    _require_suited(saved, problem.model)
    point = read_parameters(archive, "estimates", problem)
    inference = _read_inference(saved, archive, problem)
    optimum = Optimum(
        parameters=point,
        loglik=saved.loglik,
        converged=saved.converged,
        ranks=saved.ranks,
        covariance=inference.root @ inference.root.T,
        errors=read_changes(archive, "errors", problem, point),
    )
    unbounded = None
    if "inference/unbounded" in archive:
        unbounded = archive.numbers("inference/unbounded", None, len(inference.root))
        require(len(unbounded), "inference/unbounded is empty")
    size = problem.model.layout.n_effects
    missing = size - sum(saved.ranks)
    return LikelihoodEstimate(
        **problem.parts(),
        method=saved.method,
        optimum=optimum,
        inference=inference,
        integration=saved.integration,
        unbounded=unbounded,
        alone=archive.numbers("inference/markers_alone", 2, len(inference.root))
        if problem.design.events
        else None,
        saved_unseen=archive.numbers("inference/unseen", missing, size) if missing else None,
        saved_faint=_read_faint(archive, problem, point) if saved.faint else None,
        saved_lost_spreads=saved.lost_spreads,
        saved_centres=read_centres(id_array(saved.centres or []), archive, problem, point)
        if problem.design.centre
        else None,
    )


def _read_faint(archive: Archive, problem: Problem, point: Parameters) -> Faint:
    start = read_parameters(archive, "faint/start", problem)
    return Faint(start, read_changes(archive, "faint/steps", problem, point))


def _require_suited(saved: SavedLikelihood, model: Model) -> None:
    require(model.effects == model.residuals == "normal", "a likelihood fit has normal effects and residuals")
    require(saved.inference in METHODS, "it names an unknown kind of inference")
    require(saved.integration is None or saved.method == "ml", "its method does not suit its families")
    spreads = {own.outcome for own in model.layout.residuals.spreads}
    require(spreads.issuperset(saved.lost_spreads), "it names a formula for sigma that it lacks")
    sizes = [len(block) for block in model.layout.effect_blocks]
    fits = len(saved.ranks) == len(sizes) and np.less_equal(saved.ranks, sizes).all()
    require(fits, "its ranks do not fit its random effects")


def _inference_arrays(estimate: LikelihoodEstimate, include_data: bool) -> Arrays:
    inference = estimate.inference
    if inference.name == Robust.name and not (include_data and isinstance(inference, Robust)):
        return recalled_arrays(recalled(estimate))
    return {f"inference/{field.name}": getattr(inference, field.name) for field in fields(inference)}


def _read_inference(saved: SavedLikelihood, archive: Archive, problem: Problem) -> Wald:
    size, kind = int(problem.aliasing.kept.sum()), METHODS[saved.inference]
    root, whitened = (archive.numbers(f"inference/{name}", size, size) for name in ("root", "whitened"))
    errors = np.linalg.norm(root, axis=1)
    regular = (errors > 1 / LARGEST).all() and np.linalg.slogdet(root / errors[:, None]).sign != 0
    require(regular, "inference/root is singular")
    if kind is Robust and "inference/information" not in archive:
        quadrature = saved.integration.asked if saved.integration else None
        return read_recalled(archive, Wald(root, whitened), problem, saved.method, quadrature)
    # Whatever else a method has is a stack of matrices, but for Robust's directions.
    shapes = {field.name: (size,) if field.name == "lone" else (size, size) for field in fields(kind)[2:]}
    return kind(root, whitened, *(archive.numbers(f"inference/{n}", None, *s) for n, s in shapes.items()))
