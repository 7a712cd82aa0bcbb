"""Reductions, scans and maps: the ops that take a function of scalars.

The function runs on whole arrays at once, unless its elements take different branches.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.semantic import TritonSemantic
from triton.runtime.interpreter import TensorHandle

Arrays = list[np.ndarray]

# 16-bit floats are left to the tree, which rounds each sum as a GPU does.
_UFUNCS = {
    "_sum_combine": np.add,
    "_elementwise_max": np.fmax,
    "_elementwise_min": np.fmin,
}


class Divergence(Exception):
    """A condition is true for only some of the elements that run at once."""


class Semantic(TritonSemantic):
    def __init__(self, builder: Any, call: Callable[..., Any]) -> None:
        super().__init__(builder)
        self._call = call

    def reduction(self, inputs: Sequence[Any], axis: int | None, region: Any) -> tuple[Any, ...]:
        function = _function_of(region)
        arrays = [x.handle.data for x in inputs]
        if axis is None:
            arrays, axis = [array.reshape(-1) for array in arrays], 0
        shape = [size for i, size in enumerate(arrays[0].shape) if i != axis]
        ufunc = function.__module__ == tl.standard.__name__ and _UFUNCS.get(function.__name__)
        if ufunc and arrays[0].itemsize >= 4:
            arrays = [ufunc.reduce(arrays[0], axis, arrays[0].dtype)]
        else:
            arrays = [np.moveaxis(array, axis, 0) for array in arrays]
            while len(arrays[0]) > 1:  # A block's sizes are powers of two.
                halves = [a[0::2] for a in arrays] + [a[1::2] for a in arrays]
                arrays = self._combine(function, halves, inputs)
        return tuple(self._wrap(a, x.dtype, shape) for a, x in zip(arrays, inputs, strict=True))

    def associative_scan(
        self, inputs: Sequence[Any], axis: int, region: Any, reverse: bool
    ) -> tuple[Any, ...]:
        results = [x.handle.data.copy() for x in inputs]
        views = [np.moveaxis(array, axis, 0)[:: -1 if reverse else 1] for array in results]
        for step in (2**i for i in range(len(views[0]).bit_length() - 1)):
            pairs = [view[:-step] for view in views] + [view[step:] for view in views]
            combined = self._combine(_function_of(region), pairs, inputs)
            for view, array in zip(views, combined, strict=True):
                view[step:] = array
        return tuple(self._wrap(a, x.dtype, a.shape) for a, x in zip(results, inputs, strict=True))

    def map(self, function: Any, *inputs: Any, pack: Any = 1) -> Any:
        """`tl.map_elementwise`."""
        pack = int(pack)
        inputs = self.broadcast_tensors(*inputs)
        lanes = [(x.handle.data.reshape(-1)[i::pack], x.dtype) for x in inputs for i in range(pack)]
        results = self._apply(function, [TensorHandle(*lane) for lane in lanes])
        shape = inputs[0].handle.data.shape if inputs[0].type.is_block() else ()
        outputs = [
            self._wrap(
                np.stack([x.data for x in results[i : i + pack]], -1), results[i].dtype, shape
            )
            for i in range(0, len(results), pack)
        ]
        return outputs[0] if len(results) == 1 else tl.tuple(outputs)

    def _combine(self, function: Any, arrays: Arrays, inputs: Sequence[Any]) -> Arrays:
        dtypes = [x.dtype for x in inputs] * 2
        handles = [TensorHandle(a.flatten(), t) for a, t in zip(arrays, dtypes, strict=True)]
        return [x.data.reshape(arrays[0].shape) for x in self._apply(function, handles)]

    def _apply(self, function: Any, handles: list[Any]) -> list[Any]:
        """The function's results for each element of flat arrays."""
        size = handles[0].data.size
        try:
            results = self._call(function, [tl.tensor(x, x.dtype) for x in handles], {})
        except Divergence:
            halves = (
                self._apply(function, [TensorHandle(x.data[half], x.dtype) for x in handles])
                for half in (slice(size // 2), slice(size // 2, None))
            )
            return [self.builder.create_cat(*pair) for pair in zip(*halves, strict=True)]
        results = map(self.to_tensor, results if isinstance(results, tl.tuple) else [results])
        return [TensorHandle(np.full(size, x.handle.data), x.dtype) for x in results]

    def _wrap(self, array: np.ndarray, dtype: Any, shape: Sequence[int]) -> Any:
        handle = TensorHandle(np.reshape(array, shape or 1), dtype)
        return self.wrap_tensor(handle, dtype, list(shape))

    def multiple_of(self, x: Any, values: list[int]) -> Any:
        """A hint for the compiler."""
        return x

    max_contiguous = max_constancy = multiple_of


def _function_of(region: Any) -> Any:
    """Triton passes on a closure that would compile the function."""
    function = region.__closure__[region.__code__.co_freevars.index("combine_fn")].cell_contents
    return tl.core._unwrap_if_constexpr(function)
