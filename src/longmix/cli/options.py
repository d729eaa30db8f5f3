"""The options that describe a model, which several commands take."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from longmix.errors import ModelError

Flag = Annotated[bool, Parameter(negative="")]


@Parameter(name="*", group=Group("The model", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """Parameters
    ----------
    family
        gaussian (the default), lognormal, gamma, binomial, poisson, negbin, beta or ordinal. For one outcome, write
        OUTCOME=FAMILY, and repeat the option.
    structure
        How the outcomes' random effects relate. The default is separate.
    correlated_residuals
        Whether outcomes measured at one visit have correlated residuals.
    confidence
        The level of every interval, such as 0.9. The default is 0.95.
    censored
        What to do with an outcome's cells such as <0.3: model (the default), limit or missing. Or a column of flags,
        which for one of several outcomes is OUTCOME=COLUMN; repeat the option.
    missing_codes
        Take a number such as 999 or -99 that lies far outside its column as missing, or keep it. By default it is
        refused.
    weights
        A column of precision weights: a visit's residual variance is divided by its weight.
    sigma
        A linear model of the log residual SD, such as "~ arm + t". For one outcome, write "OUTCOME ~ arm + t", and
        repeat the option. Or "power", or OUTCOME=power, for an SD of sigma |true level|^power.
    zero_inflation
        For poisson and negbin, a logistic model of extra zeros, such as "~ 1" or "~ arm". For one outcome, write
        "OUTCOME ~ arm", and repeat the option.
    event
        A time to event whose hazard follows the markers, such as "Surv(exit, died) ~ age + value(egfr)". Repeat the
        option for competing events.
    events
        A table with a row for each subject, if the event's columns are not with the visits. Subjects whom --where
        excludes leave it too. The other reading options do not apply to it.
    baseline_hazard
        The default is spline.
    baseline_knots
        Its interior knots, such as 2,5. By default, a few quantiles of the event times.
    """

    family: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    structure: Literal["separate", "shared", "scaled", "independent"] | None = None
    correlated_residuals: Annotated[
        bool | None, Parameter(negative=["--no-correlated-residuals", "--independent-residuals"])
    ] = None
    confidence: float | None = None
    censored: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    missing_codes: Literal["drop", "keep"] | None = None
    weights: str | None = None
    sigma: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    zero_inflation: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    event: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    events: Path | None = None
    baseline_hazard: Literal["spline", "weibull", "piecewise"] | None = None
    baseline_knots: str | None = None

    def timed(self, time: str | None) -> "ModelOptions":
        """For a command that has its own --time, which is then the event's clock too."""
        return TimedModelOptions(**vars(self), time=time) if self.event else self

    def keywords(self) -> dict[str, Any]:
        """Those that were given, as the Python call takes them. Those of events still need `for_fit`."""
        return given(
            vars(self)
            | {
                "event": self.event or None,
                "family": _by_outcome("family", self.family),
                "sigma": _formulas("sigma", self.sigma),
                "zero_inflation": _formulas("zero-inflation", self.zero_inflation),
                "censored": _by_outcome("censored", self.censored),
            }
        )


@Parameter(name="*", group=Group("The model", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class TimedModelOptions(ModelOptions):
    """Parameters
    ----------
    time
        With --event, the covariate that holds each visit's time. By default, the one number that changes within
        subjects.
    """

    time: str | None = None


@Parameter(name="*", group=Group("The likelihood", sort_key=2))
@dataclass(frozen=True, kw_only=True)
class LikelihoodOptions:
    """Parameters
    ----------
    method
        The default is reml where every outcome is gaussian or lognormal.
    inference
        The default is satterthwaite for those families, and wald for the others, or robust if overdispersed.
    quadrature
        Points per dimension for the other families. 1 is Laplace. By default it is chosen for accuracy.
    """

    method: Literal["reml", "ml"] | None = None
    inference: Literal["satterthwaite", "kenward-roger", "robust", "wald"] | None = None
    quadrature: int | None = None

    def keywords(self) -> dict[str, Any]:
        return given(vars(self))


@Parameter(name="*", group=Group("The tests", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class TestOptions:
    """Parameters
    ----------
    null
        Test each comparison against this value, such as a margin, on the scale of its estimate.
    alternative
        The default is two-sided. For a posterior, greater or less gives the probability of lying beyond the null.
    adjust
        Add p-values that are adjusted over all the table's comparisons.
    """

    null: float | None = None
    alternative: Literal["two-sided", "greater", "less"] | None = None
    adjust: Literal["holm"] | None = None

    def keywords(self) -> dict[str, Any]:
        return given(vars(self))


DEFAULT_MODEL, DEFAULT_LIKELIHOOD, USUAL_TESTS = ModelOptions(), LikelihoodOptions(), TestOptions()
TIMED_MODEL = TimedModelOptions()


def one_or_many(formulas: tuple[str, ...]) -> str | list[str]:
    if not formulas or (len(formulas) > 1 and not all("~" in text for text in formulas)):
        raise ModelError(
            'A formula is needed after the file, in quotes, such as "egfr ~ month + (1 + month | id)".'
        )
    return formulas[0] if len(formulas) == 1 else list(formulas)


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def refuse(mode: str, /, **options: object) -> None:
    """An option that would have no effect is a mistake."""
    for name, value in options.items():
        if value is not None and value is not False and value != ():
            raise ModelError(f"--{name.replace('_', '-')} does not apply {mode}.")


def refuse_all(mode: str, names: Iterable[str]) -> None:
    """For options that are known to have been given, even as false."""
    refuse(mode, **dict.fromkeys(names, True))


def _by_outcome(option: str, texts: tuple[str, ...]) -> str | dict[str, str] | None:
    if len(texts) == 1 and "=" not in texts[0]:
        return texts[0]
    # One option may hold a list, "a=gamma,b=poisson", and an outcome's name may hold a comma.
    parts = [part for text in texts for part in (text.split(",") if text.count("=") > 1 else [text])]
    found = {name.strip(): value.strip() for name, _, value in (part.rpartition("=") for part in parts)}
    if "" in found or len(found) < len(parts):
        value = "COLUMN" if option == "censored" else option.upper()
        raise ModelError(
            f"Give --{option} once for all outcomes, or as OUTCOME={value} once for each outcome."
        )
    return found or None


def _formulas(option: str, texts: tuple[str, ...]) -> str | dict[str, str] | None:
    """OUTCOME=power and OUTCOME=~t are read too, as for --family."""
    found = {}
    for text in texts:
        start = text.find("~") if "~" in text else text.rfind("=") + 1
        found[text[:start].strip("= ")] = text[start:].strip()
    if len(found) < len(texts) or ("" in found and len(texts) > 1):
        raise ModelError(
            f'Give --{option} once for all outcomes, or as "OUTCOME ~ TERMS" once for each outcome.'
        )
    return found.get("", found or None)
