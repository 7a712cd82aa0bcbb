"""The driver that Triton asks about the card, and hands its launches to."""

import functools
import inspect
import re
import subprocess
import tempfile
from typing import Any

import torch
from triton import knobs
from triton.backends.nvidia.driver import CudaDriver
from triton.compiler import compiler
from triton.runtime import JITFunction, driver

from torch_ampdev import ampdev
from torch_ampdev._native import device_type
from torch_ampdev.libraries.triton.launch import Launcher


class Driver(CudaDriver):
    def __init__(self) -> None:
        # The base's would load NVIDIA's driver.
        self.utils = _Utilities()
        self.launcher_cls = Launcher
        self.get_device_capability = ampdev.get_device_capability
        self.get_current_device = ampdev.current_device
        self.set_current_device = ampdev.set_device

    def get_current_stream(self, device: int) -> int:
        return ampdev.current_stream(device).cuda_stream

    def get_active_torch_device(self) -> torch.device:
        return torch.device(device_type, ampdev.current_device())

    def get_device_interface(self) -> Any:
        return ampdev

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        """`do_bench` fills this to flush a GPU's cache."""
        return torch.empty(0, device=device_type)


def follow_the_card() -> None:
    """Triton remembers each device's card, and `use_model` can change it."""
    compiler.max_shared_mem = inspect.unwrap(compiler.max_shared_mem)
    run = JITFunction.run

    @torch._disable_dynamo
    @functools.wraps(run)
    def run_for_this_card(kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        cache = kernel.device_caches.get(device := ampdev.current_device())
        if cache and driver.active.get_current_target() not in cache:
            del kernel.device_caches[device]
        return run(kernel, *args, **kwargs)

    JITFunction.run = run_for_this_card


class _Utilities:
    def get_device_properties(self, device: int) -> dict[str, int]:
        card = ampdev.get_device_properties(device)
        return {
            "max_shared_mem": card.shared_memory_per_block_optin,
            "max_num_regs": card.regs_per_multiprocessor,
            "multiprocessor_count": card.multi_processor_count,
            "warpSize": card.warp_size,
            "sm_clock_rate": card.clock_rate,
            "mem_clock_rate": card.memory_clock_rate,
            "mem_bus_width": card.memory_bus_width,
        }

    def load_binary(self, name: str, cubin: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """A module, a function, its registers and spilled words, and the most threads it takes."""
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(cubin)
            file.flush()
            command = [knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
            report = subprocess.check_output(command, text=True)
        usage = dict(re.findall(r"(REG|STACK):(\d+)", report))
        threads = ampdev.get_device_properties(device).max_threads_per_block
        return name, name, int(usage["REG"]), int(usage["STACK"]) // 4, threads

    def unload_module(self, module: str) -> None:
        """Nothing was loaded."""
