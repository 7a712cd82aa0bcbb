"""A linear layer whose three products take FP8 operands."""

import math
from typing import Any

import torch
from torch import nn

from torch_ampdev._native import device_type
from torch_ampdev.fp8.dtypes import Dtypes
from torch_ampdev.fp8.functional import WINDOW_SIZE, Metas, advance_after_a_step, linear, new_metas
from torch_ampdev.fp8.payload import payload_of
from torch_ampdev.fp8.tensor import ScalingTensor, cast

FORMAT_VERSION = 1
STATE_KEY = "fp8_state"

_SAVED_METAS = ("input", "ograd")


class ScalingModule(nn.Module):
    """MS-AMP's base class for modules with scaled parameters. Here any module can hold them."""

    scaling_metas: Metas | None = None


class FP8Linear(nn.Linear, ScalingModule):
    """Multiplies e4m3 inputs and weights and e5m2 output gradients, of any shape.

    The result has autocast's dtype, or else the input's. A weight that is a `ScalingTensor` gets an
    e4m3 gradient. An ordinary one, such as one tied to an embedding, gets an ordinary gradient.
    """

    scaling_metas: Metas

    def __init__(
        self,
        in_features: int,
        out_features: int,
        use_bias: bool = True,
        weight_qtype: Dtypes = Dtypes.kfloat16,
        bias_type: torch.dtype = torch.float32,
        *,
        device: torch.device | str = device_type,
    ) -> None:
        super().__init__(in_features, out_features, use_bias, device, bias_type)
        self.weight = nn.Parameter(cast(self.weight, weight_qtype))
        self.reset_scaling()

    def reset_scaling(self) -> None:
        """Forget the amax history."""
        for meta in (self.scaling_metas or {}).values():
            meta.reset()
        self._share_metas()

    def _share_metas(self) -> None:
        """`F.linear` has only the weight to find them by."""
        self.scaling_metas = new_metas() | (self.scaling_metas or {})
        if isinstance(weight := self._parameters.get("weight"), ScalingTensor):
            weight._scaling_metas = self.scaling_metas

    @torch._disable_dynamo
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return linear(input, self.weight, self.bias, self.scaling_metas, self.training)

    def __getstate__(self) -> dict[str, Any]:
        advance_after_a_step(self.scaling_metas, self.weight)
        return super().__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share_metas()

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # fp32 holds the weight exactly, and any model or file format takes it.
        if isinstance(self.weight, ScalingTensor) and not keep_vars:
            destination[prefix + "weight"] = payload_of(self.weight).decode()
        advance_after_a_step(self.scaling_metas, self.weight)
        amaxes = [amax for name in _SAVED_METAS for amax in self.scaling_metas[name].history]
        destination[prefix + STATE_KEY] = torch.tensor(
            [FORMAT_VERSION, *amaxes], dtype=torch.float64, device="cpu"
        )

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        amaxes = self._checked_history(state_dict, prefix)
        state_dict.pop(prefix + STATE_KEY, None)
        super()._load_from_state_dict(state_dict, prefix, *args)
        if prefix + "weight" in state_dict:
            self.reset_scaling()
        if amaxes:
            self.scaling_metas["input"].history = amaxes[:WINDOW_SIZE]
            self.scaling_metas["ograd"].history = amaxes[WINDOW_SIZE:]

    def _checked_history(self, state_dict: Any, prefix: str) -> list[float]:
        """An ordinary Linear's checkpoint has none, and is loaded by torch's rules."""
        key = prefix + STATE_KEY
        if key not in state_dict:
            return []
        amaxes = _read_history(key, state_dict[key])
        if isinstance(self._parameters.get("weight"), ScalingTensor):
            for name, own in self.named_parameters(prefix[:-1], recurse=False):
                saved = state_dict.get(name, own)
                if (shape := getattr(saved, "shape", type(saved))) != own.shape:
                    raise RuntimeError(
                        f"size mismatch for {name}: the checkpoint has {shape}, and the model "
                        f"has {own.shape}. Load it into the model that it came from."
                    )
        return amaxes


def _read_history(key: str, saved: object) -> list[float]:
    numbers = []
    if isinstance(saved, torch.Tensor) and saved.dim() == 1 and not saved.is_complex():
        numbers = saved.tolist()
    version, *amaxes = numbers or [0]
    if FORMAT_VERSION < version < math.inf:
        raise ValueError(
            f"'{key}' has format version {version:g}, and this torch_ampdev reads version "
            f"{FORMAT_VERSION}. Upgrade torch_ampdev."
        )
    count = len(_SAVED_METAS) * WINDOW_SIZE
    if (version, len(amaxes)) != (FORMAT_VERSION, count) or not all(
        0 <= amax < math.inf for amax in amaxes
    ):
        raise ValueError(
            f"'{key}' is damaged. It must be a vector of the format version and {count} finite "
            "magnitudes. Load another checkpoint, or delete that key to start a new history."
        )
    return amaxes


def check_checkpoints_first(model: nn.Module) -> None:
    """torch loads one module after another, so a later layer's refusal would come too late."""
    hooks = model._load_state_dict_pre_hooks.values()
    has_hook = any(getattr(hook, "hook", None) is _check_layers for hook in hooks)
    if not has_hook and not isinstance(model, FP8Linear):
        model.register_load_state_dict_pre_hook(_check_layers)


def _check_layers(model: nn.Module, state_dict: Any, prefix: str, *_: Any) -> None:
    """Pickled models name this function, so it must keep its place."""
    for name, layer in model.named_modules(remove_duplicate=False):
        if isinstance(layer, FP8Linear):
            layer._checked_history(state_dict, f"{prefix}{name}.")
