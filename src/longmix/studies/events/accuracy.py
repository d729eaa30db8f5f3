"""How well risks foretell the events up to a time, when censoring hides some of the outcomes.

Those whose outcome is known stand in for the rest, with the inverse of the chance of staying uncensored as their
weight. A competing event is a known outcome (Graf and others 1999; Blanche and others 2013).
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from longmix.numerics.arrays import Bools, Floats
from longmix.studies.events.incidence import Exits


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Of subjects who were all at risk at one start."""

    case: Bools  # had the event by the end
    weight: Floats  # 0 where censoring came first. The mean is 1.

    @classmethod
    def of(cls, exits: Exits, cause: int, end: float) -> "Outcomes":
        """An event at the very time of a censoring comes before it. To be censored at the end is to be known."""
        happened = (exits.cause > 0) & (exits.exit <= end)
        times, censored = np.unique(exits.exit[exits.cause == 0], return_counts=True)
        later = len(exits) - np.sort(exits.exit).searchsorted(times, "right")
        staying = np.cumprod(np.r_[1.0, later / (later + censored)])
        chance = staying[times.searchsorted(np.minimum(exits.exit, end))]
        return cls(happened & (exits.cause == cause), (happened | (exits.exit >= end)) / chance)

    @property
    def observed(self) -> float:
        """The share who had the event, which equals the cumulative incidence."""
        return float(np.mean(self.weight * self.case))

    def brier(self, risk: Floats) -> float:
        """The mean squared error."""
        return float(np.mean(self.weight * (self.case - risk) ** 2))

    def auc(self, risk: Floats) -> float:
        """The chance that a case had a higher risk than a subject who was no case. A tie counts half."""
        _, rank = np.unique(risk, return_inverse=True)
        cases, others = (np.bincount(rank, self.weight * own) for own in (self.case, ~self.case))
        pairs = cases.sum() * others.sum()
        return float(cases @ (others.cumsum() - others / 2) / pairs) if pairs else np.nan

    def calibration_slope(self, risk: Floats) -> float:
        """Of the outcome's log odds on the risk's. Under 1, the risks are too extreme. NaN if it has no maximum."""
        x = logit(risk.clip(1e-6, 1 - 1e-6))
        cases, others = x[self.case], x[~self.case & (self.weight > 0)]
        if not (len(cases) and len(others)) or cases.min() >= others.max() or cases.max() <= others.min():
            return np.nan
        design, weight = np.array([np.ones(len(x)), x - x.mean()]), self.weight / len(x)

        def loss(beta: Floats) -> tuple[float, Floats]:
            eta = beta @ design
            gradient = design @ (weight * (expit(eta) - self.case))
            return float(weight @ (np.logaddexp(0, eta) - self.case * eta)), gradient

        from scipy.optimize import minimize  # slow to import, and every report imports this file

        return float(minimize(loss, np.array([x.mean(), 1.0]), jac=True, tol=1e-9).x[1])
