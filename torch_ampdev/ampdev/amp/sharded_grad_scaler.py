"""FSDP's loss scaler. The package does not import this module, since FSDP is slow to import."""

from typing import Any

from torch.distributed.fsdp import sharded_grad_scaler

from torch_ampdev._native import device_type


class ShardedGradScaler(sharded_grad_scaler.ShardedGradScaler):
    """torch's, with this device as the default."""

    def __init__(self, device: str = device_type, *args: Any, **kwargs: Any) -> None:
        super().__init__(device, *args, **kwargs)
