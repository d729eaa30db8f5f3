"""The glue between Python and a kernel, made safe against Ctrl-C.

Numba's glue calls Python to convert values: to build a named tuple, to open a random generator. Python runs its
signal handlers at the first chance, which is there. The call then fails with KeyboardInterrupt, and numba goes on to
use its null result.

Here such a call is made again, and its exception is held until the kernel returns.
"""

from collections.abc import Callable
from copy import copy
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.core.callwrapper import PyCallWrapper
from numba.core.environment import Environment
from numba.core.pythonapi import PythonAPI

from longmix.numerics.linking import DeferredLibrary

_TRIES = 4  # each signal that is waiting spoils one


def _retried(emit_call: Callable[..., Any]) -> Callable[..., Any]:
    def emit(api: "_HoldingAPI", *arguments: Any, **keywords: Any) -> Any:
        builder = api.builder
        result = cgutils.alloca_once(builder, api.pyobj)
        with cgutils.for_range(builder, cgutils.intp_t(_TRIES)) as loop:
            builder.store(emit_call(api, *arguments, **keywords), result)
            with cgutils.if_likely(builder, cgutils.is_not_null(builder, builder.load(result))):
                loop.do_break()
            api.err_fetch(*api.held)
        return builder.load(result)

    return emit


class _HoldingAPI(PythonAPI):
    def __init__(self, context: Any, builder: Any) -> None:
        super().__init__(context, builder)
        self.held = [
            cgutils.alloca_once(builder, self.pyobj) for _ in ("type", "value", "traceback")
        ]  # null at first
        self.constants: Any = None  # the manager of the glue's environment

    # All that can run Python code.
    call = _retried(PythonAPI.call)
    call_function_objargs = _retried(PythonAPI.call_function_objargs)
    call_method = _retried(PythonAPI.call_method)
    import_module = _retried(PythonAPI.import_module)
    object_getattr_string = _retried(PythonAPI.object_getattr_string)

    def serialize_object(self, value: Any) -> Any:
        return value if isinstance(value, type) else super().serialize_object(value)

    def unserialize(self, pickled: Any) -> Any:
        """A class is kept as a constant. Numba would have Python look up a pickle for each array that is returned."""
        if not isinstance(pickled, type):
            return _retried(PythonAPI.unserialize)(self, pickled)
        self.incref(found := self.constants.read_const(self.constants.add_const(pickled)))
        return found

    def raise_held_or_return(self, result: Any) -> None:
        builder = self.builder
        exception = [builder.load(part) for part in self.held]
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, exception[0])):
            self.decref(result)
            self.err_restore(*exception)
            builder.ret(self.get_null_object())
        builder.ret(result)


class _InterruptibleWrapper(PyCallWrapper):
    def get_env(self, api: Any, builder: Any) -> Any:
        api.constants = super().get_env(api, builder)
        return api.constants

    def build_wrapper(self, api: Any, builder: Any, *arguments: Any) -> None:
        api = _HoldingAPI(self.context, builder)
        super().build_wrapper(api, builder, *arguments)
        returning = [block for block in builder.function.blocks if block.terminator.opname == "ret"]
        builder.position_at_end(end := builder.append_basic_block())
        result = builder.phi(api.pyobj)
        api.raise_held_or_return(result)
        for block in returning:
            result.add_incoming(block.terminator.return_value, block)
            builder.position_at_end(block)
            builder.remove(block.terminator)
            builder.branch(end)
        # The glue is long and runs once a call. Optimised, it would also take in a second copy of a small kernel.
        builder.function.attributes.add("noinline")
        builder.function.attributes.add("optnone")


def callable_from_python(compiled: Any) -> Any:
    """A compiled function with its glue, as machine code."""
    description = copy(compiled.fndesc)
    description.env_name += (
        "_glue"  # the cache shares environments by name, and the glue keeps constants in its own
    )
    environment = Environment.from_fndesc(description)
    context = compiled.target_context.subtarget(environment=environment, fndesc=description)
    library = DeferredLibrary(context.codegen(), description.qualname)
    library.enable_object_caching()
    library.add_linking_library(compiled.library)
    library.callee = description.llvm_func_name
    module = context.create_module("wrapper")
    kind = context.call_conv.get_function_type(description.restype, description.argtypes)
    function = ir.Function(module, kind, description.llvm_func_name)
    with context.push_code_library(library):
        _InterruptibleWrapper(
            context, module, function, description, environment, compiled.call_helper, True
        ).build()
    library.add_ir_module(module)
    whole = compiled._replace(
        entry_point=context.get_executable(library, description, environment),
        fndesc=description,
        environment=environment,
        library=library,
        type_annotation="",
        metadata=None,
    )
    for own in whole._find_referenced_environments():
        library.codegen.set_env(own.env_name, own)
    return whole
