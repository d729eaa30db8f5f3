"""Machine code is made only for what Python calls, with all its callees optimised together.

Numba would optimise each function and make its machine code alone, and then again inside each of its callers, and
in each of theirs. The exception is a callee that is kept apart: its machine code is made once, and callers jump to it.
"""

from typing import Any

import llvmlite.binding as llvm
from numba import _dynfunc
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu import CPUContext

_numba_executable = CPUContext.get_executable


class DeferredLibrary(JITCodeLibrary):
    """Holds one function's code, lightly tidied, until its address is asked for."""

    _final_module: Any
    _built = False
    callee = ""  # a linked function whose address is wanted too
    symbol = ""  # its function, if that is kept apart

    def keep_apart(self, symbol: str) -> None:
        if not self.symbol:
            self.symbol = symbol
            self.enable_object_caching()

    def parts(self) -> list["DeferredLibrary"]:
        """Those kept apart that its machine code reaches, each after its own."""
        direct = filter(_is_apart, self._needs({}))
        return list(dict.fromkeys(part for own in direct for part in (*own.parts(), own)))

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.add_refprune_pass()
        passes.run(module, self._codegen._pass_builder())

    def finalize(self) -> None:
        self._finalized, self._alone = True, self._final_module

    def _get_module_for_linking(self) -> Any:
        """For the cache, and for code that numba compiles for others."""
        self._build()
        return super()._get_module_for_linking()

    def get_pointer_to_function(self, name: str) -> int:
        self._build()
        return super().get_pointer_to_function(name)

    def _build(self) -> None:
        self._ensure_finalized()
        if self._built:
            return
        self._final_module = module = self._alone.clone()
        for library in self._needs({}):
            if _is_apart(library):
                library._build()
            elif isinstance(library, DeferredLibrary):
                module.link_in(library._alone, preserve=True)
            else:
                module.link_in(library._get_module_for_linking(), preserve=True)
        # As private functions, those with one caller would be copied into it however large, which is slow.
        self._set_callees("linkonce_odr")
        # Numba's own are small. Only of a private one is it known that it cannot fail, and so needs no counting.
        self._set_callees("internal", "_ZN5numba")
        passes, builder = self._codegen._module_pass_manager()
        passes.run(module, builder)
        # Shared ones would all resolve to the copy that was loaded first, whose digits may differ.
        self._set_callees("internal")
        self._finalize_final_module()
        self._built = True

    def _needs(self, found: dict[Any, None]) -> dict[Any, None]:
        for library in self._linking_libraries:
            if library not in found:
                found[library] = None
                if isinstance(library, DeferredLibrary) and not library.symbol:
                    library._needs(found)
        return found

    def _set_callees(self, linkage: str, prefix: str = "") -> None:
        public = {self.callee, *(own.name for own in self._alone.functions if not own.is_declaration)}
        for function in self.get_defined_functions():
            name = function.name
            if name.startswith(prefix) and name not in public and not name.startswith("NRT_"):
                function.linkage = linkage


def _is_apart(library: Any) -> bool:
    return isinstance(library, DeferredLibrary) and bool(library.symbol)


def deferred_executable(context: Any, library: Any, description: Any, environment: Any) -> Any:
    """In place of `CPUContext.get_executable`. What has no wrapper for Python needs no machine code of its own."""
    if any(own.name == description.llvm_cpython_wrapper_name for own in library.get_defined_functions()):
        return _numba_executable(context, library, description, environment)
    return _dynfunc.make_function(
        description.lookup_module(), description.qualname, "", 0, environment, (library,)
    )
