"""In CUDA mode a result has CUDA's strides. Under "ampdev" it keeps the CPU's."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.testing import assert_close

aten = torch.ops.aten

# Each takes images with their channels last, and on CUDA gives a contiguous result.
CONTIGUOUS_ON_CUDA = {
    "reflect": lambda x: F.pad(x, [1] * 4, "reflect"),
    "reflect, backward": lambda x: aten.reflection_pad2d_backward(x, x, [0] * 4),
    "replicate": lambda x: F.pad(x, [1] * 4, "replicate"),
    "replicate, out": lambda x: aten.replication_pad2d(x, [1] * 4, out=x.new_empty(0)),
    "replicate, backward": lambda x: aten.replication_pad2d_backward(x, x, [0] * 4),
    "pixel_shuffle": lambda x: F.pixel_shuffle(x, 2),
    "pixel_unshuffle": lambda x: F.pixel_unshuffle(x, 2),
    "group_norm": lambda x: F.group_norm(x, 2),
    "max_unpool2d": lambda x: F.max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2),
    "unique": lambda x: x.unique(dim=2),
    "svd": lambda x: torch.linalg.svd(x).Vh,
    "eig": lambda x: torch.linalg.eig(x).eigenvectors,
}


@pytest.mark.parametrize("name", CONTIGUOUS_ON_CUDA)
def test_a_result_has_the_strides_of_the_identity(device, name):
    op, x = CONTIGUOUS_ON_CUDA[name], torch.randn(2, 6, 6, 8).permute(0, 3, 1, 2)
    expected = op(x).contiguous() if device == "cuda" else op(x)
    assert_close(op(x.to(device)), expected, check_device=False, check_stride=True)


def test_an_out_of_the_right_size_keeps_its_strides(device):
    x, out = torch.randn(3, 3), torch.empty(3, 3, dtype=torch.complex64, device=device).T
    torch.linalg.eig(x.to(device), out=(out.new_empty(3), out))
    assert_close(out, torch.linalg.eig(x).eigenvectors, check_device=False, check_stride=True)


@pytest.mark.parametrize("name", ["fftn", "rfftn", "irfftn"])
def test_a_transform_has_the_strides_that_fake_tensors_expect(device, name):
    if device != "cuda":
        pytest.skip("FakeTensor follows cuFFT only for cuda")
    transform, x = getattr(torch.fft, name), torch.randn(3, 4, 5, 6)
    mode, moved = FakeTensorMode(), x.cuda()
    # For dimensions in another order, FakeTensor does not follow CUDA's source.
    for dims in itertools.chain(*(itertools.combinations(range(4), count) for count in (1, 2, 3))):
        actual = transform(moved, dim=dims)
        assert_close(actual.cpu(), transform(x, dim=dims))
        assert actual.stride() == transform(mode.from_tensor(moved), dim=dims).stride(), dims
