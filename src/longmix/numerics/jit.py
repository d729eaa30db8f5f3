"""The one way that longmix compiles a function."""

import gc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakSet

from numba import config, types
from numba.core.codegen import JITCPUCodegen
from numba.core.compiler_lock import global_compiler_lock
from numba.core.cpu import CPUContext
from numba.core.registry import CPUDispatcher
from numba.core.runtime.context import NRTContext

from longmix.numerics.headers import meminfos
from longmix.numerics.kernel_cache import KernelCache
from longmix.numerics.linking import DeferredLibrary, deferred_executable
from longmix.numerics.lowering import KernelCompiler
from longmix.numerics.wrapper import callable_from_python

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nopython": True,
    "error_model": "numpy",
    # These let sums vectorise. The flags that assume no NaN or infinity stay off: kernels use both.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# New arrays start on a cache line, not on numba's 32 bytes: a vector that straddles two takes half as long again.
_ALIGNMENT = 64

_numba_call_type = types.BaseFunction.get_call_type
_call_types: dict[tuple[Any, ...], Any] = {}
_this_thread = threading.local()
_kernels: WeakSet["_Kernel"] = WeakSet()


def kernel(function: Function, **options: Any) -> Function:
    """Compile on first call, release the GIL, and keep the machine code on disk."""
    return function if config.DISABLE_JIT else cast(Function, _Kernel(function, {}, _OPTIONS | options))


def inlined(function: Function) -> Function:
    """A kernel that is always copied into its callers."""
    return kernel(function, forceinline=True)


def shared(function: Function) -> Function:
    """A kernel with many callers, and too long to gain from being copied into them. They share its machine code."""
    compiled = kernel(function)
    if isinstance(compiled, _Kernel):
        compiled.apart = True
    return compiled


def cached_files(*kernels: Any) -> set[Path | None]:
    """Where other processes will find what this one has called, of these kernels or of all. None is nowhere."""
    return {
        own._cache.file(signature, own.targetctx)
        for own in kernels or list(_kernels)
        for signature in own.signatures
    }


class _Kernel(CPUDispatcher):
    """A kernel as Python calls it."""

    apart = False

    def __init__(
        self, function: Callable[..., Any], local_types: dict[str, Any], options: dict[str, Any]
    ) -> None:
        super().__init__(function, local_types, options)
        self._cache = KernelCache(function)
        self._compiler.compile = self._build
        _kernels.add(self)

    @cached_property
    def _callee(self) -> "_Callee":
        callee = _Callee(self.py_func, targetoptions=self.targetoptions, pipeline_class=KernelCompiler)
        callee.apart = self.apart
        return callee

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    def compile(self, signature: Any) -> Any:
        return _out_of_reach_of_signals(partial(super().compile, signature))

    def _build(self, arguments: tuple[Any, ...], _: Any) -> Any:
        with _our_compiler():
            self._callee.compile(arguments)
            return callable_from_python(self._callee.overloads[arguments])


class _Callee(CPUDispatcher):
    """A kernel as compiled code calls it. It has no machine code of its own, unless it is kept apart."""

    apart = False

    def add_overload(self, compiled: Any) -> None:
        super().add_overload(compiled)
        if self.apart:
            compiled.library.keep_apart(compiled.fndesc.llvm_func_name)

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """A constant is passed like any other number. Numba would compile the kernel again for each."""
        plain = {name: types.unliteral(kind) for name, kind in dict(kws).items()}
        return super().get_call_template(tuple(map(types.unliteral, args)), plain)

    def compile(self, signature: Any) -> Any:
        if getattr(_this_thread, "abandoned", None):
            raise KeyboardInterrupt
        with _our_compiler():
            return super().compile(signature)


@contextmanager
def _our_compiler() -> Iterator[None]:
    with (
        global_compiler_lock,  # so nobody else's code is compiled with these changes
        _replaced(JITCPUCodegen, "_library_class", DeferredLibrary),
        _replaced(CPUContext, "get_executable", deferred_executable),
        _replaced(CPUContext, "get_preferred_array_alignment", lambda context, kind: _ALIGNMENT),
        _replaced(NRTContext, "get_meminfos", meminfos),
        _replaced(types.BaseFunction, "get_call_type", _remembered_call_type),
    ):
        if not gc.isenabled():
            yield
            return
        gc.disable()  # searching the compiler's many objects for garbage would take a seventh of the time
        try:
            yield
        finally:
            if not gc.get_freeze_count():  # they join the oldest generation, or would be searched at once
                gc.freeze()
                gc.unfreeze()
            gc.enable()


def _remembered_call_type(function: Any, context: Any, args: Any, kws: Any) -> Any:
    """Numba would try dozens of overloads again at every `+` and every index.

    A call that one of those serves is not remembered, since its code depends on the caller's options.
    """
    if kws or (key := (function, *args)) not in _call_types:
        signature = _numba_call_type(function, context, args, kws)
        if kws or function.get_impl_key(signature) is not function.typing_key:
            return signature
        _call_types[key] = signature
    return _call_types[key]


def _out_of_reach_of_signals(compile_kernel: Callable[[], Any]) -> Any:
    """Wait for another thread, which gives up at its next kernel if the wait is interrupted.

    In the main thread, Ctrl-C would wait for LLVM, be lost in its callbacks, or leave numba's tables half filled.
    """
    if threading.current_thread() is not threading.main_thread() or global_compiler_lock.is_locked():
        return compile_kernel()
    abandoned: list[bool] = []
    pool = ThreadPoolExecutor(1, __name__, partial(setattr, _this_thread, "abandoned", abandoned))
    try:
        future = pool.submit(compile_kernel)
        while wait([future], timeout=0.1).not_done:  # on Windows, only a timeout lets Ctrl-C in
            pass
        return future.result()
    finally:
        abandoned.append(True)
        pool.shutdown(wait=False)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
