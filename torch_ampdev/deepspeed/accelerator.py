"""The device, as DeepSpeed sees it."""

import functools
import os
import sys
from typing import Any

import deepspeed.accelerator as stock
import torch
from deepspeed.accelerator import DeepSpeedAccelerator, set_accelerator
from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

from torch_ampdev import ampdev
from torch_ampdev._native import device_type
from torch_ampdev.deepspeed.builders import builder_class


def __getattr__(name: str) -> Any:
    """This module hides `deepspeed.accelerator` in our namespace, so it has its names too."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(stock, name)


def _forward_to(function: Any) -> Any:
    """A method whose `device_index` is the `device` of a function of torch.ampdev."""
    return lambda _, device_index=None: function(device_index)


def _tensor_type(dtype: torch.dtype) -> property:
    return property(lambda _: functools.partial(torch.tensor, dtype=dtype, device=device_type))


class AmpdevAccelerator(CPU_Accelerator):
    """It answers as the CUDA accelerator does, so DeepSpeed takes the paths of a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self._name = device_type
        self._communication_backend_name = "nccl" if device_type == "cuda" else "gloo"

    def communication_backend_version(self) -> tuple[int, ...]:
        return torch.cuda.nccl.version() if device_type == "cuda" else ()

    def is_synchronized_device(self) -> bool:
        return False

    def device_name(self, device_index: int | None = None) -> str:
        return device_type if device_index is None else f"{device_type}:{device_index}"

    def device(self, device_index: int | None = None) -> torch.device:
        return torch.device(self.device_name(device_index))

    def current_device_name(self) -> str:
        return self.device_name(self.current_device())

    def on_accelerator(self, tensor: torch.Tensor) -> bool:
        return tensor.device.type == device_type

    current_device = staticmethod(ampdev.current_device)
    device_count = staticmethod(ampdev.device_count)
    set_device = _forward_to(ampdev.set_device)
    synchronize = _forward_to(ampdev.synchronize)

    Stream = property(lambda _: ampdev.Stream)
    Event = property(lambda _: ampdev.Event)
    stream = staticmethod(ampdev.stream)
    current_stream = _forward_to(ampdev.current_stream)
    default_stream = _forward_to(ampdev.default_stream)

    is_current_stream_capturing = staticmethod(ampdev.is_current_stream_capturing)

    def is_graph_capture_supported(self) -> bool:
        return True

    def create_graph(self) -> ampdev.CUDAGraph:
        return ampdev.CUDAGraph()

    def capture_to_graph(self, graph: Any, pool: Any = None, stream: Any = None) -> Any:
        return ampdev.graph(graph, pool, stream)

    def replay_graph(self, graph: ampdev.CUDAGraph) -> None:
        graph.replay()

    manual_seed = staticmethod(ampdev.manual_seed)
    manual_seed_all = staticmethod(ampdev.manual_seed_all)
    initial_seed = staticmethod(ampdev.initial_seed)
    get_rng_state = _forward_to(ampdev.get_rng_state)

    def set_rng_state(self, new_state: torch.Tensor, device_index: Any = None) -> None:
        ampdev.set_rng_state(new_state, device_index)

    def default_generator(self, device_index: int) -> torch.Generator:
        return ampdev.default_generators[device_index]

    empty_cache = staticmethod(ampdev.empty_cache)
    memory_stats = _forward_to(ampdev.memory_stats)
    memory_allocated = _forward_to(ampdev.memory_allocated)
    max_memory_allocated = _forward_to(ampdev.max_memory_allocated)
    memory_reserved = memory_cached = _forward_to(ampdev.memory_reserved)
    max_memory_reserved = max_memory_cached = _forward_to(ampdev.max_memory_reserved)
    reset_peak_memory_stats = _forward_to(ampdev.reset_peak_memory_stats)
    reset_max_memory_allocated = reset_max_memory_cached = reset_peak_memory_stats
    available_memory = _forward_to(lambda device: ampdev.mem_get_info(device)[0])
    total_memory = _forward_to(lambda device: ampdev.mem_get_info(device)[1])

    _torch_pins_host_memory = True
    pin_memory = DeepSpeedAccelerator.pin_memory
    _torch_pin_memory = DeepSpeedAccelerator._torch_pin_memory
    _torch_empty_pinned = DeepSpeedAccelerator._torch_empty_pinned

    def is_bf16_supported(self) -> bool:
        return ampdev.is_bf16_supported(including_emulation=device_type == "cuda")

    def is_fp16_supported(self) -> bool:
        if device_type != "cuda" or ampdev.get_device_capability() >= (7, 0):
            return True
        return os.environ.get("DS_ALLOW_DEPRECATED_FP16") == "1"

    def supported_dtypes(self) -> list[torch.dtype]:
        fp16, bf16 = self.is_fp16_supported(), self.is_bf16_supported()
        return [torch.float32, *[torch.float16] * fp16, *[torch.bfloat16] * bf16]

    BFloat16Tensor = _tensor_type(torch.bfloat16)
    ByteTensor = _tensor_type(torch.uint8)
    DoubleTensor = _tensor_type(torch.float64)
    FloatTensor = _tensor_type(torch.float32)
    HalfTensor = _tensor_type(torch.float16)
    IntTensor = _tensor_type(torch.int32)
    LongTensor = _tensor_type(torch.int64)

    get_op_builder = staticmethod(builder_class)

    def export_envs(self) -> list[str]:
        return ["AMPDEV"]


def install() -> None:
    set_accelerator(AmpdevAccelerator())
    # If DeepSpeed was imported first, its modules hold another accelerator's builders.
    bound = sys.modules.get("deepspeed.ops.op_builder")
    names = [name for name in vars(bound or object) if name.endswith("Builder")]
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("deepspeed.") and ".op_builder." not in module_name:
            for name in vars(module).keys() & set(names) - {"OpBuilder", "CUDAOpBuilder"}:
                setattr(module, name, builder_class(name))
