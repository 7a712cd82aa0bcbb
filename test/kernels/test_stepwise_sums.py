import pytest
import torch
import torch.nn.functional as F
from conformance.references import log_add_exp, sample_as_cuda, sklansky
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

SCANS = [
    (torch.cumsum, torch.add),
    (torch.cumprod, torch.mul),
    (torch.logcumsumexp, log_add_exp),
]


@pytest.mark.parametrize(("scan", "combine"), SCANS, ids=["sum", "product", "log"])
@pytest.mark.parametrize(
    ("rows", "length", "chunk"), [(1, 333, 333), (3, 5, 64), (256, 1001, 64), (600, 70, 32)]
)
def test_a_scan_along_rows_is_a_chain_of_trees(
    device, isa, dtype, scan, combine, rows, length, chunk
):
    x = torch.randn(rows, length).div(50).add(1).to(dtype)
    parts = []
    for part in x.clone().split(chunk, 1):
        if parts:
            part[:, 0] = combine(part[:, 0], parts[-1][:, -1])
        parts.append(sklansky(part, combine))
    assert torch.equal(scan(x.to(device), 1).cpu(), torch.cat(parts, 1))


@pytest.mark.parametrize(("scan", "combine"), SCANS, ids=["sum", "product", "log"])
@pytest.mark.parametrize("width", [3, 16, 37])
def test_a_scan_down_columns_takes_one_step_at_a_time(device, isa, dtype, scan, combine, width):
    x = torch.randn(2, 50, width).div(50).add(1).to(dtype)
    expected = x.clone()
    for step in range(1, 50):
        expected[:, step] = combine(expected[:, step - 1], x[:, step])
    assert torch.equal(scan(x.to(device), 1).cpu(), expected)


def test_scatter_add_rounds_after_each_value(device, isa, dtype):
    values, index = torch.randn(40, 9).to(dtype), torch.randint(3, (40, 9))
    expected = torch.zeros(3, 9, dtype=dtype)
    for row, slots in zip(values, index, strict=True):
        expected[slots, torch.arange(9)] += row
    sums = torch.zeros_like(expected, device=device)
    assert torch.equal(sums.scatter_add(0, index.to(device), values.to(device)).cpu(), expected)


@pytest.mark.parametrize("reduce", ["sum", "max"])
def test_segments_are_reduced_as_on_the_cpu(device, dtype, reduce):
    data, lengths = torch.randn(90, 21).to(dtype), torch.tensor([40, 0, 49, 1])
    actual = torch.segment_reduce(data.to(device), reduce, lengths=lengths.to(device))
    assert torch.equal(actual.cpu(), torch.segment_reduce(data, reduce, lengths=lengths))
    with pytest.raises(RuntimeError, match="sum to"):
        torch.segment_reduce(data.to(device), reduce, lengths=lengths.to(device) + 1)


def sampling_gradients(images, grid, upstream, padding, aligns, mode="bilinear", op=F.grid_sample):
    leaves = images.requires_grad_(), grid.requires_grad_()
    sampled = op(*leaves, mode, padding, aligns)
    return [gradient.cpu().double() for gradient in torch.autograd.grad(sampled, leaves, upstream)]


@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_backward_is_exact_where_16_bits_are(device, isa, dtype, padding, aligns):
    images = torch.randint(-2, 3, (2, 3, 2 + aligns, 4 + aligns))
    # Odd eighths keep clear of the edges, where the slope has two values.
    grid = torch.randint(-8, 8, (2, 3, 7, 2)) / 4 + 0.125
    upstream = torch.randint(-1, 2, (2, 3, 3, 7))
    tensors = images, grid, upstream
    actual = sampling_gradients(*(t.to(device, dtype) for t in tensors), padding, aligns)
    expected = sampling_gradients(*(t.double() for t in tensors), padding, aligns)
    assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("aligns", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "axes"), [("bicubic", 2), ("bilinear", 3), ("nearest", 3)])
def test_other_samplings_follow_cudas_formulas(device, isa, dtype, padding, aligns, mode, axes):
    points = (2, 3, 3)[-axes:]
    images = torch.randn(2, 2, *(size + aligns for size in (2, 2, 4)[-axes:]))
    grid = torch.randint(-8, 8, (2, *points, axes)) / 4 + 0.125
    tensors = [t.to(dtype) for t in (images, grid, torch.randn(2, 2, *points))]
    actual = sampling_gradients(*(t.to(device) for t in tensors), padding, aligns, mode)
    expected = sampling_gradients(*tensors, padding, aligns, mode, sample_as_cuda)
    for ours, exact in zip(actual, expected, strict=True):
        assert (ours - exact).abs().max() <= 4 * torch.finfo(dtype).eps * exact.abs().max()


def test_grid_sample_backward_ignores_points_at_no_place(device, isa, dtype):
    grid = torch.tensor([torch.nan, torch.inf, -60000, 0]).repeat_interleave(2).view(1, 1, 4, 2)
    tensors = torch.ones(1, 1, 3, 3), grid, torch.ones(1, 1, 1, 4)
    of_images, of_grid = sampling_gradients(*(t.to(device, dtype) for t in tensors), "zeros", True)
    assert of_images.flatten().tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]
    assert not of_grid.any()
    moved = (t.to(device, dtype) for t in tensors)
    assert sampling_gradients(*moved, "zeros", True, "bicubic")[1][0, 0, :2].isnan().all()
