"""MS-AMP's ways to convert a model by itself, before its optimizer is made."""

import copy
from collections.abc import Callable

import torch
from torch import nn

from torch_ampdev._native import device_type
from torch_ampdev.fp8.collectives import TensorDist
from torch_ampdev.fp8.conversion import (
    check_model,
    check_weights,
    convert_layer,
    is_convertible,
    parameters_of_linear_layers_only,
)
from torch_ampdev.fp8.dtypes import Dtypes, check_qtype
from torch_ampdev.fp8.exchange import Group
from torch_ampdev.fp8.linear import check_checkpoints_first
from torch_ampdev.fp8.state import model_state
from torch_ampdev.fp8.tensor import ScalingTensor, cast


class LinearReplacer:
    @classmethod
    def replace(
        cls,
        model: nn.Module,
        weight_qtype: Dtypes = Dtypes.kfloat16,
        src_rank: int = 0,
        group: Group = None,
    ) -> nn.Module:
        """Put a new `FP8Linear` on the device in the place of each `nn.Linear`.

        The old layers are left as they were, so a model that is itself a Linear is not changed.
        In a process group, every rank gets the weights of `src_rank`.
        """
        check_qtype(weight_qtype)
        model = _replace(model, lambda weight: cast(weight, weight_qtype), src_rank, group)
        for name, parameter in model.named_parameters():
            if isinstance(parameter, ScalingTensor):
                parameter._param_name = name  # type: ignore[attr-defined]
        model_state.register_scaling_metas(model, group)
        return model


class FsdpReplacer:
    @classmethod
    def replace(cls, model: nn.Module) -> nn.Module:
        """As `LinearReplacer`, but the weights stay ordinary, so torch's FSDP can shard them."""
        return _replace(model, torch.clone, 0, None)


def _replace(
    model: nn.Module, store: Callable[[torch.Tensor], torch.Tensor], src_rank: int, group: Group
) -> nn.Module:
    check_model(model)
    check_weights(model)
    weights, biases = (parameters_of_linear_layers_only(model, name) for name in ("weight", "bias"))
    new = {old: _copy_parameter(old, store) for old in weights}
    TensorDist.broadcast(list(new.values()), src_rank, group=group)
    new |= {old: _copy_parameter(old, torch.clone) for old in biases}
    layers = {layer: _copy_layer(layer) for layer in model.modules() if is_convertible(layer)}
    for layer in layers.values():
        convert_layer(layer, new)
    for parent in list(model.modules()):
        for name, child in list(parent._modules.items()):
            if child in layers:
                setattr(parent, name, layers[child])
    model = layers.get(model, model)
    check_checkpoints_first(model)
    return model


def _copy_parameter(
    old: torch.Tensor, store: Callable[[torch.Tensor], torch.Tensor]
) -> nn.Parameter:
    values = old.detach().to(device_type) if old.is_cpu else old.detach()
    new = nn.Parameter(store(values), old.requires_grad)
    vars(new).update(vars(old) | vars(new))
    return new


def _copy_layer(layer: nn.Module) -> nn.Module:
    """It has the same attributes and hooks, in tables of its own."""
    copied = copy.copy(layer)
    for name in vars(nn.Module()):
        vars(copied)[name] = copy.copy(vars(layer)[name])
    return copied
