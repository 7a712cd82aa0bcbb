"""`mode="reduce-overhead"` under "ampdev", where earlier releases kept every output.

They are still kept, and reading one that a GPU would have overwritten is a hazard.
Only torch.compile imports this.
"""

import functools
import threading
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch._inductor import cudagraph_trees
from torch._inductor.cudagraph_trees import CUDAGraphTreeManager

from torch_ampdev import _hazards
from torch_ampdev._compat.dynamo import never_compile
from torch_ampdev._native import _C, device_type


class _Outputs:
    """Follows the trees' rule for when a new step begins."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._fresh = weakref.WeakSet[torch.UntypedStorage]()
        self._stale = weakref.WeakSet[torch.UntypedStorage]()
        self._generation = 0
        self._awaits_backward = False
        self._interceptor: _C.Interceptor | None = None

    def run(self, forward: Callable[..., Any], *arguments: Any) -> Any:
        inputs = _tensors(arguments)
        versions = _versions(inputs)
        results = forward(*arguments)
        outputs = _tensors(results)
        # Inductor may leave these out of its graphs.
        if versions == _versions(inputs) and all(
            tensor.device.type == device_type for tensor in inputs + outputs
        ):
            with self._lock:
                self._note_run(inputs, outputs)
        return results

    def reset(self) -> None:
        """New trees have a new pool, and wait for no backward."""
        with self._lock:
            self._fresh.clear()
            self._awaits_backward = False

    def _note_run(self, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
        generation = CUDAGraphTreeManager.get_curr_generation()
        if generation != self._generation and (
            CUDAGraphTreeManager.user_invoked_mark_step() or not self._awaits_backward
        ):
            self._stale |= self._fresh
            self._fresh.clear()
        self._generation = generation
        self._fresh |= _storages(outputs) - _storages(inputs)
        for output in outputs:
            if output.grad_fn is not None:
                self._awaits_backward = True
                output.grad_fn.register_prehook(self._note_backward)
        if self._stale and self._interceptor is None:
            self._interceptor = _C.Interceptor(self._intercept)
        self._check(inputs)

    def _note_backward(self, _: Any) -> None:
        self._awaits_backward = False

    @never_compile
    def _intercept(self, launch: _C.Launch, proceed: Callable[[], Any]) -> None:
        with self._lock:
            if self._stale:
                self._check(operand.tensor for operand in launch.operands if operand.is_read)
            elif self._interceptor is not None:
                self._interceptor.stop()
                self._interceptor = None
        proceed()

    @never_compile
    def _check(self, tensors: Iterable[torch.Tensor]) -> None:
        for tensor in tensors:
            if torch._C._has_storage(tensor) and tensor.untyped_storage() in self._stale:
                self._stale.discard(tensor.untyped_storage())
                _hazards.warn(
                    "This reads an output of a function compiled with CUDA graphs, after a later "
                    "run. On a GPU that run has overwritten it. Clone the output before the next."
                )


def _tensors(values: Iterable[Any]) -> list[torch.Tensor]:
    return [x for x in values if isinstance(x, torch.Tensor) and torch._C._has_storage(x)]


def _storages(tensors: list[torch.Tensor]) -> set[torch.UntypedStorage]:
    return {tensor.untyped_storage() for tensor in tensors}


def _versions(tensors: list[torch.Tensor]) -> list[int]:
    return [tensor._version for tensor in tensors if not tensor.is_inference()]


def _follow_resets(outputs: _Outputs) -> None:
    stock = cudagraph_trees.reset_cudagraph_trees

    @functools.wraps(stock)
    def reset_cudagraph_trees() -> None:
        stock()
        outputs.reset()

    vars(cudagraph_trees)["reset_cudagraph_trees"] = reset_cudagraph_trees


_outputs = _Outputs()
_follow_resets(_outputs)
run = _outputs.run
