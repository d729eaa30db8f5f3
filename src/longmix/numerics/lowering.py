"""Numba's translation of a kernel to LLVM, made shorter. Every later step takes time in proportion to its length."""

from collections import defaultdict
from typing import Any

from numba.core import cgutils, errors, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import InlineClosureLikes
from numba.np.arrayobj import fix_integer_index, load_item, store_item

from longmix.numerics.allocation import DirectAllocation


class _Borrowing(Lower):
    """Counts no references to an argument, nor to a part or view of one: the caller keeps those alive."""

    def init(self) -> None:
        self._borrowed = set() if self.func_ir.is_generator else self._find_borrowed()
        self._nrt = self.context.nrt  # made on first use, which must be while counting is on
        for block in self.blocks.values():
            block.body = [s for s in block.body if not isinstance(s, ir.Del) or self._owns(s.value)]
        super().init()

    def pre_lower(self) -> None:
        super().pre_lower()
        self.loc = self.defn_loc
        # Numba would take these from a set. Their order can change that of a sum, and so its last digit.
        for name in sorted({s.value for block in self.blocks.values() for s in block.find_insts(ir.Del)}):
            self._alloca_var(name, self.typeof(name))

    def lower_inst(self, inst: Any) -> None:
        if isinstance(inst, ir.SetAttr) and self._is_counted(inst.value.name):
            raise errors.UnsupportedError("A kernel cannot replace a record's array, which may be borrowed.")
        self.context.enable_nrt = not (isinstance(inst, ir.Assign) and inst.target.name in self._borrowed)
        super().lower_inst(inst)
        self.context.enable_nrt = True

    def _find_borrowed(self) -> set[str]:
        values = defaultdict(list)
        for block in self.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                values[assignment.target.name].append(assignment.value)
        names = set(values)
        while owners := {name for name in names if not all(self._is_part(v, names) for v in values[name])}:
            names -= owners
        return names

    def _is_part(self, value: Any, borrowed: set[str]) -> bool:
        if not isinstance(value, ir.Expr):
            return isinstance(value, ir.Arg) or (isinstance(value, ir.Var) and value.name in borrowed)
        if value.op not in ("getattr", "getitem", "static_getitem") or value.value.name not in borrowed:
            return False
        whole = self.typeof(value.value.name)
        if value.op == "getattr":
            return isinstance(whole, types.BaseNamedTuple | types.StructRef)
        index = value.index if value.op == "getitem" else value.index_var
        if not isinstance(whole, types.Array) or index is None:
            return False
        return all(
            isinstance(axis, types.Integer | types.SliceType) for axis in _axes(self.typeof(index.name))
        )

    def _is_counted(self, name: str) -> bool:
        return self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()

    def _owns(self, name: str) -> bool:
        return name not in self._borrowed and self._is_counted(name)


def _axes(index: Any) -> list[Any]:
    return list(index) if isinstance(index, types.BaseTuple) else [index]


class _DirectIndexing(Lower):
    """Reaches one number of an array in a quarter of the instructions, by not copying the array's header first."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if not self._is_one_number(value, index):
            return super().lower_getitem(resty, expr, value, index, signature)
        kind = self.typeof(value.name)
        number = load_item(self.context, self.builder, kind, self._pointer(value, index))
        return self.context.cast(self.builder, number, kind.dtype, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        kind, given = self.typeof(target_var.name), self.typeof(value_var.name)
        if not (self._is_one_number(target_var, index_var) and isinstance(given, types.Number)):
            return super().lower_setitem(target_var, index_var, value_var, signature)
        number = self.context.cast(self.builder, self.loadvar(value_var.name), given, kind.dtype)
        return store_item(self.context, self.builder, kind, number, self._pointer(target_var, index_var))

    def _is_one_number(self, value: Any, index: Any) -> bool:
        kind, axes = self.typeof(value.name), _axes(self.typeof(index.name))
        plain = isinstance(kind, types.Array) and kind.layout == "C" and isinstance(kind.dtype, types.Number)
        whole_numbers = all(isinstance(axis, types.Integer) for axis in axes)
        return plain and whole_numbers and len(axes) == kind.ndim and not self.context.enable_boundscheck

    def _pointer(self, value: Any, index: Any) -> Any:
        context, builder = self.context, self.builder
        kind, index_kind = self.typeof(value.name), self.typeof(index.name)
        array, at = self.loadvar(value.name), self.loadvar(index.name)
        field = context.data_model_manager[kind].get_field_position
        shape = [builder.extract_value(array, [field("shape"), k]) for k in range(kind.ndim)]
        given = (
            cgutils.unpack_tuple(builder, at, kind.ndim) if isinstance(index_kind, types.BaseTuple) else [at]
        )
        axes = zip(_axes(index_kind), given, shape, strict=True)
        places = [fix_integer_index(context, builder, *axis) for axis in axes]
        data = builder.extract_value(array, field("data"))
        return cgutils.get_item_pointer2(context, builder, data, shape, None, "C", places)


class _RolledLoops(Lower):
    """Only vectorising, or a known length, unrolls a loop. More unrolling is slow to compile, and gains nothing."""

    def pre_lower(self) -> None:
        super().pre_lower()
        hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
        self._closing = {}  # for each block that jumps back, its loop's metadata
        for header, loop in sorted(compute_cfg_from_blocks(self.blocks).loops().items()):
            metadata = self.module.add_metadata([str(header)])
            metadata.operands = (metadata, hint)  # that of a loop must start with itself
            for block in map(self.blocks.get, loop.body):
                if header in block.terminator.get_targets():
                    self._closing[id(block)] = metadata

    def post_block(self, block: Any) -> None:
        super().post_block(block)
        if id(block) in self._closing:
            self.builder.block.terminator.set_metadata("llvm.loop", self._closing[id(block)])


class _KernelLower(_Borrowing, _DirectIndexing, _RolledLoops): ...


@register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(NativeLowering):
    _name = "longmix_lowering"
    lowering_class = _KernelLower


class KernelCompiler(CompilerBase):
    def define_pipelines(self) -> list[Any]:
        manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
        manager.passes = [
            (_KernelLowering if step is NativeLowering else step, words) for step, words in manager.passes
        ]
        manager.add_pass_after(DirectAllocation, InlineClosureLikes)
        manager.finalize()
        return [manager]
