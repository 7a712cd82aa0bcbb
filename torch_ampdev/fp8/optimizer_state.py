"""A low-bit optimizer's state for one parameter: making it, storing it and reading it back."""

import math
from typing import Any

import torch

from torch_ampdev.fp8.dtypes import Dtypes, Floating
from torch_ampdev.fp8.payload import Payload, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor, cast

MOMENTS = ("exp_avg", "exp_avg_sq")

MOMENT_QTYPES = Dtypes.dtype_to_qtype | {qtype.value: qtype for qtype in Floating.qfp_max}


def new_state(group: dict[str, Any], step: Any, moments: dict[str, Any]) -> dict[str, Any]:
    """A parameter's state, with copies of `moments` in the group's formats."""
    state: dict[str, Any] = {"step": int(step)}
    for name in MOMENTS:
        qtype = MOMENT_QTYPES[group[f"{name}_dtype"]]
        moment = cast(moments[name], qtype)
        if not group.get("tensor_scale", True):
            moment = ScalingTensor(Payload(moment.payload.decode(qtype.value)))
        state[name] = moment.value if qtype is Dtypes.kfloat32 else moment
    return state


def flatten(state: dict[str, Any]) -> dict[str, Any]:
    flat = {"step": state["step"]}
    for name in MOMENTS:
        own = payload_of(state[name])
        flat |= {name: own.value, f"{name}_scale_inv": own.scale_inv}
    return flat


def restore(
    saved: Any, parameter: torch.Tensor, group: dict[str, Any], needs_scales: bool = False
) -> dict[str, Any]:
    """From what `flatten` gave, which may have been through torch's Adam, or from Adam's own."""
    if not isinstance(saved, dict):
        raise damaged(f"a parameter's state is a {type(saved).__name__}")
    scales = [f"{name}_scale_inv" for name in MOMENTS]
    needs_scales = needs_scales or any(name in saved for name in scales)
    for name in ("step", *MOMENTS, *(scales if needs_scales else ())):
        if name not in saved:
            raise damaged(f"a parameter has no {name}")
    step = _number(saved, "step")
    if step < 0 or not step.is_integer():
        raise damaged(f"step is {step:g}")
    return new_state(group, step, {name: _moment(saved, name, parameter) for name in MOMENTS})


def _moment(saved: dict[str, Any], name: str, parameter: torch.Tensor) -> torch.Tensor:
    if not isinstance(saved[name], torch.Tensor):
        raise damaged(f"{name} is a {type(saved[name]).__name__}")
    if saved[name].shape != parameter.shape:
        raise ValueError(
            f"The saved {name} has shape {tuple(saved[name].shape)}, and its parameter has "
            f"{tuple(parameter.shape)}. Load the state into the model that it came from."
        )
    own, key = payload_of(saved[name]), f"{name}_scale_inv"
    value = own.value.to(parameter.device)
    if not value.is_floating_point() or value.layout != torch.strided:
        raise damaged(f"{name} is {value.dtype}, {value.layout}")
    if key not in saved:
        if value.itemsize == 1 and not isinstance(saved[name], ScalingTensor):
            raise damaged(f"a parameter has no {key}")
        return Payload(value, own.scale_inv).decode()
    scale_inv = _number(saved, key)
    # A run that diverged has NaN for its scale and for all of its values.
    if not (0 < abs(scale_inv) < math.inf or (math.isnan(scale_inv) and value.isnan().all())):
        raise damaged(f"{key} is {scale_inv}")
    return Payload(value, scale_inv).decode()


def _number(saved: dict[str, Any], name: str) -> float:
    value = saved[name]
    if not (isinstance(value, int | float) or (torch.is_tensor(value) and value.numel() == 1)):
        raise damaged(f"{name} is a {type(value).__name__}, not one number")
    return float(value)


def damaged(fault: str) -> ValueError:
    return ValueError(
        f"The optimizer's state is damaged: {fault}. Load another checkpoint, or go on from the "
        "model's weights with a new optimizer."
    )


def apply_scales(state: dict[str, Any]) -> None:
    """Give torch's Adam the true moments. It loads the stored values, and ignores their scales."""
    for name in MOMENTS:
        if (key := f"{name}_scale_inv") in state:
            state[name] = state[name] * state[key]
            del state[key]
