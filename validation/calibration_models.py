"""One small model of each kind, with its parameters and cohort drawn from the prior by none of longmix's code.

Every level is skew-t. Each function returns a formula, the cohort's outcomes, and any options of `longmix.sample`.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy import interpolate, special, stats

SUBJECTS, END = 24, 2.0
NORMAL = {
    "coefficient": (0.3, 0.7),
    "effect_skew": (0, 0.8),
    "residual_skew": (0, 1),
    "log_gap": (0.2, 0.4),
    "spread": (0, 0.5),
    "baseline": (-0.8, 0.4),
    "baseline[power]": (0.3, 0.25),
    "hazard": (0.2, 0.4),
}
LOG_NORMAL = {"dispersion": (1, 0.7), "ou_range": (-0.3, 0.7)}
HALF_T = {
    "effect_scale": 0.6,
    "residual_scale": 0.5,
    "ou_scale": 0.8,
    "brownian_scale": 0.8,
    "ibm_scale": 1.2,
}
PRIORS = {
    **{name: f"normal{values}" for name, values in NORMAL.items() if "[" not in name},
    **{name: f"log-normal{values}" for name, values in LOG_NORMAL.items()},
    **{name: f"half-t(5, {scale})" for name, scale in HALF_T.items()},
    **dict.fromkeys(["effect_df", "residual_df"], "3 + gamma(2, 0.3)"),
}
INTERCEPT, SLOPE = "arm + t + (1 | id)", "arm + t + (1 + t | id)"


def skew_t(rng, skew, noise, df, owners):
    weights = rng.gamma(df / 2, 2 / df, owners.max() + 1)[owners, None]
    centre = np.sqrt(df / np.pi) * special.gamma((df - 1) / 2) / special.gamma(df / 2)
    return (skew * np.abs(rng.normal(size=noise.shape)) + noise) / np.sqrt(weights) - skew * centre


class Cohort:
    """Two to six visits a subject. `truth` has each parameter as it is drawn, and the first subject's effects."""

    def __init__(self, rng):
        self.rng, self.truth = rng, defaultdict(list)
        self.who = np.repeat(np.arange(SUBJECTS), rng.integers(2, 7, SUBJECTS))
        self.t, self.arm = rng.uniform(0, END, len(self.who)), self.who % 2

    def table(self, **outcomes):
        return pd.DataFrame({"id": self.who, "arm": self.arm, "t": self.t, **outcomes})

    def draw(self, name, size=1):
        if name in HALF_T:
            values = HALF_T[name] * abs(self.rng.standard_t(5, size))
        elif name in LOG_NORMAL:
            values = self.rng.lognormal(*LOG_NORMAL[name], size)
        else:
            values = self.rng.normal(*NORMAL[name], size)
        self.truth[name.partition("[")[0]] += list(values)
        return values

    def level(self, name, size):
        """A function that draws (units, size) values, given whose tail weight each unit has."""
        rng, skew, df = self.rng, self.draw(f"{name}_skew", size), 3 + self.rng.gamma(2, 1 / 0.3)
        diagonal = 10 * rng.gamma(0.5, HALF_T[f"{name}_scale"] ** 2, size)  # Huang and Wand's prior
        scale = np.atleast_2d(stats.invwishart(4 + size, np.diag(diagonal)).rvs(random_state=rng))
        sds, root = np.sqrt(np.diag(scale)), np.linalg.cholesky(scale)
        self.truth[f"{name}_scale"] += list(sds)
        self.truth[f"{name}_scale_correlation"] += list(
            (scale / sds / sds[:, None])[np.triu_indices(size, 1)]
        )
        self.truth[f"{name}_df"].append(df)
        return lambda owners: skew_t(rng, skew, rng.normal(size=(len(owners), size)) @ root.T, df, owners)

    def effects(self, size=1, unit=None):
        """(rows, size)"""
        unit = self.who if unit is None else unit
        found = self.level("effect", size)(np.arange(unit.max() + 1))[unit]
        self.truth["effect"] += list(found[0])
        return found

    def residuals(self, size=1, by_subject=False):
        return self.level("residual", size)(self.who if by_subject else np.arange(len(self.who))).T.squeeze()

    def fixed(self):
        intercept, arm, slope = self.draw("coefficient", 3)
        return intercept + arm * self.arm + slope * self.t

    def line(self, size=1):
        """With a random intercept, and a random slope if `size` is 2."""
        return self.fixed() + (self.effects(size) * self.t[:, None] ** np.arange(size)).sum(axis=1)


def binomial(c):
    yes = c.rng.random(len(c.t)) < special.expit(c.line())
    return f"y ~ {INTERCEPT}", c.table(y=yes), {"family": "binomial"}


def poisson(c):
    return f"y ~ {SLOPE}", c.table(y=c.rng.poisson(np.exp(c.line(2)))), {"family": "poisson"}


def negbin(c):
    theta, days = c.draw("dispersion"), c.rng.uniform(1, 3, len(c.t))
    y = c.rng.poisson(c.rng.gamma(theta, days * np.exp(c.line()) / theta))
    return f"y ~ offset(log(days)) + {INTERCEPT}", c.table(y=y, days=days), {"family": "negbin"}


def gamma(c):
    shape = c.draw("dispersion")
    return f"y ~ {INTERCEPT}", c.table(y=c.rng.gamma(shape, np.exp(c.line()) / shape)), {"family": "gamma"}


def ordinal(c):
    """A cohort that lacks a level has another model."""
    y = np.digitize(c.rng.logistic(c.line()), np.append(0, np.exp(c.draw("log_gap", 2)).cumsum()))
    return f"y ~ {INTERCEPT}", c.table(y=y) if len(set(y)) == 4 else None, {"family": "ordinal"}


def mixed(c):
    first, second = np.array([c.fixed(), c.fixed()]) + c.effects(2).T
    table = c.table(yes=c.rng.random(len(c.t)) < special.expit(first), y=second + c.residuals())
    return f"yes, y ~ {INTERCEPT}", table, {"family": {"yes": "binomial"}}


def limits(c):
    """Both outcomes may be censored at one visit, and one has gaps."""
    a, b = np.array([c.fixed(), c.fixed()]) + c.effects(2).T + c.residuals(2)
    a, b = np.where(a < 0.2, "<0.2", a.astype(str)), np.where(b > 1.3, ">1.3", b.astype(str))
    return f"a, b ~ {INTERCEPT}", c.table(a=a, b=np.where(c.rng.random(len(b)) < 0.2, None, b)), {}


_EDGES = END * np.linspace(0, 1, 2001) ** 4  # of the steps in which event times are drawn
_TIMES = (_EDGES[1:] + _EDGES[:-1]) / 2


def _followed(c, log_hazards, entry):
    """`log_hazards` gives (events, times) from an arm, a level at time 0, and a slope. Visits end at the exit."""
    (intercept, arm, slope), effects, rows = c.draw("coefficient", 3), c.level("effect", 2), []
    for i in range(SUBJECTS):
        when = -1
        while when <= entry[i]:
            (b,) = effects(np.zeros(1, dtype=int))
            line = intercept + arm * (i % 2) + b[0], slope + b[1]
            cumulative = np.cumsum(np.exp(log_hazards(i % 2, *line).clip(max=200)) * np.diff(_EDGES), axis=1)
            times = [np.interp(c.rng.exponential(), np.append(0, own), _EDGES) for own in cumulative]
            when = min(times)
        rows.append([*line, when, (1 + np.argmin(times)) * (when < END), *b])
    level, rate, when, fate, *b = np.array(rows)[c.who].T
    entry = entry[c.who]
    y = np.where((entry <= c.t) & (c.t <= when), level + rate * c.t + c.residuals(), np.nan)
    c.truth["effect"] = [own[np.isfinite(y).argmax()] for own in b]
    return c.table(y=y, entry=entry, exit=when, fate=fate).assign(t=np.clip(c.t, entry, when))


def event(c):
    """With a spline for the baseline, which ends at the last exit."""
    baseline = interpolate.BSpline([0] * 4 + [1] + [END] * 4, c.draw("baseline", 5), 3)(_TIMES)
    of_arm, of_value = c.draw("hazard", 2)

    def log_hazards(arm, level, slope):
        return np.array([baseline + of_arm * arm + of_value * (level + slope * _TIMES)])

    table = _followed(c, log_hazards, np.zeros(SUBJECTS))
    options = {"event": "Surv(exit, fate == 1) ~ arm + value(y)", "time": "t", "baseline_knots": [1]}
    return f"y ~ {SLOPE}", table if table["exit"].max() == END else None, options


def late_entry(c):
    """With two competing events, whose baselines are Weibull."""
    first, second = (c.draw("baseline") + c.draw("baseline[power]") * np.log(_TIMES) for _ in range(2))
    of_area, of_slope = c.draw("hazard", 2)

    def log_hazards(arm, level, slope):
        return np.array([first + of_area * (level + slope * _TIMES / 2), second + of_slope * slope])

    table = _followed(c, log_hazards, c.rng.uniform(-0.2, 0.7, SUBJECTS).clip(0))
    events = ["Surv(entry, exit, fate == 1) ~ area(y)", "Surv(entry, exit, fate == 2) ~ slope(y)"]
    priors = PRIORS | {"baseline[baseline 2]": f"normal{NORMAL['baseline[power]']}"}
    return f"y ~ {SLOPE}", table, {"event": events, "time": "t", "baseline": "weibull", "priors": priors}


def process(name, c):
    early, late = np.minimum.outer(c.t, c.t), np.maximum.outer(c.t, c.t)
    if name == "ou":
        shape = np.exp((early - late) / c.draw("ou_range"))
    else:
        shape = early if name == "brownian" else early**2 * (3 * late - early) / 6
    root = np.linalg.cholesky(shape * (c.who == c.who[:, None]) + 1e-12 * np.eye(len(c.t)))
    y = c.line() + c.draw(f"{name}_scale") * root @ c.rng.normal(size=len(c.t)) + c.residuals()
    return f"y ~ {INTERCEPT} + {name}(t | id)", c.table(y=y), {}


def sigma(c):
    """The residuals' parameters are those at the columns' means."""
    columns = np.column_stack([c.arm, c.t])
    y = c.line() + c.residuals() * np.exp((columns - columns.mean(axis=0)) @ c.draw("spread", 2))
    return f"y ~ {INTERCEPT}", c.table(y=y), {"sigma": "~ arm + t"}


def weights(c):
    n = c.rng.integers(1, 6, len(c.t))
    y = c.line() + c.residuals(by_subject=True) / np.sqrt(n)
    return f"y ~ {INTERCEPT}", c.table(y=y, n=n), {"weights": "n", "tails": "subject"}


def gr(c):
    y = c.fixed() + np.where(c.arm == 0, c.effects()[:, 0], c.effects()[:, 0]) + c.residuals()
    return "y ~ arm + t + (1 | gr(id, by = arm))", c.table(y=y), {}


def centres(c):
    centre = c.who // 3
    y = c.line() + c.effects(unit=centre)[:, 0] + c.residuals()
    return f"y ~ {INTERCEPT} + (1 | centre)", c.table(y=y, centre=centre), {}


KINDS = {
    **{
        own.__name__: own
        for own in (binomial, poisson, negbin, gamma, ordinal, mixed, limits, event, late_entry)
    },
    **{name: partial(process, name) for name in ("ou", "brownian", "ibm")},
    **{own.__name__: own for own in (sigma, weights, gr, centres)},
}
