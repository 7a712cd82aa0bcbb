import pytest
import torch

FP8 = [torch.float8_e4m3fn, torch.float8_e5m2]
WIDE = [torch.float32, torch.float16, torch.bfloat16]


def every_value(dtype):
    if dtype.itemsize == 1:
        return torch.arange(256, dtype=torch.uint8).view(dtype)
    return torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)


def assert_has_the_cpus_bits(source, dtype, device):
    cast, expected = source.to(device).to(dtype).cpu(), source.to(dtype)
    assert cast.stride() == expected.stride()
    is_nan = expected.float().isnan()
    assert torch.equal(cast.float().isnan(), is_nan)
    bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[dtype.itemsize]
    # Which NaN a wider format gets differs between torch's own builds.
    compared = torch.ones_like(is_nan) if dtype in FP8 and source.dtype not in FP8 else ~is_nan
    assert torch.equal(cast.view(bits)[compared], expected.view(bits)[compared])


@pytest.mark.parametrize("source", FP8, ids=str)
def test_every_fp8_value_widens_exactly(device, isa, source):
    for target in WIDE + FP8:
        assert_has_the_cpus_bits(every_value(source), target, device)


@pytest.mark.parametrize("target", FP8, ids=str)
@pytest.mark.parametrize("source", WIDE[1:], ids=str)
def test_every_16_bit_value_narrows_as_on_the_cpu(device, isa, source, target):
    values = every_value(source)
    if source == torch.float16:  # A GPU drops the sign of its NaNs.
        nans = values[values.isnan()].to(device)
        for layout in (nans, nans[::3], nans[:3]):
            assert (layout.to(target).view(torch.uint8) == 0x7F).all()
        # The host converts what it sends.
        sent = nans.cpu().to(device, target).cpu()
        assert torch.equal(sent.view(torch.uint8), nans.cpu().to(target).view(torch.uint8))
        values = values[~values.isnan()]
    assert_has_the_cpus_bits(values, target, device)


@pytest.mark.parametrize("target", FP8, ids=str)
def test_fp32_is_rounded_once(device, isa, target):
    coarse = every_value(torch.bfloat16).float()  # It holds every tie.
    near = [coarse.nextafter(torch.tensor(end)) for end in (-torch.inf, torch.inf)]
    anything = torch.randint(-(2**31), 2**31, (100_003,)).int().view(torch.float32)
    assert_has_the_cpus_bits(torch.cat([coarse, *near, anything]), target, device)


def test_short_and_unaligned_casts_touch_nothing_else(device, isa):
    source = torch.rand(40) + 1
    for count in range(38):
        target = torch.zeros(40, dtype=FP8[0], device=device)
        target[1 : count + 1] = source.to(device)[1 : count + 1]
        expected = torch.zeros(40)
        expected[1 : count + 1] = source[1 : count + 1].to(FP8[0]).float()
        assert torch.equal(target.float().cpu(), expected)
    assert_has_the_cpus_bits(torch.randn(3, 4, 5).permute(2, 0, 1), FP8[1], device)
