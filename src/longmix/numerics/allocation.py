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
from numba.np.arrayobj import _empty_nd_impl, _parse_shape


def _element(dtype: Any) -> Any:
    if isinstance(dtype, types.Function):  # Python's own float, int or bool
        return from_dtype(np.dtype(dtype.typing_key))
    return types.float64 if dtype == types.none else parse_dtype(dtype)


def _allocator(cleared: bool) -> Any:
    def allocate(typing: Any, shape: Any, dtype: Any = types.none) -> Any:
        kind = types.Array(_element(dtype), parse_shape(shape), "C")

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = _empty_nd_impl(
                context, builder, kind, _parse_shape(context, builder, shape, arguments[0])
            )
            if cleared:
                cgutils.memset(builder, array.data, builder.mul(array.itemsize, array.nitems), 0)
            return array._getvalue()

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
