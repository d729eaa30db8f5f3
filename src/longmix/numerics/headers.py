"""An array's header in LLVM, read and built as a plain value. Numba would copy it to the stack for each field."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.np.arrayobj import get_itemsize


def axes(kind: Any) -> list[Any]:
    """The types in an index or a shape, which may be a tuple or a lone one."""
    return list(kind) if isinstance(kind, types.BaseTuple) else [kind]


def axis_values(builder: Any, kind: Any, value: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, value, len(kind)) if isinstance(kind, types.BaseTuple) else [value]


def field(context: Any, builder: Any, kind: Any, array: Any, name: str, *axis: int) -> Any:
    return builder.extract_value(array, [context.data_model_manager[kind].get_field_position(name), *axis])


def contiguous(context: Any, builder: Any, kind: Any, shape: list[Any], **pointers: Any) -> Any:
    """The header of an array in C order. `pointers` are its data, its meminfo and any parent."""
    place = context.data_model_manager[kind].get_field_position
    header, count = ir.Constant(context.get_value_type(kind), None), cgutils.intp_t(1)
    itemsize = cgutils.intp_t(get_itemsize(context, kind))
    for axis, length in reversed(list(enumerate(shape))):
        header = builder.insert_value(header, length, [place("shape"), axis])
        header = builder.insert_value(header, builder.mul(count, itemsize), [place("strides"), axis])
        count = builder.mul(count, length, flags=["nsw"])
    for name, value in {"nitems": count, "itemsize": itemsize, **pointers}.items():
        header = builder.insert_value(header, value, place(name))
    return header


def meminfos(runtime: Any, builder: Any, kind: Any, value: Any) -> list[tuple[Any, Any]]:
    """In place of `NRTContext.get_meminfos`, which takes out every field on its way to the counted ones."""
    models = runtime._context.data_model_manager
    found = [(kind, models[kind].get_nrt_meminfo(builder, value))] if models[kind].has_nrt_meminfo() else []
    for member, getter in models[kind].traverse(builder):
        if models[member].contains_nrt_meminfo():
            found += meminfos(runtime, builder, member, getter(value))
    return found
