"""Programs that run on the CPU and stop on a GPU."""

import contextlib

import pytest
import torch
import torch.nn.functional as F

MISSING_KERNELS = {
    "mm": (torch.int64, lambda x: x[0, 0] @ x[0, 0], "addmm_cuda.* 'Long'"),
    "linear": (torch.int32, lambda x: F.linear(x, x[0, 0], x[0, 0, 0]), "addmm_cuda.* 'Int'"),
    "bmm": (torch.int64, lambda x: x[0] @ x[0], "baddbmm_cuda.* 'Long'"),
    "mv": (torch.int64, lambda x: x[0, 0] @ x[0, 0, 0], "addmv_impl_cuda.* 'Long'"),
    "dot": (torch.int64, lambda x: x[0, 0, 0] @ x[0, 0, 0], "dot.* 'Long'"),
    "conv2d": (torch.int64, lambda x: F.conv2d(x, x), "not implemented for 'Long'|for Long"),
    "avg_pool2d": (torch.int64, lambda x: F.avg_pool2d(x, 2), "not implemented for 'Long'"),
    "avg_pool3d": (torch.int64, lambda x: F.avg_pool3d(x, 2), "not implemented for 'Long'"),
    "max_pool2d": (torch.int32, lambda x: F.max_pool2d(x, 2), "not implemented for 'Int'"),
    "max_pool3d": (torch.int32, lambda x: F.max_pool3d(x, 2), "not implemented for 'Int'"),
    "bilinear": (torch.uint8, lambda x: F.interpolate(x, 3, mode="bilinear"), "for 'Byte'"),
    "bicubic": (torch.uint8, lambda x: F.interpolate(x, 3, mode="bicubic"), "for 'Byte'"),
    "angle": (torch.float16, torch.angle, "not implemented for 'Half'"),
    "igamma": (torch.float16, lambda x: x.igamma(x), "not implemented for 'Half'"),
    "histc": (torch.float16, torch.histc, "not implemented for|HalfTensor"),
    "scatter_reduce": (
        torch.bool,
        lambda x: x.scatter_reduce(0, x.long(), x, "amax"),
        "not implemented for 'Bool'",
    ),
    "histogram": (torch.float32, torch.histogram, "from the 'CUDA' backend"),
    "lstsq": (
        torch.float32,
        lambda x: torch.linalg.lstsq(x, x, driver="gelsd"),
        "other than `gels`",
    ),
}
if torch.__version__ >= "2.14":
    del MISSING_KERNELS["angle"]


@pytest.mark.parametrize("name", MISSING_KERNELS)
def test_cuda_lacks_a_kernel_that_the_cpu_has(device, name):
    dtype, call, message = MISSING_KERNELS[name]
    x = torch.ones(2, 2, 4, 4, dtype=dtype)
    call(x)
    with pytest.raises(RuntimeError, match=message):
        call(x.to(device))


def test_unscaling_bf16_gradients_is_refused(device):
    def unscale(device):
        gradient = torch.ones(2, dtype=torch.bfloat16, device=device)
        found, inverse = torch.zeros(1, device=device), torch.ones(1, device=device)
        torch._amp_foreach_non_finite_check_and_unscale_([gradient], found, inverse)

    unscale("cpu")
    with pytest.raises(RuntimeError, match="not implemented for 'BFloat16'"):
        unscale(device)


def backward_of(op):
    return lambda x: op(x.requires_grad_()).sum().backward()


NONDETERMINISTIC = {
    "avg_pool3d_backward_cuda": backward_of(lambda x: F.avg_pool3d(x, 2)),
    "adaptive_avg_pool2d_backward_cuda": backward_of(lambda x: F.adaptive_avg_pool2d(x, 3)),
    "adaptive_max_pool2d_backward_cuda": backward_of(lambda x: F.adaptive_max_pool2d(x, 3)),
    "upsample_linear1d_backward": backward_of(lambda x: F.interpolate(x[0], 3, mode="linear")),
    "reflection_pad1d_backward": backward_of(lambda x: F.pad(x[0], (1, 1), "reflect")),
    "grid_sampler_2d_backward_cuda": backward_of(
        lambda x: F.grid_sample(x, x[..., :2], align_corners=False)
    ),
    "embedding_bag_backward_cuda_max": backward_of(
        lambda x: F.embedding_bag(x[0, 0].long(), x[0, 0], mode="max")
    ),
    "nll_loss2d_forward": lambda x: F.cross_entropy(x, x[:, 0].long()),
    "median CUDA with indices output": lambda x: x.median(0),
    "_histc_cuda": torch.histc,
    "_bincount_cuda": lambda x: x.flatten().long().bincount(x.flatten()),
    "scatter_reduce_cuda_prod_": lambda x: x.scatter_reduce(0, x.long(), x, "prod"),
    "put_": lambda x: x.put_(x.long(), x.clone(), accumulate=True),
}


@contextlib.contextmanager
def deterministic(**options):
    # torch.use_deterministic_algorithms would import Inductor, which takes seconds.
    torch._C._set_deterministic_algorithms(True, **options)
    try:
        yield
    finally:
        torch._C._set_deterministic_algorithms(False)


@pytest.mark.parametrize("kernel", NONDETERMINISTIC)
def test_asking_for_determinism_stops_an_op_that_has_none(device, kernel):
    call = NONDETERMINISTIC[kernel]
    call(torch.ones(2, 2, 4, 4, device=device))
    with deterministic():
        call(torch.ones(2, 2, 4, 4))
        with pytest.raises(RuntimeError, match=f"{kernel}.* does not have a deterministic"):
            call(torch.ones(2, 2, 4, 4, device=device))


def test_determinism_can_warn_instead_and_spares_the_other_forms(device):
    x = torch.ones(2, 2, 4, 4, device=device)
    with deterministic(warn_only=True), pytest.warns(UserWarning, match="median CUDA"):
        x.median(0)
    with deterministic():
        assert F.nll_loss(x, x[:, 0].long(), reduction="none").sum().item() == -32
        assert x.flatten().long().bincount().tolist() == [0, 64]
        assert x.flatten().cumsum(0)[-1].item() == 64
