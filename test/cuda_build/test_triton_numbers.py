"""What Triton's ops give, against torch's CPU ops, float64 and an H100's recorded results."""

import math

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.libdevice import rsqrt

import torch_ampdev

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
INF, NAN = math.inf, math.nan


def assert_same(result, expected):
    torch.testing.assert_close(result.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@triton.jit
def map_kernel(inputs, out, function: tl.constexpr, SIZE: tl.constexpr):
    at = tl.arange(0, SIZE)
    results = function(*[tl.load(pointer + at) for pointer in inputs])
    for row in tl.static_range(len(results)):
        tl.store(out + row * SIZE + at, results[row])


@pytest.fixture
def apply(device):
    """Runs a function of blocks that returns `rows` blocks, and stores those as `dtype`."""

    def run(function, *inputs, rows=1, dtype=None):
        out = torch.empty(rows, len(inputs[0]), dtype=dtype or inputs[0].dtype, device=device)
        map_kernel[(1,)](tuple(x.to(device) for x in inputs), out, function, len(inputs[0]))
        return out.cpu().squeeze(0)

    return run


@triton.jit
def identity(x):
    return (x,)


def values_around_ties():
    """Each tie of each narrow format has these top bits."""
    bits = torch.randint(-(2**19), 2**19, (1024,), dtype=torch.int32) << 12
    bits[:512] = torch.randn(512).mul(30).view(torch.int32) & -(2**15)
    return (bits + torch.randint(-1, 2, (1024,), dtype=torch.int32)).view(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, E4M3, E5M2], ids=str)
def test_a_store_rounds_to_nearest_even_and_saturates_fp8(apply, dtype):
    x = values_around_ties()
    x[:8] = torch.tensor([INF, -INF, NAN, 465, 61440, 65520, 2**-10, 1e-39])
    limit = torch.finfo(dtype).max if dtype.itemsize == 1 else INF
    assert_same(apply(identity, x, dtype=dtype).float(), x.clamp(-limit, limit).to(dtype).float())


@pytest.mark.parametrize("dtype", [torch.bfloat16, E4M3, E5M2], ids=str)
def test_widening_is_exact(apply, dtype):
    x = torch.arange(256, dtype=torch.uint8).repeat(dtype.itemsize).view(dtype)
    assert_same(apply(identity, x, dtype=torch.float32), x.float())


def test_a_double_is_rounded_to_bf16_once(apply):
    x = torch.tensor([1 + 2**-8 + 2**-40, 1 + 2**-8], dtype=torch.float64)
    assert apply(identity, x, dtype=torch.bfloat16).tolist() == [1 + 2**-7, 1]


def test_rounding_toward_zero_cuts_bits(apply):
    @triton.jit
    def cut(x):
        return (x.to(tl.bfloat16, fp_downcast_rounding="rtz"),)

    x = torch.randn(64)
    assert_same(apply(cut, x), (x.view(torch.int32) & -(2**16)).view(torch.float32))


def test_a_float_becomes_an_integer_by_saturating(apply):
    x = torch.tensor([3e9, -3e9, NAN, -2.7])
    assert apply(identity, x, dtype=torch.int32).tolist() == [2**31 - 1, -(2**31), 0, -2]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_16_bit_arithmetic_rounds_each_result(apply, dtype):
    @triton.jit
    def arithmetic(x, y):
        lesser = tl.where(x < y, x, y)
        return x + y, x * y, -x, tl.abs(x), lesser, x * 0.375, tl.full(x.shape, 0.1, x.dtype)

    x, y = torch.randn(2, 64).to(dtype)
    rows = [x + y, x * y, -x, x.abs(), x.minimum(y), x * 0.375, torch.full_like(x, 0.1)]
    assert_same(apply(arithmetic, x, y, rows=7, dtype=torch.float32), torch.stack(rows).float())


def test_maximum_passes_over_nan_unless_told(apply):
    @triton.jit
    def maxima(x, y):
        return tl.maximum(x, y), tl.clamp(x, 0.0, 1.0), tl.maximum(x, y, tl.PropagateNan.ALL)

    result = apply(maxima, torch.tensor([NAN, 3]), torch.tensor([2.0, 1]), rows=3)
    assert_same(result, torch.tensor([[2, 3], [0, 1], [NAN, 3]]))


def test_integers_keep_their_signs_and_divide_as_in_c(apply):
    @triton.jit
    def integers(x):
        bits = x.to(tl.uint32)
        return x // 7, x % 7, x >> 3, bits >> 3, ~bits, tl.umulhi(bits, bits), libdevice.popc(x)

    def expected(x):
        bits, quotient = x % 2**32, math.trunc(x / 7)
        unsigned = [bits >> 3, 2**32 - 1 - bits, bits * bits >> 32, bits.bit_count()]
        return [quotient, x - 7 * quotient, x >> 3, *unsigned]

    x = torch.randint(-(2**31), 2**31, (32,), dtype=torch.int32)
    result = apply(integers, x, rows=7, dtype=torch.int64)
    assert result.T.tolist() == list(map(expected, x.tolist()))


LIBDEVICE = {
    **{name: getattr(math, name) for name in ["acos", "asinh", "atan", "erf", "erfc", "expm1"]},
    **{name: getattr(math, name) for name in ["lgamma", "log10", "log1p", "sinh", "tan", "tanh"]},
    "cospi": lambda x: math.cos(math.pi * x),
    "erfcx": lambda x: math.exp(x * x) * math.erfc(x),
    "fast_expf": math.exp,
    "logb": lambda x: math.floor(math.log2(x)),
    "normcdf": lambda x: (1 + math.erf(x / math.sqrt(2))) / 2,
    "rcbrt": lambda x: x ** (-1 / 3),
    "round": lambda x: math.floor(x + 0.5),
    "sqrt_rn": math.sqrt,
    "tgamma": math.gamma,
}


@triton.constexpr_function
def name_of(index):
    return list(LIBDEVICE)[index]


def test_libdevice_gives_the_functions_of_math(device):
    @triton.jit
    def kernel(x, out, COUNT: tl.constexpr):
        for i in tl.static_range(COUNT):
            tl.store(out + i, getattr(libdevice, name_of(i))(tl.load(x)))

    out = torch.empty(len(LIBDEVICE), device=device)
    for x in (0.0625, 0.5, 0.8125):
        kernel[(1,)](torch.tensor(x, device=device), out, len(LIBDEVICE))
        expected = {name: function(x) for name, function in LIBDEVICE.items()}
        assert dict(zip(LIBDEVICE, out.tolist(), strict=True)) == pytest.approx(expected, 1e-6)


def test_libdevice_takes_several_operands_and_an_imported_name(apply):
    @triton.jit
    def calls(x, y):
        bits = libdevice.int_as_float(libdevice.float_as_int(y) ^ -(2**31))
        return libdevice.pow(x, y), libdevice.atan2(y, x), rsqrt(x), libdevice.float2int_ru(y), bits

    x, y = torch.rand(16) + 0.5, torch.randn(16)
    expected = torch.stack([x**y, y.atan2(x), x.rsqrt(), y.ceil(), -y])
    torch.testing.assert_close(apply(calls, x, y, rows=5), expected)


@triton.jit
def dot_kernel(a, b, out, PRECISION: tl.constexpr = None):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)
    tl.store(out + at, tl.dot(tl.load(a + at), tl.load(b + at), input_precision=PRECISION))


def product(device, a, b, *precision):
    out = torch.empty(32, 32, device=device)
    dot_kernel[(1,)](a.to(device), b.to(device), out, *precision)
    return out.cpu().double()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, E4M3, E5M2, torch.int8], ids=str)
def test_dot_sums_narrow_operands_in_32_bits(device, dtype):
    a, b = torch.randn(2, 32, 32).mul(20).to(dtype)
    torch.testing.assert_close(product(device, a, b), a.double() @ b.double(), rtol=0, atol=1e-2)


@pytest.mark.parametrize(
    ("card", "precision", "expected"),
    [("h100", None, 1), ("h100", "ieee", 1 + 0.9375 * 2**-10), ("t4", None, 1 + 0.9375 * 2**-10)],
)
def test_dot_cuts_fp32_to_tf32_on_cards_that_have_it(device, card, precision, expected):
    with torch_ampdev.ampdev.use_model(card):
        result = product(device, torch.eye(32) * (1 + 0.9375 * 2**-10), torch.eye(32), precision)
    assert_same(result, torch.eye(32).double() * expected)


def test_dot_scaled_scales_each_group_of_32(device):
    @triton.jit
    def kernel(a, scales, b, out):
        rows, inner = tl.arange(0, 32)[:, None], tl.arange(0, 64)
        left = tl.load(a + rows * 32 + tl.arange(0, 32))
        scale = tl.load(scales + rows * 2 + tl.arange(0, 2))
        right = tl.load(b + inner[:, None] * 32 + tl.arange(0, 32))
        result = tl.dot_scaled(left, scale, "e2m1", right, None, "bf16")
        tl.store(out + rows * 32 + tl.arange(0, 32), result)

    codes, exponents = torch.randint(0, 16, (32, 64)), torch.randint(-2, 3, (32, 2))
    a = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[codes % 8] * (1 - 2 * (codes // 8))
    b = torch.randint(-9, 9, (64, 32)).bfloat16()
    packed, out = codes[:, ::2] + 16 * codes[:, 1::2], torch.empty(32, 32, device=device)
    kernel[(1,)](packed.byte().to(device), (exponents + 127).byte().to(device), b.to(device), out)
    assert_same(out, a * 2.0 ** exponents.repeat_interleave(32, 1) @ b.float())


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
def test_atomic_add_rounds_each_sum_and_may_overflow(device, dtype):
    @triton.jit
    def kernel(totals, amounts, before):
        at = tl.arange(0, 8)
        tl.store(before + at, tl.atomic_add(totals + at % 2, tl.load(amounts + at), at < 7), at < 7)

    amounts = torch.tensor([2048, 6e4, 1, 6e4, 1, 1e-7, 3, 5]).to(dtype)
    totals, before = torch.zeros(2, dtype=dtype), torch.zeros_like(amounts)
    on_device = [x.to(device) for x in (totals, amounts, before)]
    kernel[(1,)](*on_device)
    for i in range(7):
        before[i] = totals[i % 2]
        totals[i % 2] += amounts[i]
    assert_same(on_device[0], totals)
    assert_same(on_device[2], before)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.int32], ids=str)
def test_reductions_scans_and_sorts_match_torch(apply, dtype):
    @triton.jit
    def reductions(x):
        columns = tl.broadcast_to(tl.sum(x.reshape(4, 8), 0, keep_dims=True), 4, 8).reshape(32)
        scans = x.cumsum(0), tl.cumsum(x, 0, reverse=True)
        return (x.sum(), tl.max(x), tl.argmin(x, 0), columns, tl.sort(x)) + scans  # noqa: RUF005

    x = torch.randint(-7, 8, (32,))
    rows = [x.sum(), x.max(), x.argmin(), x.view(4, 8).sum(0).repeat(4), x.sort().values]
    rows += [x.cumsum(0), x.flip(0).cumsum(0).flip(0)]
    expected = torch.stack(torch.broadcast_tensors(*rows))
    assert_same(apply(reductions, x.to(dtype), rows=7, dtype=torch.int64), expected)


@triton.jit
def compose(slope, offset, next_slope, next_offset):
    return slope * next_slope, offset * next_slope + next_offset


@triton.jit
def last_positive(a, b):
    if b > 0:
        return b
    return a


def test_a_programs_own_function_is_combined_in_order_and_may_branch(apply):
    @triton.jit
    def own(x, y):
        _, recurrence = tl.associative_scan((x, y), 0, compose)
        filled = tl.associative_scan(y, 0, last_positive)
        return recurrence, filled, tl.map_elementwise(last_positive, x, y)

    x, y = torch.randn(2, 16)
    state, recurrence, filled = 0, [], [y[0]]
    for slope, offset in zip(x, y, strict=True):
        recurrence.append(state := state * slope + offset)
        filled.append(offset if offset > 0 else filled[-1])
    expected = torch.stack([torch.stack(recurrence), torch.stack(filled[1:]), y.where(y > 0, x)])
    torch.testing.assert_close(apply(own, x, y, rows=3), expected)


def test_a_histogram_drops_what_is_out_of_range(apply):
    @triton.jit
    def count(x):
        return (tl.histogram(x, 32),)

    x = torch.arange(2, 34, dtype=torch.int32)
    assert apply(count, x).tolist() == [0, 0] + [1] * 30
