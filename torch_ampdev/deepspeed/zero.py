"""FP8 training under ZeRO 1 and 2. Each rank owns an equal shard of every parameter."""

from typing import Any

import deepspeed
import torch
import torch.distributed as dist
from deepspeed.checkpoint.constants import FP32_FLAT_GROUPS, PARTITION_COUNT, ZERO_STAGE

from torch_ampdev.deepspeed.launching import init_single_rank_group
from torch_ampdev.deepspeed.optimizer import (
    NO_GRADIENT,
    FP8Optimizer,
    as_gradient_of,
    take_gradient,
)
from torch_ampdev.fp8 import Dtypes, ScalingTensor, exchange
from torch_ampdev.fp8.dispatch import accumulate
from torch_ampdev.fp8.payload import Payload, payload_of
from torch_ampdev.fp8.tensor import cast


def __getattr__(name: str) -> Any:
    """This module hides `deepspeed.zero` in our namespace, so it has its names too."""
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(deepspeed.zero, name)


class Init(deepspeed.zero.Init):
    """`deepspeed.zero.Init`. Without a launcher, it starts a process group of one."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        init_single_rank_group()
        super().__init__(*args, **kwargs)


class FP8ZeroOptimizer(FP8Optimizer):
    """Shards the masters, the moments and the averaged gradients.

    A scaled weight's master is fp16. With `fp8_weights`, which is O3, the model's copy is e4m3.
    """

    # The engine's `coalesce_grad_reduction` asks for it.
    _coalesce_grad_reduction = False

    def __init__(self, *args: Any, fp8_weights: bool = False, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # The engine reads these two when it writes a checkpoint.
        self.dp_process_group = self.group
        self.round_robin_bit16_groups = [[p for p in g if p.numel()] for g in self.model_groups]
        for parameter in self.masters:
            if fp8_weights and isinstance(parameter, ScalingTensor):
                parameter.cast_(Dtypes.kfloat8_e4m3)

    @torch.no_grad()
    def reduce_gradients(self) -> None:
        """Free the model's gradients, and add this rank's shard of their mean to the masters'."""
        parameters = [parameter for parameter in self.masters if parameter.requires_grad]
        if not parameters:
            return
        means = exchange.scatter_mean([take_gradient(p) for p in parameters], self.group)
        means = map(self._mean_or_sum, means)
        for master, mean in zip((self.masters[p] for p in parameters), means, strict=True):
            if master.grad is None:
                master.grad = as_gradient_of(master, mean)
            elif isinstance(master.grad, ScalingTensor):
                accumulate(master.grad, mean)
            else:
                master.grad += mean

    def step(self) -> None:
        # The engine leaves gradients in the model if it was told not to reduce them itself.
        if any(parameter.grad is not None for parameter in self.masters):
            self.reduce_gradients()
        super().step()

    def set_gradient_accumulation_boundary(self, is_boundary: bool) -> None:
        """The engine calls this before a backward, but itself decides when to reduce."""

    def finalize_gradient_accumulation_boundary(self) -> None:
        """The engine calls this in stage 2, where every backward has already been reduced."""

    def _copies_of_a_gradient(self) -> int:
        return 1

    def _local_shard(self, tensor: torch.Tensor) -> torch.Tensor:
        shards = exchange.as_shards(tensor.detach().float(), self.ranks)
        return shards[dist.get_rank(self.group)].clone()

    def _whole(self, local: torch.Tensor, parameter: torch.Tensor) -> torch.Tensor:
        return next(exchange.gather([payload_of(local)], [parameter.shape], self.group))

    def _make_master(self, parameter: torch.Tensor) -> torch.Tensor:
        shard = self._local_shard(parameter)
        return cast(shard, Dtypes.kfloat16) if isinstance(parameter, ScalingTensor) else shard

    def _copy_masters_to_model(self) -> None:
        shards = [
            payload_of(master).encode(parameter.qtype.value)[0]
            if isinstance(parameter, ScalingTensor)
            else Payload(master.to(parameter.dtype))
            for parameter, master in self.masters.items()
        ]
        wholes = exchange.gather(shards, [p.shape for p in self.masters], self.group)
        for parameter, whole in zip(self.masters, wholes, strict=True):
            parameter.copy_(whole)

    def get_full_hp_grad(self, parameter: torch.Tensor) -> torch.Tensor:
        return self._whole(self._gradient_shard(parameter), parameter)

    @torch.no_grad()
    def set_full_hp_grad(self, parameter: torch.Tensor, value: torch.Tensor) -> None:
        self._gradient_shard(parameter).copy_(self._local_shard(value.reshape(parameter.shape)))

    def _gradient_shard(self, parameter: torch.Tensor) -> torch.Tensor:
        gradient = self.masters[parameter].grad
        if gradient is None:
            raise ValueError(NO_GRADIENT)
        return gradient

    def state_dict(self) -> dict[str, Any]:
        state = super().state_dict()
        # For zero_to_fp32. Stage 3 is the one that splits every parameter among the ranks, as here.
        return state | {
            ZERO_STAGE: 3,
            PARTITION_COUNT: self.ranks,
            FP32_FLAT_GROUPS: state["masters"],
        }

    def load_state_dict(  # type: ignore[override]
        self, state_dict_list: list[Any], load_optimizer_states: bool = True, **_: Any
    ) -> None:
        """The list has an entry for each rank, and only this rank's is read."""
        super().load_state_dict(state_dict_list[dist.get_rank(self.group)], load_optimizer_states)
