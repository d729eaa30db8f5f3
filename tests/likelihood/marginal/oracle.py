"""Cohorts with known truth, and their likelihood by brute force. Nothing here uses the engine or `families`."""

import itertools
from collections import Counter

import numpy as np
import pandas as pd
from scipy import optimize, special, stats


def outcome(family, eta, rng, dispersion=4.0, thresholds=(-1.0, 0.3, 1.5), zeros=0.3):
    """A family may also be "zero poisson" or "zero negbin", with this share of extra `zeros`."""
    if family == "ordinal":
        return 1 + np.searchsorted(thresholds, rng.logistic(eta))
    if family.startswith("zero "):
        return outcome(family[5:], eta + 1, rng, dispersion) * (rng.random(len(eta)) >= zeros)
    if family == "binomial":
        return rng.binomial(1, special.expit(eta))
    if family == "beta":
        mean = special.expit(np.clip(eta, -30, 30))
        return np.clip(rng.beta(dispersion * mean, dispersion * (1 - mean)), 1e-12, 1 - 1e-12)
    if family in ("gaussian", "lognormal"):
        value = eta + 0.6 * rng.normal(size=len(eta))
        return value if family == "gaussian" else np.exp(value)
    mean = np.exp(eta) if family == "poisson" else rng.gamma(dispersion, np.exp(eta) / dispersion)
    return mean if family == "gamma" else rng.poisson(mean)


def cohort(
    seed, families, subjects=60, visits=6, sd=0.8, slope_sd=0.0, correlation=0.5, missing=0.0, **options
):
    """Outcomes y0, y1, ... with eta = 0.3 + 0.5 arm - 0.4 t + b0 + b1 t, for t from 0 to 2."""
    rng, count = np.random.default_rng(seed), len(families)
    who, t = np.repeat(np.arange(subjects), visits), np.tile(np.linspace(0, 2, visits), subjects)
    across = correlation + (1 - correlation) * np.eye(count)
    b = rng.multivariate_normal(np.zeros(count), across, (2, subjects))[:, who]
    data = pd.DataFrame({"id": who, "t": t, "arm": who % 2})
    for k, family in enumerate(families):
        eta = 0.3 + 0.5 * (who % 2) - 0.4 * t + sd * b[0, :, k] + slope_sd * b[1, :, k] * t
        data[f"y{k}"] = np.where(rng.random(len(t)) < missing, np.nan, outcome(family, eta, rng, **options))
    return data


def joint(families, random="1"):
    """The formula and `family` for such a cohort."""
    names = [f"y{k}" for k in range(len(families))]
    return f"{', '.join(names)} ~ arm + t + ({random} | id)", dict(zip(names, families, strict=True))


def inflated(families, random="1", zeros="~ 1"):
    """The formula and the options, where some families have extra zeros."""
    formula, family = joint([name.removeprefix("zero ") for name in families], random)
    having = {f"y{k}": zeros for k, name in enumerate(families) if name.startswith("zero ")}
    return formula, {"family": family, "zero_inflation": having or None}


def log_level(place, eta, thresholds):
    """The log probability of each level's place, as a difference of two logistic tails on their thinner side."""
    ends = np.concatenate([[-np.inf], thresholds, [np.inf]])
    low, high = ends[place] - eta, ends[place + 1] - eta
    low, high = np.where(low > 0, -high, low), np.where(low > 0, -low, high)
    return special.log_expit(high) + np.log1p(-np.exp(special.log_expit(low) - special.log_expit(high)))


def log_density(family, y, eta, dispersion, trials):
    """The textbook formulas, in logarithms throughout, so that they hold however far out eta is."""
    gamma = special.gammaln
    if family == "binomial":
        ways = gamma(trials + 1) - gamma(y + 1) - gamma(trials - y + 1)
        return ways + y * eta - trials * np.logaddexp(0, eta)
    if family == "negbin":
        ways, odds = -np.log(y + dispersion) - special.betaln(y + 1, dispersion), eta - np.log(dispersion)
        return ways + y * odds - (y + dispersion) * np.logaddexp(0, odds)
    eta = np.clip(eta, -500, 500)
    if family == "beta":
        a, b = dispersion * special.expit(eta), dispersion * special.expit(-eta)
        return gamma(dispersion) - gamma(a) - gamma(b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)
    if family == "poisson":
        return y * eta - np.exp(eta) - gamma(y + 1)
    return dispersion * (np.log(dispersion * y) - eta - y * np.exp(-eta)) - gamma(dispersion) - np.log(y)


def posterior_on_grid(panel, layout, parameters, i, points=61):
    """A fixed, even grid over all of subject i's effects: its nodes, and the log of weight times likelihood."""
    values, vectors = np.linalg.eigh(parameters.effects.scale)
    root = (vectors * np.sqrt(np.maximum(values, 0)))[:, values > 1e-12 * values[-1]]
    axis = np.linspace(-6, 6, points)
    u = np.array(list(itertools.product(axis, repeat=root.shape[1])))
    b, logs = u @ root.T, special.log_softmax(-0.5 * np.square(u).sum(axis=1))
    return b, logs + log_given_effects(panel, layout, parameters, i, b)


def log_given_effects(panel, layout, parameters, i, b):
    """Subject i's log density at each row of b."""
    rows, logs, residuals = np.arange(*panel.starts[i : i + 2]), np.zeros(len(b)), {}
    sides = np.zeros(panel.y.shape) if panel.sides is None else panel.sides
    for k, name in enumerate(family.name for family in panel.families):
        y, seen, x = panel.y[k, rows], ~np.isnan(panel.y[k, rows]), panel.x[:, rows]
        eta = parameters.loadings[k] * b[:, list(layout.coordinates[k])] @ x[panel.random[k]]
        eta += parameters.coefficients[panel.coefficient_slices[k]] @ x[panel.fixed[k]]
        eta += 0 if panel.offset is None else panel.offset[k, rows]
        if name in ("gaussian", "lognormal"):
            residuals[k] = (y if name == "gaussian" else np.log(y)) - eta
            logs -= 0 if name == "gaussian" else np.log(y[seen & (sides[k, rows] == 0)]).sum()
        elif name == "ordinal":
            thresholds = np.cumsum([0, *np.exp(parameters.others[f"gaps_{k}"])])
            logs += log_level(
                np.searchsorted(panel.families[k].values, y[seen]), eta[:, seen], thresholds
            ).sum(axis=1)
        else:
            trials = 1 if panel.trials is None else panel.trials[k, rows[seen]]
            own = log_density(name, y[seen], eta[:, seen], parameters.dispersion[k], trials)
            if f"zeros_{k}" in parameters.others:
                odds = parameters.others[f"zeros_{k}"] @ x[panel.zeros[k]][:, seen]
                own = np.logaddexp(np.where(y[seen] == 0, odds, -np.inf), own) + special.log_expit(-odds)
            logs += own.sum(axis=1)
    for j, row in enumerate(rows):
        # With a censored cell last, its whitened limit is in SDs of its residual given the measured ones.
        seen = [k for k in residuals if not np.isnan(panel.y[k, row])]
        if normal := sorted(seen, key=lambda k: abs(sides[k, row])):
            weight = 1.0 if panel.weights is None else panel.weights[row]
            root = np.linalg.cholesky(parameters.residuals.scale[np.ix_(normal, normal)] / weight)
            white = np.linalg.inv(root) @ np.array([residuals[k][:, j] for k in normal])
            for own, sd, side in zip(white, root.diagonal(), sides[normal, row], strict=True):
                logs += special.log_ndtr(-side * own) if side else -(own**2 + np.log(2 * np.pi * sd**2)) / 2
    return logs


def sampled_loglik(panel, layout, parameters, modes, covariances, points=1024, adaptations=0, repeats=4):
    """The log-likelihood by importance sampling in any dimension, and its standard error.

    The estimate is unbiased wherever the draws are centred. An eighth come from the effects' own distribution, and
    the rest from a wide t at each subject's mode. Each adaptation moves that t to the moments of a trial sample.
    """
    sd = np.sqrt(parameters.effects.scale.diagonal()) + 1e-150
    values, vectors = np.linalg.eigh(parameters.effects.scale / sd / sd[:, None])
    vectors, values = vectors[:, values > 1e-11], values[values > 1e-11]  # the rest is rounding error
    root, back, size = sd[:, None] * vectors * values**0.5, (vectors / values**0.5).T / sd, len(values)
    sobol, rng, logs = stats.qmc.Sobol(size + 3, seed=0).random(points), np.random.default_rng(0), []

    def weighted_draws(i, centre, covariance, repeats):
        uniform = (sobol + rng.random((repeats, 1, size + 3))) % 1
        normal, plain = special.ndtri(uniform[..., 3:]), uniform[..., :1] < 0.125
        student = normal / np.sqrt(-np.log(uniform[..., 1:3]).sum(axis=-1, keepdims=True) / 2)  # 4 df
        spread, axes = np.linalg.eigh(covariance)
        spread = np.sqrt(np.maximum(spread, 1e-18))
        u = np.where(plain, normal, centre + (student * spread) @ axes.T)
        prior = -0.5 * np.square(u).sum(axis=-1) - size / 2 * np.log(2 * np.pi)
        near = -(2 + size / 2) * np.log1p(np.square((u - centre) @ axes / spread).sum(axis=-1) / 4)
        near += special.gammaln(2 + size / 2) - size / 2 * np.log(4 * np.pi) - np.log(spread).sum()
        given = log_given_effects(panel, layout, parameters, i, u.reshape(repeats * points, size) @ root.T)
        proposal = np.logaddexp(np.log(0.125) + prior, np.log(0.875) + near)
        return u, given.reshape(prior.shape) + prior - proposal

    for i in range(panel.n_subjects):
        centre, covariance = back @ modes[i], back @ covariances[i] @ back.T
        for _ in range(adaptations):
            (u,), (weights,) = weighted_draws(i, centre, covariance, 1)
            weights = special.softmax(weights)
            centre, count = (
                weights @ u,
                1 / (weights @ weights),
            )  # few draws that count leave it much as it was
            covariance = (count * (u - centre).T * weights @ (u - centre) + size * covariance) / (
                count + size
            )
        logs.append(
            special.logsumexp(weighted_draws(i, centre, covariance, repeats)[1], axis=1) - np.log(points)
        )
    error = np.sqrt(np.var(logs, axis=1, ddof=1).sum() / repeats)
    return (special.logsumexp(logs, axis=1) - np.log(repeats)).sum(), error


def binary_profile(data, name, random, sds):
    """The best log-likelihood of `name` ~ arm + t alone, with its effects' root mean square SD held at each of `sds`.

    It averages over fixed draws from the effects' own distribution, so it holds however large they are.
    """
    data = data.dropna(subset=name)
    x = np.array([np.ones(len(data)), data["arm"], data["t"] / data["t"].max()]) * (
        2 * data[name].to_numpy() - 1
    )
    # Subjects with the same signed rows have the same likelihood.
    rows = np.split(x.T, np.flatnonzero(data["id"].diff() != 0)[1:])
    counts = Counter(own.tobytes() for own in rows)
    rows, counts = [np.frombuffer(own).reshape(-1, 3) for own in counts], np.array(list(counts.values()))
    x, owner = np.vstack(rows).T, np.repeat(np.arange(len(rows)), list(map(len, rows)))
    z, first = x[[0, 2] if "t" in random else [0]], np.flatnonzero(np.diff(owner, prepend=-1))
    free = np.eye(len(z), dtype=bool) if "|" in random else np.tri(len(z), dtype=bool)
    draws, moments = special.ndtri(stats.qmc.Sobol(len(z), seed=0).random(8192)), z * counts[owner] @ z.T
    moments /= counts[owner].sum()

    def loss(values, sd):
        factor = np.zeros(free.shape)
        factor[free] = values[3:]
        size = np.sqrt(np.sum(factor * (moments @ factor)))
        eta = sd * (values[:3] @ x + draws @ factor.T @ z / size)
        logs = np.add.reduceat(special.log_expit(eta), first, axis=1)
        by_eta = sd * (special.softmax(logs, axis=0) * counts)[:, owner] * special.expit(-eta)
        by_factor = z @ by_eta.T @ draws / size
        by_factor -= np.sum(by_factor * factor) * (moments @ factor) / size**2
        slopes = np.concatenate([x @ by_eta.sum(axis=0), by_factor[free]])
        return -counts @ special.logsumexp(logs, axis=0, b=1 / len(draws)), -slopes

    values = nudge = np.concatenate([np.zeros(3), np.eye(len(z))[free]])
    heights = []
    for sd in sds:
        start = values + 0.2 * np.abs(values[3:]).max() * np.copysign(
            nudge, values
        )  # a zero column is a saddle
        found = optimize.minimize(loss, start, (sd,), "L-BFGS-B", jac=True, options={"ftol": 1e-7})
        values, heights = found.x, [*heights, -found.fun]
    return np.array(heights)


def loglik(panel, layout, parameters, points=61):
    subjects = range(panel.n_subjects)
    return sum(
        special.logsumexp(posterior_on_grid(panel, layout, parameters, i, points)[1]) for i in subjects
    )
