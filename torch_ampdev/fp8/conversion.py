"""Turns a model and its optimizer into their FP8 forms, in place."""

import sys
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from torch_ampdev.fp8.dtypes import ORDINARY_FLOATS, Dtypes
from torch_ampdev.fp8.linear import FP8Linear, check_checkpoints_first
from torch_ampdev.fp8.optimizer_state import restore
from torch_ampdev.fp8.optimizers import DSAdam, LBAdam, LBAdamW, check_group
from torch_ampdev.fp8.tensor import ScalingTensor, cast

_MOMENT_DTYPES = {
    "O1": {"exp_avg_dtype": torch.float32, "exp_avg_sq_dtype": torch.float32},
    "O2": {"exp_avg_dtype": torch.uint8, "exp_avg_sq_dtype": torch.float16},
}

# What the old class, or a scheduler, left on the instance to change how it steps.
_STALE_ATTRIBUTES = (
    "step",
    "_step_supports_amp_scaling",
    "multi_tensor_adam",
    "_dummy_overflow_buf",
)


class _NotAModuleError(TypeError, ValueError):
    """MS-AMP raises ValueError."""


def initialize(
    model: nn.Module,
    optimizer: Optimizer | None = None,
    opt_level: str = "O1",
    use_te: bool = False,
) -> tuple[nn.Module, LBAdamW]:
    """Make each `nn.Linear` an `FP8Linear`, and the optimizer its low-bit kind.

    Both are changed in place and returned, so hooks and schedulers stay attached. A layer whose
    `use_fp32_linear` is true is left alone. Without an optimizer, a default AdamW is made. After an
    error, both are as they were.
    """
    check_model(model)
    if use_te:
        raise ValueError(
            "use_te needs Transformer Engine, which runs only on a real GPU. "
            "Build the model from nn.Linear, and leave use_te out."
        )
    if optimizer is None:
        optimizer = torch.optim.AdamW(model.parameters())
    check_convertible(model, optimizer, opt_level)

    # Everything that allocates comes before the first change.
    settings = _settings(optimizer, opt_level)
    weights = {old: _scaled_copy(old) for old in parameters_of_linear_layers_only(model)}
    states = {
        weights.get(old, old): restore(state, old, group | _MOMENT_DTYPES[opt_level])
        for group in optimizer.param_groups
        for old in group["params"]
        if (state := optimizer.state.get(old))
    }

    for layer in filter(is_convertible, model.modules()):
        convert_layer(layer, weights)
    check_checkpoints_first(model)
    # The groups stay the same objects, which schedulers rely on.
    for group in (optimizer.defaults, *optimizer.param_groups):
        group.update(settings | group | _MOMENT_DTYPES[opt_level])
        if "params" in group:
            group["params"][:] = [weights.get(old, old) for old in group["params"]]
    optimizer.state.clear()
    optimizer.state.update(states)
    for name in _STALE_ATTRIBUTES:
        vars(optimizer).pop(name, None)
    optimizer.__class__ = low_bit_class(optimizer)
    optimizer._patch_step_function()
    assert isinstance(optimizer, LBAdamW)
    return model, optimizer


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise _NotAModuleError(f"model must be a torch.nn.Module, but is a {type(model).__name__}.")


def check_convertible(model: nn.Module, optimizer: Optimizer, opt_level: str) -> None:
    if opt_level not in tuple(_MOMENT_DTYPES):
        raise ValueError(
            f"opt_level is {opt_level!r}. Choose 'O1' or 'O2'. 'O3' needs ZeRO stage 1 or 2, "
            "through torch_ampdev.deepspeed.initialize."
        )
    low_bit_class(optimizer)
    for group in optimizer.param_groups:
        check_group(_settings(optimizer, opt_level) | group)
    check_weights(model)


def check_weights(model: nn.Module) -> None:
    if any(isinstance(module, DistributedDataParallel) for module in model.modules()):
        raise ValueError(
            "Call initialize or replace first, and then wrap the model in DistributedDataParallel."
        )
    for weight in parameters_of_linear_layers_only(model):
        if (
            type(weight) is not nn.Parameter
            or weight.is_meta
            or weight.dtype not in ORDINARY_FLOATS
        ):
            raise TypeError(
                f"Cannot convert a Linear weight that is a {type(weight).__name__} of "
                f"{weight.dtype} on {weight.device}. It must be an unsharded Parameter that holds "
                "float32, float16 or bfloat16 values."
            )


def low_bit_class(optimizer: object) -> type[LBAdamW]:
    if isinstance(optimizer, LBAdamW):
        return type(optimizer)
    # Exact classes only: a subclass's own step would be lost.
    classes: dict[Any, type[LBAdamW]] = {torch.optim.Adam: LBAdam, torch.optim.AdamW: LBAdamW}
    if fused := sys.modules.get("deepspeed.ops.adam.fused_adam"):
        classes[fused.FusedAdam] = DSAdam
    if type(optimizer) not in classes:
        raise ValueError(
            f"FP8 training does not support the optimizer {type(optimizer).__name__}. "
            "Use torch.optim.Adam, torch.optim.AdamW or DeepSpeed's FusedAdam."
        )
    return classes[type(optimizer)]


def _settings(optimizer: Optimizer, opt_level: str) -> dict[str, Any]:
    """The settings of a low-bit optimizer that the given one's groups may lack."""
    return _MOMENT_DTYPES[opt_level] | {
        "bias_correction": True,
        "maximize": False,
        "decoupled_weight_decay": bool(getattr(optimizer, "adam_w_mode", False)),
    }


def is_convertible(module: nn.Module) -> bool:
    return type(module) is nn.Linear and not getattr(module, "use_fp32_linear", False)


def parameters_of_linear_layers_only(model: nn.Module, role: str = "weight") -> list[torch.Tensor]:
    """One that another kind of layer shares stays as it is, and so stays tied."""
    verdicts: dict[torch.Tensor, bool] = {}
    for module in model.modules():
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            has_role = is_convertible(module) and name == role
            verdicts[parameter] = has_role and verdicts.get(parameter, True)
    return [p for p, verdict in verdicts.items() if verdict and not isinstance(p, ScalingTensor)]


def _scaled_copy(old: torch.Tensor) -> nn.Parameter:
    new = nn.Parameter(cast(old, Dtypes.kfloat16), old.requires_grad)
    vars(new).update(vars(old) | vars(new))
    if old.grad is not None:
        new.grad = cast(old.grad, Dtypes.kfloat8_e4m3)
    return new


def convert_layer(layer: Any, replacements: dict[torch.Tensor, nn.Parameter]) -> None:
    layer.__class__ = FP8Linear
    for name, old in list(layer.named_parameters(recurse=False)):
        if old in replacements:
            setattr(layer, name, replacements[old])
    layer.reset_scaling()
