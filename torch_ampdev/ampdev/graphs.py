"""CUDA graphs. A capture records launches, and a replay runs them on the same addresses."""

import os
import warnings
from pathlib import Path
from typing import Any, NoReturn

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from torch_ampdev._compat.graphs import retarget
from torch_ampdev._native import _C, device_type
from torch_ampdev.ampdev.devices import synchronize
from torch_ampdev.ampdev.memory import empty_cache
from torch_ampdev.ampdev.pools import graph_pool_handle
from torch_ampdev.ampdev.streams import Stream, current_stream, is_current_stream_capturing, stream

Pool = tuple[int, int]

_ERROR_MODES = ("global", "thread_local", "relaxed")


class CUDAGraph:
    """As `torch.cuda.CUDAGraph`, whose own base class calls CUDA."""

    def __init__(self, keep_graph: bool = False, num_rng_states: int = 8) -> None:
        """Torch 2.16 sets room aside for `num_rng_states` generators. Here there is no limit."""
        self._graph = _C.Graph()
        self._keeps_graph = keep_graph
        self._is_debugged = False
        self._pool: Pool = 0, 0
        self._optimizer_check: RemovableHandle | None = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("cannot pickle 'CUDAGraph' object")

    def register_generator_state(self, generator: torch.Generator) -> None:
        """Let the capture draw from a generator besides the device's default one."""
        self._graph.register_generator(generator)

    def capture_begin(
        self, pool: Pool | None = None, capture_error_mode: str = "global", **_: Any
    ) -> None:
        """Record, instead of running, the work of the current stream."""
        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(
                "Unknown capture error mode. Expected `global`, `thread_local`, or `relaxed`, got "
                f"{capture_error_mode}"
            )
        pool = getattr(pool, "id", pool)  # From torch 2.14, it may be a MemPool.
        if pool is None or pool == (0, 0):
            pool = graph_pool_handle()[::-1]  # A pool of its own has its number first.
        self._graph.begin_capture(pool)
        self._pool = pool
        if device_type != "cuda":
            self._optimizer_check = register_optimizer_step_pre_hook(_check_is_capturable)

    def capture_end(self) -> None:
        self._stop_checking_optimizers()
        if not self._graph.end_capture():
            warnings.warn(
                "The CUDA Graph is empty. This usually means that the graph was attempted to be "
                "captured on wrong device or stream.",
                stacklevel=2,
            )

    def instantiate(self) -> None:
        if not self._graph.is_captured():
            raise RuntimeError("capture_end() must have been called before calling instantiate")
        if not self._keeps_graph:
            raise RuntimeError(
                "instantiate() is intended to be called by the user only when keep_graph=true"
            )

    def replay(self) -> None:
        """Run the recorded work on the current stream."""
        self._graph.replay()

    def reset(self) -> None:
        """Forget the recorded work, and let go of the pool."""
        self._stop_checking_optimizers()
        self._graph.reset()

    def pool(self) -> Pool:
        if not self._graph.is_captured():
            raise RuntimeError("Called CUDAGraph::pool() without a preceding successful capture.")
        return self._pool

    def enable_debug_mode(self) -> None:
        self._is_debugged = True

    def debug_dump(self, debug_path: str | os.PathLike[str]) -> None:
        """Write the recorded ops, in their order, as a Graphviz file."""
        if not (self._is_debugged or self._keeps_graph):
            warnings.warn(
                "CUDA Graphs debug not enabled, set with [graph].enable_debug_mode()", stacklevel=2
            )
            return
        ops = self._graph.ops()
        lines = [f'  {number} [label="{op}"];' for number, op in enumerate(ops)]
        lines += [f"  {number - 1} -> {number};" for number in range(1, len(ops))]
        Path(debug_path).write_text("\n".join(["digraph {", *lines, "}\n"]))

    def raw_cuda_graph(self) -> NoReturn:
        raise NotImplementedError(
            "Raw CUDA handles cannot work on torch_ampdev's emulated GPU. Use debug_dump to see "
            "a graph's ops."
        )

    raw_cuda_graph_exec = get_graph_data = raw_cuda_graph

    def _stop_checking_optimizers(self) -> None:
        if self._optimizer_check is not None:
            self._optimizer_check.remove()


def _check_is_capturable(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """torch makes this check only for the devices that it knows."""
    groups = optimizer.param_groups
    if is_current_stream_capturing() and not all(group.get("capturable", True) for group in groups):
        raise RuntimeError(
            f"Attempting CUDA graph capture of step() for an instance of {type(optimizer).__name__}"
            " but param_groups' capturable is False."
        )


def _on_this_device(function: Any, **names: Any) -> Any:
    return retarget(
        function,
        device_type,
        CUDAGraph=CUDAGraph,
        Stream=Stream,
        current_stream=current_stream,
        empty_cache=empty_cache,
        graph_pool_handle=graph_pool_handle,
        stream=stream,
        synchronize=synchronize,
        **names,
    )


class graph(torch.cuda.graph):
    """Captures the work inside a `with` block, on a side stream."""

    default_capture_stream = None
    __init__ = _on_this_device(torch.cuda.graph.__init__)
    __enter__ = _on_this_device(torch.cuda.graph.__enter__)


make_graphed_callables = _on_this_device(torch.cuda.make_graphed_callables, graph=graph)
