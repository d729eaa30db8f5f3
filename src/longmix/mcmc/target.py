"""The distribution to be sampled: the making of a chain's state, and the way back to the data's units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from longmix.mcmc.arrangement import Arrangement, arrange
from longmix.mcmc.distributions import Distribution
from longmix.mcmc.levels import LevelTemplate, level_prior, level_units
from longmix.mcmc.location_shifts import (
    LocationShift,
    effect_shifts,
    random_intercepts,
    residual_shifts,
    stack_shifts,
)
from longmix.mcmc.population import parameter_name
from longmix.mcmc.priors import FURTHER, Priors
from longmix.mcmc.slots import SlotPanel, arrange_by_slot
from longmix.mcmc.state import (
    ChainState,
    LevelState,
    NormalEquations,
    PredictorPrior,
    RankCrossing,
    SlotData,
    SubjectModes,
)
from longmix.mcmc.vector import Vector
from longmix.model.blocks import Block, heavy, skewed
from longmix.model.events import Survival
from longmix.model.panel import Panel, owners
from longmix.model.parameters import Model, Parameters, flattened, unflattened
from longmix.numerics.arrays import Floats, Indices, Ints

_MOST_MODES, _BIAS_POINTS = 4, 1000


@dataclass(frozen=True, eq=False)
class TargetDistribution:
    panel: Panel
    model: Model
    blocks: list[Block]
    priors: Priors
    survival: Survival | None = None  # under late entry, its second spans are those before entry
    room: int = 30  # under late entry, for those who had an event first

    @property
    def late(self) -> bool:
        return self.survival is not None and bool(self.survival.entry.any())

    @property
    def n_seen(self) -> int:
        """With those who have a follow-up and no value."""
        return self.panel.n_subjects if self.survival is None else len(self.survival.cause)

    @property
    def n_subjects(self) -> int:
        return self.n_seen + self.room * self.late

    @property
    def n_centres(self) -> int:
        return int(self.panel.centre_of_subject.max()) + 1 if self.model.layout.centre_effects else 0

    @property
    def has_terms(self) -> bool:
        return bool(self.model.events) or self.order.n_normal < len(self.panel.y)

    @property
    def rescaled(self) -> bool:
        """Whether weights, or a model of the residual SD, divide each row by a factor of its own."""
        return self.panel.weights is not None or bool(self.model.layout.residuals.spreads)

    @property
    def plain(self) -> bool:
        """Whether it has normal outcomes and subjects' effects alone, so that `rows` holds its whole likelihood."""
        further = self.has_terms or self.rescaled or self.n_centres or self.panel.has_limits
        return not further and self.model.layout.residuals.plain

    @property
    def visit_weights(self) -> bool:
        return heavy(self.model.residuals) and self.model.tails == "visit"

    @property
    def can_jump(self) -> bool:
        """Whether a subject's effects can have several modes, and the move between them applies."""
        apart = self.has_terms or self.model.layout.residuals.processes or not self.order.n_own
        return len(self.panel.y) == 1 and self.visit_weights and not apart

    @property
    def stored_products(self) -> bool:
        """Whether each subject's information is a multiple of its plain cross-products."""
        alike = not (self.visit_weights or self.rescaled or self.model.layout.residuals.processes)
        return len(self.panel.y) == self.order.n_normal == 1 and alike

    @cached_property
    def order(self) -> Arrangement:
        return arrange(self.panel, self.model.layout, self.n_subjects)

    @cached_property
    def layout(self) -> Vector:
        return Vector.of(self.model, self.blocks, self.order, self.n_centres)

    @cached_property
    def rows(self) -> SlotPanel:
        """Of all the outcomes. Its origin and basis give the model's coefficients, in the model's order."""
        order, residuals = self.order, self.model.layout.residuals
        mixing = self.uncentring[order.effects].T
        centring = block_diag(*(mixing[np.ix_(own, own)] for own in order.layout.coordinates))
        apart = self.visit_weights or self.rescaled or self.panel.has_limits or residuals.processes
        compress = not (apart or skewed(self.model.residuals))
        rows = arrange_by_slot(order.panel, centring, compress)
        spans = (self.panel.coefficient_slices[k] for k in order.outcomes)
        places = np.argsort([c for span in spans for c in range(span.start, span.stop)])
        return replace(rows, origin=rows.origin[places], basis=rows.basis[places])

    @cached_property
    def normal_rows(self) -> SlotPanel:
        return self.rows.leading(self.order.n_normal)

    @cached_property
    def panel_rows(self) -> Ints:
        """The panel's row behind each of the chain's, if those are not compressed."""
        return self.order.rows[np.argsort(self.rows.row_place)]

    @property
    def centre_of_subject(self) -> Ints:
        return self.panel.centre_of_subject[np.argsort(self.rows.subject_place)].astype(np.int64)

    @cached_property
    def uncentring(self) -> Floats:
        """From the chain's effects to the model's. It is the exact inverse of the prior's centring."""
        model = 2 * np.eye(len(self.order.effects)) - self.priors.effect_centring
        return np.ascontiguousarray(model[:, self.order.effects])

    def priors_of(self, piece: str) -> list[Distribution]:
        """One for each number of a piece of the vector."""
        waiting = {name: iter(self.priors.choices[name]) for name in FURTHER}
        names = (parameter_name(block) for block in self.blocks for _ in range(math.prod(block.shape)))
        priors = {place: next(waiting[name]) for place, name in enumerate(names) if name in FURTHER}
        return [priors[place] for place in self.layout.pieces[piece].tolist()]

    def new_state(self, start: Parameters) -> ChainState:
        """A state at these parameters. Its effects are 0, and its residuals' noise is not yet computed."""
        parameters = self.vector(start)
        views, order = self.layout.views(parameters), self.order
        coefficients, loadings = views["coefficients"], views.get("loadings", np.ones(len(self.rows.y)))
        p, q, n = len(coefficients), len(order.effects), self.n_subjects
        # Beside centres, this level only holds each subject's effects together. Two others are moved.
        scale = np.eye(q) if self.n_centres else views["effect_scale"]
        shifts = [] if self.n_centres else self._effect_shifts
        effects = self._effects(order.effects, order.layout.effect_blocks, n, shifts)
        by_coefficient = np.repeat(loadings, np.diff(self.rows.spans))
        return ChainState(
            data=self._data,
            prior=self._predictor_prior,
            parameters=parameters,
            coefficients=coefficients,
            loadings=loadings,
            effects=effects.new_state(
                scale, views.get("effect_skew"), views.get("effect_df"), by_coefficient
            ),
            residuals=self._residuals.new_state(
                views["residual_scale"], views.get("residual_skew"), views.get("residual_df"), np.ones(p)
            ),
            equations=no_equations(p, q, n),
            modes=SubjectModes(
                np.zeros((n, _MOST_MODES * self.can_jump, order.n_own)), np.zeros(n, dtype=np.int64)
            ),
            crossing=RankCrossing(
                *map(np.zeros, [(2, q, q), (3 + p + q * (q + 3),), (2, _BIAS_POINTS), (q, 2)])
            ),
            adaptation=np.zeros(1),
        )

    def new_levels(self, views: dict[str, Floats], loadings: Floats) -> tuple[LevelState, LevelState]:
        """The subjects' and the centres'."""
        order, shifts, skew, df = (
            self.order,
            self._effect_shifts,
            views.get("effect_skew"),
            views.get("effect_df"),
        )
        q, count = order.n_own, len(order.own_blocks)
        above = [
            shift._replace(coordinate=shift.coordinate - q, values=np.ones(self.n_centres))
            for shift in shifts
            if shift.coordinate >= q and shift.constant
        ]
        below = [shift for shift in shifts if shift.coordinate < q]
        subjects = self._effects(order.effects[:q], order.own_blocks, self.n_subjects, below)
        centres = self._effects(order.effects[q:], order.centre_blocks, self.n_centres, above)
        own_df, centre_df = (None, None) if df is None else (df[:count], df[count:])
        return (
            subjects.new_state(views["effect_scale"], None if skew is None else skew[:q], own_df, loadings),
            centres.new_state(views["centre_scale"], views.get("centre_skew"), centre_df, loadings),
        )

    def parameters(self, vectors: Floats) -> Parameters:
        """From chains' vectors of parameters, with any leading axes. The effects are centred as in their prior."""
        coefficients, *others = unflattened(self.layout.to_blocks(vectors), self.blocks)
        coefficients = self.rows.origin + coefficients @ self.rows.basis.T
        return Parameters.from_blocks(self.model, self.blocks, [coefficients, *others])

    def vector(self, parameters: Parameters) -> Floats:
        """The reverse of `parameters`."""
        coefficients, *others = parameters.values(self.blocks)
        coefficients = (coefficients - self.rows.origin) @ np.linalg.inv(self.rows.basis).T
        return self.layout.from_blocks(flattened([coefficients, *others], self.blocks))

    @property
    def _z_effect(self) -> Ints:
        return np.array(sum(self.order.layout.coordinates, ()), dtype=np.int64)

    @cached_property
    def _data(self) -> SlotData:
        rows, stored = self.normal_rows, self.stored_products
        z_effect = self._z_effect[: len(rows.z)]
        unchanging = not (self.rescaled or self.has_terms or self.model.layout.residuals.processes)
        intercepts = random_intercepts(rows, z_effect, self.order.n_own)
        return SlotData(
            slots=rows.slots,
            y=rows.y,
            x=rows.x,
            x_first=rows.x_first,
            spans=rows.spans,
            z=rows.z,
            z_spans=np.searchsorted(rows.z_outcome, np.arange(len(rows.y) + 1)),
            z_outcome=rows.z_outcome,
            z_effect=z_effect,
            random_intercept=intercepts if unchanging else np.full_like(intercepts, -1),
            zz=_products(rows, rows.z if stored else rows.z[:0]),
            xz=_products(rows, rows.x if stored else rows.z[:0]),
        )

    @cached_property
    def _predictor_prior(self) -> PredictorPrior:
        means, sds = np.array([prior.values for prior in self.priors.choices["coefficient"]]).reshape(-1, 2).T
        combinations = self.priors.centring @ self.rows.basis
        root = combinations / sds[:, None]
        mean = np.linalg.solve(combinations, means - self.priors.centring @ self.rows.origin)
        units = self.priors.units.loadings[self.order.outcomes]
        return PredictorPrior(mean, np.ascontiguousarray(root.T @ root), units)

    def _effects(
        self, members: Ints, blocks: tuple[Indices, ...], n: int, shifts: list[LocationShift]
    ) -> LevelTemplate:
        complete, each = np.ones((1, len(members)), dtype=bool), np.zeros(n, dtype=np.int64)
        return LevelTemplate(
            skewed(self.model.effects),
            blocks,
            level_units(blocks, complete, each, np.ones(n), np.arange(n)),
            stack_shifts(shifts, len(members), n, len(self.rows.origin)),
            level_prior(self.priors, "effect", members, blocks),
        )

    @cached_property
    def _effect_shifts(self) -> list[LocationShift]:
        shifts = (
            effect_shifts(self.rows, self._z_effect) if skewed(self.model.effects) or self.has_terms else []
        )
        shifts = [
            own for own in shifts if own.constant or not self.late
        ]  # the unseen's covariates keep changing
        return [
            own for own in shifts if self._keeps_hazards(own, self.uncentring[:, own.coordinate], own.values)
        ]

    @cached_property
    def _residuals(self) -> LevelTemplate:
        rows, blocks, is_skewed = (
            self.normal_rows,
            self.order.layout.residuals.blocks,
            skewed(self.model.residuals),
        )
        owner = np.arange(len(rows.subject)) if self.visit_weights else rows.subject
        shifts = residual_shifts(rows) if is_skewed and not self.rescaled else []
        still = np.zeros(len(self.uncentring)), np.zeros(self.n_subjects)
        shifts = [own for own in shifts if self._keeps_hazards(own, *still)]
        return LevelTemplate(
            is_skewed,
            blocks,
            level_units(blocks, rows.patterns, rows.pattern, rows.counts, owner),
            stack_shifts(shifts, len(rows.y), len(owner), len(rows.origin)),
            level_prior(self.priors, "residual", self.order.outcomes[: len(rows.y)], blocks),
        )

    def _keeps_hazards(self, shift: LocationShift, effects: Floats, by_subject: Floats) -> bool:
        """Whether the markers' curves stay as they are between the visits too, if the effects fall so far."""
        if self.survival is None:
            return True
        falls = by_subject[self.rows.subject_place][owners(self.survival.nodes.starts) % self.n_seen]
        coefficients = self.rows.basis @ shift.coefficients
        for hazard in self.survival.hazards:
            rises, sizes = (
                hazard.fixed @ coefficients @ hazard.x,
                hazard.fixed @ abs(coefficients) @ abs(hazard.x),
            )
            if np.abs(rises - hazard.random @ effects @ hazard.z * falls).max(initial=0) > 1e-8 * (
                1 + sizes.max(initial=0)
            ):
                return False
        return True


def no_equations(coefficients: int, effects: int, units: int) -> NormalEquations:
    p, q, n = coefficients, effects, units
    return NormalEquations(*map(np.zeros, [(q, q, n), (p, q, n), (p, p), (q, n), (p,)]))


def _products(rows: SlotPanel, columns: Floats) -> Floats:
    """(columns, random columns, subjects)"""
    sums = [np.bincount(rows.subject, column * z) for column in columns for z in rows.z]
    return np.array(sums, dtype=float).reshape(len(columns), len(rows.z), len(rows.subject_place))
