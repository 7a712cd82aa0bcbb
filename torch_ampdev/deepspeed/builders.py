"""DeepSpeed's op builders: its own for the host's optimizers, and stand-ins for CUDA's kernels."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
from deepspeed.accelerator.cpu_accelerator import CPU_Accelerator

_HOST_BUILDERS = ("CPUAdamBuilder", "CPUAdagradBuilder", "CPULionBuilder")


class UnavailableBuilder:
    NAME = "unavailable"

    def __init__(self, *_: Any, **__: Any) -> None:
        self.name = self.NAME

    def is_compatible(self, verbose: bool = False) -> bool:
        return False

    def load(self, verbose: bool = False) -> Any:
        raise NotImplementedError(
            f"DeepSpeed's {type(self).__name__} compiles a kernel that torch_ampdev does not have. "
            "Of its compiled ops, FusedAdam and the CPU optimizers run here. Use one of those or "
            'an optimizer of torch\'s, as "torch_adam": true does.'
        )


class FusedAdamBuilder(UnavailableBuilder):
    NAME = "fused_adam"

    def is_compatible(self, verbose: bool = False) -> bool:
        return True

    def load(self, verbose: bool = False) -> Any:
        return SimpleNamespace(multi_tensor_adam=multi_tensor_adam)


class InferenceBuilder(UnavailableBuilder):
    """The hybrid engine looks up these kernels as it starts, even for a model that needs none."""

    NAME = "transformer_inference"

    def load(self, verbose: bool = False) -> Any:
        return _RefusingKernels(super().load)


class _RefusingKernels:
    def __init__(self, refuse: Callable[[], Any]) -> None:
        self._refuse = refuse

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_, **__: self._refuse()


@functools.cache
def builder_class(class_name: str) -> type:
    if class_name in _HOST_BUILDERS:
        return CPU_Accelerator().get_op_builder(class_name)
    for builder in (FusedAdamBuilder, InferenceBuilder):
        if class_name == builder.__name__:
            return builder
    return type(class_name, (UnavailableBuilder,), {"NAME": class_name})


@torch.no_grad()
def multi_tensor_adam(
    chunk_size: int,
    overflow_flag: torch.Tensor,
    tensor_lists: list[list[torch.Tensor]],
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    step: int,
    adam_w_mode: int,
    bias_correction: int,
    weight_decay: float,
) -> None:
    """FusedAdam's kernel. The lists hold gradients, weights and the two moments."""
    rule = (float(lr), beta1, beta2, eps, weight_decay, bool(adam_w_mode))
    corrected_step = int(step) if bias_correction else None
    for gradient, *written in zip(*tensor_lists, strict=True):
        dense = [tensor.contiguous() for tensor in written]
        unscaled = [argument for tensor in dense for argument in (tensor, None)]
        torch.ops.ampdev_fp8.adam_(*unscaled, gradient.contiguous(), 1.0, *rule, corrected_step)
        for tensor, updated in zip(written, dense, strict=True):
            if updated is not tensor:
                tensor.copy_(updated)
