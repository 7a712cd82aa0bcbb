"""The FP8 product, for FP8Linear and for `F.linear` on a scaled weight."""

from typing import Any

import torch
from torch.autograd.function import once_differentiable
from torch.nn import functional as F

from torch_ampdev.fp8 import ddp, overrides
from torch_ampdev.fp8.dtypes import ORDINARY_FLOATS, Dtypes
from torch_ampdev.fp8.meta import ScalingMeta
from torch_ampdev.fp8.payload import Payload, ops, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor, nominal_dtype_of

Metas = dict[str, ScalingMeta]

WINDOW_SIZE = 16

_E4M3 = torch.float8_e4m3fn


def new_metas() -> Metas:
    return {
        "input": ScalingMeta(Dtypes.kfloat8_e4m3, WINDOW_SIZE),
        "wgrad": ScalingMeta(Dtypes.kfloat8_e4m3),
        "ograd": ScalingMeta(Dtypes.kfloat8_e5m2, WINDOW_SIZE),
    }


def advance_after_a_step(metas: Metas, weight: torch.Tensor) -> None:
    version = None if weight.is_inference() else weight._version
    for meta in metas.values():
        meta.follow(version)


def linear(
    input: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, metas: Metas, record: bool
) -> torch.Tensor:
    if input.shape[-1:] != weight.shape[1:]:
        raise RuntimeError(
            f"The FP8 weight takes {weight.size(1)} features, but the input has shape "
            f"{tuple(input.shape)}."
        )
    ddp.send_gradients_as_fp8()
    advance_after_a_step(metas, weight)
    kind, dtype = input.device.type, nominal_dtype_of(input)
    if torch.is_autocast_enabled(kind):
        dtype = torch.get_autocast_dtype(kind)
    bias = None if bias is None else bias.to(dtype)
    rows = input.reshape(input.shape[:-1].numel(), input.size(-1))
    output = _Product.apply(rows, weight, bias, dtype, metas, record)
    return output.view(*input.shape[:-1], output.size(1))


@overrides.instead_of(F.linear)
@torch._disable_dynamo
def _functional_linear(input: torch.Tensor, weight: torch.Tensor, bias: Any = None) -> Any:
    is_dense = input.layout == torch.strided and not input.is_nested
    is_scaled_matrix = isinstance(weight, ScalingTensor) and weight.dim() == 2
    if not (is_scaled_matrix and is_dense and nominal_dtype_of(input) in ORDINARY_FLOATS):
        return NotImplemented
    # A weight that belongs to no layer has no history.
    metas = getattr(weight, "_scaling_metas", None) or new_metas()
    if bias is None or bias.shape == weight.shape[:1]:
        return linear(input, weight, bias, metas, torch.is_grad_enabled())
    output = linear(input, weight, None, metas, torch.is_grad_enabled())
    return output + bias.to(output.dtype)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        rows: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor | None,
        dtype: torch.dtype,
        metas: Metas,
        is_training: bool,
    ) -> torch.Tensor:
        x, w = metas["input"].encode(payload_of(rows), is_training), payload_of(weight)
        if w.value.dtype != _E4M3:
            w = w.encode(_E4M3)[0]
        needs_x_grad, needs_w_grad = ctx.needs_input_grad[:2]
        ctx.save_for_backward(x.value if needs_w_grad else None, w.value if needs_x_grad else None)
        ctx.scales = x.scale_inv, w.scale_inv
        ctx.dtypes = nominal_dtype_of(rows), nominal_dtype_of(weight)
        ctx.metas, ctx.is_training = metas, is_training
        ctx.has_scaled_weight = isinstance(weight, ScalingTensor)
        return ops.mm(x.value, w.value.t(), x.scale_inv * w.scale_inv, bias, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grad: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        (x, w), (x_scale, w_scale), (x_dtype, w_dtype) = ctx.saved_tensors, ctx.scales, ctx.dtypes
        grad = ctx.metas["ograd"].encode(payload_of(output_grad), ctx.is_training)
        x_grad = w_grad = bias_grad = None
        if w is not None:
            x_grad = ops.mm(grad.value, w, grad.scale_inv * w_scale, None, x_dtype)
        if x is not None:
            w_grad = ops.mm(grad.value.t(), x, grad.scale_inv * x_scale, None, torch.float32)
            if ctx.has_scaled_weight:
                meta = ctx.metas.get("wgrad") or ScalingMeta(Dtypes.kfloat8_e4m3)
                w_grad = ScalingTensor(meta.encode(Payload(w_grad), ctx.is_training), w_dtype)
        if ctx.needs_input_grad[2]:
            bias_grad = output_grad.sum(0)
        return x_grad, w_grad, bias_grad, None, None, None
