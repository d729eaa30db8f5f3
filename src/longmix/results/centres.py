"""What a fit knows of each centre: for the table of their effects, and for whatever concerns their subjects."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from longmix.design.records import Dataset
from longmix.errors import ModelError
from longmix.io.cells import labels_of
from longmix.model.censoring import censored_together
from longmix.model.panel import Panel
from longmix.model.parameters import Level, Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.results.singular import with_unseen
from longmix.subject.evidence import Evidence
from longmix.subject.gaussian import Effects

if TYPE_CHECKING:
    from longmix.results.estimate import Estimate, Problem
    from longmix.results.likelihood import LikelihoodEstimate

# In a posterior's `Parameters.others`: (..., centres, their effects), in the order of `known_centres.names`.
CENTRE_EFFECTS = "centre_effects"
_DRAWS = 200  # of the variances
_LEAST_DF = 3.0
_MOST_LOG = 5.0


@dataclass(frozen=True, eq=False)
class KnownCentres:
    names: np.ndarray
    sizes: Ints  # their subjects in the fit
    whole: Evidence  # of each centre
    own: Evidence | None = None  # of each fitted subject; never saved
    centre_of: Ints | None = None  # (fitted subjects,)

    @classmethod
    def of(cls, problem: "Problem", point: Parameters, quadrature: int | None) -> "KnownCentres":
        panel, layout, names = problem.panel, problem.model.layout, problem.data.centres
        assert names is not None
        if panel.gaussian:
            own = Effects(panel, layout).evidence(point)
        elif not layout.residuals.plain or len(censored_together(panel, layout.residuals)):
            # Only the sampler takes such a model, and it has no likelihood from which to find the evidence.
            size = len(entries := layout.centre_effects)
            table = np.zeros((panel.n_subjects, size, size + 1 + len(point.coefficients)))
            own = Evidence(entries, point.coefficients, table)
        else:
            from longmix.likelihood.centres.conditional import FittedMembers

            own = FittedMembers(panel, layout, point).evidence(quadrature)
        centre = panel.centre_of_subject
        return cls(
            names, np.bincount(centre, minlength=len(names)), own.summed(centre, len(names)), own, centre
        )

    def chosen(self, kept: Ints) -> "KnownCentres":
        return KnownCentres(self.names[kept], self.sizes[kept], self.whole[kept])

    def find(self, names: Any) -> Ints:
        """The places of some centres among these, or -1."""
        return pd.Index(list(labels_of(self.names)), dtype=object).get_indexer(list(labels_of(names)))

    def places(self, dataset: Dataset) -> Ints:
        """(subjects,) their centre's place among these: -1 if it is not given, and -2 if it is a new one."""
        assert dataset.centres is not None
        found = self.find(dataset.centres)
        return np.append(np.where(found < 0, -2, found), -1)[dataset.panel.centre_of_subject]

    def peers(self, centre: Ints, fitted: Ints) -> Ints:
        """A panel's `peers`, for subjects of these centres who have these places in the fit, or -1."""
        if self.centre_of is None:
            return np.maximum(centre, -1)
        before = np.where(fitted >= 0, self.centre_of[fitted], -1)
        return np.where(
            (fitted >= 0) & ((centre == -1) | (centre == before)),
            len(self.names) + fitted,
            np.maximum(centre, -1),
        )

    def place_of(self, peers: Ints) -> Ints:
        """The reverse: their centre's place among these, or -1 for a new one."""
        places = np.arange(len(self.names))
        return np.concatenate([places, places[:0] if self.centre_of is None else self.centre_of, [-1]])[peers]

    def others(self, peers: Ints) -> Evidence:
        """What the rest of each subject's centre says. Of a new centre, that is nothing."""
        table, fitted = np.zeros((len(peers), *self.whole.table.shape[1:])), peers - len(self.names)
        strangers = (peers >= 0) & (fitted < 0)
        table[strangers] = self.whole.table[peers[strangers]]
        if self.own is not None and self.centre_of is not None:
            own = fitted[fitted >= 0]
            table[fitted >= 0] = self.whole.table[self.centre_of[own]] - self.own.table[own]
        return replace(self.whole, table=table)


def others_of(estimate: "Estimate", visits: Panel | None = None) -> Evidence | None:
    """For the subjects of some visits, or else for those of the fit. A posterior draws the centres' effects instead."""
    if estimate.sampled or (known := estimate.known_centres) is None:
        return None
    if visits is not None and visits.peers is None:
        return None
    if visits is not None and visits.peers is not None:
        return known.others(visits.peers[visits.starts[:-1]])
    return known.others(len(known.names) + np.arange(estimate.panel.n_subjects))


def with_peers(estimate: "Problem", panel: Panel) -> Panel:
    """A panel of the fitted subjects, each among the others of their centre."""
    known = estimate.known_centres
    return panel if known is None else replace(panel, peers=len(known.names) + panel.subject_of_row)


def require_centres(estimate: "Problem") -> KnownCentres:
    if estimate.known_centres is None:
        raise ModelError(
            f"This model has no centres. Add a term such as (1 | centre) beside (1 | {estimate.design.subject})."
        )
    return estimate.known_centres


def centre_effects(estimate: Any) -> pd.DataFrame:
    """One row for each centre and effect: its shrunken estimate and interval, and then its own data's alone."""
    known = require_centres(estimate)
    found = (
        estimate.described(lambda drawn: drawn.others[CENTRE_EFFECTS])
        if estimate.sampled
        else _shrunken(estimate, known)
    )
    entries, columns = known.whole.entries, found | _unshrunken(known.whole)
    labels = [estimate.bare_effect_labels[entry] for entry in entries] * len(known.names)
    table = pd.DataFrame(labels, columns=["outcome", "term"]).assign(
        **{name: own.ravel() for name, own in columns.items()}
    )
    table.insert(0, "centre", known.names.repeat(len(entries)))
    table.insert(1, "subjects", known.sizes.repeat(len(entries)))
    return table[table["subjects"] > 0].reset_index(drop=True)


def _shrunken(estimate: "LikelihoodEstimate", known: KnownCentres) -> dict[str, Floats]:
    point = estimate.point
    evidence, shape = known.whole, (len(known.names), len(known.whole.entries))
    estimates, _ = evidence.posterior(point)
    _, root = evidence.posterior(with_unseen(point, estimate.unseen))
    through = (root @ root.mT @ evidence.slope).reshape(-1, len(point.coefficients))
    se, se_df = (own.reshape(shape) for own in estimate.inference.errors(through))
    # As for a forecast: the error of the variances adds to that of the estimate, and gives its degrees of freedom.
    variance, moved, doubt = np.square(root).sum(axis=2), np.zeros(shape), np.zeros(shape)
    drawn = _skewed(
        estimate.sample(_DRAWS, np.random.default_rng(0)), point, evidence, estimate.usage.centres
    )
    for d in range(_DRAWS):
        other, root = evidence.posterior(replace(drawn[d], coefficients=point.coefficients))
        moved += np.square(other - estimates) / _DRAWS
        doubt += np.square(np.square(root).sum(axis=2) - variance) / _DRAWS
    total = variance + np.nan_to_num(se) ** 2 + 2 * moved
    doubt = np.sqrt(doubt) + np.nan_to_num(se**2 * np.sqrt(2 / se_df))
    df = np.maximum(2 / np.maximum(doubt / total, 1e-6) ** 2, _LEAST_DF)
    columns = estimate.confidence.wald(estimates, np.sqrt(total), df)
    return {name: columns[name] for name in ("estimate", "se", "lower", "upper")}


def _skewed(drawn: Parameters, point: Parameters, evidence: Evidence, count: int) -> Parameters:
    """With the error of the centres' covariance on the log scale of its sum with their noise, where it is near normal.

    Drawn as normal, a few centres' variance is often zero even if they plainly differ. Those draws take away a
    centre's whole effect, and so would widen most the intervals of those that stand out.
    """
    changes = evidence.variance(drawn) - (variance := evidence.variance(point))
    # The relative error of that sum is sqrt(2 / count), which gives its size.
    size = np.sqrt(count / 2 * np.square(changes.diagonal(axis1=1, axis2=2)).mean(axis=0))
    noise = np.maximum(size - variance.diagonal(), 1e-6 * np.maximum(size, variance.diagonal()))
    root = np.linalg.cholesky(variance + np.diag(np.where(noise > 0, noise, 1.0)))
    logs, axes = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, changes).mT))
    logs, axes, scale = np.minimum(logs, _MOST_LOG), root @ axes, drawn.effects.scale.copy()
    u = np.array(evidence.entries)
    scale[:, u[:, None], u] += axes * (np.expm1(logs) - logs)[:, None] @ axes.mT
    return replace(drawn, effects=Level.normal(scale))


def _unshrunken(evidence: Evidence) -> dict[str, Floats]:
    """The departure that a centre's own data show, at the fitted coefficients. NaN where they cannot show it."""
    scale = (
        np.sqrt(np.maximum(evidence.information.diagonal(axis1=1, axis2=2).mean(axis=0), 1e-300))
        if evidence.table.size
        else 1.0
    )
    information = evidence.information / np.outer(scale, scale)
    inverse = np.linalg.pinv(information, rcond=1e-9, hermitian=True)
    shown = np.abs((inverse @ information).diagonal(axis1=1, axis2=2) - 1) < 1e-6
    raw, variance = (
        (inverse @ (evidence.pull() / scale)[..., None])[..., 0],
        inverse.diagonal(axis1=1, axis2=2),
    )
    return {
        "raw": np.where(shown, raw / scale, np.nan),
        "raw_se": np.sqrt(np.where(shown, variance, np.nan)) / scale,
    }
