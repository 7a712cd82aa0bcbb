"""The ops of Triton's interpreter, corrected where a GPU gives something else."""

import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np
import triton.language as tl
from triton._C.libtriton import interpreter as native
from triton._C.libtriton import ir
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from torch_ampdev._native import _C
from torch_ampdev.libraries.triton import libdevice, products
from torch_ampdev.libraries.triton.formats import decode, encode, numpy_dtype
from torch_ampdev.libraries.triton.memory import Memory
from torch_ampdev.libraries.triton.place import Place

# The inline assembly that we run: one approximate function of a float.
_APPROXIMATION = re.compile(r"\s*(\w+)\.approx(?:\.ftz)?\.f32\s+\$0,\s*\$1;\s*")
_INSTRUCTIONS = {"ex2": "exp2", "lg2": "log2"}

_EVERY_LANE = TensorHandle(np.ones(1, bool), tl.int1)
_REDUCTIONS = {
    "ADD": np.add,
    "MIN": np.fmin,
    "MAX": np.fmax,
    "AND": np.bitwise_and,
    "OR": np.bitwise_or,
    "XOR": np.bitwise_xor,
}


class Builder(InterpreterBuilder):
    def __init__(self, backend: Any, options: Any, place: Place) -> None:
        super().__init__()
        self.options = options
        self.codegen_fns = backend.get_codegen_implementation(options)
        self.module_map = backend.get_module_map()
        self.place = place
        self.memory = Memory(place)
        self.reads: list[bytes] | None = None  # While it is a list, each read is added.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("create_"):
            raise self.place.unsupported(name.removeprefix("create_"))
        raise AttributeError(name)

    # Conversions

    def get_bf16(self, value: float) -> Any:
        return encode(np.array([value], np.float32), tl.bfloat16)

    def get_all_ones_value(self, dtype: Any) -> Any:
        return encode(np.array([-1]), dtype.scalar)

    def cast_impl(self, source: Any, dtype: Any) -> Any:
        return encode(decode(source), dtype.scalar)

    def create_fp_to_fp(self, source: Any, dtype: Any, rounding: Any) -> Any:
        return encode(decode(source), dtype.scalar, rounding == ir.ROUNDING_MODE.RTZ)

    def create_int_to_ptr(self, source: Any, dtype: Any) -> Any:
        self.memory.follow_integers()
        return self.cast_impl(source, dtype)

    def create_splat(self, dtype: Any, scalar: Any) -> Any:
        return TensorHandle(np.full(tuple(dtype.shape), scalar.data), scalar.dtype.scalar)

    # Arithmetic

    def unary_op(self, x: Any, op: Callable[..., np.ndarray]) -> Any:
        return encode(op(decode(x)), x.dtype.scalar)

    def binary_op(self, x: Any, y: Any, op: Callable[..., np.ndarray]) -> Any:
        if x.data.dtype == bool:  # One bit wraps around, where NumPy's bool saturates.
            return encode(op(x.data.view(np.int8), y.data.view(np.int8)) & 1, tl.int1)
        result = op(decode(x), decode(y))
        return encode(result, tl.int1 if result.dtype == bool else x.dtype.scalar)

    def create_minnumf(self, x: Any, y: Any) -> Any:
        return self.binary_op(x, y, np.fmin)

    def create_maxnumf(self, x: Any, y: Any) -> Any:
        return self.binary_op(x, y, np.fmax)

    def create_clampf(self, x: Any, low: Any, high: Any, nans: Any) -> Any:
        if nans == ir.PROPAGATE_NAN.NONE:
            return self.create_minnumf(self.create_maxnumf(x, low), high)
        return self.create_minimumf(self.create_maximumf(x, low), high)

    def create_fma(self, x: Any, y: Any, z: Any) -> Any:
        return encode(libdevice.fma(decode(x), decode(y), decode(z)), z.dtype.scalar)

    def create_erf(self, x: Any) -> Any:
        return self._call_libdevice("erf", [x], x.dtype)

    def create_umulhi(self, x: Any, y: Any) -> Any:
        unsigned = (operand.data.view(f"u{x.data.itemsize}") for operand in (x, y))
        return encode(libdevice.multiply_high(*unsigned), x.dtype.scalar)

    def create_histogram(self, x: Any, bins: int, mask: Any) -> Any:
        is_counted = (x.data >= 0) & (x.data < bins) & (mask is None or mask.data)
        return encode(np.bincount(x.data[is_counted].astype(np.int64), minlength=bins), tl.int32)

    def create_dot(self, a: Any, b: Any, total: Any, precision: Any, imprecise_sums: int) -> Any:
        is_tf32 = precision == ir.INPUT_PRECISION.TF32 and self.options.target.arch >= 80
        return products.dot(a, b, total, is_tf32)

    create_dot_scaled = staticmethod(products.dot_scaled)

    def create_extern_elementwise(
        self, library: str, path: str, symbol: str, operands: list[Any], dtype: Any, is_pure: bool
    ) -> Any:
        if re.fullmatch(r"__nv_\w+_as_\w+", symbol):
            return self.create_bitcast(operands[0], dtype)
        return self._call_libdevice(symbol, operands, dtype)

    def create_inline_asm(
        self, text: str, constraints: str, operands: list[Any], dtypes: list[Any], *options: Any
    ) -> Any:
        if text.startswith("griddepcontrol."):  # Kernels never overlap here.
            result = self.get_int32(0)
        elif match := _APPROXIMATION.fullmatch(text):
            name = _INSTRUCTIONS.get(match[1], match[1])
            result = self._call_libdevice(name, operands, dtypes[0])
        else:
            raise self.place.unsupported("inline assembly")
        return types.SimpleNamespace(get_result=[result].__getitem__)

    def _call_libdevice(self, symbol: str, operands: list[Any], dtype: Any) -> Any:
        function = libdevice.find(symbol)
        if function is None:
            raise self.place.unsupported(f"the external function {symbol}")
        values = (
            decode(x).astype(np.float64) if x.dtype.is_floating() else x.data for x in operands
        )
        return encode(function(*values), dtype.scalar)

    # Memory

    def create_masked_load(self, pointers: Any, mask: Any, other: Any, *_: Any, **__: Any) -> Any:
        dtype = pointers.get_element_ty()
        addresses, mask = self._check(pointers, mask, "reads")
        fill = np.full(addresses.shape, 0 if other is None else other.data, numpy_dtype(dtype))
        return self._read(TensorHandle(native.load(addresses, mask, fill, fill.dtype), dtype))

    def create_masked_store(self, pointers: Any, value: Any, mask: Any, *hints: Any) -> None:
        addresses, mask = self._check(pointers, mask, "writes")
        native.store(addresses, np.full(addresses.shape, value.data), mask)

    def create_tensor_pointer_load(
        self, block: Any, checked: Any, padding: Any, *hints: Any
    ) -> Any:
        return self._load_padded(padding, *block.materialize_pointers(checked))

    def create_descriptor_load(self, descriptor: Any, offsets: list[Any], *hints: Any) -> Any:
        if descriptor.padding == ir.PADDING_OPTION.PAD_NAN:
            return self._load_padded(descriptor.padding, *descriptor.materialize_pointers(offsets))
        return super().create_descriptor_load(descriptor, offsets, *hints)

    def create_descriptor_reduce(
        self, kind: Any, descriptor: Any, value: Any, offsets: Any
    ) -> None:
        pointers, mask = descriptor.materialize_pointers(offsets)
        old = self.create_masked_load(pointers, mask, None)
        self.create_masked_store(pointers, self.binary_op(old, value, _REDUCTIONS[kind.name]), mask)

    def create_atomic_cas(self, pointers: Any, *arguments: Any) -> Any:
        if not self._check(pointers, _EVERY_LANE, "writes")[1].all():
            return self.create_masked_load(pointers, _EVERY_LANE, None)
        return self._read(super().create_atomic_cas(pointers, *arguments))

    def create_atomic_rmw(self, op: Any, pointers: Any, value: Any, mask: Any, *order: Any) -> Any:
        mask = TensorHandle(self._check(pointers, mask, "writes")[1], tl.int1)
        if op == ir.ATOMIC_OP.FADD and value.data.itemsize == 2:
            return self._add_16_bit_floats(pointers, value, mask.data)
        return self._read(super().create_atomic_rmw(op, pointers, value, mask, *order))

    def _add_16_bit_floats(self, pointers: Any, value: Any, mask: np.ndarray) -> Any:
        """Triton's has no bf16, and raises where fp16 overflows."""
        old = TensorHandle(np.zeros(mask.shape, value.data.dtype), value.dtype)
        waiting = np.flatnonzero(mask)
        while waiting.size:  # Each round takes one lane for each address.
            _, first = np.unique(pointers.data.flat[waiting], return_index=True)
            lanes, waiting = waiting[first], np.delete(waiting, first)
            at, amount = (TensorHandle(x.data.flat[lanes], x.dtype) for x in (pointers, value))
            before = self.create_masked_load(at, _EVERY_LANE, None)
            self.create_masked_store(at, self.create_fadd(before, amount), _EVERY_LANE)
            old.data.flat[lanes] = before.data
        return old

    def _load_padded(self, padding: Any, pointers: Any, mask: Any) -> Any:
        fill = np.nan if padding == ir.PADDING_OPTION.PAD_NAN else 0
        other = encode(np.array([fill]), pointers.get_element_ty())
        return self.create_masked_load(pointers, mask, other)

    def _check(self, pointers: Any, mask: Any, verb: str) -> tuple[np.ndarray, np.ndarray]:
        addresses = np.ascontiguousarray(pointers.data)
        mask = np.full(addresses.shape, np.asarray(mask.data), bool)
        size = numpy_dtype(pointers.get_element_ty()).itemsize
        return addresses, self.memory.check(addresses, mask, size, verb)

    def _read(self, value: Any) -> Any:
        if self.reads is not None:
            self.reads.append(value.data.tobytes())
        return value

    # Debugging, and hints

    def create_print(self, prefix: str, in_hex: bool, values: list[Any], is_signed: Any) -> None:
        if not in_hex:
            values = [types.SimpleNamespace(data=decode(value)) for value in values]
        super().create_print(prefix, in_hex, values or [types.SimpleNamespace(data="")], is_signed)

    def create_assert(self, condition: Any, message: str) -> None:
        if not condition:
            _C.fail_assert(str(self.place), message)

    def create_assume(self, condition: Any) -> None:
        if not condition:
            self.place.warn("assumes what is false, so a GPU's result is undefined.")

    def create_grid_dependency_wait(self) -> None:
        """Kernels never overlap here."""

    create_grid_dependency_launch_dependents = create_grid_dependency_wait


def _keep_signedness() -> None:
    """The compiler's integer types have no sign, and the interpreter's ops go by it."""
    to_ir = tl.dtype.to_ir
    tl.dtype.to_ir = lambda dtype, to: dtype if isinstance(to, Builder) else to_ir(dtype, to)


_keep_signedness()
