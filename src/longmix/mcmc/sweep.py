"""The compiled loop. It calls the moves by address, so a model compiles only those that it uses."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import typeof, types
from numba.extending import intrinsic
from numpy.random import Generator

from longmix.mcmc.moves.equations import conditional_deviance
from longmix.mcmc.moves.level import refresh_precision, values
from longmix.mcmc.state import ChainState, by_reference
from longmix.numerics.arrays import Floats, Ints
from longmix.numerics.jit import kernel
from longmix.numerics.vectors import add, add_product, assign

Move = tuple[
    Callable[[ChainState, Any, Generator], None], ChainState, Any
]  # and the two records that it is given
_SUM_EVERY = 4


class RunningSums(NamedTuple):
    """Running sums of what is per subject or per visit, and a few whole draws of the effects."""

    totals: Floats  # (2,) the number of draws summed, and their deviance
    effects: Floats  # (effects, subjects)
    squares: Floats
    effect_weights: Floats  # (blocks, subjects)
    noise: Floats  # (outcomes, rows)
    residual_weights: Floats  # (blocks, rows)
    kept: Floats  # (capacity, effects, subjects)
    reference: int  # the outcome whose loading the effects are multiplied by
    uncentring: Floats  # (effects, effects) from the chain's effects to the model's

    @property
    def accumulated(self) -> tuple[Floats, ...]:
        return self[:6]


def link(moves: Sequence[Move]) -> Ints:
    """(moves, 3) the addresses of each move's machine code and of its records, which the caller must keep."""
    return np.array([_addresses(*move) for move in moves], dtype=np.int64).reshape(-1, 3)


def _addresses(move: Any, *records: Any) -> list[int]:
    references = list(map(by_reference, records))
    signature = (*map(typeof, references), types.npy_rng)
    if signature not in move.overloads:
        move.compile(signature)
    result = move.overloads[signature]
    return [result.library.get_pointer_to_function(result.fndesc.llvm_func_name), *map(_address, references)]


def _reference_as_integer(context: Any, reference: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ptrtoint(builder.extract_value(arguments[0], 0), target.get_value_type(types.int64))

    return types.int64(reference), generate


def _call_address(context: Any, address: Any, state: Any, part: Any, rng: Any) -> Any:
    """A record by reference is passed as its one pointer, whatever its type."""

    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        convention, kinds = target.call_conv, (types.voidptr, types.voidptr, rng)
        pointer = builder.inttoptr(arguments[0], convention.get_function_type(types.none, kinds).as_pointer())
        records = [builder.inttoptr(own, target.get_value_type(types.voidptr)) for own in arguments[1:3]]
        status, _ = convention.call_function(builder, pointer, types.none, kinds, [*records, arguments[3]])
        with builder.if_then(status.is_error):
            convention.return_status_propagate(builder, status)

    return types.none(address, state, part, rng), generate


_as_integer: Any = intrinsic(_reference_as_integer)
_call: Any = intrinsic(_call_address)


@kernel
def _address(reference: Any) -> int:
    return _as_integer(reference)


@kernel
def run_sweeps(
    state: ChainState,
    program: Ints,
    sweeps: int,
    tuning: bool | np.bool_,
    signals: Ints,
    rng: Generator,
    first: int | np.int64 = 0,
) -> None:
    """`signals` counts the sweeps for another thread, which sets its second entry to stop them."""
    for sweep in range(first, sweeps):
        if signals[1]:
            break
        state.adaptation[0] = 1 / np.sqrt(1 + sweep) if tuning else 0.0
        for m in range(len(program)):
            _call(program[m, 0], program[m, 1], program[m, 2], rng)
        signals[0] += 1


@kernel
def run_draws(
    state: ChainState,
    program: Ints,
    trace: Floats,
    first: int,
    thin: int,
    stride: int,
    sums: RunningSums,
    signals: Ints,
    rng: Generator,
) -> None:
    """Fill the trace (draws, parameters) from draw `first` on, and keep the effects of every `stride`th."""
    for draw in range(first, len(trace)):
        # Literals would compile it again.
        run_sweeps(state, program, thin, np.bool_(False), signals, rng, np.int64(0))
        if signals[1]:
            break
        assign(trace[draw], state.parameters, 1.0)
        if draw * thin % _SUM_EVERY == 0:
            _add_to_sums(state, sums)
        if draw % stride == 0:
            for a in range(len(sums.effects)):
                assign(sums.kept[draw // stride, a], _effect(state, sums, a), 1.0)


@kernel
def _effect(state: ChainState, sums: RunningSums, a: int) -> Floats:
    out = np.zeros(sums.effects.shape[1])
    for b in range(len(sums.effects)):
        if sums.uncentring[a, b] != 0:
            add(out, values(state.effects, b), sums.uncentring[a, b] * state.loadings[sums.reference])
    return out


@kernel
def _add_to_sums(state: ChainState, sums: RunningSums) -> None:
    sums.totals[0] += 1
    sums.totals[1] += conditional_deviance(state)
    for a in range(len(sums.effects)):
        effect = _effect(state, sums, a)
        add(sums.effects[a], effect, 1.0)
        add_product(sums.squares[a], effect, effect, 1.0)
    add(sums.effect_weights.ravel(), state.effects.weights.ravel(), 1.0)
    add(sums.noise.ravel(), state.residuals.noise.ravel(), 1.0)
    add(sums.residual_weights.ravel(), state.residuals.weights.ravel(), 1.0)


@kernel
def refresh_precisions(state: ChainState) -> None:
    """Catch up with scales that were set from outside."""
    refresh_precision(state.effects)
    refresh_precision(state.residuals)
