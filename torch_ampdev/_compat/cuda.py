"""What CUDA mode must do for some releases only."""

import torch

from torch_ampdev._compat.patching import provide

EVENTS_NAME_THEIR_POOL = torch.__version__ >= "2.12"  # In a memory snapshot.


def skip_capability_check() -> None:
    """Each release warns of cards that its own builds leave out. Our kernels serve them all."""
    queued = torch.cuda._queued_calls
    queued[:] = [call for call in queued if call[0] is not torch.cuda._check_capability]


def provide_nccl(backend: type) -> None:
    """From 2.15, "nccl" is built from ProcessGroupNCCL2, with ProcessGroupNCCL's options."""
    c10d = torch.distributed.distributed_c10d
    names = ["ProcessGroupNCCL"]
    if hasattr(c10d, "_create_nccl2_process_group"):
        names += ["ProcessGroupNCCL2", "ProcessGroupNCCLLazy"]
    for module in (torch.distributed, c10d):
        provide(module, **dict.fromkeys(names, backend))
