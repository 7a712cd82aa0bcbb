import copy
import math

import pytest
import torch
from torch import nn

from torch_ampdev import fp8
from torch_ampdev.fp8 import Dtypes, ScalingMeta, ScalingTensor, TypeCast

E4M3, E5M2, FP16 = Dtypes.kfloat8_e4m3, Dtypes.kfloat8_e5m2, Dtypes.kfloat16


def test_writing_scale_inv_changes_the_values_and_writing_scale_does_not(device):
    scaled = torch.ones(2, 2, device=device).cast(E4M3)
    row = scaled[0]
    scaled.meta.scale_inv.mul_(2)
    scaled.meta.scale *= 8
    assert row.tolist() == [2, 2]
    row.meta.scale_inv.data.fill_(1 / 64)
    assert scaled.tolist() == [[4, 4]] * 2
    scaled.meta.scale_inv = torch.tensor(1 / 32, dtype=torch.float64)
    assert row.tolist() == [8, 8]
    assert scaled.meta.scale.device.type == ("cuda" if device == "cuda" else "cpu")
    scaled.meta.cuda().scale_inv.mul_(torch.tensor(2, device=device))
    assert row.tolist() == [16, 16]


def test_a_metas_tensors_follow_the_tensor(device):
    weight = nn.Parameter(torch.ones(3, device=device).cast(FP16))
    held = weight.meta.scale, weight.meta.scale_inv, weight.meta.amax
    weight.data.mul_(4)
    assert [tensor.item() for tensor in held] == [2**13, 2**-13, 4]
    weight.data.fill_(1024)
    assert [tensor.item() for tensor in held] == [32, 1 / 32, 1024]
    weight.grad = torch.ones(3, device=device)
    fp8.LBAdam([weight], lr=768).step()
    assert held[2].item() == pytest.approx(256, rel=1e-3)
    assert weight.tolist() == (weight.value.float() * held[1]).tolist()


@pytest.mark.parametrize(
    "make", [ScalingTensor, lambda value, meta: ScalingTensor(value=value, meta=meta)]
)
def test_the_constructor_shares_the_values_and_the_meta(device, make):
    buffer, meta = torch.zeros(8, dtype=torch.uint8, device=device), ScalingMeta(E4M3)
    first, second = (make(buffer[3:7].view(2, 2), meta) for _ in range(2))
    first.copy_(torch.tensor([[1.0, 2], [3, 4]]))
    first[1].neg_()
    assert second.meta is meta
    assert second.t()[1].tolist() == [2, -4]
    stored = buffer.cpu().view(torch.float8_e4m3fn).float()
    assert (stored / 64).tolist() == [0, 0, 0, 1, 2, -3, -4, 0]
    # Strided values are copied, so they must not share the scale either.
    make(second.value.t(), meta).fill_(1000)
    assert second.tolist() == [[1, 2], [-3, -4]]


def test_a_cast_takes_over_its_meta_and_a_copy_takes_it_back(device):
    meta, ones = ScalingMeta(E4M3, window_size=4), torch.ones(2, device=device)
    scale_inv, first = meta.scale_inv, ones.cast(E4M3, meta)
    assert first.meta is meta
    second = (ones * 64).cast(E4M3, first.meta)
    assert (first.tolist(), scale_inv.item()) == ([1, 1], 1 / 4)
    first.copy_(second)
    assert first.meta is meta
    scale_inv.mul_(2)
    assert (first.tolist(), second.tolist()) == ([128, 128], [64, 64])


def test_both_orders_of_arguments(device):
    scale, scale_inv, amax = (torch.ones(shape, device=device) for shape in ((), (), (3,)))
    for meta in (
        ScalingMeta(FP16, scale, scale_inv, amax, 3),
        ScalingMeta(FP16, scale, scale_inv, amax, window_size=3),
        ScalingMeta(FP16, 3, scale=scale, scale_inv=scale_inv, amax=amax),
    ):
        assert meta.scale is scale and meta.scale_inv is scale_inv and meta.amax is amax
    assert ScalingMeta(FP16, None, None, None, 5).window_size == ScalingMeta(FP16, 5).window_size
    torch.full((1,), 2.0, device=device).cast(FP16, meta)
    assert (scale.item(), amax.tolist()) == (2**14, [2, 1, 1])


@pytest.mark.parametrize("duplicate", [ScalingMeta.clone, copy.deepcopy])
def test_a_copy_of_a_meta_is_separate(device, duplicate):
    meta = torch.ones(1, device=device).cast(E4M3).meta
    meta.amax_counter += 3
    other = duplicate(meta)
    meta.scale_inv.zero_(), meta.amax.zero_()
    assert (other.scale_inv, other.amax, other.amax_counter) == (1 / 256, 1, 3)
    meta.copy_(other)
    assert (meta.scale_inv, meta.amax) == (1 / 256, 1)


@pytest.mark.parametrize("qtype", [E4M3, E5M2, FP16])
def test_without_in_time_scaling_a_cast_keeps_the_scale_and_clamps(device, qtype):
    meta, largest = ScalingMeta(qtype), torch.finfo(qtype.value).max
    meta.scale.fill_(2)
    with ScalingMeta.in_time_scaling_context(False):
        assert not meta.is_in_time_scaling()
        assert torch.tensor([1, -1e9], device=device).cast(qtype, meta).tolist() == [
            1,
            -largest / 2,
        ]
        assert torch.tensor([math.inf], device=device).cast(qtype, meta).has_inf_or_nan()
    assert meta.is_in_time_scaling()


def test_warm_up_lasts_for_one_window(device):
    meta, seen = ScalingMeta(E4M3, 2), []
    for _ in range(4):
        torch.zeros(1, device=device).cast(E4M3, meta)
        seen.append(meta.is_warmup())
    assert seen == [True, True, False, False]


def test_the_scaling_factor_is_the_largest_power_of_two_that_fits(device):
    amax = torch.tensor([448, 449, 3.5, 1e-9, 0, math.inf, math.nan], device=device)
    factors = ScalingMeta.compute_scaling_factor(amax, torch.full_like(amax, 7), 448.0, 1)
    assert factors.tolist() == [1 / 2, 1 / 4, 64, 2**37, 7, 7, 7]
    meta = ScalingMeta(E4M3, amax=amax[2:3])
    meta.reset_scaling_factor()
    assert (meta.scale, meta.scale_inv) == (128, 1)


@pytest.mark.parametrize("qtype", [E4M3, E5M2, FP16])
def test_type_cast_gives_bare_values_for_the_tensors_of_its_meta(device, qtype):
    x, scaled = torch.randn(5, device=device) * 99, torch.ones(5, device=device).cast(qtype)
    to = TypeCast.cast_to_fp16 if qtype is FP16 else TypeCast.cast_to_fp8
    scaled.value.copy_(to(x, scaled.meta))
    assert scaled.tolist() == x.cast(qtype).tolist()
    back = TypeCast.cast_from_fp8(scaled.value, scaled.meta, Dtypes.kfloat32)
    assert back.tolist() == scaled.tolist()


def test_model_state_is_a_live_view_of_all_layers(device):
    state = type(fp8.model_state)()
    model = nn.Sequential(fp8.FP8Linear(2, 2), fp8.FP8Linear(2, 2))
    early = model[1].scaling_metas["input"].amax
    state.register_scaling_metas(model)
    flat = state.flattened_scaling_metas
    model[1](torch.full((2,), 3.0, device=device))
    assert flat.keys() == {"input", "wgrad", "ograd"}
    assert (flat["input"]["amaxs"][:, 0].tolist(), early[0]) == ([0, 3], 3)
    assert flat["input"]["scales"].tolist() == [1, 128]
    early.data = torch.zeros_like(early)
    with pytest.raises(RuntimeError, match="locked"):
        model[1](torch.ones(2, device=device))


def test_misuse_is_explained(device):
    ones = torch.ones(2, device=device)
    with pytest.raises(TypeError, match=r"float32.*uint8"):
        ScalingTensor(ones, ScalingMeta(E4M3))
    with pytest.raises(TypeError, match=r"call \.cast"):
        ScalingTensor(ones)
    with pytest.raises(ValueError, match="2 values"):
        ScalingMeta(E4M3, scale_inv=ones)
    for spoil in (lambda t: t.resize_(0), lambda t: t.untyped_storage().resize_(0)):
        scaled = ones.cast(E4M3)
        spoil(scaled.meta.scale_inv)
        with pytest.raises(RuntimeError, match="no longer holds"):
            scaled.float()
