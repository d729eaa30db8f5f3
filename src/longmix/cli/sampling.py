"""The options of the sampler, which several commands take."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from longmix.cli.options import given
from longmix.errors import ModelError

Distribution = Literal["normal", "t", "skew-normal", "skew-t"]


@Parameter(name="*", group=Group("The sampler", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class SamplingOptions:
    """Parameters
    ----------
    effects
        The distribution of the subjects' effects. The default is normal.
    residuals
        The distribution of the residuals of gaussian and lognormal outcomes. The default is skew-t.
    tails
        What t residuals give less weight to: an unusual visit, or a noisy subject.
    priors
        auto, the default, follows the data's units.
    prior
        Override one prior, such as "age=normal(0, 1)". Repeat the option for more.
    chains
        The default is 4.
    draws
        Kept per chain. By default the chains run until they converge.
    warmup
        Sweeps to discard at the start of each chain.
    thin
        Sweeps per kept draw.
    target_ess
        The effective sample size that counts as converged. The default is 400.
    most_sweeps
        Per chain, after warm-up: where chains that have not converged stop. The default is 200,000.
    seed
        The same seed gives the same draws.
    progress
        Whether to show progress on stderr.
    """

    effects: Distribution | None = None
    residuals: Distribution | None = None
    tails: Literal["visit", "subject"] | None = None
    priors: Literal["auto", "paper"] | None = None
    prior: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    chains: int | None = None
    draws: int | None = None
    warmup: int | None = None
    thin: int | None = None
    target_ess: float | None = None
    most_sweeps: int | None = None
    seed: int | None = None
    progress: bool | None = None

    def keywords(self) -> dict[str, Any]:
        """Those that were given, as the Python call takes them."""
        options = given(vars(self) | {"prior": None})
        if self.prior:
            options["priors"] = {"base": self.priors or "auto"} | dict(map(_override, self.prior))
        return options


DEFAULT_SAMPLING = SamplingOptions()


def _override(text: str) -> tuple[str, str]:
    name, _, distribution = text.rpartition("=")  # a term, such as ns(t, df = 3)1, may hold an equals sign
    if not name.strip():
        raise ModelError(f'Write --prior as NAME=DISTRIBUTION, such as "age=normal(0, 1)", not {text!r}.')
    return name.strip(), distribution.strip()
