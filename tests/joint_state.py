"""Moves run on many cohorts: each is written into one chain's arrays in turn, and read back afterwards."""

from dataclasses import fields, is_dataclass, replace

import numpy as np
from joint_model import Latents, level_values, members, residual_sds

from longmix.mcmc.moves.level import refresh_precision
from longmix.mcmc.moves.own_parameters import refresh_terms
from longmix.mcmc.slots import by_slot
from longmix.mcmc.sweep import link, run_sweeps
from longmix.numerics.jit import kernel
from longmix.subject.densities import BASE, LINEAR

_MOST_ARRAYS = 32  # tuples of one length compile once


class Bench:
    def __init__(self, chain):
        self.chain, self.target, self.parts = chain, chain.target, chain.parts
        target, parts = self.target, self.parts
        self.levels = {"subjects": chain.state.effects, "residuals": parts.whole.residuals}
        self.levels |= {"centres": parts.centres.state.effects} if parts.centres else {}
        # The panel's subject, row or centre behind each of the chain's units. One that it added is -1.
        subjects = np.argsort(target.rows.subject_place)
        rows = np.argsort(by_slot(target.order.panel.subject_of_row, target.n_subjects)[2])
        self.units = {
            "subjects": np.where(subjects < target.n_seen, subjects, -1),
            "residuals": np.where(rows < target.panel.y.shape[1], target.order.rows[rows], -1),
            "centres": np.arange(target.n_centres),
        }

    def run(self, moves, cohorts, tuning=False):
        parts, chain, pairs = self.parts, self.chain, list(self._written(cohorts))
        arrays = [array.reshape(-1) for array, _ in pairs]
        assert all(array.flags.c_contiguous for array, _ in pairs)
        table = np.hstack([own.reshape(len(own), array.size) for array, own in pairs], dtype=float)
        first = [(_catch_up, parts.whole, level) for level in self.levels.values()]
        first += [(refresh_terms, parts.whole, parts.terms)] * bool(parts.terms)
        padded = (*arrays, *[np.zeros(0)] * (_MOST_ARRAYS - len(arrays)))
        _run_each(chain.pointer, link(first + moves), padded, table, tuning, chain.signals, chain.rng)
        after = np.split(table, np.cumsum([array.size for array in arrays]), axis=1)
        found = {id(a): own.reshape(len(own), *a.shape) for (a, _), own in zip(pairs, after, strict=False)}
        return self._read(cohorts, lambda array: found[id(array)])

    def _written(self, cohorts):
        """Pairs of an array of the chain, and what it holds for each cohort."""
        target, parts, whole, parameters = self.target, self.parts, self.parts.whole, cohorts.parameters
        yield whole.parameters, target.vector(parameters)
        loadings = parameters.loadings[:, target.order.outcomes]
        yield whole.effects.shifts.loadings, np.repeat(loadings, np.diff(whole.data.spans), axis=1)
        for name, level in self.levels.items():
            half_normals, noise, weights = (own[..., self.units[name]] for own in cohorts.levels[name])
            yield level.half_normals, half_normals * level.units.seen
            yield level.noise, noise * level.units.seen
            yield level.weights, weights[:, np.unique(level.block, return_index=True)[1]]
        if parts.centres:
            centre = target.panel.centre_of_subject[self.units["subjects"]]
            copies = whole.effects.noise[len(self.levels["subjects"].noise) :]
            yield copies, level_values(target, cohorts, "centres")[..., centre]
        yield from self._normal_outcomes(cohorts)
        if parts.terms:
            yield from self._terms(cohorts)

    def _normal_outcomes(self, cohorts):
        target, parts, panel, data = self.target, self.parts, self.target.panel, self.parts.whole.data
        cells = ..., members(target, "residuals")[:, None], self.units["residuals"]
        inverse_sd, spans = 1 / residual_sds(target, cohorts.parameters)[cells], panel.coefficient_slices
        fitted = np.array(
            [target.rows.origin[s] @ panel.x[c] for s, c in zip(spans, panel.fixed, strict=True)]
        )
        y = (cohorts.values - fitted - cohorts.paths)[cells]
        yield data.y, y * inverse_sd * parts.whole.residuals.units.seen
        if parts.processes:
            yield parts.processes.paths, cohorts.paths[cells]
        if limits := parts.limits:
            outcome = np.repeat(np.arange(len(data.y)), np.diff(limits.spans))
            beyond = (cohorts.values - panel.response)[cells][:, outcome, limits.rows]
            yield limits.sides, np.sign(beyond)
            yield limits.room, abs(beyond)
        if parts.spreads:
            # The chain's present columns, with its present factors taken out.
            factors, own = inverse_sd / parts.spreads.inverse_sd, parts.subjects.state.data
            yield parts.spreads.inverse_sd, inverse_sd
            yield data.x, data.x * np.repeat(factors, np.diff(data.spans)[: len(data.y)], axis=1)
            yield data.z, data.z * factors[:, data.z_outcome]
            yield own.z, own.z * factors[:, own.z_outcome]

    def _terms(self, cohorts):
        """What depends on the values alone. `refresh_terms` adds the rest."""
        target, panel, terms, found = self.target, self.target.panel, self.parts.terms, []
        for k in target.order.outcomes[target.order.n_normal :]:
            rows = np.flatnonzero(panel.observed[k])
            rows = rows[np.argsort(by_slot(panel.subject_of_row[rows], target.n_subjects)[2])]
            y, name = cohorts.values[:, k, rows], panel.families[k].name
            offset = np.zeros(y.shape) + (0.0 if panel.offset is None else panel.offset[k, rows])
            base = np.log(y) - offset if name == "gamma" else offset
            found.append([base, y > 0 if name == "ordinal" else y, y, np.sort(y)])
        for counts in cohorts.events.swapaxes(0, 1):
            sizes = np.diff(target.survival.nodes.starts)
            room = np.full(target.n_subjects - target.n_seen, sizes[target.n_seen :].max(initial=0))
            subject = np.repeat(np.arange(target.n_subjects), np.append(sizes[: target.n_seen], room))
            y = np.pad(counts, ((0, 0), (0, room.sum())))[
                :, np.argsort(by_slot(subject, target.n_subjects)[2])
            ]
            found.append([0 * y, y, 0 * y, 0 * y])
        arrays = terms.table[BASE], terms.table[LINEAR], terms.cells.y, terms.cells.sorted_y
        return zip(arrays, np.concatenate(found, axis=2), strict=True)

    def _read(self, cohorts, after):
        levels, paths = {}, cohorts.paths.copy()
        for name, level in self.levels.items():
            parts = after(level.half_normals), after(level.noise), after(level.weights)[:, level.block]
            levels[name] = Latents(*(own[..., self._places(name)] for own in parts))
        if self.parts.processes:
            drawn = after(self.parts.processes.paths)[..., self._places("residuals")]
            paths[:, members(self.target, "residuals")] = drawn
        parameters = self.target.parameters(after(self.parts.whole.parameters))
        return cohorts._replace(parameters=parameters, levels=levels, paths=paths)

    def _places(self, name):
        units = self.units[name]
        return np.argsort(units)[np.count_nonzero(units < 0) :]


def substituted(record, old, new):
    """Records that share all their arrays with these, but for one."""
    if record is old:
        return new
    if not is_dataclass(record):
        return record
    return replace(record, **{f.name: substituted(getattr(record, f.name), old, new) for f in fields(record)})


@kernel
def _catch_up(state, level, rng):
    refresh_precision(level)


@kernel
def _run_each(state, program, arrays, table, tuning, signals, rng):
    for n in range(len(table)):
        place = 0
        for array in arrays:
            for i in range(len(array)):
                array[i] = table[n, place + i]
            place += len(array)
        run_sweeps(state, program, n + 1, tuning, signals, rng, n)
        place = 0
        for array in arrays:
            for i in range(len(array)):
                table[n, place + i] = array[i]
            place += len(array)
