"""What to do about what was seen."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import torch

from torch_ampdev._native import _C
from torch_ampdev.numerics.findings import Overflow, module_label, short_name
from torch_ampdev.numerics.loss_scale import LossScale
from torch_ampdev.numerics.statistics import Distribution, ModuleStatistics

LARGEST_FP16 = 65504
_LOWEST_FP16_EXPONENT = -24
_LARGEST_FP32_LOGARITHM = 88.7
# A loss scale fits if it leaves at most this share of the gradients' values to become zero.
_TOLERATED_ZEROS = 0.01
# A module that loses more than this share of its values is worth a word.
NOTABLE_ZEROS = 0.05


@dataclasses.dataclass(frozen=True)
class Advice:
    # The lowest and highest powers of two that fit the gradients into fp16. None if none does, or
    # if there was no backward pass.
    loss_scales: tuple[float, float] | None
    keep_in_fp32: tuple[str | None, ...]
    # None if the run cannot tell: a zero in fp16 may or may not be one in bf16.
    bf16_would_do: bool | None
    sentences: tuple[str, ...]


def advise(
    overflow: Overflow | None,
    nan: Overflow | None,
    scaling: LossScale,
    modules: Mapping[str | None, ModuleStatistics],
    classes: Mapping[str | None, str],
    statistics: Sequence[_C.Statistics],
) -> Advice:
    sentences, keep = [], []
    bf16_would_do: bool | None = True
    if overflow is not None:
        sentence, bf16_would_do, needs_fp32 = _cure(overflow, scaling)
        sentences.append(sentence)
        keep += [overflow.module] if needs_fp32 else []
    elif nan is not None:
        bf16_would_do = False
        sentences.append(
            "No op of this process overflowed. Look for NaN or inf in the data, for rows that a "
            "-inf mask covers whole, and at any other rank's report."
        )

    too_large = [
        name
        for name, module in modules.items()
        if max(module.activations.largest, module.activations.largest_input) > LARGEST_FP16
    ]
    is_fp16_run = any(part.dtype == "float16" for part in statistics)
    # In an fp16 run, such values are ones that are already kept in fp32.
    if too_large and not is_fp16_run:
        keep += too_large
        sentences.append(
            "Activations beyond fp16's range are made or read in "
            f"{_join_labels(too_large, classes)}. Under fp16, keep those in fp32."
        )
    vanishing = [n for n, m in modules.items() if m.activations.zero_share > NOTABLE_ZEROS]
    if vanishing:
        keep += vanishing
        sentences.append(
            f"Activations underflow to zero in {_join_labels(vanishing, classes)}, and no loss "
            "scale changes that. Unless they are meant to be negligible, keep those in fp32."
        )

    has_bad_gradients = nan is not None or (overflow is not None and bf16_would_do is not True)
    has_bad_gradients |= overflow is not None and overflow.phase == "forward"
    scales = None
    if not has_bad_gradients and (gradients := _fp16_gradients(statistics, is_fp16_run)).largest:
        scales, sentence = _loss_scales(gradients, scaling, overflow)
        sentences.append(sentence)
    if bf16_would_do and is_fp16_run and (overflow or vanishing):
        sentences.append("Or use bf16, which has fp32's range and needs no loss scale.")
    return Advice(scales, tuple(dict.fromkeys(keep)), bf16_would_do, tuple(sentences))


def _cure(overflow: Overflow, scaling: LossScale) -> tuple[str, bool | None, bool]:
    """A sentence, whether bf16 would do, and whether the op's module needs fp32."""
    dtype, where = short_name(overflow.dtype), module_label(overflow.module, overflow.module_class)
    if overflow.module is None:
        where = "this op"
    is_narrow = torch.finfo(overflow.dtype).max <= LARGEST_FP16
    if overflow.phase == "optimizer" and is_narrow:
        return (
            f"The update runs in {dtype}. Keep the parameters in fp32, and use autocast.",
            True,
            False,
        )
    if overflow.has_pole:
        sentence = "The op is undefined or unbounded at this input. Clamp it, or add an epsilon."
        if not is_narrow:
            return sentence, False, False
        return f"{sentence} If {dtype} rounded it to zero, keep {where} in fp32.", None, True
    largest_input = overflow.inputs[0].high if overflow.inputs else None
    if overflow.family in ("exp", "expm1") and (largest_input or 0) > _LARGEST_FP32_LOGARITHM:
        return "That is too large even for fp32. Subtract the maximum first.", False, False
    if not is_narrow:
        return (
            f"This is {dtype}, so a change of precision will not help. Check the op's inputs, and "
            "whether training has diverged.",
            False,
            False,
        )
    if overflow.dtype != torch.float16:
        return f"Scale or clamp the values before they are stored as {dtype}.", True, False
    if overflow.phase == "backward":
        sentence = f"Gradients are too large for fp16 in {where}"
        if scaling.lowest_overflowing <= 1:
            return f"{sentence}, even at a loss scale of 1. Keep it in fp32.", True, True
        return f"{sentence}. Lower the loss scale.", True, False
    return (
        f"Keep {where} in fp32, with whatever reads a result that is still too large. A watched "
        "fp32 or bf16 run lists all such modules.",
        True,
        True,
    )


def _fp16_gradients(statistics: Sequence[_C.Statistics], is_fp16_run: bool) -> Distribution:
    """The gradients that are in fp16 or, in another run, could be."""
    parts = [part for part in statistics if part.is_gradient]
    return Distribution.of([part for part in parts if part.dtype == "float16" or not is_fp16_run])


def _loss_scales(
    gradients: Distribution, scaling: LossScale, overflow: Overflow | None
) -> tuple[tuple[float, float] | None, str]:
    highest = math.floor(math.log2(LARGEST_FP16 / gradients.largest))
    if 0 < scaling.lowest_overflowing < math.inf:
        highest = min(highest, math.ceil(math.log2(scaling.lowest_overflowing)) - 1)
    if overflow is not None and overflow.phase == "backward":
        # How far past the limit the values went is lost in the inf.
        return None, "A watched fp32 or bf16 run gives the loss scales that fit, if any do."
    lowest = _LOWEST_FP16_EXPONENT - gradients.quantile_exponent(_TOLERATED_ZEROS)
    if lowest > highest:
        return None, (
            f"No loss scale fits all gradients into fp16: above 2^{highest} they overflow, and "
            f"below 2^{lowest} over {_TOLERATED_ZEROS:.0%} become zero. bf16 has room for them."
        )
    sentence = f"In fp16, loss scales from 2^{lowest} to 2^{highest} fit the gradients."
    if gradients.zero_share > NOTABLE_ZEROS:
        sentence += f" Raise the scale: {gradients.zero_share:.0%} of them became zero."
    return (2.0**lowest, 2.0**highest), sentence


def _join_labels(
    names: Sequence[str | None], classes: Mapping[str | None, str], most: int = 4
) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(module_label(name, classes.get(name)) for name in names[:most]) + rest
