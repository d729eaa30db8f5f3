"""The peer for sampling.py: one outcome with subject tails, in PyMC with nutpie. It runs in PyMC's own Python.

The model is written as a practised user would: the residuals' half-normals are integrated out, the effects are
non-centred, and the coefficients are on orthogonal columns. With a process, it and the effects are integrated out.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt


def values(priors):
    return np.array([prior["values"] for prior in priors], dtype=float).T


def coefficients(case, x):
    basis = np.linalg.inv(np.linalg.qr(x, mode="r")) * np.std(case["y"]) * np.sqrt(len(x)) / 10
    beta = np.array(case["start"]) + pt.dot(basis, pm.Flat("standard", shape=x.shape[1]))
    prior = pm.Normal.dist(*values(case["priors"]["coefficient"]))
    pm.Potential("prior", pm.logp(prior, pt.dot(np.array(case["centring"]), beta)).sum())
    return beta


def scale_root(name, priors):
    """A Cholesky factor with a Huang-Wand (auxiliaries integrated out) or an inverse Wishart prior on its square."""
    size, (first, second), kind = len(priors), values(priors), priors[0]["name"]
    units = second / 10 if kind == "half-t" else np.full(size, 0.2)
    log_diagonal = pm.Flat(f"{name}_diagonal", shape=size)
    root = pt.diag(pt.exp(log_diagonal))
    if size > 1:
        below = pm.Flat(f"{name}_below", shape=size * (size - 1) // 2)
        root = pt.set_subtensor(root[np.tril_indices(size, -1)], below)
    root = root * units[:, None]
    precision = (pt.linalg.inv(root) ** 2).sum(axis=0)
    if kind == "half-t":
        density = -(first + 2 * size) * log_diagonal - (first + size) / 2 * pt.log(
            first * precision + second**-2
        )
    else:
        width, df = (2 * second, 2 * first) if kind == "inverse-gamma" else (first, second)
        density = -(df + size + 1) * log_diagonal - width * precision / 2
    pm.Potential(f"{name}_prior", (density + (size + 1 - np.arange(size)) * log_diagonal).sum())
    return root


def skew_t(name, priors, subjects):
    """The skews, the df, each subject's spread, and the centring constant."""
    (prior, *_), skew = priors[f"{name}_df"], pm.Normal(f"{name}_skew", *values(priors[f"{name}_skew"]))
    shape, rate = [1, *prior["values"]][-2:]
    df = prior["lower"] + pm.Gamma(f"{name}_df", shape, rate)
    centre = pt.sqrt(df / np.pi) * pt.exp(pt.gammaln((df - 1) / 2) - pt.gammaln(df / 2))
    return skew, df, pm.Gamma(f"{name}_weights", df / 2, df / 2, shape=subjects) ** -0.5, centre


def limited(case, mean, sigma):
    """Normal values, of which those with a side of -1 lie below their limit, and those with 1 above it."""
    y, sides = np.array(case["y"]), np.array(case["sides"])
    standard, normal = (y - mean) / sigma, pm.Normal.dist()
    pm.Potential("measured", (pm.logp(normal, standard[sides == 0]) - pt.log(sigma)).sum())
    pm.Potential("censored", pm.logcdf(normal, -(sides * standard)[sides != 0]).sum())


def with_process(case, mean, root, sigma):
    """Each subject's values are one multivariate normal. Subjects are padded to a multiple of four visits."""
    y, z, subject, time = (np.array(case[name]) for name in ("y", "z", "subject", "time"))
    (df,), (width,) = values(case["priors"]["ou_scale"])
    (middle,), (sd,) = values(case["priors"]["ou_range"])
    scale, reach = pm.HalfStudentT("ou_scale", nu=df, sigma=width), pm.LogNormal("ou_range", middle, sd)
    visits = np.bincount(subject)
    firsts, padded = np.cumsum(visits) - visits, -(-visits // 4) * 4
    for size in np.unique(padded):
        seen = np.arange(size) < visits[padded == size, None]
        rows = (firsts[padded == size, None] + np.arange(size)) * seen
        lags, loaded = np.abs(time[rows][:, :, None] - time[rows][:, None]), pt.dot(z, root)[rows]
        covariance = loaded @ loaded.mT + scale**2 * pt.exp(-lags / reach) + sigma**2 * np.eye(size)
        covariance = covariance * (seen[:, :, None] & seen[:, None]) + np.eye(size) * ~seen[:, None]
        normal = pm.MvNormal.dist(np.zeros(size), covariance)
        pm.Potential(f"visits_{size}", pm.logp(normal, (y - mean)[rows] * seen).sum())
    return [scale[None], reach[None]]


def spread_of(root):
    scale = pt.dot(root, root.T)
    sd, (i, j) = pt.sqrt(pt.diag(scale)), np.triu_indices(root.type.shape[0], 1)
    return [sd, scale[i, j] / (sd[i] * sd[j])]


def build(case):
    """Returns the population parameters, in longmix's order."""
    y, x, z, subject = (np.array(case[name]) for name in ("y", "x", "z", "subject"))
    priors, shape = case["priors"], (int(subject.max()) + 1, z.shape[1])
    beta, root = coefficients(case, x), scale_root("effect", priors["effect_scale"])
    root = pt.specify_shape(root, (shape[1], shape[1]))
    sigmas = [scale_root("residual", priors["residual_scale"])[0]] if case["family"] != "binomial" else []
    if case["time"]:
        process = with_process(case, pt.dot(x, beta), root, sigmas[0][0])
        return [beta, *sigmas, *process, *spread_of(root)]
    effects, effect_shape, residual_shape = pt.dot(pm.Normal("noise", shape=shape), root.T), [], []
    if case["effects"] == "skew-t":
        skew, df, spread, centre = skew_t("effect", priors, shape[0])
        effects = (effects + skew * pm.HalfNormal("halves", shape=shape)) * spread[:, None] - skew * centre
        effect_shape = [skew, df[None]]
    mean = pt.dot(x, beta) + (z * effects[subject]).sum(axis=1)
    if case["family"] == "binomial":
        pm.Bernoulli("y", logit_p=mean, observed=y)
    elif case["residuals"] == "skew-t":
        skew, df, spread, centre = skew_t("residual", priors, shape[0])
        width = pt.sqrt(sigmas[0] ** 2 + skew**2) * spread[subject]
        standard = (y - mean + skew * centre) / width
        lean = pm.logcdf(pm.Normal.dist(), standard * skew / sigmas[0])
        pm.Potential("y", (lean - standard**2 / 2 - pt.log(width)).sum())
        residual_shape = [skew, df[None]]
    elif case["sides"]:
        limited(case, mean, sigmas[0])
    else:
        pm.Normal("y", mean, sigmas[0], observed=y)
    return [beta, *sigmas, *residual_shape, *spread_of(root), *effect_shape]


def main(folder):
    case = json.loads((folder / "case.json").read_text())
    with pm.Model() as model:
        pm.Deterministic("population", pt.concatenate(build(case)))
    compiled, (warmup, draws) = nutpie.compile_pymc_model(model, var_names=["population"]), case["length"]
    start = time.process_time()
    trace = nutpie.sample(compiled, tune=warmup, draws=draws, chains=4, cores=1, seed=1, progress_bar=False)
    np.savez(
        folder / "answer.npz", seconds=time.process_time() - start, draws=trace.posterior["population"].values
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
