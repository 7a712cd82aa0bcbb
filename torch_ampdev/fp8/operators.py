"""MS-AMP's operators on scaled tensors, and on bare values with a meta."""

from typing import Any

import torch

from torch_ampdev.fp8.dtypes import Dtypes
from torch_ampdev.fp8.meta import ScalingMeta
from torch_ampdev.fp8.payload import Payload, ops, payload_of
from torch_ampdev.fp8.tensor import ScalingTensor, check_fp8, encode, stored_values


class TypeCast:
    """The scale goes to `meta`, and so to every tensor that has that meta."""

    @staticmethod
    def cast_to_fp8(
        input: torch.Tensor, meta: ScalingMeta, sync: bool = False, fuse_transpose: bool = False
    ) -> Any:
        check_fp8(meta.qtype)
        value = encode(input, meta, sync).value.view(torch.uint8)
        return (value, value.t().contiguous()) if fuse_transpose else value

    @staticmethod
    def cast_to_fp16(input: torch.Tensor, meta: ScalingMeta, sync: bool = False) -> torch.Tensor:
        """Also serves bf16 and fp32, by the format of `meta`."""
        return encode(input, meta, sync).value

    @staticmethod
    def cast_from_fp8(input: torch.Tensor, meta: ScalingMeta, otype: Dtypes) -> torch.Tensor:
        return Payload(stored_values(input, meta.qtype), meta.last_scale_inv).decode(otype.value)

    cast_from_fp16 = cast_from_fp32 = cast_from_fp8


class Arithmetic:
    @staticmethod
    @torch.no_grad()
    def add_to_fp8(fp8_tensor: torch.Tensor, meta: ScalingMeta, other: torch.Tensor) -> None:
        """Add in the dtype of `other`, and store the sum in place under a new scale."""
        check_fp8(meta.qtype)
        total = TypeCast.cast_from_fp8(fp8_tensor, meta, Dtypes(other.dtype)).add_(other)
        stored_values(fp8_tensor, meta.qtype).copy_(encode(total, meta).value)


class Gemm:
    @staticmethod
    def _round2times(value: int, base: int) -> int:
        """The size that MS-AMP pads an operand to. Ours need no padding."""
        return value + -value % base

    @classmethod
    @torch.no_grad()
    def fp8_gemm(
        cls,
        mat_a: ScalingTensor,
        mat_b: ScalingTensor,
        out_qtype: Dtypes,
        bias: torch.Tensor | None = None,
        accumulate: bool = False,
        out: torch.Tensor | None = None,
        use_split_accumulator: bool = False,
    ) -> torch.Tensor:
        """`mat_b @ mat_a.T + bias`, added to `out` if `accumulate`. Sums are always fp32."""
        a, b = payload_of(mat_a), payload_of(mat_b)
        dtype = torch.float32 if accumulate else out_qtype.value
        bias = None if bias is None else bias.to(dtype)
        product = ops.mm(b.value, a.value.t(), a.scale_inv * b.scale_inv, bias, dtype)
        if out is None:
            return product.to(out_qtype.value)
        if out.shape != product.shape:
            raise ValueError(
                f"out has shape {tuple(out.shape)}, and the product has {tuple(product.shape)}."
            )
        return out.add_(product) if accumulate else out.copy_(product)
