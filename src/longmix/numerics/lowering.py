"""Numba's translation of a kernel to LLVM, made shorter. Every later step takes time in proportion to its length."""

from collections import defaultdict
from typing import Any

from numba.core import cgutils, errors, ir, types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.ir_utils import get_definition, guard
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.untyped_passes import InlineClosureLikes
from numba.np.arrayobj import fix_integer_index, load_item, store_item

from longmix.numerics.allocation import DirectAllocation
from longmix.numerics.headers import axes, axis_values, contiguous, field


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
            isinstance(axis, types.Integer | types.SliceType) for axis in axes(self.typeof(index.name))
        )

    def _is_counted(self, name: str) -> bool:
        return self.context.data_model_manager[self.typeof(name)].contains_nrt_meminfo()

    def _owns(self, name: str) -> bool:
        return name not in self._borrowed and self._is_counted(name)


class _DirectIndexing(Lower):
    """Reaches an array's length, or one number or row of it, in a quarter of the instructions."""

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if not self._is_direct(value, index):
            return super().lower_getitem(resty, expr, value, index, signature)
        context, builder, kind = self.context, self.builder, self.typeof(value.name)
        pointer, rest = self._place(value, index)
        if not rest:
            return context.cast(builder, load_item(context, builder, kind, pointer), kind.dtype, resty)
        owners = {name: self._field(value, name) for name in ("meminfo", "parent")}
        row = contiguous(context, builder, signature.return_type, rest, data=pointer, **owners)
        self.incref(signature.return_type, row)
        return context.cast(builder, row, signature.return_type, resty)

    def lower_setitem(self, target_var: Any, index_var: Any, value_var: Any, signature: Any) -> Any:
        kind, given = self.typeof(target_var.name), self.typeof(value_var.name)
        direct = self._is_direct(target_var, index_var) and isinstance(given, types.Number)
        if not direct or len(axes(self.typeof(index_var.name))) < kind.ndim:
            return super().lower_setitem(target_var, index_var, value_var, signature)
        number = self.context.cast(self.builder, self.loadvar(value_var.name), given, kind.dtype)
        return store_item(self.context, self.builder, kind, number, self._place(target_var, index_var)[0])

    def lower_call(self, resty: Any, expr: Any) -> Any:
        if _calls(self, expr, len) and _is_plain(self.typeof(expr.args[0].name)):
            return self.context.cast(self.builder, self._field(expr.args[0], "shape", 0), types.intp, resty)
        return super().lower_call(resty, expr)

    def _is_direct(self, value: Any, index: Any) -> bool:
        whole_numbers = all(isinstance(axis, types.Integer) for axis in axes(self.typeof(index.name)))
        return _is_plain(self.typeof(value.name)) and whole_numbers and not self.context.enable_boundscheck

    def _field(self, value: Any, name: str, *axis: int) -> Any:
        kind = self.typeof(value.name)
        return field(self.context, self.builder, kind, self.loadvar(value.name), name, *axis)

    def _place(self, value: Any, index: Any) -> tuple[Any, list[Any]]:
        """Where the number or the row starts, and the lengths of the axes that the index leaves."""
        context, builder = self.context, self.builder
        kind, index_kind = self.typeof(value.name), self.typeof(index.name)
        array, given = self.loadvar(value.name), axis_values(builder, index_kind, self.loadvar(index.name))
        shape = [field(context, builder, kind, array, "shape", k) for k in range(kind.ndim)]
        indexed = zip(axes(index_kind), given, shape, strict=False)
        places, rest = [fix_integer_index(context, builder, *axis) for axis in indexed], shape[len(given) :]
        places += [cgutils.intp_t(0)] * len(rest)
        data = field(context, builder, kind, array, "data")
        return cgutils.get_item_pointer2(context, builder, data, shape, None, "C", places), rest


def _is_plain(kind: Any) -> bool:
    numbers = isinstance(kind, types.Array) and isinstance(kind.dtype, types.Number)
    return numbers and kind.layout == "C" and kind.ndim > 0


def _calls(lower: Any, expr: Any, function: Any) -> bool:
    """Whether this is a call of that function, with its arguments written out."""
    is_call = isinstance(expr, ir.Expr) and expr.op == "call" and expr.vararg is None
    return is_call and getattr(lower.typeof(expr.func.name), "typing_key", None) is function


class _DirectRanges(Lower):
    """Runs through a range that has no step with one counter. Numba would divide by the step, and keep two."""

    def lower_expr(self, resty: Any, expr: Any) -> Any:
        builder = self.builder
        if self._starts_counting(expr):
            start, stop, step = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 3)
            # What is left is dead code, unless numba's own step comes to be used on this iterator.
            counter, left = (
                cgutils.alloca_once_value(builder, own) for own in (start, builder.sub(stop, start))
            )
            return cgutils.make_anonymous_struct(builder, [counter, stop, step, left])
        if expr.op == "iternext" and self._starts_counting(guard(get_definition, self.func_ir, expr.value)):
            counter, stop = cgutils.unpack_tuple(builder, self.loadvar(expr.value.name), 2)
            value = builder.load(counter)
            builder.store(builder.add(value, value.type(1), flags=["nsw"]), counter)
            return cgutils.make_anonymous_struct(builder, [value, builder.icmp_signed("<", value, stop)])
        return super().lower_expr(resty, expr)

    def _starts_counting(self, expr: Any) -> bool:
        if not isinstance(expr, ir.Expr) or expr.op != "getiter":
            return False
        source = guard(get_definition, self.func_ir, expr.value)
        return _calls(self, source, range) and len(source.args) < 3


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


class _KernelLower(_Borrowing, _DirectIndexing, _DirectRanges, _RolledLoops): ...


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
