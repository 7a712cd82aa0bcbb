"""The dtypes that CUDA's kernels take, where they are not the CPU's."""

import pytest
import torch
import torch.nn.functional as F
from support import refused_on_a_gpu
from torch.testing import assert_close


def backward_of_bags(x, **options):
    F.embedding_bag(torch.zeros_like(x, dtype=torch.long), x, **options).sum().backward()


NEWLY_REFUSED = {
    "scatter by a product": (
        torch.complex64,
        lambda x, index: x.scatter_(0, index, 2, reduce="multiply"),
    ),
    "scatter_reduce": (
        torch.complex128,
        lambda x, index: x.scatter_reduce_(0, index, x.clone(), "mean"),
    ),
    "index_reduce": (torch.bool, lambda x, index: x.index_reduce_(0, index[0], x.clone(), "prod")),
    "embedding's max_norm": (torch.complex64, lambda x, index: F.embedding(index, x, max_norm=1)),
    "the maximum of bags": (
        torch.bfloat16,
        lambda x, _: backward_of_bags(x.requires_grad_(), mode="max"),
    ),
    "the weights of bags": (
        torch.bfloat16,
        lambda x, _: backward_of_bags(x.requires_grad_(), mode="sum", per_sample_weights=x),
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", NEWLY_REFUSED)
def test_a_missing_kernel_is_only_a_hazard_under_ampdev(device, name):
    dtype, call = NEWLY_REFUSED[name]
    x = torch.ones(2, 2, dtype=dtype, device=device)
    with refused_on_a_gpu("not implemented for", NotImplementedError):
        call(x, torch.zeros(2, 2, dtype=torch.long, device=device))


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.complex64], ids=str)
def test_an_empty_batch_may_have_any_dtype(device, dtype):
    x = torch.empty(0, 2, 4, 4, 4, dtype=dtype, device=device)
    for op in (
        lambda x: F.avg_pool2d(x[:, 0], 2),
        lambda x: F.avg_pool3d(x, 2),
        lambda x: F.adaptive_avg_pool3d(x, 3),
        lambda x: F.layer_norm(x, [4], x.new_ones(4)),
        lambda x: F.rms_norm(x, [4]),
    ):
        assert_close(op(x).cpu(), op(torch.empty(x.shape)).to(dtype))


@pytest.mark.parametrize("dim", [None, 1, (0, 1)], ids=str)
def test_nansum_skips_a_complex_number_with_a_nan_in_either_part(device, dim):
    x = torch.tensor([[1 + 2j, complex(torch.nan, 1)], [complex(1, torch.nan), 3j]], device=device)
    expected = torch.tensor([[1 + 2j, 0], [0, 3j]]).sum(dim)
    assert_close(x.nansum(dim).cpu(), expected)
    assert_close(torch.nansum(x, dim, out=x.new_empty(0)).cpu(), expected)


@pytest.mark.parametrize("median", [torch.median, torch.nanmedian])
def test_the_median_of_bools_is_that_of_their_numbers(device, median):
    for ones in range(5):
        x = torch.randperm(4) < ones
        assert_close(median(x.to(device)).cpu(), median(x.long()).bool())
