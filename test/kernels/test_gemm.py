import random

import pytest
import torch
from support import thread_count

from torch_ampdev import ampdev

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

SIZES = [1, 2, 3, 4, 5, 7, 8, 13, 15, 16, 17, 31, 33, 64, 65, 127, 130, 257]


def in_random_layout(rng, shape, dtype, device):
    """Row- or column-major, with or without gaps, and never aligned."""
    flip, step = rng.random() < 0.5, rng.choice([1, 1, 2])
    *batch, rows, columns = (*shape[:-2], shape[-1], shape[-2]) if flip else shape
    memory = torch.randn(*batch, rows, columns * step + 1).to(dtype).to(device)
    view = memory[..., 1::step]
    return view.mT if flip else view


def assert_rounded_once(result, a, b, addend=0.0, alpha=1.0):
    """Within half a unit of the last place of the exact result, plus what fp32 sums can lose."""
    a, b = a.cpu().double(), b.cpu().double()
    exact = alpha * (a @ b) + addend
    magnitude = abs(alpha) * (a.abs() @ b.abs()) + abs(addend)
    info = torch.finfo(result.dtype)
    bound = exact.abs().clamp(min=info.tiny) * info.eps / 2 + magnitude * 2**-21
    assert result.shape == exact.shape
    assert ((result.cpu().double() - exact).abs() <= bound).all()


def test_random_shapes_and_layouts(device, isa, dtype):
    rng = random.Random(0)
    for _ in range(120):
        m, n, k = rng.choices(SIZES, k=3)
        batch = rng.choice([(), (), (3,)])
        a = in_random_layout(rng, (*batch, m, k), dtype, device)
        b = in_random_layout(rng, (*batch, k, n), dtype, device)
        assert_rounded_once((torch.bmm if batch else torch.mm)(a, b), a, b)

        addend = in_random_layout(rng, rng.choice([(m, n), (1, n), (m, 1)]), dtype, device)
        out = in_random_layout(rng, (*batch, m, n), dtype, device)
        (torch.baddbmm if batch else torch.addmm)(addend, a, b, beta=-0.5, alpha=3, out=out)
        assert_rounded_once(out, a, b, -0.5 * addend.cpu().double(), alpha=3)


@pytest.mark.parametrize(("m", "n", "k"), [(600, 1100, 70), (40, 50, 3000), (1, 2000, 600)])
def test_products_of_several_blocks(device, isa, dtype, m, n, k):
    a = torch.randn(m, k, device=device).to(dtype)
    b = torch.randn(n, k, device=device).to(dtype).T
    assert_rounded_once(a @ b, a, b)


def test_few_rows_against_a_large_matrix(device, isa, dtype):
    rng = random.Random(0)
    for m in [1, 2, 3, 4, 5, 8, 9, 17, 32, 41, 128]:
        n, k = rng.choice([(2309, 257), (530, 1003), (515, 4200)])
        a = in_random_layout(rng, (m, k), dtype, device)
        memory = torch.randn(n * k + 1, device=device).to(dtype)[1:]
        addend = in_random_layout(rng, rng.choice([(m, n), (1, n), (m, 1)]), dtype, device)
        for b in (memory.view(k, n), memory.view(n, k).T):
            out = in_random_layout(rng, (m, n), dtype, device)
            operands = (addend, a, b) if rng.random() < 0.5 else (addend.T, b.T, a.T)
            torch.addmm(*operands, beta=-0.5, alpha=3, out=out if operands[1] is a else out.T)
            assert_rounded_once(out, a, b, -0.5 * addend.cpu().double(), alpha=3)


def test_a_long_batch_of_tiny_products(device, dtype):
    rng = random.Random(0)
    a, b, addend = (in_random_layout(rng, (70, 4, 4), dtype, device) for _ in range(3))
    assert_rounded_once(a @ b, a, b)
    result = torch.baddbmm(addend, a, b, beta=-0.5, alpha=3)
    assert_rounded_once(result, a, b, -0.5 * addend.cpu().double(), alpha=3)
    assert torch.equal(torch.baddbmm(addend * torch.nan, a, b, beta=0), a @ b)


@pytest.mark.parametrize(("m", "n", "k"), [(300, 300, 300), (1, 1500, 700), (19, 1500, 700)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_thread_count_does_not_change_the_bits(device, isa, dtype, m, n, k, is_transposed):
    a, b = torch.randn(m, k, device=device).to(dtype), torch.randn(k, n, device=device).to(dtype)
    b = b.T.contiguous().T if is_transposed else b
    results = []
    for count in (1, 3):
        with thread_count(count), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
            results.append(a @ b)
    assert torch.equal(*results)


def test_threads_that_help_each_other_compute_each_value_once(device, isa, dtype):
    """With more threads than cores, some fall behind and get help. A value that was computed twice
    would have the addend twice."""
    rng = random.Random(0)
    for _ in range(12):
        m, n, k = rng.choice([150, 700]), rng.choice([140, 530, 1100]), rng.choice([33, 200, 900])
        a, b = (in_random_layout(rng, shape, dtype, device) for shape in ((m, k), (k, n)))
        a[rng.randrange(m)] *= 2.0**-130  # In bf16, subnormals take a kernel of their own.
        addend = torch.randn(m, n, device=device).to(dtype)
        results = []
        for count in (1, 2, 5, 7):
            with thread_count(count), torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                results += [addend.clone().addmm_(a, b), a @ b]
        assert all(map(torch.equal, results, results[:2] * 4))


def test_nothing_is_written_outside_the_output(device, isa, dtype):
    a, b = torch.ones(13, 9, device=device).to(dtype), torch.ones(9, 35, device=device).to(dtype)
    frame = torch.zeros(15, 37, dtype=dtype, device=device)
    torch.mm(a, b, out=frame[1:-1, 1:-1])
    assert (frame.count_nonzero(), frame.max()) == (13 * 35, 9)


def test_sums_stay_in_fp32_and_only_the_result_overflows(device, isa, dtype):
    big = torch.finfo(dtype).max if dtype == torch.half else 2.0**100
    a = torch.tensor([[big, big, -big]], dtype=dtype, device=device).repeat(9, 1)
    b = torch.tensor([[1, 1], [1, 1], [1, 0]], dtype=dtype, device=device).repeat(1, 9)
    expected = torch.tensor([big, 2 * big]).to(dtype).repeat(9, 9)
    assert torch.equal((a @ b).cpu(), expected)


@pytest.mark.parametrize(("m", "n", "k"), [(19, 19, 19), (3, 1900, 299), (19, 1900, 299)])
def test_an_inf_spoils_only_its_own_row_or_column(device, isa, dtype, m, n, k):
    a = torch.ones(m, k, dtype=dtype, device=device)
    a[-1, -1] = torch.inf
    expected = torch.full((m, n), k, dtype=dtype)
    expected[-1] = expected[:, 1] = torch.inf
    for b in (a.new_ones(k, n), a.new_ones(n, k).T):
        b[-1, 1] = torch.inf
        assert torch.equal((a @ b).cpu(), expected)


def test_a_beta_of_zero_ignores_nan(device, dtype):
    a = torch.ones(5, 5, dtype=dtype, device=device)
    assert torch.full_like(a, torch.nan).addmm_(a, a, beta=0).eq(5).all()


@pytest.mark.parametrize(("m", "n", "k"), [(0, 3, 3), (3, 0, 3), (3, 3, 0)])
def test_empty_products(device, dtype, m, n, k):
    a, b, c = (torch.ones(s, dtype=dtype, device=device) for s in ((m, k), (k, n), (m, n)))
    assert torch.equal(a @ b, c * k)
    assert torch.equal(torch.addmm(c, a, b, beta=2), c * (k + 2))


def test_an_output_may_be_an_input(device, dtype):
    a = torch.randn(40, 40, device=device).to(dtype)
    before = a.clone()
    assert_rounded_once(a.addmm_(a, a), before, before, before.cpu().double())


@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a @ b,
        lambda a, b: torch.mm(a, b, out=a.new_empty(0)),
        lambda a, b: a.new_zeros(9, 9).addmm_(a, b),
        lambda a, b: a.new_zeros(1, 9, 9).baddbmm_(a[None], b[None])[0],
        lambda a, b: torch.addbmm(a.new_zeros(9), a[None], b[None]),
        lambda a, b: a.new_zeros(9, 9).addbmm_(a[None], b[None]),
        lambda a, b: torch.nn.functional.linear(a, b.T, a.new_zeros(9)),
    ],
)
def test_every_overload_reaches_the_same_kernel(device, dtype, product):
    a, b = (
        torch.randn(9, 4000, device=device).to(dtype),
        torch.randn(4000, 9, device=device).to(dtype),
    )
    assert torch.equal(product(a, b), torch.mm(a, b))


def test_only_the_result_takes_device_memory(device, dtype):
    a = torch.ones(256, 256, dtype=dtype, device=device)
    ampdev.reset_peak_memory_stats()
    before = ampdev.memory_allocated()
    a @ a
    assert ampdev.max_memory_allocated() - before == a.nbytes


@pytest.mark.parametrize(
    ("product", "message"),
    [
        (lambda a: a @ a, "cannot be multiplied"),
        (lambda a: torch.mm(a, a, out=a.new_empty(0)), "cannot be multiplied"),
        (lambda a: a @ a.T.float(), "same dtype"),
        (lambda a: torch.addmm(a, a, a.T), "expanded size"),
        (lambda a: a.new_zeros(1, 2).addmm_(a, a.T), "Bad in-place call"),
        (lambda a: torch.bmm(a[None], a.T.expand(2, 3, 2)), "Expected size"),
    ],
)
def test_bad_arguments_raise(device, dtype, product, message):
    with pytest.raises(RuntimeError, match=message):
        product(torch.ones(2, 3, dtype=dtype, device=device))


@pytest.mark.parametrize("is_transposed", [False, True])
def test_subnormals_are_not_flushed(device, isa, dtype, is_transposed):
    """The CPU's bf16 instructions take them as zero, and a GPU's do not."""
    tiny = torch.finfo(dtype).tiny
    # Subnormal factors, subnormal products, and normal products whose sum is subnormal.
    for left, right in [([tiny / 4], [64]), ([tiny * 4], [1 / 16]), ([tiny * 1.5, -tiny], [1, 1])]:
        for k in (2, 37, 600):
            a, b = torch.zeros(50, k, dtype=dtype), torch.zeros(k, 70, dtype=dtype)
            a[:25, 0], b[0, 35:] = 1, 1
            a[-1, -len(left) :], b[-len(right) :, 3] = torch.tensor(left), torch.tensor(right)
            if is_transposed:
                a, b = b.T, a.T
            expected = (a.double() @ b.double()).to(dtype)
            with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
                assert torch.equal((a.to(device) @ b.to(device)).cpu(), expected)


def test_a_tiny_value_changes_no_other_row(device, isa, dtype):
    a, b = torch.randn(40, 700).to(device, dtype), torch.randn(700, 50).to(device, dtype)
    before = torch.mm(a, b, out_dtype=torch.float32)
    a[0, ::100] = torch.finfo(dtype).tiny / 2
    assert torch.equal(torch.mm(a, b, out_dtype=torch.float32)[1:], before[1:])
