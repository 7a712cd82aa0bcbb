"""`mode="reduce-overhead"` in CUDA mode: Inductor's own trees of graphs, around eager kernels.

Only torch.compile imports this.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch._dynamo.backends import cudagraphs as analysis
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.backends.debugging import boxed_nop
from torch._inductor import compile_fx, cudagraph_trees, cudagraph_utils, utils
from torch.fx import GraphModule
from torch.utils import _pytree

from torch_ampdev._native import _C

Boxed = Callable[[list[Any]], Any]  # It empties the list, so that each input can die early.


def compile_graph(graph: GraphModule, inputs: Sequence[Any]) -> Any:
    passes = _Passes(len(inputs))
    return aot_autograd(
        fw_compiler=passes.forward,
        bw_compiler=passes.backward,
        inference_compiler=partial(passes.forward, is_inference=True),
        keep_inference_input_mutations=True,
    )(graph, inputs)


class _Passes:
    def __init__(self, traced_inputs: int) -> None:
        self._traced_inputs = traced_inputs
        self._device: torch.device | None = None  # Once the forward pass is graphed.

    def forward(self, graph: GraphModule, inputs: list[Any], is_inference: bool = False) -> Boxed:
        if not _can_be_graphed(graph, inputs):
            return boxed_nop(graph, inputs)
        self._device = _devices_in(graph.graph.nodes).pop()
        fixed = utils.num_fw_fixed_arguments(self._traced_inputs, len(inputs))
        static = compile_fx.get_static_input_idxs(fixed)
        return _graphed(graph, inputs, static, self._device, is_inference=is_inference)

    def backward(self, graph: GraphModule, inputs: list[Any]) -> Boxed:
        eager, device = boxed_nop(graph, inputs), self._device
        if device is None:
            return eager
        if _can_be_graphed(graph, inputs):
            saved = range(utils.count_tangents(graph))
            return _graphed(graph, inputs, saved, device, is_backward=True)

        def end_the_step(values: list[Any]) -> Any:
            if manager := cudagraph_trees.get_manager(device.index, create_if_none_exists=False):
                manager.set_to_running_backward()
            return eager(values)

        return _mark_as_boxed(end_the_step)


def _devices_in(nodes: Any) -> set[torch.device]:
    values = _pytree.tree_leaves([node.meta.get("val") for node in nodes])
    return {value.device for value in values if isinstance(value, torch.Tensor)}


def _can_be_graphed(graph: GraphModule, inputs: list[Any]) -> bool:
    """If not, it says why as Inductor does. CPU constants inside the graph do no harm."""
    for each in graph.graph.nodes:
        # A Triton kernel's results. Inductor has removed these by the time of its own check.
        if isinstance(each.meta.get("val"), dict):
            each.meta["val"] = list(each.meta["val"].values())
    ends = [*graph.graph.find_nodes(op="placeholder"), *utils.output_node(graph).all_input_nodes]
    cards = {device for device in _devices_in(graph.graph.nodes) if device.type == "cuda"}
    if len(cards) != 1:
        reason = "multiple devices" if cards else "cpu device"
    elif _devices_in(ends) - cards:
        reason = "cpu device"
    elif not all(isinstance(value, torch.Tensor | torch.SymInt | int) for value in inputs):
        reason = "non-Tensor inputs"
    elif any(isinstance(child, GraphModule) for child in graph.children()):
        reason = "control flow"
    elif node := utils.get_first_incompatible_cudagraph_node(graph):
        reason = f"incompatible op ({node.name})"
    else:
        return True
    cudagraph_utils.log_cudagraph_skip_and_bump_counter(f"skipping cudagraphs due to {reason}")
    return False


def _graphed(
    graph: GraphModule,
    inputs: list[Any],
    static: Sequence[int],
    device: torch.device,
    is_backward: bool = False,
    is_inference: bool = False,
) -> Boxed:
    mutated = tuple(sorted(analysis.find_input_mutations(graph.graph)))
    held = [getattr(graph, node.target, None) for node in graph.graph.find_nodes(op="get_attr")]
    constants = tuple(x for x in held if isinstance(x, torch.Tensor) and x.device == device)
    cudagraphify = partial(
        cudagraph_trees.cudagraphify_impl,
        partial(_run, boxed_nop(graph, inputs), device, mutated, constants),
        static_input_idxs=static,
        device_index=device.index,
        is_backward=is_backward,
        is_inference=is_inference,
        stack_traces=analysis.get_stack_traces(graph),
        constants=constants,
        placeholders=cudagraph_utils.get_placeholder_info(graph.graph),
        mutated_input_idxs=mutated,
    )
    tree: Boxed | None = None

    def run(values: list[Any]) -> Any:
        nonlocal tree
        tree = tree or cudagraphify(inputs=values)  # It keys its graphs by the sizes among these.
        return tree(values)

    return _mark_as_boxed(run)


def _mark_as_boxed(function: Any) -> Boxed:
    function._boxed_call = True
    return function


def _run(
    eager: Boxed,
    device: torch.device,
    mutated: tuple[int, ...],
    constants: tuple[torch.Tensor, ...],
    inputs: list[Any],
) -> Any:
    """A capture gets one launch, since some eager ops wait where Inductor's kernels do not."""
    if not _C.is_current_stream_capturing():
        return eager(inputs)
    places = [i for i, x in enumerate(inputs) if isinstance(x, torch.Tensor) and i not in mutated]
    frozen = [None if isinstance(x, torch.Tensor) else x for x in inputs]
    results: list[Any] = []

    def body(read: list[torch.Tensor], written: list[torch.Tensor]) -> list[torch.Tensor]:
        given = dict(zip(places, read, strict=False)) | dict(zip(mutated, written, strict=True))
        outputs = eager([given.get(place, value) for place, value in enumerate(frozen)])
        results[:] = [torch.Tensor if isinstance(x, torch.Tensor) else x for x in outputs]
        return [x for x in outputs if isinstance(x, torch.Tensor)]

    to_read = [*(inputs[place] for place in places), *constants]
    tensors = iter(_C.launch_function(device, to_read, [inputs[i] for i in mutated], body))
    inputs.clear()
    return [next(tensors) if result is torch.Tensor else result for result in results]
