"""The formats that a scaled tensor is stored in."""

import enum
from typing import ClassVar

import torch


class Dtypes(enum.Enum):
    """MS-AMP's names for the formats. Each one's value is torch's dtype for it."""

    kbyte = torch.uint8
    kint32 = torch.int32
    kfloat32 = torch.float32
    kfloat16 = torch.float16
    kbfloat16 = torch.bfloat16
    kfloat8_e4m3 = torch.float8_e4m3fn
    kfloat8_e5m2 = torch.float8_e5m2

    # They are set below, or they would be members.
    dtype_to_qtype: ClassVar[dict[torch.dtype, "Dtypes"]]
    qtype_to_dtype: ClassVar[dict["Dtypes", torch.dtype]]
    dtype_to_size: ClassVar[dict[torch.dtype, int]]

    @staticmethod
    def is_fp8_qtype(qtype: "Dtypes") -> bool:
        return qtype in (Dtypes.kfloat8_e4m3, Dtypes.kfloat8_e5m2)

    @staticmethod
    def get_dtype_from_qtype(qtype: "Dtypes") -> torch.dtype:
        """The `dtype` of a `ScalingTensor` in this format."""
        return torch.uint8 if Dtypes.is_fp8_qtype(qtype) else qtype.value


QType = Dtypes

ORDINARY_FLOATS = (torch.float32, torch.float16, torch.bfloat16)


# MS-AMP is older than torch's FP8 dtypes, and names the two formats by integer ones.
Dtypes.dtype_to_qtype = {dtype: Dtypes(dtype) for dtype in ORDINARY_FLOATS} | {
    torch.uint8: Dtypes.kfloat8_e4m3,
    torch.int8: Dtypes.kfloat8_e5m2,
}
Dtypes.qtype_to_dtype = {qtype: dtype for dtype, qtype in Dtypes.dtype_to_qtype.items()}
Dtypes.dtype_to_size = {
    dtype: dtype.itemsize for dtype in (*Dtypes.dtype_to_qtype, torch.int32, torch.int64)
}


class Floating:
    """Each format's largest finite value, by its qtype and by MS-AMP's dtype for it."""

    qfp_max: ClassVar = {qtype: torch.finfo(qtype.value).max for qtype in Dtypes.qtype_to_dtype}
    fp_maxs: ClassVar = {Dtypes.qtype_to_dtype[qtype]: most for qtype, most in qfp_max.items()}


def check_qtype(qtype: object) -> None:
    choices = list(Floating.qfp_max)
    if qtype not in choices:
        raise TypeError(f"Cannot scale to {qtype}. Choose one of: {', '.join(map(str, choices))}.")
