"""One step of low-bit Adam over many parameters, made whole or not at all."""

from typing import Any

import torch

from torch_ampdev.fp8.dtypes import Floating
from torch_ampdev.fp8.mirror import number_in
from torch_ampdev.fp8.optimizer_state import MOMENTS, new_state
from torch_ampdev.fp8.payload import ops, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor

_FORMATS = {qtype.value for qtype in Floating.qfp_max}
_OVERLAPS = 1  # at::MemOverlap::Yes


def step(groups: list[dict[str, Any]], states: dict[torch.Tensor, Any]) -> None:
    """Whatever can be refused or can run out of memory comes before the first change."""
    updates = []
    for group in groups:
        settings = (group["lr"], *group["betas"], group["eps"], group["weight_decay"])
        rule = [*map(number_in, settings), bool(group["decoupled_weight_decay"])]
        for parameter in group["params"]:
            if parameter.grad is not None:
                updates.append(_Update(parameter, states.get(parameter), group, rule))
    # The kernel takes contiguous values. The others take turns in one buffer on each device.
    sizes: dict[torch.device, int] = {}
    for update in updates:
        sizes[update.device] = max(sizes.get(update.device, 0), update.scratch_size)
    scratch = {
        device: torch.empty(size, dtype=torch.uint8, device=device)
        for device, size in sizes.items()
    }
    for update in updates:
        states.setdefault(update.parameter, {}).update(update.run(scratch[update.device]))


class _Update:
    def __init__(
        self, parameter: torch.Tensor, state: Any, group: dict[str, Any], rule: list[Any]
    ) -> None:
        gradient = parameter.grad
        assert gradient is not None
        if gradient.layout != torch.strided:
            raise RuntimeError(
                "The low-bit optimizers take no sparse gradients. "
                "Give that parameter to torch.optim.SparseAdam."
            )
        self.parameter, self.group, self.rule = parameter, group, rule
        self.device = parameter.device
        if not state:
            zeros = torch.zeros(parameter.shape, dtype=torch.float32, device=self.device)
            state = new_state(group, 0, dict.fromkeys(MOMENTS, zeros))
        self.step = int(number_in(state["step"])) + 1
        # The model may have moved since the last step.
        self.moments = {name: state[name].to(self.device) for name in MOMENTS}
        if isinstance(parameter, ScalingTensor) and not _covers_its_payload(parameter):
            # It will get a new scale, which the rest of the payload must not.
            parameter.data = parameter.clone()
        self.tensors = {"weight": parameter, **self.moments, "gradient": gradient}
        self.scratch_size = 0
        for name, tensor in self.tensors.items():
            value = payload_of(tensor).value
            self._check(name, value)
            self.scratch_size += _scratch_size(value)

    def _check(self, name: str, value: torch.Tensor) -> None:
        shape = self.parameter.shape
        if (value.shape, value.device) != (shape, self.device) or value.dtype not in _FORMATS:
            raise RuntimeError(
                f"A parameter of shape {tuple(shape)} on {self.device} cannot be updated: its "
                f"{name} is {value.dtype} of shape {tuple(value.shape)} on {value.device}. It "
                "must have the parameter's shape and device, and floats of 32 bits or fewer."
            )
        if name != "gradient" and torch._debug_has_internal_overlap(value) == _OVERLAPS:
            raise RuntimeError(f"An expanded {name} cannot be updated. Give it a .clone().")

    def run(self, scratch: torch.Tensor) -> dict[str, Any]:
        """Allocates nothing."""
        payloads = {name: payload_of(tensor) for name, tensor in self.tensors.items()}
        dense = {}
        for name, own in payloads.items():
            dense[name] = value = own.value
            if size := _scratch_size(value):
                piece, scratch = scratch[: value.nbytes], scratch[size:]
                dense[name] = piece.view(value.dtype).view(value.shape).copy_(value)
        factor = payloads.pop("gradient").scale_inv
        arguments: list[Any] = []
        for name, own in payloads.items():
            is_rescaled = isinstance(self.tensors[name], ScalingTensor)
            if name in MOMENTS and not self.group.get("tensor_scale", True):
                is_rescaled = own.scale_inv != 1
            arguments += [dense[name], own.scale_inv if is_rescaled else None]
        scales = ops.adam_(
            *arguments,
            dense["gradient"],
            -factor if self.group["maximize"] else factor,
            *self.rule,
            self.step if self.group["bias_correction"] else None,
        )
        for (name, own), scale_inv in zip(payloads.items(), scales, strict=True):
            if dense[name] is not own.value:
                own.value.copy_(dense[name])
            if isinstance(tensor := self.tensors[name], ScalingTensor):
                tensor.payload.scale_inv = scale_inv
        torch.autograd.graph.increment_version(self.parameter)
        return {"step": self.step, **self.moments}


def _covers_its_payload(tensor: ScalingTensor) -> bool:
    return tensor.numel() == tensor.payload.value.numel()


def _scratch_size(value: torch.Tensor) -> int:
    """Rounded up, so that the next piece is aligned for any of the formats."""
    return 0 if value.is_contiguous() else value.nbytes + -value.nbytes % torch.float32.itemsize
