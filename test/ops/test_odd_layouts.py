"""Layouts that ATen's CPU kernels misread, against the stock CPU path on contiguous float64."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

aten = torch.ops.aten
TOLERANCE = {torch.float32: 1e-4, torch.float16: 1e-2}


def one_image(x):
    return x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1)[None]


def one_volume(x):
    return x[0].permute(1, 2, 3, 0).contiguous().permute(3, 0, 1, 2)[None]


def gapped(x):
    return torch.stack([x, -x], -1)[..., 0]


def expanded(x):
    return x[..., :1].expand(x.shape)


def as_it_is(x):
    return x


def channels_last(x):
    return x.contiguous(memory_format=torch.channels_last)


def pool_volume(x):
    return F.max_pool3d(x, 2, stride=1)


def batch_norm(x):
    return F.batch_norm(x, None, None, training=True)


def running_norm(x, weight, mean, variance):
    return F.batch_norm(x, mean.detach(), variance.detach(), weight, weight)


def group_norm(x, weight):
    return aten.native_group_norm(x, weight, weight, 2, 6, 5, 3, 1e-5)[0]


def index_product(x, source):
    index = torch.tensor([0, 2, 2], device=x.device)
    return x.detach().index_reduce(0, index, source.detach(), "prod")


def segment_sums(x):
    offsets = torch.tensor([[0, 1]] * 4, device=x.device)
    return torch.segment_reduce(x, "sum", offsets=offsets, axis=1)


def last_with_odd_batch(stride):
    def lay_out(x):
        x = x.contiguous(memory_format=torch.channels_last)
        return x.as_strided(x.shape, (stride, 1, *x.stride()[2:]))

    return lay_out


IMAGE, VOLUME = (1, 3, 4, 5), (1, 3, 4, 5, 2)
# The function, each input's shape and layout, and the layout of the result's gradient.
CASES = {
    "batch norm of a permuted image": (batch_norm, [(IMAGE, one_image)], as_it_is),
    "batch norm of a permuted volume": (batch_norm, [(VOLUME, one_volume)], as_it_is),
    "batch norm with a permuted gradient": (batch_norm, [(IMAGE, as_it_is)], one_image),
    "instance norm with a permuted gradient": (F.instance_norm, [(IMAGE, as_it_is)], one_image),
    "batch norm with gapped vectors": (
        running_norm,
        [(IMAGE, one_image), *[((3,), gapped)] * 3],
        as_it_is,
    ),
    "group norm with a gapped weight": (
        group_norm,
        [((2, 6, 5), as_it_is), ((6,), gapped)],
        as_it_is,
    ),
    "max pool of one permuted volume": (pool_volume, [((2, 3, 4, 5), channels_last)], as_it_is),
    "max pool with a permuted gradient": (pool_volume, [((2, 3, 4, 5), as_it_is)], channels_last),
    "median": (lambda x: x.detach().median(1).values, [((4, 5), expanded)], as_it_is),
    "nanmedian": (lambda x: x.detach().nanmedian(1).values, [((4, 5), expanded)], as_it_is),
    "product of expanded rows": (index_product, [((4, 5), as_it_is), ((3, 5), expanded)], as_it_is),
    "product of rows of one": (index_product, [((4, 1), as_it_is), ((3, 1), as_it_is)], as_it_is),
    "segments of one value": (
        segment_sums,
        [((4, 1), lambda x: x.as_strided((4, 1), (1, 0)))],
        as_it_is,
    ),
    "transposed convolution of one channel": (
        F.conv_transpose2d,
        [((1, 1, 4, 3), last_with_odd_batch(12)), ((1, 2, 3, 4), last_with_odd_batch(0))],
        as_it_is,
    ),
}


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("dtype", TOLERANCE, ids=str)
@pytest.mark.parametrize("case", CASES)
def test_the_layout_changes_no_value(device, case, dtype):
    function, described, lay_gradient = CASES[case]
    views = [lay_out((torch.rand(shape) + 0.5).to(device, dtype)) for shape, lay_out in described]
    copies = [view.cpu().double().clone(memory_format=torch.contiguous_format) for view in views]
    actual = [function(*(view.requires_grad_() for view in views))]
    expected = [function(*(copy.requires_grad_() for copy in copies))]
    if expected[0].requires_grad:
        upstream = torch.randn(expected[0].shape).to(dtype)
        actual += torch.autograd.grad(actual, views[:2], lay_gradient(upstream.to(device)))
        expected += torch.autograd.grad(expected, copies[:2], upstream.double())
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got.cpu().double(), wanted, rtol=TOLERANCE[dtype], atol=TOLERANCE[dtype])


def test_rrelu_saves_its_slopes_in_transposed_noise(device):
    x, noise = -torch.rand(4, 5, device=device), torch.zeros(5, 4, device=device).T
    assert_close(aten.rrelu_with_noise(x, noise, training=True), x * noise)


WITH_OUT = {
    "softmax": lambda x, out: aten._softmax(x, 1, False, out=out),
    "softmax's gradient": lambda x, out: aten._softmax_backward_data(
        x, x, 1, x.dtype, grad_input=out
    ),
    "pooling": lambda x, out: aten.avg_pool3d(x, [1] * 3, out=out),
    "padding's gradient": lambda x, out: aten.reflection_pad2d_backward(
        x, x, [0] * 4, grad_input=out
    ),
}


@pytest.mark.parametrize("case", WITH_OUT)
def test_a_permuted_out_gets_its_values_in_place(device, case):
    x, out = torch.rand(2, 3, 4, 5), torch.empty(5, 4, 3, 2, device=device).permute(3, 2, 1, 0)
    WITH_OUT[case](x.to(device), out)
    assert_close(out.cpu(), WITH_OUT[case](x, torch.empty_like(x)))
