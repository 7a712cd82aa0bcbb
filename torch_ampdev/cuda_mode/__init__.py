"""What torch's Python side needs when the backend answers to "cuda".

Tensors really are on CUDA's dispatch key, so no device is translated. These modules stand in for
the parts of torch that call NVIDIA's libraries directly, or that a CPU build leaves out.
"""

import os
import sys

from ampdev_plugins.launch import ANNOUNCED
from torch_ampdev import ampdev
from torch_ampdev.cuda_mode import (
    backends,
    compiled_code,
    cudart,
    data_parallel,
    graphs,
    limits,
    memory,
    nccl,
    runtime,
    snapshots,
    tensors,
    visibility,
)


def install() -> None:
    parts = (
        runtime,
        memory,
        graphs,
        snapshots,
        cudart,
        visibility,
        tensors,
        backends,
        nccl,
        data_parallel,
        limits,
        compiled_code,
    )
    for part in parts:
        part.install()
    if not os.environ.get(ANNOUNCED):
        os.environ[ANNOUNCED] = "1"
        print(notice(), file=sys.stderr)


def notice() -> str:
    count, model = visibility.device_count(), ampdev.get_device_name()
    if count == 0:
        return f"torch_ampdev: {visibility.why_there_is_no_gpu()}"
    return f"torch_ampdev: the GPU is emulated on the CPU ({count} x {model})"
