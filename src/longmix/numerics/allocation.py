"""`np.empty` and `np.zeros`, written out where a kernel calls them.

Numba would compile three functions for each kind of shape, which adds up to a tenth of a first fit.
"""

from typing import Any

import numpy as np
from numba import from_dtype
from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.extending import intrinsic
from numba.core.ir_utils import build_definitions, find_callname, guard
from numba.core.typing.npydecl import parse_dtype, parse_shape
from numba.np.arrayobj import get_itemsize

from longmix.numerics.headers import axes, axis_values, contiguous


def _element(dtype: Any) -> Any:
    if isinstance(dtype, types.Function):  # Python's own float, int or bool
        return from_dtype(np.dtype(dtype.typing_key))
    return types.float64 if dtype == types.none else parse_dtype(dtype)


def _bytes(context: Any, builder: Any, kind: Any, lengths: list[Any]) -> Any:
    """One test serves all the axes: each way out of a kernel is more code to optimise."""
    size, wrong = cgutils.intp_t(get_itemsize(context, kind)), cgutils.false_bit
    for length in lengths:
        size, overflow = cgutils.unpack_tuple(builder, builder.smul_with_overflow(size, length), 2)
        wrong = builder.or_(wrong, builder.or_(overflow, cgutils.is_neg_int(builder, length)))
    with cgutils.if_unlikely(builder, wrong):
        context.call_conv.return_user_exc(builder, ValueError, ("negative dimensions, or too big an array",))
    return size


def _allocator(cleared: bool) -> Any:
    def allocate(typing: Any, shape: Any, dtype: Any = types.none) -> Any:
        kind = types.Array(_element(dtype), parse_shape(shape), "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            given = zip(axes(shape), axis_values(builder, shape, arguments[0]), strict=True)
            lengths = [context.cast(builder, length, own, types.intp) for own, length in given]
            size = _bytes(context, builder, kind, lengths)
            alignment = context.get_preferred_array_alignment(kind.dtype)
            memory = context.nrt.meminfo_alloc_aligned(builder, size, alignment)
            data = context.nrt.meminfo_data(builder, memory)
            if cleared:
                cgutils.memset(builder, data, size, 0)
            data = builder.bitcast(data, context.get_data_type(kind.dtype).as_pointer())
            return contiguous(context, builder, kind, lengths, data=data, meminfo=memory)

        return kind(shape, dtype), generate

    return intrinsic(allocate)


_ALLOCATORS = {("empty", "numpy"): _allocator(cleared=False), ("zeros", "numpy"): _allocator(cleared=True)}


@register_pass(mutates_CFG=False, analysis_only=False)
class DirectAllocation(FunctionPass):
    _name = "longmix_allocation"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        code = state.func_ir
        code._definitions = build_definitions(code.blocks)
        for block in code.blocks.values():
            for call in list(block.find_exprs("call")):
                name = guard(find_callname, code, call)
                if name in _ALLOCATORS and (source := block.find_variable_assignment(call.func.name)):
                    source.value = ir.Global(name[0], _ALLOCATORS[name], source.loc)
        code._definitions = build_definitions(code.blocks)
        return True
