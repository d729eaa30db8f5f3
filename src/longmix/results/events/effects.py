"""What a subject's follow-up adds to what their visits say of their effects. Those who last tend to be healthier."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from longmix.design.events.hazards import survival_of
from longmix.design.records import Dataset, FollowUp
from longmix.model.events import Survival, block_names
from longmix.model.parameters import Parameters
from longmix.numerics.arrays import Floats, Ints
from longmix.results.estimate import Estimate
from longmix.results.likelihood import LikelihoodEstimate

if TYPE_CHECKING:
    from longmix.likelihood.joint.conditional import Followed

_STEP = 1e-4  # of a standard error


@dataclass(frozen=True, eq=False)
class Shift:
    """The linear map from the effects' mean and covariance given the visits, to those given the follow-up too."""

    before: Floats  # (subjects, effects)
    after: Floats
    scale: Floats  # (subjects, effects, effects)

    @classmethod
    def of(cls, estimate: Estimate, dataset: Dataset, subjects: Ints) -> "Shift | None":
        if not (estimate.design.events and len(subjects)):
            return None
        followed, point = _followed(estimate, dataset, subjects), estimate.point
        names = (block_names(c)[1] for c in range(len(estimate.design.events)))
        unrelated = replace(
            point, others={**point.others, **{name: 0 * point.others[name] for name in names}}
        )
        (before, wide), (after, narrow) = followed.effects(unrelated), followed.effects(point)
        sd = np.sqrt(wide.diagonal(axis1=1, axis2=2))[..., None] + 1e-150
        sizes, axes = np.linalg.eigh(wide / sd / sd.mT)
        roots = np.sqrt(np.maximum(sizes, 1e-10))[:, None]
        root, inverse = sd * axes * roots, (axes / roots / sd).mT * (sizes > 1e-10)[..., None]
        changes, turn = np.linalg.eigh(inverse @ (narrow - wide) @ inverse.mT)
        change = turn * (np.sqrt(np.maximum(1 + changes, 0.0)) - 1)[:, None] @ turn.mT
        return cls(before, after, np.eye(before.shape[1]) + root @ change @ inverse)

    def __getitem__(self, chosen: Ints) -> "Shift":
        return Shift(self.before[chosen], self.after[chosen], self.scale[chosen])

    def moved(self, effects: Floats) -> Floats:
        """(subjects, draws, effects)"""
        return self.after[:, None] + (effects - self.before[:, None]) @ self.scale.mT


Lasting = Shift | FollowUp | None  # what a forecast takes from the follow-up


def lasting_of(estimate: Estimate, dataset: Dataset, subjects: Ints) -> Lasting:
    """A posterior draws the effects given the follow-up itself."""
    if estimate.sampled and estimate.design.events:
        return dataset.follow_up[subjects]
    return Shift.of(estimate, dataset, subjects)


def survival_until_exit(estimate: Estimate, follow_up: FollowUp) -> Survival:
    return survival_of(estimate.design, estimate.aliasing.kept, follow_up, None)


def given_follow_up(estimate: LikelihoodEstimate, point: Parameters) -> tuple[Floats, Floats, Floats]:
    """For the subjects with values: b's mean, its covariance, and the mean's change with each whitened coefficient."""
    followed = _followed(estimate, estimate.data, np.arange(estimate.panel.n_subjects))
    mean, covariance = followed.effects(point)
    nearby = (
        replace(point, coefficients=point.coefficients + _STEP * step) for step in estimate.inference.root.T
    )
    changes = np.array([followed.effects(own)[0] - mean for own in nearby]).reshape(-1, *mean.shape) / _STEP
    return mean, covariance, changes.transpose(1, 2, 0)


def _followed(estimate: Estimate, dataset: Dataset, subjects: Ints) -> "Followed":
    from longmix.likelihood.joint.conditional import Followed

    panel = estimate.aliasing.reduce(dataset.panel)
    survival = survival_until_exit(estimate, dataset.follow_up[subjects])
    return Followed(
        panel.take(*panel.rows_of(subjects)), estimate.model.layout, estimate.point.dispersion, survival
    )
