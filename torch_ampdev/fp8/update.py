"""One step of low-bit Adam over many parameters, made whole or not at all."""

from typing import Any

import torch

from torch_ampdev.fp8.dtypes import Floating
from torch_ampdev.fp8.mirror import number_in
from torch_ampdev.fp8.optimizer_state import MOMENTS, new_state
from torch_ampdev.fp8.payload import ops, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor

_FORMATS = {qtype.value for qtype in Floating.qfp_max}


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
        sizes[update.device] = max(sizes.get(update.device, 0), update.scratch_size())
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
        self.written = [parameter, *self.moments.values()]
        if isinstance(parameter, ScalingTensor) and not _covers_its_payload(parameter):
            raise ValueError(
                "A parameter is a part of a ScalingTensor, whose other parts share its scale. "
                "Make the parameter from a .clone() of that part."
            )
        self.payloads = [payload_of(tensor) for tensor in (*self.written, gradient)]
        for name, own in zip(("value", *MOMENTS, "gradient"), self.payloads, strict=True):
            value = own.value
            fits = (value.shape, value.device) == (parameter.shape, self.device)
            if not fits or value.dtype not in _FORMATS:
                raise RuntimeError(
                    f"A parameter of shape {tuple(parameter.shape)} on {self.device} cannot be "
                    f"updated: its {name} is {value.dtype} of shape {tuple(value.shape)} on "
                    f"{value.device}. Give it the parameter's shape and device, and 32 bits or "
                    "fewer."
                )

    def scratch_size(self) -> int:
        return sum(_scratch_size(own.value) for own in self.payloads)

    def run(self, scratch: torch.Tensor) -> dict[str, Any]:
        dense = []
        for value in (own.value for own in self.payloads):
            if size := _scratch_size(value):
                piece, scratch = scratch[: value.nbytes], scratch[size:]
                value = piece.view(value.dtype).view(value.shape).copy_(value)
            dense.append(value)
        is_rescaled = [isinstance(tensor, ScalingTensor) for tensor in self.written]
        if not self.group.get("tensor_scale", True):
            is_rescaled[1:] = [own.scale_inv != 1 for own in self.payloads[1:3]]
        arguments: list[Any] = []
        for value, own, has_scale in zip(dense, self.payloads, is_rescaled, strict=False):
            arguments += [value, own.scale_inv if has_scale else None]
        factor = self.payloads[-1].scale_inv
        scales = ops.adam_(
            *arguments,
            dense[-1],
            -factor if self.group["maximize"] else factor,
            *self.rule,
            self.step if self.group["bias_correction"] else None,
        )
        for tensor, own, value, scale_inv in zip(
            self.written, self.payloads, dense, scales, strict=False
        ):
            if value is not own.value:
                own.value.copy_(value)
            if isinstance(tensor, ScalingTensor):
                tensor.payload.scale_inv = scale_inv
        torch.autograd.graph.increment_version(self.parameter)
        return {"step": self.step, **self.moments}


def _covers_its_payload(tensor: ScalingTensor) -> bool:
    return tensor.numel() == tensor.payload.value.numel()


def _scratch_size(value: torch.Tensor) -> int:
    """Rounded up, so that the next piece is aligned for any of the formats."""
    return 0 if value.is_contiguous() else value.nbytes + -value.nbytes % torch.float32.itemsize
