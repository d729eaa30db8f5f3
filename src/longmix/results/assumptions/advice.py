"""The formula or option to try, when a model fails a check."""

from dataclasses import dataclass

from longmix.design.checks.ranges import never_negative
from longmix.design.expression import quoted
from longmix.design.formula import parse
from longmix.model.families import Family
from longmix.results.estimate import Estimate
from longmix.results.questions import is_stepped
from longmix.results.roles import random_slopes

_ROBUST = 'inference="robust", which guards the coefficients\' intervals'
_BOOTSTRAP = "the bootstrap, which guards the coefficients' intervals"


@dataclass(frozen=True, eq=False)
class Advice:
    """For outcome k. Each text completes "Try ..."."""

    estimate: Estimate
    k: int
    time: str | None

    def for_correlation(self, positive: bool = True) -> str:
        design, (t, subject) = self.estimate.design, self._names
        assert self.time is not None
        terms = [term.name for term in design.parsed[self.k].right.serial]
        if not self._takes_residual_terms:
            curve = f"ns({t}, df=2)" if self.time in random_slopes(design) else t
            return self._robust if self._stepped else f"(1 + {curve} | {subject}) as the random term"
        if self._stepped:
            visit = t if design.variables[self.time].levels else f"factor({t})"
            return (
                self._robust
                if "us" in terms or design.events or not self.estimate.panel.gaussian
                else f"us({visit} | {subject}) as the only term with a bar{self._by_fit}"
            )
        if not positive:
            return self._robust
        if "sp_exp" in terms:
            return f"ou({t} | {subject}) in place of sp_exp, which leaves no room for measurement error"
        span = design.variables[self.time].range or (0.0, 0.0)
        processes = ("ou",) if span[0] < 0 or design.events else ("ou", "brownian", "ibm")
        if spare := [name for name in processes if name not in terms]:
            slope = f"a random slope, as in (1 + {t} | {subject}), or " * (
                self.time not in random_slopes(design)
            )
            return f'{slope}a level that wanders: "{self._formula} + {spare[0]}({t} | {subject})"'
        return self.for_spread(self.time)

    def for_trend(self) -> str:
        t, _ = self._names
        return f"{t} as a fixed term" if self._stepped else f"a freer curve, such as ns({t}, df=4)"

    def for_spread(self, name: str | None) -> str:
        """Where it changes with a covariate, or with the level if there is no name."""
        if not self._family.normal:
            return self.for_dispersion()
        if name is None:
            if self._could_be_logged:
                plain = self.estimate.model.layout.residuals.plain and not self.estimate.sampled
                plain &= not self.estimate.panel.censored[self.k].any()
                return 'family="lognormal"' + ', or sigma="power"' * plain
            if self._family.logged and self.estimate.panel.censored[self.k].any():
                return 'family="gaussian"'
            return 'family="gaussian" or "gamma"' if self._family.logged else self._robust
        if not self._takes_residual_terms:
            return self._robust
        design, term = self.estimate.design, quoted(name)
        if name == self.time and not self._stepped:
            term = f"ns({term}, df=3)"
        given = [":".join(f.label for f in own) for own in design.parsed[self.k].residual.spread if own]
        if term.replace("=", " = ") in given:
            term = term.replace("df=3", "df=5") if name == self.time else f"ns({term}, df=3)"
        kept = [own for own in given if name not in own]
        return f'sigma="~ {" + ".join([*kept, term])}"'

    def for_shape(self, level: str, right: bool) -> str:
        """Of the "effects" or the "residuals". `right` says that they are skewed to the right."""
        model = self.estimate.model
        if not self._family.normal:
            return self.for_dispersion()
        choices = ['family="lognormal"'] * (right and self._could_be_logged)
        if getattr(model, level) == "skew-t":
            choices.append(f'tails="{"subject" if model.tails == "visit" else "visit"}"')
        elif self._can_be_sampled:
            choices.append(f'longmix.sample with {level}="skew-t"')
        else:
            choices.append("validate, to see whether the forecasts suffer")
        return ", or ".join(choices)

    def for_dispersion(self) -> str:
        return {
            "poisson": 'family="negbin"',
            "binomial": f'family="beta" on the proportions, or {self._robust}',
            "gamma": 'family="lognormal", which takes sigma=',
        }.get(self._family.name, self._robust)

    def for_leaving(self) -> str:
        t, _ = self._names
        return f"a column that marks those who left, as in left * {t}, to see how much rests on that"

    @property
    def _family(self) -> Family:
        return self.estimate.model.families[self.k]

    @property
    def _takes_residual_terms(self) -> bool:
        """A fit takes processes and sigma formulas only if the whole model is normal."""
        return self.estimate.panel.gaussian or (self.estimate.sampled and self._family.normal)

    @property
    def _can_be_sampled(self) -> bool:
        model = self.estimate.model
        lacking = (family.powered or family.inflated or family.name == "beta" for family in model.families)
        return not (model.layout.residuals.replaced or any(lacking))

    @property
    def _names(self) -> tuple[str, str]:
        return quoted(self.time or "t"), quoted(self.estimate.design.subject)

    @property
    def _stepped(self) -> bool:
        return self.time is not None and is_stepped(self.estimate.design, self.time)

    @property
    def _robust(self) -> str:
        return (_BOOTSTRAP if self.estimate.design.events else _ROBUST) + self._by_fit

    @property
    def _by_fit(self) -> str:
        return ", with longmix.fit" * self.estimate.sampled

    @property
    def _could_be_logged(self) -> bool:
        positive = (
            never_negative(self.estimate.design, self.k) and not (self.estimate.panel.y[self.k] == 0).any()
        )
        return self._family.link == "identity" and positive

    @property
    def _formula(self) -> str:
        """As typed, with any other outcomes that share it."""
        texts = [text for text in self.estimate.design.specification.formulas for _ in parse((text,))]
        return " ".join(texts[self.k].split())
