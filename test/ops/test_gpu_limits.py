"""Calls that a GPU stops at, for their size or for want of a deterministic kernel."""

import pytest
import torch
import torch.nn.functional as F
from support import refused_on_a_gpu


@pytest.fixture
def deterministic():
    # torch.use_deterministic_algorithms would import Inductor, which takes seconds.
    torch._C._set_deterministic_algorithms(True)
    yield
    torch._C._set_deterministic_algorithms(False)


def backward_of(op):
    return lambda x: op(x.requires_grad_()).sum().backward()


def smoothly(mode):
    return backward_of(lambda x: F.interpolate(x, 3, mode=mode, antialias=True))


NONDETERMINISTIC = {
    "max_pool3d_with_indices_backward": backward_of(lambda x: F.max_pool3d(x, 2)),
    "upsample_bilinear2d_aa_backward": smoothly("bilinear"),
    "upsample_bicubic2d_aa_backward": smoothly("bicubic"),
    "index_reduce": lambda x: x.index_reduce(0, x[:, 0, 0, 0].long(), x, "amax"),
    "scatter_reduce_cuda_kernel": lambda x: x.scatter(0, x.long(), x, reduce="multiply"),
}


@pytest.mark.filterwarnings("ignore:.*(is in beta|is deprecated)")
@pytest.mark.parametrize("kernel", NONDETERMINISTIC)
@pytest.mark.usefixtures("deterministic")
def test_an_op_without_a_deterministic_kernel_is_reported(device, kernel):
    with refused_on_a_gpu(f"{kernel}.* does not have a deterministic"):
        NONDETERMINISTIC[kernel](torch.ones(2, 2, 4, 4, device=device))


@pytest.mark.filterwarnings("error")
@pytest.mark.usefixtures("deterministic")
def test_reflection_padding_in_two_dimensions_is_deterministic(device):
    x = torch.ones(1, 1, 4, 4, device=device)
    backward_of(lambda x: F.pad(x, (1, 1, 1, 1), "reflect"))(x)
    assert x.grad.sum().item() == 36


GRIDS = {
    "samples": lambda new, n: F.fractional_max_pool2d(new(n, 1, 2, 2), 1, output_size=1),
    "channels": lambda new, n: backward_of(lambda x: F.pad(x, (1, 1), "reflect"))(new(n, 2)),
    "groups": lambda new, n: backward_of(lambda x: F.group_norm(x, n))(new(1, n, 2)),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("blocks", GRIDS)
def test_a_grid_is_at_most_65535_blocks_high(device, blocks):
    def new(*shape):
        return torch.ones(shape, device=device)

    GRIDS[blocks](new, 65_535)
    with refused_on_a_gpu(f"at most 65535 {blocks}, but got 65536", torch.AcceleratorError):
        GRIDS[blocks](new, 65_536)
    assert new(2).sum().item() == 2


@pytest.mark.filterwarnings("error")
def test_topk_takes_at_most_24_dimensions(device):
    torch.ones([1] * 24, device=device).topk(1)
    with refused_on_a_gpu("more than 25 dimensions"):
        torch.ones([1] * 25, device=device).topk(1)
