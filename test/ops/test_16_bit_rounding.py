import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)

OPS = {
    "adaptive_avg_pool3d": lambda x: F.adaptive_avg_pool3d(x, 3),
    "adaptive_avg_pool2d": lambda x: F.adaptive_avg_pool2d(x, 4),
    "adaptive_max_pool3d": lambda x: F.adaptive_max_pool3d(x, 3, return_indices=True),
    "addmv": lambda x: torch.addmv(x[0, 0, 0], x[0, 1], x[1, 0, 0], beta=0.5, alpha=3),
    "all": lambda x: x.round().all(1),
    "arange": lambda x: torch.arange(0, 9, 0.01, dtype=x.dtype, device=x.device),
    "argmax": lambda x: x.argmax(1),
    "binary_cross_entropy": lambda x: F.binary_cross_entropy(x, x.flip(0)),
    "count_nonzero": lambda x: x.round().count_nonzero(1),
    "cummax": lambda x: x.cummax(1),
    "erfc": torch.erfc,
    "erfinv": torch.erfinv,
    "flip": lambda x: x.flip(1, 3),
    "floor_divide": lambda x: x * 64 // x.flip(0),
    "fold": lambda x: F.fold(x.flatten(2), 7, 2),
    "group_norm": lambda x: F.group_norm(x, 2),
    "huber_loss": lambda x: F.huber_loss(x, x.flip(0), delta=0.25),
    "logical_xor": lambda x: torch.logical_xor(x.round(), x),
    "logical_not_": lambda x: x.round().logical_not_(),
    "logit": torch.logit,
    "matrix_exp": torch.matrix_exp,
    "median": lambda x: x.median(),
    "mv": lambda x: x[0, 0].mv(x[1, 0, 0]),
    "round": lambda x: x.round(decimals=1),
    "short sums": lambda x: x.repeat(4, 1, 1, 1).sum(1),
    "square": torch.square,
    "unique_consecutive": lambda x: x.round().unique_consecutive(return_counts=True),
    "var": lambda x: x.var(1),
}


@pytest.mark.filterwarnings("ignore:matrix_exp")
@pytest.mark.parametrize("name", OPS)
def test_the_result_is_float64s_rounded_once(device, dtype, name):
    x = torch.empty(2, 4, 6, 6).uniform_(0.1, 0.9).to(dtype)
    actual, expected = OPS[name](x.to(device)), OPS[name](x.double())
    if not isinstance(actual, tuple):
        actual, expected = [actual], [expected]
    for ours, exact in zip(actual, expected, strict=True):
        assert ours.dtype == (dtype if exact.is_floating_point() else exact.dtype)
        tolerance = torch.finfo(dtype).eps / 2
        assert_close(ours.cpu().double(), exact.double(), rtol=tolerance, atol=1e-6)


def test_a_cube_is_rounded_after_each_product_as_on_cuda(device, dtype):
    x = torch.randn(1000).to(dtype)
    assert torch.equal(x.to(device).pow_(3).cpu(), x * x * x)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_max_pooling_keeps_the_layout_the_first_of_equals_and_nan(device, dtype, layout):
    x = torch.randint(3, (2, 19, 9, 8)).to(dtype).contiguous(memory_format=layout)
    x[1, 3, 4, 4] = torch.nan
    actual = F.max_pool2d(x.to(device), 3, 2, 1, return_indices=True)
    values, indices = F.max_pool2d(x.double(), 3, 2, 1, return_indices=True)
    expected = [values.to(dtype), indices]
    assert_close([t.cpu() for t in actual], expected, equal_nan=True, check_stride=True)


@pytest.mark.parametrize("steps", [1024, 5001])
def test_linspace_rounds_as_the_cpu_does(device, dtype, steps):
    actual = torch.linspace(-0.3, 7, steps, dtype=dtype, device=device)
    assert torch.equal(actual.cpu(), torch.linspace(-0.3, 7, steps, dtype=dtype))


def test_linspace_refuses_an_end_that_overflows(device, dtype):
    with pytest.raises(RuntimeError, match="without overflow"):
        torch.linspace(0, 2 * torch.finfo(dtype).max, 2000, dtype=dtype, device=device)


def test_an_operand_of_another_dtype_is_first_rounded(device, dtype):
    x = torch.tensor([2048], dtype=dtype, device=device)
    assert (x // torch.tensor([2049], device=device)).item() == 1
    assert not x.logical_and(torch.tensor(1e-60, dtype=torch.float64, device=device)).item()


@pytest.mark.parametrize("op", [torch.Tensor.floor_divide_, torch.Tensor.logical_or_])
def test_an_op_in_place_neither_grows_nor_overlaps(device, dtype, op):
    x = torch.ones(3, dtype=dtype, device=device)
    with pytest.raises(RuntimeError, match="doesn't match the broadcast shape"):
        op(x, x.new_ones(2, 3))
    with pytest.raises(RuntimeError, match="single memory location"):
        op(x[1:], x[:-1])


def test_results_have_the_cpus_strides(device, dtype):
    def strides(x):
        gradient = torch.ops.aten.mse_loss_backward(x, x, x, 0)
        return gradient.stride(), torch.erfc(x, out=x.new_empty(0)).stride()

    x = torch.ones(20, 30, dtype=dtype).T
    assert strides(x.to(device)) == strides(x)
