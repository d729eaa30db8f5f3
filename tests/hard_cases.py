"""Seeded cohorts that are hard to fit, and an independent optimiser to hold longmix against."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from scipy.optimize import minimize

import longmix

STRUCTURES = ("separate", "shared", "scaled", "independent")
TRUTHS = ("ordinary", "zero variances", "correlations near 1", "unrelated", "little noise", "much noise")
RANDOM_TERMS = ("1 | id", "1 + t | id", "1 + t | id", "1 + t || id")


@dataclass
class Case:
    """`data` is in natural units. `units` multiplies the outcomes, and `time_unit` the time."""

    data: pd.DataFrame
    outcomes: list
    random: str
    options: dict
    units: np.ndarray
    time_unit: float
    identifiable: bool
    description: str

    def fit(self):
        data = self.data.assign(t=self.data["t"] * self.time_unit)
        data[self.outcomes] *= self.units
        return longmix.fit(f"{', '.join(self.outcomes)} ~ t + arm + ({self.random})", data, **self.options)


def hard_case(seed, most_subjects=500):
    rng = np.random.default_rng(seed)
    structure, truth = STRUCTURES[seed % 4], str(rng.choice(TRUTHS))
    m, k = round(np.exp(rng.uniform(np.log(10), np.log(most_subjects)))), int(rng.integers(1, 6))
    design = str(rng.choice(["regular", "sparse", "staggered", "one visit"], p=[0.42, 0.42, 0.13, 0.03]))
    random, correlated = str(rng.choice(RANDOM_TERMS)), bool(rng.integers(2))
    visits = (
        rng.integers(3, 7, m) if design == "regular" else rng.choice([1, 2, 3, 5], m, p=[0.5, 0.3, 0.1, 0.1])
    )
    # Four subjects with full records keep the likelihood bounded.
    visits[:4] = 10 if design == "staggered" else 6
    if design == "one visit":
        visits[:], correlated = 1, True
    subject = np.repeat(np.arange(m), visits)
    visit = np.concatenate([np.arange(count) for count in visits])
    t = (visit + rng.uniform(0, 0.8, len(visit))) / 2
    y = _outcomes(rng, truth, k, subject, t) + (subject % 2)[:, None] - 0.5 * t[:, None]
    if design != "one visit":
        y[(rng.random(y.shape) < rng.choice([0, 0.1, 0.4])) & (subject >= 4)[:, None]] = np.nan
    if design == "staggered" and k > 1:
        y[visit % 2 == 0, -1] = y[visit % 2 == 1, 0] = np.nan
    names = [f"y{j}" for j in range(k)]
    data = pd.DataFrame(y, columns=names).assign(id=subject, t=t, arm=subject % 2)
    units = 10 ** rng.uniform(-6, 6, k)
    if structure == "shared" and rng.random() < 0.7:  # here the units are part of the model: keep them close
        units = units[0] * np.exp(rng.normal(0, 0.5, k))
    options = {
        "structure": structure,
        "correlated_residuals": correlated,
        "method": str(rng.choice(["reml", "ml"])),
    }
    description = f"{m} subjects, {k} outcomes, ({random}), {design}, {truth}, {options}"
    return Case(
        data, names, random, options, units, 10 ** rng.uniform(-6, 6), design != "one visit", description
    )


def _outcomes(rng, truth, k, subject, t):
    effects, residuals = (
        rng.normal(size=(2 * k, 2 * k)) / np.sqrt(2 * k),
        np.eye(k) + rng.normal(0, 0.3, (k, k)),
    )
    if truth == "zero variances":
        effects[rng.random(2 * k) < 0.6] = 0
    if truth == "correlations near 1":
        effects[:, 1:] *= 0.02
        effects[:, 0] *= np.sqrt(2 * k)
        residuals = rng.choice([-1.0, 1.0], (k, 1)) * np.eye(k)[0] + 0.05 * np.eye(k)
    if truth == "unrelated":
        effects, residuals = np.diag(rng.uniform(0.5, 2, 2 * k)), np.eye(k)
    noise = {"little noise": 0.02, "much noise": 3.0}.get(truth, 0.6)
    b = (rng.normal(size=(subject[-1] + 1, 2 * k)) @ effects.T).reshape(-1, k, 2)[subject]
    return b[:, :, 0] + 0.5 * b[:, :, 1] * t[:, None] + noise * rng.normal(size=(len(t), k)) @ residuals.T


class Oracle:
    """L-BFGS on unpivoted Cholesky factors, with dense covariance matrices and their textbook gradient."""

    def __init__(self, case):
        self.case, self.k, self.q = case, len(case.outcomes), 1 + ("t" in case.random)
        self.reml, structure = case.options["method"] == "reml", case.options["structure"]
        self.common, self.scaled = structure in ("shared", "scaled"), structure == "scaled"
        within = np.eye(self.q) if "||" in case.random else np.ones((self.q, self.q))
        across = (
            np.eye(1)
            if self.common
            else np.eye(self.k)
            if structure == "independent"
            else np.ones((self.k,) * 2)
        )
        self.free = np.tril(np.kron(across, within)) > 0
        self.free_residual = (np.tri(self.k) if case.options["correlated_residuals"] else np.eye(self.k)) > 0
        self.groups = self._stack_by_size()

    def _stack_by_size(self):
        groups = defaultdict(list)
        for _, rows in self.case.data.groupby("id"):
            y, x = (
                rows[self.case.outcomes].to_numpy().T,
                np.column_stack([np.ones(len(rows)), rows[["t", "arm"]]]),
            )
            seen = ~np.isnan(y)
            outcome, visit = np.nonzero(seen)
            w = np.column_stack([block_diag(*(x[own] for own in seen)), y[seen]])
            z = block_diag(*(x[own, : self.q] for own in seen))
            groups[len(w)].append((w, z, np.eye(self.k)[outcome], visit[:, None] == visit))
        return [tuple(map(np.array, zip(*group, strict=True))) for size, group in groups.items() if size]

    def deviance(self, theta):
        factor, root = np.zeros(self.free.shape), np.zeros((self.k, self.k))
        factor[self.free], root[self.free_residual], loadings = np.split(theta, self._cuts)
        loadings = loadings if self.scaled else self.case.units.min() / self.case.units
        embed = np.kron(loadings[:, None], np.eye(self.q)) if self.common else np.eye(len(factor))
        spread = embed @ factor
        value, by_g, by_r = self._dense(spread @ spread.T, root @ root.T + 1e-10 * np.eye(self.k))
        pull = 2 * by_g @ spread
        gradient = [(embed.T @ pull)[self.free], (2 * by_r @ root)[self.free_residual]]
        if self.scaled:
            gradient.append((pull.reshape(self.k, self.q, self.q) * factor).sum(axis=(1, 2)))
        return value, np.concatenate(gradient)

    def _dense(self, g, r):
        value, products, solved = 0, 0, []
        for w, z, outcome, same_visit in self.groups:
            v = z @ g @ z.mT + outcome @ r @ outcome.mT * same_visit
            inverse = np.linalg.inv(v)
            solved.append((inverse, inverse @ w))
            value += np.linalg.slogdet(v)[1].sum()
            products = products + (w.mT @ solved[-1][1]).sum(axis=0)
        covariance = np.linalg.inv(products[:-1, :-1])
        residual = np.append(-covariance @ products[:-1, -1], 1)
        value += residual @ products @ residual - self.reml * np.linalg.slogdet(covariance)[1]
        omega, by_g, by_r = np.outer(residual, residual) + self.reml * np.pad(covariance, (0, 1)), 0, 0
        for (_, z, outcome, same_visit), (inverse, weighted) in zip(self.groups, solved, strict=True):
            by_v = inverse - weighted @ omega @ weighted.mT
            by_g = by_g + (z.mT @ by_v @ z).sum(axis=0)
            by_r = by_r + (outcome.mT @ (by_v * same_visit) @ outcome).sum(axis=0)
        return value, by_g, by_r

    @property
    def _cuts(self):
        return np.cumsum([self.free.sum(), self.free_residual.sum()])

    def best_loglik(self, restarts=4):
        """In the units that longmix was given."""
        rng, best = np.random.default_rng(0), np.inf
        for _ in range(restarts):
            factor = rng.normal(0, 0.3, self.free.shape) + np.diag(rng.uniform(0.1, 1.5, len(self.free)))
            root = np.diag(np.exp(rng.uniform(-1.5, 0.5, self.k)))
            start = np.concatenate(
                [factor[self.free], root[self.free_residual], rng.normal(size=self.k * self.scaled)]
            )
            options = {"maxiter": 400, "maxcor": 40, "ftol": 1e-11}
            with suppress(np.linalg.LinAlgError):  # a line search can step onto a singular covariance
                best = min(
                    best, minimize(self.deviance, start, jac=True, method="L-BFGS-B", options=options).fun
                )
        assert np.isfinite(best)
        free = self.case.data[self.case.outcomes].count().to_numpy() - 3 * self.reml
        constant = free @ np.log(2 * np.pi * self.case.units**2) + 2 * self.reml * self.k * np.log(
            self.case.time_unit
        )
        return -(best + constant) / 2


def verdict(case, best_loglik):
    """How longmix's answer stands. A fault starts with WRONG."""
    try:
        fit = case.fit()
    except longmix.LongmixError as error:
        rightly = not case.identifiable and "not identifiable" in str(error)
        return "refused, and built to be unidentifiable" if rightly else f"WRONG: refused: {error}"
    if not case.identifiable:
        return "WRONG: fitted a model that is not identifiable"
    if not fit.converged:
        return "WRONG: did not converge"
    if not fit.loglik >= best_loglik - 0.001:
        return f"WRONG: {best_loglik - fit.loglik:.4f} below the best"
    level = "above" if fit.loglik > best_loglik + 0.001 else "level with"
    return f"converged {level} the best restart, {'singular' if fit.singular else 'full rank'}"
