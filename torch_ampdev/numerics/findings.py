"""What is known about an op that gave inf or NaN."""

import dataclasses
import linecache
from typing import Literal

import torch

from torch_ampdev._native import _C

Phase = Literal["forward", "backward", "optimizer"]

OUTSIDE_MODULES = "(outside any module)"

_SHORT_NAMES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}

# These can give inf or NaN from small, ordinary inputs.
_OPS_WITH_POLES = frozenset(
    {"div", "addcdiv", "reciprocal", "remainder", "fmod", "sqrt", "rsqrt", "log", "log2", "log10"}
    | {"log1p", "xlogy", "logit", "acos", "asin", "acosh", "atanh", "erfinv", "lgamma", "digamma"}
)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def short_name(dtype: torch.dtype) -> str:
    return _SHORT_NAMES.get(dtype_name(dtype), dtype_name(dtype))


def module_label(name: str | None, module_class: str | None) -> str:
    if name is None:
        return OUTSIDE_MODULES
    path = name or "the model"
    return path if module_class in (None, name) else f"{path} ({module_class})"


def _source_line(file: str | None, line: int | None) -> str:
    return linecache.getline(file or "", line or 0).strip()


@dataclasses.dataclass(frozen=True)
class Operand:
    """An argument or a result. `low` and `high` bound its finite values, if it has any."""

    name: str
    dtype: torch.dtype | None  # None for a Python number.
    low: float | None
    high: float | None
    non_finite: tuple[str, ...]  # Of "nan", "inf" and "-inf".

    @classmethod
    def of(cls, operand: _C.Operand) -> "Operand":
        values = operand.range
        low, high = (values.low, values.high) if values.low <= values.high else (None, None)
        held = {
            "nan": values.has_nan,
            "inf": values.has_positive_inf,
            "-inf": values.has_negative_inf,
        }
        dtype = getattr(torch, operand.dtype, None)
        return cls(operand.name, dtype, low, high, tuple(name for name in held if held[name]))

    def __str__(self) -> str:
        parts = list(self.non_finite)
        if self.low is not None:
            is_single = self.low == self.high
            parts.insert(0, f"{self.low:.4g}" + ("" if is_single else f" to {self.high:.4g}"))
        dtype = f" ({short_name(self.dtype)})" if self.dtype else ""
        return f"{self.name}{dtype}: {', '.join(parts) or 'empty'}"


@dataclasses.dataclass(frozen=True)
class Overflow:
    """For a backward op, the module and the lines are those of the forward op that it undoes."""

    op: str
    module: str | None  # None outside any module, and "" for the model itself.
    phase: Phase
    step: int
    dtype: torch.dtype
    inputs: tuple[Operand, ...]
    result: Operand
    file: str | None  # Of the nearest frame outside torch.
    line: int | None
    loss_scale: float | None  # Of the step, if a scaler had scaled its loss by then.
    module_class: str | None = None
    user_file: str | None = None  # Of the nearest frame outside site-packages.
    user_line: int | None = None

    @property
    def code(self) -> str:
        return _source_line(self.file, self.line)

    @property
    def family(self) -> str:
        """The op's name, the same for its in-place and list forms."""
        return self.op.split("::")[-1].removeprefix("_foreach_").rstrip("_")

    @property
    def has_pole(self) -> bool:
        exponent = self.inputs[-1].high if self.family == "pow" else None
        return self.family in _OPS_WITH_POLES or (exponent is not None and exponent < 1)

    @property
    def headline(self) -> str:
        op, outcome = self.op, " and ".join(self.result.non_finite)
        if op == "aten::copy_" and self.inputs[0].dtype not in (None, self.dtype):
            op = f"a cast from {short_name(self.inputs[0].dtype or self.dtype)} ({op})"
        outcome = f"gave {outcome}" if outcome else "was clamped"
        label = module_label(self.module, self.module_class)
        where = "outside any module" if self.module is None else f"in {label}"
        return (
            f"{op} {outcome} in {short_name(self.dtype)}, {where}, {self.phase}, step {self.step}"
        )

    @property
    def details(self) -> list[str]:
        lines = [f"{self.file}:{self.line}  {self.code}".rstrip()] if self.file else []
        if self.user_file not in (None, self.file):
            code = _source_line(self.user_file, self.user_line)
            lines.append(f"called from {self.user_file}:{self.user_line}  {code}".rstrip())
        lines.extend(f"input {operand}" for operand in self.inputs)
        if self.loss_scale is not None:
            lines.append(f"loss scale: {self.loss_scale:g}")
        return lines

    def __str__(self) -> str:
        return "\n  ".join([self.headline, *self.details])

    def is_exact_log_of_zero(self) -> bool:
        """Code makes masks this way, or drops the result, as T5 does for its position buckets."""
        return (
            self.op.rstrip("_") in ("aten::log", "aten::log2", "aten::log10")
            and self.phase == "forward"
            and self.result.non_finite == ("-inf",)
            and self.dtype != torch.float16
        )

    def is_mask(self) -> bool:
        """Whether a stand-in for -inf, such as -1e9 or `finfo.min`, merely became -inf."""
        family = self.op.removeprefix("aten::").rstrip("_")
        if self.phase != "forward" or self.result.non_finite != ("-inf",):
            return False
        if family not in ("copy", "add", "sub", "rsub", "mul", "addmm", "baddbmm"):
            return False
        addends = self.inputs[:1] if family.endswith("mm") else self.inputs
        return any(map(_holds_mask_value, addends))


def _holds_mask_value(operand: Operand) -> bool:
    """The limits are those of mask_floor in csrc/observers."""
    if operand.low is None:
        return False
    if operand.dtype is None:
        return abs(operand.low) >= 0.99e9
    return operand.low <= (-65000 if operand.dtype == torch.float16 else -0.99e9)


class NonFiniteError(FloatingPointError):
    """Raised at the first overflow under `watch(raise_on_overflow=True)`."""

    def __init__(self, overflow: Overflow) -> None:
        super().__init__(overflow)
        self.overflow = overflow
