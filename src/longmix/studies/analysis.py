"""One way to analyse a simulated cohort: a formula, and the options of `fit` or of `sample`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from longmix.design.build import build
from longmix.design.formula import parse
from longmix.errors import ModelError, listed, require_choice
from longmix.fitting.likelihood import fit_likelihood
from longmix.fitting.prepare import pose
from longmix.model.specification import OPTIONS, Specification, formula_texts, split_options
from longmix.numerics.arrays import Floats
from longmix.results.estimate import Estimate, Problem
from longmix.results.likelihood import LikelihoodEstimate
from longmix.studies.ranking import require_same_values
from longmix.studies.scale import Scale
from longmix.studies.scenario import Scenario

CRITERIA = ("aic", "bic", "loo", "waic", "dic", "conditional_dic")
DIAGNOSTICS = ("converged", "singular", "ess_coefficients", "ess_all", "rhat")
_LEAST_DRAWS, _CRITERIA_DRAWS = 100, 200  # over replicates, the criteria's own noise averages out
_FIT = ("method", "inference", "quadrature")
_OF_EVENTS = ("time", "baseline", "baseline_knots")
_SAMPLE = (
    "effects",
    "residuals",
    "tails",
    "priors",
    "chains",
    "draws",
    "warmup",
    "thin",
    "target_ess",
    "most_sweeps",
)

Ground = Scale | Literal["posterior"] | None  # on which a study's models are ranked, if they can be


@dataclass(frozen=True)
class Analysis:
    specification: Specification
    engine: dict[str, Any]  # for `sample` if it has any of that function's own options, else for `fit`

    @classmethod
    def of(cls, scenario: Scenario, given: object) -> "Analysis":
        """The scenario's own model, but for what is given: a formula, or a dict of options."""
        given = {"formula": given} if isinstance(given, str | list | tuple) else given
        if not isinstance(given, Mapping):
            raise ModelError(
                f'A model is a formula or a dict of options, such as {{"method": "ml"}}, not {given!r}.'
            )
        sampled = any(name in _SAMPLE for name in given)
        unwanted = (*_FIT * sampled, *_OF_EVENTS * (given.get("event", True) is None))
        unwanted += ("baseline_knots",) * ("baseline" in given)
        inherited = {name: value for name, value in scenario.options.items() if name not in unwanted}
        options: dict[str, Any] = {"formula": scenario.formula} | inherited | dict(given)
        for name in options:
            require_choice("option of a model", name, ("formula", *OPTIONS, *_FIT, *_SAMPLE))
        if sampled and (misplaced := [name for name in given if name in _FIT]):
            raise ModelError(
                f"One model cannot have options of both sample and fit: remove {listed(misplaced)}."
            )
        if "family" not in given:
            options["family"] = _inherited_family(
                scenario, options["formula"], options.get("family", "gaussian")
            )
        formula = options.pop("formula")
        model, engine = split_options(options)
        return cls(Specification.of(formula, **model), engine)

    @property
    def sampled(self) -> bool:
        return any(name in _SAMPLE for name in self.engine)

    def pose(self, cohort: pd.DataFrame, learned: Mapping[str, Any]) -> Problem:
        return pose(build(self.specification, cohort, learned, checked=False))

    def estimate(self, problem: Problem, seed: int) -> Estimate:
        if self.sampled:
            from longmix.fitting.posterior import estimate_posterior

            return estimate_posterior(problem, seed=seed, progress=False, **self.engine)
        estimate = fit_likelihood(problem, **self.engine)
        if not estimate.optimum.converged:
            raise ModelError("No maximum could be verified.")
        return estimate

    def rehearse(self, problem: Problem) -> Estimate:
        """An estimate made as cheaply as can be, to try the model."""
        brief: dict[str, Any] = {"draws": 10, "warmup": 0, "thin": 1} if self.sampled else {}
        if brief and self.engine.get("draws") is None:  # with both, the refusal must stand
            brief["most_sweeps"] = None
        return replace(self, engine=self.engine | brief).estimate(problem, 0)

    def __str__(self) -> str:
        said = self.specification
        if isinstance(said.family, Mapping) and len(families := set(said.family.values())) == 1:
            said = replace(said, family=families.pop())
        formulas, options = "; ".join(said.formulas), said.unusual | self.engine
        settings = "".join(f", {name}={value!r}" for name, value in options.items())
        return f'{"sample" if self.sampled else "fit"}("{formulas}"{settings})'


def _inherited_family(scenario: Scenario, formula: Any, family: Any) -> Any:
    """Without the scenario's outcomes that this formula leaves out."""
    if not isinstance(family, Mapping):
        return family
    used = {name for own in parse(formula_texts(formula)) for name in (own.name, *own.response.variables)}
    return {name: own for name, own in family.items() if name in used or name not in scenario.coefficients}


def common_ground(pilots: Mapping[str, Estimate]) -> Ground:
    """From the models' estimates for one cohort."""
    fits: dict[str, Any] = {name: pilot for name, pilot in pilots.items() if not pilot.sampled}
    if len(pilots) < 2 or 0 < len(fits) < len(pilots):
        return None
    try:
        require_same_values(pilots)
    except ModelError:
        return None
    return Scale.common_to(fits.values()) if fits else "posterior"


def scores(estimate: Any, ground: Ground) -> Floats:
    """The CRITERIA, in which lower is better, then the DIAGNOSTICS. NaN where one does not apply."""
    found = (_posterior_scores if estimate.sampled else _likelihood_scores)(estimate, ground)
    return np.array([found.get(name, np.nan) for name in (*CRITERIA, *DIAGNOSTICS)], dtype=float)


def _likelihood_scores(estimate: LikelihoodEstimate, ground: Ground) -> dict[str, float]:
    found: dict[str, float] = {"singular": estimate.singular}
    if isinstance(ground, Scale) and (ranked := ground.refit(estimate)).converged:
        return found | {"aic": ranked.aic, "bic": ranked.bic}
    return found


def _posterior_scores(estimate: Any, ground: Ground) -> dict[str, float]:
    from longmix.results.criteria import criteria

    table = estimate.convergence
    ess = table[["ess_bulk", "ess_tail"]].min(axis="columns")
    found = {"converged": estimate.converged, "rhat": table["rhat"].max(), "ess_all": ess.min()}
    found["ess_coefficients"] = ess[table["parameter"] == "coefficient"].min()
    if ground is None or len(estimate.pooled.coefficients) < _LEAST_DRAWS:
        return found
    figures = criteria(estimate, _CRITERIA_DRAWS, refit=False).figures
    return figures | found | {"loo": -2 * figures["elpd_loo"]}
